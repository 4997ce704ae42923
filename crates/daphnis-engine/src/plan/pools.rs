//! Changes a namespace's pools.

use std::collections::BTreeMap;

use daphnis_model::{
    api::{Apply, Change, ChangeKind},
    job::{FieldChange, JobSpec},
    limits::POOLS_PER_NAMESPACE,
    name::Name,
    seats::{Pools, pool_fault},
    suggest,
};

use crate::{Job, Refusal};

pub struct Plan {
    pub pools: Pools,
    pub changes: Vec<Change>,
}

/// Earlier revisions count too, because their shards would all start at once if the pool were gone. A deleted job
/// starts nothing more.
pub fn is_used_by(job: &Job, pool: &Name) -> bool {
    !job.control.deleted && job.definitions().flat_map(JobSpec::pools).any(|used| used == pool)
}

pub fn plan(request: &Apply, stored: &Pools, existing: &BTreeMap<Name, Job>) -> Result<Plan, Refusal> {
    let mut pools = stored.clone();
    for (name, seats) in &request.pools {
        if let Some(problem) = pool_fault(*seats) {
            return Err(Refusal::InvalidPool { pool: name.clone(), problem });
        }
        pools.insert(name.clone(), *seats);
    }
    let named = || request.jobs.iter().flat_map(|(job, spec)| spec.pools().map(move |pool| (job, pool)));
    if let Some((job, pool)) = named().find(|(_, pool)| !pools.contains_key(*pool)) {
        let likely = suggest(pool, pools.keys().map(|name| &**name)).and_then(|name| name.parse().ok());
        return Err(Refusal::NoSuchPool { job: job.clone(), pool: pool.clone(), likely });
    }
    if request.prune.as_ref().is_some_and(BTreeMap::is_empty) {
        let is_used =
            |name: &Name| named().any(|(_, pool)| pool == name) || existing.values().any(|job| is_used_by(job, name));
        pools.retain(|name, _| request.pools.contains_key(name) || is_used(name));
    }
    if pools.len() > POOLS_PER_NAMESPACE {
        return Err(Refusal::TooManyPools);
    }
    let changed = request.pools.keys().chain(stored.keys().filter(|name| !pools.contains_key(*name)));
    Ok(Plan { changes: changed.map(|name| describe(name, stored, &pools)).collect(), pools })
}

pub fn describe(name: &Name, before: &Pools, after: &Pools) -> Change {
    let (change, fields) = match (before.get(name).copied(), after.get(name).copied()) {
        (None, _) => (ChangeKind::Created, Vec::new()),
        (_, None) => (ChangeKind::Deleted, Vec::new()),
        (old, new) if old == new => (ChangeKind::Unchanged, Vec::new()),
        (old, new) => {
            let seats = FieldChange { field: "seats".into(), old: old.map(Into::into), new: new.map(Into::into) };
            (ChangeKind::Updated, vec![seats])
        }
    };
    Change { pool: true, fields, ..Change::new(name, change, 0) }
}
