use daphnis_import::{
    Options,
    saturn::{Config, edit_job, from_job, to_job},
};
use daphnis_model::{job::JobSpec, time::parse_instant};
use serde_json::{Value, json};

use crate::{assert_has, import, job_file, places, refusal};

const EXPORTED: &[u8] = include_bytes!("workbooks/exported.xls");

fn config(fields: Value) -> Config {
    let usual = json!({"jobName": "a", "jobType": "SHELL_JOB", "cron": "0 0 * * * ?", "shardingTotalCount": 1, "shardingItemParameters": "0=true"});
    serde_json::from_value::<Config>(usual).unwrap().with(serde_json::from_value(fields).unwrap())
}

fn job(fields: Value) -> JobSpec {
    to_job(&config(fields), &Options::default()).unwrap().job
}

#[test]
fn an_exported_workbook_carries_over_whole() {
    let imported = import(EXPORTED);
    let expected = r#"jobs:
      fetch:
        description: 下载账单
        schedule: 0 30 2 * * ?
        timezone: Asia/Shanghai
        command: ./fetch.sh icbc
        convention: saturn
        param: bank=icbc
        timeout: 30m
        catch_up: latest
        blackout: [{dates: 10-01..10-07, times: "02:00..03:00"}]
        placement: {require: {name: [gw-1, gw-2]}}
        alerts: {slower_than: 10m}
        labels: {saturn.shardingItemParameters: "0=./fetch.sh {bank}"}
        enabled: false
      settle:
        timezone: Asia/Shanghai
        after: [fetch]
        shards: ["a,b", "c##{d}"]
        handler: {worker: java -jar daphnis-worker.jar saturn ./app, name: com.acme.Settle, isolation: job}
        failover: false
        placement: {prefer: {name: big-1}, load: 3}
        labels: {groups: "billing,core", degree: 5}
        enabled: false
      tidy:
        timezone: Etc/GMT-8
        shards: each_executor
        command: ./tidy.sh
        convention: saturn
        max_lateness: 1m
        labels: {was: disabled}
        enabled: false"#;
    assert_eq!((imported.file, imported.losses), (job_file(expected), vec![]));
}

#[test]
fn a_workbook_that_a_person_has_reworked_reads_the_same() {
    let imported = import(include_bytes!("workbooks/reworked.xlsx"));
    assert_eq!((imported.file, imported.losses), (import(EXPORTED).file, vec![]));
}

#[test]
fn a_workbooks_mistakes_are_named() {
    let imported = import(include_bytes!("workbooks/mistaken.xlsx"));
    assert_eq!(places(&imported.losses), ".sheet `Jobs`, column F odd.shardingTotalCount");
    assert_has(&imported.losses[1].message, "row 3: `two` is not a whole number");
    assert_has(&refusal(include_bytes!("workbooks/headless.xlsx")), "row 1 has no header above it");
    for length in (8..EXPORTED.len() / 2).step_by(61) {
        assert_has(&refusal(&EXPORTED[..length]), "cannot read the workbook");
    }
}

#[test]
fn shard_parameters_are_read_as_saturns_executor_reads_them() {
    for (parameters, job_parameter, command) in [
        (r#" 0 = "a,b=c" ,1=surplus,"#, "", "a,b=c"),
        ("0=first,x=ignored,0=last", "", "last"),
        ("0=say !!a##b@@c!!", "", r#"say "a,b=c""#),
        ("0={a} ${a} {b} {c} {unknown} {", "a = 1 ,b={a}##,c=x=y", "1 $1 1, {c} {unknown} {"),
        ("0={db{env}}", "env=2,db2=orders=", "orders"),
    ] {
        let job = job(json!({"shardingItemParameters": parameters, "jobParameter": job_parameter}));
        assert_eq!(job.command.unwrap().argv()[2], command);
    }
    let doubling: Vec<_> = (0..30).map(|n| format!("v{n}={{v{0}}}{{v{0}}}", n + 1)).collect();
    for (fields, message) in [
        (json!({"shardingItemParameters": "0=a,b"}), "`b` has no `=`"),
        (json!({"shardingTotalCount": 2}), "shard 1 has no entry"),
        (json!({"shardingTotalCount": 2_000_000_000}), "limit of 10000"),
        (json!({"localMode": true}), "`*=`"),
        (json!({"shardingItemParameters": "0={a}", "jobParameter": "a={b},b={a}"}), "refers to itself"),
        (json!({"shardingItemParameters": "0={v0}", "jobParameter": doubling.join(",")}), "over 1 MiB"),
    ] {
        assert_has(&to_job(&config(fields), &Options::default()).unwrap_err().message, message);
    }
}

#[test]
fn pause_periods_cover_the_same_minutes() {
    for (dates, times, paused, running) in [
        ("", "16:00-17:00", "03-01 17:00:59", "03-01 17:01:00"),
        ("", "22:0-23:59", "03-01 23:59:59", "03-02 00:00:00"),
        ("3/12-3/15", "", "03-15 23:59:59", "03-16 00:00:00"),
        ("1/1-1/2,2/30-3/1", "1:00-1:00, 0:00-24:00", "03-01 12:00:00", "02-28 01:00:00"),
        ("3/1-3/1", "23:00-01:00,5:00-6:00", "03-01 05:00:00", "03-01 23:30:00"),
        ("", "1:00-2:00,3:00,4:00-5:00", "03-01 01:00:00", "03-01 04:30:00"),
    ] {
        let job = job(json!({"pausePeriodDate": dates, "pausePeriodTime": times}));
        let is_paused = |at| job.is_blacked_out(parse_instant(&format!("2027-{at}"), job.zone()).unwrap());
        assert_eq!((is_paused(paused), is_paused(running)), (true, false), "{dates} {times}");
    }
    assert_eq!(job(json!({"pausePeriodDate": "12/25-01/05", "pausePeriodTime": "1:00-2:00"})).blackout, []);
}

#[test]
fn what_cannot_be_carried_over_is_named_by_job_and_field() {
    let jobs = [
        json!({"jobName": "a", "downStream": "c,gone", "disableTimeoutSeconds": 60, "preferList": "x,@y"}),
        json!({"jobName": "b", "downStream": "c", "timeZone": "Mars/Base", "loadLevel": 0}),
        json!({"jobName": "c", "jobType": "PASSIVE_SHELL_JOB", "pausePeriodTime": "1:00-2:00"}),
        json!({"jobName": "d", "jobType": "JAVA_JOB", "jobClass": "D", "customContext": "{\"k\":\"v\"}", "cron": "0 2 * * *"}),
        json!({"jobName": "e", "jobType": "VSHELL"}),
        json!({"jobName": "a"}),
    ];
    let imported = import(json!(jobs.map(config)).to_string());
    assert_eq!(
        places(&imported.losses),
        "a.disableTimeoutSeconds a.preferList b.timeZone b.loadLevel c.pausePeriodTime d.cron d.customContext \
         e.jobType a. a.downStream"
    );
    assert_eq!(json!(imported.file.jobs["c"].after), json!({"any": ["a", "b"]}));
    assert_eq!(imported.file.jobs["b"].schedule, None);
    assert_has(&imported.to_yaml().unwrap(), "  # Not carried over: job `d`, customContext: ");
    let ring = [json!({"jobName": "f", "upStream": "g", "downStream": "g"}), json!({"jobName": "g"})];
    assert_has(&refusal(json!(ring.map(config)).to_string()), "a cycle: f after g after f");
}

#[test]
fn numbers_and_switches_are_read_from_text_unless_they_are_ambiguous() {
    let with = |key: &str, text: &str| {
        let mut job = json!(config(json!({})));
        job[key] = text.into();
        job.to_string()
    };
    for text in [" 1800 ", "1800.0", "1,800", "1\u{a0}800", "１８００"] {
        assert_eq!(json!(import(with("timeoutSeconds", text)).file.jobs["a"].timeout), "30m");
    }
    for text in ["1.800", "1,8", "30m"] {
        assert_has(&refusal(with("timeoutSeconds", text)), "is not a whole number");
    }
    assert_eq!(import(with("failover", "FALSE")).file.jobs["a"].failover, Some(false));
    assert_has(&refusal(with("localMode", "yes")), "neither true nor false");
}

#[test]
fn a_config_comes_back_from_its_job() {
    for fields in [
        json!({}),
        json!({"cron": "9 9 9 9 9 ? 2099", "timeZone": "GMT+8", "showNormalLog": true, "groups": "a, b", "jobDegree": 4}),
        json!({"jobType": "PASSIVE_SHELL_JOB", "cron": "", "upStream": "x,y", "rerun": false, "useDispreferList": false}),
        json!({"jobType": "PASSIVE_JAVA_JOB", "jobClass": "A", "cron": "", "failover": false, "timeout4AlarmSeconds": 9}),
        json!({"shardingTotalCount": 2, "shardingItemParameters": "0=\"x,{a}\",1=y!! &,2=z", "jobParameter": "a=1"}),
        json!({"jobType": "JAVA_JOB", "jobClass": "A", "localMode": true, "shardingItemParameters": "*=\"a,b\"",
               "shardingTotalCount": 3, "preferList": "x", "useDispreferList": true}),
        json!({"pausePeriodDate": "1/1-1/2,5/1-5/3", "pausePeriodTime": "23:00-01:00", "preferList": "@web", "rerun": true}),
        json!({"pausePeriodDate": "1/1-1/2", "pausePeriodTime": "22:0-23:59,0:0-23:59", "loadLevel": 7, "timeoutSeconds": 5}),
    ] {
        let given = config(fields);
        let made = to_job(&given, &Options::default()).unwrap();
        let back = from_job(&made.name, &made.job);
        assert_eq!(back.clone().with(given), back);
        assert_eq!(to_job(&back, &Options::default()).unwrap().job, made.job);
    }
}

#[test]
fn an_edit_changes_only_what_it_names() {
    let mut own =
        job(json!({"cron": "0 0 0 2 2 ? 2099", "shardingItemParameters": "0=run {mode}", "jobParameter": "mode=a"}));
    own.schedule = Some("@daily".parse().unwrap());
    (own.user, own.enabled) = (Some("billing".into()), None);
    own.labels.insert("team".into(), "x".into());
    let name = "a".parse().unwrap();
    assert_eq!(from_job(&name, &own).cron.unwrap(), "@daily");

    let changes = serde_json::from_value(json!({"jobParameter": "mode=b", "groups": "g"})).unwrap();
    let edited = edit_job(&name, &own, changes, &Options::default()).unwrap();
    let changed: Vec<_> = daphnis_model::job::diff(&own, &edited.job).into_iter().map(|change| change.field).collect();
    assert_eq!((changed.join(" "), edited.losses), ("command labels.groups param".into(), vec![]));
    assert_eq!(edited.job.command.unwrap().argv()[2], "run b");
}

/// A real workbook, with a change to the XML of its sheets.
fn rezipped(change: impl Fn(String) -> String) -> Vec<u8> {
    use std::io::{Cursor, Read, Write};
    let mut source = zip::ZipArchive::new(Cursor::new(include_bytes!("workbooks/reworked.xlsx"))).unwrap();
    let mut copy = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for name in source.file_names().map(|name| name.unwrap().into_owned()).collect::<Vec<_>>() {
        let mut text = String::new();
        source.by_name(&name).unwrap().read_to_string(&mut text).unwrap();
        copy.start_file(&name, zip::write::SimpleFileOptions::default().compression_level(Some(1))).unwrap();
        copy.write_all(if name.ends_with("sheet1.xml") { change(text) } else { text }.as_bytes()).unwrap();
    }
    copy.finish().unwrap().into_inner()
}

#[test]
fn a_small_workbook_that_stands_for_a_huge_one_is_refused() {
    let far = r#"<row r="1048576"><c r="XFD1048576"><v>1</v></c></row></sheetData>"#;
    assert_has(&refusal(rezipped(|sheet| sheet.replace("</sheetData>", far))), "10 million cells");
    assert_has(&refusal(rezipped(|sheet| sheet + &" ".repeat(257 << 20))), "256 MiB");
}

#[test]
fn a_row_with_only_a_name_is_a_loss() {
    let cell = |at, text| format!(r#"<c r="{at}" t="inlineStr"><is><t>{text}</t></is></c>"#);
    let header = cell("A2", "jobName") + &cell("B2", "jobType") + &cell("C2", "cron");
    let rows = format!(r#"<row r="2">{header}</row><row r="3">{}</row></sheetData>"#, cell("A3", "only_in_database"));
    let imported = import(rezipped(|sheet| sheet.replace("</sheetData>", &rows)));
    assert_eq!(places(&imported.losses), "only_in_database.jobType");
    assert_has(&imported.losses[0].message, "the row has only a name");
}

#[test]
fn a_missing_count_drops_no_shard_and_javas_short_zones_are_known() {
    let job = |fields: &str| format!(r#"{{"jobName": "a", "jobType": "SHELL_JOB", "cron": "0 0 1 * * ?", {fields}}}"#);
    assert_has(&refusal(job(r#""shardingItemParameters": "0=a,1=b""#)), "shardingTotalCount: it is missing");
    let imported = import(job(r#""shardingItemParameters": "0=a", "timeZone": "AET""#));
    assert_eq!(imported.file.jobs["a"].timezone, Some("Australia/Sydney".parse().unwrap()));
}
