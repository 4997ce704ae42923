//! A fault of one host, or one noisy job, is not the other jobs' problem.

use daphnis_model::run::State::*;
use daphnis_sandbox::free_address;

use crate::lab::{Lab, assert_has, http};

/// Only `b` has the program `special` on its path, the folder `here`, and the file `secret`.
async fn uneven_fleet() -> Lab {
    let mut lab = Lab::bare().await;
    lab.write("a/.keep", "");
    lab.write("b/here/.keep", "");
    lab.write("b/bin/special", "#!/bin/sh\nexec work 0s\n");
    lab.write("script", "#!/usr/bin/env special\n");
    for file in ["b/bin/special", "script"] {
        std::fs::set_permissions(lab.folder().join(file), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    }
    lab.wrap_executors(&[], r#"cd $DAPHNIS_NAME && PATH=$PWD/bin:$PATH exec "$@""#);
    lab.start(&["a", "b"], &[]).await;
    lab
}

#[tokio::test]
async fn what_one_executor_cannot_start_runs_on_another_and_spends_no_retry() {
    let lab = uneven_fleet().await;
    for (job, task) in [
        ("program", "command: [special]"),
        ("script", "command: special --now"),
        ("assignment", "command: MODE=fast special"),
        ("interpreter", "command: ../script"),
        ("folder", "workdir: here, command: work 0s"),
        ("worker", "param: 0s, handler: {worker: 'test -d here && exec $WITNESS witness worker', name: work}"),
    ] {
        lab.define(&format!("{job}: {{shards: 4, placement: {{prefer: {{name: a}}}}, {task}}}")).await;
        assert_eq!(lab.complete(job).await.summary.state, Succeeded, "{job}");
        assert!(lab.notes(job, "end").iter().map(|note| &note.executor).eq(["b"; 4]), "{job}");
        // The next run is kept away from `a`.
        let tries = lab.attempts(job).await.len();
        lab.complete(job).await;
        assert_eq!(lab.attempts(job).await.len(), tries + 4, "{job}");
    }
    assert_has(&lab.alerted("cannot_start", "program").await.detail, "on a: cannot start special");
    assert_has(&lab.cli("why folder").await, "Executor a could not start it");
    assert_has(&lab.run(&["executors"]).await.unwrap().stderr, "`a` could not start job `script`");
}

#[tokio::test]
async fn a_shard_fails_when_no_executor_can_start_it_and_a_retry_prefers_another() {
    let lab = Lab::new(&["a", "b"], &[]).await;
    lab.define("missing: {command: [no-such-program]}\n flaky: {retry: {times: 1, backoff: 0s}, command: 'exit 1'}")
        .await;
    for job in ["missing", "flaky"] {
        assert_eq!(lab.complete(job).await.summary.state, Failed);
        let mut executors: Vec<_> = lab.attempts(job).await.into_iter().map(|attempt| attempt.executor).collect();
        executors.sort();
        assert!(executors.iter().map(|name| &**name).eq(["a", "b"]), "{job}: {executors:?}");
    }
}

#[tokio::test]
async fn a_job_that_began_and_exits_with_127_is_not_run_again() {
    let lab = Lab::new(&["a", "b"], &[]).await;
    lab.define("job: {command: 'note paid; no-such-program'}").await;
    assert_eq!(lab.complete("job").await.summary.state, Failed);
    assert_eq!(lab.notes("job", "paid").len(), 1);
}

#[tokio::test]
async fn an_executor_repairs_its_folder_and_takes_no_work_while_it_cannot() {
    let mut lab = Lab::new(&["b"], &[]).await;
    let address = free_address().unwrap();
    lab.start_executor("a", &["--listen", &address.to_string()]).await.unwrap();
    let readiness = async || http().get(format!("http://{address}/readyz")).send().await.unwrap().status().as_u16();
    lab.define("job: {shards: 4, command: work 0s}\n pinned: {placement: {require: {name: a}}, command: work 0s}")
        .await;
    let folder = lab.folder().join("a");
    std::fs::rename(&folder, lab.folder().join("deleted")).unwrap();
    std::fs::remove_dir_all(lab.folder().join("deleted")).unwrap();
    lab.cli("trigger pinned --wait").await;

    std::fs::rename(&folder, lab.folder().join("moved")).unwrap();
    std::fs::write(&folder, "").unwrap();
    lab.cli("trigger job --wait").await;
    lab.in_state("a", "unhealthy").await;
    lab.until("a not to be ready", async || (readiness().await == 503).then_some(())).await;
    assert_has(&lab.alerted("executor_unhealthy", "a").await.detail, "cannot use");
    let waiting = lab.trigger("pinned").await;
    assert_has(&lab.explained("pinned", "1 unhealthy").await, "Executor a is unhealthy");

    std::fs::remove_file(&folder).unwrap();
    assert_eq!(lab.outcome("pinned", waiting).await.summary.state, Succeeded);
    assert_eq!(readiness().await, 200);
}

#[tokio::test]
async fn with_few_descriptors_shards_wait_their_turn_and_keep_their_logs() {
    let mut lab = Lab::bare().await;
    lab.wrap_executors(&[], r#"ulimit -n 128 && exec "$@""#);
    lab.start(&["a"], &[]).await;
    lab.define("job: {shards: 80, command: 'echo hello; sleep 0.1'}").await;
    assert_eq!(lab.complete("job").await.summary.shards, [(Succeeded, 80)].into());
    assert_eq!(lab.cli("logs job").await.matches("hello").count(), 80);
    assert_has(&lab.log("a"), "the limit of 128 open files allows");
}

#[tokio::test]
async fn a_reader_of_standard_error_that_has_stopped_holds_up_nothing() {
    let mut lab = Lab::new(&[], &[]).await;
    // The pipe is full before the executor writes its first line.
    let fill = "mkfifo full && exec 2<>full && dd if=/dev/zero of=full bs=1 oflag=nonblock 2>/dev/null";
    lab.wrap_executors(&[], &format!(r#"{fill}; exec "$@""#));
    lab.start_executor("a", &[]).await.unwrap();
    lab.define("job: {command: work 0s}").await;
    lab.cli("trigger job --wait").await;
    lab.signal_executor("a", daphnis_sandbox::process::Signal::SIGKILL).unwrap();
    lab.cli("trigger job --wait").await;
    assert_eq!(lab.log("a"), "");
}

#[tokio::test]
async fn noisy_jobs_with_large_secrets_cost_a_neighbour_neither_its_life_nor_its_log() {
    let lab = Lab::new(&["a"], &["--session-timeout", "10s"]).await;
    let secret: String = (0..700).map(|line| format!("{line:064}\n")).collect();
    lab.write("bundle", &secret);
    lab.define(
        "noisy: {shards: 40, env: {BUNDLE: {file: bundle}}, command: 'yes an ordinary line | head -c 3000000'}
 quiet: {command: 'for i in $(seq 50); do echo line $i; sleep 0.02; done; work go'}",
    )
    .await;
    let quiet = lab.trigger("quiet").await;
    assert_eq!(lab.complete("noisy").await.summary.state, Succeeded);
    lab.release("go");
    lab.outcome("quiet", quiet).await;
    assert_eq!(lab.attempt_states("quiet").await, [Succeeded]);
    assert_eq!(lab.cli("logs quiet").await.matches("line ").count(), 50);
}

#[tokio::test]
async fn an_attempt_that_died_with_a_shared_worker_gets_one_of_its_own() {
    let lab = Lab::new(&["a"], &[]).await;
    let worker = crate::handlers::rust();
    // The first shard never heeds its stall timeout, so each of its runs costs the worker that it is in.
    lab.define(&format!(
        "job: {{schedule: '@every 1s', shards: [read, ticks], stall_timeout: 1s, grace: 100ms, max_failovers: 0, \
         env: {{LEDGER: workers}}, handler: {{worker: 'exec {worker}', name: behave}}}}"
    ))
    .await;
    let attempts = async || lab.attempts("job").await;
    lab.until("the healthy shard to finish", async || attempts().await.into_iter().find(|row| row.state == Succeeded))
        .await;
    let first = attempts().await[0].run;
    assert_has(&lab.cli(&format!("logs job --run {first}")).await, "the worker was killed");
}
