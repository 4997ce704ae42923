//! Reads jobs and executors from the store, and keeps a copy that watches bring up to date.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use daphnis_engine::{Job, eligibility::Fleet};
use daphnis_model::{encode, fleet::Member, job::JobSpec, layout::NodeKey, name::Name};
use daphnis_store::{Namespace, Watch};
use parking_lot::{Mutex, MutexGuard};

use crate::{error::Result, namespace::hints::Hints};

/// This map holds the jobs that are not being deleted.
pub type Jobs = BTreeMap<Name, Arc<Job>>;

pub struct Catalog {
    store: Namespace,
    /// This holds the jobs as they were last read, with their weights. Only the definitions are reused, because a
    /// revision never changes.
    known: Mutex<HashMap<Name, (Job, u64)>>,
    changed: Arc<Mutex<BTreeSet<NodeKey>>>,
    recent: tokio::sync::Mutex<Recent>,
    _watches: [Watch; 3],
}

#[derive(Default)]
struct Recent {
    jobs: Arc<Jobs>,
    fleet: Arc<Fleet>,
    /// These keys were taken from `changed`. They stay here until their nodes have been read, because a caller may give
    /// up half way.
    stale: BTreeSet<NodeKey>,
}

impl Catalog {
    pub fn new(store: Namespace, hints: Arc<Hints>) -> Self {
        let watched = [NodeKey::Controls, NodeKey::Members, NodeKey::FleetOrders];
        let changed = Arc::new(Mutex::new(BTreeSet::from(watched.clone())));
        let watches = watched.map(|key| {
            let (changed, hints) = (changed.clone(), hints.clone());
            store.watch(&key, move |key| {
                changed.lock().insert(key);
                hints.wake.notify_one();
            })
        });
        Self { store, known: Mutex::default(), changed, recent: tokio::sync::Mutex::default(), _watches: watches }
    }

    fn changed(&self) -> MutexGuard<'_, BTreeSet<NodeKey>> {
        self.changed.lock()
    }

    /// Marks a job as changed. This server calls it after its own writes, because its next request must see them.
    pub fn invalidate(&self, name: &Name) {
        self.changed().insert(NodeKey::Control(name.clone()));
    }

    pub fn invalidate_fleet(&self) {
        self.changed().insert(NodeKey::FleetOrders);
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
        self.known.lock()
    }

    fn remember(&self, job: &Job) {
        let mut known = self.known();
        let same = known.get(&job.name).filter(|(before, _)| Arc::ptr_eq(&before.spec, &job.spec));
        let weight = same.map_or_else(|| weigh(&job.spec), |(_, weight)| *weight);
        known.insert(job.name.clone(), (job.clone(), weight));
    }

    /// Estimates how much of the store's memory the jobs take, as they were last read.
    pub fn weight(&self) -> u64 {
        self.known().values().map(|(_, weight)| weight).sum()
    }

    pub fn weight_of(&self, name: &Name) -> u64 {
        self.known().get(name).map_or(0, |(_, weight)| *weight)
    }

    /// Reads the jobs in `names` that exist, including jobs that are being deleted.
    async fn load(&self, names: Vec<Name>) -> Result<BTreeMap<Name, Job>> {
        let jobs = self.store.load_jobs(names.clone(), |name| Some(self.known().get(name)?.0.clone())).await?;
        for name in names {
            match jobs.get(&name) {
                Some(job) => self.remember(job),
                None => drop(self.known().remove(&name)),
            }
        }
        Ok(jobs)
    }

    /// Returns the jobs that have a stop or a deletion to finish.
    pub async fn jobs_being_stopped(&self) -> Result<Vec<Name>> {
        drop(self.refresh().await?);
        let known = self.known();
        let stopping = known.iter().filter(|(_, (job, _))| job.control.deleted || !job.control.stops.is_empty());
        Ok(stopping.map(|(name, _)| name.clone()).collect())
    }

    pub async fn names(&self) -> Result<Vec<Name>> {
        let keys = self.store.children(NodeKey::Controls).await?.into_iter();
        Ok(keys.filter_map(|key| if let NodeKey::Control(name) = key { Some(name) } else { None }).collect())
    }

    /// Returns all jobs, including jobs that are being deleted.
    pub async fn all_jobs(&self) -> Result<BTreeMap<Name, Job>> {
        let jobs = self.load(self.names().await?).await?;
        self.known().retain(|name, _| jobs.contains_key(name));
        Ok(jobs)
    }

    /// Returns the job if it exists, even if it is being deleted.
    pub async fn find_job(&self, name: &Name) -> Result<Option<Job>> {
        Ok(self.load(vec![name.clone()]).await?.remove(name))
    }
}

/// A small node takes about this many bytes of ZooKeeper's heap.
const NODE_BYTES: u64 = 512;

/// A job has a node for its definition, one for its orders, and one for each shard.
pub(crate) fn weigh(spec: &JobSpec) -> u64 {
    encode(spec).len() as u64 + NODE_BYTES * (2 + u64::from(spec.shard_count().unwrap_or(1)))
}
