//! Records who is signed in to the console. Only the hashes of a session and of its token are kept.

use anyhow::Result;
use daphnis_model::time::{HOUR, WallTime};
use serde::Deserialize;

use crate::{database::Database, sql::statement::params};

#[derive(Clone, Deserialize)]
pub struct SignIn {
    pub token_hash: String,
    pub expires_at: WallTime,
}

impl Database {
    pub async fn add_session(&self, hash: &str, session: &SignIn) -> Result<()> {
        let expired = ("DELETE FROM sessions WHERE expires_at < ?1", params![daphnis_clock::wall()]);
        let new = ("INSERT INTO sessions VALUES (?1, ?2, ?3)", params![hash, session.token_hash, session.expires_at]);
        self.sql.write(vec![expired, new]).await
    }

    pub async fn session(&self, hash: &str) -> Result<Option<SignIn>> {
        Ok(self.sql.query("SELECT * FROM sessions WHERE hash = ?1", params![hash]).await?.pop())
    }

    /// Ends the session or the login with this hash. A login's row stays for a while, because it has the nonce.
    pub async fn sign_out(&self, hash: &str) -> Result<()> {
        let login = ("UPDATE logins SET expires_at = ?2 WHERE hash = ?1", params![hash, daphnis_clock::wall() - HOUR]);
        self.sql.write(vec![("DELETE FROM sessions WHERE hash = ?1", params![hash]), login]).await
    }
}
