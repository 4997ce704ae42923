//! Talks to a server's API, in one namespace.

use std::{collections::BTreeMap, fmt, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use daphnis_model::{
    api::{Apply, Change, Failure},
    name::{Name, escape},
};
use reqwest::{Certificate, Method, RequestBuilder, StatusCode, Url, header};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    cli::{Global, Usage},
    local::Pointer,
    login::Logins,
};

const DEFAULT_SERVER: &str = "http://127.0.0.1:7420";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the server's own limits, so that its answer comes first.
const TIMEOUT: Duration = Duration::from_secs(60);
const APPLY_TIMEOUT: Duration = Duration::from_secs(660);
const TRIES_WHEN_TOO_SOON: usize = 5;

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    server: String,
    token: Option<String>,
    /// `None` for routes of the whole cluster.
    namespace: Option<Name>,
}

#[derive(Debug)]
struct ApiError {
    failure: Failure,
    may_pass: bool,
}

/// Whether the server is down, or cannot reach the store.
pub fn may_pass(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(|error| error.may_pass)
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.failure.error)
    }
}

impl std::error::Error for ApiError {}

pub fn job_path(job: &Name, rest: &str) -> String {
    format!("/jobs/{}{rest}", escape(job))
}

/// Returns the server that `--server` names, if it names one.
pub fn server_url(global: &Global) -> Option<String> {
    let server = Some(global.server.as_deref()?.trim().trim_end_matches('/')).filter(|server| !server.is_empty())?;
    Some(if server.contains("://") { server.to_owned() } else { format!("http://{server}") })
}

impl Client {
    pub fn find(global: &Global, namespace: Name) -> Result<Self> {
        let token = std::env::var("DAPHNIS_TOKEN").ok().filter(|token| !token.trim().is_empty());
        let server = server_url(global);
        let token = token.or_else(|| Logins::read().0.remove(server.as_ref()?));
        let mut local = Pointer::running();
        local.retain(|pointer| {
            server.as_ref().is_none_or(|server| server.replace("//localhost:", "//127.0.0.1:") == pointer.url)
        });
        let (server, token) = match (&local[..], server, token) {
            (_, Some(server), token @ Some(_)) | ([], Some(server), token) => (server, token),
            ([], None, token) => (DEFAULT_SERVER.into(), token),
            ([only], _, token @ Some(_)) => (only.url.clone(), token),
            ([only], _, None) => {
                let token = std::fs::read_to_string(&only.token_file);
                (only.url.clone(), Some(token.with_context(|| format!("cannot read {}", only.token_file.display()))?))
            }
            (several, ..) => {
                let urls = several.iter().map(|pointer| &*pointer.url).collect::<Vec<_>>().join(", ");
                bail!(
                    "more than one `daphnis up` is running here ({urls}); choose one with --server or DAPHNIS_SERVER"
                );
            }
        };
        Self::new(server, token, namespace, crate::files::read_authorities(global)?)
    }

    pub fn new(server: String, token: Option<String>, namespace: Name, authorities: Vec<Certificate>) -> Result<Self> {
        Url::parse(&server).map_err(|_| Usage(format!("`{server}` is not a server's URL, like {DEFAULT_SERVER}")))?;
        let token = token.map(|token| token.trim_start_matches('\u{feff}').trim().to_owned());
        if token.as_ref().is_some_and(|token| !token.chars().all(|c| c.is_ascii_graphic())) {
            bail!("DAPHNIS_TOKEN has a character that no token has; set it to the contents of admin.token");
        }
        let builder =
            daphnis_executor::http_client(&server).tls_certs_merge(authorities).connect_timeout(CONNECT_TIMEOUT);
        Ok(Self { http: builder.build()?, server, token, namespace: Some(namespace) })
    }

    /// For tokens, namespaces and the audit trail.
    pub fn cluster(&self) -> Self {
        Self { namespace: None, ..self.clone() }
    }

    /// Where changes go.
    pub fn place(&self) -> String {
        let namespace = self.namespace.as_ref().map(|name| format!("namespace `{name}` at "));
        namespace.unwrap_or_default() + &self.server
    }

    /// Applies jobs. A refusal starts with where the job at fault is defined.
    pub async fn apply(&self, request: &Apply, origins: &BTreeMap<Name, impl fmt::Display>) -> Result<Vec<Change>> {
        self.post_bulk("/apply", request).await.map_err(|error| {
            let job = error.downcast_ref::<ApiError>().and_then(|error| error.failure.job.as_ref());
            job.and_then(|job| origins.get(job)).map(|origin| anyhow!("{origin}: {error}")).unwrap_or(error)
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(self.request(Method::GET, path)).await
    }

    /// Succeeds if the server answers at all.
    pub async fn check_reachable(&self) -> Result<()> {
        self.get::<serde::de::IgnoredAny>("/login").await.err().filter(may_pass).map_or(Ok(()), Err)
    }

    pub async fn query_bulk<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T> {
        self.send(self.request(Method::GET, path).timeout(APPLY_TIMEOUT).query(query)).await
    }

    pub async fn query<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T> {
        self.send(self.request(Method::GET, path).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.send(self.request(Method::POST, path).json(body)).await
    }

    pub async fn post_bulk<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.send(self.request(Method::POST, path).timeout(APPLY_TIMEOUT).json(body)).await
    }

    pub async fn put<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(self.request(Method::PUT, path)).await
    }

    pub async fn delete<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T> {
        self.send(self.request(Method::DELETE, path).query(query)).await
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let namespace = self.namespace.as_ref().map(|name| format!("/namespaces/{}", escape(name))).unwrap_or_default();
        let request = self.http.request(method, format!("{}/api/v1{namespace}{path}", self.server)).timeout(TIMEOUT);
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let server = &self.server;
        let unreachable = |error: reqwest::Error| {
            let problem = if error.is_connect() {
                let cause = anyhow!(error).root_cause().to_string();
                let step = match cause.contains("certificate") {
                    true => "name its authority with --ca-file",
                    false => "start `daphnis up`, or set DAPHNIS_SERVER and DAPHNIS_TOKEN",
                };
                format!("cannot reach a server at {server} ({cause}); {step}")
            } else {
                format!("the server at {server} did not answer, so a change may or may not have been made")
            };
            ApiError { failure: Failure { error: problem, job: None }, may_pass: true }
        };
        // A request that came too soon was not carried out, so it is safe to repeat.
        let mut copies = std::iter::from_fn(|| request.try_clone()).take(TRIES_WHEN_TOO_SOON);
        let response = loop {
            let Some(copy) = copies.next() else { break request.send().await.map_err(unreachable)? };
            let response = copy.send().await.map_err(unreachable)?;
            if response.status() != StatusCode::TOO_MANY_REQUESTS
                || !response.headers().contains_key(header::RETRY_AFTER)
            {
                break response;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        };
        let status = response.status();
        let body = response.bytes().await.map_err(unreachable)?;
        let foreign = format!("{server} answered {status}, but not as a Daphnis server does; check DAPHNIS_SERVER");
        if status.is_success() {
            return daphnis_model::decode(&body).context(foreign);
        }
        let failure = daphnis_model::decode(&body).unwrap_or(Failure { error: foreign, job: None });
        Err(ApiError { failure, may_pass: matches!(status.as_u16(), 502..=504) }.into())
    }
}
