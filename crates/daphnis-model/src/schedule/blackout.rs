//! Times of day and dates on which a job's fires are skipped.

use std::{fmt, str::FromStr};

use jiff::{
    ZonedDateTime,
    civil::{Date, Time},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::TimeOfDay;

/// With both `times` and `dates`, a fire is skipped only when it is in both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Blackout {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub times: Option<TimeRange>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dates: Option<DateRange>,
}

impl Blackout {
    /// Returns the time of day at which the blackout ends. Its dates end at midnight.
    pub fn end(&self) -> Option<Time> {
        self.times.map(|TimeRange(_, to)| to)
    }

    pub fn covers(&self, at: &ZonedDateTime) -> bool {
        let (time, date) = (at.time(), (at.month(), at.day()));
        self.times.is_none_or(|TimeRange(from, to)| match from < to {
            true => from <= time && time < to,
            false => from <= time || time < to,
        }) && self.dates.is_none_or(|DateRange(first, last)| match first <= last {
            true => first <= date && date <= last,
            false => first <= date || date <= last,
        })
    }
}

/// From the first time up to, not including, the second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeRange(Time, Time);

impl FromStr for TimeRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = |text: &str| text.parse().ok().map(|TimeOfDay(time)| time);
        match text.split_once("..").and_then(|(from, to)| time(from).zip(time(to))) {
            Some((from, to)) if from == to => Err(format!("`{text}` starts where it ends; for whole days use `dates`")),
            Some((from, to)) => Ok(Self(from, to)),
            None => Err(format!("`{text}` is not a range of times; write it like \"23:00..01:00\"")),
        }
    }
}

impl fmt::Display for TimeRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format = if self.0.second() == 0 && self.1.second() == 0 { "%H:%M" } else { "%H:%M:%S" };
        write!(f, "{}..{}", self.0.strftime(format), self.1.strftime(format))
    }
}

written_as_text!(TimeRange, "Times of day, like \"23:00..01:00\". The end is not included");

/// Month and day of the first and of the last date.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DateRange((i8, i8), (i8, i8));

impl FromStr for DateRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const LEAP_YEAR: i16 = 2000;
        let date = |text: &str| match numbers(text)?[..] {
            [month, day] => Date::new(LEAP_YEAR, month, day).ok().map(|_| (month, day)),
            _ => None,
        };
        let (first, last) = text.split_once("..").unwrap_or((text, text));
        let range = date(first).zip(date(last)).map(|(first, last)| Self(first, last));
        range.ok_or_else(|| format!("`{text}` is not a range of dates; write month-day, like \"12-24..01-02\""))
    }
}

impl fmt::Display for DateRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02}-{:02}..{:02}-{:02}", self.0.0, self.0.1, self.1.0, self.1.1)
    }
}

written_as_text!(DateRange, "Dates of any year, like \"12-24..01-02\". Both ends are included");

fn numbers(text: &str) -> Option<Vec<i8>> {
    text.trim().split('-').map(|number| number.parse().ok()).collect()
}
