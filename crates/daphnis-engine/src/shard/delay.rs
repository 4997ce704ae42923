//! A backfill never costs a live fire. A fire that finds a backfill's run on its shard waits, however long that takes,
//! and so do the fires that then queue up behind it.

use daphnis_model::{
    chain::Initiator,
    job::{JobSpec, Overlap},
    record::Work,
    run::Source,
    time::WallTime,
};

use super::Pass;

impl Pass<'_> {
    pub(super) fn is_of_backfill(&self, source: Source) -> bool {
        self.at.job.control.trigger(source).is_some_and(|trigger| trigger.initiator == Initiator::Backfill)
    }

    /// With no executor, the fires would wait even if there were no backfill.
    pub(super) fn is_behind_backfill(&self) -> bool {
        self.at.owned_since.is_some()
            && self.out.record.work.as_ref().is_some_and(|work| self.is_of_backfill(work.source))
    }

    /// Returns whether a backfill is the reason that this fire cannot start at once.
    pub(super) fn is_delayed(&mut self, spec: &JobSpec, fire: WallTime) -> bool {
        if self.is_behind_backfill() {
            return true;
        }
        let record = &mut self.out.record;
        // An attempt that has already lasted through one fire is too slow by itself. Its job would never catch up, so
        // `overlap` applies again.
        if record.delayed_until.is_some()
            && spec.overlap() != Overlap::Queue
            && record.attempt().is_some_and(|attempt| Some(attempt.started_at) <= spec.previous_fire(fire))
        {
            record.delayed_until = None;
        }
        record.delayed_until.is_some()
    }

    /// Notes that `work` has ended. If it has delayed fires, their lateness counts from now.
    pub(super) fn note_delay(&mut self, work: &Work) {
        if self.is_of_backfill(work.source) || self.out.record.delayed_until.is_some() {
            let has_fires = self.out.record.waiting.iter().any(|runs| runs.source == Source::Schedule);
            self.out.record.delayed_until = has_fires.then_some(self.at.now);
        }
    }

    /// Returns the time from which the lateness of a fire counts.
    pub(super) fn late_from(&self, fire: WallTime) -> WallTime {
        self.out.record.delayed_until.map_or(fire, |until| until.max(fire))
    }

    /// Ends the delay if the delayed fires have been stopped or missed.
    pub(super) fn end_delay(&mut self) {
        let record = &mut self.out.record;
        let mut sources =
            record.waiting.iter().map(|runs| runs.source).chain(record.work.iter().map(|work| work.source));
        if sources.all(|source| source != Source::Schedule) {
            record.delayed_until = None;
        }
    }
}
