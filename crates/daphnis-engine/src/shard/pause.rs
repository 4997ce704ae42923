//! A pause holds the runs that a shard has not begun. One that it has begun goes on, with its stages, retries and
//! failovers.

use daphnis_model::{record::Work, run::Source};

use super::Pass;

impl Pass<'_> {
    /// An edit of a service ends its running shards, so holding their successors would take the service down.
    pub(super) fn holds(&self, source: Source) -> bool {
        self.at.is_paused && self.at.job.control.trigger(source).is_none_or(|trigger| trigger.rollout.is_none())
    }

    /// `attempts` alone does not show whether work has begun, because a rerun goes on counting them.
    pub(super) fn holds_work(&self, work: &Work) -> bool {
        let has_begun = work.hook_owed || work.failing_over || work.retries > 0;
        self.holds(work.source) && !has_begun && !(self.spec(work).service && work.attempts > 0)
    }
}
