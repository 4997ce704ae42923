//! Removes old runs, with all that belongs to them.

use anyhow::Result;
use daphnis_model::{
    name::{Name, Uid},
    run::RunId,
    time::Millis,
};
use serde::Deserialize;

use super::{History, database::params};

/// Small writes, so that the journal is never kept waiting for long.
const RUNS_PER_WRITE: u32 = 200;

const DELETES: [&str; 5] = [
    "DELETE FROM logs WHERE namespace = ?1 AND uid = ?2
        AND (slot, fence) IN (SELECT slot, fence FROM attempts WHERE namespace = ?1 AND uid = ?2 AND run = ?3)",
    "DELETE FROM attempts WHERE namespace = ?1 AND uid = ?2 AND run = ?3",
    "DELETE FROM stretches WHERE namespace = ?1 AND uid = ?2 AND run = ?3",
    "DELETE FROM shards WHERE namespace = ?1 AND uid = ?2 AND run = ?3",
    "DELETE FROM runs WHERE namespace = ?1 AND uid = ?2 AND run = ?3",
];

impl History {
    /// A run stays while any shard of it is unfinished, or has changed since `cutoff`.
    pub async fn forget_before(&self, cutoff: Millis) -> Result<()> {
        #[derive(Deserialize)]
        struct Old {
            namespace: Name,
            uid: Uid,
            run: RunId,
        }
        let sql = "SELECT namespace, uid, run FROM runs
            WHERE namespace IN (SELECT DISTINCT namespace FROM revisions) AND begun_at < ?1 AND NOT EXISTS (
                SELECT 1 FROM shards WHERE (namespace, run, uid) = (runs.namespace, runs.run, runs.uid)
                AND (at >= ?1 OR state IN ('queued', 'running', 'stopping')))
            LIMIT ?2";
        loop {
            let old: Vec<Old> = self.0.query(sql, params![cutoff, RUNS_PER_WRITE]).await?;
            if old.is_empty() {
                return Ok(());
            }
            let deletes = old.iter().flat_map(|old| DELETES.map(|sql| (sql, params![old.namespace, old.uid, old.run])));
            self.0.write(deletes.collect()).await?;
        }
    }
}
