//! The faults of a live drill, and the order that carries one to its executor.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    alert::AlertEvent,
    fleet::MemberId,
    name::{Name, Uid},
    time::{Millis, SECOND, WallTime},
};

/// A server may notice what a drill has done this long after the drill's end.
const LATE_ALERTS: Millis = 30 * SECOND;

words! {
    /// A fault that an executor can bring about in itself.
    LiveScenario {
        ExecutorCrash = "executor-crash",
        HostLoss = "host-loss",
        Freeze = "freeze",
        Partition = "partition",
        LeaderLoss = "leader-loss",
        RollingRestart = "rolling-restart",
    }
}

impl LiveScenario {
    pub fn description(self) -> &'static str {
        match self {
            Self::ExecutorCrash => "The executor's process is killed, with its attempts. Its supervisor starts another",
            Self::HostLoss => {
                "The executor and its attempts are killed, and nobody is told. It is back after its session has expired"
            }
            Self::Freeze => "The executor's process is frozen, until its supervisor kills it and starts another",
            Self::Partition => "The executor is cut off from ZooKeeper until its session has expired",
            Self::LeaderLoss => {
                "The leader and its attempts are killed, and nobody is told. It is back after its session has expired"
            }
            Self::RollingRestart => "The executor lets its attempts finish, up to its drain timeout, and restarts",
        }
    }
}

/// A namespace has at most one of these, so faults come one at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DrillOrder {
    pub id: Uid,
    pub since: WallTime,
    /// The drill is over at this time, unless it goes on before.
    pub until: WallTime,
    pub harmed: BTreeSet<Name>,
    pub fault: Option<Fault>,
}

/// Every fault ends the session of its executor, so no executor obeys one twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub member: MemberId,
    pub scenario: LiveScenario,
    /// The executor stays away for this long.
    pub length: Millis,
}

impl DrillOrder {
    /// Returns whether the drill accounts for this trouble. A job's own failure is never put down to a drill.
    pub fn explains(&self, event: AlertEvent, subject: &Name, at: WallTime) -> bool {
        let is_of_its_kind = match event {
            AlertEvent::ExecutorLost => self.harmed.contains(subject),
            AlertEvent::Lost | AlertEvent::Missed | AlertEvent::Skipped | AlertEvent::Unplaced => {
                !self.harmed.is_empty()
            }
            _ => false,
        };
        is_of_its_kind && (self.since..=self.until + LATE_ALERTS).contains(&at)
    }
}
