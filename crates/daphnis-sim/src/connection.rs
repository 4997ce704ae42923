//! A host's connection to the store: ordered requests and replies, a follower that lags, and watches.

use daphnis_engine::executor::Input;
use daphnis_model::{
    control::Control,
    encode,
    layout::NodeKey,
    level::Level,
    record::{Attempt, Record, Work},
    time::{Millis, SECOND},
    txn::{Found, Rejection},
};

use crate::{Sabotage, store::Zxid, world::World};

const LATENCY: Millis = 4;
/// How far a follower may lag its leader.
const LAG: Millis = 60;

impl World {
    pub fn request(&mut self, host: usize, serve: impl FnOnce(&mut Self) + 'static) {
        let (latency, cut_until) = (self.rng.i64(0..=LATENCY), self.hosts[host].cut_until);
        let Some(life) = &mut self.hosts[host].life else { return };
        life.last_request = life.last_request.max(self.now.max(cut_until) + latency);
        let (arrival, me) = (life.last_request, life.me.clone());
        self.in_session(host, arrival, move |world| {
            if world.hosts[host].session.as_ref().is_none_or(|(current, _)| *current != me) {
                return world.lose_session(host);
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

    pub fn reply(&mut self, host: usize, input: Input) {
        let (latency, cut_until) = (self.rng.i64(0..=LATENCY), self.hosts[host].cut_until);
        let Some(life) = &mut self.hosts[host].life else { return };
        life.last_reply = life.last_reply.max(self.now.max(cut_until) + latency);
        let arrival = life.last_reply;
        self.in_session(host, arrival, move |world| world.tell(host, input));
    }

    pub fn serve_read(&mut self, host: usize, keys: &[NodeKey]) {
        let Some(view) = self.hosts[host].life.as_ref().map(|life| life.view) else { return };
        let stalest = view.max(self.store.latest().saturating_sub(8));
        let view = self.rng.usize(stalest..=self.store.latest());
        self.show(host, view);
        let answers = keys.iter().map(|key| self.as_understood(host, key, self.store.read(key, view))).collect();
        self.reply(host, Input::Read(answers));
    }

    /// An old executor is modelled as the present engine, with everything hidden that its version did not know. A
    /// sabotaged executor is modelled in the same way.
    fn as_understood(&self, host: usize, key: &NodeKey, found: Found) -> Found {
        let (sabotage, is_old) = (self.settings.sabotage, self.hosts[host].member.level < Level::OUTAGES);
        match key {
            NodeKey::Control(_)
                if sabotage == Some(Sabotage::StopCutoff)
                    && let Ok(Some((control, version))) = found.decode::<Control>() =>
            {
                Found::Data(encode(&Control { stops: Vec::new(), ..control }), version)
            }
            NodeKey::Record(..)
                if (is_old || sabotage == Some(Sabotage::SuccessorWait))
                    && let Ok(Some((mut record, version))) = found.decode::<Record>() =>
            {
                if let Some(work) = &mut record.work {
                    work.attempt.iter_mut().for_each(Attempt::confirm_gone);
                    if is_old {
                        let attempt = work.attempt.take().map(|attempt| Attempt { ending: None, ..attempt });
                        *work = Work { unable: Vec::new(), failed_on: None, attempt, ..work.clone() };
                    }
                }
                Found::Data(encode(&record), version)
            }
            NodeKey::Seats if sabotage == Some(Sabotage::GrantedSeats) => Found::Children(Vec::new()),
            _ => found,
        }
    }

    pub fn serve_write(&mut self, host: usize, txn: &daphnis_model::txn::Txn) -> Result<(), Rejection> {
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

    /// Changes made while the connection was down are never reported. Instead, every watch fires on reconnection.
    pub fn reconnect(&mut self, host: usize) {
        let latest = self.store.latest();
        let Some(life) = &mut self.hosts[host].life else { return };
        life.view = latest;
        let (watches, me) = (life.watches.clone(), life.me.clone());
        let is_reachable = self.hosts[host].cut_until <= self.now;
        if let Some((_, heard)) = self.hosts[host].session.as_mut().filter(|(id, _)| is_reachable && *id == me) {
            *heard = self.now;
            self.reply(host, Input::Connected(self.monotonic()));
        }
        for key in watches {
            self.reply(host, Input::Changed(key));
        }
    }

    /// Brings the host's follower up to `zxid`, firing its watches on the way.
    pub fn show(&mut self, host: usize, zxid: Zxid) {
        let is_connected = self.hosts[host].cut_until <= self.now;
        let Some(life) = self.hosts[host].life.as_mut().filter(|life| life.view < zxid) else { return };
        let unseen = &self.store.log[std::mem::replace(&mut life.view, zxid)..zxid];
        let changed: Vec<NodeKey> =
            unseen.iter().flatten().filter(|key| is_connected && life.watches(key)).cloned().collect();
        changed.into_iter().for_each(|key| self.reply(host, Input::Changed(key)));
    }

    pub fn announce_write(&mut self) {
        let zxid = self.store.latest();
        // Nobody watches leases.
        if self.store.log[zxid - 1].iter().all(|key| matches!(key, NodeKey::NameHold(_))) {
            return;
        }
        let written = self.store.log[zxid - 1].clone();
        for host in 0..self.hosts.len() {
            if !self.hosts[host].life.as_ref().is_some_and(|life| written.iter().any(|key| life.watches(key))) {
                continue;
            }
            let lag = self.rng.i64(0..=LAG);
            self.in_session(host, self.now + lag, move |world| world.show(host, zxid));
        }
    }
}
