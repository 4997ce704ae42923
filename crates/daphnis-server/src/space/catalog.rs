//! Reads jobs and executors from the store, and keeps a copy that watches bring up to date.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use daphnis_engine::{Job, eligibility::Fleet};
use daphnis_model::{control::Control, fleet::Member, job::JobSpec, layout::NodeKey, name::Name};
use daphnis_store::{Namespace, Watch};

use super::{alert_evaluator::Hints, quota::weigh};
use crate::error::Result;

/// A revision can be pruned between two reads, but not again and again.
const LOAD_TRIES: usize = 5;

/// Those that are not being deleted.
pub type Jobs = BTreeMap<Name, Arc<Job>>;

pub struct Catalog {
    store: Namespace,
    /// Jobs as last read, with their weights. Only their definitions are reused, as a revision never changes.
    known: Mutex<HashMap<Name, (Job, u64)>>,
    changed: Arc<Mutex<BTreeSet<NodeKey>>>,
    recent: tokio::sync::Mutex<Recent>,
    _watches: [Watch; 3],
}

#[derive(Default)]
struct Recent {
    jobs: Arc<Jobs>,
    fleet: Arc<Fleet>,
    /// Taken from `changed`, and kept until they are read, as a caller may give up half way.
    stale: BTreeSet<NodeKey>,
}

impl Catalog {
    pub fn new(store: Namespace, hints: Arc<Hints>) -> Self {
        let watched = [NodeKey::Controls, NodeKey::Members, NodeKey::FleetOrders];
        let changed = Arc::new(Mutex::new(BTreeSet::from(watched.clone())));
        let watches = watched.map(|key| {
            let (changed, hints) = (changed.clone(), hints.clone());
            store.watch(&key, move |key| {
                changed.lock().unwrap_or_else(PoisonError::into_inner).insert(key);
                hints.wake.notify_one();
            })
        });
        Self { store, known: Mutex::default(), changed, recent: tokio::sync::Mutex::default(), _watches: watches }
    }

    fn changed(&self) -> MutexGuard<'_, BTreeSet<NodeKey>> {
        self.changed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For this server's own writes, which its next request must see.
    pub fn doubt(&self, name: &Name) {
        self.changed().insert(NodeKey::Control(name.clone()));
    }

    pub async fn recent_jobs(&self) -> Result<Arc<Jobs>> {
        Ok(self.refresh().await?.jobs.clone())
    }

    pub async fn recent_fleet(&self) -> Result<Arc<Fleet>> {
        Ok(self.refresh().await?.fleet.clone())
    }

    async fn refresh(&self) -> Result<tokio::sync::MutexGuard<'_, Recent>> {
        let mut recent = self.recent.lock().await;
        recent.stale.append(&mut self.changed());
        let name = |key: &NodeKey| if let NodeKey::Control(name) = key { Some(name.clone()) } else { None };
        let names: Vec<Name> = recent.stale.iter().filter_map(name).collect();
        let kept = |jobs: BTreeMap<Name, Job>| {
            jobs.into_iter().filter(|(_, job)| !job.control.deleted).map(|(name, job)| (name, Arc::new(job)))
        };
        if recent.stale.contains(&NodeKey::Controls) {
            recent.jobs = Arc::new(kept(self.all_jobs().await?).collect());
        } else if !names.is_empty() {
            let found = self.load(names.clone()).await?;
            let jobs = Arc::make_mut(&mut recent.jobs);
            names.iter().for_each(|name| _ = jobs.remove(name));
            jobs.extend(kept(found));
        }
        if recent.stale.iter().any(|key| !matches!(key, NodeKey::Controls | NodeKey::Control(_))) {
            recent.fleet = Arc::new(self.fleet().await?);
        }
        recent.stale.clear();
        Ok(recent)
    }

    pub async fn fleet(&self) -> Result<Fleet> {
        let keys = self.store.children(NodeKey::Members).await?;
        let members = self.store.get_all::<Member>(&keys).await?;
        let members = keys.into_iter().zip(members).filter_map(|found| match found {
            (NodeKey::Member(id), Some((member, _))) => Some((id, member)),
            _ => None,
        });
        let orders = self.store.get(NodeKey::FleetOrders).await?.unwrap_or_default().0;
        Ok(Fleet { members: members.collect(), orders })
    }

    fn known(&self) -> MutexGuard<'_, HashMap<Name, (Job, u64)>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn remember(&self, job: &Job) {
        let mut known = self.known();
        let same = known.get(&job.name).filter(|(before, _)| Arc::ptr_eq(&before.spec, &job.spec));
        let weight = same.map_or_else(|| weigh(&job.spec), |(_, weight)| *weight);
        known.insert(job.name.clone(), (job.clone(), weight));
    }

    /// About what the jobs, as last read, take of the store's memory.
    pub fn weight(&self) -> u64 {
        self.known().values().map(|(_, weight)| weight).sum()
    }

    pub fn weight_of(&self, name: &Name) -> u64 {
        self.known().get(name).map_or(0, |(_, weight)| *weight)
    }

    /// Those of `names` that exist, also if they are being deleted.
    async fn load(&self, mut names: Vec<Name>) -> Result<BTreeMap<Name, Job>> {
        let mut jobs = BTreeMap::new();
        for _ in 0..LOAD_TRIES {
            let keys: Vec<NodeKey> = names.iter().cloned().map(NodeKey::Control).collect();
            let controls: Vec<_> = names.drain(..).zip(self.store.get_all::<Control>(&keys).await?).collect();
            let (mut definitions, mut unread) = (HashMap::new(), Vec::new());
            for (name, control) in &controls {
                let mut known = self.known();
                let Some((control, _)) = control else {
                    known.remove(name);
                    continue;
                };
                let known = known.get(name).map(|(job, _)| job).filter(|job| job.control.uid == control.uid);
                for revision in control.revisions() {
                    let key = NodeKey::Definition(control.uid, revision);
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
                let definition = |revision| definitions.get(&NodeKey::Definition(control.uid, revision)).cloned();
                match Job::assemble(&name, &control, version, definition) {
                    Some(job) => {
                        self.remember(&job);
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

    pub async fn names(&self) -> Result<Vec<Name>> {
        let keys = self.store.children(NodeKey::Controls).await?.into_iter();
        Ok(keys.filter_map(|key| if let NodeKey::Control(name) = key { Some(name) } else { None }).collect())
    }

    /// Also those that are being deleted.
    pub async fn all_jobs(&self) -> Result<BTreeMap<Name, Job>> {
        let jobs = self.load(self.names().await?).await?;
        self.known().retain(|name, _| jobs.contains_key(name));
        Ok(jobs)
    }

    /// Also one that is being deleted.
    pub async fn find_job(&self, name: &Name) -> Result<Option<Job>> {
        Ok(self.load(vec![name.clone()]).await?.remove(name))
    }
}
