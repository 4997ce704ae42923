//! Finds out why a job is not running, or did not run, and what a person can do about it.

use crate::shard::pause::work_waits_in_pause;
use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    cause::{Cause, Reason},
    explanation::{Activity, Exclusion, Fact, Gap, NextStep, Note, Obstacle, OldProcesses, OldRevision, WhichRun},
    level::Level,
    name::Name,
    record::{Attempt, Waiting},
    run::{RunId, State},
    seats::{Pools, Ticket},
    time::{MINUTE, WallTime, parse_date, parse_instant},
};

use super::{why_chain, why_limits};
use crate::{
    Job, Refusal,
    backlog::Backlog,
    chain::{Days, Graph, Timetable},
    clock::TRUSTED_LEAD,
    eligibility::Fleet,
    plan::{PastRun, Revision},
    service, shard,
    snapshot::Snapshot,
};

/// An answer lists this many groups of shards, executors or gaps, and no more.
pub(super) const LISTED: usize = 8;
const LISTED_NOTES: usize = 4;

pub type Finding = (Fact, Option<NextStep>);

pub struct Present<'a> {
    pub job: &'a Job,
    pub namespace: &'a Name,
    pub fleet: &'a Fleet,
    pub snapshot: &'a Snapshot,
    pub graph: &'a Graph,
    pub pools: &'a Pools,
    /// These are the tickets of all jobs, in the order of waiting. They are needed only if the job waits for a seat.
    pub tickets: &'a [Ticket],
    /// The job's backfill waits for this job below it.
    pub lagging: Option<&'a Name>,
    pub last_run: Option<Outcome<'a>>,
    /// These processes keep a default of the job from taking effect.
    pub old_processes: Option<OldProcesses>,
    pub now: WallTime,
}

/// A past run, and the later run that has repaired it.
pub type Outcome<'a> = (&'a PastRun, Option<RunId>);

pub fn now(present: Present<'_>) -> Vec<Finding> {
    let Present { job, namespace, fleet, snapshot, graph, pools, tickets, lagging, last_run, old_processes, now } =
        present;
    let (is_enabled, mut findings) = (job.control.current.enabled, Vec::new());
    findings.extend((!is_enabled).then(|| (Fact::Disabled, Some(NextStep::Enable { job: job.name.clone() }))));
    let unplaced = fleet.why_none_is_eligible(&job.spec.placement);
    findings.extend(holds(job, namespace, fleet));
    findings.extend(executor_trouble(job, fleet).take(LISTED));
    findings.extend(old_processes.map(|old| (Fact::ToleranceNotInForce, Some(NextStep::Upgrade(old)))));
    let activities = snapshot
        .backlogs(job)
        .filter_map(|backlog| activity(backlog, fleet, unplaced.is_some(), !snapshot.keys.is_empty(), now));
    let in_progress =
        group(activities.filter(|(activity, ..)| lagging.is_none() || !matches!(activity, Activity::Queued { .. })));
    match last_run.filter(|(last, _)| in_progress.is_empty() && why_chain::waiting_run(job, last.id).is_none()) {
        Some(last) => findings.extend(outcome(job, WhichRun::Last, last)),
        None => findings.extend(in_progress),
    }
    findings.extend(why_limits::seats(job, pools, tickets));
    findings.extend(old_revisions(job, snapshot).map(|old| (Fact::OldRevision(old.clone()), Some(old.next_step()))));
    let ask = |job: &Name| (Fact::BackfillWaitsFor { job: job.clone() }, Some(NextStep::AskWhy { job: job.clone() }));
    findings.extend(lagging.map(ask));
    findings.extend(why_chain::waiting_runs(job));
    let consumed = snapshot.records.iter().map(|(record, _)| record.fire).max();
    if let Some(until) = consumed.filter(|fire| *fire > now + TRUSTED_LEAD) {
        findings.push((Fact::ClockWasAhead { until }, Some(NextStep::RecreateJob)));
    }
    if is_enabled {
        findings.extend(why_chain::outside_calendar(graph, &job.name, now));
        findings.extend(why_chain::next_cycle(job, graph, now));
        findings.extend(why_limits::service(job, snapshot, now));
        findings.extend(next_fire(job, now));
    }
    findings
}

/// Returns what keeps every shard of the job from starting.
fn holds(job: &Job, namespace: &Name, fleet: &Fleet) -> Vec<Finding> {
    let pauses = fleet.orders.pauses_of(&job.name, &job.spec);
    let pauses = pauses.map(|pause| (Fact::Paused(pause.clone()), Some(NextStep::Resume(pause.selector.clone()))));
    let unplaced = fleet.why_none_is_eligible(&job.spec.placement).map(|why| {
        let step = match why.executors() {
            0 => NextStep::StartExecutor { namespace: namespace.clone() },
            _ if why.has(&Exclusion::Unhealthy) => NextStep::RepairExecutor,
            _ if why.has(&Exclusion::Draining) => NextStep::UndrainExecutor,
            _ if why.has(&Exclusion::Reserved) => NextStep::RequireReserved,
            _ => NextStep::AddLabels,
        };
        (Fact::NoExecutor(why), Some(step))
    });
    pauses.chain(unplaced).collect()
}

/// Explains what a run is waiting for. The answer is empty if every shard has started the run or finished with it.
pub fn waiting(present: &Present<'_>, run: RunId) -> Vec<Finding> {
    let Present { job, namespace, fleet, snapshot, pools, tickets, now, .. } = *present;
    let has_run = |runs: Waiting| runs.first.at(run.at) == run && runs.overlaps(run.at, run.at);
    let waits = |backlog: &Backlog<'_>| {
        let is_started = backlog.record.work.as_ref().is_some_and(|work| work.run == run && work.attempt.is_some());
        !is_started && (backlog.runs().any(has_run) || backlog.unconsumed_fire(run.at, run.at) == Some(run))
    };
    let backlogs: Vec<_> = snapshot.backlogs(job).filter(waits).collect();
    if backlogs.is_empty() {
        return Vec::new();
    }
    let (is_unplaced, has_keys) = (fleet.eligible(&job.spec.placement).next().is_none(), !snapshot.keys.is_empty());
    let activities = backlogs.into_iter().filter_map(|backlog| activity(backlog, fleet, is_unplaced, has_keys, now));
    let first = (Fact::FireWaits { fire: run.at }, None);
    [vec![first], holds(job, namespace, fleet), group(activities), why_limits::seats(job, pools, tickets)].concat()
}

/// Returns the runs that hold shards under an earlier definition. A service restarts by itself for an edit.
pub fn old_revisions(job: &Job, snapshot: &Snapshot) -> impl Iterator<Item = OldRevision> {
    let mut shards: BTreeMap<(RunId, u32), u32> = BTreeMap::new();
    for work in snapshot.all().filter_map(|(_, (record, _))| record.work.as_ref()) {
        let revision = job.origin(work.run, work.source).revision;
        if revision < job.control.current.revision && work.stop.is_none() && !job.spec.service {
            *shards.entry((work.run, revision)).or_default() += 1;
        }
    }
    let name = job.name.clone();
    let old = shards.into_iter().map(move |((run, revision), shards)| OldRevision {
        job: name.clone(),
        run,
        revision,
        shards,
    });
    old.take(LISTED_NOTES)
}

/// Reads the time of a question, in the job's zone. A bare date means the first fire of that day, if it has had one.
pub fn time_meant(graph: &Graph, job: &Name, text: &str, now: WallTime) -> Result<WallTime, Refusal> {
    let (zone, table) = (graph.zone(job), graph.timetable(job, Days::OfCalendars));
    let time = parse_instant(text, &zone).map_err(|problem| Refusal::InvalidTime { problem })?;
    Ok(parse_date(text).and_then(|date| table.between(time, zone.end_of(date).min(now)).next()).unwrap_or(time))
}

/// A time that a user has asked about, and what was due then.
pub struct Question<'a> {
    time: WallTime,
    revisions: &'a [Revision],
    revision: Option<&'a Revision>,
    /// The fire that the user means or, if none was due then, the last one before.
    pub fire: Option<WallTime>,
    is_on_a_fire: bool,
    /// The job had no schedule of its own, so `fire` is a time of its chain.
    pub is_of_chain: bool,
    /// This is the next time of the chain.
    next_of_chain: Option<WallTime>,
}

impl<'a> Question<'a> {
    /// `revisions` has to be sorted with the oldest revision first.
    pub fn new(time: WallTime, revisions: &'a [Revision], chain: &Timetable, now: WallTime) -> Result<Self, Refusal> {
        if time > now {
            return Err(Refusal::TimeInFuture { at: time });
        }
        let revision = revisions.iter().rfind(|revision| revision.at < time);
        // People give times to the minute, so a whole minute stands for the first fire within it.
        let within_minute = |fire: &WallTime| *fire < time + MINUTE && time.floor(MINUTE) == time;
        let spec = revision.map(|revision| &revision.spec);
        let is_of_chain = !chain.is_empty() && spec.is_none_or(|spec| spec.schedule.is_none() && spec.after.is_some());
        let (next, last) = match revision {
            _ if is_of_chain => (chain.next(time - 1), chain.previous(time)),
            Some(Revision { spec, at, .. }) => (spec.next_fire(time - 1), spec.last_fire(*at, time)),
            None => (revisions.first().and_then(|first| first.spec.next_fire(time - 1)), None),
        };
        let meant = next.filter(|next| *next == time || within_minute(next));
        let (is_on_a_fire, next_of_chain) = (meant.is_some(), next.filter(|_| is_of_chain));
        Ok(Self { time, revisions, revision, fire: meant.or(last), is_on_a_fire, is_of_chain, next_of_chain })
    }

    /// Returns the time at which it matters whether the job was disabled.
    pub fn moment(&self) -> WallTime {
        self.fire.unwrap_or(self.time)
    }

    /// `run` is the run of the fire or, if there was no fire, the last run before the time.
    pub fn answer(
        &self,
        job: &Job,
        fleet: &Fleet,
        graph: &Graph,
        run: Option<Outcome<'_>>,
        disabled_since: Option<WallTime>,
    ) -> Vec<Finding> {
        let (at, backfill) = (self.time, |fire| NextStep::Backfill { job: job.name.clone(), fire });
        // A backfill can give a job runs for times before it existed.
        let revision = self.revision.or(self.revisions.first().filter(|_| run.is_some() && self.is_on_a_fire));
        let Some(Revision { number, spec, .. }) = revision else {
            return vec![(
                Fact::DidNotExist { at, created_at: self.revisions.first().map(|first| first.at) },
                self.fire.filter(|_| self.is_on_a_fire).map(backfill),
            )];
        };
        let mut findings = Vec::from_iter(why_chain::outside_calendar(graph, &job.name, at));
        if spec.service || spec.delay().is_some() {
            // Such a job has no fires to speak of, so its run before that time is the whole answer.
        } else if let Some(since) = disabled_since.filter(|_| spec.schedule.is_none() && spec.after.is_some()) {
            findings.push((Fact::WasDisabled { at: self.moment(), since }, None));
        } else if spec.schedule.is_none() && !self.is_of_chain {
            findings.push((Fact::HadNoSchedule { at, had_upstream: spec.after.is_some() }, None));
        } else if !self.is_on_a_fire {
            findings.push((
                Fact::NoFireWasDue { revision: *number, at, next: self.next_of_chain.or(spec.next_fire(at)) },
                None,
            ));
        }
        let ask_about_now = Some(NextStep::AskWhy { job: job.name.clone() });
        match (run, disabled_since) {
            (Some((run, _)), _) if let Some(waiting) = why_chain::waiting_run(job, run.id) => findings.push(waiting),
            (None, _) if let Some(fire) = self.fire.filter(|_| self.is_of_chain) => {
                findings.push(why_chain::no_run(graph, &job.name, fire));
            }
            (Some(run), since) => {
                // A run by hand does not explain why the fire itself did not run.
                let since =
                    since.filter(|_| self.is_on_a_fire && !self.is_of_chain && run.0.id != RunId::fire(self.moment()));
                findings.extend(since.map(|since| (Fact::WasDisabled { at: self.moment(), since }, None)));
                findings.extend(outcome(
                    job,
                    if self.is_on_a_fire { WhichRun::Asked } else { WhichRun::BeforeAsked },
                    run,
                ));
            }
            (None, Some(_)) if spec.schedule.is_none() && spec.after.is_some() => {}
            (None, Some(since)) => {
                findings.push((Fact::WasDisabled { at: self.moment(), since }, self.fire.map(backfill)))
            }
            (None, None) if spec.shard_count().is_none() && fleet.eligible(&spec.placement).next().is_none() => {
                findings.push((Fact::HadNoHosts, ask_about_now));
            }
            (None, None) => findings.extend(self.fire.map(|fire| (Fact::NoRecord { fire }, ask_about_now))),
        }
        findings
    }
}

pub fn history_gaps(gaps: Vec<Gap>) -> impl Iterator<Item = Finding> {
    gaps.into_iter().take(LISTED).map(|gap| (Fact::HistoryGap(gap), None))
}

/// Returns what keeps the job's shards from starting or from stopping, and where the shards of a service are.
pub fn notes(job: &Job, fleet: &Fleet, snapshot: Option<&Snapshot>) -> Vec<Note> {
    let attempts = snapshot.into_iter().flat_map(Snapshot::all).filter_map(|(_, (record, _))| record.attempt());
    let obstacles: BTreeSet<Obstacle> = attempts.filter_map(|attempt| obstacle(attempt, fleet)).collect();
    let unplaced = fleet.why_none_is_eligible(&job.spec.placement).map(Note::NoExecutor);
    let runs = snapshot.map(|snapshot| service::shards_by_run(job, snapshot)).unwrap_or_default();
    let later = runs.into_iter().skip(1).take(LISTED_NOTES).map(|(run, shards)| Note::InLaterRun { run, shards });
    let pauses = fleet.orders.pauses_of(&job.name, &job.spec).cloned().map(Note::Paused);
    pauses.chain(unplaced).chain(obstacles.into_iter().take(LISTED_NOTES).map(Note::Held)).chain(later).collect()
}

/// Returns the executors that cannot run the job although its placement allows them.
fn executor_trouble<'a>(job: &'a Job, fleet: &'a Fleet) -> impl Iterator<Item = Finding> {
    let unhealthy = fleet.matching(&job.spec.placement).filter_map(|(id, member)| {
        Some((Fact::ExecutorUnhealthy { executor: id.name.clone(), problem: member.unhealthy.clone()? }, None))
    });
    let old_leader = fleet.members.first_key_value().filter(|(_, leader)| leader.level < Level::OUTAGES);
    unhealthy.chain(fleet.start_failures(job).map(move |(executor, problem)| {
        let upgrade = old_leader.map(|(id, _)| OldProcesses { executors: vec![id.name.clone()], servers: Vec::new() });
        let fact = Fact::CannotStart {
            executor: executor.clone(),
            problem: problem.into(),
            is_passed_over: upgrade.is_none(),
        };
        (fact, upgrade.map(NextStep::Upgrade))
    }))
}

/// What one shard is doing, how many runs wait behind that, and what to do about it.
type ShardFinding = (Activity, u64, Option<NextStep>);

fn activity(
    backlog: Backlog<'_>,
    fleet: &Fleet,
    is_unplaced: bool,
    has_keys: bool,
    now: WallTime,
) -> Option<ShardFinding> {
    let (job, queued) = (backlog.job.name.clone(), backlog.count_queued());
    let is_paused = fleet.orders.is_paused(&job, &backlog.job.spec);
    let Some(work) = &backlog.record.work else {
        let activity = if is_paused { Activity::Paused { runs: queued } } else { Activity::Queued { runs: queued } };
        return (queued > 0).then_some((activity, 0, None));
    };
    let run = work.run;
    let has_keys = has_keys && shard::runs_alone(backlog.job, work);
    let (activity, step) = match &work.attempt {
        Some(attempt) if let Some(obstacle) = obstacle(attempt, fleet) => {
            let step = obstacle.next_step();
            (Activity::Held { run, obstacle }, Some(step))
        }
        Some(Attempt { holder, stopping: true, .. }) => {
            (Activity::Stopping { run, executor: holder.name.clone() }, Some(NextStep::ReadLogs { job, run }))
        }
        Some(Attempt { holder, .. }) => {
            (Activity::Running { run, executor: holder.name.clone() }, Some(NextStep::FollowOrStop { job }))
        }
        None if work.is_listing() && !is_unplaced && (work.list.is_some() || has_keys) && work.not_before <= now => {
            (Activity::AwaitingKeys { run }, None)
        }
        None if work.stop.is_some() => (Activity::AwaitingHook { run }, None),
        None if work.not_before > now && backlog.job.origin(run, work.source).spec.service => {
            let activity = Activity::AwaitingRestart { run, at: work.not_before, restarts: work.retries };
            (activity, Some(NextStep::ReadLogs { job, run }))
        }
        None if work.not_before > now => {
            (Activity::AwaitingRetry { run, at: work.not_before }, Some(NextStep::ReadLogs { job, run }))
        }
        None if is_unplaced => (Activity::AwaitingExecutor { run }, None),
        None if is_paused && work_waits_in_pause(backlog.job, work) => (Activity::Paused { runs: 1 }, None),
        None if let Some(seat) = work.awaited_seat() => (Activity::AwaitingSeat { run, pool: seat.pool.clone() }, None),
        None => (Activity::AwaitingSlot { run }, Some(NextStep::AddSlots)),
    };
    Some((activity, queued, step))
}

fn obstacle(attempt: &Attempt, fleet: &Fleet) -> Option<Obstacle> {
    let executor = attempt.holder.name.clone();
    if attempt.unkillable && attempt.ending.is_none() {
        let is_connected = fleet.members.keys().any(|id| id.name == executor);
        return Some(Obstacle::Unkillable { executor, is_connected });
    }
    let is_awaited = attempt.may_outlive_holder() && !fleet.members.contains_key(&attempt.holder);
    is_awaited.then(|| Obstacle::OutOfReach { executor, until: attempt.wait.map(|wait| wait.until) })
}

/// Groups and counts the shards that are doing the same thing.
fn group(shards: impl Iterator<Item = ShardFinding>) -> Vec<Finding> {
    let mut groups: BTreeMap<ShardFinding, u32> = BTreeMap::new();
    shards.for_each(|shard| *groups.entry(shard).or_default() += 1);
    let unlisted: u32 = groups.values().skip(LISTED).sum();
    let listed = groups.into_iter().take(LISTED);
    let listed = listed.map(|((activity, behind, step), count)| (Fact::Shards { count, activity, behind }, step));
    listed.chain((unlisted > 0).then_some((Fact::MoreShards { count: unlisted }, None))).collect()
}

fn outcome(job: &Job, which: WhichRun, (past, repairer): Outcome<'_>) -> Vec<Finding> {
    let run = past.id;
    let is_plain_success =
        |state, cause: &Option<Cause>| state == State::Succeeded && !cause.iter().any(Cause::is_background_killed);
    let shards = past.shards.iter().filter(|shard| !is_plain_success(shard.state, &shard.cause)).map(|shard| {
        let after_reading_logs = matches!(shard.state, State::Failed | State::TimedOut);
        let step = match shard.cause.as_ref().map(|cause| &cause.reason) {
            _ if job.spec.service || repairer.is_some() || !shard.state.is_final() => None,
            _ if shard.state == State::Succeeded => Some(NextStep::ReadLogs { job: job.name.clone(), run }),
            Some(Reason::UpstreamUnsuccessful { job, at, .. }) => {
                Some(NextStep::AskWhyAt { job: job.clone(), at: *at })
            }
            Some(Reason::ExecutorLeft { executor }) => Some(NextStep::StartOrDrain { executor: executor.clone() }),
            _ => Some(NextStep::Rerun { job: job.name.clone(), run, after_reading_logs }),
        };
        (Activity::InState { state: shard.state, cause: shard.cause.clone() }, 0, step)
    });
    let whole = (Fact::Run { which, run, state: past.state(), started_at: past.started_at }, None);
    [whole].into_iter().chain(group(shards)).chain(repairer.map(|by| (Fact::Repaired { by }, None))).collect()
}

fn next_fire(job: &Job, now: WallTime) -> Option<Finding> {
    let spec = &job.spec;
    match job.upcoming_fire(now) {
        Some(at) if spec.is_blacked_out(at) => Some((Fact::NextFireInBlackout { at }, None)),
        Some(fire) => Some((Fact::NextFire { at: fire + job.jitter(spec, fire) }, None)),
        None if let Some(delay) = spec.delay() => Some((Fact::NextFireAfterDelay { delay }, None)),
        None if spec.service => None,
        None if spec.schedule.is_some() => Some((Fact::NoMoreFires, Some(NextStep::ChangeSchedule))),
        None => spec.after.is_none().then(|| (Fact::OnDemand, Some(NextStep::Trigger { job: job.name.clone() }))),
    }
}
