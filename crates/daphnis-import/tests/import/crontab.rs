use daphnis_import::{CrontabForm, CrontabOptions, Dialect, Imported, Options};
use serde_json::{Value, json};

use crate::{assert_has, import, import_with, places, refusal};

const SYSTEM: &str = r#"# Jobs of this host

PATH = "/opt/bin:/usr/bin"
MAILTO=ops@example.com
# m h dom mon dow user command
17 *	* * *	root	cd / && run-parts --report /etc/cron.hourly

####
# Dump the orders,
# nightly
####
30 2 * * mon-fri postgres nice /opt/bin/dump.sh $(date +\%F) # kept%line 1%100\%
# 0 3 * * * root /opt/bin/retired.sh
CRON_TZ=Asia/Tokyo
MAILTO=""
SHELL=/bin/bash
RANDOM_DELAY=5
@daily www-data python3 /srv/清理.py &
"#;

/// The job whose name starts so.
fn job(imported: &Imported, subject: &str) -> Value {
    let found = imported.file.jobs.iter().find(|(name, _)| name.starts_with(&format!("{subject}-")));
    json!(found.unwrap_or_else(|| panic!("{subject} is not among {:?}", imported.file.jobs.keys())).1)
}

fn with(crontab: CrontabOptions) -> Options {
    Options { crontab, timezone: Some("Europe/Berlin".parse().unwrap()), ..Options::default() }
}

#[test]
fn each_job_has_what_the_lines_above_it_set() {
    let options = with(CrontabOptions { host: Some("db-1".parse().unwrap()), ..CrontabOptions::default() });
    let imported = import_with("file", SYSTEM, &options);
    assert_eq!((imported.file.jobs.len(), &imported.losses), (3, &vec![]));
    assert_eq!(json!(imported.file.channels), json!({"ops@example.com": {"email": ["ops@example.com"]}}));
    assert_eq!(job(&imported, "run-parts")["description"], Value::Null);
    assert_eq!(
        job(&imported, "dump"),
        json!({"description": "Dump the orders,\nnightly", "schedule": "30 2 * * mon-fri", "timezone": "Europe/Berlin",
               "command": "nice /opt/bin/dump.sh $(date +%F) # kept", "stdin": "line 1\n100%\n", "user": "postgres",
               "env": {"PATH": "/opt/bin:/usr/bin"}, "convention": "cron", "failover": false, "enabled": false,
               "placement": {"require": {"name": "db-1"}}, "alerts": {"notify": ["ops@example.com"], "events": ["output"]}})
    );
    let last = job(&imported, "清理");
    assert_eq!(
        json!(["command", "timezone", "jitter", "alerts", "description"].map(|key| &last[key])),
        json!([["/bin/bash", "-c", "python3 /srv/清理.py &"], "Asia/Tokyo", "5m", null, null])
    );
    let from_windows = format!("\u{feff}{}", SYSTEM.trim_end().replace('\n', " \r\n"));
    assert_eq!(import_with("file", from_windows, &options).file, imported.file);
}

#[test]
fn the_form_is_told_from_the_file_or_else_asked_for() {
    let user = |name: &str, text: &str, crontab| {
        import_with(name, text, &with(crontab)).file.jobs.into_values().next().unwrap().user.unwrap_or_default()
    };
    let unclear = "0 1 * * * backup /srv/data";
    assert_has(&refusal(unclear), "`backup` may be a user or a command");
    assert_has(&refusal("@daily root /bin/a\n@daily /bin/b"), "`root` may be a user or a command");
    assert_eq!(user("/etc/cron.d/x", unclear, CrontabOptions::default()), "backup");
    assert_eq!(user("/var/spool/cron/crontabs/li", unclear, CrontabOptions::default()), "li");
    assert_eq!(user("x", unclear, CrontabOptions { form: Some(CrontabForm::System), ..Default::default() }), "backup");
    assert_eq!(user("x", unclear, CrontabOptions { user: Some("app".into()), ..Default::default() }), "app");
    for text in ["0 1 * * * php /srv/a.php", "0 1 * * * backup --all", "@daily backup /a\n@daily /bin/b"] {
        assert_eq!(user("x", text, CrontabOptions::default()), "");
    }
}

#[test]
fn names_stay_the_same_and_those_of_different_lines_differ() {
    let names = |text: &str| import(text).file.jobs.into_keys().collect::<Vec<_>>();
    let [one, other] = ["0 1 * * * /bin/backup a\n", "0 1 * * * /bin/backup b\n"];
    assert_ne!(names(one), names(other));
    assert_eq!(names(&format!("{one}{other}")), names(&format!("{other}# Moved\n{one}")));
    assert_eq!(names(&one.repeat(3)).len(), 3);
}

#[test]
fn what_cannot_be_carried_over_is_named() {
    let text = "*/90 * * * * /bin/a\n@reboot /bin/b\n61 * * * * /bin/c\nnonsense\nMAILTO=root\n@daily /bin/d\n";
    let imported = import(text);
    let fields: Vec<_> =
        imported.losses.iter().map(|loss| (loss.job.split('-').next().unwrap(), &*loss.field)).collect();
    assert_eq!(fields, [("b", "line 2"), ("c", "line 3"), ("", "line 4"), ("d", "MAILTO")]);
    assert_eq!(job(&imported, "a")["schedule"], "0 * * * *");

    let options = with(CrontabOptions { mailto: Some("ops@example.com".into()), ..CrontabOptions::default() });
    let imported = import_with("file", "@daily /bin/a\nMAILTO=root\n@daily /bin/d", &options);
    assert_eq!(places(&imported.losses), "");
    assert!(imported.file.jobs.values().all(|job| *job.alerts.notify[0] == *"ops@example.com"));
}

#[test]
fn a_line_that_crons_read_differently_is_read_by_its_dialect_and_refused_without_one() {
    use Dialect::{BusyBox, Cronie, Debian, Supercronic};
    let read = |line: &str, dialect| {
        let options = with(CrontabOptions { dialect: Some(dialect), ..CrontabOptions::default() });
        let imported = import_with("file", format!("{line}\n@daily /bin/other"), &options);
        match imported.losses.first() {
            Some(loss) => loss.message.clone(),
            None => ["schedule", "command", "stdin"]
                .map(|key| job(&imported, "a")[key].as_str().unwrap_or("-").to_owned())
                .join(" | "),
        }
    };
    for (line, dialect, expected) in [
        ("*/30 * * * * * * /bin/a", Supercronic, "*/30 * * * * * * | /bin/a | -"),
        ("5 0 7 * * 1-5 * /bin/a", Supercronic, "5 0 7 * * MON-FRI * | /bin/a | -"),
        ("0 7 * * 0 2099 /bin/a", Supercronic, "0 0 7 * * SUN 2099 | /bin/a | -"),
        ("0 0 7 * * ? /bin/a", Supercronic, "a sixth field for the year"),
        ("0 0 7 * * MON /bin/a", Debian, "only 5 fields"),
        ("0 8 * * * /bin/a $(date +%F)", BusyBox, "0 8 * * * | /bin/a $(date +%F) | -"),
        ("0 8 * * * /bin/a $(date +%F)", Cronie, "this line was broken"),
        ("0 8 * * * /bin/a%one%two", Debian, "0 8 * * * | /bin/a | one\ntwo\n"),
        ("5 22-5 * * * /bin/a", BusyBox, "5 22-5 * * * | /bin/a | -"),
        ("5 22-5 * * * /bin/a", Cronie, "does not wrap it around"),
        ("5 1 * nov-feb * /bin/a", Debian, "does not wrap it around"),
        (r"0 1 * * * /bin/a '\\b'", Debian, r"| /bin/a '\b' |"),
        (r"0 1 * * * /bin/a '\\b'", Cronie, r"| /bin/a '\\b' |"),
    ] {
        assert_has(&read(line, dialect), expected);
        assert_has(&import(format!("{line}\n@daily /bin/other")).losses[0].message, "--dialect");
    }
    assert_has(&refusal("0 3 * * * deploy bundle exec rake cleanup"), "--form");
}

#[test]
fn a_job_is_named_for_its_program_and_a_daemon_gets_a_note() {
    for script in [
        "if [ -x /bin/digest ]; then /bin/digest; fi",
        "true && /bin/digest",
        "sudo -u bob /bin/flock -w 5 /tmp/l /bin/digest",
        "mkdir -p /x && /bin/digest || true",
    ] {
        assert_eq!(job(&import(format!("@daily {script}")), "digest")["command"], script);
    }
    let imported = import("@daily /bin/a & /bin/b\n* * * * * /bin/pgrep -x w || screen -dmS w /bin/w");
    assert!(places(&imported.notes).ends_with(".line 2") && !places(&imported.notes).contains("line 1"));
}

#[test]
fn zones_and_days_follow_the_dialect() {
    let read = |text: &str, dialect| {
        import_with("file", text, &with(CrontabOptions { dialect: Some(dialect), ..Default::default() }))
    };
    let text = "0 1 * * * /bin/a\nCRON_TZ=Asia/Tokyo\n0 1 * * * /bin/b";
    for (dialect, zones) in [
        (Dialect::Debian, ["Europe/Berlin", "Europe/Berlin"]),
        (Dialect::Cronie, ["Europe/Berlin", "Asia/Tokyo"]),
        (Dialect::Supercronic, ["Asia/Tokyo", "Asia/Tokyo"]),
    ] {
        assert_eq!(["a", "b"].map(|name| job(&read(text, dialect), name)["timezone"].clone()), zones);
    }
    assert_has(&read("0 1 */2 * 1 /bin/a", Dialect::BusyBox).losses[0].message, "by another rule");
    assert_has(&refusal("0 1 * * * -n /bin/a\n0 1 * * * -q /bin/b"), "an option of cron");
}

#[test]
fn a_schedule_fires_as_its_own_cron_fired_it() {
    let read = |text: &str, dialect| import_with("file", text, &with(CrontabOptions { dialect, ..Default::default() }));
    let busybox = read("FOO=bar\n0 0 */2 * * /bin/a", Some(Dialect::BusyBox));
    assert_eq!(job(&busybox, "a")["schedule"], "0 0 2-31/2 * *");
    assert!(job(&busybox, "a")["env"].is_null());
    let week = read("0 0 0 * * 1-7 * /bin/a", Some(Dialect::Supercronic));
    assert_eq!(job(&week, "a")["schedule"], "0 0 0 * * MON-SAT,SUN *");
    assert!(read("5/15 * L * * /bin/a", Some(Dialect::Supercronic)).losses.is_empty());
    for (schedule, dialect, loss) in [
        ("5/15 * * * *", Some(Dialect::BusyBox), "does not read `5/15`"),
        ("5/15 * * * *", None, "--dialect"),
        ("0 0 * * 1-7", Some(Dialect::BusyBox), "refuses 7"),
        ("0 0 L * *", Some(Dialect::Debian), "does not read `L`"),
        ("30 7 * * 2 - 5", None, "has a space"),
    ] {
        assert_has(&read(&format!("{schedule} /bin/a\n@daily /bin/b"), dialect).losses[0].message, loss);
    }
}

#[test]
fn a_flag_does_not_turn_a_user_column_into_a_command() {
    for (path, line) in [("cron.d/x", "0 1 * * * deploy /bin/a"), ("file", "0 1 * * * www-data /bin/a")] {
        let options = with(CrontabOptions { user: Some("root".into()), ..Default::default() });
        assert_has(&daphnis_import::from_file(path, line.as_bytes(), &options).unwrap_err().0, "--form");
    }
}
