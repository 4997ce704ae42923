//! Switching, running and stopping jobs, and raising alarms. A caller without the role goes straight to the service,
//! which refuses and records that.

use axum::{Json, http::StatusCode};
use daphnis_engine::Job;
use daphnis_model::{
    access::Role,
    api::{ChangeKind, StopRequest, TriggerRequest},
    name::Name,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Body, In,
    jobs::{downstream, find, require_status, status_of},
    required, required_name,
};
use crate::{
    api::Named,
    error::{Error, Result},
    service::Desk,
};

async fn switch(desk: &Desk, name: &Name, enabled: bool) -> Result<StatusCode> {
    find(desk, name).await?;
    let was_so = desk.switch(name, enabled).await?.change == ChangeKind::Unchanged;
    Ok(if was_so { StatusCode::CREATED } else { StatusCode::OK })
}

pub async fn enable(In(desk): In, Named(name): Named) -> Result<StatusCode> {
    switch(&desk, &name, true).await
}

pub async fn disable(In(desk): In, Named(name): Named) -> Result<StatusCode> {
    switch(&desk, &name, false).await
}

async fn start(desk: &Desk, job: &Job) -> Result<()> {
    if desk.may(Role::Operator) {
        require_status(desk, job, "READY").await?;
        if desk.recent_fleet().await?.eligible(&job.spec.placement).next().is_none() {
            return Err(Error::invalid("no executor found for this job"));
        }
    }
    desk.trigger(&job.name, &TriggerRequest::default()).await.map(drop)
}

pub async fn run(In(desk): In, Named(name): Named) -> Result<StatusCode> {
    start(&desk, &*find(&desk, &name).await?).await.map(|()| StatusCode::NO_CONTENT)
}

pub async fn stop(In(desk): In, Named(name): Named) -> Result<StatusCode> {
    let job = find(&desk, &name).await?;
    if desk.may(Role::Operator) && matches!(status_of(&desk, &job).await?, "READY" | "RUNNING") {
        return Err(Error::invalid("job cannot be stopped while its status is READY or RUNNING"));
    }
    desk.force_stop(&name, &StopRequest::default()).await.map(|_| StatusCode::NO_CONTENT)
}

pub async fn run_downstream(
    In(desk): In,
    Named(name): Named,
    Body(_): Body<Map<String, Value>>,
) -> Result<Json<Vec<Value>>> {
    desk.principal.require(Role::Operator, Some(desk.name()))?;
    find(&desk, &name).await?;
    let (jobs, mut results) = (desk.recent_jobs().await?, Vec::new());
    for job in downstream(&jobs, &name).collect::<Vec<_>>() {
        let problem = start(&desk, job).await.err().map(|error| error.message);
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

pub async fn raise_alarm(In(desk): In, Body(alarm): Body<Alarm>) -> Result<StatusCode> {
    let executor = required_name("executorName", &alarm.executor_name)?;
    let (level, name, title) =
        (required("level", &alarm.level)?, required("name", &alarm.name)?, required("title", &alarm.title)?);
    let mut subject = executor.clone();
    if (name, title) != ("Saturn Event", "Executor_Restart") {
        subject = find(&desk, &required_name("jobName", &alarm.job_name)?).await?.name.clone();
        if desk.may(Role::Operator) && desk.recent_fleet().await?.members.keys().all(|id| id.name != executor) {
            return Err(Error::not_found(format!("The executor {{{executor}}} does not exists.")));
        }
    }
    let more = alarm.additional_info.as_ref().map(|info| format!(" {}", json!(info))).unwrap_or_default();
    let message = alarm.message.as_deref().unwrap_or_default();
    let detail = format!("alarm ({level}) on {executor}: {name}: {title}: {message}{more}");
    desk.raise_alarm(&subject, alarm.shard_item, &detail).await.map(|()| StatusCode::CREATED)
}
