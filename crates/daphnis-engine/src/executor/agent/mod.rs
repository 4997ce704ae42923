//! Keeps the shards that an executor owns or holds in step with their records.
//!
//! An event only marks a shard for a visit. The visit then decides from the current state of the shard.

mod agenda;
mod early;
mod visit;
mod waits;

use std::collections::BTreeSet;

use agenda::Agenda;
use daphnis_model::{
    cause::Reason,
    fleet::{FleetOrders, Member, MemberId, StartFailure},
    layout::NodeKey,
    logs::AttemptId,
    name::{Name, Uid},
    time::{Millis, Monotonic, SECOND, WallTime},
    txn::{Found, Rejection, Version},
};
use early::UnreportedStarts;
use rustc_hash::FxHashMap;
use waits::{ListingReads, SeatWatch};

use crate::{
    Job,
    clock::Now,
    executor::{
        catalog::Catalog,
        holders::Holders,
        io::{Effect, Io, ShardId},
        peers::Peers,
        profile::Profile,
        registry::Registry,
        slot_moves::SlotMoves,
        slots::{Slots, Ticket},
    },
    recovery::Note,
    shard,
    shard::{Ending, SlotKind, Stored, Verdict},
    takeover::Countdown,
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
    pub may_claim_early: bool,
    /// These are the fleet's orders, with the version of their node.
    pub orders: &'a (FleetOrders, Option<Version>),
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
    /// This early claim is in the record or on its way there. It may not start before this time.
    early: Option<(AttemptId, Monotonic)>,
    /// The last write stored an early claim, and was acknowledged only after the claim's time.
    is_claim_late: bool,
    attempt: Option<AttemptId>,
    countdown: Option<Countdown>,
    holder: Option<MemberId>,
    watches_record: bool,
    timer: Option<WallTime>,
    ticket: Option<Ticket>,
    seat: SeatWatch,
    listing: Option<Box<ListingReads>>,
    departure: Departure,
}

impl Cell {
    /// Returns whether the record has, or may have, an attempt of this executor.
    fn holds(&self) -> bool {
        self.attempt.is_some() || self.reserved.is_some() || self.early.is_some()
    }
}

/// Whether the leader has taken the shard away while an attempt of a service runs here.
#[derive(Clone, Copy, Default, PartialEq)]
enum Departure {
    #[default]
    None,
    Unplaced,
    At(Monotonic),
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
    cells: FxHashMap<ShardId, Cell>,
    /// This has the record indexes of the cells of each job.
    indexes: FxHashMap<Name, BTreeSet<u32>>,
    agenda: Agenda,
    /// The waits for vanished holders end at these monotonic times. An entry that is no longer needed only costs a
    /// visit.
    takeovers: BTreeSet<(Monotonic, ShardId)>,
    unreported: UnreportedStarts,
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
            cells: FxHashMap::default(),
            indexes: FxHashMap::default(),
            agenda: Agenda::default(),
            takeovers: BTreeSet::new(),
            unreported: UnreportedStarts::default(),
            holders: Holders::default(),
            slots: Slots::new(member.slots, member.failover_slots),
            slot_moves: SlotMoves::default(),
            registry: Registry::default(),
            profile: Profile::new(member),
            peers: Peers::default(),
        }
    }

    pub fn set_duty(&mut self, key: ShardId, duty: Duty, on: bool) {
        self.indexes.entry(key.0.clone()).or_default().insert(key.1);
        let cell = self.cells.entry(key.clone()).or_default();
        let count = match duty {
            Duty::Placed => &mut cell.placed,
            Duty::Tended => &mut cell.tended,
        };
        *count = if on { count.saturating_add(1) } else { count.saturating_sub(1) };
        if matches!(duty, Duty::Placed) {
            cell.departure = if cell.placed == 0 { Departure::Unplaced } else { Departure::None };
        }
        // The last owner may have written the record since this executor read it.
        if on && matches!(cell.record, Sync::Known(_)) && cell.attempt.is_none() {
            cell.record = Sync::Unread;
        }
        self.agenda.mark(key);
    }

    /// Forgets the placement, because shards are placed with one session and a new session starts with none. Running
    /// attempts stay.
    pub fn begin_new_session(&mut self) {
        self.cells.values_mut().for_each(|cell| (cell.placed, cell.tended) = (0, 0));
        self.registry.begin_new_session();
        self.revisit_all();
    }

    fn keys_of(&self, job: &Name) -> impl Iterator<Item = ShardId> {
        self.indexes.get(job).into_iter().flatten().map(|record_index| (job.clone(), *record_index))
    }

    pub fn has_shards_of(&self, job: &Name) -> bool {
        self.indexes.contains_key(job)
    }

    /// Returns whether a shard of `job` is placed or has an attempt here. A tended shard runs nothing, so it does not
    /// count.
    pub fn runs_shards_of(&self, job: &Name) -> bool {
        self.keys_of(job).filter_map(|key| self.cells.get(&key)).any(|cell| cell.placed > 0 || cell.attempt.is_some())
    }

    pub fn revisit_job(&mut self, job: &Name) {
        let keys: Vec<_> = self.keys_of(job).collect();
        self.agenda.mark_all(keys);
    }

    pub fn revisit_all(&mut self) {
        self.agenda.mark_all(self.cells.keys().cloned());
    }

    pub fn queued(&self) -> usize {
        self.slots.queued()
    }

    /// Returns whether nothing runs, and no outcome or claim is waiting to be stored.
    pub fn is_at_rest(&self) -> bool {
        self.registry.is_empty() && self.cells.values().all(|cell| !cell.holds())
    }

    /// Returns the time until the next timer is due.
    pub fn sleep_for(&self, now: Now) -> Option<Millis> {
        let monotonic = self.takeovers.first().map(|(at, _)| *at).into_iter().chain(self.slot_moves.next_check);
        let monotonic = monotonic.chain(self.unreported.next_report());
        monotonic.map(|at| at - now.monotonic).chain(self.agenda.next_visit().map(|at| at - now.wall)).min()
    }

    pub fn on_fleet_read(&mut self, key: &NodeKey, found: &Found, now: Now, io: &mut Io) {
        self.agenda.mark_all(self.peers.on_read(key, found, now.monotonic, io));
    }

    pub fn on_member(&mut self, member: &MemberId, exists: bool) {
        self.agenda.mark_all(self.holders.learn(member, exists));
    }

    pub fn on_record_changed(&mut self, key: ShardId) {
        if let Some(cell) = self.cells.get_mut(&key).filter(|cell| cell.watches_record)
            && !matches!(cell.record, Sync::Writing(_))
        {
            cell.record = Sync::Unread;
            self.agenda.mark(key);
        }
    }

    pub fn on_record(&mut self, job: &Job, record_index: u32, record: Option<Stored>) {
        let key = (job.name.clone(), record_index);
        if let Some(cell) = self.cells.get_mut(&key).filter(|cell| cell.uid == Some(job.control.uid))
            && matches!(cell.record, Sync::Reading)
        {
            // An unwritten record starts from the job's floor as of each visit.
            cell.record = Sync::Known(Box::new(record.unwrap_or_default()));
            self.agenda.mark(key);
        }
    }

    /// Takes an answer that a shard may be waiting for, about its ticket or its listing.
    pub fn on_awaited(&mut self, node: &NodeKey, found: &Found, catalog: &Catalog, io: &mut Io) {
        let shard_of = |job: &Uid, record_index| Some((catalog.name(*job)?.clone(), record_index));
        let key = match node {
            NodeKey::Ticket(id) => shard_of(&id.job, id.record_index),
            NodeKey::Keys(job) | NodeKey::Marker(job, ..) | NodeKey::ListPage(job, _) => shard_of(job, 0),
            NodeKey::Outputs(id, _) => catalog.job_with_list(*id).map(|job| (job.name.clone(), 0)),
            _ => None,
        };
        let Some((key, cell)) = key.and_then(|key| Some((key.clone(), self.cells.get_mut(&key)?))) else { return };
        if cell.seat.on_read(node, found, io)
            || cell.listing.as_mut().is_some_and(|reads| reads.on_read(node, found, io))
        {
            self.agenda.mark(key);
        }
    }

    pub fn on_committed(&mut self, key: ShardId, result: &Result<(), Rejection>, now: WallTime, io: &mut Io) {
        let Some(cell) = self.cells.get_mut(&key) else { return };
        let Sync::Writing(written) = std::mem::take(&mut cell.record) else { return };
        match result {
            Ok(()) => {
                cell.is_claim_late = written.0.early_claim().is_some_and(|claim| claim.started_at < now);
                cell.record = Sync::Known(written);
            }
            Err(Rejection::Conflict(NodeKey::Control(_) | NodeKey::Definition(..))) => {
                io.read(NodeKey::Control(key.0.clone()))
            }
            Err(Rejection::Conflict(NodeKey::FleetOrders)) => io.read(NodeKey::FleetOrders),
            Err(Rejection::Conflict(_) | Rejection::Unknown(_)) => {}
            Err(Rejection::Refused(_)) => return self.agenda.set_timer(&key, &mut cell.timer, Some(now + SECOND)),
        }
        self.agenda.mark(key);
    }

    pub fn on_progress(&mut self, id: AttemptId, update: impl FnOnce(&mut shard::Progress)) {
        if let Some(item) = self.registry.item(id) {
            update(&mut item.progress);
            self.agenda.mark(item.shard.clone());
        }
    }

    pub fn on_ended(&mut self, id: AttemptId, ending: Ending, now: Now, io: &mut Io) {
        let Some(item) = self.registry.item(id).filter(|item| item.ending.is_none()) else { return };
        io.emit(Effect::Keep(Note::Ended(id, ending.clone(), item.progress.checkpoint.clone())));
        match ending.verdict {
            Verdict::NotStarted => {
                let reason = match &ending.message {
                    Some(Reason::CannotStart { problem: text } | Reason::Message { text }) => text,
                    _ => "",
                };
                let failure = StartFailure { revision: item.revision, reason: reason.into(), is_before_attempt: false };
                self.profile.note_start_failure(&item.shard.0, failure, now.monotonic);
            }
            Verdict::Succeeded | Verdict::Failed => self.profile.clear_start_failure(&item.shard.0),
            _ => {}
        }
        item.ending = Some(ending);
        self.slots.release(&item.shard.0, item.slot_kind);
        self.agenda.mark(item.shard.clone());
    }

    /// Returns the shards to visit in this turn.
    pub fn take_turn(&mut self, now: Now) -> Vec<ShardId> {
        while self.takeovers.first().is_some_and(|(at, _)| *at <= now.monotonic) {
            self.agenda.mark_all(self.takeovers.pop_first().map(|(_, key)| key));
        }
        for id in self.unreported.take_due(now.monotonic) {
            self.agenda.mark_all(self.registry.item(id).map(|item| item.shard.clone()));
        }
        self.agenda.take_turn(now.wall)
    }

    /// Returns the jobs of the shards that this executor has let go of.
    pub fn advance(&mut self, turn: Vec<ShardId>, context: &Context<'_>, io: &mut Io) -> Vec<Name> {
        let (mut turn, mut released) = (turn.into_iter(), Vec::new());
        let mut cells = std::mem::take(&mut self.cells);
        while let Some(key) = self.slots.next_served().or_else(|| turn.next()) {
            if let Some(cell) = cells.get_mut(&key)
                && !self.visit(&key, cell, context, io)
            {
                self.let_go(&key, cell, io);
                cells.remove(&key);
                if self.indexes.get_mut(&key.0).is_some_and(|indexes| indexes.remove(&key.1) && indexes.is_empty()) {
                    self.indexes.remove(&key.0);
                }
                released.push(key.0);
            }
        }
        self.cells = cells;
        let now = context.now.monotonic;
        if self.agenda.next_timer().is_none_or(|at| at > context.now.wall) {
            self.unreported.end_burst(now);
        }
        if let Some(fleet) = self.slot_moves.check(&self.slots, &mut self.profile, &mut self.peers, now, io) {
            self.slot_moves.offer(&self.slots, fleet, context.catalog, context.me, &mut self.profile);
        }
        released
    }
}

/// Decodes a record that was read. The result is `None` if the record has never been written.
pub(super) fn decode_record(key: &NodeKey, found: &Found, io: &mut Io) -> Result<Option<Stored>, ()> {
    Ok(io.decode(key, found)?.map(|(record, version)| (record, Some(version))))
}
