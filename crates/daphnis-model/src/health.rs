//! How a job is doing. `daphnis_engine::health` decides that.

use crate::run::RunId;

words! {
    /// A job with several kinds of trouble has the one that comes first here.
    Health {
        /// A run has failed, timed out or been lost, and no later run has succeeded. Or a service keeps crashing.
        Failed = "failed",
        /// A shard is slow, or cannot be killed.
        Hung = "hung",
        Overdue = "overdue",
        Missed = "missed",
        /// No executor is eligible, or none of them can start the job.
        Unplaced = "unplaced",
        Healthy = "healthy",
    }
}

/// The failed runs of a job that have not been rerun, backfilled or acknowledged.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unrepaired {
    pub count: u64,
    /// These are the newest few of them.
    pub newest: Vec<RunId>,
}
