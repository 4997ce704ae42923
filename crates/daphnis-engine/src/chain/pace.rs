//! Keeps a backfill at the pace of the chain below it. The leader releases a few runs at a time, and none while a job
//! below has many to finish.

use daphnis_model::{
    control::Trigger,
    limits::{HELD_OUTPUT_BYTES, OUTPUT_BYTES, UPSTREAM_BYTES},
    name::Name,
};

use super::{Graph, cycles::bytes_of_triggers};
use crate::{Job, edit::Edit, snapshot::Snapshot};

/// A backfill has at most this many runs released and unfinished. It waits while a job below has as many.
const WINDOW: u64 = 32;

fn is_held(trigger: &Trigger) -> bool {
    trigger.released.is_some_and(|released| released < trigger.last)
}

/// Returns whether a backfill of the job has runs that are not released yet.
pub fn has_held_runs(job: &Job) -> bool {
    job.control.triggers.iter().any(is_held)
}

/// Returns a job below `job` that its backfill has to wait for.
pub fn lagging<'a>(graph: &Graph, job: &Name, find: impl Fn(&Name) -> Option<&'a Job>) -> Option<&'a Job> {
    graph.descendants(job).into_iter().filter_map(find).find(|below| {
        let runs = below.control.triggers.iter().filter(|trigger| trigger.follows_backfill()).count() as u64;
        runs >= WINDOW || (runs > 0 && bytes_of_triggers(&below.control) >= HELD_OUTPUT_BYTES / 4)
    })
}

/// Releases the next runs of the job's backfills.
pub(crate) fn release(edit: &mut Edit, job: &Job, snapshot: &Snapshot) {
    // The outputs of released runs may all be in the store at once, so a job with many shards gets a smaller window.
    let most_bytes = u64::from(job.control.current.roster.len().max(1)) * OUTPUT_BYTES as u64;
    let window = (UPSTREAM_BYTES / most_bytes).clamp(1, WINDOW);
    let unfinished = |trigger: &Trigger| {
        let runs = snapshot.backlogs(job).flat_map(|backlog| backlog.runs());
        let first = runs.filter(|runs| runs.source == trigger.source()).map(|runs| runs.first.at).min()?;
        let released = trigger.released.filter(|released| first <= *released)?;
        Some(job.origin(trigger.run, trigger.source()).times().count(first, released).max(1))
    };
    let mut room = window.saturating_sub(job.control.triggers.iter().filter_map(unfinished).sum());
    // Each release rewrites the control node, so runs are released in groups.
    if room * 2 < window {
        return;
    }
    for trigger in edit.control_mut().triggers.iter_mut().filter(|trigger| is_held(trigger)) {
        let times = job.origin(trigger.run, trigger.source()).times();
        while room > 0 && is_held(trigger) {
            let next = trigger.released.and_then(|released| times.next(released));
            (trigger.released, room) = (Some(next.map_or(trigger.last, |next| next.min(trigger.last))), room - 1);
        }
    }
}
