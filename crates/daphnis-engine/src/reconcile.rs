//! Settles a job's newest orders, and removes what every shard has finished with.

use daphnis_model::{
    control::{Period, Roster, Trigger},
    encode,
    layout::NodeKey,
    record::{Attempt, Record},
    time::{Millis, WallTime},
    txn::{Op, Txn},
};

use crate::{
    Job,
    edit::{Edit, Floor},
    eligibility::Fleet,
    shard::{self, Fate, Room, Situation, Stored},
};

const DELETES_PER_WRITE: usize = 2000;
/// The namespace's floor rises in strides, so that deleting many jobs seldom writes it.
const FLOOR_STRIDE: u64 = 1000;

/// What was read after the job's control node was.
pub struct Snapshot {
    /// By record index, up to the job's extent.
    pub records: Vec<Stored>,
    pub floor: Floor,
}

pub fn is_needed(job: &Job) -> bool {
    let control = &job.control;
    let in_use = control.current.roster.record_indexes().max().map_or(0, |record_index| record_index + 1);
    control.deleted
        || control.extent > in_use
        || !(control.past.is_empty() && control.triggers.is_empty() && control.stops.is_empty())
}

/// The next write that tidies the job, if there is one to make now.
pub fn reconcile(job: &Job, snapshot: &Snapshot, now: WallTime) -> Option<Txn> {
    let mut edit = Edit::of(job, now);
    if job.control.barrier().is_some() {
        settle(&mut edit, snapshot);
        return Some(edit.into_txn());
    }
    prune(&mut edit, job, snapshot);
    remove_records(&mut edit, snapshot);
    if edit.is_changed() {
        return Some(edit.into_txn());
    }
    let control = &job.control;
    (control.deleted && control.extent == 0 && control.revisions().len() == 1).then(|| bury(job, snapshot))
}

/// How many shards the stop numbered `order`, or a later one that took its place, has yet to bring to rest.
pub fn shards_left_by_stop(job: &Job, order: u64, snapshot: &Snapshot) -> u32 {
    let stops = &job.control.stops;
    let own = stops.iter().find(|stop| stop.order == order);
    let stops: Vec<_> = own.map_or_else(|| stops.iter().filter(|stop| stop.order > order).collect(), |own| vec![own]);
    let pending = |record_index, record| stops.iter().any(|stop| shard::is_pending(job, stop, record_index, record));
    (0..).zip(&snapshot.records).filter(|(record_index, (record, _))| pending(*record_index, record)).count() as u32
}

/// Does a leader's duty to the job's shards. Right only if no executor was registered after the survey was read.
pub fn step_without_executors(job: &Job, snapshot: &Snapshot, now: WallTime) -> Vec<Txn> {
    let tend = |record_index: u32| {
        let (record, version) = snapshot.records.get(record_index as usize)?;
        // Only an executor stays long enough to count down the wait for such an attempt.
        if record.attempt().is_some_and(Attempt::may_outlive_holder) {
            return None;
        }
        let situation = Situation {
            job,
            record_index,
            now,
            owned_since: None,
            claimer: None,
            room: Room::default(),
            fate: Fate::Vanished,
            session_timeout: None,
            is_unhealthy: false,
            fleet: Some(&Fleet::default()),
        };
        let mut step = shard::step(record, &situation);
        (step.record != *record).then(|| step.txn(job, record_index, *version))
    };
    job.control.record_indexes().into_iter().filter_map(tend).collect()
}

/// An order takes effect after the last fire that any shard consumed without knowing of it. So whatever the
/// clocks say, a fire runs on all of its shards or on none, and a stop reaches all that started before it.
fn settle(edit: &mut Edit, snapshot: &Snapshot) {
    let consumed = snapshot.records.iter().map(|(record, _)| record.fire).max().unwrap_or_default();
    let control = &mut edit.job.control;
    for period in control.past.iter_mut().chain([&mut control.current]).filter(|period| period.unsettled) {
        (period.from, period.unsettled) = (period.from.max(consumed), false);
    }
    let started = if control.deleted { control.current.from } else { consumed };
    for stop in control.stops.iter_mut().filter(|stop| stop.unsettled) {
        (stop.through, stop.unsettled) = (stop.through.max(consumed).max(started), false);
    }
}

fn prune(edit: &mut Edit, job: &Job, snapshot: &Snapshot) {
    let all = |roster: &Roster, done: &dyn Fn(u32, &Record) -> bool| {
        roster.record_indexes().all(|record_index| {
            snapshot.records.get(record_index as usize).is_some_and(|(record, _)| done(record_index, record))
        })
    };
    let held = |record: &Record| {
        let work = record.work.iter().map(|work| (work.run.at, work.order));
        work.chain(record.waiting.iter().map(|waiting| (waiting.first.at, waiting.order))).collect::<Vec<_>>()
    };
    let period_is_done = |period: &Period, end: WallTime| {
        let spec = job.revision(period.revision);
        all(&period.roster, &|_, record| {
            let has_fires =
                period.enabled && spec.next_fire(period.from.max(record.fire)).is_some_and(|fire| fire <= end);
            !has_fires && !held(record).iter().any(|(at, order)| *order == 0 && period.from < *at && *at <= end)
        })
    };
    let trigger_is_done = |trigger: &Trigger| {
        all(&trigger.roster, &|record_index, record| {
            trigger.shard(record_index).is_none()
                || (record.order >= trigger.order && !held(record).iter().any(|(_, order)| *order == trigger.order))
        })
    };

    let control = &mut edit.job.control;
    control.past.clear();
    for (period, end) in job.control.periods().take(job.control.past.len()) {
        if !period_is_done(period, end) {
            control.past.push(period.clone());
        } else if control.past.last().is_some_and(|before| !before.roster.is_empty()) {
            // An empty period stays in its place, to mark where the unfinished one before it ends.
            control.past.push(Period { enabled: false, roster: Roster::Count(0), ..*period });
        }
    }
    control.triggers.retain(|trigger| !trigger_is_done(trigger));
    control.stops.retain(|stop| {
        (0..)
            .zip(&snapshot.records)
            .any(|(record_index, (record, _))| shard::is_pending(job, stop, record_index, record))
    });
}

fn remove_records(edit: &mut Edit, snapshot: &Snapshot) {
    let control = &mut edit.job.control;
    let in_use = control.record_indexes();
    control.extent = in_use.last().map_or(0, |record_index| record_index + 1);
    for (record_index, (record, version)) in (0..).zip(&snapshot.records) {
        if in_use.contains(&record_index) || version.is_none() {
            continue;
        }
        if edit.ops.len() < DELETES_PER_WRITE {
            control.floor = control.floor.max(record.seq);
            edit.ops.push(Op::Delete(NodeKey::Record(control.uid, record_index), *version));
        } else {
            control.extent = control.extent.max(record_index + 1);
        }
    }
}

fn bury(job: &Job, snapshot: &Snapshot) -> Txn {
    let (control, (floor, floor_version)) = (&job.control, snapshot.floor);
    let mut ops = vec![
        Op::Delete(NodeKey::Control(job.name.clone()), Some(job.version)),
        Op::Delete(NodeKey::Definition(control.uid, control.current.revision), None),
    ];
    if control.floor > floor {
        ops.push(Op::Set(NodeKey::Floor, encode(&control.floor.next_multiple_of(FLOOR_STRIDE)), Some(floor_version)));
    }
    ops.into()
}
