//! What a server decides for each command, with no store.
#![cfg(test)]

use std::collections::BTreeMap;

use daphnis_engine::{
    Job, Refusal,
    edit::Edit,
    eligibility::Fleet,
    plan::{
        apply::{self, Context, Deletion},
        stop,
    },
    reconcile,
    shard::{self, Fate, Room, Situation},
    snapshot::Snapshot,
};
use daphnis_model::{
    api::{Apply, StopRequest},
    control::{Control, Retired},
    decode,
    fleet::MemberId,
    job::JobSpec,
    journal::{Event, What},
    layout::NodeKey,
    name::{Name, Uid},
    record::Record,
    run::{RunId, State},
    time::{SECOND, WallTime},
    txn::Txn,
};
use serde_json::{Value, json};

const START: WallTime = WallTime(1_792_500_000_000);

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

/// `links` is like "a b<a c<b": three jobs, each after the one before.
fn request(links: &str) -> Apply {
    let job = |link: &str| {
        let (job, after) = link.split_once('<').map_or((link, Value::Null), |(job, after)| (job, json!([after])));
        (name(job), serde_json::from_value(json!({"command": "x", "after": after})).unwrap())
    };
    Apply { jobs: links.split(' ').map(job).collect(), prune: Some(BTreeMap::new()), ..Apply::default() }
}

/// Takes the steps of an apply, and checks the graph after each, as if the server died there.
fn apply(jobs: &mut BTreeMap<Name, Job>, request: &Apply) -> Result<(), Refusal> {
    let (fleet, retired) = (&Fleet::default(), &Retired::default());
    let context = Context { request, fleet, retired, floor: (0, 0), now: START, new_uid: Uid(1) };
    for step in apply::plan(request, &Deletion::Pruned, jobs)?.stages.iter().flatten() {
        let job = step.edit(jobs.get(&step.job), &context)?.0.job().clone();
        jobs.insert(job.name.clone(), job);
        jobs.retain(|_, job| !job.control.deleted);
        for job in jobs.values() {
            let upstream = |job: &&Job| job.spec.after.as_ref().map(|after| &jobs[&after.jobs[0]]);
            let chain: Vec<&Job> = std::iter::successors(upstream(&job), upstream).take(9).collect();
            assert!(chain.len() < 9, "there is a cycle after {step:?}");
            assert!(chain.iter().all(|job| job.control.has_dependants), "a link is cut after {step:?}");
        }
    }
    Ok(())
}

#[test]
fn an_apply_that_ends_half_way_leaves_no_cycle_and_cuts_no_link() {
    let graphs = ["a b<a c<b", "c b<c a<b", "a b c", "b a<b", "c<d d a<c", "z"];
    for (before, after) in graphs.iter().flat_map(|before| graphs.map(|after| (before, after))) {
        let mut jobs = BTreeMap::new();
        apply(&mut jobs, &request(before)).and_then(|()| apply(&mut jobs, &request(after))).unwrap();
        assert!(jobs.keys().eq(request(after).jobs.keys()));
        assert_eq!(jobs.values().filter(|job| job.control.has_dependants).count(), after.matches('<').count());
    }
}

#[test]
fn a_cycle_and_a_missing_upstream_job_are_refused() {
    let mut jobs = BTreeMap::new();
    assert!(matches!(apply(&mut jobs, &request("a<b b<a")), Err(Refusal::Cycle(_))));
    let refusal = Refusal::NoSuchUpstream { job: name("b"), upstream: name("ordrs"), likely: Some(name("orders")) };
    assert_eq!(apply(&mut jobs, &request("orders b<ordrs")), Err(refusal));
    assert!(jobs.is_empty());
}

fn create(spec: Value, hosts: &[Name]) -> Job {
    let spec: JobSpec = serde_json::from_value(spec).unwrap();
    let edit = Edit::create(name("job"), Uid(1), &spec, hosts, (0, 0), START);
    stored(edit.job().clone(), edit.into_txn())
}

fn stored(mut job: Job, txn: Txn) -> Job {
    let write = txn.ops.iter().find(|op| matches!(op.node(), NodeKey::Control(_))).unwrap();
    job.control = decode::<Control>(write.data()).unwrap();
    job
}

/// Stores an edit, and settles it as the leader does.
fn edit(job: &Job, now: WallTime, change: impl FnOnce(&mut Edit)) -> Job {
    let mut edit = Edit::of(job, now);
    change(&mut edit);
    let job = stored(edit.job().clone(), edit.into_txn());
    let settling = reconcile::reconcile(
        &job,
        &Snapshot { records: vec![shard::unwritten(&job); job.control.extent as usize], ..Snapshot::default() },
        false,
        now,
    );
    stored(job, settling.unwrap())
}

/// Steps a shard that has no attempt. With `me`, an executor owns it.
fn step(job: &Job, record_index: u32, record: &Record, now: WallTime, me: Option<&MemberId>) -> shard::Step {
    let situation = Situation {
        may_claim_early: false,
        job,
        record_index,
        now,
        owned_since: me.map(|_| START),
        claimer: me,
        room: Room { ordinary: true, failover: false },
        fate: Fate::Vanished,
        session_timeout: None,
        is_unhealthy: false,
        is_overloaded: false,
        is_paused: false,
        fleet: Some(&Fleet::default()),
        granted: None,
        listing: None,
    };
    shard::step(record, &situation)
}

#[test]
fn a_stop_does_not_wait_for_the_jitter_of_other_shards_or_runs() {
    let job = create(json!({"command": "x", "schedule": "@every 1000s", "jitter": "900s", "shards": 2}), &[]);
    let (fire, me) = (START + 1000 * SECOND, MemberId { sequence: 1, name: name("me"), incarnation: Uid(2) });
    assert!(job.jitter(&job.spec, fire) > 10 * SECOND);
    let other_run = Some(RunId::fire(START));
    for request in
        [StopRequest { run: None, shards: vec![0.into()] }, StopRequest { run: other_run, shards: Vec::new() }]
    {
        let job = edit(&job, fire + SECOND, |edit| _ = stop::Target::of(&job, &request, None).unwrap().place(edit));
        let records =
            [0, 1].map(|index| (step(&job, index, &Record::default(), fire + 2 * SECOND, Some(&me)).record, Some(0)));
        assert_eq!(
            stop::shards_left(&job, 1, &Snapshot { records: records.into(), ..Snapshot::default() }),
            0,
            "{request:?}"
        );
    }
}

#[test]
fn edits_do_not_restart_the_wait_for_a_host_that_has_left() {
    let job = create(json!({"command": "x", "shards": "each_executor"}), &[name("gone"), name("stays")]);
    let job = edit(&job, START + SECOND, |edit| {
        daphnis_engine::plan::trigger::place(edit, &Default::default(), START, &[], &Default::default()).unwrap();
        edit.remove_host(&name("gone"));
    });
    let job = edit(&job, START + 50 * SECOND, |edit| edit.switch(false));
    let waiting = step(&job, 0, &Record::default(), START + 55 * SECOND, None);
    assert!(waiting.record.is_busy());
    assert!(!step(&job, 0, &waiting.record, START + 62 * SECOND, None).record.is_busy());
}

#[test]
fn a_host_that_has_died_has_its_shard_missed_until_it_is_drained() {
    let job = create(
        json!({"command": "x", "shards": "each_executor", "schedule": "@every 100s"}),
        &[name("dead"), name("up")],
    );
    let mut fleet = Fleet::default();
    fleet.members.insert(MemberId { sequence: 1, name: name("up"), incarnation: Uid(2) }, Default::default());
    let mut noted = Edit::of(&job, START + SECOND);
    noted.follow_fleet(&fleet);
    let job = stored(noted.job().clone(), noted.into_txn());
    let missed = step(&job, 0, &Record::default(), START + 100 * SECOND, None);
    let [Event { what: What::Shard(transition), .. }] = &missed.events[..] else { panic!("{missed:?}") };
    assert_eq!(
        (transition.state, transition.cause.clone().unwrap().to_string()),
        (State::Missed, "its executor has left: dead".into())
    );
    fleet.orders.drained.insert(name("dead"));
    let job = edit(&job, START + 150 * SECOND, |edit| edit.follow_fleet(&fleet));
    assert_eq!(Vec::from_iter(job.control.current.roster.hosts()), [&name("up")]);
}
