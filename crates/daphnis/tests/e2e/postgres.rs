//! PostgreSQL as people run it: with failover, a pooler, TLS, other applications and faults.

use daphnis_model::{api::ExecutorRow, layout::NodeKey, run::State::Succeeded};
use daphnis_sandbox::{
    Output, free_address,
    process::{self, Signal},
};
use daphnis_testbed::{postgres::Postgres, receivers::Hook};
use serde_json::Value;

use crate::{
    lab::{Database, Lab, assert_has},
    visitor::Visitor,
};

async fn await_readiness(lab: &Lab, status: u16, text: &str) {
    let is_so = async || {
        Some(lab.call("GET /readyz", Value::Null).await)
            .filter(|answer| answer.status == status && answer.body.to_string().contains(text))
    };
    lab.until(&format!("/readyz to answer {status} {text}"), is_so).await;
}

async fn refusal_of_server(lab: &Lab, url: &str) -> String {
    let address = free_address().unwrap();
    lab.refused(&format!("server --zookeeper {} --data-dir other --listen {address} --database {url}", lab.zookeeper()))
        .await
}

#[tokio::test]
async fn a_server_leaves_a_primary_that_has_become_read_only() {
    let (mut lab, old, new) = (Lab::bare().await, Postgres::start().await, Postgres::start().await);
    let make_read_only = async |postgres: &Postgres, state: &str| {
        postgres.ask(&format!("ALTER SYSTEM SET default_transaction_read_only = {state}")).await;
        postgres.ask("SELECT pg_reload_conf()").await;
    };
    make_read_only(&new, "on").await;
    let hosts = format!("{},{}", old.address(), new.address());
    lab.server_flags = vec!["--database".into(), old.url().replace(&old.address().to_string(), &hosts)];
    lab.start(&["a"], &[]).await;
    lab.define("job: {command: 'true'}").await;
    lab.complete("job").await;

    make_read_only(&old, "on").await;
    await_readiness(&lab, 503, "takes no writes").await;
    let run = lab.trigger("job").await;
    new.restore(&old.dump().await).await;
    make_read_only(&new, "off").await;
    await_readiness(&lab, 200, "").await;
    assert_eq!(lab.outcome("job", run).await.summary.state, Succeeded);
    assert_eq!(
        (&*old.ask("SELECT count(*) FROM runs").await, &*new.ask("SELECT count(*) FROM runs").await),
        ("1\n", "2\n")
    );
}

#[tokio::test]
async fn history_works_through_pgbouncer_in_transaction_mode() {
    let (mut lab, postgres) = (Lab::bare().await, Postgres::start().await);
    let (_pooler, url) = postgres.start_pooler();
    lab.server_flags = vec!["--database".into(), url];
    lab.start(&["a"], &[]).await;
    let _second = lab.second_server().await;
    lab.define("job: {schedule: '@every 1s', shards: 3, command: echo pooled}").await;
    let run = lab.runs_in("job", Succeeded, 3).await[0].run;
    let lines = ["jobs", "runs", "executors", "alerts", "audit", "why job", "status job", "report --from 1h"];
    futures_util::future::join_all(lines.repeat(3).into_iter().map(|line| lab.cli(line))).await;
    assert_has(&lab.cli(&format!("logs job --run {run}")).await, "pooled");
    assert!(!(lab.log("server") + &lab.log("second")).contains("prepared statement"));
}

#[tokio::test]
async fn the_certificate_is_checked_as_the_url_asks() {
    let (mut lab, mut postgres) = (Lab::bare().await, Postgres::start().await);
    lab.cli(&format!("certificates tls right={} wrong=db.example", postgres.address().ip())).await;
    lab.cli("certificates foreign").await;
    let url = postgres.url();
    let works = async |lab: &mut Lab, flags: &str| {
        lab.server_flags = format!("--database {url}{flags}").split(' ').map(Into::into).collect();
        lab.start_server().await.unwrap();
        lab.kill_server();
    };
    assert_has(&refusal_of_server(&lab, &format!("{url}?sslmode=verify-full")).await, "TLS");
    postgres.use_certificate(&lab.folder().join("tls/right.pem")).await;
    works(&mut lab, "?sslmode=verify-full&sslrootcert=tls/ca.crt").await;
    works(&mut lab, "?sslmode=verify-full --ca-file tls/ca.crt").await;
    assert_has(&refusal_of_server(&lab, &format!("{url}?sslmode=verify-full")).await, "--ca-file");

    postgres.use_certificate(&lab.folder().join("tls/wrong.pem")).await;
    works(&mut lab, "?sslmode=verify-ca&sslrootcert=tls/ca.crt").await;
    assert_has(
        &refusal_of_server(&lab, &format!("{url}?sslmode=verify-full&sslrootcert=tls/ca.crt")).await,
        "not valid for name",
    );
    assert_has(
        &refusal_of_server(&lab, &format!("{url}?sslmode=verify-ca&sslrootcert=foreign/ca.crt")).await,
        "UnknownIssuer",
    );
}

#[tokio::test]
async fn a_database_that_cannot_hold_our_data_is_refused_and_left_as_it_is() {
    let (lab, postgres) = (Lab::bare().await, Postgres::start().await);
    postgres.ask("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0").await;
    let latin = format!("{}latin", postgres.url().trim_end_matches("postgres"));
    assert_has(&refusal_of_server(&lab, &latin).await, "its encoding is LATIN1");

    postgres.ask("CREATE TABLE migrations (version BIGINT); INSERT INTO migrations VALUES (20240101)").await;
    assert_has(&refusal_of_server(&lab, &postgres.url()).await, "tables of another application");
    assert_eq!(
        postgres.ask("SELECT string_agg(tablename, ',') FROM pg_tables WHERE schemaname = 'public'").await,
        "migrations\n"
    );
    postgres.ask("CREATE SCHEMA scheduler").await;
    let mut lab = lab;
    lab.server_flags = vec!["--database".into(), format!("{}?options=-csearch_path%3Dscheduler", postgres.url())];
    lab.start_server().await.unwrap();
    assert_eq!(postgres.ask("SELECT * FROM public.migrations").await, "20240101\n");
}

#[tokio::test]
async fn an_event_that_the_database_refuses_holds_up_no_other() {
    let mut lab = Lab::on(Database::Postgres, &[]).await;
    lab.start(&["a"], &[]).await;
    lab.define("job: {command: 'true'}").await;
    let postgres = lab.postgres.take().unwrap();
    postgres.ask("ALTER TABLE runs ADD CONSTRAINT picky CHECK (param <> 'poison')").await;
    let poisoned = lab.trigger("job --param poison").await;
    assert_eq!(lab.complete("job").await.summary.state, Succeeded);
    lab.alerted("history_gap", "the journal").await;

    postgres.ask("ALTER TABLE runs DROP CONSTRAINT picky").await;
    lab.kill_server();
    lab.start_server().await.unwrap();
    let store = lab.store().await;
    lab.until("an empty journal", async || store.children(NodeKey::Journal).await.unwrap().is_empty().then_some(()))
        .await;
    assert_eq!(lab.detail("job", poisoned).await.summary.param.as_deref(), Some("poison"));
}

#[tokio::test]
async fn a_frozen_database_hangs_no_command_and_a_sign_out_holds_on_every_server() {
    let mut lab = Lab::on(Database::Postgres, &[]).await;
    lab.start(&["a"], &[]).await;
    let (_second, url) = lab.second_server().await;
    lab.define("job: {command: work go}").await;
    lab.trigger("job").await;
    lab.noted("job", "start", 1).await;
    let here = Visitor::with_token(&lab, &lab.token()).await;
    let there = Visitor { server: url, ..here.clone() };
    assert_eq!(there.get("/ns/default/jobs").await.status, 200);

    let postgres = lab.postgres.take().unwrap();
    let signal_all =
        |signal| process::tree(postgres.pid().unwrap()).into_iter().for_each(|pid| process::send(pid, signal));
    signal_all(Signal::SIGSTOP);
    let checks = async {
        assert_eq!(lab.list::<Vec<ExecutorRow>>("executors").await[0].running, None);
        await_readiness(&lab, 503, "does not answer").await;
        assert_has(&lab.cli("why job").await, "unknown");
        assert_has(&lab.refused("runs").await, "the database does not answer");
        lab.cli("force-stop job --wait").await;
        assert_eq!(there.get("/ns/default/jobs").await.status, 200);
        here.post("/sign-out", &[]).await;
        assert_eq!(here.get("/ns/default/jobs").await.status, 303);
        lab.until("the other server to know", async || {
            (there.get("/ns/default/jobs").await.status == 303).then_some(())
        })
        .await;
    };
    let checked = futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(checks)).await;
    signal_all(Signal::SIGCONT);
    checked.unwrap();
    lab.until("the session to be gone", async || {
        (postgres.ask("SELECT count(*) FROM sessions").await == "0\n").then_some(())
    })
    .await;
    await_readiness(&lab, 200, "").await;
}

#[tokio::test]
async fn history_moves_from_sqlite_whole() {
    let (mut lab, postgres, hook) = (Lab::new(&["a"], &[]).await, Postgres::start().await, Hook::start().await);
    let jobs =
        "{good: {shards: 2, command: 'printf \"结算\\\\377\"'}, bad: {command: 'false', alerts: {notify: [ops]}}}";
    lab.apply(&format!("channels: {{ops: {{webhook: '{}'}}}}\njobs: {jobs}", hook.url)).await.unwrap();
    lab.cli("trigger good --param 北京 --wait").await;
    lab.complete("bad").await;
    let token = lab.new_token("reader --role viewer").await;
    let views = async |lab: &Lab| {
        let lines = [
            "runs --json",
            "attempts --json",
            "revisions good --json",
            "export",
            "token list --json",
            "audit --json",
            "logs good --shard 1",
        ];
        futures_util::future::join_all(lines.map(|line| lab.cli(line))).await
    };
    let (before, line) = (views(&lab).await, format!("move-history --data-dir server --database {}", postgres.url()));
    assert_has(&lab.refused(&line).await, "another Daphnis is using");
    lab.kill_server();
    assert_has(&lab.cli(&line).await, "Copied 2 runs");
    assert_has(&lab.refused(&line).await, "has a history already");

    lab.server_flags = vec!["--database".into(), postgres.url()];
    lab.start_server().await.unwrap();
    assert_eq!(views(&lab).await, before);
    let Output { code, .. } = lab.run_as(&token, "jobs").await;
    assert_eq!((code, lab.complete("good").await.summary.state), (Some(0), Succeeded));
    assert!(!lab.cli("alerts").await.contains("went_back"));
}
