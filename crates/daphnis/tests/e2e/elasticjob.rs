//! Jobs compiled against ElasticJob's published API, run by the Java SDK.

use daphnis_model::run::State::*;

use crate::{
    handlers::{await_lines, built, lines},
    lab::{Lab, assert_has, repository},
};

const PID: usize = 1;

async fn define(lab: &Lab, class: &str, streaming: bool, fields: &str) {
    let [jar, app] = ["worker/target/daphnis-worker.jar", "elasticjob-test-app/target/app"]
        .map(|path| built(&repository().join("sdk/java").join(path)));
    let worker =
        format!("[java, -cp, {jar}, io.daphnis.elasticjob.Main, {app}, --factory, io.daphnis.elasticjobtest.Jobs]");
    let handler = format!("{{worker: {worker}, name: io.daphnis.elasticjobtest.{class}, isolation: shared}}");
    let env = format!("{{LEDGER: workers, ELASTICJOB_STREAMING_PROCESS: '{streaming}'}}");
    lab.define(&format!("job: {{env: {env}, handler: {handler}, {fields}}}")).await;
}

#[tokio::test]
async fn jobs_get_elasticjobs_context_and_their_exceptions_count() {
    let lab = Lab::new(&["a"], &[]).await;
    for (class, fields, state, log) in [
        ("SpringJob", "", Succeeded, "elasticjob.enabled is false"),
        ("GreetingJob", "", Succeeded, "hello from job"),
        ("FlowJob", "", Succeeded, "[1, -1]"),
        ("EchoJob", "param: throw", Failed, "boom"),
        ("EchoJob", "", Succeeded, "jobParameter=, shardingItem=0, shardingParameter=null"),
    ] {
        define(&lab, class, false, fields).await;
        let run = lab.complete("job").await.summary;
        assert_eq!(run.state, state, "{class}: {:?}", run.cause);
        assert_has(&lab.cli("logs job").await, log);
    }
    define(&lab, "EchoJob", false, "shards: [north, south], param: p").await;
    assert_eq!(lab.complete("job").await.summary.state, Succeeded);
    let pid = &lines(&lab, "created")[0][PID];
    assert_eq!(
        lab.cli("logs job --shard 1").await,
        format!(
            "ShardingContext(jobName=job, taskId=job@-@1@-@READY@-@a@-@{pid}, shardingTotalCount=2, \
             jobParameter=p, shardingItem=1, shardingParameter=south)\n"
        )
    );
    assert_eq!((lines(&lab, "created").len(), lines(&lab, "fetch").len()), (1, 1));
}

#[tokio::test]
async fn a_stream_runs_until_it_is_stopped_or_empty() {
    let lab = Lab::new(&["a"], &[]).await;
    define(&lab, "FlowJob", true, "").await;
    let run = lab.trigger("job --param process").await;
    await_lines(&lab, "waiting", 1).await;
    lab.cli("force-stop job --wait").await;
    assert_eq!(lab.outcome("job", run).await.summary.state, Stopped);
    assert_eq!((lines(&lab, "interrupted").len(), lines(&lab, "fetch").len()), (1, 1));

    // The same instance goes on with its second batch, so the stop did not cost the worker.
    assert_eq!(lab.complete("job").await.summary.state, Succeeded);
    assert_eq!(lab.cli("logs job").await, "[2, -2]\n[3, -3]\n");
}
