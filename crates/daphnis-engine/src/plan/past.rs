//! What plans need to know of a job's past.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    Blob,
    cause::Cause,
    chain::ShardResult,
    job::JobSpec,
    keys::LISTING,
    name::Name,
    run::{RunId, RunKind, Source, State},
    time::WallTime,
};

use crate::Job;

pub struct Revision {
    pub number: u32,
    pub at: WallTime,
    pub spec: JobSpec,
}

#[derive(Clone, Debug)]
pub struct PastRun {
    pub id: RunId,
    pub revision: u32,
    /// The job had this many shards. `shards` has fewer entries if not all of them took part.
    pub shard_count: u32,
    pub param: Option<String>,
    pub started_at: Option<WallTime>,
    pub shards: Vec<PastShard>,
    /// The run was given these upstream runs.
    pub upstream: BTreeMap<Name, RunId>,
}

#[derive(Clone, Debug)]
pub struct PastShard {
    pub shard: u32,
    /// This is the shard's key, or its parameter as far as that is known.
    pub key: Option<String>,
    pub state: State,
    /// This order gave the shard its state. A later order has a higher number.
    pub source: Source,
    pub output: Option<String>,
    pub cause: Option<Cause>,
    pub stage: Option<Name>,
    pub checkpoint: Option<Blob>,
    pub last_attempt: Option<LastAttempt>,
}

#[derive(Clone, Debug)]
pub struct LastAttempt {
    pub executor: Name,
    pub stage: Option<Name>,
    pub number: u32,
}

impl PastRun {
    /// Returns whether the run's shards are a listing and its keys.
    pub fn is_listed(&self) -> bool {
        self.shards.last().is_some_and(|shard| shard.shard == LISTING)
    }

    /// Returns the number of shards that jobs below are told of.
    pub fn result_count(&self) -> u32 {
        self.shard_count - u32::from(self.is_listed())
    }

    pub fn state(&self) -> State {
        State::of_run(self.shards.iter().map(|shard| shard.state))
    }
}

/// All runs of a job that have the same scheduled time. Together they may have done what none of them did alone.
#[derive(Clone, Debug, Default)]
pub struct SameTime {
    /// There are several times if an edit of the schedule has [moved](crate::chain::Moves) this one.
    pub times: BTreeSet<WallTime>,
    pub runs: Vec<PastRun>,
    /// The time is on the job's schedule. Otherwise the runs may only happen to have been triggered in the same second.
    pub is_scheduled: bool,
}

impl SameTime {
    /// Returns the successful shards of the other runs that do the same work as `run`.
    fn successes_beside<'a>(&'a self, run: &'a PastRun) -> impl Iterator<Item = (&'a PastRun, &'a PastShard)> {
        let does_same_work = move |other: &&PastRun| {
            let is_by_hand = [run, *other].iter().any(|run| run.id.kind == RunKind::Manual) && other.param == run.param;
            other.id != run.id && (self.is_scheduled || is_by_hand)
        };
        self.runs.iter().filter(does_same_work).flat_map(|other| other.successes().map(move |shard| (other, shard)))
    }

    /// Returns the shards whose work is done, each with the run that did it. A shard that `run` failed counts only if a
    /// later run has done it.
    pub fn done<'a>(&'a self, run: &'a PastRun) -> BTreeMap<u32, (&'a PastRun, &'a PastShard)> {
        let own: BTreeMap<u32, Source> = run.shards.iter().map(|shard| (shard.shard, run.ordered(shard))).collect();
        let mut others: Vec<_> = (self.successes_beside(run))
            .filter(|(other, _)| other.shard_count == run.shard_count && !other.is_listed() && !run.is_listed())
            .filter(|(_, shard)| own.get(&shard.shard).is_none_or(|source| *source < shard.source))
            .collect();
        others.sort_by_key(|(_, shard)| shard.source);
        let all = others.into_iter().chain(run.successes().map(|shard| (run, shard)));
        all.map(|(run, shard)| (shard.shard, (run, shard))).collect()
    }

    /// Returns the newest success of each shard under this number of shards, except for the shards in `ordered`.
    pub fn done_except(&self, shard_count: u32, ordered: &[u32]) -> Vec<(&PastRun, &PastShard)> {
        let runs = self.runs.iter().filter(|run| run.shard_count == shard_count);
        let mut all: Vec<_> = runs.flat_map(|run| run.successes().map(move |shard| (run, shard))).collect();
        all.sort_by_key(|(_, shard)| shard.source);
        let mut newest: BTreeMap<u32, _> = all.into_iter().map(|(run, shard)| (shard.shard, (run, shard))).collect();
        ordered.iter().for_each(|shard| _ = newest.remove(shard));
        newest.into_values().collect()
    }

    /// Returns the later run that has done what `run` left undone.
    pub fn repairer(&self, run: &PastRun) -> Option<RunId> {
        if !run.state().is_final() || run.state() == State::Succeeded {
            return None;
        }
        let (done, ordered) = (self.done(run), run.shards.iter().map(|shard| run.ordered(shard)).max()?);
        let undone = run.shards.iter().filter(|shard| shard.state != State::Succeeded);
        let repairs: Option<Vec<_>> = undone.map(|shard| done.get(&shard.shard).copied()).collect();
        // With another number of shards, only a whole success does the same work.
        let whole = || {
            let mut later = self.successes_beside(run).filter(|(_, shard)| shard.shard == 0 && shard.source > ordered);
            // A later listing may have left out the very keys that failed.
            let has_keys = |other: &PastRun| {
                let keys: BTreeSet<_> = other.shards.iter().map(|shard| &shard.key).collect();
                let mut undone = run.shards.iter().filter(|shard| shard.state != State::Succeeded);
                !run.is_listed() || undone.all(|shard| keys.contains(&shard.key))
            };
            later.find(|(other, _)| other.successes().count() as u32 == other.shard_count && has_keys(other))
        };
        let last = repairs.and_then(|repairs| repairs.into_iter().max_by_key(|(_, shard)| shard.source));
        last.or_else(whole).map(|(other, _)| other.id)
    }

    /// Returns the newest run with which every shard's work is done or, if `wanted` is given, that run.
    pub fn whole_success(&self, wanted: Option<RunId>) -> Option<&PastRun> {
        let runs = self.runs.iter().filter(|run| wanted.is_none_or(|wanted| wanted == run.id));
        let whole = runs.filter(|run| self.done(run).len() as u32 == run.shard_count);
        whole.max_by_key(|run| (run.state() == State::Succeeded, run.shards.iter().map(|shard| shard.source).max()))
    }
}

impl PastRun {
    /// Returns when the shard was last ordered to run. A run that never started may have been given its outcome later.
    fn ordered(&self, shard: &PastShard) -> Source {
        if self.started_at.is_some() { shard.source } else { self.id.first_source() }
    }

    fn successes(&self) -> impl Iterator<Item = &PastShard> {
        self.shards.iter().filter(|shard| shard.state == State::Succeeded)
    }

    /// Returns what downstream jobs are told of a shard. `spec` is the definition that the run had.
    pub fn result(&self, shard: &PastShard, spec: &JobSpec) -> ShardResult {
        let host =
            shard.last_attempt.as_ref().filter(|_| spec.shard_count().is_none()).map(|attempt| &*attempt.executor);
        let param = self.param.as_deref().or(spec.param.as_deref()).unwrap_or_default();
        let shard_param = shard.key.as_deref().or(host).or(spec.shard_param(shard.shard)).unwrap_or_default();
        ShardResult::new(shard.shard, param, shard_param, shard.output.as_deref())
    }
}

/// Returns whether a plan that was made from `seen` may be out of date. Another server may have placed the same order
/// since.
pub(super) fn has_changed(seen: &Job, now: &Job) -> bool {
    let mark = |job: &Job| (job.control.uid, job.control.current.revision, job.control.last_order);
    mark(seen) != mark(now)
}
