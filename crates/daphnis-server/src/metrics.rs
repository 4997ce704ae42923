//! Prometheus metrics. No label names a job or an executor, so their number is bounded.

use daphnis_model::{
    alert::AlertEvent,
    journal::{LATENESS_BUCKETS, Transition},
    layout::escape,
    name::Name,
    run::State,
};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use crate::{error::Result, service::App, space::NamespaceService};

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    outcomes: Family<Labels, Counter>,
    lateness: Family<Labels, Histogram>,
    failovers: Family<Labels, Counter>,
    notifications: Family<Labels, Counter>,
    requests: Family<Labels, Counter>,
}

/// The counters of one namespace.
pub struct Meters {
    outcomes: Vec<(State, Counter)>,
    lateness: Histogram,
    failovers: Counter,
}

/// Read afresh for each scrape.
#[derive(Default)]
struct Gauges {
    running: Family<Labels, Gauge>,
    queued: Family<Labels, Gauge>,
    journal: Family<Labels, Gauge>,
    executors: Family<Labels, Gauge>,
    jobs: Family<Labels, Gauge>,
    alerts: Family<Labels, Gauge>,
    pending: Gauge,
    history: Gauge,
    ready: Gauge,
}

fn labels(namespace: &Name, other: Option<(&'static str, &str)>) -> Labels {
    [("ns", escape(namespace))].into_iter().chain(other.map(|(key, value)| (key, value.into()))).collect()
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            outcomes: Family::default(),
            lateness: Family::new_with_constructor(|| Histogram::new(LATENESS_BUCKETS)),
            failovers: Family::default(),
            notifications: Family::default(),
            requests: Family::default(),
        };
        // A counter that first appears at 1 shows no increase.
        for result in ["sent", "failed", "dropped"] {
            drop(metrics.notifications.get_or_create(&vec![("result", result.into())]));
        }
        metrics
    }
}

impl Metrics {
    pub fn meters(&self, namespace: &Name) -> Meters {
        let outcome =
            |state: State| self.outcomes.get_or_create_owned(&labels(namespace, Some(("state", state.as_str()))));
        Meters {
            outcomes: State::ALL
                .iter()
                .filter(|state| state.is_final())
                .map(|state| (*state, outcome(*state)))
                .collect(),
            lateness: self.lateness.get_or_create_owned(&labels(namespace, None)),
            failovers: self.failovers.get_or_create_owned(&labels(namespace, None)),
        }
    }

    pub fn count_notification(&self, result: &str) {
        self.notifications.get_or_create(&vec![("result", result.into())]).inc();
    }

    pub fn count_request(&self, status: u16) {
        self.requests.get_or_create(&vec![("code", status.to_string())]).inc();
    }
}

impl Meters {
    pub fn add(&self, transition: &Transition) {
        if let Some((_, counter)) = self.outcomes.iter().find(|(state, _)| *state == transition.state) {
            counter.inc_by(transition.outcomes());
        }
        transition.lateness().inspect(|late| self.lateness.observe(*late as f64 / 1000.0));
        self.failovers.inc_by(transition.is_failover().into());
    }
}

impl Gauges {
    async fn read_store(&self, space: &NamespaceService) -> Result<()> {
        let all = labels(space.name(), None);
        let (bytes, fleet, jobs) =
            (space.store().journal_bytes().await?, space.recent_fleet().await?, space.recent_jobs().await?);
        self.journal.get_or_create(&all).set(bytes as i64);
        self.executors.get_or_create(&all).set(fleet.members.len() as i64);
        for (state, enabled) in [("enabled", true), ("disabled", false)] {
            let count = jobs.values().filter(|job| job.control.current.enabled == enabled).count();
            self.jobs.get_or_create(&labels(space.name(), Some(("state", state)))).set(count as i64);
        }
        Ok(())
    }

    async fn read_history(&self, app: &App, namespace: &Name) -> Result<()> {
        let (history, all) = (&app.common.history, labels(namespace, None));
        let (running, queued) =
            (history.running_by_executor(namespace).await?, history.queued_shards(namespace).await?);
        let open = history.open_alerts(namespace).await?;
        self.running.get_or_create(&all).set(running.values().sum::<u32>().into());
        self.queued.get_or_create(&all).set(queued as i64);
        for event in AlertEvent::ALL {
            let count = open.get(event).copied().unwrap_or(0);
            self.alerts.get_or_create(&labels(namespace, Some(("event", event.as_str())))).set(count as i64);
        }
        Ok(())
    }
}

/// What cannot be read just now is left out, as the rest matters most then.
pub async fn scrape(app: &App) -> Result<String> {
    const PATIENCE: std::time::Duration = std::time::Duration::from_secs(3);
    let (gauges, history) = (Gauges::default(), &app.common.history);
    let spaces = app.cluster.spaces().await.unwrap_or_default();
    let from_store = async {
        gauges.ready.set(app.cluster.check().await.is_ok().into());
        futures_util::future::join_all(spaces.iter().map(|space| gauges.read_store(space))).await
    };
    let from_history = async {
        gauges.pending.set(history.pending_deliveries().await? as i64);
        gauges.history.set(history.bytes().await? as i64);
        for space in &spaces {
            gauges.read_history(app, space.name()).await?;
        }
        Result::Ok(())
    };
    _ = tokio::time::timeout(PATIENCE, async { tokio::join!(from_store, from_history) }).await;

    let (metrics, mut registry) = (&app.common.metrics, Registry::with_prefix("daphnis"));
    registry.register("outcomes", "Shards of runs that have ended", metrics.outcomes.clone());
    registry.register("start_lateness_seconds", "From when a fire was due to its claim", metrics.lateness.clone());
    registry.register("failovers", "Lost attempts that were made again", metrics.failovers.clone());
    registry.register("notifications", "Tries at sending a message to a channel", metrics.notifications.clone());
    registry.register("http_requests", "Requests answered", metrics.requests.clone());
    registry.register("running_attempts", "Attempts that are running or stopping", gauges.running);
    registry.register("queued_shards", "Shards of runs that wait to start", gauges.queued);
    registry.register("journal_backlog_bytes", "What waits in ZooKeeper to be moved into history", gauges.journal);
    registry.register("executors", "Executors that are connected", gauges.executors);
    registry.register("jobs", "Jobs", gauges.jobs);
    registry.register("open_alerts", "Alerts that are not over", gauges.alerts);
    registry.register("pending_notifications", "Messages that no channel has accepted yet", gauges.pending);
    registry.register("history_bytes", "The size of the database", gauges.history);
    registry.register("ready", "1 while /readyz succeeds", gauges.ready);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(anyhow::Error::from)?;
    Ok(text)
}
