//! Checks that a history keeps the promises. The checker shares no decision with the engine. It sees which processes
//! ran, what was ordered and what was recorded, and works out for itself what was due.

pub mod chain;
mod downstream;
mod dues;
mod history;
mod outages;
mod pauses;
pub mod punctuality;
pub mod shapes;

use std::{collections::BTreeMap, sync::Arc};

use daphnis_engine::{executor::Launch, shard::Verdict};
use daphnis_model::{
    cause::{Consequence, Reason},
    control::Stop,
    job::JobSpec,
    journal::{Event, RunFacts, Transition, What},
    keys::{LISTING, is_key_index},
    layout::NodeKey,
    logs::AttemptId,
    name::{Name, Uid},
    run::{RunId, RunKind, Source, State},
    time::{Millis, SECOND, WallTime},
    txn::Txn,
};
use dues::Timeline;

use crate::process::output_of;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    NeverTwice,
    NeverLost,
    StaysFinished,
    FailsOverAtOnce,
    StopMeansStopped,
    Heals,
    /// Nothing starts before its time, or under a state that a command had replaced by that time.
    OnTime,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub promise: Promise,
    pub detail: String,
}

/// A holder that is frozen or cut off hears of a stop late, but loses its lease within the longest session timeout.
/// An attempt that tolerates an outage may go on for that much longer.
const STOP_BOUND: Millis = 10 * SECOND;

/// A shard of a run of a job.
type Part = (Uid, RunId, u32);

/// All that is known of one shard of one run, since it was last ordered.
#[derive(Default)]
struct Account {
    outcome: Option<State>,
    /// The shape is the revision and the number of shards.
    shape: (u32, u32),
    /// A stop first covered this shard of the run at this time.
    stopped_at: Option<WallTime>,
    /// The executor and the id of the attempt that the record shows.
    claim: Option<(Name, AttemptId)>,
    is_queued_after_loss: bool,
    /// Stages whose process really started, and really succeeded.
    started: Vec<u32>,
    succeeded: Vec<u32>,
    stages_recorded: u32,
    source: Source,
    /// This is what the last successful attempt wrote, if it or an earlier one wrote anything.
    output: Option<String>,
    is_hook_owed: bool,
    key: Option<String>,
}

#[derive(Default)]
pub struct Checker {
    jobs: BTreeMap<Uid, Timeline>,
    accounts: BTreeMap<Part, Account>,
    processes: BTreeMap<AttemptId, (Name, Part, u32)>,
    fences: BTreeMap<(Name, u32), u64>,
    /// When each shard of each job last had an outcome.
    last_outcome: BTreeMap<(Uid, u32), WallTime>,
    now: WallTime,
    violation: Option<Violation>,
    pub outcomes: u64,
    pub downstream: downstream::Downstream,
    pub chain: Option<chain::Chain>,
    pub shapes: shapes::Shapes,
    pub punctuality: punctuality::Punctuality,
    /// Old executors neither keep outcomes nor use the outcomes that others have kept.
    pub has_old_executors: bool,
    pauses: pauses::Pauses,
    exposures: BTreeMap<AttemptId, outages::Exposure>,
}

impl Checker {
    pub fn expect(&mut self, promise: Promise, holds: bool, detail: impl FnOnce() -> String) {
        if !holds && self.violation.is_none() {
            self.violation = Some(Violation { promise, detail: detail() });
        }
    }

    pub fn verdict(&mut self) -> Result<(), Violation> {
        self.violation.take().map_or(Ok(()), Err)
    }

    pub fn on_start(&mut self, launch: &Launch, executor: &Name, now: WallTime) {
        self.expose(launch.id, executor, launch.spec.outage_tolerance().0).started_at = now;
        self.check_time_of_start(launch, now);
        let (id, part) = (launch.id, (launch.id.job, launch.run, launch.shard));
        let stage = if launch.shard == LISTING { 0 } else { launch.stage };
        self.check_start(launch);
        let twin = self
            .processes
            .iter()
            .find(|(other, (job, ..))| *job == launch.job && other.record_index == id.record_index)
            .map(|(other, _)| *other);
        self.expect(Promise::NeverTwice, twin.is_none(), || format!("{id} started beside {twin:?}"));
        let fence = self
            .fences
            .insert((launch.job.clone(), id.record_index), id.fence)
            .filter(|_| !is_key_index(id.record_index));
        self.expect(Promise::NeverTwice, fence < Some(id.fence), || {
            format!("the fence of {id} is not above {fence:?}")
        });
        self.processes.insert(id, (launch.job.clone(), part, stage));

        // A claim that is stopped before it starts runs only the hook.
        self.jobs.entry(id.job).and_modify(|job| job.hook_attempts.extend(launch.stopped.map(|_| id)));

        let account = self.accounts.entry(part).or_default();
        account.shape = account.shape.max((launch.revision, 0));
        let (outcome, is_repeat) = (account.outcome, account.started.contains(&stage));
        let is_in_order = stage == account.stages_recorded;
        if launch.stopped.is_none() {
            account.started.push(stage);
            account.is_hook_owed = launch.spec.hooks.post_force_stop.is_some() && launch.shard != LISTING;
            let at_most_once = launch.spec.failover == Some(false) && launch.spec.retry.is_none();
            self.expect(Promise::StaysFinished, !(at_most_once && is_repeat), || {
                format!("{id} repeats an at-most-once stage")
            });
            self.expect(Promise::StaysFinished, is_in_order, || {
                format!("{id} runs stage {} out of turn", launch.stage)
            });
        }
        self.expect(Promise::StaysFinished, outcome.is_none(), || {
            format!("{id} started after {part:?} was {outcome:?}")
        });
    }

    /// `ending` is `None` if the process died with its executor.
    pub fn on_exit(&mut self, id: AttemptId, ending: Option<(Verdict, bool)>) {
        let Some((_, part, stage)) = self.processes.remove(&id) else { return };
        self.shapes.on_exit(id);
        // A listing runs again if its keys were not stored, and so does a service however it has ended.
        let is_repeatable = part.2 == LISTING || self.spec(part.0, self.accounts[&part].shape.0).service;
        let verdict = ending.map(|(verdict, _)| verdict).filter(|_| !is_repeatable);
        self.exposures.entry(id).and_modify(|exposure| exposure.verdict = verdict);
        let account = self.accounts.entry(part).or_default();
        match ending {
            Some((Verdict::Succeeded, _)) => account.succeeded.push(stage),
            Some((Verdict::Stopped(_), true)) => account.is_hook_owed = false,
            _ => {}
        }
    }

    pub fn on_commit(&mut self, txn: &Txn, is_by_server: bool, now: WallTime) {
        self.now = now;
        self.check_pauses(txn);
        for event in &txn.events {
            if let What::Defined { revision, spec } = &event.what {
                let timeline =
                    self.jobs.entry(event.uid).or_insert_with(|| Timeline::new(event.subject.name().clone()));
                timeline.revisions.insert(*revision, spec.clone());
            }
        }
        for op in txn.ops.iter().filter(|op| matches!(op.node(), NodeKey::Control(_))) {
            let Ok(control) = daphnis_model::decode::<daphnis_model::control::Control>(op.data()) else { continue };
            let Some((orders, stops)) = self.jobs.get_mut(&control.uid).map(|job| job.learn(&control)) else {
                continue;
            };
            for (run, shard) in orders {
                let name = &self.jobs[&control.uid].name;
                self.downstream.on_ordered(name, run.at);
                self.chain.iter_mut().for_each(|chain| chain.on_ordered(name, run.at));
                self.accounts.insert((control.uid, run, shard), Account::default());
            }
            stops.iter().for_each(|stop| self.on_stop(control.uid, stop));
            if self.jobs.get_mut(&control.uid).is_some_and(|job| job.learn_due(&control)) {
                let open = self.open_runs(control.uid);
                self.expect(Promise::NeverTwice, open.is_empty(), || {
                    format!("`@delay` counts although {open:?} has not ended")
                });
            }
        }
        for event in &txn.events {
            let mut tells_dependants = true;
            if let What::Accepted { run: RunFacts { id, is_listed: true, .. }, only: Some(keys), .. } = &event.what {
                self.accounts.extend(keys.iter().map(|shard| ((event.uid, *id, *shard), Account::default())));
            }
            if let What::Shard(transition) = &event.what {
                self.on_transition(event, transition);
                let trigger = self.jobs.get(&event.uid).and_then(|job| job.triggers.get(&transition.run.source));
                tells_dependants = trigger.is_none_or(|trigger| !trigger.no_downstream);
            }
            self.downstream.on_event(event, tells_dependants, now);
            let violation = self.chain.as_mut().and_then(|chain| chain.on_event(event, is_by_server, now));
            self.expect(Promise::NeverLost, violation.is_none(), || violation.unwrap_or_default());
        }
        let is_overdue = |id, part| {
            let stopped_at = self.accounts.get(part).and_then(|account| account.stopped_at);
            stopped_at.is_some_and(|at| at + STOP_BOUND + self.tolerance_of(id) < now)
        };
        let survivor = self
            .processes
            .iter()
            .find(|(id, (_, part, _))| is_overdue(**id, part) && !self.is_hook(**id, part))
            .map(|(id, _)| *id);
        self.expect(Promise::StopMeansStopped, survivor.is_none(), || format!("{survivor:?} outlives its stop"));
    }

    fn is_hook(&self, id: AttemptId, part: &Part) -> bool {
        self.jobs.get(&part.0).is_some_and(|job| job.hook_attempts.contains(&id))
    }

    /// A stop covers the runs that are known to be under way, whatever their scheduled time. It also covers the fires
    /// up to the time of the stop.
    fn on_stop(&mut self, job: Uid, stop: &Stop) {
        for ((_, run, shard), account) in self.accounts.iter_mut().filter(|((uid, ..), _)| *uid == job) {
            if account.outcome.is_none() && dues::is_named(stop, *run, *shard, account.key.as_deref()) {
                account.stopped_at.get_or_insert(self.now);
            }
        }
    }

    pub fn spec(&self, job: Uid, revision: u32) -> Arc<JobSpec> {
        self.jobs.get(&job).and_then(|job| job.revisions.get(&revision)).cloned().unwrap_or_default()
    }

    fn on_transition(&mut self, event: &Event, transition: &Transition) {
        let Transition { run, shard, state, attempt, stretch, cause, .. } = transition;
        let (spec, part) = (self.spec(event.uid, run.revision), (event.uid, run.id, *shard));
        let (job, account) = (&self.jobs[&event.uid], self.accounts.entry(part).or_default());
        let is_first = account.key.is_none();
        account.key = account.key.take().or(transition.key.clone());
        let is_cut_off = job.is_cut_off(run, *shard, account.key.as_deref());
        let is_given = job.triggers.get(&run.source).is_some_and(|trigger| trigger.list.is_some());
        self.check_keys(event.uid, transition, is_given, is_first);
        self.check_early_claim(transition, self.processes.values().any(|(_, running, _)| *running == part));
        let account = self.accounts.entry(part).or_default();
        let (earlier, is_stopped) = (account.outcome, is_cut_off || account.stopped_at.is_some());
        (account.shape, account.source) = ((run.revision, run.shards), run.source);
        account.is_queued_after_loss =
            *state == State::Queued && attempt.as_ref().is_some_and(|attempt| attempt.state == State::Lost);
        account.claim = None;
        if let Some(attempt) = attempt {
            let id = AttemptId { job: event.uid, record_index: attempt.record_index, fence: attempt.fence };
            account.claim = (!attempt.state.is_final()).then(|| (attempt.executor.clone(), id));
            let is_true = attempt.state != State::Succeeded || account.succeeded.contains(&account.stages_recorded);
            account.output = output_of(id)
                .filter(|_| attempt.state == State::Succeeded && *shard != LISTING)
                .or(account.output.take());
            account.stages_recorded += u32::from(attempt.state == State::Succeeded && !spec.service);
            self.on_attempt_recorded(id, attempt, &spec);
            self.expect(Promise::NeverLost, is_true, || format!("{id} is recorded as a success, and was none"));
            self.expect(Promise::StopMeansStopped, !(*state == State::Running && is_stopped), || {
                format!("{id} was claimed after its stop")
            });
            let is_alive = attempt.state.is_final() && self.processes.contains_key(&id);
            self.expect(Promise::NeverTwice, !is_alive, || {
                format!("{id} is recorded as {}, and still runs", attempt.state)
            });
            self.jobs.entry(event.uid).and_modify(|job| job.hook_attempts.extend(attempt.hook_only.then_some(id)));
        }
        self.expect(Promise::StaysFinished, earlier.is_none(), || {
            format!("{part:?} was {earlier:?}, and is now {state}")
        });
        if !state.is_final() {
            return;
        }
        let account = &self.accounts[&part];
        let stages = if *shard == LISTING { u32::from(!is_given) } else { spec.stage_count() };
        let is_excused = cause
            .as_ref()
            .is_some_and(|cause| cause.reason == Reason::HookLost || cause.then.contains(&Consequence::HookNotRun));
        let (is_hook_owed, is_whole) = (account.is_hook_owed, account.stages_recorded == stages);
        self.expect(Promise::StopMeansStopped, *state != State::Stopped || !is_hook_owed || is_excused, || {
            format!("{part:?} is stopped, with no hook")
        });
        self.expect(Promise::NeverLost, *state != State::Succeeded || is_whole, || {
            format!("{part:?} succeeded, with stages to go")
        });

        let is_written = *state != State::Succeeded || transition.output == self.accounts[&part].output;
        self.expect(Promise::NeverLost, is_written, || format!("{part:?} has the wrong output"));
        let last = stretch.map_or(run.id.at, |stretch| stretch.last);
        let fires = self.jobs[&event.uid].times(run.source, run.revision, run.id.at, last);
        let count = stretch.map_or(1, |stretch| stretch.count);
        self.expect(Promise::NeverLost, fires.len() as u64 == count, || {
            format!("{part:?} counts {count} fires in {fires:?}")
        });
        for at in fires {
            let earlier = self.accounts.entry((event.uid, run.id.at(at), *shard)).or_default().outcome.replace(*state);
            self.expect(Promise::StaysFinished, earlier.is_none(), || {
                format!("{part:?} at {at:?} has a second outcome")
            });
            self.outcomes += 1;
        }
        if run.source == Source::Schedule {
            self.last_outcome.insert((event.uid, *shard), run.id.at);
        }
    }

    /// Returns the attempts of `executor` that any other executor could take over.
    pub fn movable_attempts_of(&self, executor: &Name, is_confirmed: bool) -> Vec<(Part, AttemptId)> {
        let is_free = |job: Uid| {
            let mut revisions = self.jobs.get(&job).into_iter().flat_map(|job| job.revisions.values());
            revisions.all(|spec| {
                spec.fails_over()
                    && spec.placement.require.is_empty()
                    && (is_confirmed || spec.outage_tolerance().0 == 0)
            })
        };
        let held = self.accounts.iter().filter_map(|(part, account)| Some((*part, account.claim.as_ref()?)));
        held.filter(|(part, (holder, _))| holder == executor && is_free(part.0))
            .map(|(part, (_, id))| (part, *id))
            .collect()
    }

    pub fn expect_taken_over(&mut self, orphans: &[(Part, AttemptId)]) {
        for (part, id) in orphans {
            let account = &self.accounts[part];
            let waits = account.is_queued_after_loss || account.claim.as_ref().is_some_and(|(_, claim)| claim == id);
            self.expect(Promise::FailsOverAtOnce, !waits, || format!("{id} has not been taken over"));
        }
    }

    pub fn open_runs(&self, job: Uid) -> Vec<RunId> {
        self.accounts
            .iter()
            .filter(|(part, account)| part.0 == job && account.outcome.is_none())
            .map(|(part, _)| part.1)
            .collect()
    }

    /// Describes a scheduled shard that has had no outcome for a fire later than `since`, if there is one.
    pub fn silent_shard(&self, since: WallTime) -> Option<String> {
        let mut scheduled =
            self.jobs.iter().flat_map(|(uid, job)| job.scheduled_shards().into_iter().map(move |shard| (*uid, shard)));
        scheduled
            .find(|shard| self.last_outcome.get(shard).is_none_or(|at| *at <= since))
            .map(|shard| format!("{shard:?} is silent"))
    }

    /// Describes something that was due and has no outcome, or an outcome of something that was never due. Every
    /// schedule must have ended before this is called.
    pub fn unaccounted(&self) -> Option<String> {
        if let Some((part, _)) = self.accounts.iter().find(|(_, account)| account.outcome.is_none()) {
            return Some(format!("{part:?} has no outcome"));
        }
        self.jobs.iter().find_map(|(uid, job)| {
            let Some(due) = job.due_fires() else {
                return Some(format!("the last edit of {} is never settled", job.name));
            };
            let recorded = self.accounts.keys().filter(|(job, run, _)| job == uid && run.kind == RunKind::Scheduled);
            let recorded = recorded.filter(|part| self.accounts[*part].key.is_none());
            let recorded = recorded.map(|(_, run, shard)| (run.at, *shard)).collect();
            let odd = due.symmetric_difference(&recorded).next()?;
            Some(format!(
                "{odd:?} of {} ({uid}) is {}",
                job.name,
                if due.contains(odd) { "due, with no outcome" } else { "recorded, and was never due" }
            ))
        })
    }

    pub fn live_process(&self) -> Option<String> {
        self.processes.keys().next().map(|id| format!("{id} still runs"))
    }
}
