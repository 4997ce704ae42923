//! What a server does for each command, decided from what it has read.
//!
//! A caller reads, plans, and then stores the [`Edit`](crate::edit::Edit). If that write is in conflict, it reads the
//! job again and repeats the last step, so each function that takes an edit checks again what could have changed.

pub mod apply;
pub mod backfill;
pub mod calendars;
pub mod chain;
pub mod past;
pub mod pools;
mod prepare;
pub mod rerun;
pub mod shapes;
pub mod shard_names;
pub mod stop;
pub mod trigger;
pub mod why;
mod why_chain;
mod why_limits;

pub use past::{LastAttempt, PastRun, PastShard, Revision};
