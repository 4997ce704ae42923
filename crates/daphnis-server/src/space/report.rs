//! Listings of jobs, runs and attempts.

use daphnis_engine::Job;
use daphnis_model::{
    api::{AttemptQuery, AttemptRow, JobRow, RunQuery, RunRow, Status},
    job::JobSpec,
    jobfile::JobFile,
    name::{Name, Uid},
    record::Record,
    run::RunId,
    time::timestamp,
};

use super::{Space, apply::exported};
use crate::{
    error::{Error, Result},
    history::PastRun,
    now,
};

const DEFAULT_RUNS: u32 = 20;
const DEFAULT_ATTEMPTS: u32 = 100;
const MOST_ROWS: u32 = 100_000;

impl Space {
    pub async fn jobs(&self) -> Result<Vec<JobRow>> {
        Ok(self.all_jobs().await?.values().filter(|job| !job.control.deleted).map(job_row).collect())
    }

    pub async fn definition(&self, name: &Name) -> Result<JobSpec> {
        Ok(exported(&self.job(name).await?))
    }

    pub async fn export(&self) -> Result<JobFile> {
        let jobs = self.all_jobs().await?.into_iter().filter(|(_, job)| !job.control.deleted);
        Ok(JobFile {
            namespace: None,
            channels: Default::default(),
            jobs: jobs.map(|(name, job)| (name, exported(&job))).collect(),
        })
    }

    pub async fn runs(&self, query: &RunQuery) -> Result<Vec<RunRow>> {
        let uid = self.uid_in_history(query.job.as_ref()).await?;
        Ok(self.history.runs(self.name(), query.job.as_ref(), uid, limit(query.limit, DEFAULT_RUNS)?).await?)
    }

    pub async fn attempts(&self, query: &AttemptQuery) -> Result<Vec<AttemptRow>> {
        let uid = self.uid_in_history(query.job.as_ref()).await?;
        Ok(self.history.attempts(self.name(), query, uid, limit(query.limit, DEFAULT_ATTEMPTS)?).await?)
    }

    /// Brings history up to date. A deleted job is still found there by its name, until another takes the name.
    async fn uid_in_history(&self, name: Option<&Name>) -> Result<Option<Uid>> {
        self.catch_up().await;
        let Some(name) = name else { return Ok(None) };
        let uid = self.find_job(name).await?.map(|job| job.control.uid);
        if uid.is_none() && self.history.runs(self.name(), Some(name), None, 1).await?.is_empty() {
            return Err(self.no_such_job(name).await);
        }
        Ok(uid)
    }

    pub async fn status(&self, name: &Name, run: Option<RunId>) -> Result<Status> {
        let job = self.job(name).await?;
        let records: Vec<Record> = self.survey(&job).await?.records.into_iter().map(|(record, _)| record).collect();
        let waiting = records.iter().map(|record| job.runs_waiting(record)).max().unwrap_or(0);
        let run = match run.or_else(|| records.iter().filter_map(|record| Some(record.work.as_ref()?.run)).min()) {
            Some(run) => Some(run),
            None => self.newest_run(&job).await?,
        };
        let run = match run {
            Some(run) => Some(self.past_run(&job, run).await?.detail()),
            None => None,
        };
        Ok(Status { job: job_row(&job), run, waiting, notes: self.placement_notes(&job).await })
    }

    pub(super) async fn newest_run(&self, job: &Job) -> Result<Option<RunId>> {
        self.catch_up().await;
        Ok(self.history.runs(self.name(), Some(&job.name), Some(job.control.uid), 1).await?.pop().map(|row| row.run))
    }

    pub(super) async fn past_run(&self, job: &Job, run: RunId) -> Result<PastRun> {
        self.catch_up().await;
        let past = self.history.run(self.name(), job.control.uid, run).await?;
        past.ok_or_else(|| Error::not_found(format!("job `{}` has no run {run}; `daphnis runs` lists them", job.name)))
    }
}

fn limit(asked: Option<u32>, default: u32) -> Result<u32> {
    match asked.unwrap_or(default) {
        limit @ ..=MOST_ROWS => Ok(limit),
        limit => Err(Error::invalid(format!("{limit} rows are over the limit of {MOST_ROWS}"))),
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
