//! These pages send a person to the provider of single sign-on, and take its answer.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    extract::{ConnectInfo, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
};
use axum_extra::extract::CookieJar;
use daphnis_http::{Error, Result};
use daphnis_model::{Blob, decode, encode};
use daphnis_service::PendingSignIn;
use maud::html;
use serde::{Deserialize, Serialize};

use crate::{
    components::{layout, parts},
    console::Console,
    pages::sign_in,
    request::{fields::Fields, view::with_query},
    translations::preferences::Preferences,
};

/// A longer address would not fit into the cookie.
const NEXT_BYTES: usize = 1500;

#[derive(Serialize, Deserialize)]
struct Visit {
    pending: PendingSignIn,
    next: String,
    /// `daphnis login` has sent the person, with this hash of a secret of its own.
    challenge: Option<String>,
}

fn cookie_name(console: &Console) -> String {
    format!("{}-pending", console.session_cookie)
}

pub async fn begin(
    State(console): State<Arc<Console>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    fields: Fields,
) -> Response {
    let next = Some(fields.get("next")).filter(|next| next.len() <= NEXT_BYTES).unwrap_or_default();
    let challenge = fields.some("challenge").map(|text| text.chars().take(64).collect::<String>());
    // The provider answers at the public address, so the cookie has to be set there.
    if let Some(origin) = console.public_origin.as_ref().filter(|_| !fields.has("public")) {
        let query = [("public", "yes"), ("next", next), ("challenge", challenge.as_deref().unwrap_or_default())];
        return Redirect::to(&with_query(&format!("{origin}/sign-in/provider"), &query)).into_response();
    }
    match console.service.begin_single_sign_on(peer.ip()).await {
        Ok((url, pending)) => {
            let visit = Blob(encode(&Visit { pending, next: next.into(), challenge }).into()).to_string();
            let cookie = console.cookie(&cookie_name(&console), &visit, PendingSignIn::LIFE);
            (CookieJar::new().add(cookie), Redirect::to(&url)).into_response()
        }
        Err(error) => sign_in::page(&console, &Preferences::of(&headers), next, Some(error.into())),
    }
}

pub async fn finish(
    State(console): State<Arc<Console>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    fields: Fields,
) -> Response {
    let (prefs, jar) = (Preferences::of(&headers), CookieJar::from_headers(&headers));
    let visit = jar
        .get(&cookie_name(&console))
        .and_then(|cookie| decode::<Visit>(&cookie.value().parse::<Blob>().ok()?.0).ok());
    let response = take_answer(&console, &prefs, peer, visit.as_ref(), &fields).await.unwrap_or_else(|error| {
        sign_in::page(&console, &prefs, visit.as_ref().map_or("", |visit| &visit.next), Some(error))
    });
    (CookieJar::new().add(console.cookie(&cookie_name(&console), "", 0)), response).into_response()
}

async fn take_answer(
    console: &Console,
    prefs: &Preferences,
    peer: SocketAddr,
    visit: Option<&Visit>,
    fields: &Fields,
) -> Result<Response> {
    let refuse = |problem: String| Error::new(StatusCode::UNAUTHORIZED, problem);
    let Visit { pending, next, challenge } = visit
        .ok_or_else(|| refuse("this sign-in was not begun in this browser, or has expired; sign in again".into()))?;
    if let Some(error) = fields.some("error") {
        return Err(refuse(format!("the provider refused the sign-in: {error:.60}")));
    }
    let answer = (fields.get("state"), fields.get("code"));
    let secret = console.service.finish_single_sign_on(pending, answer, challenge.as_deref(), peer.ip()).await?;
    if challenge.is_none() {
        return Ok(sign_in::signed_in(console, &secret, sign_in::reachable(console, &secret, peer, next).await));
    }
    let title = prefs.t("Sign in the command line", "登录命令行");
    let body = html! {
        form {
            h1 { (title) }
            label.field { span { (prefs.t("Code", "验证码")) } input #code readonly value=(secret); }
            p.hint { (parts::prose(prefs.t(
                "Paste it into the terminal in which you ran `daphnis login`. Give it to nobody else.",
                "请将其粘贴到你运行 `daphnis login` 的终端中，不要交给任何人。",
            ))) }
        }
    };
    Ok(layout::bare(prefs, title, body).into_response())
}
