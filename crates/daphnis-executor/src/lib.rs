//! The executor's I/O: it carries out what the engine decides. Also the warden above it and the keepers below.
//!
//! One process is one incarnation. Whatever ends its session ends the process, and the warden starts another.

mod attempt;
mod clock;
mod driver;
mod echo;
mod folder;
mod join;
mod journal;
mod monitor;
mod process;
mod spool;
pub mod warden;
mod worker;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::Result;
pub use daphnis_engine::node::Exit;
use daphnis_model::{name::Name, time::Span};
use daphnis_store::Connector;
pub use process::{NURSERY_COMMAND, run_nursery};

pub struct Options {
    pub connector: Arc<dyn Connector>,
    pub namespace: Name,
    pub name: Name,
    pub labels: BTreeMap<String, String>,
    pub slots: u32,
    pub failover_slots: u32,
    pub drain_timeout: Option<Span>,
    /// What the connector asks for.
    pub session_timeout: Option<Span>,
    pub data_dir: PathBuf,
    /// Shown to the server with logs.
    pub log_token: String,
    /// Authorities to trust for the server's certificate, beside the system's.
    pub authorities: Vec<reqwest::Certificate>,
    /// How much may wait for a server in the store, and then on this executor's disk.
    pub journal_limit: u64,
    pub backlog_limit: u64,
    /// Where health and metrics are served, and the tokens that open the metrics.
    pub monitor: Option<(tokio::net::TcpListener, Vec<String>)>,
    /// Also prints what attempts write, and how they end.
    pub echo: bool,
}

/// Runs one incarnation. The process must have been started by [`warden::supervise`].
pub async fn run(mut options: Options) -> Result<Exit> {
    let mut link = warden::Link::open()?;
    let nursery = process::Nursery::start()?;
    let reporter = link.reporter();
    let monitor = monitor::Monitor::start(&mut options);
    let joining = async {
        let folder = folder::Folder::claim(&options).await?;
        anyhow::Ok((folder, join::join(&options, &reporter).await?))
    };
    let (folder, joined) = tokio::select! {
        joined = joining => joined?,
        _ = link.next_order() => return Ok(Exit::Drained),
    };
    driver::drive(&options, joined, &folder, nursery, link, monitor).await
}

pub fn hostname() -> String {
    nix::unistd::gethostname().map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
}

/// A client for `url`. Plain HTTP needs no certificates, and a small container may have none to load.
pub fn http_client(url: &str) -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder().user_agent(concat!("daphnis/", env!("CARGO_PKG_VERSION")));
    if url.to_lowercase().starts_with("https:") { builder } else { builder.tls_certs_only([]) }
}
