//! Answers questions about jobs as they are now.

use std::{collections::BTreeMap, ops::Bound};

use daphnis_clock::wall as now;
use daphnis_database::{Page, Paging};
use daphnis_engine::{
    Job,
    backlog::Backlog,
    chain::{Graph, cycles},
    reconcile::Snapshot,
};
use daphnis_model::{
    api::{CalendarRow, ChannelRow, JobQuery, JobRow, Status, StatusQuery, StopProgress},
    job::JobSpec,
    jobfile::JobFile,
    limits::JOBS_PER_NAMESPACE,
    name::Name,
    time::timestamp,
};

use crate::{Jobs, error::Result, queries::handle::NamespaceHandle, zone_of};

impl NamespaceHandle {
    /// Returns one page of jobs, sorted by name.
    pub async fn jobs(&self, query: &JobQuery) -> Result<Page<JobRow>> {
        let paging = Paging::new(query.limit, JOBS_PER_NAMESPACE as u32, query.cursor.as_deref())?;
        let (jobs, after) =
            (self.recent_jobs().await?, paging.key::<Name>()?.map_or(Bound::Unbounded, Bound::Excluded));
        let rows =
            jobs.range((after, Bound::Unbounded)).take(paging.limit as usize + 1).map(|(_, job)| job_row(job, &jobs));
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
            calendars: self.service.calendars().await?,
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

    pub async fn calendars(&self) -> Result<Vec<CalendarRow>> {
        let (calendars, jobs) = (self.service.calendars().await?, self.recent_jobs().await?);
        let row = |(name, calendar): (Name, _)| (name.clone(), CalendarRow { name, calendar, jobs: Vec::new() });
        let mut rows: BTreeMap<Name, CalendarRow> = calendars.into_iter().map(row).collect();
        for job in jobs.values() {
            if let Some(row) = job.spec.calendar.as_ref().and_then(|name| rows.get_mut(name)) {
                row.jobs.push(job.name.clone());
            }
        }
        Ok(rows.into_values().collect())
    }

    /// Returns the links between the job and others, from which its zone and its scheduled times follow.
    pub async fn graph(&self, job: &Job) -> Result<Graph> {
        Ok(self.service.chain(job).await?.graph)
    }

    pub async fn status(&self, name: &Name, &StatusQuery { run, local_times }: &StatusQuery) -> Result<Status> {
        let job = self.service.job(name).await?;
        let snapshot = self.service.store.snapshot(&job).await?;
        let waiting =
            snapshot.backlogs(&job).map(Backlog::count_queued).max().unwrap_or(0) + cycles::waiting(&job).len() as u64;
        let current = snapshot.records.iter().filter_map(|(record, _)| Some(record.work.as_ref()?.run)).min();
        let run = match run.or(current) {
            Some(run) => Some(run),
            None => self.service.newest_run(&job).await?,
        };
        let mut run = match run {
            Some(run) => Some(self.service.stored_run(&job, run).await?.detail()),
            None => None,
        };
        if let Some(detail) = &mut run {
            self.complete_detail(detail, local_times).await?;
        }
        let (row, mut notes) =
            (job_row(&job, &*self.jobs_at_hand().await), self.service.notes(&job, Some(&snapshot)).await);
        notes.iter_mut().filter(|_| local_times).for_each(|note| note.show_times_in(&row.timezone));
        Ok(Status { job: row, run, waiting, notes })
    }
}

fn job_row(job: &Job, jobs: &Jobs) -> JobRow {
    let (spec, current) = (&job.spec, &job.control.current);
    JobRow {
        name: job.name.clone(),
        enabled: current.enabled,
        description: spec.description.clone(),
        schedule: spec.schedule.as_ref().map(ToString::to_string),
        timezone: zone_of(job, jobs),
        calendar: spec.calendar.clone(),
        after: spec.after.as_ref().map(|after| after.jobs.clone()).unwrap_or_default(),
        shards: current.roster.len(),
        revision: current.revision,
        labels: spec.labels.clone(),
        next_fire: current.enabled.then(|| spec.next_fire(now().max(current.from))).flatten().map(timestamp),
        updated_at: timestamp(current.from),
    }
}
