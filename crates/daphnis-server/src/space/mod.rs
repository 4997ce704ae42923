//! What can be asked of one namespace. The HTTP API is a thin layer over this.

mod apply;
mod fleet;
mod jobs;
mod journal;
mod orders;
mod replay;
mod report;
mod why;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Instant,
};

pub use apply::check_alone;
use daphnis_engine::{Job, clock::ClockGuard};
use daphnis_model::{name::Name, time::Millis};
use daphnis_store::Namespace;

use crate::{
    error::{Error, Result},
    history::History,
};

const EDIT_LOCKS: usize = 1024;

pub struct Space {
    store: Namespace,
    history: History,
    /// Jobs as last read. Only their definitions are reused, as a revision never changes.
    known: Mutex<HashMap<Name, Job>>,
    /// Held while the graph of jobs is checked and changed.
    graph: tokio::sync::Mutex<()>,
    /// By a hash of the job's name. They only spare retries: the control node's version is the real lock.
    edits: Vec<tokio::sync::Mutex<()>>,
    journal: journal::Mover,
    clock: ClockGuard,
    opened: Instant,
}

impl Space {
    /// `store_time` is what the store's clock has just read.
    pub fn start(store: Namespace, history: History, store_time: Millis) -> Arc<Self> {
        let mut clock = ClockGuard::default();
        clock.observe(store_time, 0, 0);
        Arc::new(Self {
            clock,
            opened: Instant::now(),
            journal: journal::Mover::start(store.clone(), history.clone()),
            store,
            history,
            known: Mutex::default(),
            graph: tokio::sync::Mutex::default(),
            edits: std::iter::repeat_with(tokio::sync::Mutex::default).take(EDIT_LOCKS).collect(),
        })
    }

    fn name(&self) -> &Name {
        &self.store.name
    }

    /// Waits, though not for long, until history has all that the journal held.
    pub async fn catch_up(&self) {
        self.journal.catch_up().await;
    }

    /// For decisions that would repeat finished work if history were behind.
    async fn require_history(&self) -> Result<()> {
        let behind = || Error::unavailable("history is still catching up with the journal; try again shortly");
        self.journal.catch_up().await.then_some(()).ok_or_else(behind)
    }

    /// The time of an order. A clock that is far ahead would put it off, or stop fires that are yet to come.
    fn now(&self) -> Millis {
        self.clock.trusted(crate::now(), self.opened.elapsed().as_millis() as Millis)
    }
}
