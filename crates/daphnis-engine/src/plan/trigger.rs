//! Runs a job by hand.

use std::collections::BTreeSet;

use daphnis_model::{
    api::TriggerRequest,
    control::{IdempotentTrigger, Roster},
    encode,
    job::JobSpec,
    keys::NewList,
    limits::{IDEMPOTENCY_KEY_BYTES, IDEMPOTENCY_KEYS},
    name::{Name, Uid},
    run::RunId,
    time::{DAY, SECOND, WallTime, parse_date, parse_instant},
};
use sha2::{Digest, Sha256};

use super::{
    chain::{Reach, Supplies},
    past::{PastRun, PastShard, SameTime},
    shard_names,
};
use crate::{
    Job, Refusal,
    chain::{Days, Graph, cycles},
    edit::{Edit, Request, Runs},
    service,
    snapshot::Snapshot,
};

/// Returns the scheduled time that a user means with `text`. A bare date means that day's fire.
pub fn scheduled_time(graph: &Graph, job: &Name, text: &str, force: bool, now: WallTime) -> Result<WallTime, Refusal> {
    let zone = graph.zone(job);
    let time = match parse_date(text).filter(|_| !graph.timetable(job, Days::All).is_empty()) {
        None => parse_instant(text, &zone).map_err(|problem| Refusal::InvalidTime { problem })?.floor(SECOND),
        Some(date) => {
            let first_two = |days| -> Vec<WallTime> {
                graph.timetable(job, days).between(zone.start_of(date), zone.end_of(date)).take(2).collect()
            };
            match (&first_two(Days::OfCalendars)[..], &first_two(Days::All)[..], force) {
                ([only], ..) | ([], [only], true) => *only,
                ([first, ..], ..) | ([], [first, ..], true) => {
                    return Err(Refusal::SeveralFiresOnDate { date, first: zone.show(*first) });
                }
                ([], any_day, _) => {
                    return Err(Refusal::NoFireOnDate { date, is_outside_calendar: !any_day.is_empty() });
                }
            }
        }
    };
    // The fire itself would still come, and would do the same work again.
    if time > now { Err(Refusal::TriggerInFuture { at: zone.show(time) }) } else { Ok(time) }
}

fn is_fresh(earlier: &IdempotentTrigger, now: WallTime) -> bool {
    now - earlier.accepted_at.unwrap_or(earlier.run.at) < DAY
}

/// Refuses a request that is not valid. If the request repeats an idempotency key, this returns the run that the first
/// request started.
pub fn check(job: &Job, request: &TriggerRequest, now: WallTime) -> Result<Option<RunId>, Refusal> {
    if let Some(problem) = request.param.as_deref().and_then(JobSpec::param_fault) {
        return Err(Refusal::InvalidParam { problem });
    }
    if let Some((key, asked)) = hash_request(request)?
        && let Some(earlier) = job.control.keyed.iter().find(|earlier| is_fresh(earlier, now) && earlier.key == key)
    {
        return if earlier.request == asked { Ok(Some(earlier.run)) } else { Err(Refusal::IdempotencyKeyReused) };
    }
    if job.control.current.enabled || request.force {
        Ok(None)
    } else {
        Err(Refusal::Disabled { job: job.name.clone() })
    }
}

/// Returns the keys that the request gives in place of a listing, without those that are unfinished.
pub fn given_list(job: &Job, request: &TriggerRequest, snapshot: &Snapshot) -> Result<Option<NewList>, Refusal> {
    let named: Vec<String> = request.shards.iter().map(ToString::to_string).collect();
    let keys = match (&request.shards_from, job.control.current.roster == Roster::Listing) {
        (Some(_), false) => return Err(Refusal::HasNoKeys { job: job.name.clone() }),
        (Some(_), true) if !named.is_empty() => return Err(Refusal::KeysGivenTwice),
        (Some(keys), true) => keys,
        (None, true) if !named.is_empty() => &named,
        (None, _) => return Ok(None),
    };
    let list = NewList::of_keys(keys, &snapshot.unfinished_keys(), snapshot.unqueued_keys(job));
    list.map(Some).map_err(Refusal::InvalidList)
}

/// Returns the shards to run. An empty list means all, and for a job with keys it is always empty.
pub fn shards(job: &Job, request: &TriggerRequest, snapshot: &Snapshot) -> Result<Vec<u32>, Refusal> {
    let (named, mut stopped) = (named_shards(job, request)?, service::stopped_shards(job, snapshot));
    if !job.spec.service || named.iter().any(|shard| *shard >= job.control.current.roster.len()) {
        return Ok(named);
    }
    stopped.retain(|shard| named.is_empty() || named.contains(shard));
    if stopped.is_empty() { Err(Refusal::ServiceRunning { job: job.name.clone() }) } else { Ok(stopped) }
}

/// Returns the run, which has the time `at`. It is an earlier one if the request repeats an idempotency key.
pub fn place(
    edit: &mut Edit,
    request: &TriggerRequest,
    at: WallTime,
    shards: &[u32],
    supplies: &Supplies,
) -> Result<RunId, Refusal> {
    let now = edit.now();
    if let Some(earlier) = check(edit.job(), request, now)? {
        return Ok(earlier);
    }
    edit.control_mut().keyed.retain(|earlier| is_fresh(earlier, now));
    let whole = supplies.fill(Request::whole(Runs::Manual { scheduled_at: at }), at, at);
    let run = edit.trigger(Request { shards: shards.into(), param: request.param.clone(), ..whole })?;
    if request.at.is_some() && !is_partial(edit.job(), request) {
        cycles::supersede(edit, &supplies.cycles, |cycle| (supplies.present(cycle.at) == at).then_some(run));
    }
    let (remembered, accepted_at) = (&mut edit.control_mut().keyed, request.at.as_ref().map(|_| now));
    remembered.extend(hash_request(request)?.map(|(key, request)| IdempotentTrigger {
        key,
        request,
        run,
        accepted_at,
    }));
    remembered.drain(..remembered.len().saturating_sub(IDEMPOTENCY_KEYS));
    Ok(run)
}

/// Returns what a trigger with `at` means for the jobs below, and the shards that it leaves out because they have
/// succeeded. A trigger of some shards starts the jobs below only if it does all that is left to do.
pub fn reach_at<'a>(
    job: &Job,
    request: &TriggerRequest,
    same_time: &'a SameTime,
) -> (Reach, Vec<(&'a PastRun, &'a PastShard)>) {
    let (count, has_succeeded) = (job.control.current.roster.len(), same_time.whole_success(None).is_some());
    if !is_partial(job, request) {
        return (if has_succeeded { Reach::Repeat } else { Reach::Repair }, Vec::new());
    }
    let named = named_shards(job, request).unwrap_or_default();
    let done = same_time.done_except(count, &named);
    let completes = !named.is_empty() && done.len() + named.len() == count as usize;
    if completes && !has_succeeded { (Reach::Repair, done) } else { (Reach::NoDownstream, Vec::new()) }
}

/// Returns whether the request leaves out some of the job's shards.
pub fn is_partial(job: &Job, request: &TriggerRequest) -> bool {
    !request.shards.is_empty()
        && named_shards(job, request).map_or(0, |shards| shards.len()) < job.control.current.roster.len() as usize
}

/// Returns the numbers of the shards that the request names, in order and once each. Keys have none yet.
pub fn named_shards(job: &Job, request: &TriggerRequest) -> Result<Vec<u32>, Refusal> {
    if job.control.current.roster == Roster::Listing {
        Ok(Vec::new())
    } else {
        shard_names::in_job(job, &request.shards)
    }
}

/// Returns the hashes of the key and of what was asked for. Both are stored, so they must stay as they are.
fn hash_request(request: &TriggerRequest) -> Result<Option<(Uid, u32)>, Refusal> {
    let Some(key) = &request.idempotency_key else { return Ok(None) };
    if !(1..=IDEMPOTENCY_KEY_BYTES).contains(&key.len()) {
        return Err(Refusal::InvalidIdempotencyKey);
    }
    let hash = |bytes: &[u8]| Sha256::digest(bytes).iter().fold(0, |hash: u128, byte| hash << 8 | u128::from(*byte));
    let shards = Some(BTreeSet::from_iter(&request.shards)).filter(|shards| !shards.is_empty());
    let mut asked = encode(&(&request.param, shards));
    asked.extend(request.shards_from.iter().flat_map(encode));
    if request.at.is_some() || request.no_downstream {
        asked.extend(encode(&(&request.at, request.no_downstream)));
    }
    Ok(Some((Uid(hash(key.as_bytes())), hash(&asked) as u32)))
}
