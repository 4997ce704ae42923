//! Some edits change what a job's shards are, and are allowed only while it has no work.

use daphnis_model::job::JobSpec;

use crate::{Job, refusal::Refusal, snapshot::Snapshot};

/// A key and a fixed shard have different records, so neither would wait for the other. The end of a service stops all
/// earlier runs, so it must not begin beside runs of another kind.
pub fn needs_idle(job: &Job, new: &JobSpec) -> bool {
    job.spec.listing().is_some() != new.listing().is_some() || (new.service && !job.spec.service)
}

pub fn check_idle(job: &Job, snapshot: &Snapshot) -> Result<(), Refusal> {
    let is_busy = snapshot.backlogs(job).any(|backlog| backlog.runs().next().is_some());
    if is_busy { Err(Refusal::ReshapedWhileBusy { job: job.name.clone() }) } else { Ok(()) }
}
