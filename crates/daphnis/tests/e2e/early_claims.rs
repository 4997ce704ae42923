//! Fires that are claimed before their time, on a real fleet.

use daphnis_model::{
    control::Control,
    layout::NodeKey,
    record::Record,
    run::State,
    time::{SECOND, WallTime},
};
use daphnis_sandbox::{LinkState, now};

use crate::lab::{Lab, assert_has};

/// Waits until the only shard of `job` has a claim that is not due for a while, and returns when it is due.
async fn next_claim(lab: &Lab, job: &str) -> WallTime {
    let store = lab.store().await;
    let (control, _) = store.get::<Control>(NodeKey::Control(job.parse().unwrap())).await.unwrap().unwrap();
    lab.until("an early claim", async || {
        let (record, _) = store.get::<Record>(NodeKey::Record(control.uid, 0)).await.unwrap()?;
        Some(record.early_claim()?.started_at).filter(|due| *due > now() + SECOND / 2)
    })
    .await
}

#[tokio::test]
async fn nothing_starts_before_its_time_or_falls_due_under_a_state_that_a_command_has_replaced() {
    let lab = Lab::new(&["a"], &[]).await;
    let define = async |word| lab.define(&format!("job: {{schedule: '@every 1s', command: note ran {word}}}")).await;
    define("old").await;
    next_claim(&lab, "job").await;
    define("new").await;
    let edited = now();
    lab.until("the new command", async || lab.remarks("job", "ran").contains(&"new".into()).then_some(())).await;

    // The executor cannot see this command, so its claim starts. The command has to wait for that time.
    let due = next_claim(&lab, "job").await;
    lab.set_links("a", LinkState::Cut);
    lab.cli("disable job").await;
    let disabled = now();
    lab.set_links("a", LinkState::Open);
    lab.until("the claimed run to end", async || {
        let runs = lab.runs("job").await;
        runs.iter().any(|run| run.run.at == due && run.state == State::Succeeded).then_some(())
    })
    .await;

    for note in lab.notes("job", "ran") {
        assert!(note.run.at <= note.at && note.run.at <= disabled, "{note:?}");
        assert!(note.run.at <= edited || note.remark == "new", "{note:?}");
    }
}

#[tokio::test]
async fn several_jobs_are_switched_at_once_and_each_is_in_the_audit_trail() {
    let lab = Lab::new(&[], &[]).await;
    lab.define("\n  one: {command: 'true'}\n  two: {command: 'true'}").await;
    let output = lab.run(&["disable", "two", "onr", "one"]).await.unwrap();
    assert_eq!((output.code, &*output.stdout), (Some(1), "two is disabled\none is disabled\n"));
    assert_has(&output.stderr, "there is no job `onr`");
    assert_has(&lab.cli("audit --action disable --target two").await, "updated");
    assert_eq!(lab.cli("enable one one two").await, "one is enabled\ntwo is enabled\n");
}
