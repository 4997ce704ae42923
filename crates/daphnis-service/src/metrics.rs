//! Defines the Prometheus metrics. No label names a job or an executor, so the number of series is bounded.

use daphnis_model::{
    cause::{Cause, Consequence, Reason},
    journal::{LATENESS_BUCKETS, Transition},
    name::{Name, escape},
    run::State,
};
use prometheus_client::metrics::{counter::Counter, family::Family, histogram::Histogram};

pub type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    pub outcomes: Family<Labels, Counter>,
    pub lateness: Family<Labels, Histogram>,
    pub failovers: Family<Labels, Counter>,
    pub restarts: Family<Labels, Counter>,
    pub memory_kills: Family<Labels, Counter>,
    pub notifications: Family<Labels, Counter>,
    pub requests: Family<Labels, Counter>,
}

/// These are the counters of one namespace.
pub struct Meters {
    outcomes: Vec<(State, Counter)>,
    lateness: Histogram,
    failovers: Counter,
    restarts: Counter,
    memory_kills: Counter,
}

pub fn labels(namespace: &Name, other: Option<(&'static str, &str)>) -> Labels {
    [("ns", escape(namespace))].into_iter().chain(other.map(|(key, value)| (key, value.into()))).collect()
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            outcomes: Family::default(),
            lateness: Family::new_with_constructor(|| Histogram::new(LATENESS_BUCKETS)),
            failovers: Family::default(),
            restarts: Family::default(),
            memory_kills: Family::default(),
            notifications: Family::default(),
            requests: Family::default(),
        };
        // The counters are created at 0, because Prometheus sees no increase in a counter that first appears at 1.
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
            restarts: self.restarts.get_or_create_owned(&labels(namespace, None)),
            memory_kills: self.memory_kills.get_or_create_owned(&labels(namespace, None)),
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
        if let Some(Cause { reason, then }) = &transition.cause {
            self.restarts.inc_by(then.iter().any(|then| matches!(then, Consequence::Restart { .. })).into());
            self.memory_kills.inc_by(matches!(reason, Reason::OutOfMemory { .. }).into());
        }
    }
}
