#![cfg(test)]

use std::time::Duration;

use daphnis_worker::{Cancelled, Facts, UpstreamShard, testing::Attempt};
use jiff::civil::date;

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

#[test]
fn an_attempt_has_the_date_of_its_fire_and_nothing_before_it() {
    let facts = Facts { scheduled_at: "2027-01-31T18:30:00Z".parse().unwrap(), ..Facts::default() };
    let context = Attempt::new(facts).context();
    assert_eq!(context.scheduled_date(), Ok(date(2027, 1, 31)));
    assert_eq!(context.previous_scheduled_at(), Ok(None));
    assert_eq!(context.upstream().unwrap(), []);
}

#[test]
fn a_handler_and_its_hooks_get_what_the_test_gives() {
    let previous = "2027-01-29T18:30:00Z".parse().unwrap();
    let shards = [UpstreamShard { job: "settle".into(), output: "42".into(), ..UpstreamShard::default() }];
    let attempt = Attempt::new(Facts::default())
        .with_upstream(shards.clone())
        .with_scheduled_date(date(2027, 2, 1))
        .with_previous_scheduled_at(previous);
    for context in [attempt.context(), attempt.hook_context("timeout")] {
        assert_eq!(context.scheduled_date(), Ok(date(2027, 2, 1)));
        assert_eq!(context.previous_scheduled_at(), Ok(Some(previous)));
        assert_eq!(context.upstream().unwrap(), shards);
    }
}

#[test]
fn the_last_accepted_output_of_the_handler_counts() {
    let attempt = Attempt::new(Facts::default());
    let (context, longest) = (attempt.context(), "é".repeat(2048));
    assert_eq!(attempt.output(), None);
    context.set_output("first").unwrap();
    context.set_output(&longest).unwrap();
    assert!(context.set_output(format!("{longest}a")).unwrap_err().0.contains("4097 bytes"));
    assert!(context.set_output("a\0b").unwrap_err().0.contains("NUL"));
    attempt.hook_context("timeout").set_output("from a hook").unwrap();
    assert_eq!(attempt.output(), Some(longest));
}

#[test]
fn a_listing_adds_its_keys_up_to_a_bad_one() {
    let attempt = Attempt::new(Facts::default());
    assert!(attempt.context().add_shards(["a"]).is_err());
    let (attempt, keys) = (attempt.listing(), Vec::from_iter((0..100).map(|number| number.to_string())));
    attempt.context().add_shards(&keys).unwrap();
    assert!(attempt.context().add_shards(["last", "two\nlines", "never"]).is_err());
    assert_eq!(attempt.shard_keys(), [keys, vec!["last".into()]].concat());
}
