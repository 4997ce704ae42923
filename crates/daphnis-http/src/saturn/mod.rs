//! Serves Saturn's `/rest/v1` with Saturn's bodies and status codes. It uses the same service and tokens as the API.

mod actions;
mod jobs;
mod namespaces;
mod request;

use std::net::SocketAddr;

use axum::{
    Extension, Json, Router,
    extract::{ConnectInfo, Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware,
    middleware::Next,
    response::{IntoResponse, Response},
    routing::{get, post, put},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use daphnis_import::Options;
use daphnis_service::{Credential, Service};
use serde_json::{Value, json};

use crate::{
    admission,
    error::{Error, Result},
    extract::bearer,
};

pub fn router(service: &Service, worker: Option<String>) -> Router<Service> {
    let mut routes = Router::new()
        .route("/all/jobs", get(jobs::on_queue))
        .route("/{namespace}/jobs", get(jobs::list).post(jobs::create))
        .route("/{namespace}/allJobs", get(jobs::configs))
        .route("/{namespace}/jobs/{job}", get(jobs::show).post(jobs::update).delete(jobs::delete))
        .route("/{namespace}/jobs/{job}/run", post(actions::run))
        .route("/{namespace}/jobs/{job}/stop", post(actions::stop))
        .route("/{namespace}/jobs/{job}/runDownStream", post(actions::run_downstream))
        .route("/{namespace}/alarms/raise", post(actions::raise_alarm))
        .route("/namespaces", post(namespaces::create))
        .route("/namespaces/{namespace}", get(namespaces::show).delete(namespaces::delete))
        .route("/namespaces/createNamespaceAndImportJobs", post(namespaces::create_as_copy))
        .route("/namespaces/asyncCreateNamespaceAndImportJobs", post(namespaces::create_as_copy))
        .route("/namespaces/importJobFromNamespaceToNamespace", post(namespaces::copy_jobs));
    for job in ["/{namespace}/jobs/{job}", "/{namespace}/{job}"] {
        routes = routes
            .route(&format!("{job}/enable"), post(actions::enable))
            .route(&format!("{job}/disable"), post(actions::disable))
            .route(&format!("{job}/cron"), put(jobs::set_cron));
    }
    routes
        .fallback(async || {
            Error::not_found("Daphnis serves Saturn's routes for jobs, namespaces and alarms, and no others")
        })
        .layer(Extension(Options { worker, ..Options::default() }))
        .layer(middleware::from_fn_with_state(service.clone(), admit))
        .layer(middleware::map_response(errors_as_saturn))
}

/// Returns the password of HTTP Basic authentication. The user name is ignored.
fn basic_password(headers: &HeaderMap) -> Option<String> {
    let (scheme, pair) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(pair.trim()).ok()?).ok()?;
    pair.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic")).map(|(_, password)| password.into())
}

async fn admit(
    State(service): State<Service>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response> {
    // A browser remembers a Basic password, and would also send it with a form that another site posts.
    if request.headers().contains_key(header::ORIGIN) && bearer(request.headers()).is_none() {
        return Err(Error::forbidden("a request from a browser needs a bearer token"));
    }
    let token = bearer(request.headers()).map(str::to_owned).or_else(|| basic_password(request.headers()));
    let principal =
        admission::admit(&service, token.map_or(Credential::Missing, Credential::Token), peer.ip(), request.uri())
            .await?;
    admission::run(principal, request, next, admission::TIME_LIMIT).await
}

/// Converts errors to Saturn's form. Saturn uses one status for every request that the present state does not allow.
async fn errors_as_saturn(response: Response) -> Response {
    if response.status().is_success() {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let body = axum::body::to_bytes(body, 1 << 20).await.unwrap_or_default();
    let ours = serde_json::from_slice::<Value>(&body).ok().map(|mut failure| failure["error"].take());
    let message = ours.unwrap_or_else(|| String::from_utf8_lossy(&body).into());
    match parts.status {
        StatusCode::CONFLICT | StatusCode::PRECONDITION_FAILED => parts.status = StatusCode::BAD_REQUEST,
        StatusCode::UNAUTHORIZED => {
            parts.headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Daphnis\""));
        }
        _ => {}
    }
    parts.headers.remove(header::CONTENT_LENGTH);
    parts.headers.remove(header::CONTENT_TYPE);
    (parts, Json(json!({"message": message}))).into_response()
}
