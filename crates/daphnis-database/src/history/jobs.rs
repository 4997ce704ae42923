//! A job's revisions, and when it was enabled.

use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_engine::plan::Revision;
use daphnis_model::{
    cause::{Cause, Reason},
    job::JobSpec,
    name::{Name, Uid},
    run::{RunId, State},
    time::WallTime,
};
use serde::Deserialize;

use crate::{
    database::Database,
    history::{
        ids::{NAME, USING_RUN, of_run},
        shard_rows::state_code,
    },
    sql::statement::params,
};

/// A job as history last saw it.
pub struct Remembered {
    pub name: Name,
    pub uid: Uid,
    pub revision: u32,
    /// The `enabled` field of this definition is filled in.
    pub spec: JobSpec,
}

fn shards_of_job() -> String {
    format!(
        "FROM runs INDEXED BY runs_by_job CROSS JOIN shards {USING_RUN}
        WHERE name_id = {NAME} AND job_id = (SELECT job_id FROM jobs WHERE namespace = ?1 AND uid = ?3)"
    )
}

impl Database {
    /// Returns the jobs that were never deleted. If two jobs had the same name, only the later one counts.
    pub async fn remembered(&self, namespace: &Name) -> Result<Vec<Remembered>> {
        #[derive(Deserialize)]
        struct Row {
            job: Name,
            uid: Uid,
            revision: u32,
            spec: String,
            state: Option<String>,
        }
        let sql = "SELECT job, uid, revision, spec, (SELECT state FROM switches
                WHERE (namespace, uid) = (revisions.namespace, revisions.uid)
                ORDER BY state = 'deleted' DESC, at DESC LIMIT 1) AS state
            FROM revisions WHERE namespace = ?1 AND revision = (
                SELECT max(revision) FROM revisions AS others WHERE (namespace, uid) = (revisions.namespace, revisions.uid))
            ORDER BY at";
        let rows: Vec<Row> = self.sql.query(sql, params![namespace]).await?;
        let latest: BTreeMap<Name, Row> = rows.into_iter().map(|row| (row.job.clone(), row)).collect();
        let kept = latest.into_values().filter(|row| row.state.as_deref() != Some("deleted"));
        kept.map(|Row { job, uid, revision, spec, state }| {
            let spec = JobSpec { enabled: Some(state.as_deref() == Some("enabled")), ..serde_json::from_str(&spec)? };
            Ok(Remembered { name: job, uid, revision, spec })
        })
        .collect()
    }

    /// Marks as `lost` every shard and attempt of the job that was unfinished when the store was lost. Returns the
    /// number of the job's last order and the time of its last run.
    pub async fn mark_lost(&self, namespace: &Name, job: &Remembered, at: WallTime) -> Result<(u64, WallTime)> {
        #[derive(Deserialize)]
        struct Last {
            ord: Option<u64>,
            begun_at: Option<WallTime>,
        }
        let unfinished = self.unfinished_runs(namespace, &job.name, job.uid).await?;
        self.end_as_lost(namespace, job.uid, &unfinished, Reason::StoreLost, at).await?;
        let sql = format!("SELECT max(ord) AS ord, max(begun_at) AS begun_at {}", shards_of_job());
        let last = self.sql.query::<Last>(sql, params![namespace, job.name, job.uid]).await?.pop();
        Ok(last.map_or((0, WallTime(0)), |last| (last.ord.unwrap_or(0), last.begun_at.unwrap_or_default())))
    }

    pub async fn unfinished_runs(&self, namespace: &Name, job: &Name, uid: Uid) -> Result<Vec<RunId>> {
        let sql = format!(
            "SELECT DISTINCT seconds, series {} AND state IN ('queued', 'running', 'stopping')",
            shards_of_job()
        );
        self.run_ids(sql, params![namespace, job, uid]).await
    }

    /// Marks the unfinished shards and attempts of these runs as `lost`.
    pub async fn end_as_lost(
        &self,
        namespace: &Name,
        uid: Uid,
        runs: &[RunId],
        reason: Reason,
        at: WallTime,
    ) -> Result<()> {
        /// The states from 2 to 4 are those that are not final.
        const SHARDS: &str = "UPDATE shard_rows SET state = ?7, changed = ?5, cause = ?6
            WHERE seconds = ?3 AND job_id = (SELECT job_id FROM jobs WHERE namespace = ?1 AND uid = ?2) AND series = ?4
                AND state BETWEEN 2 AND 4";
        const ATTEMPTS: &str = "UPDATE shard_rows SET attempt_state = ?7, ended = ?5, message = ?6
            WHERE seconds = ?3 AND job_id = (SELECT job_id FROM jobs WHERE namespace = ?1 AND uid = ?2) AND series = ?4
                AND fence IS NOT NULL AND ended IS NULL";
        const FAILURE: &str = "INSERT INTO failures SELECT ?3, job_id, ?4, ?5, 0, 0, NULL FROM jobs
            WHERE namespace = ?1 AND uid = ?2 ON CONFLICT (job_id, seconds, series) DO UPDATE SET status = 0";
        let (cause, lost) = (Cause::from(reason), state_code(State::Lost));
        let row = |run: RunId| [of_run(namespace, uid, run), params![at - run.at, cause, lost]].concat();
        let failure = |run| (FAILURE, [of_run(namespace, uid, run), params![at]].concat());
        self.sql
            .write(runs.iter().flat_map(|&run| [(SHARDS, row(run)), (ATTEMPTS, row(run)), failure(run)]).collect())
            .await
    }

    /// Returns when this database was created, but only if it missed the creation of the first job with this name.
    pub async fn late_start(&self, namespace: &Name, job: &Name) -> Result<Option<WallTime>> {
        let sql = "SELECT at AS value FROM identity
            WHERE NOT EXISTS (SELECT 1 FROM revisions WHERE namespace = ?1 AND job = ?2 AND revision = 1)";
        Ok(self.sql.values(sql, params![namespace, job]).await?.pop())
    }

    /// Returns the newest job of this name that has had a run.
    pub async fn last_uid(&self, namespace: &Name, job: &Name) -> Result<Option<Uid>> {
        let sql = "SELECT uid AS value FROM jobs WHERE namespace = ?1 AND job = ?2 ORDER BY job_id DESC LIMIT 1";
        Ok(self.sql.values(sql, params![namespace, job]).await?.pop())
    }

    /// Returns the revisions of a job, oldest first.
    pub async fn revisions(&self, namespace: &Name, uid: Uid) -> Result<Vec<Revision>> {
        #[derive(Deserialize)]
        struct Row {
            revision: u32,
            at: WallTime,
            spec: String,
        }
        let sql = "SELECT * FROM revisions WHERE namespace = ?1 AND uid = ?2 ORDER BY revision";
        let rows: Vec<Row> = self.sql.query(sql, params![namespace, uid]).await?;
        rows.into_iter()
            .map(|row| Ok(Revision { number: row.revision, at: row.at, spec: serde_json::from_str(&row.spec)? }))
            .collect()
    }

    /// If the job was in the disabled state at `at`, returns when it was disabled.
    pub async fn disabled_since(&self, namespace: &Name, uid: Uid, at: WallTime) -> Result<Option<WallTime>> {
        #[derive(Deserialize)]
        struct Row {
            at: WallTime,
            state: String,
        }
        let sql = "SELECT * FROM switches WHERE namespace = ?1 AND uid = ?2 AND at < ?3 ORDER BY at DESC LIMIT 1";
        let last = self.sql.query::<Row>(sql, params![namespace, uid, at]).await?.pop();
        Ok(last.filter(|switch| switch.state != "enabled").map(|switch| switch.at))
    }
}
