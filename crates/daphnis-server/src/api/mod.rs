//! The HTTP API. Only `/healthz` and `/readyz` answer without a token.

mod extract;
mod openapi;
mod routes;

use std::{net::SocketAddr, time::Duration};

use axum::{
    Extension, Router,
    body::Bytes,
    extract::{ConnectInfo, DefaultBodyLimit, Request, State},
    http::{HeaderValue, Method, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use daphnis_model::access::Role;
use extract::{FromExecutor, NextPage};
pub use extract::{Named, bearer, parameter};

use crate::{
    error::{Error, Result},
    metrics,
    service::{App, Principal},
};

const NAMESPACE: &str = "/api/v1/namespaces/{namespace}";
const LOG_BODY_BYTES: usize = 8 << 20;
/// Requests wait for the store, which waits out a lost connection. The caller should not wait as long.
const PATIENCE: Duration = Duration::from_secs(20);
const APPLY_PATIENCE: Duration = Duration::from_secs(600);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn router(app: App, console: Router<App>) -> Router {
    let (api, document) = openapi::finish(routes::all());
    let protected = api
        .route("/api/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], document)))
        .route("/metrics", get(scrape))
        .fallback(async || Error::not_found("there is no such route"))
        .layer(middleware::from_fn(refuse_query_of_post))
        .layer(middleware::from_fn(link_next_page))
        .layer(middleware::from_fn(limit_wait))
        .layer(middleware::from_fn_with_state(app.clone(), admit));
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async |State(app): State<App>| app.cluster.check().await.map(|()| "ready\n")))
        .route(&format!("{NAMESPACE}/logs"), post(take_logs).layer(DefaultBodyLimit::max(LOG_BODY_BYTES)))
        .merge(protected)
        .layer(middleware::map_response(errors_as_json))
        .nest("/rest/v1", crate::saturn::router(&app))
        .merge(console)
        .layer(middleware::map_response_with_state(app.clone(), count))
        .with_state(app)
}

async fn admit(
    State(app): State<App>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let token = bearer(request.headers()).map(str::to_owned);
    let principal = app.authenticator.admit(token.as_deref(), peer.ip()).await.map_err(|mut error| {
        error.message += "; set DAPHNIS_TOKEN to one from `daphnis token create`, or to the server's admin.token";
        error
    })?;
    // A stop is never refused.
    if !(request.uri().path().ends_with("/force-stop") && principal.role >= Role::Operator) {
        app.authenticator.pace(&principal)?;
    }
    request.extensions_mut().insert(principal);
    Ok(next.run(request).await)
}

pub async fn limit_wait(request: Request, next: Next) -> Result<Response> {
    let is_bulk = ["/apply", "/restore"].iter().any(|end| request.uri().path().ends_with(end));
    let doubt = if request.method().is_safe() { "" } else { "; the change may or may not have been stored" };
    let answer = tokio::time::timeout(if is_bulk { APPLY_PATIENCE } else { PATIENCE }, next.run(request)).await;
    answer.map_err(|_| Error::unavailable(format!("the server gets no answer from ZooKeeper or its database{doubt}")))
}

/// A key such as `dry_run` that was put in the wrong place must not be ignored.
async fn refuse_query_of_post(request: Request, next: Next) -> Result<Response> {
    if request.method() == Method::POST && request.uri().query().is_some_and(|query| !query.is_empty()) {
        return Err(Error::invalid("a POST takes no query; put those keys in its JSON body"));
    }
    Ok(next.run(request).await)
}

async fn link_next_page(request: Request, next: Next) -> Response {
    let uri = request.uri().clone();
    let mut response = next.run(request).await;
    if let Some(NextPage(cursor)) = response.extensions_mut().remove() {
        let kept =
            url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).filter(|(key, _)| key != "cursor");
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(kept)
            .append_pair("cursor", &cursor)
            .finish();
        let link = HeaderValue::try_from(format!("<{}?{query}>; rel=\"next\"", uri.path()));
        response.headers_mut().extend(link.map(|link| (header::LINK, link)));
    }
    response
}

/// Gives the framework's own refusals the form of ours.
async fn errors_as_json(response: Response) -> Response {
    let status = response.status();
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    let mut response = if is_json || !status.is_client_error() {
        response
    } else if status == StatusCode::PAYLOAD_TOO_LARGE {
        Error::new(status, "the body is over the limit of 2 MiB, or of 64 MiB for an apply").into_response()
    } else {
        let text = axum::body::to_bytes(response.into_body(), 1 << 16).await.unwrap_or_default();
        let message = if text.is_empty() { status.to_string() } else { String::from_utf8_lossy(&text).into() };
        Error::new(status, message).into_response()
    };
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

async fn count(State(app): State<App>, response: Response) -> Response {
    app.common.metrics.count_request(response.status().as_u16());
    response
}

async fn scrape(State(app): State<App>, Extension(principal): Extension<Principal>) -> Result<impl IntoResponse> {
    principal.require(Role::Viewer, None)?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], metrics::scrape(&app).await?))
}

async fn take_logs(State(app): State<App>, FromExecutor(namespace): FromExecutor, body: Bytes) -> Result<()> {
    Ok(app.common.history.store_logs(&namespace, &body).await?)
}
