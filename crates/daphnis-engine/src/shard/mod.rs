//! This is the lifecycle of one shard. A step takes the shard's record and situation, and returns the record that
//! should be stored.

mod attempts;
mod delay;
mod early;
mod endings;
mod intake;
mod listing;
pub(crate) mod pause;
mod report;
mod seats;
mod service;
mod stops;

pub use daphnis_model::record::{Ending, Verdict};
use daphnis_model::{
    Blob,
    chain::{Receipt, ReceiptData},
    encode,
    fleet::MemberId,
    job::JobSpec,
    journal::Event,
    keys::is_key_index,
    layout::NodeKey,
    name::Name,
    record::{Record, Work},
    run::StopCause,
    time::{Millis, WallTime},
    txn::{Life, Op, Txn, Version},
};
pub use early::LONGEST_LEAD;
pub use listing::{ListingNeed, ListingView, Phase, Unfinished, page_key, runs_alone};
pub use stops::{is_covered, is_pending, stop_cause};

use crate::{Job, eligibility::Fleet};

pub struct Situation<'a> {
    pub job: &'a Job,
    pub record_index: u32,
    pub now: WallTime,
    /// Fires that were due before this time had no owner. It is `None` while no executor is eligible.
    pub owned_since: Option<WallTime>,
    /// This member would hold a new attempt. It is `None` if nothing may start here.
    pub claimer: Option<&'a MemberId>,
    /// The namespace's level allows early claims.
    pub may_claim_early: bool,
    pub room: Room,
    /// What became of the record's attempt, if it has one.
    pub fate: Fate<'a>,
    /// The claimer's session timeout, if the namespace's level allows an attempt to outlive its session.
    pub session_timeout: Option<Millis>,
    /// This executor can start nothing.
    pub is_unhealthy: bool,
    /// This executor has more to store than it can keep up with.
    pub is_overloaded: bool,
    pub is_paused: bool,
    /// This is a recent view of the fleet. Few steps need one, and those set `needs_fleet`.
    pub fleet: Option<&'a Fleet>,
    /// The leader has granted the record's ticket with this number.
    pub granted: Option<u64>,
    pub listing: Option<&'a ListingView>,
}

/// Which kinds of slot are free.
#[derive(Clone, Copy, Debug, Default)]
pub struct Room {
    pub ordinary: bool,
    pub failover: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SlotKind {
    Failover,
    Ordinary,
    /// A clean-up hook never waits for a slot, because an executor with no free slot could otherwise delay a stop.
    /// Neither does a service.
    Uncounted,
}

#[derive(Clone, Copy)]
pub enum Fate<'a> {
    /// The attempt is this executor's own early claim, and it has not started it.
    Unstarted,
    /// The same, but the write of the claim has only now been acknowledged, after the claim's time.
    StoredLate,
    Alive(&'a Progress),
    /// The ephemeral node of the attempt's holder is gone, and any wait for the attempt's processes is over.
    Vanished,
    Ended(&'a Progress, &'a Ending),
}

/// What a live attempt has reported.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    /// An early claim really started at this time.
    pub started_at: Option<WallTime>,
    pub checkpoint: Option<Blob>,
    pub stopping: Option<StopCause>,
    pub unkillable: bool,
}

#[derive(Debug, Default)]
#[must_use]
pub struct Step {
    pub record: Record,
    pub events: Vec<Event>,
    pub receipts: Vec<(Receipt, ReceiptData)>,
    /// These changes to tickets, keys and pages are stored together with the record.
    pub also: Vec<Op>,
    /// The listing cannot go on until this has been read.
    pub listing_needs: Option<ListingNeed>,
    /// The record holds a new attempt, which may start once the record is stored.
    pub claimed: Option<SlotKind>,
    /// The record's early claim is due, and may start now, in this kind of slot. There is nothing to store.
    pub starts: Option<SlotKind>,
    pub waits_for: Option<SlotKind>,
    /// Another step is needed at this time, even if nothing else happens.
    pub wake: Option<WallTime>,
    /// The next attempt should start on this executor, so the leader is asked to move the shard there.
    pub moves_to: Option<Name>,
    /// The step depends on a view of the fleet that it was not given. It has to be made again with one.
    pub needs_fleet: bool,
}

/// A record and its version. One that has never been written has no version.
pub type Stored = (Record, Option<Version>);

pub fn unwritten(job: &Job) -> Stored {
    (Record { seq: job.control.floor, ..Record::default() }, None)
}

/// Returns whether this record is not stored, because it was that of a key which has finished.
pub fn is_removed(record_index: u32, record: &Record) -> bool {
    is_key_index(record_index) && !record.is_busy()
}

/// A service runs for good, so it would take a slot from the other jobs for good.
pub fn ordinary_slot(spec: &JobSpec) -> SlotKind {
    if spec.service { SlotKind::Uncounted } else { SlotKind::Ordinary }
}

/// Returns how long an attempt of `spec` may outlive a session with this timeout.
pub fn lease_extension(spec: &JobSpec, session_timeout: Option<Millis>) -> Millis {
    session_timeout.map_or(0, |timeout| (spec.outage_tolerance().0 - timeout).max(0))
}

pub fn step(record: &Record, situation: &Situation<'_>) -> Step {
    let nothing_new = Progress::default();
    let fate = match (situation.fate, record.attempt().and_then(|attempt| attempt.ending.as_deref())) {
        (Fate::Vanished, Some(ending)) => Fate::Ended(&nothing_new, ending),
        (Fate::Unstarted | Fate::StoredLate, _) => return early::review(record, situation),
        (fate, _) => fate,
    };
    let situation = &Situation { fate, ..*situation };
    let mut pass = Pass { at: situation, out: Step { record: record.clone(), ..Step::default() } };
    if situation.job.spec.service {
        // What a trigger means for a service depends on whether the shard was running, which its ending would hide.
        pass.take_triggers();
    }
    match situation.fate {
        Fate::Alive(_) => pass.take_fires(situation.now),
        // Fires due while the attempt still ran overlapped it, however late its end is recorded.
        Fate::Ended(_, ending) => pass.take_fires(ending.at.min(situation.now)),
        Fate::Vanished | Fate::Unstarted | Fate::StoredLate => {}
    }
    pass.mark_stop();
    pass.follow_attempt();
    pass.count_running_attempt();
    pass.take_fires(situation.now);
    pass.take_triggers();
    pass.stop_waiting();
    pass.expire_waiting();
    pass.advance(record.work.as_ref().is_some_and(|work| work.stop.is_some()));
    pass.end_delay();
    pass.claim_early();
    pass.delete_unused_tickets(record);
    pass.delete_finished_marker(record);
    check_invariants(record, &pass.out, situation);
    pass.out
}

/// States what every step has to keep. Tests and the simulator run with these checks on.
fn check_invariants(before: &Record, step: &Step, situation: &Situation<'_>) {
    let after = &step.record;
    debug_assert!(after.fire >= before.fire, "a fire could be consumed twice");
    debug_assert!(after.last_trigger >= before.last_trigger, "a trigger could be consumed twice");
    debug_assert!(after.seq >= before.seq + step.events.len() as u64, "each transition has a number of its own");
    let fence = |record: &Record| record.attempt().map(|attempt| attempt.fence);
    if matches!(situation.fate, Fate::Alive(_)) && fence(before).is_some() {
        debug_assert_eq!(fence(after), fence(before), "a live attempt keeps its shard");
    }
    let new_attempt = after.attempt().filter(|_| fence(after) != fence(before));
    let is_due = new_attempt.is_some_and(|attempt| !attempt.is_early);
    debug_assert_eq!(is_due, step.claimed.is_some(), "each claim that is due takes a slot");
    debug_assert!(
        new_attempt.is_none_or(|attempt| attempt.fence > before.seq && Some(&attempt.holder) == situation.claimer),
        "only the claimer starts an attempt, and its fence is higher than every earlier one"
    );
}

impl Step {
    /// Returns the write that stores this step, if the job and the record are still as the step saw them.
    pub fn txn(&mut self, job: &Job, record_index: u32, version: Option<Version>) -> Txn {
        let uid = job.control.uid;
        let mut ops = vec![Op::Check(NodeKey::Control(job.name.clone()), Some(job.version))];
        if version.is_none() {
            // The job may have been deleted and created again under the same name, and the new job could have reached
            // the same control version. So the write also checks a definition, whose key contains the uid.
            ops.push(Op::Check(NodeKey::Definition(uid, job.control.current.revision), None));
        }
        let key = NodeKey::Record(uid, record_index);
        ops.push(if is_removed(record_index, &self.record) {
            Op::Delete(key, version)
        } else {
            Op::put(key, encode(&self.record), version)
        });
        ops.append(&mut self.also);
        ops.extend(
            self.receipts
                .drain(..)
                .map(|(receipt, data)| Op::Create(NodeKey::Receipt(receipt), encode(&data), Life::Lasting)),
        );
        Txn { ops, events: std::mem::take(&mut self.events) }
    }
}

/// A pass holds a step while the step is being worked out.
struct Pass<'a> {
    at: &'a Situation<'a>,
    out: Step,
}

impl Pass<'_> {
    fn wake_at(&mut self, time: WallTime) {
        self.out.wake = Some(self.out.wake.map_or(time, |wake| wake.min(time)));
    }

    fn alternative(&mut self, work: &Work) -> Option<Name> {
        self.out.needs_fleet |= self.at.fleet.is_none();
        self.at.fleet?.alternative(self.at.job, self.at.record_index, work)
    }
}
