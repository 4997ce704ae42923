//! What plans need to know of a job's past.

use daphnis_model::{
    Blob,
    cause::Cause,
    job::JobSpec,
    name::Name,
    run::{RunId, State},
    time::WallTime,
};

use crate::Job;

pub struct Revision {
    pub number: u32,
    pub at: WallTime,
    pub spec: JobSpec,
}

#[derive(Clone, Debug)]
pub struct PastRun {
    pub id: RunId,
    pub revision: u32,
    /// The job had this many shards. `shards` has fewer entries if not all of them took part.
    pub shard_count: u32,
    pub param: Option<String>,
    pub started_at: Option<WallTime>,
    pub shards: Vec<PastShard>,
}

#[derive(Clone, Debug)]
pub struct PastShard {
    pub shard: u32,
    pub state: State,
    pub cause: Option<Cause>,
    pub stage: Option<Name>,
    pub checkpoint: Option<Blob>,
    pub last_attempt: Option<LastAttempt>,
}

#[derive(Clone, Debug)]
pub struct LastAttempt {
    pub executor: Name,
    pub stage: Option<Name>,
    pub number: u32,
}

impl PastRun {
    pub fn state(&self) -> State {
        State::of_run(self.shards.iter().map(|shard| shard.state))
    }
}

/// Returns whether a plan that was made from `seen` may be out of date. Another server may have placed the same order
/// since.
pub(super) fn has_changed(seen: &Job, now: &Job) -> bool {
    let mark = |job: &Job| (job.control.uid, job.control.current.revision, job.control.last_order);
    mark(seen) != mark(now)
}
