//! Reads whole jobs, and the records of their shards.

use std::{collections::BTreeMap, sync::Arc};

use daphnis_engine::{Job, edit::Floor, loader::Loader, reconcile::Snapshot};
use daphnis_model::{control::Control, job::JobSpec, layout::NodeKey, name::Name};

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
        let keys: Vec<NodeKey> = (0..job.control.extent).map(|index| NodeKey::Record(job.control.uid, index)).collect();
        let records = self.get_all(&keys).await?;
        // Only the removal of a deleted job uses the floor.
        let floor = if job.control.deleted { self.floor().await? } else { Floor::default() };
        Ok(Snapshot::new(job, records, floor))
    }
}
