//! The one way in for the API, the console and Saturn's routes: it checks the role, and keeps the audit trail.

mod admin;
mod auth;
mod desk;

use std::sync::Arc;

pub use auth::{ADMIN_TOKEN_FILE, Authenticator, Principal, admin_token, hash};
use daphnis_store::Secret;
pub use desk::Desk;

use crate::{Common, cluster::Cluster};

#[derive(Clone)]
pub struct App {
    pub cluster: Arc<Cluster>,
    pub common: Arc<Common>,
    pub authenticator: Arc<Authenticator>,
    pub secret: Secret,
    pub saturn_worker: Option<String>,
}
