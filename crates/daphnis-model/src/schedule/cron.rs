//! Finds and counts the fires of a cron expression.

use std::{self, collections::BTreeSet};

use croner::Cron;
use jiff::civil::{Date, Weekday};
use parking_lot::Mutex;

use super::search;
use crate::time::{DAY, HOUR, Millis, SECOND, WallTime, Zone, timestamp};

/// No clock change in use skips or repeats more than this.
const CLOCK_CHANGE: Millis = 2 * HOUR;

/// This stands for a day that is counted from the end of the month, such as `L`, `L-2` or `L-2W`.
#[derive(Debug)]
pub struct FromMonthEnd {
    pub days_before: i8,
    pub nearest_weekday: bool,
}

impl FromMonthEnd {
    fn matches(&self, date: Date) -> bool {
        let last = date.days_in_month();
        let Ok(target) = Date::new(date.year(), date.month(), last - self.days_before) else { return false };
        let shift = match target.weekday() {
            _ if !self.nearest_weekday => 0,
            Weekday::Saturday if target.day() == 1 => 2,
            Weekday::Saturday => -1,
            Weekday::Sunday if target.day() == last => -2,
            Weekday::Sunday => 1,
            _ => 0,
        };
        date.day() == target.day() + shift
    }
}

/// A zone, the time that a search started from, and the fire that it found.
type Remembered = Mutex<Option<(Zone, WallTime, Option<WallTime>)>>;

#[derive(Debug)]
pub struct CronRule {
    cron: Cron,
    from_month_end: Option<FromMonthEnd>,
    /// These masks have one bit for each second, minute and hour that matches.
    times: [u64; 3],
    /// This is true if no date matches. Without it, `croner` would search for 31 February until the year 5000.
    never: bool,
    /// The last search and its result are cached, because each step of each shard asks for the same next fire.
    latest: Remembered,
    /// Each attempt of a run asks for the same previous fire.
    latest_previous: Remembered,
}

impl CronRule {
    pub fn new(
        cron: Cron,
        from_month_end: Option<FromMonthEnd>,
        times: &[BTreeSet<u32>; 3],
        years: Option<BTreeSet<u32>>,
    ) -> Self {
        let times = times.each_ref().map(|values| values.iter().fold(0, |bits, value| bits | 1 << value));
        let mut cron_rule = Self {
            cron,
            from_month_end,
            times,
            never: false,
            latest: Mutex::default(),
            latest_previous: Mutex::default(),
        };
        // Any 28 years of one century hold every arrangement of weekdays and leap days.
        let years = years.unwrap_or_else(|| (2000..2028).collect());
        let months = years.into_iter().flat_map(|year| (1..=12).map(move |month| (year as i16, month)));
        let mut dates =
            months.flat_map(|(year, month)| (1..=31).filter_map(move |day| Date::new(year, month, day).ok()));
        cron_rule.never = !dates.any(|date| cron_rule.fires_on(date));
        cron_rule
    }

    fn fires_on(&self, date: Date) -> bool {
        let [second, minute, hour] = self.times.map(|bits| bits.trailing_zeros() as i8);
        self.cron.is_time_matching(&date.at(hour, minute, second, 0)).unwrap_or(false)
            && self.from_month_end.as_ref().is_none_or(|rule| rule.matches(date))
    }

    pub fn next(&self, zone: &Zone, after: WallTime) -> Option<WallTime> {
        let mut latest = self.latest.lock();
        match &*latest {
            Some((asked, from, fire)) if *from <= after && fire.is_none_or(|fire| after < fire) && asked == zone => {
                *fire
            }
            _ => latest.insert((zone.clone(), after, self.search(zone, after))).2,
        }
    }

    pub fn previous(&self, zone: &Zone, before: WallTime) -> Option<WallTime> {
        let mut latest = self.latest_previous.lock();
        match &*latest {
            Some((asked, from, fire)) if *from == before && asked == zone => *fire,
            _ => latest.insert((zone.clone(), before, search::previous(|after| self.search(zone, after), before))).2,
        }
    }

    fn search(&self, zone: &Zone, after: WallTime) -> Option<WallTime> {
        if self.never {
            return None;
        }
        let mut from = zone.local(after.floor(SECOND));
        loop {
            let found = self.cron.find_next_occurrence(&from, false).ok()?;
            if self.from_month_end.as_ref().is_none_or(|rule| rule.matches(found.date())) {
                return Some(WallTime::from(found.timestamp()));
            }
            from = zone.local(WallTime::from(found.end_of_day().ok()?.timestamp()).floor(SECOND));
        }
    }

    /// Counts fires by arithmetic where the zone's offset is constant, and one by one just after the offset changes.
    pub fn count(&self, zone: &Zone, mut after: WallTime, through: WallTime) -> u64 {
        let mut count = 0;
        let changes = zone.0.following(timestamp(after - CLOCK_CHANGE));
        for change in changes.map(|change| WallTime::from(change.timestamp())).take_while(|at| *at <= through) {
            count += self.count_steady(zone, after, change - 1);
            after = after.max(change - 1);
            let settled = through.min(change + CLOCK_CHANGE);
            while let Some(fire) = self.next(zone, after).filter(|fire| *fire <= settled) {
                count += 1;
                after = fire;
            }
            after = after.max(settled);
        }
        count + self.count_steady(zone, after, through)
    }

    fn count_steady(&self, zone: &Zone, after: WallTime, through: WallTime) -> u64 {
        if through <= after {
            return 0;
        }
        let offset = Millis::from(zone.local(through).offset().seconds()) * SECOND;
        let (start, end) = (after.0 + offset + SECOND, through.0 + offset + SECOND);
        (start.div_euclid(DAY)..=end.div_euclid(DAY))
            .map(|day| day * DAY)
            .filter(|midnight| self.fires_on(Zone::UTC.local(WallTime(*midnight)).date()))
            .map(|midnight| self.fires_before(end - midnight) - self.fires_before(start - midnight))
            .sum()
    }

    /// Returns how many of a day's fires come before this whole second of the day.
    fn fires_before(&self, time_of_day: Millis) -> u64 {
        let time = time_of_day.clamp(0, DAY) / SECOND;
        let (mut before, mut per_unit) = (0, 1);
        for (bits, value) in self.times.into_iter().zip([time % 60, time / 60 % 60, time / 3600]) {
            let whole_units = u64::from((bits & ((1 << value) - 1)).count_ones());
            before = whole_units * per_unit + if bits >> value & 1 == 1 { before } else { 0 };
            per_unit *= u64::from(bits.count_ones());
        }
        before
    }
}
