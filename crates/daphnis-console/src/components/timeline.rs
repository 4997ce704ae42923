//! Draws the attempts of a run as bars, with the waits between them.

use daphnis_model::{
    api::AttemptRow,
    name::Name,
    run::{RunKind, State},
    time::{DAY, HOUR, MINUTE, Millis, SECOND, WallTime},
};
use daphnis_service::StoredRun;
use maud::{Markup, html};

use crate::{components::charts::percent, translations::preferences::Preferences};

/// A bar is at least this wide, so that the user can see and open an attempt that took no time.
const NARROWEST: f64 = 0.006;
/// A long idle stretch is drawn as a third of the time in which something ran. One up to this length is drawn to scale.
const SHORT_IDLE: Millis = 10 * SECOND;

pub struct Timeline<'a> {
    prefs: &'a Preferences,
    due: WallTime,
    end: WallTime,
    /// These long idle stretches, such as the hours before a rerun, are drawn shorter than they were.
    folds: Vec<(WallTime, WallTime)>,
    fold_length: Millis,
    session_timeout: Millis,
}

/// Returns the label of an attempt, like "download, attempt 2".
pub fn attempt_name(prefs: &Preferences, attempt: &AttemptRow) -> String {
    let number = attempt.attempt;
    let name = match attempt.hook_only {
        true => say!(prefs, "Hook after attempt {number}", "第 {number} 次尝试后的钩子"),
        false => say!(prefs, "Attempt {number}", "第 {number} 次尝试"),
    };
    attempt.stage.as_ref().map_or(name.clone(), |stage| format!("{stage} · {name}"))
}

impl<'a> Timeline<'a> {
    pub fn new(prefs: &'a Preferences, run: &StoredRun) -> Self {
        let now = run.summary.ended_at.map_or_else(daphnis_clock::wall, WallTime::from);
        let span = |row: &AttemptRow| (WallTime::from(row.started_at), row.ended_at.map_or(now, WallTime::from));
        let mut spans: Vec<(WallTime, WallTime)> = run.attempts.iter().map(span).collect();
        spans.sort_unstable();
        let first = spans.first().map_or(now, |(start, _)| *start);
        let due = match run.summary.kind {
            RunKind::Scheduled => first.min(run.summary.run.at),
            // History does not tell a run as of a past time from one that has waited, and so long a wait is rare.
            RunKind::Manual if first - run.summary.run.at > HOUR => first,
            // The id of a manual run records only the second in which the run was accepted.
            RunKind::Manual => first.min(run.summary.run.at + SECOND),
            // These runs take their time from the past, but they have not been waiting since that time.
            RunKind::Backfill | RunKind::Upstream => first,
        };
        let (mut reached, mut idle) = (due, Vec::new());
        for (start, end) in spans.into_iter().chain([(now, now)]) {
            idle.extend((start > reached).then_some((reached, start)));
            reached = reached.max(end);
        }
        let busy = reached - due - idle.iter().map(|(from, to)| *to - *from).sum::<Millis>();
        let fold_length = (busy / 3).max(1);
        idle.retain(|(from, to)| *to - *from > SHORT_IDLE.max(2 * fold_length));
        Self { prefs, due, end: reached.max(due + 1), folds: idle, fold_length, session_timeout: run.session_timeout }
    }

    /// Returns the position of `at` on the timeline, from 0 at the left to 1 at the right.
    fn place(&self, at: WallTime) -> f64 {
        let drawn = |at: WallTime| {
            let hidden = self.folds.iter().map(|&(from, to)| {
                (at.clamp(from, to) - from) as f64 * (1.0 - self.fold_length as f64 / (to - from) as f64)
            });
            (at - self.due) as f64 - hidden.sum::<f64>()
        };
        drawn(at.clamp(self.due, self.end)) / drawn(self.end)
    }

    pub fn legend(&self) -> Markup {
        let prefs = self.prefs;
        html! {
            span {
                svg.lane aria-hidden="true" { line.wait x2="100%" y1="50%" y2="50%" {} }
                (prefs.t("Waiting", "等待"))
            }
            @if self.session_timeout > 0 {
                span {
                    svg.lane aria-hidden="true" { a.s-lost { rect width="100%" height="100%" {} rect.undetected width="100%" height="100%" {} } }
                    (prefs.t("Until the loss was noticed", "发现失联所用的时间"))
                }
            }
            @if !self.folds.is_empty() {
                span {
                    svg.lane aria-hidden="true" { rect.fold width="100%" height="100%" {} }
                    (prefs.t("Idle, and not to scale", "空闲，未按比例绘制"))
                }
            }
        }
    }

    pub fn axis(&self) -> Markup {
        let time_at = |place: f64| {
            let (mut low, mut high) = (self.due, self.end);
            while high - low > 1 {
                let middle = low + (high - low) / 2;
                *if self.place(middle) < place { &mut low } else { &mut high } = middle;
            }
            high
        };
        let format = match self.end - self.due {
            length if length > DAY => "%m-%d %H:%M",
            length if length < SECOND => "%H:%M:%S%.3f",
            length if length < MINUTE / 10 => "%H:%M:%S%.1f",
            _ => "%H:%M:%S",
        };
        html! {
            svg.axis aria-hidden="true" {
                @for (place, anchor) in [(0.0, "start"), (1.0 / 3.0, "middle"), (2.0 / 3.0, "middle"), (1.0, "end")] {
                    text x=(percent(place)) y="12" text-anchor=(anchor) {
                        (self.prefs.format(time_at(place), format))
                        @if anchor == "start" { " " (self.prefs.offset(self.due)) }
                    }
                }
            }
        }
    }

    /// Draws one lane of attempts. If `executor` is given, the attempts on other executors are left out.
    pub fn lane(&self, attempts: &[&AttemptRow], executor: Option<&Name>, state: State, log: &str) -> Markup {
        let ends = attempts.iter().map(|attempt| attempt.ended_at.map_or(self.end, WallTime::from));
        let has_moved = attempts.windows(2).any(|pair| pair[0].executor != pair[1].executor);
        let readies: Vec<WallTime> = [self.due].into_iter().chain(ends).collect();
        html! {
            svg.lane {
                @for (from, to) in &self.folds {
                    @let (left, length) = (self.place(*from), self.prefs.length(*to - *from));
                    rect.fold x=(percent(left)) width=(percent(self.place(*to) - left)) height="100%" {
                        title { (say!(self.prefs, "Idle for {length}; not to scale", "空闲 {length}，未按比例绘制")) }
                    }
                }
                @for (attempt, spell) in attempts.iter().zip(readies.windows(2)) {
                    @if executor.is_none_or(|executor| *executor == attempt.executor) {
                        (self.wait(spell[0], WallTime::from(attempt.started_at)))
                        (self.bar(attempt, spell[1], has_moved, log))
                    }
                }
                @if state == State::Queued { (self.wait(readies[attempts.len()], self.end)) }
            }
        }
    }

    fn wait(&self, from: WallTime, to: WallTime) -> Markup {
        let length = self.prefs.length(to - from);
        html! {
            line.wait x1=(percent(self.place(from))) x2=(percent(self.place(to))) y1="50%" y2="50%" {
                title { (say!(self.prefs, "Waited {length}", "等待 {length}")) }
            }
        }
    }

    fn bar(&self, attempt: &AttemptRow, end: WallTime, has_moved: bool, log: &str) -> Markup {
        let (prefs, start) = (self.prefs, WallTime::from(attempt.started_at));
        let left = self.place(start).min(1.0 - NARROWEST);
        let width = (self.place(end) - left).max(NARROWEST);
        let (name, length) = (attempt_name(prefs, attempt), prefs.length(end - start));
        let number = (attempt.attempt > 1).then(|| format!("#{}", attempt.attempt));
        let hook = attempt.hook_only.then(|| prefs.t("hook", "钩子").to_owned());
        let host = has_moved.then(|| attempt.executor.to_string());
        let words = [attempt.stage.as_ref().map(Name::to_string), hook.or(number), host, Some(length.clone())];
        // Nobody reported the end of such an attempt. It counts as ended only when its executor's session expired.
        let undetected = if attempt.state == State::Lost && attempt.log_bytes.is_none() {
            self.session_timeout.min(end - start)
        } else {
            0
        };
        let detection = prefs.length(undetected);
        html! {
            a class={ "s-" (attempt.state) } href={ (log) "#attempt-" (attempt.fence) } tabindex="-1" {
                title {
                    (name) " · " (attempt.executor) "\n" (prefs.state(attempt.state)) " · " (length)
                    @if let Some(message) = &attempt.message { "\n" (prefs.phrase(message)) }
                    @if undetected > 0 { "\n" (say!(prefs, "Noticing the loss took up to {detection} of this", "其中最多 {detection}用于发现执行器失联")) }
                }
                svg x=(percent(left)) width=(percent(width)) {
                    rect width="100%" height="100%" rx="4" {}
                    @if undetected > 0 {
                        rect.undetected x=(percent(1.0 - undetected as f64 / (end - start) as f64)) width="100%" height="100%" {}
                    }
                    use.icon href={ "#i-" (attempt.state) } x="5" y="5" width="14" height="14" {}
                    foreignObject x="23" width="100%" height="100%" {
                        p { @for word in words.into_iter().flatten() { span { (word) } } }
                    }
                }
            }
        }
    }
}
