//! The one way in for the API, the console and Saturn's routes: it checks the role, and keeps the audit trail.

mod admin;
mod desk;
mod gate;

use std::sync::Arc;

use daphnis_store::Secret;
pub use desk::Desk;
pub use gate::{ADMIN_TOKEN_FILE, Caller, Gate, admin_token, hash};

use crate::{Common, cluster::Cluster};

#[derive(Clone)]
pub struct App {
    pub cluster: Arc<Cluster>,
    pub common: Arc<Common>,
    pub gate: Arc<Gate>,
    pub secret: Secret,
    pub saturn_worker: Option<String>,
}
