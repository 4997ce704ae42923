//! One visit to a shard: it starts what has been claimed, waits for other holders, and stores the next step.

use daphnis_model::{
    alert::AlertEvent,
    encode,
    explanation::AlertDetail,
    journal::{Event, What},
    layout::NodeKey,
    logs::AttemptId,
    name::{Name, Uid},
    record::{Attempt, Record},
    run::StopCause,
    time::{Millis, Monotonic},
    txn::{Op, Txn},
};

use super::{Agent, Cell, Context, Departure, Sync};
use crate::{
    Job,
    executor::{
        Exit,
        holders::Presence,
        io::{Effect, Halt, Io, ShardId, Writer},
    },
    recovery::Note,
    shard,
    shard::{Fate, ListingNeed, Situation, Stored},
    takeover,
    takeover::Takeover,
};

/// A shard can be missing from its executor's pages for a moment, while they are rewritten.
const PAGE_WAIT: Millis = 500;
/// An executor is overloaded while more shards than this wait for a visit or for the store.
const OVERLOAD: usize = 500;

impl Agent {
    /// Returns whether the shard is still this executor's concern.
    pub(super) fn visit(&mut self, key: &ShardId, cell: &mut Cell, context: &Context<'_>, io: &mut Io) -> bool {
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
        let is_engaged = cell.holds() || matches!(cell.record, Sync::Writing(_));
        let Some(job) = job.filter(|_| is_engaged || is_owner || cell.tended > 0) else {
            self.watch_holder(key, cell, None, io);
            self.profile.set_move(key, None);
            cell.stop_waiting(io);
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
        let earlier_attempt = cell.attempt;
        self.run_claimed(job, record_index, cell, &stored.0, context, io);
        // A fire that fell due while the claim was being stored can share a write with the end of a short attempt.
        let is_behind = job.control.stops.is_empty() && cell.timer.is_some_and(|timer| timer <= context.now.wall);
        let put_off = cell.attempt.filter(|id| is_behind && earlier_attempt != Some(*id));
        put_off.into_iter().for_each(|id| self.unreported.add(id));
        self.move_service(job, key, cell, &stored.0, context, io);
        cell.seat.follow(job, record_index, &stored.0, io);
        let is_concerned = cell.holds();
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
        let is_ready = cell.reserved.is_none() && put_off.is_none() && !context.catalog.is_loading(name, io);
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
        if let Some((shard, work)) = record.work.as_mut().map(|work| (job.shard_of(key.1, work), work))
            && let Some(attempt) = &mut work.attempt
        {
            let was_awaited = attempt.wait.is_some();
            change(attempt);
            if attempt.unkillable && attempt.wait.is_some() && !was_awaited {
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
        let version =
            (!shard::is_removed(key.1, &record)).then(|| version.map_or(0, |version| version.wrapping_add(1)));
        Sync::Writing(Box::new((record, version)))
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
        cell.release_early_claim(id.filter(|_| record.early_claim().is_some()), io);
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
        if record.early_claim().is_some() {
            cell.early.get_or_insert((id, Monotonic::MIN));
            return self.unreserve(&job.name, cell);
        }
        // This also covers a claim whose reply was lost. An attempt that is in the record but not in the registry has
        // never started.
        let kind = *cell.reserved.get_or_insert_with(|| {
            let kind = shard::ordinary_slot(job.origin(work.run, work.source).spec);
            self.slots.take(&job.name, kind);
            kind
        });
        if is_held_in_this_session && context.has_lease && !context.catalog.is_loading(&job.name, io) {
            let mut unfinished = None;
            if work.is_listing() {
                let reads = cell.listing.get_or_insert_default();
                let Some(keys) = reads.view.unfinished(work) else {
                    return reads.ask(job, work, Some(ListingNeed::Unfinished), io);
                };
                unfinished = Some(keys.hashes.clone());
            }
            self.registry.start(id, job, record, kind, unfinished, io);
            (cell.attempt, cell.reserved) = (Some(id), None);
        }
    }

    /// An attempt of a service never ends by itself, so it is stopped when its shard has to leave this executor.
    fn move_service(
        &mut self,
        job: &Job,
        key: &ShardId,
        cell: &mut Cell,
        record: &Record,
        context: &Context<'_>,
        io: &mut Io,
    ) {
        let spec = record.work.as_ref().map(|work| job.origin(work.run, work.source).spec);
        let Some((id, spec)) = cell.attempt.zip(spec.filter(|spec| spec.service)) else { return };
        // An edit of `placement` takes all shards away at once. Each has to run on until the rollout reaches it, and
        // after a rollback the leader needs time to give it back.
        if spec.placement != job.spec.placement && cell.departure != Departure::None {
            cell.departure = Departure::Unplaced;
        } else if cell.departure == Departure::Unplaced {
            cell.departure = Departure::At(context.now.monotonic + PAGE_WAIT);
            self.takeovers.insert((context.now.monotonic + PAGE_WAIT, key.clone()));
        }
        // An unhealthy executor loses its shards even if no other could start them, so it keeps what is running.
        let is_moved = matches!(cell.departure, Departure::At(at) if at <= context.now.monotonic)
            && self.profile.member().unhealthy.is_none();
        if is_moved || !context.takes_work {
            self.registry.halt(id, Halt::Ladder(StopCause::Shutdown), io);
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
            io.emit(Effect::Exit(Exit::Expelled));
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
        let is_claim_late = std::mem::take(&mut cell.is_claim_late);
        let situation = Situation {
            job,
            record_index: key.1,
            now: context.now.wall,
            owned_since: cell.owned_since,
            claimer: may_claim.then_some(context.me),
            may_claim_early: context.may_claim_early,
            room: self.slots.room(key),
            fate: match cell.early {
                Some(_) if is_claim_late => Fate::StoredLate,
                Some(_) => Fate::Unstarted,
                None => cell.attempt.and_then(|id| self.registry.fate(id)).unwrap_or(Fate::Vanished),
            },
            session_timeout: context.session_timeout,
            is_unhealthy,
            is_paused: context.orders.0.is_paused(&job.name, &job.spec),
            is_overloaded: io.unanswered_writes() + self.agenda.waiting() > OVERLOAD,
            fleet: self.peers.view(context.now.monotonic),
            granted: cell.seat.granted(),
            listing: cell.listing.as_ref().map(|reads| &reads.view),
        };
        let mut step = shard::step(record, &situation);
        if step.needs_fleet {
            self.peers.refresh_for(key, io);
            return Sync::Known(stored);
        }
        self.profile.set_move(key, step.moves_to.take());
        self.agenda.set_timer(key, &mut cell.timer, step.wake.map(|wake| wake.max(context.now.wall + 1)));
        self.slots.leave_queue(&key.0, cell.ticket);
        cell.ticket = step.waits_for.map(|kind| self.slots.join_queue(key, kind, cell.ticket));
        if let Some(kind) = step.starts {
            self.start_early_claim((job, key), cell, record, kind, context, io);
        }
        if step.record == *record {
            cell.follow_listing(job, record, step.listing_needs, io);
            return Sync::Known(stored);
        }
        cell.reserved = step.claimed.inspect(|kind| self.slots.take(&key.0, *kind));
        let id_of = |claim: &Attempt| AttemptId { job: job.control.uid, record_index: key.1, fence: claim.fence };
        if let Some(claim) = step.record.early_claim() {
            cell.note_early_claim(id_of(claim), claim, context, io);
        } else if let Some(claim) =
            step.record.attempt().filter(|claim| step.claimed.is_some() && claim.lease_extension > 0)
        {
            io.emit(Effect::Keep(Note::Claiming(*cell.noted.insert(id_of(claim)))));
        }
        // The end of an attempt is true however the job has changed, and the attempt's record cannot have been removed.
        // But an early claim has not seen the job as of its start, when it may have had a new dependant.
        let only_ends = cell.attempt.is_some()
            && record.early_claim().is_none()
            && !step.record.is_busy()
            && record.waiting.is_empty()
            && (step.record.fire, step.record.last_trigger) == (record.fire, record.last_trigger);
        let mut txn = step.txn(job, key.1, *version);
        txn.ops.retain(|op| !(only_ends && matches!(op, Op::Check(..))));
        // No claim is stored after a pause that this executor has not seen.
        if step.claimed.is_some() || step.record.early_claim().is_some() {
            txn.ops.insert(0, Op::Check(NodeKey::FleetOrders, context.orders.1));
        }
        Self::write(key, txn, (step.record, *version), context, io)
    }

    pub(super) fn let_go(&mut self, key: &ShardId, cell: &mut Cell, io: &mut Io) {
        self.agenda.set_timer(key, &mut cell.timer, None);
        self.slots.leave_queue(&key.0, cell.ticket);
        self.watch_holder(key, cell, None, io);
        self.unreserve(&key.0, cell);
        self.profile.set_move(key, None);
        cell.stop_waiting(io);
        cell.release_early_claim(None, io);
        if let Some(id) = cell.attempt.take() {
            self.forget_attempt(id, io);
        }
    }
}
