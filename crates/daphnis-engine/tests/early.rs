//! One shard that claims its fires before their time. The simulator covers fleets and faults.
#![cfg(test)]

use daphnis_engine::{
    Job,
    edit::Edit,
    eligibility::Fleet,
    reconcile::{reconcile, time_until_in_force},
    recovery::{Note, Processes, Unreleased},
    shard::{Ending, Fate, Progress, Room, Situation, Step, Verdict, step},
    snapshot::Snapshot,
};
use daphnis_model::{
    control::Control,
    decode,
    fleet::MemberId,
    journal::What,
    layout::NodeKey,
    logs::AttemptId,
    name::Uid,
    record::Record,
    run::State,
    time::{MINUTE, Millis, Monotonic, WallTime},
};
use serde_json::{Value, json};

const FIRE: WallTime = WallTime(1_792_500_000_000);

struct Shard {
    job: Job,
    record: Record,
    has_slot: bool,
}

impl Shard {
    fn new(mut spec: Value) -> Self {
        (spec["schedule"], spec["command"]) = (json!("@every 1m"), json!("x"));
        let spec = serde_json::from_value(spec).unwrap();
        let job = Edit::create("job".parse().unwrap(), Uid(1), &spec, &[], (0, 0), FIRE - MINUTE / 2).job().clone();
        Self { job, record: Record::default(), has_slot: true }
    }

    fn claimed() -> Self {
        let mut shard = Self::new(json!({}));
        assert_eq!(shard.step(-5000, Fate::Vanished).wake, Some(FIRE - 700));
        assert!(shard.step(-700, Fate::Vanished).events.is_empty() && shard.record.early_claim().is_some());
        shard
    }

    /// Makes a step at this many milliseconds after the fire.
    fn step(&mut self, after: Millis, fate: Fate<'_>) -> Step {
        let situation = Situation {
            job: &self.job,
            record_index: 0,
            now: FIRE + after,
            owned_since: Some(FIRE - MINUTE),
            claimer: Some(&MemberId { sequence: 1, name: "me".parse().unwrap(), incarnation: Uid(2) }),
            may_claim_early: true,
            room: Room { ordinary: self.has_slot, failover: false },
            fate,
            session_timeout: None,
            is_unhealthy: false,
            is_overloaded: false,
            is_paused: false,
            fleet: Some(&Fleet::default()),
            granted: None,
            listing: None,
        };
        let step = step(&self.record, &situation);
        self.record = step.record.clone();
        step
    }

    fn disable(&mut self, after: Millis) {
        let mut edit = Edit::of(&self.job, FIRE + after);
        edit.switch(false);
        self.job = edit.job().clone();
    }

    /// Returns whether the job's orders were settled.
    fn settle(&mut self, after: Millis) -> bool {
        let snapshot = Snapshot { records: vec![(self.record.clone(), Some(0))], ..Snapshot::default() };
        let Some(txn) = reconcile(&self.job, &snapshot, false, FIRE + after) else { return false };
        let write = txn.ops.iter().find(|op| matches!(op.node(), NodeKey::Control(_))).unwrap();
        self.job.control = decode::<Control>(write.data()).unwrap();
        true
    }
}

/// Returns the state of each event, with the lateness that it tells.
fn events(step: &Step) -> Vec<(State, Option<Millis>)> {
    let of = |what: &What| if let What::Shard(to) = what { (to.state, to.lateness()) } else { panic!("{what:?}") };
    step.events.iter().map(|event| of(&event.what)).collect()
}

#[test]
fn a_claim_starts_at_its_time_with_no_write_and_a_short_attempt_is_one_event() {
    let mut shard = Shard::claimed();
    let claimed = shard.record.clone();
    let early = shard.step(-1, Fate::Unstarted);
    assert_eq!((early.starts, early.wake), (None, Some(FIRE)));
    assert!(shard.step(3, Fate::Unstarted).starts.is_some() && shard.record == claimed);

    let progress = Progress { started_at: Some(FIRE + 3), ..Progress::default() };
    let ending: Ending = serde_json::from_value(json!({"at": FIRE + 9, "verdict": Verdict::Succeeded})).unwrap();
    assert_eq!(events(&shard.step(10, Fate::Ended(&progress, &ending))), [(State::Succeeded, Some(3))]);

    shard.record = claimed;
    assert_eq!(events(&shard.step(53, Fate::Alive(&progress))), [(State::Running, Some(3))]);
    assert_eq!(events(&shard.step(60, Fate::Ended(&progress, &ending))), [(State::Succeeded, None)]);
}

#[test]
fn a_job_that_would_not_run_again_at_once_or_needs_a_seat_is_never_claimed_early() {
    for spec in [
        json!({"failover": false}),
        json!({"max_failovers": 0}),
        json!({"outage_tolerance": "5m"}),
        json!({"placement": {"require": {"name": "me"}}}),
        json!({"max_parallel": 1}),
        json!({"pool": "db"}),
    ] {
        let mut shard = Shard::new(spec.clone());
        assert_eq!((shard.step(-500, Fate::Vanished).wake, shard.record.is_busy()), (Some(FIRE), false), "{spec}");
    }
}

#[test]
fn a_claim_that_the_store_was_slow_with_starts_but_one_that_slept_gives_way_to_the_latest_fire() {
    let mut shard = Shard::claimed();
    let claimed = shard.record.clone();
    let step = shard.step(MINUTE + 5, Fate::StoredLate);
    assert!(step.starts.is_some() && step.wake.is_none() && shard.record == claimed);

    let mut shard = Shard::claimed();
    assert!(shard.step(MINUTE + 5, Fate::Unstarted).starts.is_none());
    assert_eq!(shard.record.work.map(|work| work.run.at), Some(FIRE + MINUTE));
}

#[test]
fn a_claim_that_finds_no_slot_waits_like_any_other_fire() {
    let mut shard = Shard::claimed();
    shard.has_slot = false;
    let step = shard.step(0, Fate::Unstarted);
    assert_eq!((step.starts, events(&step), shard.record.attempt()), (None, vec![(State::Queued, None)], None));
}

#[test]
fn a_disable_takes_the_claim_back_and_returns_at_once() {
    let mut shard = Shard::claimed();
    shard.disable(-400);
    assert!(!shard.settle(-399) && shard.step(-398, Fate::Unstarted).events.is_empty() && shard.settle(-397));
    assert_eq!(time_until_in_force(&shard.job, FIRE - 397), Some(0));
    assert!(shard.step(0, Fate::Vanished).events.is_empty() && !shard.record.is_busy());
}

#[test]
fn a_disable_that_the_holder_does_not_see_returns_only_after_the_fire() {
    let mut shard = Shard::claimed();
    shard.disable(-400);
    assert!(!shard.settle(599) && time_until_in_force(&shard.job, FIRE + 599).is_none());
    assert!(shard.settle(600) && shard.job.control.current.from == FIRE);
    assert_eq!(time_until_in_force(&shard.job, FIRE - 300), Some(300));
}

#[test]
fn a_claim_that_is_lost_with_its_host_runs_again_but_not_before_its_time() {
    let mut shard = Shard::claimed();
    let lost = shard.step(-300, Fate::Vanished);
    assert_eq!((events(&lost).len(), lost.wake, shard.record.attempt()), (1, Some(FIRE), None));
    assert!(shard.step(0, Fate::Vanished).claimed.is_some());
}

#[test]
fn a_crash_before_the_time_takes_the_claim_back_and_a_later_one_does_not() {
    for (dead_at, is_kept) in [(99, false), (100, true)] {
        let (mut shard, mut notes) = (Shard::claimed(), Unreleased::default());
        let id = AttemptId { job: Uid(1), record_index: 0, fence: shard.record.seq };
        [Note::Joining(Uid(2)), Note::ClaimingEarly(id, Monotonic(100))].into_iter().for_each(|note| notes.add(note));
        notes.confirm_death(Monotonic(dead_at));
        notes.amend((Uid(1), 0), &mut shard.record, |_| Processes::Gone);
        assert_eq!(shard.record.is_busy(), is_kept);
        assert!(shard.step(0, Fate::Vanished).claimed.is_some());
        let work = shard.record.work.unwrap();
        assert_eq!(
            (work.run.at, work.attempts, work.attempt.unwrap().fence > id.fence),
            (FIRE, 1 + u32::from(is_kept), true)
        );
    }
}
