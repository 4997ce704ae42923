//! What a handler knows of its request: who asks, where, and with which fields.

use std::{collections::HashMap, fmt::Display, ops::Deref, str::FromStr, time::Duration};

use axum::{
    Extension, Form,
    extract::{FromRequest, FromRequestParts, Request, rejection::FormRejection},
    http::{HeaderMap, StatusCode, Uri, header, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use axum_extra::extract::CookieJar;
use daphnis_model::{access::Role, layout::escape, name::Name, run::RunId};

use super::{Console, preferences::Preferences};
use crate::{
    error::{Error, Result},
    history::History,
    service::{App, Desk, Principal},
};

const HISTORY_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct View {
    pub app: App,
    pub principal: Principal,
    pub prefs: Preferences,
    pub namespace: Name,
    pub uri: Uri,
    pub path: HashMap<String, String>,
    pub query: Fields,
    pub is_post: bool,
    pub notice: Option<Notice>,
}

impl Deref for View {
    type Target = Preferences;

    fn deref(&self) -> &Preferences {
        &self.prefs
    }
}

impl<S: Sync> FromRequestParts<S> for View {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.remove().ok_or_else(|| Error::new(StatusCode::UNAUTHORIZED, "sign in first"))
    }
}

impl View {
    pub async fn new(
        app: App,
        principal: Principal,
        prefs: Preferences,
        uri: Uri,
        path: HashMap<String, String>,
        query: Fields,
    ) -> Result<Self> {
        let namespace = match path.get("namespace") {
            Some(name) => name.parse().map_err(Error::invalid)?,
            None => principal.namespace.clone().unwrap_or_else(Name::default_namespace),
        };
        app.require(&principal, Role::Viewer, Some(&namespace), "open-namespace", &namespace).await?;
        Ok(Self { app, principal, prefs, namespace, uri, path, query, is_post: false, notice: None })
    }

    pub async fn desk(&self) -> Result<Desk> {
        self.app.desk(&self.principal, &self.namespace).await
    }

    /// For reads of this view's namespace, which the caller is known to reach.
    pub fn history(&self) -> &History {
        &self.app.common.history
    }

    pub fn may(&self, role: Role) -> bool {
        self.principal.role >= role
    }

    pub fn require(&self, role: Role) -> Result<()> {
        self.principal.require(role, Some(&self.namespace))
    }

    /// A part of the path.
    pub fn part<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        let text = self.path.get(name).map_or("", String::as_str);
        text.parse().map_err(|problem: T::Err| Error::invalid(problem.to_string()))
    }

    pub fn url(&self, path: &str) -> String {
        format!("/ns/{}{path}", escape(&self.namespace))
    }

    pub fn job_url(&self, job: &str, path: &str) -> String {
        self.url(&format!("/jobs/{}{path}", escape(job)))
    }

    pub fn run_url(&self, job: &str, run: RunId) -> String {
        self.job_url(job, &format!("/runs/{run}"))
    }

    pub fn log_url(&self, job: &str, run: RunId, shard: u32) -> String {
        self.job_url(job, &format!("/runs/{run}/shards/{shard}"))
    }

    pub fn executor_url(&self, executor: &str) -> String {
        self.url(&format!("/executors/{}", escape(executor)))
    }

    pub fn here(&self) -> &str {
        self.uri.path_and_query().map_or("/", |here| here.as_str())
    }

    /// This page with some of its query changed, and back at the start of its list. An empty value removes a key.
    pub fn here_with(&self, changes: &[(&str, &str)]) -> String {
        let is_kept =
            |key: &str| key != "page" && key != "cursor" && changes.iter().all(|(changed, _)| *changed != key);
        let kept = self.query.pairs().filter(|(key, _)| is_kept(key));
        with_query(self.uri.path(), &kept.chain(changes.iter().copied()).collect::<Vec<_>>())
    }

    /// Ends an order: goes to `url`, and says there what was done.
    pub fn done(&self, url: &str, notice: String) -> Response {
        (Extension(Notice(notice)), Redirect::to(url)).into_response()
    }
}

/// For the parts of a page that come from history, so that the rest still shows while the database is down.
pub async fn if_in_time<T, E>(read: impl Future<Output = std::result::Result<T, E>>) -> Option<T> {
    tokio::time::timeout(HISTORY_WAIT, read).await.ok()?.ok()
}

/// Empty values are left out.
pub fn with_query(path: &str, pairs: &[(&str, &str)]) -> String {
    let pairs = pairs.iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

/// Refuses what a browser would take for another site.
pub fn local_path(text: &str) -> Option<&str> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    (is_plain && text.starts_with('/') && !text.starts_with("//")).then_some(text)
}

pub fn attachment(name: &str, bytes: Vec<u8>) -> Response {
    let disposition = format!("attachment; filename*=UTF-8''{}", escape(name));
    ([(header::CONTENT_TYPE, "text/plain; charset=utf-8".into()), (header::CONTENT_DISPOSITION, disposition)], bytes)
        .into_response()
}

/// What an order has done. A cookie takes it to the next page, so that no link can put words there.
#[derive(Clone)]
pub struct Notice(pub String);

impl Notice {
    const COOKIE: &str = "daphnis-notice";
    const CHARS: usize = 300;

    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let bytes = hex::decode(CookieJar::from_headers(headers).get(Self::COOKIE)?.value()).ok()?;
        String::from_utf8(bytes).ok().filter(|text| !text.is_empty()).map(Self)
    }

    pub(super) fn leave(&self, console: &Console, response: &mut Response) {
        let text: String = self.0.chars().take(Self::CHARS).collect();
        console.set_cookie(response, Self::COOKIE, &hex::encode(text), 60);
    }

    pub(super) fn clear(console: &Console, response: &mut Response) {
        console.set_cookie(response, Self::COOKIE, "", 0);
    }
}

/// Of a query, or of a form that was posted.
#[derive(Clone, Default)]
pub struct Fields(pub Vec<(String, String)>);

impl<S: Send + Sync> FromRequest<S> for Fields {
    type Rejection = FormRejection;

    async fn from_request(request: Request, state: &S) -> std::result::Result<Self, FormRejection> {
        let Form(pairs) = Form::<Vec<(String, String)>>::from_request(request, state).await?;
        // Browsers send every line end as CRLF, which a shell would take for part of a command.
        Ok(Self(pairs.into_iter().map(|(key, value)| (key, value.replace("\r\n", "\n"))).collect()))
    }
}

impl Fields {
    pub fn parse(query: &str) -> Self {
        Self(url::form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn all<'a>(&'a self, name: &str) -> Vec<&'a str> {
        self.pairs().filter(|(key, _)| *key == name).map(|(_, value)| value).collect()
    }

    /// As it was typed.
    pub fn raw(&self, name: &str) -> &str {
        self.all(name).pop().unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> &str {
        self.raw(name).trim()
    }

    pub fn some(&self, name: &str) -> Option<&str> {
        Some(self.get(name)).filter(|value| !value.is_empty())
    }

    pub fn has(&self, name: &str) -> bool {
        self.some(name).is_some()
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.0.retain(|(key, _)| key != name);
        self.0.push((name.into(), value.into()));
    }

    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.parse().map_err(|problem| Error::invalid(format!("{name}: {problem}")));
        self.some(name).map(parse).transpose()
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| Error::invalid(format!("`{name}` is missing")))
    }
}

#[cfg(test)]
mod tests {
    use super::local_path;

    #[test]
    fn only_paths_of_this_site_are_followed() {
        assert_eq!(local_path("/ns/a/jobs?q=b"), Some("/ns/a/jobs?q=b"));
        for other in ["", "//example.org", "/\\example.org", "/\t/example.org", "https://example.org", "/a\nb"] {
            assert_eq!(local_path(other), None, "{other:?}");
        }
    }
}
