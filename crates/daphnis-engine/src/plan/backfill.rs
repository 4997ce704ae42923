//! Runs the fires of a past range.
//!
//! The caller reads history between the steps: [`check`] the request, [`plan`] it from the [`Successes`] of the range,
//! [`check_coverage`] of what the plan would run, and [`Plan::place`] it with what [its chain](super::chain) supplies.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    api::{BackfillId, BackfillRequest},
    chain::Cycle,
    explanation::Gap,
    keys::LISTING,
    limits::{BACKFILL_FIRES, OPEN_CYCLES, WAITING_TRIGGERS},
    record::Waiting,
    run::RunKind,
    time::{WallTime, Zone, parse_date, parse_end, parse_instant},
};

use super::{chain::Supplies, past::has_changed};
use crate::{
    Job, Refusal,
    backlog::Backlog,
    chain::{Days, Graph, Moves, cycles},
    edit::{Edit, Request, Runs},
    snapshot::Snapshot,
};

/// The shards that have succeeded, by the time of the fire and the number of shards that the job then had.
pub type Successes = BTreeMap<(WallTime, u32), BTreeSet<u32>>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Range {
    pub from: WallTime,
    pub through: WallTime,
    /// With this set, the backfill also runs what has succeeded, or may have succeeded.
    pub also_succeeded: bool,
    /// It also runs the fires in blackouts and outside the calendar.
    pub also_excluded: bool,
    pub although_disabled: bool,
}

impl Range {
    /// Reads the request in the job's zone. A bare date in `to` means the end of that day or, for today, now.
    pub fn of(request: &BackfillRequest, zone: &Zone, now: WallTime) -> Result<Self, Refusal> {
        let invalid = |problem| Refusal::InvalidTime { problem };
        let is_today = parse_date(&request.to) == Some(zone.date(now));
        Ok(Self {
            from: parse_instant(&request.from, zone).map_err(invalid)?,
            through: if is_today { now } else { parse_end(&request.to, zone).map_err(invalid)? },
            also_succeeded: request.also_succeeded || request.force,
            also_excluded: request.also_excluded || request.force,
            although_disabled: request.although_disabled || request.force || request.dry_run,
        })
    }
}

/// The times of a range that a backfill considers.
pub struct Fires {
    pub times: Vec<WallTime>,
    pub in_blackout: u64,
    pub outside_calendar: u64,
}

pub struct Plan {
    seen: Job,
    pub stretches: Vec<Stretch>,
    pub already_succeeded: u64,
    pub without_upstream: u64,
}

/// Fires that run on the same shards, with none between them that has succeeded.
#[derive(Clone, Debug, PartialEq)]
pub struct Stretch {
    pub first: WallTime,
    pub last: WallTime,
    pub times: Vec<WallTime>,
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

/// Returns the times of the range. A job with no schedule of its own has those of its chain.
pub fn check(job: &Job, graph: &Graph, range: Range, snapshot: &Snapshot, now: WallTime) -> Result<Fires, Refusal> {
    let (Range { from, through, .. }, name) = (range, job.name.clone());
    let (on_any_day, table) = (job.spec.as_written(), graph.timetable(&name, Days::OfCalendars));
    if (job.spec.schedule.is_none() && table.is_empty()) || job.spec.delay().is_some() {
        return Err(Refusal::NoSchedule { job: name });
    } else if !job.control.current.enabled && !range.although_disabled {
        return Err(Refusal::BackfillOfDisabled { job: name });
    } else if from > through {
        return Err(Refusal::RangeReversed);
    }
    let next = |after| if job.spec.schedule.is_some() { job.spec.next_fire(after) } else { table.next(after) };
    if next(now.max(from - 1)).is_some_and(|fire| fire <= through) {
        return Err(Refusal::RangeInFuture);
    } else if on_any_day.count_fires(from, through) > BACKFILL_FIRES as u64 {
        return Err(Refusal::TooManyFires);
    }
    let all: BTreeSet<WallTime> = if job.spec.schedule.is_some() {
        let fires = std::iter::successors(on_any_day.next_fire(from - 1), |fire| on_any_day.next_fire(*fire));
        fires.take_while(|fire| *fire <= through.min(now)).collect()
    } else {
        let tables = [table, graph.timetable(&name, Days::All)];
        tables.into_iter().flat_map(|table| table.between(from, through.min(now)).take(OPEN_CYCLES + 1)).collect()
    };
    // A run that has no outcome yet may still succeed, and a backfill would then repeat it.
    let is_unfinished = |runs: Waiting| {
        runs.overlaps(from, through) && (runs.first.kind != RunKind::Manual || all.contains(&runs.last))
    };
    let is_busy =
        |backlog: Backlog<'_>| backlog.runs().any(is_unfinished) || backlog.unconsumed_fire(from, through).is_some();
    if job.spec.schedule.is_none() && all.len() > OPEN_CYCLES {
        return Err(Refusal::TooManyCycles { job: name });
    } else if !range.also_succeeded && snapshot.backlogs(job).any(is_busy) {
        return Err(Refusal::FiresUnfinished);
    }
    let mut fires = Fires { times: Vec::new(), in_blackout: 0, outside_calendar: 0 };
    for time in all {
        let is_in_calendar = if job.spec.schedule.is_some() { job.spec.is_in_calendar(time) } else { table.has(time) };
        match (is_in_calendar, job.spec.schedule.is_some() && job.spec.is_blacked_out(time)) {
            (false, _) if !range.also_excluded => fires.outside_calendar += 1,
            (_, true) if !range.also_excluded => fires.in_blackout += 1,
            _ => fires.times.push(time),
        }
    }
    Ok(fires)
}

/// Returns the times at which every shard has succeeded. With a different shard count, the same shard number meant
/// different work, so only successes under one count add up.
pub fn whole_successes(successes: &Successes) -> BTreeSet<WallTime> {
    successes.iter().filter(|((_, count), shards)| shards.len() as u32 >= *count).map(|((time, _), _)| *time).collect()
}

/// Moves the successes of former times to the present times whose work they did.
pub fn at_present_times(successes: Successes, moves: &Moves<'_>) -> Successes {
    let mut moved = Successes::new();
    for ((time, count), mut shards) in successes {
        moved.entry((moves.present(time), count)).or_default().append(&mut shards);
    }
    moved
}

/// `has_upstream` says whether the upstream jobs have succeeded for a time.
pub fn plan(
    job: &Job,
    times: &[WallTime],
    successes: &Successes,
    has_upstream: impl Fn(WallTime) -> bool,
) -> Result<Plan, Refusal> {
    let mut plan = Plan { seen: job.clone(), stretches: Vec::new(), already_succeeded: 0, without_upstream: 0 };
    let (count, succeeded, mut is_adjacent) = (job.control.current.roster.len(), whole_successes(successes), false);
    for &fire in times {
        if succeeded.contains(&fire) {
            (plan.already_succeeded, is_adjacent) = (plan.already_succeeded + 1, false);
            continue;
        } else if !has_upstream(fire) {
            plan.without_upstream += 1;
            continue;
        }
        let mut partial = successes.range((fire, 0)..=(fire, u32::MAX)).map(|(_, shards)| shards);
        if partial.any(|shards| shards.len() > 1 && shards.contains(&LISTING)) {
            return Err(Refusal::PartlyDone { job: job.name.clone(), at: fire });
        }
        let left = |succeeded: &BTreeSet<u32>| (0..count).filter(|shard| !succeeded.contains(shard)).collect();
        let shards = successes.get(&(fire, count)).map(left);
        match plan.stretches.last_mut().filter(|stretch| is_adjacent && stretch.shards == shards) {
            Some(stretch) => {
                stretch.last = fire;
                stretch.times.push(fire);
            }
            None => plan.stretches.push(Stretch { first: fire, last: fire, times: vec![fire], shards }),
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

    /// Returns whether some stretch has to list its times, which needs [`Level::CHAINS`](daphnis_model::level::Level).
    pub fn lists_times(&self) -> bool {
        self.stretches.iter().any(|stretch| self.has_own_times(stretch))
    }

    fn has_own_times(&self, Stretch { first, last, times, .. }: &Stretch) -> bool {
        let spec = &self.seen.spec;
        first < last
            && (spec.count_fires(*first, *last) != times.len() as u64
                || times.iter().any(|at| !spec.is_in_calendar(*at)))
    }

    /// With `may_pace`, every process understands runs that are released a few at a time.
    pub fn place(&self, edit: &mut Edit, supplies: &Supplies, may_pace: bool) -> Result<Option<BackfillId>, Refusal> {
        if has_changed(&self.seen, edit.job()) {
            return Err(Refusal::ChangedMeanwhile { job: self.seen.name.clone() });
        }
        let is_paced = may_pace && edit.job().control.has_dependants && !supplies.no_downstream;
        let mut orders = Vec::new();
        for stretch @ Stretch { first, last, times, shards } in &self.stretches {
            let listed = self.has_own_times(stretch).then(|| times.iter().copied().collect());
            let whole = Request::whole(Runs::Backfill { first: *first, last: *last, times: listed });
            let request = Request { shards: shards.clone().unwrap_or_default(), is_paced, ..whole };
            let run = edit.trigger(supplies.fill(request, *first, *last))?;
            let covering =
                |cycle: &Cycle| Some(supplies.present(cycle.at)).filter(|at| times.binary_search(at).is_ok());
            cycles::supersede(edit, &supplies.cycles, |cycle| covering(cycle).map(|at| run.at(at)));
            orders.push(run.number);
        }
        let (orders, ordered_at) = (orders.first().zip(orders.last()), edit.now());
        let id = |((first, last), (from, through)): ((&u64, &u64), _)| BackfillId {
            orders: *first..=*last,
            times: from..=through,
            ordered_at,
        };
        Ok(orders.zip(self.span()).map(id))
    }
}
