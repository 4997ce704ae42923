//! This module holds the state that all namespaces of a server share.

use daphnis_database::Database;

use crate::{alerts::notifier::Notifier, metrics::Metrics, namespace::quota::Quota};

pub struct Shared {
    pub database: Database,
    pub metrics: Metrics,
    pub notifier: Notifier,
    pub quota: Quota,
}
