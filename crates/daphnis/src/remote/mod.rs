//! Commands that talk to a server.

mod access;
mod alerts;
mod backfill;
mod calendars;
mod fleet;
mod incident;
mod jobs;
mod local_run;
mod logs;
mod orders;
mod pools;
pub mod progress;
mod runs;

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::{Result, anyhow};
use daphnis_model::{
    access::AuditQuery,
    api::{
        AlertQuery, AttemptQuery, JobQuery, LogSearch, RerunRequest, RollbackRequest, RunQuery, StatusQuery,
        StopRequest, TriggerRequest,
    },
    explanation::Note,
    name::Name,
    rendered::Rendered,
};
pub use jobs::summarise;
pub use local_run::run_locally;
use serde::Serialize;

use crate::{
    cli,
    cli::{Global, Remote, Usage},
    client::Client,
    files, output,
};

struct Commands {
    client: Client,
    json: bool,
}

pub async fn run(global: &Global, command: Remote) -> Result<ExitCode> {
    let connect = |namespace| Client::find(global, namespace).map(|client| Commands { client, json: global.json });
    if let Remote::Apply(arguments) = command {
        let jobs = files::read_jobs(&arguments.files.files, global)?;
        return connect(jobs.namespace.clone())?.apply(jobs, arguments).await;
    }
    let commands = connect(global.namespace())?;
    match command {
        Remote::Apply(_) => Ok(()),
        Remote::Export { jobs } => commands.export(jobs).await,
        Remote::Delete { job, if_revision, wait } => commands.delete(&job, if_revision, wait).await,
        Remote::Enable(jobs) => commands.switch(&jobs.into(), "enable").await,
        Remote::Disable(jobs) => commands.switch(&jobs.into(), "disable").await,
        Remote::Pause(arguments) => commands.pause(arguments).await,
        Remote::Resume(arguments) => commands.resume(arguments).await,
        Remote::Silence(arguments) => commands.silence(arguments).await,
        Remote::Acknowledge(arguments) => commands.acknowledge(arguments).await,
        Remote::Revisions { job } => commands.revisions(&job).await,
        Remote::Rollback { job, revision, if_revision } => {
            commands.rollback(&job, &RollbackRequest { revision, if_revision }).await
        }
        Remote::Trigger { job, param, idempotency_key, at, shards_from, no_downstream, force, scope } => {
            let shards_from = shards_from.as_deref().map(files::read_keys).transpose()?;
            let request = TriggerRequest {
                param,
                shards: scope.shards(),
                shards_from,
                force,
                idempotency_key,
                at,
                no_downstream,
            };
            return commands.start(&job, "/trigger", &request, scope.wait).await;
        }
        Remote::Rerun { job, run, no_downstream, force, scope } => {
            return commands
                .start(&job, "/rerun", &RerunRequest { run, shards: scope.shards(), no_downstream, force }, scope.wait)
                .await;
        }
        Remote::ForceStop { job: None, scope, .. } if !scope.shards().is_empty() => {
            Err(Usage("--shard goes with one job, and not with --selector".into()).into())
        }
        Remote::ForceStop { job: None, labels, scope, .. } => {
            commands.force_stop_all(labels.selector(), scope.wait).await
        }
        Remote::ForceStop { job: Some(job), run, scope, .. } => {
            commands.force_stop(&job, &StopRequest { run, shards: scope.shards() }, scope.wait).await
        }
        Remote::Backfill(arguments) => return commands.backfill(arguments).await,
        Remote::Reload { job } => commands.reload(&job).await,
        Remote::Drain { executor, wait } => commands.drain(&executor, wait).await,
        Remote::Undrain { executor } => commands.order_executor(&executor, "undrain", "is back in service").await,
        Remote::Restart { executor } => {
            commands
                .order_executor(
                    &executor,
                    "restart",
                    "restarts once its attempts have ended, and ends them itself at its drain timeout",
                )
                .await
        }
        Remote::DeclareDead { executor, yes } => commands.declare_dead(&executor, yes).await,
        Remote::Rebalance => commands.rebalance().await,
        Remote::Jobs(labels) => commands.jobs(&JobQuery { selector: labels.selector(), ..JobQuery::default() }).await,
        Remote::Executors => commands.executors().await,
        Remote::Runs { job, state, since, unrepaired, limit } => {
            commands
                .runs(&RunQuery { job, state, since, unrepaired, limit, cursor: None, local_times: !global.json })
                .await
        }
        Remote::Status { job, run, shard } => {
            commands.status(&job, &StatusQuery { run, shard, local_times: !global.json }).await
        }
        Remote::Attempts { job, run, shard, state, older_than, limit } => {
            commands
                .attempts(&AttemptQuery { job, run, shard, state, older_than, limit, ..AttemptQuery::default() })
                .await
        }
        Remote::Logs(ref arguments @ cli::Logs { job: Some(ref job), grep: None, .. }) => {
            commands.logs(job, arguments).await
        }
        Remote::Logs(cli::Logs { job, grep, since, ignore_case, .. }) => {
            commands
                .search_logs(LogSearch { grep: grep.unwrap_or_default(), ignore_case, job, since, cursor: None })
                .await
        }
        Remote::Why { job, at } => commands.why(&job, at).await,
        Remote::Alerts { subject, open, limit } => {
            commands
                .alerts(&AlertQuery { subject, open, limit, local_times: !global.json, ..AlertQuery::default() })
                .await
        }
        Remote::Channel { action } => commands.channel(action.unwrap_or(cli::Channel::List)).await,
        Remote::Calendar { action } => commands.calendar(action.unwrap_or(cli::Calendar::List)).await,
        Remote::Pool { action } => commands.pool(action.unwrap_or(cli::Pool::List)).await,
        Remote::Token { action } => commands.token(action.unwrap_or(cli::Token::List), global.namespace.clone()).await,
        Remote::Namespace { action } => commands.namespace(action.unwrap_or(cli::Namespace::List)).await,
        Remote::Audit { actor, action, target, limit } => {
            let namespace = global.namespace.clone();
            commands.audit(&AuditQuery { namespace, actor, action, target, limit, partial: false, cursor: None }).await
        }
        Remote::Restore { dry_run } => commands.restore(dry_run).await,
    }
    .map(|()| ExitCode::SUCCESS)
}

impl Commands {
    /// Prints `value` as JSON for scripts, or has `for_people` print it.
    fn show<T: Serialize>(&self, value: &T, for_people: impl FnOnce(&T) -> Result<()>) -> Result<()> {
        if self.json { output::json(value) } else { for_people(value) }
    }

    fn list<T: Serialize, const N: usize>(
        &self,
        rows: &[T],
        none: &str,
        header: [&str; N],
        cells: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        self.show(&rows, |rows| {
            if rows.is_empty() {
                output::advise(none);
                return Ok(());
            }
            output::table(header, rows.iter().map(cells))
        })
    }
}

fn note_all(notes: &[Rendered<Note>]) {
    notes.iter().for_each(|note| output::advise(format!("note: {note}")));
}

fn fail_if_refused(refused: BTreeMap<Name, String>) -> Result<()> {
    let mut problems: Vec<String> = refused.into_values().collect();
    problems.dedup();
    if problems.is_empty() { Ok(()) } else { Err(anyhow!(problems.join("\n"))) }
}
