//! Whether a crontab has a user column. Nothing in the file says so: cron goes by where it is.

use super::{CrontabOptions, dialect::is_field, line::first_word, subject::is_program};
use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CrontabForm {
    User,
    /// With a user between the schedule and the command.
    System,
}

const ACCOUNTS: [&str; 8] = ["root", "nobody", "daemon", "www-data", "apache", "postgres", "ubuntu", "ec2-user"];

/// The owner of a file in cron's spool.
pub fn owner(path: &str) -> Option<&str> {
    path.rsplit_once('/').filter(|(folder, _)| folder.contains("spool/cron")).map(|(_, file)| file)
}

/// `entries` are what follows each schedule.
pub fn tell(path: &str, entries: &[&str], options: &CrontabOptions) -> Result<CrontabForm, Error> {
    let may_be_vixie = options.dialect.is_none_or(|dialect| dialect.is_vixie());
    let is_system_path = may_be_vixie && (path.ends_with("etc/crontab") || path.rsplit('/').nth(1) == Some("cron.d"));
    let ask = |word: &str| {
        Error(format!(
            "`{word}` may be a user or a command; give `daphnis import crontab` --form system or --form user"
        ))
    };
    if let Some(form) = options.form {
        return Ok(form);
    } else if options.user.is_some() || !may_be_vixie {
        // The flags say that there is no user column, so only a clear sign of one is worth a question.
        let mut words = entries.iter().filter_map(|entry| first_word(entry)).map(|(word, _)| word);
        return words
            .find(|word| is_system_path || ACCOUNTS.contains(word))
            .map_or(Ok(CrontabForm::User), |word| Err(ask(word)));
    } else if is_system_path {
        return Ok(CrontabForm::System);
    }
    let could_be_user = |word: &str| {
        word.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
            && word != "."
            && !word.starts_with('-')
            && !is_field(word)
            && !is_program(word)
    };
    let columns: Vec<_> =
        entries.iter().filter_map(|entry| first_word(entry)).filter(|(word, _)| could_be_user(word)).collect();
    // Any word can be a program, so only an option or a redirection shows that the word before it was one.
    let starts_command = |rest: &str| !rest.starts_with(['-', '>', '<', '|', '&', ';', '#']) && !rest.starts_with("2>");
    let names_account = columns.iter().any(|(word, _)| ACCOUNTS.contains(word));
    let fits_system = columns.len() == entries.len();
    match columns.iter().find(|(word, rest)| ACCOUNTS.contains(word) || (fits_system && starts_command(rest))) {
        _ if owner(path).is_some() => Ok(CrontabForm::User),
        _ if fits_system && names_account => Ok(CrontabForm::System),
        Some((word, _)) => Err(ask(word)),
        None => Ok(CrontabForm::User),
    }
}
