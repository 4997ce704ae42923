use daphnis_import::{Format, Imported, Options};
use serde_json::json;

use crate::{assert_has, import, import_with, places, refusal};

/// Gives each job's name, schedule, number of shards and whether it was disabled.
fn outline(imported: &Imported) -> String {
    let jobs = imported.file.jobs.iter().map(|(name, job)| {
        let off = if job.labels.contains_key("was") { " off" } else { "" };
        format!("{name} {} x{}{off}", job.schedule.as_ref().unwrap(), job.shard_count().unwrap())
    });
    jobs.collect::<Vec<_>>().join(", ")
}

fn profiles(names: &[&str]) -> Options {
    Options { profiles: names.iter().map(ToString::to_string).collect(), ..Options::default() }
}

const BY_PROFILE: &str = "spring.profiles: {active: live, group: {live: [prod, eu]}}
elasticjob.jobs.pay: {elasticJobClass: Pay, cron: 0/5 * * * * ?, shardingTotalCount: 1}
---
spring.config.activate.on-profile: dev
elasticjob.jobs.wipe: {elasticJobClass: Wipe, cron: 0 0 1 * * ?, shardingTotalCount: 1}
---
spring.config.activate.on-profile: prod & (eu | us) & !dev
elasticjob.jobs.pay: {cron: 0 0 2 * * ?, sharding-total-count: 4}
---
spring.profiles: qa, test
elasticjob.enabled: false";

#[test]
fn only_the_active_profiles_count_and_later_documents_override_earlier_ones() {
    assert_eq!(outline(&import(BY_PROFILE)), "pay 0 0 2 * * ? x4");
    assert_eq!(
        outline(&import_with("f", BY_PROFILE, &profiles(&["live", "dev"]))),
        "pay 0/5 * * * * ? x1, wipe 0 0 1 * * ? x1"
    );
    assert_eq!(outline(&import_with("f", BY_PROFILE, &profiles(&["test"]))), "pay 0/5 * * * * ? x1 off");
    assert_has(&refusal(BY_PROFILE.replace("(eu | us)", "eu | us")), "is not a condition on profiles");
}

#[test]
fn the_files_beside_application_yml_are_read_in_springs_order() {
    let folder = tempfile::tempdir().unwrap();
    let base = "spring.profiles.active: prod\nelasticjob.jobs.pay: {elasticJobClass: Pay, cron: '${at}', shardingTotalCount: 1}";
    for (name, text) in [
        ("application.yml", base),
        ("application.properties", "at=0 0 1 * * ?\r\nelasticjob.jobs.pay.sharding-total-count=2\r\n"),
        ("application-prod.yml", "\u{feff}at: 0 0 2 * * ?"),
        ("application-dev.yml", "at: 0 0 3 * * ?"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let options = Options { path: Some(folder.path().join("application.yml")), ..Options::default() };
    assert_eq!(outline(&import_with("application.yml", base, &options)), "pay 0 0 2 * * ? x2");
    let options = Options { path: Some(folder.path().join("application-dev.yml")), ..Options::default() };
    assert_eq!(outline(&Format::ElasticJob.read("f", b"at: 0 0 3 * * ?", &options).unwrap()), "pay 0 0 3 * * ? x2");
}

#[test]
fn placeholders_are_filled_in_or_the_job_is_left_out() {
    let text = r"# Jobs
app.payCron=0 0 2 * * ?
loop=${loop}
elasticjob.jobs.pay.elastic-job-class=Pay
elasticjob.jobs.pay.cron=${app.pay-cron}
elasticjob.jobs.pay.sharding-total-count=${N:${M:2}}
elasticjob.jobs.pay.job-parameter=\u4e2d \
    and more
elasticjob.jobs.pay.props.email.password=${MAIL_PASSWORD}
elasticjob.jobs.unset.cron=${NOWHERE}
elasticjob.jobs.circle.cron=${loop}
elasticjob.jobs.built.cron=@job.cron@";
    let imported = import(text);
    assert_eq!(outline(&imported), "pay 0 0 2 * * ? x2");
    assert_eq!(imported.file.jobs["pay"].param.as_deref(), Some("中 and more"));
    assert_eq!(places(&imported.losses), "built.cron circle.cron unset.cron");
    assert_has(&format!("{:?}", imported.notes), "the defaults of M, N are used");

    let doubling: String = (0..30).map(|n| format!("p{n}=${{p{m}}}${{p{m}}}\n", m = n + 1)).collect();
    assert_has(&refusal(doubling + "p30=\nelasticjob.jobs.a.cron=${p0}"), "too large");
    let unbuilt = Format::ElasticJob.read("f", b"spring.profiles.active: @env@\nelasticjob: {}", &Options::default());
    assert_has(&unbuilt.unwrap_err().0, "Maven fills in `@env@`");
}

#[test]
fn the_xml_of_both_versions_is_read() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("conf")).unwrap();
    std::fs::write(folder.path().join("conf/job.properties"), "shards=3").unwrap();
    let xml = r#"<?xml version="1.0"?>
<beans xmlns:old="http://www.dangdang.com/schema/ddframe/job" xmlns:new="http://shardingsphere.apache.org/schema/elasticjob">
  <property-placeholder location="classpath:conf/*.properties"/>
  <bean id="payBean" class="com.acme.Pay"/>
  <old:dataflow id="flow" class="com.acme.Flow" cron="0 0 1 * * ?" sharding-total-count="${shards}" streaming-process="true">
    <old:listener class="com.acme.Audit"/>
  </old:dataflow>
  <new:job id="pay" job-ref="payBean" cron="0 0 2 * * ?" sharding-total-count="1" misfire="false" disabled="true"/>
  <new:job id="script" job-type="SCRIPT" cron="0 0 3 * * ?" sharding-total-count="1">
    <props><prop key="script.command.line"> run.sh -v </prop></props>
  </new:job>
  <beans profile="dev"><old:simple id="wipe" class="W" cron="0 0 4 * * ?" sharding-total-count="1"/></beans>
</beans>"#;
    let options = Options { path: Some(folder.path().join("spring/jobs.xml")), ..Options::default() };
    let imported = import_with("jobs.xml", xml, &options);
    assert_eq!(outline(&imported), "flow 0 0 1 * * ? x3, pay 0 0 2 * * ? x1 off, script 0 0 3 * * ? x1");
    assert_eq!(places(&imported.losses), "flow.jobListenerTypes");
    let bean =
        r#"bean class="a.PropertyPlaceholderConfigurer"><property value="classpath:conf/job.properties"/></bean"#;
    let older = xml.replace(r#"property-placeholder location="classpath:conf/*.properties"/"#, bean);
    let older = import_with("jobs.xml", older.replace("0 0 2 * * ?", "#{at}"), &options);
    assert_eq!(outline(&older), "flow 0 0 1 * * ? x3, script 0 0 3 * * ? x1");
    let jobs = json!(imported.file.jobs);
    assert_eq!(
        json!([
            jobs["pay"]["handler"]["name"],
            jobs["pay"]["overlap"],
            jobs["flow"]["overlap"],
            jobs["flow"]["env"],
            jobs["script"]["command"]
        ]),
        json!(["com.acme.Pay", null, "queue", {"ELASTICJOB_STREAMING_PROCESS": "true"}, ["run.sh", "-v"]])
    );
}
