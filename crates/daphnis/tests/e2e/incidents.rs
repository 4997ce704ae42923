//! A job's health, and the commands for an incident.

use daphnis_model::{
    alert::Closure,
    api::{AlertRow, JobRow, LogMatch, RunRow, SilenceRow},
    health::Health,
    run::{RunId, State::*},
};
use daphnis_testbed::receivers::Hook;

use crate::{
    alerts::heard,
    lab::{Database, Lab, assert_has, on_both_databases},
};

on_both_databases!(
    every_view_agrees_on_health_and_a_failure_stays_listed_until_it_is_dealt_with,
    a_pause_holds_every_start_until_it_is_resumed,
    a_silence_holds_messages_and_logs_can_be_searched,
);

async fn health(lab: &Lab, job: &str) -> (Health, u64) {
    let row = lab.list::<Vec<JobRow>>("jobs").await.into_iter().find(|row| &*row.name == job).unwrap();
    let is_failed = lab.cli(&format!("why {job}")).await.contains("Its health is `failed`");
    assert_eq!(is_failed, row.health == Some(Health::Failed));
    (row.health.unwrap(), row.unrepaired.unwrap())
}

async fn newest_alert(lab: &Lab, what: &str, is_wanted: impl Fn(&AlertRow) -> bool) {
    lab.until(what, async || {
        lab.list::<Vec<AlertRow>>("alerts pay").await.first().filter(|row| is_wanted(row)).map(drop)
    })
    .await;
}

async fn every_view_agrees_on_health_and_a_failure_stays_listed_until_it_is_dealt_with(database: Database) {
    let (mut lab, hook) = (Lab::on(database, &[]).await, Hook::start().await);
    lab.start(&["a"], &[]).await;
    let job = "pay: {shards: 2, command: test -e mended, alerts: {notify: [ops]}}";
    lab.apply(&format!("channels: {{ops: {{webhook: '{}'}}}}\njobs: {{{job}}}", hook.url)).await.unwrap();
    let mut failed: Vec<RunId> = Vec::new();
    for day in 1..=4 {
        failed.push(
            lab.outcome("pay", lab.trigger(&format!("pay --at 2020-01-0{day}T00:00:00Z")).await).await.summary.run,
        );
    }
    heard(&lab, &hook, &["pay failed firing"]).await;
    lab.release("mended");
    lab.cli(&format!("rerun pay {} --wait", failed[0])).await;
    assert_eq!(health(&lab, "pay").await, (Health::Failed, 3));
    assert_eq!(lab.runs("pay").await.iter().map(|row| row.run).collect::<Vec<_>>(), failed);
    assert_eq!(lab.attempts("pay").await.len(), 10);

    lab.cli("disable pay").await;
    newest_alert(&lab, "the alert to be closed", |row| row.closed_because == Some(Closure::Disabled)).await;
    lab.cli("enable pay").await;
    assert_eq!(health(&lab, "pay").await, (Health::Failed, 3));
    newest_alert(&lab, "the alert to open again", |row| row.resolved_at.is_none()).await;
    lab.until("it to be sent again", async || (hook.news().len() == 2).then_some(())).await;

    // Another run for the same time repairs a run too.
    lab.cli("trigger pay --at 2020-01-02T00:00:00Z --wait").await;
    assert_eq!(health(&lab, "pay").await, (Health::Failed, 2));
    lab.cli("trigger pay --wait").await;
    assert_eq!(health(&lab, "pay").await, (Health::Healthy, 2));
    heard(&lab, &hook, &["pay failed resolved"]).await;
    assert_has(
        hook.posts().pop().unwrap().body["text"].as_str().unwrap(),
        &format!("2 unrepaired runs: {}, {}", failed[3], failed[2]),
    );
    assert_eq!(lab.list::<Vec<RunRow>>("runs --state failed --since 1h").await.len(), 3);

    assert_has(&lab.refused(&format!("acknowledge pay {}", failed[0])).await, "not an unrepaired run");
    lab.cli(&format!("acknowledge pay {}", failed[2])).await;
    assert_eq!(
        lab.list::<Vec<RunRow>>("runs --unrepaired").await.iter().map(|row| row.run).collect::<Vec<_>>(),
        [failed[3]]
    );
    assert_has(&lab.cli("jobs").await, "healthy, 1 unrepaired  succeeded");

    std::fs::remove_file(lab.folder().join("mended")).unwrap();
    let single = lab.outcome("pay", lab.trigger("pay --shard 1").await).await.summary.run;
    assert_eq!(health(&lab, "pay").await, (Health::Failed, 2));
    lab.release("mended");
    lab.cli(&format!("rerun pay {single} --wait")).await;
    assert_eq!(health(&lab, "pay").await, (Health::Healthy, 1));

    // Of two runs with one time, the later one decides. A run for an earlier time changes nothing.
    lab.define("tie: {command: test -e untied}").await;
    let mut tied = Vec::new();
    for param in ["A", "B"] {
        tied.push(lab.trigger(&format!("tie --at 2020-02-02T00:00:00Z --param {param}")).await);
        lab.outcome("tie", tied[tied.len() - 1]).await;
    }
    lab.release("untied");
    lab.cli(&format!("rerun tie {} --wait", tied[0])).await;
    lab.cli("trigger tie --at 2020-01-01T00:00:00Z --wait").await;
    assert_eq!(health(&lab, "tie").await, (Health::Failed, 1));
    assert_has(&lab.cli("jobs").await, &format!("failed {}", tied[1]));
}

async fn a_pause_holds_every_start_until_it_is_resumed(database: Database) {
    let mut lab = Lab::on(database, &[]).await;
    lab.start(&["a"], &[]).await;
    let jobs = |labels| {
        format!(
            "{{first: {{command: work go, labels: {labels}}}, second: {{after: [first], command: note ran, labels: {labels}}},
            ticks: {{schedule: '@every 1s', catch_up: all, command: note ran, labels: {labels}}},
            prompt: {{schedule: '@every 1s', max_lateness: 1s, catch_up: all, command: note ran, labels: {labels}}},
            other: {{schedule: '@every 1s', command: note ran}}}}"
        )
    };
    lab.define(&jobs("{groups: 'billing,core'}")).await;
    let run = lab.trigger("first").await;
    lab.noted("first", "start", 1).await;
    assert_has(&lab.refused("pause --reason typo --selector groups=biling").await, "no job has the labels");
    assert_has(&lab.cli("pause --reason migration --selector groups=billing").await, "4 jobs");
    let paused_at = daphnis_clock::wall();

    // The edit takes the labels away, and still does not end the pause.
    lab.define(&jobs("{}")).await;
    assert_has(&lab.cli("why first").await, &format!("force-stop first --run {run}"));
    lab.release("go");
    assert_eq!(lab.outcome("first", run).await.summary.state, Succeeded);
    let later = lab.until("three more seconds of fires", async || {
        lab.notes("other", "ran").into_iter().map(|note| note.run.at).find(|at| *at > paused_at + 4000)
    });
    let fire = daphnis_model::time::to_the_second(later.await - 3000);
    assert!(
        lab.notes("second", "ran").is_empty() && lab.notes("ticks", "ran").iter().all(|note| note.run.at <= paused_at)
    );
    let why = lab.cli(&format!("why ticks --at {fire}")).await;
    ["is still waiting", "migration"].into_iter().for_each(|part| assert_has(&why, part));
    assert_has(&lab.refused("resume").await, "no such pause");

    let resumed = lab.run_as(&lab.token(), "resume --selector groups=billing").await;
    assert_has(&resumed.stderr, "need a backfill to run them: prompt\n");
    lab.noted("second", "ran", 1).await;
    lab.until("the fire to run late", async || {
        lab.cli(&format!("why ticks --at {fire}")).await.contains("late, because").then_some(())
    })
    .await;
    let audit = lab.cli("audit").await;
    ["reason migration", "resume"].into_iter().for_each(|part| assert_has(&audit, part));
}

async fn a_silence_holds_messages_and_logs_can_be_searched(database: Database) {
    let (mut lab, hook) = (Lab::on(database, &[]).await, Hook::start().await);
    lab.start(&["a"], &[]).await;
    let file = format!(
        "channels: {{ops: {{webhook: '{}', events: [failed]}}}}
jobs:
  muted: {{command: 'echo order 41 ok; echo Order 42 FAILED; exit 1', labels: {{team: a}}}}
  loud: {{command: 'echo order 42 skipped; exit 1'}}
  stuck: {{command: work never, labels: {{team: a}}}}",
        hook.url
    );
    lab.apply(&file).await.unwrap();
    let silence: SilenceRow = lab.list("silence --selector team=a --for 2h").await;
    let run = lab.complete("muted").await.summary.run;
    assert!(lab.alerted("failed", "muted").await.silenced);
    lab.complete("loud").await;
    heard(&lab, &hook, &["loud failed firing"]).await;
    assert_eq!(hook.news().len(), 1);
    assert_has(&lab.cli("silence --list").await, "team=a");
    lab.cli(&format!("silence --end {}", silence.id)).await;
    heard(&lab, &hook, &["muted failed firing"]).await;

    let search = async |flags: &[&str]| -> Vec<String> {
        let text = lab.ok(&[&["logs", "--grep", "order 42", "--json"], flags].concat()).await.unwrap();
        text.lines().map(|line| serde_json::from_str::<LogMatch>(line).unwrap().line).collect()
    };
    lab.until("both logs", async || (search(&["-i", "--since", "7d"]).await.len() == 2).then_some(())).await;
    assert_eq!(search(&[]).await, ["order 42 skipped"]);
    assert_eq!(lab.cli("logs muted --grep 42").await, format!("muted {run} 0: Order 42 FAILED\n"));
    assert_has(&lab.cli("audit --action search-logs").await, "muted");

    let stuck = lab.trigger("stuck").await;
    lab.noted("stuck", "start", 1).await;
    assert_has(&lab.cli("force-stop --selector team=a --wait").await, "stuck: stopped 1 shard");
    assert_eq!(lab.outcome("stuck", stuck).await.summary.state, Stopped);
    assert_eq!(lab.cli("disable --selector team=a").await, "muted is disabled\nstuck is disabled\n");
    assert_eq!(lab.list::<Vec<JobRow>>("jobs --selector team=a").await.len(), 2);
}

#[tokio::test]
async fn why_names_the_run_in_the_way_and_what_a_fire_waits_for() {
    let lab = Lab::new(&["a"], &[]).await;
    let jobs = "{busy: {schedule: '@every 1s', command: work go},
        nowhere: {schedule: '@every 1s', overlap: queue, command: 'true', placement: {require: {zone: b}}}}";
    lab.define(jobs).await;
    let first = lab.noted("busy", "start", 1).await[0].run;
    let skipped = daphnis_model::time::to_the_second(lab.runs_in("busy", Skipped, 2).await[1].run.at);
    assert_has(&lab.cli(&format!("why busy --at {skipped}")).await, &format!("Run {first} was in the way"));
    let why = lab.cli(&format!("why nowhere --at {skipped}")).await;
    assert!(why.contains("is still waiting") && why.contains("lacks zone=b") && !why.contains("no record"), "{why}");
    let edit = format!("jobs: {}", jobs.replace("work go", "'true'"));
    lab.write("edit.yaml", &edit);
    assert_has(
        &lab.run(&["apply", "-f", "edit.yaml"]).await.unwrap().stderr,
        &format!("force-stop busy --run {first}"),
    );
}
