//! Reads and watches what a shard waits for: its ticket, or the keys and pages of its listing.

use daphnis_model::{
    keys::Entry,
    layout::NodeKey,
    record::{Record, Work},
    seats::{Ticket, TicketId},
    txn::Found,
};

use super::Cell;
use crate::{
    Job,
    executor::io::Io,
    shard::{ListingNeed, ListingView, Phase, Unfinished},
};

/// Each shard watches only its own ticket, so a seat that is granted wakes no other shard.
#[derive(Default)]
pub(super) struct SeatWatch(Option<(TicketId, bool)>);

impl SeatWatch {
    pub fn follow(&mut self, job: &Job, record_index: u32, record: &Record, io: &mut Io) {
        let awaited = record.work.as_ref().and_then(Work::awaited_seat);
        self.watch(awaited.map(|seat| TicketId { job: job.control.uid, record_index, number: seat.number }), io);
    }

    fn watch(&mut self, ticket: Option<TicketId>, io: &mut Io) {
        if self.0.map(|(id, _)| id) != ticket {
            self.0.iter().for_each(|(id, _)| io.unwatch(NodeKey::Ticket(*id)));
            if let Some(id) = ticket {
                io.watch(NodeKey::Ticket(id));
            }
            self.0 = ticket.map(|id| (id, false));
        }
    }

    pub fn granted(&self) -> Option<u64> {
        self.0.filter(|(_, is_granted)| *is_granted).map(|(id, _)| id.number)
    }

    /// Returns whether the seat has just been granted.
    pub fn on_read(&mut self, key: &NodeKey, found: &Found, io: &mut Io) -> bool {
        let Some((_, is_granted @ false)) = self.0.as_mut().filter(|(id, _)| *key == NodeKey::Ticket(*id)) else {
            return false;
        };
        *is_granted = io.decode::<Ticket>(key, found).ok().flatten().is_some_and(|(ticket, _)| ticket.is_granted);
        *is_granted
    }
}

#[derive(Default)]
pub(super) struct ListingReads {
    pub view: ListingView,
    asked: Option<(Phase, NodeKey)>,
    watched: Option<NodeKey>,
}

impl ListingReads {
    /// `work` has to be as it is stored, so that the answer shows all that the listing has written before.
    pub fn ask(&mut self, job: &Job, work: &Work, need: Option<ListingNeed>, io: &mut Io) {
        let (read, watched) = match need {
            Some(ListingNeed::Unfinished) => (Some(NodeKey::Keys(job.control.uid)), None),
            Some(ListingNeed::Page(page)) => (Some(page), None),
            Some(ListingNeed::EndOf(marker)) => (None, Some(marker)),
            None => (None, None),
        };
        let asked = read.map(|key| (Phase::of(work), key));
        if let Some((_, key)) = asked.as_ref().filter(|_| asked != self.asked) {
            io.read(key.clone());
        }
        self.asked = asked;
        self.watch(watched, io);
    }

    fn watch(&mut self, marker: Option<NodeKey>, io: &mut Io) {
        if self.watched != marker {
            self.watched.take().into_iter().for_each(|old| io.unwatch(old));
            self.watched = marker.inspect(|marker| io.watch(marker.clone()));
        }
    }

    /// Returns whether the view has changed.
    pub fn on_read(&mut self, key: &NodeKey, found: &Found, io: &mut Io) -> bool {
        if self.watched.as_ref() == Some(key) && *found == Found::Missing {
            self.view.unfinished = None;
            return true;
        }
        // If the node has been asked for again, this answer may be from before the phase began.
        let Some((phase, _)) = self.asked.take_if(|(_, asked)| asked == key && !io.is_reading(key)) else {
            return false;
        };
        if key.is_folder() {
            self.view.unfinished = Some((phase, Unfinished::of(&found.clone().into_children())));
        } else if let Ok(page) = io.decode::<Vec<Entry>>(key, found) {
            self.view.page = Some((phase, key.clone(), page.map(|(entries, _)| entries)));
        } else {
            return false;
        }
        true
    }
}

impl Cell {
    pub(super) fn follow_listing(&mut self, job: &Job, record: &Record, need: Option<ListingNeed>, io: &mut Io) {
        match record.work.as_ref().filter(|work| work.is_listing()) {
            Some(work) => self.listing.get_or_insert_default().ask(job, work, need, io),
            None => self.listing.take().into_iter().for_each(|mut reads| reads.watch(None, io)),
        }
    }

    pub(super) fn stop_waiting(&mut self, io: &mut Io) {
        self.seat.watch(None, io);
        self.listing.take().into_iter().for_each(|mut reads| reads.watch(None, io));
    }
}
