//! History on SQLite and on PostgreSQL: its queries, its pages and its retention.

use daphnis_model::{
    api::{Backfill, RunRow},
    run::State::*,
    time::{WallTime, to_the_second},
};
use serde_json::Value;

use crate::lab::{Database, Lab, assert_has, on_both_databases};

on_both_databases!(
    history_answers_for_every_kind_of_run,
    pages_hold_each_row_once,
    old_runs_are_forgotten_but_not_running_ones_or_a_jobs_last,
    storage_levels_off_at_its_limit,
);

async fn history_answers_for_every_kind_of_run(database: Database) {
    let mut lab = Lab::on(database, &[]).await;
    lab.start(&[], &[]).await;
    // The fire that is caught up may still run when the next is due.
    let ticks = |more| format!("ticks: {{schedule: '@every 1s', overlap: queue, shards: 2, command: note ran{more}}}");
    lab.define(&ticks("")).await;
    let since = daphnis_sandbox::now();
    lab.until("a stretch of fires to pass", async || (daphnis_sandbox::now() > since + 11_000).then_some(())).await;
    lab.start_executor("a", &[]).await.unwrap();
    lab.runs_in("ticks", Succeeded, 2).await;
    lab.cli("disable ticks").await;
    let stretch = lab.runs("ticks").await.remove(0);
    assert!(stretch.state == Missed && stretch.fires > 8, "{stretch:?}");
    assert_has(
        &lab.cli(&format!("why ticks --at {}", to_the_second(stretch.run.at + 3000))).await,
        "ended as `missed`",
    );
    let range = format!(
        "--from {} --to {}",
        to_the_second(stretch.run.at),
        to_the_second(WallTime::from(stretch.through.unwrap()) + 2000)
    );
    let plan: Backfill = lab.list(&format!("backfill ticks {range} --dry-run")).await;
    assert_eq!((plan.already_succeeded, plan.stretches[0].fires), (2, stretch.fires));
    lab.define(&ticks(", timeout: 1h")).await;
    assert_has(&lab.cli("revisions ticks").await, "+ timeout");

    // Neither a NUL in a message nor bytes that are no text may hold up the journal.
    lab.write("result", r#"{"errorGroup": 500, "returnMsg": "bad\u0000byte"}"#);
    lab.define(r#"结算: {shards: 2, convention: saturn, command: 'printf "\377\0out"; test -e mended || cp result "$VIP_SATURN_OUTPUT_PATH"'}"#).await;
    let failed = lab.complete("结算").await.summary;
    assert!(failed.state == Failed && failed.cause.as_ref().unwrap().contains("byte"), "{failed:?}");
    assert!(lab.client(&["logs", "结算", "--shard", "0"]).output().unwrap().stdout.starts_with(b"\xff\0out"));
    lab.release("mended");
    lab.cli(&format!("rerun 结算 {} --wait", failed.run)).await;
    assert_eq!(lab.attempt_states("结算").await, [Failed, Succeeded, Failed, Succeeded]);
    assert_eq!(lab.cli("attempts --state failed --older-than 1ms").await.lines().count(), 3);
    assert!(!lab.log("server").contains("WARN"), "{}", lab.log("server"));
}

async fn pages_hold_each_row_once(database: Database) {
    let mut lab = Lab::on(database, &[]).await;
    lab.start(&["a"], &[]).await;
    lab.define(
        &(0..7)
            .map(|job| format!("j{job}: {{shards: 3, command: 'false', after: [first]}}\n "))
            .chain(["first: {command: 'true'}".into()])
            .collect::<String>(),
    )
    .await;
    lab.trigger("first").await;
    lab.until("all to fail", async || {
        let alerts = lab.list::<Vec<Value>>("alerts").await;
        (alerts.len() == 7 && alerts.iter().all(|alert| alert["count"] == 3)).then_some(())
    })
    .await;
    for (list, rows) in [
        ("namespaces/default/jobs", 8),
        ("namespaces/default/runs", 8),
        ("namespaces/default/attempts", 22),
        ("namespaces/default/alerts", 7),
        ("audit", 10),
    ] {
        let whole = lab.call(&format!("GET /api/v1/{list}"), Value::Null).await;
        assert!(
            whole.body.as_array().unwrap().len() == rows && !whole.headers.contains_key("link"),
            "{list}: {whole:?}"
        );
        let (mut next, mut paged) = (Some(format!("/api/v1/{list}?limit=3")), Vec::new());
        while let Some(path) = next {
            let page = lab.call(&format!("GET {path}"), Value::Null).await;
            next = page.headers.get("link").map(|link| link.to_str().unwrap()[1..].split('>').next().unwrap().into());
            assert!((1..=3).contains(&page.body.as_array().unwrap().len()), "{page:?}");
            paged.extend(page.body.as_array().unwrap().clone());
        }
        assert_eq!(Value::from(paged), whole.body);
        assert_eq!(lab.call(&format!("GET /api/v1/{list}?cursor=W10"), Value::Null).await.status, 400);
    }
}

async fn old_runs_are_forgotten_but_not_running_ones_or_a_jobs_last(database: Database) {
    let mut lab = Lab::on(database, &["--retention", "3s"]).await;
    lab.start(&["a"], &[]).await;
    lab.define(
        "done: {schedule: '@every 1s', command: note ran; echo hello}\n busy: {command: echo begun; work never}",
    )
    .await;
    let busy = lab.trigger("busy").await;
    let first = lab.noted("done", "ran", 2).await[0].run;
    lab.trigger("busy").await;
    lab.cli("disable done").await;
    let is_trimmed = |runs: &Vec<RunRow>| runs.len() == 1 && runs[0].run != first && runs[0].state == Succeeded;
    lab.until("runs to be forgotten", async || Some(lab.runs("done").await).filter(is_trimmed)).await;
    assert_has(&lab.refused(&format!("logs done --run {first}")).await, "no such attempt");
    assert_eq!(lab.cli("logs done").await, "hello\n");
    assert_eq!(lab.cli(&format!("logs busy --run {busy}")).await, "begun\n");

    // It succeeded, though history no longer knows that.
    let time = to_the_second(first.at);
    assert_has(
        &lab.refused(&format!("backfill done --from {time} --to {time} --dry-run")).await,
        "no longer in history",
    );
    lab.cli("delete done --wait").await;
    lab.until("the last to go too", async || (lab.run(&["runs", "done"]).await.unwrap().code == Some(1)).then_some(()))
        .await;
}

async fn storage_levels_off_at_its_limit(database: Database) {
    let mut lab = Lab::on(database, &["--retention-size", "8MiB", "--retention", "1h"]).await;
    lab.start(&["a"], &[]).await;
    lab.define("loud: {command: head -c 1000000 /dev/urandom}\n rare: {command: echo rare}").await;
    lab.cli("trigger rare --wait").await;
    for _ in 0..20 {
        lab.cli("trigger loud --wait").await;
    }
    let newest = lab.runs("loud").await.pop().unwrap().run;
    assert_eq!(lab.client(&["logs", "loud"]).output().unwrap().stdout.len(), 1_000_000);
    lab.kill_server();
    lab.start_server().await.unwrap();
    let runs =
        lab.until("the oldest to go", async || Some(lab.runs("loud").await).filter(|runs| runs.len() <= 8)).await;
    assert!(runs.len() >= 2 && runs.last().unwrap().run == newest, "{runs:?}");
    assert_eq!(lab.cli("logs rare").await, "rare\n");
}

#[tokio::test]
async fn a_database_of_a_later_release_or_with_a_wrong_password_is_refused() {
    let mut lab = Lab::on(Database::Postgres, &[]).await;
    lab.start(&[], &[]).await;
    lab.kill_server();
    lab.postgres.as_ref().unwrap().ask("INSERT INTO migrations VALUES (99)").await;
    lab.launch_server(&[]).unwrap();
    lab.logged("server", "upgrade Daphnis").await;
    lab.server_flags[1] = lab.server_flags[1].replace("own-password", "wrong-password");
    lab.launch_server(&[]).unwrap();
    lab.logged("server", "password authentication failed").await;
    assert!(!lab.log("server").contains("wrong-password"));
}

#[tokio::test]
async fn a_long_audit_trail_pushes_out_no_runs() {
    let mut lab = Lab::on(Database::Sqlite, &["--retention-size", "1MiB", "--retention", "1h"]).await;
    lab.start(&["a"], &[]).await;
    lab.define("job: {command: 'true'}\n off: {command: 'true', enabled: false}\n mark: {command: head -c 1000000 /dev/urandom}").await;
    for _ in 0..2 {
        lab.cli("trigger mark --wait").await;
    }
    let trigger =
        || lab.call("POST /api/v1/namespaces/default/jobs/off/trigger", serde_json::json!({"param": "x".repeat(1000)}));
    for _ in 0..250 {
        tokio::join!(trigger(), trigger(), trigger(), trigger());
    }
    lab.cli("delete mark --wait").await;
    for _ in 0..3 {
        lab.cli("trigger job --wait").await;
    }
    lab.kill_server();
    lab.start_server().await.unwrap();
    lab.until("the old logs to go", async || (lab.run(&["runs", "mark"]).await.unwrap().code == Some(1)).then_some(()))
        .await;
    let until = daphnis_sandbox::now() + 3000;
    while daphnis_sandbox::now() < until {
        assert_eq!(lab.runs("job").await.len(), 3);
    }
}
