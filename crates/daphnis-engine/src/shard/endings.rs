//! Follows a shard's attempt to its end, and decides what comes after it.

use daphnis_model::{
    cause::{BACKGROUND_KILLED, Cause, Consequence, Reason},
    job::JobSpec,
    journal::AttemptFacts,
    name::Name,
    record::Work,
    run::{State, StopCause},
    time::Span,
};

use crate::shard::{Ending, Fate, LONGEST_LEAD, Pass, Progress, Verdict, listing::listed};

impl Pass<'_> {
    pub(super) fn follow_attempt(&mut self) {
        let Some(mut work) = self.out.record.work.take_if(|work| work.attempt.is_some()) else { return };
        let (progress, ending) = match self.at.fate {
            Fate::Alive(progress) => (progress, None),
            Fate::Ended(progress, ending) => (progress, Some(ending)),
            Fate::Vanished | Fate::Unstarted | Fate::StoredLate => (&Progress::default(), None),
        };
        let early_claim = work.attempt.as_mut().filter(|attempt| attempt.is_early);
        let is_unreported = early_claim.is_some();
        if let Some((attempt, started_at)) = early_claim.zip(progress.started_at) {
            attempt.started_at = started_at;
        }
        if let Some(checkpoint) = &progress.checkpoint {
            work.set_checkpoint(checkpoint);
        }
        if work.is_listing() && !matches!(self.at.fate, Fate::Alive(_)) {
            return self.end_listing(work, ending);
        } else if !matches!(self.at.fate, Fate::Alive(_)) {
            return self.end_attempt(work, ending);
        }
        work.attempt.iter_mut().for_each(|attempt| attempt.unkillable |= progress.unkillable);
        if let Some(cause) = progress.stopping.or(work.stop)
            && let Some(attempt) = work.attempt.as_mut().filter(|attempt| !attempt.stopping)
        {
            attempt.stopping = true;
            let facts = self.attempt_facts(&work, State::Stopping);
            self.report(&work, State::Stopping, Some(stop_reason(cause, &work, self.spec(&work)).into()), facts);
        } else if is_unreported {
            self.report(&work, State::Running, None, self.attempt_facts(&work, State::Running));
        }
        work.attempt.iter_mut().for_each(|attempt| attempt.is_early = false);
        self.out.record.work = Some(work);
    }

    /// A listing has succeeded only once all its keys are stored, which may take several steps.
    fn end_listing(&mut self, mut work: Work, ending: Option<&Ending>) {
        match ending.filter(|ending| ending.verdict == Verdict::Succeeded) {
            Some(Ending { list: Some(list), .. }) if self.store_pages(&mut work, list) => {
                self.end_attempt(work, ending)
            }
            Some(Ending { list: Some(_), .. }) => self.out.record.work = Some(work),
            success => {
                self.discard_pages(&mut work);
                let message = Some(Reason::ListLost);
                let lost = success.map(|ending| Ending { verdict: Verdict::Interrupted, message, ..ending.clone() });
                self.end_attempt(work, lost.as_ref().or(ending));
            }
        }
    }

    fn end_attempt(&mut self, mut work: Work, ending: Option<&Ending>) {
        let spec = self.spec(&work);
        let verdict = ending.map(|ending| ending.verdict);
        let state = match verdict {
            Some(Verdict::Succeeded) => State::Succeeded,
            Some(Verdict::Failed | Verdict::NotStarted) => State::Failed,
            Some(Verdict::Stopped(StopCause::Timeout | StopCause::Stalled)) => State::TimedOut,
            Some(Verdict::Stopped(StopCause::Operator | StopCause::Replaced)) => State::Stopped,
            Some(Verdict::Stopped(StopCause::Shutdown) | Verdict::Interrupted) | None => State::Lost,
        };
        let facts = self.attempt_facts(&work, state);
        let Some((facts, attempt)) = facts.zip(work.attempt.take()) else { return };
        let message = ending.and_then(|ending| ending.message.clone());
        let mut cause: Option<Cause> = match verdict {
            None => Some(Reason::ExecutorVanished { executor: attempt.holder.name.clone() }.into()),
            Some(Verdict::Stopped(cause)) => Some(Cause {
                reason: stop_reason(cause, &work, spec),
                then: Vec::from_iter(message.map(Consequence::Remark)),
            }),
            Some(_) => work.list.map(listed).or(message.map(Cause::from)),
        };
        // An early claim can be lost before its time. The clock of its holder may have been far ahead.
        let not_before = (attempt.is_early && ending.is_none() && self.at.now < attempt.started_at)
            .then(|| attempt.started_at.min(self.at.now + LONGEST_LEAD));
        work.not_before = not_before.unwrap_or(work.not_before);
        let mut facts = AttemptFacts {
            ended_at: Some(ending.map_or(not_before.unwrap_or(self.at.now), |ending| ending.at)),
            exit_code: ending.and_then(|ending| ending.exit_code),
            log_bytes: ending.map(|ending| ending.log_bytes),
            usage: ending.and_then(|ending| ending.usage),
            message: cause.clone(),
            ..facts
        };
        if let Some(output) = ending.filter(|_| state == State::Succeeded).and_then(|ending| ending.output.clone()) {
            work.output = Some(output);
        }
        work.hook_owed &= !matches!(verdict, Some(Verdict::Stopped(_)));
        // A service outlives any number of executors, but the hook after its stop does not.
        let vanished = verdict.is_none() && (!spec.service || attempt.hook_only);
        work.failovers += u32::from(vanished);
        let out_of_failovers = vanished && work.failovers > spec.max_failovers();
        let own_worker = &mut self.out.record.own_worker;
        *own_worker = state != State::Succeeded && (*own_worker || ending.is_some_and(|end| end.shared_worker_died));
        let starts_elsewhere =
            verdict == Some(Verdict::NotStarted) && self.may_start_elsewhere(&mut work, &attempt.holder.name);
        if !starts_elsewhere {
            work.unable.clear();
        }

        let outcome = match state {
            _ if starts_elsewhere => {
                work.not_before = self.at.now;
                cause = cause.map(|cause| cause.then(Consequence::TryingAnotherExecutor));
                None
            }
            State::Succeeded if work.is_listing() || (spec.service && work.stop.is_some()) => None,
            _ if spec.service && work.stop.is_none() && state != State::Stopped => {
                let uptime = facts.ended_at.unwrap_or(self.at.now) - attempt.started_at;
                (facts.state, cause) = self.restart(&mut work, verdict, uptime, (state, cause));
                facts.message.clone_from(&cause);
                None
            }
            State::Failed | State::TimedOut if spec.service => None,
            State::Succeeded if work.stage + 1 < spec.stage_count() => {
                work.background_killed |= cause.as_ref().is_some_and(Cause::is_background_killed);
                work = Work { stage: work.stage + 1, attempts: 0, retries: 0, ..work };
                None
            }
            State::Succeeded if work.background_killed => {
                cause = Some(Reason::from(BACKGROUND_KILLED).into());
                Some(state)
            }
            State::Lost if attempt.hook_only && out_of_failovers => {
                cause = Some(Reason::HookLost.into());
                Some(State::Stopped)
            }
            State::Lost if work.stop.is_some() => None,
            State::Lost if spec.fails_over() && out_of_failovers => {
                cause =
                    cause.map(|cause| cause.then(Consequence::FailoversSpent { max_failovers: spec.max_failovers() }));
                Some(state)
            }
            State::Lost if spec.fails_over() => {
                work.failing_over = true;
                None
            }
            State::Failed | State::TimedOut | State::Lost => {
                let wait = spec.task(work.stage).retry().and_then(|retry| retry.wait(work.retries));
                if let Some(wait) = wait {
                    work.retries += 1;
                    work.not_before = self.at.now + wait;
                    work.failed_on = Some(attempt.holder.name.clone());
                    cause =
                        cause.map(|cause| cause.then(Consequence::Retry { number: work.retries, after: Span(wait) }));
                }
                wait.is_none().then_some(state)
            }
            _ => Some(state),
        };
        let between = if work.stop.is_some() { State::Stopping } else { State::Queued };
        self.report(&work, outcome.unwrap_or(between), cause, Some(facts));
        self.out.record.work = outcome.is_none().then_some(work);
    }

    /// A fault of the host is not the job's failure, as long as some other executor may be able to start it.
    fn may_start_elsewhere(&mut self, work: &mut Work, here: &Name) -> bool {
        if !work.unable.contains(here) {
            work.unable.push(here.clone());
        }
        // An unhealthy executor loses its shards, which then wait for a healthy one.
        (self.at.is_unhealthy && self.spec(work).shard_count().is_some()) || self.alternative(work).is_some()
    }
}

pub(super) fn stop_reason(cause: StopCause, work: &Work, spec: &JobSpec) -> Reason {
    let task = spec.task(work.stage);
    match cause {
        StopCause::Operator => Reason::ForceStopped,
        StopCause::Replaced if spec.service => Reason::ServiceReplaced,
        StopCause::Replaced => Reason::Replaced,
        StopCause::Shutdown if spec.service => Reason::ServiceMoved,
        StopCause::Shutdown => Reason::ExecutorShutDown,
        StopCause::Timeout => Reason::TimedOut { timeout: task.timeout().unwrap_or_default() },
        StopCause::Stalled => Reason::Stalled { stall_timeout: task.stall_timeout().unwrap_or_default() },
    }
}
