//! What the holder of the latch does: places shards, tidies jobs and starts downstream ones.

mod assignment;
mod chores;
mod placer;
mod receipts;

use chores::Chores;
use daphnis_model::{
    fleet::MemberId,
    layout::Key,
    name::Name,
    time::Millis,
    txn::{Found, Op, Rejection, Txn},
};
use placer::Placer;
use receipts::Receipts;

use super::{
    agent::ShardKey,
    catalog::Catalog,
    io::{Io, Now, Writer},
};
use crate::Job;

/// The wait after a write that the store refused.
const RETRY: Millis = 1000;

pub(super) struct Leader {
    me: MemberId,
    /// Everything has been read once. Half a list would look like dead executors and deleted jobs.
    is_informed: bool,
    placer: Placer,
    chores: Chores,
    receipts: Receipts,
}

/// The leader's way to the store: every write checks its latch node.
struct Desk<'a> {
    me: &'a MemberId,
    catalog: &'a Catalog,
    now: Now,
    io: &'a mut Io,
}

impl Desk<'_> {
    fn commit(&mut self, writer: Writer, mut txn: Txn) {
        txn.ops.insert(0, Op::Check(Key::Member(self.me.clone()), None));
        self.io.commit(writer, txn);
    }
}

impl Leader {
    pub fn new(me: MemberId, io: &mut Io) -> Self {
        io.watch(Key::Members);
        io.watch(Key::Receipts);
        for key in [Key::Controls, Key::Placements, Key::FleetOrders, Key::Tallies] {
            io.read(key);
        }
        Self {
            me,
            is_informed: false,
            placer: Placer::default(),
            chores: Chores::default(),
            receipts: Receipts::default(),
        }
    }

    pub fn resign(self, io: &mut Io) {
        io.unwatch(Key::Members);
        io.unwatch(Key::Receipts);
    }

    pub fn on_job(&mut self, name: &Name, job: Option<&Job>, now: Now) {
        self.placer.on_job(name, job, now);
        self.chores.on_job(name, job, now);
        self.receipts.on_job(name, job);
    }

    pub fn on_read(&mut self, key: &Key, found: &Found, catalog: &Catalog, now: Now, io: &mut Io) {
        self.placer.on_read(key, found, now, io);
        self.chores.on_read(key, found, catalog, io);
        self.receipts.on_read(key, found, io);
    }

    pub fn on_committed(&mut self, writer: Writer, result: &Result<(), Rejection>, now: Now, io: &mut Io) {
        let resume_at = now.steady + if matches!(result, Err(Rejection::Refused(_))) { RETRY } else { 0 };
        match writer {
            Writer::Placement => self.placer.on_committed(result.is_ok(), resume_at, io),
            Writer::Chore(job) => self.chores.on_committed(job, resume_at, io),
            Writer::Fold(job) => self.receipts.on_committed(job, resume_at, io),
            Writer::Shard(..) | Writer::Member => {}
        }
    }

    /// Returns the shards that have come to have no eligible executor (true), or have ceased to.
    pub fn advance(&mut self, catalog: &Catalog, now: Now, io: &mut Io) -> Vec<(ShardKey, bool)> {
        self.is_informed |= io.is_quiet();
        if !self.is_informed {
            return Vec::new();
        }
        let mut desk = Desk { me: &self.me, catalog, now, io };
        let tended = self.placer.advance(&mut desk);
        for job in self.placer.take_jobs_with_new_hosts() {
            self.chores.schedule(job, now.steady);
        }
        self.chores.advance(&self.placer.fleet, &mut desk);
        self.receipts.advance(&mut desk);
        tended
    }

    /// On the steady clock.
    pub fn next_wake(&self, now: Now) -> Option<Millis> {
        let times = [self.placer.next_wake(now), self.chores.next_wake(), self.receipts.next_wake()];
        // What is overdue waits for an answer, which wakes the node anyway.
        times.into_iter().flatten().filter(|at| *at > now.steady).min()
    }
}
