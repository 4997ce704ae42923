//! A simulated host: the real `Node`, its connection to the store, its session and its warden.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_engine::node::{Config, Effect, Exit, Input, Node, Now};
use daphnis_model::{
    control::Control,
    encode,
    fleet::{Member, MemberId},
    layout::Key,
    logs::AttemptId,
    name::{Name, Uid},
    time::{Millis, SECOND},
    txn::{Found, Life, Op, Rejection},
};
use fastrand::Rng;

use crate::{Sabotage, process::Process, store::Zxid, world::World};

pub const ZONES: [&str; 2] = ["a", "b"];
const LATENCY: Millis = 4;
/// How far a follower may lag its leader.
const LAG: Millis = 60;
const LONGEST_SLEEP: Millis = 500;

pub struct Host {
    pub name: Name,
    member: Member,
    pub skew: Millis,
    pub cut_until: Millis,
    pub frozen_until: Millis,
    /// The session that the store holds for this name, and when it last heard of it.
    pub session: Option<(MemberId, Millis)>,
    pub life: Option<Incarnation>,
}

pub struct Incarnation {
    pub me: MemberId,
    node: Node,
    inbox: Vec<Input>,
    watches: BTreeSet<Key>,
    view: Zxid,
    /// Requests and replies keep their order.
    last_request: Millis,
    last_reply: Millis,
    wake: Millis,
    pub deadlines: (Millis, Millis),
    pub processes: BTreeMap<AttemptId, Process>,
}

impl Host {
    pub fn new(index: usize, rng: &mut Rng) -> Self {
        let member = Member {
            labels: [("zone".into(), ZONES[index % 2].into())].into(),
            slots: [1, 2, 64][rng.usize(..3)],
            failover_slots: 64,
            ..Member::default()
        };
        let name = format!("host{index}").parse().unwrap_or_else(|_| Name::default_namespace());
        Self {
            name,
            member,
            skew: rng.i64(-3..=3) * rng.i64(0..SECOND),
            cut_until: 0,
            frozen_until: 0,
            session: None,
            life: None,
        }
    }

    pub fn owns(&self, key: &Key) -> bool {
        self.life
            .as_ref()
            .is_some_and(|life| *key == Key::Member(life.me.clone()) || *key == Key::NameHold(self.name.clone()))
    }
}

impl Incarnation {
    fn watches(&self, key: &Key) -> bool {
        std::iter::successors(Some(key.clone()), Key::parent).any(|key| self.watches.contains(&key))
    }
}

impl World {
    /// Does `action` at `time`, if the host's present incarnation lives to see it.
    pub fn in_life(&mut self, host: usize, time: Millis, action: impl FnOnce(&mut Self) + 'static) {
        let sequence = self.hosts[host].life.as_ref().map(|life| life.me.sequence);
        self.at(time, move |world| {
            if sequence.is_some() && world.hosts[host].life.as_ref().map(|life| life.me.sequence) == sequence {
                action(world);
            }
        });
    }

    pub fn clocks(&self, host: usize) -> Now {
        Now { wall: self.now + self.hosts[host].skew, steady: self.now }
    }

    pub fn boot(&mut self, host: usize) {
        if self.hosts[host].session.is_some() || self.hosts[host].cut_until > self.now {
            return self.at(self.now + 200, move |world| world.boot(host));
        }
        let id = self.new_id();
        let me = MemberId { sequence: id as u32, name: self.hosts[host].name.clone(), incarnation: Uid(id.into()) };
        let believed = if self.settings.sabotage == Some(Sabotage::Lease) { 3 } else { 1 } * self.session_timeout;
        let member = Member { session_timeout: believed, ..self.hosts[host].member.clone() };
        self.trace(|| format!("{me} joins, with {} slots and a skew of {}", member.slots, self.hosts[host].skew));
        let nodes = [(Key::Member(me.clone()), encode(&member)), (Key::NameHold(me.name.clone()), Vec::new())];
        _ = self.commit("", &nodes.map(|(key, data)| Op::Create(key, data, Life::Ephemeral)).to_vec().into());
        let drain_timeout = self.rng.bool().then_some(2 * SECOND);
        let config = Config {
            me: me.clone(),
            member,
            drain_timeout,
            connecting: self.now,
            store_time: (self.now, self.now, self.now),
        };
        self.hosts[host].session = Some((me.clone(), self.now));
        self.hosts[host].frozen_until = 0;
        self.hosts[host].life = Some(Incarnation {
            me: me.clone(),
            node: Node::new(config),
            inbox: Vec::new(),
            watches: BTreeSet::new(),
            view: self.store.latest(),
            last_request: 0,
            last_reply: 0,
            wake: Millis::MAX,
            deadlines: (0, 0),
            processes: BTreeMap::new(),
        });
        self.expire(host, me);
        self.turn(host);
    }

    fn expire(&mut self, host: usize, member: MemberId) {
        let Some((_, heard)) = self.hosts[host].session.as_ref().filter(|(current, _)| *current == member) else {
            return;
        };
        match heard + self.session_timeout {
            expiry if expiry <= self.now => self.end_session(host, &member),
            expiry => self.at(expiry, move |world| world.expire(host, member)),
        }
    }

    fn end_session(&mut self, host: usize, member: &MemberId) {
        if self.hosts[host].session.take_if(|(current, _)| current == member).is_some() {
            self.trace(|| format!("{member} vanishes"));
            let nodes = [Key::Member(member.clone()), Key::NameHold(member.name.clone())];
            _ = self.commit("", &nodes.map(|key| Op::Delete(key, None)).to_vec().into());
            self.time_failover(member);
        }
    }

    /// Ends an idle executor and its session, for good.
    pub fn remove(&mut self, host: usize) {
        if let Some(life) = self.hosts[host].life.take() {
            self.end_session(host, &life.me);
        }
    }

    /// Ends the executor and all that it started. A warden that survives frees its shards, and starts another.
    pub fn kill(&mut self, host: usize, has_warden: bool) {
        let Some(life) = self.hosts[host].life.take() else { return };
        self.trace(|| format!("{} ends", life.me));
        life.processes.into_keys().for_each(|id| self.checker.on_exit(id, None));
        if has_warden {
            let reachable = self.hosts[host].cut_until.max(self.now);
            self.at(reachable + 10, move |world| world.end_session(host, &life.me));
        }
        self.within(if has_warden { SECOND } else { 12 * SECOND }, move |world| world.boot(host));
    }

    pub fn tell(&mut self, host: usize, input: Input) {
        let Some(life) = &mut self.hosts[host].life else { return };
        life.inbox.push(input);
        self.wake(host, self.now);
    }

    fn wake(&mut self, host: usize, time: Millis) {
        let time = time.max(self.hosts[host].frozen_until);
        let Some(life) = self.hosts[host].life.as_mut().filter(|life| time < life.wake) else { return };
        life.wake = time;
        self.in_life(host, time, move |world| {
            if let Some(life) = world.hosts[host].life.as_mut().filter(|life| life.wake == time) {
                life.wake = Millis::MAX;
                world.turn(host);
            }
        });
    }

    fn turn(&mut self, host: usize) {
        if self.hosts[host].frozen_until > self.now {
            return self.wake(host, self.now);
        }
        let now = self.clocks(host);
        let Some(life) = &mut self.hosts[host].life else { return };
        let started = std::time::Instant::now();
        for input in std::mem::take(&mut life.inbox) {
            self.traffic.watch_events += u64::from(matches!(input, Input::Changed(_)));
            life.node.handle(input, now);
        }
        let (effects, sleep) = (life.node.advance(now), life.node.sleep_for(now));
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
            Effect::Deadlines { attempts, executor } => self.set_deadlines(host, (attempts, executor)),
            Effect::Handlers(..) => {}
            Effect::Notice(notice) => self.trace(|| format!("host{host} says: {notice}")),
            Effect::Exit(exit) => {
                let is_busy = self.hosts[host].life.as_ref().is_some_and(|life| !life.processes.is_empty());
                self.checker.expect(crate::Promise::StopMeansStopped, exit == Exit::Expelled || !is_busy, || {
                    "a drain left attempts running".into()
                });
                self.kill(host, true);
            }
        }
    }

    fn set_deadlines(&mut self, host: usize, deadlines: (Millis, Millis)) {
        let Some(life) = &mut self.hosts[host].life else { return };
        let old = std::mem::replace(&mut life.deadlines, deadlines);
        let current =
            move |world: &Self| world.hosts[host].life.as_ref().map(|life| life.deadlines).unwrap_or_default();
        if old.0 != deadlines.0 {
            self.in_life(host, deadlines.0, move |world| {
                if current(world).0 <= world.now {
                    world.end_lease(host);
                }
            });
        }
        self.in_life(host, deadlines.1, move |world| {
            if current(world).1 <= world.now {
                world.kill(host, true);
            }
        });
    }

    fn request(&mut self, host: usize, serve: impl FnOnce(&mut Self) + 'static) {
        let (latency, cut_until) = (self.rng.i64(0..=LATENCY), self.hosts[host].cut_until);
        let Some(life) = &mut self.hosts[host].life else { return };
        life.last_request = life.last_request.max(self.now.max(cut_until) + latency);
        let (arrival, me) = (life.last_request, life.me.clone());
        self.in_life(host, arrival, move |world| {
            if world.hosts[host].session.as_ref().is_none_or(|(current, _)| *current != me) {
                return world.kill(host, true);
            }
            // A follower passes activity on to its leader only every half tick, and not once it is cut off.
            let (sent, half_tick) = (world.now, world.session_timeout.min(8 * SECOND) / 8);
            world.within(half_tick, move |world| {
                let is_connected = world.hosts[host].cut_until <= world.now;
                if let Some((_, heard)) =
                    world.hosts[host].session.as_mut().filter(|(current, _)| is_connected && *current == me)
                {
                    *heard = sent.max(*heard);
                }
            });
            serve(world);
        });
    }

    fn reply(&mut self, host: usize, input: Input) {
        let (latency, cut_until) = (self.rng.i64(0..=LATENCY), self.hosts[host].cut_until);
        let Some(life) = &mut self.hosts[host].life else { return };
        life.last_reply = life.last_reply.max(self.now.max(cut_until) + latency);
        let arrival = life.last_reply;
        self.in_life(host, arrival, move |world| world.tell(host, input));
    }

    fn serve_read(&mut self, host: usize, keys: &[Key]) {
        let Some(view) = self.hosts[host].life.as_ref().map(|life| life.view) else { return };
        let stalest = view.max(self.store.latest().saturating_sub(8));
        let view = self.rng.usize(stalest..=self.store.latest());
        self.show(host, view);
        let mut answers: Vec<Found> = keys.iter().map(|key| self.store.read(key, view)).collect();
        for (key, found) in
            keys.iter().zip(&mut answers).filter(|_| self.settings.sabotage == Some(Sabotage::StopCutoff))
        {
            if let (Key::Control(_), Ok(Some((control, version)))) = (key, found.decode::<Control>()) {
                *found = Found::Data(encode(&Control { stops: Vec::new(), ..control }), version);
            }
        }
        self.reply(host, Input::Read(answers));
    }

    fn serve_write(&mut self, host: usize, txn: &daphnis_model::txn::Txn) -> Result<(), Rejection> {
        let is_lost = self.hosts[host].cut_until > self.now || self.rng.u32(..1000) < self.lost_replies;
        let mut result = Ok(());
        if !is_lost || self.rng.bool() {
            result = self.commit(&format!("host{host}"), txn).map_err(Rejection::Conflict);
        }
        if is_lost {
            self.reconnect(host);
            return Err(Rejection::Unknown("the reply was lost".into()));
        }
        self.show(host, self.store.latest());
        result
    }

    /// What changed while the connection was down is never reported. Instead every watch reports itself.
    pub fn reconnect(&mut self, host: usize) {
        let latest = self.store.latest();
        let Some(life) = &mut self.hosts[host].life else { return };
        life.view = latest;
        for key in life.watches.clone() {
            self.reply(host, Input::Changed(key));
        }
    }

    /// Brings the host's follower up to `zxid`, firing its watches on the way.
    fn show(&mut self, host: usize, zxid: Zxid) {
        let is_connected = self.hosts[host].cut_until <= self.now;
        let Some(life) = self.hosts[host].life.as_mut().filter(|life| life.view < zxid) else { return };
        let unseen = &self.store.log[std::mem::replace(&mut life.view, zxid)..zxid];
        let changed: Vec<Key> =
            unseen.iter().flatten().filter(|key| is_connected && life.watches(key)).cloned().collect();
        changed.into_iter().for_each(|key| self.reply(host, Input::Changed(key)));
    }

    pub fn announce_write(&mut self) {
        let zxid = self.store.latest();
        // Nobody watches leases.
        if self.store.log[zxid - 1].iter().all(|key| matches!(key, Key::NameHold(_))) {
            return;
        }
        let written = self.store.log[zxid - 1].clone();
        for host in 0..self.hosts.len() {
            if !self.hosts[host].life.as_ref().is_some_and(|life| written.iter().any(|key| life.watches(key))) {
                continue;
            }
            let lag = self.rng.i64(0..=LAG);
            self.in_life(host, self.now + lag, move |world| world.show(host, zxid));
        }
    }
}
