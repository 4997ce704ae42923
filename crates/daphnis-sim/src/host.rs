//! A simulated host runs the real `StateMachine`, with the keepers and the supervisor that enforce its deadlines.

use daphnis_engine::{
    clock::Now,
    executor::{Effect, Exit, Input},
};
use daphnis_model::time::{Millis, WallTime};

use crate::world::World;

const LONGEST_SLEEP: Millis = 500;

impl World {
    /// Does `action` at `time`, if the host's present executor process is still alive then.
    pub fn in_life(&mut self, host: usize, time: WallTime, action: impl FnOnce(&mut Self) + 'static) {
        let pid = self.hosts[host].life.as_ref().map(|life| life.pid);
        self.at(time, move |world| {
            if pid.is_some() && world.hosts[host].life.as_ref().map(|life| life.pid) == pid {
                action(world);
            }
        });
    }

    pub fn clocks(&self, host: usize) -> Now {
        Now { wall: self.now + self.hosts[host].skew, monotonic: self.monotonic() }
    }

    /// Does `action` at `time`, unless the executor has given up its present session by then.
    pub fn in_session(&mut self, host: usize, time: WallTime, action: impl FnOnce(&mut Self) + 'static) {
        let session = move |world: &Self| {
            world.hosts[host].life.as_ref().filter(|life| !life.is_rejoining).map(|life| life.me.sequence)
        };
        let first = session(self);
        self.at(time, move |world| {
            if first.is_some() && session(world) == first {
                action(world);
            }
        });
    }

    pub fn tell(&mut self, host: usize, input: Input) {
        let Some(life) = &mut self.hosts[host].life else { return };
        life.inbox.push(input);
        self.wake(host, self.now);
    }

    fn wake(&mut self, host: usize, time: WallTime) {
        let time = time.max(self.hosts[host].frozen_until);
        let Some(life) = self.hosts[host].life.as_mut().filter(|life| time < life.wake) else { return };
        life.wake = time;
        self.in_life(host, time, move |world| {
            if let Some(life) = world.hosts[host].life.as_mut().filter(|life| life.wake == time) {
                life.wake = WallTime::MAX;
                world.turn(host);
            }
        });
    }

    pub fn turn(&mut self, host: usize) {
        if self.hosts[host].frozen_until > self.now {
            return self.wake(host, self.now);
        }
        let now = self.clocks(host);
        let Some(life) = &mut self.hosts[host].life else { return };
        let started = std::time::Instant::now();
        for input in std::mem::take(&mut life.inbox) {
            self.traffic.watch_events += u64::from(matches!(input, Input::Changed(_)));
            life.machine.handle(input, now);
        }
        let (effects, sleep) = (life.machine.advance(now), life.machine.sleep_for(now));
        self.traffic.longest_turn = self.traffic.longest_turn.max(started.elapsed());
        self.wake(host, self.now + sleep.clamp(1, LONGEST_SLEEP));
        for effect in effects {
            if self.hosts[host].life.is_some() {
                self.perform(host, effect);
            }
        }
    }

    fn perform(&mut self, host: usize, effect: Effect) {
        self.traffic.count(&effect);
        match effect {
            Effect::Read(keys) => self.request(host, move |world| world.serve_read(host, &keys)),
            Effect::Commit(id, txn) => self.request(host, move |world| {
                let result = world.serve_write(host, &txn);
                world.reply(host, Input::Committed(id, result));
            }),
            Effect::Renew(txn) => self.request(host, move |world| {
                let result = world.serve_write(host, &txn).map(|()| world.now);
                world.reply(host, Input::Renewed(result));
            }),
            Effect::Watch(key) => self.request(host, move |world| {
                world.show(host, world.store.latest());
                world.hosts[host].life.as_mut().map(|life| life.watches.insert(key.clone()));
                world.reply(host, Input::Changed(key));
            }),
            Effect::Unwatch(key) => self
                .request(host, move |world| _ = world.hosts[host].life.as_mut().map(|life| life.watches.remove(&key))),
            Effect::Start(launch) => self.start_process(host, *launch),
            Effect::Halt(id, halt) => self.halt_process(host, id, halt),
            Effect::Deadlines { attempts, executor } => {
                self.set_deadlines(host, (WallTime(attempts.0), WallTime(executor.0)))
            }
            Effect::Handlers(..) => {}
            Effect::Keep(note) => self.keep(host, note),
            // The simulator makes its own faults, and orders no drill.
            Effect::Harm(_) => {}
            Effect::Rejoin => self.lose_session(host),
            Effect::Notice(notice) => self.trace(|| format!("host{host} says: {notice:?}")),
            Effect::Exit(exit) => {
                let is_busy = self.hosts[host].life.as_ref().is_some_and(|life| !life.processes.is_empty());
                self.checker.expect(crate::Promise::StopMeansStopped, exit == Exit::Expelled || !is_busy, || {
                    "a drain left attempts running".into()
                });
                self.kill(host, true);
            }
        }
    }

    fn set_deadlines(&mut self, host: usize, deadlines: (WallTime, WallTime)) {
        let Some(life) = &mut self.hosts[host].life else { return };
        let old = std::mem::replace(&mut life.deadlines, deadlines);
        let current =
            move |world: &Self| world.hosts[host].life.as_ref().map(|life| life.deadlines).unwrap_or_default();
        if old.0 != deadlines.0 {
            self.in_life(host, deadlines.0, move |world| world.end_lease(host));
        }
        self.in_life(host, deadlines.1, move |world| {
            if current(world).1 <= world.now {
                world.kill(host, true);
            }
        });
    }
}
