//! Moves a shard's waiting runs up, and claims their attempts.

use daphnis_model::{
    journal::AttemptFacts,
    name::Name,
    record::{Attempt, Work},
    run::{RunId, State},
    time::{MINUTE, Millis, SECOND, WallTime},
};

use super::{
    Pass, SlotKind,
    endings::describe,
    intake::{BLACKOUT, allowed_lateness, split},
    lease_extension,
};

/// Bounds the size of one write when many waiting runs end without starting.
const RUNS_PER_STEP: usize = 32;
/// How long a shard waits for an executor that may never come: its own of an `each_executor` job, or any for the
/// hook of a deleted job.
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
            if let Some((state, cause)) = self.reason_to_drop(&work) {
                self.report(&work, state, Some(cause), None);
                continue;
            }
            match self.claim(&mut work) {
                false if is_new => self.report(&work, State::Queued, Some("waiting for a slot".into()), None),
                false if work.stop.is_some() && !was_stopping => {
                    self.report(
                        &work,
                        State::Stopping,
                        Some("waiting for an executor to run post_force_stop".into()),
                        None,
                    );
                }
                _ => {}
            }
            self.out.record.work = Some(work);
            return;
        }
        self.wake_at(self.at.now);
    }

    fn promote(&mut self) -> Option<Work> {
        let next = *self.out.record.waiting.first()?;
        if self.at.claimer.is_none() && !self.host_has_left(next.first, next.order) {
            return None;
        }
        let origin = self.at.job.origin(next.first, next.order);
        self.out.record.waiting.splice(..1, split(origin.spec, next, next.first.at).1);
        let resume = origin.trigger.and_then(|trigger| trigger.resume.get(&origin.shard(self.at.record_index)));
        let resume = resume.cloned().unwrap_or_default();
        Some(Work {
            run: next.first,
            order: next.order,
            stage: resume.stage,
            attempts: resume.attempts,
            retries: 0,
            failovers: 0,
            not_before: WallTime::default(),
            failing_over: false,
            hook_owed: false,
            stop: None,
            checkpoint: resume.checkpoint,
            unable: Vec::new(),
            failed_on: None,
            attempt: None,
        })
    }

    /// The outcome of queued work that is to get no further attempt.
    fn reason_to_drop(&mut self, work: &Work) -> Option<(State, String)> {
        let spec = self.spec(work);
        let unstarted = work.stage == 0 && work.attempts == 0;
        if let Some(cause) = work.stop {
            let stopped = describe(cause, work, spec);
            if !(work.hook_owed && spec.task(work.stage).may_have_post_hook()) {
                return Some((State::Stopped, stopped));
            }
            // A deleted job's placement can no longer be mended.
            let is_forsaken = self.at.job.control.deleted && self.at.owned_since.is_none() && self.has_waited();
            let remark = "post_force_stop did not run, as there was no executor for it";
            return (is_forsaken || self.host_has_left(work.run, work.order))
                .then(|| (State::Stopped, format!("{stopped}; {remark}")));
        }
        if self.host_has_left(work.run, work.order) {
            return Some((if unstarted { State::Missed } else { State::Lost }, "its executor has left".into()));
        }
        if unstarted && work.order == 0 {
            let deadline = work.run.at + allowed_lateness(spec);
            if spec.is_blacked_out(work.run.at) {
                return Some((State::Skipped, BLACKOUT.into()));
            } else if self.at.now > deadline {
                return Some((State::Missed, self.too_late(spec)));
            }
            self.wake_at(deadline + 1);
        }
        None
    }

    fn host_has_left(&mut self, run: RunId, order: u64) -> bool {
        let Some(host) = self.at.job.origin(run, order).roster.host(self.at.record_index) else { return false };
        let current = &self.at.job.control.current;
        let owned_by_host = self.at.claimer.map_or(self.at.owned_since.is_some(), |claimer| claimer.name == *host);
        !owned_by_host && current.roster.host(self.at.record_index) != Some(host) && self.has_waited()
    }

    /// Whether the job has been as it is for long enough to give up on an executor.
    fn has_waited(&mut self) -> bool {
        let deadline = self.at.job.control.current.from + ABSENCE;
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
        let host = self.at.job.origin(work.run, work.order).roster.host(self.at.record_index);
        let Some(claimer) = self.at.claimer.filter(|claimer| host.is_none_or(|host| *host == claimer.name)) else {
            return false;
        };
        let hook_only = work.stop.is_some();
        let kind = if hook_only {
            SlotKind::Uncounted
        } else if self.at.now < work.not_before {
            self.wake_at(work.not_before);
            return false;
        } else if self.waits_for_move(work, &claimer.name) {
            return false;
        } else if work.failing_over && self.at.room.failover {
            SlotKind::Failover
        } else if self.at.room.ordinary {
            SlotKind::Ordinary
        } else {
            self.out.waits_for = Some(if work.failing_over { SlotKind::Failover } else { SlotKind::Ordinary });
            return false;
        };
        work.attempts += u32::from(!hook_only || work.attempts == 0);
        (work.hook_owed, work.failing_over, work.not_before) = (true, false, WallTime::default());
        work.failed_on = None;
        work.attempt = Some(Attempt {
            holder: claimer.clone(),
            fence: self.out.record.seq + 1,
            started_at: self.at.now,
            hook_only,
            stopping: hook_only,
            lease_extension: if hook_only { 0 } else { lease_extension(self.spec(work), self.at.session_timeout) },
            unkillable: false,
            wait: None,
            ending: None,
        });
        let state = if hook_only { State::Stopping } else { State::Running };
        let is_first = work.order == 0 && work.stage == 0 && work.attempts == 1 && !hook_only;
        let late = is_first.then(|| self.at.now - work.run.at - self.at.job.jitter(self.spec(work), work.run.at));
        self.report(work, state, None, self.attempt_facts(work, state).map(|facts| AttemptFacts { late, ..facts }));
        self.out.claimed = Some(kind);
        true
    }
}
