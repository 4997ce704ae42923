//! Fires, and what becomes of those that cannot run on time.

use std::collections::BTreeSet;

use daphnis_model::{
    api::RunRow,
    run::State,
    time::{SECOND, WallTime, to_the_second},
};
use daphnis_sandbox::{LinkState, now, process::Signal};

use crate::lab::{Lab, assert_every_second_once, assert_has};

#[tokio::test]
async fn nine_shards_run_every_second_exactly_once_three_to_an_executor_with_or_without_the_server() {
    let mut lab = Lab::new(&["a", "b", "c"], &[]).await;
    lab.define("job: {schedule: '* * * * * ?', shards: 9, command: 'echo hello $DAPHNIS_SHARD; work 0s'}").await;
    lab.noted("job", "end", 9 * 3).await;
    lab.kill_server();
    let while_down = lab.noted("job", "end", 9 * 8).await.pop().unwrap().run;
    lab.start_server().await.unwrap();
    lab.cli("disable job").await;
    let runs = lab
        .until("every run to end", async || {
            Some(lab.runs("job").await).filter(|runs| runs.iter().all(|run| run.state.is_final()))
        })
        .await;

    let starts = lab.notes("job", "start");
    assert_every_second_once(&starts, 9);
    assert_eq!(starts.len(), 9 * runs.len());
    assert!(runs.iter().all(|run| run.state == State::Succeeded));
    for executor in ["a", "b", "c"] {
        assert_eq!(
            starts
                .iter()
                .filter(|start| start.executor == executor)
                .map(|start| start.shard)
                .collect::<BTreeSet<_>>()
                .len(),
            3
        );
    }
    assert_eq!(lab.cli(&format!("logs job --run {while_down} --shard 4")).await, "hello 4\n");
}

fn fires(runs: &[RunRow]) -> u64 {
    runs.iter().map(|run| run.fires).sum()
}

/// Checks that the runs account for every second from the first to the last.
fn assert_no_fire_is_unrecorded(runs: &[RunRow]) {
    let last = runs.last().unwrap();
    assert_eq!(
        fires(runs) as i64,
        last.through.unwrap_or(last.scheduled_at).as_second() - runs[0].scheduled_at.as_second() + 1,
        "{runs:#?}"
    );
}

#[tokio::test]
async fn a_fire_that_finds_its_shard_busy_is_skipped_queued_or_replaces_the_run() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define("
  skip: {schedule: '@every 1s', command: work go}
  queue: {schedule: '@every 1s', overlap: queue, command: work go}
  replace: {schedule: '@every 2s', overlap: replace, command: work never, hooks: {post_force_stop: note post $DAPHNIS_STOP_CAUSE}}").await;
    let skipped = lab.runs_in("skip", State::Skipped, 3).await;
    assert_has(skipped[0].cause.as_ref().unwrap(), "busy");
    assert_has(
        &lab.cli(&format!("why skip --at {}", to_the_second(skipped[1].run.at))).await,
        "1 shard skipped: the shard was busy",
    );
    assert_has(&lab.cli("status queue").await, "Waiting: ");
    assert_eq!((lab.notes("skip", "start").len(), lab.notes("queue", "start").len()), (1, 1));
    lab.release("go");
    assert_every_second_once(&lab.noted("queue", "end", 6).await, 1);
    let resumed = lab.noted("skip", "start", 2).await;
    assert!(resumed[1].run > skipped.last().unwrap().run);
    assert_no_fire_is_unrecorded(&lab.runs("skip").await);

    assert_has(lab.runs_in("replace", State::Stopped, 2).await[0].cause.as_ref().unwrap(), "replaced");
    assert_eq!(lab.remarks("replace", "post")[..2], ["replaced"; 2]);
}

#[tokio::test]
async fn fires_with_no_owner_are_caught_up_or_missed_with_their_cause() {
    let mut lab = Lab::new(&[], &[]).await;
    lab.define(
        "
  latest: {schedule: '@every 1s', command: work 0s}
  all: {schedule: '@every 1s', catch_up: all, overlap: queue, command: work 0s}
  strict: {schedule: '@every 1s', catch_up: all, overlap: queue, max_lateness: 3s, command: work 0s}",
    )
    .await;
    let applied = now();
    assert_has(&lab.cli("why latest").await, "no executor is connected");
    lab.until("a long gap", async || (now() > applied + 12 * SECOND).then_some(())).await;
    let joining = now();
    lab.start_executor("a", &[]).await.unwrap();

    let all = lab.noted("all", "end", 14).await;
    assert!(all[0].run.at <= applied + SECOND);
    assert_every_second_once(&all, 1);
    assert!(lab.noted("latest", "start", 1).await[0].run.at >= joining - SECOND);
    let runs = lab.runs("latest").await;
    assert!(runs[0].state == State::Missed && runs[0].fires >= 11, "{runs:#?}");
    assert_no_fire_is_unrecorded(&runs);
    assert!(lab.noted("strict", "start", 1).await[0].run.at >= joining - 3 * SECOND);
    assert_has(lab.runs("strict").await[0].cause.as_ref().unwrap(), "max_lateness (3s)");

    // A fire in the middle of a stretch has no row of its own, and can still be explained and run.
    let middle = runs[0].run.at(runs[0].run.at + 5 * SECOND);
    assert_has(
        &lab.cli(&format!("why latest --at {}", to_the_second(middle.at))).await,
        "missed: the shard had no executor",
    );
    lab.cli(&format!("rerun latest {middle} --wait")).await;
    assert_eq!(lab.notes("latest", "end").iter().filter(|end| end.run == middle).count(), 1);
}

#[tokio::test]
async fn a_stalled_store_turns_into_recorded_outcomes() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define(
        &(0..20).map(|job| format!("j{job}: {{schedule: '@every 1s', command: 'true'}}\n ")).collect::<String>(),
    )
    .await;
    lab.runs_in("j19", State::Succeeded, 1).await;
    lab.set_links("a", LinkState::Cut);
    let cut = now();
    lab.until("fires to pass", async || (now() > cut + 6 * SECOND).then_some(())).await;
    lab.set_links("a", LinkState::Open);
    for job in (0..20).map(|job| format!("j{job}")) {
        let resumed = async || {
            Some(lab.runs(&job).await).filter(|runs| runs.last().is_some_and(|run| run.run.at > cut + 6 * SECOND))
        };
        assert_no_fire_is_unrecorded(&lab.until("the job to resume", resumed).await);
    }
}

#[tokio::test]
async fn jitter_is_the_same_on_every_shard_and_survives_an_edit_and_a_blackout_skips() {
    let lab = Lab::new(&["a", "b"], &[]).await;
    let jobs = |text: usize| {
        format!(
            "
  late: {{schedule: '@every 2s', jitter: 1900ms, overlap: queue, shards: 2, command: work 0s, description: '{text}'}}
  dark: {{schedule: '@every 1s', blackout: [{{dates: 07-01..06-30}}], command: work 0s}}"
        )
    };
    for edit in 0..8 {
        lab.define(&jobs(edit / 2)).await;
        lab.noted("late", "end", edit).await;
    }
    let starts = lab.noted("late", "start", 10).await;
    for shard in 0..2 {
        let fires: Vec<_> = starts.iter().filter(|start| start.shard == shard).map(|start| start.run.at).collect();
        assert!(fires.windows(2).all(|pair| pair[1] - pair[0] == 2 * SECOND), "{fires:?}");
    }
    let spec = serde_json::from_value(serde_json::json!({"schedule": "@every 2s", "jitter": "1900ms"})).unwrap();
    let job = daphnis_engine::edit::Edit::create(
        "late".parse().unwrap(),
        daphnis_model::name::Uid(0),
        &spec,
        &[],
        (0, 0),
        WallTime(0),
    )
    .job()
    .clone();
    assert!(starts.iter().all(|start| start.at >= start.run.at + job.jitter(&spec, start.run.at)));
    assert!(starts.iter().any(|start| job.jitter(&spec, start.run.at) > 0));

    assert_has(lab.runs_in("dark", State::Skipped, 3).await[0].cause.as_ref().unwrap(), "blackout");
    assert!(lab.notes("dark", "start").is_empty());
}

#[tokio::test]
async fn a_rolling_restart_under_a_one_second_job_loses_and_doubles_nothing() {
    let mut lab = Lab::new(&["a", "b", "c"], &[]).await;
    lab.define("job: {schedule: '@every 1s', shards: 6, command: work 200ms}").await;
    for name in ["a", "b", "c"] {
        lab.noted("job", "start", lab.notes("job", "start").len() + 6).await;
        lab.supervisor(name).unwrap().signal(Signal::SIGTERM);
        assert!(lab.await_exit(name).await.unwrap().success());
        lab.start_executor(name, &[]).await.unwrap();
        lab.placed(&[2, 2, 2]).await;
    }
    for name in ["a", "b", "c"] {
        let before = lab.executor_pid(name);
        lab.cli(&format!("restart {name}")).await;
        lab.until("a new process", async || lab.executor_pid(name).filter(|pid| Some(*pid) != before)).await;
        lab.await_joined(name).await.unwrap();
        lab.placed(&[2, 2, 2]).await;
    }
    lab.noted("job", "end", lab.notes("job", "end").len() + 12).await;
    assert_every_second_once(&lab.notes("job", "start"), 6);
    assert_every_second_once(&lab.notes("job", "end"), 6);
}
