//! The flags of the long-running processes.

use std::{num::NonZeroU32, path::PathBuf};

use bytesize::ByteSize;
use clap::{Args, value_parser};
use daphnis_model::{
    name::Name,
    time::{Limit, SECOND, Span},
};

use crate::cli::label;

#[derive(Args)]
pub struct Up {
    /// Jobs to apply at start: a file, a folder or -. Can repeat
    #[arg(short, long = "file", env = "DAPHNIS_FILE", value_name = "JOBS")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub serving: Serving,
    #[command(flatten)]
    pub capacity: Capacity,
    /// Where jobs, history and logs are kept [default: ~/.local/share/daphnis/up]
    #[arg(long, env = "DAPHNIS_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Do not print what jobs write
    #[arg(long, short, env = "DAPHNIS_QUIET", value_parser = clap::builder::BoolishValueParser::new())]
    pub quiet: bool,
    /// Serve only the `daphnis run` that has started this, and end with it
    #[arg(long, hide = true)]
    pub private: bool,
}

#[derive(Args)]
pub struct Server {
    #[command(flatten)]
    pub zookeeper: ZooKeeper,
    #[command(flatten)]
    pub serving: Serving,
    /// The URL at which executors reach this server [default: from --listen]
    #[arg(long, env = "DAPHNIS_ADVERTISE", value_name = "URL", value_parser = http_url)]
    pub advertise: Option<reqwest::Url>,
    #[command(flatten)]
    pub database: Database,
    /// A file with the admin token [default: admin.token in the data folder, made at first start]
    #[arg(long, env = "DAPHNIS_ADMIN_TOKEN_FILE", value_name = "FILE")]
    pub admin_token_file: Option<PathBuf>,
    /// Serve HTTPS with this certificate chain, in PEM
    #[arg(long, env = "DAPHNIS_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "DAPHNIS_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Where history, logs and the admin token are kept [default: ~/.local/share/daphnis/server]
    #[arg(long, env = "DAPHNIS_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Also alert before this certificate expires, such as that of a ZooKeeper server. Can repeat
    #[arg(long, env = "DAPHNIS_WATCH_CERTIFICATE", value_name = "FILE", value_delimiter = ',')]
    pub watch_certificate: Vec<PathBuf>,
    #[command(flatten)]
    pub oidc: super::security::Oidc,
}

#[derive(Args)]
pub struct Database {
    /// Keep history in PostgreSQL, which several servers can share: postgres://USER:PASSWORD@HOST/NAME
    #[arg(long, env = "DAPHNIS_DATABASE", value_name = "URL", hide_env_values = true)]
    database: Option<String>,
    /// A file with that URL
    #[arg(long, env = "DAPHNIS_DATABASE_FILE", value_name = "FILE", conflicts_with = "database")]
    database_file: Option<PathBuf>,
}

impl Database {
    pub fn url(self) -> anyhow::Result<Option<String>> {
        Ok(self.database_file.as_deref().map(crate::files::read_text).transpose()?.or(self.database))
    }
}

#[derive(Args)]
pub struct MoveHistory {
    #[command(flatten)]
    pub database: Database,
    /// The server's data folder, which has history.db [default: ~/.local/share/daphnis/server]
    #[arg(long, env = "DAPHNIS_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Executor {
    #[command(flatten)]
    pub zookeeper: ZooKeeper,
    #[command(flatten)]
    pub capacity: Capacity,
    /// Take only jobs whose `placement.require` this executor meets
    #[arg(long, env = "DAPHNIS_RESERVED", value_parser = clap::builder::BoolishValueParser::new())]
    pub reserved: bool,
    /// Let an admin's `daphnis drill --live` crash, freeze, cut off and restart this executor
    #[arg(long, env = "DAPHNIS_ALLOW_DRILLS", value_parser = clap::builder::BoolishValueParser::new())]
    pub allow_drills: bool,
    /// How long the shards of a dead or cut-off host wait before they start elsewhere
    #[arg(long, env = "DAPHNIS_SESSION_TIMEOUT", default_value = "30s", value_parser = session_timeout, value_name = "DURATION")]
    pub session_timeout: Span,
    /// Serve /healthz, /readyz and /metrics here [default: open no port]
    #[arg(long, env = "DAPHNIS_LISTEN", value_name = "ADDRESS")]
    pub listen: Option<String>,
    /// Where logs and outcomes wait to be handed in, and jobs have their scratch folders [default: ~/.local/share/daphnis]
    #[arg(long, env = "DAPHNIS_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct ZooKeeper {
    /// Like zk1:2181,zk2:2181,zk3:2181
    #[arg(long = "zookeeper", env = "DAPHNIS_ZOOKEEPER", value_name = "HOSTS")]
    pub hosts: String,
    /// A file with the secret, in place of DAPHNIS_SECRET
    #[arg(long, env = "DAPHNIS_SECRET_FILE", value_name = "FILE")]
    pub secret_file: Option<PathBuf>,
    /// Connect with TLS, trusting this authority of ZooKeeper's certificates, in PEM
    #[arg(long, env = "DAPHNIS_ZOOKEEPER_CA", value_name = "FILE")]
    pub zookeeper_ca: Option<PathBuf>,
    /// A certificate to show to ZooKeeper
    #[arg(long, env = "DAPHNIS_ZOOKEEPER_CERT", value_name = "FILE", requires_all = ["zookeeper_key", "zookeeper_ca"])]
    pub zookeeper_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "DAPHNIS_ZOOKEEPER_KEY", value_name = "FILE", requires = "zookeeper_cert")]
    pub zookeeper_key: Option<PathBuf>,
    /// Sign in with SASL DIGEST-MD5. The password goes in DAPHNIS_ZOOKEEPER_SASL_PASSWORD
    #[arg(long, env = "DAPHNIS_ZOOKEEPER_SASL_USER", value_name = "USER")]
    pub zookeeper_sasl_user: Option<String>,
}

#[derive(Args)]
pub struct Serving {
    /// The address of the API
    #[arg(long, env = "DAPHNIS_LISTEN", default_value = "127.0.0.1:7420", value_name = "ADDRESS")]
    pub listen: String,
    /// How long runs and their logs are kept
    #[arg(long, env = "DAPHNIS_RETENTION", default_value = "30d", value_parser = retention, value_name = "DURATION")]
    pub retention: Span,
    /// The most that they may take. Past it, the oldest go sooner
    #[arg(long, env = "DAPHNIS_RETENTION_SIZE", default_value = "10GiB", value_parser = size, value_name = "SIZE")]
    pub retention_size: ByteSize,
    /// How much of ZooKeeper's memory the jobs of all namespaces may take. Keep it at a quarter of the heap
    #[arg(long, env = "DAPHNIS_CATALOG_LIMIT", default_value = "256MiB", value_parser = size, value_name = "SIZE")]
    pub catalog_limit: ByteSize,
    /// Requests a second that each token may make
    #[arg(long, env = "DAPHNIS_RATE_LIMIT", default_value = "500", value_name = "N")]
    pub rate_limit: NonZeroU32,
    /// Has a folder for each namespace, with the files that its channels name as `secret`
    #[arg(long, env = "DAPHNIS_SECRETS_DIR", value_name = "DIR")]
    pub secrets_dir: Option<PathBuf>,
    /// Let any channel post to this host's loopback [default: only those that an admin of the cluster has applied]
    #[arg(long, env = "DAPHNIS_ALLOW_LOOPBACK_WEBHOOKS", value_parser = clap::builder::BoolishValueParser::new())]
    pub allow_loopback_webhooks: bool,
    /// The mail server for alerts: smtp://HOST:25, or smtps://USER:PASSWORD@HOST
    #[arg(long, env = "DAPHNIS_SMTP", value_name = "URL", hide_env_values = true)]
    pub smtp: Option<String>,
    /// The sender of that mail [default: daphnis@ this host]
    #[arg(long, env = "DAPHNIS_SMTP_FROM", value_name = "ADDRESS")]
    pub smtp_from: Option<String>,
    /// The URL at which people reach the console, for links in alerts
    #[arg(long, env = "DAPHNIS_PUBLIC_URL", value_name = "URL", value_parser = http_url)]
    pub public_url: Option<reqwest::Url>,
    /// The least time between two messages about the same trouble
    #[arg(long, env = "DAPHNIS_ALERT_REPEAT", default_value = "15m", value_name = "DURATION")]
    pub alert_repeat: Span,
    /// How long a job may have no eligible executor before that is an alert
    #[arg(long, env = "DAPHNIS_ALERT_GRACE", default_value = "30s", value_name = "DURATION")]
    pub alert_grace: Span,
    /// The worker of Java jobs that are made through Saturn's REST API [default: that of `daphnis import saturn`]
    #[arg(long, env = "DAPHNIS_SATURN_WORKER", value_name = "COMMAND")]
    pub saturn_worker: Option<String>,
}

#[derive(Args)]
pub struct Capacity {
    /// The executor's name, unique in its namespace [default: the host's]
    #[arg(long, env = "DAPHNIS_NAME")]
    pub name: Option<Name>,
    /// A label for jobs' `placement`. Can repeat
    #[arg(long = "label", env = "DAPHNIS_LABEL", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = executor_label)]
    pub labels: Vec<(String, String)>,
    /// How many attempts run at once
    #[arg(long, env = "DAPHNIS_SLOTS", default_value_t = 256, value_parser = value_parser!(u32).range(1..), value_name = "N")]
    pub slots: u32,
    /// How many failed-over attempts run at once, beside those
    #[arg(long, env = "DAPHNIS_FAILOVER_SLOTS", default_value_t = 256, value_name = "N")]
    pub failover_slots: u32,
    /// How long running attempts may go on after SIGTERM, or `none`
    #[arg(long, env = "DAPHNIS_DRAIN_TIMEOUT", default_value = "10m", value_name = "DURATION")]
    pub drain_timeout: Limit,
    /// How much of the namespace's history may wait in ZooKeeper for a server
    #[arg(long, env = "DAPHNIS_JOURNAL_LIMIT", default_value = "64MiB", value_parser = size, value_name = "SIZE")]
    pub journal_limit: ByteSize,
    /// How much may then wait on this executor's disk. Past it, outcomes are kept only as ranges
    #[arg(long, env = "DAPHNIS_BACKLOG_LIMIT", default_value = "256MiB", value_parser = size, value_name = "SIZE")]
    pub backlog_limit: ByteSize,
}

fn executor_label(text: &str) -> Result<(String, String), String> {
    label(text).and_then(|label| {
        if label.0 == "name" { Err("`name` is built in; set it with --name".into()) } else { Ok(label) }
    })
}

fn http_url(text: &str) -> Result<reqwest::Url, String> {
    let url = reqwest::Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or_else(|| "write it like http://server-1:7420".into())
}

pub(super) fn session_timeout(text: &str) -> Result<Span, String> {
    let span: Span = text.parse()?;
    if (SECOND..=3600 * SECOND).contains(&span.0) { Ok(span) } else { Err("it runs from 1s to 1h".into()) }
}

fn retention(text: &str) -> Result<Span, String> {
    text.parse().and_then(|span: Span| if span.0 > 0 { Ok(span) } else { Err("that would keep nothing".into()) })
}

fn size(text: &str) -> Result<ByteSize, String> {
    let size = text.trim().parse::<ByteSize>().ok().filter(|size| size.0 > 0 && text.trim().parse::<f64>().is_err());
    size.ok_or_else(|| "write it like 64MiB or 10GiB".into())
}
