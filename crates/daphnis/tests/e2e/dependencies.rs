//! `after`, and backfills.

use daphnis_model::{api::Backfill, run::State::*, time::to_the_second};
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
async fn a_backfill_runs_in_order_what_has_not_succeeded() {
    let lab = Lab::new(&["a"], &[]).await;
    let command = "work 0s; [ -e mended ] || [ $DAPHNIS_SHARD$DAPHNIS_SCHEDULED_AT != 12026-01-02T16:00:00Z ]";
    lab.define(&format!("job: {{schedule: '@daily', timezone: Asia/Shanghai, shards: 2, command: '{command}'}}")).await;
    let days = |shard| {
        lab.notes("job", "start")
            .iter()
            .filter(|start| start.shard == shard)
            .map(|start| to_the_second(start.run.at)[8..10].to_owned())
            .collect::<Vec<_>>()
    };
    lab.cli("backfill job --from 2026-01-02 --to 2026-01-04").await;
    lab.runs_in("job", Succeeded, 2).await;
    lab.runs_in("job", Failed, 1).await;
    lab.release("mended");

    let range = "backfill job --from 2026-01-02 --to 2026-01-05";
    let plan: Backfill = lab.list(&format!("{range} --dry-run")).await;
    assert_eq!(
        (plan.already_succeeded, plan.stretches.iter().map(|stretch| stretch.shards.clone()).collect()),
        (2, vec![Some(vec![1]), None])
    );
    lab.cli(range).await;
    lab.runs_in("job", Succeeded, 4).await;
    assert_eq!(
        (days(0), days(1)),
        (["01", "02", "03", "04"].map(String::from).into(), ["01", "02", "03", "02", "04"].map(String::from).into())
    );
    assert!(lab.list::<Backfill>(range).await.stretches.is_empty());
    lab.cli(&format!("{range} --force")).await;
    lab.runs_in("job", Succeeded, 8).await;
    assert_has(&lab.refused("backfill job --from 2026-01-01 --to 2199-01-01").await, "still to come");
}
