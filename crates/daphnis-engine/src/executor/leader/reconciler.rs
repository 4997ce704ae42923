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
        catalog::Catalog,
        io::{Effect, Io, Notice, Writer},
        leader::LeaderContext,
    },
    fixed_delay, reconcile, service,
    snapshot::Reader,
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
    snapshot: Option<(Version, Box<Reader>)>,
    is_writing: bool,
    /// The fire that is due may have ended although its time has not come here, because a shard's clock is ahead.
    has_ended_run: bool,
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
        let lacks_fire = fixed_delay::delay_of(job).is_some() && job.control.current.due.is_none();
        // A server settles its own orders. If the leader did that too, half of all those writes would be in conflict.
        if job.control.deleted || is_pinned || lacks_fire {
            self.schedule(name.clone(), now.monotonic);
        } else if reconcile::is_needed(job) || cycles::next_deadline(job).is_some() {
            self.schedule(name.clone(), now.monotonic + FIRST_PAUSE);
        }
    }

    /// Looks at the job at once if its next fire depends on the run that has ended.
    pub fn on_run_ended(&mut self, job: &Job, now: Now) {
        if fixed_delay::delay_of(job).is_some() {
            self.on_job(&job.name, Some(job), now);
            self.schedule(job.name.clone(), now.monotonic);
            self.jobs.entry(job.name.clone()).or_default().has_ended_run = true;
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
            // If the node has been asked for again, this answer may be older than the snapshot, so it is ignored.
            _ if io.is_reading(key) => {}
            NodeKey::Record(uid, _) | NodeKey::Keys(uid) | NodeKey::ListPage(uid, _) => {
                catalog.name(*uid).into_iter().for_each(|name| self.add_to_snapshot(name, key, found, io));
            }
            NodeKey::Outputs(id, _) => {
                catalog.job_with_list(*id).into_iter().for_each(|job| self.add_to_snapshot(&job.name, key, found, io));
            }
            _ => {}
        }
    }

    fn add_to_snapshot(&mut self, job: &Name, key: &NodeKey, found: &Found, io: &mut Io) {
        let Some((_, reader)) = self.jobs.get_mut(job).and_then(|pending| pending.snapshot.as_mut()) else { return };
        if let Err(error) = reader.add(key, found) {
            io.emit(Effect::Notice(Notice::Unreadable { key: key.clone(), error: error.to_string() }));
        }
        reader.next_reads().into_iter().for_each(|key| io.read(key));
        if reader.is_whole() {
            self.schedule(job.clone(), Monotonic::MIN);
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
        } else if let Some(due) = job.control.current.due.filter(|due| *due > now && !reconcile::has_orders(job))
            && cycles::next_deadline(job).is_none()
            && pending.snapshot.is_none()
            && !std::mem::take(&mut pending.has_ended_run)
        {
            // The receipts of that fire will bring the next look.
            return Some(due - now + LONGEST_PAUSE);
        } else if let Some(floor) = self.floor
            && let Some((_, reader)) =
                pending.snapshot.take_if(|(version, reader)| *version == job.version && reader.is_whole())
        {
            let lagging = || pace::lagging(context.graph, &job.name, |name| context.catalog.job(name));
            let may_release = pace::has_held_runs(job) && lagging().is_none();
            reconcile::reconcile(job, &reader.finish(floor), may_release, now)
        } else {
            if pending.snapshot.is_none() {
                let (_, reader) = pending.snapshot.insert((job.version, Box::new(Reader::new(job))));
                reader.next_reads().into_iter().for_each(|key| context.io.read(key));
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
        // A backfill or a rollout stands still until it is released, so it is checked often, unless that is costly.
        // So do the fires behind an unsettled order.
        let is_held =
            pace::has_held_runs(job) || service::unfinished_rollout(job).is_some() || job.control.barrier().is_some();
        let longest = if is_held { 2 * FIRST_PAUSE + extent as Millis } else { LONGEST_PAUSE };
        pending.wait = (pending.wait * 2).clamp(FIRST_PAUSE, longest);
        Some(cycles::next_deadline(job).map_or(pending.wait, |deadline| pending.wait.min(deadline - now)))
    }
}
