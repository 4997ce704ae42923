//! The small node that says what is due for a job. Whatever a shard takes on, it checks this version in the same write.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    Blob, is_default,
    name::{Name, Uid},
    run::RunId,
    time::{Millis, WallTime},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Control {
    pub uid: Uid,
    /// Periods that some shard has yet to finish, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub past: Vec<Period>,
    pub current: Period,
    /// The number of the newest trigger or stop.
    pub last_order: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub triggers: Vec<Trigger>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stops: Vec<Stop>,
    /// No record index from here up has a record.
    pub extent: u32,
    /// Where a new record starts to count, so that fences rise across removed records.
    #[serde(default, skip_serializing_if = "is_default")]
    pub floor: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted: bool,
    /// Outcomes leave receipts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_dependants: bool,
    /// Upstream jobs that have succeeded since this job last started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upstream: BTreeMap<Name, Success>,
    /// Marks of the latest writes by servers, by which one that lost a reply learns what happened.
    #[serde(default, skip_serializing_if = "is_default")]
    pub marks: Vec<u32>,
    /// Recent triggers that came with an idempotency key, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keyed: Vec<IdempotentTrigger>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IdempotentTrigger {
    /// Hashes of the key, and of what was asked for.
    pub key: Uid,
    pub request: u32,
    pub run: RunId,
}

/// Covers the fires after `from`, up to and including the next period's `from`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Period {
    pub from: WallTime,
    /// `from` has yet to be raised past the fires that shards consumed before they saw this period.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unsettled: bool,
    pub revision: u32,
    pub enabled: bool,
    pub roster: Roster,
}

/// The shards of a run. Each has a *record index*, the number of its record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Roster {
    /// Shard and record index are the same number.
    Count(u32),
    /// One shard for each executor. An executor keeps its record index while others come and go.
    Hosts(Vec<(u32, Name)>),
}

impl Roster {
    pub fn len(&self) -> u32 {
        match self {
            Self::Count(count) => *count,
            Self::Hosts(hosts) => hosts.len() as u32,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The record indexes, in the order of their shards.
    pub fn record_indexes(&self) -> impl Iterator<Item = u32> {
        (0..self.len()).map(move |shard| match self {
            Self::Count(_) => shard,
            Self::Hosts(hosts) => hosts[shard as usize].0,
        })
    }

    pub fn shard(&self, record_index: u32) -> Option<u32> {
        match self {
            Self::Count(count) => (record_index < *count).then_some(record_index),
            Self::Hosts(hosts) => hosts.iter().position(|host| host.0 == record_index).map(|shard| shard as u32),
        }
    }

    /// The only executor that may run this record index.
    pub fn host(&self, record_index: u32) -> Option<&Name> {
        match self {
            Self::Count(_) => None,
            Self::Hosts(hosts) => hosts.iter().find(|host| host.0 == record_index).map(|host| &host.1),
        }
    }
}

/// An order to run: by hand, from upstream, again, or for a stretch of past fires.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub order: u64,
    pub run: RunId,
    /// The last fire of a backfill that starts at `run`; otherwise the time of `run`.
    pub last: WallTime,
    pub revision: u32,
    pub roster: Roster,
    /// The shards that take part, sorted, when not all do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only: Option<Vec<u32>>,
    /// Shards that are left out have not succeeded, so this success does not start dependants.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partial: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub param: Option<String>,
    /// Where each shard of a rerun left off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resume: BTreeMap<u32, Resume>,
}

impl Trigger {
    pub fn shard(&self, record_index: u32) -> Option<u32> {
        self.roster
            .shard(record_index)
            .filter(|shard| self.only.as_ref().is_none_or(|only| only.binary_search(shard).is_ok()))
    }

    pub fn participants(&self) -> u32 {
        self.only.as_ref().map_or(self.roster.len(), |only| only.len() as u32)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resume {
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: u32,
    /// Attempts already made in that stage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint: Option<Blob>,
}

/// A lasting cut-off: it covers the fires up to `through` and the triggers ordered before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    pub order: u64,
    pub through: WallTime,
    /// As for a period. Until it is settled, a stop covers every fire already consumed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unsettled: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: Option<RunId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub only: Option<Vec<u32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Success {
    pub scheduled_at: WallTime,
    pub seen_at: WallTime,
}

impl Control {
    /// Each period with the time of its end, oldest first.
    pub fn periods(&self) -> impl Iterator<Item = (&Period, WallTime)> {
        let all = || self.past.iter().chain([&self.current]);
        all().zip(all().skip(1).map(|next| next.from).chain([WallTime::MAX]))
    }

    /// No fire later than this may be consumed, until what is unsettled has been settled.
    pub fn barrier(&self) -> Option<WallTime> {
        let periods = self.periods().filter(|(period, _)| period.unsettled).map(|(period, _)| period.from);
        periods.chain(self.stops.iter().filter(|stop| stop.unsettled).map(|stop| stop.through)).min()
    }

    /// The period of a fire that some shard has consumed.
    pub fn period_of(&self, fire: WallTime) -> &Period {
        let settled = self.periods().map(|(period, _)| period).take_while(|period| !period.unsettled);
        settled.filter(|period| period.from < fire).last().or(self.past.first()).unwrap_or(&self.current)
    }

    pub fn trigger(&self, order: u64) -> Option<&Trigger> {
        self.triggers.iter().find(|trigger| trigger.order == order)
    }

    /// The rosters that shards may still have work from, the current one first.
    pub fn rosters(&self) -> impl Iterator<Item = &Roster> {
        let past = self.past.iter().rev().map(|period| &period.roster);
        [&self.current.roster].into_iter().chain(self.triggers.iter().rev().map(|trigger| &trigger.roster)).chain(past)
    }

    /// The record indexes that need an owner.
    pub fn record_indexes(&self) -> BTreeSet<u32> {
        let mut distinct: Vec<&Roster> = self.rosters().collect();
        distinct.dedup();
        distinct.into_iter().flat_map(Roster::record_indexes).collect()
    }

    /// The revisions whose definitions are kept.
    pub fn revisions(&self) -> BTreeSet<u32> {
        let past = self.past.iter().filter(|period| !period.roster.is_empty()).map(|period| period.revision);
        past.chain(self.triggers.iter().map(|trigger| trigger.revision)).chain([self.current.revision]).collect()
    }
}
