//! The shard of a service has one run, whose attempts follow each other until the run is stopped or replaced.

use daphnis_model::{
    Blob,
    cause::{Cause, Consequence, Reason},
    control::Trigger,
    encode_text,
    job::JobSpec,
    keys,
    name::Uid,
    record::Work,
    run::{State, StopCause},
    time::{Millis, Span},
};

use super::{Pass, Verdict};
use crate::{backlog::Backlog, service};

/// Returns a hash of the `shards` of a service.
fn sharding(spec: &JobSpec) -> Option<Uid> {
    spec.service.then(|| keys::hash(&encode_text(&spec.shards)))
}

impl Pass<'_> {
    /// Returns why the shard does not take a trigger of a service, if it does not.
    pub(super) fn reason_to_ignore(&self, trigger: &Trigger) -> Option<Reason> {
        let (job, record_index) = (self.at.job, self.at.record_index);
        if !job.revision(trigger.revision).service {
            return None;
        }
        let is_up = service::is_up(Backlog { job, record_index, record: &self.out.record }, Some(trigger.source()));
        match trigger.rollout {
            None => is_up.then_some(Reason::ServiceRunning),
            Some(rollout) => (!is_up && !rollout.is_resharding).then_some(Reason::ServiceStopped),
        }
    }

    /// An edit or a stop ends the run, but the service goes on from where it was.
    pub(super) fn note_end_of_service(&mut self, work: &Work) {
        self.out.record.ended_service = self.spec(work).service.then_some(work.source);
        self.out.record.kept_checkpoint = sharding(self.spec(work)).zip(work.checkpoint.clone());
    }

    /// After an edit of `shards`, the shard's number stands for other data, so the checkpoint is dropped.
    pub(super) fn take_kept_checkpoint(&mut self, spec: &JobSpec) -> Option<Blob> {
        let (made_under, checkpoint) = self.out.record.kept_checkpoint.take()?;
        (sharding(spec) == Some(made_under)).then_some(checkpoint)
    }

    /// Decides when the next attempt starts, after one that lasted for `uptime`. Returns the state and the cause with
    /// which that attempt is recorded.
    pub(super) fn restart(
        &self,
        work: &mut Work,
        verdict: Option<Verdict>,
        uptime: Millis,
        (state, cause): (State, Option<Cause>),
    ) -> (State, Option<Cause>) {
        if uptime >= service::STABLE {
            work.retries = 0;
        }
        if verdict == Some(Verdict::Stopped(StopCause::Shutdown)) {
            return (State::Stopped, cause);
        } else if state == State::Lost {
            work.failing_over = true;
            return (state, cause);
        }
        let wait = self.spec(work).retry.unwrap_or_default().wait_to_restart(work.retries);
        (work.retries, work.not_before) = (work.retries + 1, self.at.now + wait);
        let cause = cause.filter(|_| state != State::Succeeded).unwrap_or(Reason::ServiceExited.into());
        let state = if state == State::Succeeded { State::Failed } else { state };
        (state, Some(cause.then(Consequence::Restart { number: work.retries, after: Span(wait) })))
    }
}
