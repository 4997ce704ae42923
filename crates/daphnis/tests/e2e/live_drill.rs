//! Drills on a fleet with real jobs, and reports from history.

use std::collections::BTreeSet;

use daphnis_model::{
    api::{AlertRow, Drill, DrillState, FireOutcome, Report, StepState},
    run::State::{Missed, Succeeded},
};
use daphnis_sandbox::process::Process;
use daphnis_testbed::receivers::Hook;
use serde_json::Value;

use crate::{
    lab::{Database, Lab, assert_has, on_both_databases},
    visitor::Visitor,
};

on_both_databases!(a_report_accounts_for_every_fire_and_failover);

const WILLING: &[&str] = &["--session-timeout", "5s", "--allow-drills"];
const JOBS: &str = "ticks: {schedule: '@every 1s', shards: 3, overlap: queue, catch_up: all, command: note ran}
 long: {shards: 6, max_failovers: 50, command: work go}";

fn start_drill(lab: &Lab, scenarios: &[&str]) -> Process {
    let mut command = lab.client(&[&["drill", "--live", "--yes"], scenarios].concat());
    Process::start(&mut command, &lab.folder().join("drill.log")).unwrap()
}

async fn drills(lab: &Lab) -> Vec<Drill> {
    serde_json::from_value(lab.call("GET /api/v1/namespaces/default/drills", Value::Null).await.body).unwrap()
}

#[tokio::test]
async fn every_fault_of_a_live_drill_is_real_and_harms_only_the_willing() {
    let (mut lab, hook) =
        (Lab::new(&["a", "b"], &[WILLING, &["--drain-timeout", "2s"]].concat()).await, Hook::start().await);
    lab.start_executor("spared", &[]).await.unwrap();
    lab.apply(&format!("channels: {{ops: {{webhook: '{}', events: [executor_lost]}}}}", hook.url)).await.unwrap();
    lab.define(&format!("{JOBS}\n once: {{failover: false, placement: {{require: {{name: a}}}}, command: work go}}"))
        .await;
    lab.until("all shards to be placed", async || {
        (lab.listed().await.ok()?.iter().map(|row| row.shards).sum::<u32>() == 10).then_some(())
    })
    .await;
    lab.trigger("long").await;
    lab.trigger("once").await;
    lab.noted("long", "start", 6).await;
    lab.runs_in("once", daphnis_model::run::State::Running, 1).await;

    let operator = lab.new_token("operator --role editor").await;
    assert_has(&lab.run_as(&operator, "drill --live --yes").await.stderr, "needs the role admin");
    assert_has(&lab.refused("drill --live --yes --executor spared").await, "--allow-drills");
    let asked = lab.run_as(&lab.token(), "drill --live").await.stderr;
    ["1. executor-crash of", "`once` is running there, and it does not fail over", "--yes"]
        .into_iter()
        .for_each(|part| assert_has(&asked, part));
    assert!(drills(&lab).await.is_empty());

    let spared = lab.executor_pid("spared");
    let line = "drill --live --yes --json --executor a --executor b leader-loss partition executor-crash host-loss freeze rolling-restart";
    let mut drill =
        Process::start(&mut lab.client(&line.split(' ').collect::<Vec<_>>()), &lab.folder().join("drill.log")).unwrap();
    for step in 1..=7 {
        lab.logged("drill", &format!("[{step}/7]")).await;
    }
    assert!(lab.until("the drill's end", async || drill.status()).await.success(), "{}", lab.log("drill"));
    let id = drills(&lab).await[0].id;
    let report: Report = lab.list(&format!("report --drill {id}")).await;
    let steps = report.drill.as_ref().map(|drill| &drill.steps).unwrap();
    assert!(steps.iter().all(|step| step.state == StepState::Passed), "{steps:?}");
    // A lost host tells nobody, so its shards wait for its session.
    assert!(steps[0].failovers >= 1 && steps[0].failover_ms > Some(2500), "{steps:?}");
    assert!(
        report.lost_executors.len() >= 4 && report.count_fires(|_| true) > 30 && report.overlaps.is_empty(),
        "{report:?}"
    );

    assert_eq!(lab.executor_pid("spared"), spared);
    for (executor, sign) in
        [("a", "killed for a drill"), ("a", "the lease has lapsed"), ("b", "SIGKILL"), ("b", "stopped renewing")]
    {
        assert_has(&lab.log(executor), sign);
    }
    let starts = lab.notes("long", "start");
    assert!(starts.len() > 6 && lab.ledger().most_at_once(|start| start.job == "long" && start.shard == 0) == 1);
    let fires: BTreeSet<_> = lab.notes("ticks", "ran").iter().map(|note| (note.run.at, note.shard)).collect();
    let counted = report.jobs[0].fires.iter().filter(|fires| fires.state == Some(Succeeded));
    assert!(
        counted
            .flat_map(|fires| [fires.first, fires.last])
            .all(|at| (0..3).all(|shard| fires.contains(&(at.into(), shard))))
    );

    let alerts: Vec<AlertRow> = lab.list("alerts").await;
    assert!(!alerts.is_empty() && alerts.iter().all(|alert| alert.drill), "{alerts:?}");
    assert_has(hook.posts()[0].body["title"].as_str().unwrap(), "[drill]");
    assert_has(&lab.cli("audit --action drill").await, "partition of a");
    let visitor = Visitor::with_token(&lab, &operator).await;
    assert_has(&visitor.get("/ns/default/drills").await.text(), "7 of 7 passed");
    let page = visitor.get(&format!("/ns/default/drills/{id}/report")).await;
    assert_eq!(page.html, std::fs::read_to_string(lab.folder().join("drill-report.html")).unwrap());
}

#[tokio::test]
async fn a_fault_ends_by_itself_when_the_drill_and_the_server_die() {
    let mut lab = Lab::new(&["a", "b"], WILLING).await;
    let mut drill = start_drill(&lab, &["--executor", "a", "host-loss", "executor-crash"]);
    lab.logged("a", "killed for a drill").await;
    drill.kill_tree();
    assert_has(&lab.refused("drill --live --yes").await, "another drill");
    lab.kill_server();
    lab.until("the executor to join again", async || {
        (lab.log("a").matches("joined namespace").count() == 2).then_some(())
    })
    .await;
    lab.start_server().await.unwrap();
    let id = drills(&lab).await[0].id;
    let ended = lab.call(&format!("POST /api/v1/namespaces/default/drills/{id}/end"), Value::Null).await.body;
    assert!(ended["state"] == "incomplete" && ended["steps"][1]["state"] == "planned", "{ended}");
}

#[tokio::test]
async fn a_planted_lost_fire_stops_a_drill_and_a_report_finds_it_and_a_planted_overlap() {
    let mut lab = Lab::on(Database::Postgres, &[]).await;
    lab.start(&["a", "b"], WILLING).await;
    lab.define(JOBS).await;
    let (postgres, run) = (lab.postgres.as_ref().unwrap(), lab.runs_in("ticks", Succeeded, 4).await[1].run);
    lab.cli("report --from 1h").await;
    let mut drill = start_drill(&lab, &["host-loss", "freeze"]);
    lab.logged("drill", "[1/2]").await;
    let fire = daphnis_clock::wall().0 / 1000 + 1;
    let lose = format!("CREATE FUNCTION lose() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER lose BEFORE INSERT ON shard_rows FOR EACH ROW WHEN (NEW.seconds = {fire} AND NEW.shard = 1) EXECUTE FUNCTION lose();
        DELETE FROM shard_rows WHERE seconds = {fire} AND shard = 1");
    postgres.ask(&lose).await;
    assert_eq!(lab.until("the drill's end", async || drill.status()).await.code(), Some(1));
    assert_has(&lab.log("drill"), "`ticks` has no outcome for 1 fire");
    let drill = drills(&lab).await.remove(0);
    assert_eq!((drill.state, drill.steps[1].state), (DrillState::Failed, StepState::Planned));

    postgres
        .ask(&format!("UPDATE shard_rows SET ended = ended + 9000 WHERE seconds = {} AND shard = 2", run.at.0 / 1000))
        .await;
    let output = lab.run_as(&lab.token(), "report --from 1h --json").await;
    let report: Report = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!((output.code, report.count_fires(|fires| fires.outcome == FireOutcome::NoRecord)), (Some(1), 1));
    let overlaps =
        Vec::from_iter(report.overlaps.iter().map(|overlap| (overlap.earlier.run, overlap.shard, overlap.is_certain)));
    assert_eq!(overlaps, [(run, 2, true)]);
    assert_has(&std::fs::read_to_string(lab.folder().join("report.html")).unwrap(), "History shows 2 broken promises");
}

async fn a_report_accounts_for_every_fire_and_failover(database: Database) {
    let mut lab = Lab::on(database, &[]).await;
    lab.start(&[], &[]).await;
    lab.define("'<b>ticks': {schedule: '@every 1s', shards: 2, command: 'true'}\n long: {shards: 2, command: work go}")
        .await;
    let defined = daphnis_clock::wall();
    lab.until("some fires to pass", async || (daphnis_clock::wall() > defined + 4000).then_some(())).await;
    let report: Report = lab.list("report --from 1h").await;
    assert!(report.count_fires(|fires| fires.outcome == FireOutcome::Unfinished) >= 4, "{report:?}");
    for name in ["a", "b"] {
        lab.start_executor(name, &["--session-timeout", "5s"]).await.unwrap();
    }
    lab.placed(&[2, 2]).await;
    lab.trigger("long").await;
    lab.runs_in("long", daphnis_model::run::State::Running, 1).await;
    let victim = lab.noted("long", "start", 2).await.remove(0).executor;
    lab.kill_host(&victim).unwrap();
    lab.alerted("executor_lost", &victim).await;
    let has_failover = |report: &Report| {
        report.failovers.iter().any(|one| &*one.job == "long" && *one.from == *victim && one.to.is_some())
    };
    let report = lab
        .until("the failover", async || Some(lab.list::<Report>("report --from 1h").await).filter(has_failover))
        .await;
    assert_eq!(
        Vec::from_iter(report.lost_executors.iter().map(|lost| (&*lost.executor, lost.back_at))),
        [(&*victim, None)]
    );
    assert!(report.count_fires(|fires| fires.state == Some(Missed)) >= 3 && report.overlaps.is_empty(), "{report:?}");
    assert!(
        report.count_fires(|_| true).abs_diff((daphnis_model::time::WallTime::from(report.to) - defined) as u64 / 1000)
            <= 1
    );
    assert!(!std::fs::read_to_string(lab.folder().join("report.html")).unwrap().contains("<b>ticks"));
    assert_has(&lab.refused("report --from 2099-01-01").await, "in the past");
}
