#![cfg(test)]

use daphnis_sim::{Promise, Sabotage, Settings, simulate, simulate_all};

#[test]
fn every_promise_holds_for_thousands_of_seeds() {
    let totals = simulate_all(0..2000, Settings::default()).unwrap();
    assert!(totals.faults > 10_000 && totals.attempts > 100_000 && totals.timed_failovers > 50, "{totals:?}");
    assert!(totals.attempts_kept > 50 && totals.mixed_fleets > 100 && totals.downstream_runs > 500, "{totals:?}");
    assert!(totals.paired_runs > 2000 && totals.last_seats > 2000 && totals.service_starts > 1000, "{totals:?}");
    assert!(totals.keys > 5000 && totals.raced_keys > 10 && totals.early_claims > 5000, "{totals:?}");
}

#[test]
fn seeds_that_once_broke_a_promise_keep_it() {
    for seed in [1781, 4464, 13_992, 24_155] {
        simulate(seed, Settings::default()).unwrap();
    }
}

#[test]
fn a_seed_replays_its_history() {
    for seed in 0..20 {
        assert_eq!(simulate(seed, Settings::default()), simulate(seed, Settings::default()));
    }
}

#[test]
fn the_checker_notices_each_safeguard_that_is_switched_off() {
    for (sabotage, promise) in [
        (Sabotage::VersionCheck, Promise::NeverTwice),
        (Sabotage::StopCutoff, Promise::StopMeansStopped),
        (Sabotage::Lease, Promise::NeverTwice),
        (Sabotage::SuccessorWait, Promise::NeverTwice),
        (Sabotage::KeptOutcomes, Promise::StaysFinished),
        (Sabotage::LevelCheck, Promise::NeverTwice),
        (Sabotage::GrantedSeats, Promise::NeverTwice),
        (Sabotage::EarlyLook, Promise::StaysFinished),
        (Sabotage::EarlyReturn, Promise::OnTime),
    ] {
        let settings = Settings { sabotage: Some(sabotage), trace: false };
        let mut violations = (0..3000).filter_map(|seed| simulate(seed, settings).err());
        assert!(violations.any(|violation| violation.promise == promise), "{sabotage:?} went unnoticed");
    }
}

#[test]
fn a_crash_moves_only_its_own_shards_and_wakes_few_executors() {
    let mut costs = Vec::new();
    daphnis_sim::scale::measure(60, 10, |_, cost| costs.push(cost)).unwrap();
    let [_, crash, join, _] = &costs[..] else { panic!("{costs:?}") };
    assert_eq!((crash.moves, join.moves), (10, 10));
    assert!(crash.traffic.watch_events < 30, "{crash:?}");
}
