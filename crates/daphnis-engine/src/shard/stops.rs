//! Which runs a stop covers.

use daphnis_model::{
    control::Stop,
    record::{Record, Waiting, Work},
    run::{RunId, State, StopCause},
    time::{Millis, WallTime},
};

use super::{Pass, intake::split};
use crate::Job;

pub(super) fn covers(stop: &Stop, run: RunId, order: u64, shard: u32) -> bool {
    stop.only.as_ref().is_none_or(|only| only.contains(&shard))
        && stop.run.is_none_or(|named| named == run)
        && if order == 0 { stop.unsettled || run.at <= stop.through } else { order < stop.order }
}

/// The span of scheduled times within `waiting` that `stop` covers.
fn covered_part(stop: &Stop, waiting: &Waiting, shard: u32) -> Option<(WallTime, WallTime)> {
    let (first, last) = match stop.run {
        Some(run) => (run.at, run.at),
        None if waiting.order == 0 && !stop.unsettled => (waiting.first.at, stop.through.min(waiting.last)),
        None => (waiting.first.at, waiting.last),
    };
    let inside = (waiting.first.at..=waiting.last).contains(&first);
    (inside && covers(stop, waiting.first.at(first), waiting.order, shard)).then_some((first, last))
}

/// Why `work` has to end, if it has to.
pub fn stop_cause(job: &Job, record_index: u32, work: &Work) -> Option<StopCause> {
    let covered = |stop| covers(stop, work.run, work.order, job.origin(work.run, work.order).shard(record_index));
    work.stop.or_else(|| job.control.stops.iter().any(covered).then_some(StopCause::Operator))
}

/// Whether this shard has, or has yet to consume, a run that `stop` covers.
pub fn is_pending(job: &Job, stop: &Stop, record_index: u32, record: &Record) -> bool {
    let stretch = |first: RunId, last, order| Waiting { first, last, order, latest_only: false };
    let work = record.work.iter().map(|work| stretch(work.run, work.run.at, work.order));
    let triggers = job
        .control
        .triggers
        .iter()
        .filter(|trigger| trigger.order > record.order && trigger.shard(record_index).is_some());
    let triggers = triggers.map(|trigger| stretch(trigger.run, trigger.last, trigger.order));
    let has_fires = job.next_fire(record_index, record.fire).is_some_and(|(fire, _)| fire <= stop.through);
    has_fires
        || work
            .chain(record.waiting.iter().copied())
            .chain(triggers)
            .any(|runs| covered_part(stop, &runs, job.origin(runs.first, runs.order).shard(record_index)).is_some())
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
                let origin = self.at.job.origin(waiting.first, waiting.order);
                let Some((first, last)) = covered_part(stop, &waiting, origin.shard(self.at.record_index)) else {
                    self.out.record.waiting.push(waiting);
                    continue;
                };
                let (before, rest) = split(origin.spec, waiting, first - 1);
                let (stopped, after) = rest.map_or((None, None), |rest| split(origin.spec, rest, last));
                if let Some(stopped) = stopped {
                    self.close(stopped, State::Stopped, "force-stopped before it started");
                }
                self.out.record.waiting.extend(before.into_iter().chain(after));
            }
        }
    }
}
