//! The long-running processes: `server`, `executor` and `up`.

mod move_history;
mod up;

use std::{path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use daphnis_executor::{supervisor, supervisor::StoreAccess};
use daphnis_model::{count, fleet::Expiry, name::Name};
use daphnis_service::{AlertOptions, Authorities, OidcOptions, Retention, WatchedCertificates, expiry_of};
use daphnis_store::{Connector, Secret, Tls, Transport, ZooKeeperOptions};
pub use move_history::move_history;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
pub use up::up;

use crate::{
    cli,
    cli::{Capacity, Global, Serving},
    files,
    files::read_text,
    local, output,
};

/// A server holds no shards. Its session only says where logs go, and a dead one should not be tried for long.
const SERVER_SESSION: Duration = Duration::from_secs(20);

pub async fn server(global: &Global, arguments: cli::Server) -> Result<ExitCode> {
    let cli::Server {
        zookeeper,
        serving,
        advertise,
        database,
        watch_certificate,
        oidc,
        admin_token_file,
        tls_cert,
        tls_key,
        data_dir,
    } = arguments;
    let connector = zookeeper_options(&zookeeper)?;
    let listener = daphnis_server::listen(&serving.listen).await?;
    let data_dir = local::data_dir(data_dir.as_deref(), "server")?;
    let _lock = local::lock(&data_dir)?;
    let url = match advertise {
        Some(url) => url.as_str().trim_end_matches('/').into(),
        None => daphnis_server::url_of(listener.local_addr()?, &daphnis_executor::hostname(), tls_cert.is_some()),
    };
    let mut options =
        server_options(global, serving, connector.secret.clone(), Arc::new(connector), listener, url, data_dir)?;
    options.service.database = database.url()?;
    options.service.oidc = oidc_options(oidc)?;
    watch_certificate.iter().try_for_each(|file| expiry_of(file).map(drop))?;
    let files = watch_certificate.into_iter().chain(tls_cert.clone()).collect();
    options.service.certificates = WatchedCertificates { loaded: earliest_expiry(global, &zookeeper)?, files };
    options.service.admin_token_file = admin_token_file;
    options.tls = tls_cert.zip(tls_key);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    daphnis_server::run(options, shutdown).await.map(|()| ExitCode::SUCCESS)
}

pub async fn executor(global: &Global, arguments: cli::Executor) -> Result<ExitCode> {
    let cli::Executor { zookeeper, capacity, reserved, allow_drills, session_timeout, listen, data_dir } = arguments;
    let access = zookeeper_options(&zookeeper)?;
    let secret = access.secret.clone();
    let namespace = global.namespace.clone().or(secret.namespace().cloned()).unwrap_or_else(Name::default_namespace);
    let connector = Arc::new(ZooKeeperOptions {
        session_timeout: session_timeout.duration(),
        namespace: Some(namespace.clone()),
        outlasts_outages: true,
        ..access
    });
    // The supervisor tries these too, so that a mistake is reported once and not by one child after another.
    let authorities = files::read_authorities(global)?;
    let listener = match listen {
        Some(address) => Some(daphnis_server::listen(&address).await?),
        None => None,
    };
    if !supervisor::is_supervised() {
        drop(listener);
        return supervisor::supervise(Some(StoreAccess { connector, namespace })).await;
    }
    let options = executor_options(capacity, connector, namespace, &secret, local::data_dir(data_dir.as_deref(), "")?)?;
    let options = daphnis_executor::Options {
        reserved,
        allows_drills: allow_drills,
        certificate: earliest_expiry(global, &zookeeper)?,
        session_timeout: Some(session_timeout),
        authorities,
        monitor: listener,
        ..options
    };
    daphnis_executor::run(options).await.map(supervisor::exit_code)
}

pub async fn relock(arguments: &cli::ZooKeeper) -> Result<ExitCode> {
    let nodes = zookeeper_options(arguments)?.relock().await?;
    output::print(format!("Locked {} with the first secret alone.", count(nodes as u64, "node")))?;
    Ok(ExitCode::SUCCESS)
}

/// As a server needs them.
fn zookeeper_options(arguments: &cli::ZooKeeper) -> Result<ZooKeeperOptions> {
    let cli::ZooKeeper { hosts, secret_file, zookeeper_ca, zookeeper_cert, zookeeper_key, zookeeper_sasl_user } =
        arguments;
    let read = |file: &Option<PathBuf>| file.as_deref().map(read_text).transpose();
    let identity = read(zookeeper_cert)?.zip(read(zookeeper_key)?);
    let tls = read(zookeeper_ca)?.map(|authority| Tls { authority, identity });
    let sasl = zookeeper_sasl_user.clone().map(|user| {
        let password = std::env::var("DAPHNIS_ZOOKEEPER_SASL_PASSWORD").ok();
        password.map(|password| (user, password)).context("--zookeeper-sasl-user needs DAPHNIS_ZOOKEEPER_SASL_PASSWORD")
    });
    Ok(ZooKeeperOptions {
        hosts: hosts.clone(),
        secret: files::read_secret(secret_file.as_deref())?,
        session_timeout: SERVER_SESSION,
        namespace: None,
        outlasts_outages: false,
        transport: Transport { tls, sasl: sasl.transpose()?, ..Transport::default() },
    })
}

/// Of the certificates that a process reads once at its start, returns the one that expires first.
fn earliest_expiry(global: &Global, zookeeper: &cli::ZooKeeper) -> Result<Option<Expiry>> {
    let files = [&global.ca_file, &zookeeper.zookeeper_ca, &zookeeper.zookeeper_cert].into_iter().flatten();
    Ok(files.map(|file| expiry_of(file)).collect::<Result<Vec<_>>>()?.into_iter().min())
}

fn oidc_options(flags: cli::security::Oidc) -> Result<Option<OidcOptions>> {
    let Some((issuer, client_id)) = flags.oidc_issuer.zip(flags.oidc_client_id) else { return Ok(None) };
    let secret = flags.oidc_client_secret_file.as_deref().map(read_text).transpose()?;
    Ok(Some(OidcOptions {
        issuer,
        client_id,
        client_secret: secret.map(|text| text.trim_start_matches('\u{feff}').trim().into()),
        roles: flags.oidc_role,
        groups_claim: flags.oidc_groups_claim,
        scopes: flags.oidc_scope,
        session: flags.oidc_session,
    }))
}

fn server_options(
    global: &Global,
    serving: Serving,
    secret: Secret,
    connector: Arc<dyn Connector>,
    listener: TcpListener,
    url: String,
    data_dir: PathBuf,
) -> Result<daphnis_server::Options> {
    let sender = serving.smtp_from.unwrap_or_else(|| format!("daphnis@{}", daphnis_executor::hostname()));
    let service = daphnis_service::Options {
        connector,
        secret,
        url,
        data_dir,
        database: None,
        admin_token_file: None,
        sign_in_code: None,
        oidc: None,
        authorities: Authorities::read(global.ca_file.as_deref())?,
        certificates: WatchedCertificates::default(),
        rate_limit: serving.rate_limit,
        retention: Retention { age: serving.retention, bytes: serving.retention_size.0 },
        catalog_limit: serving.catalog_limit.0,
        alerts: AlertOptions {
            secrets_dir: serving.secrets_dir,
            smtp: serving.smtp.map(|url| (url, sender)),
            public_url: serving.public_url.map(Into::into),
            repeat: serving.alert_repeat,
            grace: serving.alert_grace,
            allows_loopback: serving.allow_loopback_webhooks,
        },
    };
    Ok(daphnis_server::Options { service, listener, tls: None, saturn_worker: serving.saturn_worker })
}

fn executor_options(
    capacity: Capacity,
    connector: Arc<dyn Connector>,
    namespace: Name,
    secret: &Secret,
    data_dir: PathBuf,
) -> Result<daphnis_executor::Options> {
    let hostname =
        || daphnis_executor::hostname().parse().map_err(|_| anyhow!("this host has no usable name; give --name"));
    Ok(daphnis_executor::Options {
        connector,
        secret: secret.clone(),
        authorities: Vec::new(),
        namespace,
        name: capacity.name.map_or_else(hostname, Ok)?,
        labels: capacity.labels.into_iter().collect(),
        reserved: false,
        allows_drills: false,
        certificate: None,
        slots: capacity.slots,
        failover_slots: capacity.failover_slots,
        drain_timeout: capacity.drain_timeout.0,
        journal_limit: capacity.journal_limit.0,
        backlog_limit: capacity.backlog_limit.0,
        monitor: None,
        session_timeout: None,
        data_dir,
        echo: false,
        is_alone: false,
    })
}
