//! This module finds the jobs that need a person's attention, and the reason for each.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_engine::health::Troubles;
use daphnis_http::Result;
use daphnis_model::{health::Health, name::Name, run::State};
use daphnis_service::{Jobs, NamespaceHandle};

use crate::{request::view::if_in_time, translations::preferences::Preferences};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concern {
    Failed,
    Unrepaired,
    Hung,
    Missed,
    Overdue,
    Unplaced,
    NoFailover,
}

impl Concern {
    pub const ALL: [Self; 7] =
        [Self::Failed, Self::Unrepaired, Self::Hung, Self::Missed, Self::Overdue, Self::Unplaced, Self::NoFailover];

    /// Returns the value that selects this concern in the filter of the job list.
    pub fn key(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Unrepaired => "unrepaired",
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
            Self::Unrepaired => prefs.t("Unrepaired", "未修复"),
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
            Self::Unrepaired => prefs.t("Work left undone", "仍有任务未完成"),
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
            Self::Unrepaired | Self::Missed | Self::Unplaced => State::Missed,
            Self::NoFailover => State::Queued,
        }
    }
}

pub struct Attention {
    /// This is false while the database does not answer. Only the concerns of placement are known then.
    pub has_history: bool,
    pub troubles: Troubles,
    /// This has the number of unrepaired runs of each job that has any.
    pub unrepaired: BTreeMap<Name, u64>,
    no_failover: BTreeSet<Name>,
}

impl Attention {
    pub async fn read(ns: &NamespaceHandle, jobs: &Jobs) -> Result<Self> {
        let (fleet, health) = (ns.recent_fleet().await?, if_in_time(ns.health(jobs)).await);
        let (all, has_history) = (|| jobs.values().map(|job| &**job), health.is_some());
        let (troubles, unrepaired) =
            health.unwrap_or_else(|| (Troubles::new(all(), &fleet, &BTreeSet::new(), &[]), BTreeMap::new()));
        // The result is cached for each placement rule, because thousands of jobs share only a few rules.
        let mut eligible = BTreeMap::new();
        let no_failover = all().filter(|job| job.control.current.enabled && job.spec.fails_over()).filter(|job| {
            let rule = &job.spec.placement;
            *eligible.entry(&rule.require).or_insert_with(|| fleet.eligible(rule).take(2).count()) == 1
        });
        Ok(Self { has_history, troubles, unrepaired, no_failover: no_failover.map(|job| job.name.clone()).collect() })
    }

    /// Returns `None` if that is unknown.
    pub fn jobs(&self, concern: Concern) -> Option<BTreeSet<&Name>> {
        let with = |health| self.troubles.jobs(health).iter().collect();
        Some(match concern {
            Concern::Unplaced => with(Health::Unplaced),
            Concern::NoFailover => self.no_failover.iter().collect(),
            _ if !self.has_history => return None,
            Concern::Failed => with(Health::Failed),
            Concern::Hung => with(Health::Hung),
            Concern::Missed => with(Health::Missed),
            Concern::Overdue => with(Health::Overdue),
            Concern::Unrepaired => self.unrepaired.keys().collect(),
        })
    }
}
