//! What `why` says of chains and calendars.

use daphnis_model::{
    chain::{Awaited, Cycle},
    explanation::{Fact, NextStep},
    name::Name,
    run::RunId,
    time::WallTime,
};

use super::why::{Finding, LISTED};
use crate::{
    Job,
    chain::{Days, Graph, cycles},
};

fn ask_about(Awaited { job, at }: Awaited) -> NextStep {
    match at {
        Some(at) => NextStep::AskWhyAt { job, at },
        None => NextStep::AskWhy { job },
    }
}

fn describe_wait(job: &Job, run: RunId, cycle: &Cycle) -> Finding {
    let lacking = cycles::lacking(job, cycle);
    // `why --at` refuses a time that is still to come, and an upstream job may well be due later than its sibling.
    let is_past = |awaited: &&Awaited| awaited.at < cycle.waiting_since;
    let next = || lacking.first().map(|first| NextStep::AskWhy { job: first.job.clone() });
    let step = lacking.iter().find(is_past).cloned().map(ask_about).or_else(next);
    (
        Fact::RunAwaitsUpstream {
            run,
            reason: cycles::waiting_reason(lacking),
            until: cycles::deadline_of(job, cycle),
        },
        step,
    )
}

/// Describes `run`, if it waits for upstream jobs.
pub(super) fn waiting_run(job: &Job, run: RunId) -> Option<Finding> {
    cycles::waiting(job)
        .into_iter()
        .find(|(waiting, _)| *waiting == run)
        .map(|(_, cycle)| describe_wait(job, run, cycle))
}

/// Describes the newest runs that wait for upstream jobs.
pub(super) fn waiting_runs(job: &Job) -> impl Iterator<Item = Finding> {
    let mut earlier = cycles::waiting(job);
    let newest = earlier.split_off(earlier.len().saturating_sub(LISTED));
    let more = (!earlier.is_empty()).then_some((Fact::MoreRunsAwaitUpstream { count: earlier.len() as u32 }, None));
    newest.into_iter().rev().map(|(run, cycle)| describe_wait(job, run, cycle)).chain(more)
}

pub(super) fn next_cycle(job: &Job, graph: &Graph, now: WallTime) -> Vec<Finding> {
    let Some(after) = &job.spec.after else { return Vec::new() };
    let jobs: Vec<Name> = after.jobs.iter().filter(|name| !job.control.upstream.contains_key(*name)).cloned().collect();
    let step = jobs.first().map(|upstream| NextStep::AskWhy { job: upstream.clone() });
    let awaits = (Fact::AwaitsUpstream { jobs, any: after.any, until: cycles::deadline_of_unused(job) }, step);
    let waiting = cycles::waiting(job);
    let after_waiting = waiting.last().map_or(now, |(run, _)| run.at.max(now));
    let next =
        graph.timetable(&job.name, Days::OfCalendars).next(after_waiting).filter(|_| job.spec.schedule.is_none());
    waiting.is_empty().then_some(awaits).into_iter().chain(next.map(|at| (Fact::NextCycle { at }, None))).collect()
}

/// Names the calendar, of the job or of one above it, that takes away the job's runs on the day of `at`.
pub(super) fn outside_calendar(graph: &Graph, job: &Name, at: WallTime) -> Option<Finding> {
    let zone = graph.zone(job);
    let date = zone.date(at);
    if graph.timetable(job, Days::OfCalendars).between(zone.start_of(date), zone.end_of(date)).next().is_some() {
        return None;
    }
    let mut specs = graph.ancestry(job).into_iter().rev().filter_map(|name| graph.spec(name));
    let excluding = specs.find(|spec| spec.calendar_days.as_ref().is_some_and(|days| !days.includes(date)))?;
    Some((Fact::OutsideCalendar { date, calendar: excluding.calendar.clone()? }, None))
}

/// Explains a time of the chain for which the job has no run.
pub(super) fn no_run(graph: &Graph, job: &Name, at: WallTime) -> Finding {
    let first = graph.needs(job, at).into_iter().next();
    (Fact::NoUpstreamOutcome { at }, first.map(|need| ask_about(Awaited { job: need.job, at: need.at })))
}
