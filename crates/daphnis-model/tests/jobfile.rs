#![cfg(test)]

use daphnis_model::{
    job::{Command, EnvValue, Shards},
    jobfile::{JobFile, Reader, tree},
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

#[track_caller]
fn assert_problems(text: &str, expected: &[&str]) {
    for variant in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        assert_eq!(read(variant).unwrap_err().replace("jobs.yaml:", "").lines().collect::<Vec<_>>(), expected);
    }
}

#[test]
fn calendars_are_read_checked_and_exported_before_jobs() {
    let cn = "cn: {Weekdays: mon-fri, except: [2027-02-05..2027-02-12], also: [2027-02-14]}";
    let file =
        read(format!("jobs: {{a: {{command: x}}}}\nCalendars:\n  {cn}\n  all:\n---\ncalendars: {{{cn}}}")).unwrap();
    assert_eq!(
        daphnis_model::encode_text(&file),
        r#"{"calendars":{"all":{},"cn":{"weekdays":"MON-FRI","except":["2027-02-05..2027-02-12"],"also":["2027-02-14"]}},"jobs":{"a":{"command":"x"}}}"#
    );
    assert_eq!(read(file.to_yaml().unwrap()).unwrap(), file);
    assert_problems(
        "calendars:\n  a: {weekdays: none}\n  b:\n    weekdays: none\n    also: [soon]\n    exept: []\n  c:\n---\n\
         calendars: {c: {weekdays: MON}}\n---\ncalendars: [c]",
        &[
            "2: calendar `a`: it has no day at all; give `weekdays` or `also`",
            "5: calendar `b`: `soon` is not a date; write it like 2027-02-05 or 2027-02-05..2027-02-12",
            "6: calendar `b`: unknown key `exept`; did you mean `except`?",
            "9: calendar `c`: it is defined twice, in different ways; rename or remove one",
            "11: `calendars` maps each name to its calendar, with no dash",
        ],
    );
    let full: String = (0..1000).map(|n| format!("  c{n}:\n")).collect();
    assert_problems(
        &format!("calendars:\n{full}---\ncalendars:\n  c0:\n  more:"),
        &["1005: calendar `more`: there are more calendars than the limit of 1000"],
    );
}

#[test]
fn the_internal_field_is_refused_and_never_offered() {
    #[derive(Debug, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    #[expect(dead_code)]
    struct Job {
        command: Option<String>,
        calendar_days: Option<String>,
    }
    let error = |text| <Job as serde::Deserialize>::deserialize(&tree::parse(text).unwrap()[0]).unwrap_err().message;
    assert_eq!(error("Calendar_Days: x"), "unknown key `Calendar_Days`; the keys here are command");
    assert_eq!(error("calendar_day: x"), "unknown key `calendar_day`; the keys here are command");
    assert_eq!(error("x"), "expected keys with values, not `x`; the keys here are command");
    let error = read("defaults: {calendar_days: {}}\njobs: {a: {command: x, calendar_days: {}}}").unwrap_err();
    assert_eq!(error.matches("unknown key `calendar_days`").count(), 2);
    assert_eq!(error.matches("calendar_days").count(), 2);
    assert!(read("jobs: {a: {command: x, env: {calendar_days: x}}}").is_ok());
}

#[test]
fn defaults_give_the_jobs_of_their_document_what_they_do_not_say() {
    let short = "
jobs:
  a:
    HANDLER: {name: a}
    Retry: {TIMES: 1}
    alerts: {slower_than: 1m}
    env: {a: own, B: ~}
    placement: {require: {os: linux}}
    after: {any: [y]}
  b: {command: x, timeout: , retry: ~, alerts: {Notify: [dev]}, env: ~, placement: {load: ~}, after: ~}
Defaults:
  Timeout: 1m
  handler: {worker: ./app}
  http: {method: PUT}
  retry: {backoff: 5s}
  alerts: {notify: [ops]}
  env: {A: 1, B: 2}
  placement: {require: {zone: a}, load: 2}
  after: {all: [x]}
---
jobs: {c: {command: x}}
---
defaults: {command: y}
jobs: {d: }";
    let long = "
jobs:
  a:
    timeout: 1m
    handler: {worker: ./app, name: a}
    retry: {times: 1, backoff: 5s}
    alerts: {notify: [ops], slower_than: 1m}
    env: {A: 1, a: own}
    placement: {require: {os: linux}, load: 2}
    after: {any: [y]}
  b: {command: x, alerts: {notify: [dev]}, placement: {require: {zone: a}}}
  c: {command: x}
  d: {command: y}";
    assert_eq!(read(short).unwrap(), read(long).unwrap());
    assert_eq!(read(format!("\u{feff}{}", short.replace('\n', "\r\n"))).unwrap(), read(long).unwrap());
    assert!(!read(short).unwrap().to_yaml().unwrap().contains("defaults"));
    let schema = JobFile::schema();
    assert!(schema["properties"]["defaults"]["description"].is_string());
    assert_eq!(schema["definitions"]["Retry"].get("required"), None);
    assert_eq!(schema["definitions"]["Stage"]["properties"]["retry"]["required"], serde_json::json!(["times"]));
}

#[test]
fn a_mistake_in_defaults_is_reported_once() {
    let defaults = "defaults:\n  comand: x\n  grace: 0s\n  retry: {times: few}\n  env:\n    A: 1\n    DAPHNIS_X: 1\n  \
                    shards: each_executor\n  failover: true\n";
    for jobs in ["", "jobs: {a: {retry: {backoff: 1s}}, b: {env: {A: ~}}, c: }"] {
        assert_problems(
            &format!("{defaults}{jobs}"),
            &[
                "2: defaults: unknown key `comand`; did you mean `command`?",
                "3: defaults, grace: a time limit of 0 can never be met; leave it out, or raise it",
                "4: defaults, retry.times: expected a whole number from 0 up, not `few`",
                "7: defaults, env: `DAPHNIS_X`: names that start with DAPHNIS_ are set by Daphnis; choose another",
                "9: defaults, failover: `each_executor` never fails over; remove this",
            ],
        );
    }
    assert_problems(
        "defaults: [x]\njobs: {a: , b: {retry: {}}}",
        &["1: defaults: expected keys with values, not a list"],
    );
    assert_problems("defaults: {user: a}\nDEFAULTS: {user: b}", &["2: `defaults` is given twice; remove one"]);
    assert_problems(
        "defaults: {retry: {backoff: 1s}, stdin: x}\njobs:\n  a: {handler: {worker: w, name: a}}\n  b: {command: x, retyr: {times: 1}}",
        &[
            "3: job `a`, stdin: a handler has no input; use `param` (this field comes from `defaults`)",
            "3: job `a`, retry: `times` is missing; add it (this field comes from `defaults`)",
            "4: job `b`: unknown key `retyr`; did you mean `retry`?",
        ],
    );
    let jobs: String = (0..2000).map(|n| format!("  j{n}:\n")).collect();
    assert_problems(
        &format!("defaults: {{command: {}}}\njobs:\n{jobs}", "x".repeat(100_000)),
        &["1: with its defaults written out for each job, the file is over the limit of 128 MiB"],
    );
}

#[test]
fn every_mistake_of_a_definition_is_reported_in_line_order() {
    assert_problems(
        "jobs:
  a:
    grace: 0s
    stages:
      - {name: a/b, command: x, timeout: 0s}
      - {name: two}
      - handler: {}
      - {name: four, comand: x}
    retry:
      times: few
      backof: 1s
    user: a
    User: b
channels:
  ops:
    webhook: nowhere
    format: morse",
        &[
            "3: job `a`, grace: a time limit of 0 can never be met; leave it out, or raise it",
            "5: job `a`, stages.name: the name \"a/b\" has a slash, a control character or a space at one end",
            "5: job `a`, stages: stage `#1`: a time limit of 0 can never be met; leave it out, or raise it",
            "6: job `a`, stages: stage `two` needs exactly one of `command`, `handler` and `http`",
            "7: job `a`, stages.handler: `worker` is missing; add it",
            "7: job `a`, stages.handler: `name` is missing; add it",
            "7: job `a`, stages: `name` is missing; add it",
            "8: job `a`, stages: unknown key `comand`; did you mean `command`?",
            "10: job `a`, retry.times: expected a whole number from 0 up, not `few`",
            "11: job `a`, retry: unknown key `backof`; did you mean `backoff`?",
            "13: job `a`: `user` is given twice; remove one",
            "16: channel `ops`: this is not a URL; start it with http:// or https://",
            "17: channel `ops`: `morse` is not one of json, slack, dingtalk, wecom, feishu, pagerduty",
        ],
    );
    let keys: String = (0..20_000).map(|n| format!("      A{n}:\n")).collect();
    let error = read(format!("jobs:\n  a:\n    env:\n{keys}")).unwrap_err();
    let lines: Vec<usize> = error.lines().map(|line| line.split(':').nth(1).unwrap().parse().unwrap()).collect();
    assert_eq!(lines, (4..54).collect::<Vec<_>>());
}

#[test]
fn one_mistake_gives_one_problem() {
    let actions = "cmd: x | script: x | command: {a: b} | command: [[a]] | handler: x | http: {uri: x} | http: {url: []} | \
                   stages: x | stages: [x] | stages: [{nme: a, command: x}] | stages: [{name: a, run: x}] | \
                   handler: {worker: w, name: n, idle_timeout: 1m, isolation: x}, failover: no";
    let settings = "retry: {count: 1} | retry: 3 | after: [a/b] | after: {al: [b]} | after: {each: [b]} | after: {} | \
                    after: {any: b} | blackout: [{times: x}] | blackout: [{dates: x}] | blackout: [{hours: x}] | \
                    blackout: [{time: x}] | placement: {require: {a: [[b]]}} | shards: [[a]] | env: {A: {path: x}} | \
                    env: {http: []} | htp: x | schedule: x | alerts: {notify: [a/b]} | hooks: {post_force_stop: [[a]]}";
    let settings = settings.split(" | ").map(|setting| format!("command: x, {setting}"));
    let jobs = actions.split(" | ").map(String::from).chain(settings).flat_map(|fields| {
        [format!("jobs: {{a: {{{fields}}}}}"), format!("defaults: {{{fields}}}\njobs: {{a: , c: }}")]
    });
    let channels = "url: x | emial: x | email: [[a]] | webhook: {secret: a/b} | webhook: {secret: a}, format: dingtalk, sign: {} | \
                    webhook: {secret: a}, sign: {secret: a}, format: x";
    for text in jobs.chain(channels.split(" | ").map(|fields| format!("channels: {{a: {{{fields}}}}}"))) {
        let error = read(&text).unwrap_err();
        assert_eq!(error.lines().count(), 1, "{text}\n{error}");
    }
}

proptest::proptest! {
    #[test]
    fn damaged_files_never_panic_or_let_a_placeholder_through(
        edits in proptest::collection::vec((0..400usize, 0..6usize), 1..6),
    ) {
        let text = EVERY_FIELD.replace("x-defaults", "defaults");
        let mut words: Vec<_> = text.split_inclusive([' ', '\n', ':', ',', '{', '}', '[', ']']).map(String::from).collect();
        let plain: Vec<_> = (0..words.len()).filter(|index| words[*index].starts_with(char::is_alphanumeric)).collect();
        for (index, damage) in edits {
            let word = &mut words[plain[index % plain.len()]];
            let end = word.pop().unwrap();
            *word = format!("{}{end}", ["zz", "[[]]", "{}", "~", "name", "Command"][damage]);
        }
        if let Ok(file) = read(words.concat()) {
            let yaml = file.to_yaml().unwrap();
            assert!(!yaml.contains("unreadable") && !yaml.contains(".invalid"), "{yaml}");
        }
    }
}

#[test]
fn json_is_read_as_json_with_its_lines_and_errors_quote_little() {
    let read = |text: &str| {
        let mut reader = daphnis_model::jobfile::Reader::default();
        reader.read("f", text.as_bytes());
        reader.finish().map(|(file, _)| file).map_err(|problems| problems[0].to_string())
    };
    let file =
        read("{\"jobs\":\t{\"a\": {\"description\": \"\\ud83d\\ude80\", \"param\": 1.10\n, \"command\": \"x\"}}}")
            .unwrap();
    assert_eq!((file.jobs["a"].description.as_deref(), file.jobs["a"].param.as_deref()), (Some("🚀"), Some("1.10")));
    assert_eq!(read("{jobs: {a: {command: x}}}").unwrap().jobs.len(), 1);
    assert_eq!(read(r#"{"$schema": "jobs.schema.json", "jobs": {"a": {"command": "x"}}}"#).unwrap().jobs.len(), 1);
    for (text, start, part) in [
        ("{\"jobs\": {\"a\": {\n\"command\": \"x\",\n\"timeout\": 5\n}}}".into(), "f:3", "timeout"),
        ("{\"jobs\": {\n\"a\": {},\n\"a\": {}}}".into(), "f:3", "duplicate name"),
        ("{\"jobs\":\n{\"a\" 1".into(), "f:2", "not valid JSON"),
        ("[".repeat(100_000), "f:1", "nesting is over the limit"),
        (format!("jobs: {{a: {{command: x, overlap: {}}}}}", "é".repeat(100_000)), "f:1", "[...]"),
    ] {
        let problem = read(&text).unwrap_err();
        assert!(problem.starts_with(start) && problem.contains(part) && problem.len() < 1100, "{problem}");
    }
}
