//! Operators and their servers: random jobs, and random orders made with the same edits that a real server makes.

use daphnis_engine::{
    Job,
    edit::{Edit, Request, Runs},
    eligibility::Fleet,
    reconcile::{self, Snapshot},
    shard,
};
use daphnis_model::{
    control::{Control, Resume},
    encode,
    fleet::FleetOrders,
    job::JobSpec,
    layout::NodeKey,
    level::{Format, Level},
    name::{Name, Uid},
    record::Record,
    time::{Millis, SECOND, WallTime},
    txn::{Op, Txn},
};
use serde_json::{Value, json};

use crate::{faults::Mix, host::ZONES, world::World};

pub const JOBS: [&str; 3] = ["a", "b", "c"];

impl World {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// One of `choices`, or as often as any of them, nothing.
    fn maybe(&mut self, choices: &[Value]) -> Value {
        choices.get(self.rng.usize(..choices.len() * 2)).cloned().unwrap_or_default()
    }

    fn random_spec(&mut self, name: &str) -> Option<JobSpec> {
        let stages: Vec<_> =
            (0..self.pick(&[0, 0, 2, 3])).map(|stage| json!({"name": format!("s{stage}"), "command": "x"})).collect();
        let zone = self.pick(&ZONES[..self.hosts.len().min(2)]);
        let after = [json!(["a"]), json!({"any": ["a", "b"]}), json!({"all": ["a", "b"], "within": "3s"})];
        let spec = json!({
            "schedule": self.pick(&[json!("@every 1s"), json!("@every 2s"), json!("*/5 * * * * ?"), Value::Null]),
            "shards": self.pick(&[json!(1), json!(2), json!(3), json!(4), json!("each_executor")]),
            "command": stages.is_empty().then_some("x"),
            "stages": stages,
            "after": if name == "c" { self.maybe(&after) } else { Value::Null },
            "timeout": self.maybe(&[json!("2s")]),
            "retry": self.maybe(&[json!({"times": 2, "backoff": "300ms"})]),
            "failover": self.maybe(&[json!(false)]).as_bool().filter(|_| self.rng.bool()),
            "max_failovers": self.maybe(&[json!(0), json!(1), json!(9)]),
            "outage_tolerance": match self.mix {
                Mix::Outages => self.pick(&[json!("12s"), json!("20s"), json!("40s")]),
                _ => self.maybe(&[json!("0s"), json!("12s"), json!("20s")]),
            },
            "overlap": self.maybe(&[json!("queue"), json!("replace")]),
            "catch_up": self.maybe(&[json!("all")]),
            "max_lateness": self.maybe(&[json!("3s"), json!("20s")]),
            "jitter": self.maybe(&[json!("700ms"), json!("3s")]).as_str().filter(|_| self.rng.bool()),
            "blackout": self.pick(&[json!([]), json!([]), json!([{"times": "00:00:10..00:00:20"}])]),
            "placement": self.pick(&[json!({}), json!({"load": 3}), json!({"require": {"zone": zone}}), json!({"prefer": {"zone": zone}})]),
            "hooks": {"post_force_stop": self.maybe(&[json!("x")])},
        });
        serde_json::from_value(spec).ok()
    }

    fn job(&self, name: &Name) -> Option<Job> {
        let (control, version) = self.store.now(&NodeKey::Control(name.clone())).decode::<Control>().ok()??;
        Job::assemble(name, &control, version, |revision| {
            Some(self.store.now(&NodeKey::Definition(control.uid, revision)).decode().ok()??.0)
        })
    }

    fn jobs(&self) -> Vec<Job> {
        JOBS.iter().filter_map(|name| self.job(&name.parse().ok()?)).filter(|job| !job.control.deleted).collect()
    }

    /// Servers have clocks of their own.
    fn server_time(&mut self) -> WallTime {
        self.now + self.pick(&[0, 0, -2 * SECOND, 2 * SECOND])
    }

    pub fn level(&self) -> Level {
        self.store.now(&NodeKey::Format).decode::<Format>().ok().flatten().unwrap_or_default().0.level
    }

    /// Returns whether the namespace is at `level` now.
    fn raise_level(&mut self, level: Level) -> bool {
        let member = |key: NodeKey| match (self.store.now(&key).decode().ok()??, key) {
            ((member, _), NodeKey::Member(id)) => Some((id, member)),
            _ => None,
        };
        let members = self.store.now(&NodeKey::Members).into_children().into_iter().filter_map(member).collect();
        if self.level() < level && (Fleet { members, ..Fleet::default() }).below(level).next().is_none() {
            _ = self.commit("server", &vec![Op::Set(NodeKey::Format, encode(&Format { level }), None)].into());
        }
        self.level() >= level
    }

    pub fn define_job(&mut self) {
        let name = self.pick(&JOBS);
        let (Ok(name), Some(mut spec)) = (name.parse::<Name>(), self.random_spec(name)) else {
            return self
                .checker
                .expect(crate::Promise::Heals, false, || "the simulator made a job that is not valid".into());
        };
        // A default that the fleet cannot handle yet is simply not in force. Anything else is refused.
        if !self.raise_level(spec.wanted_level()) {
            spec.outage_tolerance = None;
        }
        // The leader corrects the hosts of an `each_executor` job.
        let (now, hosts) = (self.server_time(), []);
        let mut edit = match self.job(&name) {
            Some(job) if job.control.deleted => return,
            Some(job) => Edit::of(&job, now),
            None => {
                let floor = self.store.now(&NodeKey::Floor).decode().ok().flatten().unwrap_or_default();
                Edit::create(name.clone(), Uid(self.new_id().into()), &spec, &hosts, floor, now)
            }
        };
        edit.revise(&spec, &hosts);
        edit.job.control.has_dependants = &*name != "c";
        self.send(name, edit.into_txn());
    }

    pub fn next_order(&mut self) {
        if !self.is_troubled {
            return;
        }
        self.totals.orders += 1;
        let host = self.rng.usize(..self.hosts.len());
        let (name, member) = (self.hosts[host].name.clone(), self.hosts[host].session.clone());
        match self.rng.u8(..20) {
            0..4 => self.define_job(),
            4 => self.order_fleet(|orders| _ = orders.drained.remove(&name) || orders.drained.insert(name.clone())),
            5 => self.order_fleet(|orders| orders.restart.extend(member.map(|(member, _)| member))),
            6 => self.order_fleet(|orders| orders.rebalances += 1),
            _ => _ = self.order_job(),
        }
        self.within(3 * SECOND, Self::next_order);
    }

    fn order_job(&mut self) -> Option<()> {
        let jobs = self.jobs();
        let job = self.rng.choice(jobs)?;
        let (now, uid) = (self.server_time(), job.control.uid);
        let mut edit = Edit::of(&job, now);
        let shards = self.pick(&[vec![], vec![], vec![0], vec![1, 2]]);
        let request = |runs| Request { runs, shards: shards.clone(), partial: true, param: None };
        match self.rng.u8(..14) {
            0..3 => _ = edit.trigger(request(Runs::Manual)).ok()?,
            3..6 => _ = edit.stop(None, shards),
            6 | 7 => _ = edit.stop(Some(*self.rng.choice(&self.checker.open_runs(uid))?), shards),
            8 | 9 => edit.switch(!job.control.current.enabled),
            10 => _ = edit.delete(),
            11 => {
                let first = job.spec.next_fire(now - self.rng.i64(5..14) * SECOND)?;
                _ = edit.trigger(request(Runs::Backfill { first, last: job.spec.last_fire(first - 1, now)? })).ok()?;
            }
            _ => {
                let (run, shard) = self.rng.choice(
                    self.checker.rerunnable(uid, (job.control.current.revision, job.control.current.roster.len())),
                )?;
                let runs = Runs::Again { run, resume: [(shard, Resume::default())].into() };
                _ = edit.trigger(Request { shards: vec![shard], ..request(runs) }).ok()?;
            }
        }
        self.send(job.name, edit.into_txn());
        Some(())
    }

    /// The write takes a while, and may then be in conflict. The server may die before it has settled it.
    fn send(&mut self, name: Name, txn: Txn) {
        self.within(30, move |world| {
            if world.is_troubled && world.commit("server", &txn).is_ok() && world.rng.bool() {
                world.last_disturbance = world.now;
                world.within(10, move |world| _ = world.reconcile(&name));
            }
        });
    }

    fn reconcile(&mut self, name: &Name) -> Option<()> {
        let job = self.job(name)?;
        let record = |record_index| {
            self.store.now(&NodeKey::Record(job.control.uid, record_index)).decode::<Record>().ok().flatten()
        };
        let stored = |record_index| {
            record(record_index).map_or_else(|| shard::unwritten(&job), |(record, version)| (record, Some(version)))
        };
        let snapshot = Snapshot {
            records: (0..job.control.extent).map(stored).collect(),
            floor: self.store.now(&NodeKey::Floor).decode().ok()??,
        };
        let now = self.server_time();
        let mut writes = Vec::new();
        if self.store.now(&NodeKey::Members).into_children().is_empty() {
            writes = reconcile::step_without_executors(&job, &snapshot, now);
        }
        for txn in writes.into_iter().chain(reconcile::reconcile(&job, &snapshot, now)) {
            self.within(30, move |world| _ = world.commit("server", &txn));
        }
        Some(())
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
            .map(|job| format!("job {} is never tidied: {:?}", job.name, job.control))
    }
}
