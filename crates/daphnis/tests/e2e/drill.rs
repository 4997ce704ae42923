//! `daphnis drill`.

use std::path::Path;

use daphnis_sandbox::{
    Ensemble, Fleet, process,
    process::{Process, Signal},
    wait_for, wait_within,
};
use serde_json::Value;

use crate::lab::{Lab, assert_has, fleet_on};

fn start(fleet: &Fleet, arguments: &[&str]) -> Process {
    std::fs::create_dir_all(fleet.folder().join("tmp")).unwrap();
    let mut command = fleet.command();
    command.arg("drill").args(arguments).env("TMPDIR", fleet.folder().join("tmp"));
    Process::start(&mut command, &fleet.folder().join("drill.log")).unwrap()
}

/// Returns its exit code, once it has left no process and no file.
async fn finish(fleet: &Fleet, mut drill: Process) -> Option<i32> {
    let status = wait_within(std::time::Duration::from_secs(900), "the drill", async || drill.status()).await.unwrap();
    let scratch = fleet.folder().join("tmp");
    assert_eq!(
        (process::marked("TMPDIR", &scratch), std::fs::read_dir(scratch).unwrap().count()),
        (vec![], 0),
        "{}",
        fleet.log("drill")
    );
    status.code()
}

async fn znodes(zookeeper: &Ensemble) -> String {
    zookeeper.ask(0, "srvr").await.unwrap().lines().find(|line| line.starts_with("Node count")).unwrap().into()
}

#[tokio::test]
async fn every_scenario_of_the_default_set_passes() {
    let fleet = fleet_on("");
    assert_eq!(finish(&fleet, start(&fleet, &["--report", "report.html"])).await, Some(0), "{}", fleet.log("drill"));
    let report = std::fs::read_to_string(fleet.folder().join("report.html")).unwrap();
    let scenarios: Vec<Value> = fleet.json(&["drill", "--list"]).await.unwrap();
    assert_eq!(report.matches("<svg").count(), scenarios.len() - 2);
    assert!(report.contains("Every promise held") && !report.contains("src=") && !report.contains("http"));
}

#[tokio::test]
async fn on_a_given_zookeeper_it_leaves_the_real_cluster_alone_also_after_ctrl_c() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {command: work go}").await;
    let run = lab.trigger("job").await;
    lab.until("the job to run", async || (lab.attempts("job").await.len() == 1).then_some(())).await;
    let (before, hosts) = (znodes(&lab.zookeeper).await, lab.zookeeper.hosts());
    assert_has(&lab.refused(&format!("drill zookeeper-leader-kill --zookeeper {hosts}")).await, "own ensemble");
    let random = start(&lab, &["random", "--duration", "15s", "--seed", "7", "--zookeeper", &hosts]);
    assert_eq!(finish(&lab, random).await, Some(0), "{}", lab.log("drill"));

    let mut drill = start(&lab, &["freeze", "partition", "--zookeeper", &hosts]);
    lab.logged("drill", "freeze: executor").await;
    drill.signal(Signal::SIGINT);
    assert_eq!(finish(&lab, drill).await, Some(1));
    assert_has(&lab.log("drill"), "The drill is incomplete");
    assert_eq!(znodes(&lab.zookeeper).await, before);
    lab.release("go");
    assert_eq!(lab.outcome("job", run).await.shard_states[0].attempt, Some(1));
}

#[tokio::test]
async fn a_broken_promise_fails_the_drill() {
    let (zookeeper, fleet) = (Ensemble::start_quick().await.unwrap(), fleet_on(""));
    let drill = start(&fleet, &["executor-crash", "--zookeeper", &zookeeper.hosts()]);
    // Holding a shard's lock is all that a second copy of it would do.
    let hold =
        |folder: &Path| std::fs::File::open(folder.join("tick.0.lock")).ok().filter(|lock| lock.try_lock().is_ok());
    let _lock = wait_for("the lock", async || {
        std::fs::read_dir(fleet.folder().join("tmp")).ok()?.find_map(|entry| hold(&entry.ok()?.path()))
    })
    .await
    .unwrap();
    assert_eq!(finish(&fleet, drill).await, Some(1));
    assert_has(&fleet.log("drill"), "overlap: tick shard 0");
    assert_has(&std::fs::read_to_string(fleet.folder().join("drill-report.html")).unwrap(), "A promise was broken");
}
