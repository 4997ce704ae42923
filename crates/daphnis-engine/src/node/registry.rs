//! The running-item registry: one table of this executor's attempts, scheduled and failed-over alike.
//!
//! An entry stays until the record no longer shows its attempt, that is, until its outcome is stored.

use std::collections::BTreeMap;

use daphnis_model::{logs::AttemptId, record::Work};

use super::{
    agent::ShardKey,
    io::{Effect, Halt, Io, Launch},
};
use crate::{
    Job,
    shard::{self, Ending, Fate, Progress, SlotKind},
};

pub(super) struct Item {
    pub shard: ShardKey,
    pub slot: SlotKind,
    pub progress: Progress,
    pub ending: Option<Ending>,
    halt: Option<Halt>,
}

#[derive(Default)]
pub(super) struct Registry(BTreeMap<AttemptId, Item>);

impl Registry {
    /// Starts an attempt whose claim is known to be stored.
    pub fn start(&mut self, id: AttemptId, job: &Job, work: &Work, slot: SlotKind, io: &mut Io) {
        let origin = job.origin(work.run, work.order);
        let shard = origin.shard(id.slot);
        let host = origin.roster.host(id.slot).map(|host| &**host);
        let param = origin.trigger.and_then(|trigger| trigger.param.as_ref()).or(origin.spec.param.as_ref());
        let stopped = shard::stop_cause(job, id.slot, work);
        io.emit(Effect::Start(Box::new(Launch {
            id,
            job: job.name.clone(),
            revision: origin.revision,
            spec: origin.spec.clone(),
            run: work.run,
            stage: work.stage,
            shard,
            shard_count: origin.roster.len(),
            shard_param: host.or(origin.spec.shard_param(shard)).unwrap_or_default().into(),
            param: param.cloned().unwrap_or_default(),
            attempt: work.attempts,
            checkpoint: work.checkpoint.clone(),
            stopped,
        })));
        let (shard, halt) = ((job.name.clone(), id.slot), stopped.map(Halt::Ladder));
        self.0.insert(id, Item { shard, slot, progress: Progress::default(), ending: None, halt });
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
        // The first cause of a ladder stands.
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

    pub fn has_live_attempts(&self) -> bool {
        self.0.values().any(|item| item.ending.is_none())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
