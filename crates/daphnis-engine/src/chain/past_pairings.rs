//! An edit of a schedule can change which fires belong together, as a move from 01:00 to 23:00 does beside a job at
//! 01:00. A time that a fan-in job has already had a run for keeps the upstream times that it had then.

use std::collections::BTreeMap;

use daphnis_model::{chain::Pairings, name::Name, time::WallTime};

use super::{Graph, Target};
use crate::Refusal;

/// The pairings of one job that differ from what its schedules now give. All times are present times.
#[derive(Default)]
pub(super) struct PastPairings {
    by_time: Pairings,
    by_need: BTreeMap<(Name, WallTime), Vec<WallTime>>,
}

impl Graph {
    /// Tells the graph how history has paired some times of `job`. The graph has to know the past definitions first.
    pub fn set_pairings(&mut self, job: &Name, recorded: Pairings) {
        self.past_pairings.remove(job);
        let own_moves = self.moves(job);
        let moves: BTreeMap<&Name, _> = self.upstream(job).iter().map(|name| (name, self.moves(name))).collect();
        let mut past = PastPairings::default();
        for (at, then) in recorded {
            let at = own_moves.present(at);
            let Some(days) = self.days_of(job, at).filter(|_| !past.by_time.contains_key(&at)) else { continue };
            let Some(fire) = self.timetable(job, days).anchor_fire(at) else { continue };
            let now = self.target(job, fire, days).needs;
            let as_then = |name: &Name| Some(moves.get(name)?.present(*then.get(name)?));
            let needs: BTreeMap<_, _> =
                now.iter().map(|(name, time)| (name.clone(), as_then(name).unwrap_or(*time))).collect();
            if needs != now {
                needs.clone().into_iter().for_each(|need| past.by_need.entry(need).or_default().push(at));
                past.by_time.insert(at, needs);
            }
        }
        self.past_pairings.insert(job.clone(), past);
    }

    pub(super) fn past_pairing(&self, job: &Name, at: WallTime) -> Option<&BTreeMap<Name, WallTime>> {
        self.past_pairings.get(job)?.by_time.get(&at)
    }

    /// Returns the cycles that needed this time of `upstream` before the edit.
    pub(super) fn past_targets(&self, job: &Name, upstream: &Name, time: WallTime) -> Vec<Target> {
        let times = self.past_pairings.get(job).and_then(|past| past.by_need.get(&(upstream.clone(), time)));
        let target = |at: &WallTime| Some(Target { at: *at, needs: self.past_pairing(job, *at)?.clone() });
        times.into_iter().flatten().filter_map(target).collect()
    }

    /// Leaves out the cycles that belong to another time of `upstream`. If no cycle is left, the run is refused: the
    /// leader knows only the present schedules, and would give the run to one of those cycles.
    pub(crate) fn without_taken(
        &self,
        job: &Name,
        upstream: &Name,
        time: WallTime,
        targets: Vec<Target>,
    ) -> Result<Vec<Target>, Refusal> {
        let is_taken = |target: &Target| {
            let needed = self.past_pairing(job, target.at).and_then(|needs| needs.get(upstream));
            needed.is_some_and(|needed| *needed != time) && self.days_of(upstream, time).is_some()
        };
        let (taken, free): (Vec<_>, Vec<_>) = targets.into_iter().partition(is_taken);
        match taken.first().filter(|_| free.is_empty()) {
            Some(target) => Err(Refusal::PairedOtherwise {
                job: job.clone(),
                date: self.zone(job).date(target.at),
                upstream: upstream.clone(),
                upstream_date: self.zone(upstream).date(time),
            }),
            None => Ok(free),
        }
    }
}
