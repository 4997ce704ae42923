//! Finds the principal that a token stands for, and limits the rate of requests.

use std::{collections::HashMap, io::Write, net::IpAddr, num::NonZeroU32, path::Path, time::Duration};

use anyhow::{Context, ensure};
use daphnis_database::{Database, Login};
use daphnis_model::{
    access::{Role, TokenRow},
    name::Name,
    time::WallTime,
};
use governor::{DefaultKeyedRateLimiter, Quota};
use parking_lot::{Mutex, MutexGuard};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{
    ErrorKind, Grant, GroupRole, Principal,
    auth::logins::principal_of,
    error::{Error, Result},
};

pub const ADMIN_TOKEN_FILE: &str = "admin.token";
/// This is the name of the admin token.
pub const ADMIN: &str = "admin";
/// The key of a login ends with this, and the hash of a token never does.
pub const LOGIN_KEY: &str = "-login";
pub const SIGNED_OUT: &str = "this sign-in has ended; sign in again, as with `daphnis login`";
const SHORTEST: usize = 32;
/// A token may use this many seconds' worth of requests at once.
const BURST_SECONDS: NonZeroU32 = NonZeroU32::MIN.saturating_add(9);
const WRONG_TOKENS_PER_SECOND: NonZeroU32 = NonZeroU32::MIN.saturating_add(9);
const DATABASE_WAIT: Duration = Duration::from_secs(2);
const REFRESH: Duration = Duration::from_secs(15);

pub struct Tokens {
    admin_hash: String,
    database: Database,
    /// This copy of the tokens, keyed by hash, is used only while the database is down, so jobs can still be stopped.
    known: Mutex<HashMap<String, TokenRow>>,
    /// This copy of the logins is kept for the same reason.
    logins: Mutex<HashMap<String, Login>>,
    roles: Vec<GroupRole>,
    rate_limit: NonZeroU32,
    requests: DefaultKeyedRateLimiter<(Option<Name>, String)>,
    failures: DefaultKeyedRateLimiter<IpAddr>,
}

/// Tokens are long and random, so a quick hash is enough.
pub fn hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

/// Reads the admin token from the file `given`. Without that file, reads the token in the data folder, which the first
/// start of the server creates.
pub fn admin_token(data_dir: &Path, given: Option<&Path>) -> anyhow::Result<String> {
    let path = given.map_or_else(|| data_dir.join(ADMIN_TOKEN_FILE), Into::into);
    let load = || {
        if given.is_none() && !path.try_exists()? {
            // The token is written to a temporary file first. That file has mode 0600, and no reader sees half a token.
            let mut file = tempfile::NamedTempFile::new_in(data_dir)?;
            writeln!(file, "{}", daphnis_store::random_token()?)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            tracing::info!("wrote the admin token to {}", path.display());
        }
        let text = std::fs::read_to_string(&path)?;
        let text = text.trim_start_matches('\u{feff}').trim();
        ensure!(text.len() >= SHORTEST, "it is shorter than {SHORTEST} characters; `daphnis secret` prints a good one");
        Ok(text.to_owned())
    };
    load().with_context(|| format!("cannot use the admin token in {}", path.display()))
}

impl Tokens {
    pub fn new(admin_hash: String, database: Database, rate_limit: NonZeroU32, roles: Vec<GroupRole>) -> Self {
        let limiter = |rate: NonZeroU32| Quota::per_second(rate).allow_burst(rate.saturating_mul(BURST_SECONDS));
        Self {
            admin_hash,
            database,
            known: Mutex::default(),
            logins: Mutex::default(),
            roles,
            rate_limit,
            requests: DefaultKeyedRateLimiter::keyed(limiter(rate_limit)),
            failures: DefaultKeyedRateLimiter::keyed(limiter(WRONG_TOKENS_PER_SECOND)),
        }
    }

    pub(crate) fn known(&self) -> MutexGuard<'_, HashMap<String, TokenRow>> {
        self.known.lock()
    }

    pub async fn keep_fresh(&self) -> ! {
        loop {
            if let Ok(tokens) = self.database.tokens().await {
                *self.known() = tokens.into_iter().collect();
            }
            if !self.roles.is_empty()
                && let Ok(logins) = self.database.logins().await
            {
                *self.logins.lock() = logins.into_iter().collect();
            }
            self.requests.retain_recent();
            self.failures.retain_recent();
            tokio::time::sleep(REFRESH).await;
        }
    }

    pub async fn authenticate(&self, hash: &str, address: IpAddr) -> Result<Principal> {
        let of_token = |name, role, namespace: Option<Name>, expires_at| {
            let grants = vec![Grant { role, namespace: namespace.clone() }];
            Principal { name, role, namespace, grants, address, expires_at }
        };
        if self.admin_hash.as_bytes().ct_eq(hash.as_bytes()).into() {
            return Ok(of_token(ADMIN.into(), Role::Admin, None, None));
        } else if hash.ends_with(LOGIN_KEY) {
            return self.authenticate_person(hash, address).await;
        }
        let found = match tokio::time::timeout(DATABASE_WAIT, self.database.token(hash)).await {
            Ok(Ok(None)) => self.known().remove(hash).and(None),
            Ok(Ok(Some(token))) => Some(self.known().entry(hash.into()).or_insert(token).clone()),
            _ => self.known().get(hash).cloned(),
        };
        match found {
            None => Err(self.refuse("the server does not accept this token", address)),
            Some(TokenRow { expires_at: Some(at), .. }) if WallTime::from(at) <= daphnis_clock::wall() => {
                Err(self.refuse(&format!("this token expired at {at:.0}"), address))
            }
            Some(TokenRow { name, role, namespace, expires_at, .. }) => {
                Ok(of_token(name.to_string(), role, namespace, expires_at))
            }
        }
    }

    async fn authenticate_person(&self, hash: &str, address: IpAddr) -> Result<Principal> {
        let found = match tokio::time::timeout(DATABASE_WAIT, self.database.login(hash)).await {
            Ok(Ok(None)) => self.logins.lock().remove(hash).and(None),
            Ok(Ok(Some(login))) => Some(self.logins.lock().entry(hash.into()).insert_entry(login).get().clone()),
            _ => self.logins.lock().get(hash).cloned(),
        };
        let current = found.filter(|login| login.expires_at > daphnis_clock::wall());
        current
            .and_then(|login| principal_of(&login, &self.roles, address))
            .ok_or_else(|| self.refuse(SIGNED_OUT, address))
    }

    /// Anybody can begin a sign-in, and each one makes the server call the provider.
    pub fn check_sign_in_rate(&self, address: IpAddr) -> Result<()> {
        Some(self.refuse("", address)).filter(|error| error.kind == ErrorKind::RateLimited).map_or(Ok(()), Err)
    }

    pub fn refuse(&self, problem: &str, address: IpAddr) -> Error {
        match self.failures.check_key(&address) {
            Ok(()) => Error::new(ErrorKind::Unauthenticated, problem),
            Err(_) => Error::new(
                ErrorKind::RateLimited,
                format!("wrong tokens are over the limit of {WRONG_TOKENS_PER_SECOND} a second"),
            ),
        }
    }

    pub fn check_rate(&self, principal: &Principal) -> Result<()> {
        self.requests.check_key(&(principal.namespace.clone(), principal.name.clone())).map_err(|_| {
            Error::new(
                ErrorKind::RateLimited,
                format!("this token is over the limit of {} requests a second", self.rate_limit),
            )
        })
    }
}
