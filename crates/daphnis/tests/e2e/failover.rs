//! Hosts that die, and executors that leave.

use std::collections::BTreeSet;

use daphnis_model::{
    run::{State, State::*},
    time::{SECOND, WallTime},
};
use daphnis_sandbox::{now, process::Signal};

use crate::lab::{Lab, SHORT_SESSION, assert_has};

/// Every slot of every executor is taken, so only failover slots can explain the restarts.
async fn lose_a_busy_host(victim: &str) {
    let mut lab = Lab::new(&["a", "b", "c"], &[SHORT_SESSION, &["--slots", "3"]].concat()).await;
    lab.define("long: {shards: 9, command: work go}").await;
    let run = lab.trigger("long --param p").await;
    let before = lab.noted("long", "start", 9).await;
    let orphans: BTreeSet<_> =
        before.iter().filter(|start| start.executor == victim).map(|start| start.shard).collect();
    assert_eq!(orphans.len(), 3);
    lab.kill_host(victim).unwrap();

    let restarts = lab.noted("long", "start", 12).await.split_off(9);
    assert_eq!(restarts.iter().map(|start| start.shard).collect::<BTreeSet<_>>(), orphans);
    assert!(restarts.iter().all(|start| start.executor != victim && start.run == run && start.attempt == 2));
    let since = now();
    let at_work = || lab.ledger().spells_of("long").iter().filter(|spell| spell.last_seen > since).count();
    lab.until("all nine to be at work together", async || (at_work() == 9).then_some(())).await;
    lab.release("go");
    assert_eq!(lab.outcome("long", run).await.summary.state, Succeeded);
    assert_eq!((lab.notes("long", "start").len(), lab.notes("long", "end").len()), (12, 9));
}

#[tokio::test]
async fn a_dead_hosts_shards_start_together_beside_the_survivors_own() {
    lose_a_busy_host("b").await;
}

#[tokio::test]
async fn so_do_the_leaders() {
    lose_a_busy_host("a").await;
}

#[tokio::test]
async fn only_unfinished_shards_fail_over_and_a_fire_in_the_gap_runs_late_once() {
    let mut lab = Lab::new(&["a"], SHORT_SESSION).await;
    lab.define("mixed: {shards: [0s, go], command: 'work $DAPHNIS_SHARD_PARAM'}").await;
    let run = lab.trigger("mixed").await;
    lab.until("one shard to finish", async || {
        (lab.attempt_states("mixed").await == [Succeeded, Running]).then_some(())
    })
    .await;
    lab.start_executor("b", SHORT_SESSION).await.unwrap();
    let fire = jiff::Timestamp::from_second(now().0 / SECOND + 4).unwrap();
    lab.define(&format!(
        "once: {{schedule: '{}', placement: {{prefer: {{name: a}}}}, command: work 0s}}",
        fire.strftime("%S %M %H %d %m ? %Y")
    ))
    .await;
    lab.kill_host("a").unwrap();
    assert!(now() < WallTime::from(fire), "the machine is too slow for this test");

    lab.noted("mixed", "start", 3).await;
    lab.release("go");
    assert_eq!(lab.outcome("mixed", run).await.summary.state, Succeeded);
    assert_eq!(lab.attempt_states("mixed").await, [Succeeded, Lost, Succeeded]);
    lab.runs_in("once", Succeeded, 1).await;
    let starts = lab.notes("once", "start");
    assert_eq!(
        starts.iter().map(|start| (start.run.at, &*start.executor)).collect::<Vec<_>>(),
        [(WallTime::from(fire), "b")]
    );
}

#[tokio::test]
async fn failover_can_be_switched_off_or_spent() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define(
        "
  never: {failover: false, command: work go}
  retried: {failover: false, retry: {times: 1, backoff: 0s}, command: work go}
  once: {max_failovers: 1, command: work go}",
    )
    .await;
    let runs = [lab.trigger("never").await, lab.trigger("retried").await, lab.trigger("once").await];
    lab.noted("never", "start", 1).await;
    for starts in [1, 2] {
        lab.noted("retried", "start", starts).await;
        lab.noted("once", "start", starts).await;
        lab.signal_executor("a", Signal::SIGKILL).unwrap();
    }
    for ((job, attempts), run) in [("never", 1), ("retried", 2), ("once", 2)].into_iter().zip(runs) {
        assert_eq!(lab.outcome(job, run).await.summary.state, Lost);
        assert_eq!(lab.notes(job, "start").len(), attempts, "{job}");
    }
    assert_has(&lab.cli("status once").await, "max_failovers (1) is spent");
}

#[tokio::test]
async fn a_new_leader_still_knows_what_is_running() {
    let mut lab = Lab::new(&["a", "b"], &[]).await;
    lab.define("job: {placement: {require: {name: b}}, command: work never}").await;
    let first = lab.trigger("job").await;
    lab.noted("job", "start", 1).await;
    lab.supervisor("a").unwrap().signal(Signal::SIGTERM);
    lab.logged("b", "is the leader").await;
    let second = lab.trigger("job").await;
    assert_eq!(
        (lab.detail("job", first).await.summary.state, lab.detail("job", second).await.summary.state),
        (Running, Queued)
    );
    lab.cli(&format!("force-stop job --run {first} --wait")).await;
    assert_eq!(lab.noted("job", "start", 2).await.iter().map(|start| start.run).collect::<Vec<_>>(), [first, second]);
}

#[tokio::test]
async fn a_leaver_finishes_its_work_and_takes_no_more_not_even_from_a_crash() {
    let mut lab = Lab::new(&["a", "b", "c"], &[]).await;
    lab.define("job: {shards: 3, command: work go}\n more: {shards: 6, command: work 0s}").await;
    let run = lab.trigger("job").await;
    lab.noted("job", "start", 3).await;
    lab.supervisor("a").unwrap().signal(Signal::SIGTERM);
    lab.until("a to be leaving", async || (lab.listed().await.unwrap()[0].state.as_str() == "leaving").then_some(()))
        .await;
    lab.signal_executor("b", Signal::SIGKILL).unwrap();
    assert_ne!(lab.noted("job", "start", 4).await[3].executor, "a");
    lab.cli("trigger more --wait").await;
    assert!(lab.notes("more", "start").iter().all(|start| start.executor != "a"));
    assert!(lab.supervisor("a").unwrap().status().is_none());
    lab.release("go");
    assert!(lab.await_exit("a").await.unwrap().success());
    assert_eq!(lab.outcome("job", run).await.summary.state, Succeeded);
    assert_eq!(lab.notes("job", "start").len(), 4);
}

async fn end_a_drain(flags: &[&str], signals: usize) -> Vec<State> {
    let mut lab = Lab::new(&["a"], flags).await;
    lab.define("job: {max_failovers: 0, command: work go, hooks: {post_force_stop: note post $DAPHNIS_STOP_CAUSE}}")
        .await;
    let run = lab.trigger("job").await;
    lab.noted("job", "start", 1).await;
    lab.start_executor("b", &[]).await.unwrap();
    for _ in 0..signals {
        lab.supervisor("a").unwrap().signal(Signal::SIGTERM);
        lab.logged("a", "draining").await;
    }
    assert!(lab.await_exit("a").await.unwrap().success());
    assert_eq!(lab.remarks("job", "post"), ["shutdown"]);
    lab.release("go");
    lab.outcome("job", run).await;
    lab.attempt_states("job").await
}

#[tokio::test]
async fn a_drain_that_times_out_hands_its_work_on_and_spends_no_failover() {
    assert_eq!(end_a_drain(&["--drain-timeout", "500ms"], 1).await, [Lost, Succeeded]);
}

#[tokio::test]
async fn a_second_signal_ends_a_drain_at_once() {
    assert_eq!(end_a_drain(&["--drain-timeout", "none"], 2).await, [Lost, Succeeded]);
}
