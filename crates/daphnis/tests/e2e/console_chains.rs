//! Chains, calendars and business dates in the console.

use daphnis_model::{
    api::CalendarRow,
    jobfile::JobFile,
    run::{RunId, State},
};

use crate::{
    lab::{Lab, SHORT_SESSION, assert_has},
    visitor::{Page, Visitor},
};

const JOBS: &str = "/ns/default/jobs";

/// The schedules fire only in the first week of January 2026, so no live fire disturbs a test. The 3rd and the 4th are
/// a weekend.
const SETTLEMENT: &str = r#"
calendars:
  cn: {weekdays: MON-FRI, except: [2026-01-02]}
jobs:
  settle:
    schedule: 0 30 2 1-7 1 ? 2026
    timezone: Asia/Shanghai
    calendar: cn
    shards: 2
    command: test ! -e broken -o $DAPHNIS_SHARD = 0 && echo "<b>$DAPHNIS_SCHEDULED_DATE</b>" > $DAPHNIS_OUTPUT
  rates: {schedule: 0 0 2 1-7 1 ? 2026, timezone: Asia/Shanghai, calendar: cn, command: 'true'}
  merge: {after: [settle], command: 'true'}
  report: {after: [merge, rates], command: 'true'}
"#;

async fn settlement() -> (Lab, Visitor) {
    let lab = Lab::new(&["a"], &[]).await;
    lab.apply(SETTLEMENT).await.unwrap();
    let admin = Visitor::with_token(&lab, &lab.token()).await;
    (lab, admin)
}

fn with_cookie(visitor: &Visitor, cookie: &str) -> Visitor {
    Visitor { cookies: format!("{}; {cookie}", visitor.cookies), ..visitor.clone() }
}

/// Returns the page that a command leads to, with its notice.
async fn follow(visitor: &Visitor, done: &Page) -> Page {
    assert_eq!(done.status, 303, "{}", done.text());
    with_cookie(visitor, &done.cookie()).get(done.header("location")).await
}

async fn trigger(visitor: &Visitor, job: &str, fields: &[(&str, &str)]) -> Page {
    let path = format!("{JOBS}/{job}/trigger");
    visitor.confirm(&path, &visitor.get(&path).await, fields).await
}

fn run_of(done: &Page) -> RunId {
    assert_eq!(done.status, 303, "{}", done.text());
    done.header("location").rsplit('/').next().unwrap().parse().unwrap()
}

async fn sees(lab: &Lab, visitor: &Visitor, path: &str, part: &str) -> Page {
    let seen = async || Some(visitor.get(path).await).filter(|page| page.text().contains(part));
    lab.until(&format!("`{part}` in {path}"), seen).await
}

#[tokio::test]
async fn a_run_as_of_a_date_shows_its_outputs_and_its_chain_in_the_jobs_zone() {
    let (lab, admin) = settlement().await;
    let admin = with_cookie(&admin, "daphnis-zone=America/New_York");
    assert_has(&admin.get(&format!("{JOBS}/settle/trigger")).await.text(), "succeeded: merge, report");
    assert!(!admin.get(&format!("{JOBS}/report/trigger")).await.html.contains("no_downstream"));
    let holiday = trigger(&admin, "settle", &[("at", "2026-01-02")]).await;
    assert_has(&holiday.text(), "Run it although the date is outside the calendar");

    let done = trigger(&admin, "settle", &[("at", "2026-01-05")]).await;
    assert_has(&follow(&admin, &done).await.text(), "These jobs follow: merge, report (which also needs rates).");
    let (settle, merge) = (run_of(&done), lab.runs_in("merge", State::Succeeded, 1).await[0].run);
    let page = admin.get(&format!("{JOBS}/settle/runs/{settle}")).await;
    assert_eq!(page.html.matches("&lt;b&gt;2026-01-05&lt;/b&gt;").count(), 2);

    // `merge` has no zone of its own, so it takes that of `settle`, unless the reader has chosen a clock.
    let path = format!("{JOBS}/merge/runs/{merge}");
    assert!(admin.get(&path).await.links().contains(&format!("{JOBS}/settle/runs/{settle}")));
    for path in [&path, "/ns/default/runs", &format!("{JOBS}/merge"), JOBS] {
        assert_has(&admin.get(path).await.html, "2026-01-05 02:30:00 +08:00");
    }
    for (clock, time) in [("utc", "Due2026-01-04 18:30:00 UTC"), ("local", "Due2026-01-04 13:30:00 -05:00")] {
        assert_has(&with_cookie(&admin, &format!("daphnis-clock={clock}")).get(&path).await.text(), time);
    }

    let waiting = lab.runs_in("report", State::Queued, 1).await[0].run;
    assert_has(&admin.get(&format!("{JOBS}/report/runs")).await.text(), "rates of 2026-01-05 02:00:00 +08:00");
    let page = admin.get(&format!("{JOBS}/report/runs/{waiting}")).await;
    assert_has(&page.text(), "It waits for these upstream runsrates · 2026-01-05 02:00:00 +08:00");
    let order = |path: &str| page.links().into_iter().find(|link| link.contains(path)).unwrap();
    assert_has(&admin.get(&order("/force-stop?")).await.text(), "1 run waiting for upstream jobs");
    let asking = admin.get(&order("/rerun?")).await;
    assert_has(&asking.text(), "without these upstream runs and their outputs:rates");
    let done = admin.confirm(&format!("{JOBS}/report/rerun"), &asking, &[]).await;
    assert_has(&follow(&admin, &done).await.text(), "rates of 2026-01-05 02:00:00 +08:00");
    lab.runs_in("report", State::Succeeded, 1).await;

    let alone = trigger(&admin, "settle", &[("at", "2026-01-06 02:30"), ("no_downstream", "yes")]).await;
    assert!(!follow(&admin, &alone).await.text().contains("follow"));
    assert_eq!(lab.outcome("settle", run_of(&alone)).await.summary.scheduled_at.to_string(), "2026-01-05T18:30:00Z");
}

#[tokio::test]
async fn a_repaired_run_links_to_its_repair_and_is_flagged_no_longer() {
    let (lab, admin) = settlement().await;
    lab.release("broken");
    let failed = run_of(&trigger(&admin, "settle", &[("at", "2026-01-05")]).await);
    sees(&lab, &admin, "/ns/default", "Failed1").await;
    let (path, rerun) = (format!("{JOBS}/settle/runs/{failed}"), format!("{JOBS}/settle/rerun?run={failed}"));
    assert_has(&admin.get(&path).await.html, "/rerun?");
    assert_has(&admin.get(&rerun).await.html, "name=\"no_downstream\"");

    std::fs::remove_file(lab.folder().join("broken")).unwrap();
    let repair = run_of(&trigger(&admin, "settle", &[("at", "2026-01-05")]).await);
    let page = sees(&lab, &admin, &path, &format!("Repaired by {repair}")).await;
    assert!(page.links().contains(&format!("{JOBS}/settle/runs/{repair}")) && !page.html.contains("/rerun?"));
    assert!(!admin.get(&rerun).await.html.contains("id=\"confirm\""));
    assert_has(&admin.get("/ns/default/runs").await.text(), "Repaired by");
    assert_has(&admin.get(&format!("{JOBS}/settle")).await.html, "cell s-failed repaired");
    assert_has(&admin.get(&format!("{JOBS}/settle?trouble=yes")).await.text(), "No such shard");
    sees(&lab, &admin, "/ns/default", "Failed0").await;
}

#[tokio::test]
async fn a_backfill_says_what_it_leaves_out_and_shows_its_progress_down_the_chain() {
    let (lab, admin) = settlement().await;
    lab.define("manual: {command: 'true'}").await;
    for (job, is_offered) in [("merge", true), ("manual", false)] {
        assert_eq!(admin.get(&format!("{JOBS}/{job}")).await.html.contains("/backfill\""), is_offered, "{job}");
    }
    let (path, range) = (format!("{JOBS}/settle/backfill"), [("from", "2026-01-01"), ("to", "2026-01-06")]);
    let with = |tick| [range[0], range[1], (tick, "yes")];
    let early = admin.post(&format!("{JOBS}/merge/backfill"), &range).await;
    assert_has(&early.text(), "0 fires would run. Left out: 3 outside the calendar, 3 with no success upstream");

    let plan = admin.post(&path, &range).await;
    for part in
        ["3 fires would run. Left out: 3 outside the calendar.", "01-06 02:30:00 +08:00", "follow: merge, report"]
    {
        assert_has(&plan.text(), part);
    }
    // A tick that changes the plan shows the new plan, and runs nothing.
    assert_has(&admin.confirm(&path, &plan, &with("also_excluded")).await.text(), "6 fires would run.");
    assert!(!admin.confirm(&path, &plan, &with("no_downstream")).await.text().contains("These jobs follow"));

    let done = admin.confirm(&path, &plan, &range).await;
    assert_has(&follow(&admin, &done).await.text(), "Queued 3 fires.");
    let progress = sees(&lab, &admin, done.header("location"), "Finished, some runs wait").await;
    assert_has(&progress.text(), "settle3000merge3000report0003");
    assert_has(&with_cookie(&admin, "daphnis-language=zh").get(done.header("location")).await.text(), "已结束");
    assert_has(&admin.post(&path, &range).await.text(), "0 fires would run. Left out: 3 already succeeded");
    assert_eq!(admin.get(&format!("{JOBS}/settle/backfills/1.2")).await.status, 400);
    let (least, most) = (i64::MIN, i64::MAX);
    assert_eq!(admin.get(&format!("{JOBS}/settle/backfills/0.{most}.{least}.{most}.{least}")).await.status, 400);
    let (least, most) = (jiff::Timestamp::MIN.as_millisecond(), jiff::Timestamp::MAX.as_millisecond());
    assert_eq!(admin.get(&format!("{JOBS}/settle/backfills/0.{most}.{least}.{most}.{least}")).await.status, 200);

    lab.cli("disable settle").await;
    let plan = admin.post(&path, &with("also_succeeded")).await;
    assert_has(&plan.html, "name=\"although_disabled\"");
    assert_eq!(admin.confirm(&path, &plan, &with("also_succeeded")).await.status, 409);
    let ticks = [range[0], range[1], ("also_succeeded", "yes"), ("although_disabled", "yes")];
    assert_eq!(admin.confirm(&path, &plan, &ticks).await.status, 303);
}

#[tokio::test]
async fn calendars_are_uploaded_edited_shown_exported_and_deleted() {
    const UPLOAD: &str = "/ns/default/upload";
    const NEW: &str = "/ns/default/new";
    let lab = Lab::new(&[], &[]).await;
    let admin = Visitor::with_token(&lab, &lab.token()).await;
    let upload = async |text: &str| admin.upload(Some(("jobs.yaml", text.as_bytes())), &[]).await;
    let diff = upload(
        "calendars: {rare: {weekdays: none, also: [2080-03-01, 2080-03-05], except: [2080-04-01]}, spare: {}}\n\
        jobs: {top: {schedule: '30 2 * * *', timezone: Asia/Shanghai, calendar: rare, command: 'true'}}",
    )
    .await;
    assert_has(&diff.text(), "rareCalendar");
    assert_eq!(admin.confirm(UPLOAD, &diff, &[]).await.status, 303);

    let form = [("name", "below"), ("command", "true"), ("after", "top"), ("alerts.done_by", "06:00")];
    let review = admin.post(NEW, &form).await;
    assert_has(&review.text(), "Next: 2080-03-01 02:30:00 +08:00 · 2080-03-05 02:30:00 +08:00");
    assert_eq!(admin.confirm(NEW, &review, &[("step", "save")]).await.status, 303);
    let page = admin.get(&format!("{JOBS}/below")).await.text();
    for part in ["2080-03-05 02:30:00 +08:00", "Calendar rare, of top", "Left out next: 2080-04-01", "done by 06:00"] {
        assert_has(&page, part);
    }
    let mistyped = admin.post(NEW, &[("name", "other"), ("command", "true"), ("calendar", "rar")]).await;
    assert_has(&mistyped.text(), "did you mean rare");

    let diff = upload("calendars: {rare: {weekdays: none, also: [2080-03-01]}}").await;
    assert_has(&diff.text(), "topThrough its calendarcalendar.also");
    assert_eq!(admin.confirm(UPLOAD, &diff, &[]).await.status, 303);
    let edit = format!("{JOBS}/top/edit");
    let yaml = "calendars: {rare: {weekdays: none, also: [2080-06-01]}}\n\
        jobs: {top: {schedule: '30 2 * * *', calendar: rare, command: 'true'}}";
    let source = admin.get(&format!("{edit}?mode=yaml")).await;
    assert_has(
        &admin.confirm(&edit, &source, &[("yaml", yaml), ("step", "form")]).await.text(),
        "no place for calendars",
    );
    let review = admin.confirm(&edit, &source, &[("yaml", yaml)]).await;
    assert_has(&review.text(), "Next: 2080-06-01 02:30:00 UTC");
    assert_eq!(admin.confirm(&edit, &review, &[("step", "save")]).await.status, 303);

    let pages = ["/definition", "/revisions", "/rollback?revision=1", "/edit", "/edit?mode=yaml"];
    for path in pages.map(|page| format!("{JOBS}/top{page}")).into_iter().chain([format!("{NEW}?copy=top")]) {
        let page = admin.get(&path).await;
        assert!(page.html.contains("top") && !page.html.contains("calendar_days") && page.status == 200, "{path}");
    }
    let download = admin.get("/ns/default/download?job=top").await.html;
    assert!(download.contains("2080-06-01") && !download.contains("spare") && !download.contains("calendar_days"));
    assert_has(&upload(&admin.get("/ns/default/download").await.html).await.text(), "Nothing changes");

    assert_has(&admin.get("/ns/default/calendars").await.text(), "Added next2080-06-01Used bytop");
    assert_has(&admin.post("/ns/default/calendars/rare/delete", &[]).await.text(), "job top uses calendar rare");
    assert_eq!(admin.post("/ns/default/calendars/spare/delete", &[]).await.status, 303);
    assert_eq!(lab.list::<Vec<CalendarRow>>("calendar list").await.len(), 1);
    assert!(lab.list::<JobFile>("export").await.jobs.values().any(|job| job.alerts.done_by.is_some()));
}

#[tokio::test]
async fn an_overdue_job_is_counted_and_listed() {
    let lab = Lab::new(&[], &[]).await;
    let admin = Visitor::with_token(&lab, &lab.token()).await;
    let soon = |seconds: i64| daphnis_model::time::Zone::UTC.local(daphnis_clock::wall() + seconds * 1000);
    let (fire, deadline) = (soon(5).strftime("%-S %-M %-H").to_string(), soon(7).strftime("%H:%M:%S").to_string());
    lab.define(&format!("late: {{command: 'true', schedule: '{fire} * * ?', alerts: {{done_by: '{deadline}'}}}}"))
        .await;
    sees(&lab, &admin, "/ns/default", "Overdue1").await;
    assert_has(&admin.get(&format!("{JOBS}?state=overdue")).await.text(), "1 job");
    assert_has(&admin.get("/ns/default/alerts").await.text(), &format!("{deadline} UTC"));
}

#[tokio::test]
async fn an_absent_host_is_listed_until_it_is_drained_or_declared_dead() {
    const EXECUTORS: &str = "/ns/default/executors";
    let mut lab = Lab::new(&["a", "b", "c"], SHORT_SESSION).await;
    lab.define("backup: {command: 'true', shards: each_executor}").await;
    lab.placed(&[1, 1, 1]).await;
    let admin = Visitor::with_token(&lab, &lab.token()).await;
    assert!(!admin.get(EXECUTORS).await.text().contains("Absent hosts"));
    for host in ["b", "c"] {
        lab.kill_host(host).unwrap();
    }
    let page = sees(&lab, &admin, EXECUTORS, "bbackupDrainDeclare deadcbackupDrainDeclare dead").await;
    assert_has(&admin.get(&format!("{EXECUTORS}/b")).await.text(), "Absent hosts");
    for order in ["b/drain", "c/declare-dead"].map(|order| format!("{EXECUTORS}/{order}")) {
        assert!(page.links().contains(&order));
        assert_has(&admin.get(&order).await.text(), "will no longer have a shard for it: backup");
        assert_eq!(admin.post(&order, &[]).await.status, 303);
    }
    lab.until("no absent host", async || (!admin.get(EXECUTORS).await.text().contains("Absent hosts")).then_some(()))
        .await;
}
