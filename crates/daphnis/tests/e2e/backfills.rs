//! Backfills, and other runs for past times.

use daphnis_model::{
    api::{Accepted, AlertRow, Backfill},
    run::State::*,
    time::to_the_second,
};

use crate::lab::{Database, Lab, assert_has, on_both_databases};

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

#[tokio::test]
async fn a_long_backfill_keeps_the_pace_of_its_chain_and_wait_returns_when_all_is_done() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define(
        "
  up: {schedule: '30 2 * * *', command: echo $DAPHNIS_SCHEDULED_DATE >> up}
  mid: {after: [up], command: 'true'}
  down: {after: [mid], command: 'work go; echo $DAPHNIS_SCHEDULED_DATE >> down'}",
    )
    .await;
    let release = async {
        lab.explained("up", "Its backfill waits until down has caught up").await;
        assert!(lab.lines("up").len() < 183);
        lab.release("go");
    };
    let (waited, ()) =
        tokio::join!(lab.run(&["backfill", "up", "--from", "2025-01-01", "--to", "2025-07-02", "--wait"]), release);
    let waited = waited.unwrap();
    assert_eq!(waited.code, Some(0), "{}", waited.stderr);
    assert_has(&waited.stderr, "Done. up: 183 succeeded; mid: 183 succeeded; down: 183 succeeded.");
    assert_eq!((lab.lines("down").len(), lab.lines("down")), (183, lab.lines("up")));
}

async fn every_route_of_repair_starts_the_day_once_and_shows_on_the_failed_run(database: Database) {
    let mut lab = Lab::on(database, &[]).await;
    lab.start(&["a"], &[]).await;
    lab.define(
        r#"
  orders: {schedule: '0 2 * * *', shards: 2, command: '[ $DAPHNIS_SHARD = 0 -o -e mended ] && echo o$DAPHNIS_SHARD > $DAPHNIS_OUTPUT'}
  rates: {schedule: '0 3 * * *', command: 'echo r$DAPHNIS_SCHEDULED_DATE > $DAPHNIS_OUTPUT'}
  report:
    after: [orders, rates]
    command: echo $DAPHNIS_SCHEDULED_AT $(grep -o 'output":"[^"]*' $DAPHNIS_UPSTREAM | cut -c10-) >> reports"#,
    )
    .await;
    let range = "--from 2025-01-01 --to 2025-01-04";
    let report = |day| format!("2025-01-0{day}T03:00:00Z o0 o1 r2025-01-0{day}");
    lab.cli(&format!("backfill rates {range} --no-downstream --wait")).await;
    assert_has(
        &lab.refused(&format!("backfill orders {range} --wait")).await,
        "orders: 0 succeeded, 4 did not succeed",
    );
    let failed = lab.runs_in("orders", Failed, 4).await;
    lab.runs_in("report", Missed, 4).await;
    lab.alerted("failed", "orders").await;
    lab.release("mended");

    lab.cli(&format!("rerun orders {} --wait", failed[0].run)).await;
    let by_trigger: Accepted = lab.list("trigger orders --at 2025-01-02").await;
    assert_eq!((&*by_trigger.downstream[0].job, by_trigger.downstream[0].waits_for.len()), ("report", 0));
    lab.cli("trigger orders --at 2025-01-03 --shard 1 --wait").await;
    lab.cli(&format!("backfill orders {range} --wait")).await;
    assert_eq!(lab.written("reports", 4).await, [1, 2, 3, 4].map(report));
    assert_eq!(lab.runs_in("report", Succeeded, 4).await.len(), lab.runs("report").await.len());
    assert_eq!(lab.detail("orders", failed[1].run).await.summary.repaired_by, Some(by_trigger.run));
    assert!(lab.runs_in("orders", Failed, 3).await.iter().all(|run| run.repaired_by.is_some()));
    assert_has(&lab.refused(&format!("rerun orders {}", failed[3].run)).await, "has been repaired by");
    lab.until("the alerts to end", async || lab.list::<Vec<AlertRow>>("alerts --open").await.is_empty().then_some(()))
        .await;

    // A time that is run again on purpose takes the other job's earlier result.
    lab.cli("backfill rates --from 2025-01-02 --to 2025-01-02 --also-succeeded --wait").await;
    lab.cli("trigger report --at 2025-01-04 --wait").await;
    assert_eq!(lab.lines("reports")[4..], [2, 4].map(report));

    lab.define("late: {after: [orders], command: 'echo $DAPHNIS_SCHEDULED_DATE $DAPHNIS_PREVIOUS_SCHEDULED_AT $(grep -o o[01] $DAPHNIS_UPSTREAM) >> late'}").await;
    let late = lab.run(&["backfill", "late", "--from", "2025-01-03", "--to", "2025-01-06", "--wait"]).await.unwrap();
    assert_has(
        &late.stderr,
        "Queued 2 fires; left out 0 that had succeeded, 2 for which an upstream job has not succeeded",
    );
    assert_eq!(lab.lines("late"), ["2025-01-03 2025-01-02T02:00:00Z o0 o1", "2025-01-04 2025-01-03T02:00:00Z o0 o1"]);
}

on_both_databases!(every_route_of_repair_starts_the_day_once_and_shows_on_the_failed_run);

#[tokio::test]
async fn after_the_schedules_are_moved_each_date_still_runs_once_on_its_own_outputs() {
    let lab = Lab::new(&["a"], &[]).await;
    let define = async |orders: &str, rates: &str| {
        let root = "[ -e mended -o $DAPHNIS_JOB$DAPHNIS_SCHEDULED_DATE != orders2025-01-02 ] && \
            echo $DAPHNIS_JOB$DAPHNIS_SCHEDULED_DATE | tee -a roots > $DAPHNIS_OUTPUT";
        let note = r#"echo $DAPHNIS_SCHEDULED_DATE $(grep -o "[a-z]*2025-01-0." $DAPHNIS_UPSTREAM) >> $DAPHNIS_JOB"#;
        lab.define(&format!(
            "
  orders: {{schedule: '{orders} * * *', command: '{root}'}}
  rates: {{schedule: '{rates} * * *', command: '{root}'}}
  report: {{after: [orders, rates], command: '{note}'}}
  archive: {{after: [orders], command: '[ -e mended ] && {note}'}}"
        ))
        .await;
    };
    define("0 2", "0 3").await;
    lab.cli("backfill rates --from 2025-01-01 --to 2025-01-03 --wait").await;
    lab.refused("backfill orders --from 2025-01-01 --to 2025-01-05 --wait").await;
    let failed = lab.runs_in("orders", Failed, 1).await[0].run;
    lab.runs_in("report", Queued, 2).await;
    define("15 2", "30 23").await;
    define("15 2", "30 3").await;
    lab.release("mended");

    // The day that failed upstream is left out, and does not take the next day's output.
    let plan: Backfill = lab.list("backfill archive --from 2025-01-01 --to 2025-01-05 --wait").await;
    assert_eq!(plan.without_upstream, 1);
    lab.cli(&format!("rerun orders {failed} --wait")).await;
    let days = || 1..=5;
    let mut archived = lab.written("archive", 5).await;
    archived.sort();
    assert_eq!(archived, Vec::from_iter(days().map(|day| format!("2025-01-0{day} orders2025-01-0{day}"))));
    assert!(lab.runs_in("archive", Failed, 4).await.iter().all(|run| run.repaired_by.is_some()));

    for (job, succeeded) in [("rates", 3), ("orders", 5), ("report", 5)] {
        let plan: Backfill = lab.list(&format!("backfill {job} --from 2025-01-01 --to 2025-01-05 --wait")).await;
        assert_eq!(plan.already_succeeded, succeeded, "{job}");
    }
    assert_eq!(lab.runs_in("report", Succeeded, 5).await.len(), lab.runs("report").await.len());
    let mut reports = lab.lines("report");
    reports.sort();
    let report = |day| format!("2025-01-0{day} orders2025-01-0{day} rates2025-01-0{day}");
    assert_eq!((reports, lab.lines("roots").len()), (days().map(report).collect(), 10));
}

#[tokio::test]
async fn an_edit_that_pairs_other_fires_leaves_past_dates_paired_as_they_were() {
    for (old, new) in [("0 1", "0 23"), ("30 23", "30 0")] {
        let lab = Lab::new(&["a"], &[]).await;
        let define = async |orders: &str| {
            let check = |day| format!("[ -e mended -o $DAPHNIS_JOB$DAPHNIS_SCHEDULED_DATE != {day} ]");
            let root = check("orders2025-01-11") + " && echo $DAPHNIS_JOB$DAPHNIS_SCHEDULED_DATE > $DAPHNIS_OUTPUT";
            let note = check("report2025-01-12")
                + r#" && echo $DAPHNIS_SCHEDULED_DATE $(grep -o "[a-z]*2025-01-1." $DAPHNIS_UPSTREAM) >> reports"#;
            lab.define(&format!(
                "
  orders: {{schedule: '{orders} * * *', command: '{root}'}}
  rates: {{schedule: '{old} * * *', command: '{root}'}}
  report: {{after: [orders, rates], command: '{note}'}}"
            ))
            .await;
        };
        define(old).await;
        let range = "--from 2025-01-10 --to 2025-01-13";
        lab.cli(&format!("backfill rates {range}")).await;
        lab.runs_in("report", Queued, 4).await;
        lab.refused(&format!("backfill orders {range} --wait")).await;
        lab.runs_in("report", Failed, 1).await;
        lab.runs_in("report", Succeeded, 2).await;
        define(new).await;
        lab.release("mended");

        lab.cli(&format!("backfill orders {range}")).await;
        lab.runs_in("report", Succeeded, 3).await;
        lab.cli(&format!("backfill report {range} --wait")).await;
        lab.cli("trigger report --at 2025-01-10 --wait").await;
        let report = |day| format!("2025-01-{day} orders2025-01-{day} rates2025-01-{day}");
        assert_eq!(lab.lines("reports")[2..], [11, 12, 10].map(report), "from {old} to {new}");
        if new == "0 23" {
            let refusal = lab.refused("backfill orders --from 2025-01-09 --to 2025-01-10").await;
            assert_has(&refusal, "run 2025-01-09 on its own, with --no-downstream");
        }
    }
}

#[tokio::test]
async fn no_edit_gives_a_repair_another_date() {
    let (daily, weekly) = ("schedule: '0 1 * * *'", "schedule: '0 1 * * 1'");
    for (old, new, own_zone, is_refused) in [
        (daily, "schedule: '0 1 * * *', timezone: America/Los_Angeles", "", false),
        (weekly, "schedule: '0 23 * * 1'", "", false),
        (daily, daily, ", timezone: America/Los_Angeles", true),
    ] {
        let lab = Lab::new(&["a"], &[]).await;
        let define = async |orders: &str, zone: &str| {
            let root = "[ -e mended -o $DAPHNIS_JOB$DAPHNIS_SCHEDULED_DATE != orders2025-01-13 ] && \
                echo $DAPHNIS_JOB$DAPHNIS_SCHEDULED_DATE > $DAPHNIS_OUTPUT";
            let note = r#"echo $DAPHNIS_SCHEDULED_DATE $(grep -o "[a-z]*2025-01-1." $DAPHNIS_UPSTREAM) >> reports"#;
            lab.define(&format!(
                "
  orders: {{{orders}, command: '{root}'}}
  rates: {{{daily}, command: '{root}'}}
  report: {{after: [orders, rates], command: '{note}'{zone}}}"
            ))
            .await;
        };
        define(old, "").await;
        lab.cli("backfill rates --from 2025-01-13 --to 2025-01-14 --no-downstream --wait").await;
        let repair = "backfill orders --from 2025-01-13 --to 2025-01-13";
        lab.cli(repair).await;
        lab.runs_in("report", Missed, 1).await;
        lab.runs_in("orders", Failed, 1).await;
        define(new, own_zone).await;
        lab.release("mended");
        if is_refused {
            assert_has(&lab.refused(repair).await, "would now do the work of 2025-01-13 under the date 2025-01-12");
            continue;
        }
        lab.cli(repair).await;
        lab.runs_in("report", Succeeded, 1).await;
        assert_eq!(lab.lines("reports"), ["2025-01-13 orders2025-01-13 rates2025-01-13"], "{new}");
        if old == weekly {
            assert_has(&lab.refused("backfill report --from 2025-01-13 --to 2025-01-14").await, "work of 2025-01-13");
        }
    }
}

#[tokio::test]
async fn after_the_zone_is_edited_past_runs_keep_their_dates() {
    let lab = Lab::new(&["a"], &[]).await;
    let define = async |zone: &str| {
        let root = "[ -e mended -o $DAPHNIS_JOB$DAPHNIS_SCHEDULED_DATE != orders2025-01-02 ] && \
            echo $DAPHNIS_JOB$DAPHNIS_SCHEDULED_DATE | tee -a roots > $DAPHNIS_OUTPUT";
        let note = r#"echo $DAPHNIS_SCHEDULED_DATE $(grep -o "[a-z]*2025-01-0." $DAPHNIS_UPSTREAM) >> reports"#;
        lab.define(&format!(
            "
  orders: {{schedule: '0 2 * * *', timezone: {zone}, command: '{root}'}}
  rates: {{schedule: '0 3 * * *', timezone: {zone}, command: '{root}'}}
  report: {{after: [orders, rates], command: '{note}'}}"
        ))
        .await;
    };
    define("Asia/Shanghai").await;
    lab.cli("backfill rates --from 2025-01-01 --to 2025-01-03 --wait").await;
    lab.refused("backfill orders --from 2025-01-01 --to 2025-01-04 --wait").await;
    let failed = lab.runs_in("orders", Failed, 1).await[0].run;
    define("UTC").await;
    lab.release("mended");
    let refusal = lab.refused(&format!("rerun orders {failed}")).await;
    assert_has(&refusal, "daphnis backfill orders --from 2025-01-02 --to 2025-01-02");
    for job in ["orders", "rates"] {
        lab.list::<Backfill>(&format!("backfill {job} --from 2025-01-01 --to 2025-01-04")).await;
    }
    let mut reports = lab.written("reports", 4).await;
    reports.sort();
    let report = |day| format!("2025-01-0{day} orders2025-01-0{day} rates2025-01-0{day}");
    assert_eq!((reports, lab.lines("roots").len()), ((1..=4).map(report).collect(), 8));
    lab.runs_in("report", Succeeded, 4).await;
    assert!(lab.runs("report").await.iter().all(|run| [Succeeded, Skipped].contains(&run.state)));
}

#[tokio::test]
async fn a_run_that_is_forced_without_an_upstream_success_gets_no_partial_list() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define(
        "
  orders: {schedule: '0 2 * * *', command: 'true'}
  rates: {schedule: '0 1,13 * * *', command: 'true'}
  report: {after: [orders, rates], command: cat $DAPHNIS_UPSTREAM}",
    )
    .await;
    // No cycle needs this fire.
    assert!(lab.list::<Accepted>("trigger rates --at 2025-01-01T13:00").await.downstream.is_empty());
    lab.cli("trigger orders --at 2025-01-01 --wait").await;
    let waiting = lab.runs_in("report", Queued, 1).await[0].run;
    assert_has(&lab.refused(&format!("rerun report {waiting} --wait")).await, "no upstream results");
    assert_has(&lab.cli("logs report").await, "No such file");
}

#[tokio::test]
async fn blackouts_and_days_outside_the_calendar_are_left_out_unless_asked_for() {
    let lab = Lab::new(&["a"], &[]).await;
    let job = "{schedule: '0 1,13 * * *', calendar: work, blackout: [{times: '12:00..14:00'}], enabled: false, command: echo $DAPHNIS_SCHEDULED_AT >> ran}";
    lab.apply(&format!("calendars: {{work: {{weekdays: MON-FRI}}}}\njobs: {{job: {job}}}")).await.unwrap();
    let range = "backfill job --from 2025-01-03 --to 2025-01-06";
    assert_has(&lab.refused(range).await, "--although-disabled");
    let plan: Backfill = lab.list(&format!("{range} --although-disabled --wait")).await;
    assert_eq!((plan.in_blackout, plan.outside_calendar), (2, 4));
    assert_eq!(lab.lines("ran"), ["2025-01-03T01:00:00Z", "2025-01-06T01:00:00Z"]);
    lab.cli(&format!("{range} --although-disabled --also-excluded --wait")).await;
    assert_eq!(lab.lines("ran").len(), 8);
    lab.cli(&format!("{range} --force --wait")).await;
    assert_eq!(lab.lines("ran").len(), 16);
}
