//! Force-stops a job, and tells how far a stop has come.

use daphnis_model::{api::StopRequest, control::Roster, time::WallTime};

use crate::{Job, Refusal, chain::cycles, edit::Edit, reconcile::Snapshot, shard};

/// Returns the order number of the stop. A stop is refused only if it names a shard that does not exist.
pub fn place(edit: &mut Edit, request: &StopRequest) -> Result<u64, Refusal> {
    let count = edit.job().control.rosters().map(Roster::len).max().unwrap_or_default();
    match request.shards.iter().find(|shard| **shard >= count) {
        Some(&shard) => Err(Refusal::NoSuchShard { shard, count }),
        None => Ok(edit.stop(request.run, request.shards.clone())),
    }
}

/// Returns how many shards would have something to stop if the stop were placed now.
pub fn reach(job: &Job, request: &StopRequest, snapshot: &Snapshot, now: WallTime) -> Result<u32, Refusal> {
    let mut trial = Edit::of(job, now);
    let order = place(&mut trial, request)?;
    // A run that waits for upstream jobs is stopped at once, on all its shards.
    let stops_waiting_run = cycles::waiting(trial.job()).len() < cycles::waiting(job).len();
    Ok(shards_left(trial.job(), order, snapshot).max(if stops_waiting_run {
        job.control.current.roster.len()
    } else {
        0
    }))
}

/// Returns how many shards the stop with this order number, or a later one that took its place, has yet to stop.
pub fn shards_left(job: &Job, order: u64, snapshot: &Snapshot) -> u32 {
    let stops = &job.control.stops;
    let own = stops.iter().find(|stop| stop.order == order);
    let stops: Vec<_> = own.map_or_else(|| stops.iter().filter(|stop| stop.order > order).collect(), |own| vec![own]);
    snapshot.backlogs(job).filter(|backlog| stops.iter().any(|stop| shard::is_pending(stop, *backlog))).count() as u32
}
