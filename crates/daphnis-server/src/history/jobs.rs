//! A job's revisions, and when it was enabled.

use anyhow::Result;
use daphnis_model::{
    job::JobSpec,
    name::{Name, Uid},
    time::Millis,
};
use serde::Deserialize;

use super::{History, database::params};

pub struct Revision {
    pub number: u32,
    pub at: Millis,
    pub spec: JobSpec,
}

impl History {
    /// Oldest first.
    pub async fn revisions(&self, namespace: &Name, uid: Uid) -> Result<Vec<Revision>> {
        #[derive(Deserialize)]
        struct Row {
            revision: u32,
            at: Millis,
            spec: String,
        }
        let sql = "SELECT * FROM revisions WHERE namespace = ?1 AND uid = ?2 ORDER BY revision";
        let rows: Vec<Row> = self.0.query(sql, params![namespace, uid]).await?;
        rows.into_iter()
            .map(|row| Ok(Revision { number: row.revision, at: row.at, spec: serde_json::from_str(&row.spec)? }))
            .collect()
    }

    /// When the job was disabled, if at `at` it was.
    pub async fn disabled_since(&self, namespace: &Name, uid: Uid, at: Millis) -> Result<Option<Millis>> {
        #[derive(Deserialize)]
        struct Row {
            at: Millis,
            state: String,
        }
        let sql = "SELECT * FROM switches WHERE namespace = ?1 AND uid = ?2 AND at < ?3 ORDER BY at DESC LIMIT 1";
        let last = self.0.query::<Row>(sql, params![namespace, uid, at]).await?.pop();
        Ok(last.filter(|switch| switch.state != "enabled").map(|switch| switch.at))
    }
}
