//! `daphnis backfill`.

use std::process::ExitCode;

use anyhow::Result;
use daphnis_model::{
    api::{Backfill, BackfillProgress, BackfillRequest, JobProgress},
    count,
};

use super::{
    Commands,
    orders::name_followers,
    progress::{Poll, wait},
};
use crate::{cli, client::job_path, output};

impl Commands {
    pub async fn backfill(&self, arguments: cli::Backfill) -> Result<ExitCode> {
        let cli::Backfill {
            job,
            from,
            to,
            dry_run,
            also_succeeded,
            also_excluded,
            although_disabled,
            force,
            no_downstream,
            wait: waits,
        } = arguments;
        let request = BackfillRequest {
            from,
            to,
            dry_run,
            also_succeeded,
            also_excluded,
            although_disabled,
            force,
            no_downstream,
        };
        let plan: Backfill = self.client.post(&job_path(&job, "/backfill"), &request).await?;
        let shown = self.show(&plan, print_stretches);
        let fires: u64 = plan.stretches.iter().map(|stretch| stretch.fires).sum();
        output::advise(format!(
            "{} {}; left out {}.",
            if dry_run { "Would run" } else { "Queued" },
            count(fires, "fire"),
            left_out(&plan)
        ));
        name_followers(&plan.downstream, if dry_run { "would" } else { "will" });
        let Some(id) = plan.id.filter(|_| waits) else { return shown.map(|()| ExitCode::SUCCESS) };
        let jobs = wait(async || {
            let mut progress: BackfillProgress = self.client.get(&job_path(&job, &format!("/backfills/{id}"))).await?;
            progress
                .jobs
                .retain(|row| row.job == job || plan.downstream.iter().any(|follower| follower.job == row.job));
            Ok(if progress.finished { Poll::Done(progress.jobs) } else { Poll::Pending(describe(&progress.jobs)) })
        })
        .await?;
        output::advise(format!("Done. {}.", describe(&jobs)));
        // The runs of a disabled job, and of those below it, are skipped on purpose.
        let is_meant_to_run =
            |row: &&JobProgress| plan.downstream.iter().all(|other| other.enabled || other.job != row.job);
        match jobs
            .iter()
            .filter(is_meant_to_run)
            .find(|row| row.unsuccessful > 0 || (row.job == job && row.succeeded < fires))
        {
            None => shown.map(|()| ExitCode::SUCCESS),
            Some(row) => {
                output::advise(format!("See what did not succeed with `daphnis runs {}`.", row.job.in_shell()));
                Ok(ExitCode::FAILURE)
            }
        }
    }
}

fn print_stretches(plan: &Backfill) -> Result<()> {
    let rows = plan.stretches.iter().map(|stretch| {
        let shards = stretch.shards.as_ref().map(|only| only.iter().map(u32::to_string).collect::<Vec<_>>().join(","));
        let [first, last] = [stretch.first, stretch.last].map(|time| output::time_in(Some(time), &plan.timezone));
        [first, last, stretch.fires.to_string(), shards.unwrap_or("all".into())]
    });
    if plan.stretches.is_empty() { Ok(()) } else { output::table(["FIRST", "LAST", "FIRES", "SHARDS"], rows) }
}

fn left_out(plan: &Backfill) -> String {
    let others = [
        (plan.in_blackout, "in a blackout (--also-excluded runs them)"),
        (plan.outside_calendar, "outside the calendar (--also-excluded runs them)"),
        (plan.without_upstream, "for which an upstream job has not succeeded (backfill that job, or give --force)"),
    ];
    let others = others.into_iter().filter(|(fires, _)| *fires > 0).map(|(fires, why)| format!(", {fires} {why}"));
    format!("{} that had succeeded{}", plan.already_succeeded, others.collect::<String>())
}

/// Like "settle: 12 succeeded, 3 to go; merge: 9 succeeded".
fn describe(jobs: &[JobProgress]) -> String {
    let jobs = jobs.iter().map(|JobProgress { job, succeeded, unsuccessful, remaining, waiting }| {
        let others =
            [(unsuccessful, "did not succeed"), (remaining, "to go"), (waiting, "waiting for other upstream jobs")];
        let others = others.into_iter().filter(|(runs, _)| **runs > 0).map(|(runs, what)| format!(", {runs} {what}"));
        format!("{job}: {succeeded} succeeded{}", others.collect::<String>())
    });
    jobs.collect::<Vec<_>>().join("; ")
}
