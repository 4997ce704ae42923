//! Shows when a job runs: its schedule or its chain's, the calendars that apply, and its next times.

use daphnis_engine::{
    Job,
    chain::{Days, Graph},
};
use daphnis_model::{
    calendar::{Calendar, Dates},
    job::JobSpec,
    name::{Name, escape},
    run::State,
    time::{Date, WallTime},
};
use maud::{Markup, html};

use crate::{
    components::{parts, parts::card},
    request::view::View,
    translations::{preferences::Preferences, schedule},
};

const FIRES: usize = 5;
/// A job's page lists this many of the dates and ranges that a calendar leaves out or adds.
const DATES: usize = 3;

/// Returns the job's next scheduled times. Times in a blackout are included, and jitter is not added.
pub fn next_times(graph: &Graph, job: &Name, count: usize) -> Vec<WallTime> {
    // A job with a schedule of its own lists the fires of that schedule, even if it also comes after other jobs.
    let next = |after| match graph.spec(job).filter(|spec| spec.schedule.is_some()) {
        Some(spec) => spec.next_fire(after),
        None => graph.timetable(job, Days::OfCalendars).next(after),
    };
    std::iter::successors(next(daphnis_clock::wall()), |time| next(*time)).take(count).collect()
}

/// Returns whether the job has scheduled times, of its own or from its chain. Only such a job can be backfilled.
pub fn has_times(graph: &Graph, job: &Job) -> bool {
    (job.spec.schedule.is_some() && job.spec.delay().is_none())
        || !graph.timetable(&job.name, Days::OfCalendars).is_empty()
}

pub fn draw(v: &View, job: &Job, graph: &Graph) -> Markup {
    let (spec, zone, times) = (&job.spec, graph.zone(&job.name), next_times(graph, &job.name, FIRES));
    let times = if spec.delay().is_some() { Vec::from_iter(job.upcoming_fire(daphnis_clock::wall())) } else { times };
    let today = zone.date(daphnis_clock::wall());
    let body = html! {
        p.schedule {
            b { (schedule::starts(v, spec)) }
            @if let Some(text) = &spec.schedule {
                small {
                    code { (text) } " " (zone)
                    @if let Some(jitter) = spec.jitter { " · " (say!(v, "up to {jitter} later", "最多随机延后 {jitter}")) }
                }
            } @else if !times.is_empty() {
                small { (say!(v, "Its runs have the times of its chain, in {zone}", "其运行沿用上游的计划时间，时区为 {zone}")) }
            }
            @if let Some(time) = spec.alerts.done_by {
                small { (say!(v, "Overdue unless done by {time}, in {zone}", "须在 {time}（{zone}）前完成，否则告警")) }
            }
        }
        ul.list.tight {
            @for time in times {
                li {
                    span.wide { (v.full_time(time)) }
                    @if !job.control.current.enabled {
                        span.quiet { (v.t("if enabled", "若已启用")) }
                    } @else if spec.schedule.is_some() && spec.is_blacked_out(time) {
                        (parts::badge(State::Skipped, v.t("Blackout", "暂停时段")))
                    } @else { span.quiet { (v.ago(time)) } }
                }
            }
        }
        @for (owner, name, calendar) in calendars(graph, &job.name) {
            p.schedule.calendar {
                (v.t("Calendar ", "日历 "))
                a href={ (v.url("/calendars")) "#calendar-" (escape(name)) } { (name) }
                @if *owner != job.name { (say!(v, ", of {owner}", "（来自 {owner}）")) }
                (v.t(": ", "：")) (weekdays(v, calendar))
                @if let Some(dates) = upcoming(v, &calendar.except, today, DATES) {
                    small { (say!(v, "Left out next: {dates}", "即将排除：{dates}")) }
                }
                @if let Some(dates) = upcoming(v, &calendar.also, today, DATES) {
                    small { (say!(v, "Added next: {dates}", "即将加入：{dates}")) }
                }
            }
        }
    };
    card(v.t("Schedule", "调度"), html! {}, body)
}

/// Returns the calendars of the job and of the jobs above it, each once, with the nearest job that names it.
fn calendars<'a>(graph: &'a Graph, job: &'a Name) -> Vec<(&'a Name, &'a Name, &'a Calendar)> {
    let mut found: Vec<(&Name, &Name, &Calendar)> = Vec::new();
    for owner in graph.ancestry(job).into_iter().rev() {
        if let Some(JobSpec { calendar: Some(name), calendar_days: Some(days), .. }) = graph.spec(owner)
            && found.iter().all(|(_, other, _)| *other != name)
        {
            found.push((owner, name, days));
        }
    }
    found
}

/// Puts a calendar's weekdays into words, like "Monday to Friday".
pub fn weekdays(prefs: &Preferences, calendar: &Calendar) -> String {
    let days: Vec<usize> = (0..7).filter(|day| calendar.has_weekday(*day)).collect();
    // A calendar counts from Monday, and a schedule counts from Sunday.
    let name = |day: &usize| {
        let (english, chinese) = schedule::WEEKDAYS[(day + 1) % 7];
        prefs.t(english, chinese)
    };
    let stretches = days.chunk_by(|a, b| a + 1 == *b).map(|days| match days {
        [first, _, .., last] => [name(first), name(last)].join(prefs.t(" to ", "至")),
        few => few.iter().map(name).collect::<Vec<_>>().join(prefs.t(", ", "、")),
    });
    match days.len() {
        0 => prefs.t("Only the added days", "仅加入的日期").into(),
        7 => prefs.t("Every day", "每天").into(),
        _ => stretches.collect::<Vec<_>>().join(prefs.t(", ", "、")),
    }
}

/// Lists the first `most` of the dates and ranges that are not over yet, if there are any.
pub fn upcoming(prefs: &Preferences, dates: &[Dates], today: Date, most: usize) -> Option<String> {
    let mut ahead: Vec<&Dates> = dates.iter().filter(|dates| dates.last >= today).collect();
    ahead.sort_by_key(|dates| dates.first);
    let listed = ahead.iter().take(most).map(ToString::to_string).collect::<Vec<_>>().join(prefs.t(", ", "、"));
    match ahead.len().saturating_sub(most) {
        _ if ahead.is_empty() => None,
        0 => Some(listed),
        more => Some(say!(prefs, "{listed} and {more} more", "{listed} 及另外 {more} 项")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_calendar_reads_as_its_weekdays_and_the_dates_that_are_still_ahead() {
        let prefs = Preferences::of(&Default::default());
        let except = ["2027-05-01", "2027-01-01", "2027-02-05..2027-02-12", "2027-10-01"];
        let calendar: Calendar =
            serde_json::from_value(json!({"weekdays": "MON-WED,SAT,SUN", "except": except})).unwrap();
        assert_eq!(weekdays(&prefs, &calendar), "Monday to Wednesday, Saturday, Sunday");
        let ahead = |today: &str| upcoming(&prefs, &calendar.except, today.parse().unwrap(), 2);
        assert_eq!(ahead("2027-02-12").as_deref(), Some("2027-02-05..2027-02-12, 2027-05-01 and 1 more"));
        assert_eq!(ahead("2027-10-02"), None);
    }
}
