//! Serves health and metrics when the executor is given `--listen`.

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, Instant},
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use daphnis_engine::executor::StateMachine;
use daphnis_model::{
    journal::{Event, LATENESS_BUCKETS, What},
    name::escape,
    time::Monotonic,
    txn::Rejection,
};
use daphnis_store::{FIRST_GENERATION, Secret};
use parking_lot::{Mutex, MutexGuard};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use subtle::ConstantTimeEq;

use crate::{Options, clock};

/// If no write has succeeded for this long, no attempt is starting or finishing.
const STUCK: Duration = Duration::from_secs(15);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone)]
pub struct Monitor(Arc<Shared>);

struct Shared {
    registry: Registry,
    is_served: bool,
    tokens: Mutex<Vec<String>>,
    attempts: Family<[(&'static str, &'static str); 1], Counter>,
    lateness: Histogram,
    failovers: Counter,
    running: Gauge,
    queued: Gauge,
    leader: Gauge,
    ready: Gauge,
    backlog: Gauge,
    lease_margin: Gauge<f64, AtomicU64>,
    state: Mutex<Readiness>,
}

#[derive(Default)]
struct Readiness {
    /// This time is on the monotonic clock. It is `None` until the executor has joined.
    lease_lapses_at: Option<Monotonic>,
    is_unhealthy: bool,
    unanswered_writes: u32,
    /// No write has succeeded since this time, although some were sent.
    waiting_since: Option<Instant>,
    last_failure: Option<Instant>,
}

impl Readiness {
    fn is_waiting(&self) -> bool {
        self.unanswered_writes > 0 || self.last_failure.is_some_and(|at| at.elapsed() < STUCK)
    }
}

fn registered<M: prometheus_client::registry::Metric + Clone>(
    to: &mut Registry,
    name: &str,
    help: &str,
    metric: M,
) -> M {
    to.register(name, help, metric.clone());
    metric
}

impl Monitor {
    pub fn start(options: &mut Options) -> Self {
        let listener = options.monitor.take();
        // With the cluster's secret, the namespace's generation is known only once the executor has joined.
        let secret = options.secret.for_namespace(&options.namespace, FIRST_GENERATION);
        let namespace = ("ns".into(), escape(&options.namespace).into());
        let mut registry = Registry::with_prefix_and_labels("daphnis_executor", [namespace].into_iter());
        let to = &mut registry;
        let mut gauge = |name, help| registered::<Gauge>(to, name, help, Gauge::default());
        gauge("slots", "How many attempts may run at once").set(options.slots.into());
        let monitor = Self(Arc::new(Shared {
            running: gauge("running_attempts", "Attempts that are running or stopping"),
            queued: gauge("queued_shards", "Shards that wait for a slot"),
            leader: gauge("leader", "1 on the leader"),
            ready: gauge("ready", "1 while /readyz succeeds"),
            backlog: gauge("backlog_bytes", "Outcomes that wait on disk, as the journal is full"),
            lease_margin: registered(to, "lease_margin_seconds", "Time left without ZooKeeper", Gauge::default()),
            attempts: registered(to, "attempts", "Attempts that have ended", Family::default()),
            failovers: registered(to, "failovers", "Lost attempts that were made again", Counter::default()),
            lateness: registered(to, "start_lateness_seconds", "From due to started", Histogram::new(LATENESS_BUCKETS)),
            registry,
            is_served: listener.is_some(),
            tokens: Mutex::new(secret.map(|secret| secret.metrics_tokens()).unwrap_or_default()),
            state: Mutex::default(),
        }));
        if let Some(listener) = listener {
            let router = Router::new()
                .route("/healthz", get(async || "ok\n"))
                .route("/readyz", get(async |State(monitor): State<Self>| monitor.readiness()))
                .route(
                    "/metrics",
                    get(async |State(monitor): State<Self>, headers: HeaderMap| monitor.metrics(&headers)),
                );
            tokio::spawn(axum::serve(listener, router.with_state(monitor.clone())).into_future());
        }
        monitor
    }

    fn state(&self) -> MutexGuard<'_, Readiness> {
        self.0.state.lock()
    }

    pub fn backlog(&self) -> Gauge {
        self.0.backlog.clone()
    }

    /// From now on, the tokens derived from this secret give access to the metrics.
    pub fn admit(&self, secret: &Secret) {
        *self.0.tokens.lock() = secret.metrics_tokens();
    }

    pub fn observe(&self, machine: &StateMachine, running: usize) {
        self.0.running.set(running as i64);
        self.0.queued.set(machine.queued() as i64);
        self.0.leader.set(machine.is_leader().into());
        let mut state = self.state();
        (state.lease_lapses_at, state.is_unhealthy) =
            (Some(machine.lease_lapses_at()), machine.member().unhealthy.is_some());
    }

    /// Returns a function that the caller calls with the write's result.
    pub fn on_write(&self, events: &[Event]) -> impl FnOnce(&Result<(), Rejection>) + use<> {
        let mut state = self.state();
        if !state.is_waiting() || state.waiting_since.is_none() {
            state.waiting_since = Some(Instant::now());
        }
        state.unanswered_writes += 1;
        let facts = events.iter().filter(|_| self.0.is_served).filter_map(|event| match &event.what {
            What::Shard(to) => Some((to.attempt.as_ref()?.state, to.lateness(), to.is_failover())),
            _ => None,
        });
        let (facts, monitor) = (facts.collect::<Vec<_>>(), self.clone());
        move |result| {
            let mut state = monitor.state();
            state.unanswered_writes -= 1;
            match result {
                Ok(()) | Err(Rejection::Conflict(_)) => state.waiting_since = Some(Instant::now()),
                Err(_) => state.last_failure = Some(Instant::now()),
            }
            for (state, lateness, is_failover) in facts.into_iter().filter(|_| result.is_ok()) {
                if state.is_final() {
                    monitor.0.attempts.get_or_create(&[("outcome", state.as_str())]).inc();
                }
                lateness.inspect(|late| monitor.0.lateness.observe(*late as f64 / 1000.0));
                monitor.0.failovers.inc_by(is_failover.into());
            }
        }
    }

    fn readiness(&self) -> (StatusCode, &'static str) {
        let state = self.state();
        let problem = match state.lease_lapses_at {
            None => "it has not joined the fleet\n",
            Some(at) if at <= clock::monotonic() => "its lease has lapsed\n",
            _ if state.is_unhealthy => "it can start nothing; `daphnis executors` says why\n",
            _ if state.is_waiting() && state.waiting_since.is_some_and(|since| since.elapsed() > STUCK) => {
                "ZooKeeper takes none of its writes\n"
            }
            _ => return (StatusCode::OK, "ready\n"),
        };
        (StatusCode::SERVICE_UNAVAILABLE, problem)
    }

    fn metrics(&self, headers: &HeaderMap) -> Response {
        let offered = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let offered = offered.map_or("", |(_, token)| token.trim());
        if !self.0.tokens.lock().iter().any(|token| token.as_bytes().ct_eq(offered.as_bytes()).into()) {
            let problem = "this needs the token that `daphnis secret --metrics` prints\n";
            return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], problem).into_response();
        }
        let margin = self.state().lease_lapses_at.map_or(0, |at| (at - clock::monotonic()).max(0));
        self.0.lease_margin.set(margin as f64 / 1000.0);
        self.0.ready.set(self.readiness().0.is_success().into());
        let mut text = String::new();
        match prometheus_client::encoding::text::encode(&mut text, &self.0.registry) {
            Ok(()) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}
