//! Gives each shard an owner. Executors are plain numbers here.
//!
//! The goals, with the most important first, are that every shard has an eligible owner, each job is spread evenly, few
//! shards move, and total load is even. Placement is only advice, so a poor answer harms balance but never safety.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
};

/// A need describes the shards of one job that have to be placed.
#[derive(Clone, Debug, PartialEq)]
pub struct Need<'a> {
    /// The weight of each shard.
    pub load: u64,
    /// These executors may keep a shard. The list is sorted.
    pub eligible: &'a [usize],
    /// These eligible executors may also be given a shard. The list is sorted.
    pub candidates: &'a [usize],
    /// Each shard has an entry. It holds the previous owner before the call, and the new owner afterwards.
    pub owners: Vec<Option<usize>>,
}

pub enum Goal<'a> {
    /// Only shards with no eligible owner move.
    Repair,
    /// Jobs are spread again, and shards move to these executors to even the load.
    Balance { receivers: &'a BTreeSet<usize> },
}

/// `loads` has an entry for each executor. It holds the fixed load before the call, and the whole load afterwards.
pub fn place(jobs: &mut [Need<'_>], loads: &mut [u64], goal: &Goal<'_>) {
    for job in jobs.iter_mut() {
        let allowed = if matches!(goal, Goal::Repair) { job.eligible } else { job.candidates };
        for owner in &mut job.owners {
            *owner = owner.filter(|owner| allowed.binary_search(owner).is_ok());
            owner.inspect(|owner| loads[*owner] += job.load);
        }
    }
    let mut heaviest_first: Vec<&mut Need<'_>> = jobs.iter_mut().collect();
    heaviest_first.sort_by_key(|job| Reverse(job.load));
    for job in &mut heaviest_first {
        if !matches!(goal, Goal::Repair) {
            remove_surplus_shards(job, loads);
        }
        place_unowned_shards(job, loads);
        debug_assert!(
            job.candidates.is_empty() || job.owners.iter().all(Option::is_some),
            "every shard has an owner if any executor may take it"
        );
    }
    if let Goal::Balance { receivers } = goal {
        while move_shards_to_even_load(&mut heaviest_first, loads, receivers) {}
    }
    debug_assert!(
        jobs.iter().all(|job| job.owners.iter().flatten().all(|owner| job.eligible.binary_search(owner).is_ok())),
        "every owner is eligible"
    );
}

fn counts(job: &Need<'_>) -> BTreeMap<usize, usize> {
    let mut counts = BTreeMap::new();
    for owner in job.owners.iter().flatten() {
        *counts.entry(*owner).or_default() += 1;
    }
    counts
}

/// Takes away the shards that an executor has beyond its even share of the job. If the shards do not divide evenly, the
/// least loaded executors keep the extra ones.
fn remove_surplus_shards(job: &mut Need<'_>, loads: &mut [u64]) {
    let Some(share) = job.owners.len().checked_div(job.candidates.len()) else { return };
    let odd = job.owners.len() % job.candidates.len();
    let mut over: Vec<_> = counts(job).into_iter().filter(|(_, count)| *count > share).collect();
    over.sort_by_key(|(executor, count)| loads[*executor] - *count as u64 * job.load);
    let surplus = over
        .into_iter()
        .enumerate()
        .map(|(rank, (executor, count))| (executor, count - share - usize::from(rank < odd)));
    let mut surplus: BTreeMap<_, _> = surplus.collect();
    for owner in job.owners.iter_mut().rev() {
        if let Some(executor) = *owner
            && let Some(left @ 1..) = surplus.get_mut(&executor)
        {
            *left -= 1;
            loads[executor] -= job.load;
            *owner = None;
        }
    }
}

/// Gives each shard without an owner to the candidate that has the fewest of this job, and then the least load.
fn place_unowned_shards(job: &mut Need<'_>, loads: &mut [u64]) {
    if job.owners.iter().all(Option::is_some) {
        return;
    }
    let counts = counts(job);
    let rank = |executor: &usize| Reverse((counts.get(executor).copied().unwrap_or(0), loads[*executor], *executor));
    let mut emptiest: BinaryHeap<_> = job.candidates.iter().map(rank).collect();
    for owner in job.owners.iter_mut().filter(|owner| owner.is_none()) {
        let Some(Reverse((count, _, executor))) = emptiest.pop() else { return };
        *owner = Some(executor);
        loads[executor] += job.load;
        emptiest.push(Reverse((count + 1, loads[executor], executor)));
    }
}

/// Moves extra shards from the most loaded executors to receivers. Each move narrows a gap in load, so the moves cannot
/// go on for ever.
fn move_shards_to_even_load(jobs: &mut [&mut Need<'_>], loads: &mut [u64], receivers: &BTreeSet<usize>) -> bool {
    let mut counts: Vec<_> = jobs.iter().map(|job| counts(job)).collect();
    let mut untried = vec![Vec::new(); loads.len()];
    for (index, counts) in counts.iter().enumerate().rev() {
        counts.keys().for_each(|executor| untried[*executor].push(index));
    }
    let mut lightest: BTreeSet<_> = receivers.iter().map(|executor| (loads[*executor], *executor)).collect();
    let mut donors: BinaryHeap<_> = loads.iter().copied().zip(0..).collect();
    let mut moved = false;
    while let Some((_, donor)) = donors.pop() {
        while let Some(index) = untried[donor].pop() {
            let (job, counts) = (&mut jobs[index], &mut counts[index]);
            let count = |executor| counts.get(&executor).copied().unwrap_or(0);
            let mut lighter =
                lightest.iter().take_while(|(load, _)| load + job.load < loads[donor]).map(|entry| entry.1);
            let fits =
                |receiver: &usize| job.candidates.binary_search(receiver).is_ok() && count(*receiver) < count(donor);
            let Some(receiver) = lighter.find(fits) else { continue };
            let Some(owner) = job.owners.iter_mut().rfind(|owner| **owner == Some(donor)) else { continue };
            *owner = Some(receiver);
            *counts.entry(receiver).or_default() += 1;
            counts.entry(donor).and_modify(|count| *count -= 1);
            for (executor, load) in [(donor, loads[donor] - job.load), (receiver, loads[receiver] + job.load)] {
                if lightest.remove(&(loads[executor], executor)) {
                    lightest.insert((load, executor));
                }
                loads[executor] = load;
            }
            donors.push((loads[donor], donor));
            moved = true;
            break;
        }
    }
    moved
}
