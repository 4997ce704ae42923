//! Which executors may own a job's shards, and why the others may not.

use std::collections::BTreeMap;

use daphnis_model::{
    fleet::{FleetOrders, Member, MemberId},
    job::{LabelValues, Placement},
    name::Name,
};

#[derive(Clone, Debug, Default)]
pub struct Fleet {
    pub members: BTreeMap<MemberId, Member>,
    pub orders: FleetOrders,
}

impl Fleet {
    pub fn is_available(&self, id: &MemberId, member: &Member) -> bool {
        !member.leaving && !self.orders.drained.contains(&id.name) && !self.orders.restart.contains(id)
    }

    pub fn eligible<'a>(&'a self, rule: &'a Placement) -> impl Iterator<Item = (&'a MemberId, &'a Member)> {
        let members = self.members.iter();
        members.filter(|(id, member)| self.is_available(id, member) && lacks(&rule.require, id, member).is_none())
    }

    /// The eligible executors that are preferred, or all of them if none is.
    pub fn candidates<'a>(&'a self, rule: &'a Placement) -> Vec<&'a MemberId> {
        let preferred = self.eligible(rule).filter(|(id, member)| lacks(&rule.prefer, id, member).is_none());
        let preferred: Vec<_> = preferred.map(|(id, _)| id).collect();
        if preferred.is_empty() { self.eligible(rule).map(|(id, _)| id).collect() } else { preferred }
    }

    /// The executors on which an `each_executor` job runs.
    pub fn hosts(&self, rule: &Placement) -> Vec<Name> {
        self.eligible(rule).map(|(id, _)| id.name.clone()).collect()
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
            *lacking.entry(lacks(&rule.require, id, member)).or_insert(0) += 1;
        }
        let reasons = lacking.into_iter().rev().map(|(label, count)| match label {
            Some((key, values)) => {
                format!("{count} {} {key}={}", if count == 1 { "lacks" } else { "lack" }, values.0.join("|"))
            }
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
