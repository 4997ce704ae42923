//! The commands with which a job is developed.

use daphnis_sandbox::{
    Fleet, Output,
    process::{Process, Signal},
    wait_for,
};

use crate::lab::{Lab, assert_has, fleet_on};

const JOBS: &str = r#"jobs:
  nightly: {schedule: "0 2 * * *", timezone: Asia/Tokyo, command: touch wrong}
  ticks: {schedule: "@every 1s", command: touch wrong}
  pay:
    after: [nightly]
    shards: [north, south]
    placement: {require: {zone: elsewhere}}
    stages:
      - {name: one, command: echo one $DAPHNIS_SHARD_PARAM $DAPHNIS_SCHEDULED_AT $DAPHNIS_PARAM}
      - {name: two, command: echo two $DAPHNIS_SHARD of $DAPHNIS_SHARD_COUNT}
  files: {shards: {from: touch wrong}, retry: {times: 3}, command: 'echo got $DAPHNIS_SHARD_PARAM; exit 7'}
  serve:
    service: true
    command: echo serving; sleep 600
    hooks: {post_force_stop: echo cleaned up for $DAPHNIS_STOP_CAUSE}
"#;

async fn run(fleet: &Fleet, arguments: &str) -> Output {
    let mut command = fleet.command();
    command.args(["run", "-f", "jobs.yaml"]).args(arguments.split(' '));
    Output::of(command).await.unwrap()
}

#[tokio::test]
async fn run_runs_one_shard_with_no_server_and_ctrl_c_is_a_force_stop() {
    let fleet = fleet_on("");
    std::fs::write(fleet.folder().join("jobs.yaml"), JOBS).unwrap();
    let output = run(&fleet, "pay --shard south --at 2026-03-02 --param p").await;
    assert_eq!(output.code, Some(0), "{output:?}");
    assert_has(&output.stdout, "one south 2026-03-01T17:00:00Z p\n");
    assert_has(&output.stdout, "two 1 of 2\n");
    let output = run(&fleet, "files --shard a.csv").await;
    assert_eq!((output.code, output.stdout.matches("got a.csv").count()), (Some(1), 1), "{output:?}");
    assert_has(&run(&fleet, "tickz").await.stderr, "did you mean `ticks`?");

    for (signal, log) in [(Signal::SIGINT, "stopped"), (Signal::SIGKILL, "killed")] {
        let mut command = fleet.command();
        command.args(["run", "-f", "jobs.yaml", "serve"]).env("TMPDIR", fleet.folder());
        let mut process = Process::start(&mut command, &fleet.folder().join(format!("{log}.log"))).unwrap();
        wait_for("the job", async || fleet.log(log).contains("serving").then_some(())).await.unwrap();
        process.signal(signal);
        assert!(!wait_for("the end", async || process.status()).await.unwrap().success());
        wait_for("all processes to end", async || fleet.processes().is_empty().then_some(())).await.unwrap();
    }
    assert_has(&fleet.log("stopped"), "cleaned up for operator");
    assert!(!fleet.folder().join("wrong").exists());
}

/// Runs a command whose standard output has no reader.
async fn without_reader(mut command: tokio::process::Command) -> Option<i32> {
    let (_, writer) = std::io::pipe().unwrap();
    command.stdout(writer).status().await.unwrap().code()
}

#[tokio::test]
async fn run_stops_the_job_with_its_hook_when_nobody_reads_its_output() {
    let fleet = fleet_on("");
    let jobs = "jobs: {job: {command: 'echo one; sleep 600', hooks: {post_force_stop: touch cleaned}}}";
    std::fs::write(fleet.folder().join("jobs.yaml"), jobs).unwrap();
    let mut command = fleet.command();
    command.args(["run", "-f", "jobs.yaml", "job"]);
    assert_eq!(without_reader(command.into()).await, Some(1));
    assert!(fleet.folder().join("cleaned").exists());
}

#[tokio::test]
async fn a_dry_run_can_say_by_its_status_whether_something_would_change() {
    let lab = Lab::new(&[], &[]).await;
    std::fs::write(lab.folder().join("jobs.yaml"), "jobs: {job: {command: 'true'}}").unwrap();
    let check = async || lab.run(&["apply", "-f", "jobs.yaml", "--dry-run", "--exit-code"]).await.unwrap().code;
    assert_eq!(check().await, Some(3));
    let command = lab.client(&["apply", "-f", "jobs.yaml", "--dry-run", "--exit-code"]);
    assert_eq!(without_reader(command.into()).await, Some(3));
    lab.cli("apply -f jobs.yaml").await;
    assert_eq!(check().await, Some(0));
    assert_has(&lab.refused("reload job").await, "has no handler");
    assert_has(&lab.run(&["stop", "job"]).await.unwrap().stderr, "'force-stop'");
}
