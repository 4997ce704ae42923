//! Health and metrics, served when the executor is given `--listen`.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::AtomicU64},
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
    layout::escape,
    time::{Millis, Monotonic},
    txn::Rejection,
};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use subtle::ConstantTimeEq;

use crate::{Options, clock};

/// Writes that have got nowhere for this long mean that nothing starts or finishes.
const STUCK: Duration = Duration::from_secs(15);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone)]
pub struct Monitor(Arc<Shared>);

struct Shared {
    registry: Registry,
    tokens: Vec<String>,
    attempts: Family<[(&'static str, &'static str); 1], Counter>,
    lateness: Histogram,
    failovers: Counter,
    running: Gauge,
    queued: Gauge,
    leader: Gauge,
    ready: Gauge,
    backlog: Gauge,
    lease_margin: Gauge<f64, AtomicU64>,
    pulse: Mutex<Pulse>,
}

#[derive(Default)]
struct Pulse {
    /// On the monotonic clock. `None` until the executor has joined.
    lease_lapses_at: Option<Monotonic>,
    is_unhealthy: bool,
    unanswered_writes: u32,
    /// Since when no write has got through, although some were sent.
    waiting_since: Option<Instant>,
    last_failure: Option<Instant>,
}

impl Pulse {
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
        let (listener, tokens) = options.monitor.take().unzip();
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
            lateness: registered(to, "start_lateness_seconds", "From due to claimed", Histogram::new(LATENESS_BUCKETS)),
            registry,
            tokens: tokens.unwrap_or_default(),
            pulse: Mutex::default(),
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

    fn pulse(&self) -> MutexGuard<'_, Pulse> {
        self.0.pulse.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn backlog(&self) -> Gauge {
        self.0.backlog.clone()
    }

    pub fn look_at(&self, machine: &StateMachine, running: usize) {
        self.0.running.set(running as i64);
        self.0.queued.set(machine.queued() as i64);
        self.0.leader.set(machine.is_leader().into());
        let mut pulse = self.pulse();
        (pulse.lease_lapses_at, pulse.is_unhealthy) =
            (Some(machine.lease_lapses_at()), machine.member().unhealthy.is_some());
    }

    /// Returns what to call with the write's result.
    pub fn on_write(&self, events: &[Event]) -> impl FnOnce(&Result<(), Rejection>) + use<> {
        let mut pulse = self.pulse();
        if !pulse.is_waiting() || pulse.waiting_since.is_none() {
            pulse.waiting_since = Some(Instant::now());
        }
        pulse.unanswered_writes += 1;
        let facts = events.iter().filter(|_| !self.0.tokens.is_empty()).filter_map(|event| match &event.what {
            What::Shard(to) => Some((to.attempt.as_ref()?.state, to.lateness(), to.is_failover())),
            _ => None,
        });
        let (facts, monitor) = (facts.collect::<Vec<_>>(), self.clone());
        move |result| {
            let mut pulse = monitor.pulse();
            pulse.unanswered_writes -= 1;
            match result {
                Ok(()) | Err(Rejection::Conflict(_)) => pulse.waiting_since = Some(Instant::now()),
                Err(_) => pulse.last_failure = Some(Instant::now()),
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
        let pulse = self.pulse();
        let problem = match pulse.lease_lapses_at {
            None => "it has not joined the fleet\n",
            Some(at) if at <= clock::monotonic() => "its lease has lapsed\n",
            _ if pulse.is_unhealthy => "it can start nothing; `daphnis executors` says why\n",
            _ if pulse.is_waiting() && pulse.waiting_since.is_some_and(|since| since.elapsed() > STUCK) => {
                "ZooKeeper takes none of its writes\n"
            }
            _ => return (StatusCode::OK, "ready\n"),
        };
        (StatusCode::SERVICE_UNAVAILABLE, problem)
    }

    fn metrics(&self, headers: &HeaderMap) -> Response {
        let offered = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let offered = offered.map_or("", |(_, token)| token.trim());
        if !self.0.tokens.iter().any(|token| token.as_bytes().ct_eq(offered.as_bytes()).into()) {
            let problem = "this needs the token that `daphnis secret --metrics` prints\n";
            return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], problem).into_response();
        }
        let margin = self.pulse().lease_lapses_at.map_or(0, |at| (at - clock::monotonic()).max(0));
        self.0.lease_margin.set(margin as f64 / 1000.0);
        self.0.ready.set(self.readiness().0.is_success().into());
        let mut text = String::new();
        match prometheus_client::encoding::text::encode(&mut text, &self.0.registry) {
            Ok(()) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}
