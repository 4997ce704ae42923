//! Holds the simulation's clock and agenda. A simulation has three phases: faults, healing, and the deletion of every
//! job.

use std::collections::BTreeMap;

use daphnis_engine::reconcile::Countdowns;
use daphnis_model::{
    api::Apply,
    layout::NodeKey,
    level::Level,
    name::Uid,
    time::{Millis, Monotonic, SECOND, WallTime},
    txn::Txn,
};
use fastrand::Rng;

use crate::{
    Sabotage, Settings, Totals,
    checker::{Checker, Promise, Violation, shapes},
    machine::Host,
    store::Store,
    traffic::Traffic,
};

/// The simulation starts on 2027-01-01, so that its times look realistic.
const START: WallTime = WallTime(1_798_761_600_000);
const TROUBLE: Millis = 30 * SECOND;
/// An attempt that nothing stops runs for at most this long.
pub const HANG: Millis = 25 * SECOND;
/// Healing lasts long enough for sessions to expire, and for real time to pass the fires that a fast clock consumed.
const HEALING: Millis = 15 * SECOND;
/// This limit is long because the reconciler backs off to 30 s, and queues have to drain.
const PATIENCE: Millis = 900 * SECOND;

type Action = Box<dyn FnOnce(&mut World)>;

/// Which faults a seed favours. With all of them at once, few failovers are clean and few attempts outlast an outage.
#[derive(Clone, Copy, PartialEq)]
pub enum Mix {
    All,
    Crashes,
    /// The seed favours long outages while long attempts are running.
    Outages,
    /// The jobs form one chain that is never edited, so the checker knows exactly which runs belong together.
    Chain,
    /// The jobs have keys, seats and `@delay`, or are services.
    Shapes,
}

pub struct World {
    pub now: WallTime,
    pub rng: Rng,
    pub settings: Settings,
    pub session_timeout: Millis,
    pub mix: Mix,
    pub store: Store,
    pub hosts: Vec<Host>,
    pub checker: Checker,
    pub totals: Totals,
    /// Faults and orders come only while this holds.
    pub is_troubled: bool,
    /// This many replies are lost out of every 1000 writes.
    pub lost_replies: u32,
    pub last_disturbance: WallTime,
    /// The end of the latest outage of the whole store.
    pub store_down_until: WallTime,
    pub traffic: Traffic,
    /// A server holds the lock on the definitions of jobs.
    pub is_applying: bool,
    /// These are the jobs of [`Mix::Chain`].
    pub chain: Option<Apply>,
    pub countdowns: BTreeMap<Uid, Countdowns>,
    last_id: u64,
    agenda: BTreeMap<(WallTime, u64), Action>,
}

impl World {
    pub fn new(seed: u64, settings: Settings) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut store = Store::new();
        store.ignores_record_versions = settings.sabotage == Some(Sabotage::VersionCheck);
        Self {
            now: START + rng.i64(0..SECOND),
            session_timeout: rng.i64(4..=8) * SECOND,
            mix: match [Mix::All, Mix::All, Mix::Crashes, Mix::Outages, Mix::Chain][rng.usize(..5)] {
                _ if seed % 4 == 3 => Mix::Shapes,
                mix => mix,
            },
            lost_replies: [0, 0, 10, 100][rng.usize(..4)],
            hosts: (0..rng.usize(1..=4)).map(|index| Host::new(index, &mut rng)).collect(),
            rng,
            settings,
            store,
            checker: Checker::default(),
            totals: Totals::default(),
            is_troubled: true,
            last_disturbance: WallTime(0),
            store_down_until: WallTime(0),
            traffic: Traffic::default(),
            is_applying: false,
            chain: None,
            countdowns: BTreeMap::new(),
            last_id: 0,
            agenda: BTreeMap::new(),
        }
    }

    /// Every simulated host has this one monotonic clock, which reads the same number as the true time.
    pub fn monotonic(&self) -> Monotonic {
        Monotonic(self.now.0)
    }

    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn at(&mut self, time: WallTime, action: impl FnOnce(&mut Self) + 'static) {
        let id = self.new_id();
        self.agenda.insert((time.max(self.now), id), Box::new(action));
    }

    pub fn within(&mut self, delay: Millis, action: impl FnOnce(&mut Self) + 'static) {
        let delay = self.rng.i64(0..=delay);
        self.at(self.now + delay, action);
    }

    pub fn trace(&self, line: impl FnOnce() -> String) {
        if self.settings.trace {
            println!("{:9.3} {}", (self.now - START) as f64 / 1000.0, line());
        }
    }

    /// Applies a write, shows it to the checker, and lets watchers hear of it.
    pub fn commit(&mut self, writer: &str, txn: &Txn) -> Result<(), NodeKey> {
        let result = self.store.write(&txn.ops);
        if !txn.ops.iter().any(|op| matches!(op.node(), NodeKey::NameHold(_))) {
            self.trace(|| {
                let writes = txn.ops.iter().filter(|op| !matches!(op, daphnis_model::txn::Op::Check(..)));
                let writes: Vec<_> =
                    writes.map(|op| format!("{} {}", op.node().path(), String::from_utf8_lossy(op.data()))).collect();
                format!("{writer} writes {result:?}: {}", writes.join("; "))
            });
        }
        if result.is_ok() {
            self.checker.on_commit(txn, writer == "server", self.now);
            self.announce_write();
        }
        result
    }

    pub fn run_for(&mut self, time: Millis) -> Result<(), Violation> {
        let end = self.now + time;
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end) {
            let ((time, _), action) = next.remove_entry();
            self.now = time;
            action(self);
            self.checker.verdict()?;
        }
        self.now = end;
        Ok(())
    }

    /// Runs the simulation until `problem` returns `None`.
    fn run_until(&mut self, promise: Promise, problem: impl Fn(&Self) -> Option<String>) -> Result<(), Violation> {
        let deadline = self.now + PATIENCE;
        while let Some(detail) = problem(self) {
            if self.now > deadline {
                return Err(Violation { promise, detail });
            }
            self.run_for(SECOND)?;
        }
        Ok(())
    }

    pub fn run(mut self) -> Result<Totals, Violation> {
        let is_mixed = self.rng.u8(..4) == 0 && self.mix != Mix::Shapes;
        (self.totals.mixed_fleets, self.checker.has_old_executors) = (is_mixed.into(), is_mixed);
        self.checker.punctuality.has_exact_clocks = self.rng.u8(..3) == 0;
        for host in 0..self.hosts.len() {
            if self.checker.punctuality.has_exact_clocks {
                self.hosts[host].skew = 0;
            }
            if is_mixed && (host == 0 || self.rng.bool()) {
                self.hosts[host].member.level = Level::FIRST;
            }
            self.within(SECOND, move |world| world.boot(host));
        }
        for _ in 0..self.rng.usize(1..=3) {
            self.within(SECOND, Self::define_job);
        }
        self.within(3 * SECOND, Self::next_fault);
        self.within(3 * SECOND, Self::next_order);
        self.within(3 * SECOND, Self::reconcile_in_background);
        self.run_for(if self.mix == Mix::Chain { 2 * TROUBLE } else { TROUBLE })?;

        self.trace(|| "the faults end".into());
        self.heal();
        let last_cut = self.hosts.iter().map(|host| host.cut_until).fold(self.now, WallTime::max);
        self.run_for(last_cut - self.now + HEALING)?;
        let healed = self.now;
        self.run_until(Promise::Heals, |world| world.checker.silent_shard(healed))?;

        self.run_until(Promise::NeverLost, |world| world.checker.unpaid_downstream_run(healed))?;
        self.run_until(Promise::Heals, Self::idle_service)?;
        self.trace(|| "every job is disabled".into());
        self.edit_all(|edit| edit.switch(false));
        self.run_until(Promise::NeverLost, |world| world.checker.unaccounted().or_else(|| world.unfinished_order()))?;

        self.trace(|| "every job is deleted".into());
        self.edit_all(|edit| _ = edit.delete());
        self.run_until(Promise::Heals, Self::leftover)?;
        self.checker
            .unaccounted()
            .or_else(|| self.checker.downstream.still_waiting())
            .map_or(Ok(()), |detail| Err(Violation { promise: Promise::NeverLost, detail }))?;
        let (downstream_runs, paired_runs) =
            (self.checker.downstream.paid, self.checker.chain.as_ref().map_or(0, |chain| chain.paired));
        let shapes::Counts { last_seats, keys, raced_keys, service_starts } = self.checker.shapes.counts;
        let outcomes = self.checker.outcomes;
        Ok(Totals {
            outcomes,
            downstream_runs,
            paired_runs,
            last_seats,
            keys,
            raced_keys,
            service_starts,
            early_claims: self.checker.punctuality.early_claims,
            ..self.totals
        })
    }

    fn leftover(&self) -> Option<String> {
        let is_alive = |key: &NodeKey| self.hosts.iter().any(|host| host.owns(key));
        let node = self.store.keys().find(|key| key.parent().is_some() && !is_alive(key));
        node.map(|key| format!("{} is left over", key.path())).or_else(|| self.checker.live_process())
    }
}
