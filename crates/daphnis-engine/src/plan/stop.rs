//! Force-stops a job, and tells how far a stop has come.

use daphnis_model::{
    api::StopRequest,
    control::Roster,
    keys::{self, LISTING},
    name::Uid,
    run::RunId,
    time::WallTime,
};

use super::{PastRun, shard_names};
use crate::{Job, Refusal, chain::cycles, edit::Edit, shard, snapshot::Snapshot};

/// What a stop is for.
pub struct Target {
    pub run: Option<RunId>,
    shards: Vec<u32>,
    keys: Vec<Uid>,
}

impl Target {
    /// `past` is the run that the request names, if history has it. A key has no number outside its run, so with no run
    /// even digits are a key.
    pub fn of(job: &Job, request: &StopRequest, past: Option<&PastRun>) -> Result<Self, Refusal> {
        let (mut shards, mut keys) = (Vec::new(), Vec::new());
        match past {
            Some(past) => shards = shard_names::in_run(past, &request.shards)?,
            None if job.control.current.roster == Roster::Listing => {
                keys = request.shards.iter().map(|key| keys::hash(&key.to_string())).collect();
            }
            None => shards = shard_names::in_job(job, &request.shards)?,
        }
        let of_run = past.filter(|past| past.is_listed()).map(|past| past.shard_count - 1);
        let count = of_run.or(job.control.rosters().map(Roster::len).max()).unwrap_or_default();
        match shards.iter().find(|shard| **shard >= count && (of_run.is_none() || **shard != LISTING)) {
            Some(&shard) => Err(Refusal::NoSuchShard { shard, count }),
            None => Ok(Self { run: request.run, shards, keys }),
        }
    }

    /// Returns the order number of the stop.
    pub fn place(&self, edit: &mut Edit) -> u64 {
        if self.keys.is_empty() {
            edit.stop(self.run, self.shards.clone())
        } else {
            edit.stop_keys(self.run, self.keys.clone())
        }
    }
}

/// Returns how many shards would have something to stop if the stop were placed now.
pub fn reach(job: &Job, target: &Target, snapshot: &Snapshot, now: WallTime) -> u32 {
    let mut trial = Edit::of(job, now);
    let order = target.place(&mut trial);
    // A run that waits for upstream jobs is stopped at once, on all its shards.
    let stops_waiting_run = cycles::waiting(trial.job()).len() < cycles::waiting(job).len();
    let waiting = if stops_waiting_run { job.control.current.roster.len() } else { 0 };
    let is_whole = target.run.is_none() && target.keys.is_empty() && target.shards.is_empty();
    let unqueued = if is_whole { snapshot.unqueued_keys(job) as u32 } else { 0 };
    shards_left(trial.job(), order, snapshot).max(waiting).max(unqueued)
}

/// Returns how many shards the stop with this order number, or a later one that took its place, has yet to stop.
pub fn shards_left(job: &Job, order: u64, snapshot: &Snapshot) -> u32 {
    let stops = &job.control.stops;
    let own = stops.iter().find(|stop| stop.order == order);
    let stops: Vec<_> = own.map_or_else(|| stops.iter().filter(|stop| stop.order > order).collect(), |own| vec![own]);
    snapshot.backlogs(job).filter(|backlog| stops.iter().any(|stop| shard::is_pending(stop, *backlog))).count() as u32
}
