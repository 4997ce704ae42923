//! This page searches logs. It does not update itself, because a search is costly and is audited.

use std::time::{Duration, Instant};

use axum::response::{IntoResponse, Response};
use daphnis_http::Result;
use daphnis_model::api::{LogMatch, LogMatches, LogSearch};
use daphnis_service::Operation;
use maud::{Markup, html};

use crate::{
    components::{layout::Section, parts},
    pages::{log, runs},
    request::view::View,
};

/// The search stops for one page once it has this many matches, or has taken this long.
const MATCHES: usize = 100;
const PATIENCE: Duration = Duration::from_secs(3);

async fn search(v: &View) -> Result<LogMatches> {
    let (ns, query, started) = (v.open().await?, &v.query, Instant::now());
    let mut all = LogMatches { next: query.optional("cursor")?, ..LogMatches::default() };
    loop {
        let (grep, job, since) = (query.raw("grep").into(), query.optional("job")?, query.optional("since")?);
        let search = LogSearch { grep, ignore_case: !query.has("case"), job, since, cursor: all.next };
        let step: LogMatches = ns.execute(Operation::SearchLogs(search)).await?;
        all.matches.extend(step.matches);
        all.next = step.next;
        if all.next.is_none() || all.matches.len() >= MATCHES || started.elapsed() > PATIENCE {
            return Ok(all);
        }
    }
}

fn results(v: &View, found: &LogMatches) -> Markup {
    let rows = html! {
        @for LogMatch { job, run, shard, id, line, .. } in &found.matches {
            tr {
                td { a.name href={ (v.log_url(job, *run, *shard)) "#attempt-" (id.fence) } { (job) } }
                td.quiet { (v.time(run.at)) }
                td.quiet { (parts::shard_name(v, *shard, None)) }
                td.wide.detail { pre."match" { (log::readable(line)) } }
            }
        }
    };
    let advice = match found.next {
        Some(_) => v.t("Older logs have not been searched yet.", "更早的日志尚未搜索。"),
        None => v.t("The search has reached the start of its period.", "已搜索到所选时段的起点。"),
    };
    html! {
        section #matches .card {
            @if found.matches.is_empty() { (parts::empty(v.t("No line matches", "没有匹配的行"), advice)) } @else {
                (parts::table(&[v.t("Job", "作业"), v.t("Due", "计划时间"), v.t("Shard", "分片"), v.t("Line", "内容")], rows))
            }
            (parts::older(v, found.next.as_deref()))
        }
    }
}

pub async fn page(v: View) -> Result<Response> {
    let found = if v.query.raw("grep").is_empty() { None } else { Some(search(&v).await) };
    let (title, text, job) = (
        v.t("Search logs", "搜索日志"),
        v.t("Text to find", "要查找的文本"),
        v.t("Job, or empty for all", "作业，留空为全部"),
    );
    let content = html! {
        (parts::heading(&[(v.t("Runs", "运行记录"), v.url("/runs"))], html! { (title) }, html! {}))
        form #filters .filters role="search" {
            input.wide type="search" name="grep" value=(v.query.raw("grep")) placeholder=(text) aria-label=(text);
            input type="search" name="job" value=(v.query.get("job")) placeholder=(job) aria-label=(job);
            (runs::since(&v, "1d"))
            (parts::tick("case", v.t("Match case", "区分大小写"), v.query.has("case")))
            button.button { (v.t("Search", "搜索")) }
        }
        @match &found {
            Some(Ok(found)) => (results(&v, found)),
            Some(Err(error)) => (parts::problem(&v, &error.message)),
            None => {},
        }
    };
    let status = found.and_then(Result::err).map(|error| error.status).unwrap_or_default();
    Ok((status, v.page(Section::Runs, title, content)).into_response())
}
