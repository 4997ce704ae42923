//! Every decision that Daphnis makes, as synchronous code that takes time as an argument and returns data.
//!
//! - [`executor::StateMachine`] is a whole executor without its I/O. It calls [`shard::step`] for each shard.
//! - [`plan`] decides what a server does for each command, and what `why` answers.
//! - [`chain`] decides when a job that comes `after` others runs.
//! - [`alerts`] decides when trouble is worth a message.
//!
//! This crate builds no text for users. Reasons are enums, which are put into words where they are shown.

pub mod alerts;
pub mod backlog;
pub mod chain;
pub mod clock;
pub mod deadline;
pub mod drill;
pub mod edit;
pub mod eligibility;
pub mod evidence;
pub mod executor;
pub mod fixed_delay;
pub mod health;
mod job;
pub mod lease;
pub mod loader;
pub mod placement;
pub mod plan;
pub mod reconcile;
pub mod recovery;
mod refusal;
pub mod service;
pub mod shard;
pub mod snapshot;
mod takeover;

pub use job::{Job, Origin, Times};
pub use refusal::Refusal;
