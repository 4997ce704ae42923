//! Stops, reruns, backfills and history.

use std::time::Duration;

use daphnis_model::{
    api::{Accepted, Backfill, BackfillRequest, RerunRequest, StatusQuery, StopProgress},
    layout::NodeKey,
    run::State,
    time::DAY,
};
use daphnis_service::{ErrorKind, Operation};
use serde_json::json;

use crate::cluster::{Cluster, name, until};

#[tokio::test(start_paused = true)]
async fn a_stop_and_a_delete_complete_when_the_last_executor_vanishes_just_after_them() {
    let cluster = Cluster::start().await;
    let (executor, team, store) = (cluster.executor().await, cluster.team().await, cluster.store().await);
    cluster.apply(json!({"stopped": {"command": "x"}, "deleted": {"command": "x"}})).await;
    let (run, _) = (cluster.trigger("stopped").await, cluster.trigger("deleted").await);
    for job in ["stopped", "deleted"] {
        executor.step(job, 0, None).await;
    }
    let stop = Operation::ForceStop { job: name("stopped"), request: Default::default() };
    assert_eq!(cluster.execute::<StopProgress>(stop).await.unwrap().remaining, 1);
    cluster.delete("deleted", None).await.unwrap();
    executor.vanish().await;

    let state = async || {
        team.status(&name("stopped"), &StatusQuery { run: Some(run), shard: None, local_times: false })
            .await
            .unwrap()
            .run
            .unwrap()
            .summary
            .state
    };
    until("the stop", async || (state().await == State::Stopped).then_some(())).await;
    let controls = async || store.children(NodeKey::Controls).await.unwrap();
    until("the deletion", async || (controls().await == [NodeKey::Control(name("stopped"))]).then_some(())).await;
}

#[tokio::test(start_paused = true)]
async fn history_gives_a_cause_as_text_and_as_a_code_and_a_rerun_repeats_only_what_failed() {
    let cluster = Cluster::start().await;
    let (executor, team) = (cluster.executor().await, cluster.team().await);
    cluster.apply(json!({"job": {"command": "x", "shards": 3}})).await;
    let run = cluster.trigger("job").await;
    executor.run("job", &[0, 3, 0]).await;
    let row = json!(team.runs(&Default::default()).await.unwrap().rows[0]);
    assert_eq!([&row["state"], &row["cause"], &row["cause_code"]], ["failed", "exit status 3", "exit_status"]);
    let why = json!(team.why(&name("job"), &Default::default()).await.unwrap());
    assert_eq!(why["reasons"][1]["fact"], "1 shard failed: exit status 3.");

    let rerun = || Operation::Rerun {
        job: name("job"),
        request: RerunRequest { run, shards: Vec::new(), no_downstream: false, force: false },
    };
    assert_eq!(cluster.execute::<Accepted>(rerun()).await.unwrap().shards, Some(vec![1]));
    assert_eq!(cluster.execute::<()>(rerun()).await.unwrap_err().kind, ErrorKind::Conflict);
    executor.run("job", &[0, 0, 0]).await;
    assert_eq!(team.runs(&Default::default()).await.unwrap().rows[0].state, State::Succeeded);
    assert_eq!(team.attempts(&Default::default()).await.unwrap().rows.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_backfill_leaves_out_the_fires_and_shards_that_have_succeeded() {
    let cluster = Cluster::start().await;
    let executor = cluster.executor().await;
    cluster.apply(json!({"job": {"command": "x", "shards": 2, "schedule": "* * * * *"}})).await;
    for statuses in [[0, 0], [0, 1], [1, 1]] {
        tokio::time::sleep(Duration::from_secs(61)).await;
        executor.run("job", &statuses).await;
    }
    let request =
        BackfillRequest { from: "2026-10-20 12:01".into(), to: "2026-10-20 12:03".into(), ..Default::default() };
    let backfill = || Operation::Backfill { job: name("job"), request: request.clone() };
    let plan: Backfill = cluster.execute(backfill()).await.unwrap();
    let shards: Vec<_> = plan.stretches.into_iter().map(|stretch| stretch.shards).collect();
    assert_eq!((plan.already_succeeded, shards), (1, vec![Some(vec![1]), None]));
    assert_eq!(cluster.execute::<()>(backfill()).await.unwrap_err().kind, ErrorKind::Conflict);
}

#[tokio::test(start_paused = true)]
async fn retention_removes_old_runs_but_keeps_the_last_of_each_job() {
    let cluster = Cluster::start().await;
    let (executor, team) = (cluster.executor().await, cluster.team().await);
    cluster.apply(json!({"job": {"command": "x"}})).await;
    let mut runs = Vec::new();
    for _ in 0..2 {
        runs.push(cluster.trigger("job").await);
        executor.run("job", &[0]).await;
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    daphnis_clock::testing::step(2 * DAY, 2 * DAY);
    let kept = async || Vec::from_iter(team.runs(&Default::default()).await.unwrap().rows.iter().map(|row| row.run));
    until("retention", async || (kept().await == runs[1..]).then_some(())).await;
}
