//! What a trigger, a rerun or a backfill needs of its chain: the upstream results for its own runs, and for the jobs
//! below it the results of their other upstream jobs.
//!
//! The store keeps results only for a short while, so these come from history. The caller makes a [`Plan`], finds its
//! [`needs`](Plan::needs), stores each [`Preparation`], and last places the order with the [`Supplies`].

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    api::Follower,
    chain::{Awaited, Cycle, CycleState, Initiator, Inputs, Outputs, UpstreamRun, UpstreamRuns},
    keys::List,
    name::Name,
    run::{RunId, RunKind},
    time::{WallTime, Zone},
};

pub use super::prepare::Preparation;
use crate::{
    Job, Refusal,
    chain::{Days, Graph, Need, Target, cycles},
    edit::Request,
    job::is_own_fire,
};

/// The successes that history has. A need that is not listed has none.
pub type Found = BTreeMap<Need, UpstreamRun>;

/// The runs that a person orders.
pub struct Order<'a> {
    pub job: &'a Job,
    pub kind: RunKind,
    pub initiator: Initiator,
    pub times: BTreeSet<WallTime>,
    pub reach: Reach,
    /// A rerun had these upstream runs before.
    pub upstream: BTreeMap<Name, RunId>,
}

/// What an order means for the jobs below.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    NoDownstream,
    /// A plain trigger counts for what is still owed. It makes no fan-in job repeat a time by itself.
    Plain,
    /// The times have not succeeded before. A job below that has already been started for them stays as it is.
    Repair,
    /// The times are run again on purpose, and so is the chain below.
    Repeat,
}

pub struct Plan {
    own: BTreeMap<WallTime, Vec<Need>>,
    needs_all: bool,
    pub preparations: Vec<Preparation>,
    followers: Vec<Follower>,
    reach: Reach,
    moved: BTreeMap<WallTime, WallTime>,
}

/// What an order gets from its chain.
#[derive(Clone, Debug, Default)]
pub struct Supplies {
    pub zone: Option<Zone>,
    pub inputs: BTreeMap<WallTime, Inputs>,
    /// For each time, these are the results of the shards that have already succeeded.
    pub carried: BTreeMap<WallTime, Outputs>,
    pub no_downstream: bool,
    /// The leader would make these cycles from the upstream runs of the last few times.
    pub cycles: Vec<Cycle>,
    /// These are the present times of the job's cycles, where an edit of a schedule has moved them.
    pub moved: BTreeMap<WallTime, WallTime>,
    /// The server has stored these keys for the run.
    pub list: Option<List>,
}

impl Supplies {
    pub(super) fn present(&self, at: WallTime) -> WallTime {
        self.moved.get(&at).copied().unwrap_or(at)
    }

    /// Adds to `request` what belongs to its runs, which go from `first` to `last`.
    pub(super) fn fill(&self, request: Request, first: WallTime, last: WallTime) -> Request {
        Request {
            zone: self.zone.clone(),
            inputs: self.inputs.range(first..=last).map(|(at, inputs)| (*at, inputs.clone())).collect(),
            carried: self.carried.range(first..=last).map(|(at, outputs)| (*at, *outputs)).collect(),
            no_downstream: self.no_downstream,
            list: self.list,
            ..request
        }
    }
}

pub fn plan<'a>(graph: &Graph, find: impl Fn(&Name) -> Option<&'a Job>, order: &Order<'_>) -> Result<Plan, Refusal> {
    let (job, name) = (order.job, &order.job.name);
    let needs_at = |at: WallTime| {
        let mut needs = graph.needs(name, at);
        // For a time on the schedule the newest success is right, because it may be a correction.
        for need in needs.iter_mut().filter(|need| need.at.is_none_or(|at| graph.days_of(&need.job, at).is_none())) {
            need.run = order.upstream.get(&need.job).copied();
        }
        (at, needs)
    };
    let has_inputs = job.spec.after.is_some() && !is_own_fire(&job.spec, order.kind);
    let own = order.times.iter().copied().filter(|_| has_inputs).map(needs_at).collect();
    let below = if order.reach == Reach::NoDownstream { Vec::new() } else { graph.descendants(name) };
    let (mut running, mut followers) = (BTreeSet::from([name]), Vec::new());
    for &below in &below {
        let enabled = find(below).is_some_and(|job| job.control.current.enabled);
        if graph.upstream(below).iter().any(|upstream| running.contains(upstream)) {
            // A plain trigger counts for the newest cycle, which may have some of the other results already.
            let newest = find(below).and_then(|job| job.control.cycles.iter().max_by_key(|cycle| cycle.at));
            let open = newest.filter(|cycle| cycle.state != CycleState::Started);
            let others = (graph.upstream(below).iter())
                .filter(|other| graph.is_fan_in(below) && !running.contains(other))
                .filter(|other| open.is_none_or(|cycle| !cycle.results.contains_key(*other)));
            followers.push(Follower { job: below.clone(), enabled, waits_for: others.cloned().collect() });
            running.extend(enabled.then_some(below));
        }
    }
    let preparations = match order.reach {
        Reach::Repair | Reach::Repeat => {
            let (preparations, reached) = super::prepare::plan(graph, &find, order, &below)?;
            followers.retain(|follower| reached.contains(&follower.job));
            preparations
        }
        Reach::NoDownstream | Reach::Plain => Vec::new(),
    };
    let needs_all = job.spec.after.as_ref().is_some_and(|after| !after.any);
    let moves = graph.moves(name);
    let moved = job.control.cycles.iter().map(|cycle| (cycle.at, moves.present(cycle.at)));
    let moved = moved.filter(|(then, _)| !order.times.contains(then)).collect();
    Ok(Plan { own, needs_all, preparations, followers, reach: order.reach, moved })
}

/// Returns the upstream successes that a run lacks. A job that needs any one of them lacks none once it has one.
pub fn lacking(needs: &[Need], needs_all: bool, is_found: impl Fn(&Need) -> bool) -> Vec<Awaited> {
    let lacking = needs.iter().filter(|need| !is_found(need));
    let lacking: Vec<_> =
        lacking.map(|need| Awaited { job: need.job.clone(), at: need.at.filter(|at| *at == need.from) }).collect();
    if needs_all || lacking.len() == needs.len() { lacking } else { Vec::new() }
}

impl Plan {
    pub fn needs(&self) -> BTreeSet<&Need> {
        self.own.values().flatten().chain(self.preparations.iter().flat_map(Preparation::needs)).collect()
    }

    /// Returns the upstream successes that the first run lacks.
    pub fn lacking(&self, found: &Found) -> Vec<Awaited> {
        let first = self.own.values().next();
        first.map(|needs| lacking(needs, self.needs_all, |need| found.contains_key(need))).unwrap_or_default()
    }

    /// Returns the jobs that follow. `is_found` says whether history has a success.
    pub fn followers(&self, is_found: impl Fn(&Need) -> bool) -> Vec<Follower> {
        let mut followers = self.followers.clone();
        for follower in followers.iter_mut().filter(|_| self.reach != Reach::Plain) {
            let preparation = self.preparations.iter().find(|preparation| preparation.job == follower.job);
            follower.waits_for = preparation.map(|preparation| preparation.waits_for(&is_found)).unwrap_or_default();
        }
        followers
    }

    /// `found` is `None` if history cannot be read. The runs then start with upstream results that are not known. So does
    /// a run that lacks an upstream success, because a list without that job's shards would look complete.
    pub fn supplies(&self, graph: &Graph, job: &Name, found: Option<&Found>) -> Supplies {
        let (table, moves) = (graph.timetable(job, Days::OfCalendars), graph.moves(job));
        let inputs = self.own.iter().map(|(at, needs)| {
            let results = |found: &Found| -> UpstreamRuns {
                let (exact, other): (Vec<_>, Vec<_>) = (needs.iter())
                    .filter_map(|need| Some((need.job.clone(), found.get(need)?.clone())))
                    .partition(|(_, result)| moves.present(result.run.at) == moves.present(*at));
                // With `any`, an upstream run of the same time is the one that this run belongs to.
                let takes_others = self.needs_all || exact.is_empty();
                exact.into_iter().chain(other.into_iter().filter(|_| takes_others)).collect()
            };
            let is_whole = |found: &&Found| lacking(needs, self.needs_all, |need| found.contains_key(need)).is_empty();
            (
                *at,
                Inputs { previous: table.previous(moves.present(*at)), upstream: found.filter(is_whole).map(results) },
            )
        });
        let cycle = |(at, needs): (&WallTime, &Vec<Need>)| {
            let mut cycle = cycles::new(Target { at: *at, needs: BTreeMap::new() }, CycleState::Dormant);
            for need in needs {
                let result =
                    found?.get(need).filter(|result| need.at == Some(result.run.at) && need.from == result.run.at)?;
                cycle.needs.insert(need.job.clone(), result.run.at);
                cycle.results.insert(need.job.clone(), result.clone());
            }
            Some(cycle)
        };
        let cycles =
            self.own.iter().rev().take(cycles::KEPT_STARTED).filter(|_| self.needs_all).filter_map(cycle).collect();
        let no_downstream = self.reach == Reach::NoDownstream;
        Supplies {
            zone: Some(graph.zone(job)),
            inputs: inputs.collect(),
            carried: BTreeMap::new(),
            no_downstream,
            cycles,
            moved: self.moved.clone(),
            list: None,
        }
    }
}
