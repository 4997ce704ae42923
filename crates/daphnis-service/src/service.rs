//! Starts and stops the parts of a server, and finds out who is calling.

use std::{net::IpAddr, num::NonZeroU32, path::PathBuf, sync::Arc};

use daphnis_database::{Database, PostgresUrl, Retention};
use daphnis_model::{
    fleet::Server,
    level::Level,
    name::{Name, Uid},
};
use daphnis_store::{Connector, Secret};
use subtle::ConstantTimeEq;

use crate::{
    alerts::notifier::{AlertOptions, Notifier},
    auth::{
        logins::key_of,
        oidc::{Oidc, OidcOptions},
        principal::Principal,
        sessions::Sessions,
        tokens::{SIGNED_OUT, Tokens, admin_token, hash},
    },
    background::delivery,
    boxed,
    certificates::{Authorities, WatchedCertificates},
    cluster::Cluster,
    error::{Error, ErrorKind, Result},
    metrics::Metrics,
    namespace::quota::Quota,
    shared::Shared,
};

pub const HISTORY_FILE: &str = "history.db";

pub struct Options {
    pub connector: Arc<dyn Connector>,
    pub secret: Secret,
    /// Executors reach this server at this URL.
    pub url: String,
    pub data_dir: PathBuf,
    /// This is the URL of PostgreSQL. With `None`, the server uses an SQLite database in the data folder.
    pub database: Option<String>,
    /// With no file, an admin token is made in the data folder.
    pub admin_token_file: Option<PathBuf>,
    /// Each principal may make this many requests a second.
    pub rate_limit: NonZeroU32,
    pub retention: Retention,
    /// The jobs of all namespaces may take this many bytes of the store's memory.
    pub catalog_limit: u64,
    pub alerts: AlertOptions,
    pub oidc: Option<OidcOptions>,
    /// These are trusted for the database, webhooks, mail and single sign-on.
    pub authorities: Authorities,
    pub certificates: WatchedCertificates,
    /// This code signs in to the console as the admin, once.
    pub sign_in_code: Option<String>,
}

#[derive(Clone)]
pub struct Service {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) tokens: Arc<Tokens>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) oidc: Option<Arc<Oidc>>,
    retention: Retention,
}

/// A credential is what a caller shows to prove who they are.
pub enum Credential {
    Missing,
    Token(String),
    /// The caller shows the secret of a sign-in to the console.
    Session(String),
}

/// Stores the logs of an executor that has shown its token.
pub struct LogSink {
    database: Database,
    namespace: Name,
}

impl Service {
    /// Waits until the database answers. Namespaces are served only while [`Service::run`] is running.
    #[boxed]
    pub async fn open(options: Options) -> anyhow::Result<Self> {
        let admin = hash(&admin_token(&options.data_dir, options.admin_token_file.as_deref())?);
        let (authorities, public_url) = (&options.authorities, options.alerts.public_url.as_deref());
        let oidc = options.oidc.map(|oidc| Oidc::new(oidc, public_url, authorities).map(Arc::new)).transpose()?;
        let roles = oidc.iter().flat_map(|oidc| oidc.options.roles.clone()).collect();
        let url = options.database.as_deref().map(|url| PostgresUrl { url, authorities: &authorities.0 });
        let database = Database::open(url, &options.data_dir.join(HISTORY_FILE)).await?;
        let id = database.identity().await?;
        let shared = Arc::new(Shared {
            database: database.clone(),
            metrics: Metrics::default(),
            notifier: Notifier::new(options.alerts, options.authorities)?,
            certificates: options.certificates,
            sign_outs: Default::default(),
            history: id,
            quota: Quota::new(options.catalog_limit),
        });
        let advert = Server { url: options.url, history: id, level: Level::OWN };
        Ok(Self {
            cluster: Arc::new(Cluster::new(options.connector, options.secret, shared.clone(), advert)),
            sessions: Arc::new(Sessions::new(database.clone(), options.sign_in_code.as_deref(), &admin)),
            tokens: Arc::new(Tokens::new(admin, database, options.rate_limit, roles)),
            retention: options.retention,
            shared,
            oidc,
        })
    }

    /// Does the background work. It returns only if the store turns out to be unusable.
    #[boxed]
    pub async fn run(&self) -> anyhow::Error {
        tokio::select! {
            error = self.cluster.keep_connected() => error.into(),
            never = self.shared.database.keep_within(self.retention) => never,
            never = delivery::run(self.shared.clone()) => never,
            never = self.tokens.keep_fresh() => never,
            never = self.keep_settling_sign_outs() => never,
        }
    }

    #[boxed]
    pub async fn close(&self) {
        self.cluster.close().await;
    }

    /// Returns an id that is the same on all servers of a cluster.
    pub fn cluster_id(&self) -> Uid {
        self.shared.history
    }

    /// Succeeds if the store answers now, and events in the store are reaching history.
    #[boxed]
    pub async fn check_ready(&self) -> Result<()> {
        self.cluster.check().await
    }

    /// Returns whether the store answers now.
    #[boxed]
    pub async fn has_store(&self) -> bool {
        self.cluster.check_store().await.is_ok()
    }

    pub fn count_response(&self, status: u16) {
        self.shared.metrics.count_request(status);
    }

    #[boxed]
    pub async fn authenticate(&self, credential: &Credential, address: IpAddr) -> Result<Principal> {
        let token_hash = match credential {
            Credential::Missing => return Err(self.tokens.refuse("a token is needed", address)),
            Credential::Token(token) => key_of(token.trim()),
            Credential::Session(secret) if self.shared.sign_outs.has(&hash(secret)) => {
                return Err(self.tokens.refuse(SIGNED_OUT, address));
            }
            Credential::Session(secret) => self.sessions.token_hash(secret).await?,
        };
        if self.shared.sign_outs.has(&token_hash) {
            return Err(self.tokens.refuse(SIGNED_OUT, address));
        }
        self.tokens.authenticate(&token_hash, address).await
    }

    /// Counts one request against the principal's rate limit.
    pub fn check_rate(&self, principal: &Principal) -> Result<()> {
        self.tokens.check_rate(principal)
    }

    /// Returns the secret of a new session, which stands for the token.
    #[boxed]
    pub async fn sign_in(&self, token: &str, address: IpAddr) -> Result<String> {
        self.tokens.authenticate(&hash(token), address).await?;
        self.sessions.begin(hash(token)).await
    }

    /// Trades the one-time code of [`Options::sign_in_code`] for a session.
    #[boxed]
    pub async fn sign_in_with_code(&self, code: &str, address: IpAddr) -> Result<String> {
        match self.sessions.redeem(code) {
            Some(token_hash) => self.sessions.begin(token_hash).await,
            None => Err(self.tokens.refuse("this link has been used, or has expired", address)),
        }
    }

    #[boxed]
    pub async fn sign_out(&self, secret: &str, address: IpAddr) {
        // Anybody can ask to sign out, so nothing is written for a session that is known not to exist. While the database
        // is down, another server may know a session that this one does not.
        let may_exist = match self.sessions.token_hash(secret).await {
            Ok(_) => true,
            Err(error) => error.kind == ErrorKind::Unavailable && self.tokens.check_sign_in_rate(address).is_ok(),
        };
        if may_exist {
            self.end_sign_in(&hash(secret)).await;
        }
    }

    pub fn authenticate_executor(&self, namespace: Name, offered: &str) -> Result<LogSink> {
        let tokens = self.cluster.secret_of(&namespace).map(|secret| secret.log_tokens()).unwrap_or_default();
        match tokens.iter().any(|token| token.as_bytes().ct_eq(offered.as_bytes()).into()) {
            true => Ok(LogSink { database: self.shared.database.clone(), namespace }),
            false => Err(Error::new(ErrorKind::Unauthenticated, "this is for the namespace's executors")),
        }
    }
}

impl LogSink {
    #[boxed]
    pub async fn store(&self, chunks: &[u8]) -> Result<()> {
        Ok(self.database.store_logs(&self.namespace, chunks).await?)
    }
}
