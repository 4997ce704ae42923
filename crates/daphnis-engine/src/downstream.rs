//! Starts jobs when the jobs that they come `after` have succeeded.

use daphnis_model::{
    control::Success,
    journal::{Receipt, RunFacts, Tally, What},
    name::Name,
    run::{RunId, RunKind, State},
    time::{Millis, WallTime},
};

use crate::edit::{Edit, Request, Runs};

/// A run whose receipts never all arrive, as when one shard missed a long stretch, falls off the end.
const KEPT_TALLIES: usize = 4096;

/// Counts one receipt of `upstream`, and passes on to its dependants what that settles.
pub fn count(upstream: &Name, receipt: &Receipt, tallies: &mut Vec<Tally>, dependants: &mut [Edit], now: WallTime) {
    let known = tallies.iter().position(|tally| (tally.run, tally.order) == (receipt.run, receipt.order));
    let mut tally = match known {
        Some(index) => tallies.remove(index),
        None => Tally { run: receipt.run, order: receipt.order, seen: 0, succeeded: 0 },
    };
    tally.seen += 1;
    tally.succeeded += u32::from(receipt.state == State::Succeeded);
    // Backfills of several upstream jobs go at their own pace, and would pair up runs of different times.
    let is_concerned = |dependant: &&mut Edit| {
        let is_fan_in = dependant.job.spec.after.as_ref().is_some_and(|after| !after.any && after.jobs.len() > 1);
        dependant.job.control.current.enabled && !(is_fan_in && receipt.run.kind == RunKind::Backfill)
    };
    for dependant in dependants.iter_mut().filter(is_concerned) {
        let successes = &mut dependant.job.control.upstream;
        if tally.succeeded == receipt.participants {
            successes.insert(upstream.clone(), Success { scheduled_at: receipt.run.at, seen_at: now });
            start_if_ready(dependant);
        } else if !matches!(receipt.state, State::Succeeded | State::Skipped) {
            // An older success no longer stands for the upstream job.
            successes.retain(|name, success| name != upstream || success.scheduled_at > receipt.run.at);
        }
    }
    if tally.seen < receipt.participants {
        tallies.drain(..tallies.len().saturating_sub(KEPT_TALLIES - 1));
        tallies.push(tally);
    }
}

/// When the wait for the other upstream jobs runs out.
pub fn deadline(job: &crate::Job) -> Option<WallTime> {
    let first = job.control.upstream.values().map(|success| success.seen_at).min()?;
    Some(first + job.spec.after.as_ref()?.within?.0)
}

/// Records the run as missed if its deadline has passed.
pub fn expire(edit: &mut Edit, now: WallTime) {
    let Some(after) = edit.job.spec.after.as_ref().filter(|_| deadline(&edit.job).is_some_and(|at| at <= now)) else {
        return;
    };
    let absent = after.jobs.iter().filter(|name| !edit.job.control.upstream.contains_key(*name));
    let absent = absent.map(|name| &**name).collect::<Vec<_>>().join(", ");
    let cause = format!("{absent} did not succeed within {}", after.within.unwrap_or_default());
    miss(edit, cause);
}

fn latest_time(edit: &Edit) -> WallTime {
    edit.job.control.upstream.values().map(|success| success.scheduled_at).max().unwrap_or_default()
}

fn start_if_ready(edit: &mut Edit) {
    let Some(after) = &edit.job.spec.after else { return };
    if (after.any || after.jobs.iter().all(|name| edit.job.control.upstream.contains_key(name)))
        && let Err(refusal) = edit.trigger(Request::whole(Runs::Upstream { scheduled_at: latest_time(edit) }))
    {
        miss(edit, refusal.to_string());
    }
}

fn miss(edit: &mut Edit, cause: String) {
    let scheduled_at = latest_time(edit);
    let control = &mut edit.job.control;
    control.upstream.clear();
    control.last_order += 1;
    let run = RunFacts {
        id: RunId::new(RunKind::Upstream, scheduled_at, control.last_order),
        revision: control.current.revision,
        shards: control.current.roster.len().max(1),
        order: control.last_order,
        participants: None,
    };
    edit.note(What::Accepted { run, only: None, param: None, refused: Some(cause) });
}
