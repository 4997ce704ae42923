//! ZooKeeper's data, or the database, is replaced by an old copy of itself.

use std::{collections::BTreeSet, path::Path};

use daphnis_model::{
    run::State::{Failed, Lost, Succeeded},
    time::to_the_second,
};
use daphnis_testbed::receivers::Hook;

use crate::{
    alerts::heard,
    lab::{Database, Lab, SHORT_SESSION, assert_has, on_both_databases},
};

on_both_databases!(a_database_from_a_backup_knows_its_gap);

const TICKS: &str = "ticks: {schedule: '@every 1s', overlap: queue, catch_up: all, command: note ran $DAPHNIS_FENCE}";

fn copy_folder(from: &Path, to: &Path) {
    _ = std::fs::remove_dir_all(to);
    std::fs::create_dir(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file()) {
        std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

/// Copies ZooKeeper's data while it runs, as a snapshot of its disk would, and lets more fires run.
async fn back_up(lab: &mut Lab) {
    lab.noted("ticks", "ran", 2).await;
    lab.zookeeper.set_frozen(0, true);
    copy_folder(&lab.zookeeper.data_folder(0), &lab.folder().join("backup"));
    lab.zookeeper.set_frozen(0, false);
    lab.noted("ticks", "ran", lab.notes("ticks", "ran").len() + 5).await;
}

fn put_back(lab: &mut Lab) {
    lab.zookeeper.kill(0);
    copy_folder(&lab.folder().join("backup"), &lab.zookeeper.data_folder(0));
    lab.zookeeper.launch(0).unwrap();
}

async fn restore_and_check(lab: &Lab) {
    let before = lab.notes("ticks", "ran").len();
    lab.until("the restore", async || lab.run(&["restore"]).await.ok().filter(|output| output.code == Some(0))).await;
    let notes = lab.noted("ticks", "ran", before + 3).await;
    assert_eq!(notes.iter().map(|note| note.run).collect::<BTreeSet<_>>().len(), notes.len(), "{notes:?}");
    assert!(notes.iter().map(|note| note.remark.parse::<u64>().unwrap()).is_sorted());
}

#[tokio::test]
async fn a_running_fleet_starts_nothing_from_an_old_copy_until_it_is_restored() {
    let (mut lab, hook) = (Lab::new(&["a", "b"], &["--session-timeout", "10s"]).await, Hook::start().await);
    lab.apply(&format!("channels: {{ops: {{webhook: '{}'}}}}", hook.url)).await.unwrap();
    lab.define(&format!("{TICKS}\n edited: {{command: old}}\n gone: {{command: 'true'}}")).await;
    back_up(&mut lab).await;
    lab.define("edited: {command: new}\n added: {command: 'true'}").await;
    lab.cli("delete gone --wait").await;
    let export = lab.cli("export").await;
    // This waits until history has the deletion.
    lab.cli("runs").await;

    put_back(&mut lab);
    for executor in ["a", "b"] {
        lab.logged(executor, "has gone back to about").await;
    }
    heard(&lab, &hook, &["default store_went_back firing"]).await;
    assert_has(&lab.cli("why ticks").await, "daphnis restore");
    assert_has(&lab.refused("trigger edited").await, "daphnis restore");
    // This one has never seen the later state.
    lab.launch_executor("new", SHORT_SESSION).await.unwrap();
    lab.logged("new", "has gone back to about").await;
    assert_eq!(lab.cli("restore --dry-run").await.lines().count(), 3);

    restore_and_check(&lab).await;
    assert_eq!(lab.cli("export").await, export);
    heard(&lab, &hook, &["default store_went_back resolved"]).await;
    assert_has(
        &lab.run_as(&lab.token(), "report --from 1h").await.stderr,
        "History has gaps, and shows no broken promise",
    );
}

#[tokio::test]
async fn an_executor_remembers_through_a_restart_and_history_is_not_needed() {
    let mut lab = Lab::new(&["a"], SHORT_SESSION).await;
    lab.define(TICKS).await;
    back_up(&mut lab).await;
    lab.kill_server();
    lab.kill_host("a").unwrap();
    put_back(&mut lab);
    lab.relaunch("a").await.unwrap();
    lab.logged("a", "has gone back to about").await;

    std::fs::remove_dir_all(lab.folder().join("server")).unwrap();
    lab.launch_server(&[]).unwrap();
    restore_and_check(&lab).await;
}

#[tokio::test]
async fn a_server_remembers_when_no_executor_does() {
    let mut lab = Lab::new(&["a"], SHORT_SESSION).await;
    lab.define(TICKS).await;
    back_up(&mut lab).await;
    lab.cli("pause --reason migration").await;
    lab.cli("runs").await;
    lab.kill_server();
    lab.kill_host("a").unwrap();
    put_back(&mut lab);
    lab.start_server().await.unwrap();
    lab.alerted("store_went_back", "default").await;
    lab.launch_executor("new", SHORT_SESSION).await.unwrap();
    lab.logged("new", "has gone back to about").await;
    assert_has(&lab.refused("restore").await, "the copy lacks a pause");
    lab.cli("resume --all").await;
    restore_and_check(&lab).await;
}

#[tokio::test]
async fn a_server_notices_a_copy_on_which_a_new_executor_has_run_for_longer_than_the_copy_is_old() {
    let mut lab = Lab::new(&["a"], SHORT_SESSION).await;
    lab.define(TICKS).await;
    back_up(&mut lab).await;
    lab.cli("runs").await;
    lab.kill_server();
    lab.kill_host("a").unwrap();
    put_back(&mut lab);
    lab.launch_executor("new", SHORT_SESSION).await.unwrap();
    let first = lab.noted("ticks", "ran", lab.notes("ticks", "ran").len() + 1).await.len();
    lab.noted("ticks", "ran", first + 25).await;
    lab.start_server().await.unwrap();
    lab.alerted("store_went_back", "default").await;
    assert_has(&lab.run_as(&lab.token(), "report --from 1h --json").await.stdout, "has an old copy");
}

async fn a_database_from_a_backup_knows_its_gap(database: Database) {
    let mut lab = Lab::on(database, &[]).await;
    lab.start(&["a"], &[]).await;
    lab.define(&format!("{TICKS}\n pay: {{command: test -e mended && note paid}}\n long: {{command: work go}}\n longer: {{command: work never}}")).await;
    let failed = lab.complete("pay").await.summary.run;
    let (long, longer) = (lab.trigger("long").await, lab.trigger("longer").await);
    for job in ["long", "longer"] {
        lab.runs_in(job, daphnis_model::run::State::Running, 1).await;
    }
    lab.kill_server();
    copy_folder(&lab.folder().join("server"), &lab.folder().join("backup"));
    let dump = futures_util::future::OptionFuture::from(lab.postgres.as_ref().map(|postgres| postgres.dump())).await;
    lab.start_server().await.unwrap();

    lab.release("mended");
    lab.release("go");
    lab.define("newer: {command: 'true'}").await;
    lab.cli(&format!("rerun pay {failed} --wait")).await;
    lab.outcome("long", long).await;
    let fire = lab.noted("ticks", "ran", lab.notes("ticks", "ran").len() + 2).await.pop().unwrap().run;
    lab.outcome("ticks", fire).await;
    lab.cli("runs").await;
    lab.kill_server();
    copy_folder(&lab.folder().join("backup"), &lab.folder().join("server"));
    if let Some((postgres, dump)) = lab.postgres.as_ref().zip(dump) {
        postgres.restore(&dump).await;
    }
    lab.start_server().await.unwrap();

    assert_eq!(lab.detail("pay", failed).await.summary.state, Failed);
    assert_has(&lab.refused(&format!("rerun pay {failed}")).await, "put back from a backup");
    let at = to_the_second(fire.at);
    assert_has(&lab.refused(&format!("backfill ticks --from {at} --to {at}")).await, "put back from a backup");
    assert_eq!(lab.notes("pay", "paid").len(), 1);
    lab.alerted("database_went_back", "default").await;
    assert_eq!(lab.outcome("long", long).await.summary.state, Lost);
    assert_has(&lab.cli("revisions newer").await, "\n1 ");
    assert!(!lab.detail("longer", longer).await.summary.state.is_final());
    assert_has(&lab.refused(&format!("rerun long {long}")).await, "--force");
    lab.cli(&format!("rerun pay {failed} --force --wait")).await;

    // What fails after the gap can be rerun as usual.
    std::fs::remove_file(lab.folder().join("mended")).unwrap();
    let later = lab.complete("pay").await.summary.run;
    lab.release("mended");
    lab.cli(&format!("rerun pay {later} --wait")).await;
    assert_eq!(lab.detail("pay", later).await.summary.state, Succeeded);
}
