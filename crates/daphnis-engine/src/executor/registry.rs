//! The running-item registry: one table of this executor's attempts, scheduled and failed-over alike.
//!
//! An entry stays until the record no longer shows its attempt, that is, until its outcome is stored.

use rustc_hash::FxHashMap;
use std::{collections::BTreeSet, sync::Arc};

use daphnis_model::{logs::AttemptId, name::Uid, record::Record, time::Millis};

use crate::{
    Job,
    executor::io::{Effect, Halt, Io, Launch, ShardId},
    shard,
    shard::{Ending, Fate, Progress, SlotKind},
};

pub(super) struct Item {
    pub shard: ShardId,
    pub revision: u32,
    pub slot_kind: SlotKind,
    pub progress: Progress,
    pub ending: Option<Ending>,
    /// The record names an earlier session of this executor, so the present lease does not cover the attempt.
    pub is_from_former_session: bool,
    lease_extension: Millis,
    halt: Option<Halt>,
}

#[derive(Default)]
pub(super) struct Registry(FxHashMap<AttemptId, Item>);

impl Registry {
    /// Starts an attempt whose claim is known to be stored.
    pub fn start(
        &mut self,
        id: AttemptId,
        job: &Job,
        record: &Record,
        slot_kind: SlotKind,
        unfinished_keys: Option<Arc<BTreeSet<Uid>>>,
        io: &mut Io,
    ) {
        let Some((work, attempt)) = record.work.as_ref().zip(record.attempt()) else { return };
        let lease_extension = attempt.lease_extension;
        let origin = job.origin(work.run, work.source);
        let (shard, key) = (job.shard_of(id.record_index, work), work.key.as_ref());
        let stopped = shard::stop_cause(job, id.record_index, work);
        io.emit(Effect::Start(Box::new(Launch {
            id,
            job: job.name.clone(),
            revision: origin.revision,
            spec: origin.spec.clone(),
            run: work.run,
            zone: origin.trigger.and_then(|trigger| trigger.zone.as_ref()).unwrap_or(origin.spec.zone()).clone(),
            inputs: origin.inputs(work.run),
            stage: work.stage,
            shard,
            shard_count: key.map_or(origin.roster.len() - u32::from(work.is_listing()), |key| key.count.keys),
            shard_param: key.map_or(origin.shard_param(id.record_index), |key| &key.text).into(),
            unfinished_keys,
            param: origin.param().into(),
            attempt: work.attempts,
            checkpoint: work.checkpoint.clone(),
            stopped,
            lease_extension,
            own_worker: record.own_worker,
        })));
        let (shard, halt) = ((job.name.clone(), id.record_index), stopped.map(Halt::Ladder));
        let item = Item {
            shard,
            revision: origin.revision,
            slot_kind,
            progress: Progress::default(),
            ending: None,
            is_from_former_session: false,
            lease_extension,
            halt,
        };
        self.0.insert(id, item);
    }

    pub fn item(&mut self, id: AttemptId) -> Option<&mut Item> {
        self.0.get_mut(&id)
    }

    pub fn fate(&self, id: AttemptId) -> Option<Fate<'_>> {
        let item = self.0.get(&id)?;
        Some(item.ending.as_ref().map_or(Fate::Alive(&item.progress), |ending| Fate::Ended(&item.progress, ending)))
    }

    pub fn remove(&mut self, id: AttemptId) {
        self.0.remove(&id);
    }

    pub fn halt(&mut self, id: AttemptId, halt: Halt, io: &mut Io) {
        let Some(item) = self.0.get_mut(&id).filter(|item| item.ending.is_none()) else { return };
        // A stop ladder keeps its first cause, so a second ladder is not sent.
        if item.halt.is_none_or(|sent| sent < halt && !matches!(halt, Halt::Ladder(_))) {
            item.halt = Some(halt);
            io.emit(Effect::Halt(id, halt));
        }
    }

    pub fn halt_all(&mut self, halt: Halt, io: &mut Io) {
        for id in self.0.keys().copied().collect::<Vec<_>>() {
            self.halt(id, halt, io);
        }
    }

    /// Interrupts the attempts whose lease extension has run out. `overdue` is the time since the lease lapsed.
    pub fn interrupt_overdue(&mut self, overdue: Millis, margin: Millis, io: &mut Io) {
        let ids = self.0.iter().filter(|(_, item)| item.lease_extension <= overdue).map(|(id, _)| *id);
        for id in ids.collect::<Vec<_>>() {
            self.halt(id, Halt::Interrupt(margin), io);
        }
    }

    fn live(&self) -> impl Iterator<Item = &Item> {
        self.0.values().filter(|item| item.ending.is_none())
    }

    /// Returns the shortest lease extension of the running attempts. Unkillable attempts do not count, because the
    /// supervisor could not kill them either.
    pub fn shortest_lease_extension(&self) -> Option<Millis> {
        self.live().filter(|item| !item.progress.unkillable).map(|item| item.lease_extension).min()
    }

    pub fn begin_new_session(&mut self) {
        self.0.values_mut().for_each(|item| item.is_from_former_session = true);
    }

    pub fn runs_attempts_of_former_session(&self) -> bool {
        self.live().any(|item| item.is_from_former_session)
    }

    pub fn has_live_attempts(&self) -> bool {
        self.live().next().is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
