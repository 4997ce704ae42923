//! Ends sessions and logins, also while the database is down. A sign-out then waits in the store, where every server
//! sees it, until the database has taken it.

use std::{collections::HashMap, time::Duration};

use daphnis_model::{
    time::WallTime,
    txn::{Life, Op},
};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{SESSION_LIFE, Service};

/// The nodes are children of the root, which every server watches. No namespace has such a name.
const PREFIX: &str = "~signed-out~";
const WAIT: Duration = Duration::from_secs(2);

struct SignOut {
    heard_at: WallTime,
    is_settled: bool,
}

/// Has the hashes of the sessions and logins that have ended. They stay until those would have expired, because this
/// server may have a copy of one for the time that the database is down.
#[derive(Default)]
pub struct SignOuts(Mutex<HashMap<String, SignOut>>);

impl SignOuts {
    pub fn has(&self, hash: &str) -> bool {
        self.0.lock().contains_key(hash)
    }

    fn add(&self, hash: &str) {
        self.0.lock().insert(hash.into(), SignOut { heard_at: daphnis_clock::wall(), is_settled: false });
    }

    /// Takes note of the sign-outs among the children of the store's root.
    pub fn hear(&self, children: &[String]) {
        children.iter().filter_map(|child| child.strip_prefix(PREFIX)).for_each(|hash| self.add(hash));
    }
}

impl Service {
    pub(crate) async fn end_sign_in(&self, hash: &str) {
        self.shared.sign_outs.add(hash);
        // The store is told even while the database is up, so that other servers stop trusting their copies.
        tokio::join!(self.tell_store(hash, true), self.tell_database(hash));
    }

    /// Finishes the sign-outs that the database has not taken yet.
    pub(crate) async fn keep_settling_sign_outs(&self) -> ! {
        loop {
            tokio::time::sleep(WAIT).await;
            let open: Vec<String> = {
                let (mut all, now) = (self.shared.sign_outs.0.lock(), daphnis_clock::wall());
                all.retain(|_, sign_out| now - sign_out.heard_at < SESSION_LIFE);
                all.iter().filter(|(_, sign_out)| !sign_out.is_settled).map(|(hash, _)| hash.clone()).collect()
            };
            for hash in open {
                let is_stored = self.tell_database(&hash).await;
                self.shared
                    .sign_outs
                    .0
                    .lock()
                    .entry(hash.clone())
                    .and_modify(|sign_out| sign_out.is_settled = is_stored);
                self.tell_store(&hash, !is_stored).await;
            }
        }
    }

    async fn tell_database(&self, hash: &str) -> bool {
        matches!(timeout(WAIT, self.shared.database.sign_out(hash)).await, Ok(Ok(())))
    }

    /// A failure is ignored. Another server may have done the same, and an open sign-out is told again.
    async fn tell_store(&self, hash: &str, is_open: bool) {
        let (path, Some(store)) = (format!("/{PREFIX}{hash}"), self.cluster.store()) else { return };
        let op = if is_open { Op::Create(path, Vec::new(), Life::Lasting) } else { Op::Delete(path, None) };
        _ = timeout(WAIT, store.write(&[op])).await;
    }
}
