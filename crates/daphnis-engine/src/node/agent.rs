//! Keeps the shards that an executor owns or holds in step with their records.
//!
//! Whatever happens only marks a shard for a visit. The visit looks at the shard as it is now.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    fleet::MemberId,
    layout::Key,
    logs::AttemptId,
    name::{Name, Uid},
    record::Record,
    time::{Millis, SECOND},
    txn::{Found, Op, Rejection},
};

use super::{
    catalog::Catalog,
    holders::{Holders, Presence},
    io::{Effect, Halt, Io, Writer},
    registry::Registry,
    slots::{Slots, Ticket},
};
use crate::{
    Job,
    shard::{self, Ending, Fate, Situation, SlotKind, Stored},
};

/// A job and one of its slots.
pub(super) type ShardKey = (Name, u32);

/// Why an executor looks after a shard.
#[derive(Clone, Copy)]
pub(super) enum Duty {
    Placed,
    /// No executor is eligible, so the leader records what becomes of its runs.
    Tended,
}

/// What a visit needs to know of the rest of the node.
pub(super) struct Context<'a> {
    pub me: &'a MemberId,
    pub catalog: &'a Catalog,
    pub now: Millis,
    pub has_lease: bool,
    /// Neither drained nor leaving.
    pub takes_work: bool,
}

#[derive(Default)]
struct Cell {
    /// A shard is briefly on two pages while they are rewritten.
    placed: u8,
    tended: u8,
    owned_since: Option<Millis>,
    uid: Option<Uid>,
    record: Sync,
    /// The slot set aside for a claim, from before it is sent until it has started or is known to have failed.
    reserved: Option<SlotKind>,
    attempt: Option<AttemptId>,
    holder: Option<MemberId>,
    watches_record: bool,
    timer: Option<Millis>,
    ticket: Option<Ticket>,
}

#[derive(Default)]
enum Sync {
    #[default]
    Unread,
    Reading,
    Known(Box<Stored>),
    /// What the record will be if the write commits.
    Writing(Box<Stored>),
}

pub(super) struct Agent {
    cells: BTreeMap<ShardKey, Cell>,
    due: BTreeSet<ShardKey>,
    timers: BTreeSet<(Millis, ShardKey)>,
    holders: Holders,
    slots: Slots,
    pub registry: Registry,
}

impl Agent {
    pub fn new(slots: u32, failover_slots: u32) -> Self {
        Self {
            cells: BTreeMap::new(),
            due: BTreeSet::new(),
            timers: BTreeSet::new(),
            holders: Holders::default(),
            slots: Slots::new(slots, failover_slots),
            registry: Registry::default(),
        }
    }

    pub fn set_duty(&mut self, key: ShardKey, duty: Duty, on: bool) {
        let cell = self.cells.entry(key.clone()).or_default();
        let count = match duty {
            Duty::Placed => &mut cell.placed,
            Duty::Tended => &mut cell.tended,
        };
        *count = if on { count.saturating_add(1) } else { count.saturating_sub(1) };
        // The last owner may have written since it was read.
        if on && matches!(cell.record, Sync::Known(_)) && cell.attempt.is_none() {
            cell.record = Sync::Unread;
        }
        self.due.insert(key);
    }

    fn keys_of(&self, job: &Name) -> impl Iterator<Item = &ShardKey> {
        self.cells.range((job.clone(), 0)..=(job.clone(), u32::MAX)).map(|(key, _)| key)
    }

    pub fn has_shards_of(&self, job: &Name) -> bool {
        self.keys_of(job).next().is_some()
    }

    /// Tending a shard runs nothing here.
    pub fn runs_shards_of(&self, job: &Name) -> bool {
        self.keys_of(job).filter_map(|key| self.cells.get(key)).any(|cell| cell.placed > 0 || cell.attempt.is_some())
    }

    pub fn revisit_job(&mut self, job: &Name) {
        let keys: Vec<_> = self.keys_of(job).cloned().collect();
        self.due.extend(keys);
    }

    pub fn revisit_all(&mut self) {
        self.due.extend(self.cells.keys().cloned());
    }

    pub fn queued(&self) -> usize {
        self.slots.queued()
    }

    /// Nothing runs, and no outcome or claim is waiting to be stored.
    pub fn is_at_rest(&self) -> bool {
        self.registry.is_empty() && self.cells.values().all(|cell| cell.reserved.is_none())
    }

    pub fn next_wake(&self) -> Option<Millis> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn on_member(&mut self, member: &MemberId, exists: bool) {
        self.due.extend(self.holders.learn(member, exists));
    }

    pub fn on_record_changed(&mut self, key: ShardKey) {
        if let Some(cell) = self.cells.get_mut(&key).filter(|cell| cell.watches_record)
            && !matches!(cell.record, Sync::Writing(_))
        {
            cell.record = Sync::Unread;
            self.due.insert(key);
        }
    }

    pub fn on_record(&mut self, job: &Job, slot: u32, record: Option<Stored>) {
        let key = (job.name.clone(), slot);
        if let Some(cell) = self.cells.get_mut(&key).filter(|cell| cell.uid == Some(job.control.uid))
            && matches!(cell.record, Sync::Reading)
        {
            // An unwritten record starts from the job's floor as of each visit.
            cell.record = Sync::Known(Box::new(record.unwrap_or_default()));
            self.due.insert(key);
        }
    }

    pub fn on_committed(&mut self, key: ShardKey, result: &Result<(), Rejection>, now: Millis, io: &mut Io) {
        let Some(cell) = self.cells.get_mut(&key) else { return };
        let Sync::Writing(written) = std::mem::take(&mut cell.record) else { return };
        match result {
            Ok(()) => cell.record = Sync::Known(written),
            Err(Rejection::Conflict(Key::Control(_) | Key::Definition(..))) => io.read(Key::Control(key.0.clone())),
            Err(Rejection::Conflict(_) | Rejection::Unknown(_)) => {}
            Err(Rejection::Refused(reason)) => {
                io.emit(Effect::Notice(format!("cannot store shard {} of {}: {reason}", key.1, key.0)));
                return Self::set_timer(&mut self.timers, &key, cell, Some(now + SECOND));
            }
        }
        self.due.insert(key);
    }

    pub fn on_progress(&mut self, id: AttemptId, update: impl FnOnce(&mut shard::Progress)) {
        if let Some(item) = self.registry.item(id) {
            update(&mut item.progress);
            self.due.insert(item.shard.clone());
        }
    }

    pub fn on_ended(&mut self, id: AttemptId, ending: Ending) {
        if let Some(item) = self.registry.item(id).filter(|item| item.ending.is_none()) {
            item.ending = Some(ending);
            self.slots.release(item.slot);
            self.due.insert(item.shard.clone());
        }
    }

    /// Jobs that the shards due for a visit belong to.
    pub fn jobs_due(&self) -> impl Iterator<Item = &Name> {
        self.due.iter().map(|(job, _)| job)
    }

    /// Returns the jobs of the shards that this executor has let go of.
    pub fn advance(&mut self, context: &Context<'_>, io: &mut Io) -> Vec<Name> {
        while self.timers.first().is_some_and(|(at, _)| *at <= context.now) {
            let Some((_, key)) = self.timers.pop_first() else { break };
            self.cells.entry(key.clone()).and_modify(|cell| cell.timer = None);
            self.due.insert(key);
        }
        let mut released = Vec::new();
        let mut cells = std::mem::take(&mut self.cells);
        while let Some(key) = self.slots.next_served().or_else(|| self.due.pop_first()) {
            if let Some(cell) = cells.get_mut(&key)
                && !self.visit(&key, cell, context, io)
            {
                self.let_go(&key, cell, io);
                cells.remove(&key);
                released.push(key.0);
            }
        }
        self.cells = cells;
        released
    }

    /// Returns whether the shard is still this executor's concern.
    fn visit(&mut self, key: &ShardKey, cell: &mut Cell, context: &Context<'_>, io: &mut Io) -> bool {
        let (name, slot) = (&key.0, key.1);
        let is_owner = cell.placed > 0 && context.takes_work;
        let has_duty = cell.placed > 0 || cell.tended > 0;
        if !is_owner && cell.attempt.is_none() {
            cell.owned_since = None;
        }
        let job = context.catalog.job(name);
        if cell.uid != job.map(|job| job.control.uid) && !matches!(cell.record, Sync::Writing(_)) {
            // A job is removed only when its records are at rest, so nothing of it is left to run or to store.
            self.let_go(key, cell, io);
            *cell = Cell {
                placed: cell.placed,
                tended: cell.tended,
                uid: job.map(|job| job.control.uid),
                ..Cell::default()
            };
        }
        let is_engaged = cell.attempt.is_some() || cell.reserved.is_some() || matches!(cell.record, Sync::Writing(_));
        let Some(job) = job.filter(|_| is_engaged || is_owner || cell.tended > 0) else {
            self.watch_holder(key, cell, None, io);
            return has_duty || is_engaged;
        };

        let stored = match std::mem::replace(&mut cell.record, Sync::Reading) {
            Sync::Known(stored) => stored,
            Sync::Unread => {
                io.read(Key::Record(job.control.uid, slot));
                return true;
            }
            busy => {
                cell.record = busy;
                return true;
            }
        };
        let stored = if stored.1.is_some() { stored } else { Box::new(shard::unwritten(job)) };
        self.run_claimed(job, slot, cell, &stored.0, context, io);
        let holder = stored.0.attempt().map(|attempt| &attempt.holder).filter(|holder| *holder != context.me);
        let presence = self.watch_holder(key, cell, holder, io);
        let is_held_elsewhere = presence.is_some_and(|presence| presence != Presence::Vanished);
        let is_concerned = cell.attempt.is_some() || cell.reserved.is_some();
        if is_held_elsewhere {
            cell.owned_since = None;
        } else if is_owner {
            cell.owned_since.get_or_insert(context.now);
        }
        let is_ready = !is_held_elsewhere && cell.reserved.is_none() && !context.catalog.is_loading(name, io);
        cell.record = if is_ready && (is_concerned || is_owner || cell.tended > 0) {
            self.step(job, key, cell, stored, context, io)
        } else {
            Sync::Known(stored)
        };
        has_duty || is_concerned || matches!(cell.record, Sync::Writing(_))
    }

    /// Makes the registry agree with what the record says of this executor.
    fn run_claimed(
        &mut self,
        job: &Job,
        slot: u32,
        cell: &mut Cell,
        record: &Record,
        context: &Context<'_>,
        io: &mut Io,
    ) {
        let own = record.attempt().filter(|attempt| attempt.holder == *context.me);
        let id = own.map(|attempt| AttemptId { job: job.control.uid, slot, fence: attempt.fence });
        if let Some(recorded) = cell.attempt.take_if(|attempt| Some(*attempt) != id) {
            self.forget_attempt(recorded, io);
        }
        let Some((id, work)) = id.zip(record.work.as_ref()) else {
            return self.unreserve(cell);
        };
        if cell.attempt.is_some() {
            self.unreserve(cell);
            if let Some(cause) = shard::stop_cause(job, slot, work) {
                self.registry.halt(id, Halt::Ladder(cause), io);
            }
            return;
        }
        // Also when the claim's reply was lost: what the record shows and the registry lacks has never started.
        let kind = *cell.reserved.get_or_insert_with(|| {
            self.slots.take(SlotKind::Ordinary);
            SlotKind::Ordinary
        });
        if context.has_lease && !context.catalog.is_loading(&job.name, io) {
            self.registry.start(id, job, work, kind, io);
            (cell.attempt, cell.reserved) = (Some(id), None);
        }
    }

    fn unreserve(&mut self, cell: &mut Cell) {
        if let Some(kind) = cell.reserved.take() {
            self.slots.release(kind);
        }
    }

    fn forget_attempt(&mut self, id: AttemptId, io: &mut Io) {
        if self.registry.item(id).is_some_and(|item| item.ending.is_none()) {
            // Only an executor that has been declared dead has a running attempt taken from it.
            io.emit(Effect::Exit(super::Exit::Expelled));
        }
        self.registry.remove(id);
    }

    /// Waits for `holder`, and for nobody else.
    fn watch_holder(
        &mut self,
        key: &ShardKey,
        cell: &mut Cell,
        holder: Option<&MemberId>,
        io: &mut Io,
    ) -> Option<Presence> {
        if let Some(former) = cell.holder.take_if(|former| Some(&*former) != holder) {
            self.holders.stop_waiting(&former, key, io);
        }
        cell.holder = holder.cloned();
        let presence = holder.map(|holder| self.holders.wait_for(holder, key, io));
        let watches_record = presence == Some(Presence::Alive) || (cell.watches_record && presence.is_some());
        if let Some(uid) = cell.uid.filter(|_| watches_record != cell.watches_record) {
            if watches_record {
                io.watch(Key::Record(uid, key.1))
            } else {
                io.unwatch(Key::Record(uid, key.1))
            }
            cell.watches_record = watches_record;
        }
        presence
    }

    fn step(
        &mut self,
        job: &Job,
        key: &ShardKey,
        cell: &mut Cell,
        stored: Box<Stored>,
        context: &Context<'_>,
        io: &mut Io,
    ) -> Sync {
        let (record, version) = &*stored;
        let may_claim = cell.placed > 0 && context.takes_work && context.has_lease;
        let situation = Situation {
            job,
            slot: key.1,
            now: context.now,
            owned_since: cell.owned_since,
            claimer: may_claim.then_some(context.me),
            room: self.slots.room(cell.ticket),
            fate: cell.attempt.and_then(|id| self.registry.fate(id)).unwrap_or(Fate::Vanished),
        };
        let mut step = shard::step(record, &situation);
        Self::set_timer(&mut self.timers, key, cell, step.wake.map(|wake| wake.max(context.now + 1)));
        self.slots.leave_queue(cell.ticket);
        cell.ticket = step.waits_for.map(|kind| self.slots.join_queue(key, kind, cell.ticket));
        if step.record == *record {
            return Sync::Known(stored);
        }
        cell.reserved = step.claimed.inspect(|kind| self.slots.take(*kind));
        // That an attempt is over holds whatever the job has become, and its record cannot have been removed.
        let only_ends = cell.attempt.is_some()
            && !step.record.is_busy()
            && record.waiting.is_empty()
            && (step.record.fire, step.record.order) == (record.fire, record.order);
        let mut txn = step.txn(job, key.1, *version);
        txn.ops.retain(|op| !(only_ends && matches!(op, Op::Check(..))));
        txn.ops.insert(0, Op::Check(Key::Member(context.me.clone()), None));
        io.commit(Writer::Shard(key.0.clone(), key.1), txn);
        Sync::Writing(Box::new((step.record, Some(version.map_or(0, |version| version.wrapping_add(1))))))
    }

    fn set_timer(timers: &mut BTreeSet<(Millis, ShardKey)>, key: &ShardKey, cell: &mut Cell, wake: Option<Millis>) {
        if cell.timer == wake {
            return;
        } else if let Some(old) = std::mem::replace(&mut cell.timer, wake) {
            timers.remove(&(old, key.clone()));
        }
        timers.extend(wake.map(|wake| (wake, key.clone())));
    }

    fn let_go(&mut self, key: &ShardKey, cell: &mut Cell, io: &mut Io) {
        Self::set_timer(&mut self.timers, key, cell, None);
        self.slots.leave_queue(cell.ticket);
        self.watch_holder(key, cell, None, io);
        self.unreserve(cell);
        if let Some(id) = cell.attempt.take() {
            self.forget_attempt(id, io);
        }
    }
}

/// A record as read: `None` if it has never been written.
pub(super) fn decode_record(key: &Key, found: &Found, io: &mut Io) -> Result<Option<Stored>, ()> {
    Ok(io.decode(key, found)?.map(|(record, version)| (record, Some(version))))
}
