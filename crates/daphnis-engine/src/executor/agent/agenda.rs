//! Says which shards to visit, and in which order.

use std::collections::{BTreeMap, VecDeque};

use daphnis_model::time::WallTime;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::executor::io::ShardId;

/// One turn visits at most this many shards. Their attempts then start while the next shards are visited, and what
/// they use stays in the processor's cache.
const VISITS_PER_TURN: usize = 96;

#[derive(Default)]
pub(super) struct Agenda {
    timers: BTreeMap<WallTime, IndexSet<ShardId, FxBuildHasher>>,
    marked: VecDeque<ShardId>,
    is_marked: FxHashSet<ShardId>,
}

impl Agenda {
    pub fn mark(&mut self, key: ShardId) {
        if self.is_marked.insert(key.clone()) {
            self.marked.push_back(key);
        }
    }

    pub fn mark_all(&mut self, keys: impl IntoIterator<Item = ShardId>) {
        keys.into_iter().for_each(|key| self.mark(key));
    }

    pub fn waiting(&self) -> usize {
        self.marked.len()
    }

    /// `timer` is the shard's own note of its timer.
    pub fn set_timer(&mut self, key: &ShardId, timer: &mut Option<WallTime>, wake: Option<WallTime>) {
        if let Some(old) = std::mem::replace(timer, wake).filter(|old| Some(*old) != wake)
            && let Some(keys) = self.timers.get_mut(&old)
            && keys.swap_remove(key)
            && keys.is_empty()
        {
            self.timers.remove(&old);
        }
        if let Some(wake) = wake {
            self.timers.entry(wake).or_default().insert(key.clone());
        }
    }

    pub fn next_timer(&self) -> Option<WallTime> {
        self.timers.keys().next().copied()
    }

    /// Returns when the next visit is due.
    pub fn next_visit(&self) -> Option<WallTime> {
        if self.marked.is_empty() { self.next_timer() } else { Some(WallTime::MIN) }
    }

    /// Returns the shards of one turn. Timers go first, so that a start never waits for the storing of outcomes.
    pub fn take_turn(&mut self, now: WallTime) -> Vec<ShardId> {
        let mut turn = Vec::new();
        while turn.len() < VISITS_PER_TURN
            && let Some(mut due) = self.timers.first_entry().filter(|timer| *timer.key() <= now)
        {
            turn.extend(due.get_mut().pop());
            if due.get().is_empty() {
                due.remove();
            }
        }
        for key in self.marked.drain(..self.marked.len().min(VISITS_PER_TURN - turn.len())) {
            self.is_marked.remove(&key);
            turn.push(key);
        }
        turn
    }
}
