//! What happened, written with the change itself and later moved into history.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Blob,
    access::AuditEntry,
    alert::AlertEvent,
    is_default,
    job::JobSpec,
    name::{Name, Uid},
    run::{RunId, State},
    time::{Millis, WallTime},
};

/// Events may reach history twice and in any order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// With `uid`, a job. An event that is not about one says what it puts here.
    pub job: Name,
    pub uid: Uid,
    pub at: WallTime,
    pub what: What,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum What {
    Defined {
        revision: u32,
        spec: Arc<JobSpec>,
    },
    Switched {
        enabled: bool,
    },
    Deleted {},
    /// A trigger was accepted, or with `refused` could not be.
    Accepted {
        run: RunFacts,
        only: Option<Vec<u32>>,
        param: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        refused: Option<String>,
    },
    Shard(Box<Transition>),
    /// Trouble that no outcome shows. `uid` tells it from any other.
    Alarm {
        event: AlertEvent,
        run: Option<RunId>,
        shard: Option<u32>,
        detail: String,
    },
    /// An executor, by name and incarnation, has registered.
    Joined {
        session_timeout: Millis,
    },
    /// It is leaving of its own accord.
    Left {},
    /// The journal is full, so what happens on this executor from `at` on waits on its disk. `uid` names the gap.
    GapOpened {},
    /// All that waited has been handed in, but for what is counted here.
    GapClosed {
        from: WallTime,
        /// Outcomes that are known only as ranges, without their attempts.
        folded: u64,
        dropped: u64,
        /// The executor died meanwhile, perhaps before it had written its last outcomes.
        interrupted: bool,
    },
    /// An entry of the audit trail, which `uid` names. It is written before the order and again after it.
    Audit(Box<AuditEntry>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunFacts {
    pub id: RunId,
    pub revision: u32,
    pub shards: u32,
    /// The trigger, or 0 for a fire. A rerun's is higher than the run's earlier ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub order: u64,
    /// How many shards take part, when not all do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub participants: Option<u32>,
}

/// A shard of a run has a new state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transition {
    pub run: RunFacts,
    pub shard: u32,
    pub seq: u64,
    pub state: State,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Option<String>,
    /// The same outcome holds for a stretch of runs, of which `run` is the first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stretch: Option<Stretch>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: Option<Name>,
    /// Kept with an outcome other than success, for a rerun.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint: Option<Blob>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: Option<AttemptFacts>,
}

impl Transition {
    /// The number of runs in which the shard has reached its outcome.
    pub fn outcomes(&self) -> u64 {
        if self.state.is_final() { self.stretch.map_or(1, |stretch| stretch.count) } else { 0 }
    }

    /// An attempt was lost, and another follows.
    pub fn is_failover(&self) -> bool {
        self.state == State::Queued && self.attempt.as_ref().is_some_and(|attempt| attempt.state == State::Lost)
    }

    pub fn lateness(&self) -> Option<Millis> {
        self.attempt.as_ref()?.late
    }
}

/// The upper bounds, in seconds, of the histograms of lateness.
pub const LATENESS_BUCKETS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0, 3600.0];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    pub last: WallTime,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptFacts {
    #[serde(rename = "slot")]
    pub record_index: u32,
    pub fence: u64,
    pub number: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: Option<Name>,
    pub executor: Name,
    pub state: State,
    pub started_at: WallTime,
    /// How long after it was due it started. Only the claim of a fire's first attempt has it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub late: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_at: Option<WallTime>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hook_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: Option<String>,
    /// The length of the finished log, by which a reader knows when it has all of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log_bytes: Option<u64>,
}

/// One shard's outcome, left for the leader when its job has dependants. All of it is in the node's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Receipt {
    pub job: Uid,
    pub run: RunId,
    pub order: u64,
    pub participants: u32,
    pub record_index: u32,
    pub state: State,
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { job, run, order, participants, record_index, state } = self;
        write!(f, "{job}~{run}~{order}~{participants}~{record_index}~{state}")
    }
}

impl FromStr for Receipt {
    type Err = Box<dyn std::error::Error>;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let [job, run, order, participants, record_index, state] = text.split('~').collect::<Vec<_>>()[..] else {
            return Err("not a receipt".into());
        };
        Ok(Self {
            job: job.parse()?,
            run: run.parse()?,
            order: order.parse()?,
            participants: participants.parse()?,
            record_index: record_index.parse()?,
            state: state.parse()?,
        })
    }
}

/// The receipts seen so far of a run that some shard has yet to finish.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub run: RunId,
    pub order: u64,
    pub seen: u32,
    pub succeeded: u32,
}
