//! Reads and writes one job at a time.

use daphnis_database::RunFilter;
use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use daphnis_database::{Paging, StoredRun};
use daphnis_engine::{
    Job, Refusal,
    clock::Now,
    edit::{Edit, Floor},
    plan, reconcile,
    shard::LONGEST_LEAD,
    snapshot::Snapshot,
};
use daphnis_model::{
    api::{ShardName, StopProgress},
    explanation::Note,
    layout::NodeKey,
    name::Name,
    rendered::Rendered,
    run::RunId,
    suggest,
    time::{Span, WallTime},
    txn::Rejection,
};
use daphnis_store::new_uid;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep_until};

use crate::{
    error::{Error, Result},
    namespace::service::NamespaceService,
};

/// This many rounds are enough to settle an order, stop the shards, prune, remove 10,000 records and remove the job.
const RECONCILE_ROUNDS: usize = 12;
/// An executor needs about this long to see an order and take back its early claims.
const FIRST_SETTLE_PAUSE: Duration = Duration::from_millis(4);

impl NamespaceService {
    /// Returns a job that exists and is not being deleted.
    pub async fn job(&self, name: &Name) -> Result<Job> {
        match self.catalog.find_job(name).await?.filter(|job| !job.control.deleted) {
            Some(job) => Ok(job),
            None => Err(self.no_such_job(name).await),
        }
    }

    pub async fn no_such_job(&self, name: &Name) -> Error {
        let names = self.catalog.names().await.unwrap_or_default();
        let hint = match suggest(name, names.iter().filter(|other| *other != name).map(|other| &**other)) {
            Some(likely) => format!("did you mean `{likely}`?"),
            None => "`daphnis jobs` lists them".into(),
        };
        Error::not_found(format!("there is no job `{name}` in namespace `{}`; {hint}", self.name()))
    }

    /// Changes a job that exists.
    pub async fn edit<T>(
        &self,
        name: &Name,
        change: impl Fn(&mut Edit) -> std::result::Result<T, Refusal>,
    ) -> Result<T> {
        self.edit_from(self.job(name).await?, change).await
    }

    /// Changes a job that has just been read.
    pub async fn edit_from<T>(
        &self,
        job: Job,
        change: impl Fn(&mut Edit) -> std::result::Result<T, Refusal>,
    ) -> Result<T> {
        let name = &job.name.clone();
        self.write(name, Some(job), Floor::default(), |job, _, now| {
            let job = job.filter(|job| !job.control.deleted).ok_or(Refusal::JustDeleted { job: name.clone() })?;
            let mut edit = Edit::of(job, now);
            change(&mut edit).map(|value| (edit, value))
        })
        .await
    }

    /// Applies `change` to the job and stores the result exactly once, even after conflicts and lost replies. Then it
    /// settles the change.
    pub async fn write<T>(
        &self,
        name: &Name,
        mut job: Option<Job>,
        mut floor: Floor,
        change: impl Fn(Option<&Job>, Floor, WallTime) -> std::result::Result<(Edit, T), Refusal>,
    ) -> Result<T> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(name) as usize;
        let turn = self.edit_locks[hash % self.edit_locks.len()].lock().await;
        // Each write leaves a mark in the control node. After a lost reply, the mark shows whether it was stored.
        let mut unconfirmed: Vec<(u32, T)> = Vec::new();
        let (value, is_unsettled) = loop {
            let marks = job.as_ref().map_or(&[][..], |job| &job.control.marks);
            if let Some(index) = unconfirmed.iter().position(|(mark, _)| marks.contains(mark)) {
                break (unconfirmed.swap_remove(index).1, true);
            }
            let now = self.now().await?;
            let (mut edit, value) = change(job.as_ref(), floor, now)?;
            let (mark, is_unsettled) = (new_uid().0 as u32, edit.job().control.barrier().is_some());
            if !edit.is_changed() {
                break (value, is_unsettled);
            }
            edit.mark(mark);
            let result = self.store.commit(edit.into_txn()).await;
            self.catalog.invalidate(name);
            match result {
                Ok(()) => break (value, is_unsettled),
                Err(Rejection::Conflict(NodeKey::Floor)) => floor = self.store.floor().await?,
                Err(Rejection::Conflict(_)) => {}
                Err(Rejection::Unknown(_)) => unconfirmed.push((mark, value)),
                Err(Rejection::Refused(reason)) => return Err(Error::conflict(reason)),
            }
            job = self.catalog.find_job(name).await.map_err(|mut error| {
                error.message +=
                    if unconfirmed.is_empty() { "" } else { "; the change may or may not have been stored" };
                error
            })?;
        };
        if is_unsettled {
            drop(turn);
            self.await_effect(name).await;
        }
        Ok(value)
    }

    /// Settles the job's orders, and returns once every fire that is yet to fall due is under them.
    async fn await_effect(&self, name: &Name) {
        // The change is already stored, so no early claim is older than this. If settling fails, the leader does it.
        let (deadline, mut pause) = (Instant::now() + Span(LONGEST_LEAD).duration(), FIRST_SETTLE_PAUSE);
        loop {
            let wait = match (self.reconcile(name).await, self.now().await) {
                (Ok(Some(job)), Ok(now)) => reconcile::time_until_in_force(&job, now),
                (Ok(None), _) => Some(0),
                _ => Some(LONGEST_LEAD),
            };
            match wait {
                Some(0) => return,
                Some(wait) => return sleep_until(deadline.min(Instant::now() + Span(wait).duration())).await,
                None if Instant::now() >= deadline => return,
                None => sleep_until(deadline.min(Instant::now() + pause)).await,
            }
            pause *= 2;
        }
    }

    /// Does now what the leader would do soon. With no executor at all, it also carries out the job's stops. Returns
    /// the job as it was last read.
    pub async fn reconcile(&self, name: &Name) -> Result<Option<Job>> {
        for _ in 0..RECONCILE_ROUNDS {
            let job = match self.catalog.find_job(name).await? {
                Some(job) if reconcile::is_needed(&job) => job,
                at_rest => return Ok(at_rest),
            };
            let snapshot = self.store.snapshot(&job).await?;
            let is_alone = !job.control.stops.is_empty() && self.store.children(NodeKey::Members).await?.is_empty();
            let now = Now { wall: self.now().await?, monotonic: daphnis_clock::monotonic() };
            let writes = {
                let mut all = self.countdowns.lock();
                let mut own = Some(all.remove(&job.control.uid).unwrap_or_default()).filter(|_| is_alone);
                let writes = reconcile::for_server(&job, &snapshot, own.as_mut(), now);
                all.extend(own.map(|own| (job.control.uid, own)));
                writes
            };
            if writes.is_empty() {
                return Ok(Some(job));
            }
            // The results are ignored, because the next round reads what these writes have changed.
            join_all(writes.into_iter().map(|txn| self.store.commit(txn))).await;
        }
        self.catalog.find_job(name).await
    }

    /// Returns the records of the job's shards, without the early claims that are not due yet.
    pub async fn snapshot(&self, job: &Job) -> Result<Snapshot> {
        Ok(self.store.snapshot(job).await?.without_claims_after(daphnis_clock::wall()))
    }

    pub async fn stop_progress(&self, name: &Name, stop: u64) -> Result<StopProgress> {
        let mut progress = StopProgress { job: name.clone(), stop, reached: None, remaining: 0, notes: Vec::new() };
        if let Some(job) = self.catalog.find_job(name).await? {
            let snapshot = self.store.snapshot(&job).await?;
            progress.remaining = plan::stop::shards_left(&job, stop, &snapshot);
            if progress.remaining > 0 {
                progress.notes = self.notes(&job, Some(&snapshot)).await;
            }
        }
        Ok(progress)
    }

    /// Returns what keeps the job's shards from starting or stopping. It is only advice, so it never fails a request.
    pub async fn notes(&self, job: &Job, snapshot: Option<&Snapshot>) -> Vec<Rendered<Note>> {
        let notes = self.fleet().await.map(|fleet| plan::why::notes(job, &fleet, snapshot));
        notes.unwrap_or_default().into_iter().map(Into::into).collect()
    }

    pub async fn newest_run(&self, job: &Job) -> Result<Option<RunId>> {
        self.catch_up().await;
        let mut newest = self
            .database
            .runs(
                self.name(),
                &RunFilter { job: Some(&job.name), uid: Some(job.control.uid), ..RunFilter::default() },
                &Paging::first(1),
            )
            .await?;
        Ok(newest.rows.pop().map(|row| row.run))
    }

    pub async fn stored_run(&self, job: &Job, run: RunId) -> Result<StoredRun> {
        self.catch_up().await;
        let past = self.database.run(self.name(), job.control.uid, run).await?;
        let missing = || Error::not_found(format!("job `{}` has no run {run}; `daphnis runs` lists them", job.name));
        let mut past = past.ok_or_else(missing)?;
        match job.definition(past.summary.revision) {
            Some(spec) => past.add_params(spec),
            None => {
                let (revisions, number) =
                    (self.database.revisions(self.name(), job.control.uid).await?, past.summary.revision);
                revisions.iter().filter(|then| then.number == number).for_each(|then| past.add_params(&then.spec));
            }
        }
        Ok(past)
    }

    /// Returns the snapshot of a job whose orders depend on it, and for any other job an empty one.
    pub async fn snapshot_for_order(&self, job: &Job) -> Result<Snapshot> {
        let is_needed = job.control.has_keys || job.spec.service;
        Ok(if is_needed { self.store.snapshot(job).await? } else { Snapshot::default() })
    }

    /// Returns the newest run that has a key, if the job has keys. A key that no run has had is refused.
    pub async fn run_with_key(&self, job: &Job, name: &ShardName) -> Result<Option<RunId>> {
        if !job.control.has_keys {
            return Ok(None);
        }
        self.catch_up().await;
        match self.database.newest_run_with_key(self.name(), job.control.uid, &name.to_string()).await? {
            None if job.spec.listing().is_some() && name.number().is_none() => {
                Err(Refusal::NoSuchKey { key: name.to_string() }.into())
            }
            found => Ok(found),
        }
    }
}
