//! `daphnis up`, and the examples.

use std::os::unix::fs::MetadataExt;

use daphnis_model::{
    api::{ExecutorRow, RunRow},
    run::State,
};
use daphnis_sandbox::{
    Fleet, Output, process,
    process::{Process, Signal},
    wait_for,
};

use crate::lab::{Lab, assert_has, fleet_on, repository};

fn examples() -> String {
    repository().join("deploy/examples").display().to_string()
}

async fn start(fleet: &Fleet, files: &[&str]) -> Process {
    let mut command = fleet.command();
    command.args(["up", "--listen", "127.0.0.1:0"]).args(files).env_remove("DAPHNIS_SECRET");
    let starts = fleet.log("up").matches("joined").count();
    let process = Process::start(&mut command, &fleet.folder().join("up.log")).unwrap();
    wait_for("up", async || (fleet.log("up").matches("joined").count() > starts).then_some(())).await.unwrap();
    process
}

/// With neither a server nor a token given.
async fn local(fleet: &Fleet, line: &str) -> String {
    let mut command = fleet.command();
    command.args(line.split(' '));
    let output = Output::of(command).await.unwrap();
    assert_eq!(output.code, Some(0), "{line}: {output:?}");
    output.stdout
}

/// Runs each example to its result. `cli` runs a command line.
async fn try_examples(cli: impl AsyncFn(&str) -> String) {
    let success = async |job: &str| {
        let runs = async || serde_json::from_str::<Vec<RunRow>>(&cli(&format!("runs {job} --json")).await).unwrap();
        let run = wait_for(job, async || runs().await.into_iter().find(|run| run.state == State::Succeeded))
            .await
            .unwrap()
            .run;
        cli(&format!("logs {job} --run {run}")).await
    };
    let primes: u32 = success("count-primes")
        .await
        .lines()
        .filter_map(|line| line.split_once(" primes")?.0.parse::<u32>().ok())
        .sum();
    assert_eq!(primes, 17_984);
    for job in ["ingest", "clean-cache", "disk-usage"] {
        cli(&format!("trigger {job} --wait")).await;
    }
    assert_has(&success("ingest").await, "shard 2: 10 pages, total 165");
    assert_has(&success("clean-cache").await, "removed 0 old files");
    assert_has(&success("disk-usage").await, "/etc holds");
    assert_has(&success("closing-report").await, "the books are closed");
    cli("backfill settle --from 2026-12-25 --to 2026-12-27 --wait").await;
    assert_has(&success("merge").await, "merged 2026-12-25: 49006");
    cli("trigger settle-orders").await;
    wait_for("work", async || (cli("attempts settle-orders --state running").await.lines().count() == 4).then_some(()))
        .await
        .unwrap();
    cli("force-stop settle-orders --wait").await;
    assert_has(&cli("logs settle-orders").await, "released the lock on east (operator)");
}

#[tokio::test]
async fn the_examples_run_under_up_and_clients_find_it_by_themselves() {
    let fleet = fleet_on("");
    let mut up = start(&fleet, &["-f", &examples()]).await;
    try_examples(async |line| local(&fleet, line).await).await;
    assert_has(&fleet.log("up"), "count-primes[0] 5133 primes from 0 to 49999");
    up.signal(Signal::SIGINT);
    assert!(wait_for("up to end", async || up.status()).await.unwrap().success());
    assert_eq!(fleet.processes(), [0; 0]);
}

#[tokio::test]
async fn the_same_files_run_on_a_fleet_of_three() {
    let lab = Lab::new(&["a", "b", "c"], &[]).await;
    lab.ok(&["apply", "-f", &examples()]).await.unwrap();
    try_examples(async |line| lab.cli(line).await).await;
}

#[tokio::test]
async fn up_under_a_new_host_name_does_not_wait_for_the_old_one() {
    let fleet = fleet_on("");
    std::fs::write(fleet.folder().join("jobs.yaml"), "jobs: {job: {shards: each_executor, command: 'true'}}").unwrap();
    for name in ["old", "new"] {
        let mut up = start(&fleet, &["-f", "jobs.yaml", "--name", name]).await;
        let owns_the_job = async || {
            let rows: Vec<ExecutorRow> = serde_json::from_str(&local(&fleet, "executors --json").await).unwrap();
            rows.iter().any(|row| *row.name == *name && row.shards == 1).then_some(())
        };
        wait_for("the shard", owns_the_job).await.unwrap();
        let run: RunRow = serde_json::from_str(&local(&fleet, "trigger job --wait --json").await).unwrap();
        assert_eq!(run.shards, [(State::Succeeded, 1)].into());
        up.signal(Signal::SIGINT);
        wait_for("up to end", async || up.status()).await.unwrap();
    }
}

#[tokio::test]
async fn up_resumes_its_work_after_a_crash_of_its_child_and_after_a_power_cut() {
    let fleet = fleet_on("");
    std::fs::write(fleet.folder().join("jobs.yaml"), "jobs: {job: {command: work go, enabled: true}}").unwrap();
    let mut up = start(&fleet, &["-f", "jobs.yaml"]).await;
    let starts = async |count| {
        wait_for("the job", async || (fleet.ledger().notes("job", "start").len() == count).then_some(())).await.unwrap()
    };
    local(&fleet, "trigger job").await;
    local(&fleet, "disable job").await;
    starts(1).await;
    process::send(process::tree(up.pid())[1], Signal::SIGKILL);
    starts(2).await;
    up.kill_tree();
    let _up = start(&fleet, &[]).await;
    starts(3).await;
    std::fs::write(fleet.folder().join("go"), "").unwrap();
    let status = wait_for("success", async || {
        Some(local(&fleet, "status job").await).filter(|status| status.contains("succeeded"))
    })
    .await;
    assert_has(&status.unwrap(), "disabled");
    assert!(fleet.ledger().overlaps().is_empty());
    for file in ["store.redb", "history.db", "admin.token", "start.json"] {
        assert_eq!(
            std::fs::metadata(fleet.folder().join("daphnis/up").join(file)).unwrap().mode() & 0o777,
            0o600,
            "{file}"
        );
    }
}
