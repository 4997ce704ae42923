//! The bodies of the HTTP API. The command line prints them as they are under `--json`.

mod alerts;
mod backfill;
mod drill;
mod executors;
mod incident;
mod report;
mod shard_name;

use std::collections::BTreeMap;

pub use alerts::{AlertQuery, AlertRow, ChannelRow, DroppedMessage, SilenceRequest, SilenceRow};
pub use backfill::{Backfill, BackfillId, BackfillProgress, BackfillRequest, BackfillStretch, JobProgress};
pub use drill::{Drill, DrillRequest, DrillState, Risk, Step, StepState};
pub use executors::{DeclareDeadRequest, DeclaredDead, ExecutorRow, ExecutorState};
pub use incident::{
    AcknowledgeRequest, Acknowledged, JobChoice, LogMatch, LogMatches, LogSearch, PauseRequest, PauseRow,
    ResumeRequest, Stopped,
};
use jiff::Timestamp;
pub use report::{
    Failover, FireOutcome, Fires, HistoryGap, JobFires, LostExecutor, Overlap, OverlapPart, Report, ReportQuery,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use shard_name::ShardName;

use crate::{
    Blob,
    alert::Channel,
    calendar::{Calendar, Calendars},
    cause::Cause,
    explanation::{Fact, NextStep, Note},
    health::Health,
    job::{FieldChange, JobSpec},
    jobfile::JobFile,
    logs::AttemptId,
    name::Name,
    rendered::Rendered,
    run::{RunId, RunKind, State},
    seats::Pools,
    selector::Selector,
    time::{Millis, Span, WallTime, Zone, timestamp},
};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub error: String,
    /// The job of an `apply` that is at fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Name>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Apply {
    pub jobs: BTreeMap<Name, JobSpec>,
    pub channels: BTreeMap<Name, Channel>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub calendars: Calendars,
    /// The number of seats in each pool.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub pools: Pools,
    pub dry_run: bool,
    /// Deletes the other jobs that have all of these labels. With no label, it also deletes the other channels,
    /// calendars and pools that no job uses.
    pub prune: Option<BTreeMap<String, String>>,
    /// Refuses the whole change unless these jobs are at these revisions. 0 stands for a job that does not exist.
    pub if_revision: BTreeMap<Name, u32>,
    /// Refuses the whole change unless these jobs are enabled, or disabled, as given here.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub if_enabled: BTreeMap<Name, bool>,
}

impl From<JobFile> for Apply {
    fn from(JobFile { namespace: _, channels, calendars, pools, jobs }: JobFile) -> Self {
        Self { jobs, channels, calendars, pools, ..Self::default() }
    }
}

words! {
    ChangeKind {
        Created = "created",
        Updated = "updated",
        Unchanged = "unchanged",
        Deleted = "deleted",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub name: Name,
    pub change: ChangeKind,
    pub revision: u32,
    pub fields: Vec<FieldChange>,
    /// It is a channel that changed, not a job.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub channel: bool,
    /// It is a calendar that changed, not a job.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub calendar: bool,
    /// It is a pool that changed, not a job.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub pool: bool,
    /// Why the change may not take effect at once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Rendered<Note>>,
}

/// One job that is refused does not keep the others from being switched.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Switched {
    pub changes: Vec<Change>,
    /// These jobs were not switched, each for this reason.
    pub refused: BTreeMap<Name, String>,
}

impl Change {
    /// Returns a change to a job, with no field listed.
    pub fn new(name: &Name, change: ChangeKind, revision: u32) -> Self {
        let (fields, channel, calendar, pool, notes) = Default::default();
        Self { name: name.clone(), change, revision, fields, channel, calendar, pool, notes }
    }

    /// Returns `channel`, `calendar` or `pool`, unless it is a job that changed.
    pub fn other_subject(&self) -> Option<&'static str> {
        self.channel.then_some("channel").or(self.calendar.then_some("calendar")).or(self.pool.then_some("pool"))
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobRow {
    pub name: Name,
    pub enabled: bool,
    pub description: Option<String>,
    pub schedule: Option<String>,
    /// A job with `after` may take its zone from an upstream job.
    pub timezone: Zone,
    #[serde(default)]
    pub calendar: Option<Name>,
    pub after: Vec<Name>,
    /// It is 0 if each run lists its own shards.
    pub shards: u32,
    /// Each run lists its own shards.
    #[serde(default)]
    pub shards_from: bool,
    #[serde(default)]
    pub service: bool,
    pub revision: u32,
    pub labels: BTreeMap<String, String>,
    #[schemars(with = "Option<String>")]
    pub next_fire: Option<Timestamp>,
    #[schemars(with = "String")]
    pub updated_at: Timestamp,
    #[serde(default)]
    pub paused: bool,
    /// This is null while the database does not answer, and then the next three fields say nothing.
    #[serde(default)]
    pub health: Option<Health>,
    #[serde(default)]
    pub running: Option<bool>,
    /// How many failed runs have not been rerun, backfilled or acknowledged.
    #[serde(default)]
    pub unrepaired: Option<u64>,
    /// The newest run that has ended.
    #[serde(default)]
    pub last_outcome: Option<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    pub run: RunId,
    pub state: State,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunRow {
    pub job: Name,
    pub run: RunId,
    pub kind: RunKind,
    pub state: State,
    #[schemars(with = "String")]
    pub scheduled_at: Timestamp,
    pub revision: u32,
    pub param: Option<String>,
    /// How many shards are in each state.
    pub shards: BTreeMap<State, u32>,
    /// More than 1 when the row stands for a stretch of fires that did not run, ending at `through`.
    pub fires: u64,
    #[schemars(with = "Option<String>")]
    pub through: Option<Timestamp>,
    pub cause: Option<Rendered<Cause>>,
    /// A stable name for the kind of cause, such as `exit_status`.
    #[serde(default)]
    pub cause_code: Option<String>,
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub ended_at: Option<Timestamp>,
    /// This run did not succeed, and that later run of the same scheduled time has done its work.
    #[serde(default)]
    pub repaired_by: Option<RunId>,
    /// This run has failed, and has not been rerun, backfilled or acknowledged.
    #[serde(default)]
    pub unrepaired: bool,
    #[serde(default)]
    pub acknowledged_by: Option<String>,
    /// Between its start and its end, the run lay idle for this long until it was rerun.
    #[serde(default)]
    pub idle_ms: Millis,
    /// The zone of the job, for showing its times.
    #[serde(default)]
    pub timezone: Zone,
}

impl RunRow {
    /// Returns the start that would give the run its real length, without the wait for a rerun.
    pub fn start_without_idle_time(&self) -> Option<Timestamp> {
        self.started_at.map(|at| timestamp(WallTime::from(at) + self.idle_ms))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShardRow {
    /// The listing of a job with `shards: {from}` has the number 10000.
    pub shard: u32,
    /// The shard's key, or its parameter.
    #[serde(default)]
    pub key: Option<String>,
    pub state: State,
    pub cause: Option<Rendered<Cause>>,
    /// A stable name for the kind of cause, such as `exit_status`.
    #[serde(default)]
    pub cause_code: Option<String>,
    pub stage: Option<Name>,
    pub attempt: Option<u32>,
    pub executor: Option<Name>,
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub ended_at: Option<Timestamp>,
    /// What the shard wrote to `DAPHNIS_OUTPUT`.
    #[serde(default)]
    pub output: Option<String>,
    /// The most memory that any of its attempts used, in bytes.
    #[serde(default)]
    pub peak_memory: Option<u64>,
    /// The CPU time of all its attempts.
    #[serde(default)]
    pub cpu_ms: Option<Millis>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunDetail {
    #[serde(flatten)]
    pub summary: RunRow,
    pub shard_states: Vec<ShardRow>,
    /// The upstream runs that it was given, by job.
    #[serde(default)]
    pub upstream: BTreeMap<Name, RunId>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    #[serde(flatten)]
    pub job: JobRow,
    /// The run asked for; otherwise the one in progress, or else the newest.
    pub run: Option<RunDetail>,
    /// The most runs that wait behind the current one on any shard, and the runs that wait for upstream jobs.
    pub waiting: u64,
    /// What keeps the job from running, if anything does.
    pub notes: Vec<Rendered<Note>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AttemptRow {
    pub id: AttemptId,
    pub job: Name,
    pub run: RunId,
    pub shard: u32,
    /// The shard's key, in a job with `shards: {from}`.
    #[serde(default)]
    pub key: Option<String>,
    pub stage: Option<Name>,
    pub attempt: u32,
    pub executor: Name,
    pub state: State,
    pub fence: u64,
    /// It ran `post_force_stop` for an earlier attempt, and nothing else.
    pub hook_only: bool,
    pub exit_code: Option<i32>,
    pub message: Option<Rendered<Cause>>,
    /// A stable name for the kind of cause, such as `exit_status`.
    #[serde(default)]
    pub cause_code: Option<String>,
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    #[schemars(with = "Option<String>")]
    pub ended_at: Option<Timestamp>,
    pub log_bytes: Option<u64>,
    /// The most memory that its processes used together, in bytes.
    #[serde(default)]
    pub peak_memory: Option<u64>,
    #[serde(default)]
    pub cpu_ms: Option<Millis>,
    /// The zone of the job, for showing its times.
    #[serde(default)]
    pub timezone: Zone,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RunQuery {
    pub job: Option<Name>,
    pub state: Option<State>,
    /// Only the runs that began since then: a duration like `7d`, or a time.
    pub since: Option<String>,
    /// Only the failed runs that have not been rerun, backfilled or acknowledged.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub unrepaired: bool,
    pub limit: Option<u32>,
    /// From the `Link` header of the page before.
    pub cursor: Option<String>,
    /// Writes the times within sentences in the job's zone. Fields that hold a time stay in UTC.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub local_times: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AttemptQuery {
    pub job: Option<Name>,
    pub run: Option<RunId>,
    /// With no `run`, a key stands for its shard in the newest run that has it.
    pub shard: Option<ShardName>,
    pub attempt: Option<u32>,
    pub state: Option<State>,
    pub older_than: Option<Span>,
    pub limit: Option<u32>,
    /// From the `Link` header of the page before.
    pub cursor: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StatusQuery {
    pub run: Option<RunId>,
    /// Shows only this shard. With no `run`, a key chooses the newest run that has it.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub shard: Option<ShardName>,
    /// Writes the times within sentences in the job's zone. Fields that hold a time stay in UTC.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub local_times: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogQuery {
    pub offset: u64,
}

/// The next unbroken piece of a log. It starts later than asked when something between is missing.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LogPiece {
    pub offset: u64,
    pub bytes: Blob,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TriggerRequest {
    pub param: Option<String>,
    pub shards: Vec<ShardName>,
    /// For a job with `shards: {from}`, the run has these keys, and its listing is not started.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub shards_from: Option<Vec<String>>,
    /// Runs it although it is disabled, or although the date in `at` is outside its calendar.
    pub force: bool,
    /// A repeat with the same key gets the first one's run, and starts none.
    pub idempotency_key: Option<String>,
    /// Runs it as of this past time. With no offset it is in the job's zone, and a bare date means that day's fire.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub at: Option<String>,
    /// Starts none of the jobs that come after this one.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub no_downstream: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RerunRequest {
    pub run: RunId,
    #[serde(default)]
    pub shards: Vec<ShardName>,
    /// Starts none of the jobs that come after this one.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub no_downstream: bool,
    /// Reruns it although the database was put back from a backup that may lack its success.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub force: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    pub job: Name,
    pub run: RunId,
    /// The shards that will run, when not all will.
    pub shards: Option<Vec<u32>>,
    /// Why the run may not start at once.
    pub notes: Vec<Rendered<Note>>,
    /// The jobs that follow, each after its upstream jobs.
    #[serde(default)]
    pub downstream: Vec<Follower>,
}

/// A job that comes after the one that was ordered to run, directly or not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Follower {
    pub job: Name,
    /// The runs of a disabled job are skipped, and so are those of the jobs below it.
    pub enabled: bool,
    /// It also needs these upstream jobs, which this command does not run.
    pub waits_for: Vec<Name>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StopRequest {
    pub run: Option<RunId>,
    pub shards: Vec<ShardName>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct StopProgress {
    pub job: Name,
    /// Asks for the progress of this stop.
    pub stop: u64,
    /// Shards that had something to stop. Given only in the answer to the order itself.
    pub reached: Option<u32>,
    /// Shards that the stop has yet to bring to rest.
    pub remaining: u32,
    pub notes: Vec<Rendered<Note>>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RevisionRow {
    pub revision: u32,
    pub current: bool,
    #[schemars(with = "String")]
    pub defined_at: Timestamp,
    /// Against the revision before.
    pub fields: Vec<FieldChange>,
    pub spec: JobSpec,
    /// The zone of the job, for showing its times.
    #[serde(default)]
    pub timezone: Zone,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RollbackRequest {
    pub revision: u32,
    /// Refuses it unless this is the current revision.
    #[serde(default)]
    pub if_revision: Option<u32>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WhyQuery {
    pub at: Option<String>,
    /// Writes the times within sentences in the job's zone. Fields that hold a time stay in UTC.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub local_times: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Why {
    pub job: Name,
    pub reasons: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub fact: Rendered<Fact>,
    pub next_step: Option<Rendered<NextStep>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobQuery {
    pub selector: Option<Selector>,
    pub limit: Option<u32>,
    /// From the `Link` header of the page before.
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DeleteQuery {
    /// Refuses it unless this is the current revision.
    pub if_revision: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RestoreRequest {
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CalendarRow {
    pub name: Name,
    pub calendar: Calendar,
    /// The jobs that name it.
    pub jobs: Vec<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolRow {
    pub name: Name,
    pub seats: u32,
    /// The shards that have a seat, in the order in which they asked for it.
    pub holders: Vec<SeatHolder>,
    /// How many shards wait for a seat.
    pub waiting: u32,
    /// The jobs that name it.
    pub jobs: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SeatHolder {
    pub job: Name,
    pub run: RunId,
    pub shard: u32,
    /// The shard's key, in a job with `shards: {from}`.
    pub key: Option<String>,
}
