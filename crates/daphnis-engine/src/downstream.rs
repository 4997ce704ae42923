//! Starts jobs when the jobs that they come `after` have succeeded.

use daphnis_model::{
    cause::Reason,
    control::Success,
    journal::{Receipt, RunFacts, Tally, What},
    name::Name,
    run::{RunId, RunKind, Source, State},
    time::WallTime,
};

use crate::{
    Refusal,
    edit::{Edit, Request, Runs},
};

/// The oldest tallies are dropped beyond this number. Some runs never get all their receipts, for example when one
/// shard missed a long stretch of fires.
const KEPT_TALLIES: usize = 4096;

/// Counts one receipt of `upstream`. If that decides the outcome of the run, the dependants are updated.
pub fn count(upstream: &Name, receipt: &Receipt, tallies: &mut Vec<Tally>, dependants: &mut [Edit], now: WallTime) {
    let known = tallies.iter().position(|tally| (tally.run, tally.source) == (receipt.run, receipt.source));
    let mut tally = match known {
        Some(index) => tallies.remove(index),
        None => Tally { run: receipt.run, source: receipt.source, seen: 0, succeeded: 0 },
    };
    tally.seen += 1;
    tally.succeeded += u32::from(receipt.state == State::Succeeded);
    // Backfills of several upstream jobs go at their own pace, and would pair up runs of different times.
    let is_concerned = |dependant: &&mut Edit| {
        let is_fan_in = dependant.job().spec.after.as_ref().is_some_and(|after| !after.any && after.jobs.len() > 1);
        dependant.job().control.current.enabled && !(is_fan_in && receipt.run.kind == RunKind::Backfill)
    };
    for dependant in dependants.iter_mut().filter(is_concerned) {
        let successes = &mut dependant.control_mut().upstream;
        if tally.succeeded == receipt.participants {
            successes.insert(upstream.clone(), Success { scheduled_at: receipt.run.at, seen_at: now });
            start_if_ready(dependant);
        } else if !matches!(receipt.state, State::Succeeded | State::Skipped) {
            // An older success of the upstream job no longer counts.
            successes.retain(|name, success| name != upstream || success.scheduled_at > receipt.run.at);
        }
    }
    if tally.seen < receipt.participants {
        tallies.drain(..tallies.len().saturating_sub(KEPT_TALLIES - 1));
        tallies.push(tally);
    }
}

/// Returns the time at which the job stops waiting for its other upstream jobs.
pub fn deadline(job: &crate::Job) -> Option<WallTime> {
    let first = job.control.upstream.values().map(|success| success.seen_at).min()?;
    Some(first + job.spec.after.as_ref()?.within?.0)
}

/// Records the run as missed if its deadline has passed.
pub fn expire(edit: &mut Edit, now: WallTime) {
    let Some(after) = edit.job().spec.after.as_ref().filter(|_| deadline(edit.job()).is_some_and(|at| at <= now))
    else {
        return;
    };
    let absent = after.jobs.iter().filter(|name| !edit.job().control.upstream.contains_key(*name));
    let reason = Reason::UpstreamLate { jobs: absent.cloned().collect(), within: after.within.unwrap_or_default() };
    miss(edit, reason);
}

fn latest_time(edit: &Edit) -> WallTime {
    edit.job().control.upstream.values().map(|success| success.scheduled_at).max().unwrap_or_default()
}

fn start_if_ready(edit: &mut Edit) {
    let Some(after) = &edit.job().spec.after else { return };
    if (after.any || after.jobs.iter().all(|name| edit.job().control.upstream.contains_key(name)))
        && let Err(refusal) = edit.trigger(Request::whole(Runs::Upstream { scheduled_at: latest_time(edit) }))
    {
        let reason = match refusal {
            Refusal::TooManyOrders => Reason::TooManyOrders,
            Refusal::OrdersTooLarge => Reason::OrdersTooLarge,
            _ => Reason::NoShards,
        };
        miss(edit, reason);
    }
}

fn miss(edit: &mut Edit, reason: Reason) {
    let scheduled_at = latest_time(edit);
    let control = edit.control_mut();
    control.upstream.clear();
    control.last_order += 1;
    let run = RunFacts {
        id: RunId::new(RunKind::Upstream, scheduled_at, control.last_order),
        revision: control.current.revision,
        shards: control.current.roster.len().max(1),
        source: Source::Trigger(control.last_order),
        participants: None,
    };
    edit.note(What::Accepted { run, only: None, param: None, refused: Some(reason.into()) });
}
