//! Records which executors joined and left, and the gaps that they left in history.

use anyhow::Result;
use daphnis_model::{
    count,
    explanation::Gap,
    name::{Name, Uid},
    time::{Millis, WallTime},
};
use serde::Deserialize;

use crate::{database::Database, sql::statement::params};

pub(crate) const JOINED: &str =
    "INSERT INTO incarnations VALUES (?1, ?2, ?3, ?4, ?5, 'joined', NULL) ON CONFLICT DO NOTHING";
pub(crate) const LEFT: &str = "INSERT INTO incarnations VALUES (?1, ?2, ?3, ?4, 0, 'left', NULL) ON CONFLICT (namespace, uid) DO UPDATE SET state = 'left'";
pub(crate) const GAP_OPENED: &str = "INSERT INTO gaps VALUES (?1, ?2, ?3, ?4, NULL, NULL) ON CONFLICT DO NOTHING";
pub(crate) const GAP_CLOSED: &str = "INSERT INTO gaps VALUES (?1, ?2, ?3, ?4, ?5, ?6)
    ON CONFLICT (namespace, uid) DO UPDATE SET last_at = excluded.last_at, loss = excluded.loss";

#[derive(Deserialize)]
pub struct Incarnation {
    pub uid: Uid,
    pub executor: Name,
}

pub(crate) fn describe_loss(folded: u64, dropped: u64, interrupted: bool) -> Option<String> {
    let losses = [
        (folded > 0).then(|| format!("{} kept without attempts or logs", count(folded, "outcome"))),
        (dropped > 0).then(|| format!("{} not kept", count(dropped, "outcome"))),
        interrupted.then(|| "the executor died meanwhile, so some outcomes may be missing".into()),
    ];
    Some(losses.into_iter().flatten().collect::<Vec<_>>().join("; ")).filter(|loss| !loss.is_empty())
}

impl Database {
    /// Returns the incarnations that have joined and are not known to be gone.
    pub async fn incarnations(&self, namespace: &Name) -> Result<Vec<Incarnation>> {
        self.sql.query("SELECT * FROM incarnations WHERE namespace = ?1 AND state = 'joined'", params![namespace]).await
    }

    pub async fn joined_at(&self, namespace: &Name, incarnation: Uid) -> Result<Option<WallTime>> {
        let sql = "SELECT at AS value FROM incarnations WHERE namespace = ?1 AND uid = ?2";
        Ok(self.sql.values(sql, params![namespace, incarnation]).await?.pop())
    }

    /// Returns the names of all executors that history remembers.
    pub async fn executor_names(&self, namespace: &Name) -> Result<Vec<Name>> {
        self.sql
            .values("SELECT DISTINCT executor AS value FROM incarnations WHERE namespace = ?1", params![namespace])
            .await
    }

    /// Returns the last executor that joined in this range.
    pub async fn last_joined(&self, namespace: &Name, from: WallTime, to: WallTime) -> Result<Option<Name>> {
        let sql = "SELECT executor AS value FROM incarnations WHERE namespace = ?1 AND at BETWEEN ?2 AND ?3
            ORDER BY at DESC LIMIT 1";
        Ok(self.sql.values(sql, params![namespace, from, to]).await?.pop())
    }

    /// Returns the longest session timeout among the executors that joined before `time` and did not leave cleanly.
    pub async fn longest_session(&self, namespace: &Name, time: WallTime) -> Result<Millis> {
        let sql = "SELECT max(session_timeout) AS value FROM incarnations WHERE namespace = ?1 AND at < ?2 AND state <> 'left'";
        Ok(self.sql.values(sql, params![namespace, time]).await?.pop().unwrap_or(0))
    }

    /// Records that outcomes are unknown in this range.
    pub async fn note_lost_store(&self, namespace: &Name, from: WallTime, to: WallTime) -> Result<()> {
        let loss = "its data was lost, with any outcomes that had not reached a server";
        self.sql
            .write(vec![(GAP_CLOSED, params![namespace, crate::database::new_uid(), "ZooKeeper", from, to, loss])])
            .await
    }

    /// Returns the gaps that overlap the range and that are still open or have lost data.
    pub async fn gaps(&self, namespace: &Name, from: WallTime, to: WallTime) -> Result<Vec<Gap>> {
        let sql = "SELECT * FROM gaps WHERE namespace = ?1 AND first_at <= ?3
            AND (last_at IS NULL OR (last_at >= ?2 AND loss IS NOT NULL)) ORDER BY first_at";
        self.sql.query(sql, params![namespace, from, to]).await
    }
}
