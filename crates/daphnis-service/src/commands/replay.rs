//! `rerun` and `backfill` run past work again. This module reads history, and the engine decides what to run.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_engine::{
    Job, Refusal,
    chain::{Graph, Need},
    plan::{
        backfill::{self, Coverage, Plan, Range, Stretch, Successes},
        chain::{self, Order, Reach},
        rerun, shard_names,
    },
};
use daphnis_model::{
    api::{Accepted, Backfill, BackfillId, BackfillRequest, BackfillStretch, Follower, RerunRequest},
    chain::Initiator,
    explanation::Gap,
    level::Level,
    name::Name,
    run::{RunId, RunKind},
    time::{WallTime, timestamp},
};

use super::supply::Supplier;
use crate::{
    error::{Error, Result},
    namespace::{chain::Chain, levels::Needs, service::NamespaceService},
};

/// The leader changes a job in a busy chain all the time, and each change makes a plan out of date.
const TRIES: usize = 8;

/// Plans again while the job changes between the plan and its write.
async fn replan<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    for _ in 1..TRIES {
        match attempt().await {
            Err(error) if error.is_outdated => {}
            result => return result,
        }
    }
    attempt().await
}

impl NamespaceService {
    pub(super) async fn rerun(&self, name: &Name, request: &RerunRequest) -> Result<Accepted> {
        let _lock = self.replay_lock.lock().await;
        replan(|| self.try_rerun(name, request)).await
    }

    async fn try_rerun(&self, name: &Name, request: &RerunRequest) -> Result<Accepted> {
        self.reconcile(name).await?;
        let job = self.job(name).await?;
        self.require_history().await?;
        let (past, mut chain) =
            (self.stored_run(&job, request.run).await?.to_past(), self.chain_with_past(&job).await?);
        self.add_pairings(&mut chain, &job, past.id.at, past.id.at).await?;
        let (at, same_time) = (past.id.at, self.same_time(&job, &chain.graph, past.id.at).await?);
        let revisions = self.database.revisions(self.name(), job.control.uid).await?;
        let then = revisions.iter().find(|revision| revision.number == past.revision).map(|revision| &revision.spec);
        let (named, snapshot) = (shard_names::in_run(&past, &request.shards)?, self.snapshot_for_order(&job).await?);
        let plan = rerun::plan(&job, &past, &same_time, then, &named, &snapshot)?;
        if !request.force
            && let Some(gap) = self.backup_gap_of(&job, past.id).await?
        {
            return Err(Error::conflict(format!(
                "{gap}, so this run may have succeeded then; if you know that it has not, rerun it with --force"
            )));
        }
        if let Some(date) = chain.graph.moves(name).lost_date(at) {
            return Err(Refusal::DateChanged { job: name.clone(), run: past.id, date }.into());
        }
        chain.graph.check_date(name, at)?;
        let (mut supplier, mut reach) = (Supplier::new(self, &chain), Reach::NoDownstream);
        plan.list.iter().for_each(|list| supplier.give(list));
        if plan.completes && !request.no_downstream {
            supplier.carry(&job, at, plan.left_out(&past, &same_time)).await?;
            reach = Reach::Repair;
        }
        let (kind, upstream) = (past.id.kind, past.upstream.clone());
        let order = Order { job: &job, kind, initiator: Initiator::Operator, times: [at].into(), reach, upstream };
        let supplied = supplier.supply(&order, true).await?;
        let (run, job) = self.place_runs(name, |edit| plan.place(edit, &supplied.supplies)).await?;
        let accepted = self.accepted(&job, run, Some(supplied)).await;
        Ok(Accepted { shards: plan.keys().or(accepted.shards), ..accepted })
    }

    /// Returns a gap that a backup of the database has left, if the run may have succeeded in it.
    pub(crate) async fn backup_gap_of(&self, job: &Job, run: RunId) -> Result<Option<Gap>> {
        let last_heard = self.database.last_heard_of(self.name(), job.control.uid, run).await?;
        Ok(self.database.backup_gap_since(self.name(), last_heard).await?)
    }

    pub(super) async fn backfill(&self, name: &Name, request: &BackfillRequest) -> Result<Backfill> {
        let _lock = self.replay_lock.lock().await;
        replan(|| self.try_backfill(name, request)).await
    }

    async fn try_backfill(&self, name: &Name, request: &BackfillRequest) -> Result<Backfill> {
        self.reconcile(name).await?;
        let (job, now) = (self.job(name).await?, self.now().await?);
        // A backfill that repeats the fires of a single job works while the database is down.
        let needs_history = !(request.also_succeeded || request.force) || job.is_linked();
        let mut chain = if needs_history {
            self.require_history().await?;
            self.chain_with_past(&job).await?
        } else {
            self.chain(&job).await?
        };
        let timezone = chain.graph.zone(name);
        let range = Range::of(request, &timezone, now)?;
        self.add_pairings(&mut chain, &job, range.from, range.through).await?;
        let fires = backfill::check(&job, &chain.graph, range, &self.snapshot(&job).await?, now)?;
        let plan = self.plan_backfill(&job, &chain.graph, range, &fires.times, request.force).await?;
        let reach = match range.also_succeeded {
            _ if request.no_downstream || plan.stretches.is_empty() => Reach::NoDownstream,
            true => Reach::Repeat,
            false => Reach::Repair,
        };
        let times: BTreeSet<WallTime> =
            plan.stretches.iter().flat_map(|stretch| stretch.times.iter().copied()).collect();
        times.iter().filter(|_| !request.force).try_for_each(|at| chain.graph.check_date(name, *at))?;
        let (kind, initiator) = (RunKind::Backfill, Initiator::Backfill);
        let order = Order { job: &job, kind, initiator, times, reach, upstream: BTreeMap::new() };
        let (id, downstream) = if request.dry_run || plan.stretches.is_empty() {
            let below = chain::plan(&chain.graph, |name| chain.job(name), &order)?;
            let located = self.locate(&chain.graph, below.needs()).await?;
            (None, below.followers(|need| located.contains_key(need)))
        } else {
            self.place_backfill(&plan, &chain, &order).await?
        };
        let stretches = plan.stretches.into_iter().map(|Stretch { first, last, times, shards }| BackfillStretch {
            first: timestamp(first),
            last: timestamp(last),
            fires: times.len() as u64,
            shards,
        });
        Ok(Backfill {
            job: name.clone(),
            id,
            stretches: stretches.collect(),
            already_succeeded: plan.already_succeeded,
            in_blackout: fires.in_blackout,
            outside_calendar: fires.outside_calendar,
            without_upstream: plan.without_upstream,
            downstream,
            timezone,
        })
    }

    /// With `force`, a time runs although its upstream jobs have not succeeded.
    async fn plan_backfill(
        &self,
        job: &Job,
        graph: &Graph,
        range: Range,
        times: &[WallTime],
        force: bool,
    ) -> Result<Plan> {
        let mut successes = Successes::new();
        if !range.also_succeeded {
            successes = self.successes(graph, &job.name, range.from, range.through).await?;
        }
        let checked = times.iter().filter(|_| job.spec.schedule.is_none() && !force);
        let needs: BTreeMap<WallTime, Vec<Need>> = checked.map(|at| (*at, graph.needs(&job.name, *at))).collect();
        let located = self.locate(graph, needs.values().flatten()).await?;
        let needs_all = job.spec.after.as_ref().is_some_and(|after| !after.any);
        let has_all =
            |needs: &Vec<Need>| chain::lacking(needs, needs_all, |need| located.contains_key(need)).is_empty();
        let plan = backfill::plan(job, times, &successes, |at| needs.get(&at).is_none_or(has_all))?;
        if let Some((first, last)) = plan.span().filter(|_| !range.also_succeeded) {
            backfill::check_coverage(first, self.coverage(job, first, last).await?)?;
        }
        Ok(plan)
    }

    async fn place_backfill(
        &self,
        plan: &Plan,
        chain: &Chain,
        order: &Order<'_>,
    ) -> Result<(Option<BackfillId>, Vec<Follower>)> {
        let (job, fleet) = (order.job, self.fleet().await?);
        if plan.lists_times() {
            let feature = "a backfill that leaves out or adds fires, or one of a job with `after`,";
            self.raise_level(self.check_needs(&Needs::of_feature(Level::CHAINS, feature), &fleet).await?).await?;
        }
        let has_followers = job.control.has_dependants && order.reach != Reach::NoDownstream;
        let may_pace = has_followers && self.reach_level(Level::CHAINS, &fleet).await?;
        let mut supplier = Supplier::new(self, chain);
        for stretch in plan.stretches.iter().filter(|_| has_followers) {
            let Some(shards) = &stretch.shards else { continue };
            for &at in &stretch.times {
                let same_time = self.same_time(job, &chain.graph, at).await?;
                supplier.carry(job, at, same_time.done_except(job.control.current.roster.len(), shards)).await?;
            }
        }
        let supplied = supplier.supply(order, true).await?;
        let (id, _) = self.place_runs(&job.name, |edit| plan.place(edit, &supplied.supplies, may_pace)).await?;
        Ok((id, supplied.followers))
    }

    async fn coverage(&self, job: &Job, from: WallTime, to: WallTime) -> Result<Coverage> {
        let (database, namespace) = (&self.database, self.name());
        let mut gaps = database.gaps(namespace, from, to + job.spec.max_lateness().0).await?;
        // An earlier backfill may have run these fires at any later time, so every gap in history since then matters
        // too.
        if let Some(since) = database.first_backfill(namespace, &job.name, from, to).await? {
            gaps.extend(database.gaps(namespace, since, WallTime::MAX).await?);
        }
        gaps.extend(database.backup_gap_since(namespace, from).await?);
        let expired_through = database.forgotten(namespace, &job.name, from, to).await?;
        Ok(Coverage { expired_through, starts_at: database.late_start(namespace, &job.name).await?, gaps })
    }
}
