//! `http` jobs.

use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use daphnis_model::job::Http;
use daphnis_process::{Body, Outcome, Output};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::{Client, RequestBuilder, redirect};

use crate::{log::Log, setting::Setting};

/// These characters are escaped, because a parameter may hold any character and a header may not.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
const REDIRECTS: usize = 10;

pub fn start(http: &Http, setting: &Setting, facts: &[(&str, String)], log: Arc<Log>) -> Body {
    let request = build(http, setting, facts);
    Body::start(|mut remote| async move {
        tokio::select! {
            result = async { exchange(request?, &log).await } => result.unwrap_or_else(|error| Outcome::failure(format!("{error:#}"))),
            _ = remote.signal() => Outcome::failure("the request was abandoned"),
        }
    })
}

fn client(url: &str, only_reads: bool) -> Result<Client> {
    static CLIENTS: [[OnceLock<Client>; 2]; 2] = [const { [const { OnceLock::new() }; 2] }; 2];
    let cached = &CLIENTS[usize::from(url.to_lowercase().starts_with("https:"))][usize::from(only_reads)];
    if let Some(client) = cached.get() {
        return Ok(client.clone());
    }
    // Headers may hold secrets, so they go to no other origin than the job names.
    let same_origin = redirect::Policy::custom(move |next| match next.previous() {
        [first, ..] if first.origin() != next.url().origin() => {
            let problem = format!("it redirects to another site, {}; put that in the job's url", next.url());
            next.error(problem)
        }
        // Following a 301 or 302 would turn the request into a GET, which could succeed without doing the work.
        _ if !only_reads && [301, 302].contains(&next.status().as_u16()) => {
            let problem = format!("it has moved to {}; put that in the job's url", next.url());
            next.error(problem)
        }
        earlier if earlier.len() > REDIRECTS => next.error("it redirects too often"),
        _ => next.follow(),
    });
    // A pooled connection that the server has closed would fail an attempt through no fault of the job.
    let client = crate::http_client(url).redirect(same_origin).pool_max_idle_per_host(0).build()?;
    Ok(cached.get_or_init(|| client).clone())
}

fn build(http: &Http, setting: &Setting, facts: &[(&str, String)]) -> Result<RequestBuilder> {
    let mut request = client(&http.url, ["GET", "HEAD"].contains(&http.method().as_str()))?
        .request(http.method().parse()?, &http.url);
    for (name, value) in facts {
        request = request
            .header(format!("Daphnis-{}", name.replace('_', "-")), utf8_percent_encode(value, ESCAPED).to_string());
    }
    for (name, value) in &setting.headers {
        request = request.header(name, value);
    }
    Ok(match &http.body {
        Some(body) => request.body(body.clone()),
        None if ["POST", "PUT", "PATCH"].contains(&http.method().as_str()) => request.header("Content-Length", 0),
        None => request,
    })
}

async fn exchange(request: RequestBuilder, log: &Log) -> Result<Outcome> {
    // The URL is removed from errors, because it may hold a token.
    let plain = |error: reqwest::Error| anyhow!(error.without_url());
    let mut response = request.send().await.map_err(plain)?;
    let status = response.status();
    log.write(format!("HTTP {status}\n").as_bytes()).await;
    while let Some(bytes) = response.chunk().await.map_err(plain)? {
        log.write(&bytes).await;
    }
    Ok(if status.as_u16() < 400 { Outcome::success() } else { Outcome::failure(format!("HTTP status {status}")) })
}
