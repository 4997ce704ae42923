//! The API, history and logs. Jobs keep running without a server.

mod api;
mod cluster;
mod error;
mod history;
mod space;
mod token;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use cluster::Cluster;
use daphnis_model::{
    fleet::Server,
    time::{Millis, Span},
};
use daphnis_store::{Connector, Secret};
use history::History;
pub use token::ADMIN_TOKEN_FILE;
use tokio::net::TcpListener;

const RETENTION_PASS: Duration = Duration::from_secs(60);

pub struct Options {
    pub connector: Arc<dyn Connector>,
    pub secret: Secret,
    pub listener: TcpListener,
    /// Where executors reach this server.
    pub url: String,
    pub data_dir: PathBuf,
    pub retention: Span,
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
pub fn url_of(address: SocketAddr, hostname: &str) -> String {
    if address.ip().is_unspecified() {
        format!("http://{hostname}:{}", address.port())
    } else {
        format!("http://{address}")
    }
}

/// Serves until `shutdown`, or until the store turns out to be unusable.
pub async fn run(options: Options, shutdown: impl Future<Output = ()>) -> Result<()> {
    let Options { connector, secret, listener, url, data_dir, retention } = options;
    let admin = token::admin(&data_dir)?;
    let history = History::open(&data_dir.join("history.db")).await?;
    let cluster =
        Arc::new(Cluster::new(connector, history.clone(), Server { url, history: history.identity().await? }));
    let router = api::router(api::App { cluster: cluster.clone(), history: history.clone(), admin, secret });
    let retain = async {
        loop {
            if let Err(error) = history.forget_before(now() - retention.0).await {
                tracing::warn!("cannot remove old history: {error:#}");
            }
            tokio::time::sleep(RETENTION_PASS).await;
        }
    };
    let result = tokio::select! {
        result = axum::serve(listener, router).into_future() => result.context("cannot serve"),
        error = cluster.keep_connected() => Err(error.into()),
        () = retain => Ok(()),
        () = shutdown => Ok(()),
    };
    cluster.close().await;
    result
}

fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as Millis)
}
