//! A view tells a handler who made the request, in which namespace, and with which fields.

use std::{collections::HashMap, fmt::Display, ops::Deref, str::FromStr, time::Duration};

use axum::{
    Extension,
    extract::FromRequestParts,
    http::{HeaderMap, StatusCode, Uri, header, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use axum_extra::extract::CookieJar;
use daphnis_engine::{Job, chain::Graph};
use daphnis_http::{Error, Result};
use daphnis_model::{
    access::Role,
    api::{Apply, Change, PauseRow},
    name::{Name, escape},
    run::RunId,
};
use daphnis_service::{Command, FromReply, Jobs, NamespaceHandle, Operation, Principal, Service, zone_of};

use crate::{components::parts::shorten, request::fields::Fields, translations::preferences::Preferences};

const STORE_WAIT: Duration = Duration::from_secs(1);
const HISTORY_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct View {
    pub service: Service,
    pub principal: Principal,
    pub prefs: Preferences,
    pub namespace: Name,
    pub uri: Uri,
    pub path: HashMap<String, String>,
    pub query: Fields,
    pub is_post: bool,
    pub notice: Option<Notice>,
    pub pauses: Vec<PauseRow>,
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
        service: Service,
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
        service.authorize_viewer(&principal, &namespace).await?;
        let principal = principal.within(&namespace);
        // Every page shows the pauses, but no page fails because of them.
        let pauses = async { service.namespace(&principal, &namespace).await?.pauses().await };
        let pauses = tokio::time::timeout(STORE_WAIT, pauses).await.ok().and_then(|read| read.ok()).unwrap_or_default();
        Ok(Self { service, principal, prefs, namespace, uri, path, query, is_post: false, notice: None, pauses })
    }

    pub async fn execute<T: FromReply>(&self, command: Command) -> Result<T> {
        Ok(self.service.execute(&self.principal, command).await?)
    }

    /// Unlike [`NamespaceHandle::execute`], this also works in a namespace that does not exist yet.
    pub async fn apply(&self, request: &Apply) -> daphnis_service::Result<Vec<Change>> {
        let command = Command::InNamespace(self.namespace.clone(), Operation::Apply(request.clone()));
        self.service.execute(&self.principal, command).await
    }

    pub async fn open(&self) -> Result<NamespaceHandle> {
        Ok(self.service.namespace(&self.principal, &self.namespace).await?)
    }

    /// Reads the job in the path and its chain. The view that comes with them shows times as that job's.
    pub async fn of_job(&self, ns: &NamespaceHandle) -> Result<(Self, Job, Graph)> {
        let job = ns.job(&self.part("job")?).await?;
        let graph = ns.graph(&job).await?;
        Ok((Self { prefs: self.in_zone(&graph.zone(&job.name)), ..self.clone() }, job, graph))
    }

    /// Returns the preferences for one row of a list. A name that is not a job's keeps the reader's zone.
    pub fn for_row(&self, jobs: &Jobs, name: &Name) -> Preferences {
        jobs.get(name).map_or_else(|| self.prefs.clone(), |job| self.in_zone(&zone_of(job, jobs)))
    }

    pub fn may(&self, role: Role) -> bool {
        self.principal.role >= role
    }

    pub fn require(&self, role: Role) -> Result<()> {
        Ok(self.principal.require(role, Some(&self.namespace))?)
    }

    /// Parses the path parameter that is called `name`.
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

    /// Returns the URL of this page with `changes` applied to its query. The URL leads to the start of the page's list.
    /// An empty value removes a key.
    pub fn here_with(&self, changes: &[(&str, &str)]) -> String {
        let is_kept =
            |key: &str| key != "page" && key != "cursor" && changes.iter().all(|(changed, _)| *changed != key);
        let kept = self.query.pairs().filter(|(key, _)| is_kept(key));
        with_query(self.uri.path(), &kept.chain(changes.iter().copied()).collect::<Vec<_>>())
    }

    /// Ends a command by redirecting to `url`. That page shows `notice`, which says what was done.
    pub fn done(&self, url: &str, notice: String) -> Response {
        (Extension(Notice(notice)), Redirect::to(url)).into_response()
    }
}

/// Returns `None` if `read` fails or is too slow. Pages read history through this function, so that the rest of the
/// page still shows while the database is down.
pub async fn if_in_time<T, E>(read: impl Future<Output = std::result::Result<T, E>>) -> Option<T> {
    tokio::time::timeout(HISTORY_WAIT, read).await.ok()?.ok()
}

/// Returns the page to show after a sign-in or a change of preferences. A post is not repeated, but the editor is
/// opened again, because its script has kept the text.
pub fn way_back(uri: &Uri, is_post: bool) -> &str {
    match uri.path_and_query() {
        Some(wanted) if !is_post => wanted.as_str(),
        _ if ["/new", "/edit", "/upload"].iter().any(|end| uri.path().ends_with(end)) => uri.path(),
        _ => "",
    }
}

/// Appends `pairs` to `path` as a query, and leaves out pairs whose value is empty.
pub fn with_query(path: &str, pairs: &[(&str, &str)]) -> String {
    let pairs = pairs.iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

/// Returns `text` if it is a path on this site, or `None` if a browser could read it as the address of another site.
pub fn local_path(text: &str) -> Option<&str> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    (is_plain && text.starts_with('/') && !text.starts_with("//")).then_some(text)
}

pub fn attachment(name: &str, bytes: Vec<u8>) -> Response {
    let disposition = format!("attachment; filename*=UTF-8''{}", escape(name));
    ([(header::CONTENT_TYPE, "text/plain; charset=utf-8".into()), (header::CONTENT_DISPOSITION, disposition)], bytes)
        .into_response()
}

/// A notice says what a command has done. A cookie carries it to the next page, so that a link cannot forge the text.
#[derive(Clone)]
pub struct Notice(pub String);

impl Notice {
    pub const COOKIE: &str = "daphnis-notice";
    /// A cookie holds 4,096 bytes, and one character takes up to eight of them.
    const CHARS: usize = 480;

    pub fn to_cookie_value(&self) -> String {
        hex::encode(shorten(&self.0, Self::CHARS))
    }

    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let bytes = hex::decode(CookieJar::from_headers(headers).get(Self::COOKIE)?.value()).ok()?;
        String::from_utf8(bytes).ok().filter(|text| !text.is_empty()).map(Self)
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
