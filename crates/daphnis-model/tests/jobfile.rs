#![cfg(test)]

use daphnis_model::{
    job::{Command, EnvValue, Shards},
    jobfile::{JobFile, Reader},
};

fn read(bytes: impl AsRef<[u8]>) -> Result<JobFile, String> {
    let mut reader = Reader::default();
    reader.read("jobs.yaml", bytes.as_ref());
    let lines = |problems: Vec<_>| problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n");
    reader.finish().map(|(file, _)| file).map_err(lines)
}

const EVERY_FIELD: &str = r#"
namespace: billing
x-defaults: &defaults
  grace: 5s
  timeout: 1m
jobs:
  结算 🧾:
    <<: *defaults
    description: "Settle: yesterday's orders"
    schedule: "0 30 2 * * ?"
    timezone: Asia/Shanghai
    shards: [north, no, 010]
    command: |
      ./settle.sh "$DAPHNIS_SHARD_PARAM"
      echo done
    param: 1.10
    env: {PORT: 0800, EMPTY: "", NOTHING: "null", SECRET: {file: /run/secrets/db}}
    workdir: /srv
    user: billing
    stdin: " text "
    timeout: 30m
    stall_timeout: 5m
    retry: {times: 2, backoff: 10s}
    failover: false
    max_failovers: 1
    overlap: queue
    catch_up: all
    max_lateness: 2h
    jitter: 30s
    blackout: [{times: "23:00..01:00"}, {dates: "12-24..01-02"}]
    placement: {require: {zone: [a, b]}, prefer: {name: big-1}, load: 2}
    hooks: {before_force_stop: ./dump.sh, post_force_stop: [./release, --all]}
    labels: {team: billing}
    enabled: false
  ingest:
    shards: each_executor
    stages:
      - {name: download, command: true, retry: {times: 3}}
      - {name: tell, http: {url: "http://127.0.0.1/", body: x}}
  report:
    after: {all: [结算 🧾, ingest], within: 12h}
    command: [report]
"#;

#[test]
fn values_stay_as_typed_and_survive_export_and_storage() {
    let file = read(EVERY_FIELD).unwrap();
    let job = &file.jobs["结算 🧾"];
    assert_eq!(job.shards, Some(Shards::Params(vec!["north".into(), "no".into(), "010".into()])));
    assert_eq!(job.param.as_deref(), Some("1.10"));
    assert_eq!(job.env["PORT"], EnvValue::Text("0800".into()));
    assert_eq!((job.grace().to_string(), job.timeout.unwrap().to_string()), ("5s".into(), "30m".into()));
    assert_eq!(file.jobs["ingest"].stages[0].command, Some(Command::Shell("true".into())));
    assert_eq!(read(file.to_yaml().unwrap()).unwrap(), file);
    assert_eq!(read(daphnis_model::encode(&file)).unwrap(), file);
    assert_eq!(daphnis_model::decode::<JobFile>(&daphnis_model::encode(&file)).unwrap(), file);
}

#[test]
fn files_as_editors_save_them_read_like_clean_ones() {
    let clean = read(EVERY_FIELD).unwrap();
    let utf16: Vec<u8> = format!("\u{feff}{EVERY_FIELD}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let shouted =
        EVERY_FIELD.replace("overlap: queue", "Overlap: QUEUE").replace("jobs:", "Jobs:").replace(": false", ": No");
    for variant in [
        EVERY_FIELD.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{EVERY_FIELD}").into_bytes(),
        format!("# Billing jobs\n---\n{EVERY_FIELD}\n\n---\n").into_bytes(),
        utf16,
        shouted.into_bytes(),
    ] {
        assert_eq!(read(variant).unwrap(), clean);
    }
}

#[test]
fn each_mistake_gets_its_line_and_a_hint() {
    for (last_lines, line, hint) in [
        ("    shedule: '@daily'", 4, "unknown key `shedule`; did you mean `schedule`?"),
        ("  a:\n    command: y", 4, "duplicate name `a`, first on line 2"),
        ("    schedule: '0 25 * * *'", 4, "schedule: hour `25` is not valid; use 0 to 23"),
        ("    schedule: * * * * *", 4, "put the value in quotes"),
        ("    timezone: Shanghai", 4, "did you mean `Asia/Shanghai`?"),
        ("    timeout: 30", 4, "write `30s`"),
        ("    retry:\n      times: 1\n      backoff: soon", 6, "retry.backoff: `soon` is not a duration"),
        ("    shards: 10001", 4, "limit of 10000"),
        ("    env: {A: }", 4, "env.A: the value is missing"),
        ("    env: {DAPHNIS_SHARD: 1}", 4, "set by Daphnis"),
        ("    overlap: never", 4, "not one of skip, queue, replace"),
        ("    http: {url: 'http://x'}", 2, "keep only one"),
        ("    after: [b]\n  b: {command: x, after: a}", 2, "a cycle: a after b after a"),
        ("    param: !important", 4, "put it in quotes"),
        ("  b:", 4, "nothing to run"),
    ] {
        let error = read(format!("jobs:\n  a:\n    command: x\n{last_lines}\n")).unwrap_err();
        assert!(error.starts_with(&format!("jobs.yaml:{line}: ")) && error.contains(hint), "{last_lines}\n{error}");
    }
    assert!(read(b"jobs:\n  a: {command: caf\xe9}").unwrap_err().starts_with("jobs.yaml:2: this is not UTF-8"));
}

#[test]
fn a_name_in_two_files_names_both() {
    let mut reader = Reader::default();
    reader.read("one.yaml", b"jobs:\n  a: {command: x}");
    reader.read("two.yaml", b"\njobs:\n  a: {command: y}");
    assert!(
        reader.finish().unwrap_err()[0].to_string().starts_with("two.yaml:3: duplicate job `a`, first at one.yaml:2")
    );
}

#[test]
fn input_past_a_limit_is_refused_by_name() {
    let job = |field: String| read(format!("jobs:\n  a:\n    command: x\n    {field}")).unwrap_err();
    assert!(job(format!("param: {}", "x".repeat(4097))).contains("4 KiB"));
    assert!(job(format!("description: {}", "x".repeat(300_000))).contains("256 KiB"));
    assert!(job(format!("param: {}{}", "[".repeat(100), "]".repeat(100))).contains("16 levels"));
    assert!(read(vec![b'#'; 33 << 20]).unwrap_err().contains("32 MiB"));
    assert!(read(format!("jobs: {{{}: {{command: x}}}}", "名".repeat(129))).unwrap_err().contains("128"));
    let laughs: String = (1..12).map(|n| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10))).collect();
    assert!(read(format!("x-0: &a0 ha\n{laughs}")).unwrap_err().contains("aliases"));
}
