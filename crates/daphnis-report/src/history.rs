//! The page of a live drill, or of any period of history.

use daphnis_model::{
    api::{Drill, DrillState, Failover, FireOutcome, Fires, JobFires, OverlapPart, Report, Step, StepState},
    count,
    run::State,
    time::{Span, WallTime},
};
use jiff::Timestamp;
use maud::{Markup, html};

use crate::{duration, timeline};

/// A table has at most this many rows. The JSON has all.
const ROWS: usize = 2000;
const STRETCHES_OF_A_JOB: usize = 100;

pub fn verdict(report: &Report) -> String {
    let (breaches, state) = (report.breaches().count() as u64, report.drill.as_ref().map(|drill| drill.state));
    let counts = format!(
        "{} due, {} lost, and {}",
        count(report.count_fires(|_| true), "fire"),
        count(report.lost_executors.len() as u64, "executor"),
        count(report.failovers.iter().filter(|failover| failover.to.is_some()).count() as u64, "failover")
    );
    let without = |state| report.count_fires(|fires| fires.state == Some(state));
    let counts = match (without(State::Lost), without(State::Missed)) {
        (0, 0) => counts,
        (lost, missed) => format!("{counts}. {} recorded as lost, and {missed} as missed", count(lost, "fire")),
    };
    match state {
        Some(DrillState::Failed) => "A promise was broken, and the drill stopped there.".into(),
        _ if breaches > 0 => format!("History shows {}.", count(breaches, "broken promise")),
        Some(DrillState::Running) => format!("The drill is still running: so far {counts}."),
        Some(DrillState::Incomplete) => format!("The drill is incomplete. History shows no broken promise: {counts}."),
        _ if !report.gaps.is_empty() => {
            format!("History has gaps, and shows no broken promise outside them: {counts}.")
        }
        _ => format!("History shows no broken promise: {counts}."),
    }
}

pub fn to_html(report: &Report) -> String {
    let is_broken = report.breaches().next().is_some()
        || report.drill.as_ref().is_some_and(|drill| drill.state == DrillState::Failed);
    let is_whole = report.has_passed() && report.gaps.is_empty();
    let body = html! {
        p.verdict.passed[is_whole].partial[!is_whole && !is_broken] { (verdict(report)) }
        @for breach in report.breaches().take(50) { p.breach { (breach) } }
        dl {
            div { dt { "Namespace" } dd { (report.namespace) } }
            div { dt { "From" } dd { (time(report.from)) } }
            div { dt { "To" } dd { (time(report.to)) } }
            @if let Some(drill) = &report.drill { div { dt { "Started by" } dd { (drill.by) } } }
            div { dt { "Daphnis" } dd { (report.version) } }
        }
        @if let Some(drill) = &report.drill { (faults(drill)) }
        (timeline::draw(report))
        (table("Gaps in history", &["Job", "From", "To", "Why"], &report.gaps, |gap| html! {
            td { (gap.job.as_deref().unwrap_or("All")) } td { (time(gap.from)) } td { (time(gap.to)) } td.long { (gap.reason) }
        }))
        (table("Executors lost", &["Executor", "Noticed", "Session timeout", "Back"], &report.lost_executors, |lost| html! {
            td { (lost.executor) } td { (time(lost.noticed_at)) } td { (Span(lost.session_timeout_ms)) }
            td { (lost.back_at.map_or("not yet".into(), time)) }
        }))
        (table("Failovers", &["Job", "Run", "Shard", "Lost on", "Recorded at", "Started again on", "After the fault", "Now"], &report.failovers, |one| failover(report, one)))
        (table("Overlaps", &["Job", "Shard", "Earlier attempt", "Later attempt", "Verdict"], &report.overlaps, |overlap| html! {
            td { (overlap.job) } td { (overlap.shard) } td.long { (attempt(&overlap.earlier)) } td.long { (attempt(&overlap.later)) }
            @if overlap.is_certain { td.result { "an overlap" } } @else { td.long { "Clocks or a gap may explain it" } }
        }))
        (fires(report))
        (evidence())
    };
    crate::page(if report.drill.is_some() { "Daphnis live drill" } else { "Daphnis report" }, &time(report.from), body)
}

pub(crate) fn time(at: Timestamp) -> String {
    format!("{at:.0}")
}

fn table<T>(title: &str, columns: &[&str], rows: &[T], cells: impl Fn(&T) -> Markup) -> Markup {
    html! {
        h2 { (title) }
        @if rows.is_empty() { p.quiet { "None." } } @else {
            div.scroll { table.text {
                thead { tr { @for column in columns { th { (column) } } } }
                tbody { @for row in rows.iter().take(ROWS) { tr { (cells(row)) } } }
            } }
        }
        @if rows.len() > ROWS { p.quiet { "The JSON of this report has " (rows.len() - ROWS) " more." } }
    }
}

fn faults(drill: &Drill) -> Markup {
    let columns =
        ["Mark", "Scenario", "Result", "Executor", "Began", "Failovers", "From the fault to the last", "Notes"];
    let begun = Vec::from_iter(drill.steps.iter().filter_map(|step| step.began_at));
    table("Faults", &columns, &drill.steps, |step @ Step { scenario, state, executor, .. }| {
        let state_text = if *state == StepState::Running && drill.state != DrillState::Running {
            "not judged"
        } else {
            state.as_str()
        };
        html! {
            td { (begun.iter().position(|at| Some(*at) == step.began_at).map_or("-".into(), |index| (index + 1).to_string())) }
            td title=(scenario.description()) { (scenario) }
            td.result[matches!(state, StepState::Passed | StepState::Failed)].passed[*state == StepState::Passed] { (state_text) }
            td { (executor.as_deref().unwrap_or("the leader")) }
            td { (step.began_at.map_or("-".into(), time)) }
            td { (step.failovers) }
            td { (step.failover_ms.map_or("-".into(), duration)) }
            td.long { (step.problems.join("; ")) }
        }
    })
}

/// Only a drill knows when its fault began. Any other fault came at most a session timeout before it was noticed.
fn time_taken(report: &Report, Failover { from, lost_at, started_at, .. }: &Failover) -> Option<String> {
    let (lost_at, started_at) = (WallTime::from(*lost_at), WallTime::from((*started_at)?));
    let steps = report.drill.iter().flat_map(|drill| &drill.steps).filter(|step| step.executor.as_ref() == Some(from));
    if let Some(began) = steps.filter_map(|step| step.began_at.map(WallTime::from)).rfind(|began| *began <= lost_at) {
        return Some(duration((started_at - began).max(0)));
    }
    let least = (started_at - lost_at).max(0);
    let losses = report.lost_executors.iter().filter(|lost| lost.executor == *from);
    Some(match losses.min_by_key(|lost| (WallTime::from(lost.noticed_at) - lost_at).abs()) {
        Some(lost) => {
            let most = started_at - lost_at.min(lost.noticed_at.into()) + lost.session_timeout_ms;
            format!("{} to about {}", duration(least), duration(most.max(least)))
        }
        None => format!("at least {}", duration(least)),
    })
}

fn failover(report: &Report, one @ Failover { job, run, shard, from, lost_at, to, state, .. }: &Failover) -> Markup {
    let after = time_taken(report, one);
    html! {
        td { (job) } td { (run) } td { (shard) } td { (from) } td { (format!("{lost_at:.3}")) }
        td { (to.as_deref().unwrap_or("none")) } td { (after.unwrap_or("-".into())) } td { (state.map_or("-", State::as_str)) }
    }
}

fn attempt(OverlapPart { run, executor, started_at, ended_at }: &OverlapPart) -> String {
    let end = ended_at.map_or("with no end".into(), |at| format!("to {at:.3}"));
    format!("Run {run} on {executor}, from {started_at:.3} {end}")
}

pub(crate) fn outcome(fires: &Fires) -> &'static str {
    match fires.outcome {
        FireOutcome::NoRecord => "no record",
        other => fires.state.map_or(other.as_str(), State::as_str),
    }
}

pub(crate) fn is_troubled(fires: &Fires) -> bool {
    fires.state != Some(State::Succeeded) && fires.outcome != FireOutcome::Unfinished
}

/// Returns the jobs, with those first that have lost a fire, and then those with any other trouble.
pub(crate) fn by_trouble(report: &Report) -> Vec<&JobFires> {
    let mut jobs = Vec::from_iter(&report.jobs);
    jobs.sort_by_cached_key(|job| {
        (job.fires.iter().all(|fires| fires.outcome != FireOutcome::NoRecord), !job.fires.iter().any(is_troubled))
    });
    jobs
}

fn fires(report: &Report) -> Markup {
    let columns = ["Job", "Due", "Succeeded", "Other outcome", "Unfinished", "Unknown", "No record", "Each fire"];
    table("Due fires", &columns, &by_trouble(report), |JobFires { job, fires }| {
        let sum = |is_wanted: &dyn Fn(&Fires) -> bool| {
            fires.iter().filter(|one| is_wanted(one)).map(|one| one.count).sum::<u64>()
        };
        let lost = sum(&|one| one.outcome == FireOutcome::NoRecord);
        html! {
            td { (job) }
            td { (sum(&|_| true)) }
            td { (sum(&|one| one.state == Some(State::Succeeded))) }
            td { (sum(&|one| one.state.is_some_and(|state| state != State::Succeeded))) }
            td { (sum(&|one| one.outcome == FireOutcome::Unfinished)) }
            td { (sum(&|one| one.outcome == FireOutcome::Unknown)) }
            td.result[lost > 0] { (lost) }
            td { details {
                summary { "Show" }
                @for one in fires.iter().take(STRETCHES_OF_A_JOB) {
                    div { (time(one.first)) @if one.count > 1 { " to " (time(one.last)) ", " (one.count) " fires" } ": " (outcome(one)) }
                }
                @if fires.len() > STRETCHES_OF_A_JOB { div.quiet { "The JSON of this report has the rest." } }
            } }
        }
    })
}

fn evidence() -> Markup {
    html! {
        h2 { "What this is based on" }
        p {
            "The evidence is Daphnis's own history: the times and outcomes that executors recorded. It is not independent of "
            "Daphnis. It does not show what a job did in another system, or a process that ran on unknown to its executor. "
            "For that, compare it with your jobs' own records. All times are in UTC."
        }
        ul {
            li { b { "Due fires " } "are worked out afresh from each job's schedules, and from when it was enabled. Each shard of each "
                "needs an outcome, or has to be waiting in ZooKeeper. A fire within 5 seconds of an edit counts only if some shard "
                "has recorded it. Runs that a trigger, a backfill or an upstream job has started are not fires. A job with "
                "a shard for each executor has no run while no executor is eligible, so its fires without a run are unknown." }
            li { b { "Failovers " } "have an exact time in a drill, which knows when its fault began. Otherwise they have a range. "
                "A crash is recorded at once, so its time is the lower one. A host that is lost or cut off is noticed up to one "
                "session timeout later, so its time is near the upper one." }
            li { b { "Overlaps " } "compare all attempts of one shard or key, of any kind of run. Each executor uses its own clock, "
                "so up to 2 seconds between two executors prove nothing. A lost attempt ends when its loss was recorded." }
            li { b { "Executors " } "are lost when their session ends with no word from them. One that is lost while no server runs "
                "is noticed when a server is back." }
        }
    }
}
