//! Runs a job by hand.

use std::collections::BTreeSet;

use daphnis_model::{
    api::TriggerRequest,
    control::IdempotentTrigger,
    encode,
    job::JobSpec,
    limits::{IDEMPOTENCY_KEY_BYTES, IDEMPOTENCY_KEYS},
    name::Uid,
    run::RunId,
    time::DAY,
};
use sha2::{Digest, Sha256};

use crate::{
    Refusal,
    edit::{Edit, Request, Runs},
};

/// Returns the new run or, if the request repeats an idempotency key, the run that the first request started.
pub fn place(edit: &mut Edit, request: &TriggerRequest) -> Result<RunId, Refusal> {
    if let Some(problem) = request.param.as_deref().and_then(JobSpec::param_fault) {
        return Err(Refusal::InvalidParam { problem });
    }
    let hashes = request.idempotency_key.as_deref().map(|key| hash_request(key, request)).transpose()?;
    let (job, now) = (edit.job(), edit.now());
    let is_fresh = |earlier: &IdempotentTrigger| now - earlier.run.at < DAY;
    if let Some((key, asked)) = hashes
        && let Some(earlier) = job.control.keyed.iter().find(|earlier| is_fresh(earlier) && earlier.key == key)
    {
        return if earlier.request == asked { Ok(earlier.run) } else { Err(Refusal::IdempotencyKeyReused) };
    } else if !job.control.current.enabled && !request.force {
        return Err(Refusal::Disabled { job: job.name.clone() });
    }
    edit.control_mut().keyed.retain(is_fresh);
    let (shards, param) = (request.shards.clone(), request.param.clone());
    let run = edit.trigger(Request { runs: Runs::Manual, shards, partial: true, param })?;
    let remembered = &mut edit.control_mut().keyed;
    remembered.extend(hashes.map(|(key, request)| IdempotentTrigger { key, request, run }));
    remembered.drain(..remembered.len().saturating_sub(IDEMPOTENCY_KEYS));
    Ok(run)
}

/// Returns the shards that the request names, in order and once each, or `None` if it is for all.
pub fn named_shards(request: &TriggerRequest) -> Option<Vec<u32>> {
    Some(Vec::from_iter(BTreeSet::from_iter(request.shards.iter().copied()))).filter(|only| !only.is_empty())
}

/// Returns the hashes of the key and of what was asked for. Both are stored, so they must stay as they are.
fn hash_request(key: &str, request: &TriggerRequest) -> Result<(Uid, u32), Refusal> {
    if !(1..=IDEMPOTENCY_KEY_BYTES).contains(&key.len()) {
        return Err(Refusal::InvalidIdempotencyKey);
    }
    let hash = |bytes: &[u8]| Sha256::digest(bytes).iter().fold(0, |hash: u128, byte| hash << 8 | u128::from(*byte));
    Ok((Uid(hash(key.as_bytes())), hash(&encode(&(&request.param, named_shards(request)))) as u32))
}
