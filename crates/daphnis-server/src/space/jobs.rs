//! Reads jobs from the store, and changes one at a time.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{Arc, MutexGuard, PoisonError},
};

use daphnis_engine::{
    Job,
    edit::{Edit, Floor},
    shard,
    tidy::{self, Survey},
};
use daphnis_model::{control::Control, job::JobSpec, layout::Key, name::Name, record::Record, suggest, txn::Rejection};
use daphnis_store::new_uid;
use futures_util::future::join_all;

use super::Space;
use crate::error::{Error, Result};

/// Enough to settle an order, stop the shards, prune, remove 10,000 records and bury the job.
const TIDY_ROUNDS: usize = 12;
/// A revision can be pruned between two reads, but not again and again.
const LOAD_TRIES: usize = 5;

impl Space {
    fn known(&self) -> MutexGuard<'_, HashMap<Name, Job>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Those of `names` that exist, also if they are being deleted.
    async fn load(&self, mut names: Vec<Name>) -> Result<BTreeMap<Name, Job>> {
        let mut jobs = BTreeMap::new();
        for _ in 0..LOAD_TRIES {
            let keys: Vec<Key> = names.iter().cloned().map(Key::Control).collect();
            let controls: Vec<_> = names.drain(..).zip(self.store.get_all::<Control>(&keys).await?).collect();
            let (mut definitions, mut unread) = (HashMap::new(), Vec::new());
            for (name, control) in &controls {
                let mut known = self.known();
                let Some((control, _)) = control else {
                    known.remove(name);
                    continue;
                };
                let known = known.get(name).filter(|job| job.control.uid == control.uid);
                for revision in control.revisions() {
                    let key = Key::Definition(control.uid, revision);
                    match known.and_then(|job| job.definition(revision)) {
                        Some(spec) => _ = definitions.insert(key, spec.clone()),
                        None => unread.push(key),
                    }
                }
            }
            let read = self.store.get_all::<Arc<JobSpec>>(&unread).await?;
            definitions.extend(unread.into_iter().zip(read).filter_map(|(key, found)| Some((key, found?.0))));
            for (name, (control, version)) in controls.into_iter().filter_map(|(name, control)| Some((name, control?)))
            {
                let definition = |revision| definitions.get(&Key::Definition(control.uid, revision)).cloned();
                match Job::assemble(&name, &control, version, definition) {
                    Some(job) => {
                        self.known().insert(name.clone(), job.clone());
                        jobs.insert(name, job);
                    }
                    None => names.push(name),
                }
            }
            if names.is_empty() {
                return Ok(jobs);
            }
        }
        Err(anyhow::anyhow!("a definition of job `{}` is missing from the store", names[0]).into())
    }

    async fn names(&self) -> Result<Vec<Name>> {
        let keys = self.store.children(Key::Controls).await?.into_iter();
        Ok(keys.filter_map(|key| if let Key::Control(name) = key { Some(name) } else { None }).collect())
    }

    /// Also those that are being deleted.
    pub(super) async fn all_jobs(&self) -> Result<BTreeMap<Name, Job>> {
        let jobs = self.load(self.names().await?).await?;
        self.known().retain(|name, _| jobs.contains_key(name));
        Ok(jobs)
    }

    /// Also one that is being deleted.
    pub(super) async fn find_job(&self, name: &Name) -> Result<Option<Job>> {
        Ok(self.load(vec![name.clone()]).await?.remove(name))
    }

    pub(super) async fn job(&self, name: &Name) -> Result<Job> {
        match self.find_job(name).await?.filter(|job| !job.control.deleted) {
            Some(job) => Ok(job),
            None => Err(self.no_such_job(name).await),
        }
    }

    pub(super) async fn no_such_job(&self, name: &Name) -> Error {
        let names = self.names().await.unwrap_or_default();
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
            match self.store.commit(edit.into_txn()).await {
                Ok(()) => break (value, is_unsettled),
                Err(Rejection::Conflict(Key::Floor)) => floor = self.floor().await?,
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
            _ = self.tidy(name).await;
        }
        Ok(value)
    }

    pub(super) async fn floor(&self) -> Result<Floor> {
        Ok(self.store.get(Key::Floor).await?.unwrap_or_default())
    }

    pub(super) async fn survey(&self, job: &Job) -> Result<Survey> {
        let keys: Vec<Key> = (0..job.control.extent).map(|slot| Key::Record(job.control.uid, slot)).collect();
        let records = self.store.get_all::<Record>(&keys).await?;
        let floor = if job.control.deleted { self.floor().await? } else { Floor::default() };
        let stored = |found: Option<(Record, _)>| {
            found.map_or_else(|| shard::unwritten(job), |(record, version)| (record, Some(version)))
        };
        Ok(Survey { records: records.into_iter().map(stored).collect(), floor })
    }

    /// Does now what the leader would do soon, and its part for ownerless shards too if there is no leader.
    pub(super) async fn tidy(&self, name: &Name) -> Result<()> {
        for _ in 0..TIDY_ROUNDS {
            let Some(job) = self.find_job(name).await?.filter(tidy::is_needed) else { break };
            let survey = self.survey(&job).await?;
            let mut writes = Vec::new();
            if !job.control.stops.is_empty() && self.store.children(Key::Members).await?.is_empty() {
                writes = tidy::tend_without_executors(&job, &survey, self.now());
            }
            if writes.is_empty() {
                writes.extend(tidy::tidy(&job, &survey, self.now()));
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
