//! The bodies that are about executors.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    level::Level,
    name::Name,
    time::{Limit, Span},
};

words! {
    ExecutorState {
        Active = "active",
        /// It can start nothing, and takes no work.
        Unhealthy = "unhealthy",
        Draining = "draining",
        Drained = "drained",
        Leaving = "leaving",
        Restarting = "restarting",
        /// A drained name under which no executor is connected.
        Offline = "offline",
    }
}

impl ExecutorState {
    /// Whether no operator has told the executor to drain or to leave.
    pub fn is_in_service(self) -> bool {
        matches!(self, Self::Active | Self::Unhealthy)
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExecutorRow {
    pub name: Name,
    pub leader: bool,
    pub pid: Option<u32>,
    pub state: ExecutorState,
    pub host: Option<String>,
    pub version: Option<String>,
    /// The feature level that it understands.
    #[serde(default)]
    pub level: Option<Level>,
    /// The release of its time zone data, such as `2026a`.
    #[serde(default)]
    pub zone_data: Option<String>,
    /// The release that the server has, if that is another. The two may then disagree on when a fire is due.
    #[serde(default)]
    pub zone_data_of_server: Option<String>,
    /// It was started with `--allow-drills`.
    #[serde(default)]
    pub allows_drills: bool,
    /// Why it can start nothing, if that is so.
    #[serde(default)]
    pub unhealthy: Option<String>,
    /// The jobs that it has recently been unable to start, with the reasons.
    #[serde(default)]
    pub cannot_start: BTreeMap<Name, String>,
    pub labels: BTreeMap<String, String>,
    /// It takes only jobs whose `placement.require` it meets.
    #[serde(default)]
    pub reserved: bool,
    pub slots: u32,
    pub failover_slots: u32,
    /// The shards that it owns.
    pub shards: u32,
    /// The attempts that run on it. History counts them, so this is null while the database does not answer.
    pub running: Option<u32>,
    /// How far its clock is ahead of ZooKeeper's.
    pub clock_skew_ms: i64,
    pub session_timeout: Option<Span>,
    /// A restart waits this long for running attempts, and then ends them.
    #[serde(default)]
    pub drain_timeout: Option<Limit>,
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DeclareDeadRequest {
    /// Shows what would be released, and changes nothing.
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeclaredDead {
    pub executor: Name,
    /// Its session had not expired yet, so it still owned shards.
    pub had_session: bool,
    /// By job, how many of its attempts the other executors were to wait for.
    pub released: BTreeMap<Name, u32>,
}
