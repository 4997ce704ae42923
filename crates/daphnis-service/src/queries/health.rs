//! Tells how jobs are doing, and what operators have paused or silenced.

use std::{collections::BTreeMap, time::Duration};

use daphnis_engine::health::Troubles;
use daphnis_model::{
    api::{JobRow, PauseRow, SilenceRow},
    name::{Name, Uid},
};

use crate::{Jobs, NamespaceHandle, Result, boxed, commands::pause};

/// Jobs and executors can be listed while the database is down. What history says of them is then unknown.
pub(super) const HISTORY_WAIT: Duration = Duration::from_secs(4);

impl NamespaceHandle {
    /// Returns the troubles of `jobs`, and the number of unrepaired runs of each job that has any.
    #[boxed]
    pub async fn health(&self, jobs: &Jobs) -> Result<(Troubles, BTreeMap<Name, u64>)> {
        self.catch_up().await;
        let failures = self.service.failures().await?;
        let counts =
            jobs.values().filter_map(|job| Some((job.name.clone(), failures.get(&job.control.uid)?.unrepaired)));
        Ok((self.service.troubles(jobs, &failures).await?, counts.collect()))
    }

    /// Fills in what the fleet and history say about these jobs.
    pub(super) async fn complete_jobs(&self, rows: &mut [JobRow], all: &Jobs) -> Result<()> {
        let jobs: Jobs = rows.iter().filter_map(|row| Some((row.name.clone(), all.get(&row.name)?.clone()))).collect();
        let uids: Vec<Uid> = jobs.values().map(|job| job.control.uid).collect();
        let read = async {
            let health = self.health(&jobs).await?;
            Result::Ok((
                health,
                self.running_jobs().await?,
                self.service.database.last_outcomes(self.name(), &uids).await?,
            ))
        };
        let known = tokio::time::timeout(HISTORY_WAIT, read).await.ok().and_then(Result::ok);
        let fleet = self.recent_fleet().await?;
        for row in rows {
            let Some(job) = jobs.get(&row.name) else { continue };
            row.paused = fleet.orders.is_paused(&job.name, &job.spec);
            if let Some(((troubles, unrepaired), running, outcomes)) = &known {
                (row.health, row.running) = (Some(troubles.health(&job.name)), Some(running.contains(&job.name)));
                row.unrepaired = Some(unrepaired.get(&job.name).copied().unwrap_or(0));
                row.last_outcome = outcomes.get(&job.control.uid).copied();
            }
        }
        Ok(())
    }

    #[boxed]
    pub async fn pauses(&self) -> Result<Vec<PauseRow>> {
        let (fleet, jobs) = (self.recent_fleet().await?, self.recent_jobs().await?);
        Ok(fleet.orders.pauses.iter().map(|stored| pause::row(stored, &jobs)).collect())
    }

    #[boxed]
    pub async fn silences(&self) -> Result<Vec<SilenceRow>> {
        Ok(self.service.database.silences(self.name()).await?)
    }
}
