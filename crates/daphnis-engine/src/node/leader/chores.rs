//! The leader's upkeep of control nodes. A job with nothing unfinished costs nothing.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    layout::Key,
    name::Name,
    time::Millis,
    txn::{Found, Version},
};

use super::Desk;
use crate::{
    Job, downstream,
    edit::{Edit, Floor},
    eligibility::Fleet,
    node::{
        agent::decode_record,
        catalog::Catalog,
        io::{Io, Now, Writer},
    },
    shard::{self, Stored},
    tidy::{self, Survey},
};

/// Nobody watches records, so a job with unfinished orders is looked at after this long, then twice as long...
const FIRST_LOOK: Millis = 200;
/// ...up to this.
const LAST_LOOK: Millis = 30_000;

#[derive(Default)]
pub(super) struct Chores {
    chores: BTreeMap<Name, Chore>,
    timers: BTreeSet<(Millis, Name)>,
    floor: Option<Floor>,
}

#[derive(Default)]
struct Chore {
    due: Option<Millis>,
    wait: Millis,
    /// The records read so far, since the control node was at this version.
    survey: Option<(Version, BTreeMap<u32, Stored>)>,
    is_writing: bool,
}

impl Chores {
    pub fn on_job(&mut self, name: &Name, job: Option<&Job>, now: Now) {
        let Some(job) = job else {
            if let Some(due) = self.chores.remove(name).and_then(|chore| chore.due) {
                self.timers.remove(&(due, name.clone()));
            }
            return;
        };
        if let Some(chore) = self.chores.get_mut(name) {
            (chore.survey, chore.wait) = (None, 0);
        }
        let is_pinned = job.spec.shard_count().is_none();
        if job.control.barrier().is_some() || job.control.deleted || is_pinned {
            self.schedule(name.clone(), now.steady);
        } else if tidy::is_needed(job) || downstream::deadline(job).is_some() {
            self.schedule(name.clone(), now.steady + FIRST_LOOK);
        }
    }

    /// Sets a time to look at the job, unless an earlier one is set.
    pub fn schedule(&mut self, name: Name, at: Millis) {
        let chore = self.chores.entry(name.clone()).or_default();
        if chore.due.is_none_or(|due| at < due) {
            if let Some(later) = chore.due.replace(at) {
                self.timers.remove(&(later, name.clone()));
            }
            self.timers.insert((at, name));
        }
    }

    pub fn on_read(&mut self, key: &Key, found: &Found, catalog: &Catalog, io: &mut Io) {
        match key {
            Key::Floor => self.floor = io.decode(key, found).ok().flatten(),
            // An answer that was asked for again may be older than the survey.
            Key::Record(uid, slot) if !io.is_reading(key) => {
                let Some(job) = catalog.name(*uid).and_then(|name| catalog.job(name)) else { return };
                let Some((_, records)) = self.chores.get_mut(&job.name).and_then(|chore| chore.survey.as_mut()) else {
                    return;
                };
                if let Ok(record) = decode_record(key, found, io)
                    && *slot < job.control.extent
                {
                    records.insert(*slot, record.unwrap_or_else(|| shard::unwritten(job)));
                    if records.len() == job.control.extent as usize {
                        self.schedule(job.name.clone(), Millis::MIN);
                    }
                }
            }
            _ => {}
        }
    }

    pub fn on_committed(&mut self, name: Name, resume_at: Millis, io: &mut Io) {
        if let Some(chore) = self.chores.get_mut(&name) {
            chore.is_writing = false;
            io.read(Key::Control(name.clone()));
            io.read(Key::Floor);
            self.schedule(name, resume_at + FIRST_LOOK);
        }
    }

    pub fn next_wake(&self) -> Option<Millis> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn advance(&mut self, fleet: &Fleet, desk: &mut Desk<'_>) {
        while self.timers.first().is_some_and(|(at, _)| *at <= desk.now.steady) {
            let Some((_, name)) = self.timers.pop_first() else { break };
            let Some(mut chore) = self.chores.remove(&name) else { continue };
            chore.due = None;
            let next = match desk.catalog.fresh(&name, desk.io) {
                Some(job) if !chore.is_writing => self.attend(job, &mut chore, fleet, desk),
                _ => Some(FIRST_LOOK),
            };
            if let Some(wait) = next {
                self.chores.insert(name.clone(), chore);
                self.schedule(name, desk.now.steady + wait.max(1));
            }
        }
    }

    /// Returns how long to wait before the next look, if one is needed.
    fn attend(&self, job: &Job, chore: &mut Chore, fleet: &Fleet, desk: &mut Desk<'_>) -> Option<Millis> {
        let now = desk.now.wall;
        let mut edit = Edit::of(job, now);
        downstream::expire(&mut edit, now);
        if job.spec.shard_count().is_none() {
            edit.set_hosts(&fleet.hosts(&job.spec.placement));
        }
        let extent = job.control.extent as usize;
        let mut is_surveying = false;
        let txn = if edit.is_changed() && edit.check_size().is_ok() {
            Some(edit.into_txn())
        } else if !tidy::is_needed(job) {
            return downstream::deadline(job).map(|deadline| (deadline - now).min(LAST_LOOK));
        } else if let Some(floor) = self.floor
            && let Some((_, records)) =
                chore.survey.take_if(|(version, records)| *version == job.version && records.len() == extent)
        {
            tidy::tidy(job, &Survey { records: records.into_values().collect(), floor }, now)
        } else {
            if chore.survey.is_none() {
                chore.survey = Some((job.version, BTreeMap::new()));
                (0..job.control.extent).for_each(|slot| desk.io.read(Key::Record(job.control.uid, slot)));
            }
            if self.floor.is_none() {
                desk.io.read(Key::Floor);
            }
            is_surveying = true;
            None
        };
        if let Some(txn) = txn {
            chore.is_writing = true;
            desk.commit(Writer::Chore(job.name.clone()), txn);
        }
        if is_surveying {
            return Some(if extent == 0 { 1 } else { FIRST_LOOK });
        }
        chore.wait = (chore.wait * 2).clamp(FIRST_LOOK, LAST_LOOK);
        Some(downstream::deadline(job).map_or(chore.wait, |deadline| chore.wait.min(deadline - now)))
    }
}
