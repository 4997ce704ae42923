//! Shards from data: `shards: {from}`.

use std::collections::BTreeSet;

use daphnis_model::{api::Accepted, keys::LISTING, layout::NodeKey, run::State::*};
use daphnis_sandbox::process::Signal;
use serde_json::json;

use crate::lab::{Database, Lab, assert_has, on_both_databases};

on_both_databases!(every_command_takes_a_key_where_it_takes_a_number);

fn started(lab: &Lab, job: &str) -> Vec<String> {
    let mut keys = lab.remarks(job, "start");
    keys.sort();
    keys
}

async fn await_no_keys_in_the_store(lab: &Lab) {
    let store = lab.store().await;
    let is_empty = async || {
        let records = store.children(NodeKey::Records).await.unwrap();
        let jobs = records.iter().filter_map(|key| if let NodeKey::Record(uid, _) = key { Some(*uid) } else { None });
        let mut nodes = Vec::new();
        for uid in jobs {
            nodes.extend(store.children(NodeKey::Keys(uid)).await.unwrap());
        }
        (nodes.is_empty() && records.iter().all(|key| matches!(key, NodeKey::Record(_, 0)))).then_some(())
    };
    lab.until("the keys to be gone", is_empty).await;
}

#[tokio::test]
async fn each_line_is_one_shard_and_later_keys_do_not_wait_for_earlier_ones() {
    let lab = Lab::new(&["a", "b"], &[]).await;
    lab.define(
        r#"job:
    shards: {from: 'echo looking >&2; cat inbox'}
    stages: [{name: get, command: work 0s}, {name: put, command: 'work "go-$DAPHNIS_SHARD_PARAM"'}]"#,
    )
    .await;
    lab.write("inbox", "");
    assert_eq!(lab.complete("job").await.summary.state, Succeeded);

    lab.write("inbox", "\u{feff}北 京\r\n\r\nslow\r\n北 京\r\n");
    lab.release("go-北 京");
    let first = lab.trigger("job").await;
    lab.noted("job", "start", 4).await;
    lab.write("inbox", "slow\nlate\n");
    lab.release("go-late");
    assert_eq!(lab.complete("job").await.summary.state, Succeeded);
    assert_eq!(lab.detail("job", first).await.summary.state, Running);
    lab.release("go-slow");
    assert_eq!(lab.outcome("job", first).await.summary.state, Succeeded);
    assert_eq!(started(&lab, "job"), ["late", "late", "slow", "slow", "北 京", "北 京"]);
    assert_has(&lab.cli(&format!("logs job --run {first}")).await, "looking");
    await_no_keys_in_the_store(&lab).await;
}

#[tokio::test]
async fn a_key_that_finishes_while_the_listing_runs_is_not_queued_again() {
    let lab = Lab::new(&["a", "b"], &[]).await;
    lab.define("job: {shards: {from: 'cat inbox; work may-list'}, command: work go}").await;
    lab.write("inbox", "paid\n");
    lab.release("may-list");
    let first = lab.trigger("job").await;
    lab.noted("job", "start", 2).await;

    std::fs::remove_file(lab.folder().join("may-list")).unwrap();
    lab.write("inbox", "paid\nnew\n");
    let second = lab.trigger("job").await;
    lab.noted("job", "start", 3).await;
    lab.release("go");
    assert_eq!(lab.outcome("job", first).await.summary.state, Succeeded);
    lab.release("may-list");
    assert_eq!(lab.outcome("job", second).await.summary.state, Succeeded);
    assert_eq!(started(&lab, "job"), ["", "", "new", "paid"]);

    // A listing that begins after the key has finished may queue it again.
    lab.complete("job").await;
    assert_eq!(started(&lab, "job"), ["", "", "", "new", "new", "paid", "paid"]);
}

#[tokio::test]
async fn a_listing_retries_and_fails_over_and_its_keys_keep_its_list_with_no_server() {
    let mut lab = Lab::new(&["a", "b"], &[]).await;
    lab.define(
        "job:
    shards:
      from: 'if [ $DAPHNIS_ATTEMPT = 1 ]; then echo half; exit 3; fi; work may-list; cat inbox'
      retry: {times: 1, backoff: 0s}
    command: work go",
    )
    .await;
    lab.write("inbox", "x\n");
    let run = lab.trigger("job").await;
    let listing = lab.noted("job", "start", 1).await.remove(0);
    lab.kill_server();
    lab.signal_executor(&listing.executor, Signal::SIGKILL).unwrap();
    lab.noted("job", "start", 2).await;
    lab.release("may-list");
    let key = lab.noted("job", "start", 3).await.remove(2);
    lab.write("inbox", "other\n");
    lab.signal_executor(&key.executor, Signal::SIGKILL).unwrap();
    lab.noted("job", "start", 4).await;
    lab.release("go");
    lab.noted("job", "end", 2).await;
    lab.start_server().await.unwrap();
    assert_eq!(lab.outcome("job", run).await.summary.state, Succeeded);
    assert_eq!(lab.remarks("job", "start"), ["", "", "x", "x"]);
    let attempts: Vec<_> = lab.attempts("job").await.iter().map(|attempt| (attempt.shard, attempt.state)).collect();
    assert_eq!(attempts, [(0, Lost), (0, Succeeded), (LISTING, Failed), (LISTING, Lost), (LISTING, Succeeded)]);
}

#[tokio::test]
async fn a_listing_that_fails_or_is_over_a_limit_queues_nothing_and_says_why() {
    let lab = Lab::new(&["a"], &[]).await;
    for (from, state, cause) in [
        ("'echo x; exit 3'", Failed, "exit status 3"),
        ("'echo x; sleep 600', timeout: 1s", TimedOut, "1s"),
        ("seq 10001", Failed, "over the limit of 10000"),
        ("'echo x; printf %05000d 1'", Failed, "line 2"),
        (r#"'printf "x\0y"'"#, Failed, "NUL"),
        ("'yes | head -c 9000000'", Failed, "8 MiB"),
    ] {
        lab.define(&format!("job: {{shards: {{from: {from}}}, command: work 0s}}")).await;
        let run = lab.complete("job").await.summary;
        assert_eq!(run.state, state, "{from}");
        assert_has(&run.cause.unwrap(), cause);
    }
    assert_eq!(started(&lab, "job"), [""; 0]);
}

async fn every_command_takes_a_key_where_it_takes_a_number(database: Database) {
    let mut lab = Lab::on(database, &[]).await;
    lab.start(&["a"], &[]).await;
    lab.define(
        r#"job:
    shards: {from: cat inbox}
    command: 'echo "log of $DAPHNIS_SHARD_PARAM"; work "go-$DAPHNIS_SHARD_PARAM"'
    hooks: {post_force_stop: note post $DAPHNIS_SHARD_PARAM}"#,
    )
    .await;
    lab.write("inbox", "2\n0\na,b\n");
    let run = lab.trigger("job").await;
    lab.noted("job", "start", 3).await;
    lab.cli("force-stop job --shard 0 --wait").await;
    lab.cli(&format!("force-stop job --run {run} --shard a,b --wait")).await;
    assert_eq!(lab.remarks("job", "post"), ["0", "a,b"]);
    ["go-0", "go-2", "go-a,b"].into_iter().for_each(|file| lab.release(file));
    lab.outcome("job", run).await;
    assert_eq!(lab.cli("logs job --shard 2").await, "log of 2\n");
    assert_has(&lab.cli("status job --shard a,b").await, "stopped");
    assert_has(&lab.refused("logs job --shard nobody").await, "nobody");

    lab.write("inbox", "other\n");
    lab.cli(&format!("rerun job {run} --shard a,b --wait")).await;
    assert_eq!(started(&lab, "job"), ["0", "2", "a,b", "a,b"]);
    lab.cli(&format!("rerun job {run} --wait")).await;
    assert_eq!(started(&lab, "job"), ["0", "0", "2", "a,b", "a,b"]);
    assert_eq!(lab.detail("job", run).await.summary.state, Succeeded);
    assert_eq!(lab.cli("attempts job --shard 0").await.lines().count(), 3);

    lab.define("named: {shards: [north, south], command: 'echo $DAPHNIS_SHARD; work 0s'}").await;
    lab.cli("trigger named --shard south --wait").await;
    assert_eq!(lab.cli("logs named --shard south").await, "1\n");
    assert_eq!(started(&lab, "named"), ["south"]);
}

#[tokio::test]
async fn an_operator_gives_the_list_and_a_key_that_is_unfinished_is_left_out() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {shards: {from: note listed}, command: work go}\n plain: {command: work 0s}").await;
    let operator = lab.new_token("on-call --role operator").await;
    lab.write("keys.txt", "\u{feff}x\r\n\r\ny\r\nx\r\n");
    assert_eq!(lab.run_as(&operator, "trigger job --shards-from keys.txt").await.code, Some(0));
    lab.noted("job", "start", 2).await;
    let answer = lab.call("POST /api/v1/namespaces/default/jobs/job/trigger", json!({"shards_from": ["y", "z"]})).await;
    assert_has(&answer.body.to_string(), "leaves out 1 key");
    let run = serde_json::from_value::<Accepted>(answer.body).unwrap().run;
    lab.noted("job", "start", 3).await;
    lab.release("go");
    assert_eq!(lab.outcome("job", run).await.summary.state, Succeeded);
    assert_eq!(started(&lab, "job"), ["x", "y", "z"]);
    assert!(lab.notes("job", "listed").is_empty());
    assert_has(&lab.refused("trigger plain --shards-from keys.txt").await, "from");
}

#[tokio::test]
async fn a_downstream_job_starts_after_the_last_key_and_gets_every_output() {
    let lab = Lab::new(&["a", "b"], &[]).await;
    lab.define(
        r#"job: {shards: {from: seq 300}, command: 'echo "out-$DAPHNIS_SHARD_PARAM" > $DAPHNIS_OUTPUT'}
 sum: {after: [job], command: 'grep -o "out-[0-9]*" $DAPHNIS_UPSTREAM >> outputs'}"#,
    )
    .await;
    lab.trigger("job").await;
    lab.runs_in("sum", Succeeded, 1).await;
    let outputs = lab.lines("outputs");
    assert_eq!((outputs.len(), outputs.iter().collect::<BTreeSet<_>>().len()), (300, 300));
    await_no_keys_in_the_store(&lab).await;
}

#[tokio::test]
async fn a_run_with_a_job_below_leaves_out_no_key_unless_it_is_a_poller() {
    let lab = Lab::new(&["a"], &[]).await;
    let jobs = |fields: &str| {
        format!(
            r#"job: {{shards: {{from: cat inbox}}, command: 'work "go-$DAPHNIS_SHARD_PARAM"; echo out > $DAPHNIS_OUTPUT', {fields}}}
 sum: {{after: [job], command: 'grep -o "\"out\"" $DAPHNIS_UPSTREAM | wc -l >> sums'}}"#
        )
    };
    lab.define(&jobs("")).await;
    lab.write("inbox", "quick\nslow\n");
    lab.release("go-quick");
    lab.trigger("job").await;
    lab.noted("job", "start", 2).await;
    lab.trigger("job").await;
    lab.explained("job", "no unfinished keys").await;
    lab.release("go-slow");
    assert_eq!(lab.written("sums", 2).await, ["2", "2"]);

    lab.define(&jobs("overlap: skip")).await;
    lab.write("inbox", "stuck\n");
    lab.trigger("job").await;
    lab.noted("job", "start", 5).await;
    lab.write("inbox", "stuck\nquick\n");
    lab.trigger("job").await;
    assert_eq!(lab.written("sums", 3).await[2], "1");
}

#[tokio::test]
async fn each_date_of_a_dated_job_does_all_its_keys() {
    let lab = Lab::new(&["a"], &[]).await;
    let job = |shards: &str| format!("jobs: {{job: {{schedule: '0 0 1 1 *', shards: {shards}, command: work go}}}}");
    lab.apply(&job("{from: 'echo acme; echo globex'}")).await.unwrap();
    assert_has(&lab.refused("trigger job --at 2025-01-01 --shard acme").await, "single keys");
    assert_eq!(lab.run(&["trigger", "job", "--shard", ""]).await.unwrap().code, Some(2));
    lab.trigger("job --at 2025-01-01").await;
    lab.noted("job", "start", 2).await;
    let second = lab.trigger("job --at 2026-01-01").await;
    assert_has(&lab.apply(&job("[acme, globex]")).await.unwrap_err().to_string(), "disable it");
    lab.release("go");
    lab.outcome("job", second).await;
    lab.cli("trigger job --at 2025-01-01 --shard acme --wait").await;
    assert_eq!(started(&lab, "job"), ["acme", "acme", "acme", "globex", "globex"]);
    lab.apply(&job("[acme, globex]")).await.unwrap();
}
