//! A delivery is a message on its way to a channel.

use std::collections::BTreeSet;

use anyhow::Result;
use daphnis_model::{
    name::{Name, Uid},
    time::WallTime,
};
use serde::Deserialize;

use crate::{
    database::{Database, new_uid},
    sql::statement::params,
};

pub(crate) const QUEUE: &str = "INSERT INTO deliveries VALUES (?1, ?2, ?3, ?4, ?5, 0, ?5, NULL, NULL, ?6)";

#[derive(Clone, Deserialize)]
pub struct Delivery {
    pub id: Uid,
    pub namespace: Name,
    pub channel: Name,
    /// This is a recipient, an incident of PagerDuty, or empty. The deliveries of one part wait for no others.
    pub part: String,
    /// The notice is stored as JSON.
    pub notice: String,
    pub at: WallTime,
    pub tries: u32,
    pub next_at: WallTime,
}

impl Database {
    /// Returns only the oldest delivery of each part, so that a recovery is never sent before its alert.
    pub async fn next_deliveries(&self) -> Result<Vec<Delivery>> {
        let sql = "SELECT deliveries.* FROM (SELECT namespace, channel, part, min(at) AS at FROM deliveries
                WHERE next_at IS NOT NULL GROUP BY namespace, channel, part) AS oldest
            CROSS JOIN deliveries USING (namespace, channel, part, at) WHERE next_at IS NOT NULL
            ORDER BY namespace, channel, next_at";
        self.sql.query(sql, Vec::new()).await
    }

    /// Returns whether this server won the right to try the delivery. If this server dies, another one tries at
    /// `until`.
    pub async fn claim_delivery(&self, delivery: &Delivery, until: WallTime) -> Result<bool> {
        let sql = "UPDATE deliveries SET tries = tries + 1, next_at = ?3 WHERE id = ?1 AND tries = ?2 AND next_at IS NOT NULL";
        self.sql.write_if((sql, params![delivery.id, delivery.tries, until]), Vec::new()).await
    }

    /// Replaces a delivery with one for each of these parts.
    pub async fn split_delivery(&self, whole: &Delivery, parts: &[String]) -> Result<()> {
        let Delivery { id, namespace, channel, notice, at, .. } = whole;
        let rows = BTreeSet::from_iter(parts)
            .into_iter()
            .map(|part| (QUEUE, params![new_uid(), namespace, channel, notice, at, part]));
        self.sql.write_if(("DELETE FROM deliveries WHERE id = ?1", params![id]), rows.collect()).await.map(drop)
    }

    /// Records a test message. One that is accepted also shows that the errors of the waiting messages are out of date.
    pub async fn record_test(&self, namespace: &Name, channel: &Name, error: Option<&str>) -> Result<()> {
        const TEST: &str = "INSERT INTO deliveries VALUES (?1, ?2, ?3, '', ?4, 1, NULL, ?5, ?6, '')";
        const CLEAR: &str =
            "UPDATE deliveries SET error = NULL WHERE namespace = ?1 AND channel = ?2 AND next_at IS NOT NULL";
        let now = daphnis_clock::wall();
        let test = (TEST, params![new_uid(), namespace, channel, now, error.is_none().then_some(now), error]);
        self.sql
            .write([test].into_iter().chain(error.is_none().then(|| (CLEAR, params![namespace, channel]))).collect())
            .await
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
