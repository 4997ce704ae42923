//! Checks that an outage loses no finished work, and no running work that is within its tolerance.

use daphnis_engine::shard::Verdict;
use daphnis_model::{
    job::JobSpec,
    journal::AttemptFacts,
    logs::AttemptId,
    name::Name,
    run::State,
    time::{Millis, WallTime},
};

use crate::checker::{Checker, Promise};

/// One attempt that a record shows.
pub struct Exposure {
    executor: Name,
    tolerance: Millis,
    pub started_at: WallTime,
    pub verdict: Option<Verdict>,
    /// The attempt's executor has seen the attempt end.
    is_kept: bool,
    /// From this time on, giving up the attempt breaks no promise.
    forfeit_at: WallTime,
}

impl Checker {
    /// An attempt is first heard of when its claim is recorded or, if it was claimed early, when it starts.
    pub(super) fn expose(&mut self, id: AttemptId, executor: &Name, tolerance: Millis) -> &mut Exposure {
        self.exposures.entry(id).or_insert(Exposure {
            executor: executor.clone(),
            tolerance,
            started_at: self.now,
            verdict: None,
            is_kept: false,
            forfeit_at: WallTime::MAX,
        })
    }

    pub(super) fn on_attempt_recorded(&mut self, id: AttemptId, attempt: &AttemptFacts, spec: &JobSpec) {
        if !attempt.state.is_final() {
            self.expose(id, &attempt.executor, if attempt.hook_only { 0 } else { spec.outage_tolerance().0 });
        } else if let Some(exposure) = self.exposures.remove(&id) {
            let is_owed = exposure.is_kept && self.now < exposure.forfeit_at && !self.has_old_executors;
            let is_dropped = exposure.verdict == Some(Verdict::Succeeded) && attempt.state != State::Succeeded;
            self.expect(Promise::StaysFinished, !(is_owed && is_dropped), || {
                format!("{id} had succeeded, and is recorded as {}", attempt.state)
            });
        }
    }

    pub(super) fn tolerance_of(&self, id: AttemptId) -> Millis {
        self.exposures.get(&id).map_or(0, |exposure| exposure.tolerance)
    }

    pub fn on_kept(&mut self, id: AttemptId) {
        self.exposures.entry(id).and_modify(|exposure| exposure.is_kept = true);
    }

    /// The tolerance counts from when the executor was last heard of, a session timeout ago.
    pub fn on_expiry(&mut self, executor: &Name, session_timeout: Millis, now: WallTime) {
        for exposure in self.exposures.values_mut().filter(|exposure| exposure.executor == *executor) {
            exposure.forfeit_at = exposure.forfeit_at.min(now - session_timeout + exposure.tolerance);
        }
    }

    pub fn on_disk_lost(&mut self, executor: &Name) {
        let exposures = self.exposures.values_mut().filter(|exposure| exposure.executor == *executor);
        exposures.for_each(|exposure| exposure.forfeit_at = WallTime::MIN);
    }

    /// An attempt starts only with a lease, so it has at least its extension to run.
    pub fn on_interrupted(&mut self, id: AttemptId, lease_extension: Millis, now: WallTime) {
        let is_early = self.exposures.get(&id).is_some_and(|exposure| now < exposure.started_at + lease_extension);
        self.expect(Promise::NeverLost, !is_early, || format!("{id} was ended within its outage tolerance"));
    }
}
