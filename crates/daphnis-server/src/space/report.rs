//! Listings of jobs, runs and attempts.

use std::{collections::BTreeSet, ops::Bound};

use daphnis_engine::Job;
use daphnis_model::{
    api::{AlertQuery, AlertRow, AttemptQuery, AttemptRow, JobQuery, JobRow, LogPiece, RunQuery, RunRow, Status},
    control::Trigger,
    job::JobSpec,
    jobfile::JobFile,
    limits::JOBS_PER_NAMESPACE,
    logs::AttemptId,
    name::{Name, Uid},
    record::Record,
    run::RunId,
    time::{Millis, WallTime, timestamp},
};

use super::{NamespaceService, apply::exported};
use crate::{
    error::{Error, Result},
    history::{Page, Paging, PastRun},
    now,
};

const DEFAULT_RUNS: u32 = 20;
const DEFAULT_ROWS: u32 = 100;

impl NamespaceService {
    /// By name.
    pub async fn jobs(&self, query: &JobQuery) -> Result<Page<JobRow>> {
        let paging = Paging::new(query.limit, JOBS_PER_NAMESPACE as u32, query.cursor.as_deref())?;
        let (jobs, after) =
            (self.recent_jobs().await?, paging.key::<Name>()?.map_or(Bound::Unbounded, Bound::Excluded));
        let rows = jobs.range((after, Bound::Unbounded)).take(paging.limit as usize + 1).map(|(_, job)| job_row(job));
        Ok(paging.page(rows.collect(), |row| row.name.clone()))
    }

    pub async fn definition(&self, name: &Name) -> Result<JobSpec> {
        Ok(exported(&self.job(name).await?))
    }

    pub async fn export(&self) -> Result<JobFile> {
        let jobs = self.catalog.all_jobs().await?.into_iter().filter(|(_, job)| !job.control.deleted);
        let channels = self.history.channels(self.name()).await?.into_iter();
        Ok(JobFile {
            namespace: None,
            channels: channels.map(|(name, channel)| (name, channel.redacted())).collect(),
            jobs: jobs.map(|(name, job)| (name, exported(&job))).collect(),
        })
    }

    pub async fn runs(&self, query: &RunQuery) -> Result<Page<RunRow>> {
        let paging = Paging::new(query.limit, DEFAULT_RUNS, query.cursor.as_deref())?;
        let uid = self.uid_in_history(query.job.as_ref()).await?;
        self.history.runs(self.name(), query.job.as_ref(), uid, &paging).await
    }

    pub async fn attempts(&self, query: &AttemptQuery) -> Result<Page<AttemptRow>> {
        let paging = Paging::new(query.limit, DEFAULT_ROWS, query.cursor.as_deref())?;
        let uid = self.uid_in_history(query.job.as_ref()).await?;
        self.history.attempts(self.name(), query, uid, &paging).await
    }

    pub async fn alerts(&self, query: &AlertQuery) -> Result<Page<AlertRow>> {
        self.history.alerts(self.name(), query, &Paging::new(query.limit, DEFAULT_ROWS, query.cursor.as_deref())?).await
    }

    pub async fn log(&self, attempt: AttemptId, offset: u64) -> Result<LogPiece> {
        Ok(self.history.log(self.name(), attempt, offset).await?)
    }

    /// Brings history up to date. A deleted job is still found there by its name, until another takes the name.
    async fn uid_in_history(&self, name: Option<&Name>) -> Result<Option<Uid>> {
        self.catch_up().await;
        let Some(name) = name else { return Ok(None) };
        let uid = self.find_job(name).await?.map(|job| job.control.uid);
        if uid.is_none() && self.history.runs(self.name(), Some(name), None, &Paging::first(1)).await?.rows.is_empty() {
            return Err(self.no_such_job(name).await);
        }
        Ok(uid)
    }

    pub async fn status(&self, name: &Name, run: Option<RunId>) -> Result<Status> {
        let job = self.job(name).await?;
        let records: Vec<Record> = self.snapshot(&job).await?.records.into_iter().map(|(record, _)| record).collect();
        let waiting = records.iter().map(|record| job.runs_waiting(record)).max().unwrap_or(0);
        let run = match run.or_else(|| records.iter().filter_map(|record| Some(record.work.as_ref()?.run)).min()) {
            Some(run) => Some(run),
            None => self.newest_run(&job).await?,
        };
        let run = match run {
            Some(run) => Some(self.past_run(&job, run).await?.detail()),
            None => None,
        };
        Ok(Status { job: job_row(&job), run, waiting, notes: self.notes(&job, &records).await })
    }

    /// Whether any shard has a run in hand or waiting.
    pub async fn is_busy(&self, name: &Name) -> Result<bool> {
        let job = self.job(name).await?;
        let records = self.snapshot(&job).await?.records;
        let is_unconsumed = |trigger: &Trigger| {
            (0..).zip(&records).any(|(record_index, (record, _))| {
                trigger.shard(record_index).is_some() && record.order < trigger.order
            })
        };
        Ok(records.iter().any(|(record, _)| record.is_busy()) || job.control.triggers.iter().any(is_unconsumed))
    }

    pub async fn running_jobs(&self) -> Result<BTreeSet<Name>> {
        self.catch_up().await;
        Ok(self.history.busy_shards(self.name()).await?.into_iter().map(|busy| busy.job).collect())
    }

    pub async fn last_started_run(&self, job: &Job) -> Result<Option<RunRow>> {
        let query = AttemptQuery { job: Some(job.name.clone()), ..AttemptQuery::default() };
        let newest = self.history.attempts(self.name(), &query, Some(job.control.uid), &Paging::first(1)).await?;
        let Some(attempt) = newest.rows.first() else { return Ok(None) };
        Ok(self.history.run(self.name(), job.control.uid, attempt.run).await?.map(|run| run.summary))
    }

    /// How many of its attempts have ended, and how many of those did not succeed.
    pub async fn outcomes_since(&self, job: &Job, since: WallTime) -> Result<(u64, u64)> {
        Ok(self.history.count_attempts(self.name(), &job.name, since).await?)
    }

    pub(super) async fn newest_run(&self, job: &Job) -> Result<Option<RunId>> {
        self.catch_up().await;
        let mut newest =
            self.history.runs(self.name(), Some(&job.name), Some(job.control.uid), &Paging::first(1)).await?;
        Ok(newest.rows.pop().map(|row| row.run))
    }

    pub(super) async fn past_run(&self, job: &Job, run: RunId) -> Result<PastRun> {
        self.catch_up().await;
        let past = self.history.run(self.name(), job.control.uid, run).await?;
        past.ok_or_else(|| Error::not_found(format!("job `{}` has no run {run}; `daphnis runs` lists them", job.name)))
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
