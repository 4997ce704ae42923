//! This module finds the jobs that need a person's attention, and the reason for each.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_engine::{alerts::Incident, eligibility::Fleet};
use daphnis_model::{alert::AlertEvent, name::Name, run::State};
use daphnis_service::Jobs;

use crate::translations::preferences::Preferences;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concern {
    Failed,
    Hung,
    Missed,
    Overdue,
    Unplaced,
    NoFailover,
}

impl Concern {
    pub const ALL: [Self; 6] =
        [Self::Failed, Self::Hung, Self::Missed, Self::Overdue, Self::Unplaced, Self::NoFailover];

    /// Returns the value that selects this concern in the filter of the job list.
    pub fn key(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Hung => "hung",
            Self::Missed => "missed",
            Self::Overdue => "overdue",
            Self::Unplaced => "unplaced",
            Self::NoFailover => "no-failover",
        }
    }

    pub fn label(self, prefs: &Preferences) -> &'static str {
        match self {
            Self::Failed => prefs.t("Failed", "失败"),
            Self::Hung => prefs.t("Hung", "卡住"),
            Self::Missed => prefs.t("Missed", "错过"),
            Self::Overdue => prefs.t("Overdue", "逾期未完成"),
            Self::Unplaced => prefs.t("Unplaced", "无法分配"),
            Self::NoFailover => prefs.t("Cannot fail over", "无法故障转移"),
        }
    }

    pub fn meaning(self, prefs: &Preferences) -> &'static str {
        match self {
            Self::Failed => prefs.t("No success since", "此后尚未成功"),
            Self::Hung => prefs.t("Slow, or will not die", "运行过久或无法终止"),
            Self::Missed => prefs.t("A fire never started", "有触发未能启动"),
            Self::Overdue => prefs.t("Not done in time", "未在截止时间前成功"),
            Self::Unplaced => prefs.t("No executor fits", "没有合适的执行器"),
            Self::NoFailover => prefs.t("Only one executor fits", "仅一个执行器可用"),
        }
    }

    /// Returns the state whose colour and icon are used for this concern.
    pub fn sign(self) -> State {
        match self {
            Self::Failed => State::Failed,
            Self::Hung | Self::Overdue => State::TimedOut,
            Self::Missed | Self::Unplaced => State::Missed,
            Self::NoFailover => State::Queued,
        }
    }
}

pub struct Attention(BTreeMap<Concern, BTreeSet<Name>>);

impl Attention {
    pub fn new(jobs: &Jobs, fleet: &Fleet, incidents: &[Incident]) -> Self {
        let mut concerns: BTreeMap<Concern, BTreeSet<Name>> = BTreeMap::new();
        for incident in incidents.iter().filter(|incident| incident.resolved_at.is_none()) {
            let concern = match incident.event {
                _ if !jobs.contains_key(&incident.subject) => continue,
                AlertEvent::Failed | AlertEvent::TimedOut | AlertEvent::Lost => Concern::Failed,
                AlertEvent::Slow | AlertEvent::Unkillable => Concern::Hung,
                AlertEvent::Missed => Concern::Missed,
                AlertEvent::Overdue => Concern::Overdue,
                _ => continue,
            };
            concerns.entry(concern).or_default().insert(incident.subject.clone());
        }
        // The result is cached for each placement rule, because thousands of jobs share only a few rules.
        let mut eligible = BTreeMap::new();
        for job in jobs.values().filter(|job| job.control.current.enabled) {
            let rule = &job.spec.placement;
            let concern = match *eligible.entry(&rule.require).or_insert_with(|| fleet.eligible(rule).take(2).count()) {
                0 => Concern::Unplaced,
                1 if job.spec.fails_over() => Concern::NoFailover,
                _ => continue,
            };
            concerns.entry(concern).or_default().insert(job.name.clone());
        }
        Self(concerns)
    }

    pub fn jobs(&self, concern: Concern) -> &BTreeSet<Name> {
        static NONE: BTreeSet<Name> = BTreeSet::new();
        self.0.get(&concern).unwrap_or(&NONE)
    }
}
