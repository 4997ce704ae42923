//! This crate does the executor's I/O: it carries out what the engine decides. It also covers the supervisor above the
//! executor and the keepers below it.
//!
//! An executor process outlives its sessions with the store. If it dies, the supervisor starts another.

mod attempt;
mod clock;
mod drill;
mod driver;
mod echo;
mod folder;
mod health;
mod join;
mod journal;
mod log;
mod mask;
mod monitor;
mod notice;
mod progress;
mod recovery;
mod scratch;
mod segment_files;
mod session;
mod setting;
mod spool;
pub mod supervisor;
mod worker;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::Result;
use daphnis_engine::executor::Config;
pub use daphnis_engine::executor::Exit;
use daphnis_model::{fleet::Member, level::Level, name::Name, time::Span};
use daphnis_process::tree::ProcessId;
pub use daphnis_process::{FORK_SERVER_COMMAND, run_fork_server};
use daphnis_store::{Connector, Secret};
use recovery::{Header, Place, Recorder, Remains};

pub struct Options {
    pub connector: Arc<dyn Connector>,
    pub namespace: Name,
    pub name: Name,
    pub labels: BTreeMap<String, String>,
    /// The executor takes only jobs whose `require` it meets.
    pub reserved: bool,
    pub allows_drills: bool,
    /// Of the certificates that this process has loaded, this one expires first.
    pub certificate: Option<daphnis_model::fleet::Expiry>,
    pub slots: u32,
    pub failover_slots: u32,
    pub drain_timeout: Option<Span>,
    /// The connector asks ZooKeeper for this timeout. It is `None` with the embedded store.
    pub session_timeout: Option<Span>,
    pub data_dir: PathBuf,
    /// This is the cluster's secret or the namespace's secret. The tokens for logs and metrics are derived from it.
    pub secret: Secret,
    /// These authorities are trusted for the server's certificate, in addition to the system's authorities.
    pub authorities: Vec<reqwest::Certificate>,
    /// These limits say how much may wait for a server: first in the store, and then on this executor's disk.
    pub journal_limit: u64,
    pub backlog_limit: u64,
    /// Health and metrics are served on this listener.
    pub monitor: Option<tokio::net::TcpListener>,
    /// If this is set, the executor also prints what attempts write and how they end.
    pub echo: bool,
    /// No other executor can reach the store.
    pub is_alone: bool,
}

/// Runs one executor process, which must have been started by [`supervisor::supervise`].
pub async fn run(mut options: Options) -> Result<Exit> {
    let (id, mut link) = (daphnis_store::new_uid(), supervisor::Link::open()?);
    let fork_server = daphnis_process::ForkServer::start(id)?;
    (options.slots, options.failover_slots) = health::affordable_slots(options.slots, options.failover_slots);
    let (supervisor, monitor) = (link.reporter(), monitor::Monitor::start(&mut options));
    let mut folder = tokio::select! {
        folder = folder::Folder::claim(&options) => folder?,
        _ = link.next_shutdown() => return Ok(Exit::Drained),
    };
    let place = Place::here();
    let mut predecessors = Remains::collect(&folder.recovery(), &place).await;
    folder.clear_scratch();
    let header = Header { id, process: ProcessId::own()?, place, cgroup: fork_server.cgroup.clone() };
    let (recorder, recovery_file) = Recorder::start(&folder.recovery(), header)?;
    supervisor.send(supervisor::Report::RecoveryFile(recovery_file));

    let member = describe(&options, health::find_problem(&mut folder).inspect(|problem| health::report(Some(problem))));
    let progress = progress::StoreProgress::open(folder.progress());
    let joiner = join::Joiner { options: &options, supervisor: &supervisor, recorder: &recorder, progress: &progress };
    let joined = tokio::select! {
        joined = joiner.join(&member, &mut predecessors) => joined.map(Some),
        _ = link.next_shutdown() => Ok(None),
    };
    let exit = match joined {
        Ok(Some(joined)) => {
            let config = Config {
                member: Member { session_timeout: joined.registration.session_timeout, ..member },
                registration: joined.registration.clone(),
                drain_timeout: options.drain_timeout.map(|timeout| timeout.0),
                has_remote_store: options.session_timeout.is_some(),
            };
            driver::drive(joiner, joined, config, driver::Host { id, folder, fork_server, link, monitor, predecessors })
                .await
        }
        other => other.map(|_| Exit::Drained),
    };
    recorder.close().await;
    exit
}

fn describe(options: &Options, unhealthy: Option<String>) -> Member {
    Member {
        drain_timeout: Some(daphnis_model::time::Limit(options.drain_timeout)),
        labels: options.labels.clone(),
        slots: options.slots,
        failover_slots: options.failover_slots,
        host: hostname(),
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").into(),
        level: Level::OWN,
        zone_data: Some(daphnis_model::time::zone_data_version().into()),
        certificate: options.certificate.clone(),
        allows_drills: options.allows_drills,
        started_at: clock::wall(),
        unhealthy,
        reserved: options.reserved,
        is_alone: options.is_alone,
        ..Member::default()
    }
}

pub fn hostname() -> String {
    nix::unistd::gethostname().map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
}

/// Returns a client builder for `url`. It loads no certificates for plain HTTP, because a small container may have
/// none. It uses no proxy for this machine's loopback.
pub fn http_client(url: &str) -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder().user_agent(concat!("daphnis/", env!("CARGO_PKG_VERSION")));
    let is_loopback = reqwest::Url::parse(url).is_ok_and(|url| daphnis_model::is_loopback(&url));
    let builder = if is_loopback { builder.no_proxy() } else { builder };
    if url.to_lowercase().starts_with("https:") { builder } else { builder.tls_certs_only([]) }
}
