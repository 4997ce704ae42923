//! The present state of a job and of placement, in more detail than the API's listings have.

use std::collections::BTreeMap;

use daphnis_engine::Job;
use daphnis_model::{fleet::Page, layout::NodeKey, name::Name, record::Record, run::RunId, txn::Found};

use super::NamespaceService;
use crate::{error::Result, history::PastRun};

impl NamespaceService {
    pub async fn current(&self, name: &Name) -> Result<Job> {
        self.job(name).await
    }

    /// By record index. It needs no database.
    pub async fn records(&self, job: &Job) -> Result<Vec<Record>> {
        Ok(self.snapshot(job).await?.records.into_iter().map(|(record, _)| record).collect())
    }

    pub async fn whole_run(&self, job: &Job, run: RunId) -> Result<PastRun> {
        self.past_run(job, run).await
    }

    /// What each executor owns.
    pub async fn placement(&self) -> Result<BTreeMap<Name, Page>> {
        let folders = self.store.children(NodeKey::Placements).await?;
        let keys: Vec<NodeKey> = self.store.read(&folders).await?.into_iter().flat_map(Found::into_children).collect();
        let fleet = self.recent_fleet().await?;
        let mut owned: BTreeMap<Name, Page> = BTreeMap::new();
        for found in keys.iter().zip(self.store.get_all::<Page>(&keys).await?) {
            if let (NodeKey::Page(member, _), Some((page, _))) = found
                && fleet.members.contains_key(member)
            {
                let all = owned.entry(member.name.clone()).or_default();
                page.into_iter().for_each(|(job, slots)| all.entry(job).or_default().extend(slots));
            }
        }
        Ok(owned)
    }
}
