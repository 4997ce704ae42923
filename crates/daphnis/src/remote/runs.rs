//! Commands that report on runs.

use anyhow::Result;
use daphnis_model::{
    api::{AttemptQuery, AttemptRow, RunDetail, RunQuery, RunRow, ShardRow, Status, StatusQuery, Why, WhyQuery},
    count,
    keys::LISTING,
    name::Name,
    run::State,
    size::Size,
    time::Millis,
};

use crate::{
    client::job_path,
    output,
    output::{elapsed, or_dash},
    remote::{Commands, jobs::when, note_all},
};

/// Like "2 running, 1 succeeded".
pub fn tally(run: &RunRow) -> String {
    if run.shards.is_empty() {
        return "none".into();
    }
    run.shards.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
}

/// Names a shard by its number, and by its key or parameter if it has one.
pub fn shard_name(number: u32, key: Option<&str>) -> String {
    match key {
        _ if number == LISTING => "list".into(),
        Some(key) => format!("{number} {key}"),
        None => number.to_string(),
    }
}

fn usage(peak_memory: Option<u64>, cpu_ms: Option<Millis>) -> [String; 2] {
    [
        or_dash(peak_memory.map(|bytes| Size(bytes).rounded())),
        or_dash(cpu_ms.map(|cpu| format!("{:.2}s", cpu as f64 / 1000.0))),
    ]
}

fn remark(run: &RunRow) -> String {
    let stretch = run
        .through
        .map(|through| format!("{} through {}: ", count(run.fires, "fire"), run.timezone.show(through.into())));
    let repair = (run.repaired_by.map(|by| format!("repaired by {by}")))
        .or(run.acknowledged_by.as_ref().map(|by| format!("acknowledged by {by}")))
        .or(run.unrepaired.then(|| "unrepaired".into()));
    let parts: Vec<&str> = run.cause.as_deref().into_iter().chain(repair.as_deref()).collect();
    stretch.unwrap_or_default() + &parts.join("; ")
}

fn shard_note(row: &ShardRow) -> String {
    let output = row.output.as_ref().map(|output| format!("output: {output}"));
    row.cause.as_deref().map(String::from).into_iter().chain(output).collect::<Vec<_>>().join("; ")
}

pub fn print_run(RunDetail { summary, shard_states, upstream }: &RunDetail) -> Result<()> {
    let repair = summary.repaired_by.map(|by| format!(", and repaired by {by}")).unwrap_or_default();
    output::print(format!("Run {} ({}): {}{repair}", summary.run, summary.kind, summary.state))?;
    output::print(format!("Scheduled for {}", output::time_in(Some(summary.scheduled_at), &summary.timezone)))?;
    if !upstream.is_empty() {
        let runs: Vec<String> = upstream.iter().map(|(job, run)| format!("{job} {run}")).collect();
        output::print(format!("After {}", runs.join(", ")))?;
    }
    let (listing, others): (Vec<_>, Vec<_>) = shard_states.iter().partition(|row| row.shard == LISTING);
    let rows = listing.into_iter().chain(others).map(|row| {
        let [memory, cpu] = usage(row.peak_memory, row.cpu_ms);
        [
            shard_name(row.shard, row.key.as_deref()),
            row.state.to_string(),
            or_dash(row.stage.as_ref()),
            or_dash(row.attempt),
            or_dash(row.executor.as_ref()),
            output::time_in(row.started_at, &summary.timezone),
            elapsed(row.started_at.filter(|_| row.state != State::Queued), row.ended_at),
            memory,
            cpu,
            shard_note(row),
        ]
    });
    output::table(["SHARD", "STATE", "STAGE", "ATTEMPT", "EXECUTOR", "STARTED", "TOOK", "MEMORY", "CPU", "NOTE"], rows)
}

impl Commands {
    pub async fn runs(&self, query: &RunQuery) -> Result<()> {
        let rows: Vec<RunRow> = self.client.query("/runs", query).await?;
        self.list(
            &rows,
            if query.state.is_some() || query.since.is_some() || query.unrepaired {
                "There are no such runs."
            } else {
                "There are no runs yet."
            },
            ["JOB", "RUN", "STATE", "SHARDS", "SCHEDULED FOR", "TOOK", "NOTE"],
            |run| {
                let took = elapsed(run.start_without_idle_time(), run.ended_at);
                [
                    run.job.to_string(),
                    run.run.to_string(),
                    run.state.to_string(),
                    tally(run),
                    output::time_in(Some(run.scheduled_at), &run.timezone),
                    took,
                    remark(run),
                ]
            },
        )
    }

    pub async fn attempts(&self, query: &AttemptQuery) -> Result<()> {
        let rows: Vec<AttemptRow> = self.client.query("/attempts", query).await?;
        let header = [
            "JOB", "RUN", "SHARD", "STAGE", "ATTEMPT", "EXECUTOR", "STATE", "STARTED", "TOOK", "MEMORY", "CPU", "NOTE",
        ];
        self.list(&rows, "There are no such attempts.", header, |row| {
            let [memory, cpu] = usage(row.peak_memory, row.cpu_ms);
            [
                row.job.to_string(),
                row.run.to_string(),
                shard_name(row.shard, row.key.as_deref()),
                or_dash(row.stage.as_ref()),
                format!("{}{}", row.attempt, if row.hook_only { " (hook)" } else { "" }),
                row.executor.to_string(),
                row.state.to_string(),
                output::time_in(Some(row.started_at), &row.timezone),
                elapsed(Some(row.started_at), row.ended_at),
                memory,
                cpu,
                row.message.as_deref().unwrap_or_default().into(),
            ]
        })
    }

    pub async fn status(&self, job: &Name, query: &StatusQuery) -> Result<()> {
        let status: Status = self.client.query(&job_path(job, "/status"), query).await?;
        note_all(&status.notes);
        self.show(&status, |Status { job, run, waiting, .. }| {
            let state = if job.enabled { "enabled" } else { "disabled" };
            output::print(format!(
                "Job {}: {state}, revision {}, {}",
                job.name,
                job.revision,
                if job.shards_from { "shards from data".into() } else { count(job.shards, "shard") }
            ))?;
            let next =
                job.next_fire.map(|fire| format!("; next at {}", job.timezone.show(fire.into()))).unwrap_or_default();
            output::print(format!("Runs: {}{next}", when(job)))?;
            output::print(format!("State: {}", super::jobs::state(job)))?;
            if *waiting > 0 {
                output::print(format!("Waiting: {}", count(*waiting, "run")))?;
            }
            output::print("")?;
            run.as_ref().map_or_else(|| output::print("It has not run yet."), print_run)
        })
    }

    pub async fn why(&self, job: &Name, at: Option<String>) -> Result<()> {
        let why: Why = self.client.query(&job_path(job, "/why"), &WhyQuery { at, local_times: !self.json }).await?;
        self.show(&why, |why| {
            why.reasons.iter().try_for_each(|reason| {
                output::print(&reason.fact)?;
                reason.next_step.iter().try_for_each(|step| output::print(format!("  Next: {step}")))
            })
        })
    }
}
