//! Namespaces, and copying jobs between them. A server has one ensemble, so `zkCluster` chooses nothing.

use axum::{
    Json,
    extract::{Query, State},
    http::StatusCode,
};
use daphnis_model::{access::Role, api::Apply, job::JobSpec, name::Name};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Body, In, desk, required, required_name};
use crate::{
    error::{Error, Result},
    service::{App, Desk, Principal},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Names {
    namespace: Option<String>,
    zk_cluster: Option<String>,
    src_namespace: Option<String>,
    dest_namespace: Option<String>,
}

async fn create_new(app: &App, principal: &Principal, names: &Names) -> Result<Name> {
    let name = required_name("namespace", &names.namespace)?;
    required("zkCluster", &names.zk_cluster)?;
    if principal.role == Role::Admin && app.desk(principal, &name).await.is_ok() {
        return Err(Error::invalid(format!("The namespace {{{name}}} already exists.")));
    }
    app.create_namespace(principal, &name).await.map(|row| row.name)
}

pub async fn create(State(app): State<App>, principal: Principal, Body(names): Body<Names>) -> Result<StatusCode> {
    create_new(&app, &principal, &names).await.map(|_| StatusCode::CREATED)
}

pub async fn show(In(desk): In) -> Json<Value> {
    Json(json!({"namespace": desk.name(), "content": "", "zkCluster": "default"}))
}

/// As in Saturn, its jobs go with it.
pub async fn delete(State(app): State<App>, In(desk): In) -> Result<()> {
    if desk.principal.require(Role::Admin, None).is_ok() && *desk.name() != Name::default_namespace() {
        if !desk.recent_fleet().await?.members.is_empty() {
            return Err(Error::invalid(format!("namespace `{}` has an executor online", desk.name())));
        }
        desk.delete_all().await?;
    }
    app.delete_namespace(&desk.principal, desk.name()).await.map(drop)
}

pub async fn create_as_copy(
    State(app): State<App>,
    principal: Principal,
    Body(names): Body<Names>,
) -> Result<StatusCode> {
    let from = desk(&app, &principal, &required_name("srcNamespace", &names.src_namespace)?).await?;
    let to = desk(&app, &principal, &create_new(&app, &principal, &names).await?).await?;
    match &copy(&from, &to).await?.1[..] {
        [] => Ok(StatusCode::CREATED),
        failed => Err(Error::invalid(format!("the namespace is created, but these jobs are not copied: {failed:?}"))),
    }
}

pub async fn copy_jobs(
    State(app): State<App>,
    principal: Principal,
    Query(names): Query<Names>,
) -> Result<Json<Value>> {
    let (from, to) =
        (required_name("srcNamespace", &names.src_namespace)?, required_name("destNamespace", &names.dest_namespace)?);
    if from == to {
        return Err(Error::invalid("srcNamespace and destNamespace are the same"));
    }
    let (success, fail) = copy(&desk(&app, &principal, &from).await?, &desk(&app, &principal, &to).await?).await?;
    Ok(Json(json!({"success": success, "fail": fail})))
}

/// Returns the jobs that were copied, disabled, and those that were not, as their name or a channel's is in the way.
async fn copy(from: &Desk, to: &Desk) -> Result<(Vec<Name>, Vec<Name>)> {
    let (source, present) = (from.recent_jobs().await?, to.recent_jobs().await?);
    let new = source.values().filter(|job| !present.contains_key(&job.name));
    let mut request = Apply { dry_run: true, ..Apply::default() };
    request
        .jobs
        .extend(new.map(|job| (job.name.clone(), JobSpec { enabled: Some(false), ..JobSpec::clone(&job.spec) })));
    while let Err(error) = to.apply(&request).await {
        if error.job.as_ref().and_then(|job| request.jobs.remove(job)).is_none() {
            return Err(error);
        }
    }
    let if_revision = request.jobs.keys().map(|name| (name.clone(), 0)).collect();
    let request = Apply { dry_run: false, if_revision, ..request };
    to.apply(&request).await?;
    Ok(source.keys().cloned().partition(|name| request.jobs.contains_key(name)))
}
