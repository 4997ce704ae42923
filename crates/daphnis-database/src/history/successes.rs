//! Finds runs by their scheduled time, for backfills, repairs and deadlines.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use daphnis_engine::plan::backfill::Successes;
use daphnis_model::{
    chain::Pairings,
    name::{Name, Uid},
    run::RunId,
    time::{HOUR, Millis, WallTime},
};
use serde::Deserialize;

use crate::{
    database::Database,
    history::ids::{JOB, NAME, OF_OUTER_RUN, USING_RUN, run_id, seconds},
    sql::statement::params,
};

/// A run begins after its scheduled time, but by a clock that may be behind.
const CLOCK_MARGIN: Millis = HOUR;

/// How far one run has come.
#[derive(Deserialize)]
pub struct RunCounts {
    #[serde(flatten, deserialize_with = "run_id")]
    pub run: RunId,
    /// This is more than 1 if the run stands for a stretch of runs that did not start.
    pub runs: u64,
    /// This and the next two numbers count shards.
    pub expected: u32,
    pub ended: u32,
    pub succeeded: u32,
}

impl Database {
    /// Returns the successes of the fires from `from` to `to`, by runs of any kind. They are keyed by
    /// the time of the fire and the number of shards that the job then had. A deleted job of the same name counts too.
    pub async fn successes(&self, namespace: &Name, job: &Name, from: WallTime, to: WallTime) -> Result<Successes> {
        #[derive(Deserialize)]
        struct Row {
            #[serde(flatten, deserialize_with = "run_id")]
            run: RunId,
            succeeded: String,
            shards: u32,
        }
        let sql = format!(
            "SELECT seconds, series, string_agg(CAST(shard AS TEXT), ',') AS succeeded, max(runs.shards) AS shards
            FROM runs INDEXED BY runs_by_job CROSS JOIN shards {USING_RUN}
            WHERE name_id = {NAME} AND begun_at >= ?3 AND seconds BETWEEN ?4 AND ?5 AND state = 'succeeded'
            GROUP BY begun_at, seconds, job_id, series"
        );
        let rows: Vec<Row> =
            self.sql.query(sql, params![namespace, job, from - CLOCK_MARGIN, seconds(from), seconds(to)]).await?;
        let mut successes: BTreeMap<_, BTreeSet<u32>> = BTreeMap::new();
        for row in rows {
            let shards = row.succeeded.split(',').filter_map(|shard| shard.parse::<u32>().ok());
            successes.entry((row.run.at, row.shards)).or_default().extend(shards);
        }
        Ok(successes)
    }

    /// Returns the time of the newest run up to `through` that has succeeded on every shard.
    pub async fn newest_success(&self, namespace: &Name, job: &Name, through: WallTime) -> Result<Option<WallTime>> {
        let sql = format!(
            "SELECT seconds, series FROM runs INDEXED BY runs_by_job WHERE name_id = {NAME} AND seconds <= ?3
            AND runs.shards = (SELECT count(*) FROM shards WHERE {OF_OUTER_RUN} AND state = 'succeeded')
            ORDER BY begun_at DESC LIMIT 1"
        );
        Ok(self.run_ids(sql, params![namespace, job, seconds(through)]).await?.pop().map(|run| run.at))
    }

    /// Returns the job's runs of this scheduled time, except the fire itself.
    pub async fn ordered_runs_at(&self, namespace: &Name, uid: Uid, at: WallTime) -> Result<Vec<RunId>> {
        let sql = format!("SELECT seconds, series FROM runs WHERE seconds = ?3 AND job_id = {JOB} AND series > 0");
        self.run_ids(sql, params![namespace, uid, seconds(at)]).await
    }

    /// Returns how the times of a job with `after` from `from` to `through` were paired when they first had a run.
    pub async fn pairings(&self, namespace: &Name, uid: Uid, from: WallTime, through: WallTime) -> Result<Pairings> {
        #[derive(Deserialize)]
        struct Row {
            scheduled_at: WallTime,
            pairing: String,
        }
        let sql = "SELECT scheduled_at, pairing FROM pairings
            WHERE namespace = ?1 AND uid = ?2 AND scheduled_at >= ?3 AND scheduled_at <= ?4";
        let rows: Vec<Row> = self.sql.query(sql, params![namespace, uid, from, through]).await?;
        rows.into_iter().map(|row| Ok((row.scheduled_at, serde_json::from_str(&row.pairing)?))).collect()
    }

    /// Returns the runs from `from` to `through` that were last ordered at `since` or later.
    pub async fn run_counts(
        &self,
        namespace: &Name,
        job: &Name,
        since: WallTime,
        (from, through): (WallTime, WallTime),
    ) -> Result<Vec<RunCounts>> {
        let sql = format!(
            "SELECT runs.seconds, runs.series, max(coalesce(participants, runs.shards)) AS expected,
                count(*) FILTER (WHERE state NOT IN ('queued', 'running', 'stopping')) AS ended,
                count(*) FILTER (WHERE state = 'succeeded') AS succeeded,
                coalesce((SELECT min(fires) FROM stretches INDEXED BY stretches_by_run WHERE {OF_OUTER_RUN}), 1) AS runs
            FROM runs INDEXED BY runs_by_job CROSS JOIN shards {USING_RUN}
            WHERE name_id = {NAME} AND begun_at >= ?6 AND coalesce(ordered_at, begun_at) >= ?3 AND seconds BETWEEN ?4 AND ?5
            GROUP BY begun_at, runs.seconds, runs.job_id, runs.series"
        );
        self.sql.query(sql, params![namespace, job, since, seconds(from), seconds(through), from - CLOCK_MARGIN]).await
    }
}
