//! Live drills.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    drill::LiveScenario,
    fleet::MemberId,
    name::{Name, Uid},
    time::Millis,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DrillRequest {
    /// Default: all.
    pub scenarios: Vec<LiveScenario>,
    /// These are harmed in turn. Default: all that allow drills, the busiest first.
    pub executors: Vec<Name>,
    pub dry_run: bool,
}

words! {
    DrillState {
        Planned = "planned",
        Running = "running",
        Passed = "passed",
        /// A promise was broken.
        Failed = "failed",
        /// It was ended early, or its command died.
        Incomplete = "incomplete",
    }
}

words! {
    StepState {
        Planned = "planned",
        Running = "running",
        Passed = "passed",
        Failed = "failed",
        /// Its fault could not be brought about safely.
        Skipped = "skipped",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Drill {
    pub id: Uid,
    pub by: String,
    pub state: DrillState,
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    /// While it runs, it ends at this time unless it is advanced before.
    #[schemars(with = "String")]
    pub ends_at: Timestamp,
    /// Only these may be harmed.
    pub executors: Vec<Name>,
    pub steps: Vec<Step>,
    /// The jobs whose work would not start elsewhere.
    pub risks: Vec<Risk>,
    /// What the present step waits for. With nothing, the drill can be advanced.
    pub waits_for: Option<String>,
}

/// One fault in one executor.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub scenario: LiveScenario,
    /// For `leader-loss`, this is known only when the step begins.
    pub executor: Option<Name>,
    pub state: StepState,
    #[schemars(with = "Option<String>")]
    pub began_at: Option<Timestamp>,
    /// The session that was harmed.
    pub member: Option<MemberId>,
    /// The fault lasts at most this long.
    pub length_ms: Millis,
    /// How many attempts started again after the fault.
    pub failovers: u32,
    /// From the fault until the last of them started.
    pub failover_ms: Option<Millis>,
    /// The promises that were broken, or why the step was skipped.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Risk {
    pub job: Name,
    /// It is running on one of the drill's executors now. Otherwise it may be by the time of a fault.
    pub is_running: bool,
    pub reason: String,
}

impl Drill {
    pub fn current_step(&self) -> Option<&Step> {
        self.steps.iter().find(|step| step.state == StepState::Running).filter(|_| self.state == DrillState::Running)
    }
}
