//! Reads and deletes pools. An apply creates and changes them.

use daphnis_engine::plan::pools::{describe, is_used_by};
use daphnis_model::{api::Change, layout::NodeKey, name::Name, seats::Pools};

use crate::{Error, Result, namespace::service::NamespaceService};

impl NamespaceService {
    pub(crate) async fn pools(&self) -> Result<Pools> {
        Ok(self.store.get(NodeKey::Pools).await?.unwrap_or_default().0)
    }

    pub(super) async fn delete_pool(&self, name: &Name) -> Result<Change> {
        let _lock = self.lock_definitions().await?;
        let (before, jobs) = (self.pools().await?, self.catalog.all_jobs().await?);
        if !before.contains_key(name) {
            return Err(Error::not_found(format!("there is no pool `{name}`; `daphnis pool list` lists them")));
        } else if let Some(job) = jobs.values().find(|job| is_used_by(job, name)) {
            return Err(Error::conflict(format!(
                "job `{}` uses pool `{name}`; change it, and wait until its earlier runs have ended",
                job.name
            )));
        }
        self.update(NodeKey::Pools, |pools: &mut Pools| _ = pools.remove(name)).await?;
        Ok(describe(name, &before, &Pools::new()))
    }
}
