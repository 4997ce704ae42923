//! Runs the fires of a past range.
//!
//! The caller reads history between the steps: [`check`] the request, [`plan`] it from the [`Successes`] of the range,
//! [`check_coverage`] of what the plan would run, and [`Plan::place`] it. With `force`, history is not consulted.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    explanation::Gap,
    limits::{BACKFILL_FIRES, WAITING_TRIGGERS},
    record::Waiting,
    run::{RunId, RunKind},
    time::WallTime,
};

use super::past::has_changed;
use crate::{
    Job, Refusal,
    edit::{Edit, Request, Runs},
    reconcile::Snapshot,
};

/// The shards that have succeeded, by the time of the fire and the number of shards that the job then had.
pub type Successes = BTreeMap<(WallTime, u32), BTreeSet<u32>>;

#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub from: WallTime,
    pub through: WallTime,
    /// With this set, the backfill also runs what has succeeded, or may have succeeded.
    pub force: bool,
    pub dry_run: bool,
}

pub struct Plan {
    seen: Job,
    pub stretches: Vec<Stretch>,
    pub already_succeeded: u64,
}

/// Consecutive fires that run on the same shards.
#[derive(Clone, Debug, PartialEq)]
pub struct Stretch {
    pub first: WallTime,
    pub last: WallTime,
    pub fires: u64,
    /// Only these shards run. `None` means that all shards run.
    pub shards: Option<Vec<u32>>,
}

/// What history does not know of a range.
#[derive(Default)]
pub struct Coverage {
    /// This is the last fire of the range whose run has been removed by retention.
    pub expired_through: Option<WallTime>,
    /// This is when the database was created, if the database did not see the job being created.
    pub starts_at: Option<WallTime>,
    pub gaps: Vec<Gap>,
}

pub fn check(job: &Job, range: Range, snapshot: &Snapshot, now: WallTime) -> Result<(), Refusal> {
    let Range { from, through, force, dry_run } = range;
    // A fire that has no outcome yet may still succeed, and a backfill would then repeat it.
    let is_unfinished_fire = |runs: Waiting| {
        matches!(runs.first.kind, RunKind::Scheduled | RunKind::Backfill) && runs.overlaps(from, through)
    };
    let mut backlogs = snapshot.backlogs(job);
    Err(if job.spec.schedule.is_none() {
        Refusal::NoSchedule { job: job.name.clone() }
    } else if !job.control.current.enabled && !force && !dry_run {
        Refusal::BackfillOfDisabled { job: job.name.clone() }
    } else if from > through {
        Refusal::RangeReversed
    } else if job.spec.next_fire(now.max(from - 1)).is_some_and(|fire| fire <= through) {
        Refusal::RangeInFuture
    } else if job.spec.count_fires(from, through) > BACKFILL_FIRES as u64 {
        Refusal::TooManyFires
    } else if !force
        && backlogs
            .any(|backlog| backlog.runs().any(is_unfinished_fire) || backlog.unconsumed_fire(from, through).is_some())
    {
        Refusal::FiresUnfinished
    } else {
        return Ok(());
    })
}

pub fn plan(job: &Job, range: Range, successes: &Successes) -> Result<Plan, Refusal> {
    let mut plan = Plan { seen: job.clone(), stretches: Vec::new(), already_succeeded: 0 };
    let (count, mut is_adjacent) = (job.control.current.roster.len(), false);
    let fires = std::iter::successors(job.spec.next_fire(range.from - 1), |fire| job.spec.next_fire(*fire));
    for fire in fires.take_while(|fire| *fire <= range.through) {
        // With a different shard count, the same shard number meant different work. So such a run counts only if all
        // its shards succeeded.
        let mut under_any_count = successes.range((fire, 0)..=(fire, u32::MAX));
        if under_any_count.any(|((_, count), succeeded)| succeeded.len() as u32 >= *count) {
            (plan.already_succeeded, is_adjacent) = (plan.already_succeeded + 1, false);
            continue;
        }
        let left = |succeeded: &BTreeSet<u32>| (0..count).filter(|shard| !succeeded.contains(shard)).collect();
        let shards = successes.get(&(fire, count)).map(left);
        match plan.stretches.last_mut().filter(|stretch| is_adjacent && stretch.shards == shards) {
            Some(stretch) => (stretch.last, stretch.fires) = (fire, stretch.fires + 1),
            None => plan.stretches.push(Stretch { first: fire, last: fire, fires: 1, shards }),
        }
        is_adjacent = true;
        if plan.stretches.len() > WAITING_TRIGGERS {
            return Err(Refusal::TooManyStretches);
        }
    }
    Ok(plan)
}

/// Refuses a backfill from `first` on if a fire may have succeeded without history knowing it.
pub fn check_coverage(first: WallTime, coverage: Coverage) -> Result<(), Refusal> {
    let expired = coverage.expired_through.map(|through| Refusal::HistoryExpired { through });
    let late = coverage.starts_at.filter(|since| first < *since).map(|since| Refusal::HistoryStartsLater { since });
    expired.or(late).or(coverage.gaps.into_iter().next().map(Refusal::HistoryHasGap)).map_or(Ok(()), Err)
}

impl Plan {
    /// Returns the first and the last fire that would run.
    pub fn span(&self) -> Option<(WallTime, WallTime)> {
        Some((self.stretches.first()?.first, self.stretches.last()?.last))
    }

    /// Returns the first run of the last stretch.
    pub fn place(&self, edit: &mut Edit) -> Result<Option<RunId>, Refusal> {
        if has_changed(&self.seen, edit.job()) {
            return Err(Refusal::ChangedMeanwhile { job: self.seen.name.clone() });
        }
        self.stretches.iter().try_fold(None, |_, Stretch { first, last, shards, .. }| {
            let whole = Request::whole(Runs::Backfill { first: *first, last: *last });
            edit.trigger(Request { shards: shards.clone().unwrap_or_default(), ..whole }).map(Some)
        })
    }
}
