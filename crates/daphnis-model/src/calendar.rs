//! Calendars, which say on which days a job runs.

use std::{fmt, str::FromStr};

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{forms::Forms, is_default, limits::CALENDAR_ENTRIES};

/// The days on which a job runs. They are days in the job's zone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Calendar {
    #[serde(skip_serializing_if = "is_default")]
    pub description: Option<String>,
    /// Like MON-FRI or [MON, THU]. With `none`, the calendar has only the days in `also`. Default: every day.
    #[serde(skip_serializing_if = "is_default")]
    pub weekdays: Option<Weekdays>,
    /// Days that are left out, such as holidays.
    #[serde(skip_serializing_if = "is_default")]
    pub except: Vec<Dates>,
    /// Days that are in the calendar, whatever `weekdays` and `except` say.
    #[serde(skip_serializing_if = "is_default")]
    pub also: Vec<Dates>,
}

impl Calendar {
    pub fn includes(&self, date: Date) -> bool {
        self.also.iter().any(|dates| dates.contains(date))
            || (self.has_weekday_of(date) && !self.except.iter().any(|dates| dates.contains(date)))
    }

    fn has_weekday_of(&self, date: Date) -> bool {
        self.has_weekday(date.weekday().to_monday_zero_offset() as usize)
    }

    /// Returns the first day of the calendar that is not before `from`.
    pub fn first_day_from(&self, from: Date) -> Option<Date> {
        let added = self.also.iter().filter(|dates| from <= dates.last).map(|dates| dates.first.max(from)).min();
        let mut day = Some(from).filter(|_| self.weekdays != Some(Weekdays(0)));
        while let Some(date) = day {
            day = match self.except.iter().find(|dates| dates.contains(date)) {
                Some(excepted) => excepted.last.tomorrow().ok(),
                None if self.has_weekday_of(date) => break,
                None => date.tomorrow().ok(),
            };
        }
        day.into_iter().chain(added).min()
    }

    /// Returns whether the calendar has this weekday, counted from 0 for Monday.
    pub fn has_weekday(&self, weekday: usize) -> bool {
        self.weekdays.is_none_or(|weekdays| weekdays.0 >> weekday & 1 == 1)
    }

    /// Returns how many more days `also` names than `except` does.
    pub fn days_added(&self) -> i64 {
        let days = |list: &[Dates]| -> i64 {
            list.iter().map(|dates| dates.last.duration_since(dates.first).as_hours() / 24 + 1).sum()
        };
        days(&self.also) - days(&self.except)
    }

    /// Returns what is wrong with the calendar, if anything is.
    pub fn fault(&self) -> Option<String> {
        let entries = self.except.len() + self.also.len();
        if entries > CALENDAR_ENTRIES {
            Some(format!("{entries} dates and ranges are over the limit of {CALENDAR_ENTRIES}; remove past years"))
        } else if self.weekdays == Some(Weekdays(0)) && self.also.is_empty() {
            Some("it has no day at all; give `weekdays` or `also`".into())
        } else {
            None
        }
    }
}

/// The calendars of a namespace, by name.
pub type Calendars = std::collections::BTreeMap<crate::name::Name, Calendar>;

/// One date, or a range of dates with both ends included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dates {
    pub first: Date,
    pub last: Date,
}

impl Dates {
    fn contains(self, date: Date) -> bool {
        (self.first..=self.last).contains(&date)
    }
}

impl FromStr for Dates {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once("..").unwrap_or((text, text));
        match crate::time::parse_date(first).zip(crate::time::parse_date(last)) {
            Some((first, last)) if first <= last => Ok(Self { first, last }),
            Some(_) => Err(format!("`{text}` ends before it starts")),
            None => Err(format!("`{text}` is not a date; write it like 2027-02-05 or 2027-02-05..2027-02-12")),
        }
    }
}

impl fmt::Display for Dates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last { self.first.fmt(f) } else { write!(f, "{}..{}", self.first, self.last) }
    }
}

written_as_text!(Dates, "A date like 2027-02-05, or a range like 2027-02-05..2027-02-12 with both ends included");

/// Days of the week, with one bit for each. Monday has the lowest bit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weekdays(u8);

const WEEKDAYS: [&str; 7] = ["MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY"];

impl FromStr for Weekdays {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self(0));
        }
        // Numbers are refused, because crontab and Quartz count weekdays from different days.
        let number = |name: &str| {
            let typed = name.trim().to_uppercase();
            let found = WEEKDAYS.iter().position(|day| typed.len() >= 3 && day.starts_with(&typed));
            found.ok_or_else(|| format!("`{}` is not a weekday; write them like MON-FRI or MON,THU", name.trim()))
        };
        let mut bits = 0;
        for range in text.split(',') {
            let (first, last) = range.split_once('-').or(range.split_once("..")).unwrap_or((range, range));
            let (first, last) = (number(first)?, number(last)?);
            (0..=(last + 7 - first) % 7).for_each(|offset| bits |= 1 << ((first + offset) % 7));
        }
        Ok(Self(bits))
    }
}

impl fmt::Display for Weekdays {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let days: Vec<usize> = (0..7).filter(|day| self.0 >> day & 1 == 1).collect();
        let ranges = days.chunk_by(|a, b| a + 1 == *b).map(|days| match days {
            [first, .., last] => format!("{:.3}-{:.3}", WEEKDAYS[*first], WEEKDAYS[*last]),
            _ => format!("{:.3}", WEEKDAYS[days[0]]),
        });
        if days.is_empty() { f.write_str("none") } else { f.write_str(&ranges.collect::<Vec<_>>().join(",")) }
    }
}

impl Serialize for Weekdays {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Forms for Weekdays {
    const EXPECTED: &'static str = "weekdays such as MON-FRI, or a list of them";

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        text.parse().map_err(E::custom)
    }

    fn from_list<'de, D: Deserializer<'de>>(list: D) -> Result<Self, D::Error> {
        Ok(Self(Vec::<Self>::deserialize(list)?.into_iter().fold(0, |bits, days| bits | days.0)))
    }
}

in_forms!(Weekdays, {"type": "string"}, {"type": "array", "items": {"type": "string"}});
