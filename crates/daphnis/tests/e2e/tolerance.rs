//! Outages of ZooKeeper: running work goes on, and finished work stays finished.

use daphnis_model::{api::DeclaredDead, run::State::*};
use daphnis_sandbox::{LinkState, now, process::Signal};

use crate::{
    lab::{Lab, SHORT_SESSION, assert_has},
    visitor::Visitor,
};

const ON_A: &str = "placement: {prefer: {name: a}}";

/// A job that tolerates an hour, at work on `a`. The leader is `b`.
async fn tolerant_job(flags: &[&str]) -> Lab {
    let lab = Lab::new(&["b", "a"], flags).await;
    lab.define(&format!("job: {{{ON_A}, outage_tolerance: 1h, command: work go}}")).await;
    lab.trigger("job").await;
    assert_eq!(lab.noted("job", "start", 1).await[0].executor, "a");
    lab
}

#[tokio::test]
async fn an_outage_ends_only_attempts_that_do_not_tolerate_it_and_spends_no_failover() {
    let mut lab = Lab::new(&["a", "b"], SHORT_SESSION).await;
    lab.define(
        "once: {failover: false, command: work go}
 everywhere: {shards: each_executor, command: work go}
 pinned: {placement: {require: {name: b}}, command: work go}
 patient: {outage_tolerance: 5m, param: go, handler: {worker: 'exec $WITNESS witness worker', name: work}}
 ordinary: {max_failovers: 0, command: work go}
 quick: {command: work soon}",
    )
    .await;
    let mut runs = Vec::new();
    for (job, shards) in [("once", 1), ("everywhere", 2), ("pinned", 1), ("patient", 1), ("ordinary", 1), ("quick", 1)]
    {
        runs.push((job, shards, lab.trigger(job).await));
        lab.noted(job, "start", shards).await;
    }
    lab.zookeeper.kill(0);
    lab.release("soon");
    for name in ["a", "b"] {
        lab.logged(name, "the lease has lapsed").await;
    }
    let past_the_session = now() + 5000;
    lab.until("work to go on", async || lab.notes("once", "alive").pop().filter(|note| note.at > past_the_session))
        .await;
    lab.zookeeper.launch(0).unwrap();
    lab.noted("ordinary", "start", 2).await;
    lab.release("go");
    for (job, shards, run) in runs {
        assert_eq!(lab.outcome(job, run).await.summary.state, Succeeded, "{job}");
        assert_eq!(lab.notes(job, "start").len(), shards + usize::from(job == "ordinary"), "{job}");
    }
}

#[tokio::test]
async fn an_executor_that_returns_with_a_new_session_keeps_its_attempt_and_can_be_stopped() {
    let lab = tolerant_job(SHORT_SESSION).await;
    lab.set_links("a", LinkState::Cut);
    let why =
        lab.explained("job", "executor a is out of reach, and may run it until its outage_tolerance ends, at").await;
    assert_has(&why, "daphnis declare-dead a");
    lab.set_links("a", LinkState::Open);
    lab.explained("job", "running run").await;
    assert_has(&lab.log("a"), "joining again");
    lab.cli("force-stop job --wait").await;
    assert_eq!(lab.attempt_states("job").await, [Stopped]);
    assert_eq!(crate::stopping::survivors(&lab, "job"), [0; 0]);
}

#[tokio::test]
async fn an_outcome_survives_the_session_and_a_crash_of_its_executor() {
    let lab = tolerant_job(SHORT_SESSION).await;
    lab.set_links("a", LinkState::Closed);
    lab.await_gone("a").await;
    lab.release("go");
    lab.until("the outcome to be on disk", async || recovery_file(&lab).1.contains("succeeded").then_some(())).await;
    lab.signal_executor("a", Signal::SIGKILL).unwrap();
    lab.logged("a", "starting another").await;
    lab.set_links("a", LinkState::Open);
    lab.runs_in("job", Succeeded, 1).await;
    assert_eq!((lab.attempt_states("job").await, lab.notes("job", "start").len()), (vec![Succeeded], 1));
}

/// Its path and its text.
fn recovery_file(lab: &Lab) -> (std::path::PathBuf, String) {
    let only = |folder: std::path::PathBuf| folder.read_dir().unwrap().next().unwrap().unwrap().path();
    let path = only(only(lab.folder().join("a/executors")).join("recovery"));
    let text = std::fs::read_to_string(&path).unwrap();
    (path, text)
}

#[tokio::test]
async fn a_crash_is_a_confirmed_death_so_nobody_waits() {
    let lab = tolerant_job(&["--session-timeout", "10m"]).await;
    lab.signal_executor("a", Signal::SIGKILL).unwrap();
    lab.noted("job", "start", 2).await;
}

#[tokio::test]
async fn an_executor_that_starts_after_a_reboot_confirms_its_predecessors_death() {
    let mut lab = tolerant_job(&["--session-timeout", "10m"]).await;
    lab.kill_host("a").unwrap();
    let (path, text) = recovery_file(&lab);
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    assert_has(&text, boot.trim());
    std::fs::write(path, text.replace(boot.trim(), "an earlier boot")).unwrap();
    lab.relaunch("a").await.unwrap();
    lab.noted("job", "start", 2).await;
}

#[tokio::test]
async fn an_admin_confirms_a_death_before_the_session_has_ended() {
    let mut lab = tolerant_job(&["--session-timeout", "10m"]).await;
    assert_has(&lab.refused("declare-dead a --yes").await, "`a` is alive");
    assert_has(&lab.refused("declare-dead nobody --yes").await, "no executor `nobody`");
    lab.kill_host("a").unwrap();
    let operator = lab.new_token("operator --role operator").await;
    assert_has(&lab.run_as(&operator, "declare-dead a --yes").await.stderr, "admin");
    let misplaced = "POST /api/v1/namespaces/default/executors/a/declare-dead?dry_run=true";
    assert_eq!(lab.call(misplaced, serde_json::Value::Null).await.status, 400);
    let unconfirmed = lab.run(&["declare-dead", "a"]).await.unwrap();
    assert_eq!(unconfirmed.code, Some(2));
    assert_has(&unconfirmed.stderr, "Job job has 1 shard that `a` may still be running");
    assert_eq!(lab.notes("job", "start").len(), 1);

    let dead: DeclaredDead = lab.list("declare-dead a --yes").await;
    assert!(dead.had_session && dead.released.values().eq([&1]), "{dead:?}");
    assert_eq!(lab.noted("job", "start", 2).await[1].executor, "b");
    assert_has(&lab.cli("declare-dead a --yes").await, "no shard was waiting");
    assert_has(&lab.cli("audit --action declare-dead").await, "released 1 shard");
}

#[tokio::test]
async fn a_stop_waits_for_a_host_that_is_out_of_reach_until_the_console_declares_it_dead() {
    let mut lab = tolerant_job(SHORT_SESSION).await;
    lab.kill_host("a").unwrap();
    lab.await_gone("a").await;
    let stop = lab.run(&["force-stop", "job"]).await.unwrap();
    assert_has(&stop.stdout, "stopping 1 shard");
    assert_has(&stop.stderr, "daphnis declare-dead a");

    let (admin, path) = (Visitor::with_token(&lab, &lab.token()).await, "/ns/default/executors/a/declare-dead");
    for page in ["jobs/job", "executors", "executors/a"] {
        assert_has(&admin.get(&format!("/ns/default/{page}")).await.html, path);
    }
    let dialog = admin.get(path).await;
    assert_has(&dialog.text(), "a shard can run twice at once");
    assert_eq!(admin.confirm(path, &dialog, &[]).await.status, 303);
    lab.runs_in("job", Stopped, 1).await;
    assert_eq!(lab.notes("job", "start").len(), 1);
}

#[tokio::test]
async fn an_executor_that_was_wrongly_declared_dead_ends_its_attempt_when_it_learns_of_it() {
    let lab = Lab::new(&["b", "a"], SHORT_SESSION).await;
    lab.define(&format!("job: {{{ON_A}, failover: false, command: work never}}")).await;
    lab.trigger("job").await;
    lab.noted("job", "start", 1).await;
    lab.set_links("a", LinkState::Cut);
    lab.cli("declare-dead a --yes").await;
    lab.runs_in("job", Lost, 1).await;
    lab.set_links("a", LinkState::Open);
    lab.logged("a", "was declared dead; starting another").await;
    assert_eq!(crate::stopping::survivors(&lab, "job"), [0; 0]);
    lab.await_joined("a").await.unwrap();
}

#[tokio::test]
async fn an_executor_that_has_to_exit_with_an_outcome_says_so_and_stores_it_at_its_next_start() {
    let mut lab = tolerant_job(&["--session-timeout", "5s", "--drain-timeout", "1s"]).await;
    lab.set_links("a", LinkState::Closed);
    lab.release("go");
    lab.until("the outcome to be on disk", async || recovery_file(&lab).1.contains("succeeded").then_some(())).await;
    lab.supervisor("a").unwrap().signal(Signal::SIGTERM);
    assert_eq!(lab.await_exit("a").await.unwrap().code(), Some(1));
    assert_has(&lab.log("a"), "ZooKeeper has not taken 1 outcome; start this executor again");
    assert_has(&lab.run(&["status", "job"]).await.unwrap().stderr, "executor a is out of reach");
    lab.relaunch("a").await.unwrap();
    lab.runs_in("job", Succeeded, 1).await;
    assert_eq!(lab.notes("job", "start").len(), 1);
}
