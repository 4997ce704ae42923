//! Removes old runs, with all that belongs to them, so that the database stops growing.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use daphnis_model::{
    encode_text,
    name::{Name, Uid},
    run::RunId,
    time::{DAY, HOUR, Millis, SECOND, Span, WallTime},
};
use serde::Deserialize;

use crate::{
    database::Database,
    history::ids::{JOB_OF_RUN, NAMESPACE, OF_OUTER_RUN, USING_RUN, of_runs, run_id, seconds, series},
    sql::statement::params,
};

/// Each write is small, so that the journal is never kept waiting for long.
const ROWS_PER_WRITE: u32 = 200;
const AUDIT_AGE: Millis = 400 * DAY;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Counting the rows of a large database is expensive, so the pause is at least this many times as long as measuring.
const PAUSE_PER_MEASURE: u32 = 50;

const RUN_DELETES: [&str; 8] = [
    of_runs!(
        "DELETE FROM logs WHERE (namespace, uid, slot, fence) IN
            (SELECT namespace, uid, slot, fence FROM attempts CROSS JOIN jobs USING (job_id)",
        " AND coalesce(log_bytes, 1) > 0)"
    ),
    of_runs!("DELETE FROM shard_rows", ""),
    of_runs!("DELETE FROM stretches", ""),
    of_runs!("DELETE FROM outputs", ""),
    of_runs!("DELETE FROM shard_keys", ""),
    of_runs!("DELETE FROM inputs", ""),
    of_runs!("DELETE FROM failures", ""),
    of_runs!("DELETE FROM runs", ""),
];
const FORGOTTEN: &str = "INSERT INTO forgotten VALUES (?1, ?2, ?3, ?4) ON CONFLICT (namespace, job) DO UPDATE SET
    first_at = CASE WHEN ?3 < forgotten.first_at THEN ?3 ELSE forgotten.first_at END,
    last_at = CASE WHEN ?4 > forgotten.last_at THEN ?4 ELSE forgotten.last_at END";
const AGED: [&str; 6] = [
    "DELETE FROM silences WHERE namespace = ?1 AND ends_at < ?2",
    "DELETE FROM pairings WHERE namespace = ?1 AND at < ?2",
    "DELETE FROM activity WHERE namespace = ?1 AND at < ?2",
    "DELETE FROM alerts WHERE namespace = ?1 AND first_at < ?2 AND resolved_at < ?2 AND is_live = 0",
    "DELETE FROM deliveries WHERE namespace = ?1 AND at < ?2 AND next_at IS NULL",
    "DELETE FROM incarnations WHERE namespace = ?1 AND coalesce(lost_at, at) < ?2 AND state <> 'joined'",
];
/// These statements remove what is left of a deleted job once its runs have been removed.
const JOB_DELETES: [&str; 3] = [
    "DELETE FROM jobs WHERE namespace = ?1 AND uid = ?2
        AND NOT EXISTS (SELECT 1 FROM runs INDEXED BY runs_by_job WHERE (name_id, job_id) = (jobs.name_id, jobs.job_id))",
    "DELETE FROM revisions WHERE namespace = ?1 AND uid = ?2",
    "DELETE FROM switches WHERE namespace = ?1 AND uid = ?2",
];

#[derive(Clone, Copy)]
pub struct Retention {
    pub age: Span,
    pub bytes: u64,
}

impl Database {
    pub async fn keep_within(&self, retention: Retention) -> ! {
        loop {
            let (mut pause, mut measuring) = (LONGEST_PAUSE.min(retention.age.duration()), Duration::ZERO);
            match self.trim(retention, &mut measuring).await {
                // Passes are more frequent near the limit, because the database could grow too much in a minute.
                Ok(bytes) if bytes > retention.bytes / 2 => pause = pause.min(LONGEST_PAUSE / 12),
                Ok(_) => {}
                Err(error) => tracing::warn!("cannot remove old history: {error:#}"),
            }
            tokio::time::sleep(pause.max(measuring * PAUSE_PER_MEASURE)).await;
        }
    }

    /// Removes history that is too old or over the size limit. Returns the size that is left.
    async fn trim(&self, Retention { age, bytes: limit }: Retention, measuring: &mut Duration) -> Result<u64> {
        let now = daphnis_clock::wall();
        let sql = "SELECT DISTINCT namespace AS value FROM switches UNION SELECT namespace FROM alert_passes";
        let namespaces: Vec<Name> = self.sql.values(sql, Vec::new()).await?;
        let mut cutoff = now - age.0;
        for namespace in &namespaces {
            self.forget_runs(namespace, cutoff).await?;
            self.forget_the_rest(namespace, cutoff, now).await?;
        }
        let records = ["DELETE FROM audit WHERE at < ?1", "DELETE FROM drills WHERE started_at < ?1"];
        self.sql.write(records.map(|sql| (sql, params![now - AUDIT_AGE.max(age.0)])).into()).await?;
        let mut bytes = self.sql.bytes().await?;
        if bytes > limit {
            let started = Instant::now();
            bytes = self.sql.used_bytes().await?;
            *measuring = started.elapsed();
        }
        while bytes > limit {
            let Some((oldest, newest)) = self.span_of_runs(&namespaces, cutoff).await? else { break };
            // The estimate assumes that the runs are spread evenly over time. A little extra is removed, so that the
            // limit is not reached again at once.
            let part = ((bytes - limit) as f64 / bytes as f64).min(0.25) + 0.02;
            cutoff = oldest + 1 + ((newest - oldest) as f64 * part) as Millis;
            for namespace in &namespaces {
                self.forget_runs(namespace, cutoff).await?;
            }
            bytes = self.sql.used_bytes().await?;
        }
        Ok(bytes)
    }

    async fn span_of_runs(&self, namespaces: &[Name], from: WallTime) -> Result<Option<(WallTime, WallTime)>> {
        let sql = format!(
            "SELECT min(begun_at) AS value FROM runs WHERE namespace_id = {NAMESPACE} AND begun_at >= ?2
            UNION ALL SELECT max(begun_at) FROM runs WHERE namespace_id = {NAMESPACE} AND begun_at >= ?2"
        );
        let mut times: Vec<WallTime> = Vec::new();
        for namespace in namespaces {
            times.extend(self.sql.values::<WallTime>(&sql, params![namespace, from]).await?);
        }
        // Runs that begin during this pass are left for the next pass.
        let oldest = times.iter().min().copied().filter(|oldest| *oldest < daphnis_clock::wall() - SECOND);
        Ok(oldest.zip(times.into_iter().max()))
    }

    /// Removes old runs. A run is kept if any of its shards is unfinished or has changed since `cutoff`, or if it is
    /// the last run of its job.
    async fn forget_runs(&self, namespace: &Name, cutoff: WallTime) -> Result<()> {
        #[derive(Deserialize)]
        struct Old {
            job: Name,
            job_id: i64,
            #[serde(flatten, deserialize_with = "run_id")]
            run: RunId,
            begun_at: WallTime,
            through: Option<WallTime>,
        }
        let sql = format!(
            "SELECT seconds, job_id, series, begun_at, {JOB_OF_RUN},
                (SELECT 1000 * max(last_seconds) FROM stretches INDEXED BY stretches_by_run WHERE {OF_OUTER_RUN}) AS through
            FROM runs INDEXED BY runs_by_time WHERE namespace_id = {NAMESPACE} AND begun_at < ?2 AND begun_at >= ?3
            AND NOT EXISTS (SELECT 1 FROM shards WHERE {OF_OUTER_RUN}
                AND (at >= ?2 OR state IN ('queued', 'running', 'stopping')))
            AND (EXISTS (SELECT 1 FROM runs AS later INDEXED BY runs_by_job
                    WHERE name_id = runs.name_id AND begun_at > runs.begun_at)
                OR EXISTS (SELECT 1 FROM jobs CROSS JOIN switches USING (namespace, uid)
                    WHERE job_id = runs.job_id AND state = 'deleted'))
            ORDER BY begun_at LIMIT ?4"
        );
        let mut from = WallTime::MIN;
        loop {
            let old: Vec<Old> = self.sql.query(&sql, params![namespace, cutoff, from, ROWS_PER_WRITE]).await?;
            let Some(last) = old.last() else { return self.forget_stray_logs(namespace, cutoff).await };
            from = last.begun_at;
            let mut spans: BTreeMap<&Name, (WallTime, WallTime)> = BTreeMap::new();
            for old in &old {
                let (first, last) = spans.entry(&old.job).or_insert((old.run.at, old.run.at));
                (*first, *last) = (old.run.at.min(*first), old.through.unwrap_or(old.run.at).max(*last));
            }
            let keys: Vec<_> = old.iter().map(|old| (seconds(old.run.at), old.job_id, series(old.run))).collect();
            let deletes = RUN_DELETES.into_iter().map(|sql| (sql, params![encode_text(&keys)]));
            let spans = spans.into_iter().map(|(job, (first, last))| (FORGOTTEN, params![namespace, job, first, last]));
            self.sql.write(deletes.chain(spans).collect()).await?;
        }
    }

    /// Removes the logs whose attempt never reached history, and the logs that arrived after their attempt was removed.
    async fn forget_stray_logs(&self, namespace: &Name, cutoff: WallTime) -> Result<()> {
        #[derive(Deserialize)]
        struct Stray {
            uid: Uid,
            #[serde(rename = "slot")]
            record_index: u32,
            fence: u64,
        }
        let sql = format!(
            "SELECT uid, slot, fence FROM logs INDEXED BY logs_by_time WHERE namespace = ?1 AND at < ?2 EXCEPT
            SELECT uid, slot, fence FROM runs INDEXED BY runs_by_time CROSS JOIN attempts {USING_RUN}
            CROSS JOIN jobs USING (job_id) WHERE runs.namespace_id = {NAMESPACE} AND begun_at < ?3"
        );
        let delete = "DELETE FROM logs WHERE namespace = ?1 AND uid = ?2 AND slot = ?3 AND fence = ?4";
        // The margin is needed because a log can arrive just before its attempt, or be dated by a clock that is behind.
        let strays: Vec<Stray> = self.sql.query(sql, params![namespace, cutoff - 10 * SECOND, cutoff]).await?;
        for strays in strays.chunks(ROWS_PER_WRITE as usize) {
            let deletes =
                strays.iter().map(|stray| (delete, params![namespace, stray.uid, stray.record_index, stray.fence]));
            self.sql.write(deletes.collect()).await?;
        }
        Ok(())
    }

    async fn forget_the_rest(&self, namespace: &Name, cutoff: WallTime, now: WallTime) -> Result<()> {
        let sql = "SELECT uid AS value FROM switches WHERE namespace = ?1 AND at < ?2 AND state = 'deleted'";
        let deleted: Vec<Uid> = self.sql.values(sql, params![namespace, cutoff - HOUR]).await?;
        let jobs = deleted.iter().flat_map(|uid| JOB_DELETES.map(|sql| (sql, params![namespace, uid])));
        let signals = ("DELETE FROM signals WHERE namespace = ?1 AND counted_at < ?2", params![namespace, now - HOUR]);
        let aged = AGED.map(|sql| (sql, params![namespace, cutoff]));
        self.sql.write(jobs.chain(aged).chain([signals]).collect()).await
    }

    /// Returns the job's last fire that was removed from history, if any fire in the range may have been removed.
    pub async fn forgotten(
        &self,
        namespace: &Name,
        job: &Name,
        from: WallTime,
        to: WallTime,
    ) -> Result<Option<WallTime>> {
        let sql = "SELECT last_at AS value FROM forgotten WHERE namespace = ?1 AND job = ?2 AND last_at >= ?3 AND first_at <= ?4";
        Ok(self.sql.values(sql, params![namespace, job, from, to]).await?.pop())
    }
}
