//! The `memory` limit, and what attempts report of their use.

use daphnis_model::run::State::*;

use crate::lab::{Lab, assert_has};

/// Returns a command that holds this many MiB until the file `go` exists.
fn hold(mebibytes: u32) -> String {
    format!(r#"python3 -c "import os; held = b\"x\" * ({mebibytes} << 20); os.system(\"work go\")""#)
}

#[tokio::test]
async fn the_limit_counts_the_whole_tree_and_spares_the_neighbours() {
    let lab = Lab::new(&["a"], &[]).await;
    let part = r#"setsid python3 -c "import time; held = b\"x\" * (60 << 20); time.sleep(600)""#;
    lab.define(&format!(
        "greedy: {{memory: 100MiB, command: '{part} & {part} & sleep 600'}}\n modest: {{memory: 100MiB, command: '{}'}}",
        hold(60)
    ))
    .await;
    let modest = lab.trigger("modest").await;
    lab.noted("modest", "alive", 3).await;
    let greedy = lab.complete("greedy").await.summary;
    assert_eq!(greedy.state, Failed);
    assert_has(&greedy.cause.unwrap(), "memory limit of 100MiB");
    lab.release("go");
    assert_eq!(lab.outcome("modest", modest).await.summary.state, Succeeded);
    let attempt = lab.attempts("modest").await.remove(0);
    assert!((60 << 20..100 << 20).contains(&attempt.peak_memory.unwrap()) && attempt.cpu_ms > Some(0), "{attempt:?}");
}

#[tokio::test]
async fn an_attempt_with_no_limit_reports_its_use_too() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.release("go");
    lab.define(&format!("job: {{command: '{}'}}", hold(80))).await;
    assert!(lab.complete("job").await.shard_states[0].peak_memory >= Some(80 << 20));
    assert_has(&lab.cli("attempts job").await, "MiB");
}

#[tokio::test]
async fn a_worker_over_its_limit_fails_its_attempt_and_the_next_has_a_fresh_one() {
    let lab = Lab::new(&["a"], &[]).await;
    let greedy = r#"python3 -c "import time; held = b\"x\" * (200 << 20); time.sleep(600)""#;
    lab.define(&format!(
        "job: {{memory: 100MiB, param: go, handler: {{name: work, worker: '[ -e go ] || {greedy} & exec $WITNESS witness worker'}}}}"
    ))
    .await;
    assert_has(&lab.complete("job").await.summary.cause.unwrap(), "memory limit of 100MiB");
    lab.release("go");
    assert_eq!(lab.complete("job").await.summary.state, Succeeded);
}
