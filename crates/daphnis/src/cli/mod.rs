//! The commands and their flags.

mod help;
pub mod import;
pub mod incident;
mod processes;
mod remote;
pub mod security;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use daphnis_model::{
    name::Name,
    time::{Span, Zone, zone_data_version},
};
pub use help::parse;
use processes::session_timeout;
pub use processes::{Capacity, Executor, MoveHistory, Server, Serving, Up, ZooKeeper};
pub use remote::{Apply, Backfill, Calendar, Channel, Logs, Namespace, Pool, Remote, Token};

/// A mistake in how a command was called, which exits with status 2.
#[derive(Debug)]
pub struct Usage(pub String);

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

static VERSION: std::sync::LazyLock<String> =
    std::sync::LazyLock::new(|| format!("{} (time zone data {})", env!("CARGO_PKG_VERSION"), zone_data_version()));

/// A job scheduler that splits jobs into shards, and runs them on one host or on a fleet
#[derive(Parser)]
#[command(name = "daphnis", version = VERSION.as_str(), max_term_width = 120)]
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
    /// A file with private authorities to trust beside the system's. A server trusts them for its database, webhooks, mail and sign-on
    #[arg(long, global = true, env = "DAPHNIS_CA_FILE", value_name = "FILE", hide_short_help = true)]
    pub ca_file: Option<PathBuf>,
    /// How a process writes its own log
    #[arg(
        long,
        global = true,
        env = "DAPHNIS_LOG_FORMAT",
        default_value = "text",
        ignore_case = true,
        hide_short_help = true
    )]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl Global {
    pub fn namespace(&self) -> Name {
        self.namespace.clone().unwrap_or_else(Name::default_namespace)
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Run everything on this machine, with no ZooKeeper
    Up(Box<Up>),
    /// Run one shard of a job from a file in this terminal, with no server. Ctrl-C force-stops it
    Run(Run),
    /// Serve the API, history and logs of a fleet
    Server(Box<Server>),
    /// Join a fleet and run its jobs
    Executor(Executor),
    #[command(flatten)]
    Offline(Offline),
    #[command(flatten)]
    Remote(Remote),
    /// End a rotation: lock all that ZooKeeper holds with the first of the two secrets alone
    Relock(ZooKeeper),
    /// Prove failover with real faults, on a scratch fleet or with --live on your own
    Drill(Drill),
    /// Write a report of a period from history: lost executors, failovers, every due fire, and overlaps
    Report(Report),
    /// Sign this command line in, through single sign-on
    Login,
    /// End the sign-in of `daphnis login`
    Logout {
        /// End every sign-in of this person instead. It needs an admin of the cluster
        #[arg(long, value_name = "NAME")]
        person: Option<Name>,
    },
    /// Print another scheduler's jobs as a job file, all disabled
    Import(import::Import),
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub files: JobFiles,
    /// The job's name
    pub job: Name,
    /// The shard, by its number, parameter or key [default: 0]
    #[arg(long, allow_hyphen_values = true)]
    pub shard: Option<String>,
    /// Run it as of this past time, in the job's zone. A bare date means that day's fire
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
    /// Replaces the job's `param`
    #[arg(long, allow_hyphen_values = true)]
    pub param: Option<String>,
    /// Ignore the job's time limits, so that it can wait for a debugger
    #[arg(long)]
    pub no_timeouts: bool,
}

#[derive(Args)]
pub struct Drill {
    /// Which to run; --list shows them [default: all but `random`]
    #[arg(value_name = "SCENARIO", ignore_case = true, hide_possible_values = true)]
    pub scenarios: Vec<daphnis_drill::Scenario>,
    /// List the scenarios
    #[arg(long)]
    pub list: bool,
    /// Harm the real executors of the namespace that were started with --allow-drills, while their jobs run
    #[arg(long, conflicts_with_all = ["zookeeper", "session_timeout", "seed", "duration"])]
    pub live: bool,
    /// Harm only this executor. Can repeat
    #[arg(long = "executor", value_name = "NAME", requires = "live")]
    pub executors: Vec<Name>,
    /// Show the plan of a live drill, and harm nothing
    #[arg(long, requires = "live")]
    pub dry_run: bool,
    /// Do not ask before a live drill
    #[arg(long, short, requires = "live")]
    pub yes: bool,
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
pub struct Report {
    /// The start of the period: a time in UTC or with an offset, a date, or a duration like 2h before now
    #[arg(long, value_name = "TIME", required_unless_present = "drill")]
    pub from: Option<String>,
    /// Its end. A date means the end of that day [default: now]
    #[arg(long, value_name = "TIME", requires = "from")]
    pub to: Option<String>,
    /// Write the report of this live drill instead
    #[arg(long, value_name = "ID", conflicts_with = "from")]
    pub drill: Option<daphnis_model::name::Uid>,
    /// Where the page goes. With --json, the same findings are also printed
    #[arg(long, default_value = "report.html", value_name = "FILE.html")]
    pub report: PathBuf,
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
        /// Print the token that opens the metrics of the namespace's executors
        #[arg(long)]
        metrics: bool,
        /// For a namespace that was deleted and created again, as `daphnis namespace list` shows it [default: 1]
        #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u32).range(1..))]
        generation: Option<u32>,
    },
    /// Create a private authority, and issue or renew certificates for servers and ZooKeeper
    Certificates(security::Certificates),
    /// Copy a stopped server's history, tokens and channels from SQLite into an empty PostgreSQL
    MoveHistory(MoveHistory),
    /// Check job files, with no server
    Validate(JobFiles),
    /// Print the next fires of a schedule, with no server
    Next {
        /// Like "0 30 2 * * ?", "30 2 * * *" or "@every 90s"
        expression: String,
        /// The schedule's zone
        #[arg(long, default_value = "UTC", value_name = "ZONE")]
        timezone: Zone,
        /// Leave out the days outside this calendar. It is read from -f, or else from the server
        #[arg(long, value_name = "NAME")]
        calendar: Option<Name>,
        /// A job file or a folder that defines the calendar. Can repeat
        #[arg(short, long = "file", value_name = "PATH", requires = "calendar")]
        files: Vec<PathBuf>,
        /// Start after this time [default: now]
        #[arg(long, value_name = "TIME")]
        after: Option<String>,
        /// How many fires to print
        #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(..=100_000), value_name = "N")]
        count: u32,
    },
    /// Print the JSON Schema of job files, for editors
    Schema,
    /// Print completions for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

fn label(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()));
    pair.filter(|(key, _)| !key.is_empty()).ok_or_else(|| "write it like zone=a".into())
}
