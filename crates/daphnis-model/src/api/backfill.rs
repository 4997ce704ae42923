//! The bodies of the routes about backfills.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Follower;
use crate::{
    name::Name,
    time::{WallTime, Zone},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BackfillRequest {
    /// Both ends are included. A time with no offset is in the job's zone.
    pub from: String,
    /// A bare date means the end of that day.
    pub to: String,
    #[serde(default)]
    pub dry_run: bool,
    /// Also runs what has succeeded.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub also_succeeded: bool,
    /// Also runs the fires in blackouts, and on days outside the calendar.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub also_excluded: bool,
    /// Runs the job although it is disabled.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub although_disabled: bool,
    /// Means the three above. It also runs the times for which an upstream job has not succeeded.
    #[serde(default)]
    pub force: bool,
    /// Starts none of the jobs that come after this one.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub no_downstream: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Backfill {
    pub job: Name,
    /// Asks for the progress. A dry run has none, and neither has a backfill with nothing to run.
    #[serde(default)]
    pub id: Option<BackfillId>,
    pub stretches: Vec<BackfillStretch>,
    /// This and the next three numbers count the fires that are left out.
    pub already_succeeded: u64,
    #[serde(default)]
    pub in_blackout: u64,
    #[serde(default)]
    pub outside_calendar: u64,
    #[serde(default)]
    pub without_upstream: u64,
    /// The jobs that follow, each after its upstream jobs.
    #[serde(default)]
    pub downstream: Vec<Follower>,
    /// The zone of the job, for showing its times.
    #[serde(default)]
    pub timezone: Zone,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BackfillStretch {
    #[schemars(with = "String")]
    pub first: Timestamp,
    #[schemars(with = "String")]
    pub last: Timestamp,
    pub fires: u64,
    /// The shards that run, when not all do.
    pub shards: Option<Vec<u32>>,
}

/// An id holds all that is needed to find the backfill's runs, so a server stores nothing for it.
#[derive(Clone, Debug, PartialEq)]
pub struct BackfillId {
    /// Each stretch is one order.
    pub orders: RangeInclusive<u64>,
    pub times: RangeInclusive<WallTime>,
    pub ordered_at: WallTime,
}

impl fmt::Display for BackfillId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { orders, times, ordered_at } = self;
        write!(f, "{}.{}.{}.{}.{}", orders.start(), orders.end(), times.start().0, times.end().0, ordered_at.0)
    }
}

impl FromStr for BackfillId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Order numbers are far below the last millisecond of a timestamp too, so one check serves all five numbers.
        let number = |part: &str| part.parse().ok().filter(|number| Timestamp::from_millisecond(*number).is_ok());
        match text.split('.').map(number).collect::<Option<Vec<i64>>>().as_deref() {
            Some(&[first_order, last_order, first, last, ordered_at]) => Ok(Self {
                orders: first_order.unsigned_abs()..=last_order.unsigned_abs(),
                times: WallTime(first)..=WallTime(last),
                ordered_at: WallTime(ordered_at),
            }),
            _ => Err(format!("`{text}` is not the id of a backfill")),
        }
    }
}

written_as_text!(BackfillId, "The id of a backfill");

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BackfillProgress {
    /// No run of the backfill is left, in the job or below it.
    pub finished: bool,
    /// The job itself comes first, and then the jobs below it.
    pub jobs: Vec<JobProgress>,
}

/// The numbers count runs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobProgress {
    pub job: Name,
    pub succeeded: u64,
    /// These have ended in any other state.
    pub unsuccessful: u64,
    /// These are running, or wait for their turn.
    pub remaining: u64,
    /// These wait for an upstream job that the backfill does not run.
    pub waiting: u64,
}
