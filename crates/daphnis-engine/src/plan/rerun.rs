//! Runs again the shards of a run that did not succeed.

use std::collections::BTreeMap;

use daphnis_model::{
    control::Resume,
    job::JobSpec,
    run::{RunId, State},
};

use super::{PastRun, PastShard, past::has_changed};
use crate::{
    Job, Refusal,
    edit::{Edit, Request, Runs},
};

pub struct Plan {
    seen: Job,
    run: RunId,
    request: Request,
}

/// Returns the shards of the run that a rerun of `named` would run. An empty list names all shards.
pub fn eligible<'a>(past: &'a PastRun, named: &'a [u32]) -> impl Iterator<Item = &'a PastShard> {
    let named = past.shards.iter().filter(|past| named.is_empty() || named.contains(&past.shard));
    named.filter(|past| past.state.is_final() && past.state != State::Succeeded)
}

/// `then` is the definition that the run had, if history still knows it. The rerun uses the current revision, so that
/// a fix made since the failure is in it.
pub fn plan(job: &Job, past: &PastRun, then: Option<&JobSpec>, named: &[u32]) -> Result<Plan, Refusal> {
    let (run, has_ended) = (past.id, past.state().is_final());
    // If two orders each finished a part of the run, neither would know that the whole run has succeeded.
    if job.control.has_dependants && !has_ended {
        return Err(Refusal::RunInProgress { run });
    } else if past.shard_count != job.control.current.roster.len()
        || then.is_some_and(|then| then.shards != job.spec.shards)
    {
        return Err(Refusal::ShardsChanged { job: job.name.clone(), run, revision: past.revision });
    } else if let Some(&shard) = named.iter().find(|shard| past.shards.iter().all(|past| past.shard != **shard)) {
        return Err(Refusal::RunHadNoShard { run, shard });
    }
    let resume = eligible(past, named).map(|shard| Ok((shard.shard, resume_point(job, run, shard)?)));
    let resume: BTreeMap<u32, Resume> = resume.collect::<Result<_, Refusal>>()?;
    if resume.is_empty() {
        return Err(Refusal::NothingToRerun { run, has_ended });
    }
    let succeeded = past.shards.iter().filter(|past| past.state == State::Succeeded).count();
    let (shards, partial) = (resume.keys().copied().collect(), succeeded + resume.len() < past.shard_count as usize);
    let request = Request { runs: Runs::Again { run, resume }, shards, partial, param: past.param.clone() };
    Ok(Plan { seen: job.clone(), run, request })
}

fn resume_point(job: &Job, run: RunId, past: &PastShard) -> Result<Resume, Refusal> {
    let host = job.control.current.roster.hosts().nth(past.shard as usize);
    if host.zip(past.last_attempt.as_ref()).is_some_and(|(host, attempt)| *host != attempt.executor) {
        return Err(Refusal::HostsChanged { job: job.name.clone(), run });
    }
    let stage = match &past.stage {
        None => 0,
        Some(name) => (job.spec.stages.iter().position(|stage| stage.name == *name))
            .ok_or_else(|| Refusal::StageRemoved { shard: past.shard, stage: name.clone() })?,
    };
    let attempts = past.last_attempt.as_ref().filter(|last| last.stage == past.stage).map_or(0, |last| last.number);
    Ok(Resume { stage: stage as u32, attempts, checkpoint: past.checkpoint.clone() })
}

impl Plan {
    pub fn place(&self, edit: &mut Edit) -> Result<RunId, Refusal> {
        // History can lag behind an earlier rerun of the same shards, but the control node does not.
        let triggers = edit.job().control.triggers.iter();
        let reruns = triggers.filter(|trigger| trigger.run == self.run && trigger.source() != self.run.first_source());
        let is_repeat = reruns.flat_map(|rerun| rerun.resume.keys()).any(|shard| self.request.shards.contains(shard));
        if is_repeat || has_changed(&self.seen, edit.job()) {
            return Err(Refusal::AlreadyBeingRerun { run: self.run });
        }
        edit.trigger(self.request.clone())
    }
}
