//! `after`.

use daphnis_model::run::State::*;
use daphnis_sandbox::process::Signal;

use crate::lab::{Lab, assert_has};

#[tokio::test]
async fn a_job_starts_once_all_or_any_of_its_sharded_upstream_jobs_have_wholly_succeeded() {
    let lab = Lab::new(&["a", "b"], &[]).await;
    lab.define(
        "
  x: {shards: 4, command: 'true'}
  y: {shards: 3, command: '[ $DAPHNIS_SHARD != 1 ] || [ -e mended ]'}
  all: {after: [x, y], shards: 2, command: work 0s}
  any: {after: {any: [x, y]}, command: work 0s}",
    )
    .await;
    lab.cli("trigger x --shard 0 --wait").await;
    let failed = lab.complete("y").await.summary.run;
    let x = lab.complete("x").await.summary.run;
    assert_eq!(lab.noted("any", "end", 1).await[0].run.at, x.at);
    assert_has(&lab.cli("why all").await, "It waits for y to succeed");
    assert!(lab.runs("all").await.is_empty());

    lab.release("mended");
    lab.cli(&format!("rerun y {failed} --wait")).await;
    assert_eq!(lab.runs_in("all", Succeeded, 1).await[0].run.at, x.at);
    assert_eq!(lab.runs_in("any", Succeeded, 2).await.len(), 2);
    assert_eq!(lab.notes("all", "start").len(), 2);
    assert_has(&lab.cli("why all").await, "It waits for x and y");
}

#[tokio::test]
async fn a_newer_failure_takes_back_a_success_and_within_turns_a_wait_into_a_miss() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define(
        "
  x: {command: '[ -z \"$DAPHNIS_PARAM\" ]'}
  y: {command: 'true'}
  patient: {after: [x, y], command: work 0s}
  hasty: {after: {all: [x, y], within: 1s}, command: work 0s}",
    )
    .await;
    lab.cli("trigger x --wait").await;
    assert_has(lab.runs_in("hasty", Missed, 1).await[0].cause.as_ref().unwrap(), "y did not succeed within 1s");
    lab.refused("trigger x --param fail --wait").await;
    lab.until("the success to be taken back", async || lab.cli("why patient").await.contains("x and y").then_some(()))
        .await;
    lab.cli("trigger y --wait").await;
    lab.runs_in("hasty", Missed, 2).await;
    assert!(lab.ledger().0.is_empty());
}

#[tokio::test]
async fn each_upstream_run_starts_one_downstream_run_through_leader_crashes() {
    let lab = Lab::new(&["a", "b", "c"], &[]).await;
    lab.define("up: {schedule: '@every 1s', shards: 20, catch_up: all, overlap: queue, command: 'true'}\n down: {after: [up], command: 'true'}").await;
    for round in 1..=4 {
        lab.runs_in("down", Succeeded, 2 * round).await;
        let leader = lab.leader().await.unwrap();
        lab.signal_executor(&leader, Signal::SIGKILL).unwrap();
        lab.await_joined(&leader).await.unwrap();
    }
    lab.cli("disable up").await;
    let upstream = lab
        .until("the last run", async || {
            Some(lab.runs("up").await).filter(|runs| runs.iter().all(|run| run.state == Succeeded))
        })
        .await;
    let mut downstream: Vec<_> =
        lab.runs_in("down", Succeeded, upstream.len()).await.iter().map(|run| run.run.at).collect();
    downstream.sort();
    assert_eq!(downstream, upstream.iter().map(|run| run.run.at).collect::<Vec<_>>());
}

#[tokio::test]
async fn cycles_unknown_names_and_deleting_an_upstream_job_are_refused() {
    let lab = Lab::new(&[], &[]).await;
    lab.define("first: {command: x}\n second: {after: [first], command: x}").await;
    for (jobs, problem) in [
        ("first: {after: [second], command: x}", "a cycle: first after second after first"),
        ("third: {after: [secnod], command: x}", "did you mean `second`?"),
    ] {
        let error = lab.apply(&format!("jobs:\n fine: {{command: x}}\n {jobs}")).await.unwrap_err().to_string();
        assert!(error.contains("jobs.yaml:3: ") && error.contains(problem), "{error}");
    }
    assert_has(&lab.refused("delete first").await, "change or delete `second` first");
    assert!(!lab.cli("jobs").await.contains("fine"));
}

#[tokio::test]
async fn a_run_that_waits_or_was_skipped_is_on_record_and_rerun_starts_it() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define(
        "
  orders: {schedule: '0 2 * * *', timezone: Asia/Shanghai, command: 'true'}
  rates: {schedule: '0 3 * * *', timezone: Asia/Shanghai, command: 'true'}
  report: {after: [orders, rates], command: echo $DAPHNIS_SCHEDULED_DATE >> reports}
  mail: {after: [report], command: echo $DAPHNIS_SCHEDULED_DATE >> mails}",
    )
    .await;
    lab.cli("trigger orders --at 2025-01-01 --wait").await;
    let waiting = lab.runs_in("report", Queued, 1).await[0].run;
    assert_has(&lab.cli("status report").await, "waiting for rates of 2025-01-01T03:00:00+08:00");
    assert_has(&lab.cli("why report --at 2025-01-01").await, "daphnis why rates --at 2025-01-01T03:00:00+08:00");

    lab.cli("disable report").await;
    lab.cli("trigger orders --at 2025-01-02 --wait").await;
    lab.cli("trigger rates --at 2025-01-02 --wait").await;
    lab.runs_in("mail", Skipped, 1).await;
    lab.cli("enable report").await;
    lab.cli(&format!("rerun report {} --wait", lab.runs_in("report", Skipped, 1).await[0].run)).await;
    let forced = lab.run(&["rerun", "report", &waiting.to_string(), "--wait"]).await.unwrap();
    assert_has(&forced.stderr, "there is no success of rates");
    lab.cli("backfill rates --from 2025-01-01 --to 2025-01-02 --wait").await;
    assert_eq!(lab.written("mails", 2).await, ["2025-01-02", "2025-01-01"]);
    assert_eq!(lab.lines("reports"), lab.lines("mails"));
}

#[tokio::test]
async fn dependants_that_lag_do_not_hold_up_their_sibling() {
    let lab = Lab::new(&["a"], &[]).await;
    let slow = (0..255)
        .map(|number| format!("\n slow-{number}: {{after: [up], command: x, placement: {{require: {{zone: away}}}}}}"));
    lab.define(&format!(
        "up: {{command: 'true'}}\n well: {{after: [up], command: work 0s}}{}",
        slow.collect::<String>()
    ))
    .await;
    for _ in 0..25 {
        lab.trigger("up").await;
    }
    assert_eq!(lab.noted("well", "end", 25).await.len(), 25);
    assert_eq!(lab.runs_in("slow-99", Queued, 25).await.len(), 25);
}
