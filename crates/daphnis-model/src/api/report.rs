//! What history shows of the promises in a period.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Drill;
use crate::{
    name::Name,
    run::{RunId, State},
    time::Millis,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReportQuery {
    /// A time, a date, or a duration before now. A time with no offset is in UTC.
    pub from: String,
    /// A time, or a date for the end of that day. Default: now.
    pub to: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub namespace: Name,
    pub version: String,
    #[schemars(with = "String")]
    pub from: Timestamp,
    #[schemars(with = "String")]
    pub to: Timestamp,
    /// The live drill that the report is of.
    pub drill: Option<Drill>,
    pub lost_executors: Vec<LostExecutor>,
    pub failovers: Vec<Failover>,
    /// The jobs that had a fire due.
    pub jobs: Vec<JobFires>,
    pub overlaps: Vec<Overlap>,
    /// History is incomplete here, so the report proves nothing about these times.
    pub gaps: Vec<HistoryGap>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LostExecutor {
    pub executor: Name,
    /// When a server found it gone.
    #[schemars(with = "String")]
    pub noticed_at: Timestamp,
    pub session_timeout_ms: Millis,
    #[schemars(with = "Option<String>")]
    pub back_at: Option<Timestamp>,
}

/// An attempt that was lost, and the one that followed it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failover {
    pub job: Name,
    pub run: RunId,
    pub shard: u32,
    pub from: Name,
    /// When the loss was recorded.
    #[schemars(with = "String")]
    pub lost_at: Timestamp,
    /// With none, the shard has not started again.
    pub to: Option<Name>,
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
    /// The state of the shard now.
    pub state: Option<State>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobFires {
    pub job: Name,
    /// Every fire that was due, in order.
    pub fires: Vec<Fires>,
}

/// Consecutive fires with one outcome.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fires {
    #[schemars(with = "String")]
    pub first: Timestamp,
    #[schemars(with = "String")]
    pub last: Timestamp,
    pub count: u64,
    pub outcome: FireOutcome,
    /// The state of their runs, if that is recorded.
    pub state: Option<State>,
}

words! {
    FireOutcome {
        /// Every shard has a recorded outcome.
        Recorded = "recorded",
        /// Some shard is running, or waits to.
        Unfinished = "unfinished",
        /// Some shard has no outcome, and history has a gap there.
        Unknown = "unknown",
        /// Some shard has no outcome, and will get none. That breaks a promise.
        NoRecord = "no_record",
    }
}

/// Two attempts of one shard whose recorded times overlap.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overlap {
    pub job: Name,
    pub shard: u32,
    pub earlier: OverlapPart,
    pub later: OverlapPart,
    /// Neither a difference of two clocks nor a gap in history can explain it. That breaks a promise.
    pub is_certain: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OverlapPart {
    pub run: RunId,
    pub executor: Name,
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    #[schemars(with = "Option<String>")]
    pub ended_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HistoryGap {
    /// With none, it concerns all jobs.
    pub job: Option<Name>,
    #[schemars(with = "String")]
    pub from: Timestamp,
    #[schemars(with = "String")]
    pub to: Timestamp,
    pub reason: String,
}

impl Report {
    pub fn count_fires(&self, is_wanted: impl Fn(&Fires) -> bool) -> u64 {
        self.jobs.iter().flat_map(|job| &job.fires).filter(|fires| is_wanted(fires)).map(|fires| fires.count).sum()
    }

    /// Describes each broken promise that history shows.
    pub fn breaches(&self) -> impl Iterator<Item = String> {
        let overlaps = self.overlaps.iter().filter(|overlap| overlap.is_certain).map(
            |Overlap { job, shard, earlier, later, .. }| {
                let (first, second, at) = (&earlier.executor, &later.executor, later.started_at);
                format!("shard {shard} of `{job}` started on {second} at {at:.3}, while it was running on {first}")
            },
        );
        let lost = self.jobs.iter().flat_map(|JobFires { job, fires }| {
            let lost = fires.iter().filter(|fires| fires.outcome == FireOutcome::NoRecord);
            lost.map(move |fires| {
                format!("`{job}` has no outcome for {} from {}", crate::count(fires.count, "fire"), fires.first)
            })
        });
        overlaps.chain(lost)
    }

    pub fn has_passed(&self) -> bool {
        self.breaches().next().is_none()
            && self.drill.as_ref().is_none_or(|drill| drill.state == super::DrillState::Passed)
    }
}
