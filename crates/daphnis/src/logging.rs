//! Daphnis's own log. It goes to standard error through a queue, so that a reader who has stopped reading delays
//! neither a lease nor a job.

use std::io::IsTerminal;

use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

use crate::cli::LogFormat;

/// Lines past this many unwritten ones are left out.
const BACKLOG: usize = 4096;

/// Dropping the guard waits, for at most a second, until the last lines are written.
pub fn start(format: LogFormat) -> WorkerGuard {
    let level = std::env::var("DAPHNIS_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(LevelFilter::INFO);
    // The ZooKeeper client logs every try at a connection, and Daphnis says once what that means.
    let others = if level > LevelFilter::INFO { LevelFilter::INFO } else { LevelFilter::OFF };
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(BACKLOG).finish(std::io::stderr());
    let layer = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    let layer = match format {
        LogFormat::Text => layer.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    let levels = Targets::new().with_target("daphnis", level).with_default(others);
    tracing_subscriber::registry().with(layer).with(levels).init();
    guard
}
