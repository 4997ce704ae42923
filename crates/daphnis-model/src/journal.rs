//! The journal records what happened. An event is written with the change itself, and later moved into history.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Blob,
    access::AuditEntry,
    alert::AlertEvent,
    cause::Cause,
    chain::Pairings,
    explanation::AlertDetail,
    is_default,
    job::JobSpec,
    name::{Name, Uid},
    record::Usage,
    run::{RunId, Source, State},
    time::{Millis, WallTime},
};

/// Events may reach history twice and in any order.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "StoredEvent<Name, What>")]
pub struct Event {
    pub subject: Subject,
    /// The uid of the job, the incarnation of the executor, or the id of the alarm, gap or audit entry.
    pub uid: Uid,
    pub at: WallTime,
    pub what: What,
}

/// What an event is about.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Job(Name),
    Executor(Name),
    Namespace(Name),
}

impl Subject {
    pub fn name(&self) -> &Name {
        let (Self::Job(name) | Self::Executor(name) | Self::Namespace(name)) = self;
        name
    }
}

/// The stored form has only the name of the subject, because the kind of event shows what kind of subject it is.
#[derive(Serialize, Deserialize)]
struct StoredEvent<N, W> {
    #[serde(rename = "job")]
    subject: N,
    uid: Uid,
    at: WallTime,
    what: W,
}

impl Serialize for Event {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        StoredEvent { subject: self.subject.name(), uid: self.uid, at: self.at, what: &self.what }.serialize(serializer)
    }
}

impl From<StoredEvent<Name, What>> for Event {
    fn from(StoredEvent { subject: name, uid, at, what }: StoredEvent<Name, What>) -> Self {
        let subject = match what {
            What::Defined { .. } | What::Switched { .. } | What::Deleted {} => Subject::Job(name),
            What::Accepted { .. } | What::Shard(_) | What::Alarm { .. } => Subject::Job(name),
            What::Joined { .. } | What::Left {} | What::GapOpened {} | What::GapClosed { .. } => {
                Subject::Executor(name)
            }
            What::Audit(_) => Subject::Namespace(name),
        };
        Self { subject, uid, at, what }
    }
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
    /// A trigger was accepted. With a `cause`, this is a downstream run that is owed and has not started.
    Accepted {
        run: RunFacts,
        only: Option<Vec<u32>>,
        param: Option<String>,
        #[serde(rename = "refused", default, skip_serializing_if = "is_default")]
        cause: Option<Cause>,
        /// Version 0.1.0 wrote no state. Its runs were `missed` if they had a cause, and otherwise `queued`.
        #[serde(default, skip_serializing_if = "is_default")]
        state: Option<State>,
        /// The run has these upstream runs so far.
        #[serde(default, skip_serializing_if = "is_default")]
        upstream: BTreeMap<Name, RunId>,
        /// History keeps these, so that an edit of a schedule does not change which past runs belong together.
        #[serde(default, skip_serializing_if = "is_default")]
        pairings: Pairings,
    },
    Shard(Box<Transition>),
    /// An alarm reports trouble that no outcome shows. `uid` distinguishes this alarm from all others.
    Alarm {
        event: AlertEvent,
        run: Option<RunId>,
        shard: Option<u32>,
        detail: AlertDetail,
    },
    /// An executor, by name and incarnation, has registered.
    Joined {
        session_timeout: Millis,
    },
    /// The executor is leaving voluntarily.
    Left {},
    /// The journal is full, so this executor keeps its events from `at` onwards on its own disk. `uid` names the gap.
    GapOpened {},
    /// The executor has written all waiting events to the journal, except for those that are counted here.
    GapClosed {
        from: WallTime,
        /// This many outcomes are known only as ranges, without their attempts.
        folded: u64,
        dropped: u64,
        /// The executor died during the gap, perhaps before it had written its last outcomes.
        interrupted: bool,
    },
    /// This is the entry of the audit trail that `uid` names. It is written before the command and again after it.
    Audit(Box<AuditEntry>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunFacts {
    pub id: RunId,
    pub revision: u32,
    pub shards: u32,
    #[serde(rename = "order", default, skip_serializing_if = "is_default")]
    pub source: Source,
    /// This is the number of shards that take part. It is set only when not all shards do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub participants: Option<u32>,
    /// The run's shards are its listing and its keys. So `shards` is 1 at first, and grows once the keys are known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_listed: bool,
}

/// A shard of a run has a new state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transition {
    pub run: RunFacts,
    pub shard: u32,
    pub seq: u64,
    pub state: State,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Option<Cause>,
    /// The same outcome holds for a stretch of runs, of which `run` is the first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stretch: Option<Stretch>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: Option<Name>,
    /// The checkpoint is kept with any outcome other than success, so that a rerun can use it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint: Option<Blob>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: Option<AttemptFacts>,
    /// A key is given with the first and the last transition of its shard.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

impl Transition {
    /// Returns a transition that has nothing but its state.
    pub fn bare(run: RunFacts, shard: u32, state: State) -> Self {
        let (cause, stretch, stage, checkpoint, output, attempt, key) = Default::default();
        Self { run, shard, seq: 0, state, cause, stretch, stage, checkpoint, output, attempt, key }
    }

    /// Returns the number of runs in which the shard has reached its outcome.
    pub fn outcomes(&self) -> u64 {
        if self.state.is_final() { self.stretch.map_or(1, |stretch| stretch.count) } else { 0 }
    }

    /// Returns whether an attempt was lost and another attempt follows.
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
    /// The attempt started this long after it was due. Only the first event of a fire's first attempt has this value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub late: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_at: Option<WallTime>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hook_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: Option<Cause>,
    /// This is the length of the finished log. A reader uses it to know when it has the whole log.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
    /// A run of a service has attempts without end, so history keeps only the last ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_of_service: bool,
}
