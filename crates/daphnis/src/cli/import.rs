//! The arguments of `daphnis import`.

use clap::{Args, Subcommand, ValueEnum};
use daphnis_model::{name::Name, time::Zone};

#[derive(Args)]
pub struct Import {
    #[command(subcommand)]
    pub scheduler: Scheduler,
    /// Print the jobs even if something cannot be carried over
    #[arg(long, global = true)]
    pub allow_lossy: bool,
}

#[derive(Subcommand)]
pub enum Scheduler {
    /// From Saturn's workbook, the JSON of its allJobs, or its ZooKeeper
    Saturn {
        /// A file, - or zk://HOSTS/NAMESPACE. ZooKeeper's user:password goes in DAPHNIS_IMPORT_DIGEST
        source: String,
        #[command(flatten)]
        java: Java,
    },
    /// From ElasticJob's ZooKeeper, a job's config, or Spring's YAML, properties or XML
    Elasticjob {
        /// A file, - or zk://HOSTS/NAMESPACE. ZooKeeper's user:password goes in DAPHNIS_IMPORT_DIGEST
        source: String,
        #[command(flatten)]
        java: Java,
        /// The class of a Java job whose config names none
        #[arg(long)]
        class: Option<String>,
        /// An active profile of Spring. Can repeat [default: those that the configuration names]
        #[arg(long = "profile", value_name = "NAME", value_delimiter = ',')]
        profiles: Vec<String>,
        /// The zone of jobs that name none [default: this host's]
        #[arg(long, value_name = "ZONE")]
        timezone: Option<Zone>,
    },
    /// From a crontab, a user's or the system's
    Crontab {
        /// A file, or - for standard input
        source: String,
        /// Pin the jobs to the executor of this name
        #[arg(long, value_name = "EXECUTOR")]
        host: Option<Name>,
        /// Whether the lines have a user column [default: told from the file]
        #[arg(long)]
        form: Option<Form>,
        /// The cron that has run the file: debian, cronie, busybox or supercronic. Lines that they read differently need it
        #[arg(long)]
        dialect: Option<daphnis_import::Dialect>,
        /// Run the jobs of a user's crontab as this user
        #[arg(long, conflicts_with = "form")]
        user: Option<String>,
        /// Send here what cron mailed to accounts on the host
        #[arg(long, value_name = "ADDRESS")]
        mailto: Option<String>,
        /// The zone of jobs with no CRON_TZ [default: this host's]
        #[arg(long, value_name = "ZONE")]
        timezone: Option<Zone>,
    },
}

#[derive(Args)]
pub struct Java {
    /// The folder with the Java jobs' jars, on the executors [default: ./app]
    #[arg(long, value_name = "DIR")]
    pub app: Option<String>,
    /// The whole command that starts the worker of Java jobs
    #[arg(long, value_name = "COMMAND", conflicts_with = "app")]
    pub worker: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Form {
    User,
    System,
}
