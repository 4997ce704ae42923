//! What Daphnis needs of ZooKeeper, and how much it asks of it.

use daphnis_sandbox::{Ensemble, Output};
use serde_json::json;

use crate::lab::{Database, Lab, assert_has, fleet_on, repository};

async fn release(version: &str) -> Ensemble {
    let home = repository().join("target/zookeepers").join(version);
    assert!(home.exists(), "{} is not there; use tests/run", home.display());
    Ensemble::start_release(&home).await.unwrap()
}

async fn node_count(zookeeper: &Ensemble) -> String {
    zookeeper.ask(0, "srvr").await.unwrap().lines().find(|line| line.starts_with("Node count")).unwrap().into()
}

#[tokio::test]
async fn releases_before_3_6_are_refused_before_anything_is_written() {
    for version in ["3.4", "3.5"] {
        let zookeeper = release(version).await;
        let (fleet, before) = (fleet_on(&zookeeper.hosts()), node_count(&zookeeper).await);
        for line in [&["executor"][..], &["server", "--listen", "127.0.0.1:0"]] {
            let mut command = fleet.command();
            command.args(line).args(["--zookeeper", &zookeeper.hosts()]);
            let output = Output::of(command).await.unwrap();
            assert_eq!(output.code, Some(1), "{version}: {output:?}");
            assert_has(&output.stderr, "needs version 3.6 or later");
        }
        assert_eq!(node_count(&zookeeper).await, before);
    }
}

#[tokio::test]
async fn releases_from_3_6_run_jobs_and_are_found_again_after_a_restart() {
    for version in ["3.6", "3.9"] {
        let mut zookeeper = release(version).await;
        let mut fleet = fleet_on(&zookeeper.hosts());
        fleet.start_server().await.unwrap();
        fleet.start_executor("a", &[]).await.unwrap();
        fleet.apply("jobs: {job: {shards: 2, command: work 0s}}").await.unwrap();
        fleet.ok(&["trigger", "job", "--wait"]).await.unwrap();
        zookeeper.kill(0);
        zookeeper.launch(0).unwrap();
        fleet.await_joined("a").await.unwrap();
        fleet.ok(&["trigger", "job", "--wait"]).await.unwrap();
        assert_eq!(fleet.ledger().notes("job", "end").len(), 4, "{version}");
    }
}

#[tokio::test]
async fn the_jobs_of_all_namespaces_share_one_limit_and_can_always_shrink() {
    let mut lab = Lab::on(Database::Sqlite, &["--catalog-limit", "1MiB"]).await;
    lab.start(&[], &[]).await;
    let apply = async |lab: &Lab, namespace: &str, jobs: &[&str], bytes: usize| {
        let job = json!({"command": "cat", "stdin": "x".repeat(bytes)});
        let jobs: serde_json::Map<_, _> = jobs.iter().map(|name| (name.to_string(), job.clone())).collect();
        lab.call(&format!("POST /api/v1/namespaces/{namespace}/apply"), json!({"jobs": jobs})).await
    };
    assert_eq!(apply(&lab, "default", &["a", "b", "c", "d"], 250_000).await.status, 200);
    let refusal = apply(&lab, "other", &["e"], 250_000).await;
    assert_eq!(refusal.status, 400);
    assert_has(&refusal.body.to_string(), "--catalog-limit");
    assert_eq!(apply(&lab, "default", &["a"], 10).await.status, 200);
    assert_eq!(apply(&lab, "other", &["e"], 250_000).await.status, 200);
}
