//! Hints are what the journal and the watches have shown since the alert evaluator last ran.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_database::Activity;
use daphnis_model::{
    journal::{Event, Transition},
    name::Name,
    run::State,
    time::{MINUTE, WallTime},
};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

#[derive(Default)]
pub struct Hints {
    pub wake: Notify,
    seen: Mutex<Seen>,
}

#[derive(Default)]
pub struct Seen {
    pub succeeded: BTreeSet<Name>,
    pub activity: BTreeMap<WallTime, Activity>,
}

impl Hints {
    pub fn lock(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock()
    }
}

impl Seen {
    pub fn add(&mut self, event: &Event, transition: &Transition) {
        self.activity.entry(event.at.floor(MINUTE)).or_default().add(transition);
        if transition.state == State::Succeeded && !self.succeeded.contains(event.subject.name()) {
            self.succeeded.insert(event.subject.name().clone());
        }
    }
}
