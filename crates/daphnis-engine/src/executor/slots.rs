//! An executor's slots, and the shards that wait for one, first come first served.

use std::collections::BTreeMap;

use crate::{
    executor::io::ShardId,
    shard::{Room, SlotKind},
};

/// A ticket is a place in the queue. Failed-over shards go first.
pub(super) type Ticket = (SlotKind, u64);

pub(super) struct Slots {
    /// These counts go below zero only when a claim that seemed lost turns out to have been stored.
    free_ordinary: i64,
    free_failover: i64,
    queue: BTreeMap<Ticket, ShardId>,
    last_ticket: u64,
}

impl Slots {
    pub fn new(ordinary: u32, failover: u32) -> Self {
        Self { free_ordinary: ordinary.into(), free_failover: failover.into(), queue: BTreeMap::new(), last_ticket: 0 }
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    pub fn take(&mut self, kind: SlotKind) {
        self.add(kind, -1);
    }

    pub fn release(&mut self, kind: SlotKind) {
        self.add(kind, 1);
    }

    fn add(&mut self, kind: SlotKind, count: i64) {
        match kind {
            SlotKind::Ordinary => self.free_ordinary += count,
            SlotKind::Failover => self.free_failover += count,
            SlotKind::Uncounted => {}
        }
    }

    /// Returns which slots are free for the shard that holds `ticket`, given the shards ahead of it in the queue.
    pub fn room(&self, ticket: Option<Ticket>) -> Room {
        let ahead = self.queue.keys().next().filter(|first| ticket.is_none_or(|ticket| **first < ticket));
        Room {
            ordinary: self.free_ordinary > 0 && ahead.is_none(),
            failover: self.free_failover > 0 && ahead.is_none_or(|(kind, _)| *kind != SlotKind::Failover),
        }
    }

    pub fn leave_queue(&mut self, ticket: Option<Ticket>) {
        ticket.and_then(|ticket| self.queue.remove(&ticket));
    }

    /// A shard that already has a ticket of this kind keeps its place.
    pub fn join_queue(&mut self, key: &ShardId, kind: SlotKind, ticket: Option<Ticket>) -> Ticket {
        self.last_ticket += 1;
        let ticket = ticket.filter(|ticket| ticket.0 == kind).unwrap_or((kind, self.last_ticket));
        self.queue.insert(ticket, key.clone());
        ticket
    }

    /// Takes the first shard out of the queue, if there is a slot for it.
    pub fn next_served(&mut self) -> Option<ShardId> {
        let first = self.queue.first_entry()?;
        (self.free_ordinary > 0 || (self.free_failover > 0 && first.key().0 == SlotKind::Failover))
            .then(|| first.remove())
    }
}
