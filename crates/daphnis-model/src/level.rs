//! Feature levels, which keep a fleet of mixed versions safe.
//!
//! Each process says which level it understands. Each namespace stores the level that it uses, and a process below
//! that level refuses to join it. A feature that an older process would mishandle is used only from its level on.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Level(pub u32);

impl Level {
    /// Version 0.1, whose processes do not state a level. A new namespace starts here.
    pub const FIRST: Self = Self(1);
    /// Attempts that outlive their executor's session, shards that move away from an executor that cannot start
    /// them, and the alerts about that.
    pub const OUTAGES: Self = Self(2);
    /// Calendars, deadlines, and backfills that keep the pace of a chain or list their own times. They came in the
    /// same release as [`Self::OUTAGES`].
    pub const CHAINS: Self = Self(2);
    /// Shards from data, seats, services, `@delay`, memory limits and reserved executors. They came in that release too.
    pub const LIMITS: Self = Self(2);
    /// Attempts that are claimed before their fire is due. They came in that release too.
    pub const EARLY_CLAIMS: Self = Self(2);
    /// Pauses. They came in that release too.
    pub const PAUSES: Self = Self(2);
    /// Definitions that name the alerts about certificates and old copies. They came in that release too.
    pub const DRILLS: Self = Self(2);
    /// `expect` and `follow_redirects` of `http` jobs. They came in that release too.
    pub const HTTP_STATUSES: Self = Self(2);
    /// Reloads of workers. They came in that release too.
    pub const RELOADS: Self = Self(2);
    /// What this build understands.
    pub const OWN: Self = Self::LIMITS;
}

impl Default for Level {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The data of the store's root and of each namespace's node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Format {
    #[serde(rename = "format")]
    pub level: Level,
}
