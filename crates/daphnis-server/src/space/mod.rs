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
};

pub use apply::check_alone;
use daphnis_engine::Job;
use daphnis_model::name::Name;
use daphnis_store::Namespace;

use crate::history::History;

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
}

impl Space {
    pub fn start(store: Namespace, history: History) -> Arc<Self> {
        Arc::new(Self {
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
}
