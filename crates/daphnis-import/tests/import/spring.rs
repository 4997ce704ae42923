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

const PAY: &str = "elasticjob.jobs.pay: {elasticJobClass: Pay, cron: 0 0 1 * * ?, shardingTotalCount: 1}\n";

/// Imports the first of the files.
fn import_files(files: &[(&str, &str)]) -> Imported {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("config")).unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let options = Options { path: Some(folder.path().join(files[0].0)), ..Options::default() };
    Format::ElasticJob.read(files[0].0, files[0].1.as_bytes(), &options).unwrap()
}

#[test]
fn every_source_that_spring_reads_is_read_or_named_as_a_loss() {
    let (base, off) =
        (format!("{PAY}spring.profiles: {{active: p, include: i}}"), "elasticjob.jobs.pay.disabled: true");
    let base = ("application.yml", &*base);
    for files in [
        &[base, ("bootstrap-p.yml", off)][..],
        &[base, ("application.properties", "spring.profiles.include=j"), ("application-i.yml", off)],
        &[("config/application.yml", PAY), ("application.yml", off)],
        &[(
            "application.yml",
            &format!("spring.profiles: p\n{off}\n---\n{}\nelasticjob.jobs.pay.disabled: no", base.1),
        )],
    ] {
        assert_eq!(outline(&import_files(files)), "pay 0 0 1 * * ? x1 off", "{files:?}");
    }
    for (text, loss) in [
        ("spring.profiles.include: jobs", ".spring.profiles.include"),
        ("spring.cloud.nacos.config.server-addr: a", ".spring.cloud.nacos.config"),
        ("spring.cloud.nacos.config: {server-addr: a, enabled: false}", ""),
    ] {
        assert_eq!(places(&import_files(&[base, ("application-p.yml", text)]).losses), loss);
    }
}

#[test]
fn a_value_that_spring_or_elasticjob_would_not_take_is_not_taken() {
    for (setting, losses, notes) in [
        ("jobs.pay.jobParameter: {a: 1}", "pay.jobParameter", ""),
        ("jobs.pay.shardingItemParameters: [0=a]", "pay.shardingItemParameters", ""),
        ("jobs.pay.jobParameter: 12:30", "", "pay.jobParameter"),
        ("jobs.pay.jobParameter: 1.5", "", ""),
        ("jobs.pay.failovr: true", "", "pay.failovr"),
        ("jobs.pay.props.streamingProcess: true", "", "pay.props.streamingProcess"),
        (
            "jobs.pay.elastic-job-class: org.apache.shardingsphere.elasticjob.simple.job.SimpleJob",
            "pay.elasticJobClass",
            "",
        ),
        ("tracing: {type: RDB, includeJobNames: pay}", "pay.jobExtraConfigurations", ""),
        ("tracing: {type: RDB, excludeJobNames: [pay, other]}", "", ""),
        ("other: 1\njobName: mine", "", ""),
    ] {
        let imported = import(format!("{PAY}{}elasticjob.{setting}", PAY.replace("pay", "other")));
        assert_eq!([places(&imported.losses), places(&imported.notes)], [losses, notes], "{setting}");
        assert!(imported.file.jobs.values().all(|job| job.env.is_empty()));
    }
}

#[test]
fn properties_keep_their_spelling_their_emoji_and_their_comments() {
    let text = r"a.order_sync=one
a.orderSync=two
jobCron=three
elasticjob.jobs.pay.elastic-job-class=Pay
elasticjob.jobs.pay.sharding-total-count=1
elasticjob.jobs.pay.job-parameter=${a.order_sync} ${JOB_CRON:default} \ud83d\uDE00 \\ud83d\\ude00
#---
spring.config.activate.on-profile=dev
# ---
# A comment.
#---
elasticjob.jobs.pay.job-parameter=dev";
    assert_eq!(import(text).file.jobs["pay"].param.as_deref(), Some(r"one default 😀 \ud83d\ude00"));
}

#[test]
fn xml_has_springs_values_and_loses_no_job_silently() {
    let xml = r#"<beans xmlns:j="http://shardingsphere.apache.org/schema/elasticjob">
  <bean class="a.PropertyPlaceholderConfigurer"><property name="properties"><props><prop key="a">first</prop></props></property></bean>
  <property-placeholder location="classpath:job.properties"/>
  <j:job id="clean" sharding-total-count="1" job-parameter="${a:none} ${b} ${b:default}">
    <props><prop key="script.command.line">clean.sh <!-- keep --> --dry-run</prop></props>
  </j:job>
  <j:job id="computed" sharding-total-count="1"><props><prop key="script.command.line">#{home}/a</prop></props></j:job>
  <j:job id="scanned" job-ref="somewhere" sharding-total-count="1"/>
  <bean id="bean" class="Pay"><property name="limit" value="5"/></bean>
  <j:job id="configured" job-ref="bean" sharding-total-count="1"/>
  <j:job-scanner base-package="a"/>
  <bean id="plain" class="a.SpringJobScheduler"/>
</beans>"#;
    let imported = import_files(&[("jobs.xml", xml), ("job.properties", "a=second\nb=second")]);
    let clean = json!(imported.file.jobs["clean"]);
    assert_eq!(json!([clean["param"], clean["command"]]), json!(["first second default", ["clean.sh", "--dry-run"]]));
    assert_eq!(
        places(&imported.losses),
        ".job-scanner .plain computed.script.command.line scanned.job-ref configured.job-ref"
    );
}
