//! Limits across the fleet: `max_parallel` and pools.

use daphnis_model::{api::PoolRow, run::State::*};
use daphnis_sandbox::process::Signal;

use crate::lab::{Lab, assert_has};

async fn await_pool(lab: &Lab, holders: usize, waiting: u32) {
    let is_reached = |pools: Vec<PoolRow>| (pools[0].holders.len(), pools[0].waiting) == (holders, waiting);
    lab.until("the pool", async || is_reached(lab.list("pool list").await).then_some(())).await;
}

#[tokio::test]
async fn a_job_and_a_stage_keep_within_their_limits_and_use_them_fully() {
    let lab = Lab::new(&["a", "b", "c"], &[]).await;
    lab.apply(
        "pools: {db: 2}
jobs:
  job:
    shards: 12
    max_parallel: 5
    stages: [{name: get, command: work got}, {name: put, command: work put, pool: db}]",
    )
    .await
    .unwrap();
    let run = lab.trigger("job").await;
    lab.noted("job", "start", 5).await;
    lab.release("got");
    await_pool(&lab, 2, 3).await;
    lab.noted("job", "start", 7).await;
    lab.release("put");
    assert_eq!(lab.outcome("job", run).await.summary.state, Succeeded);
    assert_eq!(lab.ledger().most_at_once(|_| true), 5);
    assert_eq!(lab.ledger().most_at_once(|start| start.stage == "put"), 2);
    await_pool(&lab, 0, 0).await;
}

#[tokio::test]
async fn a_mutex_goes_in_order_of_waiting_and_stays_with_a_shard_that_fails_over_with_no_server() {
    let mut lab = Lab::new(&["a", "b"], &[]).await;
    lab.apply(
        "pools: {ledger: 1}
jobs:
  holder: {pool: ledger, command: work go}
  y: {pool: ledger, command: work 0s, timeout: 3s}
  x: {pool: ledger, command: work 0s}
  z: {pool: ledger, command: work 0s}",
    )
    .await
    .unwrap();
    lab.trigger("holder").await;
    let first = lab.noted("holder", "start", 1).await.remove(0);
    for (waiting, job) in (1..).zip(["y", "z", "x"]) {
        lab.trigger(job).await;
        await_pool(&lab, 1, waiting).await;
    }
    lab.explained("x", "held by shard 0 of holder").await;
    assert_eq!(lab.runs("x").await[0].state, Queued);
    assert_has(&lab.refused("pool delete ledger").await, "holder");
    lab.cli("force-stop z --wait").await;

    lab.kill_server();
    lab.signal_executor(&first.executor, Signal::SIGKILL).unwrap();
    lab.noted("holder", "start", 2).await;
    // These heartbeats take longer than the timeout of `y`, which must not count its wait.
    lab.noted("holder", "alive", 40).await;
    lab.release("go");
    lab.noted("x", "end", 1).await;
    let order: Vec<_> = lab.ledger().spells().into_iter().map(|spell| spell.start.job).collect();
    assert_eq!(order, ["holder", "holder", "y", "x"]);
    assert_eq!(lab.ledger().most_at_once(|_| true), 1);
    lab.start_server().await.unwrap();
    lab.runs_in("y", Succeeded, 1).await;
    await_pool(&lab, 0, 0).await;
}

#[tokio::test]
async fn a_larger_pool_lets_waiting_shards_in_and_a_deleted_job_leaves_no_seat_taken() {
    let lab = Lab::new(&["a"], &[]).await;
    assert_has(&lab.apply("jobs: {job: {pool: db, command: x}}").await.unwrap_err().to_string(), "db");
    lab.apply("pools: {db: 1}\njobs: {job: {pool: db, shards: 4, command: work never}}").await.unwrap();
    lab.trigger("job").await;
    await_pool(&lab, 1, 3).await;
    assert_has(&lab.call("GET /metrics", serde_json::Value::Null).await.body.to_string(), "pool_waiting_shards");
    lab.apply("pools: {db: 3}\njobs: {}").await.unwrap();
    lab.noted("job", "start", 3).await;
    assert_has(&lab.cli("export").await, "db: 3");
    lab.cli("delete job --wait").await;
    await_pool(&lab, 0, 0).await;
    assert_eq!(lab.notes("job", "start").len(), 3);
    lab.cli("pool delete db").await;
}

#[tokio::test]
async fn a_new_max_parallel_counts_the_shards_that_are_running() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {shards: {from: 'true'}, command: work go}").await;
    lab.cli("trigger job --shard a --shard b --shard c").await;
    lab.noted("job", "start", 3).await;
    lab.define("job: {shards: {from: 'true'}, command: work go, max_parallel: 2}").await;
    let store = lab.store().await;
    lab.until("the seats", async || (store.tickets().await.unwrap().len() == 3).then_some(())).await;
    let run = lab.trigger("job --shard d").await;
    lab.explained("job", "Its max_parallel has 2 seats").await;
    lab.noted("job", "alive", lab.notes("job", "alive").len() + 15).await;
    assert_eq!(lab.notes("job", "start").len(), 3);
    lab.release("go");
    assert_eq!(lab.outcome("job", run).await.summary.state, Succeeded);
}
