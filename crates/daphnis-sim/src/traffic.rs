//! Counts what the executors ask of the store.

use std::time::Duration;

use daphnis_engine::executor::Effect;
use daphnis_model::txn::Op;
/// What executors ask of the store, apart from their leases.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Each of these reads is a multi-read.
    pub reads: u64,
    pub nodes_read: u64,
    pub nodes_written: u64,
    /// This counts the paths and the data of those nodes.
    pub bytes_written: u64,
    pub watch_events: u64,
    /// This is the longest real time for which one executor computed without a break. That executor is the leader,
    /// while it places shards.
    pub longest_turn: Duration,
}

impl Traffic {
    pub(crate) fn count(&mut self, effect: &Effect) {
        match effect {
            Effect::Read(keys) => (self.reads, self.nodes_read) = (self.reads + 1, self.nodes_read + keys.len() as u64),
            Effect::Commit(_, txn) => {
                self.nodes_written += txn.ops.iter().filter(|op| !matches!(op, Op::Check(..))).count() as u64;
                let writes = txn.ops.iter().filter(|op| !matches!(op, Op::Check(..)));
                self.bytes_written += writes.map(|op| (op.node().path().len() + op.data().len()) as u64).sum::<u64>();
            }
            _ => {}
        }
    }
}
