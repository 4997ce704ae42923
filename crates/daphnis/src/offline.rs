//! Commands that need no server.

use anyhow::{Result, anyhow};
use daphnis_model::{
    jobfile::JobFile,
    schedule::Schedule,
    time::{Zone, parse_instant, to_the_second},
};
use daphnis_store::Secret;
use jiff::Timestamp;

use crate::{
    cli::{Global, Offline, Usage},
    files, output,
};

pub fn run(global: &Global, command: Offline) -> Result<()> {
    match command {
        Offline::Secret { secret_file } => {
            let secret = match &global.namespace {
                None => Secret::generate()?,
                Some(name) => files::read_secret(secret_file.as_deref()).map_err(|error| error.context(format!("the secret of namespace `{name}` is derived from the cluster's (for a new one, give no namespace)")))?.for_namespace(name).ok_or_else(|| {
                    anyhow!("the secret given is another namespace's; deriving one takes the cluster's")
                })?,
            };
            if global.json { output::json(&secret.reveal()) } else { output::print(secret.reveal()) }
        }
        Offline::Validate(arguments) => {
            let jobs = files::read_jobs(&arguments.files, global)?.file.jobs;
            for (name, spec) in &jobs {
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
        Offline::Next { expression, timezone, after, count } => {
            next(global, &expression, &timezone, after.as_deref(), count)
        }
        Offline::Schema => output::json(&JobFile::schema()),
    }
}

fn next(global: &Global, expression: &str, zone: &Zone, after: Option<&str>, count: u32) -> Result<()> {
    let schedule: Schedule = expression.parse().map_err(|problem: String| anyhow!(problem))?;
    let after =
        after.map_or(Ok(Timestamp::now().as_millisecond()), |after| parse_instant(after, zone)).map_err(Usage)?;
    let fires: Vec<_> = schedule.fires(zone, after).take(count as usize).collect();
    if fires.len() < count as usize {
        output::advise("note: the schedule has no more fires");
    }
    if global.json {
        return output::json(&fires.into_iter().map(to_the_second).collect::<Vec<_>>());
    }
    let local = |fire| zone.local(fire).strftime("%a %Y-%m-%d %H:%M:%S %:z").to_string();
    output::table(["UTC", &format!("IN {zone}")], fires.into_iter().map(|fire| [to_the_second(fire), local(fire)]))
}
