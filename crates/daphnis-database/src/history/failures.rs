//! Keeps track of failed runs. A failure is *unrepaired* until its work is done or a person acknowledges it. It is also
//! *current* until a later run succeeds. The column `status` has 0 for current, 1 for only unrepaired, and 2 for neither.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use daphnis_model::{
    encode_text,
    health::Unrepaired,
    journal::Transition,
    name::{Name, Uid},
    run::{RunId, Source, State},
    time::WallTime,
};
use rustc_hash::FxHashSet;
use serde::Deserialize;

use crate::{
    database::Database,
    history::ids::{JOB, OF_OUTER_RUN, OF_RUN, of_run, of_runs, run_id, seconds, series},
    sql::statement::{Statement, params},
};

/// A message or an answer names this many unrepaired runs.
const NAMED_RUNS: u32 = 10;
const CHECKS_PER_PASS: u32 = 1000;

/// Nobody can repair or acknowledge a run of a deleted job, so its rows of `failures` do not count.
pub(crate) const IS_UNREPAIRED: &str =
    "status < 2 AND NOT EXISTS (SELECT 1 FROM jobs CROSS JOIN switches USING (namespace, uid)
    WHERE jobs.job_id = failures.job_id AND switches.state = 'deleted')";

const FAILURE: &str = "INSERT INTO failures VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
    ON CONFLICT (job_id, seconds, series) DO UPDATE
    SET at = excluded.at, has_key = excluded.has_key, status = 0, acknowledged_by = NULL WHERE failures.at < excluded.at";
const RERUN_WELL: &str = of_runs!(
    "UPDATE failures SET status = 2",
    " AND NOT EXISTS (SELECT 1 FROM shards WHERE state <> 'succeeded'
        AND (seconds, job_id, series) = (failures.seconds, failures.job_id, failures.series))"
);
const REPAIR_CHECKS: &str = "INSERT INTO repair_checks SELECT * FROM (
        SELECT CAST(value ->> 0 AS BIGINT) AS job_id, CAST(value ->> 1 AS BIGINT), CAST(value ->> 2 AS BIGINT)
        FROM json_each(?1)) AS successes
    WHERE EXISTS (SELECT 1 FROM failures WHERE job_id = successes.job_id AND status < 2) ON CONFLICT DO NOTHING";

type RunKey = (i64, i64, u64);

/// Collects what some events mean for failures.
#[derive(Default)]
pub(crate) struct Outcomes {
    /// Each has the time of its last failure, and whether that was of a key.
    failed: BTreeMap<RunKey, (WallTime, bool)>,
    ordered_successes: BTreeMap<RunKey, WallTime>,
    jobs: FxHashSet<i64>,
}

impl Outcomes {
    pub fn add(&mut self, job_id: i64, at: WallTime, Transition { run, state, key, .. }: &Transition) {
        let run_key = || (seconds(run.id.at), job_id, series(run.id));
        if state.is_failure() {
            let known = self.failed.entry(run_key()).or_insert((at, false));
            *known = (known.0.max(at), known.1 || key.is_some());
        } else if *state != State::Succeeded {
            return;
        } else if run.source != Source::Schedule {
            let known = self.ordered_successes.entry(run_key()).or_insert(at);
            *known = at.max(*known);
        }
        self.jobs.insert(job_id);
    }

    /// These statements have to run after the rows of the shards are written.
    pub fn statements(&self) -> impl Iterator<Item = Statement> {
        let failed = self.failed.iter().flat_map(|((seconds, job_id, series), (at, has_key))| {
            params![seconds, job_id, series, at, has_key, 0_u8, None::<String>]
        });
        // A failure may reach history after the success of its rerun, so failed runs are checked too.
        let runs: Vec<&RunKey> = self.failed.keys().chain(self.ordered_successes.keys()).collect();
        let checks: Vec<_> = self.ordered_successes.iter().map(|((seconds, job, _), at)| (job, seconds, at)).collect();
        let statements = [
            (!self.failed.is_empty()).then(|| (FAILURE, failed.collect())),
            (!runs.is_empty()).then(|| (RERUN_WELL, params![encode_text(&runs)])),
            (!checks.is_empty()).then(|| (REPAIR_CHECKS, params![encode_text(&checks)])),
        ];
        statements.into_iter().flatten()
    }

    pub fn jobs(self) -> Vec<i64> {
        self.jobs.into_iter().collect()
    }
}

/// The unrepaired runs of one job.
#[derive(Clone, Copy, Deserialize)]
pub struct Failures {
    uid: Uid,
    pub unrepaired: u64,
    /// If the job has current failures, this is when the last one happened.
    pub failing_since: Option<WallTime>,
}

/// An ordered run of this time has had a success.
#[derive(Deserialize)]
pub struct RepairCheck {
    pub job: Name,
    pub uid: Uid,
    pub time: WallTime,
    job_id: i64,
    at: WallTime,
}

#[derive(Deserialize)]
struct Success {
    seconds: i64,
    series: u64,
    at: WallTime,
    shards: u32,
}

impl Database {
    /// Returns the jobs that have unrepaired runs.
    pub async fn failures(&self, namespace: &Name) -> Result<BTreeMap<Uid, Failures>> {
        let sql = "SELECT uid, count(*) AS unrepaired, max(CASE WHEN status = 0 THEN at END) AS failing_since
            FROM jobs CROSS JOIN failures USING (job_id) WHERE namespace = ?1 AND status < 2 GROUP BY uid";
        let rows: Vec<Failures> = self.sql.query(sql, params![namespace]).await?;
        Ok(rows.into_iter().map(|row| (row.uid, row)).collect())
    }

    pub async fn unrepaired(&self, namespace: &Name, uid: Uid) -> Result<Unrepaired> {
        let of_job = format!("FROM failures WHERE job_id = {JOB} AND status < 2");
        let count =
            self.sql.values(&format!("SELECT count(*) AS value {of_job}"), params![namespace, uid]).await?.pop();
        let sql = format!("SELECT seconds, series {of_job} ORDER BY seconds DESC, series DESC LIMIT ?3");
        Ok(Unrepaired {
            count: count.unwrap_or(0),
            newest: self.run_ids(sql, params![namespace, uid, NAMED_RUNS]).await?,
        })
    }

    pub async fn unrepaired_at(&self, namespace: &Name, uid: Uid, time: WallTime) -> Result<Vec<RunId>> {
        let sql = format!("SELECT seconds, series FROM failures WHERE job_id = {JOB} AND seconds = ?3 AND status < 2");
        self.run_ids(sql, params![namespace, uid, seconds(time)]).await
    }

    pub async fn is_acknowledged(&self, namespace: &Name, uid: Uid, run: RunId) -> Result<bool> {
        let sql = format!("SELECT acknowledged_by AS value FROM failures WHERE {OF_RUN}");
        Ok(!self.sql.values::<String>(&sql, of_run(namespace, uid, run)).await?.is_empty())
    }

    /// Takes these runs, or all runs of the job, off the list of unrepaired runs. With no `acknowledged_by`, they have
    /// been repaired.
    pub async fn close_failures(
        &self,
        namespace: &Name,
        uid: Uid,
        runs: Option<&[RunId]>,
        acknowledged_by: Option<&str>,
    ) -> Result<()> {
        const ALL: &str = "UPDATE failures SET status = 2, acknowledged_by = ?2 WHERE job_id = ?1 AND status < 2";
        const SOME: &str = of_runs!("UPDATE failures SET status = 2, acknowledged_by = ?2", " AND status < 2");
        let Some(job_id) = self.job_id(namespace, uid).await? else { return Ok(()) };
        let statement = runs.map_or((ALL, params![job_id, acknowledged_by]), |runs| {
            let keys: Vec<RunKey> = runs.iter().map(|run| (seconds(run.at), job_id, series(*run))).collect();
            (SOME, params![encode_text(&keys), acknowledged_by])
        });
        self.sql.write(vec![statement]).await?;
        self.find_later_successes(vec![job_id]).await
    }

    pub async fn repair_checks(&self, namespace: &Name) -> Result<Vec<RepairCheck>> {
        let sql =
            "SELECT job, uid, job_id, at, 1000 * seconds AS time FROM repair_checks CROSS JOIN jobs USING (job_id)
            WHERE namespace = ?1 ORDER BY job_id, seconds LIMIT ?2";
        self.sql.query(sql, params![namespace, CHECKS_PER_PASS]).await
    }

    pub async fn finish_repair_checks(&self, checks: &[RepairCheck]) -> Result<()> {
        let sql = "DELETE FROM repair_checks WHERE (job_id, seconds, at) = (?1, ?2, ?3)";
        self.sql
            .write(checks.iter().map(|check| (sql, params![check.job_id, seconds(check.time), check.at])).collect())
            .await
    }

    /// Returns whether a run that is no older than `run` has succeeded on every shard, at `at` or later.
    /// With `needs_keys`, a run that has listed nothing does not count.
    pub async fn has_recovered(
        &self,
        namespace: &Name,
        uid: Uid,
        (run, at): (Option<RunId>, WallTime),
        needs_keys: bool,
    ) -> Result<bool> {
        let Some(job_id) = self.job_id(namespace, uid).await? else { return Ok(false) };
        Ok(self.later_success(job_id, run.unwrap_or(RunId::fire(WallTime(0))), at, needs_keys).await?.is_some())
    }

    async fn job_id(&self, namespace: &Name, uid: Uid) -> Result<Option<i64>> {
        Ok(self.sql.values(&format!("SELECT {JOB} AS value"), params![namespace, uid]).await?.pop())
    }

    /// Of two runs with the same time, the one with the higher number is the later one.
    async fn later_success(&self, job_id: i64, run: RunId, at: WallTime, needs_keys: bool) -> Result<Option<Success>> {
        let sql = format!(
            "SELECT seconds, series, shards, (SELECT max(at) FROM shards WHERE {OF_OUTER_RUN}) AS at FROM runs INDEXED BY runs_by_job
            WHERE name_id = (SELECT name_id FROM jobs WHERE job_id = ?1) AND job_id = ?1 AND begun_at >= ?2
            AND (1000 * seconds, series / 4) >= (?2, ?5) AND runs.shards > ?4
            AND runs.shards = (SELECT count(*) FROM shards WHERE {OF_OUTER_RUN} AND state = 'succeeded')
            AND ?3 <= (SELECT max(at) FROM shards WHERE {OF_OUTER_RUN}) ORDER BY begun_at DESC LIMIT 1"
        );
        Ok(self.sql.query(sql, params![job_id, run.at, at, needs_keys, run.number]).await?.pop())
    }

    /// Marks the failures of these jobs that are no longer current. It looks only at the newest current failure of each
    /// job, so a job that fails for a long time costs no more than any other.
    pub(crate) async fn find_later_successes(&self, mut jobs: Vec<i64>) -> Result<()> {
        #[derive(Deserialize)]
        struct Newest {
            job_id: i64,
            #[serde(flatten, deserialize_with = "run_id")]
            run: RunId,
            at: WallTime,
            has_key: u8,
        }
        const NEWEST: &str = "SELECT job_id, seconds, series, at, has_key FROM json_each(?1) CROSS JOIN failures
            ON job_id = CAST(value ->> 0 AS BIGINT) AND seconds = (SELECT max(seconds)
                FROM failures AS newest INDEXED BY failures_current WHERE job_id = CAST(value ->> 0 AS BIGINT) AND status = 0)
            WHERE status = 0";
        const SUPERSEDE: &str = "UPDATE failures SET status = 1 WHERE job_id = ?1 AND status = 0 
            AND (seconds, series / 4) <= (?2, ?5) AND at <= ?3 AND has_key < ?4";
        while !jobs.is_empty() {
            let list = encode_text(&jobs.iter().map(|job| [job]).collect::<Vec<_>>());
            let (mut updates, mut changed) = (Vec::new(), BTreeSet::new());
            for Newest { job_id, run, at, has_key } in self.sql.query(NEWEST, params![list]).await? {
                if let Some(success) = self.later_success(job_id, run, at, has_key != 0).await? {
                    let Success { seconds, series, at, shards } = success;
                    updates.push((SUPERSEDE, params![job_id, seconds, at, shards, series / 4]));
                    changed.insert(job_id);
                }
            }
            self.sql.write(updates).await?;
            jobs = changed.into_iter().collect();
        }
        Ok(())
    }
}
