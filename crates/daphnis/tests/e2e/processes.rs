//! No process of a job escapes, whatever happens to Daphnis's own, and each job starts clean.

use std::{os::unix::fs::symlink, path::PathBuf};

use daphnis_model::run::State::*;
use daphnis_sandbox::{process, process::Signal};

use crate::{
    lab::{Lab, SHORT_SESSION},
    stopping::survivors,
};

#[tokio::test]
async fn when_every_daphnis_process_is_killed_the_jobs_processes_die_too() {
    nothing_survives(|lab| lab.kill_daphnis("a").unwrap()).await;
}

#[tokio::test]
async fn and_so_they_do_when_every_daphnis_process_is_frozen() {
    nothing_survives(|lab| _ = lab.freeze_daphnis("a").unwrap()).await;
}

async fn nothing_survives(harm: impl FnOnce(&mut Lab)) {
    let mut lab = Lab::new(&["b", "a"], SHORT_SESSION).await;
    let command = "[ $DAPHNIS_ATTEMPT = 1 ] && exec stubborn; DAPHNIS_STOP_CAUSE=then tally-survivors; work 0s";
    lab.define(&format!("job: {{placement: {{prefer: {{name: a}}}}, command: '{command}'}}")).await;
    let run = lab.trigger("job").await;
    let started = lab.noted("job", "start", 1).await[0].at;
    // The keeper takes a moment to notice a process group.
    lab.until("the job to have run for a while", async || {
        lab.notes("job", "alive").pop().filter(|note| note.at > started + 2500)
    })
    .await;
    harm(&mut lab);
    assert_eq!(lab.outcome("job", run).await.summary.state, Succeeded);
    assert_eq!(lab.remarks("job", "post"), ["then 0 left"]);
}

#[tokio::test]
async fn the_next_start_kills_what_the_keeper_had_not_noticed_before_it_frees_the_shard() {
    let mut lab = Lab::new(&["a"], &["--session-timeout", "10m"]).await;
    let escape = "note start; until [ -e go ]; do sleep 0.1; done; setsid sleep 600 & note pid $!; wait";
    lab.define(&format!(
        "job: {{command: 'if [ $DAPHNIS_ATTEMPT = 1 ]; then {escape}; fi; DAPHNIS_STOP_CAUSE=then tally-survivors'}}"
    ))
    .await;
    let run = lab.trigger("job").await;
    lab.noted("job", "start", 1).await;
    // Parents first, so that none continues its child.
    let keepers = lab.keepers_of("a");
    lab.signal_executor("a", Signal::SIGSTOP).unwrap();
    keepers.iter().for_each(|pid| process::send(*pid, Signal::SIGSTOP));
    lab.release("go");
    let escaped: u32 = lab.noted("job", "pid", 1).await[0].remark.parse().unwrap();
    lab.until("a new session", async || (process::first_argument(escaped) == "600").then_some(())).await;
    lab.kill_daphnis("a").unwrap();
    assert!(process::is_alive(escaped));
    lab.relaunch("a").await.unwrap();
    assert_eq!(lab.outcome("job", run).await.summary.state, Succeeded);
    assert_eq!(lab.remarks("job", "post"), ["then 0 left"]);
}

#[tokio::test]
async fn a_frozen_or_signalled_keeper_defeats_no_timeout() {
    let lab = Lab::new(&["a"], &[]).await;
    for signal in ["STOP", "RTMIN", "USR1", "ABRT"] {
        let command = format!("setsid sleep 600 & note pid $!; kill -{signal} $PPID; work never deaf");
        lab.define(&format!("{signal}: {{timeout: 1s, grace: 100ms, command: [bash, -c, '{command}']}}")).await;
        assert_eq!(lab.complete(signal).await.summary.state, if signal == "STOP" { TimedOut } else { Failed });
        assert_eq!(survivors(&lab, signal), [0; 0]);
    }
}

#[tokio::test]
async fn nor_does_a_frozen_or_dead_fork_server() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {grace: 100ms, command: stubborn}").await;
    process::send(lab.keepers_of("a")[0], Signal::SIGSTOP);
    lab.trigger("job").await;
    lab.noted("job", "start", 1).await;
    process::send(lab.keepers_of("a")[0], Signal::SIGKILL);
    lab.cli("force-stop job --wait").await;
    assert_eq!(survivors(&lab, "job"), [0; 0]);
}

#[tokio::test]
async fn a_job_starts_in_its_own_session_with_three_descriptors_and_a_scratch_folder() {
    let mut lab = Lab::bare().await;
    lab.wrap_executors(&[], r#"exec "$@" 7</dev/null 9>lock"#);
    lab.start(&["a"], &[]).await;
    lab.write(
        "look",
        r#"read -r _ _ _ _ _ session terminal _ < /proc/$$/stat
        echo "own session: $((session == $$)), terminal: $terminal, open: $(ls /proc/self/fd | xargs)"
        note scratch "$DAPHNIS_SCRATCH"
        mkdir -p "$DAPHNIS_SCRATCH/a/b" && touch "$DAPHNIS_SCRATCH/a/b/c" && chmod 500 "$DAPHNIS_SCRATCH/a/b""#,
    );
    lab.define("job: {command: [sh, look]}").await;
    lab.cli("trigger job --wait").await;
    // The fourth descriptor is that of the listing itself.
    assert_eq!(lab.cli("logs job").await, "own session: 1, terminal: 0, open: 0 1 2 3\n");
    let scratch = PathBuf::from(&lab.remarks("job", "scratch")[0]);
    assert!(scratch.starts_with(lab.folder()));
    lab.until("the scratch folder to go", async || (!scratch.exists()).then_some(())).await;
}

#[tokio::test]
async fn a_replaced_release_is_picked_up_at_the_next_start() {
    let mut lab = Lab::bare().await;
    let current = lab.folder().join("current");
    let deploy = |lab: &Lab, release: &str| {
        lab.write(&format!("{release}/version"), release);
        _ = std::fs::remove_file(&current);
        symlink(release, &current).unwrap();
    };
    deploy(&lab, "one");
    lab.wrap_executors(&[], r#"cd current && exec "$1" "$2" "$3" "$4" --data-dir "$WITNESS_FOLDER/a""#);
    lab.start(&["a"], &[]).await;
    let command = "command: 'note saw $(cat version)'";
    lab.define(&format!("default: {{{command}}}\n named: {{workdir: {}, {command}}}", current.display())).await;
    for release in ["one", "two"] {
        deploy(&lab, release);
        lab.cli("trigger default --wait").await;
        lab.cli("trigger named --wait").await;
    }
    assert_eq!([lab.remarks("default", "saw"), lab.remarks("named", "saw")], [["one", "two"]; 2]);
}

#[tokio::test]
async fn sighup_drains() {
    let mut lab = Lab::bare().await;
    // The tests themselves may run under `nohup`.
    lab.wrap_executors(&["env", "--default-signal=HUP"], r#"exec "$@""#);
    lab.start(&["a"], &[]).await;
    lab.define("job: {command: work go}").await;
    let run = lab.trigger("job").await;
    lab.noted("job", "start", 1).await;
    lab.supervisor("a").unwrap().signal(Signal::SIGHUP);
    lab.in_state("a", "leaving").await;
    lab.supervisor("a").unwrap().signal(Signal::SIGHUP);
    lab.release("go");
    assert!(lab.await_exit("a").await.unwrap().success());
    assert_eq!(lab.outcome("job", run).await.summary.state, Succeeded);
    assert_eq!(lab.notes("job", "start").len(), 1);
}
