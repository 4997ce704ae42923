//! Turns a shard's transitions into journal events and receipts.

use daphnis_model::{
    cause::{Cause, Reason},
    chain::{Receipt, ReceiptData, ShardResult},
    job::JobSpec,
    journal::{AttemptFacts, Stretch, Transition, What},
    keys::LISTING,
    record::{Waiting, Work},
    run::{Source, State},
    time::{Millis, WallTime},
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
            late: attempt.is_early.then(|| self.lateness(work, attempt.started_at)),
            ended_at: None,
            hook_only: attempt.hook_only,
            exit_code: None,
            message: None,
            log_bytes: None,
            usage: None,
            is_of_service: self.spec(work).service,
        })
    }

    /// Returns how long after its due time a fire has started.
    pub(super) fn lateness(&self, work: &Work, started_at: WallTime) -> Millis {
        started_at - work.run.at - self.at.job.jitter(self.spec(work), work.run.at)
    }

    pub(super) fn report(&mut self, work: &Work, state: State, cause: Option<Cause>, attempt: Option<AttemptFacts>) {
        if state.is_final() {
            self.note_end(work);
        }
        let transition = self.transition_of(self.at.record_index, work, state);
        self.emit(self.at.record_index, Transition { cause, attempt, ..transition });
    }

    /// Reports the first state of a key, whose record has this index.
    pub(super) fn report_new_key(&mut self, record_index: u32, work: &Work, state: State, cause: Option<Cause>) {
        let key = work.key.as_ref().map(|key| key.text.clone());
        self.emit(record_index, Transition { cause, key, ..self.transition_of(record_index, work, state) });
    }

    pub(super) fn note_end(&mut self, work: &Work) {
        self.note_delay(work);
        self.note_end_of_service(work);
        self.note_time_of_end();
    }

    fn note_time_of_end(&mut self) {
        self.out.record.ended_at = self.at.job.spec.delay().map(|_| self.at.now);
    }

    fn transition_of(&self, record_index: u32, work: &Work, state: State) -> Transition {
        let origin = self.at.job.origin(work.run, work.source);
        let count = work.key.as_ref().map(|key| key.count).or(work.finished_list().map(|list| list.count));
        let run = count.map_or_else(|| origin.facts(work.run), |count| origin.facts_with(work.run, count));
        Transition {
            stage: origin.spec.task(work.stage).stage_name().cloned(),
            checkpoint: work.checkpoint.clone().filter(|_| state.is_final() && state != State::Succeeded),
            output: work.output.clone().filter(|_| state.is_final()),
            key: work.key.as_ref().filter(|_| state.is_final()).map(|key| key.text.clone()),
            ..Transition::bare(run, self.at.job.shard_of(record_index, work), state)
        }
    }

    /// Gives an outcome to runs that never started.
    pub(super) fn close(&mut self, runs: Waiting, state: State, reason: Reason) {
        let origin = self.at.job.origin(runs.first, runs.source);
        let count = if runs.first.at == runs.last { 1 } else { origin.times().count(runs.first.at, runs.last) };
        // An event costs nearly as much as a run. An executor that has no time for its runs has none for those either.
        let most_listed = if self.at.is_overloaded { 1 } else { LISTED_RUNS };
        let (stretch, events) =
            if count > most_listed { (Some(Stretch { last: runs.last, count }), 1) } else { (None, count) };
        // A rerun that never starts leaves the shard where it was, for the next rerun.
        let resume = origin.trigger.and_then(|trigger| trigger.resume.get(&origin.shard(self.at.record_index)));
        for at in std::iter::successors(Some(runs.first.at), |at| origin.times().next(*at)).take(events as usize) {
            let transition = Transition {
                cause: Some(reason.clone().into()),
                stretch,
                stage: resume.and_then(|resume| origin.spec.task(resume.stage).stage_name().cloned()),
                checkpoint: resume.and_then(|resume| resume.checkpoint.clone()),
                output: resume.and_then(|resume| resume.output.clone()),
                ..Transition::bare(origin.facts(runs.first.at(at)), origin.shard(self.at.record_index), state)
            };
            self.emit(self.at.record_index, transition);
        }
        self.note_time_of_end();
    }

    /// Gives the transition its number.
    fn emit(&mut self, record_index: u32, mut transition: Transition) {
        self.out.record.seq += 1;
        transition.seq = self.out.record.seq;
        if transition.state.is_final() {
            self.out.receipts.extend(self.receipt(record_index, &transition));
        }
        self.out.events.push(self.at.job.event(self.at.now, What::Shard(Box::new(transition))));
    }

    /// With `@delay`, receipts also tell the leader that a fire has ended.
    fn receipt(&self, record_index: u32, transition: &Transition) -> Option<(Receipt, ReceiptData)> {
        let (job, &Transition { run, shard, state, .. }) = (self.at.job, transition);
        let origin = job.origin(run.id, run.source);
        let is_wanted = job.control.has_dependants && origin.trigger.is_none_or(|trigger| !trigger.no_downstream);
        if !is_wanted && (run.source != Source::Schedule || origin.spec.delay().is_none()) {
            return None;
        }
        let (participants, is_listing) = (run.participants.unwrap_or(run.shards), shard == LISTING);
        let shard_param = transition.key.as_deref().unwrap_or(origin.shard_param(record_index));
        let result = || ShardResult::new(shard, origin.param(), shard_param, transition.output.as_deref());
        let data = ReceiptData {
            initiator: origin.initiator(),
            shards: run.shards - u32::from(run.is_listed),
            last: transition.stretch.map(|stretch| stretch.last),
            result: (is_wanted && state == State::Succeeded && !is_listing).then(result),
            carried: origin.trigger.and_then(|trigger| trigger.carried.get(&run.id.at)).copied(),
            is_listing,
        };
        Some((
            Receipt { job: job.control.uid, run: run.id, source: run.source, participants, record_index, state },
            data,
        ))
    }
}
