//! Adds to rows from history what only the present jobs can tell: their zones, and the repairs of their runs.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use daphnis_model::{
    api::{RunDetail, RunRow},
    name::Name,
    run::State,
    time::Zone,
};

use crate::{Jobs, NamespaceHandle, Result, namespace::chain::Chain, zone_of};

/// History can be read while the store is away. Its times are then shown in UTC.
pub(super) const STORE_WAIT: Duration = Duration::from_secs(1);

pub(super) fn zone_named(jobs: &Jobs, job: &Name) -> Zone {
    jobs.get(job).map(|job| zone_of(job, jobs)).unwrap_or_default()
}

impl NamespaceHandle {
    pub(super) async fn jobs_at_hand(&self) -> Arc<Jobs> {
        tokio::time::timeout(STORE_WAIT, self.recent_jobs()).await.ok().and_then(Result::ok).unwrap_or_default()
    }

    pub(super) async fn complete_runs(&self, rows: &mut [RunRow], local_times: bool) -> Result<()> {
        let jobs = self.jobs_at_hand().await;
        let mut chains = BTreeMap::new();
        for row in rows {
            row.timezone = zone_named(&jobs, &row.job);
            row.cause.iter_mut().filter(|_| local_times).for_each(|cause| cause.show_times_in(&row.timezone));
            if let Some(job) =
                jobs.get(&row.job).filter(|_| row.state.is_final() && row.state != State::Succeeded && row.fires == 1)
            {
                let chain = match chains.entry(&job.name) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(entry) => {
                        let chain = entry.insert(Chain::new(&jobs, [&**job]));
                        self.service.add_definitions(chain, job, Vec::new()).await?;
                        chain
                    }
                };
                row.repaired_by = self.service.repairer_in(&chain.graph, job, row.run).await?;
                row.unrepaired &= row.repaired_by.is_none();
            }
        }
        Ok(())
    }

    pub(super) async fn complete_detail(&self, detail: &mut RunDetail, local_times: bool) -> Result<()> {
        self.complete_runs(std::slice::from_mut(&mut detail.summary), local_times).await?;
        let causes = detail.shard_states.iter_mut().filter_map(|shard| shard.cause.as_mut());
        causes.filter(|_| local_times).for_each(|cause| cause.show_times_in(&detail.summary.timezone));
        Ok(())
    }
}
