//! Limits how much of ZooKeeper's memory the jobs of all namespaces take. Each job has its own limits, but enough jobs
//! would exhaust any heap.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use bytesize::ByteSize;
use daphnis_model::name::Name;
use parking_lot::{Mutex, MutexGuard};

use crate::{
    error::{Error, Result},
    namespace::catalog::Catalog,
};

pub struct Quota {
    limit: u64,
    catalogs: Mutex<BTreeMap<Name, Weak<Catalog>>>,
}

impl Quota {
    pub fn new(limit: u64) -> Self {
        Self { limit, catalogs: Mutex::default() }
    }

    fn catalogs(&self) -> MutexGuard<'_, BTreeMap<Name, Weak<Catalog>>> {
        self.catalogs.lock()
    }

    pub(crate) fn count(&self, namespace: &Name, catalog: &Arc<Catalog>) {
        self.catalogs().insert(namespace.clone(), Arc::downgrade(catalog));
    }

    /// A change that does not grow the total is always allowed, so that a cluster over the limit can get under it.
    pub(crate) async fn check(&self, added: u64, removed: u64) -> Result<()> {
        if added <= removed {
            return Ok(());
        }
        let catalogs: Vec<_> = self.catalogs().values().filter_map(Weak::upgrade).collect();
        for catalog in &catalogs {
            // A namespace that cannot be read counts with its last known weight, so that it does not block changes to
            // others.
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
