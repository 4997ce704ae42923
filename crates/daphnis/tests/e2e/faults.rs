//! Faults of Daphnis's own processes and of ZooKeeper. `drill.rs` runs many more.

use daphnis_model::run::State::*;
use daphnis_sandbox::{
    LinkState, process,
    process::{Process, Signal},
};
use daphnis_store::Read;

use crate::{
    lab::{Lab, SHORT_SESSION, assert_has},
    stopping::survivors,
};

/// Does `harm` to executor `a` under a stubborn job, and checks that nothing of it is left when `b` takes over.
async fn leave_no_orphan(flags: &[&str], harm: impl FnOnce(&mut Lab)) -> Lab {
    let mut lab = Lab::new(&["b", "a"], flags).await;
    let command = "[ $DAPHNIS_ATTEMPT = 1 ] && exec stubborn; DAPHNIS_STOP_CAUSE=then tally-survivors; work 0s";
    lab.define(&format!("job: {{placement: {{prefer: {{name: a}}}}, command: '{command}'}}")).await;
    let run = lab.trigger("job").await;
    assert_eq!(lab.noted("job", "start", 1).await[0].executor, "a");
    harm(&mut lab);
    assert_eq!(lab.outcome("job", run).await.summary.state, Succeeded);
    assert_eq!((lab.remarks("job", "post"), survivors(&lab, "job")), (vec!["then 0 left".into()], vec![]));
    lab
}

/// With a session that outlasts the test, only the supervisor can have freed the shard.
const ENDLESS_SESSION: &[&str] = &["--session-timeout", "10m"];

#[tokio::test]
async fn a_killed_executor_leaves_no_orphan_and_is_started_again_with_backoff() {
    let lab = leave_no_orphan(ENDLESS_SESSION, |lab| _ = lab.signal_executor("a", Signal::SIGKILL).unwrap()).await;
    lab.await_joined("a").await.unwrap();
    lab.signal_executor("a", Signal::SIGABRT).unwrap();
    lab.logged("a", "killed by SIGABRT; starting another in 400ms").await;
    lab.await_joined("a").await.unwrap();
}

#[tokio::test]
async fn nor_does_one_whose_keepers_are_killed_with_it() {
    leave_no_orphan(ENDLESS_SESSION, |lab| {
        let victims: Vec<u32> = lab.executor_pid("a").into_iter().chain(lab.keepers_of("a")).collect();
        for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
            victims.iter().for_each(|pid| process::send(*pid, signal));
        }
    })
    .await;
}

#[tokio::test]
async fn nor_does_a_killed_supervisor() {
    leave_no_orphan(ENDLESS_SESSION, |lab| lab.supervisor("a").unwrap().signal(Signal::SIGKILL)).await;
}

#[tokio::test]
async fn nor_do_a_supervisor_and_an_executor_that_are_killed_together() {
    leave_no_orphan(SHORT_SESSION, |lab| {
        let executor = lab.signal_executor("a", Signal::SIGSTOP).unwrap();
        lab.supervisor("a").unwrap().signal(Signal::SIGKILL);
        process::send(executor, Signal::SIGKILL);
    })
    .await;
}

#[tokio::test]
async fn nor_do_a_supervisor_and_an_executor_that_are_frozen_together() {
    let mut lab = leave_no_orphan(SHORT_SESSION, |lab| {
        lab.supervisor("a").unwrap().signal(Signal::SIGSTOP);
        lab.signal_executor("a", Signal::SIGSTOP).unwrap();
    })
    .await;
    lab.await_gone("a").await;
    lab.signal_executor("a", Signal::SIGCONT).unwrap();
    lab.supervisor("a").unwrap().signal(Signal::SIGCONT);
    // Whichever runs first decides: the executor joins again by itself, or the supervisor replaces it.
    lab.await_joined("a").await.unwrap();
    assert_eq!(lab.attempt_states("job").await, [Lost, Succeeded]);
}

#[tokio::test]
async fn nor_does_an_executor_that_is_frozen_with_all_below_it() {
    leave_no_orphan(SHORT_SESSION, |lab| {
        lab.processes_of("a")[1..].iter().for_each(|pid| process::send(*pid, Signal::SIGSTOP))
    })
    .await;
}

#[tokio::test]
async fn a_cut_off_executor_ends_its_attempts_before_its_session_does_and_rejoins() {
    let lab = leave_no_orphan(SHORT_SESSION, |lab| lab.set_links("a", LinkState::Cut)).await;
    assert_has(&lab.log("a"), "the lease has lapsed");
    lab.set_links("a", LinkState::Open);
    lab.await_joined("a").await.unwrap();
}

#[tokio::test]
async fn a_job_that_kills_its_keeper_escapes_nothing() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {command: 'setsid sleep 600 & note pid $!; kill -9 $PPID; wait'}\n other: {command: 'true'}")
        .await;
    assert_has(&lab.complete("job").await.summary.cause.unwrap(), "keeper");
    assert_eq!(survivors(&lab, "job"), [0; 0]);
    lab.cli("trigger other --wait").await;
}

#[tokio::test]
async fn zookeeper_down_at_start_is_said_once_and_waited_for() {
    let mut lab = Lab::bare().await;
    lab.zookeeper.kill(0);
    lab.has_links = false;
    lab.launch_server(&[]).unwrap();
    lab.launch_executor("a", &[]).await.unwrap();
    lab.logged("a", "cannot reach ZooKeeper").await;
    lab.logged("server", "cannot reach ZooKeeper").await;
    assert_has(&lab.refused("jobs").await, "cannot reach ZooKeeper");
    let status = async |path| reqwest::get(format!("{}/{path}", lab.url())).await.unwrap().status().as_u16();
    assert_eq!([status("healthz").await, status("readyz").await], [200, 503]);
    assert_eq!(lab.log("a").lines().count(), 1, "{}", lab.log("a"));

    lab.zookeeper.launch(0).unwrap();
    lab.await_joined("a").await.unwrap();
    lab.define("job: {command: 'true'}").await;
    lab.cli("trigger job --wait").await;
}

#[tokio::test]
async fn every_job_fires_again_after_outages_and_expiries() {
    let mut lab = Lab::new(&["a", "b"], &["--session-timeout", "3s"]).await;
    lab.define(
        &(0..40)
            .map(|job| format!("j{job}: {{schedule: '@every 2s', command: 'touch $DAPHNIS_JOB'}}\n "))
            .collect::<String>(),
    )
    .await;
    for round in 1..=3 {
        tokio::try_join!(lab.await_joined("a"), lab.await_joined("b")).unwrap();
        let losses = |lab: &Lab| ["a", "b"].map(|name| lab.log(name).matches("the lease has lapsed").count());
        let before = losses(&lab);
        lab.zookeeper.kill(0);
        // The second outage is too short for that.
        let have_given_up =
            async || (round == 2 || losses(&lab).iter().zip(before).all(|(now, before)| *now > before)).then_some(());
        lab.until("the leases to lapse", have_given_up).await;
        lab.zookeeper.launch(0).unwrap();
        let files: Vec<_> = (0..40).map(|job| lab.folder().join(format!("j{job}"))).collect();
        lab.zookeeper.await_serving().await.unwrap();
        files.iter().for_each(|file| _ = std::fs::remove_file(file));
        lab.until("every job to fire", async || files.iter().all(|file| file.exists()).then_some(())).await;
    }
    lab.await_joined("a").await.unwrap();
}

#[tokio::test]
async fn a_second_executor_of_one_name_waits_and_says_why() {
    let mut lab = Lab::new(&["a"], &[]).await;
    let start_twin = |log: &str, folder: &str| {
        let mut command = lab.command();
        command.args(["executor", "--zookeeper", &lab.zookeeper.hosts(), "--name", "a", "--data-dir", folder]);
        Process::start(&mut command, &lab.folder().join(format!("{log}.log"))).unwrap()
    };
    let (neighbour, twin) = (start_twin("neighbour", "a"), start_twin("twin", "elsewhere"));
    lab.logged("neighbour", "is already running on this host").await;
    lab.logged("twin", &format!("pid {}); waiting", lab.executor_pid("a").unwrap())).await;
    drop(neighbour);
    assert_eq!(lab.listed().await.unwrap().len(), 1);
    lab.supervisor("a").unwrap().signal(Signal::SIGTERM);
    lab.logged("twin", "joined").await;
    assert!(process::tree(twin.pid()).contains(&lab.listed().await.unwrap()[0].pid.unwrap()));
}

#[tokio::test]
async fn a_second_server_with_its_own_history_waits_rather_than_take_half_the_journal() {
    let lab = Lab::new(&["a"], &[]).await;
    let mut command = lab.command();
    command.args(["server", "--zookeeper", &lab.zookeeper.hosts(), "--listen", "127.0.0.1:0", "--data-dir", "second"]);
    let _second = Process::start(&mut command, &lab.folder().join("second.log")).unwrap();
    lab.logged("second", "keeps this cluster's history in another database").await;
    lab.define("job: {schedule: '@every 1s', command: 'true'}").await;
    let runs = lab.runs_in("job", Succeeded, 4).await;
    assert_eq!(runs[3].run.at - runs[0].run.at, 3000);
}

pub async fn count_nodes(lab: &Lab, folder: &str) -> usize {
    let store = lab.store().await.store;
    let children = store.read(&[Read::Children(format!("/default/{folder}"))]).await.unwrap().remove(0).into_children();
    store.close().await;
    children.len()
}

#[tokio::test]
async fn executors_that_come_and_go_leave_no_nodes() {
    let mut lab = Lab::new(&["stays"], &[]).await;
    lab.define("job: {schedule: '@every 1s', shards: 20, command: 'true'}\n hosts: {schedule: '@every 1s', shards: each_executor, max_lateness: 1s, command: 'true'}").await;
    for wave in 0..3 {
        let names: Vec<_> = (0..8).map(|number| format!("pod-{wave}-{number}")).collect();
        for name in &names {
            lab.launch_executor(name, &[]).await.unwrap();
        }
        lab.until("all to own shards", async || {
            Some(lab.listed().await.unwrap()).filter(|rows| rows.len() == 9 && rows.iter().all(|row| row.shards > 1))
        })
        .await;
        for name in &names {
            lab.supervisor(name).unwrap().signal(Signal::SIGTERM);
            lab.await_exit(name).await.unwrap();
            // Until then, the host keeps its shard of `hosts`.
            lab.cli(&format!("declare-dead {name} --yes")).await;
        }
    }
    for (folder, nodes) in
        [("executors", 1), ("names", 1), ("placement", 1), ("controls", 2), ("definitions", 2), ("shards", 21)]
    {
        lab.until(&format!("{nodes} nodes in {folder}"), async || {
            (count_nodes(&lab, folder).await == nodes).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn ten_thousand_shards_run_are_stopped_and_leave_nothing() {
    let lab = Lab::new(&["a", "b"], &["--slots", "4"]).await;
    lab.define("job: {shards: 10000, command: work never}").await;
    let run = lab.trigger("job").await;
    lab.noted("job", "start", 8).await;
    lab.cli("force-stop job --wait").await;
    assert_eq!(lab.outcome("job", run).await.summary.shards, [(Stopped, 10_000)].into());
    lab.cli("delete job --wait").await;
    lab.until("the records to go", async || {
        (count_nodes(&lab, "shards").await + count_nodes(&lab, "controls").await == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_order_whose_reply_is_lost_is_carried_out_once() {
    let zookeeper = daphnis_sandbox::Ensemble::start_quick().await.unwrap();
    let link = daphnis_sandbox::Link::to(zookeeper.hosts()).await.unwrap();
    let mut fleet = crate::lab::fleet_on(&link.address.to_string());
    fleet.start_server().await.unwrap();
    link.set(LinkState::LosingReplies { about: "last_order", every: 2 });
    fleet.apply("jobs: {job: {command: 'true'}}").await.unwrap();
    for number in 1..=6 {
        assert!(fleet.ok(&["trigger", "job"]).await.unwrap().ends_with(&format!("-m{number}\n")));
    }
    let runs: Vec<daphnis_model::api::RunRow> = fleet.json(&["runs"]).await.unwrap();
    assert!(runs.len() == 6 && link.lost_replies() >= 3);
}

#[tokio::test]
async fn a_supervisor_outlasts_a_binary_that_is_missing_for_a_moment() {
    let mut lab = Lab::new(&[], &[]).await;
    let (original, copy) = (lab.binary.clone(), lab.folder().join("daphnis"));
    // Copied by another process, as a file that this one had open for writing could not be run.
    let install = || assert!(std::process::Command::new("cp").args([&original, &copy]).status().unwrap().success());
    install();
    lab.binary = copy.clone();
    lab.start_executor("a", &[]).await.unwrap();
    lab.binary = original.clone();
    std::fs::remove_file(&copy).unwrap();
    lab.signal_executor("a", Signal::SIGKILL).unwrap();
    lab.logged("a", "cannot start the executor").await;
    install();
    lab.await_joined("a").await.unwrap();
}
