//! Creates, changes and deletes jobs. The engine plans the writes, and everything is checked before the first write.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use daphnis_engine::{
    Job, Refusal,
    edit::Floor,
    eligibility::Fleet,
    plan::{
        apply::{self, Context, Deletion, Plan},
        calendars, pools, shapes, why,
    },
};
use daphnis_model::{
    api::{Apply, Change, ChangeKind, RollbackRequest},
    calendar::Calendars,
    control::Retired,
    encode,
    explanation::Note,
    layout::NodeKey,
    level::Level,
    name::Name,
    seats::Pools,
    time::WallTime,
    txn::Op,
};
use daphnis_store::new_uid;
use futures_util::{StreamExt, future::join_all, stream};
use tokio::time::Instant;

use crate::{
    commands::{apply_lock::ApplyLock, channels::ChannelPlan},
    error::{Error, Result},
    namespace::{catalog::weigh, levels::Needs, service::NamespaceService},
    shared::Shared,
};

pub(super) const JOBS_AT_ONCE: usize = 512;
/// The shards of this many changed jobs are read, to say which old runs still hold them.
const NOTED_JOBS: usize = 200;
/// A new job waits this long for a deleted job of the same name to be gone.
const NAME_WAIT: Duration = Duration::from_secs(30);
const NAME_POLL: Duration = Duration::from_millis(100);

type Existing = BTreeMap<Name, Job>;

impl NamespaceService {
    pub(super) async fn apply(self: &Arc<Self>, request: Apply, deletion: Deletion) -> Result<Vec<Change>> {
        self.apply_as(request, deletion, false).await
    }

    /// With `is_trusted`, the request's channels may post to the server's loopback.
    pub(super) async fn apply_as(
        self: &Arc<Self>,
        request: Apply,
        deletion: Deletion,
        is_trusted: bool,
    ) -> Result<Vec<Change>> {
        if request.dry_run {
            return self.plan_and_store(request, &deletion, &self.catalog.all_jobs().await?, is_trusted).await;
        }
        let (namespace, (lock, existing)) = (self.clone(), self.lock_and_read(&request).await?);
        // The task goes on if the caller hangs up, so the lock is never released while a write is on its way.
        let task = tokio::spawn(async move {
            let _lock = lock;
            namespace.plan_and_store(request, &deletion, &existing, is_trusted).await
        });
        task.await.map_err(anyhow::Error::from)?
    }

    pub(super) async fn delete(self: &Arc<Self>, name: &Name, if_revision: Option<u32>) -> Result<Change> {
        match self.apply(expecting(name, if_revision), Deletion::Named([name.clone()].into())).await?.pop() {
            Some(change) => Ok(change),
            None => Err(self.no_such_job(name).await),
        }
    }

    /// Makes a new revision that is a copy of an old one.
    pub(super) async fn rollback(self: &Arc<Self>, name: &Name, request: &RollbackRequest) -> Result<Vec<Change>> {
        let (RollbackRequest { revision, if_revision }, job) = (request, self.job(name).await?);
        self.catch_up().await;
        let revisions = self.database.revisions(self.name(), job.control.uid).await?;
        let Some(old) = revisions.into_iter().find(|old| old.number == *revision) else {
            return Err(Error::not_found(format!(
                "job `{name}` has no revision {revision}; `daphnis revisions` lists them"
            )));
        };
        self.apply(Apply { jobs: [(name.clone(), old.spec)].into(), ..expecting(name, *if_revision) }, Deletion::Pruned)
            .await
    }

    /// Takes the lock and returns all jobs. It waits until no name in the request belongs to a job that is being
    /// deleted.
    async fn lock_and_read(&self, request: &Apply) -> Result<(ApplyLock, Existing)> {
        loop {
            let lock = self.lock_definitions().await?;
            let jobs = self.catalog.all_jobs().await?;
            let is_taken = |name: &&Name| jobs.get(*name).is_some_and(|job| job.control.deleted);
            let taken: Vec<&Name> = request.jobs.keys().filter(is_taken).collect();
            if taken.is_empty() {
                return Ok((lock, jobs));
            }
            drop(lock);
            for name in taken {
                self.await_name(name).await?;
            }
        }
    }

    async fn await_name(&self, name: &Name) -> Result<()> {
        let started = Instant::now();
        while self.catalog.find_job(name).await?.is_some_and(|job| job.control.deleted) {
            if started.elapsed() > NAME_WAIT {
                return Err(Refusal::StillBeingDeleted { job: name.clone() }.into());
            }
            self.reconcile(name).await?;
            tokio::time::sleep(NAME_POLL).await;
        }
        Ok(())
    }

    async fn plan_and_store(
        &self,
        request: Apply,
        deletion: &Deletion,
        existing: &Existing,
        is_trusted: bool,
    ) -> Result<Vec<Change>> {
        let stored_calendars = self.calendars().await?;
        let calendars = calendars::plan(request, deletion, &stored_calendars, existing)?;
        let (request, plan) = (&calendars.request, apply::plan(&calendars.request, deletion, existing)?);
        self.check_shapes(request, existing).await?;
        let stored_pools = self.pools().await?;
        let pools = pools::plan(request, &stored_pools, existing)?;
        let is_replaced = |name: &Name| request.jobs.contains_key(name) || plan.deleted.contains_key(name);
        let kept = existing.values().filter(|job| !job.control.deleted && !is_replaced(&job.name));
        let kept: Vec<_> = kept.map(|job| &*job.spec).collect();
        let channels = ChannelPlan::new(&self.shared, self.name(), request, &kept, is_trusted).await?;
        let fleet = self.fleet().await?;
        let mut needs = Needs::of(&request.jobs, &request.channels);
        if !request.calendars.is_empty() {
            needs.require(Level::CHAINS, "`calendars`".into(), None);
        }
        if !request.pools.is_empty() {
            needs.require(Level::LIMITS, "`pools`".into(), None);
        }
        let level = self.check_needs(&needs, &fleet).await?;
        let removed = existing.keys().filter(|name| is_replaced(name)).map(|name| self.catalog.weight_of(name)).sum();
        self.shared.quota.check(request.jobs.values().map(weigh).sum(), removed).await?;

        let creates = request.jobs.keys().any(|name| existing.get(name).is_none_or(|job| job.control.deleted));
        let retired = if creates { self.store.retired().await?.0 } else { Retired::default() };
        let context = context(request, &fleet, &retired, self.store.floor().await?, self.now().await?);
        if request.dry_run {
            return Ok(in_order(&channels, &calendars, &pools, preview(&plan, existing, context)?));
        }
        self.raise_level(level).await?;
        self.keep_paused(request, existing, &fleet.orders).await?;
        channels.store(&self.database, self.name()).await?;
        if calendars.calendars != stored_calendars {
            self.update(NodeKey::Calendars, |stored: &mut Calendars| stored.clone_from(&calendars.calendars)).await?;
        }
        if pools.pools != stored_pools {
            self.update(NodeKey::Pools, |stored: &mut Pools| stored.clone_from(&pools.pools)).await?;
        }
        // The last revisions are saved first, so that they are not lost if the server dies just after a deletion.
        self.retire(&plan.deleted).await?;
        let mut changes = self.store_plan(&plan, existing, context).await?;
        // A handler can change the schedule of its job, and so its revision, without the lock.
        let deleted = changes.iter().filter(|change| change.change == ChangeKind::Deleted);
        let revised = deleted.filter(|change| plan.deleted.get(&change.name) != Some(&change.revision));
        self.retire(&revised.map(|change| (change.name.clone(), change.revision)).collect()).await?;
        let updated = changes.iter_mut().filter(|change| change.change == ChangeKind::Updated);
        join_all(updated.take(NOTED_JOBS).map(|change| self.note_old_runs(change))).await;
        Ok(in_order(&channels, &calendars, &pools, changes))
    }

    /// Says which runs of earlier revisions hold shards of the job. It is only advice, so it never fails the request.
    async fn note_old_runs(&self, change: &mut Change) {
        if let Ok(job) = self.job(&change.name).await
            && let Ok(snapshot) = self.snapshot(&job).await
        {
            change.notes = why::old_revisions(&job, &snapshot).map(|old| Note::OldRevision(old).into()).collect();
        }
    }

    async fn check_shapes(&self, request: &Apply, existing: &Existing) -> Result<()> {
        for (name, spec) in &request.jobs {
            if let Some(job) = existing.get(name).filter(|job| !job.control.deleted && shapes::needs_idle(job, spec)) {
                shapes::check_idle(job, &self.snapshot(job).await?)?;
            }
        }
        Ok(())
    }

    async fn store_plan(&self, plan: &Plan, existing: &Existing, context: Context<'_>) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for stage in &plan.stages {
            let writes = stage.iter().map(|step| {
                self.write(&step.job, existing.get(&step.job).cloned(), context.floor, move |job, floor, now| {
                    step.edit(job, &Context { floor, now, new_uid: new_uid(), ..context })
                })
            });
            // Every write of the stage is awaited, even after one write has failed.
            let results: Vec<_> = stream::iter(writes.collect::<Vec<_>>()).buffered(JOBS_AT_ONCE).collect().await;
            for result in results {
                changes.extend(result?);
            }
        }
        Ok(changes)
    }

    /// Remembers the last revisions of jobs that are being deleted.
    async fn retire(&self, revisions: &BTreeMap<Name, u32>) -> Result<()> {
        if revisions.is_empty() {
            return Ok(());
        }
        loop {
            let (mut retired, version) = self.store.retired().await?;
            retired.add(revisions.iter().map(|(name, revision)| (name, *revision)));
            if self.try_commit(vec![Op::put(NodeKey::Retired, encode(&retired), version)]).await? {
                return Ok(());
            }
        }
    }
}

/// Returns what applying would do in a namespace that does not exist yet.
pub(super) async fn check_in_new_namespace(
    shared: &Shared,
    namespace: &Name,
    request: &Apply,
    is_trusted: bool,
) -> Result<Vec<Change>> {
    let (existing, fleet, retired) = (Existing::new(), Fleet::default(), Retired::default());
    let calendars = calendars::plan(request.clone(), &Deletion::Pruned, &Calendars::new(), &existing)?;
    let (request, plan) = (&calendars.request, apply::plan(&calendars.request, &Deletion::Pruned, &existing)?);
    let pools = pools::plan(request, &Pools::new(), &existing)?;
    shared.quota.check(request.jobs.values().map(weigh).sum(), 0).await?;
    let changes =
        preview(&plan, &existing, context(request, &fleet, &retired, Floor::default(), daphnis_clock::wall()))?;
    Ok(in_order(&ChannelPlan::new(shared, namespace, request, &[], is_trusted).await?, &calendars, &pools, changes))
}

fn context<'a>(request: &'a Apply, fleet: &'a Fleet, retired: &'a Retired, floor: Floor, now: WallTime) -> Context<'a> {
    Context { request, fleet, retired, floor, now, new_uid: new_uid() }
}

fn preview(plan: &Plan, existing: &Existing, context: Context<'_>) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for step in plan.stages.iter().flatten() {
        changes.extend(step.edit(existing.get(&step.job).filter(|job| !job.control.deleted), &context)?.1);
    }
    Ok(changes)
}

/// Sorts the changes for the user: first the channels, calendars and pools, then the jobs by name, and last the deleted jobs.
fn in_order(
    channels: &ChannelPlan,
    calendars: &calendars::Plan,
    pools: &pools::Plan,
    mut jobs: Vec<Change>,
) -> Vec<Change> {
    jobs.sort_by_cached_key(|change| (change.change == ChangeKind::Deleted, change.name.clone()));
    channels.changes().chain(calendars.changes.iter().chain(&pools.changes).cloned()).chain(jobs).collect()
}

fn expecting(name: &Name, revision: Option<u32>) -> Apply {
    Apply { if_revision: revision.map(|revision| (name.clone(), revision)).into_iter().collect(), ..Apply::default() }
}
