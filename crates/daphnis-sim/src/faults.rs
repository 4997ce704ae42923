//! Injects faults into the simulation.

use daphnis_engine::{executor::Input, plan::apply};
use daphnis_model::{
    fleet::{FleetOrders, Member, MemberId},
    layout::NodeKey,
    level::Level,
    name::Uid,
    record::Record,
    time::{DAY, Millis, SECOND},
};

use crate::{
    operator::JOBS,
    world::{Mix, World},
};

/// A failover in a fleet with nothing else wrong takes a few round trips.
const FAILOVER_BOUND: Millis = SECOND;

impl World {
    pub fn next_fault(&mut self) {
        if !self.is_troubled {
            return;
        }
        self.totals.faults += 1;
        self.last_disturbance = self.now;
        let host = self.rng.usize(..self.hosts.len());
        // Faults that last about one session timeout decide whether a lease lapses.
        let length = self.rng.i64(0..2 * self.session_timeout);
        let fault = match self.mix {
            Mix::Shapes if self.rng.u8(..3) == 0 => self.rng.u8(..4),
            Mix::Crashes | Mix::Chain if self.rng.u8(..4) > 0 => self.rng.u8(..4),
            Mix::Outages if self.rng.bool() => [12, 12, 13][self.rng.usize(..3)],
            _ => self.rng.u8(..16),
        };
        match fault {
            0..3 => self.kill(host, true),
            3 => self.kill(host, false),
            4 | 5 => self.cut(host, length),
            6 => (0..self.hosts.len()).for_each(|host| self.cut(host, length)),
            7 | 8 => self.hosts[host].frozen_until = self.hosts[host].frozen_until.max(self.now + length),
            9 if self.checker.punctuality.has_exact_clocks => self.cut(host, length),
            9 => {
                self.hosts[host].skew =
                    [-300 * SECOND, -3 * SECOND, 0, 3 * SECOND, 10 * SECOND, 30 * DAY][self.rng.usize(..6)]
            }
            10 => self.tell(host, Input::Drain),
            11 => self.tell(host, Input::Quit),
            // These two faults last from less than a session timeout to more than an outage tolerance.
            12 => self.cut(host, 2 * length),
            13 => {
                self.store_down_until = self.store_down_until.max(self.now + 2 * length);
                (0..self.hosts.len()).for_each(|host| self.cut(host, 2 * length));
            }
            _ if self.hosts[host].member.level < Level::OUTAGES => {}
            14 => self.hosts[host].lacks = self.rng.choice(JOBS).and_then(|job| job.parse().ok()),
            _ => {
                self.set_unhealthy(host, true);
                self.at(self.now + length, move |world| world.set_unhealthy(host, false));
            }
        }
        self.trace(|| format!("fault {fault} on host{host}, for {length} ms; its skew is {}", self.hosts[host].skew));
        self.within(8 * SECOND, Self::next_fault);
    }

    /// Aims a fault at the time between an early claim and its start, which random faults seldom hit.
    pub fn race_early_claim(&mut self, host: usize, uid: Uid) {
        if self.mix == Mix::Chain || !self.checker.punctuality.has_exact_clocks || self.rng.u8(..8) > 0 {
            return;
        }
        self.within(600, move |world| {
            let job = world.jobs().into_iter().find(|job| job.control.uid == uid);
            let Some(job) = job.filter(|_| world.is_troubled) else { return };
            world.totals.faults += 1;
            world.last_disturbance = world.now;
            world.trace(|| format!("a fault races an early claim of {} on host{host}", job.name));
            match world.rng.u8(..4) {
                0 => world.kill(host, true),
                1 => {
                    world.cut(host, 2 * SECOND);
                    world.stop(&job, None, &[]);
                }
                _ => {
                    world.cut(host, 2 * SECOND);
                    world.edit(&job, |edit| apply::switch(edit, false, &[]));
                }
            }
        });
    }

    fn set_unhealthy(&mut self, host: usize, is_unhealthy: bool) {
        self.hosts[host].is_unhealthy = is_unhealthy;
        self.tell(host, Input::Health(is_unhealthy.then(|| "its disk is full".into())));
    }

    fn cut(&mut self, host: usize, length: Millis) {
        let until = self.hosts[host].cut_until.max(self.now + length);
        self.hosts[host].cut_until = until;
        self.in_session(host, until, move |world| world.reconnect(host));
    }

    pub fn heal(&mut self) {
        (self.is_troubled, self.lost_replies) = (false, 0);
        self.hosts.iter_mut().for_each(|host| (host.skew, host.lacks) = (0, None));
        self.order_fleet(|orders| (orders.drained, orders.pauses) = Default::default());
    }

    /// Returns whether some executor is free to take over, and none has been in trouble lately.
    fn is_calm(&self) -> bool {
        let orders = self.store.now(&NodeKey::FleetOrders).decode::<FleetOrders>().ok().flatten().unwrap_or_default().0;
        let mut registered = self.hosts.iter().filter_map(|host| Some((host, &host.session.as_ref()?.0))).peekable();
        registered.peek().is_some()
            && registered.all(|(host, id)| {
                let member = self.store.now(&NodeKey::Member(id.clone())).decode::<Member>().ok().flatten();
                host.life.as_ref().is_some_and(|life| life.me == *id)
                    && host.cut_until.max(host.frozen_until) + self.session_timeout < self.now
                    && member.is_some_and(|(member, _)| !member.leaving && member.unhealthy.is_none())
                    && !orders.drained.contains(&id.name)
            })
    }

    /// Unless the death `is_confirmed`, attempts that tolerate an outage have to be waited for.
    pub fn time_failover(&mut self, vanished: &MemberId, is_confirmed: bool) {
        let (since, mut orphans) = (self.now, self.checker.movable_attempts_of(&vanished.name, is_confirmed));
        // An earlier executor of the same name may still be waited for.
        orphans.retain(|(_, id)| {
            let record = self.store.now(&NodeKey::Record(id.job, id.record_index)).decode::<Record>().ok().flatten();
            record.is_some_and(|(record, _)| record.attempt().is_some_and(|attempt| attempt.holder == *vanished))
        });
        if orphans.is_empty() || !self.is_calm() {
            return;
        }
        self.at(since + FAILOVER_BOUND, move |world| {
            if world.last_disturbance < since && world.is_calm() {
                world.totals.timed_failovers += 1;
                world.checker.expect_taken_over(&orphans);
            }
        });
    }
}
