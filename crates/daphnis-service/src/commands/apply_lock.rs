//! Lets one command at a time, on all servers together, create, change or delete the jobs of a namespace.
//!
//! Each job is stored by its own write. Without this lock, one server could add a link to a job just after another had
//! found that nothing comes after it, or two servers could each store one half of a cycle.
//!
//! The lock is an ephemeral node, and the writes that it guards use the same session. So when a frozen server loses the
//! lock with its session, its writes fail too.

use std::time::Duration;

use daphnis_model::{
    encode,
    layout::NodeKey,
    name::Uid,
    txn::{Life, Op, Rejection},
};
use daphnis_store::{Namespace, new_uid};
use tokio::sync::OwnedMutexGuard;

use crate::{
    error::{Error, Result},
    namespace::service::NamespaceService,
};

const POLL: Duration = Duration::from_millis(20);

/// Releases the lock when it is dropped.
pub struct ApplyLock {
    store: Namespace,
    holder: Uid,
    turn: Option<OwnedMutexGuard<()>>,
}

impl NamespaceService {
    pub(super) async fn lock_definitions(&self) -> Result<ApplyLock> {
        let turn = Some(self.apply_queue.clone().lock_owned().await);
        // The guard exists before the node does, because the caller may give up while the write is on its way.
        let lock = ApplyLock { store: self.store.clone(), holder: new_uid(), turn };
        loop {
            let create = Op::Create(NodeKey::ApplyLock, encode(&lock.holder), Life::Ephemeral);
            // This server's node is missing if the namespace has been deleted, and perhaps created again, meanwhile.
            match self.store.write_now(vec![Op::Check(self.server.0.clone(), None), create]).await {
                Ok(_) => return Ok(lock),
                Err(Rejection::Conflict(NodeKey::ApplyLock) | Rejection::Unknown(_)) => {}
                Err(Rejection::Conflict(_)) => {
                    return Err(Error::unavailable("the namespace has just been deleted; try again"));
                }
                Err(Rejection::Refused(reason)) => return Err(Error::conflict(reason)),
            }
            // A write whose reply was lost may have taken the lock.
            loop {
                match holder(&self.store).await? {
                    Some(holder) if holder == lock.holder => return Ok(lock),
                    Some(_) => tokio::time::sleep(POLL).await,
                    None => break,
                }
            }
        }
    }
}

async fn holder(store: &Namespace) -> Result<Option<Uid>> {
    Ok(store.get(NodeKey::ApplyLock).await?.map(|(holder, _)| holder))
}

impl Drop for ApplyLock {
    fn drop(&mut self) {
        let (store, own, turn) = (self.store.clone(), self.holder, self.turn.take());
        tokio::spawn(async move {
            // A read fails only once the session has ended, and that removes the node.
            while holder(&store).await.is_ok_and(|holder| holder == Some(own))
                && store.write_now(vec![Op::Delete(NodeKey::ApplyLock, None)]).await.is_err()
            {
                tokio::time::sleep(POLL).await;
            }
            drop(turn);
        });
    }
}
