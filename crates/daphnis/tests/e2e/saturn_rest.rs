//! Saturn's REST API, as its clients call it.

use daphnis_model::run::State::*;
use serde_json::{Value, json};

use crate::lab::{Answer, Database, Lab, assert_has, on_both_databases};

on_both_databases!(a_job_is_created_run_stopped_changed_and_deleted);

/// Saturn's commands read /etc/profile, which replaces the path.
const COMMANDS: &str = "0=$WITNESS witness note zero,1=$WITNESS witness work go";

fn definition(name: &str, commands: &str, more: Value) -> Value {
    let mut config = json!({"jobType": "SHELL_JOB", "cron": "0 0 0 1 1 ? 2099", "shardingTotalCount": 1, "shardingItemParameters": commands});
    config.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    json!({"jobName": name, "description": "结算", "jobConfig": config})
}

/// Checks the status, and returns the body or, of an error, the message.
async fn expect(lab: &Lab, line: &str, body: Value, status: u16) -> Value {
    let request = lab.request("", &line.replacen(' ', " /rest/v1", 1), body).basic_auth("anybody", Some(lab.token()));
    let mut answer = Answer::to(request).await;
    assert_eq!(answer.status, status, "{line}: {}", answer.body);
    if status >= 400 { answer.body["message"].take() } else { answer.body }
}

async fn a_job_is_created_run_stopped_changed_and_deleted(database: Database) {
    let mut lab = Lab::on(database, &[]).await;
    lab.start(&[], &[]).await;
    let create = definition("job", COMMANDS, json!({"shardingTotalCount": 2, "timeoutSeconds": 600, "enabled": true}));
    assert_eq!(expect(&lab, "POST /default/jobs", create.clone(), 201).await, "");
    expect(&lab, "POST /default/jobs", create, 400).await;
    assert_eq!(expect(&lab, "POST /default/jobs/job/run", Value::Null, 400).await, "job's status is not {READY}");
    expect(&lab, "POST /default/jobs/job/enable", Value::Null, 200).await;
    expect(&lab, "POST /default/job/enable", Value::Null, 201).await;
    assert_eq!(expect(&lab, "POST /default/jobs/job/run", Value::Null, 400).await, "no executor found for this job");

    lab.start_executor("a", &[]).await.unwrap();
    expect(&lab, "POST /default/jobs/job/run", Value::Null, 204).await;
    expect(&lab, "POST /default/jobs/job/run", Value::Null, 400).await;
    lab.noted("job", "start", 1).await;
    lab.noted("job", "zero", 1).await;
    assert_eq!(expect(&lab, "GET /default/jobs", Value::Null, 200).await[0]["runningStatus"], "RUNNING");
    let refusal = expect(&lab, "POST /default/jobs/job/stop", Value::Null, 400).await;
    assert_eq!(refusal, "job cannot be stopped while its status is READY or RUNNING");
    expect(&lab, "POST /default/jobs/job/disable", Value::Null, 200).await;
    assert_eq!(expect(&lab, "GET /default/jobs/job", Value::Null, 200).await["runningStatus"], "STOPPING");
    let update = json!({"jobConfig": {"jobParameter": "p", "jobType": "JAVA_JOB"}});
    assert_eq!(expect(&lab, "POST /default/jobs/job", update.clone(), 400).await, "job's status is not {STOPPED}");
    lab.until("shard 0 to end", async || lab.attempt_states("job").await.contains(&Succeeded).then_some(())).await;
    expect(&lab, "POST /default/jobs/job/stop", Value::Null, 204).await;
    lab.runs_in("job", Stopped, 1).await;

    expect(&lab, "POST /default/jobs/job", update, 200).await;
    expect(&lab, "PUT /default/jobs/job/cron", json!({"cron": "0 30 2 * * ?"}), 200).await;
    assert_eq!(
        expect(&lab, "PUT /default/job/cron", json!({"cron": "x"}), 400).await,
        "The cron expression is invalid: x"
    );
    let info = expect(&lab, "GET /default/jobs/job", Value::Null, 200).await;
    let (config, statistics) = (&info["jobConfig"], &info["statistics"]);
    assert_eq!(json!([info["runningStatus"], info["enabled"], info["description"]]), json!(["STOPPED", false, "结算"]));
    let keys = [
        "jobType",
        "cron",
        "jobParameter",
        "timeoutSeconds",
        "shardingItemParameters",
        "processCountInterValSeconds",
        "failover",
    ];
    assert_eq!(
        json!(keys.map(|key| &config[key])),
        json!(["SHELL_JOB", "0 30 2 * * ?", "p", 600, COMMANDS, 300, null])
    );
    assert!(statistics["lastBeginTime"].as_i64().unwrap() <= statistics["lastCompleteTime"].as_i64().unwrap());
    assert!(statistics["processCount"].as_u64() <= Some(2) && statistics["processErrorCount"].as_u64() <= Some(1));

    expect(&lab, "DELETE /default/jobs/job", Value::Null, 204).await;
    assert_eq!(expect(&lab, "GET /default/jobs/job", Value::Null, 404).await, "The job {job} does not exists.");
    assert_has(&lab.cli("audit --action force-stop").await, "admin");
}

#[tokio::test]
async fn linked_jobs_alarms_and_namespaces_work_as_in_saturn() {
    let lab = Lab::new(&["a"], &[]).await;
    expect(
        &lab,
        "POST /default/jobs",
        definition("second", "0=$WITNESS witness note ran", json!({"jobType": "PASSIVE_SHELL_JOB", "cron": ""})),
        201,
    )
    .await;
    expect(&lab, "POST /default/jobs", definition("first", "0=true", json!({"downStream": "second"})), 201).await;
    let all = expect(&lab, "GET /default/allJobs", Value::Null, 200).await;
    assert_eq!(json!([all[0]["downStream"], all[1]["upStream"]]), json!(["second", "first"]));
    expect(&lab, "DELETE /default/jobs/first", Value::Null, 404).await;
    let results = expect(&lab, "POST /default/jobs/first/runDownStream", json!({}), 200).await;
    assert_eq!(results, json!([{"jobName": "second", "success": false, "message": "job's status is not {READY}"}]));
    lab.cli("enable first second").await;
    expect(&lab, "POST /default/jobs/first/run", Value::Null, 204).await;
    lab.noted("second", "ran", 1).await;

    lab.define("both: {after: {all: [first, second], within: 1h}, command: 'true'}").await;
    let refusal =
        expect(&lab, "POST /default/jobs", definition("extra", "0=true", json!({"downStream": "both"})), 400).await;
    assert_has(refusal.as_str().unwrap(), "waits for all");
    lab.cli("delete both --wait").await;

    let alarm = |executor| json!({"jobName": "first", "executorName": executor, "level": "CRITICAL", "name": "Ledger", "title": "off by 3"});
    expect(&lab, "POST /default/alarms/raise", alarm("nobody"), 404).await;
    expect(&lab, "POST /default/alarms/raise", alarm("a"), 201).await;
    lab.until("the alarm", async || lab.cli("alerts first").await.contains("off by 3").then_some(())).await;

    let copy = json!({"namespace": "copy", "zkCluster": "any", "srcNamespace": "default", "createBy": "me"});
    expect(&lab, "POST /namespaces/createNamespaceAndImportJobs", copy.clone(), 201).await;
    expect(&lab, "POST /namespaces", copy, 400).await;
    assert_eq!(expect(&lab, "GET /namespaces/copy", Value::Null, 200).await["namespace"], "copy");
    lab.define("third: {command: 'true'}").await;
    let line = "POST /namespaces/importJobFromNamespaceToNamespace?srcNamespace=default&destNamespace=copy&createBy=me";
    assert_eq!(expect(&lab, line, Value::Null, 200).await, json!({"success": ["third"], "fail": ["first", "second"]}));
    assert!(!lab.cli("jobs -n copy").await.contains("yes"));
    expect(&lab, "DELETE /namespaces/copy", Value::Null, 200).await;
    assert_eq!(expect(&lab, "GET /copy/jobs", Value::Null, 404).await, "The namespace {copy} does not exists.");
    expect(&lab, "DELETE /namespaces/default", Value::Null, 400).await;
    assert_eq!(lab.cli("jobs").await.lines().count(), 4);
}

#[tokio::test]
async fn mistakes_get_saturns_answers_and_every_route_checks_the_role() {
    let lab = Lab::new(&[], &[]).await;
    for (more, status, message) in [
        (json!({"jobType": "CRON"}), 400, "Invalid request. Parameter: {jobType} is malformed"),
        (json!({"shardingTotalCount": null}), 400, "Invalid request. Missing parameter: {shardingTotalCount}"),
        (json!({"shardingTotalCount": "one"}), 500, "shardingTotalCount"),
        (json!({"jobType": "MSG_JOB"}), 400, "jobType"),
    ] {
        assert_has(
            expect(&lab, "POST /default/jobs", definition("job", "0=true", more), status).await.as_str().unwrap(),
            message,
        );
    }
    assert_eq!(
        Answer::to(lab.request(&lab.token(), "POST /rest/v1/default/jobs", Value::Null).body("{}")).await.status,
        415
    );
    expect(&lab, "POST /default/jobs", definition("job", "0=true", Value::Null), 201).await;
    lab.cli("namespace create other").await;
    let forged =
        lab.request("", "POST /rest/v1/default/jobs/job/enable", Value::Null).basic_auth("", Some(lab.token()));
    assert_eq!(Answer::to(forged.header("Origin", "https://example.com")).await.status, 403);

    let mut body = definition("job", "0=true", Value::Null);
    let more = json!({"namespace": "other", "zkCluster": "z", "srcNamespace": "default", "executorName": "a", "level": "l", "name": "n", "title": "t"});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let routes = [
        "GET /default/jobs,GET /default/jobs/job,GET /default/allJobs,GET /all/jobs?queue=q,GET /namespaces/default",
        "POST /default/jobs/job/enable,POST /default/job/enable,POST /default/jobs/job/disable,POST /default/job/disable,\
         POST /default/jobs/job/run,POST /default/jobs/job/stop,POST /default/jobs/job/runDownStream,POST /default/alarms/raise",
        "POST /default/jobs,POST /default/jobs/job,PUT /default/jobs/job/cron,PUT /default/job/cron,DELETE /default/jobs/job,\
         POST /namespaces/importJobFromNamespaceToNamespace?srcNamespace=default&destNamespace=other",
        "POST /namespaces,POST /namespaces/createNamespaceAndImportJobs,POST /namespaces/asyncCreateNamespaceAndImportJobs,\
         DELETE /namespaces/other",
    ];
    let mut tokens = vec![String::new()];
    for role in ["viewer", "operator", "editor", "admin"] {
        tokens.push(lab.new_token(&format!("a-{role} --role {role}")).await);
    }
    for (rank, token) in tokens.iter().enumerate() {
        for (needs, line) in
            (1..).zip(routes).flat_map(|(needs, lines)| lines.split(',').map(move |line| (needs, line)))
        {
            let body = if line.starts_with("PUT") { json!({"cron": "0 0 1 * * ?"}) } else { body.clone() };
            let answer = Answer::to(lab.request(token, &line.replacen(' ', " /rest/v1", 1), body)).await;
            let refusal = [401, 403].into_iter().find(|status| *status == answer.status);
            assert_eq!(
                refusal,
                (rank < needs).then_some(if rank == 0 { 401 } else { 403 }),
                "{line} with token {rank}: {answer:?}"
            );
            assert!(
                answer.status < 500 && (answer.status < 400 || answer.body["message"].is_string()),
                "{line}: {answer:?}"
            );
        }
    }
}
