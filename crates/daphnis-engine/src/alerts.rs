//! An incident is one period of one kind of trouble with one job or executor. This module decides when an incident
//! needs a message. It does no I/O and reads no clock.

use daphnis_model::{
    alert::{AlertEvent, Closure},
    api::AlertRow,
    explanation::AlertDetail,
    logs::AttemptId,
    name::{Name, Uid},
    run::RunId,
    time::{Millis, SECOND, Span, WallTime, timestamp},
};
use serde::{Deserialize, Serialize};

/// A message waits until nothing has been added to it for this long, so that a run's shards share one message.
const QUIET: Millis = 2 * SECOND;
/// A message waits no longer than this, even if more is still being added to it.
const LONGEST_GATHERING: Millis = 15 * SECOND;
/// This interval is short enough that a job which runs every minute has each run's output sent, as cron does.
const REMARK_REPEAT: Millis = 50 * SECOND;
const DETAIL_BYTES: usize = 4000;
/// The shards of this many runs may fail in between each other, and each run is still counted once.
const REMEMBERED_RUNS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The least time between two messages about the same incident.
    pub repeat: Span,
    /// How long a job may have no eligible executor before a message is sent.
    pub grace: Span,
}

/// One bad thing that happened.
#[derive(Deserialize)]
pub struct Signal {
    pub id: String,
    pub event: AlertEvent,
    pub subject: Name,
    pub times: u64,
    pub run: Option<RunId>,
    pub detail: AlertDetail,
    pub log: Option<AttemptId>,
    pub at: WallTime,
}

impl Signal {
    pub fn new(id: String, event: AlertEvent, subject: &Name, detail: AlertDetail, at: WallTime) -> Self {
        Self { id, event, subject: subject.clone(), times: 1, run: None, detail, log: None, at }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub id: Uid,
    pub event: AlertEvent,
    pub subject: Name,
    pub times: u64,
    pub run: Option<RunId>,
    pub detail: AlertDetail,
    pub log: Option<AttemptId>,
    pub first_at: WallTime,
    pub last_at: WallTime,
    pub resolved_at: Option<WallTime>,
    #[serde(default)]
    pub closure: Option<Closure>,
    /// A live drill has caused all of its present trouble.
    #[serde(default)]
    pub is_drill: bool,
    /// This counts the runs that it has hit. Version 0.1.0 did not count them.
    #[serde(default)]
    pub runs: u64,
    #[serde(default)]
    recent_runs: Vec<RunId>,
    /// This is when the incident opened, ended, or reached another shard of its run, by the server's clock.
    changed_at: WallTime,
    /// A message about the incident has been due since this time.
    due_at: Option<WallTime>,
    /// The incident came back soon after it ended.
    flaps: bool,
    told: Option<Told>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Told {
    at: WallTime,
    times: u64,
    run: Option<RunId>,
    is_over: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum News {
    Firing,
    /// The incident began and ended before anybody was notified.
    Passed,
    Resolved,
}

impl Incident {
    pub fn open(id: Uid, signal: &Signal, now: WallTime) -> Self {
        let Signal { event, subject, times, run, detail, log, at, .. } = signal;
        Self {
            id,
            event: *event,
            subject: subject.clone(),
            times: *times,
            run: *run,
            detail: detail.clone(),
            log: *log,
            first_at: *at,
            last_at: *at,
            resolved_at: None,
            closure: None,
            is_drill: false,
            runs: run.map_or(0, |_| *times),
            recent_runs: Vec::from_iter(*run),
            changed_at: now,
            due_at: None,
            flaps: false,
            told: None,
        }
    }

    /// Output and raised alarms are remarks: there is nothing to recover from.
    pub fn is_remark(&self) -> bool {
        matches!(self.event, AlertEvent::Output | AlertEvent::Raised)
    }

    pub fn add(&mut self, signal: &Signal, now: WallTime) {
        if let Some(run) = signal.run.filter(|run| !self.recent_runs.contains(run)) {
            self.runs += signal.times;
            self.recent_runs.insert(0, run);
            self.recent_runs.truncate(REMEMBERED_RUNS);
        }
        if self.resolved_at.take().is_some() {
            (self.flaps, self.changed_at) = (self.closure.take().is_none(), now);
        } else if signal.run == self.run {
            self.changed_at = now;
        }
        // Each alarm has its own text, so the alarms that have not been sent yet are kept together.
        if self.event == AlertEvent::Raised && self.told.is_none_or(|told| told.times < self.times) {
            if let (AlertDetail::Text { text: earlier }, AlertDetail::Text { text }) =
                (&mut self.detail, &signal.detail)
                && earlier.len() < DETAIL_BYTES
            {
                earlier.extend(["\n", text]);
            }
            self.last_at = self.last_at.max(signal.at);
        } else if signal.at >= self.last_at {
            (self.run, self.detail, self.log, self.last_at) =
                (signal.run, signal.detail.clone(), signal.log, signal.at);
        }
        self.times += signal.times;
    }

    pub fn resolve(&mut self, now: WallTime) {
        if self.resolved_at.is_none() {
            (self.resolved_at, self.changed_at) = (Some(now), now);
        }
    }

    /// If the incident has been sent, this ends it without a message of recovery.
    pub fn abandon(&mut self, closure: Closure, now: WallTime) {
        if self.told.is_some() {
            self.close(closure, now);
        }
    }

    /// Ends the incident with no further message.
    pub fn close(&mut self, closure: Closure, now: WallTime) {
        if self.resolved_at.is_none() {
            (self.resolved_at, self.closure) = (Some(now), Some(closure));
        }
        let at = self.told.map_or(now, |told| told.at);
        (self.told, self.due_at) = (Some(Told { at, times: self.times, run: self.run, is_over: true }), None);
    }

    /// Returns whether the last message said that the trouble goes on.
    pub fn is_believed(&self) -> bool {
        self.told.is_some_and(|told| !told.is_over)
    }

    /// Keeps news of trouble from being sent. Trouble that outlasts the silence is sent then, and other trouble never.
    pub fn silence(&mut self, now: WallTime) {
        self.due_at = None;
        if self.is_remark() || self.resolved_at.is_some() {
            self.close(Closure::Expired, now);
        }
    }

    /// Returns the news to send now, if there is any.
    pub fn news(&mut self, now: WallTime, timing: &Timing) -> Option<News> {
        let repeat = if self.is_remark() { timing.repeat.0.min(REMARK_REPEAT) } else { timing.repeat.0 };
        let is_believed = self.told.filter(|told| !told.is_over);
        let news = match (is_believed, self.resolved_at) {
            (None, None) if self.event == AlertEvent::Unplaced && now - self.changed_at < timing.grace.0 => None,
            (None, None) => Some(News::Firing),
            (None, Some(_)) if self.was_transient() || self.event == AlertEvent::Unplaced => None,
            (None, Some(_)) if self.told.is_some_and(|told| told.times == self.times) => None,
            (None, Some(_)) => Some(if self.flaps { News::Firing } else { News::Passed }),
            (Some(told), None) => {
                // A run that is overdue may never have started, so it may have no id.
                let counts_times = self.is_remark() || self.event == AlertEvent::Overdue;
                let has_more = if counts_times { told.times < self.times } else { told.run != self.run };
                if self.is_remark() && !has_more && now - told.at >= repeat {
                    self.abandon(Closure::Expired, now);
                }
                (has_more && now - told.at >= repeat).then_some(News::Firing)
            }
            (Some(_), Some(over)) => (!self.flaps || now - over >= repeat).then_some(News::Resolved),
        };
        self.due_at = news.map(|_| self.due_at.unwrap_or(now));
        news
    }

    /// Whether it has hit another run since it was last told.
    pub fn has_unreported_runs(&self) -> bool {
        self.told.is_some_and(|told| told.run != self.run)
    }

    pub fn mark_notified(&mut self, news: News, now: WallTime) {
        self.told = Some(Told { at: now, times: self.times, run: self.run, is_over: news != News::Firing });
        self.due_at = None;
    }

    /// Returns whether the incident can still change or be sent. After that, the same trouble is a new incident.
    pub fn is_live(&self, now: WallTime, timing: &Timing) -> bool {
        let is_owed = self.due_at.is_some() || self.told.is_some_and(|told| !told.is_over);
        is_owed || self.resolved_at.is_none_or(|over| !self.is_remark() && now - over < timing.repeat.0)
    }

    /// A short spell with no executor, as in any restart, is not worth a row. Nor is the moment in which a job that
    /// can start nowhere has been tried on only some executors.
    pub fn was_transient(&self) -> bool {
        matches!(self.event, AlertEvent::Unplaced | AlertEvent::CannotStart)
            && self.resolved_at.is_some()
            && self.told.is_none()
    }

    /// Whether time alone will soon make news of it.
    pub fn is_about_to_be_news(&self) -> bool {
        self.due_at.is_some() || (self.resolved_at.is_none() && self.told.is_none_or(|told| told.is_over))
    }

    pub fn row(&self) -> AlertRow {
        AlertRow {
            id: self.id.to_string(),
            event: self.event,
            subject: self.subject.clone(),
            count: self.times,
            run: self.run,
            detail: self.detail.clone().into(),
            first_at: timestamp(self.first_at),
            last_at: timestamp(self.last_at),
            resolved_at: self.resolved_at.map(timestamp),
            closed_because: self.closure,
            silenced: false,
            drill: self.is_drill,
            timezone: Default::default(),
        }
    }
}

/// All the news of a namespace goes out together.
pub fn is_time_to_notify<'a>(mut news: impl Iterator<Item = &'a Incident> + Clone, now: WallTime) -> bool {
    news.clone().all(|incident| now - incident.changed_at >= QUIET)
        || news.any(|incident| incident.due_at.is_some_and(|due| now - due >= LONGEST_GATHERING))
}

#[cfg(test)]
mod tests {
    use daphnis_model::time::{HOUR, MINUTE, Span};

    use super::*;

    /// Returns the seconds at which news is sent about a job that runs each second and fails when `fails` says so.
    fn told(event: AlertEvent, seconds: i64, fails: impl Fn(i64) -> bool) -> Vec<(i64, News)> {
        let timing = Timing { repeat: Span(15 * MINUTE), grace: Span(30 * SECOND) };
        let (mut incident, mut told) = (None::<Incident>, Vec::new());
        for second in 0..seconds {
            let now = WallTime(second * SECOND);
            let signal = Signal::new(String::new(), event, &Name::default_namespace(), String::new().into(), now);
            let signal = Signal { run: Some(RunId::fire(now)).filter(|_| event != AlertEvent::Unplaced), ..signal };
            match (&mut incident, fails(second)) {
                (None, true) => incident = Some(Incident::open(Uid(0), &signal, now)),
                (Some(open), true) if event != AlertEvent::Unplaced || open.resolved_at.is_some() => {
                    open.add(&signal, now)
                }
                (Some(open), false) if !open.is_remark() => open.resolve(now),
                _ => {}
            }
            let Some(open) = &mut incident else { continue };
            if let Some(news) = open.news(now, &timing).filter(|_| is_time_to_notify([&*open].into_iter(), now)) {
                open.mark_notified(news, now);
                told.push((second, news));
            }
            incident.take_if(|incident| !incident.is_live(now, &timing) || incident.was_transient());
        }
        told
    }

    #[test]
    fn lasting_trouble_is_repeated_now_and_then_until_it_is_over() {
        let told = told(AlertEvent::Failed, HOUR / SECOND, |second| second < 1000);
        assert_eq!(told, [(2, News::Firing), (902, News::Firing), (1002, News::Resolved)]);
    }

    #[test]
    fn a_job_that_flaps_is_not_called_well_until_it_has_stayed_so() {
        let told = told(AlertEvent::Failed, HOUR / SECOND, |second| second < 600 && second % 20 < 10);
        assert_eq!(told, [(2, News::Firing), (12, News::Resolved), (22, News::Firing), (1490, News::Resolved)]);
        assert_eq!(self::told(AlertEvent::Failed, 600, |second| second % 2 == 0), [(15, News::Firing)]);
    }

    #[test]
    fn brief_trouble_is_one_message_and_a_restart_is_none() {
        assert_eq!(told(AlertEvent::Missed, 2000, |second| second == 0), [(3, News::Passed)]);
        assert_eq!(told(AlertEvent::Unplaced, 2000, |second| second < 20), []);
        assert_eq!(told(AlertEvent::Unplaced, 2000, |second| second < 40), [(30, News::Firing), (42, News::Resolved)]);
    }

    #[test]
    fn a_run_counts_once_however_many_of_its_shards_fail() {
        let signal = |second| Signal {
            run: Some(RunId::fire(WallTime(second * SECOND))),
            ..Signal::new(
                String::new(),
                AlertEvent::Failed,
                &Name::default_namespace(),
                String::new().into(),
                WallTime(0),
            )
        };
        let mut incident = Incident::open(Uid(0), &signal(1), WallTime(0));
        [1, 2, 1, 2].into_iter().for_each(|second| incident.add(&signal(second), WallTime(0)));
        assert_eq!((incident.runs, incident.times), (2, 5));
    }

    #[test]
    fn each_minutes_output_is_sent_with_no_word_of_recovery() {
        let told = told(AlertEvent::Output, 180, |second| second % 60 == 0);
        assert_eq!(told, [(2, News::Firing), (62, News::Firing), (122, News::Firing)]);
    }
}
