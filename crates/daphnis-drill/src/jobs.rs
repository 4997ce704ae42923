//! The jobs that every scenario runs.

pub const SHARDS: u32 = 6;
/// Fires every second, and is set up so that every fire has to run.
pub const TICK: &str = "tick";
/// Runs until it is stopped, so that every fault finds it at work.
pub const LONG: &str = "long";
/// Runs until this file is there, so that it can finish in the middle of a fault.
pub const BATCH: &str = "batch";
pub const BATCH_RELEASE: &str = "batch-may-end";
/// The batch job has this many seats, in the scenario that gives it a pool.
pub const SEATS: usize = 2;
