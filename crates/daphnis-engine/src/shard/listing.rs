//! The work of a listing once its attempt has succeeded: it stores the keys, and then gives each key a record.
//!
//! Only the listing's record makes keys, and it works on one run at a time. So the keys that are unfinished at any time
//! during a listing are exactly those that were unfinished when it began. Those are read before its attempt starts.

use std::{collections::BTreeSet, sync::Arc};

use daphnis_model::{
    cause::{Cause, Reason},
    chain::Initiator,
    encode,
    job::Overlap,
    keys,
    keys::{Entry, FIRST_KEY_INDEX, Key, List, NewList},
    layout::NodeKey,
    name::Uid,
    record::{Record, Work},
    run::{RunId, Source, State},
    txn::{Life, Op},
};

use crate::{
    Job,
    shard::{Pass, is_removed, stop_cause},
};

const PAGES_PER_WRITE: usize = 4;
/// A key's record counts on from the listing's. The listing then skips this many numbers, so that the same key gets
/// higher fences in a later run.
const FENCES_PER_LIST: u64 = 100_000;

/// What has been read for a listing.
#[derive(Default)]
pub struct ListingView {
    /// The keys were read while the stored record was in this phase.
    pub unfinished: Option<(Phase, Unfinished)>,
    /// The entries are `None` if the page does not exist.
    pub page: Option<(Phase, NodeKey, Option<Vec<Entry>>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ListingNeed {
    Unfinished,
    Page(NodeKey),
    /// The keys have to be read again once this marker is gone.
    EndOf(NodeKey),
}

/// What was read of the keys in one phase of a listing is of no use in another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Phase {
    run: RunId,
    source: Source,
    fence: Option<u64>,
    is_queued: Option<bool>,
}

impl Phase {
    pub fn of(work: &Work) -> Self {
        let is_queued = work.finished_list().map(|list| list.queued_pages == list.pages);
        Self {
            run: work.run,
            source: work.source,
            fence: work.attempt.as_ref().map(|attempt| attempt.fence),
            is_queued,
        }
    }
}

/// The markers of a job's unfinished keys.
#[derive(Default)]
pub struct Unfinished {
    pub hashes: Arc<BTreeSet<Uid>>,
    indexes: BTreeSet<u32>,
    newest: Option<NodeKey>,
}

impl Unfinished {
    pub fn of(folder: &[NodeKey]) -> Self {
        let markers = || {
            folder.iter().filter_map(|key| match key {
                NodeKey::Marker(_, index, hash) => Some((*index, *hash, key)),
                _ => None,
            })
        };
        Self {
            hashes: Arc::new(markers().map(|(_, hash, _)| hash).collect()),
            indexes: markers().map(|(index, ..)| index).collect(),
            newest: markers().max().map(|(.., key)| key.clone()),
        }
    }
}

impl ListingView {
    pub fn unfinished(&self, work: &Work) -> Option<&Unfinished> {
        self.unfinished.as_ref().filter(|(phase, _)| *phase == Phase::of(work)).map(|(_, unfinished)| unfinished)
    }
}

/// Returns the page that has to be queued next, if there is one.
pub fn page_key(job: Uid, list: List) -> Option<NodeKey> {
    let page = Some(list.queued_pages).filter(|page| *page < list.pages)?;
    Some(list.given.map_or(NodeKey::ListPage(job, page), |id| NodeKey::Outputs(id, page)))
}

/// Returns whether the run has to have the job's keys to itself, so that it leaves none out and no later run does.
///
/// The runs of a nightly job, or of a backfill, often list the same keys for different dates. A run that left one out
/// would succeed without that date's work. Only a poller's keys are the same work in every run. `@delay` counts from
/// the end of the last key.
pub fn runs_alone(job: &Job, work: &Work) -> bool {
    let origin = job.origin(work.run, work.source);
    let spec = origin.spec;
    let is_poller = match (spec.overlap, &spec.schedule) {
        (Some(overlap), _) => overlap != Overlap::Queue,
        (None, Some(schedule)) => schedule.is_polling(),
        (None, None) => spec.after.is_none() && !job.control.has_dependants,
    };
    !is_poller || origin.initiator() == Initiator::Backfill || spec.delay().is_some()
}

pub(super) fn listed(list: List) -> Cause {
    Reason::Listed { keys: list.count.keys, left_out: list.left_out }.into()
}

impl<'a> Pass<'a> {
    /// Stores the next pages. Returns whether those were the last.
    pub(super) fn store_pages(&mut self, work: &mut Work, new: &NewList) -> bool {
        let stored = work.list.map_or(0, |list| list.pages);
        let pages = (0..).zip(&new.pages).skip(stored as usize).take(PAGES_PER_WRITE);
        let list = work.list.insert(List { pages: stored + pages.clone().count() as u32, ..new.stored(None) });
        let key = |page| NodeKey::ListPage(self.at.job.control.uid, page);
        self.out.also.extend(pages.map(|(page, data)| Op::Create(key(page), data.clone(), Life::Lasting)));
        list.pages as usize == new.pages.len()
    }

    /// Deletes the pages of an attempt that was lost before it had stored all.
    pub(super) fn discard_pages(&mut self, work: &mut Work) {
        let pages = 0..work.list.take().map_or(0, |list| list.pages);
        self.out.also.extend(pages.map(|page| Op::Delete(NodeKey::ListPage(self.at.job.control.uid, page), None)));
    }

    /// Returns whether the listing has to wait until the job has no unfinished keys.
    pub(super) fn waits_for_keys(&mut self, work: &Work) -> bool {
        if !work.is_listing() || !runs_alone(self.at.job, work) || work.stop.is_some() {
            return false;
        }
        if let Some(unfinished) = self.unfinished(work) {
            self.out.listing_needs = unfinished.newest.clone().map(ListingNeed::EndOf);
        }
        self.out.listing_needs.is_some()
    }

    fn unfinished(&mut self, work: &Work) -> Option<&'a Unfinished> {
        let unfinished = self.at.listing.and_then(|view| view.unfinished(work));
        self.out.listing_needs = unfinished.is_none().then_some(ListingNeed::Unfinished);
        unfinished
    }

    /// Queues the next page. Returns whether the listing has finished. A stop does not end it, because every key that
    /// was listed gets an outcome, and a rerun needs the whole list.
    pub(super) fn queue_keys(&mut self, work: &mut Work, mut list: List) -> bool {
        if let Some(key) = page_key(self.at.job.control.uid, list) {
            let Some(unfinished) = self.unfinished(work) else { return false };
            let page = self.at.listing.and_then(|view| view.page.as_ref());
            let Some((.., entries)) = page.filter(|(phase, read, _)| *phase == Phase::of(work) && *read == key) else {
                self.out.listing_needs = Some(ListingNeed::Page(key));
                return false;
            };
            entries.iter().flatten().for_each(|entry| self.queue_key(work, list, entry, unfinished));
            self.out.also.extend(entries.as_ref().map(|_| Op::Delete(key, None)));
            list.queued_pages += 1;
            work.list = Some(list);
            if list.queued_pages < list.pages {
                return false;
            }
            self.out.record.seq += FENCES_PER_LIST;
        }
        if self.waits_for_keys(work) {
            return false;
        }
        if list.count.again.is_none() {
            self.report(work, State::Succeeded, (list.left_out > 0).then(|| listed(list)), None);
        }
        true
    }

    fn queue_key(&mut self, listing: &Work, list: List, entry: &Entry, unfinished: &Unfinished) {
        let (job, hash, index) = (self.at.job, keys::hash(&entry.key), self.next_key_index(unfinished));
        let key = Some(Key { text: entry.key.clone(), shard: entry.shard, count: list.count });
        let work = Work { key, ..Work::new(listing.run, listing.source, entry.resume.clone()) };
        let (state, reason) = match stop_cause(job, index, &work) {
            Some(_) => (State::Stopped, Some(Reason::StoppedBeforeStart)),
            // A listing has left such keys out itself, but a server made its list before this run had its turn.
            None if list.given.is_some() && unfinished.hashes.contains(&hash) => {
                (State::Skipped, Some(Reason::KeyUnfinished))
            }
            None => (State::Queued, None),
        };
        self.report_new_key(index, &work, state, reason.map(Cause::from));
        if state == State::Queued {
            let record = encode(&Record { seq: self.out.record.seq, work: Some(work), ..Record::default() });
            self.out.also.extend([
                Op::Create(NodeKey::Record(job.control.uid, index), record, Life::Lasting),
                Op::Create(NodeKey::Marker(job.control.uid, index, hash), Vec::new(), Life::Lasting),
            ]);
        }
    }

    /// An index is not used again soon, because its last owner may not have heard that its key is gone.
    fn next_key_index(&mut self, unfinished: &Unfinished) -> u32 {
        let first = FIRST_KEY_INDEX + (self.at.job.control.floor % (1 << 20)) as u32;
        let last = self.out.record.last_key_index.get_or_insert(first);
        loop {
            *last = last.checked_add(1).unwrap_or(FIRST_KEY_INDEX);
            if !unfinished.indexes.contains(last) {
                return *last;
            }
        }
    }

    pub(super) fn delete_finished_marker(&mut self, before: &Record) {
        if let Some(key) = before.work.as_ref().and_then(|work| work.key.as_ref())
            && is_removed(self.at.record_index, &self.out.record)
        {
            let marker = NodeKey::Marker(self.at.job.control.uid, self.at.record_index, keys::hash(&key.text));
            self.out.also.push(Op::Delete(marker, None));
        }
    }
}
