//! Starts, advances and ends live drills. The caller sets the pace, so no fault begins after it has gone.

use std::{cmp::Reverse, collections::BTreeSet};

use daphnis_engine::{
    drill::{self, HEALING_TIME},
    eligibility::Fleet,
};
use daphnis_model::{
    api::{Drill, DrillRequest, DrillState, Report, StepState},
    drill::{DrillOrder, Fault, LiveScenario},
    limits::DRILL_STEPS,
    name::{Name, Uid},
    time::{MINUTE, Millis, SECOND, WallTime, timestamp, to_the_second},
};
use daphnis_store::new_uid;

use crate::{
    Error, Result,
    namespace::{drills::is_overdue, service::NamespaceService},
};

/// The caller has this long to advance a drill that could go on.
const CALLER_TIME: Millis = MINUTE;
/// The executors' clocks differ from the server's, so a report begins this much before a fault.
const BEFORE_A_FAULT: Millis = SECOND;

impl NamespaceService {
    pub(super) async fn start_drill(&self, request: DrillRequest, actor: &str) -> Result<Drill> {
        self.require_history().await?;
        let (fleet, jobs, now) = (self.fleet().await?, self.recent_jobs().await?, self.now().await?);
        check_no_other(&fleet, None, now)?;
        let running = self.database.unfinished_attempts(self.name(), None, u32::MAX).await?;
        let mut executors = choose(&fleet, &request.executors)?;
        if request.executors.is_empty() {
            executors
                .sort_by_cached_key(|name| Reverse(running.iter().filter(|attempt| attempt.executor == *name).count()));
        }
        let steps =
            drill::steps(if request.scenarios.is_empty() { LiveScenario::ALL } else { &request.scenarios }, &executors);
        if steps.len() > DRILL_STEPS {
            return Err(Error::invalid(format!(
                "the drill has more faults than the limit of {DRILL_STEPS}; name fewer executors"
            )));
        }
        let running =
            running.into_iter().filter(|attempt| executors.contains(&attempt.executor)).map(|attempt| attempt.job);
        let risks = drill::risks(jobs.values().map(|job| &**job), &fleet, &executors, &running.collect());
        let (id, until) = (new_uid(), now + CALLER_TIME);
        let state = if request.dry_run { DrillState::Planned } else { DrillState::Running };
        let (started_at, ends_at) = (timestamp(now), timestamp(until));
        let drill =
            Drill { id, by: actor.into(), state, started_at, ends_at, executors, steps, risks, waits_for: None };
        if !request.dry_run {
            let order = DrillOrder { id, since: now, until, harmed: BTreeSet::new(), fault: None };
            self.change_orders(|orders| {
                orders.drill = orders.drill.take().filter(|old| old.until >= now).or(Some(order.clone()))
            })
            .await?;
            check_no_other(&self.fleet().await?, Some(id), now)?;
            self.database.save_drill(self.name(), &drill, 0, None).await?;
        }
        Ok(drill)
    }

    /// With `is_last`, no further fault begins. The present one still ends by itself.
    pub(super) async fn advance_drill(&self, id: Uid, is_last: bool) -> Result<Drill> {
        let (mut drill, revision) = self.drill(id).await?;
        if drill.state != DrillState::Running {
            return Ok(drill);
        }
        let mut busy_until = None;
        if let Some(step) = drill.steps.iter_mut().find(|step| step.state == StepState::Running) {
            let (unhealed, began) = (self.unhealed(step).await?, step.began_at.map_or(WallTime(0), Into::into));
            match unhealed {
                Some(_) if is_last => busy_until = Some(began + step.length_ms + 10 * SECOND),
                Some(what) if !is_overdue(step) => return Ok(Drill { waits_for: Some(what), ..drill }),
                _ => drill::judge(step, &self.report(began - BEFORE_A_FAULT, self.now().await?).await?, unhealed),
            }
        }
        let (fleet, now) = (self.fleet().await?, self.now().await?);
        let has_failed = drill.steps.iter().any(|step| step.state == StepState::Failed);
        let is_ours = fleet.orders.drill.as_ref().is_some_and(|order| order.id == id);
        let fault = if is_last || has_failed || !is_ours { None } else { begin_next(&mut drill, &fleet, now) };
        let until = fault.as_ref().map_or(now, |fault| now + fault.length + HEALING_TIME + CALLER_TIME);
        drill.ends_at = timestamp(until);
        let report = match fault {
            Some(_) => None,
            None => Some(self.conclude(&mut drill).await?),
        };
        // The record comes first. Of two calls at once, only one goes on to order a fault.
        if !self.database.save_drill(self.name(), &drill, revision + 1, report.as_ref()).await? {
            return Err(Error::conflict("somebody else has just advanced or ended this drill"));
        }
        self.change_orders(|orders| {
            let Some(order) = orders.drill.as_mut().filter(|order| order.id == id) else { return };
            (order.until, order.fault) = (busy_until.map_or(until, |busy| busy.max(until)), fault.clone());
            order.harmed.extend(fault.iter().map(|fault| fault.member.name.clone()));
        })
        .await?;
        if let Some(fault) = fault.filter(|fault| fault.scenario == LiveScenario::RollingRestart) {
            self.restart_member(&fault.member, &fleet).await?;
        }
        Ok(drill)
    }

    async fn conclude(&self, drill: &mut Drill) -> Result<Report> {
        let report = self.report(drill.started_at.into(), drill.ends_at.into()).await?;
        let has = |wanted: &[StepState]| drill.steps.iter().any(|step| wanted.contains(&step.state));
        drill.state = if has(&[StepState::Failed]) || report.breaches().next().is_some() {
            DrillState::Failed
        } else if has(&[StepState::Planned, StepState::Running]) || !has(&[StepState::Passed]) {
            DrillState::Incomplete
        } else {
            DrillState::Passed
        };
        Ok(Report { drill: Some(drill.clone()), ..report })
    }
}

fn check_no_other(fleet: &Fleet, own: Option<Uid>, now: WallTime) -> Result<()> {
    match fleet.orders.drill.as_ref().filter(|order| Some(order.id) != own && order.until >= now) {
        Some(other) => Err(Error::conflict(format!(
            "another drill or its last fault may go on until {}",
            to_the_second(other.until + SECOND)
        ))),
        None => Ok(()),
    }
}

fn choose(fleet: &Fleet, named: &[Name]) -> Result<Vec<Name>> {
    let allowed: Vec<Name> =
        fleet.in_service().filter(|(_, member)| member.allows_drills).map(|(id, _)| id.name.clone()).collect();
    let mut seen = BTreeSet::new();
    if let Some(name) = named.iter().find(|name| !allowed.contains(name)) {
        Err(Error::conflict(format!("no executor `{name}` is in service with --allow-drills")))
    } else if allowed.is_empty() {
        Err(Error::conflict("no executor allows drills; start those that may be harmed with --allow-drills"))
    } else if fleet.in_service().count() < 2 {
        Err(Error::conflict("a live drill needs at least two executors in service"))
    } else {
        Ok(if named.is_empty() { allowed } else { named.iter().filter(|name| seen.insert(*name)).cloned().collect() })
    }
}

/// Marks the next step that can be taken as running, and those before it as skipped.
fn begin_next(drill: &mut Drill, fleet: &Fleet, now: WallTime) -> Option<Fault> {
    for step in drill.steps.iter_mut().filter(|step| step.state == StepState::Planned) {
        match drill::victim(step, &drill.executors, fleet) {
            Err(reason) => (step.state, step.problems) = (StepState::Skipped, vec![reason]),
            Ok((id, member)) => {
                (step.state, step.began_at, step.length_ms) =
                    (StepState::Running, Some(timestamp(now)), drill::length(step.scenario, member));
                (step.executor, step.member) = (Some(id.name.clone()), Some(id.clone()));
                return Some(Fault { member: id.clone(), scenario: step.scenario, length: step.length_ms });
            }
        }
    }
    None
}
