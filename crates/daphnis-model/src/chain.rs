//! What the store holds about jobs that come `after` others.
//!
//! A shard leaves a [`Receipt`] with its outcome. The leader counts receipts in a [`Tally`], until the run has an
//! [`Outcome`]. It adds that to a [`Cycle`] of each dependant. A cycle that has all its results becomes a trigger.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    is_default,
    limits::UPSTREAM_BYTES,
    name::{Name, Uid},
    run::{RunId, Source, State},
    time::{Date, WallTime},
};

/// What set a run off, at the top of its chain. A downstream run has the last of these that any of its upstream runs has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Initiator {
    #[default]
    Schedule,
    /// A person ordered a trigger or a rerun.
    Operator,
    Backfill,
}

/// A receipt reports one shard's outcome to the leader when the job has dependants. This is the name of its
/// node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Receipt {
    pub job: Uid,
    pub run: RunId,
    pub source: Source,
    pub participants: u32,
    pub record_index: u32,
    pub state: State,
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { job, run, source, participants, record_index, state } = self;
        let order = u64::from(*source);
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
            source: order.parse::<u64>()?.into(),
            participants: participants.parse()?,
            record_index: record_index.parse()?,
            state: state.parse()?,
        })
    }
}

/// A tally holds the receipts seen so far for a run that some shard has not finished yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub run: RunId,
    #[serde(rename = "order")]
    pub source: Source,
    pub seen: u32,
    pub succeeded: u32,
    /// These are the results of the shards that have succeeded so far.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outputs: Option<Outputs>,
}

/// This is the data of a receipt's node. Executors of version 0.1.0 write none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReceiptData {
    #[serde(skip_serializing_if = "is_default")]
    pub initiator: Initiator,
    /// The number of shards that the run has, including those that do not take part.
    pub shards: u32,
    /// The same outcome holds for every run up to this time.
    #[serde(skip_serializing_if = "is_default")]
    pub last: Option<WallTime>,
    #[serde(skip_serializing_if = "is_default")]
    pub result: Option<ShardResult>,
    /// These are the results of the shards that do not take part, because they had succeeded before.
    #[serde(skip_serializing_if = "is_default")]
    pub carried: Option<Outputs>,
    /// The receipt is that of a listing, which has no result of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub is_listing: bool,
}

/// What downstream jobs are told of one shard that has succeeded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShardResult {
    pub shard: u32,
    /// Only shard 0 repeats the run's parameter, which is the same for all shards.
    #[serde(skip_serializing_if = "is_default")]
    pub param: String,
    #[serde(skip_serializing_if = "is_default")]
    pub shard_param: String,
    #[serde(skip_serializing_if = "is_default")]
    pub output: String,
}

impl ShardResult {
    pub fn new(shard: u32, param: &str, shard_param: &str, output: Option<&str>) -> Self {
        let param = if shard == 0 { param } else { "" };
        Self { shard, param: param.into(), shard_param: shard_param.into(), output: output.unwrap_or_default().into() }
    }

    pub fn is_blank(&self) -> bool {
        self.param.is_empty() && self.shard_param.is_empty() && self.output.is_empty()
    }
}

/// This refers to the results of some shards. They are in numbered pages, which never change. A blank result is only
/// counted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outputs {
    pub id: Uid,
    pub shards: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pages: u32,
    /// Past [`UPSTREAM_BYTES`], results are counted here and no longer stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bytes: u64,
}

/// A run of an upstream job that has succeeded on every shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UpstreamRun {
    pub run: RunId,
    pub shards: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub outputs: Vec<Outputs>,
}

impl UpstreamRun {
    /// Stands for a success of this time whose results are not known.
    pub fn unknown(at: WallTime) -> Self {
        Self { run: RunId::fire(at), shards: 0, outputs: Vec::new() }
    }

    pub fn bytes(&self) -> u64 {
        self.outputs.iter().map(|outputs| outputs.bytes).sum()
    }

    pub fn is_too_large(&self) -> bool {
        self.bytes() > UPSTREAM_BYTES
    }

    /// Returns whether the result of every shard is known. A shard that ran on version 0.1.0 left none.
    pub fn is_complete(&self) -> bool {
        !self.outputs.is_empty() && self.outputs.iter().map(|outputs| outputs.shards).sum::<u32>() == self.shards
    }
}

/// The upstream runs of one downstream run, by job.
pub type UpstreamRuns = BTreeMap<Name, UpstreamRun>;

pub fn run_ids(runs: &UpstreamRuns) -> BTreeMap<Name, RunId> {
    runs.iter().map(|(job, result)| (job.clone(), result.run)).collect()
}

/// What one scheduled time of a job with `after` meant when it got a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pairing {
    pub date: Date,
    /// This has the time of each upstream job that belongs to it.
    pub needs: BTreeMap<Name, WallTime>,
}

pub type Pairings = BTreeMap<WallTime, Pairing>;

/// What dependants are told of a run: that every shard has succeeded, or that one has not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub upstream: UpstreamRun,
    /// The same outcome holds for every run up to this time.
    pub last: WallTime,
    pub state: State,
    pub initiator: Initiator,
}

/// These outcomes did not fit into one write together with all dependants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unsent {
    pub outcomes: Vec<Outcome>,
    /// Dependants are served in the order of their names. This is the last one that has been.
    pub sent_through: Name,
}

/// A cycle gathers the upstream runs for one scheduled time of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cycle {
    pub at: WallTime,
    pub state: CycleState,
    /// This is the date of `at` in the job's zone, as it was when the cycle was first recorded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub date: Option<Date>,
    /// This is the run under which history knows the cycle, and how many shards it was recorded with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recorded: Option<(RunId, u32)>,
    /// The cycle needs these times of its upstream jobs. A job with no schedule is not listed.
    pub needs: BTreeMap<Name, WallTime>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub results: UpstreamRuns,
    /// The runs of these upstream jobs have ended without success.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: BTreeMap<Name, State>,
    /// `within` counts from this time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting_since: Option<WallTime>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub initiator: Initiator,
    /// A server has ordered an upstream run for this cycle, and has added the other results from history.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_prepared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CycleState {
    /// Nothing is owed yet, so history has no run. The cycle still starts if it gets all its results.
    Dormant,
    Waiting,
    /// The run is recorded as missed, skipped or stopped. Only a repair opens the cycle again: a success that
    /// follows a failure, or that a person has ordered.
    Closed,
    Started,
}

/// What a trigger's run at one time gets from its chain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inputs {
    #[serde(skip_serializing_if = "is_default")]
    pub previous: Option<WallTime>,
    /// This is `None` if the upstream results are not known.
    #[serde(skip_serializing_if = "is_default")]
    pub upstream: Option<UpstreamRuns>,
}

/// An upstream job that a run waits for, and the scheduled time that it needs if the job has a schedule.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Awaited {
    pub job: Name,
    pub at: Option<WallTime>,
}
