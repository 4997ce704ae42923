//! The routes below `/api/v1`.

use aide::axum::{
    ApiRouter,
    routing::{delete_with, get_with, post_with, put_with},
};
use axum::{
    Json,
    extract::{DefaultBodyLimit, Query, State},
    http::HeaderMap,
};
use daphnis_model::{
    access::{AuditQuery, Role::*, TokenRequest},
    api::{
        Accepted, AlertQuery, Apply, AttemptQuery, BackfillRequest, Change, DeclareDeadRequest, DeleteQuery, JobQuery,
        LogQuery, RerunRequest, RestoreRequest, RollbackRequest, RunQuery, StatusQuery, StopRequest, TriggerRequest,
        WhyQuery,
    },
    limits::JOB_FILE_BYTES,
    logs::AttemptId,
};

use super::{
    NAMESPACE,
    extract::{Id, Named, Optional},
    openapi::about,
};
use crate::{
    error::{Error, Result},
    service::{App, Desk, Principal},
};

/// One line of a table of routes: the method, path, id, least role and summary, then the handler.
macro_rules! routes {
    ($prefix:expr; $($method:ident $path:literal $id:literal $role:ident $summary:literal => $handler:expr;)+) => {
        ApiRouter::new()$(.api_route(&format!("{}{}", $prefix, $path), $method($handler, about($id, $role, $summary))))+
    };
}

pub fn all() -> ApiRouter<App> {
    let apply = post_with(apply, about("apply", Editor, "Create and change jobs and channels"));
    let apply = apply.layer(DefaultBodyLimit::max(2 * JOB_FILE_BYTES));
    of_cluster().merge(of_namespace()).merge(of_job()).api_route(&format!("{NAMESPACE}/apply"), apply)
}

fn of_cluster() -> ApiRouter<App> {
    routes! {
        "/api/v1";
        get_with "/namespaces" "listNamespaces" Viewer "List the namespaces that the token reaches" =>
            async |State(app): State<App>, principal: Principal| app.namespaces(&principal).await.map(Json);
        put_with "/namespaces/{namespace}" "createNamespace" Admin "Create a namespace" =>
            async |State(app): State<App>, principal: Principal, Named(name)| app.create_namespace(&principal, &name).await.map(Json);
        delete_with "/namespaces/{namespace}" "deleteNamespace" Admin "Delete an empty namespace" =>
            async |State(app): State<App>, principal: Principal, Named(name)| app.delete_namespace(&principal, &name).await.map(Json);
        get_with "/tokens" "listTokens" Admin "List tokens" =>
            async |State(app): State<App>, principal: Principal| app.tokens(&principal).await.map(Json);
        post_with "/tokens" "createToken" Admin "Create a token" =>
            async |State(app): State<App>, principal: Principal, Json(request): Json<TokenRequest>| {
                app.create_token(&principal, request).await.map(Json)
            };
        delete_with "/tokens/{name}" "revokeToken" Admin "Revoke a token" =>
            async |State(app): State<App>, principal: Principal, Named(name)| app.revoke_token(&principal, &name).await.map(Json);
        get_with "/audit" "listAudit" Admin "List changes and orders" =>
            async |State(app): State<App>, principal: Principal, Query(query): Query<AuditQuery>| app.audit(&principal, query).await;
    }
}

fn of_namespace() -> ApiRouter<App> {
    routes! {
        NAMESPACE;
        get_with "/export" "export" Viewer "Get all jobs and channels as a job file" =>
            async |desk: Desk| desk.export().await.map(Json);
        post_with "/restore" "restore" Admin "Put back the jobs that ZooKeeper has lost" =>
            async |desk: Desk, Optional(request): Optional<RestoreRequest>| desk.restore(request.dry_run).await.map(Json);
        get_with "/jobs" "listJobs" Viewer "List jobs" =>
            async |desk: Desk, Query(query): Query<JobQuery>| desk.jobs(&query).await;
        get_with "/runs" "listRuns" Viewer "List runs" =>
            async |desk: Desk, Query(query): Query<RunQuery>| desk.runs(&query).await;
        get_with "/attempts" "listAttempts" Viewer "List attempts" =>
            async |desk: Desk, Query(query): Query<AttemptQuery>| desk.attempts(&query).await;
        get_with "/attempts/{id}/log" "readLog" Viewer "Read a piece of an attempt's log" =>
            async |desk: Desk, Id(id): Id<AttemptId>, Query(query): Query<LogQuery>| desk.log(id, query.offset).await.map(Json);
        get_with "/alerts" "listAlerts" Viewer "List alerts" =>
            async |desk: Desk, Query(query): Query<AlertQuery>| desk.alerts(&query).await;
        get_with "/channels" "listChannels" Viewer "List channels" =>
            async |desk: Desk| desk.channels().await.map(Json);
        post_with "/channels/{name}/test" "testChannel" Operator "Send a test message" =>
            async |desk: Desk, Named(name)| desk.test_channel(&name).await.map(Json);
        delete_with "/channels/{name}" "deleteChannel" Editor "Delete a channel that no job uses" =>
            async |desk: Desk, Named(name)| desk.delete_channel(&name).await.map(Json);
        get_with "/executors" "listExecutors" Viewer "List executors" =>
            async |desk: Desk| desk.executors().await.map(Json);
        post_with "/executors/{name}/drain" "drain" Operator "Take an executor out of service" =>
            async |desk: Desk, Named(name)| desk.drain(&name, true).await.map(Json);
        post_with "/executors/{name}/undrain" "undrain" Operator "Put an executor back in service" =>
            async |desk: Desk, Named(name)| desk.drain(&name, false).await.map(Json);
        post_with "/executors/{name}/restart" "restart" Operator "Restart an executor once its attempts have ended" =>
            async |desk: Desk, Named(name)| desk.restart(&name).await.map(Json);
        post_with "/executors/{name}/declare-dead" "declareDead" Admin "Confirm that an executor is dead, and release its shards" =>
            async |desk: Desk, Named(name), Optional(request): Optional<DeclareDeadRequest>| {
                desk.declare_dead(&name, request.dry_run).await.map(Json)
            };
        post_with "/rebalance" "rebalance" Operator "Even the load across executors" =>
            async |desk: Desk| desk.rebalance().await.map(Json);
    }
}

fn of_job() -> ApiRouter<App> {
    routes! {
        format!("{NAMESPACE}/jobs/{{job}}");
        get_with "" "getJob" Viewer "Get a job's definition" =>
            async |desk: Desk, Named(job)| desk.definition(&job).await.map(Json);
        delete_with "" "deleteJob" Editor "Force-stop a job and remove it" =>
            async |desk: Desk, Named(job), Query(query): Query<DeleteQuery>| desk.delete(&job, query.if_revision).await.map(Json);
        post_with "/enable" "enable" Operator "Let a job fire" =>
            async |desk: Desk, Named(job)| desk.switch(&job, true).await.map(Json);
        post_with "/disable" "disable" Operator "Keep a job from firing" =>
            async |desk: Desk, Named(job)| desk.switch(&job, false).await.map(Json);
        get_with "/revisions" "listRevisions" Viewer "List a job's revisions" =>
            async |desk: Desk, Named(job)| desk.revisions(&job).await.map(Json);
        post_with "/rollback" "rollback" Editor "Make an earlier revision the current one" =>
            async |desk: Desk, Named(job), Json(request): Json<RollbackRequest>| desk.rollback(&job, &request).await.map(Json);
        get_with "/status" "getStatus" Viewer "Get a job, and each shard of one of its runs" =>
            async |desk: Desk, Named(job), Query(query): Query<StatusQuery>| desk.status(&job, query.run).await.map(Json);
        get_with "/why" "why" Viewer "Explain why a job is not running, or did not run" =>
            async |desk: Desk, Named(job), Query(query): Query<WhyQuery>| desk.why(&job, query.at.as_deref()).await.map(Json);
        post_with "/trigger" "trigger" Operator "Run a job now" => trigger;
        post_with "/force-stop" "forceStop" Operator "End a job's runs" =>
            async |desk: Desk, Named(job), Optional(request): Optional<StopRequest>| desk.force_stop(&job, &request).await.map(Json);
        get_with "/stops/{id}" "getStop" Viewer "Get the progress of a force-stop" =>
            async |desk: Desk, Named(job), Id(stop): Id<u64>| desk.stop_progress(&job, stop).await.map(Json);
        post_with "/rerun" "rerun" Operator "Run again the shards of a run that did not succeed" =>
            async |desk: Desk, Named(job), Json(request): Json<RerunRequest>| desk.rerun(&job, &request).await.map(Json);
        post_with "/backfill" "backfill" Operator "Run the fires of a past range" =>
            async |desk: Desk, Named(job), Json(request): Json<BackfillRequest>| desk.backfill(&job, &request).await.map(Json);
    }
}

async fn apply(
    State(app): State<App>,
    principal: Principal,
    Named(namespace): Named,
    Json(request): Json<Apply>,
) -> Result<Json<Vec<Change>>> {
    app.apply(&principal, &namespace, &request).await.map(Json)
}

async fn trigger(
    desk: Desk,
    Named(job): Named,
    headers: HeaderMap,
    Optional(mut request): Optional<TriggerRequest>,
) -> Result<Json<Accepted>> {
    if let Some(header) = headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()))
        && *request.idempotency_key.get_or_insert_with(|| header.to_string()) != header
    {
        return Err(Error::invalid("the header and the body give different idempotency keys"));
    }
    desk.trigger(&job, &request).await.map(Json)
}
