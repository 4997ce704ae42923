//! The jobs of [`Mix::Shapes`](crate::world::Mix::Shapes), and what their listings print.

use std::{collections::BTreeSet, sync::Arc};

use daphnis_engine::service;
use daphnis_model::{
    job::JobSpec, keys, keys::NewList, layout::NodeKey, logs::AttemptId, name::Uid, seats::Pools, time::WallTime,
};
use serde_json::{Value, json};

use crate::{Sabotage, world::World};

/// There are few keys, so that listings often find them unfinished.
const KEYS: u32 = 8;

/// The pools never change, so the checker knows their sizes.
pub fn pools() -> Pools {
    [("mutex", 1), ("db", 2)].into_iter().filter_map(|(name, seats)| Some((name.parse().ok()?, seats))).collect()
}

impl World {
    /// Gives a random job a random shape.
    pub fn reshape(&mut self, name: &str, spec: &JobSpec) -> Option<JobSpec> {
        let mut job = serde_json::to_value(JobSpec { after: None, ..spec.clone() }).ok()?;
        // The first job is mostly a service, so that edits often lead from one of its revisions to another.
        if self.rng.u8(..6) < if name == "a" { 5 } else { 1 } {
            let kept = ["hooks", "placement", "outage_tolerance"];
            job.as_object_mut()?.retain(|field, _| kept.contains(&field.as_str()));
            (job["service"], job["command"], job["shards"]) =
                (json!(true), json!("x"), self.pick(&[json!(2), json!(2), json!(3)]));
            job["retry"] = json!({"backoff": "200ms", "max_backoff": "2s"});
            return serde_json::from_value(job).ok();
        }
        if self.rng.u8(..3) > 0 {
            job["shards"] = json!({"from": "x"});
        }
        if self.rng.u8(..4) == 0 {
            job["schedule"] = json!("@delay 1s");
        }
        // A limit binds only what starts after it was set, so all revisions of a job have the same.
        job["max_parallel"] = if name == "b" { json!(2) } else { Value::Null };
        let mut pool = || self.pick(&[json!("mutex"), json!("db"), Value::Null, Value::Null]);
        match job.get_mut("stages").and_then(Value::as_array_mut) {
            Some(stages) => stages.iter_mut().for_each(|stage| stage["pool"] = pool()),
            None => job["pool"] = pool(),
        }
        serde_json::from_value(job).ok()
    }

    pub fn random_keys(&mut self) -> Vec<String> {
        (0..self.rng.u32(..6)).map(|_| format!("key{}", self.rng.u32(..KEYS))).collect()
    }

    /// Returns the list of a listing that succeeds. It has a page for each key, so that faults fall between pages.
    pub fn list_of(&mut self, id: AttemptId, mut unfinished: Arc<BTreeSet<Uid>>) -> Option<Arc<NewList>> {
        if self.settings.sabotage == Some(Sabotage::EarlyLook) {
            let folder = self.store.now(&NodeKey::Keys(id.job)).into_children();
            unfinished = daphnis_engine::shard::Unfinished::of(&folder).hashes;
        }
        let keys = self.random_keys();
        self.checker.on_listed(id, &keys);
        Some(Arc::new(in_small_pages(&NewList::of_keys(&keys, &unfinished, 0).ok()?)))
    }

    /// Describes a service that is not running as its orders say.
    pub fn idle_service(&self) -> Option<String> {
        let mut halted = Vec::new();
        for job in self.jobs() {
            if service::unfinished_rollout(&job).is_none() {
                continue;
            }
            let snapshot = self.snapshot(&job);
            // A rollout stays halted at a shard that an operator has stopped.
            match service::awaited_shard(&job, &snapshot, WallTime::MAX) {
                Some((shard, true)) if service::stopped_shards(&job, &snapshot).contains(&shard) => {
                    let rollouts = job.control.triggers.iter().filter(|trigger| trigger.rollout.is_some());
                    halted.extend(rollouts.map(|trigger| (job.control.uid, trigger.run)));
                }
                _ => return Some(format!("the restart of {} never ends", job.name)),
            }
        }
        self.checker.idle_service_shard(&halted)
    }
}

pub fn in_small_pages(list: &NewList) -> NewList {
    let entries = list.pages.iter().filter_map(|page| daphnis_model::decode::<Vec<keys::Entry>>(page).ok()).flatten();
    NewList { pages: entries.map(|entry| daphnis_model::encode(&[entry])).collect(), ..list.clone() }
}
