//! Each reader, from a file's bytes to the job file that is printed.
#![cfg(test)]

mod crontab;
mod elasticjob;
mod saturn;
mod spring;

use daphnis_import::{Imported, Options, Remark, from_file, recognises};
use daphnis_model::jobfile::{JobFile, Reader};

fn import(text: impl AsRef<[u8]>) -> Imported {
    import_with("file", text, &Options::default())
}

/// Also checks what holds for every import.
fn import_with(name: &str, text: impl AsRef<[u8]>, options: &Options) -> Imported {
    let imported = from_file(name, text.as_ref(), options).unwrap();
    let yaml = imported.to_yaml().unwrap();
    assert_eq!(job_file(&yaml), imported.file);
    assert!(!recognises("jobs.yaml", yaml.as_bytes()));
    assert!(imported.file.jobs.values().all(|job| job.enabled == Some(false)));
    imported
}

fn refusal(text: impl AsRef<[u8]>) -> String {
    from_file("file", text.as_ref(), &Options::default()).unwrap_err().0
}

fn job_file(yaml: &str) -> JobFile {
    let mut reader = Reader::default();
    reader.read("expected", yaml.as_bytes());
    reader.finish().unwrap().0
}

/// Like `job.field`, separated by spaces.
fn places(remarks: &[Remark]) -> String {
    let named = remarks.iter().filter(|remark| !remark.job.is_empty() || !remark.field.is_empty());
    named.map(|remark| format!("{}.{}", remark.job, remark.field)).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}

#[test]
fn a_job_file_is_not_taken_for_another_schedulers() {
    for text in [
        "",
        "# 0 2 * * * backup\njobs:\n  elasticjob:\n    command: |\n      0 2 * * * x\n    labels: {jobName: a}",
        r#"{"jobs": {"a": {"command": "true", "labels": {"jobType": "SHELL_JOB", "jobName": "a"}}}}"#,
        "jobs: [unclosed",
    ] {
        assert!(!recognises("file", text.as_bytes()), "{text}");
    }
}

#[test]
fn files_that_cannot_be_read_are_refused_with_the_cause() {
    assert_has(&refusal(b"0 2 * * * true\n0 3 * * * caf\xe9\n"), "line 2 is not UTF-8");
    assert!(import(b"# caf\xe9\n0 2 * * * true\n").file.jobs.values().all(|job| job.description.is_none()));
    assert!(refusal(format!("elasticjob.jobs.a.failover={}", "x".repeat(100_000))).len() < 5000);
    assert_has(&refusal(r#"[{"jobName": "a", "jobType": "SHELL_JOB""#), "EOF");
    assert_has(&refusal("0 2 * * * true\n".repeat(3 << 20)), "32 MiB");
    assert_has(&refusal(format!("A={}\n{}", "x".repeat(200_000), "@daily /bin/a\n".repeat(1000))), "32 MiB");
    let wrong = daphnis_import::Format::Saturn.read("tab", b"@daily true", &Options::default());
    assert_has(&wrong.unwrap_err().0, "`daphnis import crontab`");
}

#[test]
fn any_text_survives_being_printed() {
    let texts = [
        "no",
        "010",
        "~",
        " a: b #c ",
        "*x",
        "a\n\n b\n\n",
        "\ta\r\n",
        "'\"\\",
        "\u{85}\u{2028}\u{1b}\u{feff}",
        "- a",
        "<<",
    ];
    for text in texts {
        let job = serde_json::json!({"jobName": "null", "jobType": "PASSIVE_JAVA_JOB", "jobClass": "A", "jobParameter": text,
                                     "shardingItemParameters": "0=", "timeZone": format!("x{text}x")});
        assert_eq!(import(job.to_string()).file.jobs["null"].param.as_deref(), Some(text));
    }
}
