//! A server without its I/O. It reads the model of the store, and calls the same plans as the real one.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use daphnis_engine::{
    Job, Refusal,
    clock::Now,
    edit::Edit,
    eligibility::Fleet,
    loader::Loader,
    plan::{
        apply,
        apply::{Context, Deletion, Step},
    },
    reconcile,
    reconcile::Countdowns,
    shard::LONGEST_LEAD,
    snapshot::{Reader, Snapshot},
};
use daphnis_model::{
    api::Apply,
    control::Retired,
    encode,
    fleet::FleetOrders,
    layout::{LATER_FOLDERS, NodeKey},
    level::{Format, Level},
    name::{Name, Uid},
    time::{SECOND, WallTime},
    txn::{Found, Op, Version},
};
use serde::de::DeserializeOwned;

use crate::{
    Sabotage, shapes,
    world::{Mix, World},
};

impl World {
    fn get<T: DeserializeOwned>(&self, key: &NodeKey) -> Option<(T, Version)> {
        self.store.now(key).decode().ok()?
    }

    fn job(&self, name: &Name) -> Option<Job> {
        let (control, version) = self.get(&NodeKey::Control(name.clone()))?;
        let mut loader = Loader::new(name, control, version, None);
        for key in loader.missing().collect::<Vec<_>>() {
            loader.add(&key, self.get(&key)?.0);
        }
        loader.finish().ok()
    }

    /// Includes the jobs that are being deleted.
    fn all_jobs(&self) -> BTreeMap<Name, Job> {
        let keys = self.store.now(&NodeKey::Controls).into_children().into_iter();
        keys.filter_map(
            |key| if let NodeKey::Control(name) = key { Some((name.clone(), self.job(&name)?)) } else { None },
        )
        .collect()
    }

    pub fn jobs(&self) -> Vec<Job> {
        self.all_jobs().into_values().filter(|job| !job.control.deleted).collect()
    }

    pub fn snapshot(&self, job: &Job) -> Snapshot {
        let mut reader = Reader::new(job);
        while let keys @ [_, ..] = &reader.next_reads()[..] {
            keys.iter().for_each(|key| _ = reader.add(key, &self.store.now(key)));
        }
        reader.finish(self.get(&NodeKey::Floor).unwrap_or_default())
    }

    pub fn fleet(&self) -> Fleet {
        let member = |key: NodeKey| match (self.get(&key)?, key) {
            ((member, _), NodeKey::Member(id)) => Some((id, member)),
            _ => None,
        };
        let members = self.store.now(&NodeKey::Members).into_children().into_iter().filter_map(member).collect();
        Fleet { members, orders: self.get(&NodeKey::FleetOrders).unwrap_or_default().0 }
    }

    /// Servers have clocks of their own.
    pub fn server_time(&mut self) -> WallTime {
        let skew = self.pick(&[0, 0, -2 * SECOND, 2 * SECOND]);
        self.now + if self.checker.punctuality.has_exact_clocks { 0 } else { skew }
    }

    pub fn level(&self) -> Level {
        self.store.now(&NodeKey::Format).decode::<Format>().ok().flatten().unwrap_or_default().0.level
    }

    /// Returns whether the namespace is at `level` now.
    pub fn raise_level(&mut self, level: Level) -> bool {
        if self.level() < level && self.fleet().below(level).next().is_none() {
            _ = self.commit("server", &vec![Op::Set(NodeKey::Format, encode(&Format { level }), None)].into());
        }
        if self.mix == Mix::Shapes && self.store.now(&NodeKey::Pools) == Found::Missing {
            let folders = LATER_FOLDERS.into_iter().map(|(folder, _)| Op::put(folder, Vec::new(), None));
            let pools = Op::put(NodeKey::Pools, encode(&shapes::pools()), None);
            _ = self.commit("server", &folders.chain([pools]).collect::<Vec<_>>().into());
        }
        self.level() >= level
    }

    /// Does nothing while another apply holds the lock, or if the plan is refused.
    pub fn apply(&mut self, request: Apply, deletion: &Deletion) {
        if !self.is_applying
            && let Ok(plan) = apply::plan(&request, deletion, &self.all_jobs())
        {
            let mut steps = VecDeque::new();
            for mut stage in plan.stages {
                self.rng.shuffle(&mut stage);
                steps.extend(stage);
            }
            self.take_steps(Rc::new(request), steps);
        }
    }

    /// Stores one step after another. The server may die between any two, which frees the lock.
    fn take_steps(&mut self, request: Rc<Apply>, mut steps: VecDeque<Step>) {
        let (now, new_uid, floor) =
            (self.server_time(), Uid(self.new_id().into()), self.get(&NodeKey::Floor).unwrap_or_default());
        let context =
            Context { request: &request, fleet: &self.fleet(), retired: &Retired::default(), floor, now, new_uid };
        let next = steps.front().and_then(|step| step.edit(self.job(&step.job).as_ref(), &context).ok());
        self.is_applying = next.is_some() && self.rng.u8(..16) > 0;
        if let Some((edit, _)) = next.filter(|_| self.is_applying) {
            self.send(edit, move |world, is_stored| {
                steps.drain(..usize::from(is_stored));
                world.take_steps(request, steps);
            });
        }
    }

    /// Stores what a plan makes of the job, unless the plan is refused.
    pub fn edit<T>(&mut self, job: &Job, place: impl FnOnce(&mut Edit) -> Result<T, Refusal>) {
        let mut edit = Edit::of(job, self.server_time());
        if place(&mut edit).is_ok() {
            self.send(edit, |_, _| {});
        }
    }

    /// Sends the edit. The write takes a while, and may then be in conflict. The server may die before it has settled
    /// the edit.
    fn send(&mut self, edit: Edit, then: impl FnOnce(&mut Self, bool) + 'static) {
        let (job, txn) = (edit.job().clone(), edit.into_txn());
        self.within(30, move |world| {
            if !world.is_troubled {
                return;
            }
            let is_stored = world.commit("server", &txn).is_ok();
            if is_stored && world.rng.bool() {
                world.last_disturbance = world.now;
                let deadline = world.now + LONGEST_LEAD;
                world.within(10, move |world| world.await_effect(job, deadline));
            }
            then(world, is_stored);
        });
    }

    /// Settles the edit that made `edited`, and tells the checker when the command returns.
    fn await_effect(&mut self, edited: Job, deadline: WallTime) {
        let Some(job) = self.job(&edited.name) else { return };
        self.reconcile(&job);
        let returns_at = match reconcile::time_until_in_force(&job, self.now) {
            _ if self.settings.sabotage == Some(Sabotage::EarlyReturn) => self.now,
            None if self.now < deadline => {
                return self.at(self.now + 40, move |world| world.await_effect(edited, deadline));
            }
            wait => deadline.min(self.now + wait.unwrap_or(0)),
        };
        self.at(returns_at, move |world| {
            world.checker.on_returned(edited.control.uid, edited.control.current, world.now)
        });
    }

    fn reconcile(&mut self, job: &Job) {
        let (snapshot, now) = (self.snapshot(job), Now { wall: self.server_time(), monotonic: self.monotonic() });
        let is_alone = self.store.now(&NodeKey::Members).into_children().is_empty();
        let countdowns: &mut Countdowns = self.countdowns.entry(job.control.uid).or_default();
        for txn in reconcile::for_server(job, &snapshot, is_alone.then_some(countdowns), now) {
            self.within(30, move |world| _ = world.commit("server", &txn));
        }
    }

    /// Finishes stops and deletions while there is no executor, as the server's reconciler does.
    pub fn reconcile_in_background(&mut self) {
        if self.store.now(&NodeKey::Members).into_children().is_empty() {
            self.all_jobs().values().filter(|job| reconcile::is_needed(job)).for_each(|job| self.reconcile(job));
        }
        self.at(self.now + SECOND, Self::reconcile_in_background);
    }

    pub fn edit_all(&mut self, change: impl Fn(&mut Edit)) {
        for job in self.jobs() {
            let mut edit = Edit::of(&job, self.now);
            change(&mut edit);
            _ = self.commit("server", &edit.into_txn());
        }
    }

    pub fn order_fleet(&mut self, change: impl FnOnce(&mut FleetOrders)) {
        let mut orders: FleetOrders =
            self.store.now(&NodeKey::FleetOrders).decode().ok().flatten().unwrap_or_default().0;
        change(&mut orders);
        self.last_disturbance = self.now;
        _ = self.commit("server", &vec![Op::Set(NodeKey::FleetOrders, encode(&orders), None)].into());
    }

    pub fn unfinished_order(&self) -> Option<String> {
        self.jobs()
            .into_iter()
            .find(reconcile::is_needed)
            .map(|job| format!("job {} is never reconciled: {:?}", job.name, job.control))
    }
}
