//! Where shards run, and taking executors out of service.

use std::collections::BTreeSet;

use daphnis_model::run::State::*;
use daphnis_sandbox::process::Signal;

use crate::lab::{Lab, assert_has};

/// Runs a job, and returns where each of its shards ran.
async fn owners(lab: &Lab, job: &str) -> Vec<String> {
    let run = lab.complete(job).await.summary.run;
    let mut starts = lab.notes(job, "start");
    starts.retain(|start| start.run == run);
    starts.sort_by_key(|start| start.shard);
    starts.into_iter().map(|start| start.executor).collect()
}

#[tokio::test]
async fn labels_require_and_prefer_and_why_counts_what_each_executor_lacks() {
    let mut lab = Lab::new(&["a", "b"], &["--label", "zone=east"]).await;
    lab.start_executor("c", &["--label", "zone=west", "--label", "disk=ssd"]).await.unwrap();
    lab.define(
        "
  east: {shards: 4, placement: {require: {zone: [east, north]}}, command: work 0s}
  fast: {shards: 2, placement: {prefer: {disk: ssd}}, command: work 0s}
  west: {schedule: '@every 1s', placement: {require: {zone: west}}, command: work 0s}",
    )
    .await;
    assert_eq!(owners(&lab, "east").await.into_iter().collect::<BTreeSet<_>>(), ["a".into(), "b".into()].into());
    assert_eq!(owners(&lab, "fast").await, ["c", "c"]);

    lab.cli("drain c --wait").await;
    assert!(!owners(&lab, "fast").await.contains(&"c".into()));
    let why = lab.cli("why west").await;
    assert!(why.contains("3 executors: 2 lack zone=west, 1 draining") && why.contains("daphnis undrain"), "{why}");
    assert_has(&lab.run(&["trigger", "west"]).await.unwrap().stderr, "2 lack zone=west");
    assert_has(lab.runs_in("west", Missed, 1).await[0].cause.as_ref().unwrap(), "no executor was eligible");
    lab.cli("undrain c").await;
    lab.placed(&[2, 2, 3]).await;
    assert_eq!(owners(&lab, "fast").await, ["c", "c"]);
}

#[tokio::test]
async fn a_reserved_executor_takes_only_the_jobs_that_require_it() {
    let mut lab = Lab::new(&["gpu"], &["--reserved", "--label", "card=big"]).await;
    lab.start_executor("plain", &[]).await.unwrap();
    lab.define(
        "
  any: {shards: 2, placement: {prefer: {card: big}}, command: work 0s}
  hosts: {shards: each_executor, command: work 0s}
  named: {placement: {require: {name: gpu}}, command: work 0s}
  train: {shards: 2, placement: {require: {card: big}}, command: work 0s}",
    )
    .await;
    for (job, expected) in
        [("any", &["plain"; 2][..]), ("hosts", &["plain"]), ("named", &["gpu"]), ("train", &["gpu"; 2])]
    {
        assert_eq!(owners(&lab, job).await, expected, "{job}");
    }
    assert_has(&lab.cli("executors").await, "(reserved)");
    lab.cli("drain plain --wait").await;
    lab.trigger("any").await;
    lab.explained("any", "2 executors: 1 draining, 1 reserved").await;
    assert_eq!(owners(&lab, "named").await, ["gpu"]);
    assert_eq!(lab.notes("any", "start").len(), 2);
}

#[tokio::test]
async fn a_shard_that_waits_for_a_slot_moves_to_an_executor_that_has_one() {
    let lab = Lab::new(&["a", "b"], &["--slots", "2"]).await;
    lab.define("small: {shards: 4, command: work 0s}").await;
    assert!(owners(&lab, "small").await.contains(&"a".into()));
    lab.define("wide: {shards: 20, placement: {require: {name: a}}, command: work never}").await;
    lab.trigger("wide").await;
    lab.noted("wide", "start", 2).await;
    assert_eq!(owners(&lab, "small").await, ["b"; 4]);
    assert_eq!(lab.notes("wide", "start").len(), 2);
}

#[tokio::test]
async fn a_small_job_gets_a_slot_long_before_a_wide_one_is_through() {
    let lab = Lab::new(&["a"], &["--slots", "2"]).await;
    let note = "work go; echo $DAPHNIS_JOB >> order";
    lab.define(&format!("wide: {{shards: 50, command: '{note}'}}\n small: {{command: 'echo small >> order'}}")).await;
    lab.trigger("wide").await;
    lab.noted("wide", "start", 2).await;
    lab.trigger("small").await;
    lab.explained("small", "slot").await;
    lab.release("go");
    let place = lab.written("order", 51).await.iter().position(|job| job == "small");
    assert!(place.unwrap() < 40, "{place:?}");
}

#[tokio::test]
async fn a_join_moves_shards_and_never_a_running_attempt() {
    let mut lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {shards: 4, command: work go}").await;
    let run = lab.trigger("job").await;
    lab.noted("job", "start", 4).await;
    lab.start_executor("b", &[]).await.unwrap();
    lab.placed(&[2, 2]).await;
    let next = lab.trigger("job").await;
    lab.noted("job", "alive", lab.notes("job", "alive").len() + 12).await;
    lab.release("go");
    lab.outcome("job", next).await;
    let on_b = |run| lab.notes("job", "start").iter().filter(|start| start.run == run && start.executor == "b").count();
    assert_eq!((lab.notes("job", "start").len(), on_b(run), on_b(next)), (8, 0, 2));
}

#[tokio::test]
async fn load_is_weighed_and_rebalance_evens_it_again() {
    let lab = Lab::new(&["a", "b"], &[]).await;
    lab.define("heavy: {placement: {load: 4}, command: work 0s}").await;
    lab.placed(&[1, 0]).await;
    lab.define(&(1..=4).map(|job| format!("light{job}: {{command: work 0s}}\n ")).collect::<String>()).await;
    lab.placed(&[1, 4]).await;
    lab.cli("delete heavy --wait").await;
    lab.placed(&[0, 4]).await;
    lab.cli("rebalance").await;
    lab.placed(&[2, 2]).await;
}

#[tokio::test]
async fn each_executor_follows_the_fleet_and_never_fails_over() {
    let mut lab = Lab::new(&["a", "b", "c"], &[]).await;
    lab.define(
        "job: {shards: each_executor, param: 0s, command: 'work $DAPHNIS_PARAM; note count $DAPHNIS_SHARD_COUNT'}",
    )
    .await;
    assert_eq!(owners(&lab, "job").await, ["a", "b", "c"]);
    assert!(lab.notes("job", "start").iter().all(|start| start.remark == start.executor));

    let run = lab.trigger("job --param go").await;
    lab.noted("job", "start", 6).await;
    lab.signal_executor("b", Signal::SIGKILL).unwrap();
    lab.until("the loss", async || lab.attempt_states("job").await.contains(&Lost).then_some(())).await;
    lab.release("go");
    assert_eq!(
        lab.outcome("job", run).await.shard_states.iter().map(|row| row.state).collect::<Vec<_>>(),
        [Succeeded, Lost, Succeeded]
    );
    assert_eq!(lab.notes("job", "start").len(), 6);

    lab.await_joined("b").await.unwrap();
    lab.supervisor("a").unwrap().signal(Signal::SIGTERM);
    lab.await_exit("a").await.unwrap();
    // A host that is only away keeps its shard, so a run cannot succeed without it.
    let run = lab.trigger("job").await;
    lab.noted("job", "start", 8).await;
    assert_eq!(lab.detail("job", run).await.shard_states[0].state, Queued);
    lab.cli("force-stop job --wait").await;
    lab.cli("drain a").await;
    lab.until("two shards", async || lab.cli("status job").await.contains("2 shards").then_some(())).await;
    assert_eq!(owners(&lab, "job").await, ["b", "c"]);
    assert_eq!(lab.remarks("job", "count").pop().unwrap(), "2");

    lab.supervisor("c").unwrap().signal(Signal::SIGTERM);
    lab.await_exit("c").await.unwrap();
    lab.cli("declare-dead c --yes").await;
    assert_eq!(owners(&lab, "job").await, ["b"]);
}

#[tokio::test]
async fn a_drain_waits_for_attempts_and_with_a_disable_outlasts_a_restart_of_everything() {
    let mut lab = Lab::new(&["a", "b"], &[]).await;
    lab.define("job: {shards: 2, command: work go}\n off: {schedule: '@every 1s', command: 'true'}").await;
    lab.cli("disable off").await;
    lab.trigger("job").await;
    lab.noted("job", "start", 2).await;
    let release = async {
        lab.until("the drain", async || (lab.listed().await.unwrap()[1].state.as_str() == "draining").then_some(()))
            .await;
        lab.release("go");
    };
    tokio::join!(lab.cli("drain b --wait"), release);
    assert!(lab.notes("job", "end").iter().any(|end| end.executor == "b"));

    for name in ["a", "b"] {
        lab.supervisor(name).unwrap().signal(Signal::SIGTERM);
        lab.await_exit(name).await.unwrap();
    }
    assert_eq!(lab.listed().await.unwrap()[0].state.as_str(), "offline");
    lab.kill_server();
    lab.zookeeper.kill(0);
    lab.zookeeper.launch(0).unwrap();
    lab.start(&["b", "a"], &[]).await;
    assert_has(&lab.define("off: {schedule: '@every 1s', command: 'true'}").await, "unchanged");
    assert_has(&lab.cli("why off").await, "It is disabled");
    assert_eq!(owners(&lab, "job").await, ["a", "a"]);
}
