//! A function in a resident worker program.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Command, JobSpec};
use crate::{
    is_default,
    time::{Limit, MINUTE, Span},
};

words! {
    /// What shares a worker process.
    Isolation {
        Job = "job",
        Attempt = "attempt",
        /// Every job with the same worker command, `env`, `workdir` and `user`.
        Shared = "shared",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Handler {
    /// The command that starts the worker.
    pub worker: Command,
    /// The handler's name in that worker.
    pub name: String,
    /// Default: job, or attempt with `failover: false`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub isolation: Option<Isolation>,
    /// How long the worker may take to be ready. Default: 1m.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start_timeout: Option<Span>,
    /// How long an unused worker stays. With `none` it starts ahead of the first run, and stays. Default: 10m.
    #[serde(default, skip_serializing_if = "is_default")]
    pub idle_timeout: Option<Limit>,
    /// A worker is replaced after this many attempts. Default: no limit.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub max_calls: Option<u32>,
}

impl Handler {
    pub fn isolation(&self, job: &JobSpec) -> Isolation {
        // An attempt that is never repeated must not die for a sibling's sake.
        self.isolation.unwrap_or(if job.failover == Some(false) { Isolation::Attempt } else { Isolation::Job })
    }

    pub fn start_timeout(&self) -> Span {
        self.start_timeout.unwrap_or(Span(MINUTE))
    }

    pub fn idle_timeout(&self) -> Option<Span> {
        self.idle_timeout.map_or(Some(Span(10 * MINUTE)), |limit| limit.0)
    }
}
