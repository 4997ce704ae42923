//! The executor's session with the store, which is replaced whenever it ends.

use daphnis_engine::executor::Registration;
use daphnis_model::fleet::MemberId;
use daphnis_store::{Namespace, Secret};
use tokio::sync::watch;

#[derive(Clone)]
pub struct Joined {
    pub namespace: Namespace,
    pub registration: Registration,
    /// The namespace's own secret.
    pub secret: Secret,
}

/// Gives the executor's latest session to the parts that live longer than one session.
#[derive(Clone)]
pub struct CurrentSession(pub watch::Receiver<Joined>);

impl CurrentSession {
    pub fn namespace(&self) -> Namespace {
        self.0.borrow().namespace.clone()
    }

    pub fn log_token(&self) -> String {
        self.0.borrow().secret.log_tokens().into_iter().take(1).collect()
    }

    pub fn me(&self) -> MemberId {
        self.0.borrow().registration.me.clone()
    }
}
