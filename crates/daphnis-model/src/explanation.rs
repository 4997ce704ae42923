//! What `why`, notes and alerts have to say, as data. [`crate::english`] and the console put it into words.

use serde::{Deserialize, Serialize};

use crate::{
    api::SeatHolder,
    cause::{Cause, Reason},
    chain::Awaited,
    health::{Health, Unrepaired},
    name::Name,
    pause::Pause,
    run::{RunId, State},
    selector::Selector,
    time::{Date, Span, WallTime},
};

/// One thing that `why` has found out about a job.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    Disabled,
    Paused(Pause),
    Health(Health),
    Unrepaired(Unrepaired),
    OldRevision(OldRevision),
    NoExecutor(Ineligibility),
    ExecutorUnhealthy {
        executor: Name,
        problem: String,
    },
    /// Only a leader that is new enough skips an executor that cannot start the job.
    CannotStart {
        executor: Name,
        problem: String,
        is_passed_over: bool,
    },
    ToleranceNotInForce,
    /// This many shards are doing the same, each with `behind` more runs waiting.
    Shards {
        count: u32,
        activity: Activity,
        behind: u64,
    },
    MoreShards {
        count: u32,
    },
    Run {
        which: WhichRun,
        run: RunId,
        state: State,
        started_at: Option<WallTime>,
    },
    ClockWasAhead {
        until: WallTime,
    },
    AwaitsUpstream {
        jobs: Vec<Name>,
        any: bool,
        until: Option<WallTime>,
    },
    RunAwaitsUpstream {
        run: RunId,
        /// This is a [`Reason::WaitingForUpstream`].
        reason: Reason,
        until: Option<WallTime>,
    },
    MoreRunsAwaitUpstream {
        count: u32,
    },
    /// The job's backfill waits, because this job below it has many runs to finish.
    BackfillWaitsFor {
        job: Name,
    },
    /// A job with `after` is next due for this scheduled time.
    NextCycle {
        at: WallTime,
    },
    OutsideCalendar {
        date: Date,
        calendar: Name,
    },
    Repaired {
        by: RunId,
    },
    NextFire {
        at: WallTime,
    },
    NextFireInBlackout {
        at: WallTime,
    },
    NextFireAfterDelay {
        delay: Span,
    },
    /// The job waits for these seats. With no pool, they are those of its `max_parallel`.
    Seats {
        pool: Option<Name>,
        seats: u32,
        /// These are the first few holders, and `more` counts the others.
        holders: Vec<SeatHolder>,
        more: u32,
        /// This many shards of other jobs have waited for longer than any of this job.
        ahead: u32,
    },
    /// A service is being restarted for an edit, and `done` of its shards have been reached.
    Rollout {
        revision: u32,
        done: u32,
        shards: u32,
        halted_at: Option<u32>,
    },
    ServiceDown {
        shards: u32,
    },
    NoMoreFires,
    OnDemand,

    DidNotExist {
        at: WallTime,
        created_at: Option<WallTime>,
    },
    HadNoSchedule {
        at: WallTime,
        had_upstream: bool,
    },
    NoFireWasDue {
        revision: u32,
        at: WallTime,
        next: Option<WallTime>,
    },
    WasDisabled {
        at: WallTime,
        since: WallTime,
    },
    HadNoHosts,
    /// No upstream job has told the job of a run for this scheduled time.
    NoUpstreamOutcome {
        at: WallTime,
    },
    NoRecord {
        fire: WallTime,
    },
    FireWaits {
        fire: WallTime,
    },
    /// The fire was skipped because of this run.
    InTheWay {
        run: RunId,
    },
    Late {
        by: Span,
        cause: Delay,
    },
    HistoryGap(Gap),
    NoHistory,
    StoreWentBack {
        to: WallTime,
    },
}

/// What a late run has waited for, judged by what ended just before it started.
#[derive(Clone, Debug, PartialEq)]
pub enum Delay {
    Run(RunId),
    Pause,
    /// This executor joined.
    Executor(Name),
    Other,
}

/// A run that began before an edit keeps its definition, and the new one waits for its shards.
#[derive(Clone, Debug, PartialEq)]
pub struct OldRevision {
    pub job: Name,
    pub run: RunId,
    pub revision: u32,
    pub shards: u32,
}

impl OldRevision {
    pub fn next_step(&self) -> NextStep {
        NextStep::StopRun { job: self.job.clone(), run: self.run }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WhichRun {
    Last,
    /// This is the run at the time that the user asked about.
    Asked,
    BeforeAsked,
}

/// What a shard is doing, or how it ended.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Held {
        run: RunId,
        obstacle: Obstacle,
    },
    Running {
        run: RunId,
        executor: Name,
    },
    Stopping {
        run: RunId,
        executor: Name,
    },
    AwaitingHook {
        run: RunId,
    },
    AwaitingRetry {
        run: RunId,
        at: WallTime,
    },
    AwaitingExecutor {
        run: RunId,
    },
    AwaitingSlot {
        run: RunId,
    },
    AwaitingSeat {
        run: RunId,
        pool: Option<Name>,
    },
    AwaitingKeys {
        run: RunId,
    },
    AwaitingRestart {
        run: RunId,
        at: WallTime,
        restarts: u32,
    },
    /// The shard has runs waiting, and has begun none of them.
    Queued {
        runs: u64,
    },
    Paused {
        runs: u64,
    },
    InState {
        state: State,
        cause: Option<Cause>,
    },
}

/// Why an attempt holds its shard although nobody can end it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Unkillable { executor: Name, is_connected: bool },
    OutOfReach { executor: Name, until: Option<WallTime> },
}

/// What a person can do about a [`Fact`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NextStep {
    Enable { job: Name },
    Trigger { job: Name },
    Rerun { job: Name, run: RunId, after_reading_logs: bool },
    Backfill { job: Name, fire: WallTime },
    AskWhy { job: Name },
    AskWhyAt { job: Name, at: WallTime },
    ReadLogs { job: Name, run: RunId },
    FollowOrStop { job: Name },
    StartExecutor { namespace: Name },
    Resume(Selector),
    StopRun { job: Name, run: RunId },
    RepairOrAcknowledge { job: Name },
    RepairExecutor,
    UndrainExecutor,
    AddLabels,
    RequireReserved,
    AddSlots,
    FixOrRollBack { job: Name },
    Upgrade(OldProcesses),
    ChangeSchedule,
    RecreateJob,
    KillAsRoot { then_declare_dead: Option<Name> },
    StartOrDrain { executor: Name },
    DeclareDead { executor: Name },
}

impl Obstacle {
    pub fn next_step(&self) -> NextStep {
        match self.clone() {
            Self::Unkillable { executor, is_connected } => {
                NextStep::KillAsRoot { then_declare_dead: (!is_connected).then_some(executor) }
            }
            Self::OutOfReach { executor, .. } => NextStep::DeclareDead { executor },
        }
    }
}

/// A note says why a command that has been accepted may not take effect at once.
#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    NoExecutor(Ineligibility),
    Held(Obstacle),
    Paused(Pause),
    OldRevision(OldRevision),
    /// A person has started the run although these upstream jobs have not succeeded.
    StartsWithout(Vec<Awaited>),
    /// These shards of a service have started since its oldest run did.
    InLaterRun {
        run: RunId,
        shards: Vec<u32>,
    },
    KeysLeftOut {
        keys: u32,
    },
}

/// How many of the connected executors are excluded for each reason. It is empty if none is connected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ineligibility(pub Vec<(Exclusion, u32)>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exclusion {
    LacksLabel { key: String, values: Vec<String> },
    Unhealthy,
    Draining,
    Reserved,
}

impl Ineligibility {
    pub fn executors(&self) -> u32 {
        self.0.iter().map(|(_, count)| count).sum()
    }

    pub fn has(&self, exclusion: &Exclusion) -> bool {
        self.0.iter().any(|(other, _)| other == exclusion)
    }
}

/// The processes that do not understand some feature level.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct OldProcesses {
    pub executors: Vec<Name>,
    /// The URLs of the servers.
    pub servers: Vec<String>,
}

/// A gap is a period for which history may lack outcomes of one executor.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Gap {
    pub uid: crate::name::Uid,
    pub executor: Name,
    pub first_at: WallTime,
    /// The end of the gap. It is `None` while outcomes still wait on the executor.
    pub last_at: Option<WallTime>,
    pub loss: Option<String>,
}

/// What an alert says of its trouble.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", tag = "code", rename_all = "snake_case")]
pub enum AlertDetail {
    /// The words of a handler or of the operating system, or a detail that version 0.1.0 stored.
    Text {
        text: String,
    },
    /// A whole run could not be started.
    Run {
        cause: Cause,
    },
    Shard {
        shard: u32,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<String>,
        executor: Option<Name>,
        cause: Option<Cause>,
    },
    Slow {
        shards: u32,
        limit: Span,
    },
    /// The job has no `slower_than`. `usual` is the longest of its recent durations.
    Hung {
        shards: u32,
        usual: Option<Span>,
    },
    /// The alert was closed when the job was disabled.
    StillFailed,
    Overdue {
        /// This is the scheduled time of the run that is due. A job with no schedule has none.
        at: Option<WallTime>,
        deadline: WallTime,
        /// This is `None` if history has no run for that time.
        state: Option<State>,
    },
    Unplaced {
        ineligibility: Ineligibility,
    },
    Unkillable {
        shard: u32,
        executor: Name,
    },
    CannotStart {
        executor: Name,
        others: u32,
        problem: String,
    },
    ExecutorLost,
    JournalFull,
    /// The executor has vanished while outcomes waited on its disk.
    BacklogAbandoned,
    CertificateExpiring {
        file: String,
        at: WallTime,
    },
    StoreWentBack {
        to: WallTime,
    },
    DatabaseWentBack {
        from: WallTime,
        to: WallTime,
    },
}

impl AlertDetail {
    fn from_plain_text(text: String) -> Self {
        Self::Text { text }
    }

    fn as_plain_text(&self) -> Option<&str> {
        if let Self::Text { text } = self { Some(text) } else { None }
    }
}

stored_as_text!(AlertDetail);

impl From<String> for AlertDetail {
    fn from(text: String) -> Self {
        Self::Text { text }
    }
}
