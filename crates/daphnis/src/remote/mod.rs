//! Commands that talk to a server.

mod fleet;
mod jobs;
mod logs;
mod orders;
mod progress;
mod runs;

use std::process::ExitCode;

use anyhow::Result;
use daphnis_model::api::{AttemptQuery, BackfillRequest, RerunRequest, RunQuery, StopRequest, TriggerRequest};
pub use jobs::summarise;
use serde::Serialize;

use crate::{
    cli::{Global, Remote},
    client::Client,
    files, output,
};

struct Session {
    client: Client,
    json: bool,
}

pub async fn run(global: &Global, command: Remote) -> Result<ExitCode> {
    let connect = |namespace| Client::find(global, namespace).map(|client| Session { client, json: global.json });
    if let Remote::Apply(arguments) = command {
        let jobs = files::read_jobs(&arguments.files.files, global)?;
        return connect(jobs.namespace.clone())?.apply(jobs, arguments).await.map(|()| ExitCode::SUCCESS);
    }
    let session = connect(global.namespace())?;
    match command {
        Remote::Apply(_) => Ok(()),
        Remote::Export { jobs } => session.export(jobs).await,
        Remote::Delete { job, wait } => session.delete(&job, wait).await,
        Remote::Enable { jobs } => session.switch(&jobs, "enable").await,
        Remote::Disable { jobs } => session.switch(&jobs, "disable").await,
        Remote::Revisions { job } => session.revisions(&job).await,
        Remote::Rollback { job, revision } => session.rollback(&job, revision).await,
        Remote::Trigger { job, param, force, scope } => {
            return session
                .start(
                    &job,
                    "/trigger",
                    &TriggerRequest { param, shards: scope.shards, force, idempotency_key: None },
                    scope.wait,
                )
                .await;
        }
        Remote::Rerun { job, run, scope } => {
            return session.start(&job, "/rerun", &RerunRequest { run, shards: scope.shards }, scope.wait).await;
        }
        Remote::ForceStop { job, run, scope } => {
            session.force_stop(&job, &StopRequest { run, shards: scope.shards }, scope.wait).await
        }
        Remote::Backfill { job, from, to, dry_run, force } => {
            session.backfill(&job, &BackfillRequest { from, to, dry_run, force }).await
        }
        Remote::Drain { executor, wait } => session.drain(&executor, wait).await,
        Remote::Undrain { executor } => session.order_executor(&executor, "undrain", "is back in service").await,
        Remote::Restart { executor } => {
            session.order_executor(&executor, "restart", "restarts once its attempts have ended").await
        }
        Remote::Rebalance => session.rebalance().await,
        Remote::Jobs => session.jobs().await,
        Remote::Executors => session.executors().await,
        Remote::Runs { job, limit } => session.runs(&RunQuery { job, limit, cursor: None }).await,
        Remote::Status { job, run } => session.status(&job, run).await,
        Remote::Attempts { job, run, state, older_than, limit } => {
            session.attempts(&AttemptQuery { job, run, state, older_than, limit, ..AttemptQuery::default() }).await
        }
        Remote::Logs(arguments) => session.logs(&arguments).await,
        Remote::Why { job, at } => session.why(&job, at).await,
    }
    .map(|()| ExitCode::SUCCESS)
}

impl Session {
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

fn note_all(notes: &[String]) {
    notes.iter().for_each(|note| output::advise(format!("note: {note}")));
}
