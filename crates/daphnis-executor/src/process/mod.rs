//! Whole process trees, with or without root and cgroups.
//!
//! Each tree runs under a *keeper*: a small subreaper, so every descendant stays below it whatever it does with
//! sessions or its environment. Keepers are reused, and forked from a *nursery* that is small enough to fork.

pub mod cgroup;
mod death_signal;
mod keeper;
mod launch;
mod nursery;
mod pool;
pub mod tree;
mod wire;

pub use nursery::{MARK_VARIABLE, NURSERY_COMMAND, Nursery, run_nursery};
pub use pool::{Keepers, Output, Terms};
pub use wire::{Account, Spawn};
