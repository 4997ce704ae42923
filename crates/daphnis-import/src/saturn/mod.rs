//! Saturn's jobs, from a workbook, from the JSON of `allJobs`, or from its ZooKeeper.

mod config;
mod convert;
mod parameters;
mod pause;
mod single;
mod workbook;
mod xls;
mod xlsx;

use std::collections::{BTreeMap, BTreeSet};

pub use config::Config;
use config::text;
use daphnis_model::{job::After, jobfile::find_cycle, name::Name};
use futures_util::future::try_join_all;
use serde_json::Value;
pub use single::{edit_job, from_job, to_job};
pub(crate) use workbook::is_workbook;

use crate::{Error, Imported, Options, Registry, Remark, bare_key, comma_list};

/// A job as it was read, or why it could not be.
type Draft = Result<Config, Remark>;

/// Saturn starts a job once for each upstream job that succeeds.
pub fn after(jobs: BTreeSet<Name>) -> Option<After> {
    (!jobs.is_empty()).then(|| After { any: jobs.len() > 1, jobs: jobs.into_iter().collect(), within: None })
}

/// True also of JSON that is cut short, so that its reader can say so.
pub(crate) fn is_json(text: &str) -> bool {
    let Some(rest) = text.trim_start().strip_prefix(['[', '{']) else { return false };
    let first_key = rest.trim_start().trim_start_matches('{').split(':').next().unwrap_or_default();
    let is_job_file = ["jobs", "namespace", "channels", "schema"].contains(&bare_key(first_key).as_str())
        || first_key.trim_start().starts_with("\"x-");
    let text = text.to_lowercase().replace(['_', '-'], "");
    // ElasticJob 2 has a `jobType` too.
    !is_job_file && text.contains("\"jobtype\"") && !text.contains("\"jobproperties\"")
}

pub(crate) fn read_workbook(bytes: &[u8], options: &Options) -> Result<Imported, Error> {
    let mut imported = Imported::default();
    let drafts = workbook::read(bytes, &mut imported)?;
    imported.note("Saturn's workbook never has customContext; if your jobs use it, import the JSON of allJobs");
    gather(drafts, imported, options)
}

pub(crate) fn read_json(text: &str, options: &Options) -> Result<Imported, Error> {
    let unreadable =
        |error| Error(format!("this is neither a workbook (.xls or .xlsx) nor the JSON of allJobs: {error}"));
    let mut drafts = Vec::new();
    for document in serde_json::Deserializer::from_str(text).into_iter() {
        let jobs = match document.map_err(unreadable)? {
            Value::Array(jobs) => jobs,
            job => vec![job],
        };
        for job in jobs {
            let Value::Object(fields) = &job else {
                return Err(Error("expected a list of jobs, as allJobs gives".into()));
            };
            if fields.contains_key("runningStatus") {
                return Err(Error(
                    "this list lacks failover, rerun and the links between jobs; save allJobs instead".into(),
                ));
            }
            // The body that creates a job has most fields one level down.
            let nested = fields.get("jobConfig").and_then(Value::as_object);
            let fields = fields.iter().chain(nested.into_iter().flatten()).filter(|(_, value)| !value.is_null());
            let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
            drafts.push(draft(Config::default(), fields.map(|(key, value)| (key.as_str(), text(value)))));
        }
    }
    gather(drafts, Imported::default(), options)
}

pub(crate) async fn read_live(registry: &Registry, options: &Options) -> Result<Imported, Error> {
    let drafts = registry.each_job("/$Jobs", |name| live_job(registry, name)).await?;
    let mut imported = Imported::default();
    imported.note("groups that were edited in a batch reach only Saturn's database; the JSON of allJobs has those");
    gather(drafts.into_iter().flatten().collect(), imported, options)
}

/// `None` for what is left of a deleted job.
async fn live_job(registry: &Registry, name: String) -> Result<Option<Draft>, Error> {
    let path = format!("/$Jobs/{name}/config");
    let keys = registry.children(&path).await?.unwrap_or_default();
    if keys.is_empty() || keys.iter().any(|key| key == "toDelete") {
        return Ok(None);
    } else if !keys.iter().any(|key| key == "jobClass") {
        return Ok(Some(Err(Remark::new(
            &name,
            "jobClass",
            "it is missing, so Saturn has not finished writing the job",
        ))));
    }
    let paths: Vec<_> = keys.iter().map(|key| format!("{path}/{key}")).collect();
    let values = try_join_all(paths.iter().map(|path| registry.text(path))).await?;
    let fields = keys.iter().zip(values).filter_map(|(key, value)| Some((key.as_str(), value?)));
    // Old jobs lack these nodes, and Saturn's executor takes that for false.
    let old = Config { failover: Some(false), enabled: Some(false), ..Config::default() };
    Ok(Some(draft(Config { job_name: Some(name), ..Config::default() }, fields).map(|config| old.with(config))))
}

fn draft<'a>(mut config: Config, fields: impl Iterator<Item = (&'a str, String)>) -> Draft {
    let mut first_problem = None;
    for (key, value) in fields {
        if let Some(key) = Config::key(key)
            && let Err(problem) = config.set(key, &value)
        {
            first_problem.get_or_insert((key, problem));
        }
    }
    match first_problem {
        Some((key, problem)) => Err(Remark::new(text(&config.job_name), key, problem)),
        None => Ok(config),
    }
}

fn gather(drafts: Vec<Draft>, mut imported: Imported, options: &Options) -> Result<Imported, Error> {
    let mut links = Vec::new();
    for draft in drafts {
        if let Some(config) = draft.as_ref().ok().filter(|config| text(&config.job_mode).starts_with("system")) {
            imported.notes.push(Remark::new(text(&config.job_name), "jobMode", "this is Saturn's own, and is skipped"));
            continue;
        }
        imported.add(draft.and_then(|config| {
            let mut converted = convert::convert(&config, options)?;
            if config.enabled == Some(false) {
                converted.mark_as_disabled_at_source();
            }
            links.extend(comma_list(text(&config.down_stream)).map(|next| (converted.name.clone(), next.to_owned())));
            Ok(converted)
        }))?;
    }
    link(links, &mut imported)?;
    Ok(imported)
}

/// Either side of a link may name it, and Daphnis keeps it with the downstream job.
fn link(links: Vec<(Name, String)>, Imported { file, losses, notes, .. }: &mut Imported) -> Result<(), Error> {
    let mut parents: BTreeMap<String, BTreeSet<Name>> = BTreeMap::new();
    for (upstream, downstream) in links {
        if file.jobs.contains_key(downstream.as_str()) && *upstream != *downstream {
            parents.entry(downstream).or_default().insert(upstream);
        } else {
            losses.push(Remark::new(
                &upstream,
                "downStream",
                format!("`{downstream}` is not another job of this import"),
            ));
        }
    }
    for (name, job) in &mut file.jobs {
        let named = job.after.take().into_iter().flat_map(|after| after.jobs);
        job.after = after(named.chain(parents.remove(&**name).unwrap_or_default()).collect());
    }
    let upstream: BTreeMap<_, _> =
        file.jobs.iter().filter_map(|(name, job)| Some((name, &job.after.as_ref()?.jobs[..]))).collect();
    for (name, jobs) in &upstream {
        for absent in jobs.iter().filter(|other| !file.jobs.contains_key(*other)) {
            notes.push(Remark::new(name, "upStream", format!("`{absent}` is not in this import, so apply it first")));
        }
    }
    find_cycle(&upstream)
        .map_or(Ok(()), |cycle| Err(Error(daphnis_model::jobfile::describe(&cycle.job, "after", &cycle.to_string()))))
}
