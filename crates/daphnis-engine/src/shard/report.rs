//! Turns a shard's transitions into journal events and receipts.

use daphnis_model::{
    cause::{Cause, Reason},
    chain::{Receipt, ReceiptData, ShardResult},
    job::JobSpec,
    journal::{AttemptFacts, Stretch, Transition, What},
    record::{Waiting, Work},
    run::{RunId, Source, State},
};

use crate::shard::Pass;

/// Longer stretches of runs with one outcome are recorded as one event.
const LISTED_RUNS: u64 = 8;

impl<'a> Pass<'a> {
    pub(super) fn spec(&self, work: &Work) -> &'a JobSpec {
        self.at.job.origin(work.run, work.source).spec
    }

    pub(super) fn attempt_facts(&self, work: &Work, state: State) -> Option<AttemptFacts> {
        work.attempt.as_ref().map(|attempt| AttemptFacts {
            record_index: self.at.record_index,
            fence: attempt.fence,
            number: work.attempts,
            stage: self.spec(work).task(work.stage).stage_name().cloned(),
            executor: attempt.holder.name.clone(),
            state,
            started_at: attempt.started_at,
            late: None,
            ended_at: None,
            hook_only: attempt.hook_only,
            exit_code: None,
            message: None,
            log_bytes: None,
        })
    }

    pub(super) fn report(&mut self, work: &Work, state: State, cause: Option<Cause>, attempt: Option<AttemptFacts>) {
        let stage = self.spec(work).task(work.stage).stage_name().cloned();
        let checkpoint = work.checkpoint.clone().filter(|_| state.is_final() && state != State::Succeeded);
        let output = work.output.clone().filter(|_| state.is_final());
        if state.is_final() {
            self.note_delay(work);
        }
        self.emit(work.run, work.source, state, |base| Transition {
            cause,
            stage,
            checkpoint,
            output,
            attempt,
            ..base
        });
    }

    /// Gives an outcome to runs that never started.
    pub(super) fn close(&mut self, runs: Waiting, state: State, reason: Reason) {
        let origin = self.at.job.origin(runs.first, runs.source);
        let count = if runs.first.at == runs.last { 1 } else { origin.times().count(runs.first.at, runs.last) };
        let (stretch, events) =
            if count > LISTED_RUNS { (Some(Stretch { last: runs.last, count }), 1) } else { (None, count) };
        // A rerun that never starts leaves the shard where it was, for the next rerun.
        let resume = origin.trigger.and_then(|trigger| trigger.resume.get(&origin.shard(self.at.record_index)));
        for at in std::iter::successors(Some(runs.first.at), |at| origin.times().next(*at)).take(events as usize) {
            self.emit(runs.first.at(at), runs.source, state, |base| Transition {
                cause: Some(reason.clone().into()),
                stretch,
                stage: resume.and_then(|resume| origin.spec.task(resume.stage).stage_name().cloned()),
                checkpoint: resume.and_then(|resume| resume.checkpoint.clone()),
                output: resume.and_then(|resume| resume.output.clone()),
                ..base
            });
        }
    }

    fn emit(&mut self, run: RunId, source: Source, state: State, complete: impl FnOnce(Transition) -> Transition) {
        let (job, record_index) = (self.at.job, self.at.record_index);
        let origin = job.origin(run, source);
        self.out.record.seq += 1;
        let transition = complete(Transition {
            run: origin.facts(run),
            shard: origin.shard(record_index),
            seq: self.out.record.seq,
            state,
            cause: None,
            stretch: None,
            stage: None,
            checkpoint: None,
            output: None,
            attempt: None,
        });
        if state.is_final() && job.control.has_dependants && origin.trigger.is_none_or(|trigger| !trigger.no_downstream)
        {
            let participants = transition.run.participants.unwrap_or(transition.run.shards);
            let receipt = Receipt { job: job.control.uid, run, source, participants, record_index, state };
            let (param, shard_param) = (origin.param(), origin.shard_param(record_index));
            let result = || ShardResult::new(transition.shard, param, shard_param, transition.output.as_deref());
            let data = ReceiptData {
                initiator: origin.initiator(),
                shards: transition.run.shards,
                last: transition.stretch.map(|stretch| stretch.last),
                result: (state == State::Succeeded).then(result),
                carried: origin.trigger.and_then(|trigger| trigger.carried.get(&run.at)).copied(),
            };
            self.out.receipts.push((receipt, data));
        }
        self.out.events.push(job.event(self.at.now, What::Shard(Box::new(transition))));
    }
}
