//! What a failure and a join cost in a large fleet, with the real engine on every simulated executor.

use std::{collections::BTreeMap, time::Duration};

use daphnis_engine::{edit::Edit, executor::Effect};
use daphnis_model::{
    fleet::Page,
    job::{JobSpec, Shards},
    layout::NodeKey,
    name::{Name, Uid},
    time::SECOND,
    txn::Op,
};

use crate::{Promise, Settings, Violation, host::Host, world::World};

const SHARDS_PER_JOB: u32 = 10;

/// What executors ask of the store, apart from their leases.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Each a multi-read.
    pub reads: u64,
    pub nodes_read: u64,
    pub nodes_written: u64,
    pub bytes_written: u64,
    pub watch_events: u64,
    /// In real time: the most that one executor computed at a stretch. That is the leader, placing shards.
    pub longest_turn: Duration,
}

#[derive(Debug)]
pub struct Cost {
    pub moves: usize,
    pub traffic: Traffic,
}

impl Traffic {
    pub(crate) fn count(&mut self, effect: &Effect) {
        match effect {
            Effect::Read(keys) => (self.reads, self.nodes_read) = (self.reads + 1, self.nodes_read + keys.len() as u64),
            Effect::Commit(_, txn) => {
                self.nodes_written += txn.ops.iter().filter(|op| !matches!(op, Op::Check(..))).count() as u64;
                self.bytes_written += txn.ops.iter().map(|op| op.data().len() as u64).sum::<u64>();
            }
            _ => {}
        }
    }
}

/// Tells `report` the cost of a cold start, a crash, a join and a crash of the leader.
pub fn measure(executors: u32, shards_each: u32, mut report: impl FnMut(&str, Cost)) -> Result<(), Violation> {
    let mut world = World::new(0, Settings::default());
    (world.session_timeout, world.lost_replies) = (30 * SECOND, 0);
    world.hosts = (0..executors as usize).map(|index| Host::new(index, &mut world.rng)).collect();
    let spec = JobSpec { shards: Some(Shards::Count(SHARDS_PER_JOB)), ..JobSpec::default() };
    for number in 0..executors * shards_each / SHARDS_PER_JOB {
        let name = format!("job{number}").parse().unwrap_or_else(|_| Name::default_namespace());
        _ = world.store.write(&Edit::create(name, Uid(number.into()), &spec, &[], (0, 0), world.now).into_txn().ops);
    }
    let last = world.hosts.len() - 1;
    let events = [
        ("A cold start", 0..=last, true),
        ("A crash", last..=last, false),
        ("A join", last..=last, true),
        ("A crash of the leader", 0..=0, false),
    ];
    let mut before = BTreeMap::new();
    for (event, hosts, they_join) in events {
        world.traffic = Traffic::default();
        hosts.for_each(|host| if they_join { world.boot(host) } else { world.remove(host) });
        world.run_for(10 * SECOND)?;
        let after = owners(&world);
        if after.len() != (executors * shards_each) as usize {
            return Err(Violation {
                promise: Promise::Heals,
                detail: format!("{event}: only {} shards have an owner", after.len()),
            });
        }
        let moves = after.iter().filter(|(shard, owner)| before.get(*shard) != Some(*owner)).count();
        report(event, Cost { moves, traffic: world.traffic });
        before = after;
    }
    Ok(())
}

fn owners(world: &World) -> BTreeMap<(Name, u32), u32> {
    let mut owners = BTreeMap::new();
    for key in world.store.keys() {
        if let NodeKey::Page(member, _) = key
            && let Ok(Some((page, _))) = world.store.now(key).decode::<Page>()
        {
            owners.extend(page.iter().flat_map(|(job, slots)| {
                slots.iter().map(|record_index| ((job.clone(), *record_index), member.sequence))
            }));
        }
    }
    owners
}
