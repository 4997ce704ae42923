//! Which shards of a service are up, and how an edit reaches them.
//!
//! An edit adds a trigger with a [`Rollout`]. The leader releases its shards one by one, each once the earlier ones have
//! stayed up. A shard that is released ends its earlier run, and starts the new one.

use std::collections::BTreeMap;

use daphnis_model::{
    control::{Rollout, Stop, Trigger},
    job::JobSpec,
    record::{Record, Waiting, Work},
    run::{RunId, Source},
    time::{MINUTE, Millis, SECOND, WallTime},
};

use crate::{Job, backlog::Backlog, edit::Edit, shard, snapshot::Snapshot};

/// After an attempt that has lasted this long, the wait before a restart is the shortest again.
pub const STABLE: Millis = MINUTE;
/// This many restarts in a row are a crash loop.
pub const CRASH_LOOP: u32 = 3;
/// A rollout goes on once the first attempt of the new revision has lasted this long.
const TRIAL: Millis = 10 * SECOND;

fn runs_service(job: &Job, runs: &Waiting) -> bool {
    job.origin(runs.first, runs.source).spec.service
}

/// Returns whether the shard has a run of a service that no stop covers. With `before`, only earlier orders count.
pub fn is_up(backlog: Backlog<'_>, before: Option<Source>) -> bool {
    let is_earlier = |runs: &Waiting| before.is_none_or(|before| runs.source < before);
    backlog
        .runs()
        .any(|runs| is_earlier(&runs) && runs_service(backlog.job, &runs) && !shard::is_covered(backlog, &runs))
}

/// Returns nothing for a job that is not a service.
pub fn stopped_shards(job: &Job, snapshot: &Snapshot) -> Vec<u32> {
    let count = if job.spec.service { job.control.current.roster.len() } else { 0 };
    let shards = snapshot.backlogs(job).take(count as usize);
    shards.filter(|backlog| !is_up(*backlog, None)).map(|backlog| backlog.record_index).collect()
}

/// Returns the shards that each run of a service has now. It returns nothing for another job.
pub fn shards_by_run(job: &Job, snapshot: &Snapshot) -> BTreeMap<RunId, Vec<u32>> {
    let mut runs: BTreeMap<RunId, Vec<u32>> = BTreeMap::new();
    for (shard, (record, _)) in snapshot.all().filter(|_| job.spec.service) {
        record.work.iter().for_each(|work| runs.entry(work.run).or_default().push(shard));
    }
    runs
}

/// Returns whether some shard that has crashed, or has been given a fix, has not stayed up since.
pub fn is_crashing(job: &Job, snapshot: &Snapshot, now: WallTime) -> bool {
    let works = snapshot.backlogs(job).filter_map(|backlog| backlog.record.work.as_ref());
    works.into_iter().any(|work| !has_proved_itself(work, now))
}

/// Returns whether some shard may be up, as far as the control node shows.
pub(crate) fn may_be_up(job: &Job) -> bool {
    let is_whole = |stop: &&Stop| stop.run.is_none() && stop.only.is_none();
    let stopped_before = job.control.stops.iter().filter(is_whole).map(|stop| stop.order).max();
    job.control
        .triggers
        .iter()
        .any(|trigger| job.revision(trigger.revision).service && Some(trigger.order) > stopped_before)
}

/// Returns whether an edit from `old` to `new` changes anything for a running attempt.
pub(crate) fn needs_restart(old: &JobSpec, new: &JobSpec) -> bool {
    let (description, labels, alerts) = (new.description.clone(), new.labels.clone(), new.alerts.clone());
    JobSpec { description, labels, alerts, ..old.clone() } != *new
}

/// Returns how a new run of the service has to take the place of the earlier ones.
pub(crate) fn rollout(job: &Job, is_edit: bool) -> Option<Rollout> {
    let mut earlier = job.control.triggers.iter().map(|trigger| job.revision(trigger.revision));
    let is_resharding = earlier.any(|spec| spec.service && spec.shards != job.spec.shards);
    (job.spec.service && (is_edit || is_resharding))
        .then_some(Rollout { released: u32::from(!is_resharding), is_resharding })
}

/// Returns whether a later run of the service has taken the place of this one, on the record's shard.
pub(crate) fn is_replaced(job: &Job, record_index: u32, source: Source) -> bool {
    let replaces = |trigger: &Trigger| {
        let is_reached = |rollout: Rollout| rollout.is_resharding || record_index < rollout.released;
        trigger.source() > source && trigger.rollout.is_some_and(is_reached)
    };
    job.control.triggers.iter().any(replaces)
        && job.control.trigger(source).is_some_and(|trigger| job.revision(trigger.revision).service)
}

/// Returns the newest rollout, if some of its shards are not released yet.
pub fn unfinished_rollout(job: &Job) -> Option<(&Trigger, Rollout)> {
    let (trigger, rollout) = job.control.triggers.iter().rev().find_map(|trigger| Some((trigger, trigger.rollout?)))?;
    (rollout.released < trigger.roster.len()).then_some((trigger, rollout))
}

/// Returns the first shard that keeps the rollout from going on, and whether it has crashed or been stopped.
pub fn awaited_shard(job: &Job, snapshot: &Snapshot, now: WallTime) -> Option<(u32, bool)> {
    let (trigger, rollout) = unfinished_rollout(job)?;
    snapshot.backlogs(job).find_map(|backlog| {
        let work = backlog.record.work.as_ref().filter(|work| work.source >= trigger.source());
        let is_awaited = match work {
            _ if rollout.is_resharding => {
                backlog.runs().any(|runs| runs.source < trigger.source() && runs_service(job, &runs))
            }
            _ if backlog.record_index >= rollout.released => false,
            Some(work) => !has_proved_itself(work, now),
            None => {
                is_called_off(backlog.record, trigger) || backlog.runs().any(|runs| runs.source == trigger.source())
            }
        };
        let has_halted = work.is_some_and(|work| work.retries > 0) || is_called_off(backlog.record, trigger);
        is_awaited.then_some((backlog.record_index, has_halted))
    })
}

/// Returns whether the shard had the rollout's revision, and has been stopped. People stop a shard that misbehaves, so
/// that must not let the revision reach the next one.
fn is_called_off(record: &Record, rollout: &Trigger) -> bool {
    record.work.is_none() && record.ended_service >= Some(rollout.source())
}

fn has_proved_itself(work: &Work, now: WallTime) -> bool {
    let needed = if work.retries == 0 { TRIAL } else { STABLE };
    match &work.attempt {
        Some(attempt) => !attempt.stopping && now - attempt.started_at >= needed,
        // A standby that waits for the seat of another shard cannot start before that shard is restarted too.
        None => work.retries == 0 && work.awaited_seat().is_some(),
    }
}

/// Releases the next shard of a rollout or, when `shards` has changed, all of them.
pub(crate) fn release(edit: &mut Edit, job: &Job, snapshot: &Snapshot) {
    let Some((trigger, rollout)) = unfinished_rollout(job) else { return };
    if awaited_shard(job, snapshot, edit.now()).is_none() {
        let released = if rollout.is_resharding { trigger.roster.len() } else { rollout.released + 1 };
        for same in edit.control_mut().triggers.iter_mut().filter(|other| other.order == trigger.order) {
            same.rollout = Some(Rollout { released, ..rollout });
        }
    }
}
