//! `http` jobs.

use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use daphnis_model::{
    cause::Reason,
    job::{Http, UpstreamIn},
};
use daphnis_process::{Body, Outcome, Output};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode, utf8_percent_encode};
use reqwest::{Client, Method, Request, RequestBuilder, StatusCode, Url, header, redirect};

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
    let http = http.clone();
    Ok(Body::start(|mut remote| async move {
        tokio::select! {
            result = async { exchange(&http, request?, &log, &output).await } => result.unwrap_or_else(|error| Outcome::failure(format!("{error:#}"))),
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

/// Returns a client that follows no redirect by itself.
fn client(url: &str) -> Result<Client> {
    static CLIENTS: [[OnceLock<Client>; 2]; 2] = [const { [const { OnceLock::new() }; 2] }; 2];
    let parsed = Url::parse(url)?;
    let cached = &CLIENTS[usize::from(parsed.scheme() == "https")][usize::from(daphnis_model::is_loopback(&parsed))];
    if let Some(client) = cached.get() {
        return Ok(client.clone());
    }
    // A pooled connection that the server has closed would fail an attempt through no fault of the job.
    let client = crate::http_client(url).redirect(redirect::Policy::none()).pool_max_idle_per_host(0).build()?;
    Ok(cached.get_or_init(|| client).clone())
}

fn build(http: &Http, setting: &Setting, facts: &[(&str, String)], upstream: Option<Bytes>) -> Result<RequestBuilder> {
    let mut request = client(&http.url)?.request(http.method().parse()?, &http.url);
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

/// Returns the URL without the parts that may hold a token.
fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// Turns the request into the one that a redirect asks for, or says why the redirect is not followed.
fn follow(http: &Http, request: &mut Request, status: StatusCode, target: Url) -> Result<()> {
    let (only_reads, place) = ([Method::GET, Method::HEAD].contains(request.method()), shown(&target));
    // Following a 301 or 302 would turn the request into a GET, which could succeed without doing the work.
    let keeps_work = matches!((status.as_u16(), only_reads), (303 | 307 | 308, _) | (301 | 302, true));
    // Headers may hold secrets, so they go to no other origin than the job names.
    let can_follow = keeps_work && request.url().origin() == target.origin();
    ensure!(
        can_follow && http.follow_redirects,
        "it redirects to {place}; if that is a sign-in page, check the job's credentials; {}",
        match can_follow {
            true => "otherwise put it in the job's url, or set `follow_redirects`",
            false => "otherwise put it in the job's url",
        }
    );
    if status == StatusCode::SEE_OTHER && !only_reads {
        (*request.method_mut(), *request.body_mut()) = (Method::GET, None);
        [header::CONTENT_LENGTH, header::CONTENT_TYPE].iter().for_each(|name| _ = request.headers_mut().remove(name));
    }
    *request.url_mut() = target;
    Ok(())
}

async fn exchange(http: &Http, request: RequestBuilder, log: &Log, output: &ShardOutput) -> Result<Outcome> {
    // The URL is removed from errors, because it may hold a token.
    let plain = |error: reqwest::Error| anyhow!(error.without_url());
    let (client, request) = request.build_split();
    let mut request = request.map_err(plain)?;
    for _ in 0..=REDIRECTS {
        let copy = request.try_clone().context("the request cannot be sent")?;
        let mut response = client.execute(copy).await.map_err(plain)?;
        let (status, headers) = (response.status(), response.headers());
        let location = headers.get(header::LOCATION).filter(|_| status.is_redirection());
        let target =
            location.and_then(|location| request.url().join(&String::from_utf8_lossy(location.as_bytes())).ok());
        let hop = target.as_ref().map(|target| format!(", to {}", shown(target))).unwrap_or_default();
        log.write(format!("HTTP {status}{hop}\n").as_bytes()).await;
        let is_expected = http.expects(status.as_u16());
        if let Some(target) = target.filter(|_| !is_expected) {
            follow(http, &mut request, status, target)?;
            continue;
        }
        if let Some(header) = headers.get("daphnis-output") {
            output.set(percent_decode(header.as_bytes()).collect());
        }
        while let Some(bytes) = response.chunk().await.map_err(plain)? {
            log.write(&bytes).await;
        }
        return Ok(if is_expected { Outcome::success() } else { Outcome::failure(format!("HTTP status {status}")) });
    }
    bail!("it redirects too often")
}
