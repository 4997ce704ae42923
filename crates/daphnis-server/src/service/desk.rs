//! One caller in one namespace. Whoever has a desk may read; each change or order checks its role and is recorded.

use std::{ops::Deref, sync::Arc};

use axum::http::StatusCode;
use daphnis_model::{
    access::{AuditEntry, AuditResult, Role},
    alert::AlertEvent,
    api::{
        Accepted, Apply, Backfill, BackfillRequest, Change, ChangeKind, DeclaredDead, RerunRequest, RollbackRequest,
        StopProgress, StopRequest, TriggerRequest,
    },
    count,
    journal::{Event, What},
    name::{Name, Uid},
    time::{Millis, WallTime},
    txn::Txn,
};
use daphnis_store::new_uid;
use futures_util::{FutureExt, future::join_all};

use super::{App, Principal};
use crate::{
    error::{Error, Result},
    space::{NamespaceService, check_alone},
};

const DETAIL_CHARS: usize = 1000;
const NAMED_JOBS: usize = 20;

#[derive(Clone)]
pub struct Desk {
    pub principal: Principal,
    space: Arc<NamespaceService>,
}

/// The methods below stand in for those of the same name.
impl Deref for Desk {
    type Target = NamespaceService;

    fn deref(&self) -> &NamespaceService {
        &self.space
    }
}

impl App {
    pub async fn desk(&self, principal: &Principal, namespace: &Name) -> Result<Desk> {
        self.require(principal, Role::Viewer, Some(namespace), "open-namespace", namespace).await?;
        Ok(Desk { principal: principal.clone(), space: self.cluster.space(namespace, false).await? })
    }

    /// Creates the namespace if need be.
    pub async fn apply(&self, principal: &Principal, namespace: &Name, request: &Apply) -> Result<Vec<Change>> {
        match self.desk(principal, namespace).await {
            Err(error) if error.status == StatusCode::NOT_FOUND => {
                principal.require(Role::Editor, Some(namespace))?;
                // A dry run or a refused file creates nothing, not even the namespace.
                let changes = check_alone(&self.common, namespace, request).await?;
                if request.dry_run {
                    return Ok(changes);
                }
                self.open_desk(principal, namespace).await?.apply(request).await
            }
            desk => desk?.apply(request).await,
        }
    }

    /// For a caller who is known to be allowed to create the namespace.
    pub(super) async fn open_desk(&self, principal: &Principal, namespace: &Name) -> Result<Desk> {
        Ok(Desk { principal: principal.clone(), space: self.cluster.space(namespace, true).await? })
    }
}

/// A change or an order, as the audit trail is to show it.
struct Order<'a> {
    role: Role,
    action: &'a str,
    target: Option<&'a Name>,
    asked: String,
}

impl<'a> Order<'a> {
    fn new(role: Role, action: &'a str, target: impl Into<Option<&'a Name>>) -> Self {
        Self { role, action, target: target.into(), asked: String::new() }
    }

    fn with(mut self, label: &str, value: Option<impl std::fmt::Display>) -> Self {
        self.asked = join(&self.asked, &value.map(|value| format!("{label} {value}")).unwrap_or_default());
        self
    }

    fn shards(self, shards: &[u32]) -> Self {
        self.with("shards", (!shards.is_empty()).then(|| format!("{shards:?}")))
    }
}

fn join(first: &str, second: &str) -> String {
    let parts: Vec<&str> = [first.trim_end(), second].into_iter().filter(|part| !part.is_empty()).collect();
    parts.join("; ").chars().take(DETAIL_CHARS).collect()
}

/// Fields are named without their values, which may be secret.
fn describe(Change { change, revision, fields, channel, .. }: &Change) -> String {
    let fields: Vec<&str> = fields.iter().map(|field| &*field.field).collect();
    join(
        &if *channel { format!("channel {change}") } else { format!("{change}, revision {revision}") },
        &fields.join(", "),
    )
}

fn describe_all(changes: &[Change]) -> String {
    match changes {
        [only] => describe(only),
        _ => count(changes.iter().filter(|change| change.change != ChangeKind::Unchanged).count() as u64, "change"),
    }
}

impl Desk {
    pub fn may(&self, role: Role) -> bool {
        self.principal.role >= role
    }

    /// The entry goes through the journal, so it is stored no later than the order, and needs no database.
    fn record(&self, uid: Uid, at: WallTime, entry: AuditEntry) -> impl Future<Output = ()> + Send + use<> {
        let event = Event { job: self.name().clone(), uid, at, what: What::Audit(Box::new(entry)) };
        self.store().commit(Txn { ops: Vec::new(), events: vec![event] }).map(drop)
    }

    async fn carry_out<T>(
        &self,
        Order { role, action, target, asked }: Order<'_>,
        work: impl Future<Output = Result<T>>,
        outcome: impl FnOnce(&T) -> String,
    ) -> Result<T> {
        let (uid, at) = (new_uid(), crate::now());
        let record =
            |result, more: &str| self.record(uid, at, self.principal.entry(action, target, result, join(&asked, more)));
        if let Err(refusal) = self.principal.require(role, Some(self.name())) {
            let entry = self.principal.entry(action, target, AuditResult::Denied, String::new());
            self.record(self.principal.refusal_id(action), at, entry).await;
            return Err(refusal);
        }
        drop(record(AuditResult::Unknown, ""));
        let result = work.await;
        match &result {
            Ok(value) => record(AuditResult::Done, &outcome(value)),
            Err(error) if error.status.is_server_error() => record(AuditResult::Unknown, ""),
            Err(error) => record(AuditResult::Failed, &error.message),
        }
        .await;
        result
    }

    /// Gives each job that one request changed an entry of its own.
    async fn record_each(&self, action: &str, changes: &[Change]) {
        let changed = changes.iter().filter(|change| change.change != ChangeKind::Unchanged);
        let entries =
            changed.map(|change| self.principal.entry(action, Some(&change.name), AuditResult::Done, describe(change)));
        join_all(entries.map(|entry| self.record(new_uid(), crate::now(), entry))).await;
    }

    pub async fn apply(&self, request: &Apply) -> Result<Vec<Change>> {
        if request.dry_run {
            self.principal.require(Role::Editor, Some(self.name()))?;
            return self.space.apply(request).await;
        }
        let is_single = request.jobs.len() + request.channels.len() == 1 && request.prune.is_none();
        let target = request.jobs.keys().chain(request.channels.keys()).next().filter(|_| is_single);
        let order = Order::new(Role::Editor, "apply", target)
            .with("prune", request.prune.as_ref().map(|labels| format!("{labels:?}")));
        // Should it end half way, these are the jobs that it may have changed.
        let names: Vec<&str> = request.jobs.keys().take(NAMED_JOBS).map(|name| &**name).collect();
        let more = if request.jobs.len() > NAMED_JOBS { " and more" } else { "" };
        let order = order.with("jobs", (!is_single && !names.is_empty()).then(|| names.join(", ") + more));
        let changes = self.carry_out(order, self.space.apply(request), |changes| describe_all(changes)).await?;
        if !is_single {
            self.record_each("apply", &changes).await;
        }
        Ok(changes)
    }

    pub async fn restore(&self, dry_run: bool) -> Result<Vec<Change>> {
        let order = Order::new(Role::Admin, "restore", None).with("dry run", dry_run.then_some(""));
        let changes =
            self.carry_out(order, self.space.restore(dry_run), |changes| count(changes.len() as u64, "job")).await?;
        self.record_each("restore", if dry_run { &[] } else { &changes }).await;
        Ok(changes)
    }

    pub async fn delete(&self, job: &Name, if_revision: Option<u32>) -> Result<Change> {
        self.carry_out(Order::new(Role::Editor, "delete", job), self.space.delete(job, if_revision), describe).await
    }

    pub async fn delete_all(&self) -> Result<()> {
        let order = Order::new(Role::Editor, "delete", None);
        let changes =
            self.carry_out(order, self.space.delete_all(), |changes| count(changes.len() as u64, "job")).await?;
        self.record_each("delete", &changes).await;
        Ok(())
    }

    pub async fn raise_alarm(&self, subject: &Name, shard: Option<u32>, detail: &str) -> Result<()> {
        let what = What::Alarm { event: AlertEvent::Raised, run: None, shard, detail: join(detail, "") };
        let event = Event { job: subject.clone(), uid: new_uid(), at: crate::now(), what };
        let raise = async {
            let stored = self.store().commit(Txn { ops: Vec::new(), events: vec![event] }).await;
            stored.map_err(|rejection| Error::unavailable(rejection.to_string()))
        };
        self.carry_out(Order::new(Role::Operator, "raise-alarm", subject), raise, |()| String::new()).await
    }

    pub async fn delete_several(&self, jobs: &[Name]) -> Result<Vec<Change>> {
        let (order, jobs) = (Order::new(Role::Editor, "delete", None), self.space.delete_several(jobs));
        let changes = self.carry_out(order, jobs, |changes| count(changes.len() as u64, "job")).await?;
        self.record_each("delete", &changes).await;
        Ok(changes)
    }

    pub async fn rollback(&self, job: &Name, request: &RollbackRequest) -> Result<Vec<Change>> {
        let order = Order::new(Role::Editor, "rollback", job).with("to revision", Some(request.revision));
        self.carry_out(order, self.space.rollback(job, request), |changes| describe_all(changes)).await
    }

    pub async fn switch(&self, job: &Name, enabled: bool) -> Result<Change> {
        let order = Order::new(Role::Operator, if enabled { "enable" } else { "disable" }, job);
        self.carry_out(order, self.space.switch(job, enabled), |change| change.change.to_string()).await
    }

    pub async fn trigger(&self, job: &Name, request: &TriggerRequest) -> Result<Accepted> {
        let order = Order::new(Role::Operator, "trigger", job).shards(&request.shards);
        let order = order.with("force", request.force.then_some("")).with("param", request.param.as_ref());
        self.carry_out(order, self.space.trigger(job, request), |accepted| format!("run {}", accepted.run)).await
    }

    pub async fn force_stop(&self, job: &Name, request: &StopRequest) -> Result<StopProgress> {
        let order = Order::new(Role::Operator, "force-stop", job).with("run", request.run).shards(&request.shards);
        let reached = |stop: &StopProgress| format!("reached {}", count(stop.reached.unwrap_or(0), "shard"));
        self.carry_out(order, self.space.force_stop(job, request), reached).await
    }

    pub async fn rerun(&self, job: &Name, request: &RerunRequest) -> Result<Accepted> {
        let order = Order::new(Role::Operator, "rerun", job).with("run", Some(request.run)).shards(&request.shards);
        self.carry_out(order, self.space.rerun(job, request), |_| String::new()).await
    }

    pub async fn backfill(&self, job: &Name, request: &BackfillRequest) -> Result<Backfill> {
        if request.dry_run {
            self.principal.require(Role::Operator, Some(self.name()))?;
            return self.space.backfill(job, request).await;
        }
        let order =
            Order::new(Role::Operator, "backfill", job).with("from", Some(&request.from)).with("to", Some(&request.to));
        let fires = |plan: &Backfill| count(plan.stretches.iter().map(|stretch| stretch.fires).sum::<u64>(), "fire");
        self.carry_out(order.with("force", request.force.then_some("")), self.space.backfill(job, request), fires).await
    }

    pub async fn drain(&self, executor: &Name, drained: bool) -> Result<()> {
        let order = Order::new(Role::Operator, if drained { "drain" } else { "undrain" }, executor);
        self.carry_out(order, self.space.drain(executor, drained), |()| String::new()).await
    }

    pub async fn restart(&self, executor: &Name) -> Result<()> {
        self.carry_out(Order::new(Role::Operator, "restart", executor), self.space.restart(executor), |()| {
            String::new()
        })
        .await
    }

    pub async fn declare_dead(&self, executor: &Name, dry_run: bool) -> Result<DeclaredDead> {
        let work = self.space.declare_dead(executor, dry_run);
        if dry_run && self.may(Role::Admin) {
            return work.await;
        }
        let released =
            |dead: &DeclaredDead| format!("released {}", count(dead.released.values().sum::<u32>(), "shard"));
        self.carry_out(Order::new(Role::Admin, "declare-dead", executor), work, released).await
    }

    pub async fn rebalance(&self) -> Result<()> {
        self.carry_out(Order::new(Role::Operator, "rebalance", None), self.space.rebalance(), |()| String::new()).await
    }

    pub async fn test_channel(&self, channel: &Name) -> Result<()> {
        let order = Order::new(Role::Operator, "test-channel", channel);
        self.carry_out(order, self.space.test_channel(channel), |()| String::new()).await
    }

    pub async fn delete_channel(&self, channel: &Name) -> Result<Change> {
        let order = Order::new(Role::Editor, "delete-channel", channel);
        self.carry_out(order, self.space.delete_channel(channel), |_| String::new()).await
    }
}
