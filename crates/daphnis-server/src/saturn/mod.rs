//! Saturn's `/rest/v1`, with its bodies and status codes, over the same service and tokens as the API.

mod actions;
mod jobs;
mod namespaces;

use std::net::SocketAddr;

use axum::{
    Json, Router,
    extract::{ConnectInfo, FromRequest, FromRequestParts, Request, State, rejection::JsonRejection},
    http::{HeaderMap, HeaderValue, StatusCode, header, request::Parts},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post, put},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use daphnis_model::{access::Role, name::Name};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    api::{bearer, limit_wait},
    error::{Error, Result},
    service::{App, Desk, Principal},
};

pub fn router(app: &App) -> Router<App> {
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
        .layer(middleware::from_fn(limit_wait))
        .layer(middleware::from_fn_with_state(app.clone(), admit))
        .layer(middleware::map_response(errors_as_saturn))
}

/// The user's name means nothing.
fn basic_password(headers: &HeaderMap) -> Option<String> {
    let (scheme, pair) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(pair.trim()).ok()?).ok()?;
    pair.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic")).map(|(_, password)| password.into())
}

async fn admit(
    State(app): State<App>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    // A browser remembers a password, and would send it with another site's form too.
    if request.headers().contains_key(header::ORIGIN) && bearer(request.headers()).is_none() {
        return Err(Error::forbidden("a request from a browser needs a bearer token"));
    }
    let token = bearer(request.headers()).map(str::to_owned).or_else(|| basic_password(request.headers()));
    let principal = app.authenticator.admit(token.as_deref(), peer.ip()).await?;
    if !(request.uri().path().ends_with("/stop") && principal.role >= Role::Operator) {
        app.authenticator.pace(&principal)?;
    }
    request.extensions_mut().insert(principal);
    Ok(next.run(request).await)
}

/// Saturn has one status for all that is refused in the present state.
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

/// The namespace in the request's path.
struct In(Desk);

impl FromRequestParts<App> for In {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let (principal, name) =
            (Principal::from_request_parts(parts, app).await?, crate::api::parameter(parts, &["namespace"]).await?);
        desk(app, &principal, &name).await.map(Self)
    }
}

async fn desk(app: &App, principal: &Principal, name: &Name) -> Result<Desk> {
    app.desk(principal, name).await.map_err(|error| match error.status {
        StatusCode::NOT_FOUND => Error::not_found(format!("The namespace {{{name}}} does not exists.")),
        _ => error,
    })
}

struct Body<T>(T);

impl<T: DeserializeOwned> FromRequest<App> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        Json::from_request(request, app).await.map(|Json(body)| Self(body)).map_err(|rejection| match rejection {
            // That is Saturn's answer to a field of the wrong type.
            JsonRejection::JsonDataError(_) => Error::new(StatusCode::INTERNAL_SERVER_ERROR, rejection.body_text()),
            _ => Error::new(rejection.status(), rejection.body_text()),
        })
    }
}

fn missing(key: &str) -> Error {
    Error::invalid(format!("Invalid request. Missing parameter: {{{key}}}"))
}

fn required<'a>(key: &str, value: &'a Option<String>) -> Result<&'a str> {
    value.as_deref().map(str::trim).filter(|text| !text.is_empty()).ok_or_else(|| missing(key))
}

fn required_name(key: &str, value: &Option<String>) -> Result<Name> {
    required(key, value)?.parse().map_err(Error::invalid)
}
