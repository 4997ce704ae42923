//! A principal says who is calling, and what that caller may do.

use std::net::IpAddr;

use daphnis_model::{access::Role, name::Name};
use jiff::Timestamp;

use crate::error::{Error, Result};

/// A principal is an authenticated caller. Commands and queries do not know how the caller was authenticated.
#[derive(Clone)]
pub struct Principal {
    /// The audit trail shows this name. It is unique only together with `namespace`.
    pub name: String,
    pub role: Role,
    /// This is the only namespace that the caller may use. `None` means that the caller may use the whole cluster.
    pub namespace: Option<Name>,
    pub address: IpAddr,
    /// No token that the caller creates lasts longer than this.
    pub expires_at: Option<Timestamp>,
}

impl Principal {
    pub fn reaches(&self, namespace: &Name) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace)
    }

    /// With no `namespace`, the role is required for the whole cluster.
    pub fn require(&self, role: Role, namespace: Option<&Name>) -> Result<()> {
        let Self { name, role: own, .. } = self;
        match &self.namespace {
            Some(only) if Some(only) != namespace => {
                Err(Error::forbidden(format!("the access of `{name}` is for namespace `{only}` alone")))
            }
            _ if *own < role => {
                Err(Error::forbidden(format!("this needs the role {role}, and `{name}` has the role {own}")))
            }
            _ => Ok(()),
        }
    }
}
