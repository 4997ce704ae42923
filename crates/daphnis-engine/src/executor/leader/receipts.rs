//! Folds the receipts of upstream jobs into tallies, and tells the dependants of the outcomes in the same write.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    chain::{Initiator, Outcome, Outputs, Receipt, ReceiptData, Tally, Unsent},
    encode,
    layout::NodeKey,
    name::{Name, Uid},
    run::RunKind,
    time::Monotonic,
    txn::{Found, Op, Txn, Version},
};

use super::LeaderContext;
use crate::{
    Job,
    chain::{matching, tally::Count},
    edit::Edit,
    executor::io::{Io, Writer},
};

const RECEIPTS_PER_WRITE: usize = 500;
/// A write takes no further dependant past this size. The others get the same outcomes in the next writes, so that
/// dependants with long queues cannot make a write too large for their siblings.
const WRITE_BYTES: usize = 512 << 10;

#[derive(Default)]
pub(super) struct Receipts {
    waiting: BTreeMap<Uid, Vec<Receipt>>,
    data: BTreeMap<Receipt, ReceiptData>,
    tallies: BTreeMap<Uid, (Vec<Tally>, Version)>,
    unsent: BTreeMap<Uid, (Unsent, Version)>,
    /// These folds are in flight. Each is listed with the dependants that it changes.
    folding: BTreeMap<Uid, Vec<Name>>,
    /// A run of each of these jobs has ended on all its shards.
    pub ended: BTreeSet<Uid>,
    /// A job is gone, so its tally may have to be deleted.
    has_orphans: bool,
    resume_at: Monotonic,
}

impl Receipts {
    pub fn on_job(&mut self, job: Option<&Job>) {
        self.has_orphans |= job.is_none();
    }

    pub fn on_read(&mut self, key: &NodeKey, found: &Found, io: &mut Io) {
        match (key, found) {
            (NodeKey::Receipts, Found::Children(listed)) => self.on_listing(listed, io),
            (NodeKey::Receipt(receipt), Found::Data(data, _)) => {
                // A receipt of version 0.1.0 has no data.
                let initiator = match receipt.run.kind {
                    RunKind::Manual => Initiator::Operator,
                    _ if receipt.source != receipt.run.first_source() => Initiator::Operator,
                    RunKind::Backfill => Initiator::Backfill,
                    RunKind::Scheduled | RunKind::Upstream => Initiator::Schedule,
                };
                let unknown = ReceiptData { initiator, ..ReceiptData::default() };
                self.data.insert(*receipt, daphnis_model::decode(data).unwrap_or(unknown));
            }
            (NodeKey::Receipt(_), _) => io.read(NodeKey::Receipts),
            (NodeKey::Tallies, Found::Children(listed)) => {
                let is_new = |key: &&NodeKey| match key {
                    NodeKey::Tally(job) => !self.tallies.contains_key(job),
                    NodeKey::Unsent(job) => !self.unsent.contains_key(job),
                    _ => false,
                };
                listed.iter().filter(is_new).for_each(|key| io.read(key.clone()));
            }
            (NodeKey::Tally(job), Found::Data(_, version)) => {
                self.tallies.insert(*job, io.decode(key, found).ok().flatten().unwrap_or((Vec::new(), *version)));
                self.has_orphans = true;
            }
            (NodeKey::Tally(job), _) => drop(self.tallies.remove(job)),
            (NodeKey::Unsent(job), _) => {
                self.unsent.remove(job);
                self.unsent.extend(io.decode(key, found).ok().flatten().map(|unsent| (*job, unsent)));
            }
            _ => {}
        }
    }

    fn on_listing(&mut self, listed: &[NodeKey], io: &mut Io) {
        self.waiting.clear();
        for key in listed {
            if let NodeKey::Receipt(receipt) = key {
                self.waiting.entry(receipt.job).or_default().push(*receipt);
            }
        }
        let mut known = std::mem::take(&mut self.data);
        for receipts in self.waiting.values_mut() {
            receipts.sort_unstable();
            for receipt in receipts.iter().take(RECEIPTS_PER_WRITE) {
                match known.remove(receipt) {
                    Some(data) => drop(self.data.insert(*receipt, data)),
                    None if io.is_reading(&NodeKey::Receipt(*receipt)) => {}
                    None => io.read(NodeKey::Receipt(*receipt)),
                }
            }
        }
    }

    pub fn on_committed(&mut self, job: Uid, resume_at: Monotonic, io: &mut Io) {
        self.resume_at = self.resume_at.max(resume_at);
        self.waiting.remove(&job);
        let changed = self.folding.remove(&job).unwrap_or_default().into_iter().map(NodeKey::Control);
        changed.chain([NodeKey::Receipts, NodeKey::Tally(job), NodeKey::Unsent(job)]).for_each(|key| io.read(key));
    }

    pub fn next_wake(&self) -> Option<Monotonic> {
        (!self.waiting.is_empty() || !self.unsent.is_empty()).then_some(self.resume_at)
    }

    /// Returns whether the job's tallies and unsent outcomes are known as they are in the store.
    pub fn is_settled(&self, job: Uid, io: &Io) -> bool {
        !self.folding.contains_key(&job)
            && !io.is_reading(&NodeKey::Tally(job))
            && !io.is_reading(&NodeKey::Unsent(job))
    }

    /// Returns the results that some dependant has not been told of yet.
    pub fn outputs(&self) -> impl Iterator<Item = &Outputs> {
        let outcomes = self.unsent.values().flat_map(|(unsent, _)| &unsent.outcomes);
        let tallies = self.tallies.values().flat_map(|(tallies, _)| tallies).filter_map(|tally| tally.outputs.as_ref());
        let carried = self.data.values().filter_map(|data| data.carried.as_ref());
        outcomes.flat_map(|outcome| &outcome.upstream.outputs).chain(tallies).chain(carried)
    }

    /// Returns the ids of the pages that it writes, each with its job.
    pub fn advance(&mut self, context: &mut LeaderContext<'_>) -> Vec<(Uid, Uid)> {
        let mut made = Vec::new();
        if context.now.monotonic < self.resume_at {
            return made;
        }
        if self.has_orphans && context.io.is_quiet() {
            self.has_orphans = false;
            for job in self.tallies.keys().filter(|job| context.catalog.name(**job).is_none()) {
                self.waiting.entry(*job).or_default();
            }
        }
        for job in self.waiting.keys().chain(self.unsent.keys()).copied().collect::<Vec<_>>() {
            if self.is_settled(job, context.io)
                && let Some((txn, changed)) = self.fold(job, context)
            {
                made.extend(txn.ops.iter().filter_map(|op| match op.node() {
                    NodeKey::Outputs(id, _) => Some((job, *id)),
                    _ => None,
                }));
                self.folding.insert(job, changed);
                context.commit(Writer::Fold(job), txn);
            }
        }
        made
    }

    /// Returns `None` while something that the fold depends on is being read.
    fn fold(&mut self, job: Uid, context: &LeaderContext<'_>) -> Option<(Txn, Vec<Name>)> {
        let upstream = context.catalog.name(job);
        // An unknown job is gone only if it is not about to be read, and a new dependant may be on its way too.
        if (upstream.is_none() && !context.io.is_quiet()) || context.io.is_reading_jobs() {
            return None;
        }
        let (mut txn, stored) = (Txn::default(), self.unsent.get(&job).cloned());
        let (outcomes, mut sent_through) = match &stored {
            Some((unsent, _)) => (unsent.outcomes.clone(), Some(&unsent.sent_through)),
            None => (self.count(job, upstream.is_some(), &mut txn)?, None),
        };
        let (mut changed, mut bytes, mut is_sent) = (Vec::new(), size(&txn), true);
        if let Some(upstream) = upstream.filter(|_| !outcomes.is_empty()) {
            let start = sent_through;
            for name in context.graph.dependants(upstream).filter(|name| Some(*name) > start) {
                let mut edit = Edit::of(context.catalog.fresh(name, context.io)?, context.now.wall);
                matching::deliver(&mut edit, context.graph, upstream, &outcomes);
                if edit.is_changed() {
                    let edit = edit.into_txn();
                    bytes += size(&edit);
                    if bytes > WRITE_BYTES && !changed.is_empty() {
                        is_sent = false;
                        break;
                    }
                    txn.ops.extend(edit.ops);
                    txn.events.extend(edit.events);
                    changed.push(name.clone());
                }
                sent_through = Some(name);
            }
        }
        let version = stored.as_ref().map(|(_, version)| *version);
        match sent_through.filter(|_| !is_sent).cloned() {
            Some(sent_through) => {
                txn.ops.push(Op::put(NodeKey::Unsent(job), encode(&Unsent { outcomes, sent_through }), version));
            }
            None if version.is_some() => txn.ops.push(Op::Delete(NodeKey::Unsent(job), version)),
            None => {}
        }
        Some((txn, changed))
    }

    /// Adds to `txn` the effect of the receipts whose data has been read. Returns `None` if there is none yet.
    fn count(&mut self, job: Uid, exists: bool, txn: &mut Txn) -> Option<Vec<Outcome>> {
        let (tallies, version) = self.tallies.get(&job).cloned().unzip();
        let (mut count, receipts) = (Count::new(tallies.unwrap_or_default()), self.waiting.get(&job)?);
        let read = receipts.iter().map_while(|receipt| Some((receipt, self.data.get(receipt)?)));
        for (receipt, data) in read.take(RECEIPTS_PER_WRITE) {
            txn.ops.push(Op::Delete(NodeKey::Receipt(*receipt), None));
            if exists {
                count.add(receipt, data);
            }
            if count.is_full() {
                break;
            }
        }
        if txn.ops.is_empty() && !receipts.is_empty() {
            return None;
        }
        txn.ops.extend(count.take_pages());
        if exists && !count.tallies.is_empty() {
            txn.ops.push(Op::put(NodeKey::Tally(job), encode(&count.tallies), version));
        } else if version.is_some() {
            txn.ops.push(Op::Delete(NodeKey::Tally(job), version));
        }
        self.ended.extend(count.has_ended_run.then_some(job));
        Some(count.outcomes)
    }
}

/// Estimates the size of a write. The path and the access list of an operation take up to some 300 bytes.
fn size(txn: &Txn) -> usize {
    txn.ops.iter().map(|op| op.data().len() + 300).sum::<usize>() + encode(&txn.events).len()
}
