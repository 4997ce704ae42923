//! Folds the receipts of upstream jobs into tallies, and whole successes into triggers, in one write.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    encode,
    journal::{Receipt, Tally},
    layout::NodeKey,
    name::{Name, Uid},
    time::Monotonic,
    txn::{Found, Op, Txn, Version},
};

use crate::{
    Job, downstream,
    edit::Edit,
    executor::{
        io::{Io, Writer},
        leader::LeaderContext,
    },
};

const RECEIPTS_PER_WRITE: usize = 500;
const WRITE_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Receipts {
    waiting: BTreeMap<Uid, Vec<Receipt>>,
    tallies: BTreeMap<Uid, (Vec<Tally>, Version)>,
    /// These two maps hold each job's upstream jobs and each job's dependants.
    upstream: BTreeMap<Name, Vec<Name>>,
    dependants: BTreeMap<Name, BTreeSet<Name>>,
    /// These folds are in flight. Each is listed with the dependants that it changes.
    folding: BTreeMap<Uid, Vec<Name>>,
    /// A job is gone, so its tally may have to be deleted.
    has_orphans: bool,
    resume_at: Monotonic,
}

impl Receipts {
    pub fn on_job(&mut self, name: &Name, job: Option<&Job>) {
        self.has_orphans |= job.is_none();
        for former in self.upstream.remove(name).unwrap_or_default() {
            if self.dependants.get_mut(&former).is_some_and(|jobs| jobs.remove(name) && jobs.is_empty()) {
                self.dependants.remove(&former);
            }
        }
        if let Some(after) = job.and_then(|job| job.spec.after.as_ref()) {
            for upstream in &after.jobs {
                self.dependants.entry(upstream.clone()).or_default().insert(name.clone());
            }
            self.upstream.insert(name.clone(), after.jobs.clone());
        }
    }

    pub fn on_read(&mut self, key: &NodeKey, found: &Found, io: &mut Io) {
        match (key, found) {
            (NodeKey::Receipts, Found::Children(listed)) => {
                self.waiting.clear();
                for key in listed {
                    if let NodeKey::Receipt(receipt) = key {
                        self.waiting.entry(receipt.job).or_default().push(*receipt);
                    }
                }
                self.waiting.values_mut().for_each(|receipts| receipts.sort_unstable());
            }
            (NodeKey::Tallies, Found::Children(listed)) => listed.iter().for_each(|tally| io.read(tally.clone())),
            (NodeKey::Tally(job), Found::Data(_, version)) => {
                self.tallies.insert(*job, io.decode(key, found).ok().flatten().unwrap_or((Vec::new(), *version)));
                self.has_orphans = true;
            }
            (NodeKey::Tally(job), _) => drop(self.tallies.remove(job)),
            _ => {}
        }
    }

    pub fn on_committed(&mut self, job: Uid, resume_at: Monotonic, io: &mut Io) {
        self.resume_at = self.resume_at.max(resume_at);
        self.waiting.remove(&job);
        let changed = self.folding.remove(&job).unwrap_or_default().into_iter().map(NodeKey::Control);
        changed.chain([NodeKey::Receipts, NodeKey::Tally(job)]).for_each(|key| io.read(key));
    }

    pub fn next_wake(&self) -> Option<Monotonic> {
        (!self.waiting.is_empty()).then_some(self.resume_at)
    }

    pub fn advance(&mut self, context: &mut LeaderContext<'_>) {
        if context.now.monotonic < self.resume_at {
            return;
        }
        if self.has_orphans && context.io.is_quiet() {
            self.has_orphans = false;
            for job in self.tallies.keys().filter(|job| context.catalog.name(**job).is_none()) {
                self.waiting.entry(*job).or_default();
            }
        }
        for job in self.waiting.keys().copied().collect::<Vec<_>>() {
            if !self.folding.contains_key(&job)
                && !context.io.is_reading(&NodeKey::Tally(job))
                && let Some((txn, changed)) = self.fold(job, context)
            {
                self.folding.insert(job, changed);
                context.commit(Writer::Fold(job), txn);
            }
        }
    }

    /// Returns `None` while something that the fold depends on is being read.
    fn fold(&self, job: Uid, context: &LeaderContext<'_>) -> Option<(Txn, Vec<Name>)> {
        let upstream = context.catalog.name(job);
        // An unknown job is gone only if it is not about to be read, and a new dependant may be on its way too.
        if (upstream.is_none() && !context.io.is_quiet()) || context.io.is_reading_jobs() {
            return None;
        }
        let names = upstream.and_then(|name| self.dependants.get(name)).into_iter().flatten();
        let edits = names.map(|name| Some(Edit::of(context.catalog.fresh(name, context.io)?, context.now.wall)));
        let mut dependants: Vec<Edit> = edits.collect::<Option<_>>()?;
        dependants.iter_mut().for_each(|dependant| downstream::expire(dependant, context.now.wall));
        let (mut tallies, version) =
            self.tallies.get(&job).map(|(tallies, version)| (tallies.clone(), Some(*version))).unwrap_or_default();

        let mut txn = Txn::default();
        for receipt in self.waiting.get(&job)?.iter().take(RECEIPTS_PER_WRITE) {
            txn.ops.push(Op::Delete(NodeKey::Receipt(*receipt), None));
            if let Some(upstream) = upstream {
                downstream::count(upstream, receipt, &mut tallies, &mut dependants, context.now.wall);
            }
            // A trigger and its event take some 400 bytes.
            if dependants.iter().map(|dependant| dependant.events().len() * 400).sum::<usize>() > WRITE_BYTES {
                break;
            }
        }
        if upstream.is_some() && !tallies.is_empty() {
            txn.ops.push(Op::put(NodeKey::Tally(job), encode(&tallies), version));
        } else if version.is_some() {
            txn.ops.push(Op::Delete(NodeKey::Tally(job), version));
        }
        let names = dependants.iter().map(|dependant| dependant.job().name.clone()).collect();
        for dependant in dependants.into_iter().filter(Edit::is_changed) {
            let edit = dependant.into_txn();
            txn.ops.extend(edit.ops);
            txn.events.extend(edit.events);
        }
        Some((txn, names))
    }
}
