//! An executor's slots, and the shards that wait for one.
//!
//! Failed-over shards go first. After them, a free slot goes to the job that has the fewest slots here, and jobs with
//! equally many take turns. The shards of one job are served in the order of their arrival.

use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::name::Name;

use crate::{
    executor::io::ShardId,
    shard::{Room, SlotKind},
};

/// A ticket is a place in a queue.
pub(super) type Ticket = (SlotKind, u64);

#[derive(Default)]
pub(super) struct Slots {
    /// These counts go below zero only when a claim that seemed lost turns out to have been stored.
    free_ordinary: i64,
    free_failover: i64,
    failovers: BTreeMap<u64, ShardId>,
    shares: FxHashMap<Name, Share>,
    queued_in_shares: usize,
    /// These jobs have a shard that waits. The first is served next.
    turns: BTreeSet<(Rank, Name)>,
    /// This shard has just been taken out of its queue, to claim a free slot.
    served: Option<ShardId>,
    /// Tickets and turns are numbered together, so that they can be compared.
    last_number: u64,
}

/// This has the number of a job's slots, and the number of the ticket or turn since which the job has waited.
type Rank = (u32, u64);

/// The ordinary slots that one job has, and its shards that wait for one.
#[derive(Default)]
struct Share {
    in_use: u32,
    last_turn: u64,
    waiting: BTreeMap<u64, u32>,
}

impl Share {
    fn rank(&self) -> Option<Rank> {
        self.waiting.first_key_value().map(|(ticket, _)| (self.in_use, self.last_turn.max(*ticket)))
    }
}

impl Slots {
    pub fn new(ordinary: u32, failover: u32) -> Self {
        Self { free_ordinary: ordinary.into(), free_failover: failover.into(), ..Self::default() }
    }

    pub fn queued(&self) -> usize {
        self.failovers.len() + self.queued_in_shares
    }

    pub fn is_full(&self) -> bool {
        self.free_ordinary <= 0
    }

    pub fn has_queue(&self) -> bool {
        !self.failovers.is_empty() || !self.turns.is_empty()
    }

    /// Returns the jobs that wait, in the order in which they are served, and for each its shards from the last to the
    /// first. A job comes once more for each of its failovers.
    pub fn waiting(&self) -> impl Iterator<Item = (&Name, Box<dyn Iterator<Item = u32> + '_>)> {
        fn boxed<'a>(indexes: impl Iterator<Item = &'a u32> + 'a) -> Box<dyn Iterator<Item = u32> + 'a> {
            Box::new(indexes.copied())
        }
        let failovers = self.failovers.values().map(|(job, index)| (job, boxed(std::iter::once(index))));
        let shares = self.turns.iter().filter_map(|(_, job)| self.shares.get_key_value(job));
        failovers.chain(shares.map(|(job, share)| (job, boxed(share.waiting.values().rev()))))
    }

    pub fn take(&mut self, job: &Name, kind: SlotKind) {
        self.add(job, kind, -1);
    }

    pub fn release(&mut self, job: &Name, kind: SlotKind) {
        self.add(job, kind, 1);
    }

    fn add(&mut self, job: &Name, kind: SlotKind, count: i32) {
        match kind {
            SlotKind::Ordinary => {
                self.free_ordinary += i64::from(count);
                self.change_share(job, |share| share.in_use = share.in_use.saturating_add_signed(-count));
            }
            SlotKind::Failover => self.free_failover += i64::from(count),
            SlotKind::Uncounted => {}
        }
    }

    fn change_share<T>(&mut self, job: &Name, change: impl FnOnce(&mut Share) -> T) -> T {
        let share = self.shares.entry(job.clone()).or_default();
        if let Some(rank) = share.rank() {
            self.turns.remove(&(rank, job.clone()));
        }
        self.queued_in_shares -= share.waiting.len();
        let result = change(share);
        self.queued_in_shares += share.waiting.len();
        match share.rank() {
            Some(rank) => _ = self.turns.insert((rank, job.clone())),
            None if share.in_use == 0 => _ = self.shares.remove(job),
            None => {}
        }
        result
    }

    /// Returns which slots are free for a shard, given the others that wait.
    pub fn room(&self, key: &ShardId) -> Room {
        let is_served = self.served.as_ref() == Some(key);
        Room {
            ordinary: self.free_ordinary > 0 && (is_served || !self.has_queue()),
            failover: self.free_failover > 0 && (is_served || self.failovers.is_empty()),
        }
    }

    pub fn leave_queue(&mut self, job: &Name, ticket: Option<Ticket>) {
        match ticket {
            Some((SlotKind::Failover, number)) => _ = self.failovers.remove(&number),
            Some((_, number)) => _ = self.change_share(job, |share| share.waiting.remove(&number)),
            None => {}
        }
    }

    /// A shard that already has a ticket of this kind keeps its place.
    pub fn join_queue(&mut self, key: &ShardId, kind: SlotKind, ticket: Option<Ticket>) -> Ticket {
        self.last_number += 1;
        let (_, number) = ticket.filter(|ticket| ticket.0 == kind).unwrap_or((kind, self.last_number));
        match kind {
            SlotKind::Failover => _ = self.failovers.insert(number, key.clone()),
            _ => _ = self.change_share(&key.0, |share| share.waiting.insert(number, key.1)),
        }
        (kind, number)
    }

    /// Takes the next shard out of its queue, if there is a slot for it.
    pub fn next_served(&mut self) -> Option<ShardId> {
        let failover = (self.free_ordinary > 0 || self.free_failover > 0).then(|| self.failovers.pop_first()).flatten();
        self.served = failover.map(|(_, key)| key).or_else(|| {
            let (_, job) = self.turns.first().filter(|_| self.free_ordinary > 0)?.clone();
            self.last_number += 1;
            let turn = self.last_number;
            let (_, record_index) = self.change_share(&job, |share| {
                share.last_turn = turn;
                share.waiting.pop_first()
            })?;
            Some((job, record_index))
        });
        self.served.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(job: &str) -> Name {
        job.parse().unwrap()
    }

    fn join(slots: &mut Slots, job: &str, shards: u32, kind: SlotKind) {
        (0..shards).for_each(|shard| _ = slots.join_queue(&(name(job), shard), kind, None));
    }

    /// Fills the free slots, and returns who got them.
    fn serve(slots: &mut Slots) -> String {
        let mut served = Vec::new();
        while let Some(key) = slots.next_served() {
            assert!(slots.room(&key).ordinary);
            slots.take(&key.0, SlotKind::Ordinary);
            served.push(format!("{}{}", key.0, key.1));
        }
        served.join(" ")
    }

    #[test]
    fn a_free_slot_goes_to_the_job_with_the_fewest() {
        let mut slots = Slots::new(4, 0);
        join(&mut slots, "wide", 100, SlotKind::Ordinary);
        assert_eq!(serve(&mut slots), "wide0 wide1 wide2 wide3");
        join(&mut slots, "small", 3, SlotKind::Ordinary);
        let order = [(); 4].map(|()| {
            slots.release(&name("wide"), SlotKind::Ordinary);
            serve(&mut slots)
        });
        assert_eq!(order, ["small0", "small1", "wide4", "wide5"]);
        assert_eq!(slots.queued(), 95);
    }

    #[test]
    fn jobs_take_turns_at_a_single_slot_after_the_failovers() {
        let mut slots = Slots::new(1, 0);
        join(&mut slots, "a", 3, SlotKind::Ordinary);
        join(&mut slots, "b", 2, SlotKind::Ordinary);
        join(&mut slots, "c", 1, SlotKind::Failover);
        let order = [(); 6].map(|()| {
            let served = serve(&mut slots);
            slots.release(&name(&served[..1]), SlotKind::Ordinary);
            served
        });
        assert_eq!(order, ["c0", "a0", "b0", "a1", "b1", "a2"]);
        assert!(slots.shares.is_empty() && !slots.has_queue());
    }
}
