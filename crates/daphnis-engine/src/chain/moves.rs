//! An edit of a schedule, a zone or `after` moves a job's times, but its past runs keep the times that they had. This
//! module says which of today's times such a run has done the work of.

use std::collections::BTreeSet;

use daphnis_model::{
    job::JobSpec,
    name::Name,
    time::{DAY, Date, WallTime, Zone},
};

use super::{Days, Graph, Timetable, graph::inherits_zone};

/// Pairs a job's former times with its present ones. Two times are a pair if they have the same date, and each is the
/// nearest to the other in its schedule.
pub struct Moves<'a> {
    table: &'a Timetable,
    zone: Zone,
    /// Every time that the job has had is a fire of one of these. The list is empty if no edit has moved a time.
    schedules: Vec<Former<'a>>,
}

/// A definition with a schedule, and the zone in which its fires gave the job their dates.
type Former<'a> = (&'a JobSpec, Zone);

impl Graph {
    /// Tells the graph of all definitions that a job has had. Only a server knows them, from history.
    pub fn set_definitions(&mut self, name: &Name, all: impl IntoIterator<Item = JobSpec>) {
        let mut distinct: Vec<JobSpec> = Vec::new();
        for spec in all {
            let has_same_times = |other: &JobSpec| {
                (&other.schedule, other.zone(), &other.after) == (&spec.schedule, spec.zone(), &spec.after)
            };
            if !distinct.iter().rev().any(has_same_times) {
                distinct.push(spec.as_written());
            }
        }
        self.definitions.insert(name.clone(), distinct);
    }

    /// Returns the jobs that this one comes after, or once came after.
    pub fn upstream_ever(&self, name: &Name) -> impl Iterator<Item = &Name> + use<'_> {
        self.definitions.get(name).into_iter().flatten().flat_map(|spec| &spec.after).flat_map(|after| &after.jobs)
    }

    /// Returns the zones that the job has had, as its own or from its first upstream job.
    fn zones_ever(&self, job: &Name) -> Vec<&Zone> {
        let (mut unvisited, mut seen, mut zones) = (vec![job], BTreeSet::new(), Vec::new());
        while let Some(name) = unvisited.pop() {
            for spec in self.definitions.get(name).filter(|_| seen.insert(name)).into_iter().flatten() {
                match spec.after.as_ref().and_then(|after| after.jobs.first()).filter(|_| inherits_zone(spec)) {
                    Some(upstream) => unvisited.push(upstream),
                    None => zones.push(spec.zone()),
                }
            }
        }
        zones
    }

    pub fn moves<'a>(&'a self, job: &Name) -> Moves<'a> {
        let (mut unvisited, mut seen, mut schedules, mut was_edited) = (vec![job], BTreeSet::new(), Vec::new(), false);
        let (zone, own_zones) = (self.zone(job), self.zones_ever(job));
        while let Some(name) = unvisited.pop() {
            if let Some(definitions) = self.definitions.get(name).filter(|_| seen.insert(name)) {
                was_edited |= definitions.len() > 1;
                // A schedule whose zone this job has, or has had, is taken to have given the job its dates.
                let shares_zone = |spec: &JobSpec| self.zone(name) == zone || own_zones.contains(&spec.zone());
                let scheduled = definitions.iter().rev().filter(|spec| spec.schedule.is_some());
                schedules
                    .extend(scheduled.map(|spec| (spec, if shares_zone(spec) { spec.zone() } else { &zone }.clone())));
                unvisited.extend(self.upstream_ever(name));
            }
        }
        let table = self.timetable(job, Days::All);
        schedules.retain(|_| was_edited && !table.is_empty());
        Moves { table, zone, schedules }
    }
}

impl Moves<'_> {
    /// Returns whether an edit may have moved any of the job's times.
    pub fn has_any(&self) -> bool {
        !self.schedules.is_empty()
    }

    /// Returns whether `at` was once one of the job's times, and no longer is.
    pub fn is_former(&self, at: WallTime) -> bool {
        self.schedules_of(at).next().is_some()
    }

    /// Returns the date that a former time had, if it has another in the job's present zone.
    pub fn lost_date(&self, at: WallTime) -> Option<Date> {
        self.schedules_of(at).next().map(|(_, zone)| zone.date(at)).filter(|date| *date != self.zone.date(at))
    }

    /// Returns the present time that has taken the place of `at`. That is `at` itself if no other has.
    pub fn present(&self, at: WallTime) -> WallTime {
        let paired = |former: &Former<'_>| {
            let same = same_clock_time(at, &former.1, &self.zone);
            let time = nearest_on_date(same, &self.zone, self.table.previous(same + 1), self.table.next(same))?;
            (self.fire_near(former, time) == Some(at)).then_some(time)
        };
        self.schedules_of(at).find_map(paired).unwrap_or(at)
    }

    /// Returns `at`, and the other times that stand for the same work.
    pub fn same_times(&self, at: WallTime) -> BTreeSet<WallTime> {
        let present = self.present(at);
        let former = self.schedules.iter().filter_map(|former| self.fire_near(former, present));
        former.filter(|time| self.present(*time) == present).chain([at, present]).collect()
    }

    /// Returns a range that also has the former times of the given one.
    pub fn widen(&self, from: WallTime, through: WallTime) -> (WallTime, WallTime) {
        // One date lasts for about 50 hours, from the first zone to the last.
        let margin = if self.has_any() { 3 * DAY } else { 0 };
        (from - margin, through + margin)
    }

    /// Returns the schedules of which `at` is a former time, with the newest of each job first.
    fn schedules_of(&self, at: WallTime) -> impl Iterator<Item = &Former<'_>> {
        self.schedules.iter().filter(move |(spec, _)| has_fire(spec, at) && !self.table.has(at))
    }

    /// Returns the fire that is nearest to a present time, on its date.
    fn fire_near(&self, (spec, zone): &Former<'_>, at: WallTime) -> Option<WallTime> {
        let same = same_clock_time(at, &self.zone, zone);
        nearest_on_date(same, zone, spec.previous_fire(same + 1), spec.next_fire(same))
    }
}

/// Returns when the clocks of `to` show what those of `from` show at `at`.
fn same_clock_time(at: WallTime, from: &Zone, to: &Zone) -> WallTime {
    let local = from.local(at);
    if from == to { at } else { to.instant(local.date(), local.time()) }
}

fn nearest_on_date(at: WallTime, zone: &Zone, earlier: Option<WallTime>, later: Option<WallTime>) -> Option<WallTime> {
    let on_date = earlier.into_iter().chain(later).filter(|time| zone.date(*time) == zone.date(at));
    on_date.min_by_key(|time| (*time - at).abs())
}

fn has_fire(spec: &JobSpec, at: WallTime) -> bool {
    spec.next_fire(at - 1) == Some(at)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use daphnis_model::time::{parse_instant, to_the_second};
    use serde_json::json;

    use super::*;

    /// Returns the present time of day for a time of one date, after the schedule has been edited.
    fn present(old: &str, new: &str, time: &str) -> String {
        let spec = |schedule| serde_json::from_value(json!({"schedule": schedule, "command": "x"})).unwrap();
        let (name, mut graph) = ("job".parse().unwrap(), Graph::default());
        graph.set(&name, Some(&Arc::new(spec(new))));
        graph.set_definitions(&name, [spec(old), spec(new)]);
        let (moves, at) = (graph.moves(&name), parse_instant(&format!("2026-12-02 {time}"), &Zone::UTC).unwrap());
        assert!(moves.same_times(moves.present(at)).contains(&at));
        to_the_second(moves.present(at)).strip_prefix("2026-12-02T").unwrap()[..5].into()
    }

    #[test]
    fn a_moved_fire_keeps_its_date() {
        for (new, time) in [("15 2 * * *", "02:15"), ("45 1 * * *", "01:45"), ("0 23 * * *", "23:00")] {
            assert_eq!(present("0 2 * * *", new, "02:00"), time);
        }
    }

    #[test]
    fn a_fire_keeps_the_date_that_it_had_in_its_own_zone() {
        let zones = ["UTC", "Asia/Shanghai", "America/Los_Angeles", "Pacific/Kiritimati"];
        for (old, new) in zones.into_iter().flat_map(|old| zones.map(|new| (old, new))) {
            let [old, new]: [JobSpec; 2] = [old, new].map(|zone| {
                serde_json::from_value(json!({"schedule": "0 2 * * *", "timezone": zone, "command": "x"})).unwrap()
            });
            let [then, now] = [&old, &new].map(|spec| parse_instant("2026-12-02 02:00", spec.zone()).unwrap());
            let (name, mut graph) = ("job".parse().unwrap(), Graph::default());
            graph.set(&name, Some(&Arc::new(new.clone())));
            graph.set_definitions(&name, [old, new]);
            assert_eq!(graph.moves(&name).present(then), now);
            assert_eq!(graph.moves(&name).same_times(now), [then, now].into());
        }
    }

    #[test]
    fn a_removed_fire_and_a_run_by_hand_take_the_place_of_no_other() {
        assert_eq!(present("0 2,14 * * *", "0 2 * * *", "14:00"), "14:00");
        assert_eq!(present("0 2 * * *", "15 2 * * *", "02:10"), "02:10");
        assert_eq!(present("0 * * * *", "15 2 * * *", "02:00"), "02:15");
        assert_eq!(present("0 * * * *", "15 2 * * *", "03:00"), "03:00");
    }
}
