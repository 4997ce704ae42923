//! Which runs a stop covers.

use daphnis_model::{
    cause::Reason,
    control::Stop,
    keys::{self, Key, LISTING},
    record::{Waiting, Work},
    run::{RunId, Source, State, StopCause},
    time::WallTime,
};

use crate::{
    Job,
    backlog::{Backlog, split},
    service,
    shard::Pass,
};

/// A stop names a shard by its number or by its key.
#[derive(Clone, Copy)]
pub(super) struct Named<'a> {
    shard: u32,
    key: Option<&'a Key>,
}

impl From<u32> for Named<'_> {
    fn from(shard: u32) -> Self {
        Self { shard, key: None }
    }
}

pub(super) fn covers(stop: &Stop, run: RunId, source: Source, Named { shard, key }: Named<'_>) -> bool {
    let is_named = stop.only.as_ref().is_none_or(|only| only.contains(&shard))
        && (stop.keys.is_empty() || key.is_some_and(|key| stop.keys.binary_search(&keys::hash(&key.text)).is_ok()))
        && stop.run.is_none_or(|named| named == run);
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
fn covered_part(stop: &Stop, waiting: &Waiting, shard: Named<'_>) -> Option<(WallTime, WallTime)> {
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
    let shard = || Named { shard: job.shard_of(record_index, work), key: work.key.as_ref() };
    let is_stopped = || job.control.stops.iter().any(|stop| covers(stop, work.run, work.source, shard()));
    (work.stop.or_else(|| is_stopped().then_some(StopCause::Operator)))
        .or_else(|| service::is_replaced(job, record_index, work.source).then_some(StopCause::Replaced))
}

/// Returns whether any stop covers some of these runs of the shard.
pub fn is_covered(backlog: Backlog<'_>, runs: &Waiting) -> bool {
    backlog.job.control.stops.iter().any(|stop| covers_any(stop, backlog, runs))
}

fn covers_any(stop: &Stop, backlog: Backlog<'_>, runs: &Waiting) -> bool {
    covered_part(stop, runs, Named { shard: backlog.shard_in(runs), key: backlog.key() }).is_some()
}

/// Returns whether the listing may still queue a key that `stop` names.
fn may_queue_named_key(stop: &Stop, backlog: Backlog<'_>, runs: &Waiting) -> bool {
    let has_list =
        match backlog.record.work.as_ref().filter(|work| work.source == runs.source && work.run == runs.first) {
            Some(work) => work.finished_list().is_some_and(|list| list.queued_pages < list.pages),
            None => backlog.job.control.trigger(runs.source).is_some_and(|trigger| trigger.list.is_some()),
        };
    has_list && covered_part(&Stop { only: None, keys: Vec::new(), ..*stop }, runs, LISTING.into()).is_some()
}

/// Returns whether the shard has, or has yet to consume, a run that `stop` covers.
pub fn is_pending(stop: &Stop, backlog: Backlog<'_>) -> bool {
    let Backlog { job, record_index, .. } = backlog;
    let (from, through) = stop.run.map_or((WallTime::MIN, stop.through), |run| (run.at, run.at.min(stop.through)));
    // The number of a shard can differ between periods, so the first unconsumed fire of each period is checked.
    let has_covered_fire = job.control.periods().any(|(period, end)| {
        let fire = backlog.unconsumed_fire(from.max(period.from + 1), through.min(end));
        fire.zip(period.roster.shard(record_index))
            .is_some_and(|(fire, shard)| covers(stop, fire, Source::Schedule, shard.into()))
    });
    has_covered_fire
        || backlog.runs().any(|runs| covers_any(stop, backlog, &runs) || may_queue_named_key(stop, backlog, &runs))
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
                // The keys of a given list are stopped one by one, as they are queued.
                let covered = covered_part(stop, &waiting, origin.shard(self.at.record_index).into());
                let Some((first, last)) = covered.filter(|_| origin.trigger.is_none_or(|own| own.list.is_none()))
                else {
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
