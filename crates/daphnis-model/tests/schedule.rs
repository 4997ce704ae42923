//! `cron-cases.jsonl` holds answers of Quartz 2.3.2, and of cronsim 2.9 and croniter 8.0.1 where those two agree.
#![cfg(test)]

use daphnis_model::{
    job::JobSpec,
    schedule::{Schedule, search},
    time::{DAY, HOUR, MINUTE, WallTime, Zone, parse_instant, to_the_second},
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

fn at(text: &str) -> WallTime {
    parse_instant(text, &Zone::UTC).unwrap()
}

fn cases() -> Vec<Value> {
    include_str!("cron-cases.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn every_reference_case_is_right() {
    let cases = cases();
    assert_eq!(cases.len(), 1840);
    for case in cases {
        let schedule = case["expr"].as_str().unwrap().parse::<Schedule>();
        if case["invalid"] == true {
            assert!(schedule.is_err(), "accepted {case}");
            continue;
        }
        let schedule = schedule.unwrap_or_else(|error| panic!("{error}: {case}"));
        let zone = case["zone"].as_str().unwrap().parse().unwrap();
        let fires: Vec<_> =
            schedule.fires(&zone, at(case["after"].as_str().unwrap())).take(5).map(to_the_second).collect();
        assert_eq!(json!(fires), case["next"], "{case}");
    }
}

#[test]
fn what_the_dialects_disagree_on_is_refused_with_the_cause() {
    for (expression, hint) in [
        ("0 0 12 * * 1", "Quartz counts Sunday as 1"),
        ("0 0 12 ? * MON-FRI/2", "list the values"),
        ("0 0 12 1 JAN/3 ?", "list the values"),
        ("0 0 12 1W,15W * ?", "stand alone"),
        ("0 0 12 ? * 2-6L", "one weekday"),
        ("*/90 * * * *", "@every"),
        ("0 12 * * ?", "start with the second"),
        ("@every 500ms", "whole seconds"),
    ] {
        let error = expression.parse::<Schedule>().unwrap_err();
        assert!(error.contains(hint), "{expression}: {error}");
    }
}

#[test]
fn forms_outside_the_reference_cases_fire_as_documented() {
    for (expression, first) in [
        ("0 0 12 * * *", "2027-01-01T12:00:00Z"),
        ("0 0 12 * * MON", "2027-01-04T12:00:00Z"),
        ("0 0 12 * * MON#2", "2027-01-11T12:00:00Z"),
        ("0 0/60 * * * ?", "2027-01-01T01:00:00Z"),
        ("0 9 */2 * 1", "2027-01-11T09:00:00Z"),
        ("0 9 * * sat-sun", "2027-01-02T09:00:00Z"),
        ("@Every 90s", "2027-01-01T00:01:30Z"),
    ] {
        let next = expression.parse::<Schedule>().unwrap().next(&Zone::UTC, at("2027-01-01T00:00:00Z"));
        assert_eq!(next.map(to_the_second).as_deref(), Some(first), "{expression}");
    }
}

#[test]
fn a_minutely_job_fires_evenly_through_the_25_hour_day() {
    let (schedule, berlin): (Schedule, Zone) = ("* * * * *".parse().unwrap(), "Europe/Berlin".parse().unwrap());
    let midnight = at("2026-10-24T22:00:00Z");
    let fires: Vec<_> = schedule.fires(&berlin, midnight).take_while(|fire| *fire <= midnight + 25 * HOUR).collect();
    assert_eq!(fires.len(), 1500);
    assert!(fires.windows(2).all(|pair| pair[1] - pair[0] == MINUTE));
}

#[test]
fn a_job_at_a_midnight_that_is_skipped_runs_just_after_it() {
    let (schedule, santiago): (Schedule, Zone) = ("@daily".parse().unwrap(), "America/Santiago".parse().unwrap());
    let fires: Vec<_> = schedule.fires(&santiago, at("2026-09-05T12:00:00Z")).take(2).map(to_the_second).collect();
    assert_eq!(fires, ["2026-09-06T04:00:00Z", "2026-09-07T03:00:00Z"]);
}

#[test]
fn blackouts_wrap_midnight_and_new_year_in_the_jobs_zone() {
    let blackout = json!([{"times": "23:00..01:00"}, {"dates": "12-24..01-02"}]);
    let job: JobSpec = serde_json::from_value(json!({"timezone": "Asia/Shanghai", "blackout": blackout})).unwrap();
    for (local, covered) in [
        ("2027-06-01 22:59:59", false),
        ("2027-06-01 23:00", true),
        ("2027-06-02 00:59:59", true),
        ("2027-06-02 01:00", false),
        ("2026-12-23 12:00", false),
        ("2026-12-24 12:00", true),
        ("2027-01-02 12:00", true),
        ("2027-01-03 12:00", false),
    ] {
        assert_eq!(job.is_blacked_out(parse_instant(local, job.zone()).unwrap()), covered, "{local}");
    }
}

#[test]
fn counting_and_bisecting_agree_with_stepping_across_clock_changes() {
    let mut expressions: Vec<_> = cases()
        .iter()
        .filter(|case| case["invalid"] != true)
        .map(|case| case["expr"].as_str().unwrap().to_owned())
        .collect();
    expressions.dedup();
    let changes = vec![
        ("Europe/Berlin", "2026-10-25T01:00:00Z"),
        ("America/New_York", "2026-03-08T07:00:00Z"),
        ("Australia/Lord_Howe", "2026-10-03T15:30:00Z"),
        ("America/Santiago", "2026-09-06T04:00:00Z"),
        ("UTC", "2027-01-01T00:00:00Z"),
    ];
    let config =
        ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    proptest!(config, |(
        expression in prop::sample::select(expressions),
        (zone, change) in prop::sample::select(changes),
        start in prop_oneof![-DAY..HOUR, -2 * HOUR..2 * HOUR],
        length in prop_oneof![0..3 * DAY, 0..3 * HOUR],
    )| {
        let (schedule, zone): (Schedule, Zone) = (expression.parse().unwrap(), zone.parse().unwrap());
        let (after, through) = (at(change) + start, at(change) + start + length);
        let fires: Vec<_> = schedule.fires(&zone, after).take_while(|fire| *fire <= through).collect();
        prop_assert_eq!(schedule.count(&zone, after, through), fires.len() as u64);
        prop_assert_eq!(search::last(|after| schedule.next(&zone, after), after, through), fires.last().copied());
        prop_assert!(fires.is_empty() || schedule.previous(&zone, through + 1) == fires.last().copied());
    });
}
