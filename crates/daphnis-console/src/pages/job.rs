//! This page shows what one job does next, what it has done, and why.

use std::collections::{BTreeMap, BTreeSet};

use axum::response::Response;
use daphnis_engine::{Job, chain::Graph};
use daphnis_http::Result;
use daphnis_model::{
    access::Role,
    control::Roster,
    fleet::Page,
    job::JobSpec,
    keys::is_key_index,
    name::{Name, escape},
    run::State,
};
use maud::{Markup, html};

use crate::{
    components::{
        graph,
        grid::Grid,
        layout::Section,
        parts,
        parts::{ask, card, icon},
        timetable, why,
    },
    request::view::{View, if_in_time, with_query},
};

const OWNERS: usize = 12;

/// Draws the heading that all pages of a job share. `tab` is the end of the current page's path.
pub fn heading(v: &View, job: &Job, chain: &Graph, tab: &str) -> Markup {
    let url = |path: &str| v.job_url(&job.name, path);
    let is_enabled = job.control.current.enabled;
    let title = html! {
        (job.name)
        @if !is_enabled { (parts::badge(State::Skipped, v.t("Disabled", "已禁用"))) }
    };
    let actions = html! {
        @if v.may(Role::Operator) {
            (ask(&url("/trigger"), "primary", "running", v.t("Trigger", "立即执行")))
            (ask(&url("/force-stop"), "danger", "stopped", v.t("Force-stop", "强制停止")))
            @if is_enabled {
                (ask(&url("/disable"), "", "", v.t("Disable", "禁用")))
            } @else {
                (ask(&url("/enable"), "", "", v.t("Enable", "启用")))
            }
        }
        @if v.may(Role::Editor) { a.button href=(url("/edit")) { (v.t("Edit", "编辑")) } }
        details.menu {
            summary.button { (v.t("More", "更多")) (icon("down")) }
            div {
                @if v.may(Role::Operator) && timetable::has_times(chain, job) {
                    a href=(url("/backfill")) data-ask { (v.t("Backfill", "补跑")) }
                }
                @if v.may(Role::Operator) && job.spec.tasks().any(|task| task.handler().is_some()) {
                    a href=(url("/reload")) data-ask { (v.t("Reload", "重新加载")) }
                }
                @if v.may(Role::Operator) {
                    a href=(with_query(&v.url("/silence"), &[("job", &job.name)])) data-ask { (v.t("Silence", "静默")) }
                }
                a href=(with_query(&v.url("/search-logs"), &[("job", &job.name)])) { (v.t("Search logs", "搜索日志")) }
                a href=(with_query(&v.url("/download"), &[("job", &job.name)])) { (v.t("Download", "下载")) }
                @if v.may(Role::Editor) {
                    a href=(with_query(&v.url("/new"), &[("copy", &job.name)])) { (v.t("Copy", "复制")) }
                    a.danger href=(url("/delete")) data-ask { (v.t("Delete", "删除")) }
                }
            }
        }
    };
    let tabs = [
        ("", v.t("Status", "状态")),
        ("/runs", v.t("Runs", "运行记录")),
        ("/definition", v.t("Definition", "定义")),
        ("/revisions", v.t("Revisions", "版本")),
    ];
    html! {
        (parts::heading(&[(v.t("Jobs", "作业"), v.url("/jobs"))], title, actions))
        p.lead { @if let Some(text) = &job.spec.description { span { (text) } } (parts::labels(&job.spec.labels)) (limits(v, &job.spec)) }
        nav.tabs aria-label=(job.name) {
            @for (path, label) in tabs { a href=(url(path)) aria-current=[(path == tab).then_some("page")] { (label) } }
            a href=(with_query(&v.url("/alerts"), &[("subject", &job.name)])) { (v.t("Alerts", "告警")) }
        }
    }
}

pub async fn page(v: View) -> Result<Response> {
    let ns = v.open().await?;
    let (v, job, chain) = v.of_job(&ns).await?;
    let zone = chain.zone(&job.name);
    let (jobs, placement) = (ns.recent_jobs().await?, ns.placement().await?);
    let (grid, why, graph) = tokio::join!(
        if_in_time(Grid::read(&v, &ns, &job)),
        if_in_time(why::explain(&v, &ns, &job.name, &zone)),
        if_in_time(graph::draw(&v, &ns, &jobs, &job))
    );
    let content = html! {
        (heading(&v, &job, &chain, ""))
        div.columns.lopsided {
            @if let Some(why) = why { (why) }
            (timetable::draw(&v, &job, &chain))
        }
        @match grid {
            Some(grid) => (grid.draw()),
            None => (parts::no_history(&v)),
        }
        div.columns.lopsided { @if let Some(graph) = graph { (graph) } (owners(&v, &job, &placement)) }
    };
    Ok(v.live_page(Section::Jobs, &job.name, content))
}

/// Shows how many of the job's keys each executor has.
fn keys(v: &View, job: &Job, placement: &BTreeMap<Name, Page>) -> Markup {
    let count = |page: &Page| page.get(&job.name).into_iter().flatten().filter(|index| is_key_index(**index)).count();
    let owners: Vec<_> =
        placement.iter().map(|(executor, page)| (executor, count(page))).filter(|(_, keys)| *keys > 0).collect();
    let body = html! {
        ul #owners .list {
            @for (executor, keys) in owners.iter().take(OWNERS) {
                li { a.name.wide href=(v.executor_url(executor)) { (executor) } span.number { (keys) } }
            }
            @if owners.is_empty() { li.quiet { (v.t("No executor has a key of it now.", "当前没有执行器在处理该作业的键。")) } }
        }
        div.padded { (parts::shard_search(v, &job.name, None)) }
    };
    card(
        v.t("Where its keys are", "键的分配"),
        html! { small { (v.shards(owners.iter().map(|(_, keys)| keys).sum::<usize>())) } },
        body,
    )
}

/// Lists the limits of the job, if it has any.
fn limits(v: &View, spec: &JobSpec) -> Markup {
    html! {
        @if let Some(most) = spec.max_parallel { span.chip { (say!(v, "at most {most} at once", "最多并行 {most} 个")) } }
        @for pool in spec.pools().collect::<BTreeSet<_>>() {
            a.chip href={ (v.url("/pools")) "#pool-" (escape(pool)) } { (say!(v, "pool {pool}", "资源池 {pool}")) }
        }
        @if let Some(memory) = spec.memory { span.chip { (say!(v, "memory {memory}", "内存 {memory}")) } }
    }
}

fn owners(v: &View, job: &Job, placement: &BTreeMap<Name, Page>) -> Markup {
    let roster = &job.control.current.roster;
    if *roster == Roster::Listing {
        return keys(v, job, placement);
    }
    let shards_of = |page: &Page| {
        let mut shards: Vec<u32> =
            page.get(&job.name)?.iter().filter_map(|record_index| roster.shard(*record_index)).collect();
        shards.sort_unstable();
        Some(shards).filter(|shards| !shards.is_empty())
    };
    let owners: Vec<_> = placement.iter().filter_map(|(executor, page)| Some((executor, shards_of(page)?))).collect();
    let ownerless = (roster.len() as usize).saturating_sub(owners.iter().map(|(_, shards)| shards.len()).sum());
    let body = html! {
        ul #owners .list {
            @for (executor, shards) in owners.iter().take(OWNERS) {
                li {
                    a.name href=(v.executor_url(executor)) { (executor) }
                    @let list = parts::shorten(&parts::ranges(shards), 120);
                    span.wide.quiet { (say!(v, "shard {list}", "分片 {list}")) }
                    span.number { (shards.len()) }
                }
            }
            @if owners.len() > OWNERS {
                @let more = owners.len() - OWNERS;
                li.quiet { (say!(v, "and {more} more executors", "另有 {more} 个执行器")) }
            }
            @if ownerless > 0 || owners.is_empty() {
                li { span.wide { (v.t("No executor", "未分配")) } span.number { (ownerless) } }
            }
        }
    };
    card(v.t("Where its shards are", "分片分配"), html! { small { (v.shards(roster.len())) } }, body)
}
