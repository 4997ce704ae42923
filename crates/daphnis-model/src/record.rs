//! The record of a shard is the shard's only lock. It also holds all that a new owner needs to continue the work.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Blob,
    cause::Reason,
    control::Resume,
    fleet::MemberId,
    is_default,
    job::LISTING_STAGE,
    keys::{Key, List, NewList},
    name::{Name, Uid},
    run::{RunId, Source, StopCause},
    seats::Seat,
    time::{Millis, WallTime},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// This number rises with every transition. Journal events are sorted by it, and a claim takes it as the fence.
    pub seq: u64,
    /// This is the last fire that the shard has consumed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fire: WallTime,
    /// This is the order number of the last trigger that the shard has consumed.
    #[serde(rename = "order", default, skip_serializing_if = "is_default")]
    pub last_trigger: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting: Vec<Waiting>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub work: Option<Work>,
    /// An attempt died together with a shared worker, so each attempt gets its own worker until one succeeds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub own_worker: bool,
    /// A backfill has kept the shard's waiting fires from starting until this time. Their lateness counts from then.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delayed_until: Option<WallTime>,
    /// The last run of a job with `@delay` ended here at this time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_at: Option<WallTime>,
    /// The last key that this listing has queued got this record index.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_key_index: Option<u32>,
    /// The last run of a service that has ended here came from this order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_service: Option<Source>,
    /// A service's last run left this checkpoint for its next. The hash is that of the `shards` that it was made under.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept_checkpoint: Option<(Uid, Blob)>,
}

impl Record {
    pub fn attempt(&self) -> Option<&Attempt> {
        self.work.as_ref()?.attempt.as_ref()
    }

    pub fn is_busy(&self) -> bool {
        self.work.is_some() || !self.waiting.is_empty()
    }

    /// Returns the attempt if it was claimed before its time, and its start has not been stored.
    pub fn early_claim(&self) -> Option<&Attempt> {
        self.attempt().filter(|attempt| attempt.is_early)
    }

    /// Takes back an early claim, so that its fire is unconsumed again. The attempt must never start.
    pub fn withdraw_early_claim(&mut self) {
        if let Some(work) = self.work.take_if(|work| work.attempt.as_ref().is_some_and(|attempt| attempt.is_early)) {
            self.fire = work.run.at - 1;
        }
    }
}

/// These consecutive runs are waiting for their turn. They belong to one trigger, or are fires of one period.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub first: RunId,
    pub last: WallTime,
    #[serde(rename = "order", default, skip_serializing_if = "is_default")]
    pub source: Source,
    /// If this is true, a later fire replaces the waiting one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub latest_only: bool,
}

impl Waiting {
    pub fn range(first: RunId, last: WallTime, source: Source) -> Self {
        Self { first, last, source, latest_only: false }
    }

    /// Returns whether any of these runs is scheduled from `from` to `through`.
    pub fn overlaps(&self, from: WallTime, through: WallTime) -> bool {
        self.first.at <= through && from <= self.last
    }
}

/// This is the run that the shard is working on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub run: RunId,
    #[serde(rename = "order", default, skip_serializing_if = "is_default")]
    pub source: Source,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: u32,
    /// This counts the attempts that were claimed in this stage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: u32,
    /// This counts the retries that were used in this stage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failovers: u32,
    /// A retry may not start before this time, which is the end of its backoff.
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_before: WallTime,
    /// The next attempt replaces a lost attempt, and may take a failover slot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failing_over: bool,
    /// An attempt has been claimed since `post_force_stop` last ran.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hook_owed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop: Option<StopCause>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint: Option<Blob>,
    /// This is the last output that a successful stage has written.
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: Option<String>,
    /// A stage has succeeded although its background processes were killed. The shard's outcome says so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub background_killed: bool,
    /// These executors could not start the attempt that is now due.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unable: Vec<Name>,
    /// The last attempt failed on this executor, so the retry prefers another executor.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_on: Option<Name>,
    /// The shard holds these seats. It may still be waiting for the last one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub seats: Vec<Seat>,
    /// The record belongs to this key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<Key>,
    /// The work is a listing, and has stored these pages. They are all of its pages once its attempt is gone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub list: Option<List>,
    /// This is `None` while the run is queued.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: Option<Attempt>,
}

impl Work {
    /// Returns work that begins where `resume` says.
    pub fn new(run: RunId, source: Source, Resume { stage, attempts, checkpoint, output }: Resume) -> Self {
        Self {
            run,
            source,
            stage,
            attempts,
            retries: 0,
            failovers: 0,
            not_before: WallTime::default(),
            failing_over: false,
            hook_owed: false,
            stop: None,
            checkpoint,
            output,
            background_killed: false,
            unable: Vec::new(),
            failed_on: None,
            seats: Vec::new(),
            key: None,
            list: None,
            attempt: None,
        }
    }

    pub fn is_listing(&self) -> bool {
        self.stage == LISTING_STAGE
    }

    /// Returns the list whose keys are being queued, or have been.
    pub fn finished_list(&self) -> Option<List> {
        self.list.filter(|_| self.attempt.is_none())
    }

    pub fn is_unstarted(&self) -> bool {
        (self.stage == 0 || self.is_listing()) && self.attempts == 0
    }

    pub fn awaited_seat(&self) -> Option<&Seat> {
        self.seats.last().filter(|seat| !seat.is_held)
    }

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
    /// The attempt was claimed before its time, which is `started_at`. The holder may have started it since then.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_early: bool,
    /// The attempt runs `post_force_stop` and nothing else.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hook_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopping: bool,
    /// The attempt may go on running for this long after its holder's session has ended. A successor waits that long.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lease_extension: Millis,
    /// A process of the attempt cannot be killed, so a successor waits until somebody confirms that the process is
    /// gone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unkillable: bool,
    /// This is set once a successor has begun to wait for the attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait: Option<Wait>,
    /// This says how the attempt ended, if its holder died before it could record the outcome.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ending: Option<Box<Ending>>,
}

impl Attempt {
    pub fn new(holder: MemberId, fence: u64, started_at: WallTime) -> Self {
        let (is_early, hook_only, stopping, lease_extension, unkillable, wait, ending) = Default::default();
        Self { holder, fence, started_at, is_early, hook_only, stopping, lease_extension, unkillable, wait, ending }
    }

    /// Returns whether the attempt may still be running although its holder's session has ended.
    pub fn may_outlive_holder(&self) -> bool {
        self.ending.is_none() && (self.lease_extension > 0 || self.unkillable)
    }

    /// Notes that no process of the attempt is left, so that no successor has to wait.
    pub fn confirm_gone(&mut self) {
        (self.lease_extension, self.unkillable, self.wait) = (0, false, None);
    }
}

/// This is the progress of the wait for an attempt whose executor has vanished.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    /// This much of the wait was left when the record was written. It is a duration, so that no two clocks have to
    /// agree.
    pub left: Millis,
    /// The wait ends at this time on the writer's wall clock. The time is only shown to people.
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
    pub message: Option<Reason>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub log_bytes: u64,
    /// The attempt ran in a shared worker, and that worker died or was killed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared_worker_died: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
    /// A listing that has succeeded found these keys. They are too many to keep on the host or in a record, so if the
    /// executor dies before it has stored them, the attempt counts as lost.
    #[serde(skip)]
    pub list: Option<Arc<NewList>>,
}

/// What a process tree has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub peak_memory: u64,
    pub cpu: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Succeeded,
    Failed,
    Stopped(StopCause),
    /// The attempt was ended without running its hooks, for a reason that was not its own fault.
    Interrupted,
    /// None of the job's code ran, because this host lacks something that it needs.
    NotStarted,
}
