//! Tokens, of which only the hashes are kept.

use anyhow::Result;
use daphnis_model::{
    access::{Role, TokenRow},
    name::Name,
    time::{WallTime, timestamp},
};
use serde::Deserialize;

use crate::{database::Database, sql::statement::params};

#[derive(Deserialize)]
struct Row {
    name: Name,
    hash: String,
    role: Role,
    namespace: Option<Name>,
    created_by: String,
    created_at: WallTime,
    expires_at: Option<WallTime>,
}

impl Row {
    fn with_hash(self) -> (String, TokenRow) {
        let Self { name, hash, role, namespace, created_by, created_at, expires_at } = self;
        let (created_at, expires_at) = (timestamp(created_at), expires_at.map(timestamp));
        (hash, TokenRow { name, role, namespace, created_by, created_at, expires_at })
    }
}

impl Database {
    /// Returns the tokens with their hashes, newest first.
    pub async fn tokens(&self) -> Result<Vec<(String, TokenRow)>> {
        let rows: Vec<Row> = self.sql.query("SELECT * FROM tokens ORDER BY created_at DESC", Vec::new()).await?;
        Ok(rows.into_iter().map(Row::with_hash).collect())
    }

    pub async fn token(&self, hash: &str) -> Result<Option<TokenRow>> {
        let mut rows: Vec<Row> = self.sql.query("SELECT * FROM tokens WHERE hash = ?1", params![hash]).await?;
        Ok(rows.pop().map(|row| row.with_hash().1))
    }

    /// Returns false if the name is taken in the token's namespace.
    pub async fn add_token(&self, token: &TokenRow, hash: &str) -> Result<bool> {
        let TokenRow { name, role, namespace, created_by, created_at, expires_at } = token;
        let (at, expires_at) = (WallTime::from(*created_at), expires_at.map(WallTime::from));
        let sql = "INSERT INTO tokens VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO NOTHING";
        let insert = (sql, params![name, hash, role, namespace, created_by, at, expires_at]);
        self.sql.write_if(insert, Vec::new()).await
    }

    pub async fn remove_token(&self, hash: &str) -> Result<()> {
        self.sql.write(vec![("DELETE FROM tokens WHERE hash = ?1", params![hash])]).await
    }
}
