//! Why a shard or an attempt is in its state. These are data; [`crate::english`] and the console put them into words.

use serde::{Deserialize, Serialize};

use crate::{
    chain::Awaited,
    name::Name,
    run::{RunId, State},
    size::Size,
    time::{Span, WallTime},
};

/// An attempt that has succeeded has this message if part of its work may not be done.
pub const BACKGROUND_KILLED: &str = "processes that it left in the background were killed before they had ended";
/// In the message about a worker's death, this comes before the end of the worker's output.
pub const LAST_OUTPUT: &str = "; its last output: ";

/// A reason, and what Daphnis did about it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Cause {
    #[serde(flatten)]
    pub reason: Reason,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub then: Vec<Consequence>,
}

/// The name of each variant, in snake case, is the `cause_code` of the API. Never rename one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "code", rename_all = "snake_case")]
pub enum Reason {
    /// The words of a job, a worker or the operating system, or a cause that version 0.1.0 stored.
    Message {
        text: String,
    },
    ExitStatus {
        status: i32,
    },
    KilledBySignal {
        signal: String,
    },
    CannotStart {
        problem: String,
    },

    LeaseLost,
    ExecutorVanished {
        executor: Name,
    },
    ExecutorShutDown,
    /// The only executor that may run this shard of an `each_executor` job is not in the fleet.
    ExecutorLeft {
        executor: Name,
    },

    ForceStopped,
    StoppedBeforeStart,
    /// The shard was force-stopped, and every executor that ran its `post_force_stop` vanished.
    HookLost,
    Replaced,
    TimedOut {
        timeout: Span,
    },
    Stalled {
        stall_timeout: Span,
    },

    Blackout,
    Paused,
    ShardBusy,
    TooManyWaiting,
    NoEligibleExecutor,
    /// The shard had an owner, but the owner did not start the fire before the next fire was due.
    ExecutorHeldUp,
    /// The shard was between two owners until the next fire was due.
    NoOwner,
    TooLate {
        max_lateness: Span,
        had_executor: bool,
    },

    WaitingForSlot,
    WaitingToRunHook,
    /// With no pool, the shard waits because of `max_parallel`.
    WaitingForSeat {
        pool: Option<Name>,
    },
    /// A listing waits until the job has no unfinished keys.
    WaitingForKeys,

    /// A listing has succeeded. `left_out` more keys were unfinished in other runs.
    Listed {
        keys: u32,
        left_out: u32,
    },
    /// The executor died after its listing had ended, and before the keys were stored.
    ListLost,
    ListTooLarge,
    ListNotText {
        line: u32,
    },
    KeyNotOneLine {
        line: u32,
    },
    KeyTooLong {
        line: u32,
    },
    TooManyKeys {
        new: u32,
        unfinished: u32,
    },
    KeyUnfinished,

    ServiceExited,
    ServiceMoved,
    ServiceReplaced,
    ServiceRunning,
    /// An edit does not start a shard that has been stopped.
    ServiceStopped,
    OutOfMemory {
        limit: Size,
    },

    UpstreamLate {
        jobs: Vec<Name>,
        within: Span,
    },
    /// `jobs` names the first few upstream jobs that are lacking, and `more` counts the others.
    WaitingForUpstream {
        jobs: Vec<Awaited>,
        more: u32,
    },
    UpstreamUnsuccessful {
        job: Name,
        at: WallTime,
        state: State,
    },
    JobDisabled,
    /// The job's `after` was edited while the run waited.
    AfterChanged,
    /// Another run of the same scheduled time does the work.
    Superseded {
        run: RunId,
    },
    OutputTooLarge,
    OutputNotText,
    UpstreamTooLarge {
        job: Name,
    },
    UpstreamTooLargeForHeader,
    /// The store no longer has the results of this upstream job.
    UpstreamUnavailable {
        job: Name,
    },
    TooManyOrders,
    OrdersTooLarge,
    NoShards,

    /// The journal and the executor's disk were both full, so the details were dropped.
    OnlyOutcomeKept,
    StoreLost,
    DatabaseWentBack,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Consequence {
    Retry {
        number: u32,
        after: Span,
    },
    /// `number` counts the restarts since the service was last stable.
    Restart {
        number: u32,
        after: Span,
    },
    TryingAnotherExecutor,
    FailoversSpent {
        max_failovers: u32,
    },
    HookNotRun,
    /// What the executor reported while it stopped the attempt, such as a hook that failed.
    Remark(Reason),
}

impl Cause {
    pub fn then(mut self, consequence: Consequence) -> Self {
        self.then.push(consequence);
        self
    }

    /// Returns the stable name of the reason, such as `exit_status`.
    pub fn code(&self) -> String {
        serde_json::json!(self.reason)["code"].as_str().unwrap_or_default().into()
    }

    fn from_plain_text(text: String) -> Self {
        Reason::Message { text }.into()
    }

    fn as_plain_text(&self) -> Option<&str> {
        match &self.reason {
            Reason::Message { text } if self.then.is_empty() => Some(text),
            _ => None,
        }
    }

    pub fn is_background_killed(&self) -> bool {
        matches!(&self.reason, Reason::Message { text } if text == BACKGROUND_KILLED)
    }
}

stored_as_text!(Cause);

impl From<Reason> for Cause {
    fn from(reason: Reason) -> Self {
        Self { reason, then: Vec::new() }
    }
}

impl From<String> for Reason {
    fn from(text: String) -> Self {
        Self::Message { text }
    }
}

impl From<&str> for Reason {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl Reason {
    /// Changes the free text of a reason that has some, for example to hide a secret in it.
    pub fn map_text(self, change: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Message { text } => Self::Message { text: change(text) },
            Self::CannotStart { problem } => Self::CannotStart { problem: change(problem) },
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cause_is_stored_as_text_and_comes_back_whole() {
        let retried =
            Cause::from(Reason::ExitStatus { status: 3 }).then(Consequence::Retry { number: 1, after: Span(10_000) });
        // A job can write a message that looks like a stored cause.
        let forged = Cause::from(Reason::from(retried.to_stored_text()));
        for (cause, code) in [(retried, "exit_status"), (forged, "message"), (Reason::Blackout.into(), "blackout")] {
            assert!(json!(cause).is_string());
            assert_eq!((serde_json::from_value(json!(cause)).ok(), cause.code()), (Some(cause), code.into()));
        }
    }

    #[test]
    fn a_sentence_of_the_first_release_and_an_unknown_code_are_kept_as_they_are() {
        for text in ["exit status 3", r#"{"code":"of_a_later_release"}"#] {
            let cause: Cause = serde_json::from_value(json!(text)).unwrap();
            assert_eq!(cause.to_string(), text);
        }
    }
}
