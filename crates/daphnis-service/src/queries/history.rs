//! Answers questions about what has happened in a namespace.

use std::{
    collections::{BTreeMap, BTreeSet},
    slice::from_ref,
};

use daphnis_database::{Activity, Page, Paging, RunFilter, StoredRun, UnfinishedAttempt};
use daphnis_engine::{Job, Refusal, alerts::Incident, plan::shard_names};
use daphnis_model::{
    api::{AlertQuery, AlertRow, AttemptQuery, AttemptRow, LogPiece, RevisionRow, RunQuery, RunRow},
    job::diff_jobs,
    logs::AttemptId,
    name::{Name, Uid},
    run::{RunId, State},
    time::{Millis, WallTime, parse_since, timestamp},
};

use super::rows::{STORE_WAIT, zone_named};
use crate::{
    Error, boxed, error::Result, namespace::service::NamespaceService, queries::handle::NamespaceHandle, zone_of,
};

const DEFAULT_RUNS: u32 = 20;
const DEFAULT_ROWS: u32 = 100;

impl NamespaceHandle {
    #[boxed]
    pub async fn runs(&self, query: &RunQuery) -> Result<Page<RunRow>> {
        let paging = Paging::new(query.limit, DEFAULT_RUNS, query.cursor.as_deref())?;
        let uid = self.service.uid_in_history(query.job.as_ref()).await?;
        let since = match &query.since {
            Some(text) => Some(self.service.since(text, query.job.as_ref()).await?),
            None => None,
        };
        // History can be read while the store is away, and a repair is then found later.
        _ = tokio::time::timeout(STORE_WAIT, self.service.find_repairs()).await;
        let filter =
            RunFilter { job: query.job.as_ref(), uid, state: query.state, since, is_unrepaired: query.unrepaired };
        let mut page = self.service.database.runs(self.name(), &filter, &paging).await?;
        self.complete_runs(&mut page.rows, query.local_times).await?;
        Ok(page)
    }

    #[boxed]
    pub async fn attempts(&self, query: &AttemptQuery) -> Result<Page<AttemptRow>> {
        let paging = Paging::new(query.limit, DEFAULT_ROWS, query.cursor.as_deref())?;
        let uid = self.service.uid_in_history(query.job.as_ref()).await?;
        let query = &self.with_shard_number(query).await?;
        let (page, jobs) =
            (self.service.database.attempts(self.name(), query, uid, &paging).await?, self.jobs_at_hand().await);
        Ok(page.map(|row| AttemptRow { timezone: zone_named(&jobs, &row.job), ..row }))
    }

    /// Replaces a key or a parameter in the query with the shard's number, and with its run if it needs one.
    async fn with_shard_number(&self, query: &AttemptQuery) -> Result<AttemptQuery> {
        let (Some(name), mut query) = (&query.shard, query.clone()) else { return Ok(query.clone()) };
        let job = match &query.job {
            Some(job) => self.service.catalog.find_job(job).await?,
            None => None,
        };
        let Some(job) =
            job.filter(|job| name.number().is_none() || job.control.has_keys || job.spec.shard_param(0).is_some())
        else {
            return name.number().map(|_| query).ok_or_else(|| Refusal::NoSuchKey { key: name.to_string() }.into());
        };
        if query.run.is_none() {
            query.run = self.service.run_with_key(&job, name).await?;
        }
        let numbers = match query.run {
            Some(run) => shard_names::in_run(&self.service.stored_run(&job, run).await?.to_past(), from_ref(name))?,
            None => shard_names::in_job(&job, from_ref(name))?,
        };
        Ok(AttemptQuery { shard: numbers.first().copied().map(Into::into), ..query })
    }

    #[boxed]
    pub async fn alerts(&self, query: &AlertQuery) -> Result<Page<AlertRow>> {
        let paging = Paging::new(query.limit, DEFAULT_ROWS, query.cursor.as_deref())?;
        let (mut page, jobs) =
            (self.service.database.alerts(self.name(), query, &paging).await?, self.jobs_at_hand().await);
        let silences = self.silences().await?;
        for row in page.rows.iter_mut().filter(|row| row.resolved_at.is_none()) {
            let job = jobs.get(&row.subject).filter(|_| row.event.is_about_job());
            row.silenced = silences.iter().any(|silence| silence.covers(&row.subject, job.map(|job| &job.spec.labels)));
        }
        for row in page.rows.iter_mut().filter(|row| row.event.is_about_job()) {
            row.timezone = zone_named(&jobs, &row.subject);
            if query.local_times {
                row.detail.show_times_in(&row.timezone);
            }
        }
        Ok(page)
    }

    #[boxed]
    pub async fn log(&self, attempt: AttemptId, offset: u64) -> Result<LogPiece> {
        Ok(self.service.database.log(self.name(), attempt, offset).await?)
    }

    #[boxed]
    pub async fn running_jobs(&self) -> Result<BTreeSet<Name>> {
        self.catch_up().await;
        Ok(self
            .service
            .database
            .busy_shards(self.name(), WallTime::MAX)
            .await?
            .into_iter()
            .map(|busy| busy.job)
            .collect())
    }

    #[boxed]
    pub async fn last_started_run(&self, job: &Job) -> Result<Option<RunRow>> {
        let query = AttemptQuery { job: Some(job.name.clone()), ..AttemptQuery::default() };
        let newest =
            self.service.database.attempts(self.name(), &query, Some(job.control.uid), &Paging::first(1)).await?;
        let Some(attempt) = newest.rows.first() else { return Ok(None) };
        Ok(self.service.database.run(self.name(), job.control.uid, attempt.run).await?.map(|run| run.summary))
    }

    /// Returns how many of the job's attempts have ended, and how many of those did not succeed.
    #[boxed]
    pub async fn outcomes_since(&self, job: &Job, since: WallTime) -> Result<(u64, u64)> {
        Ok(self.service.database.count_attempts(self.name(), &job.name, since).await?)
    }

    #[boxed]
    pub async fn run(&self, job: &Job, run: RunId) -> Result<StoredRun> {
        let mut run = self.service.stored_run(job, run).await?;
        self.complete_runs(std::slice::from_mut(&mut run.summary), false).await?;
        Ok(run)
    }

    /// Returns a run of the last job that had this name, which has been deleted.
    #[boxed]
    pub async fn run_of_deleted_job(&self, name: &Name, run: RunId) -> Result<Option<StoredRun>> {
        let Some(uid) = self.service.database.last_uid(self.name(), name).await? else { return Ok(None) };
        Ok(self.service.database.run(self.name(), uid, run).await?)
    }

    /// Returns the revisions of the job, newest first.
    #[boxed]
    pub async fn revisions(&self, name: &Name) -> Result<Vec<RevisionRow>> {
        let job = self.service.job(name).await?;
        self.catch_up().await;
        let revisions = self.service.database.revisions(self.name(), job.control.uid).await?;
        let timezone = zone_of(&job, &*self.recent_jobs().await?);
        let rows = revisions.iter().enumerate().rev().map(|(index, revision)| RevisionRow {
            revision: revision.number,
            current: revision.number == job.control.current.revision,
            defined_at: timestamp(revision.at),
            fields: revisions[..index]
                .last()
                .map(|earlier| diff_jobs(&earlier.spec, &revision.spec))
                .unwrap_or_default(),
            spec: revision.spec.as_written(),
            timezone: timezone.clone(),
        });
        Ok(rows.collect())
    }

    /// Returns the alerts that are open, or can still change.
    #[boxed]
    pub async fn live_incidents(&self) -> Result<Vec<Incident>> {
        Ok(self.service.database.live_incidents(self.name()).await?)
    }

    /// Returns the alerts of failures that were open at some time since `from`.
    #[boxed]
    pub async fn failures_since(&self, from: WallTime) -> Result<Vec<Incident>> {
        Ok(self.service.database.failures_since(self.name(), from).await?)
    }

    /// Returns the counts for each interval of length `step`, keyed by the number of steps since `from`.
    #[boxed]
    pub async fn activity(&self, from: WallTime, step: Millis) -> Result<BTreeMap<i64, Activity>> {
        Ok(self.service.database.activity(self.name(), from, step).await?)
    }

    /// Returns the states of the job's last runs, oldest first.
    #[boxed]
    pub async fn outcomes(&self, job: &Job, limit: u32) -> Result<Vec<(RunId, State)>> {
        Ok(self.service.database.outcomes(self.name(), &job.name, job.control.uid, limit).await?)
    }

    #[boxed]
    pub async fn shard_states(&self, job: &Job, run: RunId) -> Result<BTreeMap<u32, State>> {
        Ok(self.service.database.shard_states(self.name(), job.control.uid, run).await?)
    }

    /// Returns whether the database was put back from a backup that may lack a success of this run.
    #[boxed]
    pub async fn may_lack_success(&self, job: &Job, run: RunId) -> Result<bool> {
        Ok(self.service.backup_gap_of(job, run).await?.is_some())
    }

    /// Returns the unfinished attempts, oldest first.
    #[boxed]
    pub async fn unfinished_attempts(&self, executor: Option<&Name>, limit: u32) -> Result<Vec<UnfinishedAttempt>> {
        self.catch_up().await;
        Ok(self.service.database.unfinished_attempts(self.name(), executor, limit).await?)
    }

    /// Returns where to read from to get at least the last `bytes` of a log.
    #[boxed]
    pub async fn log_tail_offset(&self, attempt: AttemptId, bytes: u64) -> Result<u64> {
        Ok(self.service.database.log_tail_offset(self.name(), attempt, bytes).await?)
    }
}

impl NamespaceService {
    /// Brings history up to date, and returns the job's id. A deleted job is still found in history by its name, until
    /// another job takes that name.
    pub(crate) async fn uid_in_history(&self, name: Option<&Name>) -> Result<Option<Uid>> {
        self.catch_up().await;
        let Some(name) = name else { return Ok(None) };
        let uid = self.catalog.find_job(name).await?.map(|job| job.control.uid);
        let named = RunFilter { job: Some(name), ..RunFilter::default() };
        if uid.is_none() && self.database.runs(self.name(), &named, &Paging::first(1)).await?.rows.is_empty() {
            return Err(self.no_such_job(name).await);
        }
        Ok(uid)
    }

    /// Reads a duration or a time. A time with no offset is in the job's zone or, with no job, in UTC.
    pub(crate) async fn since(&self, text: &str, job: Option<&Name>) -> Result<WallTime> {
        let zone = match job {
            Some(job) => zone_named(&*self.recent_jobs().await?, job),
            None => Default::default(),
        };
        parse_since(text.trim(), &zone, daphnis_clock::wall()).map_err(Error::invalid)
    }
}
