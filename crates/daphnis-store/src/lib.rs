//! Where a fleet keeps its definitions and live state: one narrow trait, on ZooKeeper or embedded.
//!
//! [`Store`] is a session that speaks in paths. [`Namespace`] puts typed keys and group commit on top of one.

mod batch;
mod departure;
mod embedded;
mod namespace;
mod secret;
mod zookeeper;

use std::time::Duration;

use async_trait::async_trait;
use daphnis_model::{
    name::Uid,
    time::{Millis, Monotonic, WallTime},
    txn::{Found, Op},
};
pub use embedded::Embedded;
pub use namespace::Namespace;
pub use secret::{Secret, random_token};
pub use zookeeper::{ScratchRoot, Tls, Transport, ZooKeeperOptions};

/// One session. Paths are relative to Daphnis's own root, which is the empty path.
#[async_trait]
pub trait Store: Send + Sync {
    /// Sees every write of this session that has returned, also one whose outcome was unknown.
    async fn read(&self, reads: &[Read]) -> Result<Vec<Found<String>>, Error>;

    /// Applies all of `ops`, in order and durably, or none.
    async fn write(&self, ops: &[Op<String>]) -> Result<Written, WriteError>;

    /// Calls `changed` with each path that is created, written or deleted. It is also called with `path` itself once
    /// the watch is set, whenever changes may have been missed and, unless `recursive`, when a child comes or goes.
    fn watch(&self, path: String, recursive: bool, changed: Box<dyn Fn(&str) + Send + Sync>) -> Watch;

    /// Refuses a namespace, by its path, that others than the cluster could write to.
    async fn verify(&self, _namespace: &str) -> Result<(), Error> {
        Ok(())
    }

    /// As granted, which may differ from what was asked for.
    fn session_timeout(&self) -> Duration;

    /// A monotonic time from before the present connection was made. The session lasts for its timeout from then.
    fn connected_at(&self) -> Option<Monotonic> {
        None
    }

    /// Returns once the session can no longer be used. Its ephemeral nodes may outlive that.
    async fn ended(&self);

    /// Ends the session, and so removes its ephemeral nodes if the store can be reached.
    async fn close(&self);
}

/// Opens sessions.
#[async_trait]
pub trait Connector: Send + Sync {
    async fn connect(&self) -> Result<std::sync::Arc<dyn Store>, Error>;
}

#[derive(Clone, Debug)]
pub enum Read {
    Data(String),
    Children(String),
}

#[derive(Debug, Default)]
pub struct Written {
    /// The store's clock, if something was set.
    pub time: Option<WallTime>,
}

/// Watches until it is dropped.
pub struct Watch(tokio::task::AbortHandle);

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// Worth trying again.
    #[error("{0}")]
    Unavailable(String),
    #[error("the session with the store has ended")]
    Ended,
    /// Somebody has to change something first.
    #[error("{0}")]
    Unusable(String),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum WriteError {
    /// The operation at this index found its node otherwise than it expected.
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

/// What an operation takes of a ZooKeeper request, with room for its root and access list.
fn op_bytes(op: &Op<String>) -> usize {
    op.node().len() + op.data().len() + if matches!(op, Op::Create(..)) { 256 } else { 64 }
}

/// ZooKeeper drops the connection on a request that is too large, so it is never sent.
fn check_size(ops: &[Op<String>]) -> Result<(), WriteError> {
    match ops.iter().map(op_bytes).sum::<usize>() {
        bytes if bytes > daphnis_model::limits::WRITE_BYTES => {
            Err(WriteError::Refused(format!("a write of {} KiB is over the limit of 900 KiB", bytes / 1024)))
        }
        _ => Ok(()),
    }
}
