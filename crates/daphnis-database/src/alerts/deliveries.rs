//! A delivery is a message on its way to a channel.

use anyhow::Result;
use daphnis_model::{
    name::{Name, Uid},
    time::WallTime,
};
use serde::Deserialize;

use crate::{database::Database, sql::statement::params};

#[derive(Deserialize)]
pub struct Delivery {
    pub id: Uid,
    pub namespace: Name,
    pub channel: Name,
    /// The notice is stored as JSON.
    pub notice: String,
    pub at: WallTime,
    pub tries: u32,
    pub next_at: WallTime,
}

impl Database {
    /// Returns only the oldest delivery of each channel, so that a recovery is never sent before its alert.
    pub async fn next_deliveries(&self) -> Result<Vec<Delivery>> {
        let sql = "SELECT deliveries.* FROM (SELECT namespace, channel, min(at) AS at FROM deliveries
                WHERE next_at IS NOT NULL GROUP BY namespace, channel) AS oldest
            CROSS JOIN deliveries USING (namespace, channel, at) WHERE next_at IS NOT NULL";
        self.sql.query(sql, Vec::new()).await
    }

    /// Returns whether this server won the right to try the delivery. If this server dies, another one tries at
    /// `until`.
    pub async fn claim_delivery(&self, delivery: &Delivery, until: WallTime) -> Result<bool> {
        let sql = "UPDATE deliveries SET tries = tries + 1, next_at = ?3 WHERE id = ?1 AND tries = ?2 AND next_at IS NOT NULL";
        self.sql.write_if((sql, params![delivery.id, delivery.tries, until]), Vec::new()).await
    }

    pub async fn mark_sent(&self, id: Uid, at: WallTime) -> Result<()> {
        let sql = "UPDATE deliveries SET next_at = NULL, sent_at = ?2, error = NULL, notice = '' WHERE id = ?1";
        self.sql.write(vec![(sql, params![id, at])]).await
    }

    /// Records that a try failed. If `next_at` is `None`, the delivery is given up.
    pub async fn mark_unsent(&self, id: Uid, error: &str, next_at: Option<WallTime>) -> Result<()> {
        let sql = "UPDATE deliveries SET next_at = ?3, error = ?2 WHERE id = ?1 AND sent_at IS NULL";
        self.sql.write(vec![(sql, params![id, error, next_at])]).await
    }

    pub async fn pending_deliveries(&self) -> Result<u64> {
        let sql = "SELECT count(*) AS value FROM deliveries WHERE next_at IS NOT NULL";
        Ok(self.sql.values(sql, Vec::new()).await?.pop().unwrap_or(0))
    }
}
