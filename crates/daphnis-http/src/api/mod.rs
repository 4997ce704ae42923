//! The HTTP API. Only `/healthz` and `/readyz` answer without a token.

mod extract;
mod openapi;
mod routes;

use std::net::SocketAddr;

use axum::{
    Extension, Router,
    body::Bytes,
    extract::{ConnectInfo, DefaultBodyLimit, Request, State},
    http::{HeaderValue, Method, StatusCode, header},
    middleware,
    middleware::Next,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use daphnis_service::{Credential, Principal, Service};
use extract::{FromExecutor, NextPage};
use routes::NAMESPACE;

use crate::{
    admission,
    admission::{BULK_TIME_LIMIT, TIME_LIMIT},
    error::{Error, Result},
    extract::bearer,
};

const LOG_BODY_BYTES: usize = 8 << 20;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn router(service: &Service) -> Router<Service> {
    let (api, document) = openapi::finish(routes::all());
    let protected = api
        .route("/api/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], document)))
        .route("/metrics", get(scrape))
        .fallback(async || Error::not_found("there is no such route"))
        .layer(middleware::from_fn(refuse_query_of_post))
        .layer(middleware::from_fn(link_next_page))
        .layer(middleware::from_fn_with_state(service.clone(), admit));
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route(
            "/readyz",
            get(async |State(service): State<Service>| {
                service.check_ready().await.map(|()| "ready\n").map_err(Error::from)
            }),
        )
        .route(&format!("{NAMESPACE}/logs"), post(take_logs).layer(DefaultBodyLimit::max(LOG_BODY_BYTES)))
        .merge(protected)
        .layer(middleware::map_response(errors_as_json))
}

async fn admit(
    State(service): State<Service>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let credential = bearer(request.headers()).map_or(Credential::Missing, |token| Credential::Token(token.into()));
    let principal = admission::admit(&service, credential, peer.ip(), request.uri()).await.map_err(|mut error| {
        if error.status == StatusCode::UNAUTHORIZED && !error.message.contains("`daphnis login`") {
            error.message += "; set DAPHNIS_TOKEN to one from `daphnis token create`, or to the server's admin.token";
        }
        error
    })?;
    let is_bulk = ["/apply", "/restore", "/enable", "/disable", "/report", "/advance", "/end"]
        .iter()
        .any(|end| request.uri().path().ends_with(end))
        || request.uri().path().split('/').skip(5).eq(["force-stop"]);
    admission::run(principal, request, next, if is_bulk { BULK_TIME_LIMIT } else { TIME_LIMIT }).await
}

/// Refuses a POST that has a query. A key such as `dry_run` belongs in the body, and must not be silently ignored.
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

/// Converts the framework's own error responses to the JSON form that our errors have.
async fn errors_as_json(response: Response) -> Response {
    let status = response.status();
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    let mut response = if is_json || !status.is_client_error() {
        response
    } else if status == StatusCode::PAYLOAD_TOO_LARGE {
        Error::new(status, "the body is over the limit of 2 MiB; a trigger may have 16 MiB, and an apply 64 MiB")
            .into_response()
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

async fn scrape(
    State(service): State<Service>,
    Extension(principal): Extension<Principal>,
) -> Result<impl IntoResponse> {
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], service.scrape(&principal).await?))
}

async fn take_logs(FromExecutor(sink): FromExecutor, body: Bytes) -> Result<()> {
    Ok(sink.store(&body).await?)
}
