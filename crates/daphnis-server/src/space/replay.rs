//! Running the past again: rerun and backfill.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_engine::{
    Job,
    edit::{Edit, Request, Runs},
};
use daphnis_model::{
    api::{Accepted, Backfill, BackfillRequest, BackfillStretch, RerunRequest},
    control::Resume,
    limits::{BACKFILL_FIRES, WAITING_TRIGGERS},
    name::Name,
    run::{RunId, RunKind, State},
    time::{Millis, WallTime, parse_instant, timestamp, to_the_second},
};

use super::NamespaceService;
use crate::error::{Error, Result};

impl NamespaceService {
    /// Runs the current revision, so that a fix made since the failure is in it.
    pub async fn rerun(&self, name: &Name, request: &RerunRequest) -> Result<Accepted> {
        // With the lock, a second rerun finds the first one's shards queued rather than running them twice.
        let _graph = self.graph.lock().await;
        self.reconcile(name).await?;
        let job = self.job(name).await?;
        let run = request.run;
        self.require_history().await?;
        let past = self.past_run(&job, run).await?;
        // Of two orders that finish a run between them, neither would know that the whole has succeeded.
        if job.control.has_dependants && !past.summary.state.is_final() {
            return Err(Error::conflict(format!(
                "run {run} is still in progress, and other jobs come after it; rerun it once it has ended"
            )));
        }
        let revisions = self.history.revisions(self.name(), job.control.uid).await?;
        let then = revisions.iter().find(|revision| revision.number == past.summary.revision);
        if past.shard_count != job.control.current.roster.len()
            || then.is_some_and(|then| then.spec.shards != job.spec.shards)
        {
            return Err(Error::conflict(format!(
                "the shards of `{name}` have changed since run {run}; roll back to revision {}, or trigger a new run",
                past.summary.revision
            )));
        }
        if let Some(shard) = request.shards.iter().find(|shard| past.shards.iter().all(|past| past.shard != **shard)) {
            return Err(Error::invalid(format!("run {run} had no shard {shard}")));
        }
        let named = past.shards.iter().filter(|past| request.shards.is_empty() || request.shards.contains(&past.shard));
        let again: Vec<_> = named.filter(|past| past.state.is_final() && past.state != State::Succeeded).collect();
        if again.is_empty() {
            let state =
                if past.summary.state.is_final() { "has succeeded" } else { "has succeeded or is still in progress" };
            return Err(Error::conflict(format!("there is nothing to rerun: every such shard of run {run} {state}")));
        }

        let last_attempts: BTreeMap<u32, _> = past.attempts.iter().map(|attempt| (attempt.shard, attempt)).collect();
        let mut resume = BTreeMap::new();
        for past in &again {
            let attempt = last_attempts.get(&past.shard);
            if let Some(attempt) = attempt
                && let Some(host) = job
                    .control
                    .current
                    .roster
                    .record_indexes()
                    .nth(past.shard as usize)
                    .and_then(|record_index| job.control.current.roster.host(record_index))
                && *host != attempt.executor
            {
                return Err(Error::conflict(format!(
                    "the executors of `{name}` have changed since run {run}; trigger a new run"
                )));
            }
            let stage = job.spec.stages.iter().position(|stage| Some(&stage.name) == past.stage.as_ref());
            if let Some(gone) = past.stage.as_ref().filter(|_| stage.is_none()) {
                return Err(Error::conflict(format!(
                    "shard {} stopped in stage `{gone}`, which the job no longer has; trigger a new run",
                    past.shard
                )));
            }
            let attempts = attempt.filter(|attempt| attempt.stage == past.stage).map_or(0, |attempt| attempt.attempt);
            resume.insert(
                past.shard,
                Resume { stage: stage.unwrap_or(0) as u32, attempts, checkpoint: past.checkpoint.clone() },
            );
        }
        let succeeded = past.shards.iter().filter(|past| past.state == State::Succeeded).count();
        let partial = succeeded + again.len() < past.shard_count as usize;
        let shards: Vec<u32> = resume.keys().copied().collect();
        let request = Request { runs: Runs::Again { run, resume }, shards, partial, param: past.summary.param };
        self.order(name, |edit| {
            // History can lag, but the control node does not.
            let earlier =
                edit.job.control.triggers.iter().filter(|trigger| trigger.run == run && trigger.order != run.number);
            let mut theirs = earlier.flat_map(|trigger| trigger.resume.keys());
            if has_moved_on(&job, edit) || theirs.any(|shard| request.shards.contains(shard)) {
                return Err(Error::conflict(format!(
                    "run {run} is already being rerun, or the job has just changed; try again later"
                )));
            }
            Ok(edit.trigger(request.clone())?)
        })
        .await
    }

    pub async fn backfill(&self, name: &Name, request: &BackfillRequest) -> Result<Backfill> {
        let _graph = self.graph.lock().await;
        self.reconcile(name).await?;
        let job = self.job(name).await?;
        let schedule = job
            .spec
            .schedule
            .as_ref()
            .ok_or_else(|| Error::conflict(format!("job `{name}` has no schedule to backfill")))?;
        if !job.control.current.enabled && !request.force && !request.dry_run {
            return Err(Error::conflict(format!(
                "job `{name}` is disabled; enable it first, or give --force, which also repeats what has succeeded"
            )));
        }
        let zone = job.spec.zone();
        let from = parse_instant(&request.from, zone).map_err(Error::invalid)?;
        let to = parse_instant(&request.to, zone).map_err(Error::invalid)?;
        if from > to {
            return Err(Error::invalid("--from is later than --to"));
        } else if job.spec.next_fire(self.now().max(from - 1)).is_some_and(|fire| fire <= to) {
            return Err(Error::invalid("the range holds a fire that is still to come; give an earlier --to"));
        } else if schedule.count(zone, from - 1, to) > BACKFILL_FIRES as u64 {
            return Err(Error::invalid(format!(
                "the range holds more fires than the limit of {BACKFILL_FIRES}; split it"
            )));
        }
        let count = job.control.current.roster.len();
        let mut successes = BTreeMap::new();
        if !request.force {
            if self.has_unfinished_fires(&job, from, to).await? {
                return Err(Error::conflict(
                    "some fires of the range are running or waiting; let them finish, or narrow the range",
                ));
            }
            self.require_history().await?;
            successes = self.history.successes(self.name(), name, from, to).await?;
        }

        let mut plan = Backfill { job: name.clone(), stretches: Vec::new(), already_succeeded: 0 };
        let mut is_adjacent = false;
        for fire in schedule.fires(zone, from - 1).take_while(|fire| *fire <= to) {
            let Some(shards) = left_to_run(&successes, fire, count) else {
                (plan.already_succeeded, is_adjacent) = (plan.already_succeeded + 1, false);
                continue;
            };
            match plan.stretches.last_mut().filter(|stretch| is_adjacent && stretch.shards == shards) {
                Some(stretch) => (stretch.last, stretch.fires) = (timestamp(fire), stretch.fires + 1),
                None => plan.stretches.push(BackfillStretch {
                    first: timestamp(fire),
                    last: timestamp(fire),
                    fires: 1,
                    shards,
                }),
            }
            is_adjacent = true;
            if plan.stretches.len() > WAITING_TRIGGERS {
                return Err(Error::invalid(format!(
                    "the range holds more separate gaps than the limit of {WAITING_TRIGGERS}; split it"
                )));
            }
        }
        if let Some((first, last)) = plan.stretches.first().zip(plan.stretches.last()).filter(|_| !request.force) {
            self.require_whole_history(&job, WallTime::from(first.first), WallTime::from(last.last)).await?;
        }
        if !request.dry_run && !plan.stretches.is_empty() {
            let requests = plan.stretches.iter().map(|stretch| Request {
                shards: stretch.shards.clone().unwrap_or_default(),
                ..Request::whole(Runs::Backfill {
                    first: WallTime::from(stretch.first),
                    last: WallTime::from(stretch.last),
                })
            });
            let requests: Vec<_> = requests.collect();
            self.order(name, |edit| match has_moved_on(&job, edit) {
                false => Ok(requests.iter().try_fold(RunId::fire(from), |_, request| edit.trigger(request.clone()))?),
                true => Err(Error::conflict(format!("job `{name}` has just been changed or ordered; try again"))),
            })
            .await?;
        }
        Ok(plan)
    }

    /// A success that history does not know of would be run again.
    async fn require_whole_history(&self, job: &Job, from: WallTime, to: WallTime) -> Result<()> {
        let (history, namespace) = (&self.history, self.name());
        let mut gaps = history.gaps(namespace, from, to + job.spec.max_lateness().0).await?;
        // A backfill runs old fires at any later time.
        if let Some(since) = history.first_backfill(namespace, &job.name, from, to).await? {
            gaps.extend(history.gaps(namespace, since, WallTime::MAX).await?);
        }
        let problem = if let Some(last) = history.forgotten(namespace, &job.name, from, to).await? {
            format!("runs up to {} are no longer in history", to_the_second(last))
        } else if let Some(since) = history.late_start(namespace, job.control.uid).await?.filter(|since| from < *since)
        {
            format!("the job is older than its history, which starts at {}", to_the_second(since))
        } else if let Some(gap) = gaps.first() {
            super::why::describe_gap(gap)
        } else {
            return Ok(());
        };
        Err(Error::conflict(format!(
            "{problem}, so some fires of the range may have succeeded; narrow it, or run them all with --force"
        )))
    }

    /// Whether a fire in the range has yet to get its outcome, so that a backfill could repeat a success.
    async fn has_unfinished_fires(&self, job: &Job, from: WallTime, to: WallTime) -> Result<bool> {
        let overlaps = |first: WallTime, last: WallTime| first <= to && from <= last;
        let is_fire = |kind| matches!(kind, RunKind::Scheduled | RunKind::Backfill);
        let ordered = job
            .control
            .triggers
            .iter()
            .any(|trigger| is_fire(trigger.run.kind) && overlaps(trigger.run.at, trigger.last));
        Ok(ordered
            || (0..).zip(self.snapshot(job).await?.records).any(|(record_index, (record, _))| {
                record.work.iter().any(|work| work.order == 0 && overlaps(work.run.at, work.run.at))
                    || record
                        .waiting
                        .iter()
                        .any(|waiting| waiting.order == 0 && overlaps(waiting.first.at, waiting.last))
                    || job.next_fire(record_index, record.fire.max(from - 1)).is_some_and(|(fire, _)| fire <= to)
            }))
    }
}

/// Whether what was decided from `seen` may be out of date. Another server may have placed the same order since.
fn has_moved_on(seen: &Job, edit: &Edit) -> bool {
    let mark = |job: &Job| (job.control.uid, job.control.current.revision, job.control.last_order);
    mark(seen) != mark(&edit.job)
}

/// `None` if nothing of the fire is left; otherwise the shards that are, when not all.
fn left_to_run(
    successes: &BTreeMap<(WallTime, u32), BTreeSet<u32>>,
    fire: WallTime,
    count: u32,
) -> Option<Option<Vec<u32>>> {
    // Under another count a shard's number meant other work, so only a whole success carries over.
    if successes.range((fire, 0)..=(fire, u32::MAX)).any(|((_, count), succeeded)| succeeded.len() as u32 >= *count) {
        return None;
    }
    Some(successes.get(&(fire, count)).map(|succeeded| (0..count).filter(|shard| !succeeded.contains(shard)).collect()))
}
