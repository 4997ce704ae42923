//! Pause periods as blackouts, and back.

use daphnis_model::schedule::Blackout;

use super::config::{Config, text};
use crate::{Converted, java};

/// A month and a day, or an hour and a minute.
type Point = (i32, i32);

const DAYS_IN_MONTH: [i32; 12] = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
const WHOLE_DAY: (Point, Point) = ((0, 0), (23, 59));
const MOST_RANGES: usize = 64;

pub fn blackouts(config: &Config, out: &mut Converted) -> Vec<Blackout> {
    let days = || (1..).zip(DAYS_IN_MONTH).flat_map(|(month, days)| (1..=days).map(move |day| (month, day))).collect();
    let minutes = || (0..24).flat_map(|hour| (0..60).map(move |minute| (hour, minute))).collect();
    let dates = ranges(text(&config.pause_period_date), '/', days, "pausePeriodDate", out);
    let times = ranges(text(&config.pause_period_time), ':', minutes, "pausePeriodTime", out);
    let mut blackouts = Vec::new();
    for (dates, times) in dates.iter().flat_map(|dates| times.iter().map(move |times| (*dates, *times))) {
        // A range of times cannot be the whole day, so that is said with dates.
        let dates = dates.or((times == Some(WHOLE_DAY)).then_some(((1, 1), (12, 31))));
        let times = times.filter(|times| *times != WHOLE_DAY).and_then(|(first, last)| {
            // Saturn includes the whole of the last minute.
            let end = last.0 * 60 + last.1 + 1;
            format!("{}:{}..{}:{}", first.0, first.1, end / 60, end % 60).parse().ok()
        });
        let dates =
            dates.and_then(|(first, last)| format!("{}-{}..{}-{}", first.0, first.1, last.0, last.1).parse().ok());
        if times.is_some() || dates.is_some() {
            blackouts.push(Blackout { times, dates });
        }
    }
    blackouts
}

/// The first and last of `all` that each range covers. With no period, one `None` stands for always.
fn ranges(
    period: &str,
    separator: char,
    all: impl FnOnce() -> Vec<Point>,
    field: &str,
    out: &mut Converted,
) -> Vec<Option<(Point, Point)>> {
    if period.is_empty() {
        return vec![None];
    }
    let point = |text| match java::split(java::trim(text), separator)[..] {
        [first, second] => first.parse().ok().zip(second.parse().ok()),
        _ => None,
    };
    let (all, mut ranges) = (all(), Vec::new());
    for (index, range) in java::split(period, ',').into_iter().map(java::trim).enumerate() {
        let ends: Option<(Point, Point)> = match java::split(range, '-')[..] {
            [first, last] => point(first).zip(point(last)),
            _ => None,
        };
        let Some((first, last)) = ends else {
            out.note(field, format!("Saturn cannot read `{range}`, so neither it nor what follows pauses the job"));
            break;
        };
        if index == MOST_RANGES {
            out.lose(field, format!("there are more ranges than the limit of {MOST_RANGES}"));
            break;
        }
        let covered = || all.iter().copied().filter(|point| (first..=last).contains(point));
        match covered().next().zip(covered().next_back()) {
            None => out.note(field, format!("`{range}` never matches in Saturn, so it makes no blackout")),
            covered => ranges.push(covered),
        }
    }
    ranges
}

/// `pausePeriodDate` and `pausePeriodTime`. They are exact for the blackouts that [`blackouts`] makes.
pub fn periods(blackouts: &[Blackout]) -> (String, String) {
    let (mut dates, mut times) = (Vec::new(), Vec::new());
    let add = |ranges: &mut Vec<String>, separator: char, (first, last): (Point, Point), whole: (Point, Point)| {
        // Saturn's ranges do not wrap.
        for (first, last) in if first <= last { vec![(first, last)] } else { vec![(first, whole.1), (whole.0, last)] } {
            let range = format!("{:02}{separator}{:02}-{:02}{separator}{:02}", first.0, first.1, last.0, last.1);
            if !ranges.contains(&range) {
                ranges.push(range);
            }
        }
    };
    for blackout in blackouts {
        if let Some(range) = blackout.dates.and_then(|dates| ends(&dates.to_string(), '-')) {
            add(&mut dates, '/', range, ((1, 1), (12, 31)));
        }
        match blackout.times.and_then(|times| ends(&times.to_string(), ':')) {
            Some((first, end)) => {
                let last = (end.0 * 60 + end.1 - 1).rem_euclid(24 * 60);
                add(&mut times, ':', (first, (last / 60, last % 60)), WHOLE_DAY);
            }
            None if blackouts.iter().any(|other| other.times.is_some()) => add(&mut times, ':', WHOLE_DAY, WHOLE_DAY),
            None => {}
        }
    }
    (dates.join(","), times.join(","))
}

fn ends(range: &str, separator: char) -> Option<(Point, Point)> {
    let point = |text: &str| {
        let mut numbers = text.split(separator).map(|number| number.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    };
    range.split_once("..").and_then(|(first, last)| point(first).zip(point(last)))
}
