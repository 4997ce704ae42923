//! Tracks the other executors that hold an attempt of a shard that this executor owns.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{fleet::MemberId, layout::NodeKey};

use crate::executor::io::{Io, ShardId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Presence {
    Unknown,
    Alive,
    /// The holder was found missing after the record that names it was read. This is final, because an incarnation
    /// never comes back.
    Vanished,
}

#[derive(Default)]
pub(super) struct Holders(BTreeMap<MemberId, (Presence, BTreeSet<ShardId>)>);

impl Holders {
    pub fn wait_for(&mut self, holder: &MemberId, shard: &ShardId, io: &mut Io) -> Presence {
        let (presence, shards) = self.0.entry(holder.clone()).or_insert_with(|| {
            io.read(NodeKey::Member(holder.clone()));
            io.watch(NodeKey::Member(holder.clone()));
            (Presence::Unknown, BTreeSet::new())
        });
        shards.insert(shard.clone());
        *presence
    }

    pub fn stop_waiting(&mut self, holder: &MemberId, shard: &ShardId, io: &mut Io) {
        if self.0.get_mut(holder).is_some_and(|(_, shards)| shards.remove(shard) && shards.is_empty()) {
            self.0.remove(holder);
            io.unwatch(NodeKey::Member(holder.clone()));
        }
    }

    /// Returns the shards that wait for this member.
    pub fn learn(&mut self, member: &MemberId, exists: bool) -> impl Iterator<Item = ShardId> {
        self.0.get_mut(member).into_iter().flat_map(move |(presence, shards)| {
            *presence = if exists { Presence::Alive } else { Presence::Vanished };
            shards.iter().cloned()
        })
    }
}
