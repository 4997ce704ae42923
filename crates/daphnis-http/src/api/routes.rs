//! This module defines the routes below `/api/v1`.

use aide::axum::{
    ApiRouter,
    routing::{delete_with, get_with, post_with, put_with},
};
use axum::{
    Extension, Json,
    extract::{DefaultBodyLimit, Query, State},
    http::HeaderMap,
};
use daphnis_model::{
    access::{AuditQuery, Caller, NamespaceRow, NewToken, Role::*, TokenQuery, TokenRequest, TokenRow},
    api::{
        Accepted, AcknowledgeRequest, Acknowledged, AlertQuery, Apply, AttemptQuery, Backfill, BackfillId,
        BackfillRequest, Change, DeclareDeadRequest, DeclaredDead, DeleteQuery, Drill, DrillRequest, JobChoice,
        JobQuery, LogMatches, LogQuery, LogSearch, PauseRequest, PauseRow, ReportQuery, RerunRequest, RestoreRequest,
        ResumeRequest, RollbackRequest, RunQuery, SilenceRequest, SilenceRow, StatusQuery, StopProgress, StopRequest,
        Stopped, Switched, TriggerRequest, WhyQuery,
    },
    limits::{JOB_FILE_BYTES, LIST_BYTES},
    logs::AttemptId,
    name::Uid,
};
use daphnis_service::{Command, Grant, Operation, Page, Principal, Service};

use crate::{
    api::{
        extract::{Id, In, List, Optional},
        openapi::about,
    },
    error::{Error, Result},
    extract::{Named, bearer},
};

pub const NAMESPACE: &str = "/api/v1/namespaces/{namespace}";

fn json<T>(answer: daphnis_service::Result<T>) -> Result<Json<T>> {
    Ok(Json(answer?))
}

fn list<T>(page: daphnis_service::Result<Page<T>>) -> Result<List<T>> {
    Ok(List(page?))
}

/// Builds a router from a table. Each line has the method, path, id, lowest role and summary, and then the handler.
macro_rules! routes {
    ($prefix:expr; $($method:ident $path:literal $id:literal $role:ident $summary:literal => $handler:expr;)+) => {
        ApiRouter::new()$(.api_route(&format!("{}{}", $prefix, $path), $method($handler, about($id, $role, $summary))))+
    };
}

pub fn all() -> ApiRouter<Service> {
    let apply = post_with(apply, about("apply", Editor, "Create and change jobs, channels, calendars and pools"));
    let apply = apply.layer(DefaultBodyLimit::max(2 * JOB_FILE_BYTES));
    let trigger =
        post_with(trigger, about("trigger", Operator, "Run a job now")).layer(DefaultBodyLimit::max(2 * LIST_BYTES));
    let large = ApiRouter::new().api_route(&format!("{NAMESPACE}/apply"), apply);
    of_cluster()
        .merge(of_namespace())
        .merge(of_incidents())
        .merge(of_drills())
        .merge(of_job())
        .merge(large.api_route(&format!("{NAMESPACE}/jobs/{{job}}/trigger"), trigger))
}

fn of_cluster() -> ApiRouter<Service> {
    routes! {
        "/api/v1";
        get_with "/namespaces" "listNamespaces" Viewer "List the namespaces that the token reaches" =>
            async |State(service): State<Service>, Extension(principal): Extension<Principal>| {
                json(service.namespaces(&principal).await)
            };
        put_with "/namespaces/{namespace}" "createNamespace" Admin "Create a namespace" =>
            async |State(service): State<Service>, Extension(principal): Extension<Principal>, Named(name)| {
                json::<NamespaceRow>(service.execute(&principal, Command::CreateNamespace(name)).await)
            };
        delete_with "/namespaces/{namespace}" "deleteNamespace" Admin "Delete an empty namespace" =>
            async |State(service): State<Service>, Extension(principal): Extension<Principal>, Named(name)| {
                json::<NamespaceRow>(service.execute(&principal, Command::DeleteNamespace(name)).await)
            };
        get_with "/tokens" "listTokens" Admin "List tokens" =>
            async |State(service): State<Service>, Extension(principal): Extension<Principal>| {
                json(service.tokens(&principal).await)
            };
        post_with "/tokens" "createToken" Admin "Create a token" =>
            async |State(service): State<Service>, Extension(principal): Extension<Principal>, Json(request): Json<TokenRequest>| {
                json::<NewToken>(service.execute(&principal, Command::CreateToken(request)).await)
            };
        delete_with "/tokens/{name}" "revokeToken" Admin "Revoke a token" =>
            async |State(service): State<Service>, Extension(principal): Extension<Principal>, Named(name), Query(query): Query<TokenQuery>| {
                json::<TokenRow>(service.execute(&principal, Command::RevokeToken { name, namespace: query.namespace }).await)
            };
        get_with "/login" "whoAmI" Viewer "Say who the caller is" =>
            async |Extension(principal): Extension<Principal>| {
                let role = |grant: &Grant| grant.namespace.as_ref().map_or(grant.role.to_string(), |name| format!("{}@{name}", grant.role));
                Json(Caller { roles: principal.grants.iter().map(role).collect(), name: principal.name })
            };
        delete_with "/login" "logOut" Viewer "End the caller's own login" =>
            async |State(service): State<Service>, headers: HeaderMap| json(service.log_out(bearer(&headers).unwrap_or_default()).await);
        delete_with "/logins/{name}" "signOutPerson" Admin "End every sign-in of a person" =>
            async |State(service): State<Service>, Extension(principal): Extension<Principal>, Named(name)| {
                json::<()>(service.execute(&principal, Command::SignOutPerson(name)).await)
            };
        get_with "/audit" "listAudit" Admin "List changes and orders" =>
            async |State(service): State<Service>, Extension(principal): Extension<Principal>, Query(query): Query<AuditQuery>| {
                list(service.audit(&principal, query).await)
            };
    }
}

fn of_namespace() -> ApiRouter<Service> {
    routes! {
        NAMESPACE;
        get_with "/export" "export" Viewer "Get all jobs, channels, calendars and pools as a job file" =>
            async |In(ns): In| json(ns.export().await);
        post_with "/restore" "restore" Admin "Put back the jobs that ZooKeeper has lost" =>
            async |In(ns): In, Optional(request): Optional<RestoreRequest>| {
                json::<Vec<Change>>(ns.execute(Operation::Restore { dry_run: request.dry_run }).await)
            };
        post_with "/enable" "enableJobs" Operator "Let several jobs fire" =>
            async |In(ns): In, Json(jobs): Json<JobChoice>| {
                json::<Switched>(ns.execute(Operation::SetAllEnabled { jobs, enabled: true }).await)
            };
        post_with "/disable" "disableJobs" Operator "Keep several jobs from firing" =>
            async |In(ns): In, Json(jobs): Json<JobChoice>| {
                json::<Switched>(ns.execute(Operation::SetAllEnabled { jobs, enabled: false }).await)
            };
        get_with "/jobs" "listJobs" Viewer "List jobs" =>
            async |In(ns): In, Query(query): Query<JobQuery>| list(ns.jobs(&query).await);
        get_with "/runs" "listRuns" Viewer "List runs" =>
            async |In(ns): In, Query(query): Query<RunQuery>| list(ns.runs(&query).await);
        get_with "/attempts" "listAttempts" Viewer "List attempts" =>
            async |In(ns): In, Query(query): Query<AttemptQuery>| list(ns.attempts(&query).await);
        get_with "/attempts/{id}/log" "readLog" Viewer "Read a piece of an attempt's log" =>
            async |In(ns): In, Id(id): Id<AttemptId>, Query(query): Query<LogQuery>| {
                json(ns.log(id, query.offset).await)
            };
        get_with "/alerts" "listAlerts" Viewer "List alerts" =>
            async |In(ns): In, Query(query): Query<AlertQuery>| list(ns.alerts(&query).await);
        get_with "/channels" "listChannels" Viewer "List channels" =>
            async |In(ns): In| json(ns.channels().await);
        post_with "/channels/{name}/test" "testChannel" Operator "Send a test message" =>
            async |In(ns): In, Named(name)| json::<()>(ns.execute(Operation::TestChannel(name)).await);
        delete_with "/channels/{name}" "deleteChannel" Editor "Delete a channel that no job uses" =>
            async |In(ns): In, Named(name)| json::<Change>(ns.execute(Operation::DeleteChannel(name)).await);
        get_with "/calendars" "listCalendars" Viewer "List calendars" =>
            async |In(ns): In| json(ns.calendars().await);
        delete_with "/calendars/{name}" "deleteCalendar" Editor "Delete a calendar that no job uses" =>
            async |In(ns): In, Named(name)| json::<Change>(ns.execute(Operation::DeleteCalendar(name)).await);
        get_with "/pools" "listPools" Viewer "List pools, and who holds their seats" =>
            async |In(ns): In| json(ns.pools().await);
        delete_with "/pools/{name}" "deletePool" Editor "Delete a pool that no job uses" =>
            async |In(ns): In, Named(name)| json::<Change>(ns.execute(Operation::DeletePool(name)).await);
        get_with "/executors" "listExecutors" Viewer "List executors" =>
            async |In(ns): In| json(ns.executors().await);
        post_with "/executors/{name}/drain" "drain" Operator "Take an executor out of service" =>
            async |In(ns): In, Named(name)| {
                json::<()>(ns.execute(Operation::SetDrained { executor: name, drained: true }).await)
            };
        post_with "/executors/{name}/undrain" "undrain" Operator "Put an executor back in service" =>
            async |In(ns): In, Named(name)| {
                json::<()>(ns.execute(Operation::SetDrained { executor: name, drained: false }).await)
            };
        post_with "/executors/{name}/restart" "restart" Operator "Restart an executor once its attempts have ended" =>
            async |In(ns): In, Named(name)| json::<()>(ns.execute(Operation::Restart { executor: name }).await);
        post_with "/executors/{name}/declare-dead" "declareDead" Admin "Confirm that an executor is dead, and release its shards" =>
            async |In(ns): In, Named(name), Optional(request): Optional<DeclareDeadRequest>| {
                json::<DeclaredDead>(ns.execute(Operation::DeclareDead { executor: name, dry_run: request.dry_run }).await)
            };
        post_with "/rebalance" "rebalance" Operator "Even the load across executors" =>
            async |In(ns): In| json::<()>(ns.execute(Operation::Rebalance).await);
    }
}

fn of_drills() -> ApiRouter<Service> {
    routes! {
        NAMESPACE;
        get_with "/report" "getReport" Viewer "Report on lost executors, failovers, fires and overlaps" =>
            async |In(ns): In, Query(query): Query<ReportQuery>| json(ns.report(&query).await);
        get_with "/drills" "listDrills" Viewer "List live drills" =>
            async |In(ns): In| json(ns.drills().await);
        post_with "/drills" "startDrill" Admin "Plan or start a live drill" =>
            async |In(ns): In, Optional(request): Optional<DrillRequest>| json::<Drill>(ns.execute(Operation::StartDrill(request)).await);
        get_with "/drills/{id}" "getDrill" Viewer "Get a drill, and what its present step waits for" =>
            async |In(ns): In, Id(id): Id<Uid>| json(ns.drill(id).await);
        get_with "/drills/{id}/report" "getDrillReport" Viewer "Get the report of a drill" =>
            async |In(ns): In, Id(id): Id<Uid>| json(ns.drill_report(id).await);
        post_with "/drills/{id}/advance" "advanceDrill" Admin "Judge the last fault, and begin the next" =>
            async |In(ns): In, Id(id): Id<Uid>| json::<Drill>(ns.execute(Operation::AdvanceDrill(id)).await);
        post_with "/drills/{id}/end" "endDrill" Admin "End a drill early" =>
            async |In(ns): In, Id(id): Id<Uid>| json::<Drill>(ns.execute(Operation::EndDrill(id)).await);
    }
}

fn of_incidents() -> ApiRouter<Service> {
    routes! {
        NAMESPACE;
        get_with "/pauses" "listPauses" Viewer "List pauses" =>
            async |In(ns): In| json(ns.pauses().await);
        post_with "/pause" "pause" Operator "Hold every new start" =>
            async |In(ns): In, Json(request): Json<PauseRequest>| json::<Vec<PauseRow>>(ns.execute(Operation::Pause(request)).await);
        post_with "/resume" "resume" Operator "End a pause" =>
            async |In(ns): In, Optional(request): Optional<ResumeRequest>| {
                json::<Vec<PauseRow>>(ns.execute(Operation::Resume(request)).await)
            };
        post_with "/force-stop" "forceStopJobs" Operator "End the runs of several jobs" =>
            async |In(ns): In, Json(jobs): Json<JobChoice>| json::<Stopped>(ns.execute(Operation::ForceStopAll(jobs)).await);
        get_with "/silences" "listSilences" Viewer "List silences" =>
            async |In(ns): In| json(ns.silences().await);
        post_with "/silences" "silence" Operator "Keep alerts from being sent for a while" =>
            async |In(ns): In, Json(request): Json<SilenceRequest>| json::<SilenceRow>(ns.execute(Operation::Silence(request)).await);
        delete_with "/silences/{id}" "endSilence" Operator "End a silence early" =>
            async |In(ns): In, Id(id): Id<Uid>| json::<SilenceRow>(ns.execute(Operation::EndSilence(id)).await);
        post_with "/jobs/{job}/acknowledge" "acknowledge" Operator "Take failed runs off the list of unrepaired runs" =>
            async |In(ns): In, Named(job), Json(request): Json<AcknowledgeRequest>| {
                json::<Acknowledged>(ns.execute(Operation::Acknowledge { job, request }).await)
            };
        post_with "/search-logs" "searchLogs" Viewer "Take one step of a search of logs" =>
            async |In(ns): In, Json(search): Json<LogSearch>| json::<LogMatches>(ns.execute(Operation::SearchLogs(search)).await);
    }
}

fn of_job() -> ApiRouter<Service> {
    routes! {
        format!("{NAMESPACE}/jobs/{{job}}");
        get_with "" "getJob" Viewer "Get a job's definition" =>
            async |In(ns): In, Named(job)| json(ns.definition(&job).await);
        delete_with "" "deleteJob" Editor "Force-stop a job and remove it" =>
            async |In(ns): In, Named(job), Query(query): Query<DeleteQuery>| {
                json::<Change>(ns.execute(Operation::DeleteJob { job, if_revision: query.if_revision }).await)
            };
        post_with "/enable" "enable" Operator "Let a job fire" =>
            async |In(ns): In, Named(job)| {
                json::<Change>(ns.execute(Operation::SetEnabled { job, enabled: true }).await)
            };
        post_with "/disable" "disable" Operator "Keep a job from firing" =>
            async |In(ns): In, Named(job)| {
                json::<Change>(ns.execute(Operation::SetEnabled { job, enabled: false }).await)
            };
        post_with "/reload" "reload" Operator "Move a job to fresh workers" =>
            async |In(ns): In, Named(job)| json::<()>(ns.execute(Operation::Reload { job }).await);
        get_with "/revisions" "listRevisions" Viewer "List a job's revisions" =>
            async |In(ns): In, Named(job)| json(ns.revisions(&job).await);
        post_with "/rollback" "rollback" Editor "Make an earlier revision the current one" =>
            async |In(ns): In, Named(job), Json(request): Json<RollbackRequest>| {
                json::<Vec<Change>>(ns.execute(Operation::Rollback { job, request }).await)
            };
        get_with "/status" "getStatus" Viewer "Get a job, and each shard of one of its runs" =>
            async |In(ns): In, Named(job), Query(query): Query<StatusQuery>| json(ns.status(&job, &query).await);
        get_with "/why" "why" Viewer "Explain why a job is not running, or did not run" =>
            async |In(ns): In, Named(job), Query(query): Query<WhyQuery>| json(ns.why(&job, &query).await);
        post_with "/force-stop" "forceStop" Operator "End a job's runs" =>
            async |In(ns): In, Named(job), Optional(request): Optional<StopRequest>| {
                json::<StopProgress>(ns.execute(Operation::ForceStop { job, request }).await)
            };
        get_with "/stops/{id}" "getStop" Viewer "Get the progress of a force-stop" =>
            async |In(ns): In, Named(job), Id(stop): Id<u64>| json(ns.stop_progress(&job, stop).await);
        post_with "/rerun" "rerun" Operator "Run again the shards of a run that did not succeed" =>
            async |In(ns): In, Named(job), Json(request): Json<RerunRequest>| {
                json::<Accepted>(ns.execute(Operation::Rerun { job, request }).await)
            };
        post_with "/backfill" "backfill" Operator "Run the fires of a past range" =>
            async |In(ns): In, Named(job), Json(request): Json<BackfillRequest>| {
                json::<Backfill>(ns.execute(Operation::Backfill { job, request }).await)
            };
        get_with "/backfills/{id}" "getBackfill" Viewer "Get the progress of a backfill" =>
            async |In(ns): In, Named(job), Id(id): Id<BackfillId>| json(ns.backfill_progress(&job, &id).await);
    }
}

async fn apply(
    State(service): State<Service>,
    Extension(principal): Extension<Principal>,
    Named(namespace): Named,
    Json(request): Json<Apply>,
) -> Result<Json<Vec<Change>>> {
    json::<Vec<Change>>(service.execute(&principal, Command::InNamespace(namespace, Operation::Apply(request))).await)
}

async fn trigger(
    In(ns): In,
    Named(job): Named,
    headers: HeaderMap,
    Optional(mut request): Optional<TriggerRequest>,
) -> Result<Json<Accepted>> {
    if let Some(header) = headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()))
        && *request.idempotency_key.get_or_insert_with(|| header.to_string()) != header
    {
        return Err(Error::invalid("the header and the body give different idempotency keys"));
    }
    json::<Accepted>(ns.execute(Operation::Trigger { job, request }).await)
}
