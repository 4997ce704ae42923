//! A notice is one message to one channel. A plain webhook gets it as JSON, and other channels get only its text.

use daphnis_engine::alerts::{Incident, News};
use daphnis_model::{
    alert::AlertEvent,
    api::AlertRow,
    count,
    name::{Name, Uid, escape},
};
use serde::{Deserialize, Serialize};

/// A notice lists at most this many alerts, and only counts the rest.
const LISTED: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct Notice {
    /// The id stays the same if the notice is sent twice.
    pub id: Uid,
    pub namespace: Name,
    pub title: String,
    pub text: String,
    pub url: Option<String>,
    pub alerts: Vec<Item>,
    /// This is the number of further alerts that are not listed in `alerts`.
    pub more: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Item {
    pub status: News,
    #[serde(flatten)]
    pub alert: AlertRow,
    /// For the event `output`, this is the start of what the attempt wrote.
    pub output: Option<String>,
}

impl Notice {
    /// Builds a notice. An item of `news` includes the attempt's output if its incident is about output.
    pub fn new(namespace: &Name, public_url: Option<&str>, mut news: Vec<(&Incident, News, Option<String>)>) -> Self {
        news.sort_by_key(|(incident, news, _)| (*news == News::Resolved, incident.event, &incident.subject));
        let resolved = news.iter().filter(|(_, news, _)| *news == News::Resolved).count() as u64;
        let headline = match (&news[..], news.len() as u64 - resolved, resolved) {
            ([(incident, news, _)], ..) => headline(incident, *news),
            (_, firing, 0) => count(firing, "alert"),
            (_, 0, resolved) => format!("{} over", count(resolved, "alert")),
            (_, firing, resolved) => format!("{}, and {resolved} over", count(firing, "alert")),
        };
        let more = news.len().saturating_sub(LISTED);
        news.truncate(LISTED);
        let lines = news.iter().map(|(incident, news, output)| line(incident, *news, output.as_deref()));
        let lines: Vec<String> = lines.chain((more > 0).then(|| format!("And {more} more."))).collect();
        Self {
            id: daphnis_store::new_uid(),
            namespace: namespace.clone(),
            title: format!("Daphnis, {namespace}: {headline}"),
            text: lines.join("\n"),
            url: public_url.map(|url| format!("{}/ns/{}/alerts", url.trim_end_matches('/'), escape(namespace))),
            alerts: news
                .into_iter()
                .map(|(incident, status, output)| Item { status, alert: incident.row(), output })
                .collect(),
            more,
        }
    }

    pub fn test(namespace: &Name, channel: &Name) -> Self {
        Self {
            title: format!("Daphnis, {namespace}: a test"),
            text: format!("The channel {channel} works."),
            ..Self::new(namespace, None, Vec::new())
        }
    }
}

fn headline(incident: &Incident, news: News) -> String {
    let (trouble, recovery) = match incident.event {
        AlertEvent::Failed => ("failed", "has succeeded again"),
        AlertEvent::TimedOut => ("timed out", "has succeeded again"),
        AlertEvent::Lost => ("was lost with its executor", "has succeeded again"),
        AlertEvent::Missed => ("missed a run", "has succeeded again"),
        AlertEvent::Skipped => ("skipped a run", "has succeeded again"),
        AlertEvent::Output => ("wrote output", ""),
        AlertEvent::Slow => ("is slow", "is no longer running slow"),
        AlertEvent::Overdue => ("is overdue", "is no longer overdue"),
        AlertEvent::Unplaced => ("has no eligible executor", "has an executor again"),
        AlertEvent::Unkillable => ("cannot be killed", "has ended at last"),
        AlertEvent::Raised => ("raised an alarm", ""),
        AlertEvent::ExecutorLost => ("was lost", "is back"),
        AlertEvent::HistoryGap => ("has a gap in its history", "has handed in what it held"),
        AlertEvent::CannotStart => ("cannot start on some executors", "is tried on every executor again"),
        AlertEvent::ExecutorUnhealthy => ("is unhealthy", "is healthy again"),
        AlertEvent::CrashLoop => ("keeps crashing", "stays up again"),
    };
    let subject = format!("{}{}", if incident.event.is_about_executor() { "executor " } else { "" }, incident.subject);
    match news {
        News::Firing => format!("{subject} {trouble}"),
        News::Passed => format!("{subject} {trouble}, and {recovery}"),
        News::Resolved => format!("{subject} {recovery}"),
    }
}

fn line(incident: &Incident, news: News, output: Option<&str>) -> String {
    let headline = headline(incident, news);
    if news == News::Resolved && incident.event != AlertEvent::HistoryGap && !incident.has_unreported_runs() {
        return format!("[resolved] {headline}.");
    }
    let times =
        if incident.times > 1 { format!(" ({} times, the latest below)", incident.times) } else { String::new() };
    let run = incident.run.map(|run| format!("run {run}, ")).unwrap_or_default();
    let output = output.map(|output| format!("\n{}", output.trim_end())).unwrap_or_default();
    match news {
        News::Resolved => {
            format!("[resolved] {headline}. Until then: {}{times}.\n  {run}{}", incident.event, incident.detail)
        }
        _ => format!("[{}] {headline}{times}.\n  {run}{}{output}", incident.event, incident.detail),
    }
}
