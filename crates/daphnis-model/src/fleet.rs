//! Executors, servers, and who owns which shard.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use crate::{
    is_default,
    layout::{escape, unescape},
    level::Level,
    name::{Name, Uid},
    time::{Millis, WallTime},
};

/// One incarnation of an executor, which lasts as long as its session with the store. The lowest living id leads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemberId {
    /// Given by the store at registration.
    pub sequence: u32,
    pub name: Name,
    pub incarnation: Uid,
}

impl MemberId {
    /// The node's name up to the sequence number that the store appends.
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

/// What an executor says of itself.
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
    pub started_at: WallTime,
    pub session_timeout: Millis,
    /// It is on its way out, and takes no new work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leaving: bool,
    /// It has seen the order to drain, and claims nothing more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drained: bool,
    /// Why it can start nothing, if that is so. It is given no shards meanwhile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unhealthy: Option<String>,
    /// Jobs that it has recently been unable to start. They go to other executors, if there are any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cannot_start: BTreeMap<Name, StartFailure>,
    /// Shards that it asks the leader to move: by job and record index, the executor that should have each.
    #[serde(default, skip_serializing_if = "is_default")]
    pub moves: BTreeMap<Name, BTreeMap<u32, Name>>,
}

impl Member {
    /// Why it could not start this revision of the job. Another revision may well work.
    pub fn start_failure(&self, job: &Name, revision: u32) -> Option<&str> {
        self.cannot_start.get(job).filter(|failure| failure.revision == revision).map(|failure| &*failure.reason)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartFailure {
    pub revision: u32,
    pub reason: String,
}

/// An executor's hold on its name. It rewrites this to renew its lease, which wakes nobody.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NameHold {
    pub incarnation: Uid,
    /// How far its clock is ahead of the store's.
    pub clock_skew: Millis,
}

/// What operators have asked of the fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FleetOrders {
    pub drained: BTreeSet<Name>,
    pub restart: BTreeSet<MemberId>,
    /// Counts the requests to rebalance.
    pub rebalances: u64,
}

/// Part of what one executor owns: record indexes by job.
pub type Page = BTreeMap<Name, Vec<u32>>;

/// Where executors send logs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub url: String,
    /// Names its database. Servers with different ones would each get a part of the journal.
    pub history: Uid,
    #[serde(default)]
    pub level: Level,
}
