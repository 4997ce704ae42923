//! When alerts open and end.

use std::time::Duration;

use daphnis_model::{
    alert::AlertEvent,
    api::AlertRow,
    time::{MINUTE, WallTime},
};
use serde_json::json;

use crate::cluster::{Cluster, START, until};

async fn alert(cluster: &Cluster, event: AlertEvent, is_open: bool) -> AlertRow {
    let team = cluster.team().await;
    until("the alert", async || {
        let rows = team.alerts(&Default::default()).await.unwrap().rows;
        rows.into_iter().find(|row| row.event == event && row.resolved_at.is_none() == is_open)
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn two_servers_count_each_failure_once_and_only_a_whole_success_ends_the_alert() {
    let cluster = Cluster::start().await;
    let (executor, _second) = (cluster.executor().await, cluster.second_server().await);
    cluster.apply(json!({"job": {"command": "x", "shards": 2}})).await;
    for statuses in [[7, 0], [0, 8]] {
        cluster.trigger("job").await;
        executor.run("job", &statuses).await;
        tokio::time::sleep(Duration::from_secs(30)).await;
    }
    let open = alert(&cluster, AlertEvent::Failed, true).await;
    assert_eq!((open.count, &*open.detail), (2, "shard 1 on host: exit status 8"));
    cluster.trigger("job").await;
    executor.run("job", &[0, 0]).await;
    assert_eq!(alert(&cluster, AlertEvent::Failed, false).await.id, open.id);
}

#[tokio::test(start_paused = true)]
async fn a_run_is_slow_only_after_its_limit() {
    let cluster = Cluster::start().await;
    let executor = cluster.executor().await;
    cluster.apply(json!({"job": {"command": "x", "alerts": {"slower_than": "2m"}}})).await;
    cluster.trigger("job").await;
    executor.step("job", 0, None).await;
    let slow = alert(&cluster, AlertEvent::Slow, true).await;
    assert!((2 * MINUTE..3 * MINUTE).contains(&(WallTime::from(slow.first_at) - START)), "{slow:?}");
    executor.step("job", 0, Some(0)).await;
    assert_eq!(alert(&cluster, AlertEvent::Slow, false).await.id, slow.id);
}

#[tokio::test(start_paused = true)]
async fn a_job_is_unplaced_until_an_executor_joins() {
    let cluster = Cluster::start().await;
    cluster.apply(json!({"job": {"command": "x"}})).await;
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(&*alert(&cluster, AlertEvent::Unplaced, true).await.detail, "no executor is connected");
    let _executor = cluster.executor().await;
    assert_eq!(alert(&cluster, AlertEvent::Unplaced, false).await.count, 1);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_costs_its_job_a_fire_is_slow_with_no_setting() {
    let cluster = Cluster::start().await;
    let executor = cluster.executor().await;
    let often = json!({"command": "x", "schedule": "@every 10s"});
    cluster.apply(json!({"known": often, "new": often, "on-demand": {"command": "x"}})).await;
    cluster.trigger("known").await;
    executor.run("known", &[0]).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    for job in ["known", "new", "on-demand"] {
        cluster.trigger(job).await;
        executor.step(job, 0, None).await;
    }
    tokio::time::sleep(Duration::from_secs(600)).await;
    let mut alerts = cluster.team().await.alerts(&Default::default()).await.unwrap().rows;
    alerts.retain(|row| row.event == AlertEvent::Slow);
    let minutes: Vec<_> =
        alerts.iter().map(|row| (&*row.subject, (WallTime::from(row.first_at) - START) / MINUTE)).collect();
    assert_eq!(minutes, [("new", 5), ("known", 1)]);
}
