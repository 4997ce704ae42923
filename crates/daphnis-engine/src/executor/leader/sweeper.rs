//! Deletes the pages of results that no run needs any more.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    layout::NodeKey,
    name::Uid,
    time::{MINUTE, Millis, Monotonic, SECOND},
    txn::{Found, Op},
};

use super::{LeaderContext, receipts::Receipts};
use crate::{Job, clock::Now, executor::io::Writer};

const PAUSE: Millis = 2 * SECOND;
/// A server that dies in the middle of a command leaves pages that no change points to.
const IDLE_PAUSE: Millis = 10 * MINUTE;
/// A server writes its pages before the order that refers to them. So pages that this leader did not write are deleted
/// only when they have been unused for this long.
const GRACE: Millis = 2 * MINUTE;
const DELETES_PER_WRITE: usize = 2000;

#[derive(Default)]
pub(super) struct Sweeper {
    /// This is the last listing, until it has been swept.
    listed: Option<Vec<(Uid, u32)>>,
    has_pages: bool,
    /// This leader wrote the pages of these ids. Each comes with its job.
    made: BTreeMap<Uid, Uid>,
    unused_since: BTreeMap<Uid, Monotonic>,
    due: Option<Monotonic>,
}

impl Sweeper {
    pub fn on_job(&mut self, job: Option<&Job>, now: Now) {
        if job.is_none_or(|job| job.control.page_ids().next().is_some()) {
            self.sweep_soon(now);
        }
        self.on_change(now);
    }

    /// Notes that some pages may no longer be needed.
    pub fn on_change(&mut self, now: Now) {
        if self.has_pages {
            self.sweep_soon(now);
        }
    }

    pub fn on_made(&mut self, job: Uid, outputs: Uid, now: Now) {
        self.made.insert(outputs, job);
        self.sweep_soon(now);
    }

    pub fn sweep_soon(&mut self, now: Now) {
        self.sweep_by(now.monotonic + PAUSE);
    }

    fn sweep_by(&mut self, time: Monotonic) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    pub fn on_read(&mut self, key: &NodeKey, found: &Found) {
        if let (NodeKey::Tallies, Found::Children(keys)) = (key, found) {
            let page = |key: &NodeKey| if let NodeKey::Outputs(id, page) = key { Some((*id, *page)) } else { None };
            self.has_pages = !self.listed.insert(keys.iter().filter_map(page).collect()).is_empty();
        }
    }

    pub fn next_wake(&self) -> Option<Monotonic> {
        self.due
    }

    pub fn advance(&mut self, receipts: &Receipts, context: &mut LeaderContext<'_>) {
        let now = context.now.monotonic;
        if self.due.take_if(|due| *due <= now).is_some() {
            context.io.read(NodeKey::Tallies);
        }
        self.sweep_by(now + IDLE_PAUSE);
        // What this leader has written shows in its view of the jobs only once they have been read again.
        let Some(pages) = self.listed.take_if(|_| !context.io.is_reading_jobs()) else { return };
        if pages.is_empty() && self.made.is_empty() {
            return self.unused_since.clear();
        }
        let catalog = context.catalog;
        if catalog.names().any(|name| catalog.is_loading(name, context.io)) {
            return self.sweep_soon(context.now);
        }
        let controls = catalog.names().filter_map(|name| catalog.job(name)).flat_map(|job| job.control.page_ids());
        let used: BTreeSet<Uid> = controls.chain(receipts.outputs().map(|outputs| outputs.id)).collect();
        let (mut unused_since, mut deletes) = (BTreeMap::new(), Vec::new());
        for &(id, page) in pages.iter().filter(|(id, _)| !used.contains(id)) {
            let since = *unused_since.entry(id).or_insert(self.unused_since.get(&id).copied().unwrap_or(now));
            match self.made.get(&id) {
                Some(job) if !receipts.is_settled(*job, context.io) => self.sweep_soon(context.now),
                None if now < since + GRACE => self.sweep_by(since + GRACE),
                _ => deletes.push(Op::Delete(NodeKey::Outputs(id, page), None)),
            }
        }
        self.unused_since = unused_since;
        let listed: BTreeSet<Uid> = pages.into_iter().map(|(id, _)| id).collect();
        self.made.retain(|id, job| listed.contains(id) || used.contains(id) || !receipts.is_settled(*job, context.io));
        deletes.truncate(DELETES_PER_WRITE);
        if !deletes.is_empty() {
            context.commit(Writer::Sweep, deletes.into());
        }
    }
}
