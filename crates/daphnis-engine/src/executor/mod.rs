//! This is one executor process without its I/O. The real executor and the simulator both drive it.
//!
//! Pass each input to [`StateMachine::handle`], then call [`StateMachine::advance`] and carry out the effects.

mod agent;
mod catalog;
mod holders;
mod io;
mod leader;
mod peers;
mod profile;
mod registry;
mod slot_moves;
mod slots;

use std::collections::{BTreeMap, BTreeSet};

use agent::{Agent, Context, Duty};
use catalog::Catalog;
use daphnis_model::{
    encode,
    fleet::{FleetOrders, Member, MemberId, NameHold, Page, StartFailure},
    layout::NodeKey,
    level::{Format, Level},
    name::Name,
    run::StopCause,
    time::{MINUTE, Millis, Monotonic, NOTABLE_SKEW, SECOND, Span},
    txn::{Found, Op, Rejection, Version},
};
pub use io::{Effect, Exit, Halt, HandlerJob, Input, Launch, Notice, Registration};
use io::{Io, Writer};
use leader::Leader;
pub use profile::KEEP_AWAY;

use crate::{
    clock::{ClockGuard, Now, TRUSTED_LEAD},
    lease::Lease,
    shard,
};

/// How long an executor that was told to quit waits for the store to take its last outcomes.
const LAST_WRITES: Millis = 3 * SECOND;
/// After an outage, other executors get time to come back and store their outcomes. They get this long or half a
/// session timeout, whichever is shorter.
const RETURN_WAIT: Millis = 10 * SECOND;

pub struct Config {
    pub registration: Registration,
    /// This is the member as it was registered.
    pub member: Member,
    pub drain_timeout: Option<Millis>,
    /// The store is in another process. If it is not, there are no outages, and no attempt needs to outlive one.
    pub has_remote_store: bool,
}

pub struct StateMachine {
    me: MemberId,
    /// These are the member ids that this executor had in its earlier sessions.
    former: BTreeSet<MemberId>,
    drain_timeout: Option<Millis>,
    has_remote_store: bool,
    /// This is the level of the namespace. It is `None` until it has been read.
    level: Option<Level>,
    io: Io,
    catalog: Catalog,
    agent: Agent,
    pages: BTreeMap<u32, Page>,
    /// This is the state of each handler job as it was last sent to the workers.
    handler_jobs: BTreeMap<Name, HandlerJob>,
    /// This is `None` until it has been read from the store.
    is_drained: Option<bool>,
    orders: (FleetOrders, Option<Version>),
    /// The member before this one in the latch.
    predecessor: Option<MemberId>,
    leader: Option<Leader>,
    lease: Lease,
    /// The lease of an earlier session. It stays in force until its running attempts are held in the present one.
    former_lease: Option<Lease>,
    has_lease: bool,
    takeovers_from: Monotonic,
    renewal_sent: Monotonic,
    deadlines: (Monotonic, Monotonic),
    clock: ClockGuard,
    reported_skew: Millis,
    /// Refusals are not logged again before this time. Every shard may be refused every second, which would flood the
    /// log.
    next_refusal_notice: Monotonic,
    leaving: Option<Leaving>,
}

struct Leaving {
    exit: Exit,
    /// This says how attempts are ended, and from which time.
    halt: Option<(Halt, Monotonic)>,
    give_up_at: Option<Monotonic>,
}

impl StateMachine {
    pub fn new(Config { registration, member, drain_timeout, has_remote_store }: Config) -> Self {
        let Registration { me, session_timeout, connecting, store_time } = registration;
        let mut io = Io::default();
        for key in [NodeKey::Format, NodeKey::Controls, NodeKey::FleetOrders, NodeKey::Placement(me.clone())] {
            io.watch(key);
        }
        io.read(NodeKey::Members);
        let mut clock = ClockGuard::default();
        clock.observe(store_time.0, store_time.1, store_time.2);
        Self {
            agent: Agent::new(member),
            lease: Lease::new(session_timeout, connecting),
            former_lease: None,
            me,
            former: BTreeSet::new(),
            drain_timeout,
            has_remote_store,
            level: None,
            io,
            catalog: Catalog::default(),
            pages: BTreeMap::new(),
            handler_jobs: BTreeMap::new(),
            is_drained: None,
            orders: Default::default(),
            predecessor: None,
            leader: None,
            has_lease: true,
            takeovers_from: Monotonic::MIN,
            renewal_sent: connecting,
            deadlines: Default::default(),
            clock,
            reported_skew: 0,
            next_refusal_notice: Monotonic::MIN,
            leaving: None,
        }
    }

    /// Returns what this executor publishes about itself.
    pub fn member(&self) -> &Member {
        self.agent.profile.member()
    }

    /// Returns whether nothing runs and no outcome is waiting to be stored.
    pub fn is_at_rest(&self) -> bool {
        self.agent.is_at_rest()
    }

    pub fn is_leader(&self) -> bool {
        self.leader.is_some()
    }

    /// Returns the monotonic time at which attempts are ended unless the lease is renewed.
    pub fn lease_lapses_at(&self) -> Monotonic {
        self.lease.lapses_at()
    }

    /// Returns the number of shards that wait for a slot.
    pub fn queued(&self) -> usize {
        self.agent.queued()
    }

    pub fn job(&self, name: &Name) -> Option<&crate::Job> {
        self.catalog.job(name)
    }

    pub fn handle(&mut self, input: Input, now: Now) {
        match input {
            Input::Connected(time) => self.lease.connected(time),
            Input::Rejoined(registration) => self.begin_new_session(registration, now),
            Input::Health(problem) if problem == self.member().unhealthy => {}
            Input::Health(problem) => {
                self.agent.profile.change().unhealthy = problem;
                self.agent.revisit_all();
            }
            Input::Loaded { job, problem: None, .. } => self.agent.profile.clear_start_failure(&job),
            Input::Loaded { job, revision, problem: Some(reason) } => {
                let failure = StartFailure { revision, reason, is_before_attempt: true };
                self.agent.profile.note_start_failure(&job, failure, now.monotonic);
            }
            Input::Read(answers) => {
                for (key, found) in self.io.take_read().into_iter().zip(answers) {
                    self.on_read(&key, found, now);
                }
            }
            Input::Committed(id, result) => {
                if let Some(writer) = self.io.take_writer(id) {
                    self.on_committed(writer, &result, now);
                }
            }
            Input::Renewed(result) => {
                self.lease.answered(result.is_ok(), !self.agent.registry.is_empty(), now.monotonic);
                match result {
                    Ok(store_time) => self.clock.observe(store_time, self.renewal_sent, now.monotonic),
                    Err(Rejection::Conflict(_)) => self.io.emit(Effect::Rejoin),
                    Err(_) => {}
                }
            }
            Input::Changed(key) => self.on_changed(key),
            Input::Checkpoint(id, data) => self.agent.on_progress(id, |progress| progress.checkpoint = Some(data)),
            Input::Stopping(id, cause) => self.agent.on_progress(id, |progress| progress.stopping = Some(cause)),
            Input::Unkillable(id) => self.agent.on_progress(id, |progress| progress.unkillable = true),
            Input::Ended(id, mut ending) => {
                ending.at = ending.at.min(self.clock.trusted(now.wall, now.monotonic));
                self.agent.on_ended(id, ending, now, &mut self.io);
            }
            Input::Drain => self.leave(Exit::Drained, now).exit = Exit::Drained,
            Input::Quit => {
                let leaving = self.leave(Exit::Drained, now);
                (leaving.exit, leaving.halt) = (Exit::Drained, Some((Halt::Hurry, now.monotonic)));
            }
        }
    }

    pub fn advance(&mut self, now: Now) -> Vec<Effect> {
        self.keep_lease(now);
        let now = Now { wall: self.clock.trusted(now.wall, now.monotonic), ..now };
        if let Some(leader) = &mut self.leader {
            for (shard, tended) in leader.advance(&self.catalog, now, &mut self.io) {
                self.agent.set_duty(shard, Duty::Tended, tended);
            }
        }
        let turn = self.agent.take_turn(now);
        for (job, _) in &turn {
            self.catalog.follow(job, &mut self.io);
        }
        let context = Context {
            me: &self.me,
            former: &self.former,
            catalog: &self.catalog,
            now,
            has_lease: self.has_lease,
            takes_work: self.is_drained == Some(false) && self.level.is_some() && self.leaving.is_none(),
            takeovers_from: self.takeovers_from,
            session_timeout: self.outlivable_session(),
            may_claim_early: self.level >= Some(Level::EARLY_CLAIMS),
            orders: &self.orders,
        };
        for job in self.agent.advance(turn, &context, &mut self.io) {
            self.tell_workers(&job);
            if !self.agent.has_shards_of(&job)
                && (self.leader.is_none() || self.catalog.job(&job).is_none())
                && !self.catalog.is_loading(&job, &self.io)
            {
                self.catalog.forget(&job);
            }
        }
        self.agent.profile.publish(&self.me, now.monotonic, &mut self.io);
        self.finish_leaving(now);
        self.io.flush()
    }

    /// Returns how long until [`StateMachine::advance`] has something to do although nothing has happened.
    pub fn sleep_for(&self, now: Now) -> Millis {
        let now = Now { wall: self.clock.trusted(now.wall, now.monotonic), ..now };
        let lease = if self.has_lease { self.lease.lapses_at() } else { now.monotonic + self.lease.margin() / 2 };
        let leaving = self.leaving.iter().flat_map(|leaving| [leaving.halt.map(|halt| halt.1), leaving.give_up_at]);
        let monotonic =
            leaving.chain([self.lease.next_renewal(), self.leader.as_ref().and_then(|leader| leader.next_wake(now))]);
        let monotonic =
            monotonic.flatten().filter(|at| *at > now.monotonic).fold(lease, Monotonic::min) - now.monotonic;
        self.agent.sleep_for(now).map_or(monotonic, |sleep| monotonic.min(sleep)).max(0)
    }

    /// Returns the session timeout if attempts may outlive the session. That depends on the namespace's level, because
    /// an older executor would not wait for them.
    fn outlivable_session(&self) -> Option<Millis> {
        (self.has_remote_store && self.level >= Some(Level::OUTAGES)).then_some(self.member().session_timeout)
    }

    /// Drops, or asks again for, everything that belonged to the last session. The attempts keep running.
    fn begin_new_session(&mut self, registration: Registration, now: Now) {
        let Registration { me, session_timeout, connecting, store_time } = registration;
        let before = std::mem::replace(&mut self.me, me);
        self.io.unwatch(NodeKey::Placement(before.clone()));
        self.io.watch(NodeKey::Placement(self.me.clone()));
        if let Some(predecessor) = self.predecessor.take() {
            self.io.unwatch(NodeKey::Member(predecessor));
        }
        if let Some(leader) = self.leader.take() {
            leader.resign(&mut self.io);
        }
        for writer in self.io.restart() {
            self.on_committed(writer, &Err(Rejection::Unknown("the session has ended".into())), now);
        }
        self.io.read(NodeKey::Members);
        self.former.insert(before);
        self.pages.clear();
        self.agent.begin_new_session();
        self.agent.profile.change().session_timeout = session_timeout;
        self.clock.observe(store_time.0, store_time.1, store_time.2);
        let ended = std::mem::replace(&mut self.lease, Lease::new(session_timeout, connecting));
        self.former_lease.get_or_insert(ended);
        self.has_lease = false;
    }

    fn keep_lease(&mut self, now: Now) {
        if self.lease.next_renewal().is_some_and(|at| at <= now.monotonic) {
            let clock_skew = self.clock.skew(now.wall, now.monotonic);
            self.report_skew(clock_skew);
            let hold = encode(&NameHold { incarnation: self.me.incarnation, clock_skew });
            let ops = vec![
                Op::Check(NodeKey::Member(self.me.clone()), None),
                Op::Set(NodeKey::NameHold(self.me.name.clone()), hold, None),
            ];
            self.io.emit(Effect::Renew(ops.into()));
            self.lease.sent(now.monotonic);
            self.renewal_sent = now.monotonic;
        }
        let timeout = self.member().session_timeout;
        self.former_lease.take_if(|_| !self.agent.registry.runs_attempts_of_former_session());
        let lease = self.former_lease.as_ref().unwrap_or(&self.lease);
        let has_lease = self.former_lease.is_none() && now.monotonic < lease.lapses_at();
        if has_lease != std::mem::replace(&mut self.has_lease, has_lease) {
            let notice = if has_lease {
                self.takeovers_from = now.monotonic + RETURN_WAIT.min(timeout / 2);
                self.agent.revisit_all();
                Notice::LeaseRenewed
            } else {
                Notice::LeaseLapsed
            };
            self.io.emit(Effect::Notice(notice));
        }
        let mut executor = lease.supervisor_acts_at();
        if !has_lease {
            let registry = &mut self.agent.registry;
            registry.interrupt_overdue(now.monotonic - lease.lapses_at(), lease.margin(), &mut self.io);
            // Until an attempt is overdue, the supervisor need only know that this process is not frozen.
            let overdue = registry.shortest_lease_extension().map_or(Monotonic::MAX, |extension| executor + extension);
            executor = overdue.min(now.monotonic + timeout / 2);
        }
        let deadlines = (lease.kills_at(), executor);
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
            _ if skew.abs() < NOTABLE_SKEW => Notice::ClockAgrees,
            ..0 => Notice::ClockBehind(amount),
            0..=TRUSTED_LEAD => Notice::ClockAhead(amount),
            _ => Notice::ClockIgnored(amount),
        }));
    }

    fn leave(&mut self, exit: Exit, now: Now) -> &mut Leaving {
        if self.leaving.is_none() {
            self.agent.profile.change().leaving = true;
            self.agent.revisit_all();
        }
        let halt = self.drain_timeout.map(|timeout| (Halt::Ladder(StopCause::Shutdown), now.monotonic + timeout));
        self.leaving.get_or_insert(Leaving { exit, halt, give_up_at: None })
    }

    fn finish_leaving(&mut self, now: Now) {
        let Some(leaving) = &mut self.leaving else { return };
        if let Some((halt, _)) = leaving.halt.filter(|(_, at)| *at <= now.monotonic) {
            self.agent.registry.halt_all(halt, &mut self.io);
            // Outcomes that the store does not take stay on this host, for the next start.
            if (halt == Halt::Hurry || !self.has_lease) && !self.agent.registry.has_live_attempts() {
                leaving.give_up_at.get_or_insert(now.monotonic + LAST_WRITES);
            }
        }
        let gives_up =
            leaving.give_up_at.is_some_and(|at| at <= now.monotonic) && !self.agent.registry.has_live_attempts();
        if gives_up || self.agent.is_at_rest() {
            self.io.emit(Effect::Exit(leaving.exit));
        }
    }

    fn on_changed(&mut self, key: NodeKey) {
        self.io.watch_is_set(&key);
        match &key {
            NodeKey::Controls => {
                self.catalog.names().for_each(|name| self.io.read(NodeKey::Control(name.clone())));
                if self.leader.is_some() {
                    self.io.read(key);
                }
            }
            NodeKey::Control(name) if self.catalog.follows(name) => self.io.read(key),
            NodeKey::Control(name) if self.leader.is_some() => self.catalog.follow(name, &mut self.io),
            NodeKey::Control(_) | NodeKey::ListPage(..) => {}
            NodeKey::Record(uid, record_index) => {
                if let Some(name) = self.catalog.name(*uid) {
                    self.agent.on_record_changed((name.clone(), *record_index));
                }
            }
            NodeKey::Receipt(_) => self.io.read(NodeKey::Receipts),
            _ => self.io.read(key),
        }
    }

    fn on_read(&mut self, key: &NodeKey, found: Found, now: Now) {
        if let Some(leader) = &mut self.leader {
            leader.on_read(key, &found, &self.catalog, now, &mut self.io);
        }
        self.agent.on_fleet_read(key, &found, now, &mut self.io);
        self.agent.on_awaited(key, &found, &self.catalog, &mut self.io);
        match key {
            NodeKey::Format => {
                let level = self.io.decode::<Format>(key, &found).ok().flatten().map(|(format, _)| format.level);
                if std::mem::replace(&mut self.level, level) != level {
                    self.agent.revisit_all();
                    self.handler_jobs.clone().keys().for_each(|job| self.tell_workers(job));
                }
            }
            NodeKey::Control(_) | NodeKey::Definition(..) => {
                let Some(name) = self.catalog.on_read(key, &found, &mut self.io) else { return };
                self.agent.revisit_job(&name);
                self.tell_workers(&name);
                let job = self.catalog.job(&name);
                // A new job of the same name starts again at the first revision, and must not inherit the failure.
                if job.is_none_or(|job| job.control.deleted) {
                    self.agent.profile.clear_start_failure(&name);
                }
                if let Some(leader) = &mut self.leader {
                    leader.on_job(&name, job, now);
                }
                if (job.is_none() || self.leader.is_none())
                    && !self.agent.has_shards_of(&name)
                    && !self.io.is_reading(&NodeKey::Control(name.clone()))
                {
                    self.catalog.forget(&name);
                }
            }
            NodeKey::Controls => {
                for child in found.into_children() {
                    if let NodeKey::Control(name) = child {
                        self.catalog.follow(&name, &mut self.io);
                    }
                }
            }
            NodeKey::Record(uid, record_index) if !self.io.is_reading(key) => {
                if let Some(job) = self.catalog.name(*uid).and_then(|name| self.catalog.job(name))
                    && let Ok(record) = agent::decode_record(key, &found, &mut self.io)
                {
                    self.agent.on_record(job, *record_index, record);
                }
            }
            NodeKey::Members => self.contend(found.into_children(), now),
            NodeKey::Member(member) => {
                self.agent.on_member(member, found != Found::Missing);
                if found == Found::Missing && self.predecessor.as_ref() == Some(member) {
                    self.io.read(NodeKey::Members);
                }
            }
            NodeKey::Placement(member) if *member == self.me => {
                let known = self.pages.keys().map(|page| NodeKey::Page(member.clone(), *page));
                known.chain(found.into_children()).for_each(|page| self.io.read(page));
            }
            NodeKey::Page(member, number) if *member == self.me => {
                if let Ok(page) = self.io.decode(key, &found) {
                    self.on_page(*number, page.map(|(page, _)| page));
                }
            }
            NodeKey::FleetOrders => {
                let Ok(orders) = self.io.decode::<FleetOrders>(key, &found) else { return };
                let (orders, version) = orders.unzip();
                let orders = orders.unwrap_or_default();
                let (before, _) = std::mem::replace(&mut self.orders, (orders.clone(), version));
                let is_drained = Some(orders.drained.contains(&self.me.name));
                if std::mem::replace(&mut self.is_drained, is_drained) != is_drained || before.pauses != orders.pauses {
                    self.agent.revisit_all();
                }
                if Some(self.member().drained) != is_drained {
                    self.agent.profile.change().drained = is_drained == Some(true);
                }
                if orders.restart.contains(&self.me) {
                    self.leave(Exit::Restart, now);
                }
                let drill =
                    orders.drill.as_ref().filter(|drill| self.clock.trusted(now.wall, now.monotonic) < drill.until);
                if let Some(fault) = drill.and_then(|drill| drill.fault.as_ref())
                    && fault.member == self.me
                    && self.member().allows_drills
                    && before.drill.is_none_or(|before| before.fault.as_ref() != Some(fault))
                {
                    self.io.emit(Effect::Harm(fault.clone()));
                }
                self.agent.peers.set_orders(orders);
            }
            _ => {}
        }
    }

    fn on_page(&mut self, number: u32, page: Option<Page>) {
        let old = self.pages.remove(&number).unwrap_or_default();
        let new = page.unwrap_or_default();
        for (page, other, placed) in [(&new, &old, true), (&old, &new, false)] {
            for (job, indexes) in page {
                let kept = other.get(job).map_or(&[][..], Vec::as_slice);
                for record_index in indexes.iter().filter(|record_index| kept.binary_search(record_index).is_err()) {
                    self.agent.set_duty((job.clone(), *record_index), Duty::Placed, placed);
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
            reloads: job.control.reloads,
            lease_extension: shard::lease_extension(&job.spec, self.outlivable_session()),
        });
        if self.handler_jobs.get(name) != state.as_ref() {
            self.handler_jobs.remove(name);
            self.handler_jobs.extend(state.clone().map(|state| (name.clone(), state)));
            self.io.emit(Effect::Handlers(name.clone(), state));
        }
    }

    /// Takes part in the leader latch, in which each member watches only the member before it.
    fn contend(&mut self, members: Vec<NodeKey>, now: Now) {
        let members = members.into_iter().filter_map(|key| if let NodeKey::Member(id) = key { Some(id) } else { None });
        let mut ahead: Vec<_> = members.filter(|id| *id <= self.me).collect();
        ahead.sort();
        if ahead.pop().as_ref() != Some(&self.me) {
            return self.io.emit(Effect::Rejoin);
        }
        if let Some(predecessor) = ahead.last() {
            self.io.watch(NodeKey::Member(predecessor.clone()));
            self.io.read(NodeKey::Member(predecessor.clone()));
        } else if self.leader.is_none() {
            let mut leader = Leader::new(self.me.clone(), &mut self.io);
            for name in self.catalog.names() {
                leader.on_job(name, self.catalog.job(name), now);
            }
            self.leader = Some(leader);
        }
        if let Some(former) = std::mem::replace(&mut self.predecessor, ahead.pop()) {
            self.io.unwatch(NodeKey::Member(former));
        }
    }

    fn on_committed(&mut self, writer: Writer, result: &Result<(), Rejection>, now: Now) {
        match result {
            Err(Rejection::Conflict(NodeKey::Member(_))) => self.io.emit(Effect::Rejoin),
            Err(Rejection::Refused(reason)) if self.next_refusal_notice <= now.monotonic => {
                self.next_refusal_notice = now.monotonic + MINUTE;
                self.io.emit(Effect::Notice(Notice::WritesRefused { reason: reason.clone() }));
            }
            _ => {}
        }
        match (writer, &mut self.leader) {
            (Writer::Shard(job, record_index), _) => {
                self.agent.on_committed(
                    (job, record_index),
                    result,
                    self.clock.trusted(now.wall, now.monotonic),
                    &mut self.io,
                );
            }
            (Writer::Member, _) => self.agent.profile.on_committed(result, now.monotonic),
            (writer, Some(leader)) => leader.on_committed(writer, result, now, &mut self.io),
            (_, None) => {}
        }
    }
}
