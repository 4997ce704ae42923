//! Bounds what the jobs of all namespaces take of ZooKeeper's memory. Each job is within its own limits, but enough of
//! them would exhaust any heap.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

use bytesize::ByteSize;
use daphnis_model::{encode, job::JobSpec, name::Name};

use super::catalog::Catalog;
use crate::error::{Error, Result};

/// About what a small node takes of ZooKeeper's heap.
const NODE_BYTES: u64 = 512;

pub struct Quota {
    limit: u64,
    catalogs: Mutex<BTreeMap<Name, Weak<Catalog>>>,
}

/// A job has a node for its definition, one for its orders, and one for each shard.
pub(super) fn weigh(spec: &JobSpec) -> u64 {
    encode(spec).len() as u64 + NODE_BYTES * (2 + u64::from(spec.shard_count().unwrap_or(1)))
}

impl Quota {
    pub fn new(limit: u64) -> Self {
        Self { limit, catalogs: Mutex::default() }
    }

    fn catalogs(&self) -> MutexGuard<'_, BTreeMap<Name, Weak<Catalog>>> {
        self.catalogs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn count(&self, namespace: &Name, catalog: &Arc<Catalog>) {
        self.catalogs().insert(namespace.clone(), Arc::downgrade(catalog));
    }

    /// A change that does not grow the total is always allowed, so that a cluster over the limit can get under it.
    pub(super) async fn check(&self, added: u64, removed: u64) -> Result<()> {
        if added <= removed {
            return Ok(());
        }
        let catalogs: Vec<_> = self.catalogs().values().filter_map(Weak::upgrade).collect();
        for catalog in &catalogs {
            // A namespace that cannot be read counts as it last was, and must not stop changes to the others.
            _ = catalog.recent_jobs().await;
        }
        let total = catalogs.iter().map(|catalog| catalog.weight()).sum::<u64>() + added - removed;
        if total <= self.limit {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the jobs of all namespaces would take about {} of the store's memory, over the limit of {}; delete some, \
             or give ZooKeeper a larger heap and raise the server's --catalog-limit",
            ByteSize(total),
            ByteSize(self.limit)
        )))
    }
}
