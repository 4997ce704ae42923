//! Changes to a job's control node: definitions, triggers and stops.

mod orders;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use daphnis_model::{
    cause::Reason,
    control::{Control, Period, Roster},
    encode,
    job::JobSpec,
    journal::{Event, What},
    layout::NodeKey,
    limits::CONTROL_BYTES,
    name::{Name, Uid},
    run::State,
    time::WallTime,
    txn::{Life, Op, Txn, Version},
};
pub use orders::{Request, Runs};

use crate::{Job, Refusal, chain::cycles, eligibility::Fleet, service};

const KEPT_MARKS: usize = 32;

/// The floor is the number at which a new job's fences start. It comes with the version of the node that stores it.
pub type Floor = (u64, Version);

/// A job being changed, and what it takes to store the change.
#[derive(Clone, Debug)]
pub struct Edit {
    job: Job,
    now: WallTime,
    /// This is the control node as it is stored. It is `None` for a new job.
    stored: Option<Control>,
    ops: Vec<Op>,
    events: Vec<Event>,
}

impl Edit {
    pub fn of(job: &Job, now: WallTime) -> Self {
        Self { job: job.clone(), now, stored: Some(job.control.clone()), ops: Vec::new(), events: Vec::new() }
    }

    /// `hosts` are the executors eligible for `spec`.
    pub fn create(name: Name, uid: Uid, spec: &JobSpec, hosts: &[Name], floor: Floor, now: WallTime) -> Self {
        let enabled = spec.enabled.unwrap_or(true);
        let control = Control {
            uid,
            past: Vec::new(),
            current: Period { from: now, unsettled: false, revision: 1, enabled, roster: Roster::Count(0), due: None },
            last_order: 0,
            triggers: Vec::new(),
            stops: Vec::new(),
            extent: 0,
            floor: floor.0,
            deleted: false,
            has_dependants: false,
            has_keys: false,
            reloads: 0,
            upstream: BTreeMap::new(),
            cycles: Vec::new(),
            departed: BTreeMap::new(),
            marks: Vec::new(),
            keyed: Vec::new(),
        };
        let job = Job { name, control, version: 0, spec: definition(spec), older: BTreeMap::new() };
        let ops = vec![Op::Check(NodeKey::Floor, Some(floor.1))];
        let mut edit = Self { job, now, stored: None, ops, events: Vec::new() };
        edit.job.control.current.roster = edit.roster(hosts);
        edit.note(What::Defined { revision: 1, spec: edit.job.spec.clone() });
        edit.note(What::Switched { enabled });
        edit
    }

    /// Returns the job as it is with the changes so far.
    pub fn job(&self) -> &Job {
        &self.job
    }

    pub(crate) fn now(&self) -> WallTime {
        self.now
    }

    /// Gives the engine access for its own bookkeeping. Only the methods below add periods, triggers and stops.
    pub(crate) fn control_mut(&mut self) -> &mut Control {
        &mut self.job.control
    }

    /// Adds an operation that is stored together with the edit.
    pub(crate) fn also(&mut self, op: Op) {
        self.ops.push(op);
    }

    /// While this is set, each outcome of the job leaves a receipt for the jobs that come after it.
    pub fn set_has_dependants(&mut self, has_dependants: bool) {
        self.job.control.has_dependants = has_dependants;
    }

    /// Makes every executor give the job's next calls to fresh workers.
    pub fn reload(&mut self) {
        self.job.control.reloads = self.job.control.reloads.wrapping_add(1);
    }

    /// Makes a new job continue the numbering of an earlier one, which was deleted or which the store has lost.
    pub fn carry_on(&mut self, revision: u32, last_order: u64) {
        (self.job.control.current.revision, self.job.control.last_order) = (revision, last_order);
        for event in &mut self.events {
            if let What::Defined { revision: defined, .. } = &mut event.what {
                *defined = revision;
            }
        }
    }

    /// Makes `spec` the current revision, unless it already is.
    pub fn revise(&mut self, spec: &JobSpec, hosts: &[Name]) {
        let new = definition(spec);
        if new != self.job.spec {
            let revision = self.job.control.current.revision + 1;
            let links =
                |spec: &JobSpec| spec.after.as_ref().map(|after| (after.any, BTreeSet::from_iter(after.jobs.clone())));
            if links(&new) != links(&self.job.spec) {
                cycles::close_waiting(self, None, State::Missed, &Reason::AfterChanged);
                self.forget_upstream();
            }
            let old = std::mem::replace(&mut self.job.spec, new);
            self.job.older.insert(revision - 1, old.clone());
            let roster = self.roster(hosts);
            let period = self.open_period();
            (period.revision, period.roster) = (revision, roster);
            self.note(What::Defined { revision, spec: self.job.spec.clone() });
            if spec.enabled != Some(false) || !spec.service {
                self.restart_service(&old);
            }
        }
        if let Some(enabled) = spec.enabled {
            self.switch(enabled);
        }
    }

    pub fn switch(&mut self, enabled: bool) {
        if self.job.control.current.enabled != enabled {
            self.open_period().enabled = enabled;
            self.note(What::Switched { enabled });
            if enabled {
                self.start_service(Vec::new());
            }
        }
        // A service that is disabled already may have been started with `--force`.
        if !enabled && service::may_be_up(&self.job) {
            self.stop(None, Vec::new());
        }
    }

    /// Brings the roster of an `each_executor` job up to date, and notes since when each of its hosts has been away.
    pub fn follow_fleet(&mut self, fleet: &Fleet) {
        if self.job.control.deleted {
            return;
        }
        let rule = &self.job.spec.placement;
        let (present, absent) = (fleet.hosts(rule), fleet.absent_hosts(rule, &self.job.control.current.roster));
        let departed = &mut self.job.control.departed;
        present.iter().for_each(|host| _ = departed.remove(host));
        // With no host at all, the fires wait and are caught up, as those of any other job are.
        for host in absent.iter().filter(|_| !present.is_empty()) {
            departed.entry(host.clone()).or_insert(self.now);
        }
        self.set_hosts(&[present, absent].concat());
    }

    /// Takes a host that has been declared dead out of the roster of an `each_executor` job.
    pub fn remove_host(&mut self, host: &Name) {
        let others: Vec<Name> = self.job.control.current.roster.hosts().filter(|name| *name != host).cloned().collect();
        self.set_hosts(&others);
    }

    /// Gives an `each_executor` job one shard for each of `hosts`.
    fn set_hosts(&mut self, hosts: &[Name]) {
        let roster = self.roster(hosts);
        if !self.job.control.deleted && roster != self.job.control.current.roster {
            self.open_period().roster = roster;
        }
    }

    /// Marks the job as deleted and stops it. The name becomes free once every shard is at rest.
    pub fn delete(&mut self) -> u64 {
        let period = self.open_period();
        (period.enabled, period.roster) = (false, Roster::Count(0));
        (self.job.control.deleted, self.job.control.has_dependants) = (true, false);
        self.note(What::Deleted {});
        let order = self.stop(None, Vec::new());
        self.forget_upstream();
        order
    }

    fn forget_upstream(&mut self) {
        self.job.control.upstream.clear();
        self.job.control.cycles.clear();
    }

    /// Leaves a mark by which the writer can tell later whether this edit was stored.
    pub fn mark(&mut self, mark: u32) {
        let marks = &mut self.job.control.marks;
        marks.drain(..marks.len().saturating_sub(KEPT_MARKS - 1));
        marks.push(mark);
    }

    pub fn events(&self) -> &[Event] {
        &self.events
    }

    pub fn is_changed(&self) -> bool {
        self.stored.as_ref() != Some(&self.job.control) || !self.ops.is_empty()
    }

    /// Refuses the edit if the control node is too large. Periods accumulate when a job is edited many times while a
    /// shard lags, and further edits then have to wait.
    pub fn check_size(&self) -> Result<(), Refusal> {
        if encode(&self.job.control).len() > CONTROL_BYTES { Err(Refusal::OrdersTooLarge) } else { Ok(()) }
    }

    pub fn into_txn(mut self) -> Txn {
        self.note_departures();
        self.check_invariants();
        let control = &mut self.job.control;
        if control.current.roster == Roster::Listing && !std::mem::replace(&mut control.has_keys, true) {
            self.ops.push(Op::Create(NodeKey::Keys(control.uid), Vec::new(), Life::Lasting));
        }
        control.extent = control
            .extent
            .max(control.current.roster.record_indexes().max().map_or(0, |record_index| record_index + 1));
        let (control, uid) = (&self.job.control, self.job.control.uid);
        let (before, after) = (self.stored.as_ref().map(Control::revisions).unwrap_or_default(), control.revisions());
        // The job may have been deleted and created again under the same name, and the new job could have reached the
        // same control version. So the write also checks a definition, whose key contains the uid.
        let mut ops: Vec<Op> =
            before.last().map(|revision| Op::Check(NodeKey::Definition(uid, *revision), None)).into_iter().collect();
        let version = self.stored.as_ref().map(|_| self.job.version);
        ops.push(Op::put(NodeKey::Control(self.job.name.clone()), encode(control), version));
        for &revision in after.difference(&before) {
            ops.push(Op::Create(
                NodeKey::Definition(uid, revision),
                encode(self.job.revision(revision)),
                Life::Lasting,
            ));
        }
        ops.extend(before.difference(&after).map(|revision| Op::Delete(NodeKey::Definition(uid, *revision), None)));
        ops.extend(self.ops);
        Txn { ops, events: self.events }
    }

    /// Remembers when each host left, because its shards wait from then, however often the job is edited afterwards.
    fn note_departures(&mut self) {
        let control = &mut self.job.control;
        let current: BTreeSet<&Name> = control.current.roster.hosts().collect();
        let left_at = |host: &Name| {
            let known = control.departed.get(host).copied();
            Some((host.clone(), known.or((!current.contains(host)).then_some(control.current.from))?))
        };
        control.departed = control.rosters().flat_map(Roster::hosts).filter_map(left_at).collect();
    }

    /// States what every edit has to keep. Tests and the simulator run with these checks on.
    fn check_invariants(&self) {
        let control = &self.job.control;
        debug_assert!(control.periods().all(|(period, end)| period.from <= end), "periods are in the order of time");
        debug_assert!(control.triggers.is_sorted_by_key(|trigger| trigger.order), "shards consume triggers in order");
        debug_assert!(
            control.revisions().into_iter().all(|revision| self.job.definition(revision).is_some()),
            "every revision in use has its definition"
        );
        debug_assert!(
            self.stored.as_ref().is_none_or(|stored| stored.last_order <= control.last_order),
            "no order number is given out twice"
        );
    }

    pub(crate) fn note(&mut self, what: What) {
        self.events.push(self.job.event(self.now, what));
    }

    /// Returns the period that starts with this edit.
    fn open_period(&mut self) -> &mut Period {
        let control = &mut self.job.control;
        if self.stored.as_ref().is_some_and(|stored| stored.past.len() == control.past.len()) {
            let next = Period {
                from: self.now.max(control.current.from),
                unsettled: true,
                due: None,
                ..control.current.clone()
            };
            control.past.push(std::mem::replace(&mut control.current, next));
        }
        &mut control.current
    }

    fn roster(&self, hosts: &[Name]) -> Roster {
        if self.job.spec.listing().is_some() {
            return Roster::Listing;
        } else if let Some(count) = self.job.spec.shard_count() {
            return Roster::Count(count);
        }
        let control = &self.job.control;
        // With no shard at all, a fire would leave no record, and a fleet that restarts could not catch it up.
        if hosts.is_empty() && matches!(control.current.roster, Roster::Hosts(_)) {
            return control.current.roster.clone();
        }
        let mut known = BTreeMap::new();
        for roster in control.rosters() {
            if let Roster::Hosts(hosts) = roster {
                known.extend(hosts.iter().map(|(record_index, name)| (name, *record_index)));
            }
        }
        let taken = control.record_indexes();
        let mut free = (0..).filter(|record_index| !taken.contains(record_index));
        let mut given = BTreeSet::new();
        let hosts = hosts.iter().collect::<BTreeSet<_>>().into_iter().filter_map(|name| {
            let record_index =
                known.get(name).copied().filter(|record_index| given.insert(*record_index)).or_else(|| free.next())?;
            Some((record_index, name.clone()))
        });
        Roster::Hosts(hosts.collect())
    }
}

/// Returns `spec` without `enabled`. The periods store that flag, so enabling or disabling a job makes no revision.
fn definition(spec: &JobSpec) -> Arc<JobSpec> {
    Arc::new(JobSpec { enabled: None, ..spec.clone() })
}
