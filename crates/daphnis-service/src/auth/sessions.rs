//! A session is a sign-in to the console. It stands for a token, so it ends when that token is revoked or expires.

use std::{collections::HashMap, time::Duration};

use daphnis_clock::wall as now;
use daphnis_database::{Database, SignIn};
use daphnis_model::time::{DAY, HOUR, Millis};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{
    auth::tokens::hash,
    error::{Error, ErrorKind, Result},
};

pub const SESSION_LIFE: Millis = 7 * DAY;
const CODE_LIFE: Millis = HOUR;
const DATABASE_WAIT: Duration = Duration::from_secs(2);

pub struct Sessions {
    database: Database,
    /// This copy of the sessions, keyed by hash, is used only while the database is down, so jobs can still be stopped.
    known: Mutex<HashMap<String, SignIn>>,
    /// This holds the hash of a code that can be traded once for a session, and the sign-in that the code stands for.
    code: Mutex<Option<(String, SignIn)>>,
}

impl Sessions {
    pub fn new(database: Database, code: Option<&str>, token_hash: &str) -> Self {
        let code =
            code.map(|code| (hash(code), SignIn { token_hash: token_hash.into(), expires_at: now() + CODE_LIFE }));
        Self { database, known: Mutex::default(), code: Mutex::new(code) }
    }

    /// Returns the hash of the token that the session stands for.
    pub async fn token_hash(&self, secret: &str) -> Result<String> {
        let key = hash(secret);
        let found = match timeout(DATABASE_WAIT, self.database.session(&key)).await {
            Ok(Ok(None)) => self.known.lock().remove(&key).and(None),
            Ok(Ok(Some(session))) => Some(self.known.lock().entry(key).or_insert(session).clone()),
            _ => Some(self.known.lock().get(&key).cloned().ok_or_else(database_is_down)?),
        };
        let current = found.filter(|session| session.expires_at > now());
        current.map(|session| session.token_hash).ok_or_else(|| Error::new(ErrorKind::Unauthenticated, "sign in first"))
    }

    /// Uses up the one-time code, and returns the hash of its token.
    pub fn redeem(&self, code: &str) -> Option<String> {
        let (_, taken) = self.code.lock().take_if(|(code_hash, _)| *code_hash == hash(code))?;
        (taken.expires_at > now()).then_some(taken.token_hash)
    }

    /// Returns the secret of the new session.
    pub async fn begin(&self, token_hash: String) -> Result<String> {
        let secret = daphnis_store::random_token().map_err(anyhow::Error::from)?;
        let (key, session) = (hash(&secret), SignIn { token_hash, expires_at: now() + SESSION_LIFE });
        let stored = timeout(5 * DATABASE_WAIT, self.database.add_session(&key, &session)).await;
        stored.ok().and_then(|stored| stored.ok()).ok_or_else(database_is_down)?;
        let mut known = self.known.lock();
        known.retain(|_, session| session.expires_at > now());
        known.insert(key, session);
        Ok(secret)
    }
}

fn database_is_down() -> Error {
    Error::unavailable("the server cannot reach its database, which has the sessions; `daphnis force-stop` still works")
}
