//! Commands for an incident: pauses, silences, acknowledgements, stops by label, and searches of logs.

use anyhow::Result;
use daphnis_model::{
    api::{
        AcknowledgeRequest, Acknowledged, JobChoice, LogMatch, LogMatches, LogSearch, PauseRequest, PauseRow,
        ResumeRequest, SilenceRequest, SilenceRow, StopProgress, Stopped,
    },
    count,
    selector::Selector,
};
use daphnis_model::{
    api::{RunQuery, RunRow},
    run::State,
};
use std::collections::BTreeSet;

use crate::{
    cli::incident::{Acknowledge, Pause, Resume, Silence},
    client::job_path,
    output,
    remote::{Commands, fail_if_refused, note_all, orders::print_stop, runs::shard_name},
};

fn scope(selector: Option<&Selector>) -> String {
    selector.map_or("all jobs".into(), |selector| format!("the jobs with {selector}"))
}

fn covered(row: &SilenceRow) -> String {
    match (&row.job, &row.selector) {
        (Some(job), _) => job.to_string(),
        (None, None) => "the whole namespace".into(),
        (None, selector) => scope(selector.as_ref()),
    }
}

impl Commands {
    pub async fn pause(&self, Pause { reason, labels, .. }: Pause) -> Result<()> {
        let Some(reason) = reason else {
            let rows: Vec<PauseRow> = self.client.get("/pauses").await?;
            return self.list(&rows, "Nothing is paused.", ["HOLDS", "JOBS", "SINCE", "BY", "REASON"], |row| {
                [
                    scope(row.selector.as_ref()),
                    row.jobs.to_string(),
                    output::time(Some(row.since)),
                    row.by.clone(),
                    row.reason.clone(),
                ]
            });
        };
        let rows: Vec<PauseRow> =
            self.client.post("/pause", &PauseRequest { reason, selector: labels.selector() }).await?;
        self.print_pauses(&rows, "Paused")?;
        output::advise(
            "Nothing new starts, and what is running goes on. `daphnis resume` with the same selector ends it.",
        );
        Ok(())
    }

    pub async fn resume(&self, Resume { labels, all }: Resume) -> Result<()> {
        let rows: Vec<PauseRow> =
            self.client.post("/resume", &ResumeRequest { selector: labels.selector(), all }).await?;
        self.print_pauses(&rows, "Resumed")?;
        match rows.iter().map(|row| row.since).min() {
            Some(since) => self.note_missed(since.to_string()).await,
            None => output::advise("Nothing was paused."),
        }
        self.note_pauses().await;
        Ok(())
    }

    /// A fire that has waited longer than its job's `max_lateness` does not run when the pause ends.
    async fn note_missed(&self, since: String) {
        let query = RunQuery { state: Some(State::Missed), since: Some(since.clone()), ..RunQuery::default() };
        let missed: Vec<RunRow> = self.client.query("/runs", &query).await.unwrap_or_default();
        let jobs: BTreeSet<&str> = missed.iter().map(|row| &*row.job).collect();
        if !jobs.is_empty() {
            output::advise(format!(
                "note: these jobs missed fires during the pause, and need a backfill to run them: {}",
                Vec::from_iter(jobs).join(", ")
            ));
            output::advise(format!("`daphnis runs --state missed --since {since}` lists those fires."));
        }
    }

    fn print_pauses(&self, rows: &[PauseRow], verb: &str) -> Result<()> {
        let print = |row: &PauseRow| {
            output::print(format!("{verb} {} ({})", scope(row.selector.as_ref()), count(row.jobs, "job")))
        };
        self.show(&rows, |rows| rows.iter().try_for_each(print))
    }

    /// It is only advice, so it never fails the command.
    pub(super) async fn note_pauses(&self) {
        for PauseRow { selector, by, reason, .. } in self.client.get::<Vec<_>>("/pauses").await.unwrap_or_default() {
            output::advise(format!("note: {by} has paused {}: {reason}", scope(selector.as_ref())));
        }
    }

    pub async fn silence(&self, Silence { job, labels, length, reason, end, .. }: Silence) -> Result<()> {
        if let Some(id) = end {
            let row: SilenceRow = self.client.delete(&format!("/silences/{id}"), &()).await?;
            self.show(&row, |row| output::print(format!("The silence of {} has ended", covered(row))))
        } else if let Some(length) = length {
            let row: SilenceRow = self
                .client
                .post("/silences", &SilenceRequest { job, selector: labels.selector(), length, reason })
                .await?;
            self.show(&row, |row| {
                output::print(format!("Silenced {} until {}", covered(row), output::time(Some(row.until))))
            })?;
            output::advise(format!("`daphnis silence --end {}` ends it sooner.", row.id));
            Ok(())
        } else {
            let rows: Vec<SilenceRow> = self.client.get("/silences").await?;
            self.list(&rows, "Nothing is silenced.", ["ID", "COVERS", "UNTIL", "BY", "REASON"], |row| {
                [
                    row.id.to_string(),
                    covered(row),
                    output::time(Some(row.until)),
                    row.by.clone(),
                    row.reason.clone().unwrap_or_default(),
                ]
            })
        }
    }

    pub async fn acknowledge(&self, Acknowledge { job, runs, all }: Acknowledge) -> Result<()> {
        let done: Acknowledged =
            self.client.post(&job_path(&job, "/acknowledge"), &AcknowledgeRequest { runs, all }).await?;
        self.show(&done, |done| output::print(format!("{job}: acknowledged {}", count(done.runs, "run"))))
    }

    pub async fn force_stop_all(&self, selector: Option<Selector>, waits: bool) -> Result<()> {
        let Stopped { mut stops, refused } =
            self.client.post_bulk("/force-stop", &JobChoice { jobs: Vec::new(), selector }).await?;
        for progress in stops.iter_mut().filter(|progress| progress.remaining > 0) {
            note_all(&progress.notes);
            if waits {
                *progress =
                    StopProgress { reached: progress.reached, ..self.await_stop(&progress.job, progress.stop).await? };
            }
        }
        self.show(&stops, |stops| stops.iter().try_for_each(print_stop))?;
        fail_if_refused(refused)
    }

    /// Prints the matches of each step as they come. With `--json`, each is one line.
    pub async fn search_logs(&self, mut search: LogSearch) -> Result<()> {
        let mut found = 0;
        loop {
            let LogMatches { matches, next, .. } = self.client.post("/search-logs", &search).await?;
            let mut text = String::new();
            for one @ LogMatch { job, run, shard, line, .. } in &matches {
                let plain = || output::plain(&format_args!("{job} {run} {}: {line}", shard_name(*shard, None)));
                text += &(if self.json { serde_json::to_string(one)? } else { plain() } + "\n");
            }
            output::write(text.as_bytes())?;
            (found, search.cursor) = (found + matches.len(), next);
            if search.cursor.is_none() {
                break;
            }
        }
        if found == 0 {
            output::advise(format!("No log since {} has that text.", search.since.as_deref().unwrap_or("1d")));
        }
        Ok(())
    }
}
