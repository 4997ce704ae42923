//! Reads what `-f` names, and the secret.

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use daphnis_model::{
    job::JobSpec,
    jobfile::{JobFile, Origin, Reader},
    keys,
    limits::{JOB_FILE_BYTES, LIST_BYTES},
    name::Name,
};
use daphnis_store::Secret;

use crate::cli::Global;

const FOLDER_DEPTH: usize = 16;

pub struct Jobs {
    pub file: JobFile,
    pub origins: BTreeMap<Name, Origin>,
    /// The files', or else the command line's.
    pub namespace: Name,
}

pub fn read_jobs(paths: &[PathBuf], global: &Global) -> Result<Jobs> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        collect(path, 0, &mut files).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(files.len() > before, "{} has no .yaml, .yml or .json file", path.display());
    }
    let mut reader = Reader::default();
    for path in files {
        let (is_stdin, bytes) = (path == Path::new("-"), read_past(&path, JOB_FILE_BYTES)?);
        reader.read(&if is_stdin { "<stdin>".into() } else { path.to_string_lossy() }, &bytes);
    }
    let (file, origins) = reader
        .finish()
        .map_err(|problems| anyhow!(problems.iter().map(|problem| format!("{problem}\n")).collect::<String>()))?;
    if let Some((ours, theirs)) =
        file.namespace.as_ref().zip(global.namespace.as_ref()).filter(|(ours, theirs)| ours != theirs)
    {
        bail!("the jobs are for namespace `{ours}`, but --namespace or DAPHNIS_NAMESPACE says `{theirs}`");
    }
    let now = daphnis_clock::wall();
    let has_fires = |job: &JobSpec| {
        let calendar_days = job.calendar.as_ref().and_then(|name| file.calendars.get(name)).cloned().map(Into::into);
        let (schedule, timezone) = (job.schedule.clone(), job.timezone.clone());
        JobSpec { schedule, timezone, calendar_days, ..JobSpec::default() }.next_fire(now).is_some()
    };
    for (name, _) in
        file.jobs.iter().filter(|(_, job)| job.schedule.is_some() && job.delay().is_none() && !has_fires(job))
    {
        crate::output::advise(format!("note: the schedule of `{name}` has no more fires"));
    }
    Ok(Jobs { namespace: file.namespace.clone().unwrap_or_else(|| global.namespace()), file, origins })
}

/// Reads a file, or with `-` the standard input, up to one byte past `limit`.
pub fn read_past(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let source: std::io::Result<Box<dyn Read>> = match path == Path::new("-") {
        true => Ok(Box::new(std::io::stdin())),
        false => std::fs::File::open(path).map(|file| Box::new(file) as _),
    };
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(limit as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display())).map(|_| bytes)
}

pub fn read_keys(path: &Path) -> Result<Vec<String>> {
    keys::lines(&read_past(path, LIST_BYTES)?).map_err(|reason| anyhow!("{}: {reason}", path.display()))
}

fn collect(path: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    if path == Path::new("-") || !path.is_dir() {
        let is_jobs = path
            .extension()
            .is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)));
        files.extend((depth == 0 || is_jobs).then(|| path.to_owned()));
        return Ok(());
    }
    ensure!(depth < FOLDER_DEPTH, "folders are nested past the limit of {FOLDER_DEPTH}");
    let mut entries = std::fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()?;
    // Hidden entries are editors' leftovers, version control, or a second way into a mounted folder.
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(std::fs::DirEntry::file_name);
    entries.iter().try_for_each(|entry| collect(&entry.path(), depth + 1, files))
}

pub fn read_secret(file: Option<&Path>) -> Result<Secret> {
    let text = match file {
        Some(file) => {
            std::fs::read_to_string(file).with_context(|| format!("cannot read the secret in {}", file.display()))?
        }
        None => std::env::var("DAPHNIS_SECRET").map_err(|_| {
            anyhow!(
                "no secret is given; set DAPHNIS_SECRET or --secret-file. `daphnis secret` makes one for a new cluster"
            )
        })?,
    };
    text.parse().map_err(|problem: String| anyhow!(problem))
}

pub fn read_text(file: &Path) -> Result<String> {
    std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}

/// What `--ca-file` holds.
pub fn read_authorities(global: &Global) -> Result<Vec<reqwest::Certificate>> {
    daphnis_service::Authorities::read(global.ca_file.as_deref())?.for_http()
}
