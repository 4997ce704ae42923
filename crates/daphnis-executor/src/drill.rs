//! Brings the fault of a live drill about in this executor. Each fault ends with no help from outside the host.

use std::time::Duration;

use daphnis_model::{
    drill::{Fault, LiveScenario},
    time::Span,
};
use nix::sys::signal::{SIGKILL, SIGSTOP, raise};

use crate::{join::Joiner, supervisor::Report};

/// The log is written by another thread, which gets this long to say what is about to happen.
const LOG_TIME: Duration = Duration::from_millis(20);

pub fn inject(Fault { scenario, length, .. }: &Fault, joiner: Joiner<'_>) {
    tracing::warn!("a live drill has ordered the fault `{scenario}`");
    let signal = match scenario {
        LiveScenario::ExecutorCrash => SIGKILL,
        LiveScenario::Freeze => SIGSTOP,
        LiveScenario::HostLoss | LiveScenario::LeaderLoss => return joiner.supervisor.send(Report::LoseHost(*length)),
        LiveScenario::Partition => return joiner.options.connector.cut_off(Span(*length).duration()),
        // A restart is an ordinary order.
        LiveScenario::RollingRestart => return,
    };
    tokio::spawn(async move {
        tokio::time::sleep(LOG_TIME).await;
        raise(signal)
    });
}
