//! Sends one message to one channel.

use serde_json::Value;
use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use daphnis_clock::wall as now;
use daphnis_engine::alerts::Timing;
use daphnis_model::{
    alert::{Channel, Format, Recipients, SecretName, Webhook},
    name::Name,
    time::Span,
};
use lettre::{
    AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor,
    address::Envelope,
    message::{Mailbox, header::ContentType},
    transport::smtp::client::{Certificate, Tls, TlsParameters},
};
use tokio::{io::AsyncReadExt, sync::Notify, time::timeout};
use url::Url;

use crate::alerts::{addresses, formats, notice::Notice};
use crate::certificates::Authorities;
use daphnis_database::StoredChannel;

const SEND_TIMEOUT: Duration = Duration::from_secs(15);
const SECRET_BYTES: u64 = 8 << 10;

/// The receiver refuses this one message, and would do so again. It may well take others.
#[derive(Debug)]
pub struct Refusal(pub String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

#[derive(Clone)]
pub struct AlertOptions {
    /// This folder has a subfolder for each namespace, with the secret files that the namespace's channels may name.
    pub secrets_dir: Option<PathBuf>,
    /// These are the URL of the mail server and the address of the sender.
    pub smtp: Option<(String, String)>,
    /// Links in messages use this URL, at which people reach the console.
    pub public_url: Option<String>,
    /// At least this much time passes between two messages about the same problem.
    pub repeat: Span,
    /// An alert is sent once a job has had no eligible executor for this long.
    pub grace: Span,
    /// Any channel may post to the server's loopback, whoever has made it.
    pub allows_loopback: bool,
}

pub struct Notifier {
    pub options: AlertOptions,
    smtp: Option<(AsyncSmtpTransport<Tokio1Executor>, Mailbox)>,
    authorities: Authorities,
    pub wake: Notify,
}

impl Notifier {
    pub fn new(options: AlertOptions, authorities: Authorities) -> Result<Self> {
        let smtp = options.smtp.as_ref().map(|(url, from)| {
            // The parser's error is dropped, because it could quote the password.
            let unusable =
                || anyhow!("--smtp is not valid; write it like smtps://USER:PASSWORD@HOST or smtp://HOST:25");
            let parsed = Url::parse(url.trim()).map_err(|_| unusable())?;
            let is_encrypted = parsed.scheme() == "smtps" || parsed.query() == Some("tls=required");
            ensure!(
                parsed.password().is_none() || is_encrypted,
                "--smtp would send its password in the clear; use smtps://, or add ?tls=required"
            );
            let mut transport =
                AsyncSmtpTransport::<Tokio1Executor>::from_url(parsed.as_str()).map_err(|_| unusable())?;
            if is_encrypted {
                let mut tls = TlsParameters::builder(parsed.host_str().unwrap_or_default().into());
                for authority in &authorities.0 {
                    tls = tls.add_root_certificate(Certificate::from_der(authority.to_vec())?);
                }
                transport =
                    transport.tls(if parsed.scheme() == "smtps" { Tls::Wrapper } else { Tls::Required }(tls.build()?));
            }
            Ok((transport.build(), from.parse().with_context(|| format!("--smtp-from {from}"))?))
        });
        Ok(Self { smtp: smtp.transpose()?, options, authorities, wake: Notify::new() })
    }

    pub fn timing(&self) -> Timing {
        Timing { repeat: self.options.repeat, grace: self.options.grace }
    }

    /// Checks in advance for a problem that would keep this server from ever sending to the channel.
    pub async fn check(&self, namespace: &Name, stored @ StoredChannel { channel, .. }: &StoredChannel) -> Result<()> {
        let notice = Notice::test(namespace, namespace, channel);
        match &channel.email {
            Some(to) => self.mail(to, &notice).map(drop),
            None => {
                let (url, _) = self.request(namespace, channel, &notice).await?;
                Ok(addresses::judge_as_written(&url, self.may_use_loopback(stored))?)
            }
        }
    }

    /// Sends the notice. A mail goes only to `recipient`, so that the trouble of one address affects no other. An error
    /// never includes the URL or the content of a secret file.
    pub async fn send(&self, namespace: &Name, stored: &StoredChannel, recipient: &str, notice: &Notice) -> Result<()> {
        let send = async {
            match &stored.channel.email {
                Some(to) => self.send_mail(to, recipient, notice).await,
                None => self.post(namespace, stored, notice).await,
            }
        };
        timeout(SEND_TIMEOUT, send).await.map_err(|_| anyhow!("it did not answer in {} s", SEND_TIMEOUT.as_secs()))?
    }

    async fn send_mail(&self, to: &Recipients, recipient: &str, notice: &Notice) -> Result<()> {
        let (transport, message) = self.mail(to, notice)?;
        let envelope = Envelope::new(message.envelope().from().cloned(), vec![recipient.parse()?])?;
        let Err(error) = transport.send_raw(&envelope, &message.formatted()).await else { return Ok(()) };
        let problem = match error.status().zip(std::error::Error::source(&error)) {
            Some((code, text)) => format!("{recipient}: the mail server answered {code} {text}"),
            None => format!("{recipient}: {error}"),
        };
        Err(if error.is_permanent() { Refusal(problem).into() } else { anyhow!(problem) })
    }

    /// A chat that refuses what a message says is sent the title alone.
    async fn post(
        &self,
        namespace: &Name,
        stored @ StoredChannel { channel, .. }: &StoredChannel,
        notice: &Notice,
    ) -> Result<()> {
        let (format, request) =
            (channel.format.unwrap_or(Format::Json), self.request(namespace, channel, notice).await?);
        let client = self.client_for(&request.0, self.may_use_loopback(stored)).await?;
        match post(&client, request, format, notice).await {
            Err(error) if error.is::<Refusal>() && !matches!(format, Format::Json | Format::PagerDuty) => {
                let title = Notice { text: String::new(), url: None, ..notice.clone() };
                post(&client, self.request(namespace, channel, &title).await?, format, &title).await
            }
            result => result,
        }
    }

    fn may_use_loopback(&self, stored: &StoredChannel) -> bool {
        stored.is_trusted || self.options.allows_loopback
    }

    async fn client_for(&self, url: &Url, may_use_loopback: bool) -> Result<reqwest::Client> {
        addresses::judge_as_written(url, may_use_loopback)?;
        let mut client = self.authorities.http_client(url)?;
        if let Some(name) = url.domain() {
            client = client.resolve_to_addrs(name, &addresses::resolve(name, may_use_loopback).await?);
        }
        Ok(client.build()?)
    }

    fn mail(&self, to: &Recipients, notice: &Notice) -> Result<(&AsyncSmtpTransport<Tokio1Executor>, Message)> {
        let (transport, from) = self.smtp.as_ref().context("the server cannot send mail; start it with --smtp")?;
        let mut message = Message::builder().from(from.clone()).subject(&notice.title).header(ContentType::TEXT_PLAIN);
        for address in &to.0 {
            message = message.to(address.parse().with_context(|| format!("{address:?} is not a mail address"))?);
        }
        let message = message.message_id(Some(format!("<{}@{}>", notice.id, from.email.domain())));
        Ok((transport, message.body(formats::words(notice, usize::MAX, str::to_owned))?))
    }

    /// Returns the URL and the body of a post.
    async fn request(&self, namespace: &Name, channel: &Channel, notice: &Notice) -> Result<(Url, Value)> {
        let text = match &channel.webhook {
            Some(Webhook::Url(url)) => url.clone(),
            Some(Webhook::Secret { secret }) => self.secret(namespace, secret).await?,
            None if channel.is_pagerduty() => formats::PAGERDUTY_URL.into(),
            Some(Webhook::Hidden { .. }) | None => bail!("its URL is hidden in an export; give the URL itself"),
        };
        let url = Url::parse(&text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut url = url.context("its secret does not hold a URL")?;
        let mut body = formats::body(channel.format.unwrap_or(Format::Json), notice);
        if let Some(SecretName { secret }) = &channel.sign {
            let secret = self.secret(namespace, secret).await?;
            match channel.format {
                Some(Format::Feishu) => formats::sign_body(&mut body, &secret, now())?,
                _ => formats::sign(&mut url, &secret, now())?,
            }
        }
        if let Some(SecretName { secret }) = &channel.routing_key {
            body["routing_key"] = self.secret(namespace, secret).await?.into();
        }
        Ok((url, body))
    }

    /// Reads a secret. A name has no slash and is never only dots, so the path cannot leave the namespace's folder.
    async fn secret(&self, namespace: &Name, name: &Name) -> Result<String> {
        let folder =
            self.options.secrets_dir.as_ref().context("the server has no secrets; start it with --secrets-dir")?;
        let read = async {
            let (file, mut text) =
                (tokio::fs::File::open(folder.join(&**namespace).join(&**name)).await?, String::new());
            file.take(SECRET_BYTES).read_to_string(&mut text).await.map(|_| text)
        };
        let text =
            read.await.with_context(|| format!("cannot read {namespace}/{name} in the server's --secrets-dir"))?;
        Ok(text.trim_start_matches('\u{feff}').trim().into())
    }
}

async fn post(client: &reqwest::Client, (url, body): (Url, Value), format: Format, notice: &Notice) -> Result<()> {
    let request = client.post(url).header("Idempotency-Key", notice.id.to_string()).json(&body);
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    let problem = format!("it answered {}", response.status());
    ensure!(!matches!(response.status().as_u16(), 400 | 413 | 422), Refusal(problem));
    ensure!(response.status().is_success(), problem);
    let Some(key) = formats::error_key(format) else { return Ok(()) };
    let mut answer = Vec::new();
    while answer.len() < 64 << 10
        && let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)?
    {
        answer.extend(chunk);
    }
    formats::check_answer(format, key, &answer)
}
