//! Jobs from other schedulers: imported by the command, applied, and judged by what they do.

use std::{collections::BTreeMap, process::Stdio};

use daphnis_model::run::{State, State::*};
use daphnis_sandbox::Output;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    sync::mpsc,
};
use zookeeper_client as zk;

use crate::{
    handlers::built,
    lab::{Lab, assert_has, repository},
};

fn write(lab: &Lab, file: &str, text: impl ToString) {
    std::fs::write(lab.folder().join(file), text.to_string()).unwrap();
}

/// Applies what the command prints, and checks that nothing is enabled.
async fn move_in(lab: &Lab, arguments: &[&str]) -> String {
    let yaml = lab.ok(&[&["import"], arguments].concat()).await.unwrap();
    lab.apply(&yaml).await.unwrap();
    assert!(lab.list::<Vec<Value>>("jobs").await.iter().all(|job| job["enabled"] == false));
    yaml
}

/// Runs a job that is disabled, and gives each shard's state and message.
async fn try_out(lab: &Lab, job: &str, flags: &str) -> Vec<(State, String)> {
    let run = lab.trigger(format!("{job} --force {flags}").trim()).await;
    let shards = lab.outcome(job, run).await.shard_states;
    shards.into_iter().map(|shard| (shard.state, shard.cause.as_deref().unwrap_or_default().into())).collect()
}

fn worker_jar() -> String {
    built(&repository().join("sdk/java/worker/target/daphnis-worker.jar"))
}

#[tokio::test]
async fn saturns_shell_jobs_run_their_own_commands_and_the_result_file_decides() {
    let lab = Lab::new(&["a"], &[]).await;
    let job = |name: &str, shards: u32, commands: &str| {
        json!({"jobName": name, "jobType": "SHELL_JOB", "cron": "0 0 0 1 1 ? 2099", "shardingTotalCount": shards,
               "shardingItemParameters": commands, "jobParameter": "day={year}-01,year=2027"})
    };
    let results = [
        r#"0=echo '{!!returnCode!!:5##!!returnMsg!!:!!kept!!}' > $VIP_SATURN_OUTPUT_PATH"#,
        "1=echo '{errorGroup:500##returnMsg:refused}' > $VIP_SATURN_OUTPUT_PATH",
        "2=echo oops > $VIP_SATURN_OUTPUT_PATH",
        "3=echo '{}' > $VIP_SATURN_OUTPUT_PATH; exit 3",
        "4=test -f $VIP_SATURN_OUTPUT_PATH && rm $VIP_SATURN_OUTPUT_PATH",
        "5=ln -sf $PWD/all.json $VIP_SATURN_OUTPUT_PATH",
    ];
    let mut first = job("first", 1, "0=sleep 0.2 && echo behind &");
    first["downStream"] = "second".into();
    let second = json!({"jobName": "second", "jobType": "PASSIVE_SHELL_JOB", "shardingItemParameters": "0=echo $PATH"});
    let own = job("own", 2, r#"0="echo {day}, {other}", 1=echo !!a  b!!@@##"#);
    write(&lab, "all.json", json!([own, job("results", 6, &results.join(",")), first, second]));
    move_in(&lab, &["saturn", "all.json"]).await;

    try_out(&lab, "own", "--param day=$(id)").await;
    assert_eq!(lab.cli("logs own --shard 0").await, "2027-01, {other}\n");
    assert_eq!(lab.cli("logs own --shard 1").await, "a  b=,\n");

    let expected = [
        (Succeeded, "kept (return code 5, error group 200)"),
        (Failed, "refused (return code 0, error group 500)"),
        (Failed, "not a JSON object"),
        (Failed, "exit status 3"),
        (Succeeded, ""),
        (Failed, "symbolic links"),
    ];
    for ((state, message), expected) in try_out(&lab, "results", "").await.into_iter().zip(expected) {
        assert_eq!(state, expected.0, "{message}");
        assert_has(&message, expected.1);
    }

    lab.cli("enable first second").await;
    lab.cli("trigger first --wait").await;
    assert_eq!(lab.cli("logs first").await, "behind\n");
    lab.runs_in("second", Succeeded, 1).await;
    let mut login = std::process::Command::new("/bin/sh");
    login.args(["-c", ". /etc/profile; echo $PATH"]).envs(lab.env.iter().cloned());
    assert_eq!(lab.cli("logs second").await, Output::of(login).await.unwrap().stdout);
}

#[tokio::test]
async fn saturns_namespace_is_read_live_and_its_java_jobs_get_their_parameters() {
    let mut lab = Lab::bare().await;
    lab.env.push(("LEDGER".into(), "workers".into()));
    lab.start(&["a", "b"], &[]).await;
    let echo = [("jobClass", "io.daphnis.saturntest.EchoJob"), ("jobParameter", "mode=full"), ("failover", "true")];
    let jobs: [(&str, &[(&str, &str)]); 5] = [
        (
            "sharded",
            &[("shardingTotalCount", "2"), ("shardingItemParameters", "0=n,1=南{mode}##!!"), ("preferList", "b")],
        ),
        ("local", &[("localMode", "true"), ("shardingItemParameters", "*=all-{mode}"), ("enabled", "true")]),
        ("deleted", &[("toDelete", "")]),
        ("internal", &[("jobMode", "system_scale")]),
        ("queue", &[("jobType", "MSG_JOB")]),
    ];
    let client = zk::Client::connect(&lab.zookeeper.hosts()).await.unwrap();
    let open = zk::CreateMode::Persistent.with_acls(zk::Acls::anyone_all());
    for (job, fields) in jobs {
        let config = format!("/shop/$Jobs/{job}/config");
        client.mkdir(&config, &open).await.unwrap();
        for (key, value) in fields.iter().chain(&echo).chain(&[("cron", "0 0 3 * * ?"), ("timeoutSeconds", "")]) {
            client.create(&format!("{config}/{key}"), value.as_bytes(), &open).await.unwrap();
        }
    }
    let source = format!("zk://{}/shop", lab.zookeeper.hosts());
    assert_has(&lab.refused(&format!("import saturn {source}s")).await, "ZooKeeper has no /shops/$Jobs");
    let refused = lab.run(&["import", "saturn", &source]).await.unwrap();
    assert_eq!((refused.code, refused.stdout.as_str()), (Some(1), ""));
    assert_has(&refused.stderr, "job `queue`, jobType: Daphnis has no queue client. Write a job with `service: true`");

    let app = built(&repository().join("sdk/java/saturn-test-app/target/app"));
    let worker = format!("java -XX:TieredStopAtLevel=1 -jar {} saturn {app}", worker_jar());
    move_in(&lab, &["saturn", &source, "--allow-lossy", "--worker", &worker]).await;
    assert_eq!(lab.list::<Vec<Value>>("jobs").await.len(), 2);
    lab.cli("enable local sharded").await;
    lab.placed(&[1, 3]).await;
    assert_has(&try_out(&lab, "sharded", "").await[1].1, "sharded|1|南full,\"|2|mode=full|");
    let local = try_out(&lab, "local", "").await;
    assert_eq!(local.iter().filter(|(_, message)| message.contains("|all-full|2|")).count(), 2, "{local:?}");
}

/// Passes on each request that it gets, with its headers by their lower-case names.
async fn web_server() -> (String, mpsc::UnboundedReceiver<BTreeMap<String, String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, (sender, requests)) =
        (format!("http://{}/tick?q=1", listener.local_addr().unwrap()), mpsc::unbounded_channel());
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut request = Vec::new();
            while !request.ends_with(b"&END") {
                request.push(stream.read_u8().await.unwrap());
            }
            stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").await.unwrap();
            let request = String::from_utf8(request).unwrap();
            let lines = request.lines().map(|line| line.split_once(": ").unwrap_or((line, "")));
            _ = sender.send(lines.map(|(name, value)| (name.to_lowercase(), value.into())).collect());
        }
    });
    (url, requests)
}

/// The id names the process that runs the task, so it cannot be the same in two schedulers.
fn without_task_id(text: &str) -> String {
    let (before, rest) = text.split_once("\"taskId\":").unwrap();
    assert_has(rest, "@-@READY@-@");
    format!("{before}{}", rest.split_once("\",").unwrap().1)
}

#[tokio::test]
async fn elasticjobs_jobs_get_from_daphnis_what_they_got_from_elasticjob() {
    let mut lab = Lab::bare().await;
    lab.env.push(("NO_PROXY".into(), "127.0.0.1".into()));
    lab.start(&["a"], &[]).await;
    write(&lab, "record.sh", r#"printf '%s\n' "$(printf '<%s>' "$@")" >> arguments"#);
    let (url, mut requests) = web_server().await;
    let (app, hosts) = (repository().join("tests/elasticjob/target"), lab.zookeeper.hosts());
    built(&app.join("driver.jar"));
    let mut java = tokio::process::Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-cp"]).arg(app.join("driver.jar"));
    java.args(["io.daphnis.sample.Namespace", &hosts, "shop:s3cret", &url]).current_dir(lab.folder());
    let _elasticjob = java.stdin(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let take_arguments = async |lab: &Lab| {
        let file = lab.folder().join("arguments");
        let read = async || std::fs::read_to_string(&file).ok().filter(|text| text.matches('\n').count() == 2);
        let mut lines: Vec<_> = lab.until("both shards' scripts", read).await.lines().map(without_task_id).collect();
        std::fs::remove_file(file).unwrap();
        lines.sort();
        lines
    };
    let arguments = take_arguments(&lab).await;
    let request = lab.until("ElasticJob's request", async || requests.try_recv().ok()).await;

    let source = format!("zk://{hosts}/shop");
    assert_has(&lab.refused(&format!("import elasticjob {source}")).await, "set DAPHNIS_IMPORT_DIGEST");
    lab.env.push(("DAPHNIS_IMPORT_DIGEST".into(), "shop:s3cret".into()));
    let worker =
        format!("java -XX:TieredStopAtLevel=1 -cp {} io.daphnis.elasticjob.Main {}", worker_jar(), built(&app));
    let flags = ["elasticjob", &source, "--worker", &worker, "--timezone", "Europe/Berlin"];
    move_in(&lab, &flags).await;
    let jobs = &lab.json::<Value>(&[&["import"], &flags[..]].concat()).await.unwrap()["jobs"];
    let fields =
        |job: &str| json!(["description", "timezone", "failover", "max_lateness", "labels"].map(|key| &jobs[job][key]));
    assert_eq!(fields("settle"), json!(["结算", "Etc/GMT-8", null, null, null]));
    assert_eq!(fields("drain"), json!([null, "Europe/Berlin", false, "5m", {"was": "disabled"}]));

    for job in ["script", "request", "settle", "drain"] {
        let shards = try_out(&lab, job, "").await;
        assert!(shards.iter().all(|(state, _)| *state == Succeeded), "{job}: {shards:?}");
    }
    assert_eq!(take_arguments(&lab).await, arguments);
    let ours = requests.try_recv().unwrap();
    assert_eq!(without_task_id(&ours["shardingcontext"]), without_task_id(&request["shardingcontext"]));
    for part in ["post /tick?q=1 http/1.1", "content-type", "x=1&end"] {
        assert_eq!(ours[part], request[part]);
    }
    assert_eq!(lab.cli("logs settle --shard 1").await, "settled south\n");
    assert_eq!(lab.cli("logs drain").await, "drained [1]\ndrained [2]\n");

    try_out(&lab, "request", "--param 好🧾\r\nX:1").await;
    let context: Value = serde_json::from_str(&requests.try_recv().unwrap()["shardingcontext"]).unwrap();
    assert_eq!(context["jobParameter"], "好🧾\r\nX:1");
}

#[tokio::test]
async fn a_crontabs_job_keeps_its_host_shell_home_variables_and_input() {
    let lab = Lab::new(&["a", "b"], &[]).await;
    let line = r#"30 2 * * * echo "$DAPHNIS_EXECUTOR ${BASH_VERSION:+bash} $PWD [$GREETING] 5\%"; cat%one%two"#;
    write(&lab, "tab", format!("SHELL=/bin/bash\r\nHOME=/usr\r\nGREETING = ' $hi '\r\n# Greets\r\n{line}\r\n"));
    assert_has(&move_in(&lab, &["crontab", "tab", "--dialect", "debian", "--host", "b"]).await, "description: Greets");
    let job = lab.list::<Vec<Value>>("jobs").await[0]["name"].as_str().unwrap().to_owned();
    try_out(&lab, &job, "").await;
    assert_eq!(lab.cli(&format!("logs {job}")).await, "b bash /usr [ $hi ] 5%\none\ntwo\n");
}

#[tokio::test]
async fn conventions_hold_for_another_user_and_for_a_shells_script() {
    let lab = Lab::new(&["a"], &[]).await;
    // Only root can be anyone else.
    let user =
        if nix::unistd::Uid::effective().is_root() { "nobody".into() } else { nix::unistd::getuid().to_string() };
    lab.define(&format!(
        r#"
  result: {{convention: saturn, user: {user}, workdir: /, command: 'echo "{{errorGroup:500}}" > $VIP_SATURN_OUTPUT_PATH'}}
  homeless: {{convention: cron, env: {{HOME: /nonexistent}}, command: 'true'}}
  script: {{convention: elasticjob, param: '$(id)', command: 'printf %s "$1"'}}"#
    ))
    .await;
    assert_eq!(try_out(&lab, "result", "").await, [(Failed, "return code 0, error group 500".into())]);
    assert_eq!(try_out(&lab, "homeless", "").await[0].0, Succeeded);
    try_out(&lab, "script", "").await;
    assert_eq!(serde_json::from_str::<Value>(&lab.cli("logs script").await).unwrap()["jobParameter"], "$(id)");
}
