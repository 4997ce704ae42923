//! These pages sign a user in and out, and set the preferences that need no sign-in.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    extract::{ConnectInfo, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
};
use axum_extra::extract::CookieJar;
use daphnis_http::Error;
use daphnis_model::{
    name::unescape,
    time::{DAY, Millis, Zone},
};
use daphnis_service::{Credential, ErrorKind, SESSION_LIFE};
use maud::html;

use crate::{
    components::{layout, parts},
    console::Console,
    request::{
        fields::Fields,
        view::{local_path, with_query},
    },
    translations::preferences::{Clock, Preferences},
};

const PREFERENCE_LIFE: Millis = 365 * DAY;

fn go_to(path: &str) -> Redirect {
    Redirect::to(local_path(path).unwrap_or("/"))
}

pub fn signed_in(console: &Console, secret: &str, next: &str) -> Response {
    (CookieJar::new().add(console.cookie(&console.session_cookie, secret, SESSION_LIFE)), go_to(next)).into_response()
}

/// The page may be one that the previous user of this browser had open, in a namespace that this user lacks.
pub async fn reachable<'a>(console: &Console, secret: &str, peer: SocketAddr, next: &'a str) -> &'a str {
    let principal = console.service.authenticate(&Credential::Session(secret.into()), peer.ip()).await;
    let namespace = next.split(['/', '?']).nth(2).and_then(unescape);
    if principal.ok().zip(namespace).is_some_and(|(principal, name)| principal.reaches(&name)) { next } else { "/" }
}

pub async fn sign_in_page(
    State(console): State<Arc<Console>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    fields: Fields,
) -> Response {
    let (prefs, next) = (Preferences::of(&headers), fields.get("next"));
    let mut problem = None;
    if let Some(code) = fields.some("code") {
        match console.service.sign_in_with_code(code, peer.ip()).await {
            Ok(secret) => return signed_in(&console, &secret, next),
            Err(error) if error.kind == ErrorKind::Unauthenticated => {
                let text = prefs.t(
                    "This link has been used, or has expired. Sign in with a token.",
                    "该链接已使用或已过期，请用令牌登录。",
                );
                problem = Some(Error::new(StatusCode::UNAUTHORIZED, text));
            }
            Err(error) => problem = Some(error.into()),
        }
    }
    if let Some(secret) = console.session(&headers)
        && console.service.authenticate(&Credential::Session(secret), peer.ip()).await.is_ok()
    {
        return go_to(next).into_response();
    }
    page(&console, &prefs, next, problem)
}

pub async fn sign_in(
    State(console): State<Arc<Console>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    fields: Fields,
) -> Response {
    let (token, next) = (fields.get("token").trim_start_matches('\u{feff}'), fields.get("next"));
    match console.service.sign_in(token, peer.ip()).await {
        Ok(secret) => signed_in(&console, &secret, reachable(&console, &secret, peer, next).await),
        Err(error) => page(&console, &Preferences::of(&headers), next, Some(error.into())),
    }
}

pub async fn sign_out(
    State(console): State<Arc<Console>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
) -> Response {
    if let Some(secret) = console.session(&headers) {
        console.service.sign_out(&secret, peer.ip()).await;
    }
    (CookieJar::new().add(console.cookie(&console.session_cookie, "", 0)), go_to("/sign-in")).into_response()
}

pub async fn prefer(State(console): State<Arc<Console>>, fields: Fields) -> Response {
    let mut jar = CookieJar::new();
    let zone = fields.get("zone").parse::<Zone>().map(|zone| zone.to_string()).unwrap_or_default();
    let choices: [(&str, &[&str]); 4] = [
        ("language", &["en", "zh"]),
        ("theme", &["auto", "light", "dark"]),
        ("clock", &Clock::ALL.map(Clock::key)),
        ("zone", &[&zone]),
    ];
    for (name, allowed) in choices {
        if let Some(value) = fields.some(name).filter(|value| allowed.contains(value)) {
            jar = jar.add(console.cookie(&format!("daphnis-{name}"), value, PREFERENCE_LIFE));
        }
    }
    (jar, go_to(fields.get("back"))).into_response()
}

pub fn page(console: &Console, prefs: &Preferences, next: &str, problem: Option<Error>) -> Response {
    let title = prefs.t("Sign in", "登录");
    let body = html! {
        form method="post" action="/sign-in" {
            h1 { (title) }
            @if let Some(problem) = &problem { (parts::problem(prefs, &problem.message)) }
            @if console.service.has_single_sign_on() {
                a #single-sign-on .button.primary href=(with_query("/sign-in/provider", &[("next", next)])) {
                    (prefs.t("Sign in with single sign-on", "使用单点登录"))
                }
            }
            input type="hidden" name="next" value=(next);
            label.field {
                span { (prefs.t("Token", "令牌")) }
                input #token type="password" name="token" required autofocus autocomplete="current-password";
            }
            button.button.primary[!console.service.has_single_sign_on()] { (title) }
            p.hint {
                (parts::prose(prefs.t(
                    "The first token is in `admin.token`, in the server's data folder. `daphnis token create` makes more.",
                    "首个令牌在服务器数据目录的 `admin.token` 中，可用 `daphnis token create` 创建更多令牌。",
                )))
            }
        }
        (layout::preferences(prefs, &with_query("/sign-in", &[("next", next)])))
    };
    (problem.map_or(StatusCode::OK, |problem| problem.status), layout::bare(prefs, title, body)).into_response()
}
