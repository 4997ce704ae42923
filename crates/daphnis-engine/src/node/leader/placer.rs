//! Keeps the stored placement in step with the fleet and the jobs. This is also the failover listener: when an
//! executor vanishes, its shards get new owners in the very next write, while rebalancing is debounced.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hasher,
};

use daphnis_model::{
    encode,
    fleet::{FleetOrders, MemberId, Page},
    job::Placement,
    layout::Key,
    name::Name,
    time::Millis,
    txn::{Found, Life, Op},
};

use super::Desk;
use crate::{
    Job,
    eligibility::Fleet,
    node::{
        agent::ShardKey,
        io::{Io, Now, Writer},
    },
    placement::{Goal, Need, place},
};

/// Rebalancing waits for this much calm, so that a deploy causes few passes...
const CALM: Millis = 500;
/// ...but no longer than this.
const LONGEST_WAIT: Millis = 5000;
const PAGE_BYTES: usize = 64 << 10;
const WRITE_BYTES: usize = 256 << 10;

/// All of a job that bears on placement.
#[derive(PartialEq)]
struct Shape {
    rule: Placement,
    /// Each with the one executor that may own it, for `each_executor`.
    slots: Vec<(u32, Option<Name>)>,
    follows_fleet: bool,
}

#[derive(Default)]
pub(super) struct Placer {
    pub fleet: Fleet,
    shapes: BTreeMap<Name, Shape>,
    /// What the store holds, once the writes in flight commit.
    stored: BTreeMap<MemberId, BTreeMap<u32, Page>>,
    /// What it should hold. `None` until worked out from what the last leader stored.
    wanted: Option<BTreeMap<MemberId, Page>>,
    unplaced: BTreeSet<ShardKey>,
    /// Executors that have become available since the last rebalance.
    newcomers: BTreeSet<MemberId>,
    available: BTreeSet<MemberId>,
    needs_repair: bool,
    needs_writing: bool,
    hosts_changed: bool,
    /// When rebalancing was first asked for, and when it is due.
    balance: Option<(Millis, Millis)>,
    rebalances_seen: Option<u64>,
    writes: usize,
    write_failed: bool,
    /// The stored placement is being read again after a failed write.
    is_reloading: bool,
    resume_at: Millis,
}

impl Placer {
    pub fn on_job(&mut self, name: &Name, job: Option<&Job>, now: Now) {
        let shape = job.map(|job| {
            let host = |slot| job.control.rosters().find(|roster| roster.shard(slot).is_some())?.host(slot).cloned();
            Shape {
                rule: job.spec.placement.clone(),
                slots: job.control.slots().into_iter().map(|slot| (slot, host(slot))).collect(),
                follows_fleet: job.spec.shard_count().is_none(),
            }
        });
        if self.shapes.get(name) == shape.as_ref() {
            return;
        }
        let old = match shape {
            Some(shape) => self.shapes.insert(name.clone(), shape),
            None => self.shapes.remove(name),
        };
        self.needs_repair = true;
        if old.is_some() {
            self.ask_for_balance(now);
        }
    }

    pub fn on_read(&mut self, key: &Key, found: &Found, now: Now, io: &mut Io) {
        let is_loading = self.wanted.is_none() || self.is_reloading;
        match (key, found) {
            (Key::Members, Found::Children(listed)) => {
                let known = self.fleet.members.keys().cloned().map(Key::Member);
                known.chain(listed.iter().cloned()).for_each(|member| io.read(member));
            }
            (Key::Member(id), _) => {
                let member = io.decode(key, found).ok().flatten().map(|(member, _)| member);
                if self.fleet.members.get(id) != member.as_ref() {
                    self.fleet.members.remove(id);
                    self.fleet.members.extend(member.map(|member| (id.clone(), member)));
                    self.on_fleet_changed(now);
                }
            }
            (Key::FleetOrders, _) => {
                let Ok(Some((orders, _))) = io.decode::<FleetOrders>(key, found) else { return };
                if self.rebalances_seen.replace(orders.rebalances).is_some_and(|seen| seen != orders.rebalances) {
                    self.newcomers.extend(self.fleet.members.keys().cloned());
                    self.balance = Some((now.steady, now.steady));
                }
                self.fleet.orders = orders;
                self.on_fleet_changed(now);
            }
            (Key::Placements | Key::Placement(_), Found::Children(listed)) if is_loading => {
                if let Key::Placement(member) = key {
                    self.stored.entry(member.clone()).or_default();
                }
                listed.iter().for_each(|child| io.read(child.clone()));
            }
            (Key::Page(member, number), Found::Data(..)) if is_loading => {
                let page = io.decode(key, found).ok().flatten().unwrap_or_default().0;
                self.stored.entry(member.clone()).or_default().insert(*number, page);
            }
            _ => {}
        }
    }

    fn on_fleet_changed(&mut self, now: Now) {
        let available = self.fleet.members.iter().filter(|(id, member)| self.fleet.is_available(id, member));
        let available: BTreeSet<_> = available.map(|(id, _)| id.clone()).collect();
        if self.wanted.is_some() && !available.is_subset(&self.available) {
            self.newcomers.extend(available.difference(&self.available).cloned());
            self.ask_for_balance(now);
        }
        self.available = available;
        (self.needs_repair, self.hosts_changed) = (true, true);
    }

    fn ask_for_balance(&mut self, now: Now) {
        let since = self.balance.map_or(now.steady, |(since, _)| since);
        self.balance = Some((since, (now.steady + CALM).min(since + LONGEST_WAIT)));
    }

    pub fn take_jobs_with_new_hosts(&mut self) -> Vec<Name> {
        if !std::mem::take(&mut self.hosts_changed) {
            return Vec::new();
        }
        self.shapes.iter().filter(|(_, shape)| shape.follows_fleet).map(|(name, _)| name.clone()).collect()
    }

    pub fn on_committed(&mut self, stored: bool, resume_at: Millis, io: &mut Io) {
        self.writes -= 1;
        self.write_failed |= !stored;
        self.resume_at = self.resume_at.max(resume_at);
        if self.writes == 0 && std::mem::take(&mut self.write_failed) {
            self.stored.clear();
            (self.is_reloading, self.needs_writing) = (true, true);
            io.read(Key::Placements);
        }
    }

    pub fn next_wake(&self) -> Option<Millis> {
        if self.needs_writing { Some(self.resume_at) } else { self.balance.map(|(_, due)| due) }
    }

    pub fn advance(&mut self, desk: &mut Desk<'_>) -> Vec<(ShardKey, bool)> {
        self.is_reloading &= !desk.io.is_quiet();
        if self.writes > 0 || self.is_reloading || desk.now.steady < self.resume_at {
            return Vec::new();
        }
        if self.wanted.is_none() {
            self.inherit(desk.now);
        }
        let balances = self.balance.take_if(|(_, due)| *due <= desk.now.steady).is_some();
        let mut changes = Vec::new();
        if std::mem::take(&mut self.needs_repair) || balances {
            let unplaced = self.solve(balances);
            changes.extend(unplaced.difference(&self.unplaced).map(|shard| (shard.clone(), true)));
            changes.extend(self.unplaced.difference(&unplaced).map(|shard| (shard.clone(), false)));
            (self.unplaced, self.needs_writing) = (unplaced, true);
        }
        if self.needs_writing {
            self.write(desk);
        }
        changes
    }

    fn inherit(&mut self, now: Now) {
        let owned = |pages: &BTreeMap<u32, Page>| {
            pages.values().flatten().map(|(job, slots)| (job.clone(), slots.clone())).collect()
        };
        let wanted: BTreeMap<MemberId, Page> =
            self.stored.iter().map(|(id, pages)| (id.clone(), owned(pages))).collect();
        // The last leader may have died between a join and its rebalance.
        self.newcomers =
            self.available.iter().filter(|id| wanted.get(id).is_none_or(Page::is_empty)).cloned().collect();
        self.wanted = Some(wanted);
        self.needs_repair = true;
        self.ask_for_balance(now);
    }

    /// Returns the shards for which no executor is eligible.
    fn solve(&mut self, balances: bool) -> BTreeSet<ShardKey> {
        let ids: Vec<&MemberId> = self.available.iter().collect();
        let number = |id: &MemberId| ids.binary_search(&id).ok();
        let old = self.wanted.take().unwrap_or_default();
        let mut owners: BTreeMap<&Name, BTreeMap<u32, usize>> = BTreeMap::new();
        for (executor, page) in old.iter().filter_map(|(id, page)| Some((number(id)?, page))) {
            for (job, slots) in page {
                owners.entry(job).or_default().extend(slots.iter().map(|slot| (*slot, executor)));
            }
        }
        let mut pools: BTreeMap<&Placement, (Vec<usize>, Vec<usize>)> = BTreeMap::new();
        for Shape { rule, .. } in self.shapes.values() {
            pools.entry(rule).or_insert_with(|| {
                let eligible = self.fleet.eligible(rule).filter_map(|(id, _)| number(id)).collect();
                (eligible, self.fleet.candidates(rule).into_iter().filter_map(number).collect())
            });
        }
        let by_name: BTreeMap<&Name, usize> = ids.iter().map(|id| &id.name).zip(0..).collect();

        let mut loads = vec![0; ids.len()];
        let mut needs = Vec::new();
        for (job, Shape { rule, slots, .. }) in &self.shapes {
            let (load, (eligible, candidates)) = (u64::from(rule.load.unwrap_or(1)), &pools[rule]);
            for executor in slots.iter().filter_map(|(_, host)| by_name.get(host.as_ref()?)) {
                loads[*executor] += load;
            }
            let free = slots.iter().filter(|(_, host)| host.is_none());
            let owners = free.map(|(slot, _)| owners.get(job)?.get(slot).copied()).collect();
            needs.push(Need { load, eligible, candidates, owners });
        }
        let receivers = self.newcomers.iter().filter_map(number).collect();
        place(&mut needs, &mut loads, &if balances { Goal::Balance { receivers: &receivers } } else { Goal::Repair });

        let mut pages = vec![Page::new(); ids.len()];
        let mut unplaced = BTreeSet::new();
        for ((job, shape), need) in self.shapes.iter().zip(needs) {
            let mut placed = need.owners.into_iter();
            for (slot, host) in &shape.slots {
                match host.as_ref().map_or_else(|| placed.next().flatten(), |host| by_name.get(host).copied()) {
                    Some(executor) => pages[executor].entry(job.clone()).or_default().push(*slot),
                    None => unplaced.extend([(job.clone(), *slot)]),
                }
            }
        }
        self.wanted = Some(ids.into_iter().cloned().zip(pages).collect());
        if balances {
            self.newcomers.clear();
        }
        unplaced
    }

    /// Sends at most one write for each executor. What does not fit goes in the next round.
    fn write(&mut self, desk: &mut Desk<'_>) {
        let Some(wanted) = &self.wanted else { return };
        self.needs_writing = false;
        for id in wanted.keys().chain(self.stored.keys()).cloned().collect::<BTreeSet<_>>() {
            let pages = wanted.get(&id).map(paginate).unwrap_or_default();
            let mut ops = Vec::new();
            if pages.is_empty() {
                let Some(stored) = self.stored.remove(&id) else { continue };
                ops.extend(stored.into_keys().map(|number| Op::Delete(Key::Page(id.clone(), number), None)));
                ops.push(Op::Delete(Key::Placement(id), None));
            } else {
                let stored = self.stored.entry(id.clone()).or_insert_with(|| {
                    ops.push(Op::Create(Key::Placement(id.clone()), Vec::new(), Life::Lasting));
                    BTreeMap::new()
                });
                let spare = stored.extract_if(.., |number, _| !pages.contains_key(number));
                ops.extend(spare.map(|(number, _)| Op::Delete(Key::Page(id.clone(), number), None)));
                let mut bytes = 0;
                for (number, page) in pages {
                    if stored.get(&number) == Some(&page) {
                        continue;
                    } else if bytes > WRITE_BYTES {
                        self.needs_writing = true;
                        break;
                    }
                    let (key, data) = (Key::Page(id.clone(), number), encode(&page));
                    bytes += data.len();
                    ops.push(match stored.insert(number, page) {
                        Some(_) => Op::Set(key, data, None),
                        None => Op::Create(key, data, Life::Lasting),
                    });
                }
            }
            if !ops.is_empty() {
                self.writes += 1;
                desk.commit(Writer::Placement, ops.into());
            }
        }
    }
}

/// Splits by a hash of the job's name, so that a change to one job rewrites one page.
fn paginate(owned: &Page) -> BTreeMap<u32, Page> {
    let bytes: usize = owned.iter().map(|(job, slots)| job.len() + 6 + 5 * slots.len()).sum();
    let count = bytes.div_ceil(PAGE_BYTES).next_power_of_two() as u64;
    let mut pages: BTreeMap<u32, Page> = BTreeMap::new();
    for (job, slots) in owned {
        let mut hash = fnv::FnvHasher::default();
        hash.write(job.as_bytes());
        pages.entry((hash.finish() % count) as u32).or_default().insert(job.clone(), slots.clone());
    }
    pages
}
