//! Causes and explanations in English, as the API, the command line and alerts show them.

use std::fmt;

use crate::{
    api::SeatHolder,
    cause::{Cause, Consequence, Reason},
    chain::Awaited,
    count,
    explanation::{
        Activity, AlertDetail, Delay, Exclusion, Fact, Gap, Ineligibility, NextStep, Note, Obstacle, OldProcesses,
        OldRevision, WhichRun,
    },
    health::Unrepaired,
    keys::LISTING,
    limits::{KEYS_PER_JOB, WAITING_TRIGGERS},
    name::Name,
    pause::Pause,
    sentence,
    sentence::Sentence,
};

/// A list of old processes names this many of each kind, and counts the rest.
pub const NAMED_PROCESSES: usize = 20;

pub trait English {
    fn english(&self) -> Sentence;
}

impl<T: English> English for Option<T> {
    fn english(&self) -> Sentence {
        sentence![self.as_ref().map(T::english)]
    }
}

macro_rules! displayed_in_english {
    ($($type:ty),+) => {
        $(impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.english().fmt(f)
            }
        })+
    };
}

displayed_in_english!(Cause, Reason, AlertDetail, Gap, OldProcesses);

impl English for Reason {
    fn english(&self) -> Sentence {
        match self {
            Self::Message { text } | Self::CannotStart { problem: text } => sentence![text],
            Self::ExitStatus { status } => sentence!["exit status ", status],
            Self::KilledBySignal { signal } => sentence!["killed by ", signal],
            Self::LeaseLost => sentence!["its executor lost its lease"],
            Self::ExecutorVanished { executor } => sentence!["executor ", executor, " vanished"],
            Self::ExecutorShutDown => sentence!["its executor shut down"],
            Self::ExecutorLeft { executor } => sentence!["its executor has left: ", executor],
            Self::ForceStopped => sentence!["force-stopped"],
            Self::StoppedBeforeStart => sentence!["force-stopped before it started"],
            Self::HookLost => sentence!["force-stopped, but post_force_stop was lost with its executor too often"],
            Self::Replaced => sentence!["a later fire replaced it"],
            Self::TimedOut { timeout } => sentence!["it ran past its timeout of ", timeout],
            Self::Stalled { stall_timeout } => sentence!["it stalled: no sign of life for ", stall_timeout],
            Self::Paused => sentence!["the job was paused"],
            Self::Blackout => sentence!["it fell in a blackout"],
            Self::ShardBusy => sentence!["the shard was busy with another run"],
            Self::TooManyWaiting => sentence!["too many runs were already waiting"],
            Self::NoEligibleExecutor => sentence!["no executor was eligible"],
            Self::ExecutorHeldUp => sentence!["its executor was held up until a later fire was due"],
            Self::NoOwner => sentence!["the shard had no executor until a later fire was due"],
            Self::TooLate { max_lateness, had_executor } => {
                let problem = if *had_executor { "it could not start" } else { "no executor was eligible" };
                sentence![problem, " within max_lateness (", max_lateness, ")"]
            }
            Self::WaitingForSlot => sentence!["waiting for a slot"],
            Self::WaitingToRunHook => sentence!["waiting for an executor to run post_force_stop"],
            Self::WaitingForSeat { pool } => sentence!["waiting for ", seat(pool.as_ref())],
            Self::WaitingForKeys => sentence!["waiting until the job has no unfinished keys"],
            Self::Listed { keys, left_out } => {
                let others = (*left_out > 0).then(|| sentence![", and left out ", left_out, " that other runs have"]);
                sentence!["listed ", count(*keys, "new key"), others]
            }
            Self::ListLost => sentence!["its executor died before it had stored the keys"],
            Self::ListTooLarge => sentence!["the list of keys is over the limit of 8 MiB"],
            Self::ListNotText { line } => sentence!["line ", line, " of the list is not UTF-8 text"],
            Self::KeyNotOneLine { line } => sentence![
                "key ",
                line,
                " of the list has a NUL character or a line break; UTF-16 needs a byte order mark"
            ],
            Self::KeyTooLong { line } => sentence!["line ", line, " of the list is over the limit of 4 KiB for a key"],
            Self::TooManyKeys { new, unfinished } => sentence![
                count(*new, "new key"),
                " and ",
                unfinished,
                " unfinished are over the limit of ",
                KEYS_PER_JOB,
                " for a job; list fewer at a time"
            ],
            Self::KeyUnfinished => sentence!["its key was unfinished in another run"],
            Self::ServiceExited => sentence!["it exited by itself"],
            Self::ServiceMoved => sentence!["it left its executor, for a drain, a restart or a rebalance"],
            Self::ServiceReplaced => sentence!["a run of a newer revision took its place"],
            Self::ServiceRunning => sentence!["the shard was already running"],
            Self::ServiceStopped => sentence!["the shard had been stopped, so the edit did not start it"],
            Self::OutOfMemory { limit } => sentence!["it went over its memory limit of ", limit.to_string()],
            Self::UpstreamLate { jobs, within } => {
                sentence![Sentence::join(jobs, ", "), " did not succeed within ", within]
            }
            Self::WaitingForUpstream { jobs, more } => {
                sentence!["waiting for ", awaited(jobs), (*more > 0).then(|| sentence![" and ", more, " more"])]
            }
            Self::UpstreamUnsuccessful { job, at, state } => {
                sentence!["the run of ", job, " for ", at, " did not succeed (", state.as_str(), ")"]
            }
            Self::JobDisabled => sentence!["the job was disabled"],
            Self::AfterChanged => sentence!["the job's `after` was changed while the run waited"],
            Self::Superseded { run } => sentence!["run ", run, " took its place"],
            Self::OutputTooLarge => sentence!["its output is over the limit of 4 KiB"],
            Self::OutputNotText => sentence!["its output is not a file of UTF-8 text, or has a NUL character"],
            Self::UpstreamTooLarge { job } => {
                sentence!["the outputs and parameters of ", job, " are over the limit of 8 MiB for one run"]
            }
            Self::UpstreamTooLargeForHeader => sentence![
                "the upstream results are over the limit of 4 KiB for a header; set `upstream` in `http` to `body` or `none`"
            ],
            Self::UpstreamUnavailable { job } => {
                sentence!["the outputs of ", job, " are no longer in the store; a rerun reads them from history"]
            }
            Self::TooManyOrders => sentence![
                WAITING_TRIGGERS,
                " runs are already waiting, the limit for a job; try again later, or force-stop them"
            ],
            Self::OrdersTooLarge => {
                sentence![
                    "the job's unfinished orders are over the limit of 512 KiB; try again later, or name fewer shards"
                ]
            }
            Self::NoShards => sentence!["no executor is eligible, so this `each_executor` job has no shards"],
            Self::OnlyOutcomeKept => sentence!["only the outcome was kept, as no server took history for too long"],
            Self::DatabaseWentBack => {
                sentence!["the database was put back from a backup, so how it ended is not known"]
            }
            Self::StoreLost => sentence!["ZooKeeper's data was lost, so how it ended is not known"],
        }
    }
}

fn seat(pool: Option<&Name>) -> Sentence {
    pool.map_or_else(|| sentence!["a seat of its max_parallel"], |pool| sentence!["a seat of pool ", pool])
}

/// Names a shard by its key, if it has one.
fn shard(number: u32, key: Option<&str>) -> Sentence {
    match key {
        Some(key) => sentence!["key `", key, "`"],
        None if number == LISTING => sentence!["the listing"],
        None => sentence!["shard ", number],
    }
}

fn awaited(jobs: &[Awaited]) -> Sentence {
    Sentence::join(jobs.iter().map(|Awaited { job, at }| sentence![job, at.map(|at| sentence![" of ", at])]), " and ")
}

impl English for Cause {
    fn english(&self) -> Sentence {
        let consequences = self.then.iter().map(|consequence| match consequence {
            Consequence::Retry { number, after } => sentence!["; retry ", number, " after ", after],
            Consequence::Restart { number, after } => sentence!["; restart ", number, " after ", after],
            Consequence::TryingAnotherExecutor => sentence!["; trying another executor"],
            Consequence::FailoversSpent { max_failovers } => {
                sentence![", and max_failovers (", max_failovers, ") is spent"]
            }
            Consequence::HookNotRun => sentence!["; post_force_stop did not run, as there was no executor for it"],
            Consequence::Remark(remark) => sentence!["; ", remark.english()],
        });
        sentence![self.reason.english(), Sentence::join(consequences, "")]
    }
}

impl English for Fact {
    fn english(&self) -> Sentence {
        match self {
            Self::Disabled => sentence!["It is disabled."],
            Self::Paused(pause) => sentence!["It starts nothing new, because ", pause.english(), "."],
            Self::Health(health) => sentence!["Its health is `", health.as_str(), "`."],
            Self::Unrepaired(runs) => sentence!["It has ", runs.english(), "."],
            Self::OldRevision(old) => sentence!["It has been edited, but ", old.english(), "."],
            Self::FireWaits { fire } => sentence!["The fire of ", fire, " is still waiting."],
            Self::InTheWay { run } => sentence!["Run ", run, " was in the way."],
            Self::Late { by, cause } => {
                let cause = match cause {
                    Delay::Run(run) => sentence!["it waited for run ", run, " to end"],
                    Delay::Pause => sentence!["the job was paused"],
                    Delay::Executor(executor) => sentence!["it waited for an executor, until ", executor, " joined"],
                    Delay::Other => sentence!["it waited for a slot, a seat or an executor that was in service"],
                };
                sentence!["It started ", by, " late, because ", cause, "."]
            }
            Self::NoExecutor(why) => sentence!["No executor can run it (", why.english(), ")."],
            Self::ExecutorUnhealthy { executor, problem } => {
                sentence!["Executor ", executor, " is unhealthy, and takes no work: ", problem, "."]
            }
            Self::CannotStart { executor, problem, is_passed_over } => {
                let effect = match is_passed_over {
                    true => "For now, Daphnis prefers other executors for this job.",
                    false => "The leader is too old to move the job.",
                };
                sentence!["Executor ", executor, " could not start it: ", problem, ". ", effect]
            }
            Self::ToleranceNotInForce => {
                sentence!["Its outage_tolerance is not in force yet, so an outage of ZooKeeper ends its attempts."]
            }
            Self::Shards { count: shards, activity, behind } => {
                let behind = (*behind > 0).then(|| sentence![", with ", count(*behind, "more run"), " behind it"]);
                sentence![count(*shards, "shard"), " ", activity.english(), behind, "."]
            }
            Self::MoreShards { count: shards } => sentence![count(*shards, "more shard"), " in other states."],
            Self::Run { which, run, state, started_at } => {
                let which = match which {
                    WhichRun::Last => "The last run",
                    WhichRun::Asked => "Its run",
                    WhichRun::BeforeAsked => "The run before",
                };
                let started = started_at.map(|at| sentence![" It started at ", at, "."]);
                let verb = if state.is_final() { "ended as" } else { "is" };
                sentence![which, ", ", run, ", ", verb, " `", state.as_str(), "`.", started]
            }
            Self::ClockWasAhead { until } => {
                sentence!["A clock that was far ahead used up its fires until ", until, ", and none is repeated."]
            }
            Self::AwaitsUpstream { jobs, any, until } => {
                let jobs = Sentence::join(jobs, if *any { " or " } else { " and " });
                sentence![
                    "It waits for ",
                    jobs,
                    " to succeed on every shard",
                    until.map(|at| sentence![", until ", at]),
                    "."
                ]
            }
            Self::RunAwaitsUpstream { run, reason, until } => {
                sentence!["Run ", run, " is ", reason.english(), until.map(|at| sentence![", until ", at]), "."]
            }
            Self::MoreRunsAwaitUpstream { count: runs } => {
                sentence![count(*runs, "earlier run"), " also waiting for upstream jobs."]
            }
            Self::BackfillWaitsFor { job } => sentence!["Its backfill waits until ", job, " has caught up."],
            Self::NextCycle { at } => sentence!["Its next run is the one for ", at, "."],
            Self::OutsideCalendar { date, calendar } => {
                sentence![date.to_string(), " is not a day of the calendar ", calendar, ", so it has no fire."]
            }
            Self::Repaired { by } => sentence!["Run ", by, " has repaired it."],
            Self::NoUpstreamOutcome { at } => {
                sentence!["It has no run for ", at, ", because no upstream run for that time has ended and started it."]
            }
            Self::NextFire { at } => sentence!["Its next fire is due at ", at, "."],
            Self::NextFireInBlackout { at } => {
                sentence!["Its next fire, at ", at, ", is in a blackout and will be skipped."]
            }
            Self::NextFireAfterDelay { delay } => {
                sentence!["Its next fire is due ", delay, " after its run has ended."]
            }
            Self::Seats { pool, seats, holders, more, ahead } => {
                let limit =
                    pool.as_ref().map_or_else(|| sentence!["Its max_parallel"], |pool| sentence!["Pool ", pool]);
                let holders = holders.iter().map(|SeatHolder { job, run, shard: number, key }| {
                    sentence![shard(*number, key.as_deref()), " of ", job, " (run ", run.to_string(), ")"]
                });
                let (holders, more) =
                    (Sentence::join(holders, ", "), (*more > 0).then(|| sentence![" and ", more, " more"]));
                let ahead = (*ahead > 0)
                    .then(|| sentence![" Other jobs have ", count(*ahead, "shard"), " ahead in the queue."]);
                sentence![limit, " has ", count(*seats, "seat"), ", held by ", holders, more, ".", ahead]
            }
            Self::Rollout { revision, done, shards, halted_at } => {
                let state = halted_at.map(|at| sentence![" It has halted, because shard ", at, " has not stayed up."]);
                sentence![
                    "The restart for revision ",
                    revision,
                    " has reached ",
                    done,
                    " of ",
                    count(*shards, "shard"),
                    ".",
                    state
                ]
            }
            Self::ServiceDown { shards } => sentence![count(*shards, "shard"), " of this service stopped."],
            Self::NoMoreFires => sentence!["Its schedule has no more fires."],
            Self::OnDemand => sentence!["It has no schedule, so it runs only on demand."],
            Self::DidNotExist { at, created_at } => {
                sentence![
                    "The job did not exist at ",
                    at,
                    created_at.map(|at| sentence![": it was created at ", at]),
                    "."
                ]
            }
            Self::HadNoSchedule { at, had_upstream } => {
                let starts = if *had_upstream { "after other jobs" } else { "on demand" };
                sentence!["At ", at, " it had no schedule, and ran only ", starts, "."]
            }
            Self::NoFireWasDue { revision, at, next } => {
                let next = next.map(|next| sentence!["; the next was due at ", next]);
                sentence!["No fire of revision ", revision, " was due at ", at, next, "."]
            }
            Self::WasDisabled { at, since } => {
                sentence!["At ", at, " it was disabled, since ", since, ". Such fires are not caught up."]
            }
            Self::HadNoHosts => sentence!["It runs on each eligible executor, and has had none."],
            Self::NoRecord { fire } => {
                sentence![
                    "The fire of ",
                    fire,
                    " has no record: it is older than history is kept, or has not reached it."
                ]
            }
            Self::StoreWentBack { to } => sentence![AlertDetail::StoreWentBack { to: *to }.english(), "."],
            Self::NoHistory => {
                sentence!["Its health and its last run are unknown, because the database cannot be read."]
            }
            Self::HistoryGap(gap) => sentence!["Mind that ", gap.english(), "."],
        }
    }
}

impl English for Activity {
    fn english(&self) -> Sentence {
        match self {
            Self::Held { run, obstacle } => sentence!["held by run ", run, ": ", obstacle.english()],
            Self::Running { run, executor } => sentence!["running run ", run, " on ", executor],
            Self::Stopping { run, executor } => sentence!["stopping run ", run, " on ", executor],
            Self::AwaitingHook { run } => {
                sentence!["stopping run ", run, ", waiting for an executor to run post_force_stop"]
            }
            Self::AwaitingRetry { run, at } => sentence!["waiting to retry run ", run, " at ", at],
            Self::AwaitingExecutor { run } => sentence!["waiting with run ", run, " for an executor"],
            Self::AwaitingSlot { run } => sentence!["waiting with run ", run, " for a free slot"],
            Self::AwaitingSeat { run, pool } => sentence!["waiting with run ", run, " for ", seat(pool.as_ref())],
            Self::AwaitingKeys { run } => sentence!["waiting with run ", run, " until the job has no unfinished keys"],
            Self::AwaitingRestart { run, at, restarts } => {
                sentence!["waiting until ", at, " for restart ", restarts, " of run ", run]
            }
            Self::Queued { runs } => sentence!["with ", count(*runs, "run"), " waiting for an executor"],
            Self::Paused { runs } => sentence!["with ", count(*runs, "run"), " waiting for the pause to end"],
            Self::InState { state, cause } => {
                sentence![state.as_str(), cause.as_ref().map(|cause| sentence![": ", cause.english()])]
            }
        }
    }
}

impl English for Obstacle {
    fn english(&self) -> Sentence {
        match self {
            Self::Unkillable { executor, .. } => sentence!["a process on ", executor, " cannot be killed"],
            Self::OutOfReach { executor, until } => {
                let until = until.map(|at| sentence![", at ", at]);
                sentence![
                    "executor ",
                    executor,
                    " is out of reach, and may run it until its outage_tolerance ends",
                    until
                ]
            }
        }
    }
}

impl English for NextStep {
    fn english(&self) -> Sentence {
        let command = |verb: &str, name: &Name| sentence!["daphnis ", verb, " ", name.in_shell().to_string()];
        match self {
            Self::Enable { job } => command("enable", job),
            Self::Trigger { job } => command("trigger", job),
            Self::Rerun { job, run, after_reading_logs } => {
                let logs = after_reading_logs.then(|| sentence![command("logs", job), " --run ", run, ", then "]);
                sentence![logs, command("rerun", job), " ", run]
            }
            Self::Backfill { job, fire } => sentence![command("backfill", job), " --from ", fire, " --to ", fire],
            Self::AskWhy { job } => command("why", job),
            Self::AskWhyAt { job, at } => sentence![command("why", job), " --at ", at],
            Self::ReadLogs { job, run } => sentence![command("logs", job), " --run ", run],
            Self::FollowOrStop { job } => sentence![command("logs", job), " --follow, or ", command("force-stop", job)],
            Self::StartExecutor { namespace } => {
                sentence!["start one: ", command("executor --zookeeper HOSTS --namespace", namespace)]
            }
            Self::RequireReserved => {
                sentence![
                    "start an executor without --reserved, or give the job a `placement.require` that a reserved one meets"
                ]
            }
            Self::Resume(selector) if selector.is_empty() => sentence!["daphnis resume"],
            Self::Resume(selector) => {
                sentence!["daphnis resume --selector '", selector.to_string().replace('\'', r"'\''"), "'"]
            }
            Self::StopRun { job, run } => sentence![command("force-stop", job), " --run ", run],
            Self::RepairOrAcknowledge { job } => {
                sentence!["rerun or backfill each or, if its work is not needed: ", command("acknowledge", job), " RUN"]
            }
            Self::RepairExecutor => sentence!["repair an unhealthy executor"],
            Self::UndrainExecutor => {
                sentence!["undrain an executor (daphnis undrain NAME), or start one that the job's `placement` allows"]
            }
            Self::AddLabels => {
                sentence!["start an executor with those labels (--label KEY=VALUE), or change the job's `placement`"]
            }
            Self::AddSlots => sentence![
                "raise the executors' --slots, or add an executor that meets the job's `require` and `prefer`"
            ],
            Self::FixOrRollBack { job } => {
                sentence![command("logs", job), ", then apply a fix, or: ", command("rollback", job), " REVISION"]
            }
            Self::Upgrade(old) => sentence!["upgrade ", old.english()],
            Self::ChangeSchedule => sentence!["change `schedule`, and check it with daphnis next"],
            Self::RecreateJob => sentence!["export the job, delete it and apply it again"],
            Self::KillAsRoot { then_declare_dead } => {
                let declare =
                    then_declare_dead.as_ref().map(|name| sentence![", then: ", command("declare-dead", name)]);
                sentence!["kill that process as root", declare]
            }
            Self::StartOrDrain { executor } => {
                sentence![
                    "start executor ",
                    executor,
                    " and rerun; if it is gone for good: ",
                    command("drain", executor)
                ]
            }
            Self::DeclareDead { executor } => {
                sentence!["if you are sure that the host is dead: ", command("declare-dead", executor)]
            }
        }
    }
}

impl English for Note {
    fn english(&self) -> Sentence {
        match self {
            Self::NoExecutor(why) => sentence!["no executor can run it now (", why.english(), ")"],
            Self::Held(obstacle) => sentence![obstacle.english(), "; ", obstacle.next_step().english()],
            Self::InLaterRun { run, shards } => {
                let (first, more) = (shards.first().copied(), shards.len().saturating_sub(1) as u32);
                let more = (more > 0).then(|| sentence![" and ", more, " more"]);
                sentence!["the later run ", run.to_string(), " has shard ", first, more]
            }
            Self::Paused(pause) => sentence!["nothing new starts, because ", pause.english()],
            Self::OldRevision(old) => sentence![old.english(), "; to end it: ", old.next_step().english()],
            Self::KeysLeftOut { keys } => {
                sentence!["it leaves out ", count(*keys, "key"), " that other runs have not finished"]
            }
            Self::StartsWithout(jobs) => {
                sentence!["it starts with no upstream results, because there is no success of ", awaited(jobs)]
            }
        }
    }
}

impl English for Pause {
    fn english(&self) -> Sentence {
        let scope =
            if self.selector.is_empty() { "all jobs".into() } else { format!("the jobs with {}", self.selector) };
        sentence![self.by, " paused ", scope, " at ", self.at, " (", self.reason, ")"]
    }
}

impl English for Unrepaired {
    fn english(&self) -> Sentence {
        let more = self.count.saturating_sub(self.newest.len() as u64);
        let more = (more > 0).then(|| sentence![" and ", more, " more"]);
        sentence![count(self.count, "unrepaired run"), ": ", Sentence::join(&self.newest, ", "), more]
    }
}

impl English for OldRevision {
    fn english(&self) -> Sentence {
        let Self { job, run, revision, shards } = self;
        sentence!["run ", run, " of revision ", revision, " still holds ", count(*shards, "shard"), " of ", job]
    }
}

impl English for Ineligibility {
    fn english(&self) -> Sentence {
        if self.0.is_empty() {
            return sentence!["no executor is connected"];
        }
        let groups = self.0.iter().map(|(exclusion, count)| match exclusion {
            Exclusion::LacksLabel { key, values } => {
                sentence![count, if *count == 1 { " lacks " } else { " lack " }, key, "=", values.join("|")]
            }
            Exclusion::Unhealthy => sentence![count, " unhealthy"],
            Exclusion::Draining => sentence![count, " draining"],
            Exclusion::Reserved => sentence![count, " reserved"],
        });
        sentence![count(self.executors(), "executor"), ": ", Sentence::join(groups, ", ")]
    }
}

impl English for OldProcesses {
    fn english(&self) -> Sentence {
        let executors: Vec<String> = self.executors.iter().map(|name| format!("`{name}`")).collect();
        let kinds = [("executor", " ", &executors), ("server", " at ", &self.servers)];
        let lists = kinds.into_iter().filter(|(.., names)| !names.is_empty()).map(|(kind, before, names)| {
            let more =
                (names.len() > NAMED_PROCESSES).then(|| sentence![" and ", names.len() - NAMED_PROCESSES, " more"]);
            let named = Sentence::join(names.iter().take(NAMED_PROCESSES), ", ");
            sentence!["the ", kind, (names.len() > 1).then_some("s"), before, named, more]
        });
        Sentence::join(lists, " and ")
    }
}

impl English for Gap {
    fn english(&self) -> Sentence {
        let Self { executor, first_at, last_at, loss, .. } = self;
        match last_at.zip(loss.as_ref()) {
            Some((last_at, loss)) => {
                sentence!["history has a gap on ", executor, " from ", first_at, " to ", last_at, " (", loss, ")"]
            }
            None => sentence![executor, " has yet to hand in its outcomes since ", first_at],
        }
    }
}

impl English for AlertDetail {
    fn english(&self) -> Sentence {
        match self {
            Self::Text { text } => sentence![text],
            Self::Run { cause } => cause.english(),
            Self::Shard { shard: number, key, executor, cause } => {
                let on = executor.as_ref().map(|executor| sentence![" on ", executor]);
                sentence![
                    shard(*number, key.as_deref()),
                    on,
                    cause.as_ref().map(|cause| sentence![": ", cause.english()])
                ]
            }
            Self::Slow { shards, limit } => sentence![count(*shards, "shard"), " running for more than ", limit],
            Self::Hung { shards, usual } => {
                let usual = usual.map(|usual| sentence!["; recent runs took at most ", usual]);
                sentence![count(*shards, "shard"), " still running after the next fire was due", usual]
            }
            Self::StillFailed => sentence!["it is enabled again, and no run has succeeded since"],
            Self::Overdue { at, deadline, state } => {
                let run = at.map_or_else(|| sentence!["no run had"], |at| sentence!["the run for ", at, " had not"]);
                let state =
                    state.map_or_else(|| sentence!["has not started"], |state| sentence!["is `", state.as_str(), "`"]);
                sentence![run, " succeeded by ", deadline, at.map(|_| sentence!["; it ", state])]
            }
            Self::Unplaced { ineligibility } => ineligibility.english(),
            Self::Unkillable { shard: number, executor } => {
                let effect = ", a process cannot be killed; the shard starts nothing else until it is gone";
                sentence![shard(*number, None), ": on ", executor, effect]
            }
            Self::CannotStart { executor, others, problem } => {
                sentence!["on ", executor, (*others > 0).then(|| sentence![" and ", others, " more"]), ": ", problem]
            }
            Self::ExecutorLost => sentence!["it crashed, froze or was cut off from ZooKeeper"],
            Self::JournalFull => sentence!["the journal was full, so its outcomes went to its disk"],
            Self::CertificateExpiring { file, at } => {
                sentence![
                    file,
                    " is valid until ",
                    at,
                    "; renew it with `daphnis certificates`, and restart what has loaded it"
                ]
            }
            Self::StoreWentBack { to } => {
                sentence![
                    "ZooKeeper has a copy of its data from about ",
                    to,
                    ", so nothing starts until an admin runs `daphnis restore`"
                ]
            }
            Self::DatabaseWentBack { from, to } => {
                sentence![
                    "it lacks all from ",
                    from,
                    " to ",
                    to,
                    ": runs, audit entries, and changes of channels and tokens. Revoke again any token that was revoked then"
                ]
            }
            Self::BacklogAbandoned => sentence!["it is gone, and so are the outcomes on its disk unless it comes back"],
        }
    }
}
