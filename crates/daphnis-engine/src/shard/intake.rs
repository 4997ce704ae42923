//! Takes fires and triggers into a shard's queue, or records why they do not run.

use daphnis_model::{
    cause::Reason,
    job::{CatchUp, JobSpec, Overlap},
    limits::WAITING_STRETCHES,
    record::Waiting,
    run::{RunId, Source, State, StopCause},
    time::{Millis, WallTime},
};

use crate::{
    Times,
    backlog::split,
    shard::{Pass, stops::covers},
};

const LOOK_BACK: usize = 100;

impl Pass<'_> {
    pub(super) fn take_fires(&mut self, until: WallTime) {
        let job = self.at.job;
        let barrier = job.control.barrier().unwrap_or(WallTime::MAX);
        let owned_since = self.at.owned_since.unwrap_or(WallTime::MAX);
        while let Some((first, spec)) = job.next_fire(self.at.record_index, self.out.record.fire)
            && first <= barrier
        {
            let due = self.due_at(spec, first);
            if due > until {
                if until == self.at.now {
                    self.wake_at(due);
                }
                return;
            }
            let owned = due > owned_since;
            let horizon = if owned { until } else { until.min(owned_since) };
            let period_end = job.control.periods().map(|(_, end)| end).find(|end| first <= *end).unwrap_or(first);
            let surely_due = horizon - spec.jitter.unwrap_or_default().0;
            let end = period_end.min(barrier);
            let mut last = spec.last_fire(first, end.min(surely_due)).unwrap_or(first);
            while spec.jitter.is_some()
                && let Some(next) =
                    spec.next_fire(last).filter(|next| *next <= end && self.due_at(spec, *next) <= horizon)
            {
                last = next;
            }
            self.out.record.fire = last;
            self.admit(spec, Waiting::range(RunId::fire(first), last, Source::Schedule), owned);
        }
    }

    /// Returns when the fire is due. A fire that a stop covers does not wait for its jitter.
    fn due_at(&self, spec: &JobSpec, fire: WallTime) -> WallTime {
        let (job, run) = (self.at.job, RunId::fire(fire));
        let shard = || job.origin(run, Source::Schedule).shard(self.at.record_index).into();
        let stopped = |stop| covers(stop, run, Source::Schedule, shard());
        if job.control.stops.iter().any(stopped) { fire } else { fire + job.jitter(spec, fire) }
    }

    fn admit(&mut self, spec: &JobSpec, fires: Waiting, owned: bool) {
        if fires.first.at == fires.last && spec.is_blacked_out(fires.last) {
            return self.close(fires, State::Skipped, Reason::Blackout);
        }
        if self.at.is_paused {
            return match spec.catch_up() {
                CatchUp::All => self.enqueue(spec, fires),
                CatchUp::Latest => self.keep_latest(spec, fires, State::Skipped, Reason::Paused),
            };
        }
        if owned && self.is_delayed(spec, fires.first.at) {
            return self.enqueue(spec, fires);
        }
        let record = &self.out.record;
        let waiting = record.waiting.iter().filter(|waiting| !waiting.latest_only).map(|waiting| waiting.source);
        let ahead = record.work.iter().map(|work| work.source).chain(waiting);
        let ahead = ahead.filter(|source| owned && !self.is_of_backfill(*source)).min();
        // Only a scheduled run counts as overlap. Behind any other run, the newest fire waits for its turn.
        let (overlaps, is_busy, record) = (ahead == Some(Source::Schedule), ahead.is_some(), &mut self.out.record);
        match (spec.overlap(), spec.catch_up()) {
            (Overlap::Skip, _) if overlaps => self.close(fires, State::Skipped, Reason::ShardBusy),
            (Overlap::Skip, _) if is_busy => self.keep_latest(spec, fires, State::Skipped, Reason::ShardBusy),
            (Overlap::Replace, _) if is_busy => {
                if let Some(work) = record.work.as_mut().filter(|work| work.source == Source::Schedule) {
                    work.stop.get_or_insert(StopCause::Replaced);
                }
                self.keep_latest(spec, fires, State::Skipped, Reason::Replaced);
            }
            (Overlap::Queue, _) if owned => self.enqueue(spec, fires),
            (_, CatchUp::All) => self.enqueue(spec, fires),
            (_, CatchUp::Latest) => {
                let cause = match self.at.owned_since {
                    None => Reason::NoEligibleExecutor,
                    Some(_) if owned => Reason::ExecutorHeldUp,
                    Some(_) => Reason::NoOwner,
                };
                self.keep_latest(spec, fires, State::Missed, cause);
            }
        }
    }

    fn keep_latest(&mut self, spec: &JobSpec, mut fires: Waiting, state: State, cause: Reason) {
        // The latest fire that may run is the one to keep, if it is not far back.
        let backwards = std::iter::successors(Some(fires.last), |fire| spec.last_fire(fires.first.at - 1, *fire - 1));
        if let Some(allowed) = backwards.take(LOOK_BACK).find(|fire| !spec.is_blacked_out(*fire))
            && let (Some(rest), Some(blacked_out)) = split(Times::Fires(spec), fires, allowed)
        {
            self.close(blacked_out, State::Skipped, Reason::Blackout);
            fires = rest;
        }
        let superseded: Vec<_> = self.out.record.waiting.extract_if(.., |waiting| waiting.latest_only).collect();
        let earlier = spec.last_fire(fires.first.at - 1, fires.last - 1).map(|last| Waiting { last, ..fires });
        for waiting in superseded.into_iter().chain(earlier) {
            self.close(waiting, state, cause.clone());
        }
        self.out.record.waiting.push(Waiting { first: RunId::fire(fires.last), latest_only: true, ..fires });
    }

    fn enqueue(&mut self, spec: &JobSpec, fires: Waiting) {
        let control = &self.at.job.control;
        let waiting = &mut self.out.record.waiting;
        if let Some(tail) = waiting.last_mut().filter(|tail| tail.source == Source::Schedule && !tail.latest_only)
            && control.period_of(tail.last) == control.period_of(fires.first.at)
            && spec.next_fire(tail.last) == Some(fires.first.at)
        {
            tail.last = fires.last;
        } else if waiting.iter().filter(|waiting| waiting.source == Source::Schedule).count() < WAITING_STRETCHES {
            waiting.push(fires);
        } else {
            self.close(fires, State::Skipped, Reason::TooManyWaiting);
        }
    }

    pub(super) fn take_triggers(&mut self) {
        for trigger in &self.at.job.control.triggers {
            if trigger.order > self.out.record.last_trigger && trigger.shard(self.at.record_index).is_some() {
                self.out.record.last_trigger = trigger.order;
                let runs = Waiting::range(trigger.run, trigger.last, trigger.source());
                match self.reason_to_ignore(trigger) {
                    Some(reason) => self.close(runs, State::Skipped, reason),
                    None => self.out.record.waiting.push(runs),
                }
            }
        }
    }

    pub(super) fn expire_waiting(&mut self) {
        if self.is_behind_backfill() {
            return;
        }
        for waiting in std::mem::take(&mut self.out.record.waiting) {
            if waiting.source != Source::Schedule {
                self.out.record.waiting.push(waiting);
                continue;
            }
            let spec = self.at.job.origin(waiting.first, Source::Schedule).spec;
            let late_through = self.at.now - allowed_lateness(spec) - 1;
            let (late, rest) = if self.late_from(waiting.first.at) > late_through {
                (None, Some(waiting))
            } else {
                split(Times::Fires(spec), waiting, late_through)
            };
            if let Some(late) = late {
                self.close(late, State::Missed, self.too_late(spec));
            }
            if let Some(rest) = rest {
                self.wake_at(self.late_from(rest.first.at) + allowed_lateness(spec) + 1);
                self.out.record.waiting.push(rest);
            }
        }
    }

    pub(super) fn too_late(&self, spec: &JobSpec) -> Reason {
        if self.at.is_paused {
            return Reason::Paused;
        }
        Reason::TooLate { max_lateness: spec.max_lateness(), had_executor: self.at.owned_since.is_some() }
    }
}

pub(super) fn allowed_lateness(spec: &JobSpec) -> Millis {
    spec.max_lateness().0 + spec.jitter.unwrap_or_default().0
}
