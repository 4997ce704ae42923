//! The API, history, logs, alerts and console. Jobs keep running without a server.

mod alerts;
mod api;
mod cluster;
mod console;
mod error;
mod history;
mod metrics;
mod saturn;
mod service;
mod space;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

pub use alerts::AlertOptions;
use anyhow::{Context, Result};
use axum_server::{
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use cluster::Cluster;
use daphnis_clock::wall as now;
use daphnis_model::{fleet::Server, level::Level, time::Millis};
use daphnis_store::{Connector, Secret};
use history::History;
pub use history::Retention;
pub use service::ADMIN_TOKEN_FILE;
use service::{App, Authenticator};
use tokio::net::TcpListener;

/// For a client that connects, and then says nothing.
const FIRST_REQUEST: Duration = Duration::from_secs(30);
const CERTIFICATE_POLL: Duration = Duration::from_secs(600);

pub struct Options {
    pub connector: Arc<dyn Connector>,
    pub secret: Secret,
    pub listener: TcpListener,
    /// Where executors reach this server.
    pub url: String,
    pub data_dir: PathBuf,
    /// Of PostgreSQL. With none, history is in the data folder.
    pub database: Option<String>,
    /// With none, one is made in the data folder.
    pub admin_token_file: Option<PathBuf>,
    /// The files of a certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Requests a second, for each token.
    pub rate_limit: std::num::NonZeroU32,
    pub retention: Retention,
    /// How many bytes of the store's memory the jobs of all namespaces may take.
    pub catalog_limit: u64,
    pub alerts: AlertOptions,
    /// The worker of Java jobs that are made through Saturn's routes.
    pub saturn_worker: Option<String>,
    /// Signs in to the console as the admin, once, at `/sign-in?code=`.
    pub sign_in_code: Option<String>,
}

/// What all namespaces of a server share.
struct Common {
    history: History,
    metrics: metrics::Metrics,
    notifier: alerts::Notifier,
    quota: space::Quota,
}

pub async fn listen(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| match error.kind() {
        std::io::ErrorKind::AddrInUse => {
            anyhow::anyhow!("{address} is already in use; stop what listens there, or choose another with --listen")
        }
        _ => anyhow::anyhow!("cannot listen on {address}: {error}; write --listen like 127.0.0.1:7420"),
    })
}

/// The URL of a listener. For one on every interface, it has the name of this host.
pub fn url_of(address: SocketAddr, hostname: &str, has_tls: bool) -> String {
    let scheme = if has_tls { "https" } else { "http" };
    if address.ip().is_unspecified() {
        format!("{scheme}://{hostname}:{}", address.port())
    } else {
        format!("{scheme}://{address}")
    }
}

/// Serves until `shutdown`, or until the store turns out to be unusable.
pub async fn run(options: Options, shutdown: impl Future<Output = ()>) -> Result<()> {
    let Options {
        connector,
        secret,
        listener,
        url,
        data_dir,
        database,
        admin_token_file,
        tls,
        rate_limit,
        retention,
        catalog_limit,
        alerts,
        saturn_worker,
        sign_in_code,
    } = options;
    let admin = service::admin_token(&data_dir, admin_token_file.as_deref())?;
    let mut shutdown = std::pin::pin!(shutdown);
    let file = data_dir.join("history.db");
    let history = tokio::select! {
        history = History::open(database.as_deref(), &file) => history?,
        () = &mut shutdown => return Ok(()),
    };
    let console = console::Options {
        has_tls: tls.is_some(),
        public_url: alerts.public_url.clone(),
        cluster: history.identity().await?,
        invitation: sign_in_code.map(|code| console::Invitation::new(&code, &admin)),
    };
    let notifier = alerts::Notifier::new(alerts)?;
    let quota = space::Quota::new(catalog_limit);
    let common = Arc::new(Common { history: history.clone(), metrics: metrics::Metrics::default(), notifier, quota });
    let advert = Server { url, history: history.identity().await?, level: Level::OWN };
    let cluster = Arc::new(Cluster::new(connector, common.clone(), advert));
    let authenticator = Arc::new(Authenticator::new(admin, history.clone(), rate_limit));
    let app = App {
        cluster: cluster.clone(),
        common: common.clone(),
        authenticator: authenticator.clone(),
        secret,
        saturn_worker,
    };
    let router = api::router(app.clone(), console::router(app, console));
    let result = tokio::select! {
        result = serve(listener, tls, router) => result,
        error = cluster.keep_connected() => Err(error.into()),
        never = history.keep_within(retention) => never,
        never = alerts::deliver(common) => never,
        never = authenticator.keep_fresh() => never,
        () = shutdown => Ok(()),
    };
    cluster.close().await;
    result
}

async fn serve(listener: TcpListener, tls: Option<(PathBuf, PathBuf)>, router: axum::Router) -> Result<()> {
    if tls.is_none() && !listener.local_addr()?.ip().is_loopback() {
        tracing::warn!("tokens cross the network in the clear; give --tls-cert and --tls-key, or put a proxy in front");
    }
    let server = axum_server::Server::<SocketAddr>::from_listener(listener).first_request_timeout(FIRST_REQUEST);
    let service = router.into_make_service_with_connect_info::<SocketAddr>();
    let Some((certificate, key)) = tls else {
        return server.acceptor(NoDelayAcceptor).serve(service).await.context("cannot serve");
    };
    let unusable = || format!("cannot use the certificate {} with the key {}", certificate.display(), key.display());
    let config = RustlsConfig::from_pem_file(&certificate, &key).await.with_context(unusable)?;
    let serving = server.acceptor(RustlsAcceptor::new(config.clone()).acceptor(NoDelayAcceptor)).serve(service);
    let mut serving = std::pin::pin!(serving);
    loop {
        match tokio::time::timeout(CERTIFICATE_POLL, &mut serving).await {
            Ok(result) => return result.context("cannot serve"),
            Err(_) => {
                if let Err(error) = config.reload_from_pem_file(&certificate, &key).await {
                    tracing::warn!("{}, so the earlier one stays: {error}", unusable());
                }
            }
        }
    }
}
