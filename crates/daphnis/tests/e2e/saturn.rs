//! Jobs compiled against Saturn's published API, run by the Java SDK.

use daphnis_model::run::State::*;
use daphnis_sandbox::process::Signal;

use crate::{
    handlers::{await_lines, built, lines},
    lab::{Lab, assert_has, repository},
};

const PID: usize = 3;
const THREAD: usize = 4;

async fn define(lab: &Lab, class: &str, settings: &str, fields: &str) {
    let [jar, app] = ["worker/target/daphnis-worker.jar", "saturn-test-app/target/app"]
        .map(|path| built(&repository().join("sdk/java").join(path)));
    let handler =
        format!("{{worker: [java, -jar, {jar}, saturn, {app}], name: io.daphnis.saturntest.{class}, {settings}}}");
    lab.define(&format!("job: {{env: {{LEDGER: workers}}, handler: {handler}, {fields}}}")).await;
}

#[tokio::test]
async fn jobs_are_found_as_saturn_finds_them_and_their_results_count() {
    let lab = Lab::new(&["a"], &[]).await;
    for (class, fields, state, message) in [
        ("SpringJob", "", Succeeded, "from spring"),
        ("FactoryJob", "", Succeeded, "from getObject"),
        ("ResultJob", "shards: [5/500]", Failed, "return code 5"),
        ("ResultJob", "shards: [throw]", Failed, "boom"),
        ("CronJob", "param: '0 0 3 * * ?'", Succeeded, ""),
    ] {
        define(&lab, class, "isolation: shared", fields).await;
        let run = lab.complete("job").await.summary;
        assert_eq!(run.state, state, "{class}: {:?}", run.cause);
        assert_has(run.cause.as_deref().unwrap_or_default(), message);
    }
    assert_has(&lab.cli("jobs").await, "0 0 3 * * ?");
    define(&lab, "EchoJob", "isolation: shared", "shards: [north, south], param: p").await;
    assert_has(lab.complete("job").await.shard_states[1].cause.as_ref().unwrap(), "job|1|south|2|p|");
    assert_eq!((lab.cli("logs job --shard 1").await, lines(&lab, "init").len()), ("hello from 1\n".into(), 1));
}

#[tokio::test]
async fn timeouts_and_stops_call_saturns_hooks_in_its_order() {
    let lab = Lab::new(&["a"], &[]).await;
    define(&lab, "StuckJob", "isolation: shared", "").await;
    lab.trigger("job").await;
    await_lines(&lab, "start", 1).await;
    lab.cli("force-stop job --wait").await;
    define(&lab, "StuckJob", "isolation: shared", "timeout: 1s").await;
    assert_eq!(lab.complete("job").await.summary.state, TimedOut);
    let ledger = std::fs::read_to_string(lab.folder().join("workers")).unwrap();
    let events: Vec<_> =
        ledger.lines().filter_map(|line| line.split(' ').next()).skip_while(|event| *event != "start").collect();
    assert_eq!(
        events,
        ["start", "beforeForceStop", "end", "postForceStop", "start", "beforeTimeout", "end", "onTimeout"]
    );
    assert_eq!(lines(&lab, "postForceStop")[0][PID..=THREAD], lines(&lab, "start")[0][PID..=THREAD]);
}

#[tokio::test]
async fn a_resident_worker_hears_of_enabling_and_disabling_and_is_destroyed_on_a_drain() {
    let mut lab = Lab::new(&["a"], &[]).await;
    define(&lab, "EchoJob", "idle_timeout: none", "enabled: false").await;
    await_lines(&lab, "onDisabled", 1).await;
    lab.cli("enable job").await;
    await_lines(&lab, "onEnabled", 1).await;
    lab.cli("disable job").await;
    await_lines(&lab, "onDisabled", 2).await;
    lab.supervisor("a").unwrap().signal(Signal::SIGTERM);
    assert!(lab.await_exit("a").await.unwrap().success());
    assert_eq!((lines(&lab, "init").len(), lines(&lab, "destroy").len()), (1, 1));
}
