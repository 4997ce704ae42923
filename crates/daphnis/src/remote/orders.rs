//! Commands that start and stop runs.

use std::process::ExitCode;

use anyhow::Result;
use daphnis_model::{
    api::{Accepted, Follower, Status, StatusQuery, StopProgress, StopRequest},
    count,
    name::Name,
    run::State,
};
use serde::Serialize;

use crate::{
    client::job_path,
    output,
    remote::{
        Commands, note_all,
        progress::{Poll, wait},
        runs::{print_run, tally},
    },
};

impl Commands {
    /// `route` is that of a trigger or of a rerun.
    pub async fn start(&self, job: &Name, route: &str, request: &impl Serialize, waits: bool) -> Result<ExitCode> {
        let accepted: Accepted = self.client.post(&job_path(job, route), request).await?;
        let run = accepted.run;
        note_all(&accepted.notes);
        name_followers(&accepted.downstream, "will");
        if !waits {
            self.show(&accepted, |_| output::print(run))?;
            output::advise(format!("Queued. Follow it with `daphnis status {} --run {run}`.", job.in_shell()));
            return Ok(ExitCode::SUCCESS);
        }
        let (detail, states) = wait(async || {
            let status: Status = self
                .client
                .query(&job_path(job, "/status"), &StatusQuery { run: Some(run), shard: None, local_times: !self.json })
                .await?;
            let Some(detail) = status.run else { return Ok(Poll::Pending(format!("{job} {run}: queued"))) };
            let ours = detail
                .shard_states
                .iter()
                .filter(|row| accepted.shards.as_ref().is_none_or(|only| only.binary_search(&row.shard).is_ok()));
            let states: Vec<State> = ours.map(|row| row.state).collect();
            // A service never ends, so all that can be waited for is its start.
            let has_started = |state: &State| status.job.service && *state == State::Running;
            let is_done = states.iter().all(|state| state.is_final() || has_started(state));
            Ok(if is_done {
                Poll::Done((detail, states))
            } else {
                Poll::Pending(format!("{job} {run}: {}", tally(&detail.summary)))
            })
        })
        .await?;
        // A reader that has gone away must not turn a failed run into exit status 0.
        let shown = self.show(&detail, print_run);
        if matches!(State::of_run(states), State::Succeeded | State::Running) {
            return shown.map(|()| ExitCode::SUCCESS);
        }
        output::advise(format!("See what it wrote with `daphnis logs {} --run {run}`.", job.in_shell()));
        Ok(ExitCode::FAILURE)
    }

    pub async fn force_stop(&self, job: &Name, request: &StopRequest, waits: bool) -> Result<()> {
        let mut progress: StopProgress = self.client.post(&job_path(job, "/force-stop"), request).await?;
        note_all(&progress.notes);
        if waits && progress.remaining > 0 {
            progress = StopProgress { reached: progress.reached, ..self.await_stop(job, progress.stop).await? };
        }
        self.show(&progress, |progress| match (progress.reached.unwrap_or(0), progress.remaining) {
            (0, 0) if !request.shards.is_empty() => {
                let names: Vec<_> = request.shards.iter().map(|name| format!("`{name}`")).collect();
                output::print(format!("{job}: nothing was running or waiting on shard {}", names.join(", ")))
            }
            _ => print_stop(progress),
        })
    }

    pub(super) async fn await_stop(&self, job: &Name, stop: u64) -> Result<StopProgress> {
        wait(async || {
            let progress: StopProgress = self.client.get(&job_path(job, &format!("/stops/{stop}"))).await?;
            let notes: String = progress.notes.iter().map(|note| format!("; {note}")).collect();
            Ok(match progress.remaining {
                0 => Poll::Done(progress),
                remaining => Poll::Pending(format!("{job}: stopping {}{notes}", count(remaining, "shard"))),
            })
        })
        .await
    }
}

/// Says which jobs follow a run.
pub(super) fn name_followers(followers: &[Follower], verb: &str) {
    let names = |jobs: &[Name]| jobs.iter().map(|name| &**name).collect::<Vec<_>>().join(", ");
    let described = followers.iter().map(|Follower { job, enabled, waits_for }| match &waits_for[..] {
        _ if !enabled => format!("{job} (disabled, so skipped)"),
        [] => job.to_string(),
        others => format!("{job} (which also needs {})", names(others)),
    });
    if !followers.is_empty() {
        let described = described.collect::<Vec<_>>().join(", ");
        output::advise(format!("These jobs {verb} follow: {described}. --no-downstream prevents that."));
    }
}

pub(super) fn print_stop(StopProgress { job, reached, remaining, .. }: &StopProgress) -> Result<()> {
    match (reached.unwrap_or(0), *remaining) {
        (0, 0) => output::print(format!("{job}: nothing was running or waiting")),
        (reached, 0) => output::print(format!("{job}: stopped {}", count(reached, "shard"))),
        (_, remaining) => output::print(format!("{job}: stopping {}", count(remaining, "shard"))),
    }
}
