//! The store holds a fleet's definitions and live state. It is one small trait, implemented on ZooKeeper and embedded.
//!
//! [`Store`] is a session that addresses nodes by path. [`Namespace`] adds typed keys and group commit to a session.

mod batch;
mod departure;
mod embedded;
mod generation;
mod jobs;
mod namespace;
mod progress;
mod reads;
mod secret;
mod zookeeper;

use std::time::Duration;

use async_trait::async_trait;
use daphnis_model::{
    name::Uid,
    time::{Monotonic, WallTime},
    txn::{Found, Op},
};
pub use embedded::Embedded;
pub use generation::{FIRST_GENERATION, generation, raise_generation};
pub use namespace::Namespace;
pub use progress::Sighting;
pub use secret::{Secret, random_token};
pub use zookeeper::{ScratchRoot, Tls, Transport, ZooKeeperOptions};

/// A `Store` is one session. Paths are relative to Daphnis's own root, which is the empty path.
#[async_trait]
pub trait Store: Send + Sync {
    /// A read sees every write of this session that has returned, including a write whose outcome was unknown.
    async fn read(&self, reads: &[Read]) -> Result<Vec<Found<String>>, Error>;

    /// Applies all of `ops`, in order and durably, or applies none of them.
    async fn write(&self, ops: &[Op<String>]) -> Result<Written, WriteError>;

    /// Calls `changed` with each path that is created, written or deleted. It is also called with `path` itself once
    /// the watch is set, whenever changes may have been missed and, unless `recursive`, when a child comes or goes.
    fn watch(&self, path: String, recursive: bool, changed: Box<dyn Fn(&str) + Send + Sync>) -> Watch;

    /// Refuses the namespace at this path if anybody outside the cluster could write to it.
    async fn verify(&self, _namespace: &str) -> Result<(), Error> {
        Ok(())
    }

    /// Reads the counter at `path`. With `is_certain`, the answer has every write of every session. A session ends
    /// rather than go on with a store in which a counter that it has read is lower.
    async fn read_progress(&self, path: &str, _is_certain: bool) -> Result<Sighting, Error> {
        Ok(match self.read(&[Read::Data(path.into())]).await?.pop() {
            Some(Found::Data(data, version)) => {
                Sighting { progress: daphnis_model::decode(&data).unwrap_or_default(), version, ..Sighting::default() }
            }
            _ => Sighting::default(),
        })
    }

    /// Returns the timeout that the store granted, which may differ from the timeout that was requested.
    fn session_timeout(&self) -> Duration;

    /// Returns a time from before the present connection was made. The session lasts for its timeout from that time.
    fn connected_at(&self) -> Option<Monotonic> {
        None
    }

    /// Returns once the session can no longer be used. Its ephemeral nodes may still exist for a while.
    async fn ended(&self);

    /// Ends the session, and so removes its ephemeral nodes if the store can be reached.
    async fn close(&self);
}

/// Opens sessions.
#[async_trait]
pub trait Connector: Send + Sync {
    async fn connect(&self) -> Result<std::sync::Arc<dyn Store>, Error>;

    /// For a drill: nothing is sent or received for this long, as in a network partition.
    fn cut_off(&self, _length: Duration) {}
}

#[derive(Clone, Debug)]
pub enum Read {
    Data(String),
    Children(String),
}

#[derive(Debug, Default)]
pub struct Written {
    /// This is the time on the store's clock, if the write set a node.
    pub time: Option<WallTime>,
}

/// The watch stays active until this value is dropped.
pub struct Watch(tokio::task::AbortHandle);

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The failure may be temporary, so the caller can try again.
    #[error("{0}")]
    Unavailable(String),
    #[error("the session with the store has ended")]
    Ended,
    /// Trying again will not help until somebody changes something.
    #[error("{0}")]
    Unusable(String),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum WriteError {
    /// The node of the operation at this index was not in the expected state.
    #[error("operation {0} of a write was in conflict")]
    Conflict(usize),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unknown(String),
}

pub fn new_uid() -> Uid {
    Uid(uuid::Uuid::new_v4().as_u128())
}

/// Estimates the size of an operation in a ZooKeeper request, with room for the root path and the access list.
fn op_bytes(op: &Op<String>) -> usize {
    op.node().len() + op.data().len() + if matches!(op, Op::Create(..)) { 256 } else { 64 }
}

/// Refuses a write that is too large before it is sent, because ZooKeeper would drop the connection.
fn check_size(ops: &[Op<String>]) -> Result<(), WriteError> {
    match ops.iter().map(op_bytes).sum::<usize>() {
        bytes if bytes > daphnis_model::limits::WRITE_BYTES => {
            Err(WriteError::Refused(format!("a write of {} KiB is over the limit of 900 KiB", bytes / 1024)))
        }
        _ => Ok(()),
    }
}
