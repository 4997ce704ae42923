//! Logs and history.

use daphnis_model::run::State::*;
use daphnis_testbed::process::{self, Process, Signal};

use crate::lab::{Lab, assert_has};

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

#[tokio::test]
async fn following_shows_output_as_it_comes_and_ends_with_the_run() {
    let lab = Lab::new(&["a"], &[]).await;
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

#[tokio::test]
async fn logs_outlive_a_server_outage_an_executors_crash_and_then_its_disk() {
    let mut lab = Lab::new(&["a"], &[]).await;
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

#[tokio::test]
async fn old_runs_are_forgotten_and_running_ones_are_not() {
    let mut lab = Lab::new(&["a"], &[]).await;
    lab.define("done: {command: echo hello}\n busy: {command: work never}").await;
    lab.cli("trigger done --wait").await;
    lab.trigger("busy").await;
    lab.noted("busy", "alive", 12).await;
    assert_eq!(lab.cli("attempts --state running --older-than 1s").await.lines().count(), 2);
    process::send(lab.server_pid().unwrap(), Signal::SIGTERM);
    lab.until("the server to end", async || (!process::is_alive(lab.server_pid()?)).then_some(())).await;
    lab.launch_server(&["--retention", "1s"]).unwrap();
    lab.await_joined("a").await.unwrap();
    lab.until("the run to be forgotten", async || lab.runs("done").await.is_empty().then_some(())).await;
    assert_has(&lab.refused("logs done").await, "no such attempt");
    assert_eq!(lab.runs("busy").await[0].state, Running);
}
