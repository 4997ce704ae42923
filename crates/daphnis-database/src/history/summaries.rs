//! These summaries are cheap enough for the console to request them every second.

use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_engine::alerts::Incident;
use daphnis_model::{
    api::Outcome,
    encode_text,
    logs::AttemptId,
    name::{Name, Uid},
    run::{RunId, State},
    time::{Millis, WallTime},
};
use serde::Deserialize;

use crate::{
    database::Database,
    history::{
        activity::Activity,
        ids::{NAME, OF_OUTER_RUN, USING_RUN, of_run, run_id},
        runs::shards_of_run,
    },
    sql::statement::params,
};

const MOST_INCIDENTS: u32 = 5000;

/// An attempt that has not ended.
#[derive(Deserialize)]
pub struct UnfinishedAttempt {
    pub job: Name,
    #[serde(flatten, deserialize_with = "run_id")]
    pub run: RunId,
    pub shard: u32,
    pub stage: Option<Name>,
    pub executor: Name,
    pub state: State,
    pub started_at: WallTime,
}

impl Database {
    /// Returns the activity in each step, keyed by the number of steps since `from`. Steps with no activity are left
    /// out.
    pub async fn activity(&self, namespace: &Name, from: WallTime, step: Millis) -> Result<BTreeMap<i64, Activity>> {
        #[derive(Deserialize)]
        struct Row {
            step: i64,
            #[serde(flatten)]
            activity: Activity,
        }
        let sql = "SELECT (at - ?2) / ?3 AS step, CAST(sum(succeeded) AS BIGINT) AS succeeded,
                CAST(sum(troubled) AS BIGINT) AS troubled, CAST(sum(other) AS BIGINT) AS other,
                CAST(sum(starts) AS BIGINT) AS starts, CAST(sum(total_lateness) AS BIGINT) AS total_lateness,
                max(worst_lateness) AS worst_lateness
            FROM activity WHERE namespace = ?1 AND at >= ?2 GROUP BY 1";
        let rows: Vec<Row> = self.sql.query(sql, params![namespace, from, step]).await?;
        Ok(rows.into_iter().map(|row| (row.step, row.activity)).collect())
    }

    /// Returns the incidents about failures that were open at some time since `from`.
    pub async fn failures_since(&self, namespace: &Name, from: WallTime) -> Result<Vec<Incident>> {
        let sql =
            "SELECT incident AS value FROM alerts WHERE namespace = ?1 AND event IN ('failed', 'timed_out', 'lost')
            AND (resolved_at IS NULL OR resolved_at >= ?2) ORDER BY first_at DESC LIMIT ?3";
        let texts: Vec<String> = self.sql.values(sql, params![namespace, from, MOST_INCIDENTS]).await?;
        texts.iter().map(|text| Ok(serde_json::from_str(text)?)).collect()
    }

    /// Returns the states of a job's last runs, oldest first.
    pub async fn outcomes(&self, namespace: &Name, job: &Name, uid: Uid, limit: u32) -> Result<Vec<(RunId, State)>> {
        #[derive(Deserialize)]
        struct Row {
            #[serde(flatten, deserialize_with = "run_id")]
            run: RunId,
            expected: u32,
            state: Option<State>,
            heard: u32,
        }
        let sql = format!(
            "SELECT seconds, series, expected, state, count(state) AS heard
            FROM (SELECT seconds, job_id, series, begun_at, coalesce(participants, shards) AS expected
                FROM runs INDEXED BY runs_by_job
                WHERE name_id = {NAME} AND job_id = (SELECT job_id FROM jobs WHERE namespace = ?1 AND uid = ?3)
                ORDER BY begun_at DESC, seconds DESC, series DESC LIMIT ?4) AS last
            LEFT JOIN shards {USING_RUN}
            GROUP BY begun_at, seconds, series, expected, state ORDER BY begun_at, seconds, series"
        );
        let rows: Vec<Row> = self.sql.query(sql, params![namespace, job, uid, limit]).await?;
        let mut outcomes = Vec::new();
        for groups in rows.chunk_by(|a, b| a.run == b.run) {
            let Row { run, expected, .. } = groups[0];
            let mut states: Vec<State> = groups.iter().filter_map(|group| group.state).collect();
            // A shard without a row is either covered by a stretch, or has not been reported to history yet.
            if groups.iter().map(|group| group.heard).sum::<u32>() < expected {
                states = self.shard_states(namespace, uid, run).await?.into_values().collect();
                states.extend((states.len() < expected as usize).then_some(State::Queued));
            }
            outcomes.push((run, State::of_run(states)));
        }
        Ok(outcomes)
    }

    /// Returns the newest run of each of these jobs that has ended.
    /// A run for a past time, such as one of a backfill, does not hide the outcome of a later time.
    pub async fn last_outcomes(&self, namespace: &Name, jobs: &[Uid]) -> Result<BTreeMap<Uid, Outcome>> {
        #[derive(Deserialize)]
        struct Row {
            uid: Uid,
            #[serde(flatten, deserialize_with = "run_id")]
            run: RunId,
            state: State,
        }
        let sql = format!(
            "WITH last AS MATERIALIZED (SELECT uid, job_id, name_id, (SELECT begun_at FROM runs INDEXED BY runs_by_job
                    WHERE (name_id, job_id) = (jobs.name_id, jobs.job_id) AND coalesce(participants, runs.shards) <=
                        (SELECT count(*) FROM shards WHERE {OF_OUTER_RUN} AND state NOT IN ('queued', 'running', 'stopping'))
                    AND (series = 0 OR NOT EXISTS (SELECT 1 FROM runs AS later INDEXED BY runs_by_job
                        WHERE (later.name_id, later.job_id) = (runs.name_id, runs.job_id) AND later.seconds > runs.seconds
                        AND later.begun_at > 1000 * runs.seconds AND later.begun_at < runs.begun_at))
                    ORDER BY begun_at DESC LIMIT 1) AS begun_at
                FROM json_each(?1) CROSS JOIN jobs ON namespace = ?2 AND uid = value ->> 0)
            SELECT DISTINCT uid, seconds, series, state
            FROM last CROSS JOIN runs INDEXED BY runs_by_job USING (name_id, job_id, begun_at) CROSS JOIN shards {USING_RUN}
            ORDER BY uid, seconds, series"
        );
        let list = encode_text(&jobs.iter().map(|uid| [uid]).collect::<Vec<_>>());
        let rows: Vec<Row> = self.sql.query(sql, params![list, namespace]).await?;
        let outcomes = rows.chunk_by(|a, b| (a.uid, a.run) == (b.uid, b.run)).map(|rows| {
            (rows[0].uid, Outcome { run: rows[0].run, state: State::of_run(rows.iter().map(|row| row.state)) })
        });
        Ok(outcomes.filter(|(_, outcome)| outcome.state.is_final()).collect())
    }

    /// Returns the state of each shard of the run that has been reported to history.
    pub async fn shard_states(&self, namespace: &Name, uid: Uid, run: RunId) -> Result<BTreeMap<u32, State>> {
        #[derive(Deserialize)]
        struct Group {
            state: State,
            numbers: String,
        }
        let sql = format!(
            "SELECT state, string_agg(CAST(shard AS TEXT), ',') AS numbers
            FROM ({}) AS known GROUP BY state",
            shards_of_run()
        );
        let groups: Vec<Group> = self.sql.query(sql, of_run(namespace, uid, run)).await?;
        let shards = groups
            .iter()
            .flat_map(|group| group.numbers.split(',').filter_map(|number| Some((number.parse().ok()?, group.state))));
        Ok(shards.collect())
    }

    /// Returns the attempts that have not ended, oldest first.
    pub async fn unfinished_attempts(
        &self,
        namespace: &Name,
        executor: Option<&Name>,
        limit: u32,
    ) -> Result<Vec<UnfinishedAttempt>> {
        let sql = "SELECT job, seconds, series, shard, stage, executor, state, started_at
            FROM unfinished_attempts CROSS JOIN jobs USING (job_id)
            WHERE namespace = ?1 AND executor = coalesce(?2, executor)
            ORDER BY started_at LIMIT ?3";
        self.sql.query(sql, params![namespace, executor, limit]).await
    }

    /// Returns the offset to read from in order to get at least the last `bytes` of a log.
    pub async fn log_tail_offset(&self, namespace: &Name, id: AttemptId, bytes: u64) -> Result<u64> {
        const OF_LOG: &str = "FROM logs WHERE namespace = ?1 AND uid = ?2 AND slot = ?3 AND fence = ?4";
        let sql = format!("SELECT max(start) AS value {OF_LOG} AND start <= (SELECT max(start) {OF_LOG}) - ?5");
        Ok(self
            .sql
            .values(&sql, params![namespace, id.job, id.record_index, id.fence, bytes])
            .await?
            .pop()
            .unwrap_or(0))
    }
}
