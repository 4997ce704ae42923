//! Skewed clocks and daylight saving, with `libfaketime`.

use daphnis_model::time::{Millis, SECOND, Zone, parse_instant, to_the_second};
use daphnis_sandbox::{now, process::Signal};

use crate::lab::{Lab, assert_has};

pub fn faketime() -> String {
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    assert!(std::path::Path::new(&library).exists(), "install Debian's libfaketime");
    library
}

/// Processes started from now on have a wall clock that is this far ahead.
fn shift_clock(lab: &mut Lab, ahead: Millis) {
    lab.env.extend(
        [
            ("LD_PRELOAD", faketime()),
            ("FAKETIME", format!("{:+}", ahead / SECOND)),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ]
        .map(|(name, value)| (name.into(), value)),
    );
}

#[tokio::test]
async fn skew_is_reported_and_no_fire_runs_twice_as_a_shard_moves_between_clocks() {
    let mut lab = Lab::new(&["right"], &[]).await;
    for (name, ahead) in [("fast", 3 * SECOND), ("slow", -3 * SECOND)] {
        shift_clock(&mut lab, ahead);
        lab.start_executor(name, &[]).await.unwrap();
    }
    lab.logged("fast", "ahead of ZooKeeper").await;
    lab.logged("slow", "behind ZooKeeper").await;
    lab.env.retain(|(name, _)| name == "PATH");
    assert_has(&lab.run(&["executors"]).await.unwrap().stderr, "clock skew: `slow`");
    for owner in ["slow", "fast", "right", "fast", "slow"] {
        lab.define(&format!("job: {{schedule: '@every 1s', catch_up: all, overlap: queue, placement: {{require: {{name: {owner}}}}}, command: work 0s}}")).await;
        let before = lab.notes("job", "end").len();
        lab.until("the new owner to run", async || {
            lab.notes("job", "end").split_off(before).into_iter().find(|end| end.executor == owner)
        })
        .await;
    }
    crate::lab::assert_every_second_once(&lab.notes("job", "start"), 1);
}

#[tokio::test]
async fn a_clock_that_is_a_month_ahead_is_not_followed() {
    let mut lab = Lab::new(&[], &[]).await;
    lab.define("job: {schedule: '@every 1s', command: work 0s}").await;
    shift_clock(&mut lab, 30 * 86_400 * SECOND);
    lab.launch_executor("wild", &[]).await.unwrap();
    lab.logged("wild", "scheduling by ZooKeeper's clock instead").await;
    assert!(lab.noted("job", "end", 3).await.iter().all(|end| end.run.at < now() + SECOND));
}

/// Starts the fleet afresh, with its clocks at `time`.
async fn travel(lab: &mut Lab, time: &str) {
    for name in lab.names() {
        lab.supervisor(&name).unwrap().signal(Signal::SIGTERM);
        lab.await_exit(&name).await.unwrap();
    }
    lab.kill_server();
    shift_clock(lab, parse_instant(time, &Zone::UTC).unwrap() - now());
    lab.start(&["a"], &[]).await;
}

fn fires(lab: &Lab, job: &str) -> Vec<String> {
    lab.notes(job, "start").iter().map(|start| to_the_second(start.run.at)).collect()
}

async fn pass(lab: &Lab, time: &str) {
    lab.until(time, async || fires(lab, "often").into_iter().find(|fire| &**fire >= time)).await;
}

#[tokio::test]
async fn a_daily_job_runs_once_on_each_night_that_the_clocks_change() {
    let mut lab = Lab::bare().await;
    travel(&mut lab, "2025-10-26T00:29:00Z").await;
    lab.define(
        "
  daily: {schedule: '30 2 * * *', timezone: Europe/Berlin, command: work 0s}
  often: {schedule: '* * * * * ?', timezone: Europe/Berlin, command: work 0s}",
    )
    .await;
    // 02:30 in Berlin, then 02:30 again an hour later, with a new leader between the two.
    for (start, end) in
        [("2025-10-26T00:29:59Z", "2025-10-26T00:30:02Z"), ("2025-10-26T01:29:59Z", "2025-10-26T01:30:02Z")]
    {
        travel(&mut lab, start).await;
        pass(&lab, end).await;
    }
    assert_eq!(fires(&lab, "daily"), ["2025-10-26T00:30:00Z"]);

    // In spring there is no 02:30.
    travel(&mut lab, "2026-03-29T00:59:59Z").await;
    pass(&lab, "2026-03-29T01:00:02Z").await;
    assert_eq!(fires(&lab, "daily")[1..], ["2026-03-29T01:00:00Z"]);
    let preview: Vec<String> = lab
        .json(&["next", "30 2 * * *", "--timezone", "Europe/Berlin", "--after", "2026-03-29", "--count", "1"])
        .await
        .unwrap();
    assert_eq!(preview, ["2026-03-29T01:00:00Z"]);
}

#[tokio::test]
async fn nor_is_a_servers() {
    let mut lab = Lab::bare().await;
    lab.launch_executor("a", &[]).await.unwrap();
    shift_clock(&mut lab, 86_400 * SECOND);
    lab.start_server().await.unwrap();
    lab.define("job: {schedule: '@every 1s', command: work 0s}").await;
    lab.noted("job", "end", 1).await;
    lab.cli("force-stop job --wait").await;
    lab.noted("job", "end", lab.notes("job", "end").len() + 2).await;
}
