//! Gives each refusal of the engine its kind of error, and a message that names the next step.

use daphnis_engine::Refusal;
use daphnis_model::{
    cause::Reason,
    limits::{
        BACKFILL_FIRES, CALENDARS_PER_NAMESPACE, DEPENDANTS_PER_JOB, IDEMPOTENCY_KEY_BYTES, JOBS_PER_NAMESPACE,
        OPEN_CYCLES, POOLS_PER_NAMESPACE, WAITING_TRIGGERS,
    },
    time::to_the_second,
};

use crate::error::{Error, ErrorKind};

pub const STILL_STOPPING: &str = "its shards have not all stopped yet; try again once they have. \
    If their executor's host is dead, `daphnis declare-dead` ends the wait";

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        let unknown_past = |problem: String| {
            Self::conflict(format!(
                "{problem}, so some fires of the range may have succeeded; narrow it, or run them all with --also-succeeded"
            ))
        };
        match refusal {
            TooManyOrders => Self::new(ErrorKind::QueueFull, Reason::TooManyOrders.to_string()),
            OrdersTooLarge => Self::new(ErrorKind::QueueFull, Reason::OrdersTooLarge.to_string()),
            NoSuchShard { shard, count } => {
                Self::invalid(format!("there is no shard {shard}: the job has {count}, numbered from 0"))
            }
            NoShards => Self::conflict(Reason::NoShards.to_string()),
            NoSuchKey { key } => Self::not_found(format!("no shard has the key or parameter `{key:.200}`")),
            HasNoKeys { job } => {
                Self::invalid(format!("job `{job}` has fixed shards; only a job with `shards: {{from}}` takes a list"))
            }
            KeysGivenTwice => Self::invalid("give the keys either with --shard or with --shards-from"),
            InvalidList(reason) => Self::invalid(reason.to_string()),
            KeyUnfinished { key } => Self::conflict(format!(
                "the key `{key:.200}` is unfinished in another run; wait for that, or name the other keys with --shard"
            )),
            ServiceRunning { job } => {
                Self::conflict(format!("service `{job}` is already running; to restart it, force-stop it first"))
            }
            RerunOfService { job } => {
                Self::invalid(format!("`{job}` is a service; start it with `daphnis trigger {}`", job.in_shell()))
            }
            PartlyDone { job, at } => Self::conflict(format!(
                "some keys of `{job}` have succeeded for {}, and a new listing could repeat them; `daphnis rerun` that run \
                 first, or give --also-succeeded",
                to_the_second(at)
            )),
            InvalidPool { pool, problem } => Self::invalid(format!("pool `{pool}`: {problem}")),
            TooManyPools => {
                Self::invalid(format!("the pools would be over the limit of {POOLS_PER_NAMESPACE} for a namespace"))
            }
            NoSuchPool { job, pool, likely } => {
                let hint = likely.map_or("define it under `pools`".into(), |name| format!("did you mean `{name}`?"));
                Self::in_field(&job, "pool", format!("there is no pool `{pool}`; {hint}"))
            }
            ChangedMeanwhile { job } => Self {
                is_outdated: true,
                ..Self::conflict(format!("job `{job}` has just been changed or ordered; try again"))
            },
            TooManyCycles { job } => Self::invalid(format!(
                "job `{job}` would have more runs that need upstream results than the limit of {OPEN_CYCLES}, or of \
                 384 KiB; split the range"
            )),
            InvalidCalendar { calendar, problem } => Self::invalid(format!("calendar `{calendar}`: {problem}")),
            TooManyCalendars => Self::invalid(format!(
                "the calendars would be over the limit of {CALENDARS_PER_NAMESPACE}, or of 512 KiB, for a namespace"
            )),
            NoSuchCalendar { job, calendar, likely } => {
                let hint =
                    likely.map_or("define it under `calendars`".into(), |name| format!("did you mean `{name}`?"));
                Self::in_field(&job, "calendar", format!("there is no calendar `{calendar}`; {hint}"))
            }

            PruningEverything => Self::invalid(
                "no job is given, so pruning would delete them all; if that is meant, use `daphnis delete`",
            ),
            InvalidJob { job, fault } => Self::in_field(&job, fault.field, fault.message),
            TooManyJobs { count } => {
                Self::invalid(format!("{count} jobs are over the limit of {JOBS_PER_NAMESPACE} a namespace"))
            }
            ReshapedWhileBusy { job } => Self::conflict(format!(
                "job `{job}` has work that is running or waiting, so it cannot become a service, or gain or lose \
                 `shards: {{from}}`; disable it, and apply this when it has finished"
            )),
            KeysForUndoneTime { job } => Self::conflict(format!(
                "no run of `{job}` has succeeded for that time, so single keys cannot be added to it; use `daphnis \
                 rerun`, or leave out --shard"
            )),
            UpstreamIsService { job, upstream } => {
                Self::in_field(&job, "after", format!("`{upstream}` is a service, which never finishes"))
            }
            NoSuchUpstream { job, upstream, likely } => {
                let hint =
                    likely.map_or("apply it first, or with this one".into(), |name| format!("did you mean `{name}`?"));
                Self::in_field(&job, "after", format!("there is no job `{upstream}`; {hint}"))
            }
            UpstreamWouldBeDeleted { job, upstream } => {
                Self::in_field(&job, "after", format!("`{upstream}` would be deleted; change or delete `{job}` first"))
            }
            TooManyDependants { job, upstream } => {
                let problem = format!("more jobs come after `{upstream}` than the limit of {DEPENDANTS_PER_JOB}");
                Self::in_field(&job, "after", problem)
            }
            Cycle(cycle) => Self::in_field(&cycle.job, "after", cycle.to_string()),
            WrongRevision { job, expected, found } => {
                let problem = match (expected, found) {
                    (None, _) => "already exists".into(),
                    (_, None) => "does not exist any more".into(),
                    (Some(expected), Some(found)) => {
                        format!("is at revision {found}, not {expected}: somebody has changed it")
                    }
                };
                Self::new(ErrorKind::Stale, format!("job `{job}` {problem}")).about(&job)
            }
            Switched { job, is_enabled } => {
                let state = if is_enabled { "enabled" } else { "disabled" };
                Self::new(ErrorKind::Stale, format!("job `{job}` has been {state} meanwhile")).about(&job)
            }
            StillBeingDeleted { job } => {
                Self::conflict(format!("job `{job}` was deleted, and {STILL_STOPPING}")).about(&job)
            }
            JustDeleted { job } => Self::not_found(format!("job `{job}` has just been deleted")),

            InvalidParam { problem } | InvalidTime { problem } => Self::invalid(problem),
            NoFireOnDate { date, is_outside_calendar: true } => Self::invalid(format!(
                "{date} is outside the job's calendar, so it has no fire; give --force to run it all the same"
            )),
            NoFireOnDate { date, .. } => {
                Self::invalid(format!("the job has no fire on {date}; give a time of day too"))
            }
            SeveralFiresOnDate { date, first } => Self::invalid(format!(
                "the job has several fires on {date}; give one, such as {first}, or use `daphnis backfill` for all"
            )),
            TriggerInFuture { at } => Self::invalid(format!("{at} is still to come; --at takes a past time")),
            InvalidIdempotencyKey => {
                Self::invalid(format!("an idempotency key has from 1 byte to the limit of {IDEMPOTENCY_KEY_BYTES}"))
            }
            IdempotencyKeyReused => {
                Self::conflict("this idempotency key was used for another parameter, time or set of shards")
            }
            Disabled { job } => {
                Self::conflict(format!("job `{job}` is disabled; enable it, or trigger it with --force"))
            }

            RunInProgress { run } => Self::conflict(format!(
                "run {run} is still in progress, and other jobs come after it; rerun it once it has ended"
            )),
            ShardsChanged { job, run, revision } => Self::conflict(format!(
                "the shards of `{job}` have changed since run {run}; roll back to revision {revision}, or trigger a new run"
            )),
            HostsChanged { job, run } => {
                Self::conflict(format!("the executors of `{job}` have changed since run {run}; trigger a new run"))
            }
            RunHadNoShard { run, shard } => Self::invalid(format!("run {run} had no shard {shard}")),
            NothingToRerun { run, has_ended } => {
                let state = if has_ended { "has succeeded" } else { "has succeeded or is still in progress" };
                Self::conflict(format!("there is nothing to rerun: every such shard of run {run} {state}"))
            }
            StageRemoved { shard, stage } => Self::conflict(format!(
                "shard {shard} stopped in stage `{stage}`, which the job no longer has; trigger a new run"
            )),
            AlreadyRepaired { run, by } => Self::conflict(format!(
                "run {run} has been repaired by run {by}; to do the work again, use `daphnis trigger` with --at"
            )),
            DateChanged { job, run, date } => Self::conflict(format!(
                "run {run} was for {date}, and would have another date in the job's new zone; use `daphnis backfill {} \
                 --from {date} --to {date}`",
                job.in_shell()
            )),
            Redated { job, then, now } => Self::conflict(format!(
                "a schedule or a zone has been edited, so `{job}` would now do the work of {then} under the date {now}; \
                 leave that date out, run the jobs above with --no-downstream, or run `{job}` itself with --force"
            )),
            PairedOtherwise { job, date, upstream, upstream_date } => Self::conflict(format!(
                "a schedule has been edited, so a run of `{upstream}` on {upstream_date} would now start `{job}` for \
                 {date}, which belongs to another run of `{upstream}`; run {upstream_date} on its own, with --no-downstream"
            )),
            BeingRepaired { run, by } => Self::conflict(format!(
                "run {by} has been ordered for the same time as run {run}; wait until its order has ended, or force-stop it"
            )),
            AlreadyBeingRerun { run } => Self::conflict(format!("run {run} is already being rerun")),

            NoSchedule { job } => Self::conflict(format!(
                "job `{job}` has no schedule to backfill, and neither has a job above it (`@delay` has no fixed times)"
            )),
            BackfillOfDisabled { job } => {
                Self::conflict(format!("job `{job}` is disabled; enable it first, or give --although-disabled"))
            }
            RangeReversed => Self::invalid("--from is later than --to"),
            RangeInFuture => Self::invalid("the range holds a fire that is still to come; give an earlier --to"),
            TooManyFires => {
                Self::invalid(format!("the range holds more fires than the limit of {BACKFILL_FIRES}; split it"))
            }
            TooManyStretches => Self::invalid(format!(
                "the range holds more separate gaps than the limit of {WAITING_TRIGGERS}; split it"
            )),
            FiresUnfinished => {
                Self::conflict("some fires of the range are running or waiting; let them finish, or narrow the range")
            }
            HistoryExpired { through } => {
                unknown_past(format!("runs up to {} are no longer in history", to_the_second(through)))
            }
            HistoryStartsLater { since } => {
                unknown_past(format!("the job is older than its history, which starts at {}", to_the_second(since)))
            }
            HistoryHasGap(gap) => unknown_past(gap.to_string()),

            TimeInFuture { at } => {
                Self::invalid(format!("{} is still to come; `daphnis next` previews a schedule", to_the_second(at)))
            }
        }
    }
}
