//! `http` jobs.

use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use daphnis_model::{
    cause::Reason,
    job::{Http, UpstreamIn},
};
use daphnis_process::{Body, Outcome, Output};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode, utf8_percent_encode};
use reqwest::{Client, RequestBuilder, redirect};

use super::{Attempt, facts, output::ShardOutput, upstream::List};
use crate::{log::Log, setting::Setting};

/// These characters are escaped, because a parameter may hold any character and a header may not.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
const REDIRECTS: usize = 10;

/// Many servers and proxies refuse a request whose headers take more than 8 KiB together.
const UPSTREAM_HEADER_BYTES: usize = 4 << 10;

pub(super) fn start(http: &Http, attempt: &Attempt<'_>) -> Result<Body, Reason> {
    let (mut facts, mut body) = (facts(attempt.services, attempt.launch).to_vec(), None);
    match (http.upstream.unwrap_or(UpstreamIn::Header), &attempt.upstream) {
        (UpstreamIn::Body, list) if attempt.launch.inputs.is_some() => {
            body = Some(list.as_ref().map_or(Bytes::from("null"), |list| list.json.clone()));
        }
        (UpstreamIn::Body, _) => body = Some(Bytes::from("[]")),
        (UpstreamIn::Header, _) if attempt.launch.inputs.is_some() => {
            facts.push(("UPSTREAM", upstream_header(attempt.upstream.as_ref())?));
        }
        (UpstreamIn::Header | UpstreamIn::None, _) => {}
    }
    let (request, log, output) =
        (build(http, &attempt.setting, &facts, body), attempt.log.clone(), attempt.output.clone());
    Ok(Body::start(|mut remote| async move {
        tokio::select! {
            result = async { exchange(request?, &log, &output).await } => result.unwrap_or_else(|error| Outcome::failure(format!("{error:#}"))),
            _ = remote.signal() => Outcome::failure("the request was abandoned"),
        }
    }))
}

/// Returns the list, or `null` if it is not known.
fn upstream_header(list: Option<&List>) -> Result<String, Reason> {
    let Some(list) = list else { return Ok("null".into()) };
    if percent_encode(&list.json, ESCAPED).map(str::len).sum::<usize>() <= UPSTREAM_HEADER_BYTES {
        Ok(String::from_utf8_lossy(&list.json).into_owned())
    } else if list.has_outputs {
        Err(Reason::UpstreamTooLargeForHeader)
    } else {
        // A job that comes after many shards with no output has nothing to merge, and must keep working.
        Ok("null".into())
    }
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

fn build(http: &Http, setting: &Setting, facts: &[(&str, String)], upstream: Option<Bytes>) -> Result<RequestBuilder> {
    let mut request = client(&http.url, ["GET", "HEAD"].contains(&http.method().as_str()))?
        .request(http.method().parse()?, &http.url);
    for (name, value) in facts {
        request = request
            .header(format!("Daphnis-{}", name.replace('_', "-")), utf8_percent_encode(value, ESCAPED).to_string());
    }
    for (name, value) in &setting.headers {
        request = request.header(name, value);
    }
    if let Some(json) = upstream {
        if setting.headers.iter().all(|(name, _)| !name.eq_ignore_ascii_case("content-type")) {
            request = request.header("Content-Type", "application/json");
        }
        return Ok(request.body(json));
    }
    Ok(match &http.body {
        Some(body) => request.body(body.clone()),
        None if ["POST", "PUT", "PATCH"].contains(&http.method().as_str()) => request.header("Content-Length", 0),
        None => request,
    })
}

async fn exchange(request: RequestBuilder, log: &Log, output: &ShardOutput) -> Result<Outcome> {
    // The URL is removed from errors, because it may hold a token.
    let plain = |error: reqwest::Error| anyhow!(error.without_url());
    let mut response = request.send().await.map_err(plain)?;
    let status = response.status();
    if let Some(header) = response.headers().get("daphnis-output") {
        output.set(percent_decode(header.as_bytes()).collect());
    }
    log.write(format!("HTTP {status}\n").as_bytes()).await;
    while let Some(bytes) = response.chunk().await.map_err(plain)? {
        log.write(&bytes).await;
    }
    Ok(if status.as_u16() < 400 { Outcome::success() } else { Outcome::failure(format!("HTTP status {status}")) })
}
