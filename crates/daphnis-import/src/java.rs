//! What Saturn and ElasticJob take from Java: its strings, its zones, Quartz's schedules, and classes as jobs.

use daphnis_model::{
    job::{Command, Handler, Isolation, JobSpec},
    schedule::Schedule,
    time::Zone,
};

use crate::Options;

/// `String.split`, which drops empty pieces at the end.
pub fn split(text: &str, separator: char) -> Vec<&str> {
    text.trim_end_matches(separator).split(separator).collect()
}

/// `String.trim`, which leaves the spaces of other scripts.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}

/// Java has abbreviations of its own, and fixed offsets such as `GMT+08:00`.
pub fn zone(id: &str) -> Result<Zone, String> {
    // These are the short ids of `java.time.ZoneId`.
    const ALIASES: [(&str, &str); 28] = [
        ("ACT", "Australia/Darwin"),
        ("AET", "Australia/Sydney"),
        ("AGT", "America/Argentina/Buenos_Aires"),
        ("ART", "Africa/Cairo"),
        ("AST", "America/Anchorage"),
        ("BET", "America/Sao_Paulo"),
        ("BST", "Asia/Dhaka"),
        ("CAT", "Africa/Harare"),
        ("CNT", "America/St_Johns"),
        ("CST", "America/Chicago"),
        ("CTT", "Asia/Shanghai"),
        ("EAT", "Africa/Addis_Ababa"),
        ("ECT", "Europe/Paris"),
        ("EST", "America/Panama"),
        ("HST", "Pacific/Honolulu"),
        ("IET", "America/Indiana/Indianapolis"),
        ("IST", "Asia/Kolkata"),
        ("JST", "Asia/Tokyo"),
        ("MIT", "Pacific/Apia"),
        ("MST", "America/Phoenix"),
        ("NET", "Asia/Yerevan"),
        ("NST", "Pacific/Auckland"),
        ("PLT", "Asia/Karachi"),
        ("PNT", "America/Phoenix"),
        ("PRT", "America/Puerto_Rico"),
        ("PST", "America/Los_Angeles"),
        ("SST", "Pacific/Guadalcanal"),
        ("VST", "Asia/Ho_Chi_Minh"),
    ];
    let id = id.trim();
    let alias = ALIASES.into_iter().find(|(alias, _)| *alias == id).map(|(_, name)| name.to_owned());
    alias.or_else(|| fixed_zone(id)).as_deref().unwrap_or(id).parse()
}

fn fixed_zone(id: &str) -> Option<String> {
    let (sign, digits) = id.strip_prefix("GMT")?.split_at_checked(1)?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() > 2 => digits.split_at_checked(digits.len() - 2)?,
        None => (digits, "0"),
    };
    // Offsets that are not whole hours go by a place that keeps them all year.
    Some(match (sign, hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?) {
        ("+" | "-", 0, 0) => "UTC".into(),
        // The database counts these the other way.
        ("+", hours, 0) => format!("Etc/GMT-{hours}"),
        ("-", hours, 0) => format!("Etc/GMT+{hours}"),
        ("+", 3, 30) => "Asia/Tehran".into(),
        ("+", 4, 30) => "Asia/Kabul".into(),
        ("+", 5, 30) => "Asia/Kolkata".into(),
        ("+", 5, 45) => "Asia/Kathmandu".into(),
        ("+", 6, 30) => "Asia/Yangon".into(),
        ("+", 9, 30) => "Australia/Darwin".into(),
        _ => return None,
    })
}

/// `None` for a year from 2099 on, which is how users write "on demand only".
pub fn schedule(cron: &str) -> Result<Option<Schedule>, String> {
    let fields: Vec<_> = cron.split_whitespace().collect();
    match fields.get(6) {
        _ if !(6..=7).contains(&fields.len()) => Err(format!("`{cron}` does not have Quartz's 6 or 7 fields")),
        Some(year) if year.parse().is_ok_and(|year: u32| year >= 2099) => {
            fields[..6].join(" ").parse().map(|_: Schedule| None)
        }
        _ => cron.parse().map(Some),
    }
}

/// Jobs share one JVM, as they did. One that is never repeated must not die with it for another job's sake.
pub fn handler(launcher: &str, class: &str, job: &JobSpec, options: &Options) -> Handler {
    let with_app = || format!("{launcher} {}", quoted(options.app.as_deref().unwrap_or("./app")));
    Handler {
        worker: Command::Shell(options.worker.clone().unwrap_or_else(with_app)),
        name: class.into(),
        isolation: Some(if job.fails_over() { Isolation::Shared } else { Isolation::Job }),
        start_timeout: None,
        idle_timeout: None,
        max_calls: None,
    }
}

/// As one word of a shell's command.
pub fn quoted(word: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(word).unwrap_or_default().into_owned()
}
