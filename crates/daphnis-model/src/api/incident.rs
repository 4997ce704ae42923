//! The bodies of the commands for an incident: pauses, acknowledgements, stops of many jobs, and searches of logs.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::StopProgress;
use crate::{logs::AttemptId, name::Name, run::RunId, selector::Selector};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PauseRequest {
    pub reason: String,
    /// Left out, all jobs are paused.
    pub selector: Option<Selector>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ResumeRequest {
    /// Ends the pause that has this selector. Left out, it ends the pause of all jobs.
    pub selector: Option<Selector>,
    /// Ends every pause.
    pub all: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PauseRow {
    pub selector: Option<Selector>,
    pub reason: String,
    pub by: String,
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// How many jobs it holds.
    pub jobs: u32,
}

/// One of `runs` and `all` is required.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AcknowledgeRequest {
    pub runs: Vec<RunId>,
    pub all: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Acknowledged {
    pub job: Name,
    /// How many runs are no longer listed as unrepaired.
    pub runs: u64,
}

/// Names several jobs, either one by one or by their labels.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobChoice {
    pub jobs: Vec<Name>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub selector: Option<Selector>,
}

/// One job that is refused does not keep the others from being stopped.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Stopped {
    pub stops: Vec<StopProgress>,
    pub refused: BTreeMap<Name, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogSearch {
    /// Plain text, not a pattern.
    pub grep: String,
    pub ignore_case: bool,
    pub job: Option<Name>,
    /// Only the logs that were written to since then: a duration like `7d`, or a time. Default: `1d`.
    pub since: Option<String>,
    /// From `next` of the answer before.
    pub cursor: Option<String>,
}

/// One step of a search. The newest logs come first, and the lines of each log are in their order.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct LogMatches {
    pub matches: Vec<LogMatch>,
    pub scanned_bytes: u64,
    /// The search goes on with this cursor. A step can have no match although a later one has.
    pub next: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LogMatch {
    pub job: Name,
    pub run: RunId,
    pub shard: u32,
    pub attempt: u32,
    pub id: AttemptId,
    /// A long line is cut to the part around the match.
    pub line: String,
}
