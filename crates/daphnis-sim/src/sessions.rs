//! How executors come and go: sessions that open and expire, crashes, and the clean-up after them.

use daphnis_engine::{
    executor::{Config, Input, Registration, StateMachine},
    recovery::{Note, Processes, Unreleased},
};
use daphnis_model::{
    encode,
    fleet::{Member, MemberId},
    layout::NodeKey,
    level::Level,
    name::Uid,
    record::Record,
    time::{Millis, SECOND, WallTime},
    txn::{Life, Op},
};

use crate::{Sabotage, machine::Executor, world::World};

const RETRY: Millis = 200;

impl World {
    pub fn boot(&mut self, host: usize) {
        self.recover(host);
        if !self.can_register(host) {
            return self.at(self.now + RETRY, move |world| world.boot(host));
        }
        // Somebody may go back to the old version after the level has risen.
        if self.checker.has_old_executors && self.level() > Level::FIRST && self.rng.bool() {
            self.hosts[host].member.level = Level::FIRST;
        }
        // An old executor refuses a namespace of a later level, and then somebody upgrades it.
        let is_refused =
            self.hosts[host].member.level < self.level() && self.settings.sabotage != Some(Sabotage::LevelCheck);
        if is_refused || self.rng.u8(..4) == 0 {
            self.hosts[host].member.level = Level::OWN;
        }
        let believed = if self.settings.sabotage == Some(Sabotage::Lease) { 3 } else { 1 } * self.session_timeout;
        let member = Member { session_timeout: believed, ..self.hosts[host].member.clone() };
        let registration = self.register(host, &member);
        let (me, drain_timeout) = (registration.me.clone(), self.rng.bool().then_some(2 * SECOND));
        let has_remote_store = member.level >= Level::OUTAGES;
        let machine = StateMachine::new(Config { registration, member, drain_timeout, has_remote_store });
        (self.hosts[host].frozen_until, self.hosts[host].is_unhealthy) = (WallTime(0), false);
        self.hosts[host].life = Some(Executor::new(me, self.new_id(), machine, self.store.latest()));
        self.turn(host);
    }

    fn can_register(&self, host: usize) -> bool {
        self.hosts[host].session.is_none() && self.hosts[host].cut_until <= self.now
    }

    fn register(&mut self, host: usize, member: &Member) -> Registration {
        let id = self.new_id();
        let me = MemberId { sequence: id as u32, name: self.hosts[host].name.clone(), incarnation: Uid(id.into()) };
        self.trace(|| format!("{me} joins, with a skew of {}: {member:?}", self.hosts[host].skew));
        self.keep(host, Note::Joining(me.incarnation));
        let nodes = [(NodeKey::Member(me.clone()), encode(member)), (NodeKey::NameHold(me.name.clone()), Vec::new())];
        _ = self.commit("", &nodes.map(|(key, data)| Op::Create(key, data, Life::Ephemeral)).to_vec().into());
        self.hosts[host].session = Some((me.clone(), self.now));
        self.expire(host, me.clone());
        let (session_timeout, store_time) = (member.session_timeout, (self.now, self.monotonic(), self.monotonic()));
        Registration { me, session_timeout, connecting: self.monotonic(), store_time }
    }

    /// An old executor keeps nothing on its disk.
    pub fn keep(&mut self, host: usize, note: Note) {
        if self.hosts[host].member.level >= Level::OUTAGES {
            if let Note::Ended(id, ..) = &note {
                self.checker.on_kept(*id);
            }
            if let Note::ClaimingEarly(id, _) = &note {
                self.race_early_claim(host, id.job);
            }
            if self.settings.sabotage != Some(Sabotage::KeptOutcomes) || !matches!(note, Note::Ended(..)) {
                self.hosts[host].kept.add(note);
            }
        }
    }

    /// The executor has learnt that its session is over. An old one exits, and a new one joins again.
    pub fn lose_session(&mut self, host: usize) {
        if self.hosts[host].member.level < Level::OUTAGES {
            self.kill(host, true);
        } else if let Some(life) = self.hosts[host].life.as_mut().filter(|life| !life.is_rejoining) {
            life.is_rejoining = true;
            life.watches.clear();
            self.in_life(host, self.now + 10, move |world| world.rejoin(host));
        }
    }

    fn rejoin(&mut self, host: usize) {
        if !self.can_register(host) || self.hosts[host].frozen_until > self.now {
            return self.in_life(host, self.now + RETRY, move |world| world.rejoin(host));
        }
        let Some(member) = self.hosts[host].life.as_ref().map(|life| life.machine.member().clone()) else { return };
        let registration = self.register(host, &member);
        let Some(life) = &mut self.hosts[host].life else { return };
        (life.me, life.view, life.is_rejoining) = (registration.me.clone(), self.store.latest(), false);
        (life.last_request, life.last_reply) = Default::default();
        self.totals.attempts_kept += life.processes.len() as u64;
        life.inbox.push(Input::Rejoined(registration));
        self.turn(host);
    }

    fn expire(&mut self, host: usize, member: MemberId) {
        let Some((_, heard)) = self.hosts[host].session.as_ref().filter(|(current, _)| *current == member) else {
            return;
        };
        // After an outage, the store gives every session its whole timeout again.
        match self.store_down_until.max(*heard) + self.session_timeout {
            expiry if expiry <= self.now => {
                self.checker.on_expiry(&member.name, self.session_timeout, self.now);
                self.end_session(host, &member, false);
            }
            expiry => self.at(expiry, move |world| world.expire(host, member)),
        }
    }

    fn end_session(&mut self, host: usize, member: &MemberId, is_confirmed: bool) {
        if self.hosts[host].session.take_if(|(current, _)| current == member).is_some() {
            self.trace(|| format!("{member} vanishes"));
            let nodes = [NodeKey::Member(member.clone()), NodeKey::NameHold(member.name.clone())];
            _ = self.commit("", &nodes.map(|key| Op::Delete(key, None)).to_vec().into());
            self.time_failover(member, is_confirmed);
        }
    }

    /// Ends an idle executor and its session, for good.
    pub fn remove(&mut self, host: usize) {
        if let Some(life) = self.hosts[host].life.take() {
            self.end_session(host, &life.me, true);
        }
    }

    /// Ends the executor and all that it started. A supervisor that survives frees its shards, and starts another.
    pub fn kill(&mut self, host: usize, has_supervisor: bool) {
        let Some(life) = self.hosts[host].life.take() else { return };
        self.trace(|| format!("{} ends", life.me));
        life.processes.into_keys().for_each(|id| self.checker.on_exit(id, None));
        let mut kept = std::mem::take(&mut self.hosts[host].kept);
        kept.add(Note::Joining(life.me.incarnation));
        if has_supervisor {
            kept.confirm_death(self.monotonic());
        }
        if has_supervisor || self.rng.u8(..3) > 0 {
            self.hosts[host].inherited.push(kept);
        } else {
            self.trace(|| format!("host{host} is replaced, so its disk is lost"));
            self.checker.on_disk_lost(&life.me.name);
            self.within(30 * SECOND, move |world| world.declare_dead(host, &kept));
        }
        if has_supervisor {
            let reachable = self.hosts[host].cut_until.max(self.now);
            self.at(reachable + 10, move |world| world.recover(host));
        }
        self.within(if has_supervisor { SECOND } else { 12 * SECOND }, move |world| world.boot(host));
    }

    /// Cleans up after dead executors, as a supervisor does after a crash and an executor does at its start.
    fn recover(&mut self, host: usize) {
        if self.hosts[host].cut_until <= self.now {
            for kept in std::mem::take(&mut self.hosts[host].inherited) {
                self.release(host, &kept, kept.attempts().map(|id| (id.job, id.record_index)).collect());
            }
        }
    }

    /// An admin knows only which executor is dead, so every record has to be checked.
    fn declare_dead(&mut self, host: usize, lost: &Unreleased) {
        let mut known = Unreleased::default();
        known.incarnations.clone_from(&lost.incarnations);
        let shard = |key: &NodeKey| {
            if let NodeKey::Record(job, record_index) = key { Some((*job, *record_index)) } else { None }
        };
        self.release(host, &known, self.store.keys().filter_map(shard).collect());
    }

    fn release(&mut self, host: usize, kept: &Unreleased, shards: Vec<(Uid, u32)>) {
        for (job, record_index) in shards {
            let key = NodeKey::Record(job, record_index);
            let Ok(Some((stored, version))) = self.store.now(&key).decode::<Record>() else { continue };
            let mut record = stored.clone();
            kept.amend((job, record_index), &mut record, |_| Processes::Gone);
            if record != stored {
                _ = self.commit("recovery", &vec![Op::Set(key, encode(&record), Some(version))].into());
            }
        }
        let session = self.hosts[host].session.clone();
        if let Some((member, _)) = session.filter(|(member, _)| kept.incarnations.contains(&member.incarnation)) {
            self.end_session(host, &member, true);
        }
    }
}
