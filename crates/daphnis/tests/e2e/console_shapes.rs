//! Keys, pools and services in the console.

use daphnis_model::run::State::*;

use crate::{
    lab::{Lab, assert_has},
    visitor::{Visitor, encode},
};

const KEY: &str = "\"'><img src=x>, 2";

#[tokio::test]
async fn a_key_is_given_found_stopped_and_rerun_and_stays_text() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.apply("pools: {db: 1}\njobs: {job: {shards: {from: 'true'}, pool: db, command: 'echo hello; work go'}}")
        .await
        .unwrap();
    let visitor = Visitor::with_token(&lab, &lab.token()).await;
    let ask = async |path: &str, fields: &[(&str, &str)]| {
        let path = format!("/ns/default/jobs/job/{path}");
        let dialog = visitor.get(&format!("{path}?{}", encode(fields))).await;
        assert!(dialog.text().contains(KEY) && !dialog.html.contains("<img src=x"), "{}", dialog.text());
        assert_eq!(visitor.confirm(&path, &dialog, &[]).await.status, 303);
    };
    visitor.post("/ns/default/jobs/job/trigger", &[("key", "k"), ("keys", &format!("{KEY}\r\n"))]).await;
    let run = lab.noted("job", "start", 1).await[0].run;
    lab.runs_in("job", Running, 1).await;
    lab.until("the key in history", async || lab.attempts("job").await.pop()).await;
    let found = visitor.get(&format!("/ns/default/jobs/job/shard?{}", encode(&[("shard", KEY)]))).await;
    for path in ["/ns/default/pools", &format!("/ns/default/jobs/job/runs/{run}"), found.header("location")] {
        let page = visitor.get(path).await;
        assert!(page.text().contains(KEY) && !page.html.contains("<img src=x"), "{path}: {}", page.text());
    }
    let fields = [("run", &*run.to_string()), ("shard_key", KEY)];
    ask("force-stop", &fields).await;
    assert_eq!(lab.outcome("job", run).await.summary.state, Stopped);
    lab.release("go");
    ask("rerun", &fields).await;
    lab.runs_in("job", Succeeded, 1).await;
    assert_eq!(lab.remarks("job", "start"), [KEY, KEY]);
}

#[tokio::test]
async fn the_dialogs_of_a_service_say_that_they_end_it() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {service: true, command: work never}").await;
    lab.noted("job", "start", 1).await;
    let visitor = Visitor::with_token(&lab, &lab.token()).await;
    assert_has(&visitor.get("/ns/default/jobs/job/disable").await.text(), "ends every shard");
    assert_has(&visitor.get("/ns/default/jobs/job/force-stop").await.text(), "stays down");
}
