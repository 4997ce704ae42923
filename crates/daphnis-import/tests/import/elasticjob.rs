use daphnis_import::Options;
use serde_json::json;

use crate::{assert_has, import, import_with, job_file, places, refusal};

#[test]
fn spring_boots_settings_are_read_in_any_of_their_spellings() {
    let imported = import(
        "server: {port: 80}
---
elasticjob:
  reg-center: {server-lists: 'zk:2181'}
  jobs:
    settle:
      elastic-job-class: com.acme.Settle
      cron: 0/10 * * * * ?
      time-zone: GMT+05:30
      sharding-total-count: '3'
      sharding-item-parameters: 0=north, 2=010
      failover: True
      misfire: true
      job-error-handler-type: EMAIL
      props:
        streaming: {process: true}
        email: {to: 'a@example.com, b@example.com', password: hunter2}
elasticjob.jobs.ping.elasticJobType: HTTP
elasticjob.jobs.ping:
  shardingTotalCount: 1
  props: {http.uri: 'http://127.0.0.1/x', '[http.method]': get, http.data: unsent}",
    );
    let expected = "channels:
  a@example.com,b@example.com: {email: [a@example.com, b@example.com]}
jobs:
  settle:
    schedule: 0/10 * * * * ?
    timezone: Asia/Kolkata
    shards: [north, '', '010']
    handler:
      worker: java -cp daphnis-worker.jar io.daphnis.elasticjob.Main ./app
      name: com.acme.Settle
      isolation: shared
    env: {ELASTICJOB_STREAMING_PROCESS: 'true'}
    overlap: queue
    max_lateness: 10s
    alerts: {notify: ['a@example.com,b@example.com'], events: [failed, timed_out]}
    enabled: false
  ping:
    http: {method: GET, url: 'http://127.0.0.1/x'}
    convention: elasticjob
    stall_timeout: 8s
    failover: false
    enabled: false";
    assert_eq!((imported.file, imported.losses), (job_file(expected), vec![]));
}

#[test]
fn a_stored_config_needs_its_class_and_keeps_its_secrets() {
    let config = "!!org.apache.shardingsphere.elasticjob.infra.pojo.JobConfigurationPOJO
jobName: a
shardingTotalCount: 2
cron: 0 0 1 * * ?
futureKey: 1
jobErrorHandlerType: DINGTALK
jobListenerTypes: [audit]
jobExecutorServiceHandlerType: SINGLE_THREAD
jobExtraConfigurations:
- !!org.apache.shardingsphere.elasticjob.tracing.yaml.YamlTracingConfiguration
  type: RDB
  tracingStorageConfiguration: {props: {password: hunter2}}
props: {dingtalk.webhook: 'https://robot.example/?token=hunter2', dingtalk.secret: hunter2}";
    assert_has(&refusal(config), "give --class");
    let options = Options { class: Some("A".into()), app: Some("/srv/my app".into()), ..Options::default() };
    let imported = import_with("config", config, &options);
    assert_eq!(places(&imported.losses), "a.jobListenerTypes a.jobExtraConfigurations a.jobExecutorServiceHandlerType");
    assert_eq!(places(&imported.notes), "a.dingtalk.webhook a.dingtalk.secret a.futureKey");
    let yaml = imported.to_yaml().unwrap();
    assert!(!format!("{yaml}{:?}{:?}", imported.losses, imported.notes).contains("hunter2"));
    for part in ["format: dingtalk", "Main '/srv/my app'", "timezone: UTC"] {
        assert_has(&yaml, part);
    }
}

#[test]
fn configs_of_version_2_are_read_too() {
    let job = |name: &str, class: &str, kind: &str| {
        json!({"jobName": name, "jobClass": class, "jobType": kind, "cron": "0 0 1 * * ?", "shardingTotalCount": 1,
               "jobProperties": {"job_exception_handler": format!("{class}Handler")},
               "scriptCommandLine": "run.sh -v", "streamingProcess": true})
    };
    let script = job("script", "com.dangdang.ddframe.job.api.script.ScriptJob", "SCRIPT");
    let imported = import(json!([script, job("flow", "com.acme.Flow", "DATAFLOW")]).to_string());
    let jobs = json!(imported.file.jobs);
    assert_eq!(jobs["script"]["command"], json!(["run.sh", "-v"]));
    assert_eq!(jobs["flow"]["handler"]["name"], "com.acme.Flow");
    assert_eq!(jobs["flow"]["env"], json!({"ELASTICJOB_STREAMING_PROCESS": "true"}));
    assert_eq!(places(&imported.losses), "flow.jobProperties");
}

#[test]
fn a_job_that_could_not_run_is_left_out_with_the_reason() {
    for (fields, message) in [
        ("props: {script.command.line: 'a \"b'}", "a quote is not closed"),
        ("props: {script.command.line: '${tools}/a'}", "Spring fills in"),
        ("props: {http.uri: 'http://127.0.0.1/'}", "http.method: it is missing"),
        ("elasticJobType: SPARK", "neither SCRIPT nor HTTP"),
        ("shardingItemParameters: 0=a=b", "`0=a=b` is not like 0=north"),
        ("failover: maybe", "neither true nor false"),
    ] {
        assert_has(&refusal(format!("elasticjob.jobs.a:\n  shardingTotalCount: 1\n  {fields}")), message);
    }
}
