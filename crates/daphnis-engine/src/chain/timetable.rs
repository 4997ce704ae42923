//! The scheduled times of a job. A job with `after` has the times of the scheduled jobs at the top of its chain, which
//! are its *roots*.
//!
//! A job that needs several roots has one time for each fire of the least frequent root, which is its *anchor*. That
//! fire goes with the nearest fire of each other root, and the latest of them is the job's time.

use std::sync::Arc;

use daphnis_model::{
    calendar::Calendar,
    job::JobSpec,
    name::Name,
    schedule::{SAMPLE_WEEKS, search},
    time::{Date, WallTime, Zone},
};

/// Jobs imported from Saturn and Quartz often have a first fire in 2099, which means that they run only by hand. A
/// schedule with no fire before 2090 counts as no schedule.
const FAR_FUTURE: WallTime = WallTime(3_786_912_000_000);

const A_MONDAY: Date = Date::constant(2024, 1, 1);

/// Whether calendars apply. An operator can force a run on a day that a calendar leaves out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Days {
    OfCalendars,
    All,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timetable {
    /// The anchor comes first.
    roots: Vec<Root>,
    /// These are the calendars of the jobs below the roots.
    calendars: Vec<(Arc<Calendar>, Zone)>,
}

/// A root fires whenever one of these jobs does. There are several for a job that any of them can start.
#[derive(Clone, Debug)]
struct Root(Vec<(Name, Arc<JobSpec>)>);

fn have_same_fires(a: &JobSpec, b: &JobSpec) -> bool {
    (&a.schedule, a.zone(), &a.calendar_days, &a.blackout) == (&b.schedule, b.zone(), &b.calendar_days, &b.blackout)
}

impl PartialEq for Root {
    fn eq(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && self.specs().zip(other.specs()).all(|(a, b)| have_same_fires(a, b))
    }
}

impl Root {
    fn specs(&self) -> impl Iterator<Item = &JobSpec> {
        self.0.iter().map(|(_, spec)| &**spec)
    }

    fn next(&self, after: WallTime) -> Option<WallTime> {
        self.specs().filter_map(|spec| spec.next_fire(after)).min()
    }

    fn previous(&self, before: WallTime) -> Option<WallTime> {
        self.specs().filter_map(|spec| spec.previous_fire(before)).max()
    }

    fn nearest(&self, at: WallTime) -> Option<WallTime> {
        nearer(at, self.previous(at + 1), self.next(at))
    }

    /// Returns a number in proportion to how often the root fires. It does not depend on today's date.
    fn frequency(&self) -> i64 {
        let of_spec = |spec: &JobSpec| {
            let by_weekday = spec.schedule.as_ref().map(|schedule| schedule.fires_by_weekday()).unwrap_or_default();
            let (calendar, all) = (spec.calendar_days.as_deref(), by_weekday.iter().sum::<u64>() as i64);
            let weekdays = (0..7).filter(|weekday| calendar.is_none_or(|calendar| calendar.has_weekday(*weekday)));
            let on_weekdays = weekdays.map(|weekday| by_weekday[weekday]).sum::<u64>() as i64;
            on_weekdays * 7 * SAMPLE_WEEKS + calendar.map_or(0, Calendar::days_added).saturating_mul(all)
        };
        self.specs().map(of_spec).fold(0, i64::saturating_add)
    }
}

/// The earlier time wins a tie.
fn nearer(at: WallTime, earlier: Option<WallTime>, later: Option<WallTime>) -> Option<WallTime> {
    earlier.into_iter().chain(later).min_by_key(|time| (*time - at).abs())
}

impl Timetable {
    /// `upstream` has the timetables of the jobs that this one comes after, and `zone` is the zone in force for it.
    pub(super) fn new(name: &Name, spec: &Arc<JobSpec>, zone: &Zone, upstream: &[&Self], days: Days) -> Self {
        let spec = match days {
            Days::All if spec.calendar_days.is_some() => Arc::new(spec.as_written()),
            _ => spec.clone(),
        };
        let upstream: Vec<&Self> = upstream.iter().copied().filter(|table| !table.is_empty()).collect();
        let needs_all = spec.after.as_ref().is_some_and(|after| !after.any);
        let mut table = if needs_all || upstream.windows(2).all(|pair| pair[0] == pair[1]) {
            Self::paired(&upstream)
        } else {
            Self::united(upstream.iter().flat_map(|table| &table.roots[0].0))
        };
        if spec.next_fire(WallTime(0)).is_some_and(|first| first < FAR_FUTURE) {
            let anchor = table.roots.first().into_iter().flat_map(|root| &root.0);
            table = Self::united([&(name.clone(), spec.clone())].into_iter().chain(anchor));
        }
        if let Some(calendar) = spec.calendar_days.clone().filter(|_| spec.after.is_some() && !table.is_empty()) {
            push_new(&mut table.calendars, &(calendar, zone.clone()));
        }
        table
    }

    fn paired(tables: &[&Self]) -> Self {
        let mut paired = Self::default();
        for table in tables {
            table.roots.iter().for_each(|root| push_new(&mut paired.roots, root));
            table.calendars.iter().for_each(|calendar| push_new(&mut paired.calendars, calendar));
        }
        if paired.roots.len() > 1 {
            // Of two roots that are equally frequent, the later one is the anchor. Fires at 02:00 and 14:00 are then
            // paired within one day, because a tie goes to the earlier fire.
            let first_fire =
                |root: &Root| root.specs().next().map(|spec| root.next(spec.zone().start_of(A_MONDAY) - 1));
            paired.roots.sort_by_cached_key(|root| {
                (root.frequency(), std::cmp::Reverse(first_fire(root)), root.0.first().map(|(name, _)| name.clone()))
            });
        }
        paired
    }

    fn united<'a>(jobs: impl Iterator<Item = &'a (Name, Arc<JobSpec>)>) -> Self {
        let mut root = Root(Vec::new());
        for job in jobs {
            if !root.specs().any(|spec| have_same_fires(spec, &job.1)) {
                root.0.push(job.clone());
            }
        }
        Self { roots: vec![root], calendars: Vec::new() }
    }

    /// Returns whether the job has no schedule at all.
    pub fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    pub fn has(&self, at: WallTime) -> bool {
        self.next(at - 1) == Some(at)
    }

    /// Returns the first time later than `after`.
    pub fn next(&self, after: WallTime) -> Option<WallTime> {
        let anchor = self.roots.first()?;
        let on_any_day = |after: WallTime| {
            let earlier_fire = (self.roots.len() > 1).then(|| anchor.previous(after + 1)).flatten();
            let of_earlier_fire = earlier_fire.map(|fire| self.time_of(fire)).filter(|time| *time > after);
            of_earlier_fire.or_else(|| Some(self.time_of(anchor.next(after)?)))
        };
        search::next_in_calendars(on_any_day, self.calendars.iter().map(|(calendar, zone)| (&**calendar, zone)), after)
    }

    /// Returns the times from `from` to `through`.
    pub fn between(&self, from: WallTime, through: WallTime) -> impl Iterator<Item = WallTime> {
        std::iter::successors(self.next(from - 1), |time| self.next(*time)).take_while(move |time| *time <= through)
    }

    /// Returns the last time earlier than `before`.
    pub fn previous(&self, before: WallTime) -> Option<WallTime> {
        let anchor = self.roots.first()?;
        let fire = anchor.previous(before)?;
        let time = Some(self.time_of(fire)).filter(|time| *time < before);
        let time = time.or_else(|| Some(self.time_of(anchor.previous(fire)?)))?;
        if self.is_in_calendars(time) { Some(time) } else { search::previous(|after| self.next(after), time) }
    }

    pub(super) fn nearest(&self, at: WallTime) -> Option<WallTime> {
        nearer(at, self.previous(at + 1), self.next(at))
    }

    pub(super) fn is_in_calendars(&self, time: WallTime) -> bool {
        self.calendars.iter().all(|(calendar, zone)| calendar.includes(zone.date(time)))
    }

    /// Returns the job's time for a fire of its anchor. It is earlier than the anchor's next fire, so no two fires
    /// share a time.
    pub(super) fn time_of(&self, fire: WallTime) -> WallTime {
        let [anchor, others @ ..] = &self.roots[..] else { return fire };
        let later = others.iter().filter_map(|root| root.nearest(fire)).max().filter(|latest| *latest > fire);
        later.filter(|latest| anchor.next(fire).is_none_or(|next| *latest < next)).unwrap_or(fire)
    }

    /// Returns the fire of the anchor that one of the job's times belongs to.
    pub(super) fn anchor_fire(&self, time: WallTime) -> Option<WallTime> {
        self.roots.first()?.previous(time + 1)
    }

    /// Returns the fires of the anchor that are later than `after`.
    pub(super) fn anchor_fires(&self, after: WallTime) -> impl Iterator<Item = WallTime> {
        let next = |after| self.roots.first()?.next(after);
        std::iter::successors(next(after), move |fire| next(*fire))
    }

    pub(super) fn has_anchor_of(&self, other: &Self) -> bool {
        self.roots.first() == other.roots.first()
    }

    /// Returns the scheduled jobs that one of the job's times depends on, each with its fire.
    pub fn root_fires(&self, time: WallTime) -> impl Iterator<Item = (&Name, &JobSpec, WallTime)> {
        let anchor_fire = self.anchor_fire(time);
        self.roots.iter().filter_map(move |root| {
            let fire = root.nearest(anchor_fire?)?;
            let (name, spec) = root.0.iter().find(|(_, spec)| spec.next_fire(fire - 1) == Some(fire))?;
            Some((name, &**spec, fire))
        })
    }
}

fn push_new<T: Clone + PartialEq>(list: &mut Vec<T>, item: &T) {
    if !list.contains(item) {
        list.push(item.clone());
    }
}
