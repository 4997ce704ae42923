//! Checks that claiming a fire before its time changes nothing that users can rely on.

use std::collections::BTreeMap;

use daphnis_engine::executor::Launch;
use daphnis_model::{
    control::Period,
    journal::Transition,
    name::Uid,
    run::{RunKind, State},
    time::WallTime,
};

use super::{Checker, Promise};

#[derive(Default)]
pub struct Punctuality {
    /// Times can be compared only if every clock is right.
    pub has_exact_clocks: bool,
    pub early_claims: u64,
    /// Each job has the period of the last command that has returned, and the time at which it returned.
    returned: BTreeMap<Uid, (Period, WallTime)>,
}

impl Checker {
    pub fn on_returned(&mut self, job: Uid, period: Period, now: WallTime) {
        self.punctuality.returned.insert(job, (period, now));
    }

    pub(super) fn check_time_of_start(&mut self, launch: &Launch, now: WallTime) {
        if !self.punctuality.has_exact_clocks || launch.run.kind != RunKind::Scheduled || launch.stopped.is_some() {
            return;
        }
        let (id, due) = (launch.id, launch.run.at);
        self.expect(Promise::OnTime, due <= now, || format!("{id} started before its time"));
        let Some((period, _)) = self.punctuality.returned.get(&id.job).filter(|(_, at)| *at < due) else { return };
        let is_enabled_again = self.jobs.get(&id.job).is_some_and(|job| job.is_enabled_after(period.from));
        let is_new = launch.revision >= period.revision && (period.enabled || is_enabled_again);
        self.expect(Promise::OnTime, is_new, || format!("{id} fell due after a command, and runs under the old state"));
    }

    pub(super) fn check_early_claim(&mut self, Transition { run, state, attempt, .. }: &Transition, was_claimed: bool) {
        let Some(attempt) = attempt.as_ref().filter(|attempt| attempt.late.is_some()) else { return };
        self.punctuality.early_claims += u64::from(was_claimed || attempt.state.is_final());
        self.expect(Promise::NeverLost, *state != State::Lost, || {
            format!("an early claim has cost {} its run", run.id)
        });
    }
}
