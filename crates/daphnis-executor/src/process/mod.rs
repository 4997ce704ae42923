//! Whole process trees, without root or cgroups.
//!
//! Each tree runs under a *keeper*: a small subreaper, so every descendant stays below it whatever it does with
//! sessions or its environment. Keepers are reused, and forked from a *nursery* that is small enough to fork.

mod keeper;
mod nursery;
mod pool;
pub mod tree;
mod wire;

pub use nursery::{NURSERY_COMMAND, Nursery, run_nursery};
pub use pool::{Keepers, Output};
pub use wire::{Account, Spawn};
