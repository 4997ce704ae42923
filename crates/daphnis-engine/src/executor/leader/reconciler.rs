//! The leader reconciles control nodes here. A job with nothing unfinished costs nothing.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    layout::NodeKey,
    name::Name,
    time::{Millis, Monotonic},
    txn::{Found, Version},
};

use crate::{
    Job,
    chain::{cycles, pace},
    clock::Now,
    edit::{Edit, Floor},
    eligibility::Fleet,
    executor::{
        agent::decode_record,
        catalog::Catalog,
        io::{Io, Writer},
        leader::LeaderContext,
    },
    reconcile,
    reconcile::Snapshot,
    shard,
    shard::Stored,
};

/// Nobody watches records, so a job with unfinished orders is checked after this long. The pause then doubles each
/// time.
const FIRST_PAUSE: Millis = 200;
/// The pause between two checks of a job grows no longer than this.
const LONGEST_PAUSE: Millis = 30_000;

#[derive(Default)]
pub(super) struct Reconciler {
    jobs: BTreeMap<Name, Reconciliation>,
    timers: BTreeSet<(Monotonic, Name)>,
    floor: Option<Floor>,
}

#[derive(Default)]
struct Reconciliation {
    due: Option<Monotonic>,
    wait: Millis,
    /// These records have been read since the control node was at this version.
    snapshot: Option<(Version, BTreeMap<u32, Stored>)>,
    is_writing: bool,
}

impl Reconciler {
    pub fn on_job(&mut self, name: &Name, job: Option<&Job>, now: Now) {
        let Some(job) = job else {
            if let Some(due) = self.jobs.remove(name).and_then(|pending| pending.due) {
                self.timers.remove(&(due, name.clone()));
            }
            return;
        };
        if let Some(pending) = self.jobs.get_mut(name) {
            (pending.snapshot, pending.wait) = (None, 0);
        }
        let is_pinned = job.spec.shard_count().is_none();
        if job.control.barrier().is_some() || job.control.deleted || is_pinned {
            self.schedule(name.clone(), now.monotonic);
        } else if reconcile::is_needed(job) || cycles::next_deadline(job).is_some() {
            self.schedule(name.clone(), now.monotonic + FIRST_PAUSE);
        }
    }

    /// Sets a time to look at the job, unless an earlier one is set.
    pub fn schedule(&mut self, name: Name, at: Monotonic) {
        let pending = self.jobs.entry(name.clone()).or_default();
        if pending.due.is_none_or(|due| at < due) {
            if let Some(later) = pending.due.replace(at) {
                self.timers.remove(&(later, name.clone()));
            }
            self.timers.insert((at, name));
        }
    }

    pub fn on_read(&mut self, key: &NodeKey, found: &Found, catalog: &Catalog, io: &mut Io) {
        match key {
            NodeKey::Floor => self.floor = io.decode(key, found).ok().flatten(),
            // If the record has been asked for again, this answer may be older than the snapshot, so it is ignored.
            NodeKey::Record(uid, record_index) if !io.is_reading(key) => {
                let Some(job) = catalog.name(*uid).and_then(|name| catalog.job(name)) else { return };
                let Some((_, records)) = self.jobs.get_mut(&job.name).and_then(|pending| pending.snapshot.as_mut())
                else {
                    return;
                };
                if let Ok(record) = decode_record(key, found, io)
                    && *record_index < job.control.extent
                {
                    records.insert(*record_index, record.unwrap_or_else(|| shard::unwritten(job)));
                    if records.len() == job.control.extent as usize {
                        self.schedule(job.name.clone(), Monotonic::MIN);
                    }
                }
            }
            _ => {}
        }
    }

    pub fn on_committed(&mut self, name: Name, resume_at: Monotonic, io: &mut Io) {
        if let Some(pending) = self.jobs.get_mut(&name) {
            pending.is_writing = false;
            io.read(NodeKey::Control(name.clone()));
            io.read(NodeKey::Floor);
            self.schedule(name, resume_at + FIRST_PAUSE);
        }
    }

    pub fn next_wake(&self) -> Option<Monotonic> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn advance(&mut self, fleet: &Fleet, context: &mut LeaderContext<'_>) {
        while self.timers.first().is_some_and(|(at, _)| *at <= context.now.monotonic) {
            let Some((_, name)) = self.timers.pop_first() else { break };
            let Some(mut pending) = self.jobs.remove(&name) else { continue };
            pending.due = None;
            let next = match context.catalog.fresh(&name, context.io) {
                Some(job) if !pending.is_writing => self.attend(job, &mut pending, fleet, context),
                _ => Some(FIRST_PAUSE),
            };
            if let Some(wait) = next {
                self.jobs.insert(name.clone(), pending);
                self.schedule(name, context.now.monotonic + wait.max(1));
            }
        }
    }

    /// Returns how long to wait before the next look, if one is needed.
    fn attend(
        &self,
        job: &Job,
        pending: &mut Reconciliation,
        fleet: &Fleet,
        context: &mut LeaderContext<'_>,
    ) -> Option<Millis> {
        let now = context.now.wall;
        let mut edit = Edit::of(job, now);
        cycles::expire(&mut edit);
        if job.spec.shard_count().is_none() {
            edit.follow_fleet(fleet);
        }
        let extent = job.control.extent as usize;
        let mut is_reading = false;
        let txn = if edit.is_changed() && edit.check_size().is_ok() {
            Some(edit.into_txn())
        } else if !reconcile::is_needed(job) {
            return cycles::next_deadline(job).map(|deadline| (deadline - now).min(LONGEST_PAUSE));
        } else if let Some(floor) = self.floor
            && let Some((_, records)) =
                pending.snapshot.take_if(|(version, records)| *version == job.version && records.len() == extent)
        {
            let lagging = || pace::lagging(context.graph, &job.name, |name| context.catalog.job(name));
            let may_release = pace::has_held_runs(job) && lagging().is_none();
            reconcile::reconcile(job, &Snapshot { records: records.into_values().collect(), floor }, may_release, now)
        } else {
            if pending.snapshot.is_none() {
                pending.snapshot = Some((job.version, BTreeMap::new()));
                (0..job.control.extent)
                    .for_each(|record_index| context.io.read(NodeKey::Record(job.control.uid, record_index)));
            }
            if self.floor.is_none() {
                context.io.read(NodeKey::Floor);
            }
            is_reading = true;
            None
        };
        if let Some(txn) = txn {
            pending.is_writing = true;
            context.commit(Writer::Reconciliation(job.name.clone()), txn);
        }
        if is_reading {
            return Some(if extent == 0 { 1 } else { FIRST_PAUSE });
        }
        // A backfill stands still until its next runs are released, so it is checked often, unless that is costly.
        let longest = if pace::has_held_runs(job) { 2 * FIRST_PAUSE + extent as Millis } else { LONGEST_PAUSE };
        pending.wait = (pending.wait * 2).clamp(FIRST_PAUSE, longest);
        Some(cycles::next_deadline(job).map_or(pending.wait, |deadline| pending.wait.min(deadline - now)))
    }
}
