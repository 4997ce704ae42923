//! The leader is the executor that holds the latch. It places shards, grants seats, reconciles jobs and starts
//! downstream jobs.

mod assignment;
mod key_indexes;
mod pages;
mod placer;
mod receipts;
mod reconciler;
mod seating;
mod sweeper;

use daphnis_model::{
    fleet::MemberId,
    layout::NodeKey,
    name::Name,
    time::{Millis, Monotonic},
    txn::{Found, Op, Rejection, Txn},
};
use placer::Placer;
use receipts::Receipts;
use reconciler::Reconciler;
use seating::Seating;
use sweeper::Sweeper;

use crate::{
    Job,
    chain::Graph,
    clock::Now,
    executor::{
        catalog::Catalog,
        io::{Io, ShardId, Writer},
    },
};

/// The wait after a write that the store refused.
const RETRY: Millis = 1000;

const WATCHED: [NodeKey; 5] =
    [NodeKey::Members, NodeKey::Receipts, NodeKey::Pools, NodeKey::Seats, NodeKey::KeyFolders];

pub(super) struct Leader {
    me: MemberId,
    /// Everything has been read once. Before that, unread executors would look dead and unread jobs would look deleted.
    is_informed: bool,
    placer: Placer,
    reconciler: Reconciler,
    receipts: Receipts,
    seating: Seating,
    sweeper: Sweeper,
    graph: Graph,
}

/// The leader reaches the store through this context, so that every write checks the leader's latch node.
struct LeaderContext<'a> {
    me: &'a MemberId,
    catalog: &'a Catalog,
    graph: &'a Graph,
    now: Now,
    io: &'a mut Io,
}

impl LeaderContext<'_> {
    fn commit(&mut self, writer: Writer, mut txn: Txn) {
        txn.ops.insert(0, Op::Check(NodeKey::Member(self.me.clone()), None));
        self.io.commit(writer, txn);
    }
}

impl Leader {
    pub fn new(me: MemberId, io: &mut Io) -> Self {
        WATCHED.into_iter().for_each(|key| io.watch(key));
        for key in [NodeKey::Controls, NodeKey::Placements, NodeKey::FleetOrders, NodeKey::Tallies] {
            io.read(key);
        }
        Self {
            me,
            is_informed: false,
            placer: Placer::default(),
            reconciler: Reconciler::default(),
            receipts: Receipts::default(),
            seating: Seating::default(),
            sweeper: Sweeper::default(),
            graph: Graph::default(),
        }
    }

    pub fn resign(self, io: &mut Io) {
        WATCHED.into_iter().for_each(|key| io.unwatch(key));
    }

    pub fn on_job(&mut self, name: &Name, job: Option<&Job>, now: Now) {
        self.placer.on_job(name, job, now);
        self.reconciler.on_job(name, job, now);
        self.receipts.on_job(job);
        self.seating.on_job(job);
        self.sweeper.on_job(job, now);
        self.graph.set(name, job.map(|job| &job.spec));
    }

    pub fn on_read(&mut self, key: &NodeKey, found: &Found, catalog: &Catalog, now: Now, io: &mut Io) {
        self.placer.on_read(key, found, now, io);
        self.reconciler.on_read(key, found, catalog, io);
        self.receipts.on_read(key, found, io);
        self.seating.on_read(key, found, io);
        self.sweeper.on_read(key, found);
    }

    pub fn on_committed(&mut self, writer: Writer, result: &Result<(), Rejection>, now: Now, io: &mut Io) {
        let resume_at = now.monotonic + if matches!(result, Err(Rejection::Refused(_))) { RETRY } else { 0 };
        match writer {
            Writer::Placement => self.placer.on_committed(result.is_ok(), resume_at, io),
            Writer::Reconciliation(job) => self.reconciler.on_committed(job, resume_at, io),
            Writer::Fold(job) => {
                self.receipts.on_committed(job, resume_at, io);
                self.sweeper.on_change(now);
            }
            Writer::Grant(ticket) => self.seating.on_committed(ticket, result, resume_at, io),
            Writer::Sweep => self.sweeper.sweep_soon(now),
            Writer::Shard(..) | Writer::Member => {}
        }
    }

    /// Returns the shards that now have no eligible executor (true), and those for which that has ended (false).
    pub fn advance(&mut self, catalog: &Catalog, now: Now, io: &mut Io) -> Vec<(ShardId, bool)> {
        self.is_informed |= io.is_quiet();
        if !self.is_informed {
            return Vec::new();
        }
        let mut context = LeaderContext { me: &self.me, catalog, graph: &self.graph, now, io };
        self.seating.advance(&mut context);
        let tended = self.placer.advance(&mut context);
        for job in self.placer.take_jobs_with_new_hosts() {
            self.reconciler.schedule(job, now.monotonic);
        }
        self.sweeper.advance(&self.receipts, &mut context);
        // A fold goes before the reconciler's writes, which would otherwise change its dependants again and again.
        for (job, outputs) in self.receipts.advance(&mut context) {
            self.sweeper.on_made(job, outputs, now);
        }
        for job in
            std::mem::take(&mut self.receipts.ended).into_iter().filter_map(|uid| catalog.job(catalog.name(uid)?))
        {
            self.reconciler.on_run_ended(job, now);
        }
        self.reconciler.advance(&self.placer.fleet, &mut context);
        tended
    }

    /// Returns the monotonic time at which the leader next has something to do.
    pub fn next_wake(&self, now: Now) -> Option<Monotonic> {
        let times = [
            self.placer.next_wake(now),
            self.reconciler.next_wake(),
            self.receipts.next_wake(),
            self.seating.next_wake(),
            self.sweeper.next_wake(),
        ];
        // Overdue work is waiting for an answer, and that answer wakes the executor anyway.
        times.into_iter().flatten().filter(|at| *at > now.monotonic).min()
    }
}
