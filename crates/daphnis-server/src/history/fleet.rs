//! Which executors came and went, and the gaps that they left in history.

use anyhow::Result;
use daphnis_model::{
    count,
    name::{Name, Uid},
    time::{Millis, WallTime},
};
use serde::Deserialize;

use super::{History, database::params};

pub(super) const JOINED: &str = "INSERT INTO incarnations VALUES (?1, ?2, ?3, ?4, ?5, 'joined') ON CONFLICT DO NOTHING";
pub(super) const LEFT: &str = "INSERT INTO incarnations VALUES (?1, ?2, ?3, ?4, 0, 'left') ON CONFLICT (namespace, uid) DO UPDATE SET state = 'left'";
pub(super) const GAP_OPENED: &str = "INSERT INTO gaps VALUES (?1, ?2, ?3, ?4, NULL, NULL) ON CONFLICT DO NOTHING";
pub(super) const GAP_CLOSED: &str = "INSERT INTO gaps VALUES (?1, ?2, ?3, ?4, ?5, ?6)
    ON CONFLICT (namespace, uid) DO UPDATE SET last_at = excluded.last_at, loss = excluded.loss";

#[derive(Deserialize)]
pub struct Incarnation {
    pub uid: Uid,
    pub executor: Name,
}

#[derive(Deserialize)]
pub struct Gap {
    pub uid: Uid,
    pub executor: Name,
    pub first_at: WallTime,
    /// `None` while outcomes still wait on the executor.
    pub last_at: Option<WallTime>,
    pub loss: Option<String>,
}

pub(super) fn describe_loss(folded: u64, dropped: u64, interrupted: bool) -> Option<String> {
    let losses = [
        (folded > 0).then(|| format!("{} kept without attempts or logs", count(folded, "outcome"))),
        (dropped > 0).then(|| format!("{} not kept", count(dropped, "outcome"))),
        interrupted.then(|| "the executor died meanwhile, so some outcomes may be missing".into()),
    ];
    Some(losses.into_iter().flatten().collect::<Vec<_>>().join("; ")).filter(|loss| !loss.is_empty())
}

impl History {
    /// Those not known to have gone.
    pub async fn incarnations(&self, namespace: &Name) -> Result<Vec<Incarnation>> {
        self.0.query("SELECT * FROM incarnations WHERE namespace = ?1 AND state = 'joined'", params![namespace]).await
    }

    /// Of all executors that history remembers.
    pub async fn executor_names(&self, namespace: &Name) -> Result<Vec<Name>> {
        self.0
            .values("SELECT DISTINCT executor AS value FROM incarnations WHERE namespace = ?1", params![namespace])
            .await
    }

    /// Of the executors that joined before `time` and did not leave in good order.
    pub async fn longest_session(&self, namespace: &Name, time: WallTime) -> Result<Millis> {
        let sql = "SELECT max(session_timeout) AS value FROM incarnations WHERE namespace = ?1 AND at < ?2 AND state <> 'left'";
        Ok(self.0.values(sql, params![namespace, time]).await?.pop().unwrap_or(0))
    }

    /// Records that outcomes are unknown in this range.
    pub async fn note_lost_store(&self, namespace: &Name, from: WallTime, to: WallTime) -> Result<()> {
        let loss = "its data was lost, with any outcomes that had not reached a server";
        self.0
            .write(vec![(GAP_CLOSED, params![namespace, daphnis_store::new_uid(), "ZooKeeper", from, to, loss])])
            .await
    }

    /// Those that overlap the range, and are still open or have cost something.
    pub async fn gaps(&self, namespace: &Name, from: WallTime, to: WallTime) -> Result<Vec<Gap>> {
        let sql = "SELECT * FROM gaps WHERE namespace = ?1 AND first_at <= ?3
            AND (last_at IS NULL OR (last_at >= ?2 AND loss IS NOT NULL)) ORDER BY first_at";
        self.0.query(sql, params![namespace, from, to]).await
    }
}
