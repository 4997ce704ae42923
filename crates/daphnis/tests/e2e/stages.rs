//! Stages, checkpoints and retries.

use daphnis_model::run::State::*;
use daphnis_sandbox::process::Signal;

use crate::lab::{Lab, assert_has};

fn stages_of(lab: &Lab, job: &str, shard: u32) -> Vec<String> {
    lab.notes(job, "start").into_iter().filter(|start| start.shard == shard).map(|start| start.stage).collect()
}

#[tokio::test]
async fn jobs_launched_together_on_one_slot_run_every_stage_exactly_once() {
    let lab = Lab::new(&["a"], &["--slots", "1"]).await;
    let stages = "{shards: 2, stages: [{name: get, command: work 20ms}, {name: do, command: work 20ms}, {name: put, command: work 20ms}]}";
    lab.define(&format!("x: {stages}\n y: {stages}\n z: {stages}")).await;
    tokio::join!(lab.cli("trigger x --wait"), lab.cli("trigger y --wait"), lab.cli("trigger z --wait"));
    for (job, shard) in ["x", "y", "z"].into_iter().flat_map(|job| [(job, 0), (job, 1)]) {
        assert_eq!(stages_of(&lab, job, shard), ["get", "do", "put"]);
    }
    assert!(lab.ledger().spells().windows(2).all(|pair| pair[0].last_seen <= pair[1].start.at));
}

#[tokio::test]
async fn a_failed_over_shard_resumes_at_its_stage_from_its_checkpoint() {
    let lab = Lab::new(&["a", "b"], &[]).await;
    let found = r#"note found "$(od -An -tx1 "$DAPHNIS_CHECKPOINT")""#;
    lab.define(&format!(
        r#"job:
    stages:
    - name: first
      command: work 0s; printf one > "$DAPHNIS_CHECKPOINT"
    - name: second
      command: {found}; printf '\377\0x' > "$DAPHNIS_CHECKPOINT"; work go
    - name: third
      command: {found}; head -c 5000 /dev/zero > "$DAPHNIS_CHECKPOINT"; work 0s"#
    ))
    .await;
    let run = lab.trigger("job").await;
    // More than a second of heartbeats, by which time the checkpoint has to be stored.
    let holder = lab.noted("job", "alive", 15).await.pop().unwrap().executor;
    lab.signal_executor(&holder, Signal::SIGKILL).unwrap();
    lab.noted("job", "start", 3).await;
    lab.release("go");
    assert_eq!(lab.outcome("job", run).await.summary.state, Succeeded);
    assert_eq!(stages_of(&lab, "job", 0), ["first", "second", "second", "third"]);
    assert_eq!(lab.remarks("job", "found"), [" 6f 6e 65", " ff 00 78", " ff 00 78"]);
    assert_has(&lab.cli("logs job").await, "the checkpoint is over the limit of 4 KiB");
    lab.complete("job").await;
    assert_eq!(lab.remarks("job", "found")[3], " 6f 6e 65");
}

#[tokio::test]
async fn retries_are_counted_by_stage_and_outlive_a_crash_in_the_backoff() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define(
        "job:
    retry: {times: 1, backoff: 3s}
    stages:
    - {name: flaky, command: 'work 0s; [ $DAPHNIS_ATTEMPT = 2 ]'}
    - {name: slow, command: work never, timeout: 1s, retry: {times: 2, backoff: 0s}}
    - {name: unreached, command: work 0s}",
    )
    .await;
    let run = lab.trigger("job").await;
    lab.until("the backoff", async || lab.cli("why job").await.contains("waiting to retry").then_some(())).await;
    lab.signal_executor("a", Signal::SIGKILL).unwrap();
    assert_eq!(lab.outcome("job", run).await.summary.state, TimedOut);
    assert_eq!(lab.attempt_states("job").await, [Failed, Succeeded, TimedOut, TimedOut, TimedOut]);
    let starts = lab.notes("job", "start");
    assert_eq!(starts.iter().map(|start| start.attempt).collect::<Vec<_>>(), [1, 2, 1, 2, 3]);
    assert!(starts[1].at - starts[0].at >= 3000);
}

#[tokio::test]
async fn a_rerun_repeats_only_what_did_not_succeed_from_where_it_left_off() {
    let lab = Lab::new(&["a"], &[]).await;
    let job = |last: &str| {
        format!(
            r#"job:
    shards: 3
    stages:
    - {{name: first, command: 'work 0s; echo "saved $DAPHNIS_SHARD" > $DAPHNIS_CHECKPOINT'}}
    - {{name: second, command: 'work 0s; note given "$DAPHNIS_PARAM $(cat $DAPHNIS_CHECKPOINT)"; {last}'}}"#
        )
    };
    lab.define(&job("[ $DAPHNIS_SHARD = 0 ]")).await;
    let run = lab.trigger("job --param p").await;
    assert_eq!(lab.outcome("job", run).await.summary.shards, [(Succeeded, 1), (Failed, 2)].into());
    lab.refused(&format!("rerun job {run} --shard 1 --wait")).await;
    lab.define(&job("true")).await;
    lab.cli(&format!("rerun job {run} --shard 1 --wait")).await;
    assert_eq!(lab.detail("job", run).await.summary.shards, [(Succeeded, 2), (Failed, 1)].into());
    lab.cli(&format!("rerun job {run} --wait")).await;

    assert_eq!(lab.runs("job").await.iter().map(|run| (run.run, run.state)).collect::<Vec<_>>(), [(run, Succeeded)]);
    assert_eq!([0, 1, 2].map(|shard| stages_of(&lab, "job", shard).len()), [2, 4, 3]);
    let last = lab.notes("job", "given").pop().unwrap();
    assert_eq!((last.run, last.attempt, &*last.remark), (run, 2, "p saved 2"));
    assert_has(&lab.refused(&format!("rerun job {run}")).await, "nothing to rerun");
}
