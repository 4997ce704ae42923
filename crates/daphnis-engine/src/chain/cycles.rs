//! Starts the run of a cycle, or records why it has not started. A run that is owed is always in history.

use daphnis_model::{
    cause::Reason,
    chain::{Awaited, Cycle, CycleState, Initiator, Inputs, Pairing, Receipt, ReceiptData, UpstreamRun, run_ids},
    control::{Control, Roster},
    encode,
    journal::{RunFacts, What},
    layout::NodeKey,
    limits::{HELD_OUTPUT_BYTES, OPEN_CYCLES},
    name::Name,
    run::{RunId, RunKind, Source, State},
    time::WallTime,
    txn::{Life, Op},
};

use super::{Days, Graph, Target};
use crate::{
    Job, Refusal,
    edit::{Edit, Request, Runs},
};

/// A cycle that started in the usual way is kept only so that a result which arrives twice starts nothing.
pub(crate) const KEPT_STARTED: usize = 4;
/// This many cycles are kept for a repair. When an older one is repaired, the server rebuilds it from history.
const KEPT_CLOSED: usize = 64;
/// The rest of the control node is left for triggers.
const CYCLES_BYTES: usize = 384 << 10;
const NAMED_UPSTREAM: usize = 5;

pub(crate) fn new(Target { at, needs }: Target, state: CycleState) -> Cycle {
    Cycle {
        at,
        state,
        date: None,
        recorded: None,
        needs,
        results: Default::default(),
        failed: Default::default(),
        waiting_since: None,
        initiator: Initiator::Schedule,
        is_prepared: false,
    }
}

/// Takes cycles out of the job. The caller puts each back with one of the functions below.
pub(crate) fn take(edit: &mut Edit, is_wanted: impl Fn(&Cycle) -> bool) -> Vec<Cycle> {
    edit.control_mut().cycles.extract_if(.., |cycle| is_wanted(cycle)).collect()
}

pub(crate) fn keep(edit: &mut Edit, cycle: Cycle) {
    // If no upstream job has a schedule, no later run can belong to the same cycle.
    if !cycle.needs.is_empty() {
        edit.control_mut().cycles.push(cycle);
    }
}

/// Returns whether the run started on anything but the upstream runs of its own times. Those runs, when they succeed
/// after all, must not start it again.
pub(crate) fn has_started_early(cycle: &Cycle) -> bool {
    let is_real = |(job, at): (&Name, &WallTime)| cycle.results.get(job).is_some_and(|result| result.run.at == *at);
    cycle.state == CycleState::Started && !cycle.needs.iter().all(is_real)
}

/// Returns the upstream jobs that the cycle has no result of.
pub fn lacking(job: &Job, cycle: &Cycle) -> Vec<Awaited> {
    let all = job.spec.after.iter().filter(|after| after.is_fan_in()).flat_map(|after| &after.jobs);
    let unscheduled = all.filter(|name| !cycle.needs.contains_key(*name) && !job.control.upstream.contains_key(*name));
    let jobs = cycle.needs.keys().chain(unscheduled).filter(|name| !cycle.results.contains_key(*name));
    jobs.map(|name| Awaited { job: name.clone(), at: cycle.needs.get(name).copied() }).collect()
}

pub(crate) fn waiting_reason(mut jobs: Vec<Awaited>) -> Reason {
    let more = jobs.split_off(jobs.len().min(NAMED_UPSTREAM)).len() as u32;
    Reason::WaitingForUpstream { jobs, more }
}

/// Returns the runs that wait for upstream jobs, oldest first.
pub fn waiting(job: &Job) -> Vec<(RunId, &Cycle)> {
    let cycles = job.control.cycles.iter().filter(|cycle| cycle.state == CycleState::Waiting);
    let mut runs: Vec<_> = cycles.filter_map(|cycle| Some((cycle.recorded?.0, cycle))).collect();
    runs.sort_by_key(|(run, _)| *run);
    runs
}

/// Starts the cycle if it is open and has all its results. Otherwise it records what the cycle now waits for.
pub(super) fn advance(edit: &mut Edit, graph: &Graph, mut cycle: Cycle) {
    let lacking = lacking(edit.job(), &cycle);
    cycle.date.get_or_insert(graph.zone(&edit.job().name).date(cycle.at));
    match cycle.state {
        CycleState::Waiting | CycleState::Dormant if lacking.is_empty() => return start(edit, graph, cycle),
        CycleState::Waiting => {
            cycle.waiting_since.get_or_insert(edit.now());
            record(edit, &mut cycle, State::Queued, waiting_reason(lacking));
        }
        _ => {}
    }
    keep(edit, cycle);
}

fn start(edit: &mut Edit, graph: &Graph, mut cycle: Cycle) {
    let unused: Vec<_> =
        edit.control_mut().upstream.extract_if(.., |job, _| !cycle.results.contains_key(job)).collect();
    for (job, success) in unused {
        cycle.results.insert(job, success.result.unwrap_or(UpstreamRun::unknown(success.scheduled_at)));
    }
    let Job { name, control, .. } = edit.job();
    if !control.current.enabled {
        return close(edit, cycle, State::Skipped, Reason::JobDisabled);
    } else if cycle.initiator != Initiator::Backfill && bytes_of_triggers(control) >= HELD_OUTPUT_BYTES {
        return close(edit, cycle, State::Missed, Reason::TooManyWaiting);
    }
    let (zone, previous) = (graph.zone(name), graph.timetable(name, Days::OfCalendars).previous(cycle.at));
    let runs = match usable_run(edit, &mut cycle) {
        Some(run) => Runs::Again { run, resume: Default::default() },
        None => Runs::Upstream { scheduled_at: cycle.at },
    };
    let inputs = [(cycle.at, Inputs { previous, upstream: Some(cycle.results.clone()) })].into();
    match edit.trigger(Request { initiator: cycle.initiator, zone: Some(zone), inputs, ..Request::whole(runs) }) {
        Ok(_) => mark_started(edit, cycle),
        Err(Refusal::TooManyOrders) => close(edit, cycle, State::Missed, Reason::TooManyOrders),
        Err(Refusal::OrdersTooLarge) => close(edit, cycle, State::Missed, Reason::OrdersTooLarge),
        Err(_) => close(edit, cycle, State::Missed, Reason::NoShards),
    }
}

/// Returns the size of the upstream results that the job's unfinished triggers hold.
pub(super) fn bytes_of_triggers(control: &Control) -> u64 {
    let inputs = control.triggers.iter().flat_map(|trigger| trigger.inputs.values());
    inputs.filter_map(|inputs| inputs.upstream.as_ref()).flat_map(|runs| runs.values()).map(UpstreamRun::bytes).sum()
}

fn mark_started(edit: &mut Edit, mut cycle: Cycle) {
    // The outputs can be removed as soon as the trigger no longer needs them.
    cycle.results.values_mut().for_each(|result| result.outputs.clear());
    let results = cycle.results;
    keep(edit, Cycle { results, ..new(Target { at: cycle.at, needs: cycle.needs }, CycleState::Started) });
}

/// Gives the cycle's run an outcome, and passes that on to the jobs below.
pub(super) fn close(edit: &mut Edit, mut cycle: Cycle, state: State, reason: Reason) {
    // A job that is disabled was not meant to run, so nobody needs an alert about it.
    let state = if state == State::Missed && !edit.job().control.current.enabled { State::Skipped } else { state };
    let run = record(edit, &mut cycle, state, reason);
    let control = &edit.job().control;
    if control.has_dependants {
        let receipt =
            Receipt { job: control.uid, run: run.id, source: run.source, participants: 1, record_index: 0, state };
        let data = ReceiptData { initiator: cycle.initiator, ..ReceiptData::default() };
        edit.also(Op::Create(NodeKey::Receipt(receipt), encode(&data), Life::Lasting));
    }
    keep(edit, Cycle { state: CycleState::Closed, waiting_since: None, is_prepared: false, ..cycle });
}

/// Returns the number of shards with which a run is recorded before it starts. It is 0 if the run lists its own.
fn shard_count(control: &Control) -> u32 {
    if control.current.roster == Roster::Listing { 0 } else { control.current.roster.len().max(1) }
}

/// Returns the id under which history knows the cycle. A run keeps its time and its number of shards, so after a change
/// of either the cycle needs another id.
fn usable_run(edit: &mut Edit, cycle: &mut Cycle) -> Option<RunId> {
    let (run, shards) = cycle.recorded?;
    let control = &edit.job().control;
    if run.at == cycle.at && shards == shard_count(control) {
        return Some(run);
    }
    let successor = RunId::new(RunKind::Upstream, cycle.at, control.last_order + 2);
    note(edit, cycle, State::Skipped, Reason::Superseded { run: successor });
    cycle.recorded = None;
    None
}

fn record(edit: &mut Edit, cycle: &mut Cycle, state: State, reason: Reason) -> RunFacts {
    if !state.is_final() {
        usable_run(edit, cycle);
    }
    let run = note(edit, cycle, state, reason);
    cycle.recorded = Some((run.id, run.shards - u32::from(run.is_listed)));
    run
}

/// Each event takes an order number, because history keeps the state that has the highest one.
fn note(edit: &mut Edit, cycle: &Cycle, state: State, reason: Reason) -> RunFacts {
    let control = edit.control_mut();
    control.last_order += 1;
    let new = (RunId::new(RunKind::Upstream, cycle.at, control.last_order), shard_count(control));
    let ((id, shards), source) = (cycle.recorded.unwrap_or(new), Source::Trigger(control.last_order));
    let (revision, is_listed) = (control.current.revision, shards == 0);
    let run = RunFacts { id, revision, shards: shards.max(1), source, participants: None, is_listed };
    let (cause, state, upstream) = (Some(reason.into()), Some(state), run_ids(&cycle.results));
    let pairings =
        cycle.date.map(|date| (cycle.at, Pairing { date, needs: cycle.needs.clone() })).into_iter().collect();
    edit.note(What::Accepted { run, only: None, param: None, cause, state, upstream, pairings });
    run
}

/// Gives an outcome to the runs that wait: to `run` or, with `None`, to all.
pub(crate) fn close_waiting(edit: &mut Edit, run: Option<RunId>, state: State, reason: &Reason) {
    let is_named = |cycle: &Cycle| run.is_none() || cycle.recorded.map(|(id, _)| id) == run;
    for cycle in take(edit, |cycle| cycle.state == CycleState::Waiting && is_named(cycle)) {
        close(edit, cycle, state, reason.clone());
    }
    trim(edit);
}

/// Notes that a person has ordered the runs of some cycles, so that upstream jobs do not start them again.
/// `ordered` returns the run that takes the place of a cycle, if one does.
pub(crate) fn supersede(edit: &mut Edit, supplied: &[Cycle], ordered: impl Fn(&Cycle) -> Option<RunId>) {
    let is_covered = |cycle: &Cycle| ordered(cycle).is_some();
    // The server may have found upstream runs in history whose receipts the leader has yet to count.
    for cycle in supplied.iter().filter(|cycle| is_covered(cycle)) {
        if edit.job().control.cycles.iter().all(|known| known.at != cycle.at) {
            keep(edit, cycle.clone());
        }
    }
    for cycle in take(edit, |cycle| cycle.state != CycleState::Started && is_covered(cycle)) {
        if let Some(run) = ordered(&cycle)
            && cycle.state == CycleState::Waiting
            && cycle.recorded.is_some_and(|(id, _)| id != run)
        {
            note(edit, &cycle, State::Skipped, Reason::Superseded { run });
        }
        mark_started(edit, cycle);
    }
    trim(edit);
}

/// Returns when `within` runs out for the cycle. A backfill takes as long as it takes.
pub fn deadline_of(job: &Job, cycle: &Cycle) -> Option<WallTime> {
    let is_timed = cycle.state == CycleState::Waiting && cycle.initiator != Initiator::Backfill;
    Some(cycle.waiting_since.filter(|_| is_timed)? + job.spec.after.as_ref()?.within?.0)
}

/// Returns when `within` runs out for the successes of upstream jobs that have no schedule.
pub fn deadline_of_unused(job: &Job) -> Option<WallTime> {
    let first = job.control.upstream.values().map(|success| success.seen_at).min()?;
    Some(first + job.spec.after.as_ref()?.within?.0)
}

/// Returns the first time at which [`expire`] has something to do.
pub fn next_deadline(job: &Job) -> Option<WallTime> {
    job.control.cycles.iter().filter_map(|cycle| deadline_of(job, cycle)).chain(deadline_of_unused(job)).min()
}

/// Returns a cycle that needs no particular time. It stands for the unused successes, and has the latest of their times.
pub(super) fn of_unused(job: &Job) -> Option<Cycle> {
    let at = job.control.upstream.values().map(|success| success.scheduled_at).max()?;
    Some(new(Target { at, needs: Default::default() }, CycleState::Waiting))
}

/// Records as missed the runs for which `within` has run out.
pub fn expire(edit: &mut Edit) {
    let now = edit.now();
    if next_deadline(edit.job()).is_none_or(|deadline| now < deadline) {
        return;
    }
    let job = edit.job().clone();
    let within = job.spec.after.as_ref().and_then(|after| after.within).unwrap_or_default();
    let mut late = take(edit, |cycle| deadline_of(&job, cycle).is_some_and(|deadline| deadline <= now));
    if deadline_of_unused(&job).is_some_and(|deadline| deadline <= now) {
        late.extend(of_unused(&job));
        edit.control_mut().upstream.clear();
    }
    for cycle in late {
        let jobs = lacking(&job, &cycle).into_iter().map(|awaited| awaited.job).take(NAMED_UPSTREAM).collect();
        close(edit, cycle, State::Missed, Reason::UpstreamLate { jobs, within });
    }
    trim(edit);
}

/// The kinds of cycle, in the order in which they are given up when there is no room.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Worth {
    Started,
    Repairable,
    Open,
}

fn worth(cycle: &Cycle) -> Worth {
    match cycle.state {
        _ if cycle.is_prepared => Worth::Open,
        CycleState::Waiting => Worth::Open,
        CycleState::Started if !has_started_early(cycle) => Worth::Started,
        _ => Worth::Repairable,
    }
}

/// Returns, for each cycle, whether it is within the limits. The cycles that changed last are kept first.
fn within_limits(cycles: &[Cycle]) -> Vec<bool> {
    let mut fits = vec![false; cycles.len()];
    let (mut bytes, mut output_bytes) = (0, 0);
    for (kind, most) in [(Worth::Open, OPEN_CYCLES), (Worth::Repairable, KEPT_CLOSED), (Worth::Started, KEPT_STARTED)] {
        for (index, cycle) in cycles.iter().enumerate().rev().filter(|(_, cycle)| worth(cycle) == kind).take(most) {
            bytes += encode(cycle).len();
            output_bytes += cycle.results.values().map(UpstreamRun::bytes).sum::<u64>();
            fits[index] = bytes <= CYCLES_BYTES && output_bytes <= HELD_OUTPUT_BYTES;
        }
    }
    fits
}

/// Returns whether [`trim`] would keep every open cycle.
pub(crate) fn has_room(control: &Control) -> bool {
    control.cycles.iter().zip(within_limits(&control.cycles)).all(|(cycle, fits)| fits || worth(cycle) < Worth::Open)
}

/// Drops the cycles that are past the limits. One that waits is recorded as missed.
pub(crate) fn trim(edit: &mut Edit) {
    let cycles = &mut edit.control_mut().cycles;
    let mut fits = within_limits(cycles).into_iter();
    let dropped: Vec<Cycle> = cycles.extract_if(.., |_| fits.next() == Some(false)).collect();
    for cycle in dropped.into_iter().filter(|cycle| cycle.state == CycleState::Waiting) {
        close(edit, cycle, State::Missed, Reason::TooManyWaiting);
        edit.control_mut().cycles.pop();
    }
}
