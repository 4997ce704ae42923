use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_model::{
    api::{AttemptQuery, AttemptRow},
    logs::AttemptId,
    name::{Name, Uid},
    run::{RunId, State},
    time::{Millis, WallTime, timestamp},
};
use serde::Deserialize;

use super::{Filter, History, Page, Paging, database::params};

#[derive(Deserialize)]
struct Row {
    uid: Uid,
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
    message: Option<String>,
    started_at: WallTime,
    ended_at: Option<WallTime>,
    log_bytes: Option<u64>,
    /// Its run's, in listings.
    #[serde(default)]
    begun_at: WallTime,
}

/// A shard that is running, and when it began on its run.
#[derive(Deserialize)]
pub struct Busy {
    pub job: Name,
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
            message: row.message,
            started_at: timestamp(row.started_at),
            ended_at: row.ended_at.map(timestamp),
            log_bytes: row.log_bytes,
        }
    }
}

impl History {
    /// Newest first, by run and then by start. `uid` leaves out earlier jobs of the same name.
    pub async fn attempts(
        &self,
        namespace: &Name,
        query: &AttemptQuery,
        uid: Option<Uid>,
        paging: &Paging,
    ) -> crate::error::Result<Page<AttemptRow>> {
        const ORDER: &[&str] = &["begun_at", "started_at", "-shard", "fence", "uid"];
        let key = paging.key::<(WallTime, WallTime, i64, u64, Uid)>()?;
        let is_unfinished = query.state.is_some_and(|state| !state.is_final());
        let mut filter = Filter::default()
            .and("namespace =", Some(namespace))
            .and("runs.job =", query.job.as_ref())
            .and("uid =", uid)
            .and("run =", query.run)
            .and("shard =", query.shard)
            .and("number =", query.attempt)
            .and("state =", query.state)
            .and("started_at <", query.older_than.map(|age| crate::now() - age.0));
        filter.conditions.extend(is_unfinished.then(|| "ended_at IS NULL".into()));
        // Runs are indexed by time and by job, and attempts only while they are unfinished. A cross join fixes the order.
        let tables = match query.run {
            _ if is_unfinished => "attempts INDEXED BY attempts_unfinished CROSS JOIN runs".into(),
            Some(_) => "attempts CROSS JOIN runs".into(),
            None => format!("{} CROSS JOIN attempts", super::runs::in_order(query.job.as_ref())),
        };
        let select = format!("SELECT attempts.*, begun_at FROM {tables} USING (namespace, run, uid)");
        let key = key.map(|(begun, started, shard, fence, uid)| params![begun, started, shard, fence, uid]);
        let (sql, values) = filter.below(ORDER, key).finish(&select, ORDER, paging);
        let key = |row: &Row| (row.begun_at, row.started_at, -i64::from(row.shard), row.fence, row.uid);
        Ok(paging.page(self.0.query(sql, values).await?, key).map(Into::into))
    }

    /// Those that have ended, and those of them that did not succeed, of the runs begun since then.
    pub async fn count_attempts(&self, namespace: &Name, job: &Name, since: WallTime) -> Result<(u64, u64)> {
        #[derive(Deserialize)]
        struct Counts {
            ended: u64,
            errors: u64,
        }
        let sql = "SELECT count(*) AS ended, count(*) FILTER (WHERE state <> 'succeeded') AS errors
            FROM runs INDEXED BY runs_by_job CROSS JOIN attempts USING (namespace, run, uid)
            WHERE namespace = ?1 AND runs.job = ?2 AND begun_at >= ?3 AND ended_at IS NOT NULL";
        let counts = self.0.query::<Counts>(sql, params![namespace, job, since]).await?.pop();
        Ok(counts.map_or((0, 0), |counts| (counts.ended, counts.errors)))
    }

    /// Earlier stages and retries count, but not what came before a rerun.
    pub async fn busy_shards(&self, namespace: &Name) -> Result<Vec<Busy>> {
        let sql = "SELECT runs.job, runs.run, coalesce((SELECT min(started_at) FROM attempts AS earlier
                WHERE (namespace, run, uid, shard) = (runs.namespace, runs.run, runs.uid, attempts.shard)
                AND started_at >= begun_at), started_at) AS since
            FROM attempts INDEXED BY attempts_unfinished CROSS JOIN runs USING (namespace, run, uid)
            WHERE namespace = ?1 AND ended_at IS NULL";
        self.0.query(sql, params![namespace]).await
    }

    pub(super) async fn attempts_of_run(&self, namespace: &Name, uid: Uid, run: RunId) -> Result<Vec<AttemptRow>> {
        let sql = "SELECT * FROM attempts WHERE namespace = ?1 AND uid = ?2 AND run = ?3 ORDER BY shard, fence";
        Ok(self.0.query::<Row>(sql, params![namespace, uid, run]).await?.into_iter().map(Into::into).collect())
    }

    pub async fn running_by_executor(&self, namespace: &Name) -> Result<BTreeMap<Name, u32>> {
        #[derive(Deserialize)]
        struct Count {
            executor: Name,
            running: u32,
        }
        let sql = "SELECT executor, count(*) AS running FROM attempts INDEXED BY attempts_unfinished
            WHERE namespace = ?1 AND ended_at IS NULL GROUP BY executor";
        let counts: Vec<Count> = self.0.query(sql, params![namespace]).await?;
        Ok(counts.into_iter().map(|count| (count.executor, count.running)).collect())
    }
}
