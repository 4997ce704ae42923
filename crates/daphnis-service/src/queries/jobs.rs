//! Answers questions about jobs as they are now.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use daphnis_clock::wall as now;
use daphnis_database::{Page, Paging, StoredRun};
use daphnis_engine::{
    Job,
    backlog::Backlog,
    chain::{Graph, cycles},
    plan::shard_names,
    service,
    snapshot::Snapshot,
};
use daphnis_model::{
    api::{
        CalendarRow, ChannelRow, JobQuery, JobRow, PoolRow, RunDetail, ShardName, Status, StatusQuery, StopProgress,
    },
    job::JobSpec,
    jobfile::JobFile,
    limits::JOBS_PER_NAMESPACE,
    name::Name,
    time::{WallTime, timestamp},
};

use crate::{
    Error, Jobs, boxed, error::Result, namespace::service::NamespaceService, queries::handle::NamespaceHandle, zone_of,
};

impl NamespaceHandle {
    /// Returns one page of jobs, sorted by name.
    #[boxed]
    pub async fn jobs(&self, query: &JobQuery) -> Result<Page<JobRow>> {
        let paging = Paging::new(query.limit, JOBS_PER_NAMESPACE as u32, query.cursor.as_deref())?;
        let (jobs, after) =
            (self.recent_jobs().await?, paging.key::<Name>()?.map_or(Bound::Unbounded, Bound::Excluded));
        let is_selected = |job: &Job| query.selector.as_ref().is_none_or(|selector| selector.matches(&job.spec.labels));
        let selected = jobs.range((after, Bound::Unbounded)).filter(|(_, job)| is_selected(job));
        let rows = selected.take(paging.limit as usize + 1).map(|(_, job)| job_row(job, &jobs));
        let mut page = paging.page(rows.collect(), |row| row.name.clone());
        self.complete_jobs(&mut page.rows, &jobs).await?;
        Ok(page)
    }

    #[boxed]
    pub async fn definition(&self, name: &Name) -> Result<JobSpec> {
        Ok(self.service.job(name).await?.exported())
    }

    #[boxed]
    pub async fn export(&self) -> Result<JobFile> {
        let jobs = self.service.catalog.all_jobs().await?.into_iter().filter(|(_, job)| !job.control.deleted);
        let channels = self.service.database.channels(self.name()).await?.into_iter();
        Ok(JobFile {
            namespace: None,
            calendars: self.service.calendars().await?,
            pools: self.service.pools().await?,
            channels: channels.map(|(name, channel)| (name, channel.redacted())).collect(),
            jobs: jobs.map(|(name, job)| (name, job.exported())).collect(),
        })
    }

    #[boxed]
    pub async fn job(&self, name: &Name) -> Result<Job> {
        self.service.job(name).await
    }

    /// Returns the records of the job's shards. This needs no database.
    #[boxed]
    pub async fn snapshot(&self, job: &Job) -> Result<Snapshot> {
        self.service.snapshot(job).await
    }

    /// Returns whether any shard of the job has a run that is in progress or waiting.
    #[boxed]
    pub async fn is_busy(&self, name: &Name) -> Result<bool> {
        let job = self.service.job(name).await?;
        Ok(self.snapshot(&job).await?.backlogs(&job).any(|backlog| backlog.runs().next().is_some()))
    }

    #[boxed]
    pub async fn stop_progress(&self, name: &Name, stop: u64) -> Result<StopProgress> {
        self.service.stop_progress(name, stop).await
    }

    #[boxed]
    pub async fn channels(&self) -> Result<Vec<ChannelRow>> {
        Ok(self.service.database.channel_rows(self.name()).await?)
    }

    #[boxed]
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

    #[boxed]
    pub async fn pools(&self) -> Result<Vec<PoolRow>> {
        self.service.pool_rows().await
    }

    /// Returns the links between the job and others, from which its zone and its scheduled times follow.
    #[boxed]
    pub async fn graph(&self, job: &Job) -> Result<Graph> {
        Ok(self.service.chain(job).await?.graph)
    }

    #[boxed]
    pub async fn status(&self, name: &Name, query: &StatusQuery) -> Result<Status> {
        let job = self.service.job(name).await?;
        // History has not been told of any early claim, even if it has just started.
        let snapshot = self.service.store.snapshot(&job).await?.without_claims_after(WallTime::MIN);
        let waiting =
            snapshot.backlogs(&job).map(Backlog::count_queued).max().unwrap_or(0) + cycles::waiting(&job).len() as u64;
        // The run of a poller's listing is soon over, so a run with keys says more.
        let current = snapshot
            .all()
            .filter_map(|(_, (record, _))| record.work.as_ref())
            .map(|work| (work.is_listing(), work.run))
            .min();
        let (mut run, local_times) = (query.run, query.local_times);
        if let Some(name) = query.shard.as_ref().filter(|_| run.is_none()) {
            let named = shard_names::in_job(&job, std::slice::from_ref(name)).unwrap_or_default();
            let has_named = |(_, shards): &(_, Vec<u32>)| named.iter().any(|shard| shards.contains(shard));
            run = match service::shards_by_run(&job, &snapshot).into_iter().find(has_named) {
                Some((run, _)) => Some(run),
                None => self.service.run_with_key(&job, name).await?,
            };
        }
        let run = match run.or(current.map(|(_, run)| run)) {
            Some(run) => Some(run),
            None => self.service.newest_run(&job).await?,
        };
        let mut run = match run {
            Some(run) => Some(detail(self.service.stored_run(&job, run).await?, query.shard.as_ref())?),
            None => None,
        };
        if let Some(detail) = &mut run {
            if query.run.is_none() && query.shard.is_none() {
                self.show_current_shards(&job, &snapshot, detail).await?;
            }
            self.complete_detail(detail, local_times).await?;
        }
        let (jobs, mut notes) = (self.jobs_at_hand().await, self.service.notes(&job, Some(&snapshot)).await);
        let mut row = job_row(&job, &jobs);
        self.complete_jobs(std::slice::from_mut(&mut row), &jobs).await?;
        notes.iter_mut().filter(|_| local_times).for_each(|note| note.show_times_in(&row.timezone));
        Ok(Status { job: row, run, waiting, notes })
    }

    /// The shards of a service can belong to several runs. Each is shown as it is in the run that has it now.
    async fn show_current_shards(&self, job: &Job, snapshot: &Snapshot, oldest: &mut RunDetail) -> Result<()> {
        let mut rows: BTreeMap<u32, _> = oldest.shard_states.drain(..).map(|row| (row.shard, row)).collect();
        for (run, shards) in service::shards_by_run(job, snapshot).into_iter().skip(1) {
            let later = self.service.stored_run(job, run).await?.detail().shard_states.into_iter();
            rows.extend(later.filter(|row| shards.binary_search(&row.shard).is_ok()).map(|row| (row.shard, row)));
        }
        oldest.shard_states = rows.into_values().collect();
        Ok(())
    }
}

/// With a name, the detail has only that shard.
fn detail(run: StoredRun, name: Option<&ShardName>) -> Result<RunDetail> {
    let Some(name) = name else { return Ok(run.detail()) };
    let (numbers, mut detail) = (shard_names::in_run(&run.to_past(), std::slice::from_ref(name))?, run.detail());
    detail.shard_states.retain(|row| numbers.contains(&row.shard));
    match detail.shard_states.is_empty() {
        true => Err(Error::not_found(format!("run {} has no shard {name}", detail.summary.run))),
        false => Ok(detail),
    }
}

impl NamespaceService {
    pub(super) async fn pool_rows(&self) -> Result<Vec<PoolRow>> {
        let row = |(name, seats): (Name, _)| {
            (name.clone(), PoolRow { name, seats, holders: Vec::new(), waiting: 0, jobs: Vec::new() })
        };
        let mut rows: BTreeMap<Name, PoolRow> = self.pools().await?.into_iter().map(row).collect();
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        for job in self.recent_jobs().await?.values() {
            for pool in job.spec.pools().collect::<BTreeSet<_>>() {
                rows.entry(pool.clone()).and_modify(|row| row.jobs.push(job.name.clone()));
            }
        }
        for ticket in self.store.tickets().await? {
            match ticket.pool.and_then(|pool| rows.get_mut(&pool)) {
                Some(row) if ticket.is_granted => row.holders.push(ticket.holder),
                Some(row) => row.waiting += 1,
                None => {}
            }
        }
        Ok(rows.into_values().collect())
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
        shards: if spec.listing().is_some() { 0 } else { current.roster.len() },
        shards_from: spec.listing().is_some(),
        service: spec.service,
        revision: current.revision,
        labels: spec.labels.clone(),
        next_fire: current.enabled.then(|| job.upcoming_fire(now())).flatten().map(timestamp),
        updated_at: timestamp(current.from),
        paused: false,
        health: None,
        running: None,
        unrepaired: None,
        last_outcome: None,
    }
}
