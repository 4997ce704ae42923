//! These routes define and show jobs in the form that Saturn's clients use.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use axum::{
    Extension, Json,
    extract::{Query, State},
    http::StatusCode,
};
use daphnis_engine::Job;
use daphnis_import::{Converted, Options, Remark, saturn, saturn::Config};
use daphnis_model::{
    access::Role,
    api::Apply,
    job::JobSpec,
    name::Name,
    schedule::Schedule,
    time::{DAY, WallTime},
};
use daphnis_service::{Jobs, NamespaceHandle, Operation, Principal, Service};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    error::{Error, Result},
    extract::Named,
    saturn::request::{Body, In, missing, required},
};

const JOB_TYPES: [&str; 6] = ["JAVA_JOB", "SHELL_JOB", "PASSIVE_JAVA_JOB", "PASSIVE_SHELL_JOB", "MSG_JOB", "VSHELL"];
/// These keys are left out of the config when a job is described to a client.
const NOT_SHOWN: [&str; 10] = [
    "jobName",
    "description",
    "enabled",
    "failover",
    "rerun",
    "upStream",
    "downStream",
    "jobMode",
    "customContext",
    "disableTimeoutSeconds",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Definition {
    job_name: Option<String>,
    description: Option<String>,
    job_config: Option<Config>,
}

impl Definition {
    /// Returns the config without the fields that Saturn ignores in a request.
    fn config(self) -> Result<Config> {
        let Self { job_name, description, job_config } = self;
        Ok(Config {
            job_name,
            description,
            enabled: None,
            enabled_report: None,
            disable_timeout_seconds: None,
            job_mode: None,
            custom_context: None,
            ..job_config.ok_or_else(|| missing("jobConfig"))?
        })
    }
}

pub async fn find(ns: &NamespaceHandle, name: &Name) -> Result<Arc<Job>> {
    let job = ns.recent_jobs().await?.get(name).cloned();
    job.ok_or_else(|| Error::not_found(format!("The job {{{name}}} does not exists.")))
}

fn running_status(job: &Job, is_busy: bool) -> &'static str {
    match (job.control.current.enabled, is_busy) {
        (true, false) => "READY",
        (true, true) => "RUNNING",
        (false, true) => "STOPPING",
        (false, false) => "STOPPED",
    }
}

pub async fn status_of(ns: &NamespaceHandle, job: &Job) -> Result<&'static str> {
    Ok(running_status(job, ns.is_busy(&job.name).await?))
}

pub async fn require_status(ns: &NamespaceHandle, job: &Job, wanted: &str) -> Result<()> {
    let is_so = status_of(ns, job).await? == wanted;
    if is_so { Ok(()) } else { Err(Error::invalid(format!("job's status is not {{{wanted}}}"))) }
}

pub fn downstream<'a>(jobs: &'a Jobs, name: &'a Name) -> impl Iterator<Item = &'a Arc<Job>> {
    jobs.values().filter(move |job| job.spec.after.as_ref().is_some_and(|after| after.jobs.contains(name)))
}

fn config_of(job: &Job) -> Config {
    Config { enabled: Some(job.control.current.enabled), ..saturn::from_job(&job.name, &job.spec) }
}

async fn info(ns: &NamespaceHandle, job: &Job, is_busy: bool) -> Result<Value> {
    let mut config: Map<String, Value> = serde_json::from_value(json!(config_of(job))).map_err(anyhow::Error::from)?;
    config.retain(|key, _| !NOT_SHOWN.contains(&key.as_str()));
    let interval = config.remove("processCountIntervalSeconds");
    config.extend(interval.map(|interval| ("processCountInterValSeconds".into(), interval)));
    let now = daphnis_clock::wall();
    let (last, (outcomes, errors)) = (ns.last_started_run(job).await?, ns.outcomes_since(job, now.floor(DAY)).await?);
    let enabled = job.control.current.enabled;
    Ok(json!({
        "jobName": job.name,
        "description": job.spec.description.as_deref().unwrap_or_default(),
        "enabled": enabled,
        "runningStatus": running_status(job, is_busy),
        "jobConfig": config,
        "statistics": {
            "lastBeginTime": last.as_ref().and_then(|run| run.started_at).map(WallTime::from),
            "lastCompleteTime": last.and_then(|run| run.ended_at).map(WallTime::from),
            "nextFireTime": job.spec.next_fire(now).filter(|_| enabled),
            "processCount": outcomes,
            "processErrorCount": errors,
        },
    }))
}

pub async fn show(In(ns): In, Named(name): Named) -> Result<Json<Value>> {
    let job = find(&ns, &name).await?;
    let is_busy = ns.is_busy(&name).await?;
    ns.catch_up().await;
    info(&ns, &job, is_busy).await.map(Json)
}

pub async fn list(In(ns): In) -> Result<Json<Vec<Value>>> {
    let (busy, mut infos) = (ns.running_jobs().await?, Vec::new());
    for job in ns.recent_jobs().await?.values() {
        infos.push(info(&ns, job, busy.contains(&job.name)).await?);
    }
    Ok(Json(infos))
}

async fn all_configs(ns: &NamespaceHandle) -> Result<Vec<Config>> {
    let jobs = ns.recent_jobs().await?;
    let mut next: BTreeMap<&Name, Vec<&str>> = BTreeMap::new();
    for job in jobs.values() {
        job.spec
            .after
            .iter()
            .flat_map(|after| &after.jobs)
            .for_each(|before| next.entry(before).or_default().push(&job.name));
    }
    let down_stream = |job: &Job| Some(next.get(&job.name).map(|names| names.join(",")).unwrap_or_default());
    Ok(jobs.values().map(|job| Config { down_stream: down_stream(job), ..config_of(job) }).collect())
}

pub async fn configs(In(ns): In) -> Result<Json<Vec<Config>>> {
    all_configs(&ns).await.map(Json)
}

#[derive(Deserialize)]
pub struct QueueQuery {
    queue: Option<String>,
}

pub async fn on_queue(
    State(service): State<Service>,
    Extension(principal): Extension<Principal>,
    Query(query): Query<QueueQuery>,
) -> Result<Json<Vec<Value>>> {
    let (queue, mut rows) = (required("queue", &query.queue)?, Vec::new());
    for namespace in service.namespaces(&principal).await? {
        for config in all_configs(&service.namespace(&principal, &namespace.name).await?).await? {
            if config.queue_name.as_deref() == Some(queue) {
                let mut row = json!(config);
                row["namespace"] = json!(namespace.name);
                rows.push(row);
            }
        }
    }
    Ok(Json(rows))
}

/// Stores the job. If `next` is given, exactly the jobs in `next` are linked to run after this job.
async fn store(
    ns: &NamespaceHandle,
    converted: std::result::Result<Converted, Remark>,
    revision: u32,
    next: Option<Vec<Name>>,
) -> Result<()> {
    let Converted { name, job, losses, .. } = converted.map_err(|remark| Error::invalid(remark.to_string()))?;
    if !losses.is_empty() {
        return Err(Error::invalid(losses.iter().map(Remark::to_string).collect::<Vec<_>>().join("; ")));
    }
    let (jobs, mut request) = (ns.recent_jobs().await?, Apply::default());
    if let Some(next) = next {
        let (next, linked) =
            (BTreeSet::from_iter(next), downstream(&jobs, &name).map(|job| job.name.clone()).collect());
        for other in next.symmetric_difference(&linked) {
            let job =
                jobs.get(other).ok_or_else(|| Error::invalid(format!("downStream: there is no job `{other}`")))?;
            let mut before: BTreeSet<Name> = job.spec.after.iter().flat_map(|after| after.jobs.clone()).collect();
            if !before.remove(&name) {
                before.insert(name.clone());
            }
            let mut after = saturn::after(before);
            if let Some((new, old)) = after.as_mut().zip(job.spec.after.as_ref())
                && ((!old.any && old.jobs.len() > 1) || old.within.is_some())
            {
                if new.jobs.len() > old.jobs.len() {
                    return Err(Error::invalid(format!(
                        "downStream: `{other}` waits for all of its upstream jobs, which Saturn's do not; edit its `after`"
                    )));
                }
                (new.any, new.within) = (old.any, old.within);
            }
            request.jobs.insert(other.clone(), JobSpec { after, ..JobSpec::clone(&job.spec) });
            request.if_revision.insert(other.clone(), job.control.current.revision);
        }
    }
    // A new job starts disabled. An existing job stays enabled or disabled, as it was.
    request.jobs.insert(name.clone(), JobSpec { enabled: (revision == 0).then_some(false), ..job });
    request.if_revision.insert(name, revision);
    Ok(ns.execute(Operation::Apply(request)).await?)
}

fn next_of(config: &Config) -> Result<Option<Vec<Name>>> {
    config.down_stream.as_ref().map(|_| config.downstream().map_err(Error::invalid)).transpose()
}

pub async fn create(
    Extension(options): Extension<Options>,
    In(ns): In,
    Body(definition): Body<Definition>,
) -> Result<StatusCode> {
    required("jobName", &definition.job_name)?;
    let config = definition.config()?;
    if !JOB_TYPES.contains(&required("jobType", &config.job_type)?) {
        return Err(Error::invalid("Invalid request. Parameter: {jobType} is malformed"));
    }
    config.sharding_total_count.ok_or_else(|| missing("shardingTotalCount"))?;
    required("shardingItemParameters", &config.sharding_item_parameters)?;
    store(&ns, saturn::to_job(&config, &options), 0, next_of(&config)?).await.map(|()| StatusCode::CREATED)
}

pub async fn update(
    Extension(options): Extension<Options>,
    In(ns): In,
    Named(name): Named,
    Body(definition): Body<Definition>,
) -> Result<()> {
    let changes = Config { job_type: None, job_class: None, ..definition.config()? };
    let (job, next) = (find(&ns, &name).await?, next_of(&changes)?);
    if ns.may(Role::Editor) {
        require_status(&ns, &job, "STOPPED").await?;
    }
    store(&ns, saturn::edit_job(&name, &job.spec, changes, &options), job.control.current.revision, next).await
}

pub async fn set_cron(
    Extension(options): Extension<Options>,
    In(ns): In,
    Named(name): Named,
    Body(mut context): Body<BTreeMap<String, String>>,
) -> Result<()> {
    let job = find(&ns, &name).await?;
    let cron = required("cron", &context.remove("cron"))?.to_owned();
    let schedule =
        cron.parse::<Schedule>().map_err(|_| Error::invalid(format!("The cron expression is invalid: {cron}")))?;
    let has_context = !context.is_empty() && config_of(&job).cron.as_ref() != Some(&cron);
    let changes = Config {
        cron: Some(cron),
        custom_context: has_context.then(|| json!(context).to_string()),
        ..Config::default()
    };
    let mut edited = saturn::edit_job(&name, &job.spec, changes, &options);
    // The schedule is set directly, because a job that ran on demand is read as a passive job, whose cron is ignored.
    edited.iter_mut().for_each(|edited| edited.job.schedule = Some(schedule.clone()));
    store(&ns, edited, job.control.current.revision, None).await
}

pub async fn delete(In(ns): In, Named(name): Named) -> Result<StatusCode> {
    let job = find(&ns, &name).await?;
    if ns.may(Role::Editor) {
        require_status(&ns, &job, "STOPPED").await?;
        if job.spec.after.is_some() || downstream(&*ns.recent_jobs().await?, &name).next().is_some() {
            return Err(Error::not_found(format!("job `{name}` has an upStream or a downStream; remove that first")));
        }
    }
    ns.execute::<()>(Operation::DeleteJob { job: name, if_revision: Some(job.control.current.revision) }).await?;
    Ok(StatusCode::NO_CONTENT)
}
