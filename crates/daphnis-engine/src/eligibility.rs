//! Which executors may own a job's shards, and why the others may not.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    control::Roster,
    explanation::{Exclusion, Ineligibility},
    fleet::{FleetOrders, Member, MemberId},
    job::{LabelValues, Placement},
    level::Level,
    name::Name,
    record::Work,
};

use crate::Job;

/// An executor that recently could not start a job may have been repaired since, so a shard tries a few of those too.
const SECOND_CHANCES: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Fleet {
    pub members: BTreeMap<MemberId, Member>,
    pub orders: FleetOrders,
}

impl Fleet {
    pub fn is_available(&self, id: &MemberId, member: &Member) -> bool {
        !member.leaving && !self.orders.drained.contains(&id.name) && !self.orders.restart.contains(id)
    }

    pub fn in_service(&self) -> impl Iterator<Item = (&MemberId, &Member)> {
        self.members.iter().filter(|(id, member)| self.is_available(id, member))
    }

    /// Returns the executors in service that the rule allows, healthy or not.
    pub fn matching<'a>(&'a self, rule: &'a Placement) -> impl Iterator<Item = (&'a MemberId, &'a Member)> {
        self.in_service().filter(|(id, member)| allows(rule, id, member))
    }

    pub fn eligible<'a>(&'a self, rule: &'a Placement) -> impl Iterator<Item = (&'a MemberId, &'a Member)> {
        self.matching(rule).filter(|(_, member)| member.unhealthy.is_none())
    }

    /// Returns those of `executors` that the rule prefers, or all of them if it prefers none.
    pub fn preferred<'a>(&self, rule: &Placement, executors: &[&'a MemberId]) -> Vec<&'a MemberId> {
        let is_preferred =
            |id: &&MemberId| self.members.get(*id).is_some_and(|member| lacks(&rule.prefer, id, member).is_none());
        let preferred: Vec<_> = executors.iter().copied().filter(is_preferred).collect();
        if preferred.is_empty() { executors.to_vec() } else { preferred }
    }

    /// Returns the executors on which an `each_executor` job runs. An unhealthy executor keeps its shard, so that the
    /// run shows that the work was not done there.
    pub fn hosts(&self, rule: &Placement) -> Vec<Name> {
        self.matching(rule).map(|(id, _)| id.name.clone()).collect()
    }

    /// Returns the hosts of `roster` that have died or are restarting. They keep their shards until they are drained or
    /// declared dead, so that no run succeeds without them.
    pub fn absent_hosts(&self, rule: &Placement, roster: &Roster) -> Vec<Name> {
        if self.members.values().any(|member| member.is_alone) {
            return Vec::new();
        }
        let is_accounted_for =
            |(id, member): &(&MemberId, &Member)| self.is_available(id, member) || !allows(rule, id, member);
        let known: BTreeSet<&Name> = self.members.iter().filter(is_accounted_for).map(|(id, _)| &id.name).collect();
        roster.hosts().filter(|host| !known.contains(host) && !self.orders.drained.contains(*host)).cloned().collect()
    }

    /// Returns the eligible executors that have recently been unable to start the job, with their reasons.
    pub fn start_failures<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = (&'a Name, &'a str)> {
        let failure = |member: &'a Member| member.start_failure(&job.name, job.control.current.revision);
        self.eligible(&job.spec.placement).filter_map(move |(id, member)| Some((&id.name, failure(member)?)))
    }

    /// The leader moves shards, so its level has to support that.
    fn can_move_shards(&self) -> bool {
        self.members.first_key_value().is_some_and(|(_, leader)| leader.level >= Level::OUTAGES)
    }

    /// An older executor does not say whether it is full, so it is left out.
    pub fn with_free_slots(&self) -> impl Iterator<Item = (&MemberId, &Member)> {
        self.in_service().filter(|(_, member)| !member.is_full && member.level >= Level::LIMITS)
    }

    /// Returns, in order, the executors that may be given a shard of the job which waits for a slot.
    pub fn move_targets<'a>(&'a self, job: &'a Job) -> Vec<&'a MemberId> {
        if !self.can_move_shards() || job.spec.shard_count().is_none() {
            return Vec::new();
        }
        let (rule, revision) = (&job.spec.placement, job.control.current.revision);
        let able = self.eligible(rule).filter(|(_, member)| member.start_failure(&job.name, revision).is_none());
        self.preferred(rule, &able.map(|(id, _)| id).collect::<Vec<_>>())
    }

    /// Returns a better executor for the next attempt of `work` than those where it has just failed or could not start.
    pub fn alternative(&self, job: &Job, record_index: u32, work: &Work) -> Option<Name> {
        if !self.can_move_shards() || job.origin(work.run, work.source).roster.host(record_index).is_some() {
            return None;
        }
        let (rule, unable) = (&job.spec.placement, self.start_failures(job).collect::<BTreeMap<_, _>>());
        let (doubtful, able): (Vec<_>, Vec<_>) =
            self.eligible(rule).map(|(id, _)| id).partition(|id| unable.contains_key(&id.name));
        let is_untried = |id: &&MemberId| !work.unable.contains(&id.name);
        let mut choices = self.preferred(rule, &able.into_iter().filter(is_untried).collect::<Vec<_>>());
        if work.unable.is_empty() {
            choices.retain(|id| work.failed_on.as_ref() != Some(&id.name));
        } else if choices.is_empty() && work.unable.len() < SECOND_CHANCES {
            choices.extend(doubtful.into_iter().filter(is_untried));
        }
        let index = (record_index as usize + work.attempts as usize).checked_rem(choices.len())?;
        Some(choices[index].name.clone())
    }

    /// Returns the executors that do not understand `level`.
    pub fn below(&self, level: Level) -> impl Iterator<Item = &MemberId> {
        self.members.iter().filter(move |(_, member)| member.level < level).map(|(id, _)| id)
    }

    /// Returns `None` if some executor is eligible.
    pub fn why_none_is_eligible(&self, rule: &Placement) -> Option<Ineligibility> {
        let mut counts = BTreeMap::new();
        for (id, member) in &self.members {
            let exclusion = match lacks(&rule.require, id, member) {
                Some((key, values)) => Exclusion::LacksLabel { key: key.clone(), values: values.0.clone() },
                None if !allows(rule, id, member) => Exclusion::Reserved,
                None if !self.is_available(id, member) => Exclusion::Draining,
                None if member.unhealthy.is_some() => Exclusion::Unhealthy,
                None => return None,
            };
            *counts.entry(exclusion).or_default() += 1;
        }
        Some(Ineligibility(counts.into_iter().collect()))
    }
}

fn allows(rule: &Placement, id: &MemberId, member: &Member) -> bool {
    if rule.require.is_empty() { !member.reserved } else { lacks(&rule.require, id, member).is_none() }
}

/// Returns the first of the `wanted` labels that this executor does not have.
fn lacks<'a>(
    wanted: &'a BTreeMap<String, LabelValues>,
    id: &MemberId,
    member: &Member,
) -> Option<(&'a String, &'a LabelValues)> {
    wanted.iter().find(|(key, values)| {
        let own = if *key == "name" { Some(&*id.name) } else { member.labels.get(*key).map(String::as_str) };
        !values.0.iter().any(|value| Some(value.as_str()) == own)
    })
}
