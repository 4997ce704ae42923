//! The commands and their flags.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, value_parser};
use daphnis_model::{
    name::Name,
    run::{RunId, State},
    time::{Limit, SECOND, Span, Zone},
};

/// A mistake in how a command was called, which exits with status 2.
#[derive(Debug)]
pub struct Usage(pub String);

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// A distributed, sharded job scheduler on ZooKeeper
#[derive(Parser)]
#[command(name = "daphnis", version, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Global {
    /// The namespace to work in [default: default]
    #[arg(long, short, global = true, env = "DAPHNIS_NAMESPACE")]
    pub namespace: Option<Name>,
    /// The server's URL. Its token goes in DAPHNIS_TOKEN [default: a local `daphnis up`]
    #[arg(long, global = true, env = "DAPHNIS_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// Print results as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Global {
    pub fn namespace(&self) -> Name {
        self.namespace.clone().unwrap_or_else(Name::default_namespace)
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Run everything on this machine, with no ZooKeeper
    Up(Up),
    /// Serve the API, history and logs of a fleet
    Server(Server),
    /// Join a fleet and run its jobs
    Executor(Executor),
    #[command(flatten)]
    Offline(Offline),
    #[command(flatten)]
    Remote(Remote),
    /// Prove failover on a scratch fleet, with real faults
    Drill(Drill),
    /// Print another scheduler's jobs as a job file, all disabled
    Import(crate::import::Import),
}

#[derive(Args)]
pub struct Drill {
    /// Which to run; --list shows them [default: all but `random`]
    #[arg(value_name = "SCENARIO", ignore_case = true, hide_possible_values = true)]
    pub scenarios: Vec<daphnis_drill::Scenario>,
    /// List the scenarios
    #[arg(long)]
    pub list: bool,
    /// Drill on this ZooKeeper, under a scratch node [default: three servers of the drill's own]
    #[arg(long, value_name = "HOSTS")]
    pub zookeeper: Option<String>,
    /// Where the report goes
    #[arg(long, default_value = "drill-report.html", value_name = "FILE.html")]
    pub report: PathBuf,
    /// The executors' [default: 30s, and 6s where a scenario waits for it to run out]
    #[arg(long, value_parser = session_timeout, value_name = "DURATION")]
    pub session_timeout: Option<Span>,
    /// The seed of `random` [default: a new one]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// How long `random` goes on
    #[arg(long, default_value = "2m", value_name = "DURATION")]
    pub duration: Span,
}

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
    /// Where history, logs and the admin token are kept [default: ~/.local/share/daphnis/server]
    #[arg(long, env = "DAPHNIS_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Executor {
    #[command(flatten)]
    pub zookeeper: ZooKeeper,
    #[command(flatten)]
    pub capacity: Capacity,
    /// How long the shards of a dead or cut-off host wait before they start elsewhere
    #[arg(long, env = "DAPHNIS_SESSION_TIMEOUT", default_value = "30s", value_parser = session_timeout, value_name = "DURATION")]
    pub session_timeout: Span,
    /// Where logs wait for a server [default: ~/.local/share/daphnis]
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
}

#[derive(Args)]
pub struct Serving {
    /// The address of the API
    #[arg(long, env = "DAPHNIS_LISTEN", default_value = "127.0.0.1:7420", value_name = "ADDRESS")]
    pub listen: String,
    /// How long runs and their logs are kept
    #[arg(long, env = "DAPHNIS_RETENTION", default_value = "30d", value_parser = retention, value_name = "DURATION")]
    pub retention: Span,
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
}

#[derive(Args)]
pub struct JobFiles {
    /// A file, a folder or -. Can repeat
    #[arg(short, long = "file", required = true, value_name = "JOBS")]
    pub files: Vec<PathBuf>,
}

#[derive(Subcommand)]
pub enum Offline {
    /// Print a new cluster secret or, with --namespace, the one that it derives for that namespace
    Secret {
        /// A file with the cluster's secret, in place of DAPHNIS_SECRET
        #[arg(long, env = "DAPHNIS_SECRET_FILE", value_name = "FILE")]
        secret_file: Option<PathBuf>,
    },
    /// Check job files, with no server
    Validate(JobFiles),
    /// Print the next fires of a schedule, with no server
    Next {
        /// Like "0 30 2 * * ?", "30 2 * * *" or "@every 90s"
        expression: String,
        /// The schedule's zone
        #[arg(long, default_value = "UTC", value_name = "ZONE")]
        timezone: Zone,
        /// Start after this time [default: now]
        #[arg(long, value_name = "TIME")]
        after: Option<String>,
        /// How many fires to print
        #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(..=100_000), value_name = "N")]
        count: u32,
    },
    /// Print the JSON Schema of job files, for editors
    Schema,
}

#[derive(Subcommand)]
pub enum Remote {
    /// Create or update jobs from files
    Apply(Apply),
    /// Print jobs as a job file
    Export {
        /// [default: all]
        jobs: Vec<Name>,
    },
    /// Force-stop a job and remove it
    Delete {
        job: Name,
        /// Return only when its shards have stopped
        #[arg(long)]
        wait: bool,
    },
    /// Let jobs fire, from now on
    Enable {
        #[arg(required = true)]
        jobs: Vec<Name>,
    },
    /// Keep jobs from firing. What is running goes on
    Disable {
        #[arg(required = true)]
        jobs: Vec<Name>,
    },
    /// List a job's revisions, and what each changed
    Revisions { job: Name },
    /// Make an earlier revision of a job the current one
    Rollback { job: Name, revision: u32 },
    /// Run a job now
    Trigger {
        job: Name,
        /// Replaces the job's `param` for this run
        #[arg(long, allow_hyphen_values = true)]
        param: Option<String>,
        /// Run it although it is disabled
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// End every run of a job that is due, running or waiting. The schedule goes on
    ForceStop {
        job: Name,
        /// Only this run
        #[arg(long)]
        run: Option<RunId>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Run again the shards of a run that did not succeed
    Rerun {
        job: Name,
        run: RunId,
        #[command(flatten)]
        scope: Scope,
    },
    /// Run the fires of a past range that have not succeeded
    Backfill {
        job: Name,
        /// The start of the range. With no offset, it is in the job's zone
        #[arg(long, value_name = "TIME")]
        from: String,
        /// The end of the range, which is part of it
        #[arg(long, value_name = "TIME")]
        to: String,
        /// Show what would run
        #[arg(long)]
        dry_run: bool,
        /// Also run what has succeeded
        #[arg(long)]
        force: bool,
    },
    /// Take an executor out of service, also across its restarts
    Drain {
        executor: Name,
        /// Return only when nothing runs on it
        #[arg(long)]
        wait: bool,
    },
    /// Put a drained executor back in service
    Undrain { executor: Name },
    /// Have an executor finish what it runs, then start afresh
    Restart { executor: Name },
    /// Even the load across executors
    Rebalance,
    /// List jobs
    Jobs,
    /// List executors
    Executors,
    /// List runs, newest first
    Runs {
        job: Option<Name>,
        /// How many to list [default: 20]
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        limit: Option<u32>,
    },
    /// Show a job, and each shard of its current or last run
    Status {
        job: Name,
        /// Show this run
        #[arg(long)]
        run: Option<RunId>,
    },
    /// List attempts, newest first
    Attempts {
        job: Option<Name>,
        /// Only those of this run
        #[arg(long, requires = "job")]
        run: Option<RunId>,
        /// Only those in this state
        #[arg(long)]
        state: Option<State>,
        /// Only those that started longer ago than this
        #[arg(long, value_name = "DURATION")]
        older_than: Option<Span>,
        /// How many to list [default: 100]
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        limit: Option<u32>,
    },
    /// Print what a run's attempts wrote
    Logs(Logs),
    /// Explain why a job is not running, or did not run
    Why {
        job: Name,
        /// A past time. With no offset, it is in the job's zone
        #[arg(long, value_name = "TIME")]
        at: Option<String>,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("scope").args(["selector", "all"]).requires("prune")))]
pub struct Apply {
    #[command(flatten)]
    pub files: JobFiles,
    /// Show what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Also delete jobs that the files do not have
    #[arg(long, requires = "scope")]
    pub prune: bool,
    /// Prune only jobs with this label. Can repeat
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    pub selector: Vec<(String, String)>,
    /// Prune the whole namespace
    #[arg(long)]
    pub all: bool,
}

#[derive(Args)]
pub struct Scope {
    /// Only this shard. Can repeat
    #[arg(long = "shard", value_name = "N", value_delimiter = ',')]
    pub shards: Vec<u32>,
    /// Show progress, and return when it is done
    #[arg(long)]
    pub wait: bool,
}

#[derive(Args)]
pub struct Logs {
    pub job: Name,
    /// [default: the run with the newest attempt]
    #[arg(long)]
    pub run: Option<RunId>,
    /// Only this shard
    #[arg(long, value_name = "N")]
    pub shard: Option<u32>,
    /// Only attempts with this number
    #[arg(long, value_name = "N")]
    pub attempt: Option<u32>,
    /// Keep printing until the run has ended
    #[arg(long, short)]
    pub follow: bool,
}

fn label(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()));
    pair.filter(|(key, _)| !key.is_empty()).ok_or_else(|| "write it like zone=a".into())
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

fn session_timeout(text: &str) -> Result<Span, String> {
    let span: Span = text.parse()?;
    if (SECOND..=3600 * SECOND).contains(&span.0) { Ok(span) } else { Err("it runs from 1s to 1h".into()) }
}

fn retention(text: &str) -> Result<Span, String> {
    text.parse().and_then(|span: Span| if span.0 > 0 { Ok(span) } else { Err("that would keep nothing".into()) })
}
