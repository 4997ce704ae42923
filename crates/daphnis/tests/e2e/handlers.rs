//! One conformance suite for the three SDKs, then what the executor does about workers that misbehave.
//!
//! Each SDK has a conformance worker with the same handlers. `behave` acts by its shard's parameter.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use daphnis_model::{api::ExecutorRow, run::State::*, time::to_the_second};
use daphnis_sandbox::{LinkState, process, process::Signal};

use crate::lab::{Lab, SHORT_SESSION, assert_has, repository};

/// Quoted for a shell. `tests/run` builds these.
pub fn built(path: &Path) -> String {
    assert!(path.exists(), "{} is not built; use tests/run", path.display());
    format!("\"{}\"", path.display())
}

pub fn rust() -> String {
    built(&Path::new(env!("CARGO_BIN_EXE_daphnis")).with_file_name("examples/conformance"))
}

fn java() -> String {
    format!(
        "java -XX:TieredStopAtLevel=1 -jar {}",
        built(&repository().join("sdk/java/conformance/target/daphnis-conformance.jar"))
    )
}

fn python() -> String {
    format!(
        "{} {}",
        built(&repository().join("sdk/python/.venv/bin/python")),
        built(&repository().join("sdk/python/conformance/worker.py"))
    )
}

/// The words of each line of the workers' own ledger that starts with `event`.
pub fn lines(lab: &Lab, event: &str) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(lab.folder().join("workers")).unwrap_or_default();
    text.lines()
        .map(|line| line.split(' ').map(String::from).collect::<Vec<_>>())
        .filter(|words| words[0] == event)
        .collect()
}

pub async fn await_lines(lab: &Lab, event: &str, count: usize) -> Vec<Vec<String>> {
    lab.until(&format!("{count} `{event}` lines"), async || {
        Some(lines(lab, event)).filter(|lines| lines.len() >= count)
    })
    .await
}

const SHARD: usize = 3;
const PID: usize = 5;
const EXTRA: usize = 6;

fn is_alive(pid: &str) -> bool {
    process::is_alive(pid.parse().unwrap())
}

/// Defines a job. `handler` is the handler's name, and perhaps more of its settings.
async fn define(lab: &Lab, worker: &str, job: &str, handler: &str, fields: &str) {
    lab.define(&format!(
        "{job}: {{env: {{LEDGER: workers}}, handler: {{worker: 'exec {worker}', name: {handler}}}, {fields}}}"
    ))
    .await;
}

async fn a_handler_gets_its_context_and_its_own_log_and_result(worker: &str) {
    let lab = Lab::new(&["a"], &[]).await;
    define(&lab, worker, "结算", "echo", "shards: [北, 'a \"b\"', c]").await;
    let run = lab.trigger("结算 --param p").await;
    assert_eq!(lab.outcome("结算", run).await.summary.state, Succeeded);
    for (attempt, param) in lab.attempts("结算").await.into_iter().zip(["北", "a \"b\"", "c"]) {
        let (shard, at) = (attempt.shard, to_the_second(run.at));
        assert_eq!(
            attempt.message.as_deref().unwrap(),
            format!("default|结算|{run}||a|{shard}|3|{param}|p|{at}|1|{}", attempt.fence)
        );
        assert_eq!(
            lab.cli(&format!("logs 结算 --shard {shard}")).await,
            format!("first from {shard}\nsecond from {shard}\n")
        );
    }
}

async fn a_handler_lists_the_shards_of_its_run(worker: &str) {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define(&format!(
        "job: {{shards: {{from: {{worker: 'exec {worker}', name: list}}}}, command: 'echo $DAPHNIS_SHARD_PARAM >> keys'}}"
    ))
    .await;
    lab.cli("trigger job --param 北,,b,北 --wait").await;
    assert_eq!(BTreeSet::from_iter(lab.lines("keys")), ["b", "北"].map(String::from).into());
    lab.cli("trigger job --param 150 --wait").await;
    assert_eq!((lab.lines("keys").len(), BTreeSet::from_iter(lab.lines("keys")).len()), (152, 152));
    let run = lab.outcome("job", lab.trigger("job --param 10001").await).await.summary;
    assert_has(&run.cause.unwrap(), "over the limit of 10000");
}

async fn errors_checkpoints_progress_and_requests_reach_the_executor(worker: &str) {
    let lab = Lab::new(&["a"], &[]).await;
    for (handler, fields, state, message) in [
        ("fail", "", Failed, "boom"),
        ("nonesuch", "", Failed, "echo"),
        ("resume", "retry: {times: 1, backoff: 0s}", Succeeded, "ff0061"),
        ("behave", "shards: [ticks], stall_timeout: 2s", Succeeded, ""),
        ("behave", "shards: [heed], stall_timeout: 1s", TimedOut, "stalled"),
        ("reschedule", "param: never", Failed, "has 1 fields"),
        ("reschedule", "param: '@yearly'", Succeeded, ""),
    ] {
        define(&lab, worker, "job", &format!("{handler}, isolation: shared"), fields).await;
        let run = lab.complete("job").await.summary;
        assert_eq!(run.state, state, "{handler}: {:?}", run.cause);
        assert_has(run.cause.as_deref().unwrap_or_default(), message);
    }
    assert_has(&lab.cli("jobs").await, "@yearly");
    assert_has(&lab.cli("logs job").await, "alarm (critical): rescheduled: @yearly");
}

async fn a_handler_that_heeds_a_stop_has_its_hooks_in_the_same_worker_which_lives_on(worker: &str) {
    let lab = Lab::new(&["a"], &[]).await;
    define(&lab, worker, "job", "behave", "shards: [heed, child], grace: 30s").await;
    for round in 1..=2 {
        let run = lab.trigger("job").await;
        await_lines(&lab, "start", 2 * round).await;
        let child = await_lines(&lab, "child", round).await.pop().unwrap();
        lab.cli("force-stop job --wait").await;
        assert_eq!(lab.detail("job", run).await.summary.state, Stopped);
        assert!(!is_alive(&child[EXTRA]));
    }
    let all = ["start", "before", "end", "post"].map(|event| lines(&lab, event));
    assert_eq!(all.each_ref().map(Vec::len), [4; 4]);
    assert_eq!(all.iter().flatten().map(|line| &line[PID]).collect::<BTreeSet<_>>().len(), 1);
    assert!(is_alive(&all[0][0][PID]) && all[3].iter().all(|hook| hook[EXTRA] == "operator"));
    assert_has(&lab.cli("logs job --shard 0").await, "released");
}

async fn a_thread_that_does_not_heed_takes_its_worker_with_it_and_a_sibling_is_requeued(worker: &str) {
    let lab = Lab::new(&["a"], &[]).await;
    for (round, stubborn) in (1..).zip(["spin", "read", "thread"]) {
        define(&lab, worker, "job", "behave", &format!("shards: [{stubborn}, once], grace: 2s, max_failovers: 0"))
            .await;
        let run = lab.trigger("job").await;
        let first = await_lines(&lab, "start", 3 * round - 1).await.pop().unwrap();
        lab.cli("force-stop job --shard 0 --wait").await;
        assert!(!is_alive(&first[PID]), "{stubborn}");
        let hooks = lines(&lab, "post");
        assert!(
            hooks.len() == round && hooks[round - 1][SHARD] == "0" && hooks[round - 1][PID] != first[PID],
            "{stubborn}: {hooks:?}"
        );
        let shards = lab.outcome("job", run).await.shard_states;
        assert_eq!(
            [(shards[0].state, shards[0].attempt), (shards[1].state, shards[1].attempt)],
            [(Stopped, Some(1)), (Succeeded, Some(2))]
        );
    }
}

async fn a_stop_that_comes_before_the_thread_has_started_wins(worker: &str) {
    let lab = Lab::new(&["a"], &[]).await;
    let slow = format!("sh -c ''touch starting; until [ -e go ]; do sleep 0.05; done; exec \"$@\"'' sh {worker}");
    define(&lab, &slow, "job", "behave", "shards: [spin]").await;
    let run = lab.trigger("job").await;
    lab.until("the worker to be starting", async || lab.folder().join("starting").exists().then_some(())).await;
    lab.cli("force-stop job").await;
    lab.until("the stop", async || lab.cli("logs job").await.contains("stopping").then_some(())).await;
    lab.release("go");
    assert_eq!(lab.outcome("job", run).await.summary.state, Stopped);
    assert_eq!((lines(&lab, "start").len(), lines(&lab, "post").len()), (0, 1));
}

async fn a_crash_fails_its_attempts_and_the_next_run_has_a_fresh_worker(worker: &str) {
    let lab = Lab::new(&["a"], &[]).await;
    define(&lab, worker, "job", "behave", "shards: [crash]").await;
    for _ in 0..2 {
        assert_has(&lab.complete("job").await.summary.cause.unwrap(), "the worker failed: exit status 3");
    }
    assert_eq!(lines(&lab, "start").iter().map(|line| &line[PID]).collect::<BTreeSet<_>>().len(), 2);
}

async fn a_handler_gets_its_date_and_its_upstream_results_and_sets_an_output(worker: &str) {
    let lab = Lab::new(&["a"], &[]).await;
    let command = "echo 果$DAPHNIS_SHARD > $DAPHNIS_OUTPUT";
    lab.define(&format!(
        "up: {{schedule: '30 2 * * *', timezone: Asia/Shanghai, shards: [n, s], command: '{command}'}}"
    ))
    .await;
    define(&lab, worker, "job", "chain", "after: [up]").await;
    lab.cli("trigger up --at 2025-01-02 --param p").await;
    let detail = lab.detail("job", lab.runs_in("job", Succeeded, 1).await[0].run).await;
    assert_eq!(
        detail.shard_states[0].output.as_ref().unwrap(),
        "2025-01-02|2024-12-31T18:30:00Z|up:0:n:p:果0,up:1:s:p:果1"
    );
}

macro_rules! conformance {
    ($($test:ident),+) => {
        conformance!(@ rust: $($test),+);
        conformance!(@ java: $($test),+);
        conformance!(@ python: $($test),+);
    };
    (@ $sdk:ident: $($test:ident),+) => {
        mod $sdk {
            $(#[tokio::test]
            async fn $test() {
                super::$test(&super::$sdk()).await;
            })+
        }
    };
}

conformance!(
    a_handler_lists_the_shards_of_its_run,
    a_handler_gets_its_date_and_its_upstream_results_and_sets_an_output,
    a_handler_gets_its_context_and_its_own_log_and_result,
    errors_checkpoints_progress_and_requests_reach_the_executor,
    a_handler_that_heeds_a_stop_has_its_hooks_in_the_same_worker_which_lives_on,
    a_thread_that_does_not_heed_takes_its_worker_with_it_and_a_sibling_is_requeued,
    a_stop_that_comes_before_the_thread_has_started_wins,
    a_crash_fails_its_attempts_and_the_next_run_has_a_fresh_worker
);

#[tokio::test]
async fn an_async_rust_handler_that_ignores_a_stop_is_dropped_and_its_worker_lives_on() {
    let lab = Lab::new(&["a"], &[]).await;
    define(&lab, &rust(), "job", "ignore", "grace: 4s").await;
    lab.trigger("job").await;
    let start = await_lines(&lab, "start", 1).await.remove(0);
    lab.cli("force-stop job --wait").await;
    assert!(is_alive(&start[PID]));
}

#[tokio::test]
async fn isolation_says_what_shares_a_worker_and_idle_ones_leave() {
    for (isolation, fields, workers) in [
        ("shared, idle_timeout: 1s", "", 1),
        ("job, idle_timeout: 1s", "", 2),
        ("attempt", "", 4),
        ("~", "failover: false", 4),
    ] {
        let lab = Lab::new(&["a"], &[]).await;
        for job in ["x", "y"] {
            define(
                &lab,
                &rust(),
                job,
                &format!("behave, isolation: {isolation}"),
                &format!("shards: [heed, heed], {fields}"),
            )
            .await;
            lab.trigger(job).await;
        }
        let pids: BTreeSet<_> =
            await_lines(&lab, "start", 4).await.into_iter().map(|mut line| line.remove(PID)).collect();
        assert_eq!(pids.len(), workers, "{isolation}");
        tokio::join!(lab.cli("force-stop x --wait"), lab.cli("force-stop y --wait"));
        lab.until("the workers to leave", async || pids.iter().all(|pid| !is_alive(pid)).then_some(())).await;
    }
}

#[tokio::test]
async fn a_worker_is_replaced_after_max_calls_and_its_running_calls_finish() {
    for idle_timeout in ["1h", "none"] {
        let lab = Lab::new(&["a"], &[]).await;
        let handler = format!("behave, max_calls: 3, idle_timeout: {idle_timeout}");
        define(&lab, &rust(), "job", &handler, "shards: [heed, heed, heed, heed, heed, heed, heed]").await;
        lab.trigger("job").await;
        let mut calls = BTreeMap::<String, u32>::new();
        for mut line in await_lines(&lab, "start", 7).await {
            *calls.entry(line.remove(PID)).or_default() += 1;
        }
        let (spent, last): (Vec<_>, Vec<_>) = calls.iter().partition(|(_, count)| **count == 3);
        assert_eq!((spent.len(), last.len()), (2, 1), "{calls:?}");
        assert!(calls.keys().all(|pid| is_alive(pid)));
        lab.cli("force-stop job --wait").await;
        lab.until("the spent workers to leave", async || spent.iter().all(|(pid, _)| !is_alive(pid)).then_some(()))
            .await;
        assert!(is_alive(last[0].0));
    }
}

#[tokio::test]
async fn a_worker_that_misbehaves_gets_a_clear_outcome_backs_off_and_harms_no_other_job() {
    let lab = Lab::new(&["a"], SHORT_SESSION).await;
    define(&lab, &rust(), "bystander", "behave", "shards: [heed]").await;
    lab.trigger("bystander").await;
    let hello = r#"exec > "$DAPHNIS_WORKER_OUT"; echo '{"type": "hello", "protocol": 1}'"#;
    for (script, cause) in [
        (
            "echo no module named billing; exit 7".into(),
            "did not start: exit status 7; its last output: no module named billing",
        ),
        ("sleep 600".into(), "not ready within its start_timeout of 2s"),
        (hello.replace(": 1", ": 9") + "; sleep 600", "it speaks protocol 9"),
        (format!("{hello}; cat /dev/zero"), "flooded its channel"),
        (format!("{hello}; yes"), "not a message"),
        (format!(r#"{hello}; yes '{{"type": "log", "id": 1, "text": "x"}}'"#), "timeout of 7s"),
    ] {
        let worker = serde_json::to_string(&script).unwrap();
        lab.define(&format!(
            "job: {{timeout: 7s, grace: 500ms, handler: {{worker: {worker}, name: any, start_timeout: 2s}}}}"
        ))
        .await;
        lab.refused("trigger job --wait").await;
        assert_has(&lab.cli("status job").await, cause);
        assert_has(&lab.cli("why job").await, cause);
    }
    lab.define("job: {retry: {times: 2, backoff: 0s}, handler: {worker: 'date +%s%3N >> tries', name: any}}").await;
    lab.complete("job").await;
    let tries: Vec<i64> = std::fs::read_to_string(lab.folder().join("tries"))
        .unwrap()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    assert!(tries.len() == 3 && tries[1] - tries[0] >= 500 && tries[2] - tries[1] >= 1000, "{tries:?}");
    assert_eq!(lab.attempt_states("bystander").await, [Running]);
}

#[tokio::test]
async fn workers_die_with_their_executor_and_its_lease_and_one_stop_reaches_failed_over_threads() {
    let lab = Lab::new(&["a", "b", "c"], SHORT_SESSION).await;
    define(&lab, &rust(), "job", "behave", "shards: [read, read, read], grace: 1s").await;
    let run = lab.trigger("job").await;
    await_lines(&lab, "start", 3).await;
    let workers_of = |name| {
        lines(&lab, "start")
            .into_iter()
            .map(|mut line| line.remove(PID))
            .filter(|pid| lab.processes_of(name).contains(&pid.parse().unwrap()))
            .collect::<Vec<_>>()
    };
    let doomed = [workers_of("b"), workers_of("c")].concat();
    lab.set_links("c", LinkState::Cut);
    lab.signal_executor("b", Signal::SIGKILL).unwrap();
    await_lines(&lab, "start", 5).await;
    assert!(doomed.len() == 2 && !doomed.iter().any(|pid| is_alive(pid)));
    lab.cli("force-stop job --wait").await;
    assert_eq!(lab.detail("job", run).await.summary.state, Stopped);
    assert_eq!(lines(&lab, "post").iter().map(|line| &*line[SHARD]).collect::<BTreeSet<_>>(), ["0", "1", "2"].into());
    assert!(!lines(&lab, "start").iter().any(|line| is_alive(&line[PID])));
}

#[tokio::test]
async fn each_sdks_example_runs() {
    let mut lab = Lab::bare().await;
    lab.env[0].1.insert_str(0, &format!("{}:", repository().join("sdk/python/.venv/bin").display()));
    lab.start(&["a"], &[]).await;
    let settle = built(&Path::new(env!("CARGO_BIN_EXE_daphnis")).with_file_name("examples/settle"));
    for (folder, job) in [
        ("sdk/java/example", "count-primes"),
        ("sdk/python/example", "count-words"),
        ("crates/daphnis-worker/examples", "settle-in-rust"),
    ] {
        let folder = repository().join(folder);
        let file = std::fs::read_to_string(folder.join("jobs.yaml"))
            .unwrap()
            .replace("target/release/examples/settle", &settle);
        lab.apply(&format!("{file}    workdir: {}\n", built(&folder))).await.unwrap();
        lab.cli(&format!("trigger {job} --wait")).await;
    }
}

#[tokio::test]
async fn what_a_failed_handler_leaves_behind_is_gone_before_its_retry() {
    let lab = Lab::new(&["a"], &[]).await;
    let script = r#"exec 3> "$DAPHNIS_WORKER_OUT" < "$DAPHNIS_WORKER_IN"; echo '{"type": "hello", "protocol": 1}' >&3
        read -r job; read -r run; sleep 600 & echo '{"type": "done", "id": 1, "ok": false}' >&3
        read -r run; grep -qs '^State:.[^Z]' /proc/$!/status && ok=false || ok=true
        echo "{\"type\": \"done\", \"id\": 2, \"ok\": $ok}" >&3; read -r shutdown"#;
    let worker = serde_json::to_string(script).unwrap();
    lab.define(&format!("job: {{retry: {{times: 1, backoff: 0s}}, handler: {{worker: {worker}, name: any}}}}")).await;
    lab.complete("job").await;
    assert_eq!(lab.attempt_states("job").await, [Failed, Succeeded]);
}

#[tokio::test]
async fn a_reload_gives_new_calls_a_fresh_worker_and_lets_running_ones_go_on() {
    for (isolation, has_neighbour) in [("job, idle_timeout: 1h", false), ("shared, idle_timeout: none", true)] {
        let lab = Lab::new(&["a"], &[]).await;
        define(&lab, &rust(), "job", &format!("behave, isolation: {isolation}"), "shards: [heed, heed]").await;
        if has_neighbour {
            define(&lab, &rust(), "neighbour", &format!("echo, isolation: {isolation}"), "").await;
        }
        lab.trigger("job --shard 0").await;
        let old = await_lines(&lab, "start", 1).await.remove(0).remove(PID);
        let reloaded = lab.run(&["reload", "job"]).await.unwrap();
        assert_eq!(reloaded.code, Some(0));
        assert_eq!(reloaded.stderr.contains("are reloaded too"), has_neighbour);
        lab.trigger("job --shard 1").await;
        let new = await_lines(&lab, "start", 2).await.remove(1).remove(PID);
        assert!(old != new && is_alive(&old) && lines(&lab, "end").is_empty());
        lab.cli("force-stop job --shard 0 --wait").await;
        lab.until("the old worker to exit", async || (!is_alive(&old)).then_some(())).await;
        assert!(is_alive(&new));
    }
}

#[tokio::test]
async fn a_handler_that_cannot_load_is_reported_before_its_first_run() {
    let lab = Lab::new(&["a"], &[]).await;
    for (job, worker) in [("rust", rust()), ("java", java()), ("python", python())] {
        define(&lab, &worker, job, "ecko, idle_timeout: none", "").await;
    }
    lab.write("worker.sh", "seq 100; echo no module named billing; exit 1");
    define(&lab, "sh worker.sh", "crash", "echo, idle_timeout: none", "").await;
    for (job, reason) in [("rust", "ecko"), ("java", "ecko"), ("python", "ecko"), ("crash", "no module named billing")]
    {
        assert_has(&lab.alerted("cannot_start", job).await.detail, reason);
        assert_has(&lab.cli(&format!("why {job}")).await, reason);
        assert!(lab.attempts(job).await.is_empty());
    }
    assert_has(&lab.cli("jobs").await, "unplaced");
    let is_listed = async || lab.list::<Vec<ExecutorRow>>("executors").await[0].cannot_start.contains_key("python");
    assert!(is_listed().await);
    define(&lab, &python(), "python", "echo", "").await;
    lab.until("the edit to end the report", async || (!is_listed().await).then_some(())).await;

    lab.write("worker.sh", &format!("exec {}", rust()));
    lab.cli("reload crash").await;
    lab.until("the report to end", async || (!lab.cli("why crash").await.contains("billing")).then_some(())).await;
    assert_eq!(lab.complete("crash").await.summary.state, Succeeded);
}

#[tokio::test]
async fn what_a_worker_prints_before_it_is_ready_is_in_the_log_of_the_attempt_that_started_it() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.write("worker.sh", &format!("echo reading the settings; exec {}", rust()));
    define(&lab, "sh worker.sh", "job", "echo", "").await;
    assert_eq!(lab.complete("job").await.summary.state, Succeeded);
    assert_has(&lab.cli("logs job").await, "reading the settings");
}

#[tokio::test]
async fn a_listing_has_the_start_timeout_of_the_handler_with_the_same_worker() {
    let lab = Lab::new(&["a"], &[]).await;
    let handler = "worker: sleep 600, name: echo";
    lab.define(&format!("job: {{shards: {{from: {{{handler}}}}}, handler: {{{handler}, start_timeout: 1s}}}}")).await;
    lab.trigger("job").await;
    lab.explained("job", "start_timeout of 1s").await;
}
