//! Runs, and the states that their shards pass through.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::time::{SECOND, WallTime, timestamp};

words! {
    RunKind {
        Scheduled = "scheduled",
        Manual = "manual",
        Upstream = "upstream",
        Backfill = "backfill",
    }
}

words! {
    /// The state of a shard in a run, of an attempt, or of a whole run.
    State {
        Queued = "queued",
        Running = "running",
        Stopping = "stopping",
        Succeeded = "succeeded",
        Failed = "failed",
        TimedOut = "timed_out",
        Stopped = "stopped",
        Lost = "lost",
        Skipped = "skipped",
        Missed = "missed",
    }
}

impl State {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::Stopping)
    }

    /// Returns whether work has gone wrong. A stop or a skip is what somebody has asked for.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut | Self::Lost)
    }

    /// The state of a run whose shards are in these states: the one that most needs attention.
    pub fn of_run(shards: impl IntoIterator<Item = Self>) -> Self {
        use State::*;
        let urgency = [Stopping, Running, Queued, Failed, TimedOut, Lost, Stopped, Missed, Skipped, Succeeded];
        shards.into_iter().min_by_key(|state| urgency.iter().position(|other| other == state)).unwrap_or(Queued)
    }
}

words! {
    /// Why an attempt is ended from outside.
    StopCause {
        Operator = "operator",
        Timeout = "timeout",
        Stalled = "stalled",
        Replaced = "replaced",
        Shutdown = "shutdown",
    }
}

/// What started a shard's run. It is stored as the number of the trigger, with 0 for the schedule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "u64", into = "u64")]
pub enum Source {
    #[default]
    Schedule,
    /// A trigger, by its order number. A rerun has a higher one than all that came before it.
    Trigger(u64),
}

impl From<u64> for Source {
    fn from(order: u64) -> Self {
        if order == 0 { Self::Schedule } else { Self::Trigger(order) }
    }
}

impl From<Source> for u64 {
    fn from(source: Source) -> Self {
        match source {
            Source::Schedule => 0,
            Source::Trigger(order) => order,
        }
    }
}

/// Names a run within its job. A fire's id is its time alone, so every shard arrives at the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId {
    /// The scheduled time, a whole second.
    pub at: WallTime,
    /// The order that began the run, or 0 for a fire.
    pub number: u64,
    pub kind: RunKind,
}

impl RunId {
    const TIME: &str = "%Y%m%dT%H%M%SZ";

    pub fn fire(at: WallTime) -> Self {
        Self { at, number: 0, kind: RunKind::Scheduled }
    }

    pub fn new(kind: RunKind, at: WallTime, number: u64) -> Self {
        Self { at: at.floor(SECOND), number, kind }
    }

    /// What first started the run. A rerun keeps the id, and has another source.
    pub fn first_source(self) -> Source {
        self.number.into()
    }

    /// The run of the same series at another time.
    pub fn at(self, at: WallTime) -> Self {
        Self { at, ..self }
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", timestamp(self.at).strftime(Self::TIME))?;
        match self.kind {
            RunKind::Scheduled => Ok(()),
            kind => write!(f, "-{}{}", &kind.as_str()[..1], self.number),
        }
    }
}

impl FromStr for RunId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (time, suffix) = text.split_once('-').map_or((text, None), |(time, suffix)| (time, Some(suffix)));
            let time = jiff::civil::DateTime::strptime(Self::TIME, time.to_uppercase()).ok()?;
            let at = WallTime::from(jiff::tz::Offset::UTC.to_timestamp(time).ok()?);
            let Some(suffix) = suffix else { return Some(Self::fire(at)) };
            let (letter, number) = suffix.split_at_checked(1)?;
            let kinds = [RunKind::Manual, RunKind::Upstream, RunKind::Backfill];
            let kind = kinds.into_iter().find(|kind| kind.as_str()[..1].eq_ignore_ascii_case(letter))?;
            Some(Self { at, number: number.parse().ok()?, kind })
        };
        parse().ok_or_else(|| format!("`{text}` is not a run id, like 20270131T183000Z; `daphnis runs` lists them"))
    }
}

written_as_text!(RunId, "A run id, like 20270131T183000Z or 20270131T183000Z-m4");
