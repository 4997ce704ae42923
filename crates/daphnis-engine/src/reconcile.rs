//! Settles a job's newest orders, and removes what every shard has finished with.

use std::collections::BTreeMap;

use daphnis_model::{
    control::{Period, Roster, Trigger},
    encode,
    keys::is_key_index,
    layout::NodeKey,
    record::Waiting,
    run::Source,
    time::{Millis, SECOND, WallTime},
    txn::{Op, Txn},
};

use crate::{
    Job,
    backlog::Backlog,
    chain::pace,
    clock::Now,
    edit::Edit,
    eligibility::Fleet,
    fixed_delay, service,
    shard::{self, Fate, LONGEST_LEAD, ListingView, Room, Situation, Stored},
    snapshot::Snapshot,
    takeover,
    takeover::{Countdown, Takeover},
};

const DELETES_PER_WRITE: usize = 2000;
/// The namespace's floor rises in steps of this size, so that deleting many jobs seldom writes the floor.
const FLOOR_STRIDE: u64 = 1000;

/// A server's waits for the attempts of vanished executors, by record index. Each job has its own.
#[derive(Default)]
pub struct Countdowns(BTreeMap<u32, Option<Countdown>>);

pub fn is_needed(job: &Job) -> bool {
    has_orders(job) || fixed_delay::delay_of(job).is_some()
}

pub(crate) fn has_orders(job: &Job) -> bool {
    let control = &job.control;
    let in_use = control.current.roster.record_indexes().max().map_or(0, |record_index| record_index + 1);
    control.deleted
        || control.extent > in_use
        || !(control.past.is_empty() && control.triggers.is_empty() && control.stops.is_empty())
}

/// Returns the next write that reconciles the job, if there is one to make now. With `may_release`, the chain below
/// the job has room for more runs of a backfill.
pub fn reconcile(job: &Job, snapshot: &Snapshot, may_release: bool, now: WallTime) -> Option<Txn> {
    let mut edit = Edit::of(job, now);
    if let Some(barrier) = job.control.barrier() {
        // A holder takes its early claim back as soon as it sees the order. The order then applies to that fire too.
        let has_early_claim = snapshot.records.iter().any(|(record, _)| record.early_claim().is_some());
        if has_early_claim && (now - barrier).abs() < LONGEST_LEAD {
            return None;
        }
        settle(&mut edit, snapshot);
        return Some(edit.into_txn());
    }
    prune(&mut edit, job, snapshot);
    remove_records(&mut edit, snapshot);
    if may_release {
        pace::release(&mut edit, job, snapshot);
    }
    service::release(&mut edit, job, snapshot);
    fixed_delay::set_next_fire(&mut edit, job, snapshot);
    if edit.is_changed() {
        return Some(edit.into_txn());
    }
    let control = &job.control;
    (control.deleted && control.extent == 0 && control.revisions().len() == 1).then(|| remove_job(job, snapshot))
}

/// Returns how long a command has yet to wait before it returns, or `None` while the job's orders are unsettled.
///
/// An early claim that was not taken back puts off an order until after its fire. The command returns only then, so
/// that no fire which falls due afterwards starts under the old state.
pub fn time_until_in_force(job: &Job, now: WallTime) -> Option<Millis> {
    let control = &job.control;
    let from = control.stops.iter().map(|stop| stop.through).fold(control.current.from, WallTime::max);
    control.barrier().is_none().then(|| (from.floor(SECOND) - now).clamp(0, LONGEST_LEAD))
}

/// Returns the next writes by which a server does the leader's work on the job.
///
/// With `countdowns`, it also carries out stops, which otherwise is the work of the shards' owners. The caller may give
/// them only if it found no executor registered after it had read the snapshot. An executor that joins after that is
/// safe, because whichever of the two writes a record second finds its version changed.
pub fn for_server(job: &Job, snapshot: &Snapshot, countdowns: Option<&mut Countdowns>, now: Now) -> Vec<Txn> {
    let mut writes = Vec::new();
    if let Some(Countdowns(countdowns)) = countdowns.filter(|_| !job.control.stops.is_empty()) {
        let in_use = job.control.record_indexes();
        let records = snapshot.all().filter(|(index, _)| in_use.contains(index) || is_key_index(*index));
        writes.extend(records.filter_map(|(index, stored)| {
            step_without_executor(job, index, stored, &snapshot.listing, countdowns.entry(index).or_default(), now)
        }));
    }
    if writes.is_empty() {
        writes.extend(reconcile(job, snapshot, false, now.wall));
    }
    writes
}

fn step_without_executor(
    job: &Job,
    record_index: u32,
    (record, version): &Stored,
    listing: &ListingView,
    countdown: &mut Option<Countdown>,
    now: Now,
) -> Option<Txn> {
    match record.attempt().map_or(Takeover::Now, |attempt| takeover::decide(attempt, countdown, now)) {
        Takeover::Now => {}
        Takeover::Later(_) => return None,
        Takeover::Store(wait) => {
            let mut record = record.clone();
            record.work.as_mut()?.attempt.as_mut()?.wait = Some(wait);
            return Some(
                vec![Op::Set(NodeKey::Record(job.control.uid, record_index), encode(&record), *version)].into(),
            );
        }
    }
    let situation = Situation {
        job,
        record_index,
        now: now.wall,
        owned_since: None,
        claimer: None,
        may_claim_early: false,
        room: Room::default(),
        fate: Fate::Vanished,
        session_timeout: None,
        is_unhealthy: false,
        is_overloaded: false,
        is_paused: false,
        fleet: Some(&Fleet::default()),
        granted: None,
        listing: Some(listing),
    };
    let mut step = shard::step(record, &situation);
    (step.record != *record).then(|| step.txn(job, record_index, *version))
}

/// An order takes effect after the last fire that any shard consumed without knowing of it. So whatever the
/// clocks say, a fire runs on all of its shards or on none, and a stop reaches all that started before it.
fn settle(edit: &mut Edit, snapshot: &Snapshot) {
    let consumed = snapshot.records.iter().map(|(record, _)| record.fire).max().unwrap_or_default();
    let control = edit.control_mut();
    for period in control.past.iter_mut().chain([&mut control.current]).filter(|period| period.unsettled) {
        (period.from, period.unsettled) = (period.from.max(consumed), false);
    }
    let started = if control.deleted { control.current.from } else { consumed };
    for stop in control.stops.iter_mut().filter(|stop| stop.unsettled) {
        (stop.through, stop.unsettled) = (stop.through.max(consumed).max(started), false);
    }
}

fn prune(edit: &mut Edit, job: &Job, snapshot: &Snapshot) {
    let backlogs: Vec<Backlog<'_>> = snapshot.backlogs(job).collect();
    let (lasting, keys) = backlogs.split_at(snapshot.records.len());
    let all = |roster: &Roster, is_done: &dyn Fn(Backlog<'_>) -> bool| {
        roster.record_indexes().all(|index| lasting.get(index as usize).is_some_and(|backlog| is_done(*backlog)))
            && keys.iter().copied().all(is_done)
    };
    let period_is_done = |period: &Period, end: WallTime| {
        let is_of_period = |runs: Waiting| runs.source == Source::Schedule && runs.overlaps(period.from + 1, end);
        all(&period.roster, &|backlog| {
            backlog.unconsumed_fire(period.from + 1, end).is_none() && !backlog.runs().any(is_of_period)
        })
    };
    let trigger_is_done =
        |trigger: &Trigger| all(&trigger.roster, &|backlog| backlog.runs().all(|runs| runs.source != trigger.source()));

    let control = edit.control_mut();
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
    control.stops.retain(|stop| backlogs.iter().any(|backlog| shard::is_pending(stop, *backlog)));
}

fn remove_records(edit: &mut Edit, snapshot: &Snapshot) {
    let (control, mut deletes) = (edit.control_mut(), Vec::new());
    let in_use = control.record_indexes();
    control.extent = in_use.last().map_or(0, |record_index| record_index + 1);
    for (record_index, (record, version)) in (0..).zip(&snapshot.records) {
        if in_use.contains(&record_index) || version.is_none() {
            continue;
        }
        if deletes.len() < DELETES_PER_WRITE {
            control.floor = control.floor.max(record.seq);
            deletes.push(Op::Delete(NodeKey::Record(control.uid, record_index), *version));
        } else {
            control.extent = control.extent.max(record_index + 1);
        }
    }
    deletes.into_iter().for_each(|delete| edit.also(delete));
}

fn remove_job(job: &Job, snapshot: &Snapshot) -> Txn {
    let (control, (floor, floor_version)) = (&job.control, snapshot.floor);
    let mut ops = vec![
        Op::Delete(NodeKey::Control(job.name.clone()), Some(job.version)),
        Op::Delete(NodeKey::Definition(control.uid, control.current.revision), None),
    ];
    ops.extend(control.has_keys.then_some(Op::Delete(NodeKey::Keys(control.uid), None)));
    if control.floor > floor {
        ops.push(Op::Set(NodeKey::Floor, encode(&control.floor.next_multiple_of(FLOOR_STRIDE)), Some(floor_version)));
    }
    ops.into()
}
