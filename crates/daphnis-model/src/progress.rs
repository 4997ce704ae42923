//! Counters that only rise. The store and the database each have one that others remember, so it shows when either has
//! been replaced by an older copy of itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{name::Uid, time::WallTime};

/// Executors raise this about once a second, and servers whenever they move the journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub count: u64,
    /// Only servers raise this. So executors that run from an old copy cannot make it look new to a server.
    #[serde(default)]
    pub of_servers: u64,
    /// A server last raised its counter at this time.
    #[serde(default)]
    pub moved_at: WallTime,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub went_back: Option<WentBack>,
}

/// Some process has seen a later state of the namespace than the store now has. This stays until a restore has ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WentBack {
    /// The copy was made at about this time.
    pub to: WallTime,
    /// A restore has removed the copy's jobs. Executors may join from then on, because they have nothing to start.
    pub cleared_at: Option<WallTime>,
    /// Executors that did not remember the counter may have run jobs from the copy.
    #[serde(default)]
    pub may_have_run: bool,
}

/// Names the counter that a process remembers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Counter {
    OfAll,
    OfServers,
}

impl Progress {
    pub fn of(&self, counter: Counter) -> u64 {
        if counter == Counter::OfAll { self.count } else { self.of_servers }
    }

    pub fn keeps_executors_out(&self) -> bool {
        self.went_back.is_some_and(|went_back| went_back.cleared_at.is_none())
    }
}

/// Has the highest count that a process has seen, by the time at which the namespace's nodes were created. Every copy
/// of a namespace has the same time. A namespace that was created anew, or one of another cluster, has another.
pub type Sightings = BTreeMap<WallTime, u64>;

/// The store keeps this for a database, which has the same number or a higher one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryMark {
    pub history: Uid,
    pub number: u64,
    pub at: WallTime,
}
