//! Which executors may own a job's shards, and why the others may not.

use std::collections::BTreeMap;

use daphnis_model::{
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

    /// The executors in service that have the required labels, healthy or not.
    pub fn matching<'a>(&'a self, rule: &'a Placement) -> impl Iterator<Item = (&'a MemberId, &'a Member)> {
        let members = self.members.iter();
        members.filter(|(id, member)| self.is_available(id, member) && lacks(&rule.require, id, member).is_none())
    }

    pub fn eligible<'a>(&'a self, rule: &'a Placement) -> impl Iterator<Item = (&'a MemberId, &'a Member)> {
        self.matching(rule).filter(|(_, member)| member.unhealthy.is_none())
    }

    /// Those of `executors` that the rule prefers, or all of them if it prefers none.
    pub fn preferred<'a>(&self, rule: &Placement, executors: &[&'a MemberId]) -> Vec<&'a MemberId> {
        let is_preferred =
            |id: &&MemberId| self.members.get(*id).is_some_and(|member| lacks(&rule.prefer, id, member).is_none());
        let preferred: Vec<_> = executors.iter().copied().filter(is_preferred).collect();
        if preferred.is_empty() { executors.to_vec() } else { preferred }
    }

    /// The executors on which an `each_executor` job runs. An unhealthy one keeps its shard, so that the run shows
    /// that the work was not done there.
    pub fn hosts(&self, rule: &Placement) -> Vec<Name> {
        self.matching(rule).map(|(id, _)| id.name.clone()).collect()
    }

    /// The eligible executors that have recently been unable to start the job, with their reasons.
    pub fn start_failures<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = (&'a Name, &'a str)> {
        let failure = |member: &'a Member| member.start_failure(&job.name, job.control.current.revision);
        self.eligible(&job.spec.placement).filter_map(move |(id, member)| Some((&id.name, failure(member)?)))
    }

    /// A better executor for the next attempt of `work` than those where it has just failed or could not start.
    pub fn alternative(&self, job: &Job, record_index: u32, work: &Work) -> Option<Name> {
        // It is the leader that moves the shard.
        let (_, leader) = self.members.first_key_value()?;
        if leader.level < Level::OUTAGES || job.origin(work.run, work.order).roster.host(record_index).is_some() {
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

    /// The executors that do not understand `level`.
    pub fn below(&self, level: Level) -> impl Iterator<Item = &MemberId> {
        self.members.iter().filter(move |(_, member)| member.level < level).map(|(id, _)| id)
    }

    /// Like "5 executors: 3 lack zone=a, 2 draining". `None` if some executor is eligible.
    pub fn why_none_is_eligible(&self, rule: &Placement) -> Option<String> {
        if self.eligible(rule).next().is_some() {
            return None;
        } else if self.members.is_empty() {
            return Some("no executor is connected".into());
        }
        let mut lacking = BTreeMap::new();
        for (id, member) in &self.members {
            let label = lacks(&rule.require, id, member);
            *lacking.entry((label, label.is_none() && self.is_available(id, member))).or_insert(0) += 1;
        }
        let reasons = lacking.into_iter().rev().map(|((label, is_unhealthy), count)| match label {
            Some((key, values)) => {
                format!("{count} {} {key}={}", if count == 1 { "lacks" } else { "lack" }, values.0.join("|"))
            }
            None if is_unhealthy => format!("{count} unhealthy"),
            None => format!("{count} draining"),
        });
        Some(format!(
            "{}: {}",
            daphnis_model::count(self.members.len() as u64, "executor"),
            reasons.collect::<Vec<_>>().join(", ")
        ))
    }
}

/// The first of the `wanted` labels that this executor does not have.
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
