//! Tokens, of which only the hashes are kept.

use anyhow::Result;
use daphnis_model::{
    access::{AuditEntry, Role, TokenRow},
    name::Name,
    time::{Millis, WallTime, timestamp},
};
use daphnis_store::new_uid;
use serde::Deserialize;

use super::{History, audit, database::params};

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

impl History {
    /// With their hashes, newest first.
    pub async fn tokens(&self) -> Result<Vec<(String, TokenRow)>> {
        let rows: Vec<Row> = self.0.query("SELECT * FROM tokens ORDER BY created_at DESC", Vec::new()).await?;
        Ok(rows.into_iter().map(Row::with_hash).collect())
    }

    pub async fn token(&self, hash: &str) -> Result<Option<TokenRow>> {
        let mut rows: Vec<Row> = self.0.query("SELECT * FROM tokens WHERE hash = ?1", params![hash]).await?;
        Ok(rows.pop().map(|row| row.with_hash().1))
    }

    /// Returns false if the name is taken.
    pub async fn add_token(&self, token: &TokenRow, hash: &str, entry: &AuditEntry) -> Result<bool> {
        let TokenRow { name, role, namespace, created_by, created_at, expires_at } = token;
        let (at, expires_at) = (WallTime::from(*created_at), expires_at.map(WallTime::from));
        let sql = "INSERT INTO tokens VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO NOTHING";
        let insert = (sql, params![name, hash, role, namespace, created_by, at, expires_at]);
        self.0.write_if(insert, vec![audit::insert(new_uid(), at, namespace.as_ref(), entry)]).await
    }

    pub async fn remove_token(&self, hash: &str, namespace: Option<&Name>, entry: &AuditEntry) -> Result<bool> {
        let entry = audit::insert(new_uid(), crate::now(), namespace, entry);
        self.0.write_if(("DELETE FROM tokens WHERE hash = ?1", params![hash]), vec![entry]).await
    }
}
