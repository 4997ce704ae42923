//! Every change goes through this module. It checks the role, records the command, carries the command out, and records
//! the result.

use std::sync::Arc;

use daphnis_database::Database;
use daphnis_engine::plan::apply::Deletion;
use daphnis_model::{
    access::{Action, AuditEntry, AuditResult, Role},
    api::Apply,
    explanation::AlertDetail,
    journal::{Event, Subject, What},
    name::{Name, Uid},
    progress::WentBack,
    time::{MINUTE, WallTime},
    txn::Txn,
};
use daphnis_store::new_uid;
use futures_util::future::join_all;
use sha2::{Digest, Sha256};

use crate::{
    auth::principal::Principal,
    boxed,
    commands::{
        apply::check_in_new_namespace,
        command::{Command, Operation},
        policy::{Policy, join},
        reply::{FromReply, Reply},
    },
    error::{Error, ErrorKind, Result},
    namespace::service::NamespaceService,
    service::Service,
};

impl Service {
    /// `T` is the type of reply that [`Command`] names, or `()` to ignore the reply.
    pub async fn execute<T: FromReply>(&self, principal: &Principal, command: Command) -> Result<T> {
        let reply = self.authorize_and_run(principal, command).await?;
        T::from_reply(reply).ok_or_else(|| Error::new(ErrorKind::Internal, "the command has another type of reply"))
    }

    #[boxed]
    async fn authorize_and_run(&self, principal: &Principal, command: Command) -> Result<Reply> {
        let policy = command.policy(principal);
        let audit = Audit {
            id: new_uid(),
            at: daphnis_clock::wall(),
            principal,
            policy: &policy,
            database: &self.shared.database,
            journal: None,
        };
        match command {
            Command::CreateToken(request) => audit.run(self.create_token(principal, request)).await,
            Command::RevokeToken { name, .. } => {
                audit.run(self.revoke_token(principal, &name, policy.scope.as_ref())).await
            }
            Command::SignOutPerson(name) => audit.run(self.sign_out_person(&name)).await,
            Command::CreateNamespace(name) => audit.run(self.create_namespace(&name)).await,
            Command::DeleteNamespace(name) => audit.run(self.delete_namespace(&name)).await,
            Command::InNamespace(name, operation) => {
                self.authorize_viewer(principal, &name).await?;
                let namespace = match (self.cluster.namespace(&name).await, &operation) {
                    (Err(error), Operation::Apply(request)) if error.kind == ErrorKind::NotFound => {
                        audit.authorize().await?;
                        // A dry run or a refused file creates nothing, not even the namespace.
                        let changes =
                            check_in_new_namespace(&self.shared, &name, request, principal.is_cluster_admin()).await?;
                        if request.dry_run {
                            return Ok(changes.into());
                        }
                        self.cluster.create(&name).await?
                    }
                    (found, _) => found?,
                };
                Audit { journal: Some(&namespace), ..audit }.run(operate(&namespace, principal, operation)).await
            }
        }
    }

    /// Refuses a principal of another namespace, and records the refusal.
    #[boxed]
    pub async fn authorize_viewer(&self, principal: &Principal, namespace: &Name) -> Result<()> {
        let scope = Some(namespace.clone());
        let policy =
            &Policy { trail: scope.clone(), scope, ..Policy::new(Role::Viewer, Action::OpenNamespace, namespace) };
        let (id, at) = (Uid(0), daphnis_clock::wall());
        Audit { id, at, principal, policy, database: &self.shared.database, journal: None }.authorize().await
    }
}

async fn operate(namespace: &Arc<NamespaceService>, principal: &Principal, operation: Operation) -> Result<Reply> {
    if operation.needs_true_store()
        && let Some(WentBack { to, .. }) = namespace.store.went_back().await?
    {
        return Err(Error::conflict(AlertDetail::StoreWentBack { to }.to_string()));
    }
    let actor = &*principal.name;
    Ok(match operation {
        Operation::Apply(request) => {
            namespace.apply_as(request, Deletion::Pruned, principal.is_cluster_admin()).await?.into()
        }
        Operation::Rollback { job, request } => namespace.rollback(&job, &request).await?.into(),
        Operation::DeleteJob { job, if_revision } => namespace.delete(&job, if_revision).await?.into(),
        Operation::DeleteJobs { jobs, if_revision } => namespace
            .apply(Apply { if_revision, ..Apply::default() }, Deletion::Named(jobs.into_iter().collect()))
            .await?
            .into(),
        Operation::DeleteAllJobs => namespace.apply(Default::default(), Deletion::All).await?.into(),
        Operation::Restore { dry_run } => namespace.restore(dry_run).await?.into(),
        Operation::SetEnabled { job, enabled } => namespace.set_enabled(&job, enabled).await?.into(),
        Operation::Reload { job } => namespace.reload(&job).await?.into(),
        Operation::SetAllEnabled { jobs, enabled } => namespace.set_all_enabled(jobs, enabled).await?.into(),
        Operation::Trigger { job, request } => namespace.trigger(&job, &request).await?.into(),
        Operation::ForceStop { job, request } => namespace.force_stop(&job, &request).await?.into(),
        Operation::ForceStopAll(jobs) => namespace.force_stop_all(jobs).await?.into(),
        Operation::Pause(request) => namespace.pause(request, actor).await?.into(),
        Operation::Resume(request) => namespace.resume(&request).await?.into(),
        Operation::Silence(request) => namespace.silence(request, actor).await?.into(),
        Operation::EndSilence(id) => namespace.end_silence(id).await?.into(),
        Operation::Acknowledge { job, request } => namespace.acknowledge(&job, &request, actor).await?.into(),
        Operation::SearchLogs(search) => namespace.search_logs(&search).await?.into(),
        Operation::Rerun { job, request } => namespace.rerun(&job, &request).await?.into(),
        Operation::Backfill { job, request } => namespace.backfill(&job, &request).await?.into(),
        Operation::SetDrained { executor, drained } => namespace.drain(&executor, drained).await?.into(),
        Operation::Restart { executor } => namespace.restart(&executor).await?.into(),
        Operation::DeclareDead { executor, dry_run } => namespace.declare_dead(&executor, dry_run).await?.into(),
        Operation::StartDrill(request) => namespace.start_drill(request, actor).await?.into(),
        Operation::AdvanceDrill(id) => namespace.advance_drill(id, false).await?.into(),
        Operation::EndDrill(id) => namespace.advance_drill(id, true).await?.into(),
        Operation::Rebalance => namespace.rebalance().await?.into(),
        Operation::RaiseAlarm { subject, shard, detail } => {
            namespace.raise_alarm(subject, shard, &detail).await?.into()
        }
        Operation::TestChannel(channel) => namespace.test_channel(&channel).await?.into(),
        Operation::DeleteCalendar(calendar) => namespace.delete_calendar(&calendar).await?.into(),
        Operation::DeletePool(pool) => namespace.delete_pool(&pool).await?.into(),
        Operation::DeleteChannel(channel) => namespace.delete_channel(&channel).await?.into(),
    })
}

/// This type writes the audit entry of one command.
#[derive(Clone, Copy)]
struct Audit<'a> {
    id: Uid,
    at: WallTime,
    principal: &'a Principal,
    policy: &'a Policy,
    database: &'a Database,
    /// An entry that goes through a namespace's journal is stored no later than the command, and needs no database.
    journal: Option<&'a NamespaceService>,
}

impl Audit<'_> {
    /// `work` is not started unless the principal has the role.
    async fn run(self, work: impl Future<Output = Result<impl Into<Reply>>>) -> Result<Reply> {
        self.authorize().await?;
        if self.policy.is_dry_run {
            return work.await.map(Into::into);
        }
        let (trail, target) = (self.policy.trail.as_ref(), self.policy.target.as_ref());
        // The entry is first written with an unknown result, which stays if the server dies during the command.
        let unknown = self.entry(target, AuditResult::Unknown, self.policy.detail.clone());
        match self.journal {
            // This write is queued ahead of the command's own writes, so there is no need to wait for it.
            Some(namespace) => drop(namespace.store.commit(self.to_txn(namespace, unknown))),
            None => self.database.record(self.id, self.at, trail, &unknown).await?,
        }
        let result = work.await.map(Into::into);
        let (trail, outcome, detail) = match &result {
            Ok(Reply::Token(revoked)) => (revoked.namespace.as_ref(), AuditResult::Done, String::new()),
            Ok(reply) => (trail, AuditResult::Done, reply.describe()),
            Err(error) if error.kind.is_server_fault() => return result,
            Err(error) => (trail, AuditResult::Failed, error.message.clone()),
        };
        self.record(trail, self.entry(target, outcome, join(&self.policy.detail, &detail))).await;
        if let (Ok(reply), None) = (&result, target) {
            // Each job that the command changed gets an entry of its own, so that a search by target finds it.
            let entries =
                reply.by_job().into_iter().map(|(job, detail)| self.entry(Some(job), AuditResult::Done, detail));
            join_all(
                entries.map(|entry| Self { id: new_uid(), at: daphnis_clock::wall(), ..self }.record(trail, entry)),
            )
            .await;
        }
        result
    }

    async fn authorize(self) -> Result<()> {
        let (principal, Policy { role, scope, trail, action, target, .. }) = (self.principal, self.policy);
        let Err(denial) = principal.require(*role, scope.as_ref()) else { return Ok(()) };
        // Denials of one kind within a minute share an id, so that nobody can flood the trail.
        let digest =
            Sha256::digest(format!("{:?}\n{}\n{action}\n{}", principal.namespace, principal.name, self.at.0 / MINUTE));
        let id = Uid(digest.iter().fold(0, |id, byte| id << 8 | u128::from(*byte)));
        let entry = self.entry(target.as_ref(), AuditResult::Denied, String::new());
        Self { id, ..self }.record(principal.namespace.as_ref().or(trail.as_ref()), entry).await;
        Err(denial)
    }

    /// Writes the entry. A failure is ignored, because the command has already been carried out or denied.
    async fn record(self, trail: Option<&Name>, entry: AuditEntry) {
        match self.journal {
            Some(namespace) => drop(namespace.store.commit(self.to_txn(namespace, entry)).await),
            None => drop(self.database.record(self.id, self.at, trail, &entry).await),
        }
    }

    fn to_txn(self, namespace: &NamespaceService, entry: AuditEntry) -> Txn {
        let (subject, what) = (Subject::Namespace(namespace.name().clone()), What::Audit(Box::new(entry)));
        Txn { ops: Vec::new(), events: vec![Event { subject, uid: self.id, at: self.at, what }] }
    }

    fn entry(self, target: Option<&Name>, result: AuditResult, detail: String) -> AuditEntry {
        let (actor, address) = (self.principal.name.clone(), Some(self.principal.address.to_canonical().to_string()));
        AuditEntry {
            actor,
            address,
            action: self.policy.action.to_string(),
            target: target.map(Name::to_string),
            result,
            detail,
        }
    }
}
