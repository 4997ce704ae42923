//! Plans a live drill, and judges each of its faults.

use std::collections::BTreeSet;

use daphnis_model::{
    api::{Report, Risk, Step, StepState},
    drill::LiveScenario,
    fleet::{Member, MemberId},
    name::Name,
    time::{HOUR, Millis, SECOND, Span, WallTime},
};

use crate::{Job, eligibility::Fleet};

/// ZooKeeper ends a session up to a tick after its timeout, and a fault has to outlast that.
const PAST_EXPIRY: Millis = 4 * SECOND;
/// Work has to start again within this time after a fault has ended, or been noticed.
const FAILOVER_TIME: Millis = 15 * SECOND;
/// The fleet has to be whole again within this time after a fault has ended.
pub const HEALING_TIME: Millis = 60 * SECOND;

/// Each fault gets the next of `executors`, so that it finds work that the fault before has not moved away.
pub fn steps(scenarios: &[LiveScenario], executors: &[Name]) -> Vec<Step> {
    let mut next = executors.iter().cloned().cycle();
    let step = |scenario, executor| {
        let (began_at, member, length_ms, failovers, failover_ms, problems) = Default::default();
        Step {
            scenario,
            executor,
            state: StepState::Planned,
            began_at,
            member,
            length_ms,
            failovers,
            failover_ms,
            problems,
        }
    };
    let of_scenario = |&scenario: &LiveScenario| match scenario {
        LiveScenario::LeaderLoss => vec![step(scenario, None)],
        LiveScenario::RollingRestart => executors.iter().map(|name| step(scenario, Some(name.clone()))).collect(),
        _ => vec![step(scenario, next.next())],
    };
    scenarios.iter().flat_map(of_scenario).collect()
}

/// `running` has the jobs that are running on one of `executors`.
pub fn risks<'a>(
    jobs: impl Iterator<Item = &'a Job>,
    fleet: &Fleet,
    executors: &[Name],
    running: &BTreeSet<Name>,
) -> Vec<Risk> {
    let risk = |Job { name, spec, control, .. }: &Job| {
        let (is_running, eligible) = (running.contains(name), Vec::from_iter(fleet.eligible(&spec.placement)));
        let may_run = control.current.enabled && eligible.iter().any(|(id, _)| executors.contains(&id.name));
        let reason = match () {
            () if !is_running && !may_run => return None,
            () if spec.shard_count().is_none() => "it runs on each executor, so no other can do its shard",
            () if !spec.fails_over() || spec.max_failovers() == 0 => {
                "it does not fail over, so a lost attempt does not run again"
            }
            () if eligible.len() < 2 => "no other executor may run it, so it waits until this one is back",
            () => return None,
        };
        Some(Risk { job: name.clone(), is_running, reason: reason.into() })
    };
    let mut risks: Vec<Risk> = jobs.filter_map(risk).collect();
    risks.sort_by_key(|risk| !risk.is_running);
    risks
}

/// Returns the executor that the step harms, or why it has to be skipped.
pub fn victim<'a>(step: &Step, executors: &[Name], fleet: &'a Fleet) -> Result<(&'a MemberId, &'a Member), String> {
    let is_meant = |(id, _): &(&MemberId, _)| step.executor.as_ref().is_none_or(|name| *name == id.name);
    // The leader is the first of the members.
    let (id, member) = fleet.members.iter().find(is_meant).ok_or("its executor is not connected")?;
    if !member.allows_drills || !executors.contains(&id.name) {
        Err(format!("`{}` is not one of the executors that this drill may harm", id.name))
    } else if !fleet.is_available(id, member) {
        Err(format!("`{}` is not in service", id.name))
    } else if fleet.in_service().all(|(other, member)| other == id || member.unhealthy.is_some()) {
        Err("no other healthy executor is in service".into())
    } else {
        Ok((id, member))
    }
}

/// Returns for how long the fault may keep the executor away.
pub fn length(scenario: LiveScenario, member: &Member) -> Millis {
    match scenario {
        LiveScenario::ExecutorCrash => 0,
        LiveScenario::RollingRestart => member.drain_timeout.and_then(|limit| limit.0).map_or(HOUR, |span| span.0),
        _ => member.session_timeout + PAST_EXPIRY,
    }
}

/// Fills in how the step went. `report` is of the time since it began, and `unhealed` is what never came right.
pub fn judge(step: &mut Step, report: &Report, unhealed: Option<String>) {
    let began = step.began_at.map_or(WallTime(0), Into::into);
    let own = report.failovers.iter().filter(|failover| Some(&failover.from) == step.executor.as_ref());
    let times: Vec<Millis> = own.filter_map(|failover| Some(WallTime::from(failover.started_at?) - began)).collect();
    (step.failovers, step.failover_ms) = (times.len() as u32, times.into_iter().max());
    let limit = step.length_ms + FAILOVER_TIME;
    let slow = step
        .failover_ms
        .filter(|took| *took > limit)
        .map(|took| format!("a failover took {}, and may take {}", Span(took), Span(limit)));
    let unhealed = unhealed.map(|what| {
        format!("{} after the fault, the drill still waited for {what}", Span(step.length_ms + HEALING_TIME))
    });
    step.problems = report.breaches().take(20).chain(slow).chain(unhealed).collect();
    step.state = if step.problems.is_empty() { StepState::Passed } else { StepState::Failed };
}
