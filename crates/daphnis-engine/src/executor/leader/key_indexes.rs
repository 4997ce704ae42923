//! Follows the markers of unfinished keys, so that their records can be placed.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    layout::NodeKey,
    name::Uid,
    time::{Millis, Monotonic, SECOND},
    txn::Found,
};

use crate::executor::io::Io;

/// A finished key costs its owner almost nothing, so many are taken out of the placement together.
const REMOVAL_WAIT: Millis = SECOND;

#[derive(Default)]
pub(super) struct KeyIndexes {
    by_job: BTreeMap<Uid, BTreeSet<u32>>,
    /// Each of these jobs has to be placed again, by this time.
    changed: BTreeMap<Uid, Monotonic>,
}

impl KeyIndexes {
    pub fn of(&self, job: Uid) -> impl Iterator<Item = u32> {
        self.by_job.get(&job).into_iter().flatten().copied()
    }

    pub fn on_read(&mut self, key: &NodeKey, found: &Found, now: Monotonic, io: &mut Io) {
        let (job, has_grown, has_shrunk) = match (key, found) {
            (NodeKey::KeyFolders, Found::Children(folders)) => {
                let known = self.by_job.keys().copied().map(NodeKey::Keys);
                return known.chain(folders.iter().cloned()).for_each(|folder| io.read(folder));
            }
            (NodeKey::Keys(job), _) => {
                let index = |key| if let NodeKey::Marker(_, index, _) = key { Some(index) } else { None };
                let new: BTreeSet<u32> = found.clone().into_children().into_iter().filter_map(index).collect();
                let old = self.by_job.remove(job).unwrap_or_default();
                let change = (*job, !new.is_subset(&old), !old.is_subset(&new));
                self.by_job.insert(*job, new);
                change
            }
            (NodeKey::Marker(job, index, _), Found::Missing) => {
                (*job, false, self.by_job.get_mut(job).is_some_and(|indexes| indexes.remove(index)))
            }
            (NodeKey::Marker(job, index, _), _) => (*job, self.by_job.entry(*job).or_default().insert(*index), false),
            _ => return,
        };
        if self.by_job.get(&job).is_some_and(BTreeSet::is_empty) {
            self.by_job.remove(&job);
        }
        if has_grown {
            self.changed.insert(job, now);
        } else if has_shrunk {
            self.changed.entry(job).or_insert(now + REMOVAL_WAIT);
        }
    }

    pub fn next_wake(&self) -> Option<Monotonic> {
        self.changed.values().min().copied()
    }

    /// Returns the jobs that have to be placed again now.
    pub fn take_due(&mut self, now: Monotonic) -> impl Iterator<Item = Uid> {
        self.changed.extract_if(.., move |_, due| *due <= now).map(|(job, _)| job)
    }
}
