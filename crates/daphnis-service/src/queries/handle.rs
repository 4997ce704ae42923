//! A namespace handle gives one principal access to one namespace.

use std::sync::Arc;

use daphnis_engine::eligibility::Fleet;
use daphnis_model::{access::Role, name::Name};

use crate::{
    auth::principal::Principal,
    boxed,
    commands::{
        command::{Command, Operation},
        reply::FromReply,
    },
    error::Result,
    namespace::{catalog::Jobs, service::NamespaceService},
    service::Service,
};

/// Every method of this type is open to a viewer, so each must only read. A change is an [`Operation`].
#[derive(Clone)]
pub struct NamespaceHandle {
    pub principal: Principal,
    pub(super) service: Arc<NamespaceService>,
    server: Service,
}

impl Service {
    #[boxed]
    pub async fn namespace(&self, principal: &Principal, name: &Name) -> Result<NamespaceHandle> {
        self.authorize_viewer(principal, name).await?;
        let service = self.cluster.namespace(name).await?;
        Ok(NamespaceHandle { principal: principal.within(name), service, server: self.clone() })
    }
}

impl NamespaceHandle {
    pub fn name(&self) -> &Name {
        self.service.name()
    }

    pub fn may(&self, role: Role) -> bool {
        self.principal.role >= role
    }

    /// Calls [`Service::execute`] for this principal and namespace.
    pub async fn execute<T: FromReply>(&self, operation: Operation) -> Result<T> {
        self.server.execute(&self.principal, Command::InNamespace(self.name().clone(), operation)).await
    }

    /// Returns the cached jobs, and reads the store only after a change. Another server's change may take a moment to
    /// show.
    #[boxed]
    pub async fn recent_jobs(&self) -> Result<Arc<Jobs>> {
        self.service.recent_jobs().await
    }

    /// Returns the cached fleet, which is as recent as [`NamespaceHandle::recent_jobs`].
    #[boxed]
    pub async fn recent_fleet(&self) -> Result<Arc<Fleet>> {
        self.service.recent_fleet().await
    }

    /// Waits, though not for long, until history has all that the journal held.
    #[boxed]
    pub async fn catch_up(&self) {
        self.service.catch_up().await;
    }
}
