//! Channels are kept in the database and not in the store, so that no executor can read a webhook's URL.

use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_model::{
    alert::Channel,
    api::{ChannelRow, DroppedMessage},
    encode_text,
    name::Name,
    time::{WallTime, timestamp},
};
use serde::Deserialize;

use crate::{database::Database, sql::statement::params};

/// A test is stored without its notice, and does not count as dropped.
const IS_DROPPED: &str = "next_at IS NULL AND sent_at IS NULL AND notice <> ''";
const LISTED_DROPS: u32 = 10;

#[derive(Deserialize)]
struct Row {
    name: Name,
    spec: String,
    #[serde(default)]
    is_trusted: u8,
    #[serde(default)]
    pending: u32,
    #[serde(default)]
    dropped: u32,
    last_sent_at: Option<WallTime>,
    error: Option<String>,
}

#[derive(Clone, PartialEq)]
pub struct StoredChannel {
    pub channel: Channel,
    /// An admin of the cluster has chosen where the channel posts to.
    pub is_trusted: bool,
}

impl Database {
    pub async fn channels(&self, namespace: &Name) -> Result<BTreeMap<Name, Channel>> {
        Ok(self.stored_channels(namespace).await?.into_iter().map(|(name, stored)| (name, stored.channel)).collect())
    }

    pub async fn stored_channels(&self, namespace: &Name) -> Result<BTreeMap<Name, StoredChannel>> {
        let rows: Vec<Row> = self.sql.query("SELECT * FROM channels WHERE namespace = ?1", params![namespace]).await?;
        let read = |Row { name, spec, is_trusted, .. }| {
            Ok((name, StoredChannel { channel: serde_json::from_str(&spec)?, is_trusted: is_trusted != 0 }))
        };
        rows.into_iter().map(read).collect()
    }

    /// Creates or replaces each channel. A channel that is given as `None` is removed.
    pub async fn set_channels(&self, namespace: &Name, channels: &[(&Name, Option<&StoredChannel>)]) -> Result<()> {
        let set = "INSERT INTO channels VALUES (?1, ?2, ?3, ?4)
            ON CONFLICT (namespace, name) DO UPDATE SET spec = ?3, is_trusted = ?4";
        let statements = channels.iter().map(|(name, channel)| match channel {
            Some(stored) => (set, params![namespace, name, encode_text(&stored.channel), stored.is_trusted]),
            None => ("DELETE FROM channels WHERE namespace = ?1 AND name = ?2", params![namespace, name]),
        });
        self.sql.write(statements.collect()).await
    }

    /// Lists the channels with their URLs hidden.
    pub async fn channel_rows(&self, namespace: &Name) -> Result<Vec<ChannelRow>> {
        const ITS: &str = "FROM deliveries WHERE namespace = ?1 AND channel = channels.name";
        let sql = format!(
            "SELECT name, spec, (SELECT count(*) {ITS} AND next_at IS NOT NULL) AS pending,
                (SELECT count(*) {ITS} AND {IS_DROPPED}) AS dropped,
                (SELECT sent_at {ITS} AND sent_at IS NOT NULL ORDER BY at DESC LIMIT 1) AS last_sent_at,
                (SELECT error {ITS} AND error IS NOT NULL AND (next_at IS NOT NULL OR at >= coalesce(
                    (SELECT at {ITS} AND sent_at IS NOT NULL ORDER BY at DESC LIMIT 1), 0)) ORDER BY at DESC LIMIT 1) AS error
            FROM channels WHERE namespace = ?1 ORDER BY name"
        );
        let mut rows = Vec::new();
        for Row { name, spec, pending, dropped, last_sent_at, error, .. } in
            self.sql.query(sql, params![namespace]).await?
        {
            let (channel, last_sent_at) =
                (serde_json::from_str::<Channel>(&spec)?.redacted(), last_sent_at.map(timestamp));
            let last_dropped = if dropped > 0 { self.last_dropped(namespace, &name).await? } else { Vec::new() };
            rows.push(ChannelRow { name, channel, pending, last_sent_at, error, dropped, last_dropped });
        }
        Ok(rows)
    }

    async fn last_dropped(&self, namespace: &Name, channel: &Name) -> Result<Vec<DroppedMessage>> {
        #[derive(Deserialize)]
        struct Dropped {
            at: WallTime,
            notice: String,
            error: String,
        }
        #[derive(Deserialize)]
        struct Notice {
            title: String,
        }
        let sql = format!(
            "SELECT at, notice, error FROM deliveries WHERE namespace = ?1 AND channel = ?2 AND {IS_DROPPED} ORDER BY at DESC LIMIT ?3"
        );
        let rows: Vec<Dropped> = self.sql.query(sql, params![namespace, channel, LISTED_DROPS]).await?;
        let message = |Dropped { at, notice, error }| {
            Ok(DroppedMessage { at: timestamp(at), title: serde_json::from_str::<Notice>(&notice)?.title, error })
        };
        rows.into_iter().map(message).collect()
    }
}
