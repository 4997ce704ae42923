//! Who a token stands for, what they may do, and how often.

use std::{
    collections::HashMap,
    io::Write,
    net::IpAddr,
    num::NonZeroU32,
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, ensure};
use axum::http::StatusCode;
use daphnis_model::{
    access::{AuditEntry, AuditResult, Role, TokenRow},
    name::{Name, Uid},
    time::{MINUTE, WallTime},
};
use governor::{DefaultKeyedRateLimiter, Quota};
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{
    error::{Error, Result},
    history::History,
};

pub const ADMIN_TOKEN_FILE: &str = "admin.token";
/// The name that the admin token goes by.
pub const ADMIN: &str = "admin";
const SHORTEST: usize = 32;
/// A token may use this many seconds' worth of requests at once.
const BURST_SECONDS: NonZeroU32 = NonZeroU32::MIN.saturating_add(9);
const WRONG_TOKENS_PER_SECOND: NonZeroU32 = NonZeroU32::MIN.saturating_add(9);
const DATABASE_WAIT: Duration = Duration::from_secs(2);
const REFRESH: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Principal {
    pub name: String,
    pub role: Role,
    /// `None` for all.
    pub namespace: Option<Name>,
    pub address: IpAddr,
    pub expires_at: Option<Timestamp>,
}

pub struct Authenticator {
    admin_hash: String,
    history: History,
    /// By hash. It is asked only while the database is down, so that jobs can be stopped then too.
    known: Mutex<HashMap<String, TokenRow>>,
    rate_limit: NonZeroU32,
    requests: DefaultKeyedRateLimiter<String>,
    failures: DefaultKeyedRateLimiter<IpAddr>,
}

/// Tokens are long and random, so a quick hash is enough.
pub fn hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

/// Reads the token given or, with none, the one in the data folder, which the first start makes.
pub fn admin_token(data_dir: &Path, given: Option<&Path>) -> anyhow::Result<String> {
    let path = given.map_or_else(|| data_dir.join(ADMIN_TOKEN_FILE), Into::into);
    let load = || {
        if given.is_none() && !path.try_exists()? {
            // A temporary file has mode 0600, and no reader sees half a token.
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

impl Authenticator {
    pub fn new(admin_token: String, history: History, rate_limit: NonZeroU32) -> Self {
        let limiter = |rate: NonZeroU32| Quota::per_second(rate).allow_burst(rate.saturating_mul(BURST_SECONDS));
        Self {
            admin_hash: hash(&admin_token),
            history,
            known: Mutex::default(),
            rate_limit,
            requests: DefaultKeyedRateLimiter::keyed(limiter(rate_limit)),
            failures: DefaultKeyedRateLimiter::keyed(limiter(WRONG_TOKENS_PER_SECOND)),
        }
    }

    pub(super) fn known(&self) -> MutexGuard<'_, HashMap<String, TokenRow>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn keep_fresh(&self) -> ! {
        loop {
            if let Ok(tokens) = self.history.tokens().await {
                *self.known() = tokens.into_iter().collect();
            }
            self.requests.retain_recent();
            self.failures.retain_recent();
            tokio::time::sleep(REFRESH).await;
        }
    }

    pub async fn admit(&self, token: Option<&str>, address: IpAddr) -> Result<Principal> {
        match token {
            Some(token) => self.admit_hash(&hash(token.trim()), address).await,
            None => Err(self.refuse("a token is needed", address)),
        }
    }

    pub async fn admit_hash(&self, hash: &str, address: IpAddr) -> Result<Principal> {
        if self.admin_hash.as_bytes().ct_eq(hash.as_bytes()).into() {
            return Ok(Principal { name: ADMIN.into(), role: Role::Admin, namespace: None, address, expires_at: None });
        }
        let found = match tokio::time::timeout(DATABASE_WAIT, self.history.token(hash)).await {
            Ok(Ok(None)) => self.known().remove(hash).and(None),
            Ok(Ok(Some(token))) => Some(self.known().entry(hash.into()).or_insert(token).clone()),
            _ => self.known().get(hash).cloned(),
        };
        match found {
            None => Err(self.refuse("the server does not accept this token", address)),
            Some(TokenRow { expires_at: Some(at), .. }) if WallTime::from(at) <= crate::now() => {
                Err(self.refuse(&format!("this token expired at {at:.0}"), address))
            }
            Some(TokenRow { name, role, namespace, expires_at, .. }) => {
                Ok(Principal { name: name.to_string(), role, namespace, address, expires_at })
            }
        }
    }

    pub fn refuse(&self, problem: &str, address: IpAddr) -> Error {
        match self.failures.check_key(&address) {
            Ok(()) => Error::new(StatusCode::UNAUTHORIZED, problem),
            Err(_) => Error::too_soon(format!("wrong tokens are over the limit of {WRONG_TOKENS_PER_SECOND} a second")),
        }
    }

    pub fn pace(&self, principal: &Principal) -> Result<()> {
        self.requests.check_key(&principal.name).map_err(|_| {
            Error::too_soon(format!("this token is over the limit of {} requests a second", self.rate_limit))
        })
    }
}

impl Principal {
    pub fn reaches(&self, namespace: &Name) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace)
    }

    /// With no `namespace`, it is about the whole cluster.
    pub fn require(&self, role: Role, namespace: Option<&Name>) -> Result<()> {
        let Self { name, role: own, .. } = self;
        match &self.namespace {
            Some(only) if Some(only) != namespace => {
                Err(Error::forbidden(format!("the token `{name}` is for namespace `{only}` alone")))
            }
            _ if *own < role => {
                Err(Error::forbidden(format!("this needs the role {role}, and the token `{name}` has the role {own}")))
            }
            _ => Ok(()),
        }
    }

    /// The id of a refusal's entry. Those of one kind within a minute share it, so nobody can flood the trail.
    pub(super) fn refusal_id(&self, action: &str) -> Uid {
        let digest = Sha256::digest(format!("{}\n{action}\n{}", self.name, crate::now().0 / MINUTE));
        Uid(digest.iter().fold(0, |id, byte| id << 8 | u128::from(*byte)))
    }

    pub(super) fn entry(&self, action: &str, target: Option<&Name>, result: AuditResult, detail: String) -> AuditEntry {
        let (actor, address) = (self.name.clone(), Some(self.address.to_canonical().to_string()));
        AuditEntry { actor, address, action: action.into(), target: target.map(Name::to_string), result, detail }
    }
}
