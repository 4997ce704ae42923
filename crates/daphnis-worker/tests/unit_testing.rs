#![cfg(test)]

use std::time::Duration;

use daphnis_worker::{Cancelled, Facts, testing::Attempt};

#[test]
fn an_attempt_records_what_its_handler_does() {
    let attempt = Attempt::new(Facts { first_checkpoint: Some(b"1".into()), ..Facts::default() });
    let context = attempt.context();
    assert_eq!(context.checkpoint().unwrap(), b"1");
    context.save_checkpoint("2").unwrap();
    assert!(context.save_checkpoint([0; 4097]).unwrap_err().0.contains("4 KiB"));
    context.log("é".repeat(40_000));
    context.progress(Some("half"));
    context.alarm("warning", "slow", "very");
    context.set_schedule("other", "@daily").unwrap();

    assert_eq!(attempt.log(), "é".repeat(40_000) + "\n");
    assert_eq!(attempt.progress(), [Some("half".into())]);
    assert_eq!(attempt.alarms(), [["warning", "slow", "very"]]);
    assert_eq!(attempt.schedule_changes(), [["other", "@daily"]]);
    let hook = attempt.hook_context("timeout");
    assert_eq!((hook.stop_cause.as_deref(), hook.checkpoint()), (Some("timeout"), Some(b"2".into())));
}

#[test]
fn a_cancel_wakes_the_threads_of_the_attempt() {
    let attempt = Attempt::new(Facts::default());
    let sleeper = attempt.context().spawn(|context| context.sleep(Duration::MAX));
    attempt.cancel();
    assert_eq!(sleeper.join().unwrap(), Err(Cancelled));
}
