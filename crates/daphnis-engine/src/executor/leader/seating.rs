//! The leader grants the seats of `max_parallel` and of pools, in the order of waiting.
//!
//! Only the leader grants, and its writes check its latch node. So it knows of every seat that may be taken: those in
//! the tickets that it read when it began, and those that it has tried to grant since.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    encode,
    layout::NodeKey,
    name::{Name, Uid},
    seats::{Pools, Ticket, TicketId},
    time::{Monotonic, WallTime},
    txn::{Found, Op, Rejection, Version},
};

use super::LeaderContext;
use crate::{
    Job,
    executor::io::{Io, Writer},
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    Job(Uid),
    Pool(Name),
}

#[derive(Clone, Copy, PartialEq)]
enum Grant {
    No,
    Writing,
    /// The write has failed, or may have. The seat counts as taken until the ticket has been read again.
    InDoubt,
    Yes,
}

#[derive(Default)]
struct Queue {
    taken: u32,
    waiting: BTreeSet<(WallTime, TicketId)>,
}

#[derive(Default)]
pub(super) struct Seating {
    tickets: BTreeMap<TicketId, (Ticket, Grant)>,
    queues: BTreeMap<Limit, Queue>,
    /// These queues may have a shard that can be given a seat.
    changed: BTreeSet<Limit>,
    pools: Option<(Pools, Version)>,
    resume_at: Monotonic,
}

fn limit_of(id: TicketId, ticket: &Ticket) -> Limit {
    ticket.pool.clone().map_or(Limit::Job(id.job), Limit::Pool)
}

impl Seating {
    pub fn on_job(&mut self, job: Option<&Job>) {
        self.changed.extend(job.map(|job| Limit::Job(job.control.uid)).filter(|limit| self.queues.contains_key(limit)));
    }

    pub fn on_read(&mut self, key: &NodeKey, found: &Found, io: &mut Io) {
        match (key, found) {
            (NodeKey::Pools, _) => {
                self.pools = io.decode(key, found).ok().flatten();
                self.changed.extend(self.queues.keys().cloned());
            }
            (NodeKey::Seats, Found::Children(listed)) => {
                let (listed, known): (BTreeSet<NodeKey>, BTreeSet<NodeKey>) =
                    (listed.iter().cloned().collect(), self.tickets.keys().copied().map(NodeKey::Ticket).collect());
                listed.symmetric_difference(&known).for_each(|key| io.read(key.clone()));
            }
            (NodeKey::Ticket(id), Found::Missing) => drop(self.remove(*id)),
            (NodeKey::Ticket(id), _) => {
                // Any other answer may be from before this leader's own write.
                let is_news =
                    self.tickets.get(id).is_none_or(|(_, grant)| *grant == Grant::InDoubt && !io.is_reading(key));
                if is_news && let Ok(Some((ticket, _))) = io.decode::<Ticket>(key, found) {
                    self.remove(*id);
                    self.insert(*id, if ticket.is_granted { Grant::Yes } else { Grant::No }, ticket);
                }
            }
            _ => {}
        }
    }

    fn insert(&mut self, id: TicketId, grant: Grant, ticket: Ticket) {
        let limit = limit_of(id, &ticket);
        let queue = self.queues.entry(limit.clone()).or_default();
        if grant == Grant::No {
            queue.waiting.insert((ticket.since, id));
            self.changed.insert(limit);
        } else {
            queue.taken += 1;
        }
        self.tickets.insert(id, (ticket, grant));
    }

    fn remove(&mut self, id: TicketId) -> Option<Ticket> {
        let (ticket, _) = self.tickets.remove(&id)?;
        let limit = limit_of(id, &ticket);
        let queue = self.queues.get_mut(&limit)?;
        if !queue.waiting.remove(&(ticket.since, id)) {
            queue.taken -= 1;
        }
        if queue.taken == 0 && queue.waiting.is_empty() {
            self.queues.remove(&limit);
        }
        self.changed.insert(limit);
        Some(ticket)
    }

    pub fn on_committed(&mut self, id: TicketId, result: &Result<(), Rejection>, resume_at: Monotonic, io: &mut Io) {
        self.resume_at = self.resume_at.max(resume_at);
        let Some((_, grant)) = self.tickets.get_mut(&id) else { return };
        *grant = if result.is_ok() { Grant::Yes } else { Grant::InDoubt };
        if let Err(rejection) = result {
            io.read(NodeKey::Ticket(id));
            if let Rejection::Conflict(outdated @ (NodeKey::Pools | NodeKey::Control(_))) = rejection {
                io.read(outdated.clone());
            }
        }
    }

    pub fn next_wake(&self) -> Option<Monotonic> {
        (!self.changed.is_empty()).then_some(self.resume_at)
    }

    pub fn advance(&mut self, context: &mut LeaderContext<'_>) {
        if context.now.monotonic < self.resume_at {
            return;
        }
        // A queue whose limit is not known now is looked at again when the limit has been read.
        while let Some(limit) = self.changed.pop_first() {
            let Some((seats, check)) = self.seats_of(&limit, context) else { continue };
            while let Some(&(_, id)) =
                self.queues.get(&limit).filter(|queue| queue.taken < seats).and_then(|queue| queue.waiting.first())
                && let Some(ticket) = self.remove(id)
            {
                let granted = encode(&Ticket { is_granted: true, ..ticket.clone() });
                context
                    .commit(Writer::Grant(id), vec![check.clone(), Op::Set(NodeKey::Ticket(id), granted, None)].into());
                self.insert(id, Grant::Writing, ticket);
            }
        }
    }

    /// Returns the number of seats, and a check that it still holds. A limit that has been removed lets all through.
    fn seats_of(&self, limit: &Limit, context: &LeaderContext<'_>) -> Option<(u32, Op)> {
        let (seats, node, version) = match limit {
            Limit::Job(uid) => {
                let job = context.catalog.fresh(context.catalog.name(*uid)?, context.io)?;
                (job.spec.max_parallel, NodeKey::Control(job.name.clone()), job.version)
            }
            Limit::Pool(name) => {
                let (pools, version) = self.pools.as_ref().filter(|_| !context.io.is_reading(&NodeKey::Pools))?;
                (pools.get(name).copied(), NodeKey::Pools, *version)
            }
        };
        Some((seats.unwrap_or(u32::MAX), Op::Check(node, Some(version))))
    }
}
