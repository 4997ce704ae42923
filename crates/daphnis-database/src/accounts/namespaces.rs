//! Keeps a new namespace from inheriting anything of a deleted one with the same name.

use anyhow::Result;
use daphnis_model::{name::Name, time::WallTime};
use serde::Deserialize;

use crate::{database::Database, sql::statement::params};

/// The audit trail is not among these, because the admins of the cluster still need it.
const PURGES: [&str; 25] = [
    "DELETE FROM store_marks WHERE namespace = ?1",
    "DELETE FROM drills WHERE namespace = ?1",
    "DELETE FROM revisions WHERE namespace = ?1",
    "DELETE FROM switches WHERE namespace = ?1",
    "DELETE FROM runs WHERE job_id IN (SELECT job_id FROM jobs WHERE namespace = ?1)",
    "DELETE FROM shard_rows WHERE job_id IN (SELECT job_id FROM jobs WHERE namespace = ?1)",
    "DELETE FROM stretches WHERE job_id IN (SELECT job_id FROM jobs WHERE namespace = ?1)",
    "DELETE FROM outputs WHERE job_id IN (SELECT job_id FROM jobs WHERE namespace = ?1)",
    "DELETE FROM inputs WHERE job_id IN (SELECT job_id FROM jobs WHERE namespace = ?1)",
    "DELETE FROM shard_keys WHERE job_id IN (SELECT job_id FROM jobs WHERE namespace = ?1)",
    "DELETE FROM failures WHERE job_id IN (SELECT job_id FROM jobs WHERE namespace = ?1)",
    "DELETE FROM repair_checks WHERE job_id IN (SELECT job_id FROM jobs WHERE namespace = ?1)",
    "DELETE FROM jobs WHERE namespace = ?1",
    "DELETE FROM silences WHERE namespace = ?1",
    "DELETE FROM pairings WHERE namespace = ?1",
    "DELETE FROM logs WHERE namespace = ?1",
    "DELETE FROM forgotten WHERE namespace = ?1",
    "DELETE FROM activity WHERE namespace = ?1",
    "DELETE FROM incarnations WHERE namespace = ?1",
    "DELETE FROM gaps WHERE namespace = ?1",
    "DELETE FROM channels WHERE namespace = ?1",
    "DELETE FROM signals WHERE namespace = ?1",
    "DELETE FROM alerts WHERE namespace = ?1",
    "DELETE FROM alert_passes WHERE namespace = ?1",
    "DELETE FROM deliveries WHERE namespace = ?1",
];

#[derive(Deserialize)]
struct Deletion {
    at: WallTime,
    generation: u32,
    is_purged: u8,
}

impl Database {
    async fn deletion(&self, namespace: &Name) -> Result<Option<Deletion>> {
        Ok(self.sql.query("SELECT * FROM deletions WHERE namespace = ?1", params![namespace]).await?.pop())
    }

    /// Returns when a namespace of this name was last deleted.
    pub async fn deleted_at(&self, namespace: &Name) -> Result<Option<WallTime>> {
        Ok(self.deletion(namespace).await?.map(|deletion| deletion.at))
    }

    /// Returns the generation that the database takes the namespace to have.
    pub async fn generation(&self, namespace: &Name) -> Result<u32> {
        Ok(self.deletion(namespace).await?.map_or(1, |deletion| deletion.generation))
    }

    /// Removes what a deleted namespace has left, unless that has been done. Returns the generation of its successor.
    ///
    /// `generation` is the store's count. If the store has lost its data, that count is low, so no deletion is new and
    /// history stays for `restore`.
    pub async fn purge_if_deleted(&self, namespace: &Name, generation: u32) -> Result<u32> {
        let known = self.deletion(namespace).await?;
        let (purged, is_purged) = known.map_or((1, true), |known| (known.generation, known.is_purged != 0));
        if generation > purged || !is_purged {
            // The guard is needed because another server may have purged first, and may already be filling the new
            // namespace.
            let guard = "INSERT INTO deletions VALUES (?1, ?2, ?3, 1) ON CONFLICT (namespace) DO UPDATE
                SET at = ?2, generation = ?3, is_purged = 1 WHERE deletions.generation < ?3 OR deletions.is_purged = 0";
            let guard = (guard, params![namespace, daphnis_clock::wall(), generation.max(purged)]);
            // Version 0.1.0 removed the tokens when it deleted a namespace, so any that are left are of a later one.
            let tokens = (generation > purged).then_some("DELETE FROM tokens WHERE namespace = ?1");
            let purges = PURGES.into_iter().chain(tokens).map(|sql| (sql, params![namespace]));
            self.sql.write_if(guard, purges.collect()).await?;
        }
        Ok(generation.max(purged))
    }
}
