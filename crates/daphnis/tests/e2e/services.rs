//! Services, and pollers with `@delay`.

use daphnis_model::run::State::*;
use daphnis_sandbox::process::Signal;

use crate::lab::{Lab, assert_has};

#[tokio::test]
async fn a_service_restarts_after_any_exit_with_no_server_and_alerts_on_a_crash_loop() {
    let mut lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {service: true, command: 'work go; exit $((DAPHNIS_ATTEMPT % 2))', retry: {backoff: 200ms, max_backoff: 400ms}}").await;
    lab.noted("job", "start", 1).await;
    lab.kill_server();
    lab.release("go");
    let starts = lab.noted("job", "start", 8).await;
    let waits: Vec<_> = starts.windows(2).map(|pair| pair[1].at - pair[0].at).collect();
    assert!(waits[0] >= 200 && waits[1..].iter().all(|wait| *wait >= 400), "{waits:?}");
    lab.start_server().await.unwrap();
    lab.alerted("crash_loop", "job").await;
    assert!(lab.attempts("job").await.iter().any(|attempt| {
        attempt.message.as_deref().is_some_and(|message| message.contains("restart 7 after 400ms"))
    }));
    assert_eq!(lab.runs("job").await.len(), 1);
}

#[tokio::test]
async fn a_service_moves_on_a_crash_and_a_drain_and_stays_down_after_a_stop() {
    let lab = Lab::new(&["a", "b"], &["--slots", "1"]).await;
    lab.define(
        "job: {service: true, shards: 4, command: work never, hooks: {post_force_stop: note post $DAPHNIS_STOP_CAUSE}}",
    )
    .await;
    lab.noted("job", "start", 4).await;
    lab.cli("drain b").await;
    assert!(lab.noted("job", "start", 6).await[4..].iter().all(|start| start.executor == "a"));
    assert_eq!(lab.remarks("job", "post"), ["shutdown", "shutdown"]);
    lab.signal_executor("a", Signal::SIGKILL).unwrap();
    lab.noted("job", "start", 10).await;

    // A service takes no slot, so another job still runs beside it.
    lab.define("other: {command: work 0s}").await;
    lab.cli("trigger other --wait").await;

    lab.cli("force-stop job --shard 1 --wait").await;
    lab.explained("job", "1 shard of this service stopped").await;
    lab.trigger("job").await;
    assert_eq!(lab.noted("job", "start", 11).await[10].shard, 1);
    assert_has(&lab.cli("status job --json").await, "has shard 1");
    lab.until("the status", async || lab.cli("status job --shard 1").await.contains("running").then_some(())).await;
    lab.cli("disable job").await;
    lab.until("the hooks", async || {
        (lab.remarks("job", "post").iter().filter(|cause| *cause == "operator").count() == 5).then_some(())
    })
    .await;
    lab.cli("trigger other --wait").await;
    assert_eq!(lab.notes("job", "start").len(), 11);
    lab.cli("enable job").await;
    lab.noted("job", "start", 15).await;
}

#[tokio::test]
async fn an_edit_restarts_shard_by_shard_and_halts_at_a_revision_that_crashes() {
    let lab = Lab::new(&["a"], &[]).await;
    let job =
        |command: &str| format!("job: {{service: true, shards: 2, retry: {{backoff: 100ms}}, command: {command}}}");
    let shards = |event: &str| lab.notes("job", event).iter().map(|note| note.shard).collect::<Vec<_>>();
    lab.define(&job("note old; work never")).await;
    lab.noted("job", "start", 2).await;
    lab.define(&job("note bad; exit 1")).await;
    lab.explained("job", "It has halted, because shard 0").await;
    lab.noted("job", "bad", 4).await;
    assert!(shards("bad").iter().all(|shard| *shard == 0));

    lab.until("the status", async || lab.cli("status job").await.contains("; restart").then_some(())).await;

    // Stopping the shard that crashes must not let its revision reach the next.
    lab.cli("force-stop job --shard 0 --wait").await;
    lab.noted("job", "alive", lab.notes("job", "alive").len() + 15).await;
    lab.explained("job", "It has halted, because shard 0").await;
    lab.trigger("job").await;

    lab.define(&job("note new; work never")).await;
    let new = lab.noted("job", "new", 2).await;
    assert_eq!((shards("new"), shards("old").len()), (vec![0, 1], 2));
    assert!(new[1].at - new[0].at >= 5000);
    let old = lab.ledger().spells().into_iter().find(|spell| spell.start.shard == 1).unwrap();
    assert!(old.last_seen > new[0].at, "the old revision has to serve shard 1 until its turn");
}

#[tokio::test]
async fn the_log_of_a_service_keeps_its_latest_output() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define(
        "job: {service: true, command: 'echo oldest; for i in $(seq 14); do yes | head -c 500000; sleep 0.6; done; echo newest; work never'}",
    )
    .await;
    lab.noted("job", "start", 1).await;
    let is_latest = |log: &String| log.ends_with("newest\n") && !log.contains("oldest");
    let log = lab.until("the latest output", async || Some(lab.cli("logs job").await).filter(is_latest)).await;
    assert!((3 << 20..6 << 20).contains(&log.len()), "{}", log.len());
}

#[tokio::test]
async fn a_delay_counts_from_the_end_of_the_slowest_shard_with_no_server() {
    let mut lab = Lab::new(&["a", "b"], &[]).await;
    lab.define("job: {schedule: '@delay 1s', shards: [0s, 1500ms], command: work $DAPHNIS_SHARD_PARAM}").await;
    lab.kill_server();
    lab.noted("job", "start", 6).await;
    let spells = lab.ledger().spells();
    for (earlier, later) in spells.iter().flat_map(|earlier| spells.iter().map(move |later| (earlier, later))) {
        assert!(later.start.run <= earlier.start.run || later.start.at >= earlier.last_seen + 1000, "{spells:?}");
    }
    lab.start_server().await.unwrap();
    lab.runs_in("job", Succeeded, 2).await;
    assert!(lab.runs("job").await.iter().all(|run| ![Skipped, Missed].contains(&run.state)));
    assert_has(&lab.refused("backfill job --from 2026-01-01 --to 2026-01-02").await, "@delay");
}

#[tokio::test]
async fn a_service_keeps_its_checkpoint_until_its_shards_change() {
    let lab = Lab::new(&["a"], &[]).await;
    let command = r#"'note found "$(cat $DAPHNIS_CHECKPOINT)"; printf x >> $DAPHNIS_CHECKPOINT; work never'"#;
    let define =
        async |fields: &str| lab.define(&format!("job: {{service: true, command: {command}, {fields}}}")).await;
    define("param: old").await;
    lab.noted("job", "start", 1).await;
    define("param: new").await;
    lab.noted("job", "start", 2).await;
    lab.cli("force-stop job --wait").await;
    lab.cli("enable job").await;
    lab.noted("job", "start", 3).await;
    define("shards: [north]").await;
    assert_eq!(lab.noted("job", "found", 4).await.len(), 4);
    assert_eq!(lab.remarks("job", "found"), ["", "x", "xx", ""]);
}

#[tokio::test]
async fn a_service_takes_no_default_timeout_and_no_job_after_it() {
    let lab = Lab::new(&[], &[]).await;
    lab.apply("defaults: {timeout: 1h}\njobs: {up: {service: true, command: x}, plain: {command: x}}").await.unwrap();
    assert_eq!(lab.cli("export").await.matches("timeout").count(), 1);
    let refusal = lab.apply("jobs: {below: {after: [up], command: x}}").await.unwrap_err();
    assert_has(&refusal.to_string(), "`up` is a service");
}

#[tokio::test]
async fn a_placement_that_nobody_has_stops_only_the_first_shard() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {service: true, shards: 2, command: work never}").await;
    lab.noted("job", "start", 2).await;
    lab.define("job: {service: true, shards: 2, command: work never, placement: {require: {typo: x}}}").await;
    let alive = lab.noted("job", "alive", lab.notes("job", "alive").len() + 50).await;
    assert!(alive.iter().rev().take(10).all(|note| note.shard == 1));
    lab.cli("rollback job 1").await;
    assert_eq!(lab.noted("job", "start", 3).await[2].shard, 0);
}
