//! A principal says who is calling, and what that caller may do.

use std::{collections::BTreeSet, net::IpAddr};

use daphnis_model::{access::Role, name::Name};
use jiff::Timestamp;

use crate::error::{Error, Result};

/// A role in one namespace or, with no namespace, in the whole cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub role: Role,
    pub namespace: Option<Name>,
}

/// A principal is an authenticated caller. Commands and queries do not know how the caller was authenticated.
#[derive(Clone)]
pub struct Principal {
    /// The audit trail shows this name. A token's name is unique only together with `namespace`.
    pub name: String,
    /// This is the caller's highest role or, after [`Principal::within`], their role in that namespace.
    pub role: Role,
    /// The role holds only in this namespace. `None` means that it holds in the whole cluster.
    pub namespace: Option<Name>,
    /// A token has one grant, and a person may have several.
    pub grants: Vec<Grant>,
    pub address: IpAddr,
    /// No token that the caller creates lasts longer than this.
    pub expires_at: Option<Timestamp>,
}

fn highest<'a>(grants: impl Iterator<Item = &'a Grant>) -> Option<Grant> {
    grants.max_by_key(|grant| (grant.role, grant.namespace.is_none())).cloned()
}

impl Principal {
    /// Returns `None` if there is no grant.
    pub fn new(name: String, grants: Vec<Grant>, address: IpAddr) -> Option<Self> {
        let Grant { role, namespace } = highest(grants.iter())?;
        Some(Self { name, role, namespace, grants, address, expires_at: None })
    }

    fn grant_in(&self, namespace: Option<&Name>) -> Option<Grant> {
        highest(self.grants.iter().filter(|grant| grant.namespace.is_none() || grant.namespace.as_ref() == namespace))
    }

    /// Returns the same caller, with the role that they have in this namespace.
    pub fn within(&self, namespace: &Name) -> Self {
        self.grant_in(Some(namespace)).map_or(self.clone(), |Grant { role, namespace }| Self {
            role,
            namespace,
            ..self.clone()
        })
    }

    pub fn reaches(&self, namespace: &Name) -> bool {
        self.grant_in(Some(namespace)).is_some()
    }

    pub fn is_cluster_admin(&self) -> bool {
        self.require(Role::Admin, None).is_ok()
    }

    /// With no `namespace`, the role is required for the whole cluster.
    pub fn require(&self, role: Role, namespace: Option<&Name>) -> Result<()> {
        let name = &self.name;
        match self.grant_in(namespace).map(|grant| grant.role) {
            Some(own) if own >= role => Ok(()),
            Some(own) => Err(Error::forbidden(format!("this needs the role {role}, and `{name}` has the role {own}"))),
            None => {
                let reached = BTreeSet::from_iter(self.grants.iter().filter_map(|grant| grant.namespace.as_deref()));
                let only = Vec::from_iter(reached).join("`, `");
                Err(Error::forbidden(format!("the access of `{name}` is for namespace `{only}` alone")))
            }
        }
    }
}
