//! Sends logs to whichever server takes them.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use daphnis_model::{
    fleet::Server,
    layout::{NodeKey, escape},
};

use crate::{Options, join::CurrentSession};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const SEND_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(super) struct Uploader {
    session: CurrentSession,
    token: String,
    authorities: Vec<reqwest::Certificate>,
    server: Option<(String, reqwest::Client)>,
}

impl Uploader {
    pub fn new(session: CurrentSession, options: &Options) -> Self {
        Self { session, token: options.log_token.clone(), authorities: options.authorities.clone(), server: None }
    }

    pub async fn deliver(&mut self, body: &[u8]) -> Result<()> {
        tokio::time::timeout(SEND_TIMEOUT, self.try_each_server(body)).await.context("no answer")?
    }

    async fn try_each_server(&mut self, body: &[u8]) -> Result<()> {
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

    async fn post(&mut self, (url, client): (String, reqwest::Client), body: &[u8]) -> Result<()> {
        let request = client.post(format!("{url}/api/v1/namespaces/{}/logs", escape(&self.session.namespace().name)));
        request.bearer_auth(&self.token).body(body.to_vec()).send().await?.error_for_status()?;
        self.server = Some((url, client));
        Ok(())
    }
}
