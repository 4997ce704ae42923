//! Signing in and out. A session stands for a token, and is worth what that token is worth at each request.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::{
    extract::{ConnectInfo, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
};
use axum_extra::extract::CookieJar;
use daphnis_model::{
    name::Uid,
    time::{DAY, HOUR, Millis, SECOND, WallTime},
};
use maud::html;

use super::{
    Console, layout, parts,
    preferences::Preferences,
    view::{Fields, local_path, with_query},
};
use crate::{
    error::{Error, Result},
    history::{History, SignIn},
    now,
    service::{Principal, hash},
};

const SESSION_LIFE: Millis = 7 * DAY;
const INVITATION_LIFE: Millis = HOUR;
const DATABASE_WAIT: Duration = Duration::from_secs(2);

/// A code that can be traded for a session, once.
pub struct Invitation {
    code_hash: String,
    token_hash: String,
    expires_at: WallTime,
}

impl Invitation {
    pub fn new(code: &str, token: &str) -> Self {
        Self { code_hash: hash(code), token_hash: hash(token), expires_at: now() + INVITATION_LIFE }
    }
}

pub struct Sessions {
    history: History,
    cookie: String,
    /// By hash. It is asked only while the database is down, so that jobs can be stopped then too.
    known: Mutex<HashMap<String, SignIn>>,
    invitation: Mutex<Option<Invitation>>,
}

impl Sessions {
    pub fn new(history: History, cluster: Uid, is_secure: bool, invitation: Option<Invitation>) -> Self {
        // Cookies know no ports, so two clusters on one host need two names.
        let cookie = format!("{}daphnis-session-{:x}", if is_secure { "__Host-" } else { "" }, cluster.0 as u32);
        Self { history, cookie, known: Mutex::default(), invitation: Mutex::new(invitation) }
    }

    fn known(&self) -> MutexGuard<'_, HashMap<String, SignIn>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn hash_in(&self, headers: &HeaderMap) -> Option<String> {
        CookieJar::from_headers(headers).get(&self.cookie).map(|cookie| hash(cookie.value()))
    }

    async fn find(&self, hash: &str) -> Result<Option<SignIn>> {
        let found = match tokio::time::timeout(DATABASE_WAIT, self.history.session(hash)).await {
            Ok(Ok(None)) => self.known().remove(hash).and(None),
            Ok(Ok(Some(session))) => Some(self.known().entry(hash.into()).or_insert(session).clone()),
            _ => Some(self.known().get(hash).cloned().ok_or_else(database_is_down)?),
        };
        Ok(found.filter(|session| session.expires_at > now()))
    }

    fn redeem(&self, code: &str) -> Option<String> {
        let mut invitation = self.invitation.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = invitation.take_if(|invitation| invitation.code_hash == hash(code))?;
        (taken.expires_at > now()).then_some(taken.token_hash)
    }
}

fn database_is_down() -> Error {
    Error::unavailable("the server cannot reach its database, which has the sessions; `daphnis force-stop` still works")
}

impl Console {
    pub(super) async fn principal(&self, headers: &HeaderMap, address: IpAddr) -> Result<Principal> {
        let signed_out = || Error::new(StatusCode::UNAUTHORIZED, "sign in first");
        let hash = self.sessions.hash_in(headers).ok_or_else(signed_out)?;
        let session = self.sessions.find(&hash).await?.ok_or_else(signed_out)?;
        self.app.authenticator.admit_hash(&session.token_hash, address).await
    }

    async fn begin_session(&self, token_hash: String, next: &str) -> Result<Response> {
        let secret = daphnis_store::random_token().map_err(anyhow::Error::from)?;
        let (key, session) = (hash(&secret), SignIn { token_hash, expires_at: now() + SESSION_LIFE });
        let stored = tokio::time::timeout(5 * DATABASE_WAIT, self.sessions.history.add_session(&key, &session)).await;
        stored.ok().and_then(|stored| stored.ok()).ok_or_else(database_is_down)?;
        self.sessions.known().retain(|_, session| session.expires_at > now());
        self.sessions.known().insert(key, session);
        let mut response = Redirect::to(local_path(next).unwrap_or("/")).into_response();
        self.set_cookie(&mut response, &self.sessions.cookie, &secret, SESSION_LIFE / SECOND);
        Ok(response)
    }
}

pub async fn sign_in_page(
    State(console): State<Arc<Console>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    fields: Fields,
) -> Response {
    let (prefs, code, next) = (Preferences::of(&headers), fields.get("code"), fields.get("next"));
    let result = match console.sessions.redeem(code) {
        Some(token_hash) => console.begin_session(token_hash, next).await,
        None if console.principal(&headers, peer.ip()).await.is_ok() => {
            Ok(Redirect::to(local_path(next).unwrap_or("/")).into_response())
        }
        None if code.is_empty() => Ok(page(&prefs, next, None)),
        None => Err(console.app.authenticator.refuse(
            prefs.t(
                "This link has been used, or has expired. Sign in with a token.",
                "该链接已使用或已过期，请用令牌登录。",
            ),
            peer.ip(),
        )),
    };
    result.unwrap_or_else(|error| page(&prefs, next, Some(error)))
}

pub async fn sign_in(
    State(console): State<Arc<Console>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    fields: Fields,
) -> Response {
    let (token_hash, next) = (hash(fields.get("token").trim_start_matches('\u{feff}')), fields.get("next"));
    let result = async {
        console.app.authenticator.admit_hash(&token_hash, peer.ip()).await?;
        console.begin_session(token_hash.clone(), next).await
    };
    result.await.unwrap_or_else(|error| page(&Preferences::of(&headers), next, Some(error)))
}

pub async fn sign_out(State(console): State<Arc<Console>>, headers: HeaderMap) -> Response {
    let mut response = Redirect::to("/sign-in").into_response();
    if let Some(hash) = console.sessions.hash_in(&headers)
        && console.sessions.find(&hash).await.is_ok_and(|session| session.is_some())
    {
        console.sessions.known().remove(&hash);
        // Whatever comes of this, the browser forgets the only copy of the secret.
        _ = tokio::time::timeout(DATABASE_WAIT, console.sessions.history.remove_session(&hash)).await;
    }
    console.set_cookie(&mut response, &console.sessions.cookie, "", 0);
    response
}

fn page(prefs: &Preferences, next: &str, problem: Option<Error>) -> Response {
    let title = prefs.t("Sign in", "登录");
    let body = html! {
        form method="post" action="/sign-in" {
            h1 { (title) }
            @if let Some(problem) = &problem { (parts::problem(&problem.message)) }
            input type="hidden" name="next" value=(next);
            label.field {
                span { (prefs.t("Token", "令牌")) }
                input #token type="password" name="token" required autofocus autocomplete="current-password";
            }
            button.button.primary { (title) }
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
