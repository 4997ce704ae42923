//! Reads whole jobs, and the records of their shards.

use std::{collections::BTreeMap, sync::Arc};

use daphnis_engine::{
    Job,
    edit::Floor,
    loader::Loader,
    snapshot::{Reader, Snapshot},
};
use daphnis_model::{control::Control, job::JobSpec, layout::NodeKey, name::Name, seats::Ticket};

use crate::{Error, Namespace};

/// A revision can be pruned between two reads, so a load is tried again. That race does not repeat many times.
const LOAD_TRIES: usize = 5;

impl Namespace {
    /// Returns the jobs in `names` that exist, including jobs that are being deleted.
    ///
    /// `known` returns an earlier view of a job, whose definitions are then not read again.
    pub async fn load_jobs(
        &self,
        mut names: Vec<Name>,
        known: impl Fn(&Name) -> Option<Job>,
    ) -> Result<BTreeMap<Name, Job>, Error> {
        let mut jobs = BTreeMap::new();
        for _ in 0..LOAD_TRIES {
            let keys: Vec<NodeKey> = names.iter().cloned().map(NodeKey::Control).collect();
            let controls = std::mem::take(&mut names).into_iter().zip(self.get_all::<Control>(&keys).await?);
            let mut loaders: Vec<(Name, Loader)> = controls
                .filter_map(|(name, found)| {
                    let (control, version) = found?;
                    let loader = Loader::new(&name, control, version, known(&name).as_ref());
                    Some((name, loader))
                })
                .collect();
            let missing = loaders
                .iter()
                .enumerate()
                .flat_map(|(index, (_, loader))| loader.missing().map(move |key| (index, key)));
            let (owners, keys): (Vec<usize>, Vec<NodeKey>) = missing.unzip();
            for ((owner, key), found) in owners.into_iter().zip(&keys).zip(self.get_all::<Arc<JobSpec>>(&keys).await?) {
                if let Some((spec, _)) = found {
                    loaders[owner].1.add(key, spec);
                }
            }
            for (name, loader) in loaders {
                match loader.finish() {
                    Ok(job) => drop(jobs.insert(name, job)),
                    Err(_) => names.push(name),
                }
            }
            if names.is_empty() {
                return Ok(jobs);
            }
        }
        Err(Error::Unusable(format!("a definition of job `{}` is missing from the store", names[0])))
    }

    pub async fn floor(&self) -> Result<Floor, Error> {
        Ok(self.get(NodeKey::Floor).await?.unwrap_or_default())
    }

    pub async fn snapshot(&self, job: &Job) -> Result<Snapshot, Error> {
        let mut reader = Reader::new(job);
        while !reader.is_whole() {
            let keys = reader.next_reads();
            for (key, found) in keys.iter().zip(self.read(&keys).await?) {
                reader.add(key, &found).map_err(|error| self.unreadable(key, &error))?;
            }
        }
        // Only the removal of a deleted job uses the floor.
        let floor = if job.control.deleted { self.floor().await? } else { Floor::default() };
        Ok(reader.finish(floor))
    }

    /// Returns the tickets of all jobs, in the order of waiting.
    pub async fn tickets(&self) -> Result<Vec<Ticket>, Error> {
        let mut keys = self.children(NodeKey::Seats).await?;
        keys.sort();
        let mut tickets: Vec<Ticket> =
            self.get_all(&keys).await?.into_iter().flatten().map(|(ticket, _)| ticket).collect();
        tickets.sort_by_key(|ticket| ticket.since);
        Ok(tickets)
    }
}
