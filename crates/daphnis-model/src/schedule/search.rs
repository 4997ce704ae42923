//! Searches that need only a function which gives the first fire after a time. So they cannot disagree with that
//! function, for example about daylight saving.

use crate::{
    calendar::Calendar,
    time::{DAY, SECOND, WallTime, Zone},
};

/// Returns the last fire in `(after, through]`.
pub fn last(next: impl Fn(WallTime) -> Option<WallTime>, after: WallTime, through: WallTime) -> Option<WallTime> {
    let next = |after| next(after).filter(|fire| *fire <= through);
    let mut last = (after < through).then(|| next(after))??;
    let mut none_after = through;
    while let Some(later) = next(last) {
        last = later;
        let middle = last + (none_after - last) / 2;
        match next(middle) {
            Some(fire) => last = fire,
            None => none_after = middle,
        }
    }
    Some(last)
}

/// Returns the last fire earlier than `before`, if there is one within 30 years.
pub fn previous(next: impl Fn(WallTime) -> Option<WallTime>, before: WallTime) -> Option<WallTime> {
    let distances = [2 * SECOND, 100 * SECOND, DAY / 20, 2 * DAY, 40 * DAY, 400 * DAY, 11_000 * DAY];
    distances.into_iter().find_map(|distance| last(&next, before - distance, before - 1))
}

/// Returns the first fire later than `after` whose date is in every one of `calendars`.
pub fn next_in_calendars<'a>(
    next: impl Fn(WallTime) -> Option<WallTime>,
    calendars: impl Iterator<Item = (&'a Calendar, &'a Zone)> + Clone,
    mut after: WallTime,
) -> Option<WallTime> {
    // A schedule and a calendar may have no day in common. Each try skips all days up to the calendar's next one.
    const TRIES: usize = 128;
    for _ in 0..TRIES {
        let fire = next(after)?;
        let Some((calendar, zone)) = calendars.clone().find(|(calendar, zone)| !calendar.includes(zone.date(fire)))
        else {
            return Some(fire);
        };
        after = zone.start_of(calendar.first_day_from(zone.date(fire))?) - 1;
    }
    None
}
