//! Which runs a stop covers.

use daphnis_model::{
    cause::Reason,
    control::Stop,
    record::{Waiting, Work},
    run::{RunId, Source, State, StopCause},
    time::WallTime,
};

use crate::{
    Job,
    backlog::{Backlog, split},
    shard::Pass,
};

pub(super) fn covers(stop: &Stop, run: RunId, source: Source, shard: u32) -> bool {
    let is_named =
        stop.only.as_ref().is_none_or(|only| only.contains(&shard)) && stop.run.is_none_or(|named| named == run);
    let came_before = match source {
        // A shard whose clock is ahead may have consumed a fire that is later than the time of the stop. Until the
        // stop is settled, nobody knows how late, so it covers every fire that has been consumed.
        Source::Schedule => stop.unsettled || run.at <= stop.through,
        // Triggers and stops are numbered in one sequence, so their order does not depend on any clock.
        Source::Trigger(order) => order < stop.order,
    };
    is_named && came_before
}

/// Returns the first and the last scheduled time within `waiting` that `stop` covers.
fn covered_part(stop: &Stop, waiting: &Waiting, shard: u32) -> Option<(WallTime, WallTime)> {
    let (first, last) = match stop.run {
        Some(run) => (run.at, run.at),
        None if waiting.source == Source::Schedule && !stop.unsettled => {
            (waiting.first.at, stop.through.min(waiting.last))
        }
        None => (waiting.first.at, waiting.last),
    };
    let inside = (waiting.first.at..=waiting.last).contains(&first);
    (inside && covers(stop, waiting.first.at(first), waiting.source, shard)).then_some((first, last))
}

/// Returns why `work` has to end, if it has to.
pub fn stop_cause(job: &Job, record_index: u32, work: &Work) -> Option<StopCause> {
    let covered = |stop| covers(stop, work.run, work.source, job.origin(work.run, work.source).shard(record_index));
    work.stop.or_else(|| job.control.stops.iter().any(covered).then_some(StopCause::Operator))
}

/// Returns whether the shard has, or has yet to consume, a run that `stop` covers.
pub fn is_pending(stop: &Stop, backlog: Backlog<'_>) -> bool {
    let Backlog { job, record_index, .. } = backlog;
    let (from, through) = stop.run.map_or((WallTime::MIN, stop.through), |run| (run.at, run.at.min(stop.through)));
    // The number of a shard can differ between periods, so the first unconsumed fire of each period is checked.
    let has_covered_fire = job.control.periods().any(|(period, end)| {
        let fire = backlog.unconsumed_fire(from.max(period.from + 1), through.min(end));
        fire.zip(period.roster.shard(record_index))
            .is_some_and(|(fire, shard)| covers(stop, fire, Source::Schedule, shard))
    });
    has_covered_fire || backlog.runs().any(|runs| covered_part(stop, &runs, backlog.shard_in(&runs)).is_some())
}

impl Pass<'_> {
    pub(super) fn mark_stop(&mut self) {
        if let Some(work) = &mut self.out.record.work {
            work.stop = stop_cause(self.at.job, self.at.record_index, work);
        }
    }

    pub(super) fn stop_waiting(&mut self) {
        for stop in &self.at.job.control.stops {
            for waiting in std::mem::take(&mut self.out.record.waiting) {
                let origin = self.at.job.origin(waiting.first, waiting.source);
                let Some((first, last)) = covered_part(stop, &waiting, origin.shard(self.at.record_index)) else {
                    self.out.record.waiting.push(waiting);
                    continue;
                };
                let (before, rest) = split(origin.times(), waiting, first - 1);
                let (stopped, after) = rest.map_or((None, None), |rest| split(origin.times(), rest, last));
                if let Some(stopped) = stopped {
                    self.close(stopped, State::Stopped, Reason::StoppedBeforeStart);
                }
                self.out.record.waiting.extend(before.into_iter().chain(after));
            }
        }
    }
}
