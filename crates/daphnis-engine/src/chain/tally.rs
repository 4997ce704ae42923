//! Counts the receipts of one job's shards, and gathers their results into pages.

use std::collections::BTreeMap;

use daphnis_model::{
    chain::{Outcome, Outputs, Receipt, ReceiptData, ShardResult, Tally, UpstreamRun},
    encode,
    layout::NodeKey,
    limits::UPSTREAM_BYTES,
    name::Uid,
    run::State,
    txn::{Life, Op},
};
use sha2::{Digest, Sha256};

use super::matching::RECORDED_OF_STRETCH;

/// The oldest tallies are dropped beyond this number. Some runs never get all their receipts, for example when one
/// shard missed a long stretch of fires.
const KEPT_TALLIES: usize = 1024;
/// A page is closed once it has this size. It can then be larger by one shard's result.
const PAGE_BYTES: u64 = 96 << 10;
/// One write tells each dependant of about this many runs, which bounds the size of that dependant's events.
const RUNS_PER_WRITE: usize = 32;

/// The effect of some receipts, which is stored in one write.
#[derive(Default)]
pub struct Count {
    pub tallies: Vec<Tally>,
    pub outcomes: Vec<Outcome>,
    /// Every shard of some run has its outcome.
    pub has_ended_run: bool,
    /// Each run gets at most one new page in a write.
    pages: BTreeMap<Uid, (u32, Vec<ShardResult>)>,
    bytes: u64,
    runs: usize,
}

impl Count {
    pub fn new(tallies: Vec<Tally>) -> Self {
        Self { tallies, ..Self::default() }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= PAGE_BYTES || self.runs >= RUNS_PER_WRITE
    }

    pub fn add(&mut self, receipt: &Receipt, data: &ReceiptData) {
        let Receipt { run, source, participants, state, .. } = *receipt;
        let known = self.tallies.iter().position(|tally| (tally.run, tally.source) == (run, source));
        let new = Tally { run, source, seen: 0, succeeded: 0, outputs: None };
        let mut tally = known.map_or(new, |index| self.tallies.remove(index));
        tally.seen += 1;
        tally.succeeded += u32::from(state == State::Succeeded);
        if tally.succeeded < tally.seen {
            // A repair takes the results of the other shards from history.
            tally.outputs = None;
        } else if data.result.is_some() || data.is_listing {
            // Each receipt is counted once, so no other run's pages can have this id.
            let id = || Uid(Sha256::digest(receipt.to_string()).iter().fold(0, |id, byte| id << 8 | u128::from(*byte)));
            let outputs = tally.outputs.get_or_insert_with(|| no_outputs(id()));
            data.result.iter().for_each(|result| self.store(outputs, result));
        }
        if state != State::Succeeded || tally.succeeded == participants {
            let outputs = tally.outputs.into_iter().chain(data.carried).filter(|_| state == State::Succeeded).collect();
            let upstream = UpstreamRun { run, shards: data.shards, outputs };
            let outcome = Outcome { upstream, last: data.last.unwrap_or(run.at), state, initiator: data.initiator };
            if !self.outcomes.contains(&outcome) {
                self.runs += if data.last.is_some() { RECORDED_OF_STRETCH } else { 1 };
                self.outcomes.push(outcome);
            }
        }
        if tally.seen < participants {
            self.tallies.drain(..self.tallies.len().saturating_sub(KEPT_TALLIES - 1));
            self.tallies.push(tally);
        } else {
            self.has_ended_run = true;
        }
    }

    fn store(&mut self, outputs: &mut Outputs, result: &ShardResult) {
        let bytes = if result.is_blank() { 0 } else { encode(result).len() as u64 };
        (outputs.shards, outputs.bytes) = (outputs.shards + 1, outputs.bytes + bytes);
        if bytes > 0 && outputs.bytes <= UPSTREAM_BYTES {
            let (_, page) = self.pages.entry(outputs.id).or_insert_with(|| {
                outputs.pages += 1;
                (outputs.pages - 1, Vec::new())
            });
            page.push(result.clone());
            self.bytes += bytes;
        }
    }

    /// Takes the writes of the new pages.
    pub fn take_pages(&mut self) -> impl Iterator<Item = Op> + use<> {
        self.bytes = 0;
        let pages = std::mem::take(&mut self.pages).into_iter();
        pages.map(|(id, (number, page))| Op::Create(NodeKey::Outputs(id, number), encode(&page), Life::Lasting))
    }
}

fn no_outputs(id: Uid) -> Outputs {
    Outputs { id, shards: 0, pages: 0, bytes: 0 }
}

/// Puts results from history into pages, under a new id. Each of the writes is small enough to be sent alone.
pub fn paginate(id: Uid, results: &[ShardResult]) -> (Outputs, Vec<Op>) {
    let (mut count, mut outputs, mut pages) = (Count::default(), no_outputs(id), Vec::new());
    for result in results {
        count.store(&mut outputs, result);
        if count.is_full() {
            pages.extend(count.take_pages());
        }
    }
    pages.extend(count.take_pages());
    (outputs, pages)
}
