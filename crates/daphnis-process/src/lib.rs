//! This crate runs and ends whole process trees, with or without root and cgroups.
//!
//! Each tree runs under a *keeper*: a small subreaper, so every descendant stays below it whatever it does with
//! sessions or its environment. Keepers are reused, and forked from a *fork server* that is small enough to fork.

mod body;
pub mod cgroup;
mod death_signal;
mod fork_server;
mod keeper;
mod launch;
mod meter;
mod pool;
mod script;
pub mod tree;
mod wire;

pub use body::{Body, Outcome, Remote, Signal};
pub use fork_server::{FORK_SERVER_COMMAND, ForkServer, MARK_VARIABLE, run_fork_server};
pub use pool::{Keepers, Output, Terms, TreeEvent};
pub use wire::{Account, Spawn};
