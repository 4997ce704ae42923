//! Channels. They are kept here and not in the store, so that no executor can read a webhook's URL.

use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_model::{
    alert::Channel,
    api::ChannelRow,
    name::Name,
    time::{Millis, WallTime, timestamp},
};
use serde::Deserialize;

use super::{History, database::params, json};

#[derive(Deserialize)]
struct Row {
    name: Name,
    spec: String,
    #[serde(default)]
    pending: u32,
    last_sent_at: Option<WallTime>,
    error: Option<String>,
}

impl History {
    pub async fn channels(&self, namespace: &Name) -> Result<BTreeMap<Name, Channel>> {
        let rows: Vec<Row> = self.0.query("SELECT * FROM channels WHERE namespace = ?1", params![namespace]).await?;
        rows.into_iter().map(|row| Ok((row.name, serde_json::from_str(&row.spec)?))).collect()
    }

    /// `None` removes one.
    pub async fn set_channels(&self, namespace: &Name, channels: &[(&Name, Option<&Channel>)]) -> Result<()> {
        let set = "INSERT INTO channels VALUES (?1, ?2, ?3) ON CONFLICT (namespace, name) DO UPDATE SET spec = ?3";
        let statements = channels.iter().map(|(name, channel)| match channel {
            Some(channel) => (set, params![namespace, name, json(channel)]),
            None => ("DELETE FROM channels WHERE namespace = ?1 AND name = ?2", params![namespace, name]),
        });
        self.0.write(statements.collect()).await
    }

    /// With their URLs hidden.
    pub async fn channel_rows(&self, namespace: &Name) -> Result<Vec<ChannelRow>> {
        const ITS: &str = "FROM deliveries WHERE namespace = ?1 AND channel = channels.name";
        let sql = format!(
            "SELECT name, spec, (SELECT count(*) {ITS} AND next_at IS NOT NULL) AS pending,
                (SELECT sent_at {ITS} AND sent_at IS NOT NULL ORDER BY at DESC LIMIT 1) AS last_sent_at,
                (SELECT error {ITS} AND tries > 0 ORDER BY at DESC LIMIT 1) AS error
            FROM channels WHERE namespace = ?1 ORDER BY name"
        );
        let rows = self.0.query::<Row>(sql, params![namespace]).await?.into_iter();
        rows.map(|Row { name, spec, pending, last_sent_at, error }| {
            let channel = serde_json::from_str::<Channel>(&spec)?.redacted();
            Ok(ChannelRow { name, channel, pending, last_sent_at: last_sent_at.map(timestamp), error })
        })
        .collect()
    }

    /// What a later namespace of the same name must not inherit. Runs and the audit trail age out.
    pub async fn forget_namespace(&self, namespace: &Name) -> Result<()> {
        let deletes = [
            "DELETE FROM channels WHERE namespace = ?1",
            "DELETE FROM deliveries WHERE namespace = ?1",
            "DELETE FROM alerts WHERE namespace = ?1",
            "DELETE FROM signals WHERE namespace = ?1",
            "DELETE FROM incarnations WHERE namespace = ?1",
            "DELETE FROM tokens WHERE namespace = ?1",
        ];
        self.0.write(deletes.map(|sql| (sql, params![namespace])).into()).await
    }
}
