//! Checks that no shard begins a run once a pause is stored.

use daphnis_model::{decode, fleet::FleetOrders, layout::NodeKey, record::Record, txn::Txn};

use super::{Checker, Promise};

#[derive(Default)]
pub struct Pauses {
    orders: FleetOrders,
    /// This is the last record that was written for each node.
    records: std::collections::BTreeMap<NodeKey, Record>,
}

impl Checker {
    pub(super) fn check_pauses(&mut self, txn: &Txn) {
        for op in txn.ops.iter().filter(|op| !op.data().is_empty()) {
            match (op.node(), decode::<Record>(op.data())) {
                (NodeKey::FleetOrders, _) => self.pauses.orders = decode(op.data()).unwrap_or_default(),
                (key @ NodeKey::Record(uid, _), Ok(record)) => {
                    let before = self.pauses.records.insert(key.clone(), record.clone()).unwrap_or_default();
                    let Some((work, job)) = record.work.as_ref().zip(self.jobs.get(uid)) else { continue };
                    let had_begun = before.work.is_some_and(|earlier| {
                        (earlier.run, earlier.source) == (work.run, work.source) && !earlier.is_unstarted()
                    });
                    let is_rollout = job.triggers.get(&work.source).is_some_and(|trigger| trigger.rollout.is_some());
                    let begins = work.attempt.as_ref().is_some_and(|attempt| !attempt.hook_only) && !had_begun;
                    let is_held = self.pauses.orders.is_paused(&job.name, &Default::default()) && !is_rollout;
                    self.expect(Promise::OnTime, !(begins && is_held), || format!("{key:?} begins a run in a pause"));
                }
                _ => {}
            }
        }
    }
}
