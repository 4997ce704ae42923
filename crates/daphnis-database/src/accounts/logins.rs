//! Records the people who have signed in through OpenID Connect. Only the hash of a login's secret is kept.

use anyhow::Result;
use daphnis_model::{encode_text, time::WallTime};
use serde::Deserialize;

use crate::{database::Database, sql::statement::params};

#[derive(Clone)]
pub struct Login {
    pub name: String,
    pub groups: Vec<String>,
    pub expires_at: WallTime,
}

#[derive(Deserialize)]
struct Row {
    hash: String,
    name: String,
    group_names: String,
    expires_at: WallTime,
}

impl Row {
    fn with_hash(self) -> Result<(String, Login)> {
        Ok((
            self.hash,
            Login { name: self.name, groups: serde_json::from_str(&self.group_names)?, expires_at: self.expires_at },
        ))
    }
}

impl Database {
    /// Returns false if an answer with this nonce has signed somebody in before.
    pub async fn add_login(&self, hash: &str, nonce: &str, login: &Login) -> Result<bool> {
        let insert = "INSERT INTO logins VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO NOTHING";
        let row = params![hash, nonce, login.name, encode_text(&login.groups), login.expires_at];
        let expired =
            ("DELETE FROM logins WHERE expires_at < ?1", params![daphnis_clock::wall() - daphnis_model::time::DAY]);
        self.sql.write_if((insert, row), vec![expired]).await
    }

    pub async fn login(&self, hash: &str) -> Result<Option<Login>> {
        let mut rows: Vec<Row> = self.sql.query("SELECT * FROM logins WHERE hash = ?1", params![hash]).await?;
        rows.pop().map(|row| Ok(row.with_hash()?.1)).transpose()
    }

    /// Returns the logins that have not expired, with their hashes.
    pub async fn logins(&self) -> Result<Vec<(String, Login)>> {
        let sql = "SELECT * FROM logins WHERE expires_at > ?1";
        self.sql.query::<Row>(sql, params![daphnis_clock::wall()]).await?.into_iter().map(Row::with_hash).collect()
    }
}
