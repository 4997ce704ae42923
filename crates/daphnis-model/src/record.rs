//! The record of one shard: its only lock, and all that a new owner needs to carry on.

use serde::{Deserialize, Serialize};

use crate::{
    Blob,
    fleet::MemberId,
    is_default,
    name::Name,
    run::{RunId, StopCause},
    time::{Millis, WallTime},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Rises with every transition. It orders journal events, and a claim takes it as the fence.
    pub seq: u64,
    /// The last fire consumed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fire: WallTime,
    /// The last trigger consumed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub order: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting: Vec<Waiting>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub work: Option<Work>,
    /// An attempt died with a worker that it shared, so attempts get a worker of their own until one succeeds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub own_worker: bool,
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
    pub last: WallTime,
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
    pub not_before: WallTime,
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
    /// The executors that could not start the attempt that is now due.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unable: Vec<Name>,
    /// Where the last attempt failed. Its retry prefers another executor.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_on: Option<Name>,
    /// `None` while queued.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: Option<Attempt>,
}

impl Work {
    /// An empty checkpoint clears the stored one.
    pub fn set_checkpoint(&mut self, checkpoint: &Blob) {
        self.checkpoint = Some(checkpoint.clone()).filter(|checkpoint| !checkpoint.0.is_empty());
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub holder: MemberId,
    pub fence: u64,
    pub started_at: WallTime,
    /// It runs `post_force_stop` and nothing else.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hook_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopping: bool,
    /// How long it may go on running after its holder's session has ended. A successor waits that long.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lease_extension: Millis,
    /// A process of it cannot be killed, so a successor waits until somebody confirms that it is gone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unkillable: bool,
    /// A successor has begun to wait.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait: Option<Wait>,
    /// How it ended, if its holder died before it could record that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ending: Option<Box<Ending>>,
}

impl Attempt {
    /// Whether it may still be running although its holder's session has ended.
    pub fn may_outlive_holder(&self) -> bool {
        self.ending.is_none() && (self.lease_extension > 0 || self.unkillable)
    }

    /// Notes that none of its processes is left, so that no successor has to wait.
    pub fn confirm_gone(&mut self) {
        (self.lease_extension, self.unkillable, self.wait) = (0, false, None);
    }
}

/// How far the wait for an attempt of a vanished executor has come.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    /// What was left when this was written. It is a length, so that no two clocks have to agree.
    pub left: Millis,
    /// When the wait ends by the writer's wall clock. It is only shown to people.
    pub until: WallTime,
}

/// Every process of an attempt is gone, and its hooks have run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub at: WallTime,
    pub verdict: Verdict,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub log_bytes: u64,
    /// The worker that it ran in died or was killed, and was not its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared_worker_died: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Succeeded,
    Failed,
    Stopped(StopCause),
    /// Ended with no hooks, through no fault of its own.
    Interrupted,
    /// None of the job's code ran, because this host lacks something that it needs.
    NotStarted,
}
