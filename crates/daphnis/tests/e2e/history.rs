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
    // The newest output is passed on once a second, so the last pieces can have a gap between them too.
    let text = String::from_utf8_lossy(&log);
    let gaps = text
        .split("[daphnis] truncated: ")
        .skip(1)
        .map(|rest| rest.split_once(' ').unwrap().0.parse::<usize>().unwrap());
    assert_eq!(gaps.sum::<usize>() + log.iter().filter(|byte| **byte == 0).count(), 500_000_000);
}

#[tokio::test]
async fn a_log_past_its_cap_shows_its_newest_lines_while_the_job_runs() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {command: 'echo first; yes filler | head -c 6000000; echo newest; work go'}").await;
    lab.trigger("job").await;
    lab.noted("job", "start", 1).await;
    let read = async || Some(lab.run(&["logs", "job"]).await.ok()?.stdout).filter(|log| log.ends_with("newest\n"));
    let log = lab.until("the newest line", read).await;
    assert!(log.starts_with("first\n") && log.contains("[daphnis] truncated") && log.len() < 5 << 20);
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
