//! The parts of a line that mean different things to different crons. Without a dialect, such a line is refused.

use super::line::first_word;

const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];
const MONTHS: [&str; 12] = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];

/// The cron that has run the crontab.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Debian,
    Cronie,
    BusyBox,
    Supercronic,
}

impl std::str::FromStr for Dialect {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match &*name.trim().to_lowercase() {
            "debian" => Ok(Self::Debian),
            "cronie" => Ok(Self::Cronie),
            "busybox" => Ok(Self::BusyBox),
            "supercronic" => Ok(Self::Supercronic),
            _ => Err("write debian, cronie, busybox or supercronic".into()),
        }
    }
}

impl Dialect {
    /// Returns whether the variable steers this cron or reaches its jobs. If it does neither, it has had no effect.
    pub(super) fn obeys(self, variable: &str) -> bool {
        match variable {
            _ if self == Self::BusyBox => ["MAILTO", "SHELL", "PATH"].contains(&variable),
            "CRON_TZ" => matches!(self, Self::Cronie | Self::Supercronic),
            "RANDOM_DELAY" => self == Self::Cronie,
            _ => true,
        }
    }

    /// Only the two descendants of Vixie cron know a user column, and give `%` a meaning.
    pub(super) fn is_vixie(self) -> bool {
        matches!(self, Self::Debian | Self::Cronie)
    }
}

fn ambiguous(what: &str) -> String {
    format!("{what}; say which cron ran it, with --dialect debian, cronie, busybox or supercronic")
}

/// Returns whether the word is a field of a schedule, and so can be neither a user nor a program.
pub fn is_field(word: &str) -> bool {
    let rest = WEEKDAYS.iter().fold(word.to_uppercase(), |rest, day| rest.replace(day, "0"));
    rest.starts_with(|c: char| c.is_ascii_digit() || "*?".contains(c))
        && rest.chars().all(|c| c.is_ascii_digit() || "*?,-/#L".contains(c))
}

/// Takes the further fields off `rest`. Returns the schedule as Daphnis writes it, and what is left of `rest`.
pub fn whole_schedule<'a>(
    five: &str,
    mut rest: &'a str,
    dialect: Option<Dialect>,
) -> Result<(String, &'a str), String> {
    let mut fields: Vec<&str> = five.split(' ').collect();
    while let Some((field, after)) =
        first_word(rest).filter(|(word, _)| (5..7).contains(&fields.len()) && is_field(word))
    {
        fields.push(field);
        rest = after;
    }
    let is_year = |field: &str| field.starts_with('*') || field.chars().take_while(char::is_ascii_digit).count() == 4;
    let (second, [minute, hour, day, month, weekday, year]) = match (dialect, &fields[..]) {
        _ if fields.len() <= 5 => return Ok((five.into(), rest)),
        (Some(Dialect::Supercronic), &[a, b, c, d, e, year]) if is_year(year) => ("0", [a, b, c, d, e, year]),
        (Some(Dialect::Supercronic), &[second, a, b, c, d, e, year]) => (second, [a, b, c, d, e, year]),
        (None, _) => return Err(ambiguous("the schedule has more than 5 fields")),
        (Some(Dialect::Supercronic), _) => {
            return Err("supercronic takes a sixth field for the year; a schedule with seconds has 7 fields".into());
        }
        (Some(_), _) => return Err("this cron reads only 5 fields, and so took the others for the command".into()),
    };
    Ok((format!("{second} {minute} {hour} {day} {month} {} {year}", with_names(weekday)), rest))
}

/// Cron counts Sunday as 0, and a schedule with seconds counts it as 1. Names mean the same in both.
fn with_names(weekdays: &str) -> String {
    let (mut named, mut before) = (String::new(), ' ');
    for c in weekdays.chars() {
        match c.to_digit(8).filter(|_| !"/#".contains(before) && !before.is_ascii_digit()) {
            Some(day) => named += WEEKDAYS[day as usize % 7],
            None => named.push(c),
        }
        before = c;
    }
    // A range from Sunday to Sunday has every day, and by name it would have one.
    if weekdays.contains("0-7") {
        "*".into()
    } else if weekdays.contains("-7") && !weekdays.contains('/') {
        named.replace("-SUN", "-SAT,SUN")
    } else {
        named
    }
}

/// Fails if a day of the month and a weekday are joined by another rule than that of Debian's cron and Daphnis.
pub fn check_days(schedule: &str, dialect: Option<Dialect>) -> Result<(), String> {
    let fields = Vec::from_iter(schedule.split(' '));
    let is_special = |field: &&str| field.starts_with('*') || ["1-31", "0-6", "0-7"].contains(field);
    match fields[..] {
        [_, _, day, _, weekday] | [_, _, _, day, _, weekday, _]
            if dialect.is_some_and(|dialect| !dialect.is_vixie())
                && ![day, weekday].iter().any(|field| ["*", "?"].contains(field))
                && [day, weekday].iter().any(is_special) =>
        {
            Err(format!("this cron joins the day `{day}` and the weekday `{weekday}` by another rule; list the days"))
        }
        _ => Ok(()),
    }
}

/// Fails for a form that Daphnis knows, and that this cron refuses or reads in another way.
pub fn check_forms(schedule: &str, dialect: Option<Dialect>) -> Result<(), String> {
    let fields = Vec::from_iter(schedule.split(' '));
    let (&[_, _, day, _, weekday], false) = (&fields[..], dialect == Some(Dialect::Supercronic)) else { return Ok(()) };
    let has_bare_step = |item: &&str| item.split_once('/').is_some_and(|(start, _)| !start.contains(['*', '-']));
    let extension = [
        schedule.split([' ', ',']).find(has_bare_step),
        Some(day).filter(|day| day.contains(|c: char| c.is_alphabetic() || c == '?')),
        Some(weekday).filter(|weekday| weekday.contains(['#', '?', 'L', 'l'])),
    ];
    let has_seven = weekday.split(',').any(|item| item.split('/').next().is_some_and(|days| days.contains('7')));
    match (extension.into_iter().flatten().next(), dialect) {
        (Some(form), None) => Err(ambiguous(&format!("only some crons know the form `{form}`"))),
        (Some(form), _) => {
            Err(format!("this cron does not read `{form}` as Daphnis would; use numbers, ranges and lists"))
        }
        (None, Some(Dialect::BusyBox)) if has_seven => Err("BusyBox refuses 7 as a weekday; write 0 for Sunday".into()),
        _ => Ok(()),
    }
}

/// BusyBox counts the steps of days from 0, so its `*/2` means the even days.
pub fn with_own_day_steps(schedule: &str, dialect: Option<Dialect>) -> String {
    let day = |item: &str| item.strip_prefix("*/").map_or(item.into(), |step| format!("{step}-31/{step}"));
    let fields = schedule.split(' ').enumerate().map(|(index, field)| match (index, dialect) {
        (2, Some(Dialect::BusyBox)) => Vec::from_iter(field.split(',').map(day)).join(","),
        _ => field.into(),
    });
    Vec::from_iter(fields).join(" ")
}

/// Fails for a range such as `22-5`, unless the cron wraps it around as Daphnis does.
pub fn check_ranges(five: &str, dialect: Option<Dialect>) -> Result<(), String> {
    let number = |word: &str| {
        let named = |names: &[&str]| names.iter().position(|name| name.eq_ignore_ascii_case(word));
        word.parse().ok().or(named(&WEEKDAYS)).or(named(&MONTHS).map(|month| month + 1))
    };
    let is_backward = |item: &&str| {
        let range = item.split('/').next().and_then(|range| range.split_once('-'));
        range.and_then(|(first, last)| number(first).zip(number(last))).is_some_and(|(first, last)| first > last)
    };
    match (five.split([' ', ',']).find(is_backward), dialect) {
        (None, _) | (_, Some(Dialect::BusyBox)) => Ok(()),
        (Some(range), None) => Err(ambiguous(&format!("`{range}` runs backwards, and only some crons wrap it around"))),
        (Some(range), Some(_)) => {
            Err(format!("`{range}` runs backwards, and this cron does not wrap it around; write two ranges"))
        }
    }
}

/// Returns the command, and its standard input. That is what follows the first `%`, with a line end for each further one.
///
/// `is_vixie` says that the cron is Debian's or cronie, even if it is not known which.
pub fn split_input(text: &str, dialect: Option<Dialect>, is_vixie: bool) -> Result<(String, Option<String>), String> {
    if dialect.is_some_and(|dialect| !dialect.is_vixie()) {
        return Ok((text.into(), None));
    }
    let (mut command, mut input, mut chars) = (String::new(), None::<String>, text.chars());
    while let Some(c) = chars.next() {
        let is_input = input.is_some();
        let target = input.as_mut().unwrap_or(&mut command);
        match c {
            '\\' => match (chars.next(), dialect) {
                (Some('%'), _) => target.push('%'),
                (Some('\\'), Some(Dialect::Debian)) if !is_input => target.push('\\'),
                (Some('\\'), None) if !is_input => return Err(ambiguous(r"only Debian's cron turns `\\` into `\`")),
                (other, _) => target.extend([c].into_iter().chain(other)),
            },
            '%' if is_input => target.push('\n'),
            '%' if dialect.is_none() && !is_vixie => return Err(ambiguous("only some crons end the command at a `%`")),
            '%' => input = Some(String::new()),
            _ => target.push(c),
        }
    }
    if input.is_some() && is_cut_short(&command) {
        return Err(r"this line was broken, because cron ends the command at its first `%`; write `\%`".into());
    }
    let input = input.filter(|input| !input.is_empty());
    Ok((command, input.map(|input| if input.ends_with('\n') { input } else { input + "\n" })))
}

/// Recognises a command that ends inside quotes, inside a substitution, or in the format of `date`.
fn is_cut_short(command: &str) -> bool {
    let count = |c: char| command.matches(c).count();
    shlex::split(command).is_none() || count('`') % 2 == 1 || count('(') > count(')') || command.ends_with('+')
}
