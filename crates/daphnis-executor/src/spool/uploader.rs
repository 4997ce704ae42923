//! Sends logs to whichever server takes them.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::body::Bytes;
use daphnis_model::{fleet::Server, layout::NodeKey, name::escape};

use crate::session::CurrentSession;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const SEND_TIMEOUT: Duration = Duration::from_secs(20);

/// The spool sends its logs through this trait.
pub trait Upload: Clone + Send + 'static {
    fn deliver(&mut self, body: Bytes) -> impl Future<Output = Result<()>> + Send;
}

#[derive(Clone)]
pub struct Uploader {
    session: CurrentSession,
    authorities: Vec<reqwest::Certificate>,
    server: Option<(String, reqwest::Client)>,
}

impl Upload for Uploader {
    async fn deliver(&mut self, body: Bytes) -> Result<()> {
        tokio::time::timeout(SEND_TIMEOUT, self.try_each_server(&body)).await.context("no answer")?
    }
}

impl Uploader {
    pub fn new(session: CurrentSession, authorities: Vec<reqwest::Certificate>) -> Self {
        Self { session, authorities, server: None }
    }

    async fn try_each_server(&mut self, body: &Bytes) -> Result<()> {
        if let Some(server) = self.server.take()
            && self.post(server, body).await.is_ok()
        {
            return Ok(());
        }
        let (namespace, mut result) = (self.session.namespace(), Err(anyhow!("no server is running")));
        let servers = namespace.children(NodeKey::Servers).await?;
        for (Server { url, .. }, _) in namespace.get_all(&servers).await?.into_iter().flatten() {
            let client = crate::http_client(&url).tls_certs_merge(self.authorities.clone());
            let client = client.no_proxy().connect_timeout(CONNECT_TIMEOUT).build()?;
            result = self.post((url, client), body).await;
            if result.is_ok() {
                break;
            }
        }
        result
    }

    async fn post(&mut self, (url, client): (String, reqwest::Client), body: &Bytes) -> Result<()> {
        let request = client.post(format!("{url}/api/v1/namespaces/{}/logs", escape(&self.session.namespace().name)));
        request.bearer_auth(self.session.log_token()).body(body.clone()).send().await?.error_for_status()?;
        self.server = Some((url, client));
        Ok(())
    }
}
