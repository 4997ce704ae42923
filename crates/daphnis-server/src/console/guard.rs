//! What every request to the console passes through.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    extract::{ConnectInfo, Path, Request, State, rejection::PathRejection},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use daphnis_model::{access::Role, api::Failure};

use super::{
    Console, layout,
    preferences::Preferences,
    view::{Fields, Notice, View, with_query},
};
use crate::error::Error;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const READ_PATIENCE: Duration = Duration::from_secs(20);
const STOP_PATIENCE: Duration = Duration::from_secs(60);
const CHANGE_PATIENCE: Duration = Duration::from_secs(600);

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
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

/// `SameSite` is not enough: it trusts other ports and sibling hosts.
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
        // Over plain HTTP, browsers say only this.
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
    let principal = match console.principal(request.headers(), peer.ip()).await {
        Ok(principal) => principal,
        Err(error) if error.status == StatusCode::UNAUTHORIZED => {
            let wanted = uri.path_and_query().filter(|_| !is_post).map_or("", |wanted| wanted.as_str());
            return Redirect::to(&with_query("/sign-in", &[("next", wanted)])).into_response();
        }
        Err(error) => return layout::refusal(&prefs, error),
    };
    // A stop is never refused.
    let is_stop = uri.path().ends_with("/force-stop") && principal.role >= Role::Operator;
    if !is_stop && let Err(error) = console.app.authenticator.pace(&principal) {
        return layout::refusal(&prefs, error);
    }
    let path = path.map(|Path(path)| path).unwrap_or_default();
    let notice = Notice::of(request.headers());
    let (has_notice, query) = (notice.is_some(), Fields::parse(uri.query().unwrap_or_default()));
    let view = match View::new(console.app.clone(), principal, prefs.clone(), uri, path, query).await {
        Ok(view) => View { is_post, notice, ..view },
        Err(error) => return layout::refusal(&prefs, error),
    };
    request.extensions_mut().insert(view.clone());
    let (patience, doubt) = match is_post {
        true if is_stop => (STOP_PATIENCE, "; the stop may or may not have been stored"),
        true => (CHANGE_PATIENCE, "; the change may or may not have been stored"),
        false => (READ_PATIENCE, ""),
    };
    let silence = Error::unavailable(format!("the server gets no answer from ZooKeeper or its database{doubt}"));
    let mut response = match tokio::time::timeout(patience, next.run(request)).await {
        Ok(response) if response.status().as_u16() < 400 || is_page(response.headers()) => response,
        Ok(response) => layout::problem(&view, error_of(response).await),
        Err(_) => layout::problem(&view, silence),
    };
    match response.extensions_mut().remove::<Notice>() {
        Some(notice) => notice.leave(&console, &mut response),
        None if has_notice && is_page(response.headers()) => Notice::clear(&console, &mut response),
        None => {}
    }
    response
}

fn is_page(headers: &HeaderMap) -> bool {
    headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
}

/// Ours are JSON, and the framework's are text.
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

impl Console {
    /// `value` has only characters that a cookie may have.
    pub(super) fn set_cookie(&self, response: &mut Response, name: &str, value: &str, seconds: i64) {
        let secure = if self.is_secure { "; Secure" } else { "" };
        // With `Strict`, the link in an alert would lead to the sign-in page.
        let cookie = format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
        if let Ok(cookie) = HeaderValue::try_from(cookie) {
            response.headers_mut().append(header::SET_COOKIE, cookie);
        }
    }
}
