//! The HTTP API. Only `/healthz` and `/readyz` answer without a token.

mod routes;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, FromRequestParts, Path, Request, State},
    http::{HeaderMap, StatusCode, header, request::Parts},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use daphnis_model::name::Name;
use daphnis_store::Secret;
use serde::Deserialize;

use crate::{
    cluster::Cluster,
    error::{Error, Result},
    history::History,
    space::Space,
    token::Token,
};

const NAMESPACE: &str = "/api/v1/namespaces/{namespace}";
const LOG_BODY_BYTES: usize = 8 << 20;
/// Requests wait for the store, which waits out a lost connection. The caller should not wait as long.
const PATIENCE: Duration = Duration::from_secs(20);
const APPLY_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct App {
    pub cluster: Arc<Cluster>,
    pub history: History,
    pub admin: Token,
    pub secret: Secret,
}

pub fn router(app: App) -> Router {
    let protected = Router::new()
        .nest(NAMESPACE, routes::of_namespace())
        .fallback(async || Error::not_found("there is no such route"))
        .layer(middleware::from_fn(limit_wait))
        .layer(middleware::from_fn_with_state(app.clone(), admit));
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async |State(app): State<App>| app.cluster.check().await.map(|()| "ready\n")))
        .route(&format!("{NAMESPACE}/logs"), post(take_logs).layer(DefaultBodyLimit::max(LOG_BODY_BYTES)))
        .merge(protected)
        .layer(middleware::map_response(errors_as_json))
        .with_state(app)
}

fn check_token(headers: &HeaderMap, expected: &Token) -> Result<()> {
    let offered = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let problem = match offered.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        Some((_, token)) if expected.matches(token.trim()) => return Ok(()),
        Some(_) => "the server does not accept this token",
        None => "a token is needed",
    };
    Err(Error::new(
        StatusCode::UNAUTHORIZED,
        format!("{problem}; set DAPHNIS_TOKEN to the contents of admin.token in the server's data folder"),
    ))
}

async fn admit(State(app): State<App>, request: Request, next: Next) -> Result<Response> {
    check_token(request.headers(), &app.admin)?;
    Ok(next.run(request).await)
}

async fn limit_wait(request: Request, next: Next) -> Result<Response> {
    let patience = if request.uri().path().ends_with("/apply") { APPLY_PATIENCE } else { PATIENCE };
    let doubt = if request.method().is_safe() { "" } else { "; the change may or may not have been stored" };
    let answer = tokio::time::timeout(patience, next.run(request)).await;
    answer.map_err(|_| Error::unavailable(format!("the server gets no answer from ZooKeeper{doubt}")))
}

/// Gives the framework's own refusals the form of ours.
async fn errors_as_json(response: Response) -> Response {
    let status = response.status();
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    let mut response = if is_json || !status.is_client_error() {
        response
    } else {
        let text = axum::body::to_bytes(response.into_body(), 1 << 16).await.unwrap_or_default();
        let message = if text.is_empty() { status.to_string() } else { String::from_utf8_lossy(&text).into() };
        Error::new(status, message).into_response()
    };
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, header::HeaderValue::from_static("Bearer"));
    }
    response
}

#[derive(Deserialize)]
struct NamespacePath {
    namespace: Name,
}

async fn namespace_of(parts: &mut Parts) -> Result<Name> {
    let path = Path::<NamespacePath>::from_request_parts(parts, &()).await;
    path.map(|path| path.0.namespace).map_err(|rejection| Error::invalid(rejection.body_text()))
}

/// The namespace in the request's path.
struct In(Arc<Space>);

impl FromRequestParts<App> for In {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        app.cluster.space(&namespace_of(parts).await?, false).await.map(Self)
    }
}

/// The namespace of an executor that has shown its token. It is checked before the body is read.
struct FromExecutor(Name);

impl FromRequestParts<App> for FromExecutor {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let namespace = namespace_of(parts).await?;
        let secret =
            app.secret.for_namespace(&namespace).ok_or_else(|| Error::not_found("there is no such namespace"))?;
        check_token(&parts.headers, &Token::new(&secret.log_token())).map(|()| Self(namespace))
    }
}

async fn take_logs(State(app): State<App>, FromExecutor(namespace): FromExecutor, body: Bytes) -> Result<()> {
    Ok(app.history.store_logs(&namespace, &body).await?)
}
