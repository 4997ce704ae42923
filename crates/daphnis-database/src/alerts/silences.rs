//! Silences keep alerts from being sent for a while.

use anyhow::Result;
use daphnis_model::{
    api::SilenceRow,
    encode_text,
    name::{Name, Uid},
    time::WallTime,
};

use crate::{database::Database, sql::statement::params};

impl Database {
    /// Returns the silences that have not ended, the next to end first.
    pub async fn silences(&self, namespace: &Name) -> Result<Vec<SilenceRow>> {
        let sql = "SELECT silence AS value FROM silences WHERE namespace = ?1 AND ends_at > ?2 ORDER BY ends_at, id";
        let texts: Vec<String> = self.sql.values(sql, params![namespace, daphnis_clock::wall()]).await?;
        texts.iter().map(|text| Ok(serde_json::from_str(text)?)).collect()
    }

    pub async fn add_silence(&self, namespace: &Name, silence: &SilenceRow) -> Result<()> {
        let row = params![namespace, silence.id, WallTime::from(silence.until), encode_text(silence)];
        self.sql.write(vec![("INSERT INTO silences VALUES (?1, ?2, ?3, ?4)", row)]).await
    }

    pub async fn remove_silence(&self, namespace: &Name, id: Uid) -> Result<()> {
        self.sql.write(vec![("DELETE FROM silences WHERE namespace = ?1 AND id = ?2", params![namespace, id])]).await
    }
}
