//! The numbers that stand for jobs and runs in the large tables, and the SQL that looks them up.

use anyhow::Result;
use daphnis_model::{
    encode_text,
    name::{Name, Uid},
    run::{RunId, RunKind},
    time::{SECOND, WallTime},
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer};

use crate::{
    database::Database,
    sql::{
        filter::Filter,
        statement::{Param, Value, params},
    },
};

/// This is the `job_id` of the job with the uid `?2`, in the namespace `?1`.
pub const JOB: &str = "(SELECT job_id FROM jobs WHERE namespace = ?1 AND uid = ?2)";
/// This is the `name_id` of the jobs with the name `?2`, in the namespace `?1`.
pub const NAME: &str = "(SELECT name_id FROM jobs WHERE namespace = ?1 AND job = ?2 LIMIT 1)";
/// This is the `namespace_id` of the namespace `?1`.
pub const NAMESPACE: &str = "(SELECT namespace_id FROM jobs WHERE namespace = ?1 LIMIT 1)";
/// This condition finds the rows of the run that [`of_run`] names.
pub const OF_RUN: &str =
    "seconds = ?3 AND job_id = (SELECT job_id FROM jobs WHERE namespace = ?1 AND uid = ?2) AND series = ?4";
/// This condition finds the rows that belong to a row of `runs` in an outer query.
pub const OF_OUTER_RUN: &str = "(seconds, job_id, series) = (runs.seconds, runs.job_id, runs.series)";
pub const USING_RUN: &str = "USING (seconds, job_id, series)";
/// These columns name the job of a row of `runs`. With a join instead, PostgreSQL might sort all runs for one page.
pub const JOB_OF_RUN: &str = "(SELECT job FROM jobs WHERE jobs.job_id = runs.job_id) AS job,
    (SELECT uid FROM jobs WHERE jobs.job_id = runs.job_id) AS uid";

/// Expands to a statement that ends with the runs in `?1`, which is a JSON list of their keys.
macro_rules! of_runs {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            " WHERE (seconds, job_id, series) IN (SELECT CAST(value ->> 0 AS BIGINT), CAST(value ->> 1 AS BIGINT),
                CAST(value ->> 2 AS BIGINT) FROM json_each(?1))",
            $after
        )
    };
}
pub(crate) use of_runs;

/// The position of a kind here is its code in `series`.
const KINDS: [RunKind; 4] = [RunKind::Scheduled, RunKind::Manual, RunKind::Upstream, RunKind::Backfill];

pub fn seconds(time: WallTime) -> i64 {
    time.0.div_euclid(SECOND)
}

pub fn series(run: RunId) -> u64 {
    let kind = KINDS.iter().position(|kind| *kind == run.kind).unwrap_or(0);
    run.number.saturating_mul(4) | kind as u64
}

pub fn of_run(namespace: &Name, uid: Uid, run: RunId) -> Vec<Value> {
    params![namespace, uid, seconds(run.at), series(run)]
}

/// Reads a run's id from the columns `seconds` and `series`.
pub fn run_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RunId, D::Error> {
    #[derive(Deserialize)]
    struct Columns {
        seconds: i64,
        series: u64,
    }
    let Columns { seconds, series } = Columns::deserialize(deserializer)?;
    Ok(run_of(seconds, series))
}

pub fn run_of(seconds: i64, series: u64) -> RunId {
    RunId::new(KINDS[series as usize % 4], WallTime(seconds.saturating_mul(SECOND)), series / 4)
}

/// Returns a filter on `runs` for a namespace and, if they are given, for a job's name and its uid.
pub fn filter_runs(namespace: &Name, job: Option<&Name>, uid: Option<Uid>) -> Filter {
    let mut filter = Filter::default();
    filter.bind(namespace.value());
    job.into_iter().for_each(|job| drop(filter.bind(job.value())));
    filter.conditions.push(job.map_or(format!("namespace_id = {NAMESPACE}"), |_| format!("name_id = {NAME}")));
    if let Some(uid) = uid {
        let parameter = filter.bind(uid.value());
        filter.conditions.push(format!("job_id = {}", JOB.replace("?2", &parameter)));
    }
    filter
}

#[derive(Clone, Copy, Deserialize)]
pub struct JobIds {
    uid: Uid,
    pub job_id: i64,
    pub name_id: i64,
    pub namespace_id: i64,
}

impl Database {
    /// Runs a query whose rows are runs.
    pub(crate) async fn run_ids(&self, sql: String, values: Vec<Value>) -> Result<Vec<RunId>> {
        #[derive(Deserialize)]
        struct Row(#[serde(deserialize_with = "run_id")] RunId);
        Ok(self.sql.query::<Row>(sql, values).await?.into_iter().map(|row| row.0).collect())
    }

    /// Returns the numbers of these jobs, and first gives numbers to those that have none.
    ///
    /// They are read each time, because a database that was put back from a backup may have given them out again.
    pub(crate) async fn job_ids(
        &self,
        namespace: &Name,
        jobs: &FxHashMap<Uid, &Name>,
    ) -> Result<FxHashMap<Uid, JobIds>> {
        const RESERVE: &str = "UPDATE job_ids SET last = last + ?1";
        const ADD: &str = "INSERT INTO jobs SELECT last - ?4, ?1, ?2, ?3,
                coalesce((SELECT name_id FROM jobs WHERE namespace = ?1 AND job = ?3 LIMIT 1), last - ?4),
                coalesce((SELECT namespace_id FROM jobs WHERE namespace = ?1 LIMIT 1), last - ?4)
            FROM job_ids WHERE true ON CONFLICT DO NOTHING";
        let mut known = self.known_job_ids(namespace, jobs.keys().collect()).await?;
        let new: Vec<&Uid> = jobs.keys().filter(|uid| !known.contains_key(uid)).collect();
        if !new.is_empty() {
            let count = new.len() as u64;
            let adds =
                new.iter().zip((0..count).rev()).map(|(uid, back)| (ADD, params![namespace, uid, jobs[uid], back]));
            self.sql.write([(RESERVE, params![count])].into_iter().chain(adds).collect()).await?;
            known.extend(self.known_job_ids(namespace, new).await?);
        }
        Ok(known)
    }

    async fn known_job_ids(&self, namespace: &Name, uids: Vec<&Uid>) -> Result<FxHashMap<Uid, JobIds>> {
        if uids.is_empty() {
            return Ok(FxHashMap::default());
        }
        let sql = "SELECT uid, job_id, name_id, namespace_id FROM json_each(?1)
            CROSS JOIN jobs ON namespace = ?2 AND uid = value ->> 0";
        let list: Vec<[&Uid; 1]> = uids.into_iter().map(|uid| [uid]).collect();
        let rows: Vec<JobIds> = self.sql.query(sql, params![encode_text(&list), namespace]).await?;
        Ok(rows.into_iter().map(|ids| (ids.uid, ids)).collect())
    }
}
