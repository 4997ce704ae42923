//! `DAPHNIS_OUTPUT` and `DAPHNIS_UPSTREAM`, for commands and HTTP jobs. The SDKs are in `handlers.rs`.

use axum::{Router, http::HeaderMap, routing::any};
use daphnis_model::{layout::NodeKey, run::State::*};
use serde_json::{Value, json};

use crate::lab::{Lab, assert_has};

#[tokio::test]
async fn a_downstream_job_gets_every_shards_result_with_no_server() {
    let mut lab = Lab::new(&["a", "b"], &[]).await;
    lab.define(
        r#"
  wide: {shards: 200, command: 'while [ ! -e go ]; do sleep 0.1; done; printf "%4096d\n" $DAPHNIS_SHARD > $DAPHNIS_OUTPUT'}
  staged:
    shards: [北, 'a "b"']
    stages:
      - {name: first, command: 'printf "first\n\t$DAPHNIS_SHARD" > $DAPHNIS_OUTPUT'}
      - {name: second, command: '[ $DAPHNIS_SHARD = 0 ] || echo second > $DAPHNIS_OUTPUT'}
  merge: {after: [wide, staged], command: 'cat $DAPHNIS_UPSTREAM > part && echo >> part && mv part upstream'}"#,
    )
    .await;
    let staged = lab.trigger("staged --param p").await;
    lab.trigger("wide").await;
    lab.kill_server();
    lab.release("go");
    let entries: Vec<Value> = serde_json::from_str(&lab.written("upstream", 1).await[0]).unwrap();
    let entry = |shard, shard_param, output| json!({"job": "staged", "run": staged, "param": "p", "shard": shard, "shard_param": shard_param, "output": output});
    assert_eq!(entries[..2], [entry(0, "北", "first\n\t0"), entry(1, "a \"b\"", "second")]);
    assert!(
        entries[2..]
            .iter()
            .map(|entry| entry["output"].clone())
            .eq((0..200).map(|shard| json!(format!("{shard:4096}"))))
    );

    let store = lab.store().await;
    lab.until("the outputs to be removed", async || {
        store.children(NodeKey::Tallies).await.unwrap().is_empty().then_some(())
    })
    .await;
    lab.start_server().await.unwrap();
    lab.outcome("staged", staged).await;
    assert_has(&lab.cli("status staged").await, "output: second");
}

#[tokio::test]
async fn an_output_that_cannot_be_passed_on_whole_fails_the_attempt() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define(r#"job: {shards: ['%4097d', '\377'], command: 'printf "$DAPHNIS_SHARD_PARAM" 0 > $DAPHNIS_OUTPUT'}"#)
        .await;
    let shards =
        lab.complete("job").await.shard_states.into_iter().map(|row| (row.state, row.cause_code.unwrap(), row.output));
    assert!(shards.eq(["output_too_large", "output_not_text"].map(|code| (Failed, code.into(), None))));
}

#[tokio::test]
async fn an_http_job_gets_upstream_results_in_a_header_or_the_body_and_answers_with_an_output() {
    let answer = async |headers: HeaderMap, body: String| {
        let header = |name| headers.get(name).map_or("-", |value| value.to_str().unwrap()).to_owned();
        let list: Value =
            serde_json::from_str(&if body.is_empty() { header("daphnis-upstream") } else { body }).unwrap_or_default();
        let (date, previous) = (header("daphnis-scheduled-date"), header("daphnis-previous-scheduled-at"));
        [("Daphnis-Output", format!("{date} {previous} {} %C3%A9", list.as_array().map_or(0, Vec::len)))]
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move { axum::serve(listener, Router::new().route("/", any(answer))).await });
    let mut lab = Lab::bare().await;
    lab.env.push(("NO_PROXY".into(), "127.0.0.1".into()));
    lab.start(&["a"], &[]).await;
    lab.define(&format!(
        r#"
  up: {{schedule: '@daily', shards: 2, command: 'printf "%${{DAPHNIS_PARAM}}d" 0 > $DAPHNIS_OUTPUT'}}
  header: {{after: [up], http: {{url: '{url}'}}}}
  body: {{after: [up], http: {{url: '{url}', upstream: body}}}}"#
    ))
    .await;
    lab.cli("trigger up --at 2025-01-02").await;
    lab.cli("trigger up --at 2025-01-03 --param 3000").await;
    let output = async |job, run| lab.detail(job, run).await.shard_states[0].output.clone().unwrap();
    assert_eq!(
        output("header", lab.runs_in("header", Succeeded, 1).await[0].run).await,
        "2025-01-02 2025-01-01T00:00:00Z 2 é"
    );
    assert_eq!(
        output("body", lab.runs_in("body", Succeeded, 2).await[1].run).await,
        "2025-01-03 2025-01-02T00:00:00Z 2 é"
    );
    assert_has(lab.runs_in("header", Failed, 1).await[0].cause.as_ref().unwrap(), "set `upstream` in `http` to `body`");
}
