//! Executors, servers, and who owns which shard.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use crate::{
    drill::DrillOrder,
    is_default,
    job::JobSpec,
    level::Level,
    name::{Name, Uid, escape, unescape},
    pause::Pause,
    time::{Limit, Millis, WallTime},
};

/// This id names one incarnation of an executor, which lasts as long as its session with the store. The living executor
/// with the lowest id is the leader.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemberId {
    /// The store assigns this number when the executor registers.
    pub sequence: u32,
    pub name: Name,
    pub incarnation: Uid,
}

impl MemberId {
    /// Returns the node's name without the sequence number that the store appends.
    pub fn prefix(name: &Name, incarnation: Uid) -> String {
        format!("{}~{incarnation}~", escape(name))
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:010}", Self::prefix(&self.name, self.incarnation), self.sequence)
    }
}

impl FromStr for MemberId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let [name, incarnation, sequence] = text.split('~').collect::<Vec<_>>()[..] else { return None };
            Some(Self {
                sequence: sequence.parse().ok()?,
                name: unescape(name)?,
                incarnation: incarnation.parse().ok()?,
            })
        };
        parse().ok_or_else(|| format!("`{text}` does not name an executor's node"))
    }
}

written_as_text!(MemberId, "An incarnation of an executor");

/// An executor publishes this description of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    pub slots: u32,
    pub failover_slots: u32,
    pub host: String,
    pub pid: u32,
    pub version: String,
    #[serde(default)]
    pub level: Level,
    /// This is the release of its time zone data. Version 0.1.0 did not say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub zone_data: Option<String>,
    /// Of the certificates that it has loaded, this one expires first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub certificate: Option<Expiry>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allows_drills: bool,
    pub started_at: WallTime,
    pub session_timeout: Millis,
    /// A restart waits this long for running attempts. Version 0.1.0 did not say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain_timeout: Option<Limit>,
    /// The executor takes only jobs whose `require` it meets, and none that require nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reserved: bool,
    /// The executor runs under `daphnis up`, so no other can join. Any other name is one that it had before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_alone: bool,
    /// The executor is leaving the fleet, and takes no new work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leaving: bool,
    /// The executor has seen the command to drain, and claims nothing more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drained: bool,
    /// If the executor cannot start anything, this is the reason. The executor is given no shards while this is set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unhealthy: Option<String>,
    /// The executor has recently been unable to start these jobs. They go to other executors, if there are any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cannot_start: BTreeMap<Name, StartFailure>,
    /// The executor has had no free slot for a while, so others do not pass their waiting shards to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_full: bool,
    /// The executor asks the leader to move these shards. Each job and record index maps to the executor that should
    /// get it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub moves: BTreeMap<Name, BTreeMap<u32, Name>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Expiry {
    pub at: WallTime,
    pub file: String,
}

impl Member {
    /// Returns why the executor could not start this revision of the job. Another revision may still work.
    pub fn start_failure(&self, job: &Name, revision: u32) -> Option<&str> {
        self.cannot_start.get(job).filter(|failure| failure.revision == revision).map(|failure| &*failure.reason)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartFailure {
    /// The executor found the problem when it started the job's worker, so no attempt has failed for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_before_attempt: bool,
    pub revision: u32,
    pub reason: String,
}

/// This node reserves an executor's name. The executor renews its lease by rewriting the node, which wakes nobody.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NameHold {
    pub incarnation: Uid,
    /// The executor's clock is this far ahead of the store's clock.
    pub clock_skew: Millis,
}

/// These are the commands that operators have given to the fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FleetOrders {
    pub drained: BTreeSet<Name>,
    pub restart: BTreeSet<MemberId>,
    /// Counts the requests to rebalance.
    pub rebalances: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub pauses: Vec<Pause>,
    #[serde(skip_serializing_if = "is_default")]
    pub drill: Option<DrillOrder>,
}

impl FleetOrders {
    pub fn pauses_of<'a>(&'a self, job: &'a Name, spec: &'a JobSpec) -> impl Iterator<Item = &'a Pause> {
        self.pauses.iter().filter(|pause| pause.holds(job, spec))
    }

    pub fn is_paused(&self, job: &Name, spec: &JobSpec) -> bool {
        self.pauses_of(job, spec).next().is_some()
    }
}

/// A page lists a part of what one executor owns, as record indexes for each job.
pub type Page = BTreeMap<Name, Vec<u32>>;

/// This describes a server, so that executors know where to send logs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub url: String,
    /// This id names the server's database. Servers with different databases would each get only a part of the journal.
    pub history: Uid,
    #[serde(default)]
    pub level: Level,
}
