//! Works out which executor should own each shard. The cost of a repair depends on the jobs that it touches, not on all
//! the jobs of the fleet.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    fleet::{MemberId, Page},
    job::Placement,
    name::{Name, Uid},
};

use super::key_indexes::KeyIndexes;
use crate::{
    Job,
    eligibility::Fleet,
    executor::io::ShardId,
    placement::{Goal, Need, place},
};

/// A shape holds the parts of a job that affect placement.
#[derive(Default, PartialEq)]
pub(super) struct Shape {
    uid: Option<Uid>,
    rule: Placement,
    /// For an `each_executor` job, each record index comes with the one executor that may own it.
    indexes: Vec<(u32, Option<Name>)>,
    pub follows_fleet: bool,
    pub revision: u32,
}

impl Shape {
    pub fn of(job: &Job) -> Self {
        let host = |record_index| {
            job.control.rosters().find(|roster| roster.shard(record_index).is_some())?.host(record_index).cloned()
        };
        Self {
            uid: Some(job.control.uid),
            rule: job.spec.placement.clone(),
            indexes: job
                .control
                .record_indexes()
                .into_iter()
                .map(|record_index| (record_index, host(record_index)))
                .collect(),
            follows_fleet: job.spec.shard_count().is_none(),
            revision: job.control.current.revision,
        }
    }

    /// Returns all record indexes in order, with those of the job's unfinished keys.
    fn with_keys<'a>(&'a self, keys: &'a KeyIndexes) -> impl Iterator<Item = (u32, Option<&'a Name>)> {
        let of_keys = self.uid.into_iter().flat_map(|uid| keys.of(uid)).map(|record_index| (record_index, None));
        self.indexes.iter().map(|(record_index, host)| (*record_index, host.as_ref())).chain(of_keys)
    }
}

#[derive(Default)]
struct Placed {
    /// What each shard adds to its owner's load.
    load: u64,
    /// Each record index has an owner, or `None` if no executor is eligible.
    owners: Vec<(u32, Option<MemberId>)>,
}

#[derive(Default)]
pub(super) struct Assignment {
    by_job: BTreeMap<Name, Placed>,
    pub by_member: BTreeMap<MemberId, Page>,
    loads: BTreeMap<MemberId, u64>,
    /// These jobs have a shard with no owner.
    pub homeless: BTreeSet<Name>,
    /// The shards of these members have changed since this set was last emptied.
    pub changed: BTreeSet<MemberId>,
}

impl Assignment {
    /// Starts from what the last leader stored. Every job has to be solved next, which weighs its shards.
    pub fn inherit<'a>(pages: impl Iterator<Item = (&'a MemberId, &'a Page)>) -> Self {
        let mut assignment = Self::default();
        for (member, page) in pages {
            for (job, indexes) in page {
                assignment
                    .by_job
                    .entry(job.clone())
                    .or_default()
                    .owners
                    .extend(indexes.iter().map(|record_index| (*record_index, Some(member.clone()))));
            }
        }
        for (job, placed) in &mut assignment.by_job {
            // A leader that died between two writes may have left a shard with two owners.
            placed.owners.sort();
            placed.owners.dedup_by_key(|(record_index, _)| *record_index);
            for (record_index, owner) in
                placed.owners.iter().filter_map(|(record_index, owner)| Some((*record_index, owner.clone()?)))
            {
                assignment.by_member.entry(owner).or_default().entry(job.clone()).or_default().push(record_index);
            }
        }
        assignment
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Name> {
        self.by_job.keys()
    }

    /// Places `jobs` again, and with `receivers` balances them. A job with no shape is gone.
    /// Returns the shards that now have no owner (true), and those that have an owner again (false).
    pub fn solve(
        &mut self,
        jobs: &BTreeSet<Name>,
        shapes: &BTreeMap<Name, Shape>,
        keys: &KeyIndexes,
        fleet: &Fleet,
        receivers: Option<&BTreeSet<MemberId>>,
    ) -> Vec<(ShardId, bool)> {
        let gone = Shape::default();
        let ids: Vec<&MemberId> = fleet.in_service().map(|(id, _)| id).collect();
        let number = |id: &MemberId| ids.binary_search(&id).ok();
        let by_name: BTreeMap<&Name, usize> = ids.iter().map(|id| &id.name).zip(0..).collect();
        let mut loads: Vec<u64> = ids.iter().map(|id| self.loads.get(id).copied().unwrap_or(0)).collect();
        let jobs: Vec<_> = jobs
            .iter()
            .map(|job| (job, shapes.get(job).unwrap_or(&gone), self.by_job.remove(job).unwrap_or_default()))
            .collect();
        let mut unable: BTreeMap<(&Name, u32), Vec<&MemberId>> = BTreeMap::new();
        for (id, member) in &fleet.members {
            member
                .cannot_start
                .iter()
                .for_each(|(job, failure)| unable.entry((job, failure.revision)).or_default().push(id));
        }
        let unable_to_start = |job, shape: &Shape| unable.get(&(job, shape.revision)).map_or(&[][..], Vec::as_slice);
        let mut pools = BTreeMap::new();
        for (job, shape, _) in &jobs {
            let (rule, unable) = (&shape.rule, unable_to_start(*job, shape));
            pools.entry((rule, unable)).or_insert_with(|| {
                let (unable, able): (Vec<_>, Vec<_>) =
                    fleet.eligible(rule).map(|(id, _)| id).partition(|id| unable.contains(id));
                // A job that nobody can start still needs an owner, who records its failure.
                let eligible = if able.is_empty() { unable } else { able };
                [&eligible, &fleet.preferred(rule, &eligible)]
                    .map(|executors| executors.iter().copied().filter_map(number).collect::<Vec<_>>())
            });
        }

        let mut needs = Vec::new();
        for (job, shape @ Shape { rule, indexes, .. }, old) in &jobs {
            let load = u64::from(rule.load.unwrap_or(1));
            let [eligible, candidates] = &pools[&(rule, unable_to_start(*job, shape))];
            for executor in old.owners.iter().filter_map(|(_, owner)| number(owner.as_ref()?)) {
                loads[executor] = loads[executor].saturating_sub(old.load);
            }
            for executor in indexes.iter().filter_map(|(_, host)| by_name.get(host.as_ref()?)) {
                loads[*executor] += load;
            }
            let old_owner = |record_index: &u32| {
                let owner = old.owners
                    [old.owners.binary_search_by_key(record_index, |(record_index, _)| *record_index).ok()?]
                .1
                .as_ref()?;
                let target =
                    fleet.members.get(owner)?.moves.get(*job).and_then(|moves| by_name.get(moves.get(record_index)?));
                target.copied().filter(|target| eligible.binary_search(target).is_ok()).or_else(|| number(owner))
            };
            let free = shape.with_keys(keys).filter(|(_, host)| host.is_none());
            let owners = free.map(|(record_index, _)| old_owner(&record_index)).collect();
            needs.push(Need { load, eligible, candidates, owners });
        }
        let receivers: Option<BTreeSet<usize>> =
            receivers.map(|receivers| receivers.iter().filter_map(number).collect());
        place(
            &mut needs,
            &mut loads,
            &receivers.as_ref().map_or(Goal::Repair, |receivers| Goal::Balance { receivers }),
        );

        self.loads = ids.iter().copied().cloned().zip(loads).collect();
        let mut tended = Vec::new();
        for ((job, shape, old), need) in jobs.iter().zip(needs) {
            let mut free = need.owners.into_iter();
            let owners = shape.with_keys(keys).map(|(record_index, host)| {
                let executor = host.map_or_else(|| free.next().flatten(), |host| by_name.get(host).copied());
                (record_index, executor.map(|executor| ids[executor].clone()))
            });
            let new = Placed { load: need.load, owners: owners.collect() };
            if new.owners != old.owners {
                self.record(job, old, &new, &mut tended);
            }
            if !new.owners.is_empty() {
                self.by_job.insert((*job).clone(), new);
            }
        }
        tended
    }

    fn record(&mut self, job: &Name, old: &Placed, new: &Placed, tended: &mut Vec<(ShardId, bool)>) {
        let mut indexes: BTreeMap<Option<&MemberId>, [Vec<u32>; 2]> = BTreeMap::new();
        for (side, placed) in [old, new].into_iter().enumerate() {
            placed
                .owners
                .iter()
                .for_each(|(record_index, owner)| indexes.entry(owner.as_ref()).or_default()[side].push(*record_index));
        }
        for (owner, [before, after]) in indexes.into_iter().filter(|(_, [before, after])| before != after) {
            let Some(owner) = owner else {
                for (these, others, is_tended) in [(&after, &before, true), (&before, &after, false)] {
                    let differing = these.iter().filter(|record_index| others.binary_search(record_index).is_err());
                    tended.extend(differing.map(|record_index| ((job.clone(), *record_index), is_tended)));
                }
                if after.is_empty() {
                    self.homeless.remove(job)
                } else {
                    self.homeless.insert(job.clone())
                };
                continue;
            };
            let page = self.by_member.entry(owner.clone()).or_default();
            if after.is_empty() {
                page.remove(job)
            } else {
                page.insert(job.clone(), after)
            };
            if page.is_empty() {
                self.by_member.remove(owner);
            }
            self.changed.insert(owner.clone());
        }
    }
}
