//! Write Daphnis handlers in Rust: functions in a resident program, which an executor starts and calls.
//!
//! ```no_run
//! use daphnis_worker::{Context, Handler, Worker};
//!
//! fn report(context: Context) -> String {
//!     format!("reported on {}", context.shard_param)
//! }
//!
//! fn main() -> std::io::Result<()> {
//!     let release = |context: Context| context.log("released the lock");
//!     Worker::new().handler("report", Handler::blocking(report).post_force_stop(release)).serve()
//! }
//! ```

mod chain;
mod context;
mod handler;
pub mod testing;
mod wire;
mod worker;

pub use chain::{ContextError, UpstreamShard};
pub use context::{Cancelled, Context, Facts, Refused};
pub use handler::{Handler, IntoOutcome, Outcome};
pub use worker::Worker;
