//! Runs again the shards of a run that did not succeed.

use std::collections::BTreeMap;

use daphnis_model::{
    cause::Reason,
    control::{Resume, Roster, Trigger},
    job::JobSpec,
    keys::{self, Entry, KeyCount, LISTING, NewList},
    limits::KEYS_PER_JOB,
    run::{RunId, RunKind, State},
    time::WallTime,
};

use super::{
    PastRun, PastShard,
    chain::Supplies,
    past::{SameTime, has_changed},
};
use crate::{
    Job, Refusal,
    chain::cycles,
    edit::{Edit, Request, Runs},
    snapshot::Snapshot,
};

pub struct Plan {
    seen: Job,
    run: RunId,
    request: Request,
    /// With the shards that have succeeded before, the rerun completes the run.
    pub completes: bool,
    /// These are the keys that run again. The caller has to store them.
    pub list: Option<NewList>,
}

/// Returns the shards of the run that a rerun of `named` would run. An empty list names all shards.
pub fn eligible<'a>(past: &'a PastRun, named: &'a [u32]) -> impl Iterator<Item = &'a PastShard> {
    let named = past.shards.iter().filter(|past| named.is_empty() || named.contains(&past.shard));
    named.filter(|past| past.state.is_final() && past.state != State::Succeeded)
}

/// `then` is the definition that the run had, if history still knows it. The rerun uses the current revision, so that
/// a fix made since the failure is in it.
pub fn plan(
    job: &Job,
    past: &PastRun,
    same_time: &SameTime,
    then: Option<&JobSpec>,
    named: &[u32],
    snapshot: &Snapshot,
) -> Result<Plan, Refusal> {
    let (run, has_ended) = (past.id, past.state().is_final());
    let is_waiting = cycles::waiting(job).iter().any(|(waiting, _)| *waiting == run);
    let roster = &job.control.current.roster;
    let has_other_shards = match (past.is_listed(), *roster == Roster::Listing) {
        (false, false) => past.shard_count != roster.len() || then.is_some_and(|then| then.shards != job.spec.shards),
        (was_listed, is_listed) => was_listed != is_listed,
    };
    let is_only_owed = run.kind == RunKind::Upstream && past.started_at.is_none() && (has_ended || is_waiting);
    // Two repairs of one time would both succeed, and each would start the jobs below.
    let rival = |trigger: &Trigger| {
        let has_time = |at: &WallTime| {
            (trigger.run.at..=trigger.last).contains(at)
                && trigger.times.as_ref().is_none_or(|times| times.next(*at - 1) == Some(*at))
        };
        let at = same_time.times.iter().copied().rfind(has_time)?;
        Some(trigger.run.at(at)).filter(|other| same_time.is_scheduled && *other != run)
    };
    if job.spec.service {
        return Err(Refusal::RerunOfService { job: job.name.clone() });
    } else if let Some(by) = same_time.repairer(past) {
        return Err(Refusal::AlreadyRepaired { run, by });
    } else if let Some(by) = job.control.triggers.iter().find_map(rival) {
        return Err(Refusal::BeingRepaired { run, by });
    } else if is_only_owed && named.is_empty() && (is_waiting || has_other_shards) {
        let again = Runs::Again { run, resume: BTreeMap::new() };
        let request = Request::whole(if has_other_shards { Runs::Upstream { scheduled_at: run.at } } else { again });
        return Ok(Plan { seen: job.clone(), run, request, completes: true, list: None });
    }
    // If two orders each finished a part of the run, neither would know that the whole run has succeeded.
    if job.control.has_dependants && !has_ended {
        return Err(Refusal::RunInProgress { run });
    } else if has_other_shards {
        return Err(Refusal::ShardsChanged { job: job.name.clone(), run, revision: past.revision });
    } else if let Some(&shard) = named.iter().find(|shard| past.shards.iter().all(|past| past.shard != **shard)) {
        return Err(Refusal::RunHadNoShard { run, shard });
    }
    let done = same_time.done(past);
    let undone = eligible(past, named).filter(|shard| !done.contains_key(&shard.shard));
    let resume = undone.map(|shard| Ok((shard.shard, resume_point(job, run, shard)?)));
    let mut resume: BTreeMap<u32, Resume> = resume.collect::<Result<_, Refusal>>()?;
    if resume.is_empty() {
        return Err(Refusal::NothingToRerun { run, has_ended });
    }
    let shards = resume.keys().copied().filter(|shard| *shard != LISTING).collect();
    let completes = done.len() + resume.len() == past.shard_count as usize;
    // A listing that did not succeed has stored no keys, so it runs again itself.
    let has_keys = past.is_listed() && !resume.contains_key(&LISTING);
    let list = has_keys.then(|| list_of(job, past, std::mem::take(&mut resume), snapshot)).transpose()?;
    let request = Request { shards, param: past.param.clone(), ..Request::whole(Runs::Again { run, resume }) };
    Ok(Plan { seen: job.clone(), run, request, completes, list })
}

fn list_of(
    job: &Job,
    past: &PastRun,
    mut resume: BTreeMap<u32, Resume>,
    snapshot: &Snapshot,
) -> Result<NewList, Refusal> {
    let entries: Vec<Entry> = (past.shards.iter())
        .filter_map(|shard| {
            Some(Entry { shard: shard.shard, resume: resume.remove(&shard.shard)?, key: shard.key.clone()? })
        })
        .collect();
    let (hashes, new) = (snapshot.unfinished_keys(), entries.len() as u32);
    let unfinished = (hashes.len() + snapshot.unqueued_keys(job)) as u32;
    if let Some(entry) = entries.iter().find(|entry| hashes.contains(&keys::hash(&entry.key))) {
        return Err(Refusal::KeyUnfinished { key: entry.key.clone() });
    } else if (new + unfinished) as usize > KEYS_PER_JOB {
        return Err(Refusal::InvalidList(Reason::TooManyKeys { new, unfinished }));
    }
    Ok(NewList::of_entries(entries, KeyCount { keys: past.result_count(), again: Some(new) }))
}

fn resume_point(job: &Job, run: RunId, past: &PastShard) -> Result<Resume, Refusal> {
    let host = job.control.current.roster.hosts().nth(past.shard as usize);
    if host.zip(past.last_attempt.as_ref()).is_some_and(|(host, attempt)| *host != attempt.executor) {
        return Err(Refusal::HostsChanged { job: job.name.clone(), run });
    }
    let stage = match past.stage.as_ref().filter(|_| past.shard != LISTING) {
        None => 0,
        Some(name) => (job.spec.stages.iter().position(|stage| stage.name == *name))
            .ok_or_else(|| Refusal::StageRemoved { shard: past.shard, stage: name.clone() })?,
    };
    let attempts = past.last_attempt.as_ref().filter(|last| last.stage == past.stage).map_or(0, |last| last.number);
    Ok(Resume { stage: stage as u32, attempts, checkpoint: past.checkpoint.clone(), output: past.output.clone() })
}

impl Plan {
    /// Returns the numbers of the keys that run again, if the run has keys.
    pub fn keys(&self) -> Option<Vec<u32>> {
        self.list.as_ref().map(|_| self.request.shards.clone())
    }

    /// Returns the shards that the rerun leaves out because they have succeeded, each with the run that did it.
    pub fn left_out<'a>(&self, past: &'a PastRun, same_time: &'a SameTime) -> Vec<(&'a PastRun, &'a PastShard)> {
        let is_whole = self.request.shards.is_empty();
        same_time.done(past).into_values().filter(|_| !is_whole).collect()
    }

    pub fn place(&self, edit: &mut Edit, supplies: &Supplies) -> Result<RunId, Refusal> {
        // History can lag behind an earlier rerun of the same shards, but the control node does not.
        let triggers = edit.job().control.triggers.iter();
        let mut reruns =
            triggers.filter(|trigger| trigger.run == self.run && trigger.source() != self.run.first_source());
        let is_named = |shard: &u32| self.request.shards.is_empty() || self.request.shards.contains(shard);
        if reruns.any(|rerun| rerun.only.as_ref().is_none_or(|only| only.iter().any(is_named))) {
            return Err(Refusal::AlreadyBeingRerun { run: self.run });
        } else if has_changed(&self.seen, edit.job()) {
            return Err(Refusal::ChangedMeanwhile { job: self.seen.name.clone() });
        }
        let run = edit.trigger(supplies.fill(self.request.clone(), self.run.at, self.run.at))?;
        cycles::supersede(edit, &supplies.cycles, |cycle| {
            cycle.recorded.filter(|(id, _)| *id == self.run).map(|_| run)
        });
        Ok(run)
    }
}
