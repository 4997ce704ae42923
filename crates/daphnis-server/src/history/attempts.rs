use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_model::{
    api::{AttemptQuery, AttemptRow},
    logs::AttemptId,
    name::{Name, Uid},
    run::{RunId, State},
    time::{Millis, timestamp},
};
use serde::Deserialize;

use super::{Filter, History, database::params};

#[derive(Deserialize)]
struct Row {
    uid: Uid,
    run: RunId,
    shard: u32,
    fence: u64,
    slot: u32,
    job: Name,
    number: u32,
    stage: Option<Name>,
    executor: Name,
    state: State,
    hook_only: u8,
    exit_code: Option<i32>,
    message: Option<String>,
    started_at: Millis,
    ended_at: Option<Millis>,
    log_bytes: Option<u64>,
}

impl From<Row> for AttemptRow {
    fn from(row: Row) -> Self {
        Self {
            id: AttemptId { job: row.uid, slot: row.slot, fence: row.fence },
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
        limit: u32,
    ) -> Result<Vec<AttemptRow>> {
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
        let (tables, order) = if is_unfinished {
            ("attempts CROSS JOIN runs", "")
        } else {
            ("runs CROSS JOIN attempts", "begun_at DESC,")
        };
        let sql = format!(
            "SELECT attempts.* FROM {tables} USING (namespace, run, uid) WHERE {} ORDER BY {order} started_at DESC, shard, fence DESC LIMIT {limit}",
            filter.clause()
        );
        Ok(self.0.query::<Row>(sql, filter.values).await?.into_iter().map(Into::into).collect())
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
        let sql = "SELECT executor, count(*) AS running FROM attempts WHERE namespace = ?1 AND ended_at IS NULL GROUP BY executor";
        let counts: Vec<Count> = self.0.query(sql, params![namespace]).await?;
        Ok(counts.into_iter().map(|count| (count.executor, count.running)).collect())
    }
}
