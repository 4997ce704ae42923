//! When a job fires: cron in both dialects, and fixed intervals.

mod blackout;
mod cron;
mod fields;
mod list;
pub mod search;

use std::{
    collections::BTreeMap,
    fmt,
    str::FromStr,
    sync::{Arc, OnceLock},
};

pub use blackout::Blackout;
use cron::CronRule;
pub use list::TimeList;
use parking_lot::Mutex;

use crate::time::{DAY, Millis, SECOND, Span, WallTime, Zone};

/// A parsed schedule. Every fire falls on a whole second.
#[derive(Clone, Debug)]
pub struct Schedule(Arc<Parsed>);

/// [`Schedule::fires_by_weekday`] counts this many weeks, which is four years.
pub const SAMPLE_WEEKS: i64 = 208;

#[derive(Debug)]
struct Parsed {
    text: String,
    rule: Rule,
    fires_by_weekday: OnceLock<[u64; 7]>,
}

#[derive(Debug)]
enum Rule {
    /// The fires are multiples of the interval since 1970, so that neither an edit nor a restart shifts them.
    Every(Millis),
    Cron(Box<CronRule>),
    /// Each fire depends on when the last run ended, so the schedule alone has no fires.
    Delay(Span),
}

impl Schedule {
    /// Returns the length of an `@delay`.
    pub fn delay(&self) -> Option<Span> {
        if let Rule::Delay(delay) = self.0.rule { Some(delay) } else { None }
    }

    /// Returns whether the fires are so frequent that they poll for work, and do not each stand for a period.
    pub fn is_polling(&self) -> bool {
        match self.0.rule {
            Rule::Every(interval) => interval < DAY,
            _ => self.fires_by_weekday().into_iter().any(|fires| fires > 24 * SAMPLE_WEEKS as u64),
        }
    }

    /// Returns the first fire later than `after`.
    pub fn next(&self, zone: &Zone, after: WallTime) -> Option<WallTime> {
        match &self.0.rule {
            Rule::Every(interval) => (after.0.div_euclid(*interval) + 1).checked_mul(*interval).map(WallTime),
            Rule::Cron(cron_rule) => cron_rule.next(zone, after),
            Rule::Delay(_) => None,
        }
    }

    /// Returns the fires later than `after`, in order.
    pub fn fires<'a>(&'a self, zone: &'a Zone, mut after: WallTime) -> impl Iterator<Item = WallTime> + 'a {
        std::iter::from_fn(move || self.next(zone, after).inspect(|fire| after = *fire))
    }

    /// Returns the last fire earlier than `before`.
    pub fn previous(&self, zone: &Zone, before: WallTime) -> Option<WallTime> {
        match &self.0.rule {
            Rule::Every(interval) => Some((before - 1).floor(*interval)),
            Rule::Cron(cron_rule) => cron_rule.previous(zone, before),
            Rule::Delay(_) => None,
        }
    }

    /// Returns how many fires fall on each weekday, from Monday, in 208 weeks. The weeks are always the same ones, so
    /// that a comparison of two schedules never changes its result.
    pub fn fires_by_weekday(&self) -> [u64; 7] {
        const FIRST_MONDAY_OF_2024: WallTime = WallTime(1_704_067_200_000);
        *self.0.fires_by_weekday.get_or_init(|| {
            let on_day = |day: Millis| {
                let start = FIRST_MONDAY_OF_2024 + day * DAY - 1;
                self.count(&Zone::UTC, start, start + DAY)
            };
            std::array::from_fn(|weekday| (0..SAMPLE_WEEKS).map(|week| on_day(7 * week + weekday as Millis)).sum())
        })
    }

    /// Counts the fires in `(after, through]` without visiting each one.
    pub fn count(&self, zone: &Zone, after: WallTime, through: WallTime) -> u64 {
        match &self.0.rule {
            _ if through <= after => 0,
            Rule::Every(interval) => (through.0.div_euclid(*interval) - after.0.div_euclid(*interval)).unsigned_abs(),
            Rule::Cron(cron_rule) => cron_rule.count(zone, after, through),
            Rule::Delay(_) => 0,
        }
    }
}

impl FromStr for Schedule {
    type Err = String;

    /// Thousands of jobs share a few schedules, so each schedule is parsed and kept only once.
    fn from_str(text: &str) -> Result<Self, String> {
        const REMEMBERED: usize = 4096;
        static KNOWN: Mutex<BTreeMap<String, Schedule>> = Mutex::new(BTreeMap::new());
        let known = || KNOWN.lock();
        if let Some(schedule) = known().get(text) {
            return Ok(schedule.clone());
        }
        let (schedule, mut known) = (Self::parse(text)?, known());
        if known.len() >= REMEMBERED {
            known.clear();
        }
        known.insert(schedule.to_string(), schedule.clone());
        Ok(schedule)
    }
}

impl Schedule {
    fn parse(text: &str) -> Result<Self, String> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let cron_rule = |line: &str| Ok::<_, String>(Rule::Cron(Box::new(fields::parse(line)?)));
        let seconds = |word: &str| match words[1..].join(" ").parse()? {
            Span(length) if length >= SECOND && length % SECOND == 0 => Ok(Span(length)),
            _ => Err(format!("`{word}` takes whole seconds, from `{word} 1s` up")),
        };
        let rule = match words.join(" ").to_lowercase().as_str() {
            "@yearly" | "@annually" => cron_rule("0 0 1 1 *")?,
            "@monthly" => cron_rule("0 0 1 * *")?,
            "@weekly" => cron_rule("0 0 * * 0")?,
            "@daily" | "@midnight" => cron_rule("0 0 * * *")?,
            "@hourly" => cron_rule("0 * * * *")?,
            lower if lower.starts_with("@every ") => Rule::Every(seconds("@every")?.0),
            lower if lower.starts_with("@delay ") => Rule::Delay(seconds("@delay")?),
            lower if lower.starts_with('@') => {
                return Err(format!(
                    "`{text}` is not a schedule; use @yearly, @monthly, @weekly, @daily, @hourly, \"@every 90s\" or \
                     \"@delay 5s\""
                ));
            }
            _ => cron_rule(text)?,
        };
        Ok(Self(Arc::new(Parsed { text: words.join(" "), rule, fires_by_weekday: OnceLock::new() })))
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        self.0.text == other.0.text
    }
}

written_as_text!(Schedule, "Crontab (5 fields), Quartz (6 or 7), @daily and the like, \"@every 90s\" or \"@delay 5s\"");

#[cfg(test)]
mod tests {
    use super::Schedule;

    #[test]
    fn only_frequent_schedules_poll() {
        let polls = |text: &str| text.parse::<Schedule>().unwrap().is_polling();
        assert!(["@every 10s", "@every 6h", "*/5 * * * *", "*/10 9-17 * * MON-FRI"].into_iter().all(polls));
        assert!(!["@every 24h", "0 * * * *", "30 2 * * *", "0,30 2 * * *"].into_iter().any(polls));
    }
}
