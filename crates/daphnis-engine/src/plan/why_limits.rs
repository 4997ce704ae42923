//! What `why` says about seats and services.

use std::collections::BTreeSet;

use daphnis_model::{
    explanation::{Fact, NextStep},
    seats::{Pools, Ticket},
    time::WallTime,
};

use super::why::{Finding, LISTED};
use crate::{Job, service, snapshot::Snapshot};

/// Names the holders of the seats that the job waits for. `tickets` has to be in the order of waiting.
pub(super) fn seats(job: &Job, pools: &Pools, tickets: &[Ticket]) -> Vec<Finding> {
    let is_own = |ticket: &Ticket| ticket.holder.job == job.name;
    let awaited: BTreeSet<_> =
        tickets.iter().filter(|own| is_own(own) && !own.is_granted).map(|own| &own.pool).collect();
    let findings = awaited.into_iter().filter_map(|pool| {
        let queue = tickets.iter().filter(|ticket| ticket.pool == *pool && (pool.is_some() || is_own(ticket)));
        let (holders, waiting): (Vec<_>, Vec<_>) = queue.partition(|ticket| ticket.is_granted);
        let other = holders.iter().find(|ticket| !is_own(ticket)).map(|ticket| ticket.holder.job.clone());
        let fact = Fact::Seats {
            pool: pool.clone(),
            seats: pool.as_ref().map_or(job.spec.max_parallel, |pool| pools.get(pool).copied())?,
            more: holders.len().saturating_sub(LISTED) as u32,
            ahead: waiting.iter().take_while(|ticket| !is_own(ticket)).count() as u32,
            holders: holders.iter().take(LISTED).map(|ticket| ticket.holder.clone()).collect(),
        };
        (!holders.is_empty()).then_some((fact, other.map(|job| NextStep::AskWhy { job })))
    });
    findings.collect()
}

pub(super) fn service(job: &Job, snapshot: &Snapshot, now: WallTime) -> Vec<Finding> {
    let rollout = service::unfinished_rollout(job).map(|(trigger, rollout)| {
        let awaited = service::awaited_shard(job, snapshot, now);
        let halted_at = awaited.and_then(|(shard, has_halted)| has_halted.then_some(shard));
        let (revision, done, shards) = (trigger.revision, rollout.released, trigger.roster.len());
        let step = halted_at.map(|_| NextStep::FixOrRollBack { job: job.name.clone() });
        (Fact::Rollout { revision, done, shards, halted_at }, step)
    });
    let shards = service::stopped_shards(job, snapshot).len() as u32;
    let stopped =
        (shards > 0).then(|| (Fact::ServiceDown { shards }, Some(NextStep::Trigger { job: job.name.clone() })));
    rollout.into_iter().chain(stopped).collect()
}
