//! Reads runs. The state of each run is worked out from its shards.

use crate::history::failures::IS_UNREPAIRED;
use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_engine::plan::{LastAttempt, PastRun, PastShard};
use daphnis_model::{
    Blob,
    api::{AttemptRow, RunDetail, RunRow, ShardRow},
    cause::Cause,
    job::JobSpec,
    keys::{self, LISTING},
    name::{Name, Uid},
    run::{RunId, Source, State},
    time::{Millis, WallTime, timestamp},
};
use serde::Deserialize;

use crate::{
    database::Database,
    history::ids::{
        JOB, JOB_OF_RUN, NAME, OF_OUTER_RUN, OF_RUN, USING_RUN, filter_runs, of_run, run_id, seconds, series,
    },
    page::{Page, Paging},
    sql::statement::params,
};

#[derive(Deserialize)]
struct Run {
    uid: Uid,
    job_id: i64,
    #[serde(flatten, deserialize_with = "run_id")]
    run: RunId,
    job: Name,
    begun_at: WallTime,
    revision: u32,
    shards: u32,
    participants: Option<u32>,
    param: Option<String>,
    ordered_at: Option<WallTime>,
}

#[derive(Clone, Copy, Default)]
pub struct RunFilter<'a> {
    pub job: Option<&'a Name>,
    /// This leaves out the runs of earlier jobs with the same name.
    pub uid: Option<Uid>,
    pub state: Option<State>,
    pub since: Option<WallTime>,
    pub is_unrepaired: bool,
}

/// A group stands for the shards of one run that are in the same state.
#[derive(Deserialize)]
struct Group {
    state: State,
    shards: u32,
    /// This is the highest number among them.
    last: u32,
    cause: Option<Cause>,
    at: WallTime,
}

#[derive(Clone, Deserialize)]
pub struct StoredShard {
    pub shard: u32,
    #[serde(rename = "shard_key")]
    pub key: Option<String>,
    pub state: State,
    pub cause: Option<Cause>,
    pub stage: Option<Name>,
    pub checkpoint: Option<Blob>,
    pub output: Option<String>,
    #[serde(rename = "ord")]
    source: Source,
    at: WallTime,
}

pub struct StoredRun {
    pub summary: RunRow,
    /// The number of shards that the job had.
    pub shard_count: u32,
    /// These are the shards that take part in the run, sorted by number.
    pub shards: Vec<StoredShard>,
    /// The attempts are sorted oldest first.
    pub attempts: Vec<AttemptRow>,
    /// The run was given these upstream runs.
    pub upstream: BTreeMap<Name, RunId>,
    pub was_rerun: bool,
    /// If an executor has vanished with an attempt, it may have taken this long to notice. Otherwise this is 0.
    pub session_timeout: Millis,
}

impl Database {
    /// Lists runs, newest first. A page can be short although another follows.
    pub async fn runs(&self, namespace: &Name, wanted: &RunFilter<'_>, paging: &Paging) -> Result<Page<RunRow>> {
        const ORDER: &[&str] = &["begun_at", "seconds", "job_id", "series"];
        let RunFilter { job, uid, state, since, is_unrepaired } = *wanted;
        let key = paging.key::<(WallTime, RunId, i64)>()?;
        let key = key.map(|(at, run, job_id)| params![at, seconds(run.at), job_id, series(run)]);
        let mut filter = filter_runs(namespace, job, uid).and("begun_at >=", since).below(ORDER, key);
        filter.conditions.extend(state.map(may_have_state));
        filter.conditions.extend(is_unrepaired.then(|| IS_UNREPAIRED.into()));
        let tables = match is_unrepaired || state.is_some_and(State::is_failure) {
            true => format!("failures CROSS JOIN runs {USING_RUN}"),
            false => in_order(job).into(),
        };
        let (sql, values) = filter.finish(&format!("SELECT runs.*, {JOB_OF_RUN} FROM {tables}"), ORDER, paging);
        let page = paging.page(self.sql.query::<Run>(sql, values).await?, |run| (run.begun_at, run.run, run.job_id));
        let mut rows = Vec::new();
        for run in &page.rows {
            rows.push(self.summarise(namespace, run).await?);
        }
        rows.retain(|row| state.is_none_or(|state| state == row.state));
        Ok(Page { rows, next: page.next })
    }

    /// Returns when the first backfill that may cover a fire in the range was ordered.
    pub async fn first_backfill(
        &self,
        namespace: &Name,
        job: &Name,
        from: WallTime,
        to: WallTime,
    ) -> Result<Option<WallTime>> {
        let sql = format!(
            "SELECT begun_at AS value FROM runs INDEXED BY runs_by_job
            WHERE name_id = {NAME} AND begun_at >= ?3 AND seconds <= ?4 AND series % 4 = 3 ORDER BY begun_at LIMIT 1"
        );
        Ok(self.sql.values(&sql, params![namespace, job, from, seconds(to)]).await?.pop())
    }

    pub async fn newest_run_with_key(&self, namespace: &Name, uid: Uid, key: &str) -> Result<Option<RunId>> {
        let sql = format!(
            "SELECT seconds, series FROM shard_keys INDEXED BY shard_keys_by_hash CROSS JOIN runs {USING_RUN}
            WHERE job_id = {JOB} AND hash = ?3 ORDER BY begun_at DESC, seconds DESC, series DESC LIMIT 1"
        );
        Ok(self.run_ids(sql, params![namespace, uid, keys::hash(key)]).await?.pop())
    }

    pub async fn queued_shards(&self, namespace: &Name) -> Result<u64> {
        // The index can be used only with the code of `queued` written out.
        let sql = "SELECT count(*) AS value FROM shard_rows INDEXED BY shards_queued CROSS JOIN jobs USING (job_id)
            WHERE namespace = ?1 AND state = 2";
        Ok(self.sql.values(sql, params![namespace]).await?.pop().unwrap_or(0))
    }

    pub async fn last_run_before(
        &self,
        namespace: &Name,
        job: &Name,
        uid: Uid,
        time: WallTime,
    ) -> Result<Option<RunId>> {
        let filter = filter_runs(namespace, Some(job), Some(uid)).and("begun_at <=", Some(time));
        let select = "SELECT seconds, series FROM runs INDEXED BY runs_by_job";
        let (sql, values) = filter.finish(select, &["begun_at"], &Paging::first(1));
        Ok(self.run_ids(sql, values).await?.first().copied())
    }

    /// Returns one run, even if history knows the run only as part of a stretch.
    pub async fn run(&self, namespace: &Name, uid: Uid, id: RunId) -> Result<Option<StoredRun>> {
        let keys = || of_run(namespace, uid, id);
        let sql = format!(
            "SELECT *, {JOB_OF_RUN} FROM runs WHERE job_id = {JOB} AND series = ?4 AND seconds = coalesce(
                (SELECT seconds FROM runs WHERE {OF_RUN}), (SELECT seconds FROM {} LIMIT 1))",
            covering_stretches()
        );
        let Some(run) = self.sql.query::<Run>(sql, keys()).await?.pop() else { return Ok(None) };
        let run = Run { run: id, ..run };
        let sql = format!(
            "SELECT *, (SELECT output FROM outputs WHERE {OF_RUN} AND shard = known.shard) AS output,
                (SELECT shard_key FROM shard_keys WHERE {OF_RUN} AND shard = known.shard) AS shard_key
            FROM ({}) AS known",
            shards_of_run()
        );
        let known: Vec<StoredShard> = self.sql.query(sql, keys()).await?;
        let mut shards: BTreeMap<u32, StoredShard> = known.into_iter().map(|shard| (shard.shard, shard)).collect();
        let numbered = run.shards - u32::from(shards.contains_key(&LISTING));
        for shard in (0..numbered).filter(|_| run.participants.is_none()) {
            let unheard = StoredShard {
                shard,
                key: None,
                state: State::Queued,
                cause: None,
                stage: None,
                checkpoint: None,
                output: None,
                source: id.first_source(),
                at: id.at,
            };
            shards.entry(shard).or_insert(unheard);
        }
        let mut summary = self.summarise(namespace, &run).await?;
        // New events may reach history between the queries. The summary is built from the shards that were just read,
        // so that the two agree.
        let groups = shards.values().map(|shard| Group {
            state: shard.state,
            shards: 1,
            last: shard.shard,
            cause: shard.cause.clone(),
            at: shard.at,
        });
        set_states(&mut summary, &run, &groups.collect::<Vec<_>>());
        let attempts = self.attempts_of_run(namespace, uid, id).await?;
        let sql = format!("SELECT upstream AS value FROM inputs WHERE {OF_RUN}");
        let upstream = self.sql.values::<String>(&sql, keys()).await?.pop();
        let upstream = upstream.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default();
        let session_timeout =
            match attempts.iter().rfind(|attempt| attempt.state == State::Lost && attempt.log_bytes.is_none()) {
                Some(vanished) => self.longest_session(namespace, vanished.started_at.into()).await?,
                None => 0,
            };
        Ok(Some(StoredRun {
            session_timeout,
            summary,
            shard_count: run.shards,
            shards: shards.into_values().collect(),
            attempts,
            upstream,
            was_rerun: run.ordered_at.is_some(),
        }))
    }

    async fn summarise(&self, namespace: &Name, run: &Run) -> Result<RunRow> {
        #[derive(Deserialize)]
        struct Extra {
            started_at: Option<WallTime>,
            stretched: u32,
            fires: Option<u64>,
            through: Option<WallTime>,
            status: Option<u8>,
            acknowledged_by: Option<String>,
        }
        let keys = || of_run(namespace, run.uid, run.run);
        let sql = format!(
            "SELECT state, count(*) AS shards, max(shard) AS last, min(cause) AS cause, max(at) AS at FROM ({}) AS known GROUP BY state",
            shards_of_run()
        );
        let groups: Vec<Group> = self.sql.query(sql, keys()).await?;
        // The stretches of different shards need not begin at the same run.
        let sql = format!(
            "SELECT (SELECT min(started_at) FROM attempts WHERE {OF_RUN}) AS started_at,
                CASE WHEN count(*) = 0 THEN 0 ELSE (SELECT count(*) FROM {}) END AS stretched,
                min(fires) AS fires, 1000 * min(last_seconds) AS through,
                (SELECT status FROM failures WHERE {OF_RUN} AND {IS_UNREPAIRED}) AS status,
                (SELECT acknowledged_by FROM failures WHERE {OF_RUN}) AS acknowledged_by
            FROM stretches INDEXED BY stretches_by_run WHERE {OF_RUN}",
            covering_stretches()
        );
        let extra = self.sql.query::<Extra>(sql, keys()).await?.pop();
        let started_at = extra.as_ref().and_then(|extra| extra.started_at);
        let unrepaired = extra.as_ref().and_then(|extra| extra.status).is_some_and(|status| status < 2);
        let acknowledged_by = extra.as_ref().and_then(|extra| extra.acknowledged_by.clone());
        let stretch =
            extra.filter(|extra| started_at.is_none() && extra.stretched == run.participants.unwrap_or(run.shards));
        let mut row = RunRow {
            job: run.job.clone(),
            run: run.run,
            kind: run.run.kind,
            state: State::Queued,
            scheduled_at: timestamp(run.run.at),
            revision: run.revision,
            param: run.param.clone(),
            shards: BTreeMap::new(),
            fires: stretch.as_ref().and_then(|stretch| stretch.fires).unwrap_or(1),
            through: stretch.and_then(|stretch| stretch.through).map(timestamp),
            cause: None,
            cause_code: None,
            started_at: started_at.map(timestamp),
            ended_at: None,
            repaired_by: None,
            unrepaired,
            acknowledged_by,
            idle_ms: 0,
            timezone: Default::default(),
        };
        set_states(&mut row, run, &groups);
        if run.ordered_at.is_some() {
            row.idle_ms = self.idle_time(keys(), row.ended_at.map_or_else(daphnis_clock::wall, Into::into)).await?;
        }
        Ok(row)
    }
}

/// Returns a condition that the runs in this state meet. A few others do too, because it does not look at stretches.
fn may_have_state(state: State) -> String {
    let more_urgent = State::ALL.iter().filter(|other| State::of_run([state, **other]) != state);
    let more_urgent: String = more_urgent.map(|other| format!(", '{other}'")).collect();
    let shards = format!("FROM shards WHERE {OF_OUTER_RUN}");
    let is_unheard = format!(" OR coalesce(participants, runs.shards) > (SELECT count(*) {shards})");
    format!(
        "(EXISTS (SELECT 1 {shards} AND state = '{state}'){}) AND NOT EXISTS (SELECT 1 {shards} AND state IN (''{more_urgent}))",
        if state == State::Queued { &is_unheard } else { "" }
    )
}

/// Returns the table of runs, with the index that reads it in order of time.
pub(crate) fn in_order(job: Option<&Name>) -> &'static str {
    if job.is_some() { "runs INDEXED BY runs_by_job" } else { "runs INDEXED BY runs_by_time" }
}

fn covering_stretches() -> String {
    format!("stretches WHERE job_id = {JOB} AND series = ?4 AND last_seconds >= ?3 AND seconds <= ?3")
}

/// This query takes each shard's own row. For a shard without one, it takes the stretch that covers the run.
pub(crate) fn shards_of_run() -> String {
    format!(
        "SELECT shard, state, cause, stage, checkpoint, ord, at FROM shards WHERE {OF_RUN}
        UNION ALL
        SELECT shard, state, cause, NULL, NULL, series / 4, at FROM {}
            AND NOT EXISTS (SELECT 1 FROM shards WHERE {OF_RUN} AND shard = stretches.shard)",
        covering_stretches()
    )
}

fn set_states(row: &mut RunRow, run: &Run, groups: &[Group]) {
    row.shards.clear();
    for group in groups {
        *row.shards.entry(group.state).or_default() += group.shards;
    }
    let unheard = run.participants.unwrap_or(run.shards).saturating_sub(row.shards.values().sum());
    if unheard > 0 {
        *row.shards.entry(State::Queued).or_default() += unheard;
    }
    row.state = State::of_run(row.shards.keys().copied());
    // Users count keys. The listing counts only while it is all that there is to say about the run.
    if let Some(Group { state, .. }) = groups.iter().find(|group| group.last == LISTING)
        && (run.shards > 1 || *state == State::Succeeded)
    {
        row.shards.entry(*state).and_modify(|count| *count -= 1);
        row.shards.retain(|_, count| *count > 0);
    }
    let cause = groups.iter().filter(|group| group.state == row.state).find_map(|group| group.cause.clone());
    (row.cause_code, row.cause) = (cause.as_ref().map(Cause::code), cause.map(Into::into));
    row.ended_at = groups.iter().map(|group| group.at).max().filter(|_| row.state.is_final()).map(timestamp);
}

impl StoredRun {
    /// Returns the run in the form that the engine's plans need.
    pub fn to_past(&self) -> PastRun {
        let latest: BTreeMap<u32, &AttemptRow> = self.attempts.iter().map(|attempt| (attempt.shard, attempt)).collect();
        let shards = self.shards.iter().cloned().map(
            |StoredShard { shard, key, state, cause, stage, checkpoint, output, source, .. }| {
                let last_attempt = latest.get(&shard).map(|attempt| LastAttempt {
                    executor: attempt.executor.clone(),
                    stage: attempt.stage.clone(),
                    number: attempt.attempt,
                });
                PastShard { shard, key, state, source, output, cause, stage, checkpoint, last_attempt }
            },
        );
        PastRun {
            id: self.summary.run,
            revision: self.summary.revision,
            shard_count: self.shard_count,
            param: self.summary.param.clone(),
            started_at: self.summary.started_at.map(WallTime::from),
            shards: shards.collect(),
            upstream: self.upstream.clone(),
        }
    }

    /// Gives each shard of a job with fixed shards its parameter. `spec` is the definition that the run had.
    pub fn add_params(&mut self, spec: &JobSpec) {
        let hosts = self.attempts.iter().filter(|_| spec.shard_count().is_none());
        let hosts: BTreeMap<u32, &str> = hosts.map(|attempt| (attempt.shard, &*attempt.executor)).collect();
        for shard in self.shards.iter_mut().filter(|shard| shard.key.is_none()) {
            shard.key = hosts.get(&shard.shard).copied().or(spec.shard_param(shard.shard)).map(Into::into);
        }
    }

    pub fn detail(self) -> RunDetail {
        let by_shard = self.attempts.chunk_by(|a, b| a.shard == b.shard);
        let by_shard: BTreeMap<u32, &[AttemptRow]> = by_shard.map(|attempts| (attempts[0].shard, attempts)).collect();
        let shard_states =
            self.shards.into_iter().map(|StoredShard { shard, key, state, cause, stage, output, at, .. }| {
                let all = by_shard.get(&shard).copied().unwrap_or_default();
                let attempt = all.last();
                ShardRow {
                    shard,
                    key,
                    peak_memory: all.iter().filter_map(|attempt| attempt.peak_memory).max(),
                    cpu_ms: all.iter().filter_map(|attempt| attempt.cpu_ms).reduce(|sum, cpu| sum + cpu),
                    state,
                    cause_code: cause.as_ref().map(Cause::code),
                    cause: cause.map(Into::into),
                    stage,
                    output,
                    attempt: attempt.map(|attempt| attempt.attempt),
                    executor: attempt.map(|attempt| attempt.executor.clone()),
                    started_at: attempt.map(|attempt| attempt.started_at),
                    ended_at: state
                        .is_final()
                        .then(|| attempt.and_then(|attempt| attempt.ended_at).unwrap_or(timestamp(at))),
                }
            });
        RunDetail { summary: self.summary, upstream: self.upstream, shard_states: shard_states.collect() }
    }
}
