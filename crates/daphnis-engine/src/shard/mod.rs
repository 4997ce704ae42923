//! The lifecycle of one shard: from its record and its situation to the record that should be there.

mod attempts;
mod intake;
mod report;
mod stops;

use daphnis_model::{
    Blob, encode,
    fleet::MemberId,
    journal::{Event, Receipt},
    layout::Key,
    record::Record,
    run::StopCause,
    time::Millis,
    txn::{Life, Op, Txn, Version},
};
pub use stops::{is_pending, stop_cause};

use crate::Job;

pub struct Situation<'a> {
    pub job: &'a Job,
    pub slot: u32,
    pub now: Millis,
    /// Fires due before this had no owner. `None` while no executor is eligible.
    pub owned_since: Option<Millis>,
    /// Who would hold a new attempt. `None` if nothing may start here.
    pub claimer: Option<&'a MemberId>,
    pub room: Room,
    /// What became of the record's attempt, if it has one.
    pub fate: Fate<'a>,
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
    /// A clean-up hook never waits for a slot, or a full executor could hold up a stop.
    Uncounted,
}

#[derive(Clone, Copy)]
pub enum Fate<'a> {
    Alive(&'a Progress),
    /// Its holder's ephemeral node is gone.
    Vanished,
    Ended(&'a Progress, &'a Ending),
}

/// What a live attempt has reported.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub checkpoint: Option<Blob>,
    pub stopping: Option<StopCause>,
}

/// Every process of the attempt is gone, and its hooks have run.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub at: Millis,
    pub verdict: Verdict,
    pub exit_code: Option<i32>,
    pub message: Option<String>,
    pub log_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Succeeded,
    Failed,
    Stopped(StopCause),
    /// Ended with no hooks, through no fault of its own.
    Interrupted,
}

#[derive(Debug, Default)]
#[must_use]
pub struct Step {
    pub record: Record,
    pub events: Vec<Event>,
    pub receipts: Vec<Receipt>,
    /// The record holds a new attempt, which may start once the record is stored.
    pub claimed: Option<SlotKind>,
    pub waits_for: Option<SlotKind>,
    /// When the passing of time alone calls for another step.
    pub wake: Option<Millis>,
}

/// A record and its version. One that has never been written has no version.
pub type Stored = (Record, Option<Version>);

pub fn unwritten(job: &Job) -> Stored {
    (Record { seq: job.control.floor, ..Record::default() }, None)
}

pub fn step(record: &Record, situation: &Situation<'_>) -> Step {
    let mut pass = Pass { at: situation, out: Step { record: record.clone(), ..Step::default() } };
    match situation.fate {
        Fate::Alive(_) => pass.take_fires(situation.now),
        // Fires due while the attempt still ran overlapped it, however late its end is recorded.
        Fate::Ended(_, ending) => pass.take_fires(ending.at.min(situation.now)),
        Fate::Vanished => {}
    }
    pass.mark_stop();
    pass.follow_attempt();
    pass.take_fires(situation.now);
    pass.take_triggers();
    pass.stop_waiting();
    pass.expire_waiting();
    pass.advance(record.work.as_ref().is_some_and(|work| work.stop.is_some()));
    pass.out
}

impl Step {
    /// The write that stores this step, if the job and the record are still as the step saw them.
    pub fn txn(&mut self, job: &Job, slot: u32, version: Option<Version>) -> Txn {
        let uid = job.control.uid;
        let mut ops = vec![Op::Check(Key::Control(job.name.clone()), Some(job.version))];
        if version.is_none() {
            // A job made again under the same name could have reached the same control version.
            ops.push(Op::Check(Key::Definition(uid, job.control.current.revision), None));
        }
        ops.push(Op::put(Key::Record(uid, slot), encode(&self.record), version));
        ops.extend(self.receipts.drain(..).map(|receipt| Op::Create(Key::Receipt(receipt), Vec::new(), Life::Lasting)));
        Txn { ops, events: std::mem::take(&mut self.events) }
    }
}

/// One step in the making.
struct Pass<'a> {
    at: &'a Situation<'a>,
    out: Step,
}

impl Pass<'_> {
    fn wake_at(&mut self, time: Millis) {
        self.out.wake = Some(self.out.wake.map_or(time, |wake| wake.min(time)));
    }
}
