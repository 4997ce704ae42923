//! Works out which downstream runs are owed, from the outcomes of upstream jobs alone, and checks what they are given.
//!
//! This holds for jobs that are edited at random. For jobs that need several upstream jobs, see [`super::chain`].

use std::collections::{BTreeMap, BTreeSet};

use daphnis_engine::executor::Launch;
use daphnis_model::{
    cause::Reason,
    chain::{ShardResult, UpstreamRun},
    job::After,
    journal::{Event, RunFacts, Transition, What},
    layout::NodeKey,
    name::{Name, Uid},
    run::{RunId, RunKind, State},
    time::WallTime,
    txn::Found,
};

use super::{Checker, Promise};

#[derive(Default)]
pub struct Downstream {
    dependants: BTreeMap<Name, Dependant>,
    /// For each run, when it was first heard of, and its shards that have succeeded.
    runs: BTreeMap<(Uid, RunId), (WallTime, BTreeSet<u32>)>,
    /// These downstream runs are on record, and have not been started.
    pub held: BTreeMap<(Uid, RunId), (RunFacts, State, Reason)>,
    /// Each job, time and shard has the outputs of its successes.
    outputs: BTreeMap<(Name, WallTime, u32), BTreeSet<String>>,
    /// This many runs that were owed have started or been given an outcome.
    pub paid: u64,
}

#[derive(Default)]
struct Dependant {
    after: Option<After>,
    /// The job has had these upstream jobs since this time.
    since: WallTime,
    /// Each entry holds an upstream run for which a run is owed, and the time since which it has been owed.
    owed: Vec<(RunId, WallTime)>,
    /// The job has been started for these times. One more success of such a time need not start it again.
    started: BTreeSet<WallTime>,
}

impl Downstream {
    /// `tells_dependants` is false for a run that was ordered to start nothing.
    pub fn on_event(&mut self, Event { subject, uid, what, .. }: &Event, tells_dependants: bool, now: WallTime) {
        if let What::Shard(transition) = what {
            return self.on_transition(subject.name(), *uid, transition, tells_dependants, now);
        }
        let job = self.dependants.entry(subject.name().clone()).or_default();
        match what {
            What::Defined { spec, .. } if spec.after != job.after => {
                *job = Dependant { after: spec.after.clone(), since: now, ..Dependant::default() };
            }
            What::Deleted {} => *job = Dependant::default(),
            What::Accepted { run, cause, state, .. } => {
                match cause.clone().zip(*state) {
                    Some((cause, state)) => drop(self.held.insert((*uid, run.id), (*run, state, cause.reason))),
                    None => drop(self.held.remove(&(*uid, run.id))),
                }
                // A manual run, or one that follows from it, may stand in for an earlier fire.
                let may_stand_in =
                    |owed: RunId| matches!(owed.kind, RunKind::Manual | RunKind::Upstream) && run.id.at < owed.at;
                let exact = job.owed.iter().position(|(owed, _)| owed.at == run.id.at);
                self.paid += exact.map_or(0, |index| job.owed.drain(index..=index).count()) as u64;
                self.paid += job.owed.extract_if(.., |(owed, _)| may_stand_in(*owed)).count() as u64;
            }
            _ => {}
        }
    }

    /// Notes a run that has been ordered, of any kind.
    pub fn on_ordered(&mut self, job: &Name, at: WallTime) {
        self.dependants.entry(job.clone()).or_default().started.insert(at);
    }

    fn on_transition(&mut self, job: &Name, uid: Uid, transition: &Transition, tells_dependants: bool, now: WallTime) {
        let Transition { run, shard, state, output, .. } = transition;
        let (first_heard, succeeded) = self.runs.entry((uid, run.id)).or_insert((now, BTreeSet::new()));
        if *state != State::Succeeded {
            return;
        }
        self.outputs.entry((job.clone(), run.id.at, *shard)).or_default().insert(output.clone().unwrap_or_default());
        let is_whole = succeeded.insert(*shard) && succeeded.len() as u32 == run.shards && tells_dependants;
        for dependant in self.dependants.values_mut() {
            let follows = dependant.after.as_ref().is_some_and(|after| !after.is_fan_in() && after.jobs.contains(job));
            // Shards that ended before the link was made have left no receipts.
            if is_whole && follows && dependant.since < *first_heard {
                dependant.owed.push((run.id, now));
            }
        }
    }

    /// Describes a run that has been owed since before `time`, if there is one.
    pub(super) fn unpaid(&self, time: WallTime) -> Option<String> {
        self.dependants.iter().find_map(|(name, job)| {
            let (run, _) = job.owed.iter().find(|(run, since)| *since < time && !job.started.contains(&run.at))?;
            Some(format!("the downstream run of {name} for {run} is owed, and has neither started nor been recorded"))
        })
    }

    /// Describes a run that history shows as waiting, if there is one.
    pub fn still_waiting(&self) -> Option<String> {
        self.held.iter().find(|(_, (_, state, _))| !state.is_final()).map(|(run, _)| format!("{run:?} waits for ever"))
    }
}

impl Checker {
    /// Every shard of each upstream run must have succeeded, and the store must hold what it wrote.
    pub fn check_upstream(&mut self, launch: &Launch, read: impl Fn(&NodeKey) -> Found) {
        let runs = launch.inputs.iter().filter_map(|inputs| inputs.upstream.as_ref()).flatten();
        for (job, upstream @ UpstreamRun { run, shards, outputs }) in runs {
            let keys =
                outputs.iter().flat_map(|outputs| (0..outputs.pages).map(|page| NodeKey::Outputs(outputs.id, page)));
            let pages: Option<Vec<(Vec<ShardResult>, _)>> =
                keys.map(|key| read(&key).decode().ok().flatten()).collect();
            let results = pages.iter().flatten().flat_map(|(page, _)| page);
            let given: BTreeMap<u32, &str> = results.map(|result| (result.shard, &*result.output)).collect();
            let is_true = |shard: u32| {
                let written = self.downstream.outputs.get(&(job.clone(), run.at, shard));
                written.is_some_and(|written| {
                    !upstream.is_complete() || written.contains(given.get(&shard).copied().unwrap_or(""))
                })
            };
            // A job that gains its first dependant in the middle of a rerun has no results of the other shards.
            let is_known =
                upstream.is_complete() || self.chain.as_ref().is_none_or(|chain| !chain.is_linked_by(run.at));
            let holds = pages.is_some() && is_known && (0..*shards).all(is_true);
            self.expect(Promise::NeverLost, holds, || {
                format!("{} is given {given:?} as {upstream:?} of {job}", launch.id)
            });
        }
    }

    pub fn unpaid_downstream_run(&self, time: WallTime) -> Option<String> {
        self.downstream.unpaid(time).or_else(|| self.chain.as_ref()?.unpaid(time))
    }
}
