//! Says which upstream runs belong to which downstream run. It looks at the schedules alone, except for
//! [past pairings](super::past_pairings).

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    chain::Initiator,
    name::Name,
    run::{RunId, RunKind},
    time::{DAY, WallTime},
};

use super::{Days, Graph, Moves};

/// One upstream run can be the nearest for several fires of the anchor, as a Friday's is for the weekend's. It serves no
/// more than this many.
const CYCLES_PER_RUN: usize = 64;

/// A scheduled time of a job, and the time that it needs of each upstream job.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub at: WallTime,
    pub needs: BTreeMap<Name, WallTime>,
}

/// Which success of a job a server looks for in history.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub job: Name,
    /// A success of exactly this time is the first choice. A job with no schedule has no such time.
    pub at: Option<WallTime>,
    /// Otherwise the newest success from `from` to `through` stands in for it.
    pub from: WallTime,
    pub through: WallTime,
    /// Several manual runs can share a second. This is the one that a run had before, if it is being run again.
    pub run: Option<RunId>,
}

impl Need {
    /// Chooses among the times at which the job has succeeded on every shard. A fire of an earlier schedule had work
    /// of its own, so it stands in for no other.
    pub fn choose(&self, succeeded: &BTreeSet<WallTime>, moves: &Moves<'_>) -> Option<WallTime> {
        let candidates = succeeded.range(..=self.through).rev().copied().take_while(|time| *time >= self.from);
        let newest = || candidates.into_iter().find(|time| !moves.is_former(*time));
        self.run.map(|run| run.at).or(self.at.filter(|at| succeeded.contains(at))).or_else(newest)
    }
}

/// Returns whether a run that is off the schedule stands in for the latest fire. That holds for a plain trigger, and for
/// what follows from it. Any other such run comes from a schedule that has been edited, and counts as the nearest fire.
pub(super) fn stands_in(run: RunId, initiator: Initiator) -> bool {
    initiator == Initiator::Operator && matches!(run.kind, RunKind::Manual | RunKind::Upstream)
}

impl Graph {
    pub fn is_fan_in(&self, job: &Name) -> bool {
        self.spec(job).is_some_and(|spec| spec.is_fan_in())
    }

    /// Returns whether all upstream jobs of `job` descend from one job, so that their times pair exactly.
    pub fn is_diamond(&self, job: &Name) -> bool {
        self.is_fan_in(job) && self.only_root(job).is_some()
    }

    /// Returns under which days `at` is one of the job's times, if it is.
    pub fn days_of(&self, job: &Name, at: WallTime) -> Option<Days> {
        [Days::OfCalendars, Days::All].into_iter().find(|days| self.timetable(job, *days).has(at))
    }

    /// Returns the cycles of `job` that need the time of this upstream run. It is empty if that time is off the schedule
    /// and nothing pairs with it exactly.
    pub fn exact_targets(&self, job: &Name, upstream: &Name, run: RunId) -> Vec<Target> {
        let at = run.at;
        if !self.is_fan_in(job) {
            let calendar = self.spec(job).and_then(|spec| spec.calendar_days.as_ref());
            let table = self.timetable(upstream, Days::OfCalendars);
            // An operator who runs a scheduled job at another time wants its chain to follow, whatever the day.
            let is_left_out = calendar.is_some_and(|calendar| !calendar.includes(self.zone(job).date(at)))
                && (table.is_empty() || table.has(at));
            return Vec::from_iter((!is_left_out).then(|| Target { at, needs: [(upstream.clone(), at)].into() }));
        }
        match self.days_of(upstream, at) {
            Some(days) => self.paired_targets(job, upstream, at, days),
            None if self.only_root(job).is_some_and(|root| run.kind != RunKind::Manual || root == upstream) => {
                vec![Target { at, needs: self.upstream(job).iter().map(|name| (name.clone(), at)).collect() }]
            }
            None => Vec::new(),
        }
    }

    /// Returns the cycles of `job` that a success of this upstream run counts for.
    pub fn targets(&self, job: &Name, upstream: &Name, run: RunId, initiator: Initiator) -> Vec<Target> {
        let exact = self.exact_targets(job, upstream, run);
        if !exact.is_empty() || !self.is_fan_in(job) || self.days_of(upstream, run.at).is_some() {
            return exact;
        }
        let table = self.timetable(upstream, Days::OfCalendars);
        let time = if stands_in(run, initiator) { table.previous(run.at) } else { table.nearest(run.at) };
        time.map_or(exact, |time| self.paired_targets(job, upstream, time, Days::OfCalendars))
    }

    /// `time` has to be one of the times of `upstream`.
    fn paired_targets(&self, job: &Name, upstream: &Name, time: WallTime, days: Days) -> Vec<Target> {
        let (own, table) = (self.timetable(job, days), self.timetable(upstream, days));
        let fires = if own.has_anchor_of(table) {
            Vec::from_iter(table.anchor_fire(time))
        } else {
            // A fire that is further away than half the way to a neighbouring time is nearer to that time.
            let after = table.previous(time).map_or(time - DAY, |previous| previous + (time - previous) / 2);
            let through = table.next(time).map_or(time + DAY, |next| time + (next - time) / 2);
            own.anchor_fires(after).take_while(|fire| *fire <= through).take(CYCLES_PER_RUN).collect()
        };
        let targets = fires.into_iter().map(|fire| self.target(job, fire, days));
        let targets = targets.filter(|target| own.is_in_calendars(target.at));
        targets.chain(self.past_targets(job, upstream, time)).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Returns the cycle of a fan-in job for a fire of its anchor.
    pub(super) fn target(&self, job: &Name, fire: WallTime, days: Days) -> Target {
        let own = self.timetable(job, days);
        let need = |upstream: &Name| {
            let table = self.timetable(upstream, days);
            let time = if own.has_anchor_of(table) { Some(table.time_of(fire)) } else { table.nearest(fire) };
            Some((upstream.clone(), time?))
        };
        let at = own.time_of(fire);
        let needs = self.past_pairing(job, at).cloned();
        Target { at, needs: needs.unwrap_or_else(|| self.upstream(job).iter().filter_map(need).collect()) }
    }

    /// Returns what to look for in history, if `job` is to have succeeded for its time `at`.
    pub fn need(&self, job: &Name, at: Option<WallTime>) -> Need {
        let at = at.map(|at| self.moves(job).present(at));
        let next = at.and_then(|at| self.timetable(job, Days::All).next(at));
        let through = match at {
            Some(at) if self.days_of(job, at).is_none() => at,
            _ => next.map_or(WallTime::MAX, |next| next - 1),
        };
        Need { job: job.clone(), at, from: at.unwrap_or(WallTime::MIN), through, run: None }
    }

    /// Returns the upstream successes for a run of `job` that a person orders as of `at`.
    pub fn needs(&self, job: &Name, at: WallTime) -> Vec<Need> {
        let at = self.moves(job).present(at);
        if let Some(needs) = self.past_pairing(job, at) {
            return self.upstream(job).iter().map(|name| self.need(name, needs.get(name).copied())).collect();
        }
        let (days, own) = (self.days_of(job, at), self.timetable(job, Days::OfCalendars));
        // Off the schedule, the run takes the successes of its own time, or else the newest since the latest cycle.
        let latest = if days.is_some() { Some(at) } else { own.previous(at) };
        let days_in_force = days.unwrap_or(Days::OfCalendars);
        let times = match latest.filter(|_| self.is_fan_in(job)) {
            Some(time) => (self.timetable(job, days_in_force).anchor_fire(time))
                .map(|fire| self.target(job, fire, days_in_force).needs)
                .unwrap_or_default(),
            None => self.upstream(job).iter().filter_map(|name| Some((name.clone(), latest?))).collect(),
        };
        let need = |upstream: &Name| match (times.get(upstream).copied(), days) {
            (time, Some(_)) => self.need(upstream, time),
            (time, None) => Need {
                job: upstream.clone(),
                at: Some(at),
                from: time.unwrap_or(WallTime::MIN),
                through: at,
                run: None,
            },
        };
        self.upstream(job).iter().map(need).collect()
    }
}
