//! Reads attempts. An attempt is one time that a shard ran something.

use crate::history::runs::in_order;
use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use daphnis_model::{
    api::{AttemptQuery, AttemptRow, ShardName},
    cause::Cause,
    encode_text,
    logs::AttemptId,
    name::{Name, Uid},
    run::{RunId, State},
    time::{HOUR, Millis, WallTime, timestamp},
};
use serde::Deserialize;

use crate::{
    database::Database,
    history::ids::{JOB_OF_RUN, NAME, OF_OUTER_RUN, OF_RUN, USING_RUN, filter_runs, of_run, run_id, seconds, series},
    page::{Page, Paging},
    sql::statement::{Value, params},
};

/// A query on `runs` and their attempts needs these columns for a [`Row`].
fn columns() -> String {
    format!(
        "attempts.*, coalesce(ordered_at, begun_at) AS begun_at, {JOB_OF_RUN},
        (SELECT shard_key FROM shard_keys WHERE {OF_OUTER_RUN} AND shard = attempts.shard) AS shard_key"
    )
}

#[derive(Deserialize)]
struct Row {
    uid: Uid,
    job_id: i64,
    #[serde(flatten, deserialize_with = "run_id")]
    run: RunId,
    shard: u32,
    fence: u64,
    #[serde(rename = "slot")]
    record_index: u32,
    job: Name,
    number: u32,
    stage: Option<Name>,
    executor: Name,
    state: State,
    hook_only: u8,
    exit_code: Option<i32>,
    message: Option<Cause>,
    started_at: WallTime,
    ended_at: Option<WallTime>,
    log_bytes: Option<u64>,
    shard_key: Option<String>,
    peak_memory: Option<u64>,
    cpu_ms: Option<Millis>,
    /// This is when the attempt's run was last ordered.
    begun_at: WallTime,
}

/// A shard that is running, and when it began on its run.
#[derive(Deserialize)]
pub struct Busy {
    pub job: Name,
    #[serde(flatten, deserialize_with = "run_id")]
    pub run: RunId,
    pub since: WallTime,
}

impl From<Row> for AttemptRow {
    fn from(row: Row) -> Self {
        Self {
            id: AttemptId { job: row.uid, record_index: row.record_index, fence: row.fence },
            job: row.job,
            run: row.run,
            shard: row.shard,
            stage: row.stage,
            attempt: row.number,
            executor: row.executor,
            state: row.state,
            fence: row.fence,
            hook_only: row.hook_only != 0,
            exit_code: row.exit_code,
            cause_code: row.message.as_ref().map(Cause::code),
            message: row.message.map(Into::into),
            started_at: timestamp(row.started_at),
            ended_at: row.ended_at.map(timestamp),
            log_bytes: row.log_bytes,
            key: row.shard_key,
            peak_memory: row.peak_memory,
            cpu_ms: row.cpu_ms,
            timezone: Default::default(),
        }
    }
}

impl Database {
    /// Lists attempts, newest first, by when their run was last ordered and then by start. If `uid` is given, the
    /// attempts of earlier jobs with the same name are left out. The query's shard has to be a number.
    pub async fn attempts(
        &self,
        namespace: &Name,
        query: &AttemptQuery,
        uid: Option<Uid>,
        paging: &Paging,
    ) -> Result<Page<AttemptRow>> {
        let before = query.older_than.map(|age| daphnis_clock::wall() - age.0);
        self.attempts_before(namespace, (query, uid), before, paging).await
    }

    /// Lists the attempts that started before a time, as [`Self::attempts`] does.
    pub async fn attempts_before(
        &self,
        namespace: &Name,
        (query, uid): (&AttemptQuery, Option<Uid>),
        before: Option<WallTime>,
        paging: &Paging,
    ) -> Result<Page<AttemptRow>> {
        let (job, mut rows) = (query.job.as_ref(), Vec::<Row>::new());
        let reordered =
            if job.is_some() { "runs INDEXED BY reordered_by_job" } else { "runs INDEXED BY reordered_by_time" };
        // Each of the two kinds of run has its own index.
        for (runs, time, condition) in [
            (in_order(job), "runs.begun_at", "ordered_at IS NULL"),
            (reordered, "ordered_at", "ordered_at IS NOT NULL"),
        ] {
            let mut filter = filter_runs(namespace, job, uid)
                .and("seconds =", query.run.map(|run| seconds(run.at)))
                .and("series =", query.run.map(series))
                .and("shard =", query.shard.as_ref().and_then(ShardName::number))
                .and("number =", query.attempt)
                .and("state =", query.state)
                .and("started_at <", before)
                // This lets the index skip later runs. The margin is for a clock that is behind.
                .and("runs.begun_at <", before.map(|before| before + HOUR));
            filter.conditions.push(condition.into());
            // Runs are indexed by time and by job, but attempts are indexed only while they are unfinished. A cross
            // join fixes which table is read first.
            let tables = match query.run {
                _ if query.state.is_some_and(|state| !state.is_final()) => {
                    "unfinished_attempts AS attempts CROSS JOIN runs".into()
                }
                Some(_) => "attempts CROSS JOIN runs".into(),
                None => format!("{runs} CROSS JOIN attempts"),
            };
            let (select, order) = (
                format!("SELECT {} FROM {tables} {USING_RUN}", columns()),
                [time, "started_at", "-shard", "fence", "job_id"],
            );
            let key = paging.key::<(WallTime, WallTime, i64, u64, i64)>()?;
            let key = key.map(|(begun, started, shard, fence, job)| params![begun, started, shard, fence, job]);
            let (sql, values) = filter.below(&order, key).finish(&select, &order, paging);
            rows.extend(self.sql.query::<Row>(sql, values).await?);
        }
        let key = |row: &Row| (row.begun_at, row.started_at, -i64::from(row.shard), row.fence, row.job_id);
        rows.sort_by_key(|row| Reverse(key(row)));
        Ok(paging.page(rows, key).map(Into::into))
    }

    /// Returns the attempts that wrote these logs of one job. No attempt started long after `latest`.
    pub(crate) async fn attempts_of_logs(
        &self,
        namespace: &Name,
        logs: &[AttemptId],
        latest: WallTime,
    ) -> Result<Vec<AttemptRow>> {
        let sql = format!(
            "SELECT {} FROM runs INDEXED BY runs_by_job CROSS JOIN attempts {USING_RUN}
            WHERE (name_id, job_id) = (SELECT name_id, job_id FROM jobs WHERE namespace = ?2 AND uid = ?3) AND runs.begun_at < ?4
            AND (slot + 0, fence + 0) IN (SELECT CAST(value ->> 0 AS BIGINT), CAST(value ->> 1 AS BIGINT) FROM json_each(?1))
            ORDER BY runs.begun_at DESC LIMIT ?5",
            columns()
        );
        let keys = encode_text(&logs.iter().map(|log| (log.record_index, log.fence)).collect::<Vec<_>>());
        let values = params![keys, namespace, logs.first().map(|log| log.job), latest + HOUR, logs.len() as u64];
        Ok(self.sql.query::<Row>(sql, values).await?.into_iter().map(Into::into).collect())
    }

    /// Returns for how long no attempt was running, from the first one of the run that `keys` names until `end`.
    pub(crate) async fn idle_time(&self, keys: Vec<Value>, end: WallTime) -> Result<Millis> {
        let sql = format!(
            "SELECT CAST(sum(pause) AS BIGINT) AS value FROM (SELECT started_at - max(coalesce(ended_at, 1000000000000000))
                OVER (ORDER BY started_at ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS pause
            FROM (SELECT started_at, ended_at FROM attempts WHERE {OF_RUN} UNION ALL SELECT ?5, ?5) AS spans) AS pauses WHERE pause > 0"
        );
        Ok(self.sql.values(&sql, [keys, params![end]].concat()).await?.pop().unwrap_or(0))
    }

    /// Returns the longest time that a shard took in the job's last successful runs before `time`.
    pub async fn usual_duration(&self, namespace: &Name, job: &Name, time: WallTime) -> Result<Option<Millis>> {
        const RECENT_RUNS: u32 = 20;
        let sql = format!(
            "SELECT max(took) AS value FROM (SELECT max(ended_at) - min(started_at) AS took
                FROM (SELECT seconds, job_id, series, ordered_at FROM runs INDEXED BY runs_by_job
                    WHERE name_id = {NAME} AND begun_at < ?3 AND coalesce(participants, runs.shards) =
                        (SELECT count(*) FROM shards WHERE {OF_OUTER_RUN} AND state = 'succeeded')
                    ORDER BY begun_at DESC LIMIT ?4) AS recent
                CROSS JOIN attempts {USING_RUN} WHERE started_at >= coalesce(ordered_at, 0)
                GROUP BY seconds, job_id, series, shard) AS durations"
        );
        Ok(self.sql.values(&sql, params![namespace, job, time, RECENT_RUNS]).await?.pop())
    }

    /// Counts the attempts of the runs that began since `since`. Returns how many have ended, and how many of those did
    /// not succeed.
    pub async fn count_attempts(&self, namespace: &Name, job: &Name, since: WallTime) -> Result<(u64, u64)> {
        #[derive(Deserialize)]
        struct Counts {
            ended: u64,
            errors: u64,
        }
        let sql = format!(
            "SELECT count(*) AS ended, count(*) FILTER (WHERE state <> 'succeeded') AS errors
            FROM runs INDEXED BY runs_by_job CROSS JOIN attempts {USING_RUN}
            WHERE name_id = {NAME} AND begun_at >= ?3 AND ended_at IS NOT NULL"
        );
        let counts = self.sql.query::<Counts>(sql, params![namespace, job, since]).await?.pop();
        Ok(counts.map_or((0, 0), |counts| (counts.ended, counts.errors)))
    }

    /// Returns the running shards of the runs that began before a time, and when each shard began its run. Earlier
    /// stages and retries count towards that time, but attempts from before a rerun do not.
    pub async fn busy_shards(&self, namespace: &Name, begun_before: WallTime) -> Result<Vec<Busy>> {
        let sql = format!(
            "SELECT job, seconds, series, coalesce((SELECT min(started_at) FROM attempts
                WHERE {OF_OUTER_RUN} AND shard = busy.shard AND started_at >= coalesce(ordered_at, 0)), started_at) AS since
            FROM unfinished_attempts AS busy CROSS JOIN runs {USING_RUN} CROSS JOIN jobs USING (job_id)
            WHERE namespace = ?1 AND begun_at < ?2"
        );
        self.sql.query(sql, params![namespace, begun_before]).await
    }

    pub(crate) async fn attempts_of_run(&self, namespace: &Name, uid: Uid, run: RunId) -> Result<Vec<AttemptRow>> {
        let sql = format!(
            "SELECT {} FROM runs CROSS JOIN attempts {USING_RUN} WHERE {OF_RUN} ORDER BY shard, fence",
            columns()
        );
        Ok(self.sql.query::<Row>(sql, of_run(namespace, uid, run)).await?.into_iter().map(Into::into).collect())
    }

    pub async fn running_by_executor(&self, namespace: &Name) -> Result<BTreeMap<Name, u32>> {
        #[derive(Deserialize)]
        struct Count {
            executor: Name,
            running: u32,
        }
        let sql = "SELECT executor, count(*) AS running FROM unfinished_attempts CROSS JOIN jobs USING (job_id)
            WHERE namespace = ?1 GROUP BY executor";
        let counts: Vec<Count> = self.sql.query(sql, params![namespace]).await?;
        Ok(counts.into_iter().map(|count| (count.executor, count.running)).collect())
    }
}
