#![cfg(test)]

use std::collections::BTreeSet;

use daphnis_engine::placement::{Goal, Need, place};
use proptest::{prelude::*, test_runner::RngSeed};

const EXECUTORS: usize = 8;

/// A job's load, its number of shards, and the executors that have its labels.
type Job = (u64, usize, Vec<bool>);
type Owners = Vec<Vec<Option<usize>>>;

fn solve(jobs: &[Job], present: &BTreeSet<usize>, before: &Owners, goal: &Goal<'_>) -> (Owners, Vec<u64>) {
    let eligible: Vec<Vec<usize>> =
        jobs.iter().map(|job| present.iter().copied().filter(|executor| job.2[*executor]).collect()).collect();
    let needs = jobs.iter().zip(&eligible).zip(before).map(|((job, eligible), owners)| Need {
        load: job.0,
        eligible,
        candidates: eligible,
        owners: owners.clone(),
    });
    let (mut needs, mut loads): (Vec<_>, _) = (needs.collect(), vec![0; EXECUTORS]);
    place(&mut needs, &mut loads, goal);
    for need in &needs {
        assert!(
            need.owners
                .iter()
                .all(|owner| owner.map_or(need.eligible.is_empty(), |owner| need.eligible.contains(&owner)))
        );
        let counts =
            need.eligible.iter().map(|executor| need.owners.iter().filter(|owner| **owner == Some(*executor)).count());
        assert!(counts.clone().max() <= counts.min().map(|least| least + 1), "not spread: {need:?}");
    }
    (needs.into_iter().map(|need| need.owners).collect(), loads)
}

fn settled(jobs: &[Job], present: &BTreeSet<usize>) -> (Owners, Vec<u64>) {
    solve(jobs, present, &jobs.iter().map(|job| vec![None; job.1]).collect(), &Goal::Balance { receivers: present })
}

fn moves(before: &Owners, after: &Owners) -> Vec<(Option<usize>, Option<usize>)> {
    before.iter().flatten().copied().zip(after.iter().flatten().copied()).filter(|(from, to)| from != to).collect()
}

fn jobs() -> impl Strategy<Value = Vec<Job>> {
    prop::collection::vec((1..5_u64, 1..20_usize, prop::collection::vec(prop::bool::weighted(0.8), EXECUTORS)), 1..30)
}

fn fleets() -> impl Strategy<Value = BTreeSet<usize>> {
    prop::collection::btree_set(1..EXECUTORS, 1..EXECUTORS - 1)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn its_own_answer_moves_nothing(jobs in jobs(), present in fleets()) {
        let (owners, _) = settled(&jobs, &present);
        prop_assert_eq!(solve(&jobs, &present, &owners, &Goal::Balance { receivers: &present }).0, owners);
    }

    #[test]
    fn a_leave_moves_only_the_shards_of_the_leaver(jobs in jobs(), rest in fleets()) {
        let (before, _) = settled(&jobs, &rest.iter().copied().chain([0]).collect());
        let (repaired, _) = solve(&jobs, &rest, &before, &Goal::Repair);
        let (after, _) = solve(&jobs, &rest, &repaired, &Goal::Balance { receivers: &BTreeSet::new() });
        prop_assert!(moves(&before, &after).iter().all(|(from, _)| *from == Some(0)));
    }

    #[test]
    fn a_join_moves_shards_only_to_the_joiner(jobs in jobs(), rest in fleets()) {
        let (before, _) = settled(&jobs, &rest);
        let (after, _) = solve(&jobs, &rest.iter().copied().chain([0]).collect(), &before, &Goal::Balance { receivers: &[0].into() });
        prop_assert!(moves(&before, &after).iter().all(|(_, to)| *to == Some(0)));
    }

    #[test]
    fn equal_shards_end_up_evenly_loaded_and_a_joiner_gets_just_its_share(shards in prop::collection::vec(1..12_usize, 1..60), rest in fleets()) {
        let jobs: Vec<Job> = shards.iter().map(|count| (1, *count, vec![true; EXECUTORS])).collect();
        let (before, loads) = settled(&jobs, &rest);
        let loads = rest.iter().map(|executor| loads[*executor]);
        prop_assert!(loads.clone().max() <= loads.min().map(|least| least + 1));
        let (after, _) = solve(&jobs, &rest.iter().copied().chain([0]).collect(), &before, &Goal::Balance { receivers: &[0].into() });
        let share = shards.iter().sum::<usize>() / (rest.len() + 1);
        prop_assert!((share..=share + 1).contains(&moves(&before, &after).len()));
    }
}

#[test]
fn a_heavy_shard_counts_for_several_light_ones() {
    let job = |load| (load, 1, vec![true; EXECUTORS]);
    assert_eq!(settled(&[job(1), job(1), job(3), job(1)], &[0, 1].into()).1[..2], [3, 3]);
}
