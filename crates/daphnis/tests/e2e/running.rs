//! What an attempt is given, and how commands and requests run.

use std::{collections::BTreeMap, sync::Arc};

use daphnis_model::{run::State, time::to_the_second};
use daphnis_sandbox::process;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpListener,
};
use tokio_rustls::{TlsAcceptor, rustls};

use crate::lab::{Lab, assert_has};

#[tokio::test]
async fn an_attempt_gets_its_facts_as_variables_and_none_of_the_executors_settings() {
    let lab = Lab::new(&["一号"], &[]).await;
    lab.define(
        "结算🧾: {shards: [north, '$(touch hacked)'], param: full, env: {PORT: 0800}, workdir: /usr, command: [env]}",
    )
    .await;
    let run = lab.trigger("结算🧾 --param `id`;x").await;
    assert_eq!(lab.outcome("结算🧾", run).await.summary.state, State::Succeeded);
    let log = lab.cli("logs 结算🧾 --shard 1").await;
    let mut given: BTreeMap<_, _> =
        log.lines().filter_map(|line| line.strip_prefix("DAPHNIS_")?.split_once('=')).collect();
    assert!(given.remove("CHECKPOINT").is_some() && given.remove("FENCE").unwrap().parse::<u64>().is_ok());
    assert!(given.remove("SCRATCH").is_some() && given.remove("PROCESS_MARK").is_some());
    assert!(given.remove("OUTPUT").is_some());
    let (id, at) = (run.to_string(), to_the_second(run.at));
    let expected = [
        ("NAMESPACE", "default"),
        ("JOB", "结算🧾"),
        ("RUN", &id),
        ("STAGE", ""),
        ("EXECUTOR", "一号"),
        ("SHARD", "1"),
        ("SHARD_COUNT", "2"),
        ("SHARD_PARAM", "$(touch hacked)"),
        ("PARAM", "`id`;x"),
        ("SCHEDULED_AT", &at),
        ("SCHEDULED_DATE", &at[..10]),
        ("PREVIOUS_SCHEDULED_AT", ""),
        ("ATTEMPT", "1"),
    ];
    assert_eq!(given, expected.into());
    assert!(log.contains("\nPORT=0800\n") && !log.contains(&lab.secret));
}

#[tokio::test]
async fn stdin_workdir_and_secrets_from_files_reach_the_job_and_secrets_are_masked() {
    let lab = Lab::new(&["a"], &[]).await;
    std::fs::write(lab.folder().join("password"), "hunter2\r\n").unwrap();
    lab.define(r#"
  job: {stdin: "from stdin\n", workdir: /usr, env: {KEY: {file: password}}, command: 'cat; pwd; note key "$KEY"; printf hun; sleep 0.1; echo ter2 >&2'}
  unreadable: {env: {KEY: {file: nowhere}}, command: 'true'}"#).await;
    lab.cli("trigger job --wait").await;
    assert_eq!(lab.cli("logs job").await, "from stdin\n/usr\n***\n");
    assert_eq!(lab.remarks("job", "key"), ["hunter2"]);
    assert!(!lab.cli("export").await.contains("hunter2"));
    assert_has(&lab.complete("unreadable").await.summary.cause.unwrap(), "env KEY: cannot read nowhere");
}

#[tokio::test]
async fn a_job_runs_as_its_user_or_says_why_it_cannot() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define(r#"
  job: {user: nobody, workdir: /, command: 'echo 1 > "$DAPHNIS_CHECKPOINT" && echo "$(id -un) $USER $(id -G)" > /dev/stdout'}
  unknown: {user: no-such-user, command: 'true'}"#).await;
    let run = lab.complete("job").await.summary;
    if nix::unistd::geteuid().is_root() {
        assert_eq!((run.state, &*lab.cli("logs job").await), (State::Succeeded, "nobody nobody 65534\n"));
    } else {
        assert_has(&run.cause.unwrap(), "the executor is not root");
    }
    assert_has(&lab.complete("unknown").await.summary.cause.unwrap(), "there is no user `no-such-user`");
}

#[tokio::test]
async fn each_way_to_fail_is_named_and_sets_the_exit_status() {
    let lab = Lab::new(&["a"], &[]).await;
    for (fields, cause) in [
        ("shards: 2, command: 'exit $((DAPHNIS_SHARD * 3))'", "exit status 3"),
        ("command: 'kill -SEGV $$'", "killed by SIGSEGV"),
        ("command: [/no/such/program]", "cannot start /no/such/program"),
        ("command: 'true', workdir: /no/such/folder", "cannot use the workdir /no/such/folder"),
    ] {
        lab.define(&format!("job: {{{fields}}}")).await;
        lab.refused("trigger job --wait").await;
        assert_has(&lab.cli("status job").await, cause);
    }
    lab.define("job: {shards: 2, command: 'exit $DAPHNIS_SHARD'}").await;
    lab.cli("trigger job --shard 0 --wait").await;
}

#[tokio::test]
async fn what_the_main_process_leaves_behind_is_ended_and_the_log_says_so() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define(r#"job: {grace: 300ms, command: 'trap "" TERM; setsid sleep 600 & note pid $!'}"#).await;
    lab.cli("trigger job --wait").await;
    assert!(!process::is_alive(lab.remarks("job", "pid")[0].parse().unwrap()));
    assert_has(&lab.cli("logs job").await, "ending the processes that it left behind");
    assert_has(&lab.cli("attempts job").await, "were killed before they had ended");
}

#[tokio::test]
async fn background_work_finishes_before_a_run_succeeds() {
    let lab = Lab::new(&["a"], &[]).await;
    // The background process goes on only once the main one has gone.
    let command = "'(while kill -0 $$ 2>/dev/null; do sleep 0.05; done; sleep 0.3; note finished) &'";
    for (job, fields) in [("graced", "grace: 5m"), ("moved", "grace: 1ms, convention: cron")] {
        lab.define(&format!("{job}: {{{fields}, command: {command}}}")).await;
        assert_eq!(lab.complete(job).await.summary.state, State::Succeeded);
        assert_eq!(lab.notes(job, "finished").len(), 1);
    }
    lab.define("daemon: {convention: cron, timeout: 500ms, command: 'sleep 600 &'}").await;
    assert_eq!(lab.complete("daemon").await.summary.state, State::TimedOut);
}

#[tokio::test]
async fn background_work_that_is_cut_short_is_never_a_plain_success() {
    let lab = Lab::new(&["a"], &[]).await;
    // The shell's parent is its keeper.
    for (harm, cause) in [("kill -9 $PPID", "keeper"), ("exec tail /dev/zero", "memory limit")] {
        let command = format!("'(while kill -0 $$ 2>/dev/null; do sleep 0.05; done; sleep 0.3; {harm}; sleep 600) &'");
        lab.define(&format!("moved: {{convention: cron, memory: 30MiB, command: {command}}}")).await;
        let summary = lab.complete("moved").await.summary;
        assert_eq!(summary.state, State::Failed);
        assert_has(&summary.cause.unwrap(), cause);
        lab.define(&format!("graced: {{grace: 5m, memory: 30MiB, command: {command}}}")).await;
        assert_eq!(lab.complete("graced").await.summary.state, State::Succeeded);
        assert_has(&lab.cli("status graced").await, "in the background were killed");
    }
    // The timeout ends the long grace, and the success of the next stage does not hide the kill.
    let stages = "[{name: first, timeout: 1s, command: 'sleep 600 &'}, {name: second, command: 'true'}]";
    lab.define(&format!("staged: {{grace: 5m, stages: {stages}}}")).await;
    assert_eq!(lab.complete("staged").await.summary.state, State::Succeeded);
    assert_has(&lab.cli("why staged").await, "in the background were killed");
}

#[tokio::test]
async fn a_script_with_crlf_or_a_bom_is_named_as_such_and_python_is_not_buffered_under_a_stall_timeout() {
    use std::os::unix::fs::PermissionsExt;
    let lab = Lab::new(&["a"], &[]).await;
    for (name, text, cause) in [
        ("sh", "#!/bin/sh\r\ntrue\r\n", "ends in CRLF"),
        ("option", "#!/bin/sh -e\r\ntrue\r\n", "ends in CRLF"),
        ("env", "#!/usr/bin/env sh\r\ntrue\r\n", "ends in CRLF"),
        ("bom", "\u{feff}#!/usr/bin/env python3\ntrue\n", "byte order mark"),
    ] {
        let file = lab.folder().join(format!("{name}.sh"));
        std::fs::write(&file, text).unwrap();
        std::fs::set_permissions(file, std::fs::Permissions::from_mode(0o755)).unwrap();
        for command in [format!("./{name}.sh"), format!("[./{name}.sh]")] {
            lab.define(&format!("job: {{command: {command}}}")).await;
            assert_has(&lab.complete("job").await.summary.cause.unwrap(), cause);
        }
    }
    lab.define(r#"job: {stall_timeout: 1m, command: [python3, -c, "import os; print('early'); os._exit(0)"]}"#).await;
    lab.cli("trigger job --wait").await;
    assert_has(&lab.cli("logs job").await, "early");
}

#[tokio::test]
async fn with_one_slot_jobs_triggered_together_each_run_once_and_in_turn() {
    let lab = Lab::new(&["a"], &["--slots", "1"]).await;
    let jobs = ["j1", "j2", "j3", "j4"];
    lab.define(&jobs.map(|job| format!("{job}: {{shards: 2, command: work go}}")).join("\n ")).await;
    let runs = tokio::join!(lab.trigger("j1"), lab.trigger("j2"), lab.trigger("j3"), lab.trigger("j4"));
    lab.until("a job to wait for the slot", async || lab.cli("why j1").await.contains("for a free slot").then_some(()))
        .await;
    lab.release("go");
    for (job, run) in jobs.into_iter().zip(<[_; 4]>::from(runs)) {
        assert_eq!(lab.outcome(job, run).await.summary.state, State::Succeeded);
        assert_eq!(lab.notes(job, "start").len(), 2);
    }
    assert!(lab.ledger().spells().windows(2).all(|pair| pair[0].last_seen <= pair[1].start.at));
}

#[tokio::test]
async fn triggers_wait_their_turn_until_too_many_wait() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {command: work go}").await;
    let (client, url) = (reqwest::Client::new(), format!("{}/api/v1/namespaces/default/jobs/job/trigger", lab.url()));
    let mut requests = tokio::task::JoinSet::new();
    (0..110).for_each(|_| _ = requests.spawn(client.post(&url).bearer_auth(lab.token()).send()));
    let statuses: Vec<u16> =
        requests.join_all().await.into_iter().map(|response| response.unwrap().status().as_u16()).collect();
    assert_eq!([200, 429].map(|status| statuses.iter().filter(|other| **other == status).count()), [100, 10]);
    lab.release("go");
    lab.runs_in("job", State::Succeeded, 100).await;
    assert_eq!(
        lab.notes("job", "start").iter().map(|note| note.run.number).collect::<Vec<_>>(),
        (1..=100).collect::<Vec<_>>()
    );
}

/// Answers with the status in the path and the request as the body. `/hang` never answers.
async fn answer(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> std::io::Result<()> {
    let mut request = Vec::new();
    while !(request.ends_with(b"\r\n\r\n") && request.starts_with(b"GET") || request.ends_with(b"END")) {
        request.push(stream.read_u8().await?);
    }
    let request = String::from_utf8_lossy(&request);
    let status = &request.split(' ').nth(1).unwrap()[1..];
    if status == "hang" {
        return std::future::pending().await;
    }
    let location = if status == "301" { "/200" } else { "http://127.0.0.1:1/" };
    let head = format!("HTTP/1.1 {status} X\r\nLocation: {location}\r\nContent-Length: {}\r\n\r\n", request.len());
    stream.write_all((head + &request).as_bytes()).await?;
    stream.shutdown().await
}

async fn web_server(tls: Option<TlsAcceptor>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let (Ok((stream, _)), tls) = (listener.accept().await, tls.clone()) {
            tokio::spawn(async move {
                if let Some(tls) = tls { answer(tls.accept(stream).await?).await } else { answer(stream).await }
            });
        }
    });
    port
}

/// A server's side of TLS, and its certificate.
fn certified() -> (TlsAcceptor, String) {
    let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(signing_key.serialize_der().into());
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![cert.der().clone()], key)
        .unwrap();
    (Arc::new(config).into(), cert.pem())
}

#[tokio::test]
async fn an_http_job_sends_its_facts_and_succeeds_only_with_an_expected_status() {
    let (mut lab, (trusted, certificate)) = (Lab::bare().await, certified());
    let [plain, secure, impostor] =
        [web_server(None).await, web_server(Some(trusted)).await, web_server(Some(certified().0)).await];
    std::fs::write(lab.folder().join("ca.pem"), certificate).unwrap();
    std::fs::write(lab.folder().join("token"), "Bearer s3cret\n").unwrap();
    lab.env.extend([("SSL_CERT_FILE".into(), "ca.pem".into()), ("ALL_PROXY".into(), "http://127.0.0.1:1".into())]);
    lab.start(&["a"], &[]).await;

    let headers = "{Authorization: {file: token}}";
    lab.define(&format!("job: {{param: \"é\\r\\nX: 1\", http: {{url: 'https://127.0.0.1:{secure}/201', body: END, headers: {headers}}}}}")).await;
    lab.cli("trigger job --wait").await;
    let log = lab.cli("logs job").await;
    for part in [
        "HTTP 201",
        "POST /201",
        "daphnis-job: job",
        "daphnis-shard-count: 1",
        "daphnis-param: %C3%A9%0D%0AX: 1",
        "authorization: ***",
    ] {
        assert_has(&log, part);
    }
    for (status, fields, state) in [
        (301, "body: ~", State::Failed),
        (304, "body: ~", State::Failed),
        (301, "follow_redirects: true, body: END", State::Failed),
        (302, "follow_redirects: true", State::Failed),
        (200, "expect: [204]", State::Failed),
        (302, "expect: [204, 302]", State::Succeeded),
        (409, "expect: [409]", State::Succeeded),
        (301, "follow_redirects: true", State::Succeeded),
    ] {
        lab.define(&format!("job: {{http: {{url: 'http://127.0.0.1:{plain}/{status}', {fields}}}}}")).await;
        assert_eq!(lab.complete("job").await.summary.state, state, "{status} with {fields}");
    }
    assert_has(
        &lab.cli("logs job").await,
        &format!("HTTP 301 Moved Permanently, to http://127.0.0.1:{plain}/200\nHTTP 200"),
    );
    for (url, state, cause) in [
        (format!("http://127.0.0.1:{plain}/400"), State::Failed, "HTTP status 400"),
        (format!("http://127.0.0.1:{plain}/302"), State::Failed, "if that is a sign-in page"),
        (format!("https://127.0.0.1:{impostor}/200"), State::Failed, "certificate"),
        (format!("http://127.0.0.1:{plain}/hang"), State::TimedOut, "timeout of 3s"),
    ] {
        lab.define(&format!("job: {{timeout: 3s, http: {{url: '{url}'}}}}")).await;
        let run = lab.complete("job").await.summary;
        assert_eq!(run.state, state, "{url}");
        assert_has(&run.cause.unwrap(), cause);
    }
}
