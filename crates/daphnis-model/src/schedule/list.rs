//! A sorted list of times, stored as evenly spaced series so that regular times take little room.

use serde::{Deserialize, Serialize};

use crate::time::{Millis, WallTime};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeList(Vec<Series>);

/// The fields are the first time, the last time, and the distance between two times.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Series(WallTime, WallTime, Millis);

impl Series {
    /// Returns how many of the times are not later than `through`.
    fn count_through(self, through: WallTime) -> i64 {
        let Self(first, last, step) = self;
        if through < first { 0 } else { (through.min(last) - first) / step.max(1) + 1 }
    }
}

/// The times have to be sorted.
impl FromIterator<WallTime> for TimeList {
    fn from_iter<T: IntoIterator<Item = WallTime>>(times: T) -> Self {
        let mut list = Self::default();
        times.into_iter().for_each(|time| list.push(time));
        list
    }
}

impl TimeList {
    fn push(&mut self, time: WallTime) {
        match self.0.last_mut() {
            Some(Series(first, last, step)) if first == last || time - *last == *step => {
                (*step, *last) = (time - *last, time);
            }
            _ => self.0.push(Series(time, time, 0)),
        }
    }

    /// Returns the first time later than `after`.
    pub fn next(&self, after: WallTime) -> Option<WallTime> {
        let series = self.0.get(self.0.partition_point(|series| series.1 <= after))?;
        Some(series.0 + series.count_through(after) * series.2)
    }

    /// Counts the times in `(after, through]`.
    pub fn count(&self, after: WallTime, through: WallTime) -> u64 {
        let counts = self.0.iter().map(|series| series.count_through(through) - series.count_through(after));
        counts.sum::<i64>().max(0).unsigned_abs()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_gives_back_its_times() {
        let times = [10, 20, 30, 35, 50, 65, 80, 81].map(WallTime);
        let list = TimeList::from_iter(times);
        assert_eq!(list.0.len(), 3);
        for after in (0..90).map(WallTime) {
            let later = || times.into_iter().filter(|time| *time > after);
            assert_eq!(list.next(after), later().next());
            assert_eq!(list.count(after, WallTime(80)), later().filter(|time| time.0 <= 80).count() as u64);
        }
    }
}
