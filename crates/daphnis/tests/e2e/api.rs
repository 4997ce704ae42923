//! What programs rely on: version checks, idempotency keys, limits, metrics and logs in JSON.

use daphnis_sandbox::{LinkState, free_address, process::Signal};
use serde_json::{Value, json};

use crate::lab::{Answer, Database, Lab, SHORT_SESSION, assert_has, http};

const JOB: &str = "/api/v1/namespaces/default/jobs/job";

#[tokio::test]
async fn an_edit_of_a_revision_that_is_no_longer_current_changes_nothing() {
    let lab = Lab::new(&[], &[]).await;
    lab.write("two.yaml", "jobs: {job: {command: echo 2}, other: {command: 'true'}}");
    lab.define("job: {command: echo 1}").await;
    assert_has(&lab.refused("apply -f two.yaml --if-revision job=0").await, "already exists");
    assert_has(&lab.refused("apply -f two.yaml --if-revision job=2").await, "at revision 1, not 2");
    assert!(!lab.cli("jobs").await.contains("other"));

    let edit = |text| json!({"jobs": {"job": {"command": text}}, "if_revision": {"job": 1}});
    let apply = "POST /api/v1/namespaces/default/apply";
    let (first, second) = tokio::join!(lab.call(apply, edit("echo a")), lab.call(apply, edit("echo b")));
    assert_eq!((first.status.min(second.status), first.status.max(second.status)), (200, 412));
    assert_has(&lab.refused("rollback job 1 --if-revision 1").await, "somebody has changed it");
    assert_has(&lab.refused("delete job --if-revision 1").await, "somebody has changed it");
    lab.cli("delete job --if-revision 2").await;
}

#[tokio::test]
async fn a_trigger_repeated_with_its_key_runs_once_also_through_another_server() {
    let mut lab = Lab::on(Database::Postgres, &[]).await;
    lab.start(&["a"], &[]).await;
    let (_second, url) = lab.second_server().await;
    lab.define("job: {command: note ran}").await;
    let trigger = |url: &str, param| {
        let request = http().post(format!("{url}{JOB}/trigger")).bearer_auth(lab.token());
        Answer::to(request.header("Idempotency-Key", "payday-1").json(&json!({"param": param})))
    };
    let (one, two, three) = tokio::join!(trigger(&lab.url(), "p"), trigger(&url, "p"), trigger(&url, "p"));
    assert!(one.status == 200 && one.body == two.body && two.body == three.body, "{one:?} {two:?} {three:?}");
    lab.cli("trigger job --wait").await;
    let again = lab.cli("trigger job --param p --idempotency-key payday-1 --wait").await;
    assert_has(&again, one.body["run"].as_str().unwrap());
    assert_eq!(trigger(&url, "another").await.status, 409);
    assert_eq!((lab.runs("job").await.len(), lab.notes("job", "ran").len()), (2, 2));
}

#[tokio::test]
async fn too_many_or_too_large_requests_are_refused_but_never_a_stop() {
    let mut lab = Lab::on(Database::Sqlite, &["--rate-limit", "2"]).await;
    lab.start(&[], &[]).await;
    lab.define("job: {command: 'true'}").await;
    let large = lab.call(&format!("POST {JOB}/rerun"), json!({"run": "x".repeat((2 << 20) + 1)})).await;
    let list = lab.call(&format!("POST {JOB}/trigger"), json!({"shards_from": ["x".repeat(16 << 20)]})).await;
    assert_eq!((large.status, list.status), (413, 413));
    assert_has(large.body["error"].as_str().unwrap(), "limit of 2 MiB");

    let (flooder, get) = (lab.new_token("flooder --role operator").await, format!("GET {JOB}"));
    for token in [&*flooder, "wrong"] {
        let refusal = loop {
            let answer = Answer::to(lab.request(token, &get, Value::Null)).await;
            if answer.status == 429 {
                break answer;
            }
        };
        assert_eq!(refusal.headers["retry-after"], "1");
    }
    assert_eq!(Answer::to(lab.request(&flooder, &format!("POST {JOB}/force-stop"), Value::Null)).await.status, 200);
    assert_eq!(lab.run_as(&flooder, "jobs").await.code, Some(0));
    assert_eq!(lab.call(&get, Value::Null).await.status, 200);
}

fn value(metrics: &Value, series: &str) -> Option<f64> {
    metrics.as_str().unwrap().lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[tokio::test]
async fn metrics_count_what_happened_and_an_executor_without_its_lease_is_not_ready() {
    let (mut lab, address) = (Lab::new(&[], &[]).await, free_address().unwrap().to_string());
    lab.start_executor("a", &[SHORT_SESSION, &["--listen", &address, "--slots", "2", "--log-format", "json"]].concat())
        .await
        .unwrap();
    let token = lab.cli("secret --metrics").await;
    let ask = async |path: &str, token: &str| {
        Answer::to(http().get(format!("http://{address}{path}")).bearer_auth(token.trim())).await
    };
    lab.define("fails: {shards: 3, command: 'false'}\n busy: {shards: 3, command: work never}\n ticks: {schedule: '@every 1s', command: 'true'}").await;
    lab.complete("fails").await;
    lab.runs_in("ticks", daphnis_model::run::State::Succeeded, 1).await;
    lab.cli("disable ticks").await;
    lab.trigger("busy").await;
    lab.noted("busy", "start", 2).await;

    let reaches = async |scrape: &dyn Fn() -> reqwest::RequestBuilder, expected: &[(&str, f64)]| {
        for (series, expected) in expected {
            let is_so = async || (value(&Answer::to(scrape()).await.body, series) == Some(*expected)).then_some(());
            lab.until(&format!("{series} to be {expected}"), is_so).await;
        }
    };
    let of_server = || lab.request(&lab.token(), "GET /metrics", Value::Null);
    let of_executor = || http().get(format!("http://{address}/metrics")).bearer_auth(token.trim());
    let server = [
        (r#"daphnis_outcomes_total{ns="default",state="failed"}"#, 3.0),
        (r#"daphnis_running_attempts{ns="default"}"#, 2.0),
        (r#"daphnis_queued_shards{ns="default"}"#, 1.0),
        (r#"daphnis_jobs{ns="default",state="disabled"}"#, 1.0),
        (r#"daphnis_open_alerts{ns="default",event="failed"}"#, 1.0),
        (r#"daphnis_journal_backlog_bytes{ns="default"}"#, 0.0),
    ];
    reaches(&of_server, &server).await;
    let executor = [
        (r#"daphnis_executor_attempts_total{ns="default",outcome="failed"}"#, 3.0),
        (r#"daphnis_executor_running_attempts{ns="default"}"#, 2.0),
        (r#"daphnis_executor_queued_shards{ns="default"}"#, 1.0),
    ];
    reaches(&of_executor, &executor).await;
    let (server, executor) = (Answer::to(of_server()).await.body, Answer::to(of_executor()).await.body);
    assert!(value(&server, r#"daphnis_start_lateness_seconds_count{ns="default"}"#) >= Some(1.0));
    assert!((0.1..5.0).contains(&value(&executor, r#"daphnis_executor_lease_margin_seconds{ns="default"}"#).unwrap()));
    assert!(!format!("{server}{executor}").contains("busy"));
    assert_eq!((ask("/metrics", &lab.token()).await.status, ask("/readyz", "none").await.status), (401, 200));

    lab.signal_executor("a", Signal::SIGKILL).unwrap();
    reaches(&of_server, &[(r#"daphnis_failovers_total{ns="default"}"#, 2.0)]).await;
    lab.set_links("a", LinkState::Cut);
    let status = async || {
        http().get(format!("http://{address}/readyz")).send().await.ok().map(|answer| answer.status().as_u16())
    };
    lab.until("it to say that it is not ready", async || status().await.filter(|status| *status == 503)).await;
    lab.set_links("a", LinkState::Open);
    lab.until("it to be ready again", async || status().await.filter(|status| *status == 200)).await;

    let lines: Vec<Value> = lab.log("a").lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(lines.iter().any(|line| line["level"] == "INFO" && line["message"].as_str().unwrap().contains("joined")));
}

#[tokio::test]
async fn completions_work_in_a_shell() {
    let lab = crate::lab::fleet_on("127.0.0.1:1");
    let mut bash = std::process::Command::new("bash");
    let script = lab.ok(&["completions", "bash"]).await.unwrap();
    std::fs::write(lab.folder().join("script"), script).unwrap();
    bash.args([
        "-c",
        "source ./script; COMP_WORDS=(daphnis force); COMP_CWORD=1; _daphnis daphnis force daphnis; echo $COMPREPLY",
    ]);
    assert_eq!(bash.current_dir(lab.folder()).output().unwrap().stdout, b"force-stop\n");
}
