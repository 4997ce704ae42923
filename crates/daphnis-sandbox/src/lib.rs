//! What drills need, and tests reuse: ZooKeeper servers, faulty links and fleets of the real binary, all on loopback, and
//! a witness whose account does not depend on Daphnis. Each ends its own processes when it is dropped.

mod address;
mod ensemble;
mod fleet;
mod link;
pub mod process;
mod wait;
pub mod witness;

pub use address::free_address;
pub use daphnis_clock::wall as now;
pub use ensemble::Ensemble;
pub use fleet::{Fleet, Output};
pub use link::{Link, LinkState};
pub use wait::{PATIENCE, wait_for, wait_within};
