//! An edit of a schedule or a zone can change which fires belong together, as a move from 01:00 to 23:00 does beside a
//! job at 01:00. A time that has already had a run keeps its date and the upstream times that it had then. Where it
//! cannot, a repair is refused.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    chain::{Pairing, Pairings},
    name::Name,
    run::RunId,
    time::{Date, WallTime},
};

use super::{Days, Graph, Target};
use crate::Refusal;

type Needs = BTreeMap<Name, WallTime>;

/// What history has of one job, as far as it differs from what the schedules now give. Upstream times are present times.
#[derive(Default)]
pub(super) struct PastPairings {
    by_time: BTreeMap<WallTime, Needs>,
    by_need: BTreeMap<(Name, WallTime), Vec<WallTime>>,
    /// A run for each of these times would do, under another date, the work of the run for this date.
    redated: BTreeMap<WallTime, Date>,
}

impl Graph {
    /// Tells the graph how history has paired some times of `job`. The graph has to know the past definitions first.
    pub fn set_pairings(&mut self, job: &Name, recorded: Pairings) {
        self.past_pairings.remove(job);
        let (own_moves, zone) = (self.moves(job), self.zone(job));
        let moves: BTreeMap<&Name, _> = self.upstream(job).iter().map(|name| (name, self.moves(name))).collect();
        let with_runs: BTreeSet<WallTime> = recorded.keys().map(|at| own_moves.present(*at)).collect();
        let mut past = PastPairings::default();
        for (then, Pairing { date, needs }) in recorded {
            let present = |(name, time): (Name, _)| Some((name.clone(), moves.get(&name)?.present(time)));
            let (at, needs): (_, Needs) = (own_moves.present(then), needs.into_iter().filter_map(present).collect());
            let mut times = self.times_that_take(job, &needs);
            if self.is_fan_in(job) {
                times.retain(|time| !with_runs.contains(time));
                times.push(at);
                past.add(at, self.differing_needs(job, at, own_moves.is_former(at), needs));
            }
            past.redated.extend(times.into_iter().filter(|time| zone.date(*time) != date).map(|time| (time, date)));
        }
        self.past_pairings.insert(job.clone(), past);
    }

    /// Returns the times of `job` that the schedules now give to these runs of its least frequent upstream jobs.
    fn times_that_take(&self, job: &Name, needs: &Needs) -> Vec<WallTime> {
        let own = self.timetable(job, Days::All);
        let is_anchor = |name: &Name| !self.is_fan_in(job) || own.has_anchor_of(self.timetable(name, Days::All));
        let anchors = needs.iter().filter(|(name, _)| is_anchor(name));
        let targets = anchors.flat_map(|(name, time)| self.exact_targets(job, name, RunId::fire(*time)));
        targets.map(|target| target.at).collect()
    }

    /// Returns all needs of a time of a fan-in job, unless they are those that the schedules give.
    fn differing_needs(&self, job: &Name, at: WallTime, is_former: bool, then: Needs) -> Option<Needs> {
        let Some(days) = self.days_of(job, at) else { return is_former.then_some(then) };
        let now = self.target(job, self.timetable(job, days).anchor_fire(at)?, days).needs;
        let needs: Needs = now.iter().map(|(name, time)| (name.clone(), *then.get(name).unwrap_or(time))).collect();
        (needs != now).then_some(needs)
    }

    pub(super) fn past_pairing(&self, job: &Name, at: WallTime) -> Option<&Needs> {
        self.past_pairings.get(job)?.by_time.get(&at)
    }

    /// Returns the cycles that needed this time of `upstream` before the edit.
    pub(super) fn past_targets(&self, job: &Name, upstream: &Name, time: WallTime) -> Vec<Target> {
        let times = self.past_pairings.get(job).and_then(|past| past.by_need.get(&(upstream.clone(), time)));
        let target = |at: &WallTime| Some(Target { at: *at, needs: self.past_pairing(job, *at)?.clone() });
        times.into_iter().flatten().filter_map(target).collect()
    }

    /// Refuses a run of `job` that would do the work of a past date under another.
    pub fn check_date(&self, job: &Name, at: WallTime) -> Result<(), Refusal> {
        let then = self.past_pairings.get(job).and_then(|past| past.redated.get(&at));
        then.map_or(Ok(()), |then| {
            Err(Refusal::Redated { job: job.clone(), then: *then, now: self.zone(job).date(at) })
        })
    }

    /// Leaves out the cycles that belong to another time of `upstream`, or to another date. If no cycle is left, the
    /// run is refused: the leader knows only the present schedules, and would give the run to one of those cycles.
    pub(crate) fn without_taken(
        &self,
        job: &Name,
        upstream: &Name,
        time: WallTime,
        targets: Vec<Target>,
    ) -> Result<Vec<Target>, Refusal> {
        let check = |target: &Target| {
            let needed = self.past_pairing(job, target.at).and_then(|needs| needs.get(upstream));
            if needed.is_none_or(|needed| *needed == time) || self.days_of(upstream, time).is_none() {
                return self.check_date(job, target.at);
            }
            let (date, upstream_date) = (self.zone(job).date(target.at), self.zone(upstream).date(time));
            Err(Refusal::PairedOtherwise { job: job.clone(), date, upstream: upstream.clone(), upstream_date })
        };
        if targets.iter().all(|target| check(target).is_err()) {
            targets.iter().try_for_each(check)?;
        }
        Ok(targets.into_iter().filter(|target| check(target).is_ok()).collect())
    }
}

impl PastPairings {
    /// Of two past times with the same present one, the earlier counts.
    fn add(&mut self, at: WallTime, needs: Option<Needs>) {
        if let Some(needs) = needs.filter(|_| !self.by_time.contains_key(&at)) {
            needs.clone().into_iter().for_each(|need| self.by_need.entry(need).or_default().push(at));
            self.by_time.insert(at, needs);
        }
    }
}
