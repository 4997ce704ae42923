//! One shard on one executor, stepped through time with no store. The simulator covers fleets and faults.
#![cfg(test)]

use std::collections::BTreeMap;

use daphnis_engine::{
    Job,
    backlog::Backlog,
    edit::{Edit, Request, Runs},
    eligibility::Fleet,
    shard::{Ending, Fate, Progress, Room, Situation, Step, Verdict, step},
};
use daphnis_model::{
    fleet::MemberId,
    journal::{Transition, What},
    name::Uid,
    record::Record,
    run::{RunKind, State},
    time::{DAY, SECOND, WallTime},
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

const START: WallTime = WallTime(1_792_500_000_000);

struct Shard {
    job: Job,
    record: Record,
    owned_since: WallTime,
    has_slot: bool,
    is_overloaded: bool,
    is_paused: bool,
}

impl Shard {
    fn new(spec: Value) -> Self {
        let job =
            Edit::create("job".parse().unwrap(), Uid(1), &serde_json::from_value(spec).unwrap(), &[], (0, 0), START)
                .job()
                .clone();
        Self {
            job,
            record: Record::default(),
            owned_since: START,
            has_slot: true,
            is_overloaded: false,
            is_paused: false,
        }
    }

    /// `verdict` ends the attempt, if there is one.
    fn step(&mut self, now: WallTime, verdict: Option<Verdict>) -> Step {
        let me = MemberId { sequence: 1, name: "me".parse().unwrap(), incarnation: Uid(2) };
        let (progress, ending) = (
            Progress::default(),
            verdict.map(|verdict| Ending {
                usage: None,
                list: None,
                output: None,
                at: now,
                verdict,
                exit_code: None,
                message: None,
                log_bytes: 0,
                shared_worker_died: false,
            }),
        );
        let fate = ending.as_ref().map_or(Fate::Alive(&progress), |ending| Fate::Ended(&progress, ending));
        let room = Room { ordinary: self.has_slot, failover: false };
        let step = step(
            &self.record,
            &Situation {
                may_claim_early: false,
                job: &self.job,
                record_index: 0,
                now,
                owned_since: Some(self.owned_since),
                claimer: Some(&me),
                room,
                fate,
                session_timeout: None,
                is_unhealthy: false,
                is_overloaded: self.is_overloaded,
                is_paused: self.is_paused,
                fleet: Some(&Fleet::default()),
                granted: None,
                listing: None,
            },
        );
        self.record = step.record.clone();
        step
    }
}

fn transitions(step: &Step) -> Vec<&Transition> {
    step.events
        .iter()
        .filter_map(|event| if let What::Shard(transition) = &event.what { Some(&**transition) } else { None })
        .collect()
}

fn states(step: &Step) -> Vec<(i64, State)> {
    transitions(step).iter().map(|transition| ((transition.run.id.at - START) / SECOND, transition.state)).collect()
}

/// Runs a job that fires every 100 s, with `runs` ordered at the start. Each attempt takes as many seconds as `length`
/// says. Returns the scheduled second and the outcome of each fire, in order.
fn fires_beside(runs: Runs, length: impl Fn(RunKind) -> i64) -> Vec<(i64, State)> {
    let mut shard = Shard::new(json!({"schedule": "@every 100s", "max_lateness": "50s"}));
    let mut edit = Edit::of(&shard.job, START);
    edit.trigger(Request::whole(runs)).unwrap();
    shard.job = edit.job().clone();
    let mut outcomes = Vec::new();
    for now in (0..1000).map(|second| START + second * SECOND) {
        let work = shard.record.work.as_ref().zip(shard.record.attempt());
        let has_ended = work.is_some_and(|(work, attempt)| now >= attempt.started_at + length(work.run.kind) * SECOND);
        outcomes.extend(states(&shard.step(now, has_ended.then_some(Verdict::Succeeded))));
    }
    outcomes.retain(|(second, state)| *second > 0 && state.is_final());
    outcomes
}

#[test]
fn a_backfill_lets_live_fires_go_first_and_costs_none() {
    let backfill = || Runs::Backfill { first: START - 1000 * SECOND, last: START, times: None };
    let outcomes = fires_beside(backfill(), |kind| if kind == RunKind::Backfill { 350 } else { 30 });
    assert_eq!(outcomes, [100, 200, 300, 400, 500, 600, 700, 800, 900].map(|second| (second, State::Succeeded)));
    // A job that is too slow by itself skips fires again, or it would stay behind for ever.
    let outcomes = fires_beside(backfill(), |kind| if kind == RunKind::Backfill { 150 } else { 170 });
    assert_eq!(outcomes[..3], [(200, State::Missed), (300, State::Skipped), (100, State::Succeeded)]);
}

#[test]
fn an_overloaded_executor_records_skipped_fires_as_one_stretch() {
    for (is_overloaded, outcomes) in [(false, vec![1, 1, 1, 1]), (true, vec![3, 1])] {
        let mut shard = Shard { is_overloaded, ..Shard::new(json!({"schedule": "@every 1s"})) };
        _ = shard.step(START + SECOND, None);
        let step = shard.step(START + 4 * SECOND, Some(Verdict::Succeeded));
        assert_eq!(transitions(&step).iter().map(|transition| transition.outcomes()).collect::<Vec<_>>(), outcomes);
    }
}

#[test]
fn a_pause_holds_fires_and_each_job_catches_up_by_its_own_rules() {
    use State::*;
    let cases = [
        (json!({"overlap": "replace"}), vec![(20, Skipped), (10, Succeeded)], vec![(30, Running)]),
        (json!({"catch_up": "all"}), vec![(10, Succeeded)], vec![(20, Running)]),
        (json!({"max_lateness": "2s"}), vec![(20, Missed), (10, Succeeded), (30, Missed)], vec![]),
    ];
    for (mut spec, during, after) in cases {
        spec["schedule"] = json!("@every 10s");
        let mut shard = Shard::new(spec);
        _ = shard.step(START + 10 * SECOND, None);
        shard.is_paused = true;
        let mut seen = Vec::new();
        for (second, verdict) in [(20, None), (25, None), (30, None), (35, Some(Verdict::Succeeded))] {
            seen.extend(states(&shard.step(START + second * SECOND, verdict)));
        }
        shard.is_paused = false;
        assert_eq!((seen, states(&shard.step(START + 36 * SECOND, None))), (during, after));
    }
}

#[test]
fn behind_a_manual_run_the_newest_fire_waits() {
    let outcomes =
        fires_beside(Runs::Manual { scheduled_at: START }, |kind| if kind == RunKind::Manual { 230 } else { 1 });
    assert_eq!(outcomes[..3], [(100, State::Missed), (200, State::Succeeded), (300, State::Succeeded)]);
}

#[test]
fn a_weeks_gap_across_a_clock_change_costs_one_record() {
    let mut shard = Shard::new(json!({"schedule": "* * * * * ?", "timezone": "Europe/Berlin"}));
    shard.owned_since = START + 7 * DAY;
    let step = shard.step(START + 7 * DAY, None);
    assert_eq!(states(&step), [(1, State::Missed), (604_800, State::Running)]);
    assert_eq!(transitions(&step)[0].stretch.unwrap().count, 604_799);
}

#[test]
fn a_shard_that_waits_for_a_slot_is_queued_once() {
    let mut shard = Shard::new(json!({"schedule": "@every 100s"}));
    shard.has_slot = false;
    assert_eq!(states(&shard.step(START + 100 * SECOND, None)), [(100, State::Queued)]);
    assert_eq!(states(&shard.step(START + 101 * SECOND, None)), []);
    shard.has_slot = true;
    assert_eq!(states(&shard.step(START + 102 * SECOND, None)), [(100, State::Running)]);
    assert_eq!(states(&shard.step(START + 103 * SECOND, Some(Verdict::Succeeded))), [(100, State::Succeeded)]);
}

#[test]
fn a_clock_that_steps_back_repeats_no_fire() {
    let mut shard = Shard::new(json!({"schedule": "@every 100s"}));
    assert!(shard.step(START + 100 * SECOND, None).claimed.is_some());
    _ = shard.step(START + 101 * SECOND, Some(Verdict::Succeeded));
    for second in [50, 100, 101] {
        let step = shard.step(START + second * SECOND, None);
        assert_eq!((states(&step), step.wake), (vec![], Some(START + 200 * SECOND)));
    }
}

#[test]
fn the_backoff_doubles_and_an_interruption_spends_no_retry() {
    let mut shard = Shard::new(json!({"schedule": "@every 1000s", "retry": {"times": 2, "backoff": "10s"}}));
    let at = |second| START + second * SECOND;
    _ = shard.step(at(1000), None);
    assert!(shard.step(at(1001), Some(Verdict::Interrupted)).claimed.is_some());
    assert_eq!(shard.step(at(1002), Some(Verdict::Failed)).wake, Some(at(1012)));
    assert!(shard.step(at(1011), None).claimed.is_none() && shard.step(at(1012), None).claimed.is_some());
    assert_eq!(shard.step(at(1013), Some(Verdict::Failed)).wake, Some(at(1033)));
    _ = shard.step(at(1033), None);
    assert_eq!(states(&shard.step(at(1034), Some(Verdict::Failed))), [(1000, State::Failed)]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_fire_gets_one_outcome_and_a_second_step_changes_nothing(
        overlap in prop::sample::select(vec!["skip", "queue", "replace"]),
        catch_up in prop::sample::select(vec!["latest", "all"]),
        jitter in prop::sample::select(vec!["0s", "1500ms", "1m"]),
        moves in prop::collection::vec((0..30 * SECOND, any::<[bool; 3]>()), 1..40),
    ) {
        let mut shard = Shard::new(json!({"schedule": "@every 2s", "overlap": overlap, "catch_up": catch_up, "jitter": jitter, "max_lateness": "20s"}));
        let (mut now, mut outcomes) = (START, BTreeMap::new());
        for (wait, [ends, has_slot, changes_owner]) in moves {
            (now, shard.has_slot) = (now + wait, has_slot);
            shard.owned_since = if changes_owner { now } else { shard.owned_since };
            let step = shard.step(now, ends.then_some(Verdict::Succeeded));
            for transition in transitions(&step).into_iter().filter(|transition| transition.state.is_final()) {
                let last = transition.stretch.map_or(transition.run.id.at, |stretch| stretch.last);
                for fire in (transition.run.id.at.0..=last.0).step_by(2000).map(WallTime) {
                    prop_assert_eq!(outcomes.insert(fire, transition.state), None);
                }
            }
            prop_assert_eq!(shard.step(now, None).record, step.record);
        }
        let open = Backlog { job: &shard.job, record_index: 0, record: &shard.record }.count_queued() + u64::from(shard.record.work.is_some());
        prop_assert_eq!(outcomes.len() as u64 + open, ((shard.record.fire.max(START) - START) / 2000) as u64);
        prop_assert!(shard.record.fire.max(START) > now - 4 * SECOND);
    }
}

#[test]
fn catching_up_keeps_the_latest_fire_outside_a_blackout() {
    let mut shard = Shard::new(json!({"schedule": "@every 10m", "blackout": [{"times": "13:00..14:00"}]}));
    assert_eq!(daphnis_model::time::to_the_second(START), "2026-10-20T12:40:00Z");
    shard.owned_since = START + 1900 * SECOND;
    let expected = [(1200, State::Skipped), (1800, State::Skipped), (600, State::Running)];
    assert_eq!(states(&shard.step(shard.owned_since, None)), expected);
}

#[test]
fn a_deleted_job_does_not_wait_for_ever_for_an_executor_to_run_its_hook() {
    let mut shard =
        Shard::new(json!({"schedule": "@every 100s", "retry": {"times": 1}, "hooks": {"post_force_stop": "x"}}));
    _ = shard.step(START + 100 * SECOND, None);
    _ = shard.step(START + 101 * SECOND, Some(Verdict::Failed));
    let mut edit = Edit::of(&shard.job, START + 102 * SECOND);
    edit.delete();
    let tend = |record: &Record, second| {
        let (owned_since, claimer, room, fate) = (None, None, Room::default(), Fate::Vanished);
        step(
            record,
            &Situation {
                may_claim_early: false,
                job: edit.job(),
                record_index: 0,
                now: START + second * SECOND,
                owned_since,
                claimer,
                room,
                fate,
                session_timeout: None,
                is_unhealthy: false,
                is_overloaded: false,
                is_paused: false,
                fleet: None,
                granted: None,
                listing: None,
            },
        )
    };
    let waiting = tend(&shard.record, 102);
    assert_eq!((states(&waiting), states(&tend(&waiting.record, 103))), (vec![(100, State::Stopping)], vec![]));
    assert_eq!(states(&tend(&waiting.record, 162)), [(100, State::Stopped)]);
}
