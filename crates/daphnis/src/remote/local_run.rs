//! `daphnis run`. It starts a private `daphnis up` in a temporary folder, so the shard runs through the executor's own code.

use std::{
    collections::btree_map::Entry,
    fs::File,
    path::Path,
    process::{ExitCode, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use daphnis_model::{
    api::{Accepted, Apply, ShardName, Status, StatusQuery, StopProgress, StopRequest, TriggerRequest},
    job::{Command, JobSpec},
    jobfile::JobFile,
    name::Name,
    run::{RunId, State},
    suggest,
    time::{DAY, Span},
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::process::Child;

use super::Commands;
use crate::{
    cli::{Global, Logs, Run, Usage},
    client::{Client, job_path},
    drill::interruption,
    files,
    local::Pointer,
    output,
};

const POLL: Duration = Duration::from_millis(20);

pub async fn run_locally(global: &Global, arguments: Run) -> Result<ExitCode> {
    let jobs = files::read_jobs(&arguments.files.files, global)?;
    let (file, request) = prepare(jobs.file, &arguments)?;
    let (folder, interrupted) = (tempfile::Builder::new().prefix("daphnis-run-").tempdir()?, interruption()?);
    let mut up = start_up(folder.path(), &jobs.namespace)?;
    let result = async {
        let commands = Commands { client: connect(&mut up, folder.path(), jobs.namespace).await?, json: global.json };
        commands.client.apply(&Apply::from(file), &jobs.origins).await?;
        let accepted: Accepted = commands.client.post(&job_path(&arguments.job, "/trigger"), &request).await?;
        let logs = Logs { job: Some(arguments.job.clone()), run: Some(accepted.run), follow: true, ..Logs::default() };
        tokio::select! {
            printed = commands.print_or_stop(&arguments.job, &logs) => printed?,
            stopped = commands.stop_on(interrupted, &arguments.job) => stopped?,
        }
        commands.conclude(&arguments.job, accepted.run).await
    };
    let result = result.await;
    if let Some(pid) = up.id() {
        // The second signal ends whatever still runs.
        [Signal::SIGTERM, Signal::SIGINT].into_iter().for_each(|signal| _ = kill(Pid::from_raw(pid as i32), signal));
    }
    up.wait().await?;
    result
}

/// Keeps what the job runs and is given, and removes all that decides when and where. No other job can run, and no
/// alert is sent.
fn prepare(file: JobFile, arguments: &Run) -> Result<(JobFile, TriggerRequest)> {
    let name = &arguments.job;
    let mut job =
        file.jobs.get(name).cloned().with_context(|| match suggest(name, file.jobs.keys().map(|name| &**name)) {
            Some(likely) => format!("the files have no job `{name}`; did you mean `{likely}`?"),
            None => format!("the files have no job `{name}`"),
        })?;
    if job.after.is_some() {
        output::advise(format!("note: no other job runs here, so `{name}` gets no upstream results"));
    }
    (job.enabled, job.service, job.retry, job.jitter) = (Some(false), false, None, None);
    (job.placement, job.alerts, job.blackout) = Default::default();
    job.stages.iter_mut().for_each(|stage| stage.retry = None);
    if arguments.no_timeouts {
        let stages =
            job.stages.iter_mut().map(|stage| (&mut stage.timeout, &mut stage.stall_timeout, &mut stage.handler));
        for (timeout, stall_timeout, handler) in
            stages.chain([(&mut job.timeout, &mut job.stall_timeout, &mut job.handler)])
        {
            (*timeout, *stall_timeout) = (None, None);
            handler.iter_mut().for_each(|handler| handler.start_timeout = Some(Span(DAY)));
        }
    }
    let (shards, shards_from) = match (job.listing(), &arguments.shard) {
        (Some(_), None) => bail!(Usage(format!("`{name}` has its shards from data; give a key with --shard"))),
        (Some(_), Some(key)) => (Vec::new(), Some(vec![key.clone()])),
        (None, None) => (vec![ShardName::Number(0)], None),
        (None, Some(shard)) => (vec![shard.parse().map_err(|problem| Usage(format!("--shard: {problem}")))?], None),
    };
    // A chained job takes its times and its zone from the jobs above it, so those stay as jobs that do nothing.
    let idle = JobSpec { enabled: Some(false), command: Some(Command::Shell("true".into())), ..JobSpec::default() };
    let mut kept = JobFile { calendars: file.calendars, pools: file.pools, ..JobFile::default() };
    let mut waiting = Vec::from_iter(job.after.iter().flat_map(|after| after.jobs.clone()));
    kept.jobs.insert(name.clone(), job);
    while let Some(upstream) = waiting.pop() {
        if let Entry::Vacant(entry) = kept.jobs.entry(upstream.clone()) {
            let JobSpec { schedule, timezone, calendar, after, .. } =
                file.jobs.get(&upstream).cloned().unwrap_or_default();
            waiting.extend(after.iter().flat_map(|after| after.jobs.clone()));
            entry.insert(JobSpec { schedule, timezone, calendar, after, ..idle.clone() });
        }
    }
    let (param, at) = (arguments.param.clone(), arguments.at.clone());
    Ok((kept, TriggerRequest { param, at, shards, shards_from, force: true, ..TriggerRequest::default() }))
}

fn start_up(folder: &Path, namespace: &Name) -> Result<Child> {
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.args(["up", "--private", "--quiet", "--listen", "127.0.0.1:0", "--drain-timeout", "0s", "--name", "local"]);
    command.args(["--namespace", namespace]).arg("--data-dir").arg(folder).env_remove("DAPHNIS_FILE");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(folder.join("log"))?);
    // In a process group of its own, it does not get the terminal's Ctrl-C.
    command.process_group(0).spawn().context("cannot start the executor")
}

async fn connect(up: &mut Child, folder: &Path, namespace: Name) -> Result<Client> {
    loop {
        if let Some(Pointer { url, token_file }) = Pointer::read_private(folder) {
            return Client::new(url, Some(files::read_text(&token_file)?), namespace, Vec::new());
        }
        ensure!(up.try_wait()?.is_none(), "cannot start the executor\n{}", files::read_text(&folder.join("log"))?);
        tokio::time::sleep(POLL).await;
    }
}

impl Commands {
    /// If the log cannot be printed, as when its reader has gone, the job is stopped with its hooks and its grace.
    async fn print_or_stop(&self, job: &Name, logs: &Logs) -> Result<()> {
        let Err(error) = self.logs(job, logs).await else { return Ok(()) };
        let progress: StopProgress = self.client.post(&job_path(job, "/force-stop"), &StopRequest::default()).await?;
        if progress.remaining > 0 {
            self.await_stop(job, progress.stop).await?;
        }
        bail!("the log cannot be printed, so the job was stopped: {error:#}")
    }

    /// Force-stops the job at the first signal. Returns only at the second, with an error.
    async fn stop_on(&self, interrupted: impl Future<Output = ()>, job: &Name) -> Result<()> {
        interrupted.await;
        let again = interruption()?;
        output::advise("Force-stopping. Press Ctrl-C again to skip the grace.");
        self.client.post::<StopProgress>(&job_path(job, "/force-stop"), &StopRequest::default()).await?;
        again.await;
        output::advise("Killing the job. Its post_force_stop hooks still run, but their output is not shown.");
        bail!("interrupted")
    }

    async fn conclude(&self, job: &Name, run: RunId) -> Result<ExitCode> {
        let query = StatusQuery { run: Some(run), shard: None, local_times: false };
        let status: Status = self.client.query(&job_path(job, "/status"), &query).await?;
        let summary = status.run.context("the run is not on record")?.summary;
        output::advise(format!(
            "{job}: {}{}",
            summary.state,
            summary.cause.map(|cause| format!(", {cause}")).unwrap_or_default()
        ));
        Ok(if summary.state == State::Succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
