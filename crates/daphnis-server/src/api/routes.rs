//! The routes below `/api/v1/namespaces/{namespace}`.

use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Path, Query, State},
    http::StatusCode,
    routing::{get, post},
};
use daphnis_model::{
    api::{
        Apply, AttemptQuery, BackfillRequest, Change, ChangeKind, LogPiece, LogQuery, RerunRequest, RollbackRequest,
        RunQuery, StatusQuery, StopRequest, TriggerRequest, WhyQuery,
    },
    limits::JOB_FILE_BYTES,
    logs::AttemptId,
    name::Name,
};

use super::{App, In};
use crate::error::{Error, Result};

/// The namespace, and the job or executor.
type Named = Path<(Name, Name)>;

pub fn of_namespace() -> Router<App> {
    Router::new()
        .route("/apply", post(apply).layer(DefaultBodyLimit::max(2 * JOB_FILE_BYTES)))
        .route("/export", get(async |In(space)| space.export().await.map(Json)))
        .route("/jobs", get(async |In(space)| space.jobs().await.map(Json)))
        .nest("/jobs/{job}", of_job())
        .route("/runs", get(async |In(space), Query(query): Query<RunQuery>| space.runs(&query).await.map(Json)))
        .route(
            "/attempts",
            get(async |In(space), Query(query): Query<AttemptQuery>| space.attempts(&query).await.map(Json)),
        )
        .route("/attempts/{attempt}/log", get(log))
        .route("/executors", get(async |In(space)| space.executors().await.map(Json)))
        .route(
            "/executors/{name}/drain",
            post(async |In(space), Path((_, name)): Named| space.drain(&name, true).await.map(Json)),
        )
        .route(
            "/executors/{name}/undrain",
            post(async |In(space), Path((_, name)): Named| space.drain(&name, false).await.map(Json)),
        )
        .route(
            "/executors/{name}/restart",
            post(async |In(space), Path((_, name)): Named| space.restart(&name).await.map(Json)),
        )
        .route("/rebalance", post(async |In(space)| space.rebalance().await.map(Json)))
}

fn of_job() -> Router<App> {
    let definition = async |In(space), Path((_, job)): Named| space.definition(&job).await.map(Json);
    let delete = async |In(space), Path((_, job)): Named| space.delete(&job).await.map(Json);
    let enable = async |In(space), Path((_, job)): Named| space.switch(&job, true).await.map(Json);
    let disable = async |In(space), Path((_, job)): Named| space.switch(&job, false).await.map(Json);
    let revisions = async |In(space), Path((_, job)): Named| space.revisions(&job).await.map(Json);
    let status = async |In(space), Path((_, job)): Named, Query(query): Query<StatusQuery>| {
        space.status(&job, query.run).await.map(Json)
    };
    let why = async |In(space), Path((_, job)): Named, Query(query): Query<WhyQuery>| {
        space.why(&job, query.at.as_deref()).await.map(Json)
    };
    let trigger = async |In(space), Path((_, job)): Named, body: Bytes| {
        space.trigger(&job, &optional::<TriggerRequest>(&body)?).await.map(Json)
    };
    let force_stop = async |In(space), Path((_, job)): Named, body: Bytes| {
        space.force_stop(&job, &optional::<StopRequest>(&body)?).await.map(Json)
    };
    let stop = async |In(space), Path((_, job, stop)): Path<(Name, Name, u64)>| {
        space.stop_progress(&job, stop).await.map(Json)
    };
    let rerun = async |In(space), Path((_, job)): Named, request: Json<RerunRequest>| {
        space.rerun(&job, &request).await.map(Json)
    };
    let backfill = async |In(space), Path((_, job)): Named, request: Json<BackfillRequest>| {
        space.backfill(&job, &request).await.map(Json)
    };
    let rollback = async |In(space), Path((_, job)): Named, request: Json<RollbackRequest>| {
        space.rollback(&job, request.revision).await.map(Json)
    };
    Router::new()
        .route("/", get(definition).delete(delete))
        .route("/enable", post(enable))
        .route("/disable", post(disable))
        .route("/revisions", get(revisions))
        .route("/rollback", post(rollback))
        .route("/status", get(status))
        .route("/why", get(why))
        .route("/trigger", post(trigger))
        .route("/force-stop", post(force_stop))
        .route("/stops/{stop}", get(stop))
        .route("/rerun", post(rerun))
        .route("/backfill", post(backfill))
}

async fn apply(
    State(app): State<App>,
    Path(namespace): Path<Name>,
    Json(request): Json<Apply>,
) -> Result<Json<Vec<Change>>> {
    let space = match app.cluster.space(&namespace, !request.dry_run).await {
        // A dry run creates nothing, not even the namespace.
        Err(error) if error.status == StatusCode::NOT_FOUND => {
            let created =
                |name| Change { name, change: ChangeKind::Created, revision: 1, fields: Vec::new(), channel: false };
            crate::space::check_alone(&request.jobs)?;
            return Ok(Json(request.jobs.into_keys().map(created).collect()));
        }
        space => space?,
    };
    space.apply(&request).await.map(Json)
}

async fn log(
    State(app): State<App>,
    Path((namespace, attempt)): Path<(Name, AttemptId)>,
    Query(query): Query<LogQuery>,
) -> Result<Json<LogPiece>> {
    Ok(Json(app.history.log(&namespace, attempt, query.offset).await?))
}

/// A body that may be left out. One that is there counts whatever its content type, as it narrows the order.
fn optional<T: serde::de::DeserializeOwned + Default>(body: &[u8]) -> Result<T> {
    if body.is_empty() {
        return Ok(T::default());
    }
    serde_json::from_slice(body).map_err(|error| Error::invalid(format!("the body is not valid: {error}")))
}
