//! These routes enable, disable, run and stop jobs, and raise alarms. A request from a caller who lacks the role goes
//! straight to the service, which refuses the request and records the refusal.

use axum::{Json, http::StatusCode};
use daphnis_engine::Job;
use daphnis_model::{
    access::Role,
    api::{Change, ChangeKind, StopRequest, TriggerRequest},
    name::Name,
};
use daphnis_service::{NamespaceHandle, Operation};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    error::{Error, Result},
    extract::Named,
    saturn::{
        jobs::{downstream, find, require_status, status_of},
        request::{Body, In, required, required_name},
    },
};

async fn switch(ns: &NamespaceHandle, name: &Name, enabled: bool) -> Result<StatusCode> {
    find(ns, name).await?;
    let was_so = ns.execute::<Change>(Operation::SetEnabled { job: name.clone(), enabled }).await?.change
        == ChangeKind::Unchanged;
    Ok(if was_so { StatusCode::CREATED } else { StatusCode::OK })
}

pub async fn enable(In(ns): In, Named(name): Named) -> Result<StatusCode> {
    switch(&ns, &name, true).await
}

pub async fn disable(In(ns): In, Named(name): Named) -> Result<StatusCode> {
    switch(&ns, &name, false).await
}

async fn start(ns: &NamespaceHandle, job: &Job) -> Result<()> {
    if ns.may(Role::Operator) {
        require_status(ns, job, "READY").await?;
        if ns.recent_fleet().await?.eligible(&job.spec.placement).next().is_none() {
            return Err(Error::invalid("no executor found for this job"));
        }
    }
    Ok(ns.execute(Operation::Trigger { job: job.name.clone(), request: TriggerRequest::default() }).await?)
}

pub async fn run(In(ns): In, Named(name): Named) -> Result<StatusCode> {
    start(&ns, &*find(&ns, &name).await?).await.map(|()| StatusCode::NO_CONTENT)
}

pub async fn stop(In(ns): In, Named(name): Named) -> Result<StatusCode> {
    let job = find(&ns, &name).await?;
    if ns.may(Role::Operator) && matches!(status_of(&ns, &job).await?, "READY" | "RUNNING") {
        return Err(Error::invalid("job cannot be stopped while its status is READY or RUNNING"));
    }
    ns.execute::<()>(Operation::ForceStop { job: name, request: StopRequest::default() }).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn run_downstream(
    In(ns): In,
    Named(name): Named,
    Body(_): Body<Map<String, Value>>,
) -> Result<Json<Vec<Value>>> {
    ns.principal.require(Role::Operator, Some(ns.name()))?;
    find(&ns, &name).await?;
    let (jobs, mut results) = (ns.recent_jobs().await?, Vec::new());
    for job in downstream(&jobs, &name).collect::<Vec<_>>() {
        let problem = start(&ns, job).await.err().map(|error| error.message);
        results.push(json!({"jobName": job.name, "success": problem.is_none(), "message": problem}));
    }
    Ok(Json(results))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Alarm {
    job_name: Option<String>,
    executor_name: Option<String>,
    shard_item: Option<u32>,
    level: Option<String>,
    name: Option<String>,
    title: Option<String>,
    message: Option<String>,
    additional_info: Option<Map<String, Value>>,
}

pub async fn raise_alarm(In(ns): In, Body(alarm): Body<Alarm>) -> Result<StatusCode> {
    let executor = required_name("executorName", &alarm.executor_name)?;
    let (level, name, title) =
        (required("level", &alarm.level)?, required("name", &alarm.name)?, required("title", &alarm.title)?);
    let mut subject = executor.clone();
    if (name, title) != ("Saturn Event", "Executor_Restart") {
        subject = find(&ns, &required_name("jobName", &alarm.job_name)?).await?.name.clone();
        if ns.may(Role::Operator) && ns.recent_fleet().await?.members.keys().all(|id| id.name != executor) {
            return Err(Error::not_found(format!("The executor {{{executor}}} does not exists.")));
        }
    }
    let more = alarm.additional_info.as_ref().map(|info| format!(" {}", json!(info))).unwrap_or_default();
    let message = alarm.message.as_deref().unwrap_or_default();
    let detail = format!("alarm ({level}) on {executor}: {name}: {title}: {message}{more}");
    ns.execute::<()>(Operation::RaiseAlarm { subject, shard: alarm.shard_item, detail }).await?;
    Ok(StatusCode::CREATED)
}
