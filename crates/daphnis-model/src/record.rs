//! The record of one shard: its only lock, and all that a new owner needs to carry on.

use serde::{Deserialize, Serialize};

use crate::{
    Blob,
    fleet::MemberId,
    is_default,
    run::{RunId, StopCause},
    time::Millis,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Rises with every transition. It orders journal events, and a claim takes it as the fence.
    pub seq: u64,
    /// The last fire consumed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fire: Millis,
    /// The last trigger consumed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub order: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting: Vec<Waiting>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub work: Option<Work>,
}

impl Record {
    pub fn attempt(&self) -> Option<&Attempt> {
        self.work.as_ref()?.attempt.as_ref()
    }

    pub fn is_busy(&self) -> bool {
        self.work.is_some() || !self.waiting.is_empty()
    }
}

/// Consecutive runs that wait their turn: one trigger's, or fires of one period.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub first: RunId,
    pub last: Millis,
    /// The trigger, or 0 for fires.
    #[serde(default, skip_serializing_if = "is_default")]
    pub order: u64,
    /// A later fire takes its place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub latest_only: bool,
}

/// The run that the shard is at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub run: RunId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub order: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: u32,
    /// Attempts claimed in this stage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: u32,
    /// Retries spent in this stage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failovers: u32,
    /// The end of a retry's backoff.
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_before: Millis,
    /// The next attempt stands in for a lost one, and may take a failover slot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failing_over: bool,
    /// An attempt has been claimed since `post_force_stop` last ran.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hook_owed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop: Option<StopCause>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint: Option<Blob>,
    /// `None` while queued.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: Option<Attempt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub holder: MemberId,
    pub fence: u64,
    pub started_at: Millis,
    /// It runs `post_force_stop` and nothing else.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hook_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopping: bool,
}
