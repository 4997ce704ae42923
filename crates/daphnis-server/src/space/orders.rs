//! Triggers and stops.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use daphnis_engine::{
    Job,
    edit::{Edit, Refusal, Request, Runs},
    reconcile::shards_left_by_stop,
};
use daphnis_model::{
    api::{Accepted, StopProgress, StopRequest, TriggerRequest},
    control::{IdempotentTrigger, Roster},
    encode,
    job::JobSpec,
    limits::IDEMPOTENCY_KEYS,
    name::{Name, Uid},
    record::Record,
    run::RunId,
    time::DAY,
};
use sha2::{Digest, Sha256};

use super::{NamespaceService, why::obstacle};
use crate::error::{Error, Result};

const HISTORY_WAIT: std::time::Duration = std::time::Duration::from_secs(2);
const NOTES: usize = 4;
const KEY_BYTES: usize = 256;

impl NamespaceService {
    pub async fn trigger(&self, name: &Name, request: &TriggerRequest) -> Result<Accepted> {
        if let Some(fault) = request.param.as_deref().and_then(JobSpec::param_fault) {
            return Err(Error::invalid(fault));
        }
        let keyed = request.idempotency_key.as_deref().map(|key| hash_request(key, request)).transpose()?;
        self.order(name, |edit| {
            let (control, now) = (&mut edit.job.control, self.now());
            let is_fresh = |earlier: &IdempotentTrigger| now - earlier.run.at < DAY;
            match control
                .keyed
                .iter()
                .find(|earlier| is_fresh(earlier) && Some(earlier.key) == keyed.map(|(key, _)| key))
            {
                Some(earlier) if keyed == Some((earlier.key, earlier.request)) => return Ok(earlier.run),
                Some(_) => {
                    return Err(Error::conflict("this idempotency key was used for another parameter or other shards"));
                }
                None if !control.current.enabled && !request.force => {
                    return Err(Error::conflict(format!(
                        "job `{name}` is disabled; enable it, or trigger it with --force"
                    )));
                }
                None => control.keyed.retain(is_fresh),
            }
            let (shards, param) = (request.shards.clone(), request.param.clone());
            let run = edit.trigger(Request { runs: Runs::Manual, shards, partial: true, param })?;
            let remembered = &mut edit.job.control.keyed;
            remembered.extend(keyed.map(|(key, request)| IdempotentTrigger { key, request, run }));
            remembered.drain(..remembered.len().saturating_sub(IDEMPOTENCY_KEYS));
            Ok(run)
        })
        .await
        .map(|accepted| Accepted { shards: accepted.shards.or_else(|| sorted(&request.shards)), ..accepted })
    }

    /// `place` adds the orders, and returns the run that the answer is about.
    pub(super) async fn order(&self, name: &Name, place: impl Fn(&mut Edit) -> Result<RunId>) -> Result<Accepted> {
        let change = |edit: &mut Edit| Ok((place(edit)?, edit.job.clone(), edit.events().to_vec()));
        let (run, job, events) = match self.edit(name, change).await {
            // The queue may be full only of orders that have finished.
            Err(error) if error.status == StatusCode::TOO_MANY_REQUESTS => {
                self.reconcile(name).await?;
                self.edit(name, change).await?
            }
            result => result?,
        };
        // So that nobody who asks next sees a rerun's old outcome. The journal brings the same, only later.
        _ = tokio::time::timeout(HISTORY_WAIT, self.history.ingest(self.name(), &events, &|_, _| false)).await;
        let trigger = job.control.triggers.iter().rfind(|trigger| trigger.run == run);
        let shards = trigger.and_then(|trigger| trigger.only.clone());
        Ok(Accepted { job: name.clone(), run, shards, notes: self.placement_notes(&job).await })
    }

    pub async fn force_stop(&self, name: &Name, request: &StopRequest) -> Result<StopProgress> {
        let before = self.job(name).await?;
        let count = before.control.rosters().map(Roster::len).max().unwrap_or_default();
        if let Some(&shard) = request.shards.iter().find(|shard| **shard >= count) {
            return Err(Refusal::NoSuchShard { shard, count }.into());
        }
        let mut trial = Edit::of(&before, self.now());
        let order = trial.stop(request.run, request.shards.clone());
        let reached = shards_left_by_stop(&trial.job, order, &self.snapshot(&before).await?);
        if let Some(run) = request.run.filter(|_| reached == 0) {
            self.past_run(&before, run).await?;
        }
        let order = self.edit(name, |edit| Ok(edit.stop(request.run, request.shards.clone()))).await?;
        Ok(StopProgress { reached: Some(reached), ..self.stop_progress(name, order).await? })
    }

    pub async fn stop_progress(&self, name: &Name, stop: u64) -> Result<StopProgress> {
        let mut progress = StopProgress { job: name.clone(), stop, reached: None, remaining: 0, notes: Vec::new() };
        if let Some(job) = self.find_job(name).await? {
            let snapshot = self.snapshot(&job).await?;
            progress.remaining = shards_left_by_stop(&job, stop, &snapshot);
            if progress.remaining > 0 {
                progress.notes =
                    self.notes(&job, &Vec::from_iter(snapshot.records.into_iter().map(|(record, _)| record))).await;
            }
        }
        Ok(progress)
    }

    /// What keeps the job's shards from starting or from stopping.
    pub(super) async fn notes(&self, job: &Job, records: &[Record]) -> Vec<String> {
        let (mut notes, fleet) = (self.placement_notes(job).await, self.recent_fleet().await.ok());
        let obstacles: BTreeSet<_> =
            records.iter().filter_map(|record| obstacle(record.attempt()?, fleet.as_ref()?)).collect();
        notes.extend(obstacles.into_iter().take(NOTES).map(|(obstacle, step)| format!("{obstacle}; {step}")));
        notes
    }

    /// Why the job's shards have no executor, if they have none. Advice only, so it never fails a request.
    pub(super) async fn placement_notes(&self, job: &Job) -> Vec<String> {
        let reason = self.fleet().await.ok().and_then(|fleet| fleet.why_none_is_eligible(&job.spec.placement));
        reason.map(|reason| format!("no executor can run it now ({reason})")).into_iter().collect()
    }
}

/// `None` for all.
fn sorted(shards: &[u32]) -> Option<Vec<u32>> {
    Some(Vec::from_iter(BTreeSet::from_iter(shards.iter().copied()))).filter(|only| !only.is_empty())
}

fn hash_request(key: &str, request: &TriggerRequest) -> Result<(Uid, u32)> {
    if !(1..=KEY_BYTES).contains(&key.len()) {
        return Err(Error::invalid(format!("an idempotency key has from 1 byte to the limit of {KEY_BYTES}")));
    }
    let hash = |bytes: &[u8]| Sha256::digest(bytes).iter().fold(0, |hash: u128, byte| hash << 8 | u128::from(*byte));
    Ok((Uid(hash(key.as_bytes())), hash(&encode(&(&request.param, sorted(&request.shards)))) as u32))
}
