//! The commands that talk to a server.

use daphnis_model::selector::Selector;
use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand, value_parser};
use daphnis_model::{
    access::Role,
    api::ShardName,
    name::Name,
    run::{RunId, State},
    time::Span,
};

use crate::cli::{
    JobFiles, incident,
    incident::{Choice, Labels},
};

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
        /// The job's name
        job: Name,
        /// Refuse unless this is the job's current revision
        #[arg(long, value_name = "N")]
        if_revision: Option<u32>,
        /// Return only when its shards have stopped
        #[arg(long)]
        wait: bool,
    },
    /// Let jobs fire, from now on
    Enable(Choice),
    /// Keep jobs from firing. What is running goes on, except a service
    Disable(Choice),
    /// Hold every new start until `resume`. What is running goes on
    Pause(incident::Pause),
    /// End a pause. Each job catches up by its own rules
    Resume(incident::Resume),
    /// Keep alerts from being sent for a while
    Silence(incident::Silence),
    /// Take failed runs off the list of unrepaired runs, without doing their work
    Acknowledge(incident::Acknowledge),
    /// List a job's revisions, and what each changed
    Revisions { job: Name },
    /// Make an earlier revision of a job the current one
    Rollback {
        /// The job's name
        job: Name,
        /// The revision's number, from `daphnis revisions`
        revision: u32,
        /// Refuse unless this is the job's current revision
        #[arg(long, value_name = "N")]
        if_revision: Option<u32>,
    },
    /// Run a job now
    Trigger {
        /// The job's name
        job: Name,
        /// Replaces the job's `param` for this run
        #[arg(long, allow_hyphen_values = true)]
        param: Option<String>,
        /// A repeat with the same key, within a day, gets the first one's run and starts none
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
        /// Run it as of this past time, in the job's zone. A bare date means that day's fire
        #[arg(long, value_name = "TIME")]
        at: Option<String>,
        /// For a job with `shards: {from}`: a file with one key on each line, or - for standard input
        #[arg(long, value_name = "FILE", conflicts_with = "shards")]
        shards_from: Option<PathBuf>,
        /// Start none of the jobs that come after it
        #[arg(long)]
        no_downstream: bool,
        /// Run it although it is disabled, or the date of --at is outside its calendar
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// End every run of a job that is due, running or waiting. The schedule goes on
    ForceStop {
        #[arg(required_unless_present = "selector", conflicts_with = "selector")]
        job: Option<Name>,
        /// Only this run
        #[arg(long, conflicts_with = "selector")]
        run: Option<RunId>,
        #[command(flatten)]
        labels: Labels,
        #[command(flatten)]
        scope: Scope,
    },
    /// Run again the shards of a run that did not succeed, or start a run that waits for upstream jobs
    Rerun {
        /// The job's name
        job: Name,
        /// The run's id, from `daphnis runs`
        run: RunId,
        /// Start none of the jobs that come after it
        #[arg(long)]
        no_downstream: bool,
        /// Although the database was put back from a backup that may lack its success
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// Run the fires of a past range that have not succeeded
    Backfill(Backfill),
    /// Move a job to fresh workers, so that it runs new code. Running calls finish first
    Reload {
        /// The name of a job that has a handler
        job: Name,
    },
    /// Take an executor out of service, also across its restarts
    Drain {
        /// The executor's name
        executor: Name,
        /// Return only when nothing runs on it
        #[arg(long)]
        wait: bool,
    },
    /// Put a drained executor back in service
    Undrain { executor: Name },
    /// Have an executor finish what it runs, then start afresh
    Restart { executor: Name },
    /// Confirm that an executor's host is dead, so that its shards move at once
    DeclareDead {
        /// The executor's name
        executor: Name,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Even the load across executors
    Rebalance,
    /// List jobs, with their state and last outcome
    Jobs(Labels),
    /// List executors
    Executors,
    /// List runs, newest first
    Runs {
        /// Only this job [default: all jobs]
        job: Option<Name>,
        /// Only those in this state
        #[arg(long)]
        state: Option<State>,
        /// Only those that began since then: a duration like 7d, or a time
        #[arg(long, value_name = "WHEN")]
        since: Option<String>,
        /// Only failed runs that have not been rerun, backfilled or acknowledged
        #[arg(long)]
        unrepaired: bool,
        /// How many to list [default: 20]
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        limit: Option<u32>,
    },
    /// Show a job, and each shard of its current or last run
    Status {
        /// The job's name
        job: Name,
        /// Show this run
        #[arg(long)]
        run: Option<RunId>,
        /// Only this shard, by its number, key or parameter. A key alone chooses the newest run that has it
        #[arg(long, value_name = "SHARD", allow_hyphen_values = true)]
        shard: Option<ShardName>,
    },
    /// List attempts, newest first
    Attempts {
        /// Only this job [default: all jobs]
        job: Option<Name>,
        /// Only those of this run
        #[arg(long, requires = "job")]
        run: Option<RunId>,
        /// Only those of this shard, by its number, key or parameter
        #[arg(long, value_name = "SHARD", requires = "job", allow_hyphen_values = true)]
        shard: Option<ShardName>,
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
    /// Print what a run's attempts wrote, or search logs with --grep
    Logs(Logs),
    /// Explain why a job is not running, or did not run
    Why {
        /// The job's name
        job: Name,
        /// A past time. With no offset, it is in the job's zone
        #[arg(long, value_name = "TIME")]
        at: Option<String>,
    },
    /// List alerts, newest first
    Alerts {
        /// A job or an executor
        subject: Option<Name>,
        /// Only those that are not over
        #[arg(long)]
        open: bool,
        /// How many to list [default: 100]
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        limit: Option<u32>,
    },
    /// List, test and delete channels
    Channel {
        #[command(subcommand)]
        action: Option<Channel>,
    },
    /// List and delete calendars
    Calendar {
        #[command(subcommand)]
        action: Option<Calendar>,
    },
    /// List and delete pools
    Pool {
        #[command(subcommand)]
        action: Option<Pool>,
    },
    /// Create, list and revoke tokens
    Token {
        #[command(subcommand)]
        action: Option<Token>,
    },
    /// List, create and delete namespaces
    Namespace {
        #[command(subcommand)]
        action: Option<Namespace>,
    },
    /// List who changed or ordered what, newest first
    Audit {
        /// Only this token's
        #[arg(long, value_name = "NAME")]
        actor: Option<String>,
        /// Like apply or force-stop
        #[arg(long)]
        action: Option<String>,
        /// A job, executor, channel, token or namespace
        #[arg(long, value_name = "NAME")]
        target: Option<String>,
        /// How many to list [default: 100]
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        limit: Option<u32>,
    },
    /// Put back, from history, the jobs of a ZooKeeper that has lost its data or has an old copy
    Restore {
        /// Show which jobs, and change nothing
        #[arg(long)]
        dry_run: bool,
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
    /// Exit with status 3 if the dry run finds a change
    #[arg(long, requires = "dry_run")]
    pub exit_code: bool,
    /// Also delete jobs that the files do not have
    #[arg(long, requires = "scope")]
    pub prune: bool,
    /// Prune only jobs with this label. Can repeat
    #[arg(long, value_name = "KEY=VALUE")]
    pub selector: Vec<Selector>,
    /// Prune the whole namespace
    #[arg(long)]
    pub all: bool,
    /// Refuse unless the job is at this revision, or with 0 does not exist. Can repeat
    #[arg(long, value_name = "JOB=N", value_parser = revision_of)]
    pub if_revision: Vec<(Name, u32)>,
}

#[derive(Args)]
pub struct Backfill {
    /// The job's name
    pub job: Name,
    /// The start of the range. With no offset, it is in the job's zone
    #[arg(long, value_name = "TIME")]
    pub from: String,
    /// The end of the range, which is part of it. A bare date means the end of that day
    #[arg(long, value_name = "TIME")]
    pub to: String,
    /// Show what would run
    #[arg(long)]
    pub dry_run: bool,
    /// Also run what has succeeded
    #[arg(long)]
    pub also_succeeded: bool,
    /// Also run the fires in blackouts and on days outside the calendar
    #[arg(long)]
    pub also_excluded: bool,
    /// Run the job although it is disabled
    #[arg(long)]
    pub although_disabled: bool,
    /// All three above, and also times for which an upstream job has not succeeded
    #[arg(long)]
    pub force: bool,
    /// Start none of the jobs that come after it
    #[arg(long)]
    pub no_downstream: bool,
    /// Show progress, and return when the job and the jobs below it are done
    #[arg(long, conflicts_with = "dry_run")]
    pub wait: bool,
}

#[derive(Args)]
pub struct Scope {
    /// Only this shard, by its number, key or parameter. Can repeat
    #[arg(long = "shard", value_name = "SHARD")]
    shards: Vec<ShardName>,
    /// Show progress, and return when it is done
    #[arg(long)]
    pub wait: bool,
}

impl Scope {
    /// Numbers may also have commas between them. A key may have commas of its own, so nothing else is split.
    pub fn shards(&self) -> Vec<ShardName> {
        let split = |name: &ShardName| {
            let numbers: Result<Vec<_>, _> =
                name.to_string().split(',').map(|part| part.parse().map(ShardName::Number)).collect();
            numbers.ok().filter(|numbers| numbers.len() > 1).unwrap_or_else(|| vec![name.clone()])
        };
        self.shards.iter().flat_map(split).collect()
    }
}

#[derive(Args, Default)]
pub struct Logs {
    #[arg(required_unless_present = "grep")]
    pub job: Option<Name>,
    /// Print the lines that have this text, from the newest logs to the oldest
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with_all = ["run", "shard", "attempt", "follow"])]
    pub grep: Option<String>,
    /// Search the logs written since then: a duration like 7d, or a time [default: 1d]
    #[arg(long, value_name = "WHEN", requires = "grep")]
    pub since: Option<String>,
    /// Find the text in any letter case
    #[arg(long, short, requires = "grep")]
    pub ignore_case: bool,
    /// [default: the run with the newest attempt]
    #[arg(long)]
    pub run: Option<RunId>,
    /// Only this shard, by its number, key or parameter
    #[arg(long, value_name = "SHARD", allow_hyphen_values = true)]
    pub shard: Option<ShardName>,
    /// Only attempts with this number
    #[arg(long, value_name = "N")]
    pub attempt: Option<u32>,
    /// Keep printing until the run has ended or, for a service, until it is stopped
    #[arg(long, short)]
    pub follow: bool,
}

#[derive(Subcommand)]
pub enum Token {
    /// Make a token, and print it this once. With --namespace, it opens that one alone
    Create {
        /// The token's name, which the audit trail shows
        name: Name,
        /// viewer, operator, editor or admin
        #[arg(long)]
        role: Role,
        /// How long it lasts [default: until it is revoked]
        #[arg(long, value_name = "DURATION")]
        expires: Option<Span>,
    },
    /// List tokens
    List,
    /// End a token, at once and on every server
    Revoke { name: Name },
}

#[derive(Subcommand)]
pub enum Namespace {
    /// List the namespaces that the token reaches
    List,
    /// Make an empty namespace
    Create { name: Name },
    /// Remove a namespace that has no jobs and no executors, with its channels and tokens
    Delete { name: Name },
}

#[derive(Subcommand)]
pub enum Channel {
    /// List channels, and how sending to them goes
    List,
    /// Send a test message
    Test { name: Name },
    /// Remove a channel that no job notifies
    Delete { name: Name },
}

#[derive(Subcommand)]
pub enum Calendar {
    /// List calendars, and the jobs that use them
    List,
    /// Remove a calendar that no job uses
    Delete { name: Name },
}

#[derive(Subcommand)]
pub enum Pool {
    /// List pools, and who holds their seats
    List,
    /// Remove a pool that no job uses
    Delete { name: Name },
}

fn revision_of(text: &str) -> Result<(Name, u32), String> {
    let (job, revision) = text.rsplit_once('=').ok_or("write it like settle-orders=3")?;
    Ok((job.trim().parse()?, revision.trim().parse().map_err(|_| format!("`{revision}` is not a revision"))?))
}
