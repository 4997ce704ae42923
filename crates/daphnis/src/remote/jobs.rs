//! Commands about what jobs there are.

use daphnis_model::selector::Selector;
use std::collections::BTreeMap;

use std::process::ExitCode;

use anyhow::Result;
use daphnis_model::{
    api::{
        Apply, CalendarRow, Change, ChangeKind, DeleteQuery, ExecutorRow, JobChoice, JobQuery, JobRow, PoolRow,
        RestoreRequest, RevisionRow, RollbackRequest, Switched,
    },
    health::Health,
    job::{FieldChange, JobSpec},
    jobfile::JobFile,
    name::Name,
};

use crate::{cli, client::job_path, files::Jobs, output, output::or_dash, remote::Commands};

/// Like "2 created, 1 unchanged".
pub fn summarise(changes: &[Change]) -> String {
    let mut counts = BTreeMap::new();
    changes.iter().for_each(|change| *counts.entry(change.change).or_insert(0) += 1);
    counts.into_iter().map(|(kind, count)| format!("{count} {kind}")).collect::<Vec<_>>().join(", ")
}

fn describe(FieldChange { field, old, new }: &FieldChange) -> String {
    match (old, new) {
        (Some(old), Some(new)) => format!("~ {field}: {old} -> {new}"),
        (Some(old), None) => format!("- {field}: {old}"),
        (None, new) => format!("+ {field}: {}", or_dash(new.as_ref())),
    }
}

/// Status 1 is an error, and status 2 a mistake in the command.
const WOULD_CHANGE: u8 = 3;

impl Commands {
    pub async fn apply(&self, jobs: Jobs, arguments: cli::Apply) -> Result<ExitCode> {
        let prune = arguments.prune.then(|| Selector::from_iter(arguments.selector).into_labels());
        let request = Apply {
            dry_run: arguments.dry_run,
            prune,
            if_revision: arguments.if_revision.into_iter().collect(),
            ..jobs.file.into()
        };
        let changes = self.client.apply(&request, &jobs.origins).await?;
        let has_changes = changes.iter().any(|change| change.change != ChangeKind::Unchanged);
        let status = if arguments.exit_code && has_changes { ExitCode::from(WOULD_CHANGE) } else { ExitCode::SUCCESS };
        match self.show_changes(&changes) {
            // A reader that has gone away must not turn a change into exit status 0.
            Err(error) if error.is::<output::Closed>() => return Ok(status),
            shown => shown?,
        }
        let (place, summary) =
            (self.client.place(), if changes.is_empty() { "no jobs".into() } else { summarise(&changes) });
        output::advise(match arguments.dry_run {
            true => format!("Dry run, so nothing has changed. In {place} it would be: {summary}."),
            false => format!("In {place}: {summary}."),
        });
        if self.client.get::<Vec<ExecutorRow>>("/executors").await.is_ok_and(|executors| executors.is_empty()) {
            output::advise("note: no executor is connected to this namespace, so nothing runs yet");
        }
        Ok(status)
    }

    pub async fn reload(&self, job: &Name) -> Result<()> {
        let spec: JobSpec = self.client.get(&job_path(job, "")).await?;
        self.client.post::<()>(&job_path(job, "/reload"), &()).await?;
        if spec.service {
            output::advise(format!(
                "note: {job} is a service, so it keeps the old code until you disable and enable it"
            ));
        }
        if spec.shares_a_worker() {
            output::advise(format!("note: the other jobs that share a worker with {job} are reloaded too"));
        }
        self.show(&serde_json::json!({"job": job, "order": "reload"}), |_| {
            output::print(format!("{job}: new calls go to fresh workers, and running calls finish in the old ones"))
        })
    }

    pub(super) fn show_changes(&self, changes: &[Change]) -> Result<()> {
        changes.iter().for_each(|change| super::note_all(&change.notes));
        self.show(&changes, |changes| {
            changes.iter().try_for_each(|whole @ Change { name, change, revision, fields, .. }| {
                let remark = match change {
                    _ if let Some(subject) = whole.other_subject() => format!(" ({subject})"),
                    ChangeKind::Updated => format!(" (revision {revision})"),
                    _ => String::new(),
                };
                output::print(format!("{change:9}  {name}{remark}"))?;
                fields.iter().try_for_each(|field| output::print(format!("{:11}{}", "", describe(field))))
            })
        })
    }

    pub async fn export(&self, names: Vec<Name>) -> Result<()> {
        let mut file = if names.is_empty() { self.client.get("/export").await? } else { JobFile::default() };
        for name in names {
            file.jobs.insert(name.clone(), self.client.get(&job_path(&name, "")).await?);
        }
        let lacks = |spec: &JobSpec| spec.calendar.as_ref().is_some_and(|name| !file.calendars.contains_key(name));
        if file.jobs.values().any(lacks) {
            let rows: Vec<CalendarRow> = self.client.get("/calendars").await?;
            let used = rows.into_iter().filter(|row| row.jobs.iter().any(|job| file.jobs.contains_key(job)));
            file.calendars = used.map(|row| (row.name, row.calendar)).collect();
        }
        if file.jobs.values().flat_map(JobSpec::pools).any(|pool| !file.pools.contains_key(pool)) {
            let rows: Vec<PoolRow> = self.client.get("/pools").await?;
            let used = rows.into_iter().filter(|row| row.jobs.iter().any(|job| file.jobs.contains_key(job)));
            file.pools = used.map(|row| (row.name, row.seats)).collect();
        }
        self.show(&file, |file| output::write(file.to_yaml()?.as_bytes()))
    }

    pub async fn delete(&self, job: &Name, if_revision: Option<u32>, wait: bool) -> Result<()> {
        let change: Change = self.client.delete(&job_path(job, ""), &DeleteQuery { if_revision }).await?;
        // No stop has the number 0, so that stands for all that the job has.
        if wait {
            self.await_stop(job, 0).await?;
        } else if let Ok(progress) =
            self.client.get::<daphnis_model::api::StopProgress>(&job_path(job, "/stops/0")).await
        {
            super::note_all(&progress.notes);
        }
        self.show_changes(&[change])
    }

    /// `action` is `enable` or `disable`. One wrong name does not keep the other jobs from being switched.
    pub async fn switch(&self, choice: &JobChoice, action: &str) -> Result<()> {
        let Switched { changes, refused } = match &choice.jobs[..] {
            [job] => {
                let change = self.client.post(&job_path(job, &format!("/{action}")), &()).await?;
                Switched { changes: vec![change], ..Switched::default() }
            }
            _ => self.client.post_bulk(&format!("/{action}"), choice).await?,
        };
        self.show(&changes, |changes| {
            let already = |change: &Change| if change.change == ChangeKind::Unchanged { "was already" } else { "is" };
            changes
                .iter()
                .try_for_each(|change| output::print(format!("{} {} {action}d", change.name, already(change))))
        })?;
        super::fail_if_refused(refused)
    }

    pub async fn revisions(&self, job: &Name) -> Result<()> {
        let rows: Vec<RevisionRow> = self.client.get(&job_path(job, "/revisions")).await?;
        self.show(&rows, |rows| {
            let lines = rows.iter().flat_map(|row| {
                let mut changes = row.fields.iter().map(describe);
                let number = format!("{}{}", row.revision, if row.current { " (current)" } else { "" });
                let first = [
                    number,
                    output::time_in(Some(row.defined_at), &row.timezone),
                    changes.next().unwrap_or("created".into()),
                ];
                [first].into_iter().chain(changes.map(|change| [String::new(), String::new(), change]))
            });
            output::table(["REVISION", "DEFINED", "CHANGES"], lines)
        })
    }

    pub async fn rollback(&self, job: &Name, request: &RollbackRequest) -> Result<()> {
        self.show_changes(&self.client.post::<Vec<Change>>(&job_path(job, "/rollback"), request).await?)
    }

    pub async fn restore(&self, dry_run: bool) -> Result<()> {
        if !dry_run {
            output::advise("If ZooKeeper has an old copy of its data, this takes about one session timeout.");
        }
        let changes: Vec<Change> = self.client.post_bulk("/restore", &RestoreRequest { dry_run }).await?;
        self.show_changes(&changes)?;
        output::advise(match (changes.is_empty(), dry_run) {
            (true, _) => format!("No job that history knows is missing from {}.", self.client.place()),
            (_, true) => "Dry run, so nothing has changed.".into(),
            (_, false) => "They fire from now on. `daphnis backfill` runs what fell due meanwhile.".into(),
        });
        Ok(())
    }

    pub async fn jobs(&self, query: &JobQuery) -> Result<()> {
        let rows: Vec<JobRow> = self.client.query("/jobs", query).await?;
        let header = ["NAME", "ENABLED", "STATE", "LAST OUTCOME", "SHARDS", "SCHEDULE", "NEXT FIRE", "DESCRIPTION"];
        let none = match query.selector {
            Some(_) => "No job has those labels.",
            None => "There are no jobs. Add some with `daphnis apply -f JOBS`.",
        };
        self.list(&rows, none, header, |job| {
            let enabled = if job.enabled { "yes" } else { "no" };
            let description = job.description.as_deref().and_then(|text| text.lines().next()).unwrap_or_default();
            let outcome = job.last_outcome.map(|last| format!("{} {}", last.state, last.run));
            [
                job.name.to_string(),
                enabled.into(),
                state(job),
                job.health.map_or("unknown".into(), |_| or_dash(outcome)),
                if job.shards_from { "from data".into() } else { job.shards.to_string() },
                when(job),
                output::time_in(job.next_fire, &job.timezone),
                description.into(),
            ]
        })?;
        if rows.iter().any(|job| job.paused) {
            self.note_pauses().await;
        }
        Ok(())
    }
}

/// Like "failed, paused, 2 unrepaired".
pub fn state(job: &JobRow) -> String {
    let parts = [
        Some(job.health.map_or("unknown", Health::as_str).into()),
        job.paused.then(|| "paused".into()),
        (job.running == Some(true)).then(|| "running".into()),
        job.unrepaired.filter(|runs| *runs > 0).map(|runs| format!("{runs} unrepaired")),
    ];
    parts.into_iter().flatten().collect::<Vec<String>>().join(", ")
}

/// What starts the job.
pub fn when(job: &JobRow) -> String {
    let zone = if job.timezone.to_string() == "UTC" { String::new() } else { format!(" ({})", job.timezone) };
    let schedule = job.schedule.iter().map(|schedule| format!("{schedule}{zone}"));
    let after = (!job.after.is_empty())
        .then(|| format!("after {}", job.after.iter().map(|name| &**name).collect::<Vec<_>>().join(", ")));
    let starts: Vec<String> = schedule.chain(after).chain(job.service.then(|| "always (service)".into())).collect();
    let calendar = job.calendar.iter().map(|calendar| format!("; calendar {calendar}"));
    (if starts.is_empty() { "on demand".into() } else { starts.join("; ") }) + &calendar.collect::<String>()
}
