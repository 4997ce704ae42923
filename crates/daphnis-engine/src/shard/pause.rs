//! A pause holds the runs that a shard has not begun. One that it has begun goes on, with its stages, retries and
//! failovers.

use daphnis_model::{record::Work, run::Source};

use super::Pass;
use crate::Job;

/// An edit of a service ends its running shards, so holding their successors would take the service down.
fn waits_in_pause(job: &Job, source: Source) -> bool {
    job.control.trigger(source).is_none_or(|trigger| trigger.rollout.is_none())
}

/// `attempts` alone does not show whether work has begun, because a rerun goes on counting them.
pub(crate) fn work_waits_in_pause(job: &Job, work: &Work) -> bool {
    let has_begun = work.hook_owed || work.failing_over || work.retries > 0;
    let is_restart = work.attempts > 0 && job.origin(work.run, work.source).spec.service;
    waits_in_pause(job, work.source) && !has_begun && !is_restart
}

impl Pass<'_> {
    pub(super) fn holds(&self, source: Source) -> bool {
        self.at.is_paused && waits_in_pause(self.at.job, source)
    }

    pub(super) fn holds_work(&self, work: &Work) -> bool {
        self.at.is_paused && work_waits_in_pause(self.at.job, work)
    }
}
