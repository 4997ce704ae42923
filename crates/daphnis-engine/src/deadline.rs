//! Works out which run has to have succeeded by a job's `done_by`.

use daphnis_model::{
    job::JobSpec,
    name::Name,
    time::{Date, TimeOfDay, WallTime, Zone},
};

use crate::{
    chain::{Days, Graph, Need},
    plan::Revision,
};

/// A job with no schedule looks back this many days for a day of its calendar.
const DAYS_BACK: usize = 400;

/// The run whose deadline has passed last.
#[derive(Clone, Debug, PartialEq)]
pub struct Due {
    pub deadline: WallTime,
    /// This success meets the deadline. A job with no schedule needs any success since the deadline before.
    pub need: Need,
    /// These are the fires of scheduled jobs that the run depends on.
    pub root_fires: Vec<(Name, WallTime)>,
}

struct Clock(TimeOfDay, Zone);

impl Clock {
    fn of(graph: &Graph, job: &Name) -> Option<Self> {
        Some(Self(graph.spec(job)?.alerts.done_by?, graph.zone(job)))
    }

    fn on(&self, date: Date) -> WallTime {
        self.1.instant(date, self.0.0)
    }

    fn after(&self, time: WallTime) -> Option<WallTime> {
        let days = std::iter::successors(Some(self.1.date(time)), |date| date.tomorrow().ok());
        days.map(|date| self.on(date)).find(|deadline| *deadline > time)
    }

    /// Returns the deadlines up to `time`, latest first.
    fn until(&self, time: WallTime) -> impl Iterator<Item = WallTime> {
        let days = std::iter::successors(Some(self.1.date(time)), |date| date.yesterday().ok());
        days.map(|date| self.on(date)).filter(move |deadline| *deadline <= time)
    }
}

/// Returns when the job's clock next shows its `done_by`.
pub fn next(graph: &Graph, job: &Name, now: WallTime) -> Option<WallTime> {
    Clock::of(graph, job)?.after(now)
}

/// A run's deadline is the first `done_by` after its scheduled time. So a day with no fire has no deadline.
pub fn due(graph: &Graph, job: &Name, now: WallTime) -> Option<Due> {
    let (clock, table) = (Clock::of(graph, job)?, graph.timetable(job, Days::OfCalendars));
    if table.is_empty() {
        let calendar = graph.spec(job)?.calendar_days.as_ref();
        let is_in_calendar = |at: &WallTime| calendar.is_none_or(|calendar| calendar.includes(clock.1.date(*at)));
        let mut deadlines = clock.until(now).take(DAYS_BACK).filter(is_in_calendar);
        let (deadline, from) = (deadlines.next()?, deadlines.next().map_or(WallTime::MIN, |before| before + 1));
        return Some(Due { deadline, need: Need { from, ..graph.need(job, None) }, root_fires: Vec::new() });
    }
    let at = table.previous(clock.until(now).next()?)?;
    let fires: Vec<(&Name, &JobSpec, WallTime)> = table.root_fires(at).collect();
    if fires.iter().any(|(_, spec, fire)| spec.is_blacked_out(*fire)) {
        return None;
    }
    let root_fires = fires.into_iter().map(|(name, _, fire)| (name.clone(), fire)).collect();
    Some(Due { deadline: clock.after(at)?, need: graph.need(job, Some(at)), root_fires })
}

/// Returns whether the job really had this fire. An edit never fires the past, so today's schedule does not show that.
pub fn had_fire(revisions: &[Revision], fire: WallTime) -> bool {
    let then = revisions.iter().rfind(|revision| revision.at < fire);
    then.is_some_and(|revision| revision.spec.next_fire(fire - 1) == Some(fire))
}
