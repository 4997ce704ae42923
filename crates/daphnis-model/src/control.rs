//! A job's control node is small, and says what is due. A write in which a shard takes on work also checks the version
//! of this node.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    Blob,
    chain::{Cycle, Initiator, Inputs, Outputs, Pairing, Pairings, UpstreamRun, UpstreamRuns},
    is_default,
    keys::{LISTING, List},
    name::{Name, Uid},
    run::{RunId, RunKind, Source},
    schedule::TimeList,
    time::{WallTime, Zone},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Control {
    pub uid: Uid,
    /// Some shard has not finished these periods yet. The oldest period comes first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub past: Vec<Period>,
    pub current: Period,
    /// The number of the newest trigger or stop.
    pub last_order: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub triggers: Vec<Trigger>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stops: Vec<Stop>,
    /// No record exists at this record index or at a higher one.
    pub extent: u32,
    /// A new record starts to count from this number, so that fences keep rising even when records are removed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub floor: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted: bool,
    /// Other jobs depend on this job, so each outcome leaves a receipt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_dependants: bool,
    /// The job has a folder of keys, because it has had `shards: {from}`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_keys: bool,
    /// Counts the requests for fresh workers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reloads: u32,
    /// These are the newest unused successes of upstream jobs that have no schedule.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upstream: BTreeMap<Name, Success>,
    /// These are the cycles that are open, and the last few others. The one that changed last comes last.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cycles: Vec<Cycle>,
    /// This holds since when each host of an `each_executor` job has been away. An entry stays while a roster still
    /// includes the host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub departed: BTreeMap<Name, WallTime>,
    /// Each recent write by a server leaves a mark here. A server that lost a reply looks for its mark to learn whether
    /// the write was stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub marks: Vec<u32>,
    /// These recent triggers came with an idempotency key. The oldest comes first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keyed: Vec<IdempotentTrigger>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IdempotentTrigger {
    /// `key` is a hash of the idempotency key, and `request` is a hash of what was requested.
    pub key: Uid,
    pub request: u32,
    pub run: RunId,
    /// This is set if the run's time is not the time of the request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub accepted_at: Option<WallTime>,
}

/// A period covers the fires after `from`, up to and including the next period's `from`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Period {
    pub from: WallTime,
    /// Shards may have consumed later fires before they saw this period. While this is true, `from` has not yet been
    /// raised past those fires.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unsettled: bool,
    pub revision: u32,
    pub enabled: bool,
    pub roster: Roster,
    /// With `@delay`, this is the period's newest fire. The leader sets the next once every shard has finished it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub due: Option<WallTime>,
}

/// A roster lists the shards of a run. Each shard has a *record index*, which is the number of its record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Roster {
    /// Shard and record index are the same number.
    Count(u32),
    /// Each executor has one shard. An executor keeps its record index while others come and go.
    Hosts(Vec<(u32, Name)>),
    /// The only lasting record is that of the listing, which makes records for the keys of each run.
    Listing,
}

impl Roster {
    pub fn len(&self) -> u32 {
        match self {
            Self::Count(count) => *count,
            Self::Hosts(hosts) => hosts.len() as u32,
            Self::Listing => 1,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the record indexes, in the order of their shards.
    pub fn record_indexes(&self) -> impl Iterator<Item = u32> {
        (0..self.len()).map(move |shard| match self {
            Self::Count(_) | Self::Listing => shard,
            Self::Hosts(hosts) => hosts[shard as usize].0,
        })
    }

    pub fn shard(&self, record_index: u32) -> Option<u32> {
        match self {
            Self::Count(count) => (record_index < *count).then_some(record_index),
            Self::Hosts(hosts) => hosts.iter().position(|host| host.0 == record_index).map(|shard| shard as u32),
            Self::Listing => (record_index == 0).then_some(LISTING),
        }
    }

    /// Returns the executors of an `each_executor` job, and nothing for any other.
    pub fn hosts(&self) -> impl Iterator<Item = &Name> {
        let hosts = if let Self::Hosts(hosts) = self { &hosts[..] } else { &[] };
        hosts.iter().map(|(_, name)| name)
    }

    /// Returns the only executor that may run this record index, if the job is an `each_executor` job.
    pub fn host(&self, record_index: u32) -> Option<&Name> {
        match self {
            Self::Count(_) | Self::Listing => None,
            Self::Hosts(hosts) => hosts.iter().find(|host| host.0 == record_index).map(|host| &host.1),
        }
    }
}

/// A trigger is an order to run. It is a manual run, a run caused by an upstream job, a rerun, or a backfill.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub order: u64,
    pub run: RunId,
    /// For a backfill, which starts at `run`, this is the last fire. For any other trigger it is the time of `run`.
    pub last: WallTime,
    pub revision: u32,
    pub roster: Roster,
    /// This is the sorted list of the shards that take part. It is set only when not all shards do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only: Option<Vec<u32>>,
    /// Dependants are not told of this trigger's runs. Either the user asked for that, or the shards that are left out
    /// have not succeeded.
    #[serde(rename = "partial", default, skip_serializing_if = "is_default")]
    pub no_downstream: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub param: Option<String>,
    /// For a rerun, this says where each shard continues.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resume: BTreeMap<u32, Resume>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub initiator: Initiator,
    /// A backfill has these times, if they are not simply the fires of its revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub times: Option<TimeList>,
    /// A backfill that keeps the pace of its chain may start the runs up to this time. The leader raises it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub released: Option<WallTime>,
    /// The job takes this zone from its upstream jobs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub zone: Option<Zone>,
    /// A job with `after` has an entry for each run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: BTreeMap<WallTime, Inputs>,
    /// For each run, these are the results of the shards that are left out because they have succeeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub carried: BTreeMap<WallTime, Outputs>,
    /// The run has these keys, so no listing is started for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub list: Option<List>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Option<Rollout>,
}

/// A run of a service that takes the place of the earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    /// The shards below this number may start. The leader raises it.
    pub released: u32,
    /// The job's `shards` has changed. Old and new shards could then do the same work, so all old ones end first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_resharding: bool,
}

impl Trigger {
    pub fn source(&self) -> Source {
        Source::Trigger(self.order)
    }

    pub fn shard(&self, record_index: u32) -> Option<u32> {
        self.roster
            .shard(record_index)
            .filter(|shard| self.only.as_ref().is_none_or(|only| only.binary_search(shard).is_ok()))
    }

    /// Returns whether this is a downstream run of another job's backfill.
    pub fn follows_backfill(&self) -> bool {
        self.initiator == Initiator::Backfill && self.run.kind == RunKind::Upstream
    }

    /// Returns the times of the upstream runs that each run is given, as far as they are known.
    pub fn pairings(&self, own_zone: &Zone) -> Pairings {
        let zone = self.zone.as_ref().unwrap_or(own_zone);
        let times = |runs: &UpstreamRuns| runs.iter().map(|(job, result)| (job.clone(), result.run.at)).collect();
        self.inputs
            .iter()
            .filter_map(|(at, inputs)| {
                Some((*at, Pairing { date: zone.date(*at), needs: times(inputs.upstream.as_ref()?) }))
            })
            .collect()
    }

    pub fn participants(&self) -> u32 {
        self.only.as_ref().map_or(self.roster.len(), |only| only.len() as u32)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resume {
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: u32,
    /// This many attempts were already made in that stage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint: Option<Blob>,
    /// An earlier stage wrote this output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: Option<String>,
}

/// A stop is an order that stays in force. It covers the fires up to `through` and the triggers ordered before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    pub order: u64,
    pub through: WallTime,
    /// This has the same meaning as [`Period::unsettled`]. An unsettled stop covers every fire already consumed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unsettled: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: Option<RunId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub only: Option<Vec<u32>>,
    /// If this has the hashes of any keys, the stop covers only those.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keys: Vec<Uid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Success {
    pub scheduled_at: WallTime,
    /// This is when the first unused success of the job was seen. A newer success does not put off `within`.
    pub seen_at: WallTime,
    /// Version 0.1.0 did not store this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub result: Option<UpstreamRun>,
}

impl Control {
    /// Returns each period with the time of its end, oldest first.
    pub fn periods(&self) -> impl Iterator<Item = (&Period, WallTime)> {
        let all = || self.past.iter().chain([&self.current]);
        all().zip(all().skip(1).map(|next| next.from).chain([WallTime::MAX]))
    }

    /// Returns the time after which no fire may be consumed until the unsettled periods and stops have been settled.
    pub fn barrier(&self) -> Option<WallTime> {
        let periods = self.periods().filter(|(period, _)| period.unsettled).map(|(period, _)| period.from);
        periods.chain(self.stops.iter().filter(|stop| stop.unsettled).map(|stop| stop.through)).min()
    }

    /// Returns the period of a fire that some shard has consumed.
    pub fn period_of(&self, fire: WallTime) -> &Period {
        let settled = self.periods().map(|(period, _)| period).take_while(|period| !period.unsettled);
        settled.filter(|period| period.from < fire).last().or(self.past.first()).unwrap_or(&self.current)
    }

    pub fn trigger(&self, source: Source) -> Option<&Trigger> {
        self.triggers.iter().find(|trigger| trigger.source() == source)
    }

    /// Returns the rosters that shards may still have work from. The current roster comes first.
    pub fn rosters(&self) -> impl Iterator<Item = &Roster> {
        let past = self.past.iter().rev().map(|period| &period.roster);
        [&self.current.roster].into_iter().chain(self.triggers.iter().rev().map(|trigger| &trigger.roster)).chain(past)
    }

    /// Returns the record indexes that need an owner.
    pub fn record_indexes(&self) -> BTreeSet<u32> {
        let mut distinct: Vec<&Roster> = self.rosters().collect();
        distinct.dedup();
        distinct.into_iter().flat_map(Roster::record_indexes).collect()
    }

    /// Returns the stored results that the job's runs may still need.
    fn outputs(&self) -> impl Iterator<Item = &Outputs> {
        let inputs = self.triggers.iter().flat_map(|trigger| trigger.inputs.values());
        let runs = (inputs.filter_map(|inputs| inputs.upstream.as_ref()))
            .chain(self.cycles.iter().map(|cycle| &cycle.results))
            .flat_map(BTreeMap::values)
            .chain(self.upstream.values().filter_map(|success| success.result.as_ref()));
        runs.flat_map(|run| &run.outputs).chain(self.triggers.iter().flat_map(|trigger| trigger.carried.values()))
    }

    /// Returns the ids of all pages that the job's runs may still need.
    pub fn page_ids(&self) -> impl Iterator<Item = Uid> {
        let lists = self.triggers.iter().filter_map(|trigger| trigger.list?.given);
        self.outputs().filter(|outputs| outputs.pages > 0).map(|outputs| outputs.id).chain(lists)
    }

    /// Returns the revisions whose definitions are kept.
    pub fn revisions(&self) -> BTreeSet<u32> {
        let past = self.past.iter().filter(|period| !period.roster.is_empty()).map(|period| period.revision);
        past.chain(self.triggers.iter().map(|trigger| trigger.revision)).chain([self.current.revision]).collect()
    }
}

/// This holds the last revision of each recently deleted job, with a hash of the job's name. The oldest comes first.
///
/// A job that is created again goes on counting from there, so a revision number names one definition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Retired(Vec<(u64, u32)>);

impl Retired {
    fn hash(job: &Name) -> u64 {
        let mut hash = fnv::FnvHasher::default();
        std::hash::Hasher::write(&mut hash, job.as_bytes());
        std::hash::Hasher::finish(&hash)
    }

    /// Returns the revision that a new job of this name starts at.
    pub fn first_revision(&self, job: &Name) -> u32 {
        let hash = Self::hash(job);
        self.0.iter().rfind(|(other, _)| *other == hash).map_or(1, |(_, last)| last + 1)
    }

    pub fn add<'a>(&mut self, deleted: impl IntoIterator<Item = (&'a Name, u32)>) {
        let deleted: BTreeMap<u64, u32> = deleted.into_iter().map(|(job, last)| (Self::hash(job), last)).collect();
        self.0.retain(|(hash, _)| !deleted.contains_key(hash));
        self.0.extend(deleted);
        self.0.drain(..self.0.len().saturating_sub(crate::limits::RETIRED_JOBS));
    }
}
