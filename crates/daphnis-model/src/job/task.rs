//! What one attempt does: a stage's own settings laid over its job's.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Command, EnvValue, Handler, Isolation, JobSpec};
use crate::{
    is_default,
    name::Name,
    size::Size,
    time::{DAY, MINUTE, Millis, SECOND, Span},
};

/// One step of a job. Settings left out come from the job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    pub name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Option<Command>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub handler: Option<Handler>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub http: Option<Http>,
    /// Added to the job's `env`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, EnvValue>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub workdir: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stdin: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<Span>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stall_timeout: Option<Span>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry: Option<Retry>,
    /// A name under `pools`. Each shard takes one of its seats during this stage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pool: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory: Option<Size>,
}

/// The listing of a job with `shards: {from}` has this in place of the number of a stage.
pub const LISTING_STAGE: u32 = u32::MAX;

/// A request to send. A status from 200 to 299 is a success.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Http {
    /// Default: GET, or POST when there is a body.
    #[serde(default, skip_serializing_if = "is_default")]
    pub method: Option<String>,
    pub url: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, EnvValue>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub body: Option<String>,
    /// Where a job with `after` sends the results of its upstream jobs. Default: header.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upstream: Option<UpstreamIn>,
    /// The statuses that are a success. Default: those from 200 to 299.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expect: Vec<u32>,
    /// Follow up to 10 redirects within the URL's own scheme, host and port. Default: a redirect is a failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follow_redirects: bool,
}

words! {
    /// The part of a request that holds the upstream results.
    UpstreamIn {
        /// The header `Daphnis-Upstream`, which has room for a few dozen shards.
        Header = "header",
        Body = "body",
        None = "none",
    }
}

impl Http {
    pub fn expects(&self, status: u16) -> bool {
        if self.expect.is_empty() { (200..300).contains(&status) } else { self.expect.contains(&status.into()) }
    }

    pub fn method(&self) -> String {
        let has_body =
            self.body.as_ref().is_some_and(|body| !body.is_empty()) || self.upstream == Some(UpstreamIn::Body);
        let default = if has_body { "POST" } else { "GET" };
        self.method.as_deref().unwrap_or(default).to_uppercase()
    }
}

/// Further attempts of a stage that failed or timed out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    /// It is required, except for a service, which restarts without end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub times: Option<u32>,
    /// The wait before the first retry. It doubles each time. Default: 10s, or 1s for a service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backoff: Option<Span>,
    /// The longest wait before a retry. Default: 1d, or 1m for a service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_backoff: Option<Span>,
}

impl Retry {
    /// The wait before the next attempt, or `None` when `spent` retries are all there are.
    pub fn wait(self, spent: u32) -> Option<Millis> {
        (Some(spent) < self.times).then(|| self.doubled(spent, 10 * SECOND, DAY))
    }

    /// The wait before a service starts again, after `spent` restarts in a row.
    pub fn wait_to_restart(self, spent: u32) -> Millis {
        // With no wait at all, a service that cannot start would flood the store.
        self.doubled(spent, SECOND, MINUTE).max(SECOND / 10)
    }

    /// `first` and `longest` are the defaults.
    fn doubled(self, times: u32, first: Millis, longest: Millis) -> Millis {
        let first = self.backoff.map_or(first, |backoff| backoff.0);
        let longest = self.max_backoff.map_or(longest.max(first), |longest| longest.0);
        first.saturating_mul(1 << times.min(40)).min(longest)
    }
}

/// Commands that run when an attempt is ended from outside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Hooks {
    /// Runs while the attempt is still alive.
    #[serde(skip_serializing_if = "is_default")]
    pub before_force_stop: Option<Command>,
    /// Runs once every process of the attempt is gone.
    #[serde(skip_serializing_if = "is_default")]
    pub post_force_stop: Option<Command>,
}

#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    Command(&'a Command),
    Handler(&'a Handler),
    Http(&'a Http),
}

/// The settings in force for one stage.
#[derive(Clone, Copy, Debug)]
pub struct Task<'a> {
    pub job: &'a JobSpec,
    stage: Option<&'a Stage>,
    pub is_listing: bool,
}

impl JobSpec {
    pub fn stage_count(&self) -> u32 {
        self.stages.len().max(1) as u32
    }

    pub fn tasks(&self) -> impl Iterator<Item = Task<'_>> {
        self.stage_numbers().map(|stage| self.task(stage))
    }

    pub fn handlers(&self) -> impl Iterator<Item = &Handler> {
        self.tasks().filter_map(Task::handler)
    }

    pub fn shares_a_worker(&self) -> bool {
        self.handlers().any(|handler| handler.isolation(self) == Isolation::Shared)
    }

    /// Returns the number of each stage, and of the listing if the job has one.
    pub fn stage_numbers(&self) -> impl Iterator<Item = u32> + use<> {
        (0..self.stage_count()).chain(self.listing().map(|_| LISTING_STAGE))
    }

    pub fn task(&self, stage: u32) -> Task<'_> {
        let is_listing = stage == LISTING_STAGE;
        Task { job: self, stage: if is_listing { self.listing() } else { self.stages.get(stage as usize) }, is_listing }
    }
}

impl<'a> Task<'a> {
    pub fn stage_name(self) -> Option<&'a Name> {
        self.stage.map(|stage| &stage.name)
    }

    /// A checked job has exactly one.
    pub fn actions(self) -> impl Iterator<Item = Action<'a>> {
        let command = self.stage.map_or(&self.job.command, |stage| &stage.command);
        command
            .iter()
            .map(Action::Command)
            .chain(self.handler().map(Action::Handler))
            .chain(self.http().map(Action::Http))
    }

    pub fn http(self) -> Option<&'a Http> {
        self.stage.map_or(&self.job.http, |stage| &stage.http).as_ref()
    }

    pub fn handler(self) -> Option<&'a Handler> {
        self.stage.map_or(&self.job.handler, |stage| &stage.handler).as_ref()
    }

    /// The job's hooks clean up after a shard, so a listing has none.
    pub fn hooks(self) -> Option<&'a Hooks> {
        Some(&self.job.hooks).filter(|hooks| !self.is_listing && **hooks != Hooks::default())
    }

    /// Only a handler's worker knows whether it has one.
    pub fn may_have_post_hook(self) -> bool {
        self.hooks().is_some_and(|hooks| hooks.post_force_stop.is_some()) || self.handler().is_some()
    }

    /// Later entries replace earlier ones.
    pub fn env(self) -> impl Iterator<Item = (&'a String, &'a EnvValue)> {
        self.job.env.iter().chain(self.stage.into_iter().flat_map(|stage| &stage.env))
    }

    pub fn workdir(self) -> Option<&'a str> {
        self.stage.and_then(|stage| stage.workdir.as_deref()).or(self.job.workdir.as_deref())
    }

    pub fn stdin(self) -> Option<&'a str> {
        self.stage.and_then(|stage| stage.stdin.as_deref()).or(self.job.stdin.as_deref()).filter(|_| !self.is_listing)
    }

    pub fn pool(self) -> Option<&'a Name> {
        self.stage.and_then(|stage| stage.pool.as_ref()).or(self.job.pool.as_ref()).filter(|_| !self.is_listing)
    }

    pub fn memory(self) -> Option<Size> {
        self.stage.and_then(|stage| stage.memory).or(self.job.memory)
    }

    pub fn timeout(self) -> Option<Span> {
        self.stage.and_then(|stage| stage.timeout).or(self.job.timeout)
    }

    pub fn stall_timeout(self) -> Option<Span> {
        self.stage.and_then(|stage| stage.stall_timeout).or(self.job.stall_timeout)
    }

    pub fn retry(self) -> Option<Retry> {
        self.stage.and_then(|stage| stage.retry).or(self.job.retry)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_wait_for_a_retry_doubles_up_to_its_limit() {
        for (retry, seconds) in [
            (json!({"times": 4}), [10, 20, 40, 80]),
            (json!({"times": 4, "max_backoff": "30s"}), [10, 20, 30, 30]),
            (json!({"times": 4, "max_backoff": "2s"}), [2; 4]),
            (json!({"times": 4, "backoff": "12h"}), [43_200, 86_400, 86_400, 86_400]),
            (json!({"times": 4, "backoff": "12h", "max_backoff": "2d"}), [43_200, 86_400, 172_800, 172_800]),
        ] {
            let retry: Retry = serde_json::from_value(retry).unwrap();
            let waits: Vec<Millis> = (0..).map_while(|spent| retry.wait(spent)).collect();
            assert_eq!(waits, seconds.map(|seconds| seconds * SECOND));
        }
    }
}
