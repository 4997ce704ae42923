//! Every decision that Daphnis makes, as synchronous code that takes time as an argument and returns effects as data.
//!
//! [`executor::StateMachine`] is a whole executor, less its I/O. [`edit::Edit`] is what a server may do to a job.

pub mod clock;
pub mod downstream;
pub mod edit;
pub mod eligibility;
pub mod executor;
mod job;
pub mod lease;
pub mod placement;
pub mod reconcile;
pub mod recovery;
pub mod shard;

pub use job::{Job, Origin};
