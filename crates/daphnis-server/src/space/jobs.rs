//! Changes one job at a time.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use daphnis_engine::{
    Job,
    edit::{Edit, Floor},
    reconcile::{self, Snapshot},
    shard,
};
use daphnis_model::{layout::NodeKey, name::Name, record::Record, suggest, txn::Rejection};
use daphnis_store::new_uid;
use futures_util::future::join_all;

use super::NamespaceService;
use crate::error::{Error, Result};

/// Enough to settle an order, stop the shards, prune, remove 10,000 records and bury the job.
const RECONCILE_ROUNDS: usize = 12;

impl NamespaceService {
    /// Also one that is being deleted.
    pub(super) async fn find_job(&self, name: &Name) -> Result<Option<Job>> {
        self.catalog.find_job(name).await
    }

    pub(super) async fn job(&self, name: &Name) -> Result<Job> {
        match self.find_job(name).await?.filter(|job| !job.control.deleted) {
            Some(job) => Ok(job),
            None => Err(self.no_such_job(name).await),
        }
    }

    pub(super) async fn no_such_job(&self, name: &Name) -> Error {
        let names = self.catalog.names().await.unwrap_or_default();
        let hint = match suggest(name, names.iter().filter(|other| *other != name).map(|other| &**other)) {
            Some(likely) => format!("did you mean `{likely}`?"),
            None => "`daphnis jobs` lists them".into(),
        };
        Error::not_found(format!("there is no job `{name}` in namespace `{}`; {hint}", self.name()))
    }

    /// Changes a job that exists.
    pub(super) async fn edit<T>(&self, name: &Name, change: impl Fn(&mut Edit) -> Result<T>) -> Result<T> {
        let job = self.job(name).await?;
        self.write(name, Some(job), Floor::default(), |job, _| {
            let job = job.filter(|job| !job.control.deleted);
            let mut edit = Edit::of(
                job.ok_or_else(|| Error::not_found(format!("job `{name}` has just been deleted")))?,
                self.now(),
            );
            change(&mut edit).map(|value| (edit, value))
        })
        .await
    }

    /// Stores what `change` makes of the job exactly once, through conflicts and lost replies, and settles it.
    pub(super) async fn write<T>(
        &self,
        name: &Name,
        mut job: Option<Job>,
        mut floor: Floor,
        change: impl Fn(Option<&Job>, Floor) -> Result<(Edit, T)>,
    ) -> Result<T> {
        let lock =
            &self.edits[BuildHasherDefault::<DefaultHasher>::default().hash_one(name) as usize % self.edits.len()];
        let _turn = lock.lock().await;
        let mut doubtful: Vec<(u32, T)> = Vec::new();
        let (value, is_unsettled) = loop {
            let marks = job.as_ref().map_or(&[][..], |job| &job.control.marks);
            if let Some(index) = doubtful.iter().position(|(mark, _)| marks.contains(mark)) {
                break (doubtful.swap_remove(index).1, true);
            }
            let (mut edit, value) = change(job.as_ref(), floor)?;
            if !edit.is_changed() {
                return Ok(value);
            }
            let (mark, is_unsettled) = (new_uid().0 as u32, edit.job.control.barrier().is_some());
            edit.mark(mark);
            let result = self.store.commit(edit.into_txn()).await;
            self.catalog.doubt(name);
            match result {
                Ok(()) => break (value, is_unsettled),
                Err(Rejection::Conflict(NodeKey::Floor)) => floor = self.floor().await?,
                Err(Rejection::Conflict(_)) => {}
                Err(Rejection::Unknown(_)) => doubtful.push((mark, value)),
                Err(Rejection::Refused(reason)) => return Err(Error::conflict(reason)),
            }
            job = self.find_job(name).await.map_err(|mut error| {
                error.message += if doubtful.is_empty() { "" } else { "; the change may or may not have been stored" };
                error
            })?;
        };
        if is_unsettled {
            // The change is stored. If this fails, the leader settles it.
            _ = self.reconcile(name).await;
        }
        Ok(value)
    }

    pub(super) async fn floor(&self) -> Result<Floor> {
        Ok(self.store.get(NodeKey::Floor).await?.unwrap_or_default())
    }

    pub(super) async fn snapshot(&self, job: &Job) -> Result<Snapshot> {
        let keys: Vec<NodeKey> =
            (0..job.control.extent).map(|record_index| NodeKey::Record(job.control.uid, record_index)).collect();
        let records = self.store.get_all::<Record>(&keys).await?;
        let floor = if job.control.deleted { self.floor().await? } else { Floor::default() };
        let stored = |found: Option<(Record, _)>| {
            found.map_or_else(|| shard::unwritten(job), |(record, version)| (record, Some(version)))
        };
        Ok(Snapshot { records: records.into_iter().map(stored).collect(), floor })
    }

    /// Does now what the leader would do soon, and its part for ownerless shards too if there is no leader.
    pub(super) async fn reconcile(&self, name: &Name) -> Result<()> {
        for _ in 0..RECONCILE_ROUNDS {
            let Some(job) = self.find_job(name).await?.filter(reconcile::is_needed) else { break };
            let snapshot = self.snapshot(&job).await?;
            let mut writes = Vec::new();
            if !job.control.stops.is_empty() && self.store.children(NodeKey::Members).await?.is_empty() {
                writes = reconcile::step_without_executors(&job, &snapshot, self.now());
            }
            if writes.is_empty() {
                writes.extend(reconcile::reconcile(&job, &snapshot, self.now()));
            }
            if writes.is_empty() {
                break;
            }
            // Whatever came of them, the next round reads it.
            join_all(writes.into_iter().map(|txn| self.store.commit(txn))).await;
        }
        Ok(())
    }
}
