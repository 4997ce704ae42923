//! A notice is one message to one channel. A plain webhook gets it as JSON, and other channels get only its text.

use daphnis_engine::alerts::{Incident, News};
use daphnis_model::{
    alert::{AlertEvent, Channel},
    api::AlertRow,
    health::Unrepaired,
    name::{Name, Uid, escape},
    run::RunId,
};
use serde::{Deserialize, Serialize};

use crate::alerts::wording::Wording;

/// A notice lists at most this many alerts, and only counts the rest.
const LISTED: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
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

#[derive(Clone, Serialize, Deserialize)]
pub struct Item {
    pub status: News,
    #[serde(flatten)]
    pub alert: AlertRow,
    /// For the event `output`, this is the start of what the attempt wrote.
    pub output: Option<String>,
    /// These are the last lines of the attempt's log, if the channel has `log_lines`.
    #[serde(default)]
    pub log: Option<String>,
    /// The alert is over, but this many runs of its job are still unrepaired.
    #[serde(default)]
    pub unrepaired: u64,
    /// These are the newest few of them.
    #[serde(default)]
    pub unrepaired_runs: Vec<RunId>,
}

/// A report has all that any channel may be told about one incident.
#[derive(Clone)]
pub struct Report<'a> {
    pub incident: &'a Incident,
    pub news: News,
    /// This is the start of the log for the event `output`, and its end for any other event.
    pub log: Option<String>,
    pub unrepaired: Unrepaired,
}

impl Report<'_> {
    /// Returns the part of the log that the channel gets.
    pub fn log_for(&self, channel: &Channel) -> Option<String> {
        let log = self.log.as_deref()?;
        if self.incident.event == AlertEvent::Output {
            return Some(log.into());
        }
        let lines: Vec<&str> = log.lines().collect();
        let kept = &lines[lines.len().saturating_sub(channel.log_lines? as usize)..];
        (!kept.is_empty()).then(|| kept.join("\n"))
    }
}

impl Notice {
    pub fn new(namespace: &Name, public_url: Option<&str>, channel: &Channel, mut reports: Vec<&Report<'_>>) -> Self {
        reports.sort_by_key(|report| (report.news == News::Resolved, report.incident.event, &report.incident.subject));
        let (wording, more) = (Wording::of(channel), reports.len().saturating_sub(LISTED));
        let title = wording.title(namespace, &reports);
        reports.truncate(LISTED);
        let lines = reports.iter().map(|report| wording.line(report, report.log_for(channel).as_deref()));
        let lines: Vec<String> = lines.chain((more > 0).then(|| wording.more(more))).collect();
        let item = |report: &Report<'_>| {
            let (log, is_output) = (report.log_for(channel), report.incident.event == AlertEvent::Output);
            let (output, log) = if is_output { (log, None) } else { (None, log) };
            let Unrepaired { count: unrepaired, newest: unrepaired_runs } = report.unrepaired.clone();
            Item { status: report.news, alert: report.incident.row(), output, log, unrepaired, unrepaired_runs }
        };
        Self {
            id: daphnis_store::new_uid(),
            namespace: namespace.clone(),
            title,
            text: lines.join("\n"),
            url: public_url.map(|url| format!("{}/ns/{}/alerts", url.trim_end_matches('/'), escape(namespace))),
            alerts: reports.into_iter().map(item).collect(),
            more,
        }
    }

    pub fn test(namespace: &Name, name: &Name, channel: &Channel) -> Self {
        let (title, text) = Wording::of(channel).test(namespace, name);
        Self { title, text, ..Self::new(namespace, None, channel, Vec::new()) }
    }
}
