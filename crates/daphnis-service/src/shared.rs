//! This module holds the state that all namespaces of a server share.

use daphnis_database::Database;
use daphnis_model::name::Uid;

use crate::{
    WatchedCertificates, alerts::notifier::Notifier, auth::sign_outs::SignOuts, metrics::Metrics,
    namespace::quota::Quota,
};

pub struct Shared {
    pub database: Database,
    pub metrics: Metrics,
    pub notifier: Notifier,
    pub quota: Quota,
    pub certificates: WatchedCertificates,
    pub sign_outs: SignOuts,
    /// This id names the database.
    pub history: Uid,
}
