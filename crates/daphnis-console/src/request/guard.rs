//! Every request to the console passes through the checks in this module.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use axum::{
    extract::{ConnectInfo, Path, Request, State, rejection::PathRejection},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use axum_extra::extract::CookieJar;
use daphnis_http::{
    Error, admission,
    admission::{BULK_TIME_LIMIT, TIME_LIMIT},
};
use daphnis_model::{api::Failure, time::MINUTE};
use daphnis_service::Credential;

use crate::{
    components::layout,
    console::Console,
    pages::deleted,
    request::{
        fields::Fields,
        view::{Notice, View, way_back, with_query},
    },
    translations::preferences::Preferences,
};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub async fn harden(mut response: Response) -> Response {
    let headers = response.headers_mut();
    let is_asset = headers.get(header::CONTENT_TYPE).is_some_and(|kind| {
        ["text/css", "text/javascript", "image/"].iter().any(|asset| kind.as_bytes().starts_with(asset.as_bytes()))
    });
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, if is_asset { "max-age=86400" } else { "no-store" }),
    ] {
        headers.entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Refuses a change that another site has sent. `SameSite` cookies are not enough, because `SameSite` trusts other
/// ports and sibling hosts.
pub async fn refuse_other_sites(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    if request.method().is_safe() || is_from_own_page(&request, console.public_origin.as_deref()) {
        return next.run(request).await;
    }
    let prefs = Preferences::of(request.headers());
    let problem = prefs.t(
        "This request did not come from a page of the console, so nothing was changed.",
        "该请求并非来自控制台页面，未做任何更改。",
    );
    layout::refusal(&prefs, Error::forbidden(problem))
}

fn is_from_own_page(request: &Request, public_origin: Option<&str>) -> bool {
    let text = |name: &str| request.headers().get(name).and_then(|value| value.to_str().ok());
    let host = text("host").or(request.uri().authority().map(|authority| authority.as_str()));
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => site == "same-origin",
        // Over plain HTTP, browsers send `Origin` but not `Sec-Fetch-Site`.
        (None, Some(origin)) => {
            Some(origin) == public_origin || origin.split_once("://").is_some_and(|(_, from)| Some(from) == host)
        }
        (None, None) => false,
    }
}

/// Turns the session into a [`View`] for the handler, and whatever goes wrong into a page.
pub async fn admit(
    State(console): State<Arc<Console>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    path: Result<Path<HashMap<String, String>>, PathRejection>,
    mut request: Request,
    next: Next,
) -> Response {
    let (prefs, uri, is_post) =
        (Preferences::of(request.headers()), request.uri().clone(), !request.method().is_safe());
    let sign_in = Redirect::to(&with_query("/sign-in", &[("next", way_back(&uri, is_post))]));
    let Some(secret) = console.session(request.headers()) else { return sign_in.into_response() };
    let principal = match admission::admit(&console.service, Credential::Session(secret), peer.ip(), &uri).await {
        Ok(principal) => principal,
        Err(error) if error.status == StatusCode::UNAUTHORIZED => return sign_in.into_response(),
        Err(error) => return layout::refusal(&prefs, error),
    };
    let path = path.map(|Path(path)| path).unwrap_or_default();
    let notice = Notice::of(request.headers());
    let (has_notice, query) = (notice.is_some(), Fields::parse(uri.query().unwrap_or_default()));
    let view = match View::new(console.service.clone(), principal, prefs.clone(), uri, path, query).await {
        Ok(view) => View { is_post, notice, ..view },
        Err(error) => return layout::refusal(&prefs, error),
    };
    request.extensions_mut().insert(view.clone());
    let limit = match is_post {
        // One post can stop a thousand jobs, but a user who waits for a stop must learn soon if the stop is stuck.
        true if admission::is_stop(&view.uri) => 3 * TIME_LIMIT,
        true => BULK_TIME_LIMIT,
        false if view.uri.path().ends_with("/report") => BULK_TIME_LIMIT,
        false => TIME_LIMIT,
    };
    let mut response = match admission::run(view.principal.clone(), request, next, limit).await {
        Ok(response) if response.status().as_u16() < 400 || is_page(response.headers()) => response,
        Ok(response) => {
            let error = error_of(response).await;
            match if error.status == StatusCode::NOT_FOUND { deleted::page(&view).await } else { None } {
                Some(page) => page,
                None => layout::problem(&view, error).await,
            }
        }
        Err(error) => layout::problem(&view, error).await,
    };
    let cookie = match response.extensions_mut().remove::<Notice>() {
        Some(notice) => console.cookie(Notice::COOKIE, &notice.to_cookie_value(), MINUTE),
        None if has_notice && is_page(response.headers()) => console.cookie(Notice::COOKIE, "", 0),
        None => return response,
    };
    (CookieJar::new().add(cookie), response).into_response()
}

fn is_page(headers: &HeaderMap) -> bool {
    headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
}

/// Reads the error from a response. Our own errors are JSON, and the framework's errors are plain text.
async fn error_of(response: Response) -> Error {
    let status = response.status();
    let body = axum::body::to_bytes(response.into_body(), 1 << 20).await.unwrap_or_default();
    let message = match serde_json::from_slice::<Failure>(&body) {
        Ok(failure) => failure.error,
        Err(_) if status == StatusCode::PAYLOAD_TOO_LARGE => "the form is over the limit of 2 MiB".into(),
        Err(_) => String::from_utf8_lossy(&body).into(),
    };
    Error::new(status, message)
}
