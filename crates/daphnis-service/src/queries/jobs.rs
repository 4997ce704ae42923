//! Answers questions about jobs as they are now.

use std::ops::Bound;

use daphnis_clock::wall as now;
use daphnis_database::{Page, Paging};
use daphnis_engine::{Job, backlog::Backlog, reconcile::Snapshot};
use daphnis_model::{
    api::{ChannelRow, JobQuery, JobRow, Status, StopProgress},
    job::JobSpec,
    jobfile::JobFile,
    limits::JOBS_PER_NAMESPACE,
    name::Name,
    run::RunId,
    time::timestamp,
};

use crate::{error::Result, queries::handle::NamespaceHandle};

impl NamespaceHandle {
    /// Returns one page of jobs, sorted by name.
    pub async fn jobs(&self, query: &JobQuery) -> Result<Page<JobRow>> {
        let paging = Paging::new(query.limit, JOBS_PER_NAMESPACE as u32, query.cursor.as_deref())?;
        let (jobs, after) =
            (self.recent_jobs().await?, paging.key::<Name>()?.map_or(Bound::Unbounded, Bound::Excluded));
        let rows = jobs.range((after, Bound::Unbounded)).take(paging.limit as usize + 1).map(|(_, job)| job_row(job));
        Ok(paging.page(rows.collect(), |row| row.name.clone()))
    }

    pub async fn definition(&self, name: &Name) -> Result<JobSpec> {
        Ok(self.service.job(name).await?.exported())
    }

    pub async fn export(&self) -> Result<JobFile> {
        let jobs = self.service.catalog.all_jobs().await?.into_iter().filter(|(_, job)| !job.control.deleted);
        let channels = self.service.database.channels(self.name()).await?.into_iter();
        Ok(JobFile {
            namespace: None,
            channels: channels.map(|(name, channel)| (name, channel.redacted())).collect(),
            jobs: jobs.map(|(name, job)| (name, job.exported())).collect(),
        })
    }

    pub async fn job(&self, name: &Name) -> Result<Job> {
        self.service.job(name).await
    }

    /// Returns the records of the job's shards. This needs no database.
    pub async fn snapshot(&self, job: &Job) -> Result<Snapshot> {
        Ok(self.service.store.snapshot(job).await?)
    }

    /// Returns whether any shard of the job has a run that is in progress or waiting.
    pub async fn is_busy(&self, name: &Name) -> Result<bool> {
        let job = self.service.job(name).await?;
        Ok(self.service.store.snapshot(&job).await?.backlogs(&job).any(|backlog| backlog.runs().next().is_some()))
    }

    pub async fn stop_progress(&self, name: &Name, stop: u64) -> Result<StopProgress> {
        self.service.stop_progress(name, stop).await
    }

    pub async fn channels(&self) -> Result<Vec<ChannelRow>> {
        Ok(self.service.database.channel_rows(self.name()).await?)
    }

    pub async fn status(&self, name: &Name, run: Option<RunId>) -> Result<Status> {
        let job = self.service.job(name).await?;
        let snapshot = self.service.store.snapshot(&job).await?;
        let waiting = snapshot.backlogs(&job).map(Backlog::count_queued).max().unwrap_or(0);
        let current = snapshot.records.iter().filter_map(|(record, _)| Some(record.work.as_ref()?.run)).min();
        let run = match run.or(current) {
            Some(run) => Some(run),
            None => self.service.newest_run(&job).await?,
        };
        let run = match run {
            Some(run) => Some(self.service.stored_run(&job, run).await?.detail()),
            None => None,
        };
        Ok(Status { job: job_row(&job), run, waiting, notes: self.service.notes(&job, Some(&snapshot)).await })
    }
}

fn job_row(job: &Job) -> JobRow {
    let (spec, current) = (&job.spec, &job.control.current);
    JobRow {
        name: job.name.clone(),
        enabled: current.enabled,
        description: spec.description.clone(),
        schedule: spec.schedule.as_ref().map(ToString::to_string),
        timezone: spec.zone().to_string(),
        after: spec.after.as_ref().map(|after| after.jobs.clone()).unwrap_or_default(),
        shards: current.roster.len(),
        revision: current.revision,
        labels: spec.labels.clone(),
        next_fire: current.enabled.then(|| spec.next_fire(now().max(current.from))).flatten().map(timestamp),
        updated_at: timestamp(current.from),
    }
}
