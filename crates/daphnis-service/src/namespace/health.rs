//! Reads what a job's health depends on. Every view of health, and the alerts, go through this module.

use std::collections::BTreeMap;

use daphnis_database::Failures;
use daphnis_engine::{Job, alerts::Incident, health::Troubles};
use daphnis_model::{explanation::AlertDetail, name::Uid};

use crate::{
    Jobs, Result,
    namespace::{chain::Chain, service::NamespaceService},
};

impl NamespaceService {
    /// Returns the jobs that have unrepaired runs.
    pub async fn failures(&self) -> Result<BTreeMap<Uid, Failures>> {
        self.find_repairs().await?;
        Ok(self.database.failures(self.name()).await?)
    }

    pub async fn troubles(&self, jobs: &Jobs, failures: &BTreeMap<Uid, Failures>) -> Result<Troubles> {
        let is_failing = |job: &Job| failures.get(&job.control.uid).is_some_and(|own| own.failing_since.is_some());
        let failing = jobs.values().filter(|job| is_failing(job)).map(|job| job.name.clone()).collect();
        let (fleet, incidents) = (self.recent_fleet().await?, self.database.live_incidents(self.name()).await?);
        Ok(Troubles::new(jobs.values().map(|job| &**job), &fleet, &failing, &incidents))
    }

    /// Closes the failures whose work another run has done. History alone cannot tell that, because an edit of a
    /// schedule changes which runs have the same time.
    pub async fn find_repairs(&self) -> Result<()> {
        let checks = self.database.repair_checks(self.name()).await?;
        for checks in checks.chunk_by(|a, b| a.uid == b.uid) {
            let (jobs, uid, mut repaired) = (self.recent_jobs().await?, checks[0].uid, Vec::new());
            if let Some(job) = jobs.get(&checks[0].job).filter(|job| job.control.uid == uid) {
                let mut chain = Chain::new(&jobs, [&**job]);
                self.add_definitions(&mut chain, job, Vec::new()).await?;
                let moves = chain.graph.moves(&job.name);
                for time in checks.iter().flat_map(|check| moves.same_times(check.time)).collect::<Vec<_>>() {
                    for run in self.database.unrepaired_at(self.name(), uid, time).await? {
                        repaired.extend(self.repairer_in(&chain.graph, job, run).await?.map(|_| run));
                    }
                }
            }
            if !repaired.is_empty() {
                self.database.close_failures(self.name(), uid, Some(&repaired), None).await?;
            }
            self.database.finish_repair_checks(checks).await?;
        }
        Ok(())
    }

    /// Returns whether the job has succeeded since the run that it missed or skipped, or has done that run's work.
    pub async fn has_made_up_for(&self, job: &Job, incident: &Incident) -> Result<bool> {
        let needs_keys =
            matches!(incident.detail, AlertDetail::Shard { key: Some(_), .. }) && job.spec.listing().is_some();
        let is_later = self
            .database
            .has_recovered(self.name(), job.control.uid, (incident.run, incident.last_at), needs_keys)
            .await?;
        match incident.run.filter(|_| !is_later) {
            Some(run) => Ok(self.repairer(job, run).await?.is_some()),
            None => Ok(is_later),
        }
    }
}
