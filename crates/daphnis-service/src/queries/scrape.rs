//! Answers a scrape of the metrics.

use daphnis_model::{
    access::Role,
    alert::AlertEvent,
    layout::NodeKey,
    name::{Name, escape},
    txn::Found,
};
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    auth::principal::Principal,
    boxed,
    error::Result,
    metrics::{Labels, labels},
    namespace::service::NamespaceService,
    service::Service,
};

/// These gauges are read again for each scrape.
#[derive(Default)]
struct Gauges {
    running: Family<Labels, Gauge>,
    queued: Family<Labels, Gauge>,
    journal: Family<Labels, Gauge>,
    executors: Family<Labels, Gauge>,
    jobs: Family<Labels, Gauge>,
    seats: Family<Labels, Gauge>,
    seats_taken: Family<Labels, Gauge>,
    seat_waiters: Family<Labels, Gauge>,
    keys: Family<Labels, Gauge>,
    alerts: Family<Labels, Gauge>,
    pending: Gauge,
    database: Gauge,
    ready: Gauge,
}

impl Gauges {
    async fn read_store(&self, namespace: &NamespaceService) -> Result<()> {
        let all = labels(namespace.name(), None);
        let (bytes, fleet, jobs) =
            (namespace.store.journal_bytes().await?, namespace.recent_fleet().await?, namespace.recent_jobs().await?);
        self.journal.get_or_create(&all).set(bytes as i64);
        self.executors.get_or_create(&all).set(fleet.members.len() as i64);
        for (state, enabled) in [("enabled", true), ("disabled", false)] {
            let count = jobs.values().filter(|job| job.control.current.enabled == enabled).count();
            self.jobs.get_or_create(&labels(namespace.name(), Some(("state", state)))).set(count as i64);
        }
        for row in namespace.pool_rows().await? {
            let pool = labels(namespace.name(), Some(("pool", &escape(&row.name))));
            self.seats.get_or_create(&pool).set(row.seats.into());
            self.seats_taken.get_or_create(&pool).set(row.holders.len() as i64);
            self.seat_waiters.get_or_create(&pool).set(row.waiting.into());
        }
        let folders = jobs.values().filter(|job| job.control.has_keys).map(|job| NodeKey::Keys(job.control.uid));
        let nodes =
            namespace.store.read(&folders.collect::<Vec<_>>()).await?.into_iter().flat_map(Found::into_children);
        self.keys.get_or_create(&all).set(nodes.filter_map(|node| node.marked_record()).count() as i64);
        Ok(())
    }

    async fn read_history(&self, service: &Service, namespace: &Name) -> Result<()> {
        let (database, all) = (&service.shared.database, labels(namespace, None));
        let (running, queued) =
            (database.running_by_executor(namespace).await?, database.queued_shards(namespace).await?);
        let open = database.open_alerts(namespace).await?;
        self.running.get_or_create(&all).set(running.values().sum::<u32>().into());
        self.queued.get_or_create(&all).set(queued as i64);
        for event in AlertEvent::ALL {
            let count = open.get(event).copied().unwrap_or(0);
            self.alerts.get_or_create(&labels(namespace, Some(("event", event.as_str())))).set(count as i64);
        }
        Ok(())
    }
}

impl Service {
    /// Returns the metrics. A value that cannot be read now is left out, because the other values matter most at such a
    /// time.
    #[boxed]
    pub async fn scrape(&self, principal: &Principal) -> Result<String> {
        principal.require(Role::Viewer, None)?;
        const PATIENCE: std::time::Duration = std::time::Duration::from_secs(3);
        let (gauges, database) = (Gauges::default(), &self.shared.database);
        let namespaces = self.cluster.namespaces().await.unwrap_or_default();
        let from_store = async {
            gauges.ready.set(self.cluster.check().await.is_ok().into());
            futures_util::future::join_all(namespaces.iter().map(|namespace| gauges.read_store(namespace))).await
        };
        let from_history = async {
            gauges.pending.set(database.pending_deliveries().await? as i64);
            gauges.database.set(database.bytes().await? as i64);
            for namespace in &namespaces {
                gauges.read_history(self, namespace.name()).await?;
            }
            Result::Ok(())
        };
        _ = tokio::time::timeout(PATIENCE, async { tokio::join!(from_store, from_history) }).await;

        let (metrics, mut registry) = (&self.shared.metrics, Registry::with_prefix("daphnis"));
        registry.register("outcomes", "Shards of runs that have ended", metrics.outcomes.clone());
        registry.register("start_lateness_seconds", "From when a fire was due to its claim", metrics.lateness.clone());
        registry.register("failovers", "Lost attempts that were made again", metrics.failovers.clone());
        registry.register(
            "service_restarts",
            "Attempts of services that ended by themselves",
            metrics.restarts.clone(),
        );
        registry.register("memory_kills", "Attempts that went over their memory limit", metrics.memory_kills.clone());
        registry.register("notifications", "Tries at sending a message to a channel", metrics.notifications.clone());
        registry.register("http_requests", "Requests answered", metrics.requests.clone());
        registry.register("running_attempts", "Attempts that are running or stopping", gauges.running);
        registry.register("queued_shards", "Shards of runs that wait to start", gauges.queued);
        registry.register("journal_backlog_bytes", "What waits in ZooKeeper to be moved into history", gauges.journal);
        registry.register("executors", "Executors that are connected", gauges.executors);
        registry.register("jobs", "Jobs", gauges.jobs);
        registry.register("pool_seats", "The size of a pool", gauges.seats);
        registry.register("pool_seats_taken", "Seats of a pool that shards hold", gauges.seats_taken);
        registry.register("pool_waiting_shards", "Shards that wait for a seat of a pool", gauges.seat_waiters);
        registry.register("unfinished_keys", "Keys that are queued or running", gauges.keys);
        registry.register("open_alerts", "Alerts that are not over", gauges.alerts);
        registry.register("pending_notifications", "Messages that no channel has accepted yet", gauges.pending);
        registry.register("history_bytes", "The size of the database", gauges.database);
        registry.register("ready", "1 while /readyz succeeds", gauges.ready);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).map_err(anyhow::Error::from)?;
        Ok(text)
    }
}
