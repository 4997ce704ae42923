//! The records of one job, as they were read after its control node.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    keys::{Entry, is_key_index},
    layout::NodeKey,
    name::Uid,
    record::Record,
    time::WallTime,
    txn::Found,
};

use crate::{
    Job,
    backlog::Backlog,
    edit::Floor,
    shard::{self, ListingView, Phase, Stored, Unfinished},
};

#[derive(Default)]
pub struct Snapshot {
    /// There is one record for each record index, up to the job's extent.
    pub records: Vec<Stored>,
    /// These are the records of the unfinished keys, by record index.
    pub keys: BTreeMap<u32, Stored>,
    pub listing: ListingView,
    /// Only the removal of a deleted job uses the floor.
    pub floor: Floor,
}

impl Snapshot {
    pub fn all(&self) -> impl Iterator<Item = (u32, &Stored)> {
        (0..).zip(&self.records).chain(self.keys.iter().map(|(index, stored)| (*index, stored)))
    }

    /// Leaves out the early claims that are due after `time`. To users, those runs have not begun.
    pub fn without_claims_after(mut self, time: WallTime) -> Self {
        let is_later = |record: &Record| record.early_claim().is_some_and(|claim| claim.started_at > time);
        self.records
            .iter_mut()
            .filter(|(record, _)| is_later(record))
            .for_each(|(record, _)| record.withdraw_early_claim());
        self
    }

    pub fn backlogs<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = Backlog<'a>> {
        self.all().map(move |(record_index, (record, _))| Backlog { job, record_index, record })
    }

    /// Counts the keys of the lists that have not been queued whole.
    pub fn unqueued_keys(&self, job: &Job) -> usize {
        let Some(listing) = self.backlogs(job).next() else { return 0 };
        let at_work =
            listing.record.work.as_ref().and_then(|work| work.list).filter(|list| list.queued_pages < list.pages);
        let given = listing.queued().filter_map(|runs| job.control.trigger(runs.source)?.list);
        given.chain(at_work).map(|list| list.count.again.unwrap_or(list.count.keys) as usize).sum()
    }

    /// Returns the hashes of the unfinished keys.
    pub fn unfinished_keys(&self) -> BTreeSet<Uid> {
        let keys = self.keys.values().filter_map(|(record, _)| record.work.as_ref()?.key.as_ref());
        keys.map(|key| daphnis_model::keys::hash(&key.text)).collect()
    }
}

/// Says what to read for a snapshot, round by round.
///
/// The folder of keys is read after the listing's record. So if the listing has finished with a run, the snapshot has
/// every key of that run that is still unfinished.
pub struct Reader {
    job: Uid,
    snapshot: Snapshot,
    awaited: BTreeSet<NodeKey>,
    /// These are the reads of the later rounds, as far as they are known. The next round comes last.
    rounds: Vec<Vec<NodeKey>>,
}

impl Reader {
    pub fn new(job: &Job) -> Self {
        let (uid, extent) = (job.control.uid, job.control.extent);
        let folder = job.control.has_keys.then(|| vec![NodeKey::Keys(uid)]);
        let rounds = folder.into_iter().chain([(0..extent).map(|index| NodeKey::Record(uid, index)).collect()]);
        let snapshot = Snapshot { records: vec![shard::unwritten(job); extent as usize], ..Snapshot::default() };
        Self { job: uid, snapshot, awaited: BTreeSet::new(), rounds: rounds.collect() }
    }

    /// Returns what to read now. That is nothing while answers are still to come, or when the snapshot is whole.
    pub fn next_reads(&mut self) -> Vec<NodeKey> {
        while self.awaited.is_empty()
            && let Some(round) = self.rounds.pop()
        {
            if !round.is_empty() {
                self.awaited.extend(round.iter().cloned());
                return round;
            }
        }
        Vec::new()
    }

    pub fn is_whole(&self) -> bool {
        self.awaited.is_empty() && self.rounds.is_empty()
    }

    /// An answer that was not asked for is ignored.
    pub fn add(&mut self, key: &NodeKey, found: &Found) -> Result<(), serde_json::Error> {
        if !self.awaited.contains(key) {
            return Ok(());
        }
        let Snapshot { records, keys, listing, .. } = &mut self.snapshot;
        let work = records.first().and_then(|(record, _)| record.work.as_ref());
        let (phase, list) = (work.map(Phase::of), work.and_then(|work| work.finished_list()));
        match key {
            NodeKey::Record(_, index) => match found.decode::<Record>()? {
                Some((record, version)) if is_key_index(*index) => _ = keys.insert(*index, (record, Some(version))),
                Some((record, version)) => records[*index as usize] = (record, Some(version)),
                None => {}
            },
            NodeKey::Keys(_) => {
                let folder = found.clone().into_children();
                listing.unfinished = phase.map(|phase| (phase, Unfinished::of(&folder)));
                let records = folder.iter().filter_map(NodeKey::marked_record);
                self.rounds.push(records.chain(list.and_then(|list| shard::page_key(self.job, list))).collect());
            }
            page => {
                let entries = found.decode::<Vec<Entry>>()?.map(|(entries, _)| entries);
                listing.page = phase.map(|phase| (phase, page.clone(), entries));
            }
        }
        self.awaited.remove(key);
        Ok(())
    }

    pub fn finish(self, floor: Floor) -> Snapshot {
        Snapshot { floor, ..self.snapshot }
    }
}
