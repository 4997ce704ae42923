//! Who is signed in to the console. Only hashes are kept, of a session and of its token.

use anyhow::Result;
use daphnis_model::time::{Millis, WallTime};
use serde::Deserialize;

use super::{History, database::params};

#[derive(Clone, Deserialize)]
pub struct SignIn {
    pub token_hash: String,
    pub expires_at: WallTime,
}

impl History {
    pub async fn add_session(&self, hash: &str, session: &SignIn) -> Result<()> {
        let expired = ("DELETE FROM sessions WHERE expires_at < ?1", params![crate::now()]);
        let new = ("INSERT INTO sessions VALUES (?1, ?2, ?3)", params![hash, session.token_hash, session.expires_at]);
        self.0.write(vec![expired, new]).await
    }

    pub async fn session(&self, hash: &str) -> Result<Option<SignIn>> {
        Ok(self.0.query("SELECT * FROM sessions WHERE hash = ?1", params![hash]).await?.pop())
    }

    pub async fn remove_session(&self, hash: &str) -> Result<()> {
        self.0.write(vec![("DELETE FROM sessions WHERE hash = ?1", params![hash])]).await
    }
}
