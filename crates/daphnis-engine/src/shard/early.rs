//! Claims a fire shortly before its time, so that its start need not wait for the store.
//!
//! An early claim is an attempt in the record, so it locks the shard and orders are settled after it. But it takes no
//! slot and makes no event, and its holder takes it back if anything speaks against it before its time.

use daphnis_model::{
    control::Resume,
    record::{Attempt, Record, Work},
    run::{RunId, Source},
    time::{Millis, SECOND},
};

use super::{Fate, Pass, Situation, Step, step, stop_cause};

/// No fire is claimed longer than this before its time. It also bounds how long an order waits for such claims.
pub const LONGEST_LEAD: Millis = SECOND;
/// A shard that has nothing else to store claims this long before the time. Fires fall on whole seconds, so the starts
/// of the second before are over by then.
const USUAL_LEAD: Millis = 700;

impl Pass<'_> {
    pub(super) fn claim_early(&mut self) {
        let Situation { job, record_index, now, .. } = *self.at;
        let is_free = self.at.may_claim_early && !self.out.record.is_busy() && job.control.barrier().is_none();
        let Some(claimer) = self.at.claimer.filter(|_| is_free && !self.at.is_paused) else { return };
        let next = job.next_fire(record_index, self.out.record.fire);
        let Some((fire, spec)) = next.filter(|(_, spec)| spec.is_claimed_early()) else { return };
        let due = fire + job.jitter(spec, fire);
        if due - now > LONGEST_LEAD {
            return self.wake_at(due - USUAL_LEAD);
        }
        let work = Work::new(RunId::fire(fire), Source::Schedule, Resume::default());
        if !self.at.room.ordinary || spec.is_blacked_out(fire) || stop_cause(job, record_index, &work).is_some() {
            return;
        }
        let record = &mut self.out.record;
        (record.fire, record.seq) = (fire, record.seq + 1);
        let attempt = Attempt { is_early: true, ..Attempt::new(claimer.clone(), record.seq, due) };
        record.work = Some(Work { attempts: 1, hook_owed: true, attempt: Some(attempt), ..work });
    }
}

/// Makes the step of a shard whose early claim has not started.
///
/// The step is made as if the claim did not exist. If it comes to the same claim, the stored one stands. So an early
/// claim starts exactly when an ordinary one would be made, and no rule is written twice.
pub(super) fn review(record: &Record, situation: &Situation<'_>) -> Step {
    let mut without = record.clone();
    without.withdraw_early_claim();
    let step_at = |now| step(&without, &Situation { fate: Fate::Vanished, now, ..*situation });
    let claim = |record: &Record| {
        let (work, attempt) = (record.work.as_ref()?, record.attempt()?);
        Some((work.run, work.source, attempt.holder.incarnation, record.last_trigger, record.waiting.len()))
    };
    let is_same = |anew: &Step| claim(&anew.record) == claim(record) && anew.record.seq == record.seq + 1;
    // An ordinary claim starts however long its write takes. If an early one were replaced instead, a slow store would
    // get ever more writes. The fires that have fallen due meanwhile are taken when the start is stored.
    if let (Fate::StoredLate, Some(attempt)) = (situation.fate, record.early_claim()) {
        let on_time = step_at(attempt.started_at.min(situation.now));
        if is_same(&on_time) {
            let wake = on_time.wake.filter(|wake| *wake > situation.now);
            return Step { record: record.clone(), starts: on_time.claimed, wake, ..Step::default() };
        }
    }
    let anew = step_at(situation.now);
    if is_same(&anew) {
        Step { record: record.clone(), starts: anew.claimed, wake: anew.wake, ..Step::default() }
    } else {
        anew
    }
}
