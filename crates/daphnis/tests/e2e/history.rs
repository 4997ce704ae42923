//! Logs and history.

use daphnis_model::run::State::*;
use daphnis_sandbox::process::{Process, Signal};

use crate::lab::{Database, Lab, on_both_databases};

on_both_databases!(
    following_shows_output_as_it_comes_and_ends_with_the_run,
    logs_outlive_a_server_outage_an_executors_crash_and_then_its_disk
);

#[tokio::test]
async fn heavy_binary_output_costs_no_memory_and_its_truncation_is_marked() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define(r#"job: {command: 'printf "\377first\n"; head -c 500000000 /dev/zero; echo last'}"#).await;
    lab.cli("trigger job --wait").await;
    let status = std::fs::read_to_string(format!("/proc/{}/status", lab.executor_pid("a").unwrap())).unwrap();
    let peak: u64 =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok()).unwrap();
    assert!(peak < 100 << 10, "{peak} KiB");
    let log = lab.client(&["logs", "job"]).output().unwrap().stdout;
    assert!(log.starts_with(b"\xfffirst\n\0") && log.ends_with(b"\0last\n") && log.len() < 5 << 20);
    let left_out = 500_000_012 - (4 << 20) - (64 << 10);
    assert!(String::from_utf8_lossy(&log).contains(&format!("[daphnis] truncated: {left_out} bytes")));
}

async fn following_shows_output_as_it_comes_and_ends_with_the_run(database: Database) {
    let mut lab = Lab::on(database, &[]).await;
    lab.start(&["a"], &[]).await;
    lab.define("job: {command: 'echo early; work go; echo late'}").await;
    let run = lab.trigger("job").await.to_string();
    let mut follower = Process::start(
        &mut lab.client(&["logs", "job", "--run", &run, "--follow"]),
        &lab.folder().join("follower.log"),
    )
    .unwrap();
    lab.logged("follower", "early").await;
    lab.release("go");
    assert!(lab.until("the follower to end", async || follower.status()).await.success());
    assert_eq!(lab.log("follower"), "early\nlate\n");
}

async fn logs_outlive_a_server_outage_an_executors_crash_and_then_its_disk(database: Database) {
    let mut lab = Lab::on(database, &[]).await;
    lab.start(&["a"], &[]).await;
    lab.define("job: {failover: false, command: 'work go; echo written in the dark; note written; sleep 600'}").await;
    let run = lab.trigger("job").await;
    lab.kill_server();
    lab.release("go");
    lab.logged("a", "logs wait on disk").await;
    lab.signal_executor("a", Signal::SIGKILL).unwrap();
    lab.start_server().await.unwrap();
    assert_eq!(lab.outcome("job", run).await.summary.state, Lost);
    lab.until("the log", async || lab.cli("logs job").await.contains("written in the dark").then_some(())).await;
    lab.kill_host("a").unwrap();
    std::fs::remove_dir_all(lab.folder().join("a")).unwrap();
    assert_eq!(
        lab.cli("logs job").await,
        "written in the dark\n[daphnis] a vanished, so the end of this log may be missing\n"
    );
}
