//! Keeps the shards that an executor owns or holds in step with their records.
//!
//! An event only marks a shard for a visit. The visit then decides from the current state of the shard.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    alert::AlertEvent,
    cause::Reason,
    encode,
    explanation::AlertDetail,
    fleet::{Member, MemberId},
    journal::{Event, What},
    layout::NodeKey,
    logs::AttemptId,
    name::{Name, Uid},
    record::{Attempt, Record},
    time::{Millis, Monotonic, SECOND, WallTime},
    txn::{Found, Op, Rejection, Txn},
};

use crate::{
    Job,
    clock::Now,
    executor::{
        catalog::Catalog,
        holders::{Holders, Presence},
        io::{Effect, Halt, Io, ShardId, Writer},
        peers::Peers,
        profile::Profile,
        registry::Registry,
        slot_moves::SlotMoves,
        slots::{Slots, Ticket},
    },
    recovery::Note,
    shard,
    shard::{Ending, Fate, Situation, SlotKind, Stored, Verdict},
    takeover,
    takeover::{Countdown, Takeover},
};

/// Why an executor looks after a shard.
#[derive(Clone, Copy)]
pub(super) enum Duty {
    Placed,
    /// No executor is eligible, so the leader records what becomes of its runs.
    Tended,
}

/// This is what a visit needs to know about the rest of the executor.
pub(super) struct Context<'a> {
    pub me: &'a MemberId,
    /// These are the member ids that this executor had in its earlier sessions.
    pub former: &'a BTreeSet<MemberId>,
    pub catalog: &'a Catalog,
    pub now: Now,
    pub has_lease: bool,
    /// The executor takes work while it is neither drained nor leaving.
    pub takes_work: bool,
    /// Takeovers wait until this monotonic time. Other executors may have been cut off as this one was, and they need
    /// time to come back.
    pub takeovers_from: Monotonic,
    /// This has the same meaning as in [`Situation`].
    pub session_timeout: Option<Millis>,
}

impl Context<'_> {
    fn is_me(&self, holder: &MemberId) -> bool {
        holder == self.me || self.former.contains(holder)
    }
}

#[derive(Default)]
struct Cell {
    /// This is a count, because a shard is briefly on two pages while the pages are rewritten.
    placed: u8,
    tended: u8,
    owned_since: Option<WallTime>,
    uid: Option<Uid>,
    record: Sync,
    /// This slot is reserved from before a claim is sent until its attempt has started or the claim is known to have
    /// failed.
    reserved: Option<SlotKind>,
    /// This claim was noted on this host before it was sent.
    noted: Option<AttemptId>,
    attempt: Option<AttemptId>,
    countdown: Option<Countdown>,
    holder: Option<MemberId>,
    watches_record: bool,
    timer: Option<WallTime>,
    ticket: Option<Ticket>,
}

#[derive(Default)]
enum Sync {
    #[default]
    Unread,
    Reading,
    Known(Box<Stored>),
    /// A write is in flight. The record will have this value if the write commits.
    Writing(Box<Stored>),
}

pub(super) struct Agent {
    cells: BTreeMap<ShardId, Cell>,
    due: BTreeSet<ShardId>,
    timers: BTreeSet<(WallTime, ShardId)>,
    /// The waits for vanished holders end at these monotonic times. An entry that is no longer needed only costs a
    /// visit.
    takeovers: BTreeSet<(Monotonic, ShardId)>,
    holders: Holders,
    slots: Slots,
    slot_moves: SlotMoves,
    pub registry: Registry,
    pub profile: Profile,
    pub peers: Peers,
}

impl Agent {
    pub fn new(member: Member) -> Self {
        Self {
            cells: BTreeMap::new(),
            due: BTreeSet::new(),
            timers: BTreeSet::new(),
            takeovers: BTreeSet::new(),
            holders: Holders::default(),
            slots: Slots::new(member.slots, member.failover_slots),
            slot_moves: SlotMoves::default(),
            registry: Registry::default(),
            profile: Profile::new(member),
            peers: Peers::default(),
        }
    }

    pub fn set_duty(&mut self, key: ShardId, duty: Duty, on: bool) {
        let cell = self.cells.entry(key.clone()).or_default();
        let count = match duty {
            Duty::Placed => &mut cell.placed,
            Duty::Tended => &mut cell.tended,
        };
        *count = if on { count.saturating_add(1) } else { count.saturating_sub(1) };
        // The last owner may have written the record since this executor read it.
        if on && matches!(cell.record, Sync::Known(_)) && cell.attempt.is_none() {
            cell.record = Sync::Unread;
        }
        self.due.insert(key);
    }

    /// Forgets the placement, because shards are placed with one session and a new session starts with none. Running
    /// attempts stay.
    pub fn begin_new_session(&mut self) {
        self.cells.values_mut().for_each(|cell| (cell.placed, cell.tended) = (0, 0));
        self.registry.begin_new_session();
        self.revisit_all();
    }

    fn keys_of(&self, job: &Name) -> impl Iterator<Item = &ShardId> {
        self.cells.range((job.clone(), 0)..=(job.clone(), u32::MAX)).map(|(key, _)| key)
    }

    pub fn has_shards_of(&self, job: &Name) -> bool {
        self.keys_of(job).next().is_some()
    }

    /// Returns whether a shard of `job` is placed or has an attempt here. A tended shard runs nothing, so it does not
    /// count.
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

    /// Returns whether nothing runs, and no outcome or claim is waiting to be stored.
    pub fn is_at_rest(&self) -> bool {
        self.registry.is_empty() && self.cells.values().all(|cell| cell.reserved.is_none())
    }

    /// Returns the time until the next timer is due.
    pub fn sleep_for(&self, now: Now) -> Option<Millis> {
        let monotonic = self.takeovers.first().map(|(at, _)| *at).into_iter().chain(self.slot_moves.next_check);
        monotonic.map(|at| at - now.monotonic).chain(self.timers.first().map(|(at, _)| *at - now.wall)).min()
    }

    pub fn on_fleet_read(&mut self, key: &NodeKey, found: &Found, now: Now, io: &mut Io) {
        self.due.extend(self.peers.on_read(key, found, now.monotonic, io));
    }

    pub fn on_member(&mut self, member: &MemberId, exists: bool) {
        self.due.extend(self.holders.learn(member, exists));
    }

    pub fn on_record_changed(&mut self, key: ShardId) {
        if let Some(cell) = self.cells.get_mut(&key).filter(|cell| cell.watches_record)
            && !matches!(cell.record, Sync::Writing(_))
        {
            cell.record = Sync::Unread;
            self.due.insert(key);
        }
    }

    pub fn on_record(&mut self, job: &Job, record_index: u32, record: Option<Stored>) {
        let key = (job.name.clone(), record_index);
        if let Some(cell) = self.cells.get_mut(&key).filter(|cell| cell.uid == Some(job.control.uid))
            && matches!(cell.record, Sync::Reading)
        {
            // An unwritten record starts from the job's floor as of each visit.
            cell.record = Sync::Known(Box::new(record.unwrap_or_default()));
            self.due.insert(key);
        }
    }

    pub fn on_committed(&mut self, key: ShardId, result: &Result<(), Rejection>, now: WallTime, io: &mut Io) {
        let Some(cell) = self.cells.get_mut(&key) else { return };
        let Sync::Writing(written) = std::mem::take(&mut cell.record) else { return };
        match result {
            Ok(()) => cell.record = Sync::Known(written),
            Err(Rejection::Conflict(NodeKey::Control(_) | NodeKey::Definition(..))) => {
                io.read(NodeKey::Control(key.0.clone()))
            }
            Err(Rejection::Conflict(_) | Rejection::Unknown(_)) => {}
            Err(Rejection::Refused(_)) => return Self::set_timer(&mut self.timers, &key, cell, Some(now + SECOND)),
        }
        self.due.insert(key);
    }

    pub fn on_progress(&mut self, id: AttemptId, update: impl FnOnce(&mut shard::Progress)) {
        if let Some(item) = self.registry.item(id) {
            update(&mut item.progress);
            self.due.insert(item.shard.clone());
        }
    }

    pub fn on_ended(&mut self, id: AttemptId, ending: Ending, now: Now, io: &mut Io) {
        let Some(item) = self.registry.item(id).filter(|item| item.ending.is_none()) else { return };
        io.emit(Effect::Keep(Note::Ended(id, ending.clone(), item.progress.checkpoint.clone())));
        match ending.verdict {
            // The fault of an unhealthy executor is not about this job, and ends when the executor is healthy again.
            Verdict::NotStarted if self.profile.member().unhealthy.is_none() => {
                let reason = match &ending.message {
                    Some(Reason::CannotStart { problem: text } | Reason::Message { text }) => text,
                    _ => "",
                };
                self.profile.note_start_failure(&item.shard.0, item.revision, reason, now.monotonic);
            }
            Verdict::Succeeded | Verdict::Failed => self.profile.clear_start_failure(&item.shard.0),
            _ => {}
        }
        item.ending = Some(ending);
        self.slots.release(&item.shard.0, item.slot_kind);
        self.due.insert(item.shard.clone());
    }

    /// Returns the jobs of the shards that are due for a visit.
    pub fn jobs_due(&self) -> impl Iterator<Item = &Name> {
        self.due.iter().map(|(job, _)| job)
    }

    /// Returns the jobs of the shards that this executor has let go of.
    pub fn advance(&mut self, context: &Context<'_>, io: &mut Io) -> Vec<Name> {
        while self.timers.first().is_some_and(|(at, _)| *at <= context.now.wall) {
            let Some((_, key)) = self.timers.pop_first() else { break };
            self.cells.entry(key.clone()).and_modify(|cell| cell.timer = None);
            self.due.insert(key);
        }
        while self.takeovers.first().is_some_and(|(at, _)| *at <= context.now.monotonic) {
            self.due.extend(self.takeovers.pop_first().map(|(_, key)| key));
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
        let now = context.now.monotonic;
        if let Some(fleet) = self.slot_moves.check(&self.slots, &mut self.profile, &mut self.peers, now, io) {
            self.slot_moves.offer(&self.slots, fleet, context.catalog, context.me, &mut self.profile);
        }
        released
    }

    /// Returns whether the shard is still this executor's concern.
    fn visit(&mut self, key: &ShardId, cell: &mut Cell, context: &Context<'_>, io: &mut Io) -> bool {
        let (name, record_index) = (&key.0, key.1);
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
            self.profile.set_move(key, None);
            return has_duty || is_engaged;
        };

        let stored = match std::mem::replace(&mut cell.record, Sync::Reading) {
            Sync::Known(stored) => stored,
            Sync::Unread => {
                io.read(NodeKey::Record(job.control.uid, record_index));
                return true;
            }
            busy => {
                cell.record = busy;
                return true;
            }
        };
        let stored = if stored.1.is_some() { stored } else { Box::new(shard::unwritten(job)) };
        self.run_claimed(job, record_index, cell, &stored.0, context, io);
        let is_concerned = cell.attempt.is_some() || cell.reserved.is_some();
        let foreign = stored.0.attempt().filter(|attempt| !context.is_me(&attempt.holder));
        let takeover = match self.watch_holder(key, cell, foreign, io).zip(foreign) {
            None => Takeover::Now,
            Some((Presence::Vanished, attempt)) => Self::takeover(attempt, cell, context),
            Some(_) => Takeover::Later(None),
        };
        if takeover != Takeover::Now {
            cell.owned_since = None;
            self.profile.set_move(key, None);
        } else if is_owner {
            cell.owned_since.get_or_insert(context.now.wall);
        }
        // An attempt that has ended needs no adoption, as the write of its outcome removes it from the record.
        let is_adopted = stored.0.attempt().is_some_and(|attempt| context.former.contains(&attempt.holder))
            && !matches!(cell.attempt.and_then(|id| self.registry.fate(id)), Some(Fate::Ended(..)));
        let is_ready = cell.reserved.is_none() && !context.catalog.is_loading(name, io);
        cell.record = match takeover {
            Takeover::Now if is_adopted => Self::amend(job, key, *stored, context, io, |attempt| {
                (attempt.holder, attempt.wait) = (context.me.clone(), None);
            }),
            Takeover::Now if is_ready && (is_concerned || is_owner || cell.tended > 0) => {
                self.step(job, key, cell, stored, context, io)
            }
            Takeover::Store(wait) => Self::amend(job, key, *stored, context, io, |attempt| attempt.wait = Some(wait)),
            Takeover::Later(Some(at)) => {
                self.takeovers.insert((at, key.clone()));
                Sync::Known(stored)
            }
            Takeover::Now | Takeover::Later(None) => Sync::Known(stored),
        };
        has_duty || is_concerned || matches!(cell.record, Sync::Writing(_))
    }

    fn takeover(attempt: &Attempt, cell: &mut Cell, context: &Context<'_>) -> Takeover {
        match takeover::decide(attempt, &mut cell.countdown, context.now) {
            // The holder may be on its way back from the same outage, with the outcome of this attempt.
            Takeover::Now if attempt.ending.is_none() && !context.has_lease => Takeover::Later(None),
            Takeover::Now if attempt.ending.is_none() && context.now.monotonic < context.takeovers_from => {
                Takeover::Later(Some(context.takeovers_from))
            }
            takeover => takeover,
        }
    }

    /// Writes a change to the record's attempt that is not a transition of the shard.
    fn amend(
        job: &Job,
        key: &ShardId,
        (mut record, version): Stored,
        context: &Context<'_>,
        io: &mut Io,
        change: impl FnOnce(&mut Attempt),
    ) -> Sync {
        let mut txn = Txn::default();
        if let Some(work) = &mut record.work
            && let Some(attempt) = &mut work.attempt
        {
            let was_awaited = attempt.wait.is_some();
            change(attempt);
            if attempt.unkillable && attempt.wait.is_some() && !was_awaited {
                let shard = job.origin(work.run, work.source).shard(key.1);
                let detail = AlertDetail::Unkillable { shard, executor: attempt.holder.name.clone() };
                let (run, shard) = (Some(work.run), None);
                let alarm =
                    job.event(context.now.wall, What::Alarm { event: AlertEvent::Unkillable, run, shard, detail });
                // An alarm needs an id of its own, and a holder has at most one attempt with this record index and
                // fence.
                let id =
                    attempt.holder.incarnation.0 ^ alarm.uid.0 ^ (u128::from(key.1) << 64 | u128::from(attempt.fence));
                txn.events.push(Event { uid: Uid(id), ..alarm });
            }
        }
        txn.ops.push(Op::Set(NodeKey::Record(job.control.uid, key.1), encode(&record), version));
        Self::write(key, txn, (record, version), context, io)
    }

    /// `stored` is the new record, with the version of the one that it replaces.
    fn write(key: &ShardId, mut txn: Txn, (record, version): Stored, context: &Context<'_>, io: &mut Io) -> Sync {
        txn.ops.insert(0, Op::Check(NodeKey::Member(context.me.clone()), None));
        io.commit(Writer::Shard(key.0.clone(), key.1), txn);
        Sync::Writing(Box::new((record, Some(version.map_or(0, |version| version.wrapping_add(1))))))
    }

    /// Makes the registry agree with what the record says of this executor.
    fn run_claimed(
        &mut self,
        job: &Job,
        record_index: u32,
        cell: &mut Cell,
        record: &Record,
        context: &Context<'_>,
        io: &mut Io,
    ) {
        let own = record.attempt().filter(|attempt| context.is_me(&attempt.holder));
        let id = own.map(|attempt| AttemptId { job: job.control.uid, record_index, fence: attempt.fence });
        if let Some(recorded) = cell.attempt.take_if(|attempt| Some(*attempt) != id) {
            self.forget_attempt(recorded, io);
        }
        if let Some(failed) = cell.noted.take().filter(|noted| Some(*noted) != id) {
            io.emit(Effect::Keep(Note::Released(failed)));
        }
        let Some((id, work)) = id.zip(record.work.as_ref()) else {
            return self.unreserve(&job.name, cell);
        };
        let is_held_in_this_session = own.is_some_and(|attempt| attempt.holder == *context.me);
        if let Some(item) = self.registry.item(id) {
            item.is_from_former_session = !is_held_in_this_session;
            self.unreserve(&job.name, cell);
            if let Some(cause) = shard::stop_cause(job, record_index, work) {
                self.registry.halt(id, Halt::Ladder(cause), io);
            }
            return;
        }
        // This also covers a claim whose reply was lost. An attempt that is in the record but not in the registry has
        // never started.
        let kind = *cell.reserved.get_or_insert_with(|| {
            self.slots.take(&job.name, SlotKind::Ordinary);
            SlotKind::Ordinary
        });
        if is_held_in_this_session && context.has_lease && !context.catalog.is_loading(&job.name, io) {
            self.registry.start(id, job, record, kind, io);
            (cell.attempt, cell.reserved) = (Some(id), None);
        }
    }

    fn unreserve(&mut self, job: &Name, cell: &mut Cell) {
        if let Some(kind) = cell.reserved.take() {
            self.slots.release(job, kind);
        }
    }

    fn forget_attempt(&mut self, id: AttemptId, io: &mut Io) {
        if self.registry.item(id).is_some_and(|item| item.ending.is_none()) {
            // A running attempt is taken from an executor only if that executor has been declared dead.
            io.emit(Effect::Exit(super::Exit::Expelled));
        }
        self.registry.remove(id);
        io.emit(Effect::Keep(Note::Released(id)));
    }

    /// Waits for the holder of `attempt`, and for nobody else.
    fn watch_holder(
        &mut self,
        key: &ShardId,
        cell: &mut Cell,
        attempt: Option<&Attempt>,
        io: &mut Io,
    ) -> Option<Presence> {
        let holder = attempt.map(|attempt| &attempt.holder);
        if let Some(former) = cell.holder.take_if(|former| Some(&*former) != holder) {
            self.holders.stop_waiting(&former, key, io);
        }
        cell.holder = holder.cloned();
        let presence = holder.map(|holder| self.holders.wait_for(holder, key, io));
        let watches_record = presence == Some(Presence::Alive)
            || attempt.is_some_and(|attempt| cell.watches_record || attempt.may_outlive_holder());
        if let Some(uid) = cell.uid.filter(|_| watches_record != cell.watches_record) {
            if watches_record {
                io.watch(NodeKey::Record(uid, key.1))
            } else {
                io.unwatch(NodeKey::Record(uid, key.1))
            }
            cell.watches_record = watches_record;
        }
        presence
    }

    fn step(
        &mut self,
        job: &Job,
        key: &ShardId,
        cell: &mut Cell,
        stored: Box<Stored>,
        context: &Context<'_>,
        io: &mut Io,
    ) -> Sync {
        let (record, version) = &*stored;
        let is_unhealthy = self.profile.member().unhealthy.is_some();
        // The shard of an `each_executor` job has nowhere else to go, so it is tried, and its failure is recorded.
        let is_fit = !is_unhealthy || job.spec.shard_count().is_none();
        let may_claim = cell.placed > 0 && context.takes_work && context.has_lease && is_fit;
        let situation = Situation {
            job,
            record_index: key.1,
            now: context.now.wall,
            owned_since: cell.owned_since,
            claimer: may_claim.then_some(context.me),
            room: self.slots.room(key),
            fate: cell.attempt.and_then(|id| self.registry.fate(id)).unwrap_or(Fate::Vanished),
            session_timeout: context.session_timeout,
            is_unhealthy,
            fleet: self.peers.view(context.now.monotonic),
        };
        let mut step = shard::step(record, &situation);
        if step.needs_fleet {
            self.peers.refresh_for(key, io);
            return Sync::Known(stored);
        }
        self.profile.set_move(key, step.moves_to.take());
        Self::set_timer(&mut self.timers, key, cell, step.wake.map(|wake| wake.max(context.now.wall + 1)));
        self.slots.leave_queue(&key.0, cell.ticket);
        cell.ticket = step.waits_for.map(|kind| self.slots.join_queue(key, kind, cell.ticket));
        if step.record == *record {
            return Sync::Known(stored);
        }
        cell.reserved = step.claimed.inspect(|kind| self.slots.take(&key.0, *kind));
        if let Some(claim) = step.record.attempt().filter(|claim| step.claimed.is_some() && claim.lease_extension > 0) {
            let id = *cell.noted.insert(AttemptId { job: job.control.uid, record_index: key.1, fence: claim.fence });
            io.emit(Effect::Keep(Note::Claiming(id)));
        }
        // The end of an attempt is true however the job has changed, and the attempt's record cannot have been removed.
        let only_ends = cell.attempt.is_some()
            && !step.record.is_busy()
            && record.waiting.is_empty()
            && (step.record.fire, step.record.last_trigger) == (record.fire, record.last_trigger);
        let mut txn = step.txn(job, key.1, *version);
        txn.ops.retain(|op| !(only_ends && matches!(op, Op::Check(..))));
        Self::write(key, txn, (step.record, *version), context, io)
    }

    fn set_timer(timers: &mut BTreeSet<(WallTime, ShardId)>, key: &ShardId, cell: &mut Cell, wake: Option<WallTime>) {
        if cell.timer == wake {
            return;
        } else if let Some(old) = std::mem::replace(&mut cell.timer, wake) {
            timers.remove(&(old, key.clone()));
        }
        timers.extend(wake.map(|wake| (wake, key.clone())));
    }

    fn let_go(&mut self, key: &ShardId, cell: &mut Cell, io: &mut Io) {
        Self::set_timer(&mut self.timers, key, cell, None);
        self.slots.leave_queue(&key.0, cell.ticket);
        self.watch_holder(key, cell, None, io);
        self.unreserve(&key.0, cell);
        self.profile.set_move(key, None);
        if let Some(id) = cell.attempt.take() {
            self.forget_attempt(id, io);
        }
    }
}

/// Decodes a record that was read. The result is `None` if the record has never been written.
pub(super) fn decode_record(key: &NodeKey, found: &Found, io: &mut Io) -> Result<Option<Stored>, ()> {
    Ok(io.decode(key, found)?.map(|(record, version)| (record, Some(version))))
}
