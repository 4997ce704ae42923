//! Channels are kept in the database and not in the store, so that no executor can read a webhook's URL.

use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_model::{
    alert::Channel,
    api::ChannelRow,
    encode_text,
    name::Name,
    time::{WallTime, timestamp},
};
use serde::Deserialize;

use crate::{database::Database, sql::statement::params};

#[derive(Deserialize)]
struct Row {
    name: Name,
    spec: String,
    #[serde(default)]
    pending: u32,
    last_sent_at: Option<WallTime>,
    error: Option<String>,
}

impl Database {
    pub async fn channels(&self, namespace: &Name) -> Result<BTreeMap<Name, Channel>> {
        let rows: Vec<Row> = self.sql.query("SELECT * FROM channels WHERE namespace = ?1", params![namespace]).await?;
        rows.into_iter().map(|row| Ok((row.name, serde_json::from_str(&row.spec)?))).collect()
    }

    /// Creates or replaces each channel. A channel that is given as `None` is removed.
    pub async fn set_channels(&self, namespace: &Name, channels: &[(&Name, Option<&Channel>)]) -> Result<()> {
        let set = "INSERT INTO channels VALUES (?1, ?2, ?3) ON CONFLICT (namespace, name) DO UPDATE SET spec = ?3";
        let statements = channels.iter().map(|(name, channel)| match channel {
            Some(channel) => (set, params![namespace, name, encode_text(channel)]),
            None => ("DELETE FROM channels WHERE namespace = ?1 AND name = ?2", params![namespace, name]),
        });
        self.sql.write(statements.collect()).await
    }

    /// Lists the channels with their URLs hidden.
    pub async fn channel_rows(&self, namespace: &Name) -> Result<Vec<ChannelRow>> {
        const ITS: &str = "FROM deliveries WHERE namespace = ?1 AND channel = channels.name";
        let sql = format!(
            "SELECT name, spec, (SELECT count(*) {ITS} AND next_at IS NOT NULL) AS pending,
                (SELECT sent_at {ITS} AND sent_at IS NOT NULL ORDER BY at DESC LIMIT 1) AS last_sent_at,
                (SELECT error {ITS} AND tries > 0 ORDER BY at DESC LIMIT 1) AS error
            FROM channels WHERE namespace = ?1 ORDER BY name"
        );
        let rows = self.sql.query::<Row>(sql, params![namespace]).await?.into_iter();
        rows.map(|Row { name, spec, pending, last_sent_at, error }| {
            let channel = serde_json::from_str::<Channel>(&spec)?.redacted();
            Ok(ChannelRow { name, channel, pending, last_sent_at: last_sent_at.map(timestamp), error })
        })
        .collect()
    }
}
