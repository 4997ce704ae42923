//! Reads crontab and Quartz expressions into plain lists of values, which `croner` then searches.

use std::collections::BTreeSet;

use croner::parser::{CronParser, FixedTimeRule};

use super::cron::{CronRule, FromMonthEnd};

const LONGEST_EXPRESSION: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Crontab,
    Quartz,
}

struct Field {
    name: &'static str,
    min: u32,
    max: u32,
    /// Names of the values, from `min` up.
    words: &'static [&'static str],
}

const MONTHS: &[&str] = &["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
const WEEKDAYS: &[&str] = &["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

const SECOND: Field = Field { name: "second", min: 0, max: 59, words: &[] };
const MINUTE: Field = Field { name: "minute", min: 0, max: 59, words: &[] };
const HOUR: Field = Field { name: "hour", min: 0, max: 23, words: &[] };
const DAY: Field = Field { name: "day of month", min: 1, max: 31, words: &[] };
const MONTH: Field = Field { name: "month", min: 1, max: 12, words: MONTHS };
const CRONTAB_WEEKDAY: Field = Field { name: "weekday", min: 0, max: 7, words: WEEKDAYS };
const QUARTZ_WEEKDAY: Field = Field { name: "weekday", min: 1, max: 7, words: WEEKDAYS };
const YEAR: Field = Field { name: "year", min: 1970, max: 2199, words: &[] };

pub fn parse(text: &str) -> Result<CronRule, String> {
    if text.len() > LONGEST_EXPRESSION {
        return Err(format!("the schedule is over the limit of {LONGEST_EXPRESSION} bytes"));
    }
    let upper = text.to_uppercase();
    if ["CRON_TZ=", "TZ="].iter().any(|prefix| upper.trim_start().starts_with(prefix)) {
        return Err("a schedule has no zone; put that in the job's `timezone`, or give --timezone".into());
    }
    let (dialect, [second, minute, hour, day, month, weekday, year]) = match upper
        .split_whitespace()
        .collect::<Vec<_>>()[..]
    {
        [a, b, c, d, e] => (Dialect::Crontab, ["0", a, b, c, d, e, "*"]),
        [a, b, c, d, e, f] => (Dialect::Quartz, [a, b, c, d, e, f, "*"]),
        [a, b, c, d, e, f, g] => (Dialect::Quartz, [a, b, c, d, e, f, g]),
        ref other => {
            return Err(format!(
                "`{text}` has {} fields; write 5 (minute hour day month weekday), or 6 or 7 starting with the second",
                other.len()
            ));
        }
    };
    check_day_fields(dialect, day, weekday)?;
    let (day, weekday) = (if day == "?" { "*" } else { day }, if weekday == "?" { "*" } else { weekday });

    let times = [SECOND.values(second, dialect)?, MINUTE.values(minute, dialect)?, HOUR.values(hour, dialect)?];
    let (days, from_month_end) = days_of_month(day, dialect)?;
    let years = if year == "*" { None } else { Some(YEAR.values(year, dialect)?) };
    let pattern = [
        list(&times[0]),
        list(&times[1]),
        list(&times[2]),
        days,
        list(&MONTH.values(month, dialect)?),
        weekdays(weekday, dialect)?,
        years.as_ref().map_or("*".into(), list),
    ];
    // As in Debian's cron, only a job that runs at fixed times of day is protected from a clock change.
    let fixed_time = ![second, minute, hour].into_iter().any(is_wildcard);
    let cron = CronParser::builder()
        .dom_and_dow(day.starts_with('*') || weekday.starts_with('*'))
        .fixed_time_rule(if fixed_time { FixedTimeRule::All } else { FixedTimeRule::SingleValue })
        .build()
        .parse(&pattern.join(" "))
        .map_err(|error| format!("`{text}` is not a schedule: {error}"))?;
    Ok(CronRule::new(cron, from_month_end, &times, years))
}

fn check_day_fields(dialect: Dialect, day: &str, weekday: &str) -> Result<(), String> {
    let numbered_weekday = weekday.split('#').next().is_some_and(|days| days.contains(|c: char| c.is_ascii_digit()));
    match (dialect, day, weekday) {
        (Dialect::Crontab, "?", _) | (Dialect::Crontab, _, "?") => {
            Err("`?` belongs to Quartz schedules, which start with the second; add that field, or write `*`".into())
        }
        (Dialect::Crontab, ..) => Ok(()),
        (_, "?", "?") => Err("only one of day of month and weekday can be `?`; make the other `*`".into()),
        (_, "?", _) | (_, _, "?" | "*") => Ok(()),
        (_, "*", _) if numbered_weekday => Err(format!(
            "weekday `{weekday}` is ambiguous: Quartz counts Sunday as 1, Spring Monday; use names such as MON"
        )),
        (_, "*", _) => Ok(()),
        _ => Err("a Quartz schedule cannot set both day of month and weekday; make one of them `?`".into()),
    }
}

fn is_wildcard(field: &str) -> bool {
    let first = field.split(',').next().unwrap_or(field);
    first.starts_with('*') || (first.contains('/') && !first.contains('-'))
}

fn list(values: &BTreeSet<u32>) -> String {
    values.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}

fn days_of_month(text: &str, dialect: Dialect) -> Result<(String, Option<FromMonthEnd>), String> {
    if text == "*" {
        return Ok((text.into(), None));
    }
    if !text.contains(['L', 'W']) {
        return Ok((list(&DAY.values(text, dialect)?), None));
    }
    let (day, nearest_weekday) = text.strip_suffix('W').map_or((text, false), |day| (day, true));
    let days_before = if day == "L" { Some(0) } else { day.strip_prefix("L-").and_then(|days| days.parse().ok()) };
    match days_before {
        Some(days_before @ 0..=30) => Ok(("*".into(), Some(FromMonthEnd { days_before, nearest_weekday }))),
        None if nearest_weekday && DAY.value(day).is_ok() => Ok((text.into(), None)),
        _ => Err(format!(
            "day of month `{text}`: L and W stand alone, as in L, L-2, LW or 15W; use a job for each such day"
        )),
    }
}

/// Returns the weekday field in the numbering of `croner`, where Sunday is 0.
fn weekdays(text: &str, dialect: Dialect) -> Result<String, String> {
    let field = if dialect == Dialect::Quartz { &QUARTZ_WEEKDAY } else { &CRONTAB_WEEKDAY };
    let from_sunday = |value: u32| (value - field.min) % 7;
    let single = |day: &str| match field.value(day) {
        Err(_) if day.contains([',', '-', '/', '*']) => {
            Err(format!("weekday `{text}`: L and # take one weekday, as in FRIL or MON#2; use a job for each"))
        }
        value => value.map(from_sunday),
    };
    if text == "*" {
        Ok(text.into())
    } else if text == "L" {
        Ok("6".into())
    } else if let Some((day, nth)) = text.rsplit_once('#') {
        let day = single(day)?;
        match nth.parse() {
            Ok(nth @ 1..=5) => Ok(format!("{day}#{nth}")),
            _ => Err(format!("weekday `{text}`: the number after # runs from 1 to 5")),
        }
    } else if let Some(day) = text.strip_suffix('L') {
        Ok(format!("{}L", single(day)?))
    } else {
        Ok(list(&field.values(text, dialect)?.into_iter().map(from_sunday).collect()))
    }
}

impl Field {
    fn value(&self, text: &str) -> Result<u32, String> {
        let named = (self.min..).zip(self.words).find(|(_, word)| **word == text).map(|(value, _)| value);
        let numbered = text.parse().ok().filter(|_| !text.starts_with('+'));
        named.or(numbered).filter(|value| (self.min..=self.max).contains(value)).ok_or_else(|| {
            let names = match self.words {
                [first, .., last] => format!(", or {first} to {last}"),
                _ => String::new(),
            };
            format!("{} `{text}` is not valid; use {} to {}{names}", self.name, self.min, self.max)
        })
    }

    fn values(&self, text: &str, dialect: Dialect) -> Result<BTreeSet<u32>, String> {
        let mut values = BTreeSet::new();
        for item in text.split(',') {
            values.extend(self.item(item, dialect)?);
        }
        Ok(values)
    }

    fn item(&self, item: &str, dialect: Dialect) -> Result<impl Iterator<Item = u32>, String> {
        let name = self.name;
        // A crontab's weekday 7 is a second name for Sunday, not an eighth day.
        let size = if self.words == WEEKDAYS { 7 } else { self.max - self.min + 1 };
        let top = self.min + size - 1;
        let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
        let stride = match step.map(str::parse::<u32>) {
            None => 1,
            Some(Ok(stride)) if stride > 0 => stride,
            Some(_) => return Err(format!("{name} `{item}`: the step after / is a number from 1 up")),
        };
        if dialect == Dialect::Quartz && step.is_some() && range.contains(char::is_alphabetic) {
            return Err(format!(
                "{name} `{item}`: Quartz ignores a step after a name; list the values, or use numbers"
            ));
        }
        let (first, last) = match range.split_once('-') {
            _ if range == "*" || (range.is_empty() && step.is_some()) => {
                if stride == size && dialect == Dialect::Quartz && self.min == 0 {
                    return Err(format!("{name} `{item}`: the step is as long as the field; write `0` in its place"));
                } else if stride > if dialect == Dialect::Quartz { self.max } else { size } {
                    return Err(format!("{name} `{item}`: the step is longer than the field; use \"@every\" instead"));
                }
                (self.min, top)
            }
            Some((first, last)) => (self.value(first)?, self.value(last)?),
            None => self.value(range).map(|first| (first, if step.is_some() { top.max(first) } else { first }))?,
        };
        if first > last && name == YEAR.name {
            return Err(format!("year `{item}` runs backwards; put the earlier year first"));
        }
        let (min, end) = (self.min, if first > last { last + size } else { last });
        Ok((first..=end).step_by(stride as usize).map(move |value| min + (value - min) % size))
    }
}
