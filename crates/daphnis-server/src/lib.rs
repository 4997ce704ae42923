//! Puts the service, the HTTP routes and the console together, and serves them over TCP or TLS.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use axum_server::{
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use daphnis_service::Service;
use tokio::net::TcpListener;

/// For a client that connects, and then says nothing.
const FIRST_REQUEST: Duration = Duration::from_secs(30);
const CERTIFICATE_POLL: Duration = Duration::from_secs(600);

pub struct Options {
    pub service: daphnis_service::Options,
    pub listener: TcpListener,
    /// The files of a certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// The worker of Java jobs that are created through Saturn's routes.
    pub saturn_worker: Option<String>,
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
    let Options { service, listener, tls, saturn_worker } = options;
    let (mut shutdown, public_url) = (std::pin::pin!(shutdown), service.alerts.public_url.clone());
    let service = tokio::select! {
        biased;
        service = Service::open(service) => service?,
        () = &mut shutdown => return Ok(()),
    };
    let console = daphnis_console::router(service.clone(), tls.is_some(), public_url.as_deref());
    let result = tokio::select! {
        result = serve(listener, tls, daphnis_http::router(service.clone(), console, saturn_worker)) => result,
        error = service.run() => Err(error),
        () = shutdown => Ok(()),
    };
    service.close().await;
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
