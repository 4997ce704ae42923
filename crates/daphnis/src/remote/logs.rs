//! `daphnis logs`.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use daphnis_model::{
    api::{AttemptQuery, AttemptRow, LogQuery, RunQuery, RunRow, ShardName, ShardRow, Status, StatusQuery},
    keys::LISTING,
    log_reader::LogReader,
    logs::AttemptId,
    name::Name,
    run::RunId,
};
use serde::Serialize;

use crate::{
    cli::Logs,
    client::{job_path, may_pass},
    output,
    remote::{Commands, runs::shard_name},
};

const POLL: Duration = Duration::from_millis(200);
/// An outcome can reach the server before the last of its log does.
const LATE_LOG: Duration = Duration::from_secs(3);
const MOST_ATTEMPTS: u32 = 100_000;

#[derive(Serialize)]
struct Entry<'a> {
    #[serde(flatten)]
    attempt: &'a AttemptRow,
    text: String,
}

#[derive(Default)]
struct Printer {
    /// These runs are being printed, and each says whether it has been printed whole.
    runs: BTreeMap<RunId, bool>,
    is_service: bool,
    /// How far each attempt has been read, and whether that is all there will be.
    read: BTreeMap<AttemptId, (u64, bool)>,
    last: Option<AttemptId>,
    has_headers: bool,
    is_mid_line: bool,
    entries: Vec<serde_json::Value>,
    /// When the first log was found to be shorter than its attempt says.
    short_since: Option<Instant>,
}

fn query(Logs { job, shard, attempt, .. }: &Logs, run: Option<RunId>, limit: u32) -> AttemptQuery {
    let (job, shard) = (job.clone(), shard.clone());
    AttemptQuery { job, run, shard, attempt: *attempt, limit: Some(limit), ..AttemptQuery::default() }
}

impl Commands {
    pub async fn logs(&self, job: &Name, arguments: &Logs) -> Result<()> {
        let mut printer = Printer::default();
        loop {
            match self.print_runs(job, arguments, &mut printer).await {
                Ok(true) => break,
                Ok(false) => {}
                Err(error) if arguments.follow && !printer.runs.is_empty() && may_pass(&error) => {}
                Err(error) => return Err(error),
            }
            tokio::time::sleep(POLL).await;
        }
        if printer.read.is_empty() {
            let job = job.in_shell();
            bail!("there is no such attempt; see `daphnis attempts {job}` and `daphnis why {job}`");
        }
        // What is printed next must start on a new line, and the log itself must stay as the job wrote it.
        if printer.is_mid_line && arguments.follow {
            output::advise("");
        }
        if self.json && !arguments.follow { output::json(&printer.entries) } else { Ok(()) }
    }

    /// Returns whether all is printed.
    async fn print_runs(&self, job: &Name, arguments: &Logs, printer: &mut Printer) -> Result<bool> {
        if printer.runs.is_empty() {
            let newest = async || self.client.query::<Vec<AttemptRow>>("/attempts", &query(arguments, None, 1)).await;
            let run =
                if arguments.run.is_some() { arguments.run } else { newest().await?.pop().map(|attempt| attempt.run) };
            let Some(run) = run else { return Ok(!arguments.follow) };
            printer.runs.insert(run, false);
        }
        for (run, _) in printer.runs.clone().into_iter().filter(|(_, is_over)| !is_over) {
            let is_over = self.print_more(job, arguments, run, printer).await?;
            printer.runs.insert(run, is_over);
        }
        // An edit gives a service a new run, and during the restart the old and the new one both have shards.
        if printer.is_service && arguments.run.is_none() {
            let newest = RunQuery { job: Some(job.clone()), ..RunQuery::default() };
            let runs: Vec<RunRow> = self.client.query("/runs", &newest).await?;
            runs.iter()
                .filter(|row| !row.state.is_final())
                .for_each(|row| _ = printer.runs.entry(row.run).or_default());
        }
        Ok(printer.runs.values().all(|is_over| *is_over))
    }

    /// Returns whether all of the run is printed.
    async fn print_more(&self, job: &Name, arguments: &Logs, run: RunId, printer: &mut Printer) -> Result<bool> {
        let Logs { shard, follow, .. } = arguments;
        let mut is_over = true;
        if *follow {
            let query = StatusQuery { run: Some(run), shard: None, local_times: false };
            let status: Status = self.client.query(&job_path(job, "/status"), &query).await?;
            let is_named = |row: &&ShardRow| {
                let (number, text) =
                    (shard.as_ref().and_then(ShardName::number), shard.as_ref().map(ToString::to_string));
                text.is_none() || number == Some(row.shard) || text == row.key
            };
            let mut shards = status.run.iter().flat_map(|run| &run.shard_states).filter(is_named);
            printer.has_headers |= shards.clone().count() > 1;
            printer.is_service = status.job.service;
            is_over = shards.all(|row| row.state.is_final());
        }
        let mut attempts: Vec<AttemptRow> =
            self.client.query("/attempts", &query(arguments, Some(run), MOST_ATTEMPTS)).await?;
        attempts.sort_by_key(|row| (row.shard != LISTING, row.shard, row.fence));
        printer.has_headers |= attempts.len() > 1;
        for attempt in &attempts {
            let (mut offset, is_complete) = printer.read.get(&attempt.id).copied().unwrap_or_default();
            if is_complete {
                continue;
            }
            let mut text = self.read_log(attempt, &mut offset).await?;
            while !follow
                && attempt.log_bytes > Some(offset)
                && printer.short_since.get_or_insert_with(Instant::now).elapsed() < LATE_LOG
            {
                tokio::time::sleep(POLL / 4).await;
                text.extend(self.read_log(attempt, &mut offset).await?);
            }
            let is_short = attempt.log_bytes > Some(offset);
            let may_come =
                is_short && (!is_over || printer.short_since.get_or_insert_with(Instant::now).elapsed() < LATE_LOG);
            let is_complete = attempt.state.is_final() && !may_come;
            if is_complete && is_short {
                let missing = attempt.log_bytes.unwrap_or_default() - offset;
                text.extend(
                    format!(
                        "\n[daphnis] the last {missing} bytes have not reached the server from {}\n",
                        attempt.executor
                    )
                    .bytes(),
                );
            } else if is_complete && attempt.log_bytes.is_none() {
                text.extend(
                    format!("[daphnis] {} vanished, so the end of this log may be missing\n", attempt.executor).bytes(),
                );
            }
            is_over &= !(*follow && may_come);
            printer.read.insert(attempt.id, (offset, is_complete));
            printer.print(attempt, &text, self.json, *follow)?;
        }
        Ok(is_over)
    }

    async fn read_log(&self, attempt: &AttemptRow, offset: &mut u64) -> Result<Vec<u8>> {
        let (mut log, path) = (LogReader::at(*offset), format!("/attempts/{}/log", attempt.id));
        while attempt.log_bytes.is_none_or(|length| log.offset < length)
            && log.add(self.client.query(&path, &LogQuery { offset: log.offset }).await?)
        {}
        *offset = log.offset;
        Ok(log.text)
    }
}

impl Printer {
    fn print(&mut self, attempt: &AttemptRow, text: &[u8], json: bool, follow: bool) -> Result<()> {
        if follow && text.is_empty() {
            return Ok(());
        } else if json {
            let entry = serde_json::to_value(Entry { attempt, text: String::from_utf8_lossy(text).into() })?;
            if follow {
                return output::write(format!("{entry}\n").as_bytes());
            }
            self.entries.push(entry);
            return Ok(());
        }
        if self.last.replace(attempt.id) != Some(attempt.id) && self.has_headers {
            let AttemptRow { shard, key, stage, attempt, executor, hook_only, .. } = attempt;
            let stage = stage.as_ref().filter(|_| *shard != LISTING);
            let shard = output::plain(&shard_name(*shard, key.as_deref()));
            let stage = stage.map(|stage| format!(", stage {stage}")).unwrap_or_default();
            let hook = if *hook_only { "the hook after " } else { "" };
            let line_end = if std::mem::take(&mut self.is_mid_line) { "\n" } else { "" };
            output::write(
                format!("{line_end}==> shard {shard}{stage}, {hook}attempt {attempt}, on {executor} <==\n").as_bytes(),
            )?;
        }
        self.is_mid_line = text.last().map_or(self.is_mid_line, |last| *last != b'\n');
        output::write(text)
    }
}
