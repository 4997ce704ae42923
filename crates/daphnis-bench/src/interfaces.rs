//! The same features through the command line, the API and the console, in a namespace that has been used.

use anyhow::{Context, Result};
use reqwest::{Client, header, redirect::Policy};

use crate::{
    Options,
    rig::{MANY_SLOTS, Rig, handler, jobs, median_time},
    row,
};

/// Each line has a command, its path in the API, and its page in the console.
const FEATURES: [[&str; 3]; 20] = [
    ["", "", "/"],
    ["jobs", "/jobs", "/jobs"],
    ["export", "/export", "/download"],
    ["runs", "/runs", "/runs"],
    ["attempts wide", "/attempts?job=wide", ""],
    ["status j0", "/jobs/j0/status", "/jobs/j0"],
    ["status wide", "/jobs/wide/status", "/jobs/wide"],
    ["status keys", "/jobs/keys/status", "/jobs/keys"],
    ["status waiters", "/jobs/waiters/status", "/jobs/waiters"],
    ["status root", "/jobs/root/status", "/jobs/root"],
    ["why wide", "/jobs/wide/why", ""],
    ["why waiters", "/jobs/waiters/why", ""],
    ["logs noisy", "", "/jobs/noisy/shard?shard=0"],
    ["logs keys --shard 1", "", "/jobs/keys/shard?shard=1"],
    ["revisions wide", "/jobs/wide/revisions", "/jobs/wide/revisions"],
    ["executors", "/executors", "/executors"],
    ["pool list", "/pools", "/pools"],
    ["calendar list", "/calendars", "/calendars"],
    ["alerts", "/alerts", "/alerts"],
    ["audit", "", "/audit"],
];

pub async fn measure(options: &Options) -> Result<()> {
    for size in options.sizes(10_000) {
        let rig = Rig::start(options, &MANY_SLOTS).await?;
        fill(&rig, size).await?;
        let (url, token) = (rig.fleet.url(), rig.fleet.token());
        let cookie = sign_in(&url, &token).await?;
        let client = Client::builder().no_proxy().tls_certs_only([]).build()?;
        let get = async |prefix: &str, path: &str| {
            let request = client.get(format!("{url}{prefix}{path}"));
            let request = if prefix.starts_with("/api") { request.bearer_auth(&token) } else { request };
            request.header(header::COOKIE, &cookie).send().await?.error_for_status()?.bytes().await?;
            Ok(())
        };
        row(format!("A namespace of size {size}"), "command line, API and console, in ms");
        for [line, path, page] in FEATURES {
            let words: Vec<&str> = line.split(' ').collect();
            let times = [
                time_unless_empty(line, async || rig.fleet.ok(&words).await.map(drop)).await?,
                time_unless_empty(path, async || get("/api/v1/namespaces/default", path).await).await?,
                time_unless_empty(page, async || get("/ns/default", page).await).await?,
            ];
            row(format!("  {}", if line.is_empty() { "Overview" } else { line }), times.join(", "));
        }
    }
    Ok(())
}

async fn time_unless_empty(target: &str, work: impl AsyncFn() -> Result<()>) -> Result<String> {
    if target.is_empty() { Ok("-".into()) } else { Ok(median_time(work).await?.as_millis().to_string()) }
}

/// Makes `size` jobs, shards, keys and waiters for a seat. One job in 40 follows the same job, and fails.
async fn fill(rig: &Rig, size: u32) -> Result<()> {
    let (handler, lines) = (handler()?, 50 * size);
    let plain =
        |job| if job % 40 == 0 { "after: [root], command: 'false'" } else { "schedule: '@yearly', command: 'true'" };
    let special = format!(
        "  root: {{command: 'true'}}
  wide: {{shards: {size}, {handler}}}
  keys: {{shards: {{from: seq {size}}}, {handler}}}
  waiters: {{shards: {size}, pool: one, command: sleep 3600, grace: 1s}}
  noisy: {{command: seq {lines}}}
pools: {{one: 1}}\n"
    );
    rig.fleet.apply(&(jobs(size, |job| plain(job).into()) + &special)).await?;
    for job in ["root", "wide", "keys", "noisy"] {
        rig.fleet.ok(&["trigger", job, "--wait"]).await?;
    }
    rig.fleet.ok(&["trigger", "waiters"]).await?;
    tokio::time::sleep(std::time::Duration::from_millis(size.into())).await;
    Ok(())
}

async fn sign_in(url: &str, token: &str) -> Result<String> {
    let client = Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none()).build()?;
    let request = client.post(format!("{url}/sign-in")).header(header::ORIGIN, url).body(format!("token={token}"));
    let answer = request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded").send().await?;
    let cookie = answer.headers().get(header::SET_COOKIE).context("the console refused the token")?.to_str()?;
    Ok(cookie.split(';').next().unwrap_or_default().into())
}
