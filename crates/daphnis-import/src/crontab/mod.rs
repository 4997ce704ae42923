//! Crontabs, of a user or of the system.

mod dialect;
mod form;
mod line;
mod subject;

use std::collections::BTreeMap;

use daphnis_model::{
    alert::AlertEvent,
    job::{Command, Convention, EnvValue, LabelValues},
    limits::JOB_BYTES,
    name::Name,
    time::{MINUTE, Millis, Span, Zone},
};
pub use dialect::Dialect;
pub use form::CrontabForm;
use line::Line;

use crate::{Converted, Error, Imported, Options, Remark, comma_list, imported::fingerprint};

/// These steer cron itself, or cannot be set in a crontab.
const NOT_EXPORTED: [&str; 5] = ["MAILTO", "MAILFROM", "CRON_TZ", "RANDOM_DELAY", "LOGNAME"];
const MOST_VARIABLES: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct CrontabOptions {
    /// By default it is told from the file's path and lines.
    pub form: Option<CrontabForm>,
    pub dialect: Option<Dialect>,
    /// The owner of a user's crontab.
    pub user: Option<String>,
    /// The only executor on which the jobs may run.
    pub host: Option<Name>,
    /// The address that gets the mail of the host's own accounts.
    pub mailto: Option<String>,
}

/// A job's line, with what the lines above it set.
struct Entry<'a> {
    number: usize,
    schedule: &'a str,
    form: CrontabForm,
    user: Option<&'a str>,
    command: &'a str,
    comments: &'a [&'a str],
    variables: &'a BTreeMap<&'a str, &'a str>,
}

pub fn is_crontab(text: &str) -> bool {
    let first = text.lines().find(|text| matches!(line::parse(text), Line::Entry(..) | Line::Unreadable));
    // An entry that lacks a field still shows what kind of file this is.
    first.is_some_and(|first| matches!(line::parse(first), Line::Entry(..)) || line::starts_with_time(first))
}

pub fn read(path: &str, text: &str, options: &Options) -> Result<Imported, Error> {
    let text = text.replace("\r\n", "\n");
    let lines: Vec<_> = text.split(['\n', '\r']).map(line::parse).collect();
    let mut imported = Imported::default();
    let owner = options.crontab.user.as_deref().or(form::owner(path));
    let dialect = options.crontab.dialect;
    let entries = lines.iter().filter_map(|line| if let Line::Entry(_, rest) = line { Some(*rest) } else { None });
    let form = form::tell(path, &Vec::from_iter(entries), &options.crontab)?;
    if form == CrontabForm::User && owner.is_none() {
        imported.note("read as a user's crontab, whose jobs run as the executor's user; see --user and --form");
    }
    if options.crontab.host.is_none() {
        imported.note("the jobs may run on any executor; --host pins them to one");
    }
    let (mut variables, mut comments, mut is_new_paragraph) = (BTreeMap::new(), Vec::new(), false);
    // Supercronic gives every job all the variables of the file, wherever they stand.
    for (number, line) in (1..).zip(&lines).filter(|_| dialect == Some(Dialect::Supercronic)) {
        if let Line::Variable(name, value) = line
            && Dialect::Supercronic.obeys(name)
        {
            variables.insert(*name, *value);
            check_variables(&variables, number)?;
        }
    }
    for (number, line) in (1..).zip(&lines) {
        let unreadable = |message: String| Remark::new("", &format!("line {number}"), message);
        match line {
            Line::Comment(text) if !line::is_boilerplate(text) => {
                let has_words = text.contains(char::is_alphanumeric);
                if std::mem::replace(&mut is_new_paragraph, !has_words) && has_words {
                    comments.clear();
                }
                comments.extend(has_words.then_some(*text));
                continue;
            }
            Line::Comment(_) | Line::Blank => {}
            Line::Variable(name, _) if dialect.is_some_and(|dialect| !dialect.obeys(name)) => {
                imported.note(format!("this cron ignores {name}, and so does the import"));
            }
            Line::Variable(..) if dialect == Some(Dialect::Supercronic) => {}
            Line::Variable(name, value) => {
                variables.insert(*name, *value);
                check_variables(&variables, number)?;
            }
            Line::Unreadable => {
                imported.add(Err(unreadable("this is neither a variable nor a schedule with a command".into())))?
            }
            Line::Entry(schedule, rest) => {
                let converted = dialect::whole_schedule(schedule, rest, dialect).and_then(|(schedule, rest)| {
                    let columns = match form {
                        CrontabForm::User => Some((owner, rest)),
                        CrontabForm::System => line::first_word(rest).map(|(user, command)| (Some(user), command)),
                    };
                    Ok((schedule, columns.ok_or("expected a user and a command")?))
                });
                let converted = converted.map_err(unreadable).and_then(|(schedule, (user, command))| {
                    let (schedule, comments, variables) = (&schedule, &comments, &variables);
                    Entry { number, schedule, form, user, command, comments, variables }.convert(options, &mut imported)
                });
                imported.add(converted)?;
            }
        }
        comments.clear();
    }
    Ok(imported)
}

fn check_variables(variables: &BTreeMap<&str, &str>, number: usize) -> Result<(), Error> {
    if variables.len() > MOST_VARIABLES || variables.values().map(|value| value.len()).sum::<usize>() > JOB_BYTES {
        return Err(Error(format!("line {number}: the variables are over the limit of {MOST_VARIABLES}, or 256 KiB")));
    }
    Ok(())
}

impl Entry<'_> {
    fn convert(&self, options: &Options, imported: &mut Imported) -> Result<Converted, Remark> {
        let (line, dialect) = (format!("line {}", self.number), options.crontab.dialect);
        let (script, stdin) = dialect::split_input(self.command, dialect, self.form == CrontabForm::System)
            .map_err(|problem| Remark::new("", &line, problem))?;
        let mut out = Converted::new(&self.name(&script, options, imported), "")?;
        if self.schedule.eq_ignore_ascii_case("@reboot") {
            return Err(out.remark(&line, "Daphnis has no @reboot; start it with the host's service manager"));
        }
        if script.starts_with("- ") || script.starts_with(',') {
            return Err(out.remark(&line, "a range or a list of the schedule has a space in it; remove the space"));
        } else if script.starts_with('-') {
            return Err(out.remark(&line, "the command starts with an option of cron, such as -n; remove it"));
        }
        let schedule = dialect::with_own_day_steps(&line::without_long_steps(self.schedule), dialect);
        if schedule != self.schedule {
            out.note(&line, format!("cron runs `{}` as `{schedule}`, and so will Daphnis", self.schedule));
        }
        let zone = match self.variables.get("CRON_TZ").filter(|zone| !zone.is_empty()) {
            Some(zone) => zone.parse().map_err(|problem| ("CRON_TZ", problem)),
            None => {
                let zone = options.timezone.clone().unwrap_or(Zone::UTC);
                imported.note(format!("jobs with no CRON_TZ get {zone}; if their host had another, give --timezone"));
                Ok(zone)
            }
        };
        match dialect::check_ranges(&schedule, dialect)
            .and(dialect::check_forms(&schedule, dialect))
            .and(dialect::check_days(self.schedule, dialect))
            .and_then(|()| schedule.parse())
            .map_err(|problem: String| (line.as_str(), problem))
            .and_then(|schedule| Ok((schedule, zone?)))
        {
            Ok((schedule, zone)) => (out.job.schedule, out.job.timezone) = (Some(schedule), Some(zone)),
            Err((field, problem)) => out.lose(field, format!("{problem}. The job gets no schedule")),
        }
        if subject::may_start_daemon(&script) {
            let advice = "a run lasts until all its processes have ended. If this starts a daemon, run that in the \
                          foreground with `service: true`";
            out.note(&line, advice);
        }
        out.job.command = Some(match self.variables.get("SHELL").copied() {
            None | Some("/bin/sh" | "") => Command::Shell(script),
            Some(shell) => Command::Direct(vec![shell.into(), "-c".into(), script]),
        });
        let exported = self.variables.iter().filter(|(name, _)| !NOT_EXPORTED.contains(name));
        out.job.env = exported.map(|(name, value)| (name.to_string(), EnvValue::Text(value.to_string()))).collect();
        out.job.stdin = stdin;
        out.job.user = self.user.map(Into::into);
        out.job.description = Some(self.comments.join("\n")).filter(|text| !text.is_empty());
        out.job.convention = Some(Convention::Cron);
        // Cron never repeats a run that was cut short, so its jobs are not written to be repeated.
        out.job.failover = Some(false);
        if let Some(host) = &options.crontab.host {
            out.job.placement.require.insert("name".into(), LabelValues(vec![host.to_string()]));
        }
        match self.variables.get("RANDOM_DELAY").map(|minutes| minutes.parse::<u16>()) {
            None | Some(Ok(0)) => {}
            Some(Ok(minutes)) => out.job.jitter = Some(Span(Millis::from(minutes) * MINUTE)),
            Some(Err(_)) => out.lose("RANDOM_DELAY", "it is not a number of minutes"),
        }
        self.mail(options, &mut out, imported);
        out.checked()
    }

    /// The program's name and a mark of the line. Applying another host's `backup` must not replace this one's.
    fn name(&self, script: &str, options: &Options, imported: &Imported) -> String {
        let host = options.crontab.host.as_deref().unwrap_or_default();
        let mark = fingerprint(&[self.schedule, self.user.unwrap_or_default(), self.command, host]);
        let first = format!("{}-{mark}", subject::of(script));
        if imported.file.jobs.contains_key(first.as_str()) { format!("{first}-{}", self.number) } else { first }
    }

    fn mail(&self, options: &Options, out: &mut Converted, imported: &mut Imported) {
        let (mailto, local) = (self.variables.get("MAILTO"), options.crontab.mailto.as_deref());
        if mailto.is_none() && local.is_none() {
            imported.note("output that cron mailed to the crontab's owner goes to the log alone; see --mailto");
        }
        let mut addresses = Vec::new();
        for address in mailto.copied().or(local).into_iter().flat_map(comma_list) {
            match local {
                _ if address.contains('@') => addresses.push(address.to_owned()),
                Some(local) => addresses.extend(comma_list(local).map(Into::into)),
                None => {
                    out.lose("MAILTO", format!("`{address}` is a mailbox on the host; give an address with --mailto"))
                }
            }
        }
        addresses.dedup();
        if addresses.is_empty() {
            return;
        } else if self.variables.contains_key("MAILFROM") {
            imported.note("MAILFROM gives way to the sender that the Daphnis server is set up with");
        }
        match imported.mail_channel(addresses) {
            Ok(channel) => {
                (out.job.alerts.notify, out.job.alerts.events) = (vec![channel], Some(vec![AlertEvent::Output]))
            }
            Err(problem) => out.lose("MAILTO", problem),
        }
    }
}
