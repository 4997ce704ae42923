//! Reads what a report is made of.

use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_engine::evidence::{Life, Recorded};
use daphnis_model::{
    api::{Failover, LostExecutor, Overlap, OverlapPart},
    limits::REPORT_ROWS,
    name::{Name, Uid},
    run::{RunId, State},
    time::{Millis, NOTABLE_SKEW, WallTime, timestamp},
};
use serde::Deserialize;

use crate::{
    database::Database,
    history::ids::{JOB, USING_RUN, run_id, run_of, seconds},
    sql::statement::params,
};

/// These are the attempts of the namespace `?1` that ran at some time from `?2` to `?3`, or were ended then.
const IN_PERIOD: &str = "WITH rows_in_period AS (
        SELECT * FROM shard_rows WHERE seconds BETWEEN ?2 / 1000 - 601 AND ?3 / 1000 + 1 AND ended <= 600000
        UNION ALL SELECT * FROM shard_rows INDEXED BY attempts_ended_late WHERE ended > 600000 AND 1000 * seconds + ended >= ?2
        UNION ALL SELECT * FROM shard_rows INDEXED BY attempts_unfinished WHERE fence IS NOT NULL AND ended IS NULL
    ), in_period AS (
        SELECT job, job_id, seconds, series, shard, slot, fence, executor, attempt_state,
            1000 * seconds + started AS started_at, 1000 * seconds + ended AS ended_at
        FROM rows_in_period CROSS JOIN jobs USING (job_id)
        WHERE namespace = ?1 AND 1000 * seconds + started <= ?3 AND coalesce(1000 * seconds + ended, ?2) >= ?2
    )";

impl Database {
    /// Returns every job that history knows, also those that have been deleted.
    pub async fn lives(&self, namespace: &Name) -> Result<BTreeMap<Uid, (Name, Life)>> {
        #[derive(Deserialize)]
        struct Row {
            uid: Uid,
            job: Option<Name>,
            at: WallTime,
            text: String,
        }
        let mut lives = BTreeMap::new();
        let sql = "SELECT uid, job, at, spec AS text FROM revisions WHERE namespace = ?1 ORDER BY revision";
        for Row { uid, job, at, text } in self.sql.query(sql, params![namespace]).await? {
            let Some(job) = job else { continue };
            lives.entry(uid).or_insert((job, Life::default())).1.revisions.push((at, serde_json::from_str(&text)?));
        }
        let sql = "SELECT uid, at, state AS text FROM switches WHERE namespace = ?1 ORDER BY at, state DESC";
        for Row { uid, at, text, .. } in self.sql.query(sql, params![namespace]).await? {
            lives.entry(uid).and_modify(|(_, life)| life.switches.push((at, text == "enabled")));
        }
        Ok(lives)
    }

    /// Returns what is recorded of the job's fires in the range.
    pub async fn recorded_fires(
        &self,
        namespace: &Name,
        uid: Uid,
        from: WallTime,
        to: WallTime,
    ) -> Result<Vec<Recorded>> {
        #[derive(Deserialize)]
        struct Row {
            first: WallTime,
            last: WallTime,
            state: State,
            shards: u32,
            wanted: Option<u32>,
        }
        // The first fire of a stretch has a row of its own too, so the stretch counts from just after it.
        let sql = format!(
            "SELECT 1000 * seconds AS first, 1000 * seconds AS last, state, count(*) AS shards,
                max(coalesce(participants, runs.shards)) AS wanted
            FROM runs INDEXED BY runs_by_job CROSS JOIN shards {USING_RUN}
            WHERE name_id = (SELECT name_id FROM jobs WHERE namespace = ?1 AND uid = ?2) AND job_id = {JOB}
                AND begun_at BETWEEN ?3 AND ?4 AND series = 0 GROUP BY seconds, state
            UNION ALL SELECT 1000 * seconds + 1, 1000 * last_seconds, state, count(*), NULL FROM stretches
            WHERE job_id = {JOB} AND series = 0 AND last_seconds >= ?5 AND 1000 * seconds <= ?4
            GROUP BY seconds, last_seconds, state"
        );
        let rows: Vec<Row> = self.sql.query(sql, params![namespace, uid, from, to, seconds(from)]).await?;
        Ok(rows
            .into_iter()
            .map(|Row { first, last, state, shards, wanted }| Recorded { first, last, state, shards, of: wanted })
            .collect())
    }

    pub async fn lost_executors(&self, namespace: &Name, from: WallTime, to: WallTime) -> Result<Vec<LostExecutor>> {
        #[derive(Deserialize)]
        struct Row {
            executor: Name,
            lost_at: WallTime,
            session_timeout: Millis,
            back_at: Option<WallTime>,
        }
        let sql = "SELECT * FROM (SELECT executor, lost_at, session_timeout, lead(at) OVER (PARTITION BY executor ORDER BY at) AS back_at
            FROM incarnations WHERE namespace = ?1) AS sessions WHERE lost_at BETWEEN ?2 AND ?3 ORDER BY lost_at";
        let row = |Row { executor, lost_at, session_timeout, back_at }| LostExecutor {
            executor,
            // A quick restart can come before a server has looked.
            noticed_at: timestamp(back_at.map_or(lost_at, |back| back.min(lost_at))),
            session_timeout_ms: session_timeout,
            back_at: back_at.map(timestamp),
        };
        Ok(self.sql.query(sql, params![namespace, from, to]).await?.into_iter().map(row).collect())
    }

    /// Returns the attempts that were recorded as lost in the range, oldest first.
    pub async fn failovers(&self, namespace: &Name, from: WallTime, to: WallTime) -> Result<Vec<Failover>> {
        #[derive(Deserialize)]
        struct Row {
            job: Name,
            #[serde(flatten, deserialize_with = "run_id")]
            run: RunId,
            shard: u32,
            executor: Name,
            ended_at: WallTime,
            next_executor: Option<Name>,
            next_start: Option<WallTime>,
            state: Option<State>,
        }
        const SAME: &str = "(seconds, job_id, series, shard) = (lost.seconds, lost.job_id, lost.series, lost.shard)";
        // An attempt that a later order has started is a rerun, and no failover.
        let next = format!(
            "FROM attempts WHERE {SAME} AND fence > lost.fence AND NOT EXISTS (SELECT 1 FROM runs
                WHERE (seconds, job_id, series) = (lost.seconds, lost.job_id, lost.series)
                AND ordered_at BETWEEN lost.ended_at AND attempts.started_at) ORDER BY fence LIMIT 1"
        );
        let sql = format!(
            "{IN_PERIOD} SELECT job, seconds, series, shard, executor, ended_at, (SELECT executor {next}) AS next_executor,
                (SELECT started_at {next}) AS next_start, (SELECT state FROM shards WHERE {SAME}) AS state
            FROM in_period AS lost WHERE attempt_state = ?5 AND ended_at <= ?3 ORDER BY ended_at, job, shard LIMIT ?4"
        );
        let rows = self
            .sql
            .query(sql, params![namespace, from, to, REPORT_ROWS, super::shard_rows::state_code(State::Lost)])
            .await?;
        let row = |Row { job, run, shard, executor, ended_at, next_executor, next_start, state }| {
            let (lost_at, started_at) = (timestamp(ended_at), next_start.map(timestamp));
            Failover { job, run, shard, from: executor, lost_at, to: next_executor, started_at, state }
        };
        Ok(rows.into_iter().map(row).collect())
    }

    /// Returns each attempt that started before the previous one of its shard, or of its key, had ended.
    pub async fn overlaps(&self, namespace: &Name, from: WallTime, to: WallTime) -> Result<Vec<Overlap>> {
        #[derive(Deserialize)]
        struct Row {
            job: Name,
            #[serde(flatten, deserialize_with = "run_id")]
            run: RunId,
            shard: u32,
            executor: Name,
            started_at: WallTime,
            ended_at: Option<WallTime>,
            earlier_seconds: i64,
            earlier_series: u64,
            earlier_executor: Name,
            earlier_start: WallTime,
            earlier_end: Option<WallTime>,
        }
        let sql = format!(
            "{IN_PERIOD} SELECT * FROM (SELECT job, seconds, series, shard, executor, started_at, ended_at,
                    lag(seconds) OVER one AS earlier_seconds, lag(series) OVER one AS earlier_series,
                    lag(executor) OVER one AS earlier_executor, lag(started_at) OVER one AS earlier_start,
                    lag(ended_at) OVER one AS earlier_end
                FROM in_period LEFT JOIN shard_keys USING (seconds, job_id, series, shard)
                WINDOW one AS (PARTITION BY job_id, hash, CASE WHEN hash IS NULL THEN slot END ORDER BY started_at, fence)) AS pairs
            WHERE earlier_start IS NOT NULL AND started_at < coalesce(earlier_end, started_at + 1) ORDER BY started_at LIMIT ?4"
        );
        let overlap = |row: Row| {
            let part = |run, executor, started_at, ended_at: Option<WallTime>| OverlapPart {
                run,
                executor,
                started_at: timestamp(started_at),
                ended_at: ended_at.map(timestamp),
            };
            let length = row.earlier_end.map(|end| end - row.started_at);
            let is_certain = row.executor == row.earlier_executor || length.is_none_or(|length| length > NOTABLE_SKEW);
            let earlier = part(
                run_of(row.earlier_seconds, row.earlier_series),
                row.earlier_executor,
                row.earlier_start,
                row.earlier_end,
            );
            Overlap {
                job: row.job,
                shard: row.shard,
                earlier,
                later: part(row.run, row.executor, row.started_at, row.ended_at),
                is_certain,
            }
        };
        Ok(self.sql.query(sql, params![namespace, from, to, REPORT_ROWS]).await?.into_iter().map(overlap).collect())
    }

    /// Returns, for each job, the span of fires in the range that retention has removed.
    pub async fn forgotten_spans(
        &self,
        namespace: &Name,
        from: WallTime,
        to: WallTime,
    ) -> Result<BTreeMap<Name, (WallTime, WallTime)>> {
        #[derive(Deserialize)]
        struct Row {
            job: Name,
            first_at: WallTime,
            last_at: WallTime,
        }
        let sql = "SELECT * FROM forgotten WHERE namespace = ?1 AND last_at >= ?2 AND first_at <= ?3";
        let rows: Vec<Row> = self.sql.query(sql, params![namespace, from, to]).await?;
        Ok(rows.into_iter().map(|row| (row.job, (row.first_at, row.last_at))).collect())
    }
}
