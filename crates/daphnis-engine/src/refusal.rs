//! Why a command is refused. Nothing has been written for the job that a refusal is about.

use daphnis_model::{
    cause::Reason,
    explanation::Gap,
    job::Fault,
    jobfile::Cycle,
    name::Name,
    run::RunId,
    time::{Date, WallTime},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    // Any order can be refused for these reasons.
    TooManyOrders,
    OrdersTooLarge,
    NoSuchShard {
        shard: u32,
        count: u32,
    },
    NoShards,
    /// No shard has this key or parameter.
    NoSuchKey {
        key: String,
    },
    /// Keys were given for a job that has no `shards: {from}`.
    HasNoKeys {
        job: Name,
    },
    KeysGivenTwice,
    InvalidList(Reason),
    KeyUnfinished {
        key: String,
    },
    ServiceRunning {
        job: Name,
    },
    RerunOfService {
        job: Name,
    },
    /// Some keys of this time have succeeded, and a new listing could run them again.
    PartlyDone {
        job: Name,
        at: WallTime,
    },
    /// The job has been changed, or has received an order, since the plan was made.
    ChangedMeanwhile {
        job: Name,
    },

    /// This job would have too many runs that wait for upstream jobs, or that need their results from history.
    TooManyCycles {
        job: Name,
    },

    // These are refusals of `apply` and `delete`.
    InvalidCalendar {
        calendar: Name,
        problem: String,
    },
    TooManyCalendars,
    NoSuchCalendar {
        job: Name,
        calendar: Name,
        likely: Option<Name>,
    },
    InvalidPool {
        pool: Name,
        problem: String,
    },
    TooManyPools,
    NoSuchPool {
        job: Name,
        pool: Name,
        likely: Option<Name>,
    },
    PruningEverything,
    InvalidJob {
        job: Name,
        fault: Fault,
    },
    TooManyJobs {
        count: usize,
    },
    ReshapedWhileBusy {
        job: Name,
    },
    /// History could not tell a run of some keys from a whole one.
    KeysForUndoneTime {
        job: Name,
    },
    UpstreamIsService {
        job: Name,
        upstream: Name,
    },
    NoSuchUpstream {
        job: Name,
        upstream: Name,
        likely: Option<Name>,
    },
    UpstreamWouldBeDeleted {
        job: Name,
        upstream: Name,
    },
    TooManyDependants {
        job: Name,
        upstream: Name,
    },
    Cycle(Cycle),
    /// Either revision is `None` for a job that does not exist.
    WrongRevision {
        job: Name,
        expected: Option<u32>,
        found: Option<u32>,
    },
    Switched {
        job: Name,
        is_enabled: bool,
    },
    StillBeingDeleted {
        job: Name,
    },
    JustDeleted {
        job: Name,
    },

    // These are refusals of `trigger`.
    InvalidParam {
        problem: String,
    },
    InvalidTime {
        problem: String,
    },
    NoFireOnDate {
        date: Date,
        is_outside_calendar: bool,
    },
    SeveralFiresOnDate {
        date: Date,
        first: String,
    },
    TriggerInFuture {
        at: String,
    },
    InvalidIdempotencyKey,
    IdempotencyKeyReused,
    Disabled {
        job: Name,
    },

    // These are refusals of `rerun`.
    RunInProgress {
        run: RunId,
    },
    ShardsChanged {
        job: Name,
        run: RunId,
        revision: u32,
    },
    HostsChanged {
        job: Name,
        run: RunId,
    },
    RunHadNoShard {
        run: RunId,
        shard: u32,
    },
    NothingToRerun {
        run: RunId,
        has_ended: bool,
    },
    StageRemoved {
        shard: u32,
        stage: Name,
    },
    AlreadyRepaired {
        run: RunId,
        by: RunId,
    },
    /// The job's zone has been edited, and the time of the run would now have another date.
    DateChanged {
        job: Name,
        run: RunId,
        date: Date,
    },
    /// Since an edit of a schedule or a zone, the work of the date `then` would run under the date `now`.
    Redated {
        job: Name,
        then: Date,
        now: Date,
    },
    /// Since an edit of a schedule, a run of `upstream` would go to a run of `job` that has had another.
    PairedOtherwise {
        job: Name,
        date: Date,
        upstream: Name,
        upstream_date: Date,
    },
    /// Another run of the same scheduled time has been ordered, and has not ended.
    BeingRepaired {
        run: RunId,
        by: RunId,
    },
    AlreadyBeingRerun {
        run: RunId,
    },

    // These are refusals of `backfill`.
    NoSchedule {
        job: Name,
    },
    BackfillOfDisabled {
        job: Name,
    },
    RangeReversed,
    RangeInFuture,
    TooManyFires,
    TooManyStretches,
    FiresUnfinished,
    HistoryExpired {
        through: WallTime,
    },
    HistoryStartsLater {
        since: WallTime,
    },
    HistoryHasGap(Gap),

    /// `why` was asked about a time that is still to come.
    TimeInFuture {
        at: WallTime,
    },
}
