//! Tests that need root: they run executors as other users, in a mount namespace, or in a cgroup of their own.

use std::{
    os::unix::fs::{PermissionsExt, chown},
    path::PathBuf,
    process::Command,
};

use daphnis_model::run::State::*;
use daphnis_sandbox::{
    Output, free_address, process,
    process::{Process, Signal},
    wait_for,
};

use crate::lab::{Lab, assert_has, fleet_on};

const EXECUTOR_USER: u32 = 61_001;
const OTHER_USER: u32 = 61_002;

/// Executors will run as a user of their own. `./as-other COMMAND` runs as another, as `sudo` would.
async fn unprivileged_lab(first: &str) -> Lab {
    let mut lab = Lab::new(&[], &[]).await;
    lab.write(
        "as-other.c",
        "#define _GNU_SOURCE\n#include <unistd.h>\n\
         int main(int n, char **v) { uid_t u = geteuid(); return setresuid(u, u, u) || execvp(v[1], v + 1); }",
    );
    let (program, binary) = (lab.folder().join("as-other"), lab.folder().join("daphnis"));
    assert!(
        Command::new("cc").args(["as-other.c", "-o", "as-other"]).current_dir(lab.folder()).status().unwrap().success()
    );
    chown(&program, Some(OTHER_USER), None).unwrap();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o4755)).unwrap();
    // The build folder may be out of that user's reach.
    assert!(Command::new("cp").args([&lab.binary, &binary]).status().unwrap().success());
    chown(lab.folder(), Some(EXECUTOR_USER), None).unwrap();
    std::fs::set_permissions(lab.folder(), PermissionsExt::from_mode(0o755)).unwrap();
    let switch = format!("setpriv --reuid={EXECUTOR_USER} --regid={EXECUTOR_USER} --clear-groups");
    lab.wrap_executors(&[], &format!(r#"{first} shift; WITNESS=$PWD/daphnis exec {switch} ./daphnis "$@""#));
    lab
}

/// Starts a job whose child belongs to the other user, and returns that child.
async fn start_foreign_child(lab: &Lab) -> u32 {
    let command = "[ $DAPHNIS_ATTEMPT = 1 ] || exec $WITNESS witness note again; \
                   ./as-other sleep 600 & $WITNESS witness note pid $!; wait";
    lab.define(&format!("job: {{grace: 100ms, command: '{command}'}}\n other: {{command: 'true'}}")).await;
    lab.trigger("job").await;
    let pid: u32 = lab.noted("job", "pid", 1).await[0].remark.parse().unwrap();
    lab.until("the child to change its user", async || (process::first_argument(pid) == "600").then_some(pid)).await
}

#[tokio::test]
async fn a_process_that_may_not_be_signalled_holds_its_shard_also_through_a_crash() {
    let mut lab = unprivileged_lab("").await;
    lab.start_executor("a", &[]).await.unwrap();
    let child = start_foreign_child(&lab).await;
    lab.signal_executor("a", Signal::SIGKILL).unwrap();
    lab.alerted("unkillable", "job").await;
    lab.explained("job", "a process on a cannot be killed").await;
    lab.cli("trigger other --wait").await;
    assert_eq!(lab.notes("job", "again").len(), 0);
    process::send(child, Signal::SIGKILL);
    lab.noted("job", "again", 1).await;
}

#[tokio::test]
async fn and_a_stop_is_not_reported_until_it_is_gone() {
    let mut lab = unprivileged_lab("").await;
    lab.start_executor("a", &[]).await.unwrap();
    let child = start_foreign_child(&lab).await;
    lab.cli("force-stop job").await;
    lab.alerted("unkillable", "job").await;
    assert_eq!(lab.attempt_states("job").await, [Stopping]);
    process::send(child, Signal::SIGKILL);
    lab.runs_in("job", Stopped, 1).await;
}

/// A cgroup of the test's own, below the one that it runs in. It is removed with all that is in it.
struct Delegated(PathBuf);

impl Delegated {
    fn to(user: u32) -> Self {
        let own = std::fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = own.lines().find_map(|line| line.strip_prefix("0::/")).unwrap();
        let mounts = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(PathBuf::from);
        let mount = mounts.into_iter().find(|mount| mount.join("cgroup.controllers").exists()).unwrap();
        let path = mount.join(own).join(format!("daphnis-test-{}", daphnis_store::new_uid()));
        std::fs::create_dir(&path).unwrap();
        [path.clone(), path.join("cgroup.procs")].iter().for_each(|file| chown(file, Some(user), None).unwrap());
        Self(path)
    }
}

impl Drop for Delegated {
    fn drop(&mut self) {
        std::fs::write(self.0.join("cgroup.kill"), "1").unwrap();
        while std::fs::read_to_string(self.0.join("cgroup.events")).unwrap().contains("populated 1") {
            std::thread::yield_now();
        }
        Command::new("find").arg(&self.0).args(["-depth", "-type", "d", "-delete"]).status().unwrap();
    }
}

#[tokio::test]
async fn in_a_delegated_cgroup_even_such_a_process_is_killed() {
    let cgroup = Delegated::to(EXECUTOR_USER);
    let mut lab = unprivileged_lab(&format!("echo $$ > {}/cgroup.procs;", cgroup.0.display())).await;
    lab.start_executor("a", &[]).await.unwrap();
    let child = start_foreign_child(&lab).await;
    assert_has(&std::fs::read_to_string(format!("/proc/{child}/cgroup")).unwrap(), "/keeper-");
    lab.cli("force-stop job --wait").await;
    assert!(!process::is_alive(child));

    lab.trigger("job").await;
    let child: u32 = lab.noted("job", "pid", 2).await[1].remark.parse().unwrap();
    lab.until("the child to change its user", async || (process::first_argument(child) == "600").then_some(())).await;
    lab.kill_daphnis("a").unwrap();
    lab.relaunch("a").await.unwrap();
    lab.noted("job", "again", 1).await;
    assert!(!process::is_alive(child));
}

#[tokio::test]
async fn a_full_disk_under_up_ends_no_work() {
    let fleet = fleet_on("");
    let script = r#"mkdir disk && mount -t tmpfs -o size=24m tmpfs disk && exec "$@""#;
    let mut command = fleet.wrapped_command(&["unshare", "--mount", "sh", "-c", script, "sh"].map(String::from));
    let jobs = "jobs: {long: {schedule: '@every 1s', failover: false, command: work go}, \
                tick: {schedule: '@every 1s', shards: 20, command: work 0s}}";
    std::fs::write(fleet.folder().join("jobs.yaml"), jobs).unwrap();
    command.args(["up", "--listen", "127.0.0.1:0", "--data-dir", "disk", "-f", "jobs.yaml"]);
    let up = Process::start(&mut command, &fleet.folder().join("up.log")).unwrap();
    wait_for("work", async || fleet.ledger().notes("long", "start").pop()).await.unwrap();

    let filler = format!("/proc/{}/root{}/disk/filler", up.pid(), fleet.folder().display());
    let mut fill = std::process::Command::new("cp");
    fill.args(["--sparse=never", "/dev/zero", &filler]);
    assert_has(&Output::of(fill).await.unwrap().stderr, "No space left");
    wait_for("the full disk to be noticed", async || fleet.log("up").contains("No space left").then_some(()))
        .await
        .unwrap();
    let past_the_lease = daphnis_sandbox::now() + 35_000;
    wait_for("work to go on", async || {
        fleet.ledger().notes("long", "alive").pop().filter(|note| note.at > past_the_lease)
    })
    .await
    .unwrap();
    std::fs::remove_file(filler).unwrap();
    wait_for("new fires", async || {
        fleet.ledger().notes("tick", "end").pop().filter(|note| note.run.at > past_the_lease)
    })
    .await
    .unwrap();
    let ends: Vec<_> = fleet.ledger().notes("tick", "end").into_iter().map(|end| (end.run, end.shard)).collect();
    assert_eq!(std::collections::BTreeSet::from_iter(&ends).len(), ends.len());
    assert_eq!(fleet.ledger().notes("long", "start").len(), 1);
}

#[tokio::test]
async fn every_address_of_a_name_is_tried() {
    let mut lab = Lab::new(&[], &[]).await;
    let real: std::net::SocketAddr = lab.zookeeper.hosts().parse().unwrap();
    // A server that has no quorum accepts connections, and then closes them.
    let sick = tokio::net::TcpListener::bind((free_address().unwrap().ip(), real.port())).await.unwrap();
    let sick_address = sick.local_addr().unwrap().ip();
    tokio::spawn(async move { while sick.accept().await.is_ok() {} });
    let script = format!(r#"mount --bind hosts /etc/hosts && exec "$1" executor --zookeeper zk.test:{}"#, real.port());
    lab.wrap_executors(&["unshare", "--mount"], &script);
    for (name, [first, second]) in [("a", [sick_address, real.ip()]), ("b", [real.ip(), sick_address])] {
        lab.write("hosts", &format!("{first} zk.test\n{second} zk.test\n"));
        lab.start_executor(name, &[]).await.unwrap();
    }
}
