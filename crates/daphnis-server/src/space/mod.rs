//! What can be asked of one namespace. Who may ask it, and the record of who did, are the service's business.

mod alert_evaluator;
mod apply;
mod catalog;
mod channels;
mod death;
mod fleet;
mod inspect;
mod jobs;
mod journal;
mod levels;
mod orders;
mod quota;
mod replay;
mod report;
mod restore;
mod why;

use std::{sync::Arc, time::Instant};

pub use apply::check_alone;
use catalog::Catalog;
pub use catalog::Jobs;
use daphnis_engine::{clock::ClockGuard, eligibility::Fleet};
use daphnis_model::{
    name::Name,
    time::{Millis, WallTime},
};
use daphnis_store::Namespace;
pub use quota::Quota;
use tokio::task::JoinSet;

use crate::{
    Common,
    error::{Error, Result},
    history::History,
};

const EDIT_LOCKS: usize = 1024;

pub struct NamespaceService {
    store: Namespace,
    common: Arc<Common>,
    history: History,
    catalog: Arc<Catalog>,
    /// Held while the graph of jobs is checked and changed.
    graph: tokio::sync::Mutex<()>,
    /// By a hash of the job's name. They only spare retries: the control node's version is the real lock.
    edits: Vec<tokio::sync::Mutex<()>>,
    journal: journal::JournalIngester,
    hints: Arc<alert_evaluator::Hints>,
    clock: ClockGuard,
    opened: Instant,
    old_processes: std::sync::Mutex<levels::OldProcesses>,
    _background: JoinSet<()>,
}

impl NamespaceService {
    /// `store_time` is what the store's clock has just read.
    pub fn start(store: Namespace, common: Arc<Common>, store_time: WallTime) -> Arc<Self> {
        let mut clock = ClockGuard::default();
        clock.observe(store_time, daphnis_clock::monotonic(), daphnis_clock::monotonic());
        let hints = Arc::new(alert_evaluator::Hints::default());
        let catalog = Arc::new(Catalog::new(store.clone(), hints.clone()));
        common.quota.count(&store.name, &catalog);
        let (started, start) = tokio::sync::oneshot::channel();
        let space = Arc::new(Self {
            clock,
            opened: Instant::now(),
            old_processes: std::sync::Mutex::default(),
            journal: journal::JournalIngester::start(store.clone(), &common, catalog.clone(), hints.clone()),
            _background: JoinSet::from_iter([alert_evaluator::run(start, hints.clone())]),
            store,
            history: common.history.clone(),
            common,
            catalog,
            hints,
            graph: tokio::sync::Mutex::default(),
            edits: std::iter::repeat_with(tokio::sync::Mutex::default).take(EDIT_LOCKS).collect(),
        });
        _ = started.send(Arc::downgrade(&space));
        space
    }

    pub fn name(&self) -> &Name {
        &self.store.name
    }

    pub fn store(&self) -> &Namespace {
        &self.store
    }

    /// Costs no read unless something has changed. Another server's change may take a moment to show.
    pub async fn recent_jobs(&self) -> Result<Arc<Jobs>> {
        self.catalog.recent_jobs().await
    }

    /// As [`NamespaceService::recent_jobs`].
    pub async fn recent_fleet(&self) -> Result<Arc<Fleet>> {
        self.catalog.recent_fleet().await
    }

    /// Waits, though not for long, until history has all that the journal held.
    pub async fn catch_up(&self) {
        self.journal.catch_up().await;
    }

    pub fn is_stuck(&self) -> bool {
        self.journal.is_stuck()
    }

    /// For decisions that would repeat finished work if history were behind.
    async fn require_history(&self) -> Result<()> {
        let behind = || Error::unavailable("history is still catching up with the journal; try again shortly");
        self.journal.catch_up().await.then_some(()).ok_or_else(behind)
    }

    /// The time of an order. A clock that is far ahead would put it off, or stop fires that are yet to come.
    fn now(&self) -> WallTime {
        self.clock.trusted(crate::now(), daphnis_clock::monotonic())
    }
}
