//! What goes wrong.

use daphnis_engine::node::Input;
use daphnis_model::{
    fleet::{FleetOrders, Member, MemberId},
    layout::Key,
    time::{DAY, Millis, SECOND},
};

use crate::world::World;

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
        // Lengths around the session timeout are where leases are decided.
        let length = self.rng.i64(0..2 * self.session_timeout);
        let fault = self.rng.u8(..12);
        match fault {
            0..3 => self.kill(host, true),
            3 => self.kill(host, false),
            4 | 5 => self.cut(host, length),
            6 => (0..self.hosts.len()).for_each(|host| self.cut(host, length)),
            7 | 8 => self.hosts[host].frozen_until = self.hosts[host].frozen_until.max(self.now + length),
            9 => {
                self.hosts[host].skew =
                    [-300 * SECOND, -3 * SECOND, 0, 3 * SECOND, 10 * SECOND, 30 * DAY][self.rng.usize(..6)]
            }
            10 => self.tell(host, Input::Drain),
            _ => self.tell(host, Input::Quit),
        }
        self.trace(|| format!("fault {fault} on host{host}, for {length} ms; its skew is {}", self.hosts[host].skew));
        self.within(8 * SECOND, Self::next_fault);
    }

    fn cut(&mut self, host: usize, length: Millis) {
        let until = self.hosts[host].cut_until.max(self.now + length);
        self.hosts[host].cut_until = until;
        self.in_life(host, until, move |world| world.reconnect(host));
    }

    pub fn heal(&mut self) {
        (self.is_troubled, self.lost_replies) = (false, 0);
        self.hosts.iter_mut().for_each(|host| host.skew = 0);
        self.order_fleet(|orders| orders.drained.clear());
    }

    /// Whether some executor is free to take over, and none has been in trouble lately.
    fn is_calm(&self) -> bool {
        let orders = self.store.now(&Key::FleetOrders).decode::<FleetOrders>().ok().flatten().unwrap_or_default().0;
        let mut registered = self.hosts.iter().filter_map(|host| Some((host, &host.session.as_ref()?.0))).peekable();
        registered.peek().is_some()
            && registered.all(|(host, id)| {
                let member = self.store.now(&Key::Member(id.clone())).decode::<Member>().ok().flatten();
                host.life.as_ref().is_some_and(|life| life.me == *id)
                    && host.cut_until.max(host.frozen_until) + self.session_timeout < self.now
                    && member.is_some_and(|(member, _)| !member.leaving)
                    && !orders.drained.contains(&id.name)
            })
    }

    pub fn time_failover(&mut self, vanished: &MemberId) {
        let (since, orphans) = (self.now, self.checker.movable_attempts_of(&vanished.name));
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
