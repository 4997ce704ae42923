//! The long-running processes: `server`, `executor` and `up`.

mod up;

use std::{path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use daphnis_executor::warden::{self, Registry};
use daphnis_model::name::Name;
use daphnis_store::{Connector, Secret, ZooKeeperOptions};
use tokio::signal::unix::{SignalKind, signal};
pub use up::up;

use crate::{
    cli::{self, Capacity, Global},
    files, local,
};

/// A server holds no shards. Its session only says where logs go, and a dead one should not be tried for long.
const SERVER_SESSION: Duration = Duration::from_secs(20);

pub async fn server(arguments: cli::Server) -> Result<ExitCode> {
    let cli::Server { zookeeper, serving, advertise, data_dir } = arguments;
    let secret = files::read_secret(zookeeper.secret_file.as_deref())?;
    let listener = daphnis_server::listen(&serving.listen).await?;
    let data_dir = local::data_dir(data_dir.as_deref(), "server")?;
    let _lock = local::lock(&data_dir)?;
    let url = match advertise {
        Some(url) => url.as_str().trim_end_matches('/').into(),
        None => daphnis_server::url_of(listener.local_addr()?, &daphnis_executor::hostname()),
    };
    let connector = ZooKeeperOptions {
        hosts: zookeeper.hosts,
        secret: secret.clone(),
        session_timeout: SERVER_SESSION,
        namespace: None,
    };
    let options = daphnis_server::Options {
        connector: Arc::new(connector),
        secret,
        listener,
        url,
        data_dir,
        retention: serving.retention,
    };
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
    let cli::Executor { zookeeper, capacity, session_timeout, data_dir } = arguments;
    let secret = files::read_secret(zookeeper.secret_file.as_deref())?;
    let namespace = global.namespace.clone().or(secret.namespace().cloned()).unwrap_or_else(Name::default_namespace);
    let connector = Arc::new(ZooKeeperOptions {
        hosts: zookeeper.hosts,
        secret: secret.clone(),
        session_timeout: session_timeout.duration(),
        namespace: Some(namespace.clone()),
    });
    if !warden::is_supervised() {
        return warden::supervise(Some(Registry { connector, namespace })).await;
    }
    let options = executor_options(capacity, connector, namespace, &secret, local::data_dir(data_dir.as_deref(), "")?)?;
    daphnis_executor::run(daphnis_executor::Options { session_timeout: Some(session_timeout), ..options })
        .await
        .map(warden::exit_code)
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
        // With another namespace's secret, connecting fails first and says so.
        log_token: secret.for_namespace(&namespace).map(|secret| secret.log_token()).unwrap_or_default(),
        namespace,
        name: capacity.name.map_or_else(hostname, Ok)?,
        labels: capacity.labels.into_iter().collect(),
        slots: capacity.slots,
        failover_slots: capacity.failover_slots,
        drain_timeout: capacity.drain_timeout.0,
        session_timeout: None,
        data_dir,
        echo: false,
    })
}
