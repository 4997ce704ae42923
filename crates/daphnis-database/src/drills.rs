//! Live drills and their reports.

use anyhow::Result;
use daphnis_model::{
    api::{Drill, Report},
    encode_text,
    name::{Name, Uid},
    time::WallTime,
};
use serde::Deserialize;

use crate::{database::Database, sql::statement::params};

const LISTED: u32 = 200;

impl Database {
    /// Returns the newest drills, newest first.
    pub async fn drills(&self, namespace: &Name) -> Result<Vec<Drill>> {
        let sql = "SELECT drill AS value FROM drills WHERE namespace = ?1 ORDER BY started_at DESC LIMIT ?2";
        self.sql
            .values::<String>(sql, params![namespace, LISTED])
            .await?
            .iter()
            .map(|text| Ok(serde_json::from_str(text)?))
            .collect()
    }

    /// Returns the drill with the number of its changes.
    pub async fn drill(&self, namespace: &Name, id: Uid) -> Result<Option<(Drill, u64)>> {
        #[derive(Deserialize)]
        struct Row {
            drill: String,
            revision: u64,
        }
        let sql = "SELECT drill, revision FROM drills WHERE namespace = ?1 AND id = ?2";
        let found = self.sql.query::<Row>(sql, params![namespace, id]).await?.pop();
        found.map(|row| Ok((serde_json::from_str(&row.drill)?, row.revision))).transpose()
    }

    /// Returns false, and changes nothing, if the drill has reached this revision already.
    pub async fn save_drill(
        &self,
        namespace: &Name,
        drill: &Drill,
        revision: u64,
        report: Option<&Report>,
    ) -> Result<bool> {
        let sql = "INSERT INTO drills VALUES (?1, ?2, ?3, ?4, ?5, ?6)
            ON CONFLICT (namespace, id) DO UPDATE SET revision = ?4, drill = ?5, report = ?6 WHERE drills.revision < ?4";
        let row = params![
            namespace,
            drill.id,
            WallTime::from(drill.started_at),
            revision,
            encode_text(drill),
            report.map(encode_text)
        ];
        self.sql.write_if((sql, row), Vec::new()).await
    }

    pub async fn drill_report(&self, namespace: &Name, id: Uid) -> Result<Option<Report>> {
        let sql = "SELECT report AS value FROM drills WHERE namespace = ?1 AND id = ?2";
        let found = self.sql.values::<String>(sql, params![namespace, id]).await?.pop();
        Ok(found.map(|text| serde_json::from_str(&text)).transpose()?)
    }
}
