//! Asks for the seats of `max_parallel` and of pools, and gives them back.
//!
//! A shard asks for its job's seat first, and for a pool's only once it has that. So whoever has a seat of a pool waits
//! for no other seat, and no two shards can wait for each other.

use daphnis_model::{
    api::SeatHolder,
    cause::Reason,
    encode,
    layout::NodeKey,
    name::Name,
    record::{Record, Work},
    run::State,
    seats::{Seat, Ticket, TicketId},
    txn::{Life, Op},
};

use super::Pass;

/// A ticket has this much of its shard's key.
const SHOWN_KEY_CHARS: usize = 200;

impl<'a> Pass<'a> {
    /// Returns the pool of each seat that the next attempt needs. `None` stands for `max_parallel`.
    fn needed_seats(&self, work: &Work) -> impl Iterator<Item = Option<&'a Name>> + use<'a> {
        let task = self.spec(work).task(work.stage);
        // The newest `max_parallel` counts, so that an edit can slow down a run that has already begun.
        let is_capped = self.at.job.spec.max_parallel.is_some() && !task.is_listing;
        is_capped.then_some(None).into_iter().chain(task.pool().map(Some))
    }

    /// Gives back the seats that work with no attempt does not need, or cannot use now.
    pub(super) fn keep_needed_seats(&self, work: &mut Work) {
        let has_no_executor = self.at.claimer.is_none() && self.at.owned_since.is_none();
        if has_no_executor || self.holds_work(work) || self.at.now < work.not_before {
            work.seats.clear();
        }
        let (mut needed, is_stopped) = (self.needed_seats(work).peekable(), work.stop.is_some());
        work.seats.retain(|seat| {
            (seat.is_held || !is_stopped) && needed.next_if(|pool| *pool == seat.pool.as_ref()).is_some()
        });
    }

    /// Returns whether the work has all its seats. Otherwise it waits for the next one.
    pub(super) fn take_seats(&mut self, work: &mut Work) -> bool {
        if let Some(seat) = work.seats.last_mut() {
            seat.is_held |= self.at.granted == Some(seat.number);
            if !seat.is_held {
                return false;
            }
        }
        let Some(pool) = self.needed_seats(work).nth(work.seats.len()).map(Option::<&Name>::cloned) else {
            return true;
        };
        self.report(work, State::Queued, Some(Reason::WaitingForSeat { pool: pool.clone() }.into()), None);
        let seat = self.create_ticket(work, pool, false);
        work.seats.push(seat);
        false
    }

    /// An attempt that began before its job had `max_parallel` takes a seat without asking, so that it is counted.
    pub(super) fn count_running_attempt(&mut self) {
        let Some(mut work) = self.out.record.work.take() else { return };
        let lacks_seat =
            self.needed_seats(&work).next() == Some(None) && work.seats.iter().all(|seat| seat.pool.is_some());
        if lacks_seat && work.attempt.is_some() && work.stop.is_none() {
            self.out.record.seq += 1;
            let seat = self.create_ticket(&work, None, true);
            work.seats.insert(0, seat);
        }
        self.out.record.work = Some(work);
    }

    fn create_ticket(&mut self, work: &Work, pool: Option<Name>, is_granted: bool) -> Seat {
        let (job, number) = (self.at.job, self.out.record.seq);
        let holder = SeatHolder {
            job: job.name.clone(),
            run: work.run,
            shard: job.shard_of(self.at.record_index, work),
            key: work.key.as_ref().map(|key| key.text.chars().take(SHOWN_KEY_CHARS).collect()),
        };
        let ticket = Ticket { pool: pool.clone(), since: self.at.now, is_granted, holder };
        self.out.also.push(Op::Create(self.ticket_key(number), encode(&ticket), Life::Lasting));
        Seat { pool, number, is_held: is_granted }
    }

    /// Returns whether the work needs a seat, and so may have to wait for other shards for any length of time.
    pub(super) fn needs_seat(&self, work: &Work) -> bool {
        self.needed_seats(work).next().is_some()
    }

    pub(super) fn delete_unused_tickets(&mut self, before: &Record) {
        for Seat { number, .. } in before.work.iter().flat_map(|work| &work.seats) {
            if self.out.record.work.iter().flat_map(|work| &work.seats).all(|seat| seat.number != *number) {
                self.out.also.push(Op::Delete(self.ticket_key(*number), None));
            }
        }
    }

    fn ticket_key(&self, number: u64) -> NodeKey {
        NodeKey::Ticket(TicketId { job: self.at.job.control.uid, record_index: self.at.record_index, number })
    }
}
