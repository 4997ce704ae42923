//! One incarnation of an executor, less its I/O. The real executor and the simulator both drive this.
//!
//! Tell it what happened with [`Node::handle`], then call [`Node::advance`] and carry out the effects.

mod agent;
mod catalog;
mod holders;
mod io;
mod leader;
mod registry;
mod slots;

use std::collections::BTreeMap;

use agent::{Agent, Context, Duty};
use catalog::Catalog;
use daphnis_model::{
    encode,
    fleet::{FleetOrders, Member, MemberId, NameHold, Page},
    layout::Key,
    name::Name,
    run::StopCause,
    time::{Millis, NOTABLE_SKEW, SECOND, Span},
    txn::{Found, Op, Rejection},
};
pub use io::{Effect, Exit, Halt, HandlerJob, Input, Launch, Now};
use io::{Io, Writer};
use leader::Leader;

use crate::{
    clock::{ClockGuard, TRUSTED_LEAD},
    lease::Lease,
};

/// How long an executor that was told to quit waits for the store to take its last outcomes.
const LAST_WRITES: Millis = 3 * SECOND;

pub struct Config {
    pub me: MemberId,
    /// As registered.
    pub member: Member,
    pub drain_timeout: Option<Millis>,
    /// A steady time from before the session was opened.
    pub connecting: Millis,
    /// The store's clock at registration, and the steady times around that write.
    pub store_time: (Millis, Millis, Millis),
}

pub struct Node {
    me: MemberId,
    member: Member,
    drain_timeout: Option<Millis>,
    io: Io,
    catalog: Catalog,
    agent: Agent,
    pages: BTreeMap<u32, Page>,
    /// As last told to the workers.
    handler_jobs: BTreeMap<Name, HandlerJob>,
    /// `None` until read.
    is_drained: Option<bool>,
    /// The member before this one in the latch.
    predecessor: Option<MemberId>,
    leader: Option<Leader>,
    lease: Lease,
    has_lease: bool,
    renewal_sent: Millis,
    deadlines: (Millis, Millis),
    clock: ClockGuard,
    reported_skew: Millis,
    leaving: Option<Leaving>,
}

struct Leaving {
    exit: Exit,
    /// How attempts are ended, and from when.
    halt: Option<(Halt, Millis)>,
    give_up_at: Option<Millis>,
}

impl Node {
    pub fn new(Config { me, member, drain_timeout, connecting, store_time }: Config) -> Self {
        let mut io = Io::default();
        for key in [Key::Controls, Key::FleetOrders, Key::Placement(me.clone())] {
            io.watch(key);
        }
        io.read(Key::Members);
        let mut clock = ClockGuard::default();
        clock.observe(store_time.0, store_time.1, store_time.2);
        Self {
            agent: Agent::new(member.slots, member.failover_slots),
            lease: Lease::new(member.session_timeout, connecting),
            me,
            member,
            drain_timeout,
            io,
            catalog: Catalog::default(),
            pages: BTreeMap::new(),
            handler_jobs: BTreeMap::new(),
            is_drained: None,
            predecessor: None,
            leader: None,
            has_lease: true,
            renewal_sent: connecting,
            deadlines: (0, 0),
            clock,
            reported_skew: 0,
            leaving: None,
        }
    }

    pub fn is_leader(&self) -> bool {
        self.leader.is_some()
    }

    /// When attempts are ended unless the lease is renewed, on the steady clock.
    pub fn lease_lapses_at(&self) -> Millis {
        self.lease.lapses_at()
    }

    /// Shards that wait for a slot.
    pub fn queued(&self) -> usize {
        self.agent.queued()
    }

    pub fn job(&self, name: &Name) -> Option<&crate::Job> {
        self.catalog.job(name)
    }

    pub fn handle(&mut self, input: Input, now: Now) {
        match input {
            Input::Read(answers) => {
                for (key, found) in self.io.take_read().into_iter().zip(answers) {
                    self.on_read(&key, found, now);
                }
            }
            Input::Committed(id, result) => self.on_committed(id, &result, now),
            Input::Renewed(result) => {
                self.lease.answered(result.is_ok(), now.steady);
                match result {
                    Ok(store_time) => self.clock.observe(store_time, self.renewal_sent, now.steady),
                    Err(Rejection::Conflict(_)) => self.io.emit(Effect::Exit(Exit::Expelled)),
                    Err(_) => {}
                }
            }
            Input::Changed(key) => self.on_changed(key),
            Input::Checkpoint(id, data) => self.agent.on_progress(id, |progress| progress.checkpoint = Some(data)),
            Input::Stopping(id, cause) => self.agent.on_progress(id, |progress| progress.stopping = Some(cause)),
            Input::Ended(id, mut ending) => {
                ending.at = ending.at.min(self.clock.trusted(now.wall, now.steady));
                self.agent.on_ended(id, ending);
            }
            Input::Drain => self.leave(Exit::Drained, now).exit = Exit::Drained,
            Input::Quit => {
                let leaving = self.leave(Exit::Drained, now);
                (leaving.exit, leaving.halt) = (Exit::Drained, Some((Halt::Hurry, now.steady)));
            }
        }
    }

    pub fn advance(&mut self, now: Now) -> Vec<Effect> {
        self.keep_lease(now);
        let now = Now { wall: self.clock.trusted(now.wall, now.steady), ..now };
        if let Some(leader) = &mut self.leader {
            for (shard, tended) in leader.advance(&self.catalog, now, &mut self.io) {
                self.agent.set_duty(shard, Duty::Tended, tended);
            }
        }
        for job in self.agent.jobs_due() {
            self.catalog.follow(job, &mut self.io);
        }
        let context = Context {
            me: &self.me,
            catalog: &self.catalog,
            now: now.wall,
            has_lease: self.has_lease,
            takes_work: self.is_drained == Some(false) && self.leaving.is_none(),
        };
        for job in self.agent.advance(&context, &mut self.io) {
            self.tell_workers(&job);
            if !self.agent.has_shards_of(&job)
                && (self.leader.is_none() || self.catalog.job(&job).is_none())
                && !self.catalog.is_loading(&job, &self.io)
            {
                self.catalog.forget(&job);
            }
        }
        self.finish_leaving(now);
        self.io.flush()
    }

    /// How long until [`Node::advance`] has something to do although nothing has happened.
    pub fn sleep_for(&self, now: Now) -> Millis {
        let now = Now { wall: self.clock.trusted(now.wall, now.steady), ..now };
        let lease = if self.has_lease { self.lease.lapses_at() } else { now.steady + self.lease.margin() / 2 };
        let leaving = self.leaving.iter().flat_map(|leaving| [leaving.halt.map(|halt| halt.1), leaving.give_up_at]);
        let steady =
            leaving.chain([self.lease.next_renewal(), self.leader.as_ref().and_then(|leader| leader.next_wake(now))]);
        let steady = steady.flatten().filter(|at| *at > now.steady).fold(lease, Millis::min) - now.steady;
        self.agent.next_wake().map_or(steady, |wake| steady.min(wake - now.wall)).max(0)
    }

    fn keep_lease(&mut self, now: Now) {
        if self.lease.next_renewal().is_some_and(|at| at <= now.steady) {
            let clock_skew = self.clock.skew(now.wall, now.steady);
            self.report_skew(clock_skew);
            let hold = encode(&NameHold { incarnation: self.me.incarnation, clock_skew });
            let ops = vec![
                Op::Check(Key::Member(self.me.clone()), None),
                Op::Set(Key::NameHold(self.me.name.clone()), hold, None),
            ];
            self.io.emit(Effect::Renew(ops.into()));
            self.lease.sent(now.steady);
            self.renewal_sent = now.steady;
        }
        let has_lease = now.steady < self.lease.lapses_at();
        if has_lease != self.has_lease {
            self.has_lease = has_lease;
            if has_lease {
                self.io.emit(Effect::Notice("the lease is renewed; work goes on".into()));
                self.agent.revisit_all();
            } else {
                self.io.emit(Effect::Notice(
                    "the lease has lapsed, as the store does not answer; ending all attempts".into(),
                ));
                self.agent.registry.halt_all(Halt::Interrupt(self.lease.margin()), &mut self.io);
            }
        }
        // With no lease and nothing running, the warden need only know that this process is not frozen.
        let idle = !has_lease && !self.agent.registry.has_live_attempts();
        let executor = if idle { now.steady + self.member.session_timeout / 2 } else { self.lease.warden_acts_at() };
        let deadlines = (self.lease.kills_at(), executor);
        if deadlines != self.deadlines {
            self.deadlines = deadlines;
            self.io.emit(Effect::Deadlines { attempts: deadlines.0, executor });
        }
    }

    fn report_skew(&mut self, skew: Millis) {
        if (skew - self.reported_skew).abs() < NOTABLE_SKEW {
            return;
        }
        self.reported_skew = skew;
        let amount = Span(skew.abs() / SECOND * SECOND);
        self.io.emit(Effect::Notice(match skew {
            _ if skew.abs() < NOTABLE_SKEW => "this host's clock agrees with ZooKeeper's again".into(),
            ..0 => format!("clock skew: this host is {amount} behind ZooKeeper, so its shards start that late"),
            0..=TRUSTED_LEAD => {
                format!("clock skew: this host is {amount} ahead of ZooKeeper, so its shards start early")
            }
            _ => {
                format!("clock skew: this host is {amount} ahead of ZooKeeper; scheduling by ZooKeeper's clock instead")
            }
        }));
    }

    fn leave(&mut self, exit: Exit, now: Now) -> &mut Leaving {
        if self.leaving.is_none() {
            self.member.leaving = true;
            self.announce();
            self.agent.revisit_all();
        }
        let halt = self.drain_timeout.map(|timeout| (Halt::Ladder(StopCause::Shutdown), now.steady + timeout));
        self.leaving.get_or_insert(Leaving { exit, halt, give_up_at: None })
    }

    fn announce(&mut self) {
        self.io.commit(Writer::Member, vec![Op::Set(Key::Member(self.me.clone()), encode(&self.member), None)].into());
    }

    fn finish_leaving(&mut self, now: Now) {
        let Some(leaving) = &mut self.leaving else { return };
        if let Some((halt, _)) = leaving.halt.filter(|(_, at)| *at <= now.steady) {
            self.agent.registry.halt_all(halt, &mut self.io);
            if halt == Halt::Hurry && !self.agent.registry.has_live_attempts() {
                leaving.give_up_at.get_or_insert(now.steady + LAST_WRITES);
            }
        }
        let gives_up =
            leaving.give_up_at.is_some_and(|at| at <= now.steady) && !self.agent.registry.has_live_attempts();
        if gives_up || self.agent.is_at_rest() {
            self.io.emit(Effect::Exit(leaving.exit));
        }
    }

    fn on_changed(&mut self, key: Key) {
        self.io.watch_is_set(&key);
        match &key {
            Key::Controls => {
                self.catalog.names().for_each(|name| self.io.read(Key::Control(name.clone())));
                if self.leader.is_some() {
                    self.io.read(key);
                }
            }
            Key::Control(name) if self.catalog.follows(name) => self.io.read(key),
            Key::Control(name) if self.leader.is_some() => self.catalog.follow(name, &mut self.io),
            Key::Control(_) => {}
            Key::Record(uid, slot) => {
                if let Some(name) = self.catalog.name(*uid) {
                    self.agent.on_record_changed((name.clone(), *slot));
                }
            }
            Key::Receipt(_) => self.io.read(Key::Receipts),
            _ => self.io.read(key),
        }
    }

    fn on_read(&mut self, key: &Key, found: Found, now: Now) {
        if let Some(leader) = &mut self.leader {
            leader.on_read(key, &found, &self.catalog, now, &mut self.io);
        }
        match key {
            Key::Control(_) | Key::Definition(..) => {
                let Some(name) = self.catalog.on_read(key, &found, &mut self.io) else { return };
                self.agent.revisit_job(&name);
                self.tell_workers(&name);
                let job = self.catalog.job(&name);
                if let Some(leader) = &mut self.leader {
                    leader.on_job(&name, job, now);
                }
                if (job.is_none() || self.leader.is_none())
                    && !self.agent.has_shards_of(&name)
                    && !self.io.is_reading(&Key::Control(name.clone()))
                {
                    self.catalog.forget(&name);
                }
            }
            Key::Controls => {
                for child in found.into_children() {
                    if let Key::Control(name) = child {
                        self.catalog.follow(&name, &mut self.io);
                    }
                }
            }
            Key::Record(uid, slot) if !self.io.is_reading(key) => {
                if let Some(job) = self.catalog.name(*uid).and_then(|name| self.catalog.job(name))
                    && let Ok(record) = agent::decode_record(key, &found, &mut self.io)
                {
                    self.agent.on_record(job, *slot, record);
                }
            }
            Key::Members => self.contend(found.into_children(), now),
            Key::Member(member) => {
                self.agent.on_member(member, found != Found::Missing);
                if found == Found::Missing && self.predecessor.as_ref() == Some(member) {
                    self.io.read(Key::Members);
                }
            }
            Key::Placement(member) if *member == self.me => {
                let known = self.pages.keys().map(|page| Key::Page(member.clone(), *page));
                known.chain(found.into_children()).for_each(|page| self.io.read(page));
            }
            Key::Page(member, number) if *member == self.me => {
                if let Ok(page) = self.io.decode(key, &found) {
                    self.on_page(*number, page.map(|(page, _)| page));
                }
            }
            Key::FleetOrders => {
                let Ok(orders) = self.io.decode::<FleetOrders>(key, &found) else { return };
                let orders = orders.unwrap_or_default().0;
                let is_drained = Some(orders.drained.contains(&self.me.name));
                if std::mem::replace(&mut self.is_drained, is_drained) != is_drained {
                    self.agent.revisit_all();
                }
                if Some(self.member.drained) != is_drained {
                    self.member.drained = !self.member.drained;
                    self.announce();
                }
                if orders.restart.contains(&self.me) {
                    self.leave(Exit::Restart, now);
                }
            }
            _ => {}
        }
    }

    fn on_page(&mut self, number: u32, page: Option<Page>) {
        let old = self.pages.remove(&number).unwrap_or_default();
        let new = page.unwrap_or_default();
        for (page, other, placed) in [(&new, &old, true), (&old, &new, false)] {
            for (job, slots) in page {
                let kept = other.get(job).map_or(&[][..], Vec::as_slice);
                for slot in slots.iter().filter(|slot| kept.binary_search(slot).is_err()) {
                    self.agent.set_duty((job.clone(), *slot), Duty::Placed, placed);
                }
            }
        }
        for (page, other) in [(&new, &old), (&old, &new)] {
            page.keys().filter(|job| !other.contains_key(*job)).for_each(|job| self.tell_workers(job));
        }
        if !new.is_empty() {
            self.pages.insert(number, new);
        }
    }

    fn tell_workers(&mut self, name: &Name) {
        let job = self
            .catalog
            .job(name)
            .filter(|job| !job.control.deleted && job.spec.tasks().any(|task| task.handler().is_some()));
        let state = job.filter(|_| self.agent.runs_shards_of(name)).map(|job| HandlerJob {
            uid: job.control.uid,
            revision: job.control.current.revision,
            spec: job.spec.clone(),
            enabled: job.control.current.enabled,
        });
        if self.handler_jobs.get(name) != state.as_ref() {
            self.handler_jobs.remove(name);
            self.handler_jobs.extend(state.clone().map(|state| (name.clone(), state)));
            self.io.emit(Effect::Handlers(name.clone(), state));
        }
    }

    /// The leader latch: each member watches only the one before it.
    fn contend(&mut self, members: Vec<Key>, now: Now) {
        let members = members.into_iter().filter_map(|key| if let Key::Member(id) = key { Some(id) } else { None });
        let mut ahead: Vec<_> = members.filter(|id| *id <= self.me).collect();
        ahead.sort();
        if ahead.pop().as_ref() != Some(&self.me) {
            return self.io.emit(Effect::Exit(Exit::Expelled));
        }
        if let Some(predecessor) = ahead.last() {
            self.io.watch(Key::Member(predecessor.clone()));
            self.io.read(Key::Member(predecessor.clone()));
        } else if self.leader.is_none() {
            let mut leader = Leader::new(self.me.clone(), &mut self.io);
            for name in self.catalog.names() {
                leader.on_job(name, self.catalog.job(name), now);
            }
            self.leader = Some(leader);
        }
        if let Some(former) = std::mem::replace(&mut self.predecessor, ahead.pop()) {
            self.io.unwatch(Key::Member(former));
        }
    }

    fn on_committed(&mut self, id: u64, result: &Result<(), Rejection>, now: Now) {
        if matches!(result, Err(Rejection::Conflict(Key::Member(_)))) {
            self.io.emit(Effect::Exit(Exit::Expelled));
        }
        match (self.io.take_writer(id), &mut self.leader) {
            (Some(Writer::Shard(job, slot)), _) => {
                self.agent.on_committed((job, slot), result, self.clock.trusted(now.wall, now.steady), &mut self.io);
            }
            (Some(Writer::Member), _) if matches!(result, Err(Rejection::Unknown(_))) => self.announce(),
            (Some(writer), Some(leader)) => leader.on_committed(writer, result, now, &mut self.io),
            _ => {}
        }
    }
}
