//! Keeps the stored placement in step with the fleet and the jobs. This is also the failover listener: when an
//! executor vanishes, its shards get new owners in the very next write, while rebalancing is debounced.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    encode,
    fleet::{FleetOrders, Member, MemberId, Page},
    layout::NodeKey,
    name::Name,
    time::{Millis, Monotonic},
    txn::{Found, Life, Op},
};

use crate::{
    Job,
    clock::Now,
    eligibility::Fleet,
    executor::{
        io::{Io, ShardId, Writer},
        leader::{
            LeaderContext,
            assignment::{Assignment, Shape},
            key_indexes::KeyIndexes,
            pages,
        },
    },
};

/// Rebalancing waits until nothing has changed for this long, so that a deploy causes few passes.
const CALM: Millis = 500;
/// Rebalancing waits no longer than this, even if the changes go on.
const LONGEST_WAIT: Millis = 5000;
const WRITE_BYTES: usize = 256 << 10;
/// The path and the access list of a page take about this much of a write.
const NODE_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct Placer {
    pub fleet: Fleet,
    shapes: BTreeMap<Name, Shape>,
    keys: KeyIndexes,
    /// The store will hold this placement once the writes in flight commit.
    stored: BTreeMap<MemberId, BTreeMap<u32, Page>>,
    /// The store should hold this placement. It is `None` until it is worked out from what the last leader stored.
    wanted: Option<Assignment>,
    /// Executors that have become available since the last rebalance.
    newcomers: BTreeSet<MemberId>,
    available: BTreeSet<MemberId>,
    /// These jobs have to be placed again.
    unsolved: BTreeSet<Name>,
    hosts_changed: bool,
    /// When rebalancing was first asked for, and when it is due.
    balance: Option<(Monotonic, Monotonic)>,
    rebalances_seen: Option<u64>,
    writes: usize,
    write_failed: bool,
    /// The stored placement is being read again after a failed write.
    is_reloading: bool,
    resume_at: Monotonic,
}

impl Placer {
    pub fn on_job(&mut self, name: &Name, job: Option<&Job>, now: Now) {
        let shape = job.map(Shape::of);
        if self.shapes.get(name) == shape.as_ref() {
            return;
        }
        // A new revision matters only to the executors that could not start the previous revision.
        let is_contested = || self.fleet.members.values().any(|member| member.cannot_start.contains_key(name));
        if let Some((old, new)) = self.shapes.get_mut(name).zip(shape.as_ref()) {
            old.revision = new.revision;
            if old == new && !is_contested() {
                return;
            }
        }
        let old = match shape {
            Some(shape) => self.shapes.insert(name.clone(), shape),
            None => self.shapes.remove(name),
        };
        self.unsolved.insert(name.clone());
        if old.is_some() && job.is_some() {
            self.ask_for_balance(now);
        }
    }

    pub fn on_read(&mut self, key: &NodeKey, found: &Found, now: Now, io: &mut Io) {
        self.keys.on_read(key, found, now.monotonic, io);
        let is_loading = self.wanted.is_none() || self.is_reloading;
        match (key, found) {
            (NodeKey::Members, Found::Children(listed)) => {
                let known = self.fleet.members.keys().cloned().map(NodeKey::Member);
                known.chain(listed.iter().cloned()).for_each(|member| io.read(member));
            }
            (NodeKey::Member(id), _) => {
                let member: Option<Member> = io.decode(key, found).ok().flatten().map(|(member, _)| member);
                // A move may have been withdrawn and asked for again since the last read.
                self.unsolved.extend(member.iter().flat_map(|member| member.moves.keys().cloned()));
                if self.fleet.members.get(id) != member.as_ref() {
                    if let Some((old, new)) = self.fleet.members.remove(id).zip(member.as_ref()) {
                        self.on_health(id, &old, new, now);
                    }
                    self.fleet.members.extend(member.map(|member| (id.clone(), member)));
                    self.on_member(id, now);
                }
            }
            (NodeKey::FleetOrders, _) => {
                let Ok(Some((orders, _))) = io.decode::<FleetOrders>(key, found) else { return };
                if self.rebalances_seen.replace(orders.rebalances).is_some_and(|seen| seen != orders.rebalances) {
                    self.newcomers.extend(self.fleet.members.keys().cloned());
                    self.balance = Some((now.monotonic, now.monotonic));
                }
                self.hosts_changed |= self.fleet.orders.drained != orders.drained;
                self.fleet.orders = orders;
                self.fleet.members.keys().cloned().collect::<Vec<_>>().iter().for_each(|id| self.on_member(id, now));
            }
            (NodeKey::Placements | NodeKey::Placement(_), Found::Children(listed)) if is_loading => {
                if let NodeKey::Placement(member) = key {
                    self.stored.entry(member.clone()).or_default();
                }
                listed.iter().for_each(|child| io.read(child.clone()));
            }
            (NodeKey::Page(member, number), Found::Data(..)) if is_loading => {
                let page = io.decode(key, found).ok().flatten().unwrap_or_default().0;
                self.stored.entry(member.clone()).or_default().insert(*number, page);
            }
            _ => {}
        }
    }

    /// Notes whether a member can be given shards.
    fn on_member(&mut self, id: &MemberId, now: Now) {
        let is_available = self.fleet.members.get(id).is_some_and(|member| self.fleet.is_available(id, member));
        let has_changed = if is_available { self.available.insert(id.clone()) } else { self.available.remove(id) };
        self.hosts_changed |= has_changed;
        let Some(wanted) = self.wanted.as_ref().filter(|_| has_changed) else { return };
        if is_available {
            self.unsolved.extend(wanted.homeless.iter().cloned());
            self.newcomers.insert(id.clone());
            self.ask_for_balance(now);
        } else {
            self.unsolved.extend(wanted.by_member.get(id).into_iter().flat_map(|page| page.keys().cloned()));
        }
    }

    /// Moves shards away from a member that cannot start them, and lets it have some again afterwards.
    fn on_health(&mut self, id: &MemberId, old: &Member, new: &Member, now: Now) {
        if old.cannot_start != new.cannot_start {
            self.unsolved.extend(old.cannot_start.keys().chain(new.cannot_start.keys()).cloned());
        }
        if let Some(wanted) = self.wanted.as_ref().filter(|_| old.unhealthy.is_some() != new.unhealthy.is_some()) {
            let owned = wanted.by_member.get(id).into_iter().flat_map(|page| page.keys());
            self.unsolved.extend(owned.chain(&wanted.homeless).cloned());
        }
        let can_start_more = old.cannot_start.keys().any(|job| !new.cannot_start.contains_key(job));
        if can_start_more || (old.unhealthy.is_some() && new.unhealthy.is_none()) {
            self.newcomers.insert(id.clone());
            self.ask_for_balance(now);
        }
    }

    fn ask_for_balance(&mut self, now: Now) {
        let since = self.balance.map_or(now.monotonic, |(since, _)| since);
        self.balance = Some((since, (now.monotonic + CALM).min(since + LONGEST_WAIT)));
    }

    pub fn take_jobs_with_new_hosts(&mut self) -> Vec<Name> {
        if !std::mem::take(&mut self.hosts_changed) {
            return Vec::new();
        }
        self.shapes.iter().filter(|(_, shape)| shape.follows_fleet).map(|(name, _)| name.clone()).collect()
    }

    pub fn on_committed(&mut self, stored: bool, resume_at: Monotonic, io: &mut Io) {
        self.writes -= 1;
        self.write_failed |= !stored;
        self.resume_at = self.resume_at.max(resume_at);
        if self.writes == 0 && std::mem::take(&mut self.write_failed) {
            self.stored.clear();
            self.is_reloading = true;
            io.read(NodeKey::Placements);
        }
    }

    pub fn next_wake(&self, now: Now) -> Option<Monotonic> {
        if self.resume_at > now.monotonic {
            Some(self.resume_at)
        } else {
            self.balance.map(|(_, due)| due).into_iter().chain(self.keys.next_wake()).min()
        }
    }

    pub fn advance(&mut self, context: &mut LeaderContext<'_>) -> Vec<(ShardId, bool)> {
        let is_reloading = self.is_reloading && !context.io.is_quiet();
        if self.writes > 0 || is_reloading || context.now.monotonic < self.resume_at {
            return Vec::new();
        }
        let is_unsure = std::mem::take(&mut self.is_reloading) || self.wanted.is_none();
        let mut wanted = self.wanted.take().unwrap_or_else(|| self.inherit(context.now));
        let receivers =
            self.balance.take_if(|(_, due)| *due <= context.now.monotonic).map(|_| std::mem::take(&mut self.newcomers));
        if receivers.is_some() {
            self.unsolved.extend(self.shapes.keys().cloned());
        }
        // A job that is not known yet is placed, with its keys, when it has been read.
        self.unsolved
            .extend(self.keys.take_due(context.now.monotonic).filter_map(|job| context.catalog.name(job).cloned()));
        let jobs = std::mem::take(&mut self.unsolved);
        let tended = if jobs.is_empty() {
            Vec::new()
        } else {
            wanted.solve(&jobs, &self.shapes, &self.keys, &self.fleet, receivers.as_ref())
        };
        if is_unsure {
            wanted.changed.extend(wanted.by_member.keys().chain(self.stored.keys()).cloned());
        }
        self.write(&mut wanted, context);
        self.wanted = Some(wanted);
        tended
    }

    fn inherit(&mut self, now: Now) -> Assignment {
        let wanted =
            Assignment::inherit(self.stored.iter().flat_map(|(id, pages)| pages.values().map(move |page| (id, page))));
        // The last leader may have died between a join and its rebalance.
        self.newcomers = self.available.iter().filter(|id| !wanted.by_member.contains_key(id)).cloned().collect();
        self.unsolved.extend(wanted.jobs().cloned());
        self.ask_for_balance(now);
        wanted
    }

    /// Sends at most one write for each executor. What does not fit goes in the next round.
    fn write(&mut self, wanted: &mut Assignment, context: &mut LeaderContext<'_>) {
        let nothing = Page::new();
        for id in std::mem::take(&mut wanted.changed) {
            let (owned, mut ops, mut bytes) = (wanted.by_member.get(&id), Vec::new(), 0);
            if owned.is_none() && !self.stored.contains_key(&id) {
                continue;
            }
            let stored = self.stored.entry(id.clone()).or_insert_with(|| {
                ops.push(Op::Create(NodeKey::Placement(id.clone()), Vec::new(), Life::Lasting));
                BTreeMap::new()
            });
            for (number, page) in pages::changes(owned.unwrap_or(&nothing), stored) {
                if bytes > WRITE_BYTES {
                    wanted.changed.insert(id.clone());
                    break;
                }
                let (key, data) = (NodeKey::Page(id.clone(), number), encode(&page));
                bytes += NODE_BYTES + data.len();
                ops.push(if page.is_empty() {
                    stored.remove(&number);
                    Op::Delete(key, None)
                } else if stored.insert(number, page).is_some() {
                    Op::Set(key, data, None)
                } else {
                    Op::Create(key, data, Life::Lasting)
                });
            }
            if owned.is_none() && stored.is_empty() {
                self.stored.remove(&id);
                ops.push(Op::Delete(NodeKey::Placement(id), None));
            }
            if !ops.is_empty() {
                self.writes += 1;
                context.commit(Writer::Placement, ops.into());
            }
        }
    }
}
