//! Decides which channels are told of the news of one pass, and queues the messages.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_engine::alerts::{Incident, News, is_time_to_notify};
use daphnis_model::{
    alert::{AlertEvent, Channel},
    health::Unrepaired,
    log_reader::LogReader,
    name::Name,
};

use super::alert_evaluator::{Incidents, Pass};
use crate::{
    Jobs, Result,
    alerts::notice::{Notice, Report},
    namespace::service::NamespaceService,
};

/// A message has at most this much of one log.
const LOG_BYTES: usize = 16 << 10;
/// Logs are read for this many alerts in a pass. Further output waits for the next pass, and other alerts go without.
const LOGS_PER_PASS: usize = 50;

impl Pass<'_> {
    /// Returns whether a message has been queued. `before` has the incidents as this pass found them.
    pub(super) async fn queue_messages(&mut self, before: &Incidents) -> Result<bool> {
        let (namespace, now, jobs) = (self.namespace, self.now, &*self.jobs);
        let (url, timing) =
            (namespace.shared.notifier.options.public_url.as_deref(), namespace.shared.notifier.timing());
        let (mut due, mut closed) = (Vec::new(), Vec::new());
        for (key, incident) in &mut self.incidents {
            match incident.news(now, &timing) {
                Some(news) => due.push((incident, news)),
                None if before.get(key).is_some_and(Incident::is_believed)
                    && !incident.is_believed()
                    && !incident.is_remark() =>
                {
                    closed.push(&*incident);
                }
                None => {}
            }
        }
        if due.is_empty() && closed.is_empty() {
            return Ok(false);
        }
        let (silences, mut outputs) = (namespace.database.silences(namespace.name()).await?, 0);
        due.retain_mut(|(incident, news)| {
            let job = jobs.get(&incident.subject).filter(|_| incident.event.is_about_job());
            let is_covered =
                silences.iter().any(|silence| silence.covers(&incident.subject, job.map(|job| &job.spec.labels)));
            // Whoever was told of the trouble is told of its end, even during a silence.
            if is_covered && *news != News::Resolved {
                incident.silence(now);
                return false;
            }
            outputs += usize::from(incident.event == AlertEvent::Output);
            incident.event != AlertEvent::Output || outputs <= LOGS_PER_PASS
        });
        if !is_time_to_notify(due.iter().map(|(incident, _)| &**incident), now) {
            due.clear();
        }
        if due.is_empty() && closed.is_empty() {
            return Ok(false);
        }
        let channels = namespace.database.channels(namespace.name()).await?;
        let (mut audience, mut reports, mut logs) =
            (Audience { channels: &channels, jobs, by_event: BTreeMap::new() }, Vec::new(), 0);
        for (incident, news) in &due {
            let to = audience.of(incident);
            let has_asked = |name: &&Name| channels.get(*name).is_some_and(|channel| channel.log_lines > Some(0));
            let wants_log = *news != News::Resolved && logs < LOGS_PER_PASS && to.iter().any(has_asked);
            logs += usize::from(wants_log);
            reports.push((report(namespace, jobs, incident, *news, wants_log).await?, to));
        }
        for (name, channel) in &channels {
            let own: Vec<&Report<'_>> =
                reports.iter().filter(|(_, to)| to.contains(name)).map(|(report, _)| report).collect();
            let mut send = |part: &str, reports: Vec<&Report<'_>>| {
                let notice = Notice::new(namespace.name(), url, channel, reports);
                self.changes.send(name, part, notice.id, &notice);
            };
            if channel.is_pagerduty() {
                // PagerDuty keeps an incident open until it hears of its end, also if that is no recovery. A deleted
                // job no longer says which channels it had, and PagerDuty ignores an end that it has no start for.
                let end =
                    |incident| Report { incident, news: News::Resolved, log: None, unrepaired: Unrepaired::default() };
                let ends: Vec<_> = closed.iter().copied().map(end).collect();
                // Trouble that is already over is no reason to wake anybody.
                let events = own.into_iter().filter(|report| report.news != News::Passed).chain(&ends);
                events.for_each(|report| send(&report.incident.id.to_string(), vec![report]));
            } else if !own.is_empty() {
                send("", own);
            }
        }
        drop(reports);
        due.into_iter().for_each(|(incident, news)| incident.mark_notified(news, now));
        Ok(true)
    }
}

struct Audience<'a> {
    channels: &'a BTreeMap<Name, Channel>,
    jobs: &'a Jobs,
    /// These channels get an event whatever its subject is.
    by_event: BTreeMap<AlertEvent, BTreeSet<&'a Name>>,
}

impl<'a> Audience<'a> {
    fn of(&mut self, Incident { event, subject, .. }: &Incident) -> BTreeSet<&'a Name> {
        let (channels, jobs) = (self.channels, self.jobs);
        // Any job of the namespace may have asked for the alerts about an executor.
        let always = self.by_event.entry(*event).or_insert_with(|| {
            let whole = channels
                .iter()
                .filter(|(_, channel)| event.is_for_everybody() || channel.events.contains(event))
                .map(|(name, _)| name);
            let asking = jobs.values().filter(|job| event.is_about_executor() && job.spec.alerts.covers(*event));
            whole.chain(asking.flat_map(|job| &job.spec.alerts.notify)).collect()
        });
        let job = jobs.get(subject).filter(|job| event.is_about_job() && job.spec.alerts.covers(*event));
        job.into_iter().flat_map(|job| &job.spec.alerts.notify).chain(always.iter().copied()).collect()
    }
}

async fn report<'a>(
    namespace: &NamespaceService,
    jobs: &Jobs,
    incident: &'a Incident,
    news: News,
    wants_log: bool,
) -> Result<Report<'a>> {
    let (database, name) = (&namespace.database, namespace.name());
    let log = match incident.log {
        Some(id) if incident.event == AlertEvent::Output => {
            let bytes = database.log(name, id, 0).await?.bytes.0;
            Some(bytes[..bytes.len().min(LOG_BYTES)].to_vec())
        }
        Some(id) if wants_log => {
            let mut log = LogReader::at(database.log_tail_offset(name, id, LOG_BYTES as u64).await?);
            while log.add(database.log(name, id, log.offset).await?) {}
            Some(log.text.split_off(log.text.len().saturating_sub(LOG_BYTES)))
        }
        _ => None,
    };
    let unrepaired = match jobs.get(&incident.subject).filter(|_| news != News::Firing && incident.event.is_failure()) {
        Some(job) => database.unrepaired(name, job.control.uid).await?,
        None => Unrepaired::default(),
    };
    Ok(Report { incident, news, log: log.map(|bytes| String::from_utf8_lossy(&bytes).into()), unrepaired })
}
