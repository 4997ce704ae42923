//! Starts early claims at their time, and puts off storing those starts.

use std::collections::VecDeque;

use daphnis_model::{
    logs::AttemptId,
    record::{Attempt, Record},
    time::{Millis, Monotonic, SECOND},
};

use super::{Agent, Cell, Context};
use crate::{
    Job,
    executor::io::{Effect, Io, ShardId},
    recovery::Note,
    shard::SlotKind,
};

/// The wall clock and the monotonic clock may drift apart by this much while a claim waits.
const DRIFT: Millis = 10;
/// A start is stored after this long. An attempt that has ended by then needs one write and one event in all.
const REPORT_DELAY: Millis = 50;
/// The delay is 1 ms longer for each so many starts of one moment, so that they do not compete with their own writes.
const STARTS_PER_MILLI: usize = 10;
const LONGEST_REPORT_DELAY: Millis = SECOND;

/// Attempts that have just started, and whose shards put off their next write in case they end soon.
#[derive(Default)]
pub(super) struct UnreportedStarts {
    burst: Vec<AttemptId>,
    bursts: VecDeque<(Monotonic, Vec<AttemptId>)>,
}

impl UnreportedStarts {
    pub fn add(&mut self, id: AttemptId) {
        self.burst.push(id);
    }

    pub fn end_burst(&mut self, now: Monotonic) {
        if !self.burst.is_empty() {
            let at = now + LONGEST_REPORT_DELAY.min(REPORT_DELAY + (self.burst.len() / STARTS_PER_MILLI) as Millis);
            let place = self.bursts.partition_point(|(earlier, _)| *earlier <= at);
            self.bursts.insert(place, (at, std::mem::take(&mut self.burst)));
        }
    }

    pub fn next_report(&self) -> Option<Monotonic> {
        self.bursts.front().map(|(at, _)| *at)
    }

    pub fn take_due(&mut self, now: Monotonic) -> Vec<AttemptId> {
        std::iter::from_fn(|| self.bursts.pop_front_if(|(at, _)| *at <= now)).flat_map(|(_, burst)| burst).collect()
    }
}

impl Cell {
    /// Notes on the host when an early claim may start. If the executor dies before that, the claim is taken back.
    pub(super) fn note_early_claim(&mut self, id: AttemptId, claim: &Attempt, context: &Context<'_>, io: &mut Io) {
        self.release_early_claim(None, io);
        let not_before = context.now.monotonic + (claim.started_at - context.now.wall) - DRIFT;
        self.early = Some((id, not_before));
        io.emit(Effect::Keep(Note::ClaimingEarly(id, not_before)));
    }

    /// Forgets the early claim, unless it is the one that is `kept`.
    pub(super) fn release_early_claim(&mut self, kept: Option<AttemptId>, io: &mut Io) {
        if let Some((id, _)) = self.early.take_if(|(id, _)| Some(*id) != kept) {
            io.emit(Effect::Keep(Note::Released(id)));
        }
    }
}

impl Agent {
    pub(super) fn start_early_claim(
        &mut self,
        (job, key): (&Job, &ShardId),
        cell: &mut Cell,
        record: &Record,
        kind: SlotKind,
        context: &Context<'_>,
        io: &mut Io,
    ) {
        let Some((id, not_before)) = cell.early else { return };
        // The wall clock may have stepped forward, and the note on the host has to stay true.
        if context.now.monotonic < not_before {
            self.takeovers.insert((not_before, key.clone()));
            return;
        }
        self.slots.take(&job.name, kind);
        self.registry.start(id, job, record, kind, None, io);
        if let Some(item) = self.registry.item(id) {
            item.progress.started_at = Some(context.now.wall);
        }
        (cell.attempt, cell.early) = (Some(id), None);
        self.unreported.add(id);
    }
}
