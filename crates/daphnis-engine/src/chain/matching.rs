//! Adds the outcomes of an upstream job to the cycles of one dependant.

use daphnis_model::{
    cause::Reason,
    chain::{Cycle, CycleState, Initiator, Outcome, UpstreamRun},
    control::Success,
    name::Name,
    run::{RunId, State},
    time::WallTime,
};

use super::{Days, Graph, Target, cycles, pairing::stands_in};
use crate::edit::Edit;

/// If an upstream job misses more fires in a row than this, its dependants record only the last ones.
pub(super) const RECORDED_OF_STRETCH: usize = 32;

pub fn deliver(edit: &mut Edit, graph: &Graph, upstream: &Name, outcomes: &[Outcome]) {
    if edit.job().control.deleted {
        return;
    }
    cycles::expire(edit);
    let job = edit.job().name.clone();
    let mut matcher = Matcher { is_fan_in: graph.is_fan_in(&job), job, edit, graph };
    matcher.pair_unused();
    for outcome in outcomes {
        match outcome.state {
            State::Succeeded => matcher.add_success(upstream, &outcome.upstream, outcome.initiator),
            _ => matcher.add_failure(upstream, outcome),
        }
    }
    cycles::trim(edit);
}

struct Matcher<'a> {
    edit: &'a mut Edit,
    graph: &'a Graph,
    job: Name,
    is_fan_in: bool,
}

impl Matcher<'_> {
    fn has_schedule(&self, job: &Name) -> bool {
        !self.graph.timetable(job, Days::OfCalendars).is_empty()
    }

    /// Pairs the unused successes of jobs that have a schedule. Version 0.1.0 stored those, and a job may have been
    /// given its schedule since.
    fn pair_unused(&mut self) {
        let mut unused = std::mem::take(&mut self.edit.control_mut().upstream);
        let scheduled: Vec<_> = unused.extract_if(.., |job, _| self.has_schedule(job)).collect();
        self.edit.control_mut().upstream = unused;
        for (job, Success { scheduled_at, result, .. }) in scheduled {
            self.add_success(&job, &result.unwrap_or(UpstreamRun::unknown(scheduled_at)), Initiator::Schedule);
        }
    }

    fn add_success(&mut self, upstream: &Name, result: &UpstreamRun, initiator: Initiator) {
        let mut matched = self.take_matching(upstream, result.run, initiator);
        if matched.is_empty() {
            for target in self.graph.targets(&self.job, upstream, result.run, initiator) {
                matched.push(self.take_or_open(upstream, target));
            }
        }
        if matched.is_empty() && self.is_fan_in && !self.has_schedule(upstream) {
            return self.add_unused(upstream, result, initiator);
        }
        matched.into_iter().for_each(|cycle| self.add_result(cycle, upstream, result, initiator));
    }

    /// Takes the cycles that are known to need this run, or that it stands in for.
    fn take_matching(&mut self, upstream: &Name, run: RunId, initiator: Initiator) -> Vec<Cycle> {
        let exact = cycles::take(self.edit, |cycle| cycle.needs.get(upstream) == Some(&run.at));
        let lacks =
            |cycle: &Cycle| cycle.needs.get(upstream).copied().filter(|_| !cycle.results.contains_key(upstream));
        if !exact.is_empty() || self.edit.job().control.cycles.iter().all(|cycle| lacks(cycle).is_none()) {
            return exact;
        }
        let table = self.graph.timetable(upstream, Days::OfCalendars);
        match self.graph.days_of(upstream, run.at) {
            // The upstream job's schedule may have been edited while a cycle waited for one of its old fires.
            Some(Days::OfCalendars) => {
                let (previous, next) = (table.previous(run.at), table.next(run.at).unwrap_or(WallTime::MAX));
                let is_moved = |old| previous < Some(old) && old < next && table.nearest(old) == Some(run.at);
                cycles::take(self.edit, |cycle| {
                    let is_live = cycle.state == CycleState::Waiting && cycle.initiator == Initiator::Schedule;
                    is_live && lacks(cycle).is_some_and(is_moved)
                })
            }
            None if stands_in(run, initiator) => {
                let Some(latest) = table.previous(run.at) else { return exact };
                cycles::take(self.edit, |cycle| cycle.state != CycleState::Started && lacks(cycle) == Some(latest))
            }
            _ => exact,
        }
    }

    fn take_or_open(&mut self, upstream: &Name, target: Target) -> Cycle {
        let known = cycles::take(self.edit, |cycle| cycle.at == target.at && cycle.needs.contains_key(upstream)).pop();
        known.unwrap_or_else(|| cycles::new(target, CycleState::Waiting))
    }

    fn add_result(&mut self, mut cycle: Cycle, upstream: &Name, result: &UpstreamRun, initiator: Initiator) {
        let (needed, earlier) =
            (cycle.needs.get(upstream).copied(), cycle.results.get(upstream).map(|known| known.run));
        // A server may have added this result from history before its receipts were counted.
        if earlier == Some(result.run) {
            return cycles::keep(self.edit, cycle);
        }
        if cycle.state == CycleState::Started && needed == Some(result.run.at) && earlier.map(|run| run.at) != needed {
            // The run has already been started by hand, or by a trigger that stood in for this one.
            cycle.results.insert(upstream.clone(), UpstreamRun { outputs: Vec::new(), ..*result });
            return cycles::keep(self.edit, cycle);
        }
        if cycle.state == CycleState::Started || (!self.is_fan_in && earlier.is_some()) {
            // The work of this time is being done again. A fan-in job follows only if all its upstream jobs do that.
            cycle = cycles::new(Target { at: cycle.at, needs: cycle.needs }, CycleState::Dormant);
        }
        cycle.results.insert(upstream.clone(), result.clone());
        let is_repair = cycle.failed.remove(upstream).is_some() || initiator != Initiator::Schedule;
        cycle.initiator = cycle.initiator.max(initiator);
        let is_now_owed = match cycle.state {
            CycleState::Dormant => cycle.is_prepared,
            CycleState::Closed => (is_repair || cycle.is_prepared) && cycle.failed.is_empty(),
            CycleState::Waiting | CycleState::Started => false,
        };
        if is_now_owed {
            cycle.state = CycleState::Waiting;
        }
        cycles::advance(self.edit, self.graph, cycle);
    }

    /// Keeps the success of a job that has no schedule, until the other upstream jobs have succeeded too.
    fn add_unused(&mut self, upstream: &Name, result: &UpstreamRun, initiator: Initiator) {
        let (now, unused) = (self.edit.now(), &mut self.edit.control_mut().upstream);
        let seen_at = unused.get(upstream).map_or(now, |earlier| earlier.seen_at);
        unused.insert(upstream.clone(), Success { scheduled_at: result.run.at, seen_at, result: Some(result.clone()) });
        let job = self.edit.job();
        let is_ready = |cycle: &Cycle| {
            matches!(cycle.state, CycleState::Waiting | CycleState::Dormant) && cycles::lacking(job, cycle).is_empty()
        };
        let newest = job.control.cycles.iter().filter(|cycle| is_ready(cycle)).map(|cycle| cycle.at).max();
        let ready = match newest {
            Some(at) => cycles::take(self.edit, |cycle| cycle.at == at).pop(),
            None => cycles::of_unused(job).filter(is_ready),
        };
        if let Some(cycle) = ready {
            cycles::advance(self.edit, self.graph, Cycle { initiator: cycle.initiator.max(initiator), ..cycle });
        }
    }

    fn add_failure(&mut self, upstream: &Name, outcome: &Outcome) {
        let (run, last, state) = (outcome.upstream.run, outcome.last, outcome.state);
        if state != State::Skipped {
            // An older success of a job with no schedule no longer counts.
            self.edit.control_mut().upstream.retain(|name, success| name != upstream || success.scheduled_at > run.at);
        }
        let is_covered = |cycle: &Cycle| cycle.needs.get(upstream).is_some_and(|at| (run.at..=last).contains(at));
        let mut matched = cycles::take(self.edit, is_covered);
        // With `any`, no single upstream run is owed a downstream run. Neither is a backfill that was called off.
        let is_called_off = outcome.initiator == Initiator::Backfill && state == State::Stopped;
        let has_alternative = !self.is_fan_in && self.graph.upstream(&self.job).iter().any(|other| other != upstream);
        if !is_called_off && !has_alternative {
            let table = self.graph.timetable(upstream, Days::OfCalendars);
            let earlier =
                |at: &WallTime| (*at > run.at).then(|| table.previous(*at)).flatten().filter(|at| *at >= run.at);
            let times: Vec<WallTime> = std::iter::successors(Some(last), earlier).take(RECORDED_OF_STRETCH).collect();
            for at in times.into_iter().rev() {
                if matched.iter().all(|cycle| cycle.needs.get(upstream) != Some(&at)) {
                    let targets = self.graph.exact_targets(&self.job, upstream, run.at(at));
                    matched.extend(targets.into_iter().map(|target| self.take_or_open(upstream, target)));
                }
            }
        }
        for mut cycle in matched {
            if cycle.state == CycleState::Started || cycle.results.contains_key(upstream) {
                cycles::keep(self.edit, cycle);
                continue;
            }
            let earlier = cycle.failed.get(upstream).copied();
            let is_owed = match cycle.state {
                CycleState::Dormant => cycle.is_prepared && !is_called_off,
                // One shard may skip a fire before another fails it, and the failure is what matters.
                CycleState::Closed => earlier == Some(State::Skipped) && state != State::Skipped,
                CycleState::Waiting | CycleState::Started => true,
            };
            if !is_owed {
                let unreported =
                    (cycle.state == CycleState::Closed).then(|| (upstream.clone(), earlier.unwrap_or(state)));
                cycle.failed.extend(unreported);
                cycles::keep(self.edit, Cycle { is_prepared: false, ..cycle });
                continue;
            }
            cycle.failed.insert(upstream.clone(), state);
            cycle.date.get_or_insert(self.graph.zone(&self.job).date(cycle.at));
            cycle.initiator = cycle.initiator.max(outcome.initiator);
            let at = cycle.needs.get(upstream).copied().unwrap_or(run.at);
            let own_state = if state == State::Skipped { State::Skipped } else { State::Missed };
            cycles::close(
                self.edit,
                cycle,
                own_state,
                Reason::UpstreamUnsuccessful { job: upstream.clone(), at, state },
            );
        }
    }
}
