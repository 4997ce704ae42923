//! Moves a shard's waiting runs up, and claims their attempts.

use daphnis_model::{
    cause::{Cause, Consequence, Reason},
    control::{Control, Roster},
    job::LISTING_STAGE,
    journal::AttemptFacts,
    name::Name,
    record::{Attempt, Waiting, Work},
    run::{RunId, Source, State},
    time::{MINUTE, Millis, SECOND, WallTime},
};

use crate::{
    backlog::split,
    service,
    shard::{Pass, SlotKind, endings::stop_reason, intake::allowed_lateness, lease_extension, ordinary_slot},
};

/// Bounds the size of one write when many waiting runs end without starting.
const RUNS_PER_STEP: usize = 32;
/// A shard waits this long for an executor that may never come. That is either the shard's own executor in an
/// `each_executor` job, or any executor to run the hook of a deleted job.
const ABSENCE: Millis = MINUTE;
/// How long an attempt that is due waits for its shard to be moved to a better executor.
const MOVE_WAIT: Millis = 5 * SECOND;

impl Pass<'_> {
    /// Moves on through the queue until a run has an attempt or has to wait.
    pub(super) fn advance(&mut self, was_stopping: bool) {
        for _ in 0..RUNS_PER_STEP {
            let is_new = self.out.record.work.is_none();
            if is_new {
                self.out.record.work = self.promote();
            }
            self.mark_stop();
            let Some(mut work) = self.out.record.work.take_if(|work| work.attempt.is_none()) else { return };
            if let Some(list) = work.list {
                if self.queue_keys(&mut work, list) {
                    self.note_end(&work);
                    continue;
                }
                self.out.record.work = Some(work);
                return;
            }
            if let Some((state, cause)) = self.reason_to_drop(&work) {
                self.report(&work, state, Some(cause), None);
                continue;
            }
            let (was_waiting_for_seat, reported) = (work.awaited_seat().is_some(), self.out.events.len());
            self.keep_needed_seats(&mut work);
            match self.claim(&mut work) {
                false if self.out.events.len() > reported => {}
                false if is_new || (was_waiting_for_seat && self.out.waits_for.is_some()) => {
                    let reason =
                        if self.out.listing_needs.is_some() { Reason::WaitingForKeys } else { Reason::WaitingForSlot };
                    self.report(&work, State::Queued, Some(reason.into()), None);
                }
                false if work.stop.is_some() && !was_stopping => {
                    self.report(&work, State::Stopping, Some(Reason::WaitingToRunHook.into()), None);
                }
                _ => {}
            }
            self.out.record.work = Some(work);
            return;
        }
        self.wake_at(self.at.now);
    }

    fn promote(&mut self) -> Option<Work> {
        let (job, record_index) = (self.at.job, self.at.record_index);
        let is_released = |runs: &Waiting| {
            let Some(trigger) = job.control.trigger(runs.source) else { return true };
            let is_reached = trigger.rollout.is_none_or(|rollout| record_index < rollout.released);
            trigger.released.is_none_or(|released| runs.first.at <= released)
                && (is_reached || service::is_replaced(job, record_index, runs.source))
        };
        // Runs start in the order of their arrival, except that a backfill lets all other runs go first.
        let waiting = self
            .out
            .record
            .waiting
            .iter()
            .copied()
            .enumerate()
            // An edit of a service must not pass a start that a pause holds, or that start would wait behind it for ever.
            .take_while(|(_, runs)| !self.holds(runs.source))
            .filter(|(_, runs)| is_released(runs));
        let list_of = |runs: &Waiting| job.control.trigger(runs.source).and_then(|trigger| trigger.list);
        // A given list is queued with no attempt, so it needs no executor that can start one.
        let (index, next) = waiting.min_by_key(|(_, runs)| {
            (self.at.claimer.is_none() && list_of(runs).is_none(), self.is_of_backfill(runs.source))
        })?;
        let list = list_of(&next);
        if self.at.claimer.is_none() && list.is_none() && self.departed_host(next.first, next.source).is_none() {
            return None;
        }
        let origin = job.origin(next.first, next.source);
        self.out.record.waiting.splice(index..=index, split(origin.times(), next, next.first.at).1);
        let resume = origin.trigger.and_then(|trigger| trigger.resume.get(&origin.shard(self.at.record_index)));
        let mut resume = resume.cloned().unwrap_or_default();
        resume.checkpoint = self.take_kept_checkpoint(origin.spec).or(resume.checkpoint);
        let stage = if *origin.roster == Roster::Listing { LISTING_STAGE } else { resume.stage };
        Some(Work { stage, list, ..Work::new(next.first, next.source, resume) })
    }

    /// Returns the outcome of queued work if that work must get no further attempt.
    fn reason_to_drop(&mut self, work: &Work) -> Option<(State, Cause)> {
        let spec = self.spec(work);
        let unstarted = work.is_unstarted();
        if let Some(cause) = work.stop {
            let stopped = Cause::from(stop_reason(cause, work, spec));
            if !(work.hook_owed && spec.task(work.stage).may_have_post_hook()) {
                return Some((State::Stopped, stopped));
            }
            // Nobody can correct the placement of a deleted job, so its hook does not wait for ever.
            let control = &self.at.job.control;
            let is_forsaken = control.deleted && self.at.owned_since.is_none() && self.has_waited(control.current.from);
            return (is_forsaken || self.departed_host(work.run, work.source).is_some())
                .then(|| (State::Stopped, stopped.then(Consequence::HookNotRun)));
        }
        if let Some(executor) = self.departed_host(work.run, work.source) {
            return Some((
                if unstarted { State::Missed } else { State::Lost },
                Reason::ExecutorLeft { executor }.into(),
            ));
        }
        if unstarted && work.source == Source::Schedule && work.key.is_none() {
            let deadline = self.late_from(work.run.at) + allowed_lateness(spec);
            if spec.is_blacked_out(work.run.at) {
                return Some((State::Skipped, Reason::Blackout.into()));
            } else if spec.max_lateness.is_none() && self.at.owned_since.is_some() && self.needs_seat(work) {
                // The user has asked for shards to wait for each other, and has not said for how long.
                return None;
            } else if self.at.now > deadline {
                return Some((State::Missed, self.too_late(spec).into()));
            }
            self.wake_at(deadline + 1);
        }
        None
    }

    /// Returns the only executor that may run this shard, if it has been away for too long.
    fn departed_host(&mut self, run: RunId, source: Source) -> Option<Name> {
        let host = self.at.job.origin(run, source).roster.host(self.at.record_index)?;
        let Control { current, departed, .. } = &self.at.job.control;
        // A leader of version 0.1.0 drops the time of the departure, and then the wait counts from the last edit.
        let is_removed = current.roster.host(self.at.record_index) != Some(host);
        let left_at = departed.get(host).copied().or(is_removed.then_some(current.from));
        let owned_by_host = self.at.claimer.map_or(self.at.owned_since.is_some(), |claimer| claimer.name == *host);
        (!owned_by_host && self.has_waited(left_at?)).then(|| host.clone())
    }

    /// Returns whether an executor has been missing for long enough to give up on it.
    fn has_waited(&mut self, since: WallTime) -> bool {
        let deadline = since + ABSENCE;
        if self.at.now < deadline {
            self.wake_at(deadline);
        }
        self.at.now >= deadline
    }

    /// An executor where the last attempt went wrong first offers the shard to another.
    fn waits_for_move(&mut self, work: &Work, here: &Name) -> bool {
        let (went_wrong, deadline) =
            (work.unable.contains(here) || work.failed_on.as_ref() == Some(here), work.not_before + MOVE_WAIT);
        if went_wrong && self.at.now < deadline {
            self.out.moves_to = self.alternative(work);
            self.wake_at(deadline);
        }
        self.out.moves_to.is_some()
    }

    fn claim(&mut self, work: &mut Work) -> bool {
        let host = self.at.job.origin(work.run, work.source).roster.host(self.at.record_index);
        let Some(claimer) = self.at.claimer.filter(|claimer| host.is_none_or(|host| *host == claimer.name)) else {
            return false;
        };
        let hook_only = work.stop.is_some();
        let kind = if hook_only {
            SlotKind::Uncounted
        } else if self.holds_work(work) {
            return false;
        } else if self.at.now < work.not_before {
            self.wake_at(work.not_before);
            return false;
        } else if self.waits_for_move(work, &claimer.name) || self.waits_for_keys(work) || !self.take_seats(work) {
            return false;
        } else if ordinary_slot(self.spec(work)) == SlotKind::Uncounted {
            SlotKind::Uncounted
        } else if work.failing_over && self.at.room.failover {
            SlotKind::Failover
        } else if self.at.room.ordinary {
            SlotKind::Ordinary
        } else {
            self.out.waits_for = Some(if work.failing_over { SlotKind::Failover } else { SlotKind::Ordinary });
            return false;
        };
        let was_unstarted = work.is_unstarted();
        work.attempts += u32::from(!hook_only || work.attempts == 0);
        (work.hook_owed, work.failing_over, work.not_before) = (true, false, WallTime::default());
        work.failed_on = None;
        work.attempt = Some(Attempt {
            hook_only,
            stopping: hook_only,
            lease_extension: if hook_only { 0 } else { lease_extension(self.spec(work), self.at.session_timeout) },
            ..Attempt::new(claimer.clone(), self.out.record.seq + 1, self.at.now)
        });
        let state = if hook_only { State::Stopping } else { State::Running };
        let is_first = work.source == Source::Schedule && work.key.is_none() && was_unstarted && !hook_only;
        let late = is_first.then(|| self.lateness(work, self.at.now));
        self.report(work, state, None, self.attempt_facts(work, state).map(|facts| AttemptFacts { late, ..facts }));
        self.out.claimed = Some(kind);
        true
    }
}
