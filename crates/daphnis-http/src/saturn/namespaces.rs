//! These routes manage namespaces and copy jobs between them. A server has one ensemble, so `zkCluster` has no effect.

use axum::{
    Extension, Json,
    extract::{Query, State},
    http::StatusCode,
};
use daphnis_model::{access::Role, api::Apply, job::JobSpec, name::Name};
use daphnis_service::{Command, NamespaceHandle, Operation, Principal, Service};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    error::{Error, Result},
    saturn::request::{Body, In, open, required, required_name},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Names {
    namespace: Option<String>,
    zk_cluster: Option<String>,
    src_namespace: Option<String>,
    dest_namespace: Option<String>,
}

async fn create_new(service: &Service, principal: &Principal, names: &Names) -> Result<Name> {
    let name = required_name("namespace", &names.namespace)?;
    required("zkCluster", &names.zk_cluster)?;
    if principal.role == Role::Admin && service.namespace(principal, &name).await.is_ok() {
        return Err(Error::invalid(format!("The namespace {{{name}}} already exists.")));
    }
    service.execute::<()>(principal, Command::CreateNamespace(name.clone())).await?;
    Ok(name)
}

pub async fn create(
    State(service): State<Service>,
    Extension(principal): Extension<Principal>,
    Body(names): Body<Names>,
) -> Result<StatusCode> {
    create_new(&service, &principal, &names).await.map(|_| StatusCode::CREATED)
}

pub async fn show(In(ns): In) -> Json<Value> {
    Json(json!({"namespace": ns.name(), "content": "", "zkCluster": "default"}))
}

/// Deletes a namespace. As in Saturn, the jobs of the namespace are deleted too.
pub async fn delete(State(service): State<Service>, In(ns): In) -> Result<()> {
    if ns.principal.require(Role::Admin, None).is_ok() && *ns.name() != Name::default_namespace() {
        if !ns.recent_fleet().await?.members.is_empty() {
            return Err(Error::invalid(format!("namespace `{}` has an executor online", ns.name())));
        }
        ns.execute::<()>(Operation::DeleteAllJobs).await?;
    }
    Ok(service.execute(&ns.principal, Command::DeleteNamespace(ns.name().clone())).await?)
}

pub async fn create_as_copy(
    State(service): State<Service>,
    Extension(principal): Extension<Principal>,
    Body(names): Body<Names>,
) -> Result<StatusCode> {
    let from = open(&service, &principal, &required_name("srcNamespace", &names.src_namespace)?).await?;
    let to = open(&service, &principal, &create_new(&service, &principal, &names).await?).await?;
    match &copy(&from, &to).await?.1[..] {
        [] => Ok(StatusCode::CREATED),
        failed => Err(Error::invalid(format!("the namespace is created, but these jobs are not copied: {failed:?}"))),
    }
}

pub async fn copy_jobs(
    State(service): State<Service>,
    Extension(principal): Extension<Principal>,
    Query(names): Query<Names>,
) -> Result<Json<Value>> {
    let (from, to) =
        (required_name("srcNamespace", &names.src_namespace)?, required_name("destNamespace", &names.dest_namespace)?);
    if from == to {
        return Err(Error::invalid("srcNamespace and destNamespace are the same"));
    }
    let (success, fail) =
        copy(&open(&service, &principal, &from).await?, &open(&service, &principal, &to).await?).await?;
    Ok(Json(json!({"success": success, "fail": fail})))
}

/// Returns the jobs that were copied, and the jobs that were not because their name or a channel's name is already
/// taken. The copies are disabled.
async fn copy(from: &NamespaceHandle, to: &NamespaceHandle) -> Result<(Vec<Name>, Vec<Name>)> {
    let (source, present) = (from.recent_jobs().await?, to.recent_jobs().await?);
    let new = source.values().filter(|job| !present.contains_key(&job.name));
    let mut request = Apply { dry_run: true, ..Apply::default() };
    request
        .jobs
        .extend(new.map(|job| (job.name.clone(), JobSpec { enabled: Some(false), ..JobSpec::clone(&job.spec) })));
    while let Err(error) = to.execute::<()>(Operation::Apply(request.clone())).await {
        if error.job.as_ref().and_then(|job| request.jobs.remove(job)).is_none() {
            return Err(error.into());
        }
    }
    let if_revision = request.jobs.keys().map(|name| (name.clone(), 0)).collect();
    let request = Apply { dry_run: false, if_revision, ..request };
    to.execute::<()>(Operation::Apply(request.clone())).await?;
    Ok(source.keys().cloned().partition(|name| request.jobs.contains_key(name)))
}
