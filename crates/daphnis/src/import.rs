//! `daphnis import`.

use std::path::Path;

use anyhow::{Result, bail};
use daphnis_import::{CrontabForm, CrontabOptions, Format, Imported, Options};
use daphnis_model::{count, limits::JOB_FILE_BYTES, time::Zone};

use crate::{
    cli::{
        Global,
        import::{Form, Import, Java, Scheduler},
    },
    files, output,
};

pub async fn run(global: &Global, Import { scheduler, allow_lossy }: Import) -> Result<()> {
    let mut imported = read(scheduler).await?;
    imported.file.namespace.clone_from(&global.namespace);
    if !imported.losses.is_empty() && !allow_lossy {
        imported.losses.iter().for_each(|loss| output::advise(format!("error: {loss}")));
        bail!(
            "that cannot be carried over; follow the advice above, change it at the source, or accept the loss with --allow-lossy"
        );
    }
    if global.json {
        output::json(&imported.file)?;
    } else {
        output::write(imported.to_yaml()?.as_bytes())?;
    }
    imported.losses.iter().for_each(|loss| output::advise(format!("lost: {loss}")));
    imported.notes.iter().for_each(|note| output::advise(format!("note: {note}")));
    let jobs = count(imported.file.jobs.len() as u64, "job");
    output::advise(format!("{jobs}, disabled. Enable each once it has stopped in the old scheduler"));
    Ok(())
}

async fn read(scheduler: Scheduler) -> Result<Imported> {
    let or_own = |zone: Option<Zone>| zone.or_else(|| iana_time_zone::get_timezone().ok()?.parse().ok());
    let (format, source, options) = match scheduler {
        Scheduler::Saturn { source, java: Java { app, worker } } => {
            (Format::Saturn, source, Options { worker, app, ..Options::default() })
        }
        Scheduler::Elasticjob { source, java: Java { app, worker }, class, profiles, timezone } => {
            let timezone = or_own(timezone);
            let path = (source != "-").then(|| source.clone().into());
            (Format::ElasticJob, source, Options { worker, app, class, timezone, profiles, path, ..Options::default() })
        }
        Scheduler::Crontab { source, host, form, dialect, user, mailto, timezone } => {
            let form = form.map(|form| match form {
                Form::User => CrontabForm::User,
                Form::System => CrontabForm::System,
            });
            let crontab = CrontabOptions { form, dialect, user, host, mailto };
            (Format::Crontab, source, Options { crontab, timezone: or_own(timezone), ..Options::default() })
        }
    };
    if let Some(address) = source.strip_prefix("zk://") {
        let digest = std::env::var("DAPHNIS_IMPORT_DIGEST").ok().filter(|digest| !digest.is_empty());
        return Ok(format.read_live(address, digest.as_deref(), &options).await?);
    }
    let name = if source == "-" { "<stdin>" } else { &source };
    let bytes = files::read_past(Path::new(&source), JOB_FILE_BYTES)?;
    Ok(format.read(name, &bytes, &options)?)
}
