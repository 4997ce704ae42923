//! All that a server does, without HTTP. Jobs keep running without a server.
//!
//! - [`Service::authenticate`] turns a credential into a [`Principal`].
//! - [`Service::execute`] carries out a [`Command`]. It is the only way to change anything.
//! - [`Service::namespace`] returns a [`NamespaceHandle`], which has the queries.
//! - [`Service::run`] does the background work: history, alerts, and what the leader does while there is none.

mod alerts;
mod auth {
    pub mod logins;
    pub mod oidc;
    pub mod principal;
    pub mod sessions;
    pub mod sign_outs;
    pub mod tokens;
}
mod background {
    pub mod alert_evaluator;
    pub mod delivery;
    mod messages;
    mod overdue;
    pub mod reconciler;
    mod slow;
    mod threats;
}
mod certificates;
mod cluster;
mod commands;
mod error;
mod metrics;
mod namespace;
mod queries {
    mod accounts;
    mod backfill;
    mod drills;
    mod fleet;
    pub mod handle;
    mod health;
    mod history;
    mod jobs;
    mod rows;
    mod scrape;
    mod why;
}
mod refusal;
mod service;
mod shared;

pub use alerts::notifier::AlertOptions;
/// Makes an async method return a boxed future. Every async method that another crate calls has this attribute. Without
/// it, each of those crates compiles the method again and proves many times that it is `Send`, which takes minutes.
use async_recursion::async_recursion as boxed;
pub use auth::{
    logins::{GroupRole, login_token},
    oidc::{OidcOptions, PendingSignIn},
    principal::{Grant, Principal},
    sessions::SESSION_LIFE,
    tokens::{ADMIN_TOKEN_FILE, hash},
};
pub use certificates::{Authorities, WatchedCertificates, expiry_of};
pub use commands::{
    command::{Command, Operation},
    reply::{FromReply, Reply},
};
pub use daphnis_database::{Activity, Page, PostgresUrl, Retention, StoredRun, UnfinishedAttempt, copy_to_postgres};
pub use error::{Error, ErrorKind, FieldProblem, Result};
pub use namespace::{catalog::Jobs, chain::zone_of};
pub use queries::handle::NamespaceHandle;
pub use service::{Credential, HISTORY_FILE, LogSink, Options, Service};
