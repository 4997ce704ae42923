//! Works out which pages of an executor's placement to write, so that the bytes grow only with the shards that move.
//!
//! An executor owns the shards of all its pages, whatever their numbers. A shard stays on its page until it leaves.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{fleet::Page, name::Name};

/// A page is filled up to about this size, which is what it costs to take one shard away.
const PAGE_BYTES: usize = 2 << 10;
/// New shards join a page that is smaller than this. Otherwise each move would leave a node of its own.
const SMALL_BYTES: usize = 128;
const INDEX_BYTES: usize = 5;

fn job_bytes(job: &Name) -> usize {
    job.len() + 6
}

fn bytes(page: &Page) -> usize {
    page.iter().map(|(job, indexes)| job_bytes(job) + INDEX_BYTES * indexes.len()).sum()
}

/// Returns the pages that have to change, so that `stored` has each shard of `wanted` once. An empty page is deleted.
pub(super) fn changes(wanted: &Page, stored: &BTreeMap<u32, Page>) -> BTreeMap<u32, Page> {
    let mut missing: BTreeSet<(&Name, u32)> =
        wanted.iter().flat_map(|(job, indexes)| indexes.iter().map(move |index| (job, *index))).collect();
    let mut changed = BTreeMap::new();
    for (number, page) in stored {
        let shards = page.iter().flat_map(|(job, indexes)| indexes.iter().map(move |index| (job, *index)));
        let unwanted: BTreeSet<_> = shards.filter(|shard| !missing.remove(shard)).collect();
        if page.is_empty() || !unwanted.is_empty() {
            let mut kept = page.clone();
            kept.retain(|job, indexes| {
                indexes.retain(|index| !unwanted.contains(&(job, *index)));
                !indexes.is_empty()
            });
            changed.insert(*number, kept);
        }
    }

    let is_cheap =
        |number: &u32| changed.contains_key(number) || stored.get(number).is_none_or(|page| bytes(page) < SMALL_BYTES);
    let cheap: Vec<u32> = stored.keys().copied().filter(|number| !missing.is_empty() && is_cheap(number)).collect();
    let mut missing = missing.into_iter().peekable();
    for number in cheap.into_iter().chain((0..).filter(|number| !stored.contains_key(number))) {
        if missing.peek().is_none() {
            break;
        }
        let page = changed.entry(number).or_insert_with(|| stored.get(&number).cloned().unwrap_or_default());
        let mut size = bytes(page);
        while let Some((job, index)) = missing.next_if(|_| size < PAGE_BYTES) {
            let indexes = page.entry(job.clone()).or_default();
            size += INDEX_BYTES + if indexes.is_empty() { job_bytes(job) } else { 0 };
            indexes.insert(indexes.partition_point(|other| *other < index), index);
        }
    }
    changed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jobs(numbers: std::ops::Range<u32>) -> Page {
        numbers.map(|number| (format!("job{number}").parse().unwrap(), vec![number % 7])).collect()
    }

    /// Stores the changes, checks the result, and returns how many bytes were written.
    fn store(wanted: &Page, stored: &mut BTreeMap<u32, Page>) -> usize {
        let changed = changes(wanted, stored);
        let written = changed.values().map(bytes).sum();
        stored.extend(changed);
        stored.retain(|_, page| !page.is_empty());
        let mut owned = Page::new();
        stored.values().flatten().for_each(|(job, indexes)| owned.entry(job.clone()).or_default().extend(indexes));
        owned.values_mut().for_each(|indexes| indexes.sort());
        assert_eq!(owned, *wanted);
        assert!(changes(wanted, stored).is_empty());
        written
    }

    #[test]
    fn a_move_costs_the_same_however_much_the_executor_owns() {
        for count in [1000, 10_000] {
            let mut stored = BTreeMap::new();
            store(&jobs(0..count), &mut stored);
            let pages = stored.len();
            assert!((1..=60).all(|more| store(&jobs(0..count + more), &mut stored) < 2 * SMALL_BYTES));
            assert!(stored.len() <= pages + 10);
            assert!(store(&jobs(1..count + 60), &mut stored) <= PAGE_BYTES + 20);
            assert_eq!(store(&Page::new(), &mut stored), 0);
        }
    }

    #[test]
    fn a_wide_job_is_split_and_a_shard_on_two_pages_stays_on_one() {
        let wide: Page = [("wide".parse().unwrap(), (0..5000).collect())].into();
        let mut stored = [0, 7].map(|number| (number, [("wide".parse().unwrap(), vec![3, 4999])].into())).into();
        store(&wide, &mut stored);
        assert!(
            stored
                .values()
                .all(|page| bytes(page) <= PAGE_BYTES + 20 && page.values().all(|shards| shards.is_sorted()))
        );
    }
}
