//! Each mistake gets one clear message.

use std::os::unix::fs::PermissionsExt;

use daphnis_sandbox::Output;

use crate::lab::{Lab, assert_has, fleet_on, repository};

#[track_caller]
fn assert_one_error(output: &Output, part: &str) {
    assert_eq!((output.code, &*output.stdout, output.stderr.lines().count()), (Some(1), "", 1), "{output:?}");
    assert_has(&output.stderr, part);
}

#[tokio::test]
async fn a_bad_job_file_is_refused_with_file_line_and_hint_and_none_of_it_is_applied() {
    let lab = Lab::new(&[], &[]).await;
    for (line, hint) in [
        ("    timout: 5s", "unknown key `timout`; did you mean `timeout`?"),
        ("  good: {command: y}", "duplicate name `good`, first on line 2"),
        ("    schedule: '0 61 * * * ?'", "minute `61` is not valid; use 0 to 59"),
        ("    timezone: Asia/Shangai", "did you mean `Asia/Shanghai`?"),
        ("    timezone: CST", "use a name such as UTC"),
        ("    timeout: 30", "write `30s`"),
        ("    alert: {}", "unknown key `alert`; did you mean `alerts`?"),
    ] {
        std::fs::write(
            lab.folder().join("bad.yaml"),
            format!("jobs:\n  good: {{command: x}}\n  bad:\n    command: x\n{line}\n"),
        )
        .unwrap();
        for command in ["validate", "apply", "up"] {
            let output = lab.run(&[command, "-f", "bad.yaml"]).await.unwrap();
            assert_one_error(&output, hint);
            assert_has(&output.stderr, "bad.yaml:5: ");
        }
    }
    assert_eq!(lab.cli("jobs --json").await, "[]\n");
}

#[tokio::test]
async fn a_wrong_secret_token_port_or_server_is_named() {
    let lab = Lab::new(&[], &[]).await;
    let with = async |variable: &str, value: &str, line: &str| {
        let mut command = lab.client(&line.split(' ').collect::<Vec<_>>());
        command.env(variable, value).env("DAPHNIS_ZOOKEEPER", lab.zookeeper.hosts());
        let mut output = Output::of(command).await.unwrap();
        output.stderr =
            output.stderr.lines().filter(|line| !line.contains("wrote the admin token")).collect::<Vec<_>>().join("\n");
        output
    };
    for line in ["executor", "server --listen 127.0.0.1:0"] {
        assert_one_error(
            &with("DAPHNIS_SECRET", "not the secret of this cluster", line).await,
            "ZooKeeper refused the secret",
        );
        assert_one_error(&with("DAPHNIS_SECRET", "short", line).await, "daphnis secret");
    }
    let taken = lab.url().replace("http://", "");
    for line in ["server", "up"] {
        assert_one_error(&with("DAPHNIS_LISTEN", &taken, line).await, &format!("{taken} is already in use"));
    }
    assert_one_error(
        &with("DAPHNIS_DATA_DIR", "server", "server --listen 127.0.0.1:0").await,
        "another Daphnis is using",
    );
    assert_one_error(&with("DAPHNIS_TOKEN", "wrong", "jobs").await, "does not accept this token");
    assert_one_error(&with("DAPHNIS_TOKEN", "", "jobs").await, "a token is needed");
    assert_one_error(&with("DAPHNIS_SERVER", "127.0.0.1:1", "jobs").await, "cannot reach a server");
    assert_one_error(&with("DAPHNIS_NAMESPACE", "typo", "jobs").await, "there is no namespace `typo`");
    assert_eq!(with("DAPHNIS_SLOTS", "0", "executor").await.code, Some(2));
}

#[tokio::test]
async fn nothing_but_the_health_checks_answers_without_the_token() {
    let lab = Lab::new(&[], &[]).await;
    lab.define("job: {shards: 2, command: x}").await;
    assert_eq!(std::fs::metadata(lab.folder().join("server/admin.token")).unwrap().permissions().mode() & 0o777, 0o600);
    let (client, base) = (reqwest::Client::new(), format!("{}/api/v1/namespaces/default", lab.url()));
    for route in [
        "GET /jobs",
        "GET /export",
        "GET /runs",
        "GET /attempts/1.0.1/log",
        "POST /apply",
        "POST /jobs/job/trigger",
        "DELETE /jobs/job",
        "POST /logs",
        "GET /unknown",
    ] {
        let (method, path) = route.split_once(' ').unwrap();
        for token in ["", "wrong", &lab.secret] {
            let response = client
                .request(method.parse().unwrap(), format!("{base}{path}"))
                .bearer_auth(token)
                .send()
                .await
                .unwrap();
            assert_eq!(response.status(), 401, "{route}");
        }
    }
    // A body narrows the order whatever its content type says.
    let trigger = async |body: String| {
        client.post(format!("{base}/jobs/job/trigger")).bearer_auth(lab.token()).body(body).send().await.unwrap()
    };
    assert_has(&trigger(r#"{"shards": [1]}"#.into()).await.text().await.unwrap(), r#""shards":[1]"#);
    assert_has(&trigger(format!(r#"{{"param": "{}"}}"#, "x".repeat(5000))).await.text().await.unwrap(), "4 KiB");
    assert_eq!(trigger(r#"{"shard": 1}"#.into()).await.status(), 400);
}

#[tokio::test]
async fn the_published_schema_is_the_one_of_the_types() {
    let schema = fleet_on("").ok(&["schema"]).await.unwrap();
    assert!(
        schema == std::fs::read_to_string(repository().join("docs/jobs.schema.json")).unwrap(),
        "write `daphnis schema` to docs/jobs.schema.json"
    );
}
