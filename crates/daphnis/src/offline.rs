//! Commands that need no server. Only `next` may ask one, for a calendar.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow, bail};
use clap::CommandFactory;
use daphnis_model::{
    api::CalendarRow,
    calendar::{Calendar, Calendars},
    job::JobSpec,
    jobfile::JobFile,
    name::Name,
    time::{parse_instant, to_the_second},
};
use daphnis_store::{FIRST_GENERATION, Secret};

use crate::{
    cli::{Cli, Global, Offline, Usage},
    client::Client,
    files, output,
};

pub async fn run(global: &Global, command: Offline) -> Result<()> {
    match command {
        Offline::Secret { secret_file, metrics, generation } => {
            let text = match global.namespace.is_none() && !metrics && generation.is_none() {
                true => Secret::generate()?.reveal(),
                false => derive(global, secret_file.as_deref(), metrics, generation.unwrap_or(FIRST_GENERATION))?,
            };
            if global.json { output::json(&text) } else { output::print(text) }
        }
        Offline::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "daphnis", &mut script);
            output::write(&script)
        }
        Offline::Validate(arguments) => {
            let JobFile { jobs, calendars, pools, .. } = files::read_jobs(&arguments.files, global)?.file;
            for (name, spec) in &jobs {
                if let Some(calendar) = spec.calendar.as_ref().filter(|calendar| !calendars.contains_key(*calendar)) {
                    output::advise(format!(
                        "note: `{name}` uses calendar `{calendar}`, which must already be on the server"
                    ));
                }
                for pool in spec.pools().filter(|pool| !pools.contains_key(*pool)) {
                    output::advise(format!("note: `{name}` uses pool `{pool}`, which must already be on the server"));
                }
                for other in spec.after.iter().flat_map(|after| &after.jobs).filter(|other| !jobs.contains_key(*other))
                {
                    output::advise(format!(
                        "note: `{name}` comes after `{other}`, which must already be on the server"
                    ));
                }
            }
            match jobs.len() {
                _ if global.json => {
                    output::json(&jobs.keys().map(|name| serde_json::json!({"name": name})).collect::<Vec<_>>())
                }
                1 => output::print("1 job is valid"),
                count => output::print(format!("{count} jobs are valid")),
            }
        }
        Offline::Next { expression, timezone, calendar, files, after, count } => {
            let schedule = Some(expression.parse().map_err(|problem: String| anyhow!(problem))?);
            let weekday = expression.split_whitespace().nth(5).and_then(|field| field.split(['#', '/']).next());
            if weekday.is_some_and(|days| days.contains(|c: char| c.is_ascii_digit())) {
                output::advise(
                    "note: weekday 1 is Sunday here, as in Quartz. In Spring it is Monday. Names such as MON are safe",
                );
            }
            let calendar_days = match calendar {
                Some(name) => Some(Arc::new(find_calendar(global, &name, &files).await?)),
                None => None,
            };
            next(
                global,
                &JobSpec { schedule, timezone: Some(timezone), calendar_days, ..JobSpec::default() },
                after.as_deref(),
                count,
            )
        }
        Offline::Certificates(arguments) => crate::certificates::run(global, arguments),
        Offline::MoveHistory(arguments) => crate::serve::move_history(global, arguments).await,
        Offline::Schema => output::json(&JobFile::schema()),
    }
}

fn derive(global: &Global, secret_file: Option<&std::path::Path>, metrics: bool, generation: u32) -> Result<String> {
    let given = files::read_secret(secret_file)
        .context("this is derived from the cluster's secret (for a new one, give no namespace)")?;
    let name = global.namespace.clone().or(given.namespace().cloned()).unwrap_or_else(|| global.namespace());
    let secret = given
        .for_namespace(&name, generation)
        .context("the secret given is another namespace's; deriving one takes the cluster's")?;
    Ok(if metrics { secret.metrics_tokens().into_iter().take(1).collect() } else { secret.reveal() })
}

async fn find_calendar(global: &Global, name: &Name, paths: &[PathBuf]) -> Result<Calendar> {
    let mut calendars: Calendars = if paths.is_empty() {
        let rows: Vec<CalendarRow> = Client::find(global, global.namespace())?.get("/calendars").await?;
        rows.into_iter().map(|row| (row.name, row.calendar)).collect()
    } else {
        files::read_jobs(paths, global)?.file.calendars
    };
    let place = if paths.is_empty() { "on the server; to read it from a job file, give -f" } else { "in these files" };
    calendars.remove(name).with_context(|| format!("there is no calendar `{name}` {place}"))
}

fn next(global: &Global, job: &JobSpec, after: Option<&str>, count: u32) -> Result<()> {
    if let Some(delay) = job.delay() {
        bail!("`@delay` has no fixed times: each fire comes {delay} after the run before it has ended");
    }
    let zone = job.zone();
    let after = after.map_or(Ok(daphnis_clock::wall()), |after| parse_instant(after, zone)).map_err(Usage)?;
    let fires: Vec<_> =
        std::iter::successors(job.next_fire(after), |fire| job.next_fire(*fire)).take(count as usize).collect();
    if fires.len() < count as usize {
        output::advise("note: the schedule has no more fires");
    }
    if global.json {
        return output::json(&fires.into_iter().map(to_the_second).collect::<Vec<_>>());
    }
    let local = |fire| zone.local(fire).strftime("%a %Y-%m-%d %H:%M:%S %:z").to_string();
    output::table(["UTC", &format!("IN {zone}")], fires.into_iter().map(|fire| [to_the_second(fire), local(fire)]))
}
