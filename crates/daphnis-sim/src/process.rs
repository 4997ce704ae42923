//! Simulated attempts, with their keepers and the stop ladder.

use std::sync::Arc;

use daphnis_engine::{
    executor::{Halt, Input, Launch},
    shard::{Ending, Verdict},
};
use daphnis_model::{Blob, keys::NewList, logs::AttemptId, run::StopCause, time::Millis};

use crate::{
    machine::Process,
    world::{HANG, Mix, World},
};

pub const GRACE: Millis = 600;

/// Most attempts write an output that no other attempt writes.
pub fn output_of(id: AttemptId) -> Option<String> {
    (!id.fence.is_multiple_of(5)).then(|| id.to_string())
}

impl World {
    pub fn start_process(&mut self, host: usize, launch: Launch) {
        let id = launch.id;
        self.totals.attempts += 1;
        self.trace(|| {
            format!(
                "host{host} starts {id}: {} {} shard {} stage {} {:?}",
                launch.job, launch.run, launch.shard, launch.stage, launch.stopped
            )
        });
        let is_unable = self.hosts[host].is_unhealthy || self.hosts[host].lacks.as_ref() == Some(&launch.job);
        if is_unable && launch.stopped.is_none() {
            return self.report_ending(host, id, Verdict::NotStarted, None);
        }
        let Some(life) = &mut self.hosts[host].life else { return };
        let (has_hook, lease_extension) = (launch.spec.hooks.post_force_stop.is_some(), launch.lease_extension);
        life.processes.insert(
            id,
            Process { has_hook, lease_extension, unfinished_keys: launch.unfinished_keys.clone(), halt: None },
        );
        self.checker.on_start(&launch, &self.hosts[host].name, self.now);
        self.checker.check_upstream(&launch, |key| self.store.now(key));
        if let Some(cause) = launch.stopped {
            return self.halt_process(host, id, Halt::Ladder(cause));
        }
        if launch.spec.service && (!self.is_troubled || self.rng.u8(..4) > 0) {
            return;
        }
        let length = match self.rng.u8(..20) {
            0..4 if self.mix == Mix::Chain => self.rng.i64(0..50),
            0 if self.is_troubled => HANG,
            1..8 if self.is_troubled && self.mix == Mix::Outages => self.rng.i64(0..HANG),
            1..6 if self.is_troubled => self.rng.i64(500..4000),
            _ => self.rng.i64(0..50),
        };
        let verdict = if self.rng.u8(..8) == 0 { Verdict::Failed } else { Verdict::Succeeded };
        self.in_life(host, self.now + length / 2, move |world| {
            if world.process(host, id).is_some() && world.rng.u8(..4) == 0 {
                world.tell(host, Input::Checkpoint(id, Blob(id.fence.to_be_bytes().to_vec().into())));
            }
        });
        self.in_life(host, self.now + length, move |world| {
            if world.process(host, id).is_some_and(|process| process.halt.is_none()) {
                world.end_process(host, id, verdict);
            }
        });
        if let Some(timeout) = launch.spec.task(launch.stage).timeout() {
            self.in_life(host, self.now + timeout.0, move |world| {
                if world.process(host, id).is_some_and(|process| process.halt.is_none()) {
                    world.tell(host, Input::Stopping(id, StopCause::Timeout));
                    world.halt_process(host, id, Halt::Ladder(StopCause::Timeout));
                }
            });
        }
    }

    fn process(&mut self, host: usize, id: AttemptId) -> Option<&mut Process> {
        self.hosts[host].life.as_mut()?.processes.get_mut(&id)
    }

    pub fn halt_process(&mut self, host: usize, id: AttemptId, halt: Halt) {
        let Some(process) = self.process(host, id) else { return };
        let (verdict, longest) = match (process.halt, halt) {
            (_, Halt::Interrupt(margin)) => (Verdict::Interrupted, margin),
            (Some(_), _) => return,
            (None, Halt::Hurry) => (Verdict::Stopped(StopCause::Shutdown), 20),
            (None, Halt::Ladder(cause)) => (Verdict::Stopped(cause), GRACE),
        };
        process.halt = Some(halt);
        let end = self.now + self.rng.i64(0..=longest);
        self.in_life(host, end, move |world| {
            if world.process(host, id).is_some_and(|process| process.halt == Some(halt)) {
                world.end_process(host, id, verdict);
            }
        });
    }

    /// The keepers kill their trees, whether or not the executor is frozen.
    pub fn end_lease(&mut self, host: usize) {
        let Some(life) = &self.hosts[host].life else { return };
        let deadlines = life.processes.iter().map(|(id, process)| (*id, life.deadlines.0 + process.lease_extension));
        if life.deadlines.0 > self.now {
            return;
        }
        for (id, deadline) in deadlines.collect::<Vec<_>>() {
            if deadline <= self.now {
                self.end_process(host, id, Verdict::Interrupted);
            } else {
                self.in_life(host, deadline, move |world| world.end_lease(host));
            }
        }
    }

    fn end_process(&mut self, host: usize, id: AttemptId, verdict: Verdict) {
        let Some(process) = self.hosts[host].life.as_mut().and_then(|life| life.processes.remove(&id)) else { return };
        self.trace(|| format!("host{host} ends {id}: {verdict:?}"));
        if verdict == Verdict::Interrupted {
            self.checker.on_interrupted(id, process.lease_extension, self.now);
        }
        self.checker.on_exit(id, Some((verdict, process.has_hook)));
        let unfinished = process.unfinished_keys.filter(|_| verdict == Verdict::Succeeded);
        let list = unfinished.and_then(|unfinished| self.list_of(id, unfinished));
        self.report_ending(host, id, verdict, list);
    }

    fn report_ending(&mut self, host: usize, id: AttemptId, verdict: Verdict, list: Option<Arc<NewList>>) {
        let at = self.clocks(host).wall;
        let output = output_of(id).filter(|_| verdict == Verdict::Succeeded && list.is_none());
        let ending = Ending {
            at,
            verdict,
            exit_code: None,
            message: None,
            log_bytes: 0,
            shared_worker_died: false,
            output,
            usage: None,
            list,
        };
        self.tell(host, Input::Ended(id, ending));
    }
}
