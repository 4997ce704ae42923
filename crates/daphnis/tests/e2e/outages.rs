//! Long outages of the server and of its database, full disks, and the loss of all that ZooKeeper held.

use std::collections::BTreeSet;

use daphnis_model::{
    api::{AlertRow, Backfill},
    run::State::*,
    time::to_the_second,
};
use daphnis_sandbox::process::Signal;
use serde_json::Value;

use crate::{
    faults::count_nodes,
    lab::{Database, Lab, SHORT_SESSION, assert_every_second_once, assert_has, on_both_databases},
};

on_both_databases!(jobs_are_restored_after_zookeeper_lost_its_data_and_nothing_fires_twice);

const TICKS: &str = "ticks: {schedule: '@every 1s', shards: 8, overlap: queue, catch_up: all, command: note ran}";

/// Runs with no server until the journal is full, and for some fires more.
async fn overflow(flags: &[&str]) -> Lab {
    let mut lab = Lab::new(&["a"], &[&["--journal-limit", "16KiB"], flags].concat()).await;
    lab.define(&format!("{TICKS}\n long: {{command: work go}}")).await;
    lab.trigger("long").await;
    lab.noted("long", "start", 1).await;
    lab.kill_server();
    lab.logged("a", "the journal is full").await;
    lab
}

async fn await_fires(lab: &Lab, fires: usize) {
    lab.noted("ticks", "ran", lab.notes("ticks", "ran").len() + 8 * fires).await;
}

/// Brings the server back, and returns the gap's alert once history has a success for each fire that the jobs saw.
async fn recover(lab: &mut Lab) -> AlertRow {
    lab.start_server().await.unwrap();
    lab.logged("a", "are handed in").await;
    lab.cli("disable ticks").await;
    lab.until("every fire to be in history", async || {
        let (runs, notes) = (lab.runs("ticks").await, lab.notes("ticks", "ran"));
        let fires: BTreeSet<_> = notes.iter().map(|note| note.run).collect();
        let is_whole = runs.iter().all(|run| run.shards == [(Succeeded, 8)].into()) && notes.len() == 8 * fires.len();
        is_whole.then_some(fires)
    })
    .await;
    let notes = lab.notes("ticks", "ran");
    assert_every_second_once(&notes, 8);
    for note in notes.iter().filter(|note| note.shard == 0) {
        assert_eq!(lab.detail("ticks", note.run).await.summary.shards, [(Succeeded, 8)].into(), "{}", note.run);
    }
    let is_over = |row: &AlertRow| row.event.as_str() == "history_gap" && row.resolved_at.is_some();
    lab.until("the gap to close", async || lab.list::<Vec<AlertRow>>("alerts a").await.into_iter().find(is_over)).await
}

#[tokio::test]
async fn a_full_journal_stops_growing_and_what_waited_on_disk_arrives_whole_also_after_a_restart() {
    let mut lab = overflow(&[]).await;
    await_fires(&lab, 2).await;
    let nodes = count_nodes(&lab, "journal").await;
    await_fires(&lab, 3).await;
    assert_eq!(count_nodes(&lab, "journal").await, nodes);
    lab.release("go");
    lab.supervisor("a").unwrap().signal(Signal::SIGTERM);
    lab.await_exit("a").await.unwrap();
    lab.relaunch("a").await.unwrap();
    await_fires(&lab, 2).await;
    let gap = recover(&mut lab).await;
    assert_eq!(gap.count, 1, "{gap:?}");
    assert_eq!(lab.attempts("ticks").await.len(), lab.notes("ticks", "ran").len());
    assert_eq!(lab.runs("long").await[0].state, Succeeded);
}

async fn assert_ranges_are_stated(mut lab: Lab) {
    await_fires(&lab, 5).await;
    lab.release("go");
    let time = to_the_second(lab.notes("ticks", "ran").last().unwrap().run.at - 1000);
    assert_has(&recover(&mut lab).await.detail, "outcomes kept without attempts");
    assert!(lab.runs("ticks").await.iter().any(|run| run.fires > 1));
    assert!(lab.attempts("ticks").await.iter().all(|attempt| attempt.state == Succeeded));
    lab.runs_in("long", Succeeded, 1).await;
    assert_has(&lab.cli(&format!("why ticks --at {time}")).await, "history has a gap on a");
    assert_has(
        &lab.refused(&format!("backfill ticks --from {time} --to {time} --dry-run")).await,
        "may have succeeded",
    );
}

#[tokio::test]
async fn past_the_backlogs_limit_outcomes_become_ranges_and_the_gap_is_stated() {
    assert_ranges_are_stated(overflow(&["--backlog-limit", "4KiB"]).await).await;
}

#[tokio::test]
async fn an_executor_whose_disk_is_full_runs_on_and_the_gap_is_stated() {
    let mut lab = Lab::new(&["a"], &["--journal-limit", "16KiB"]).await;
    let folder = std::fs::read_dir(lab.folder().join("a/executors")).unwrap().next().unwrap().unwrap().path();
    std::os::unix::fs::symlink("/dev/full", folder.join("backlog/1")).unwrap();
    lab.define(&format!("{TICKS}\n long: {{command: work go}}")).await;
    lab.trigger("long").await;
    lab.kill_server();
    lab.logged("a", "No space left on device").await;
    std::fs::remove_file(folder.join("backlog/1")).unwrap();
    assert_ranges_are_stated(lab).await;
}

#[tokio::test]
async fn with_the_database_down_jobs_run_and_can_be_stopped_and_history_catches_up() {
    let mut lab = Lab::on(Database::Postgres, &[]).await;
    lab.start(&["a"], &[]).await;
    lab.define("long: {command: work never}\n brief: {command: echo in the dark; note ran}").await;
    let (operator, run) = (lab.new_token("on-call --role operator").await, lab.trigger("long").await);
    lab.noted("long", "start", 1).await;
    lab.postgres.as_mut().unwrap().stop();
    for line in ["trigger brief", "force-stop long --wait", "jobs", "executors"] {
        let output = lab.run_as(&operator, line).await;
        assert_eq!(output.code, Some(0), "{line}: {output:?}");
    }
    lab.noted("brief", "ran", 1).await;
    assert_has(&lab.run_as(&operator, "runs").await.stderr, "cannot read history");
    let is = async |status| (lab.call("GET /readyz", Value::Null).await.status == status).then_some(());
    lab.until("the server to say that it is not ready", async || is(503).await).await;
    assert_has(lab.call("GET /metrics", Value::Null).await.body.as_str().unwrap(), "daphnis_ready 0");

    lab.postgres.as_mut().unwrap().launch().await;
    lab.until("it to be ready", async || (lab.call("GET /readyz", Value::Null).await.status == 200).then_some(()))
        .await;
    assert_eq!(lab.outcome("long", run).await.summary.state, Stopped);
    assert_eq!(lab.cli("logs brief").await, "in the dark\n");
    assert_has(&lab.cli("audit --actor on-call --action force-stop").await, "done");
}

async fn jobs_are_restored_after_zookeeper_lost_its_data_and_nothing_fires_twice(database: Database) {
    let mut lab = Lab::on(database, &[]).await;
    lab.start(&["a"], SHORT_SESSION).await;
    let jobs = "ticks: {schedule: '@every 1s', overlap: queue, catch_up: all, command: note ran $DAPHNIS_FENCE}
 long: {command: work go}\n next: {after: [long], command: note ran}\n off: {command: 'true', enabled: false}\n gone: {command: 'true'}";
    lab.define(&jobs.replace("work go", "work")).await;
    lab.define(jobs).await;
    lab.cli("delete gone --wait").await;
    let (export, long) = (lab.cli("export").await, lab.trigger("long").await);
    lab.noted("long", "start", 1).await;
    lab.runs_in("ticks", Succeeded, 2).await;

    lab.zookeeper.wipe(0).unwrap();
    lab.zookeeper.launch(0).unwrap();
    lab.until("an empty namespace", async || {
        lab.run(&["jobs", "--json"]).await.ok().filter(|output| output.stdout == "[]\n")
    })
    .await;
    let before = lab.notes("ticks", "ran");
    assert_eq!(lab.cli("restore --dry-run").await.lines().count(), 4);
    lab.until("the restore", async || lab.run(&["restore"]).await.ok().filter(|output| output.code == Some(0))).await;
    assert_eq!((lab.cli("export").await, lab.cli("restore").await), (export, String::new()));
    assert_eq!(lab.outcome("long", long).await.summary.state, Lost);
    assert_has(&lab.cli("revisions long").await, "2 (current)");

    let notes = lab.noted("ticks", "ran", before.len() + 2).await;
    assert!(
        notes.is_sorted_by(|a, b| a.run < b.run && a.remark.parse::<u64>().unwrap() < b.remark.parse().unwrap()),
        "{notes:?}"
    );
    let (from, to) = (before.last().unwrap().run.at + 1000, notes[before.len()].run.at);
    let backfill = format!("backfill ticks --from {} --to {}", to_the_second(from), to_the_second(to));
    let refusal = async || Some(lab.refused(&backfill).await).filter(|said| !said.contains("running or waiting"));
    assert_has(&lab.until("the backfill's answer", refusal).await, "history has a gap on ZooKeeper");
    let range = format!("--from {} --to {}", to_the_second(from), to_the_second(to - 1000));
    let plan: Backfill = lab.list(&format!("backfill ticks {range} --force")).await;
    let notes = lab.noted("ticks", "ran", notes.len() + plan.stretches[0].fires as usize + 3).await;
    assert_eq!(notes.iter().map(|note| note.run.at).collect::<BTreeSet<_>>().len(), notes.len());
    lab.release("go");
    lab.cli(&format!("rerun long {long} --wait")).await;
    lab.noted("next", "ran", 1).await;
}

const PAST: &str = "backfill job --from 2026-01-01T00:00:00Z --to 2026-01-01T00:00:39Z";
const IDLE: &str = "job: {schedule: '* * 0 1 1 ? 2026', command: work go}";

#[tokio::test]
async fn a_backfill_is_accepted_once_by_two_servers_and_not_again_for_a_job_made_anew() {
    let mut lab = Lab::on(Database::Postgres, &[]).await;
    lab.start(&["a"], &[]).await;
    let (_second, url) = lab.second_server().await;
    lab.define(IDLE).await;
    let (token, other) = (lab.token(), format!("{PAST} --server {url}"));
    let (one, two) = tokio::join!(lab.run_as(&token, PAST), lab.run_as(&token, &other));
    assert_eq!([one.code, two.code].iter().filter(|code| **code == Some(0)).count(), 1, "{one:?} {two:?}");
    lab.release("go");
    lab.runs_in("job", Succeeded, 40).await;
    lab.cli("delete job --wait").await;
    lab.define(IDLE).await;
    assert_eq!(lab.list::<Backfill>(PAST).await.already_succeeded, 40);

    // A server with a new database knows nothing of them.
    drop(_second);
    lab.supervisor("a").unwrap().signal(Signal::SIGTERM);
    lab.kill_server();
    lab.server_flags.clear();
    lab.start_server().await.unwrap();
    assert_has(&lab.refused(PAST).await, "older than its history");
    assert_eq!(lab.notes("job", "start").len(), 40);
}

#[tokio::test]
async fn a_backfill_that_ran_during_a_gap_is_not_run_again() {
    let mut lab = Lab::new(&["a"], &["--journal-limit", "4KiB", "--backlog-limit", "1KiB"]).await;
    lab.define(&format!("{IDLE}\n {TICKS}")).await;
    lab.cli(PAST).await;
    lab.noted("job", "start", 1).await;
    lab.kill_server();
    lab.logged("a", "the journal is full").await;
    await_fires(&lab, 2).await;
    lab.release("go");
    lab.noted("job", "start", 40).await;
    lab.start_server().await.unwrap();
    lab.cli("disable ticks").await;
    lab.logged("a", "are handed in").await;
    let refusal = async || Some(lab.refused(PAST).await).filter(|said| !said.contains("running or waiting"));
    assert_has(&lab.until("the backfill's answer", refusal).await, "may have succeeded");
}
