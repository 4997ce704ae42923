//! Prepares the cycles of the jobs below one that is run for past times. Each of those jobs then runs once for each time,
//! after all of its upstream jobs that are run again, and with the earlier results of the others.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    chain::{Cycle, CycleState, Initiator},
    limits::OPEN_CYCLES,
    name::Name,
    run::{RunId, RunKind},
    time::WallTime,
};

use super::chain::{Found, Order, Reach};
use crate::{
    Job, Refusal,
    chain::{Graph, Need, Target, cycles},
    edit::Edit,
};

/// The change to one job below.
pub struct Preparation {
    pub job: Name,
    cycles: Vec<Prepared>,
    /// These cycles get a new time, because their old one has another date in the job's new zone.
    new_times: BTreeMap<WallTime, WallTime>,
    reach: Reach,
}

struct Prepared {
    target: Target,
    /// These upstream jobs are about to run for the cycle.
    coming: BTreeSet<Name>,
    /// An earlier command is still running these upstream jobs for the cycle.
    under_way: Vec<Name>,
    needs: Vec<Need>,
}

fn is_cycle_of(cycle: &Cycle, target: &Target) -> bool {
    cycle.at == target.at && cycle.needs.keys().any(|job| target.needs.contains_key(job))
}

/// `below` has the jobs below the ordered one, each after its upstream jobs. Also returns those of them that get a run.
pub(super) fn plan<'a>(
    graph: &Graph,
    find: &impl Fn(&Name) -> Option<&'a Job>,
    order: &Order<'_>,
    below: &[&Name],
) -> Result<(Vec<Preparation>, BTreeSet<Name>), Refusal> {
    let mut times: BTreeMap<&Name, BTreeSet<WallTime>> = [(&order.job.name, order.times.clone())].into();
    let (mut preparations, mut reached) = (Vec::new(), BTreeSet::new());
    for (name, job) in below.iter().filter_map(|name| Some((*name, find(name)?))) {
        let Targets { mut untouched, prepared, new_times } = targets(graph, job, order, &times)?;
        let is_under_way = |upstream: &Name| {
            let triggers = graph.ancestry(upstream).into_iter().filter_map(find).flat_map(|job| &job.control.triggers);
            triggers.into_iter().any(|trigger| trigger.initiator != Initiator::Schedule)
        };
        let mut cycles = Vec::new();
        for (target, coming) in prepared.into_values() {
            let known = job.control.cycles.iter().find(|cycle| is_cycle_of(cycle, &target));
            if order.reach == Reach::Repair && known.is_some_and(cycles::has_started_early) {
                continue;
            }
            let open = known.filter(|cycle| cycle.state != CycleState::Started);
            let others = graph.upstream(name).iter().filter(|other| graph.is_fan_in(name) && !coming.contains(*other));
            let (under_way, wanted): (Vec<&Name>, Vec<&Name>) = others
                .filter(|other| open.is_none_or(|cycle| !cycle.results.contains_key(*other)))
                .partition(|other| open.is_some_and(|cycle| cycle.is_prepared) && is_under_way(other));
            let needs = wanted.into_iter().map(|other| graph.need(other, target.needs.get(other).copied())).collect();
            untouched.insert(target.at);
            cycles.push(Prepared { target, coming, under_way: under_way.into_iter().cloned().collect(), needs });
        }
        reached.extend((!untouched.is_empty()).then(|| name.clone()));
        if job.control.current.enabled {
            times.insert(name, untouched);
        }
        preparations.extend((!cycles.is_empty()).then(|| Preparation {
            job: name.clone(),
            cycles,
            new_times,
            reach: order.reach,
        }));
    }
    Ok((preparations, reached))
}

/// The times of one job below.
struct Targets {
    /// The leader needs no help with these times.
    untouched: BTreeSet<WallTime>,
    /// Each of these comes with the upstream jobs that are about to run for it.
    prepared: BTreeMap<WallTime, (Target, BTreeSet<Name>)>,
    new_times: BTreeMap<WallTime, WallTime>,
}

/// `times` has the times that are about to run, for each job above `job`.
fn targets(
    graph: &Graph,
    job: &Job,
    order: &Order<'_>,
    times: &BTreeMap<&Name, BTreeSet<WallTime>>,
) -> Result<Targets, Refusal> {
    let (name, upstream) = (&job.name, graph.upstream(&job.name));
    let is_whole_diamond = graph.is_diamond(name) && upstream.iter().all(|other| times.contains_key(other));
    let needs_history = graph.is_fan_in(name) && !is_whole_diamond;
    let known: BTreeSet<WallTime> = job.control.cycles.iter().map(|cycle| cycle.at).collect();
    let own_moves = graph.moves(name);
    // A cycle that was opened before a schedule was edited goes on under its own time, so that it has only one run.
    let unstarted = job.control.cycles.iter().filter(|cycle| cycle.state != CycleState::Started);
    let moved: BTreeMap<WallTime, &Cycle> = (unstarted.map(|cycle| (own_moves.present(cycle.at), cycle)))
        .filter(|(present, _)| graph.is_fan_in(name) && !known.contains(present))
        .collect();
    let mut targets = Targets { untouched: BTreeSet::new(), prepared: BTreeMap::new(), new_times: BTreeMap::new() };
    for (other, times) in upstream.iter().filter_map(|other| Some((other, times.get(other)?))) {
        let kind = if *other == order.job.name { order.kind } else { RunKind::Upstream };
        let moves = graph.moves(other);
        for &at in times {
            if !needs_history {
                graph.check_date(name, at)?;
            }
            // Pairing is costly, and a backfill may have very many times.
            if !needs_history && !known.contains(&at) && job.spec.calendar.is_none() {
                targets.untouched.insert(at);
                continue;
            }
            // Without history, the leader can pair a former time only with itself.
            let present = if needs_history { moves.present(at) } else { at };
            let all = graph.targets(name, other, RunId::new(kind, present, 0), order.initiator);
            for mut target in graph.without_taken(name, other, present, all)? {
                match moved.get(&target.at).filter(|_| needs_history) {
                    Some(cycle) if own_moves.lost_date(cycle.at).is_none() => target.at = cycle.at,
                    Some(cycle) => _ = targets.new_times.insert(cycle.at, target.at),
                    None => {}
                }
                if let Some(needed) = target.needs.get_mut(other).filter(|needed| **needed == present) {
                    *needed = at;
                }
                if needs_history || known.contains(&target.at) {
                    let (prepared, coming) =
                        targets.prepared.entry(target.at).or_insert((target.clone(), BTreeSet::new()));
                    prepared.needs.extend(target.needs.remove_entry(other));
                    coming.insert(other.clone());
                } else {
                    targets.untouched.insert(target.at);
                }
            }
            if targets.prepared.len() > OPEN_CYCLES {
                return Err(Refusal::TooManyCycles { job: name.clone() });
            }
        }
    }
    Ok(targets)
}

impl Preparation {
    pub(super) fn needs(&self) -> impl Iterator<Item = &Need> {
        self.cycles.iter().flat_map(|cycle| &cycle.needs)
    }

    pub(super) fn waits_for(&self, is_found: impl Fn(&Need) -> bool) -> Vec<Name> {
        let lacking = self.needs().filter(|need| !is_found(need)).map(|need| &need.job);
        let all: BTreeSet<&Name> = lacking.chain(self.cycles.iter().flat_map(|cycle| &cycle.under_way)).collect();
        all.into_iter().cloned().collect()
    }

    /// Storing this twice does no harm, and neither does storing it for an order that is then not placed.
    pub fn place(&self, edit: &mut Edit, found: &Found) -> Result<(), Refusal> {
        let is_fan_in = edit.job().spec.is_fan_in();
        for cycle in &mut edit.control_mut().cycles {
            cycle.at = self.new_times.get(&cycle.at).copied().unwrap_or(cycle.at);
        }
        for Prepared { target, coming, needs, .. } in &self.cycles {
            let mut cycle = match cycles::take(edit, |cycle| is_cycle_of(cycle, target)).pop() {
                Some(cycle) if self.reach == Reach::Repair && cycles::has_started_early(&cycle) => {
                    cycles::keep(edit, cycle);
                    continue;
                }
                Some(cycle) if cycle.state != CycleState::Started => cycle,
                _ if is_fan_in => cycles::new(target.clone(), CycleState::Dormant),
                _ => continue,
            };
            cycle.results.retain(|job, _| !coming.contains(job));
            cycle.needs.extend(target.needs.clone().into_iter().filter(|(job, _)| coming.contains(job)));
            for (need, result) in needs.iter().filter_map(|need| Some((need, found.get(need)?))) {
                cycle.results.entry(need.job.clone()).or_insert_with(|| result.clone());
                cycle.failed.remove(&need.job);
            }
            cycles::keep(edit, Cycle { is_prepared: true, ..cycle });
        }
        if !cycles::has_room(&edit.job().control) {
            return Err(Refusal::TooManyCycles { job: self.job.clone() });
        }
        cycles::trim(edit);
        edit.check_size()
    }
}
