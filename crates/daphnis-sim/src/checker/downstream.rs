//! Works out which downstream runs are owed, from the outcomes of upstream jobs alone.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    job::After,
    journal::{Event, Transition, What},
    name::{Name, Uid},
    run::{RunId, RunKind, State},
    time::WallTime,
};

#[derive(Default)]
pub struct Downstream {
    dependants: BTreeMap<Name, Dependant>,
    /// For each run, when it was first heard of, and its shards that have succeeded.
    runs: BTreeMap<(Uid, RunId), (WallTime, BTreeSet<u32>)>,
    /// For each job, the latest scheduled time of a run in which a shard did not succeed.
    failures: BTreeMap<Name, WallTime>,
    /// This many runs that were owed have started or been recorded as missed.
    pub paid: u64,
}

#[derive(Default)]
struct Dependant {
    after: Option<After>,
    is_enabled: bool,
    /// The job has been enabled, with these upstream jobs, since this time.
    since: WallTime,
    /// For a job that waits for all its upstream jobs, those that have succeeded since it last ran.
    succeeded: BTreeSet<Name>,
    /// Each entry holds the scheduled time of a run that is owed, and the time since which it has been owed.
    owed: Vec<(WallTime, WallTime)>,
}

impl Dependant {
    fn waits_for_all(&self) -> bool {
        self.after.as_ref().is_some_and(|after| !after.any && after.jobs.len() > 1)
    }

    fn comes_after(&self, job: &Name) -> bool {
        self.is_enabled && self.after.as_ref().is_some_and(|after| after.jobs.contains(job))
    }

    fn start_afresh(&mut self) {
        self.succeeded.clear();
        self.owed.clear();
    }
}

impl Downstream {
    pub fn on_event(&mut self, Event { subject, uid, what, .. }: &Event, now: WallTime) {
        if let What::Shard(transition) = what {
            return self.on_transition(subject.name(), *uid, transition, now);
        }
        let job = self.dependants.entry(subject.name().clone()).or_default();
        match what {
            What::Defined { spec, .. } if spec.after != job.after => job.after = spec.after.clone(),
            What::Switched { enabled } => job.is_enabled = *enabled,
            What::Deleted {} => job.is_enabled = false,
            What::Accepted { run, .. } if run.source == run.id.first_source() => {
                let is_upstream = run.id.kind == RunKind::Upstream;
                if job.waits_for_all() && run.id.kind != RunKind::Backfill {
                    self.paid += u64::from(is_upstream && !job.owed.is_empty());
                    job.start_afresh();
                } else if let Some(index) = job.owed.iter().position(|(at, _)| is_upstream && *at == run.id.at) {
                    job.owed.remove(index);
                    self.paid += 1;
                }
                return;
            }
            _ => return,
        }
        job.since = now;
        job.start_afresh();
    }

    fn on_transition(&mut self, job: &Name, uid: Uid, transition: &Transition, now: WallTime) {
        let Transition { run, shard, state, stretch, .. } = transition;
        let (first_heard, succeeded) = self.runs.entry((uid, run.id)).or_insert((now, BTreeSet::new()));
        let is_whole = *state == State::Succeeded && succeeded.insert(*shard) && succeeded.len() as u32 == run.shards;
        let has_failed = state.is_final() && !matches!(state, State::Succeeded | State::Skipped);
        let last_failure = self.failures.entry(job.clone()).or_default();
        if has_failed {
            *last_failure = stretch.map_or(run.id.at, |stretch| stretch.last).max(*last_failure);
        }
        for dependant in self.dependants.values_mut().filter(|dependant| dependant.comes_after(job)) {
            // Shards that ended before the link was made have left no receipts.
            let counts = is_whole && dependant.since < *first_heard;
            if !dependant.waits_for_all() {
                dependant.owed.extend(counts.then_some((run.id.at, now)));
            } else if has_failed {
                dependant.start_afresh();
            } else if counts && run.id.kind != RunKind::Backfill && run.id.at > *last_failure {
                dependant.succeeded.insert(job.clone());
                let has_all =
                    dependant.after.as_ref().is_some_and(|after| after.jobs.len() == dependant.succeeded.len());
                dependant.owed.extend(has_all.then_some((run.id.at, now)));
            }
        }
    }

    /// Describes a run that has been owed since before `time`, if there is one.
    pub fn unpaid(&self, time: WallTime) -> Option<String> {
        self.dependants.iter().find_map(|(name, job)| {
            let (at, _) = job.owed.iter().find(|(_, since)| *since < time)?;
            Some(format!("the downstream run of {name} for {at:?} is owed, and has neither started nor been recorded"))
        })
    }
}
