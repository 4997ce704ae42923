//! An executor's view of the others, read only when a shard looks for a better executor. Watching the fleet instead
//! would wake every executor at each change.

use std::collections::BTreeSet;

use daphnis_model::{
    fleet::FleetOrders,
    layout::NodeKey,
    time::{Millis, Monotonic, SECOND},
    txn::Found,
};

use crate::{
    eligibility::Fleet,
    executor::io::{Io, ShardId},
};

/// A view is used for this long per executor in it. That limits the reads per second, whatever the fleet's size.
const AGE_PER_EXECUTOR: Millis = 50;

#[derive(Default)]
pub(super) struct Peers {
    fleet: Fleet,
    /// The view can be used until this monotonic time.
    fresh_until: Option<Monotonic>,
    /// These nodes still have to be read for the next view.
    unread: BTreeSet<NodeKey>,
    waiting: BTreeSet<ShardId>,
}

impl Peers {
    pub fn view(&self, now: Monotonic) -> Option<&Fleet> {
        self.fresh_until.filter(|until| now <= *until).map(|_| &self.fleet)
    }

    pub fn set_orders(&mut self, orders: FleetOrders) {
        self.fleet.orders = orders;
    }

    pub fn refresh_for(&mut self, shard: &ShardId, io: &mut Io) {
        self.waiting.insert(shard.clone());
        self.refresh(io);
    }

    pub fn refresh(&mut self, io: &mut Io) {
        if self.unread.is_empty() {
            self.fresh_until = None;
            self.fleet.members.clear();
            self.unread.insert(NodeKey::Members);
            io.read(NodeKey::Members);
        }
    }

    /// Returns the shards that waited, once the view is whole.
    pub fn on_read(&mut self, key: &NodeKey, found: &Found, now: Monotonic, io: &mut Io) -> BTreeSet<ShardId> {
        if !self.unread.remove(key) {
            return BTreeSet::new();
        }
        match (key, found) {
            (_, Found::Children(members)) => {
                self.unread.extend(members.iter().cloned());
                members.iter().for_each(|member| io.read(member.clone()));
            }
            (NodeKey::Member(id), _) => {
                let member = io.decode(key, found).ok().flatten();
                self.fleet.members.extend(member.map(|(member, _)| (id.clone(), member)));
            }
            _ => {}
        }
        if !self.unread.is_empty() {
            return BTreeSet::new();
        }
        self.fresh_until = Some(now + SECOND.max(AGE_PER_EXECUTOR * self.fleet.members.len() as Millis));
        std::mem::take(&mut self.waiting)
    }
}
