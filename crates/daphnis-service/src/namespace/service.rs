//! A server holds this state for one namespace for as long as its session with the store lasts.
//!
//! This type checks no role, so it never leaves the crate. Callers reach it through `execute` or a `NamespaceHandle`.

use std::{collections::HashMap, sync::Arc};

use daphnis_database::Database;
use daphnis_engine::{
    clock::{ClockGuard, TRUSTED_LEAD},
    eligibility::Fleet,
    reconcile::Countdowns,
};
use daphnis_model::{
    access::NamespaceRow,
    encode,
    fleet::Server,
    layout::NodeKey,
    name::{Name, Uid},
    time::WallTime,
    txn::{Op, Rejection},
};
use daphnis_store::Namespace;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Instant;

use crate::{
    error::{Error, Result},
    namespace::{
        catalog::{Catalog, Jobs},
        hints::Hints,
        journal::JournalIngester,
    },
    shared::Shared,
};

const EDIT_LOCKS: usize = 1024;

pub(crate) struct NamespaceService {
    pub store: Namespace,
    pub generation: u32,
    /// These are the key and the content of this server's ephemeral node in the namespace.
    pub server: (NodeKey, Server),
    pub shared: Arc<Shared>,
    pub database: Database,
    pub catalog: Arc<Catalog>,
    pub journal: JournalIngester,
    pub hints: Arc<Hints>,
    /// This server's own commands queue here for the lock in the store.
    pub apply_queue: Arc<tokio::sync::Mutex<()>>,
    /// With this lock, a second rerun or backfill sees what the first has ordered, and is refused with the right reason.
    pub replay_lock: tokio::sync::Mutex<()>,
    /// A job's lock is chosen by a hash of the job's name. These locks only save retries, because the version of the
    /// control node is the real lock.
    pub edit_locks: Vec<tokio::sync::Mutex<()>>,
    /// This records, for each job, how long this server has waited for the attempts of vanished executors.
    pub countdowns: Mutex<HashMap<Uid, Countdowns>>,
    pub upgrade: Mutex<Upgrade>,
    /// By job and revision, nothing can become overdue before this time, because the last deadline was met.
    pub next_deadlines: Mutex<HashMap<(Uid, u32), WallTime>>,
    pub opened: Instant,
    clock: Mutex<ClockGuard>,
}

/// This type holds what this server knows about processes of an earlier release.
#[derive(Default)]
pub struct Upgrade {
    pub has_old_processes: bool,
    pub old_process_seen_at: Option<Instant>,
}

impl NamespaceService {
    /// `store_time` is a time that has just been read from the store's clock.
    pub fn new(
        store: Namespace,
        generation: u32,
        server: (NodeKey, Server),
        shared: Arc<Shared>,
        store_time: WallTime,
    ) -> Self {
        let hints = Arc::new(Hints::default());
        let catalog = Arc::new(Catalog::new(store.clone(), hints.clone()));
        shared.quota.count(&store.name, &catalog);
        Self {
            journal: JournalIngester::start(store.clone(), generation, &shared, catalog.clone(), hints.clone()),
            database: shared.database.clone(),
            apply_queue: Arc::default(),
            replay_lock: tokio::sync::Mutex::default(),
            edit_locks: std::iter::repeat_with(tokio::sync::Mutex::default).take(EDIT_LOCKS).collect(),
            countdowns: Mutex::default(),
            upgrade: Mutex::default(),
            next_deadlines: Mutex::default(),
            opened: Instant::now(),
            clock: Mutex::new(guard_at(store_time)),
            store,
            generation,
            server,
            shared,
            catalog,
            hints,
        }
    }

    pub fn name(&self) -> &Name {
        &self.store.name
    }

    /// Returns the cached jobs, and reads the store only after a change. Another server's change may take a moment to
    /// show.
    pub async fn recent_jobs(&self) -> Result<Arc<Jobs>> {
        self.catalog.recent_jobs().await
    }

    /// Returns the cached fleet, which is as recent as [`NamespaceService::recent_jobs`].
    pub async fn recent_fleet(&self) -> Result<Arc<Fleet>> {
        self.catalog.recent_fleet().await
    }

    /// Returns false if the write was in conflict or its reply was lost. The caller then reads again, and repeats it.
    pub async fn try_commit(&self, ops: Vec<Op>) -> Result<bool> {
        match self.store.commit(ops.into()).await {
            Ok(()) => Ok(true),
            Err(Rejection::Conflict(_) | Rejection::Unknown(_)) => Ok(false),
            Err(Rejection::Refused(reason)) => Err(Error::conflict(reason)),
        }
    }

    /// Changes one node. Making the change twice has to do no harm, because it is repeated if a reply is lost.
    pub async fn update<T: Serialize + DeserializeOwned + Default>(
        &self,
        key: NodeKey,
        change: impl Fn(&mut T),
    ) -> Result<()> {
        loop {
            let (mut value, version) = self.store.get::<T>(key.clone()).await?.unzip();
            change(value.get_or_insert_default());
            if self.try_commit(vec![Op::put(key.clone(), encode(&value), version)]).await? {
                return Ok(());
            }
        }
    }

    pub async fn row(&self) -> Result<NamespaceRow> {
        let (jobs, executors) =
            (self.recent_jobs().await?.len() as u32, self.recent_fleet().await?.members.len() as u32);
        Ok(NamespaceRow { name: self.name().clone(), jobs, executors, generation: self.generation, created: false })
    }

    pub async fn fleet(&self) -> Result<Fleet> {
        self.catalog.fleet().await
    }

    /// Waits, though not for long, until history has all that the journal held.
    pub async fn catch_up(&self) {
        self.journal.catch_up().await;
    }

    /// Fails if history is behind, because a decision that is based on incomplete history could repeat finished work.
    pub async fn require_history(&self) -> Result<()> {
        let behind = || Error::unavailable("history is still catching up with the journal; try again shortly");
        self.journal.catch_up().await.then_some(()).ok_or_else(behind)
    }

    /// Returns the time of an order. A clock that is far ahead would delay it, or stop fires that are yet to come.
    ///
    /// It may be the store's clock that has moved since it was last read, as when the host of both was suspended or had
    /// its time set. So the store's clock is read again before this server's own is distrusted.
    pub async fn now(&self) -> Result<WallTime> {
        if self.clock.lock().skew(daphnis_clock::wall(), daphnis_clock::monotonic()) > TRUSTED_LEAD {
            let (key, server) = &self.server;
            let written = self.store.write_now(vec![Op::Set(key.clone(), encode(server), None)]).await;
            let written = written.map_err(|rejection| Error::unavailable(rejection.to_string()))?;
            *self.clock.lock() = guard_at(written.time.unwrap_or_else(daphnis_clock::wall));
        }
        Ok(self.clock.lock().trusted(daphnis_clock::wall(), daphnis_clock::monotonic()))
    }
}

fn guard_at(store_time: WallTime) -> ClockGuard {
    let (mut guard, now) = (ClockGuard::default(), daphnis_clock::monotonic());
    guard.observe(store_time, now, now);
    guard
}
