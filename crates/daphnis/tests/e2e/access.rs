//! Tokens, roles, namespaces and the audit trail.

use std::{collections::BTreeSet, time::Duration};

use daphnis_model::access::{AuditRow, NamespaceRow, Role, TokenRow};
use daphnis_store::{Connector, Read, Transport, ZooKeeperOptions};
use daphnis_testbed::postgres;
use serde_json::{Value, json};

use crate::lab::{Answer, Database, Lab, assert_has, on_both_databases};

on_both_databases!(
    every_route_is_tried_with_every_role,
    a_token_is_stored_hashed_and_ends_when_it_expires_or_is_revoked,
    every_change_and_order_is_in_the_audit_trail,
);

/// The least role of each operation. Those with a star need a token of the whole cluster.
const NEEDS: [(Role, &str); 4] = [
    (
        Role::Viewer,
        "listNamespaces export listJobs listRuns listAttempts readLog listAlerts listChannels listExecutors getJob \
         listRevisions getStatus why getStop listCalendars getBackfill listPools listPauses listSilences searchLogs \
         getReport listDrills getDrill getDrillReport whoAmI logOut",
    ),
    (
        Role::Operator,
        "testChannel drain undrain restart rebalance reload enable disable trigger forceStop rerun backfill \
         enableJobs disableJobs pause resume forceStopJobs silence endSilence acknowledge",
    ),
    (Role::Editor, "apply deleteChannel deleteCalendar deletePool deleteJob rollback"),
    (
        Role::Admin,
        "createNamespace deleteNamespace* listTokens createToken* revokeToken listAudit restore declareDead \
         signOutPerson* startDrill advanceDrill endDrill",
    ),
];

async fn every_route_is_tried_with_every_role(database: Database) {
    let mut lab = Lab::on(database, &[]).await;
    lab.start(&[], &[]).await;
    lab.cli("namespace create other").await;
    let mut tokens = Vec::new();
    for role in Role::ALL {
        for scope in ["", "default", "other"] {
            let flag = if scope.is_empty() { String::new() } else { format!(" --namespace {scope}") };
            tokens.push((*role, scope, lab.new_token(&format!("{role}-{scope}-token --role {role}{flag}")).await));
        }
    }
    let document = lab.call("GET /api/openapi.json", Value::Null).await.body;
    let mut tried = BTreeSet::new();
    for (template, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap().iter().filter(|(key, _)| *key != "parameters") {
            let id = operation["operationId"].as_str().unwrap();
            let listed = NEEDS.iter().flat_map(|(role, ids)| ids.split(' ').map(move |listed| (*role, listed)));
            let (needs, listed) = listed.into_iter().find(|(_, listed)| listed.trim_end_matches('*') == id).expect(id);
            assert_eq!(operation["x-role"], needs.as_str(), "{id}");
            let path = template.replace("{namespace}", "default").replace("{job}", "job").replace("{name}", "nobody");
            let item = match id {
                "readLog" => "1.0.1",
                "getBackfill" => "1.1.0.0.0",
                _ => "1",
            };
            let line = format!("{} {}", method.to_uppercase(), path.replace("{id}", item));
            let line = if id == "getReport" { line + "?from=1h" } else { line };
            let body = match id {
                "apply" => json!({"jobs": {"job": {"command": "true"}}}),
                "enableJobs" | "disableJobs" | "forceStopJobs" => json!({"jobs": ["job"]}),
                "pause" => json!({"reason": "test"}),
                "silence" => json!({"for": "1m"}),
                "acknowledge" => json!({"all": true}),
                "searchLogs" => json!({"grep": "text"}),
                "rollback" => json!({"revision": 1}),
                "rerun" => json!({"run": "20260101T000000Z"}),
                "backfill" => json!({"from": "2026-01-01", "to": "2026-01-02"}),
                "createToken" => json!({"name": "made", "role": "viewer"}),
                _ => Value::Null,
            };
            lab.define("job: {command: 'true'}").await;
            for token in ["", "wrong", &lab.secret] {
                let status = Answer::to(lab.request(token, &line, body.clone())).await.status;
                assert!([401, 429].contains(&status), "{line} with `{token}`: {status}");
            }
            for (role, scope, token) in &tokens {
                let is_in_scope = scope.is_empty()
                    || (!listed.ends_with('*') && (*scope == "default" || !template.contains("{namespace}")));
                let Answer { status, body, .. } = Answer::to(lab.request(token, &line, body.clone())).await;
                assert_eq!(
                    status == 403,
                    *role < needs || !is_in_scope,
                    "{line} as {role} of `{scope}`: {status} {body}"
                );
                assert!(
                    [200, 403, 404, 409].contains(&status) || (id, status) == ("logOut", 400),
                    "{line} as {role}: {status} {body}"
                );
            }
            tried.insert(id);
        }
    }
    assert_eq!(tried.len(), NEEDS.iter().flat_map(|(_, ids)| ids.split(' ')).count());
    for (role, scope, token) in &tokens {
        let status = async |line| Answer::to(lab.request(token, line, Value::Null)).await.status;
        assert_eq!(status("GET /metrics").await, if scope.is_empty() { 200 } else { 403 }, "{role}");
        assert_eq!(status("POST /api/v1/namespaces/default/logs").await, 401);
    }
    for (line, is_open) in
        [("GET /healthz", true), ("GET /readyz", true), ("GET /metrics", false), ("GET /api/openapi.json", false)]
    {
        assert_eq!(Answer::to(lab.request("", line, Value::Null)).await.status == 200, is_open, "{line}");
    }
}

async fn a_token_is_stored_hashed_and_ends_when_it_expires_or_is_revoked(database: Database) {
    let mut lab = Lab::on(database, &[]).await;
    lab.start(&[], &[]).await;
    let (brief, lasting) =
        (lab.new_token("brief --role viewer --expires 1s").await, lab.new_token("lasting --role viewer").await);
    assert_has(&lab.refused("token create lasting --role admin").await, "already");
    assert_has(&lab.refused("token create admin --role viewer").await, "already");
    lab.until("it to expire", async || lab.run_as(&brief, "jobs").await.stderr.contains("expired at").then_some(()))
        .await;
    assert_eq!(lab.run_as(&lasting, "jobs").await.code, Some(0));

    let stored = match &lab.postgres {
        Some(postgres) => postgres.dump().await,
        None => ["db", "db-wal"]
            .map(|end| {
                String::from_utf8_lossy(&std::fs::read(lab.folder().join(format!("server/history.{end}"))).unwrap())
                    .into_owned()
            })
            .concat(),
    };
    let shown = [stored, lab.cli("token list --json").await, lab.cli("audit").await, lab.log("server")].concat();
    assert_has(&shown, "lasting");
    assert!([&*lasting, &lab.token(), &lab.secret, postgres::PASSWORD].iter().all(|secret| !shown.contains(secret)));

    assert_has(&lab.refused("token create early --role admin --namespace later").await, "no namespace `later`");
    lab.cli("namespace create team").await;
    let lead = lab.new_token("lead --role admin --namespace team").await;
    assert_has(&lab.run_as(&lead, "token create wider --role viewer").await.stderr, "namespace `team` alone");
    assert_has(&lab.run_as(&lead, "token revoke lasting").await.stderr, "no token `lasting`");
    assert_eq!(lab.run_as(&lead, "token create mate --role editor -n team").await.code, Some(0));
    let seen: Vec<TokenRow> = serde_json::from_str(&lab.run_as(&lead, "token list --json").await.stdout).unwrap();
    assert_eq!(seen.iter().map(|row| &*row.name).collect::<Vec<_>>(), ["mate", "lead"]);
    let seen: Vec<AuditRow> = serde_json::from_str(&lab.run_as(&lead, "audit --json").await.stdout).unwrap();
    assert!(seen.len() == 5 && seen.iter().all(|row| row.namespace.as_deref() == Some("team")), "{seen:?}");

    let temporary = lab.new_token("temporary --role admin --expires 1h").await;
    assert!(
        !lab.run_as(&temporary, "token create heir --role admin --json").await.stdout.contains("\"expires_at\": null")
    );
    for _ in 0..5 {
        lab.run_as(&lead, "force-stop job").await;
    }
    assert!((1..=2).contains(&lab.list::<Vec<AuditRow>>("audit --action open-namespace --target default").await.len()));

    lab.cli("token revoke lasting").await;
    assert_has(&lab.run_as(&lasting, "jobs").await.stderr, "does not accept this token");
}

async fn every_change_and_order_is_in_the_audit_trail(database: Database) {
    let mut lab = Lab::on(database, &[]).await;
    lab.start(&["a"], &[]).await;
    let (viewer, editor) = (lab.new_token("watcher --role viewer").await, lab.new_token("ci --role editor").await);
    lab.write("one.yaml", "jobs: {job: {command: 'false'}, other: {command: 'true'}}");
    lab.write("two.yaml", "jobs: {job: {command: 'false', schedule: '@yearly', env: {KEY: a-value-to-keep-out}}}");
    for line in
        ["apply -f one.yaml", "apply -f two.yaml --dry-run", "apply -f two.yaml", "trigger job --param p --wait"]
    {
        lab.run_as(&editor, line).await;
    }
    let rerun = format!("rerun job {} --wait", lab.runs("job").await[0].run);
    let orders =
        ["force-stop job --shard 0", "backfill job --from 2020-01-01 --to 2020-01-01", "rollback job 1", "disable job"];
    for line in [&*rerun].iter().chain(&orders).chain(&[
        "trigger job",
        "drain a",
        "undrain a",
        "rebalance",
        "restart a",
        "delete other",
    ]) {
        lab.run_as(&editor, line).await;
    }
    assert_has(&lab.run_as(&viewer, "enable job").await.stderr, "needs the role operator");

    let trail: Vec<AuditRow> = lab.list("audit --namespace default").await;
    let line = |AuditRow { entry, .. }: &AuditRow| {
        format!("{} {} {} {}", entry.actor, entry.action, entry.target.as_deref().unwrap_or("-"), entry.result)
    };
    let mut lines: Vec<String> = trail.iter().rev().map(line).collect();
    lines[..3].sort();
    let done = |list: &'static str, more: &'static str| {
        list.split(',').map(|entry| format!("ci {entry} done")).chain([more.into()]).collect::<Vec<String>>()
    };
    assert_eq!(lines, [done("apply -,apply job,apply other,apply job,trigger job,rerun job,force-stop job,backfill job,rollback job,disable job", "ci trigger job failed"), done("drain a,undrain a,rebalance -,restart a,delete other", "watcher enable job denied")].concat());
    assert!(trail.iter().all(|row| row.entry.address.as_ref().unwrap().starts_with("127.")));
    let shown = lab.cli("audit --actor ci --action apply --target job").await;
    assert!(
        shown.contains("updated, revision 2; env.KEY, schedule")
            && !shown.contains("a-value")
            && shown.lines().count() == 3,
        "{shown}"
    );
}

fn access(lab: &Lab, secret: &str, namespace: &str) -> ZooKeeperOptions {
    ZooKeeperOptions {
        hosts: lab.zookeeper.hosts(),
        secret: secret.parse().unwrap(),
        session_timeout: Duration::from_secs(10),
        namespace: Some(namespace.parse().unwrap()),
        transport: Transport::default(),
        outlasts_outages: false,
    }
}

async fn can_read(lab: &Lab, secret: &str, namespace: &str, path: &str) -> bool {
    let Ok(store) = access(lab, secret, namespace).connect().await else { return false };
    let read = store.read(&[Read::Data(path.into())]).await;
    store.close().await;
    read.is_ok()
}

#[tokio::test]
async fn one_teams_executor_reaches_nothing_of_anothers_and_a_deleted_namespace_leaves_nothing() {
    let mut lab = Lab::new(&[], &[]).await;
    lab.define("ours: {command: 'true'}").await;
    lab.cli("namespace create team").await;
    let (secret, editor) = (lab.cli("secret -n team").await, lab.new_token("ci --role editor -n team").await);
    lab.write("team.secret", &secret);
    lab.launch_executor("t", &["--secret-file", "team.secret"]).await.unwrap();
    lab.write("team.yaml", "jobs: {theirs: {command: env}}");
    assert_has(&lab.run_as(&editor, "apply -f team.yaml").await.stderr, "namespace `team` alone");
    for line in ["apply -f team.yaml -n team", "trigger theirs --wait -n team"] {
        assert_eq!(lab.run_as(&editor, line).await.code, Some(0), "{line}");
    }
    assert!(!lab.cli("logs theirs -n team").await.contains(&lab.secret));
    assert!(can_read(&lab, &secret, "team", "/team/controls/theirs").await);
    assert!(!can_read(&lab, &secret, "team", "/default/controls/ours").await);
    assert_eq!(lab.run_as(&editor, "namespace").await.stdout.lines().count(), 2);

    assert_has(&lab.refused("namespace delete team").await, "has jobs or executors");
    lab.cli("delete theirs --wait -n team").await;
    lab.supervisor("t").unwrap().signal(daphnis_sandbox::process::Signal::SIGTERM);
    lab.await_exit("t").await.unwrap();
    lab.until("it to be deleted", async || {
        (lab.run(&["namespace", "delete", "team"]).await.unwrap().code == Some(0)).then_some(())
    })
    .await;
    assert_eq!(lab.list::<Vec<NamespaceRow>>("namespace list").await.len(), 1);
    assert_has(&lab.refused("jobs -n team").await, "no namespace `team`");
    lab.cli("namespace create team").await;
    assert_has(&lab.run_as(&editor, "jobs -n team").await.stderr, "does not accept");
    lab.cli("apply -f team.yaml -n team").await;
    assert_eq!(lab.cli("runs -n team --json").await.trim(), "[]");
    assert!(!can_read(&lab, &secret, "team", "/team/controls/theirs").await);
    lab.write("team.secret", &lab.cli("secret -n team --generation 2").await);
    lab.launch_executor("t", &["--secret-file", "team.secret"]).await.unwrap();
    lab.cli("trigger theirs --wait -n team").await;
    lab.until("its log", async || lab.cli("logs theirs -n team").await.contains("DAPHNIS_JOB=theirs").then_some(()))
        .await;
}

#[tokio::test]
async fn the_secret_is_rotated_while_jobs_run_and_then_the_old_one_opens_nothing() {
    let mut lab = Lab::new(&["a", "b"], &[]).await;
    lab.define("job: {schedule: '@every 1s', shards: 2, catch_up: all, overlap: queue, command: echo ran; note ran}")
        .await;
    let (old, new) = (lab.secret.clone(), lab.cli("secret").await.trim().to_owned());
    let old_of_namespace = lab.cli("secret -n default").await;
    for secret in [format!("{old},{new}"), format!("{new}\r\n{old}\r\n"), new.clone()] {
        if secret == new {
            lab.cli(&format!("relock --zookeeper {}", lab.zookeeper.hosts())).await;
            assert!(!can_read(&lab, &old, "default", "/default/controls/job").await);
            assert!(!can_read(&lab, &old_of_namespace, "default", "/default/controls/job").await);
        }
        lab.secret = secret;
        lab.write("namespace.secret", &lab.cli("secret -n default").await);
        lab.kill_server();
        lab.start_server().await.unwrap();
        for name in ["a", "b"] {
            lab.supervisor(name).unwrap().signal(daphnis_sandbox::process::Signal::SIGTERM);
            lab.await_exit(name).await.unwrap();
            lab.start_executor(name, &["--secret-file", "namespace.secret"]).await.unwrap();
        }
    }
    let notes = lab.noted("job", "ran", lab.notes("job", "ran").len() + 4).await;
    crate::lab::assert_every_second_once(&notes, 2);
    let run = lab.complete("job").await.summary.run;
    assert_has(&lab.cli(&format!("logs job --run {run} --shard 0")).await, "ran");
}

#[tokio::test]
async fn a_namespace_that_its_team_has_ruined_keeps_no_other_from_being_served() {
    let mut lab = Lab::new(&[], &[]).await;
    lab.cli("namespace create team").await;
    let store = access(&lab, &lab.cli("secret -n team").await, "team").connect().await.unwrap();
    store.write(&[daphnis_model::txn::Op::Set("/team".into(), b"rubbish".into(), None)]).await.unwrap();
    lab.kill_server();
    lab.start_server().await.unwrap();
    assert_has(&lab.refused("jobs -n team").await, "did not write");
    assert_has(&lab.log("server"), "namespace `team` is not served");
    assert_eq!(lab.call("GET /readyz", Value::Null).await.status, 200);
}
