//! A job as its author defines it.

mod check;
mod diff;
mod handler;
mod listing;
mod task;
pub(crate) mod values;

use std::{collections::BTreeMap, sync::Arc};

pub use check::Fault;
pub use diff::{FieldChange, diff, diff_jobs};
pub use handler::{Handler, Isolation};
pub use listing::Listing;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use task::{Action, Hooks, Http, LISTING_STAGE, Retry, Stage, Task, UpstreamIn};
pub use values::{After, Command, EnvValue, LabelValues, Shards};

use crate::{
    alert::Alerts,
    calendar::Calendar,
    is_default,
    level::Level,
    name::Name,
    schedule::{Blackout, Schedule, search},
    size::Size,
    time::{HOUR, MINUTE, SECOND, Span, WallTime, Zone},
};

words! {
    /// What happens to a fire that falls due while its shard is busy.
    Overlap {
        Skip = "skip",
        Queue = "queue",
        Replace = "replace",
    }
}

words! {
    /// Which of the fires that fell due while a shard had no owner still run.
    CatchUp {
        Latest = "latest",
        All = "all",
    }
}

words! {
    /// The scheduler that a job was written for, whose habits the executor keeps.
    Convention {
        /// A command reads `/etc/profile` first, and may write its result to `VIP_SATURN_OUTPUT_PATH`.
        Saturn = "saturn",
        /// The sharding context is a command's last argument, or a request's `shardingContext` header.
        ElasticJob = "elasticjob",
        /// With no `workdir`, a command starts in its home folder.
        Cron = "cron",
    }
}

impl Convention {
    /// With `saturn`, this variable of an `each_executor` job is its shard's parameter, in place of the executor's name.
    pub const SATURN_SHARD_PARAM: &str = "SATURN_SHARD_PARAM";
}

/// What to run, when, and in how many shards. One of `command`, `handler`, `http` and `stages` is required.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobSpec {
    #[serde(skip_serializing_if = "is_default")]
    pub description: Option<String>,
    /// Left out, the job runs on demand only.
    #[serde(skip_serializing_if = "is_default")]
    pub schedule: Option<Schedule>,
    /// The zone of the job's dates and times. Default: UTC, or with `after` and no `schedule`, the upstream job's.
    #[serde(skip_serializing_if = "is_default")]
    pub timezone: Option<Zone>,
    /// A name under `calendars`. A day outside that calendar has no fire.
    #[serde(skip_serializing_if = "is_default")]
    pub calendar: Option<Name>,
    /// The server copies the calendar into each revision. So executors need nothing else, and an edit of the calendar
    /// takes effect as any other edit does.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub calendar_days: Option<Arc<Calendar>>,
    /// Jobs whose success starts this one.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Option<After>,
    /// A count, a parameter for each shard, `each_executor`, or `{from: COMMAND}`. Default: 1.
    #[serde(skip_serializing_if = "is_default")]
    pub shards: Option<Shards>,
    /// Keeps one attempt of each shard running while the job is enabled.
    #[serde(skip_serializing_if = "is_default")]
    pub service: bool,
    /// The most shards that run at once, in the whole fleet.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub max_parallel: Option<u32>,
    /// A name under `pools`. Each shard takes one of its seats, for all stages.
    #[serde(skip_serializing_if = "is_default")]
    pub pool: Option<Name>,
    /// The most memory that an attempt's processes, or a worker's, may use together.
    #[serde(skip_serializing_if = "is_default")]
    pub memory: Option<Size>,
    /// A string runs in `/bin/sh -c`; a list runs directly.
    #[serde(skip_serializing_if = "is_default")]
    pub command: Option<Command>,
    #[serde(skip_serializing_if = "is_default")]
    pub handler: Option<Handler>,
    #[serde(skip_serializing_if = "is_default")]
    pub http: Option<Http>,
    /// Steps that each shard passes through in order, on its own.
    #[serde(skip_serializing_if = "is_default")]
    pub stages: Vec<Stage>,
    /// Gives the job what another scheduler gave it.
    #[serde(skip_serializing_if = "is_default")]
    pub convention: Option<Convention>,
    /// Given to every shard as `DAPHNIS_PARAM`.
    #[serde(skip_serializing_if = "is_default")]
    pub param: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, EnvValue>,
    /// Default: where the executor was started.
    #[serde(skip_serializing_if = "is_default")]
    pub workdir: Option<String>,
    /// The account to run as. The executor must be root, or that account.
    #[serde(skip_serializing_if = "is_default")]
    pub user: Option<String>,
    /// Text for the command's standard input.
    #[serde(skip_serializing_if = "is_default")]
    pub stdin: Option<String>,
    /// The longest an attempt may run.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Span>,
    /// The longest an attempt may go without output, progress or a new checkpoint.
    #[serde(skip_serializing_if = "is_default")]
    pub stall_timeout: Option<Span>,
    /// From the polite signal to the kill, and the limit for each hook. Default: 10s.
    #[serde(skip_serializing_if = "is_default")]
    pub grace: Option<Span>,
    #[serde(skip_serializing_if = "is_default")]
    pub retry: Option<Retry>,
    /// Whether a lost attempt starts again elsewhere. Default: true.
    #[serde(skip_serializing_if = "is_default")]
    pub failover: Option<bool>,
    /// Default: 5.
    #[serde(skip_serializing_if = "is_default")]
    pub max_failovers: Option<u32>,
    /// How long an attempt keeps running while its executor cannot reach ZooKeeper. Other executors wait that long too.
    /// Default: 15m with `failover: false`, `each_executor` or one required `name`; otherwise the executor's lease.
    #[serde(skip_serializing_if = "is_default")]
    pub outage_tolerance: Option<Span>,
    /// Default: skip.
    #[serde(skip_serializing_if = "is_default")]
    pub overlap: Option<Overlap>,
    /// Default: latest.
    #[serde(skip_serializing_if = "is_default")]
    pub catch_up: Option<CatchUp>,
    /// A scheduled fire that cannot first start by then is missed. Default: 1h.
    #[serde(skip_serializing_if = "is_default")]
    pub max_lateness: Option<Span>,
    /// Delays each fire by a stable amount up to this.
    #[serde(skip_serializing_if = "is_default")]
    pub jitter: Option<Span>,
    #[serde(skip_serializing_if = "is_default")]
    pub blackout: Vec<Blackout>,
    #[serde(skip_serializing_if = "is_default")]
    pub placement: Placement,
    #[serde(skip_serializing_if = "is_default")]
    pub hooks: Hooks,
    #[serde(skip_serializing_if = "is_default")]
    pub alerts: Alerts,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// Left out, a new job is enabled and an existing one stays as it is.
    #[serde(skip_serializing_if = "is_default")]
    pub enabled: Option<bool>,
}

/// Which executors may own the job's shards. `name` is a label of every executor.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Placement {
    /// Labels that an executor must have.
    #[serde(skip_serializing_if = "is_default")]
    pub require: BTreeMap<String, LabelValues>,
    /// Labels that an executor must have while any that has them is available.
    #[serde(skip_serializing_if = "is_default")]
    pub prefer: BTreeMap<String, LabelValues>,
    /// The weight of each shard when load is evened. Default: 1.
    #[serde(skip_serializing_if = "is_default")]
    pub load: Option<u32>,
}

impl JobSpec {
    pub fn zone(&self) -> &Zone {
        static UTC: Zone = Zone::UTC;
        self.timezone.as_ref().unwrap_or(&UTC)
    }

    /// Returns the definition without what the server has added to it.
    pub fn as_written(&self) -> Self {
        Self { calendar_days: None, ..self.clone() }
    }

    /// The first fire later than `after`.
    pub fn next_fire(&self, after: WallTime) -> Option<WallTime> {
        let (schedule, zone) = (self.schedule.as_ref()?, self.zone());
        let calendars = self.calendar_days.as_deref().map(|calendar| (calendar, zone));
        search::next_in_calendars(|after| schedule.next(zone, after), calendars.into_iter(), after)
    }

    /// The last fire in `(after, through]`.
    pub fn last_fire(&self, after: WallTime, through: WallTime) -> Option<WallTime> {
        search::last(|after| self.next_fire(after), after, through)
    }

    /// The last fire earlier than `before`.
    pub fn previous_fire(&self, before: WallTime) -> Option<WallTime> {
        let fire = self.schedule.as_ref()?.previous(self.zone(), before)?;
        if self.is_in_calendar(fire) { Some(fire) } else { search::previous(|after| self.next_fire(after), fire) }
    }

    /// The number of fires in `first..=last`.
    pub fn count_fires(&self, first: WallTime, last: WallTime) -> u64 {
        let (Some(schedule), zone) = (&self.schedule, self.zone()) else { return 0 };
        if self.calendar_days.is_none() {
            return schedule.count(zone, first - 1, last);
        }
        let (mut count, mut after) = (0, first - 1);
        while let Some(fire) = self.next_fire(after).filter(|fire| *fire <= last) {
            after = zone.end_of(zone.date(fire)).min(last).max(fire);
            count += schedule.count(zone, fire - 1, after);
        }
        count
    }

    pub fn is_fan_in(&self) -> bool {
        self.after.as_ref().is_some_and(After::is_fan_in)
    }

    pub fn is_in_calendar(&self, at: WallTime) -> bool {
        self.calendar_days.as_ref().is_none_or(|calendar| calendar.includes(self.zone().date(at)))
    }

    pub fn is_blacked_out(&self, fire: WallTime) -> bool {
        self.blackout.iter().any(|blackout| blackout.covers(&self.zone().local(fire)))
    }

    /// Returns `fire` or, if that is in a blackout, the first later fire that is not.
    pub fn first_allowed_fire(&self, fire: WallTime) -> Option<WallTime> {
        /// Blackouts repeat every year, so a few years without an allowed fire mean that there is none.
        const MOST_JUMPS: usize = 2000;
        let zone = self.zone();
        let jump = |fire: &WallTime| {
            let date = zone.date(*fire);
            let ends = self.blackout.iter().filter_map(|blackout| Some(zone.instant(date, blackout.end()?) - 1));
            self.next_fire(ends.filter(|end| end >= fire).fold(zone.end_of(date), WallTime::min).max(*fire))
        };
        let candidates = std::iter::successors(Some(fire), |fire| self.is_blacked_out(*fire).then(|| jump(fire))?);
        candidates.take(MOST_JUMPS).find(|fire| !self.is_blacked_out(*fire))
    }

    pub fn delay(&self) -> Option<Span> {
        self.schedule.as_ref()?.delay()
    }

    pub fn listing(&self) -> Option<&Stage> {
        if let Some(Shards::From(listing)) = &self.shards { Some(&listing.0) } else { None }
    }

    /// Returns the pools that the job names, itself or in its stages.
    pub fn pools(&self) -> impl Iterator<Item = &Name> {
        self.pool.iter().chain(self.stages.iter().flat_map(|stage| &stage.pool))
    }

    /// Returns the number of the job's lasting records, or `None` for `each_executor`.
    pub fn shard_count(&self) -> Option<u32> {
        match &self.shards {
            None | Some(Shards::From(_)) => Some(1),
            Some(Shards::Count(count)) => Some(*count),
            Some(Shards::Params(params)) => Some(params.len() as u32),
            Some(Shards::EachExecutor) => None,
        }
    }

    pub fn shard_param(&self, shard: u32) -> Option<&str> {
        match &self.shards {
            Some(Shards::Params(params)) => params.get(shard as usize).map(String::as_str),
            _ => None,
        }
    }

    pub fn grace(&self) -> Span {
        self.grace.unwrap_or(Span(10 * SECOND))
    }

    pub fn fails_over(&self) -> bool {
        self.failover.unwrap_or(true) && self.shard_count().is_some()
    }

    pub fn max_failovers(&self) -> u32 {
        self.max_failovers.unwrap_or(5)
    }

    /// A tolerance shorter than the executor's session timeout, such as zero, leaves the attempt to the lease.
    pub fn outage_tolerance(&self) -> Span {
        let is_pinned = self.placement.require.get("name").is_some_and(|names| names.0.len() == 1);
        // Ending such an attempt would lose its work, as no other executor could take it over.
        self.outage_tolerance.unwrap_or(Span(if is_pinned || !self.fails_over() { 15 * MINUTE } else { 0 }))
    }

    /// Returns whether a shard may claim a fire before its time.
    ///
    /// If a host is lost, nobody knows whether such a claim has started. So the job has to be one that then runs again,
    /// and at once. A claim that would hold a seat, or that reads keys, is made only when it is due.
    pub fn is_claimed_early(&self) -> bool {
        let runs_again = self.fails_over() && self.max_failovers() > 0 && self.outage_tolerance().0 == 0;
        let is_limited = self.max_parallel.is_some() || self.task(0).pool().is_some();
        runs_again && !is_limited && self.schedule.is_some() && self.delay().is_none() && self.listing().is_none()
    }

    /// The newest feature that the definition spells out, and its level. An older process cannot read it at all.
    pub fn required_level(&self) -> Option<(String, Level)> {
        let events = self.alerts.events.iter().flatten().filter_map(|event| event.required_level());
        let any_task = |has_feature: fn(Task<'_>) -> bool| self.tasks().any(has_feature);
        let mut retries = self.retry.iter().chain(self.stages.iter().flat_map(|stage| &stage.retry));
        let has_limit = any_task(|task| task.memory().is_some());
        let fields = [
            (self.outage_tolerance.is_some(), "outage_tolerance", Level::OUTAGES),
            (self.calendar.is_some(), "calendar", Level::CHAINS),
            (self.alerts.done_by.is_some(), "done_by", Level::CHAINS),
            (any_task(|task| task.http().is_some_and(|http| http.upstream.is_some())), "upstream", Level::CHAINS),
            (retries.any(|retry| retry.max_backoff.is_some()), "max_backoff", Level::LIMITS),
            (any_task(|task| task.handler().is_some_and(|own| own.max_calls.is_some())), "max_calls", Level::LIMITS),
            (self.listing().is_some(), "shards: {from}", Level::LIMITS),
            (self.max_parallel.is_some(), "max_parallel", Level::LIMITS),
            (self.pools().next().is_some(), "pool", Level::LIMITS),
            (self.service, "service", Level::LIMITS),
            (self.delay().is_some(), "@delay", Level::LIMITS),
            (any_task(|task| task.http().is_some_and(|http| !http.expect.is_empty())), "expect", Level::HTTP_STATUSES),
            (
                any_task(|task| task.http().is_some_and(|http| http.follow_redirects)),
                "follow_redirects",
                Level::HTTP_STATUSES,
            ),
            (has_limit, "memory", Level::LIMITS),
        ];
        let fields = fields.into_iter().filter(|field| field.0).map(|(_, name, level)| (format!("`{name}`"), level));
        events.chain(fields).max_by_key(|(_, level)| *level)
    }

    /// The level at which all of the job's defaults are in force too.
    pub fn wanted_level(&self) -> Level {
        let by_default = match self.outage_tolerance().0 {
            1.. => Level::OUTAGES,
            _ if self.is_claimed_early() => Level::EARLY_CLAIMS,
            _ => Level::FIRST,
        };
        self.required_level().map_or(by_default, |(_, level)| level.max(by_default))
    }

    pub fn overlap(&self) -> Overlap {
        self.overlap.unwrap_or(Overlap::Skip)
    }

    pub fn catch_up(&self) -> CatchUp {
        self.catch_up.unwrap_or(CatchUp::Latest)
    }

    pub fn max_lateness(&self) -> Span {
        self.max_lateness.unwrap_or(Span(HOUR))
    }
}
