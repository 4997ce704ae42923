//! What a failure and a join cost in a large fleet, with the real engine on every simulated executor.

use std::collections::BTreeMap;

use daphnis_engine::edit::Edit;
use daphnis_model::{
    fleet::Page,
    job::{JobSpec, Shards},
    layout::NodeKey,
    name::{Name, Uid},
    time::SECOND,
};

use crate::{Promise, Settings, Violation, machine::Host, traffic::Traffic, world::World};

const SHARDS_PER_JOB: u32 = 10;

#[derive(Debug)]
pub struct Cost {
    pub moves: usize,
    pub traffic: Traffic,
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
