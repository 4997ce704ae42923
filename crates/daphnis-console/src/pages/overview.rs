//! This is the front page of a namespace.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use axum::response::{IntoResponse, Redirect, Response};
use daphnis_clock::wall as now;
use daphnis_engine::alerts::Incident;
use daphnis_http::Result;
use daphnis_model::{
    access::Role,
    api::{ExecutorRow, ExecutorState},
    name::Name,
    time::{DAY, HOUR, MINUTE, Millis, WallTime, timestamp},
};
use daphnis_service::{Jobs, UnfinishedAttempt};
use maud::{Markup, html};

use crate::{
    components::{
        attention::{Attention, Concern},
        charts::Chart,
        layout::Section,
        needs_attention::NeedsAttention,
        parts,
        parts::{card, icon},
    },
    pages::{executors, silences},
    request::view::{View, if_in_time},
    translations::preferences::grouped,
};

const ROWS: usize = 6;
/// The longest runs are looked for among this many attempts, many of which may be of one run or of services.
const OLDEST_ATTEMPTS: u32 = 2000;
/// Each time range has its value in the query, its length, and the length of one bar.
const RANGES: [(&str, Millis, Millis); 4] =
    [("", HOUR, MINUTE), ("6h", 6 * HOUR, 5 * MINUTE), ("24h", DAY, 20 * MINUTE), ("7d", 7 * DAY, 2 * HOUR)];

/// Redirects to the token's namespace. A token for the whole cluster goes to the first namespace that is in use.
pub async fn home(mut v: View) -> Response {
    let namespaces = v.service.namespaces(&v.principal).await.unwrap_or_default();
    let used = namespaces.into_iter().filter(|row| row.jobs + row.executors > 0).map(|row| row.name);
    v.namespace = used.min_by_key(|name| *name != v.namespace).unwrap_or(v.namespace);
    Redirect::to(&v.url("")).into_response()
}

pub async fn page(v: View) -> Result<Response> {
    let ns = v.open().await?;
    let (jobs, fleet) = (ns.recent_jobs().await?, ns.recent_fleet().await?);
    let (_, length, step) = RANGES.into_iter().find(|(key, ..)| *key == v.query.get("range")).unwrap_or(RANGES[0]);
    let from = now().floor(step) + step - length;
    let (attention, executors, incidents, channels, silences, running, activity, failures) = tokio::join!(
        Attention::read(&ns, &jobs),
        if_in_time(ns.executors()),
        if_in_time(ns.live_incidents()),
        if_in_time(ns.channels()),
        if_in_time(ns.silences()),
        if_in_time(ns.unfinished_attempts(None, OLDEST_ATTEMPTS)),
        if_in_time(ns.activity(from, step)),
        if_in_time(ns.failures_since(from)),
    );
    let attention = attention?;
    let known = incidents.as_deref().zip(channels.as_deref()).filter(|_| attention.has_history);
    let title = v.t("Overview", "概览");
    let enabled = grouped(jobs.values().filter(|job| job.control.current.enabled).count() as u64);
    let (all, members) = (v.jobs(jobs.len()), v.count(fleet.members.len(), "executor", "个执行器"));
    let summary = say!(v, "{all}, {enabled} enabled, on {members}", "{all}，{enabled} 个已启用，{members}");
    let ranges = [
        ("", v.t("1h", "1 小时")),
        ("6h", v.t("6h", "6 小时")),
        ("24h", v.t("24h", "24 小时")),
        ("7d", v.t("7d", "7 天")),
    ];
    let content = html! {
        (parts::heading(&[], html! { (title) small { (summary) } }, html! {
            (parts::segments(&v, "range", &ranges))
            @if v.may(Role::Operator) { (parts::ask(&v.url("/pause"), "", "", v.t("Pause", "暂停"))) }
        }))
        @if known.is_none() { (parts::no_history(&v)) }
        @if jobs.is_empty() { (first_steps(&v)) } @else {
            div.tiles {
                @for concern in Concern::ALL {
                    @let count = attention.jobs(concern).map(|jobs| jobs.len() as u32);
                    a class={ "tile s-" (concern.sign()) @if count.unwrap_or(0) == 0 { " calm" } }
                        href=(v.url(&format!("/jobs?state={}", concern.key()))) {
                        span { (icon(concern.sign().as_str())) (concern.label(&v)) }
                        b { (parts::or_unknown(count)) }
                        small { (concern.meaning(&v)) }
                    }
                }
            }
            @if let Some((incidents, channels)) = known {
                (NeedsAttention { v: &v, jobs: &jobs, fleet: &fleet, attention: &attention, incidents, channels }.draw())
            }
            (silences::draw(&v, silences.as_deref().unwrap_or_default()))
        }
        @if let Some(activity) = &activity {
            @let chart = Chart { prefs: &v, from, step, steps: length / step, activity };
            div.columns { (chart.outcomes()) (chart.lateness()) }
        }
        div.columns {
            @if let Some(executors) = &executors { (fleet_card(&v, executors)) }
            @if let Some(running) = &running { (longest_running(&v, running, &jobs)) }
            (next_up(&v, &jobs))
            @if let Some(failures) = &failures { (most_failing(&v, failures, &jobs)) }
        }
    };
    Ok(v.live_page(Section::Overview, title, content))
}

pub fn first_steps(v: &View) -> Markup {
    html! {
        section.card { div.empty {
            b { (v.t("No jobs yet", "还没有作业")) }
            p { (parts::prose(v.t(
                "Write one here, upload a file from Saturn, ElasticJob or cron, or run `daphnis apply -f jobs.yaml`.",
                "在此新建作业、上传 Saturn、ElasticJob 或 cron 的文件，或运行 `daphnis apply -f jobs.yaml`。",
            ))) }
            @if v.may(Role::Editor) {
                div.actions {
                    a.button.primary href=(v.url("/new")) { (icon("plus")) (v.t("New job", "新建作业")) }
                    a.button href=(v.url("/upload")) { (icon("upload")) (v.t("Upload", "上传")) }
                }
            }
        } }
    }
}

/// Services are left out, because they are meant to run for ever.
fn longest_running(v: &View, attempts: &[UnfinishedAttempt], jobs: &Jobs) -> Markup {
    let mut seen = BTreeSet::new();
    let is_shown = |attempt: &&UnfinishedAttempt| jobs.get(&attempt.job).is_none_or(|job| !job.spec.service);
    let shown: Vec<_> = attempts
        .iter()
        .filter(is_shown)
        .filter(|attempt| seen.insert((&attempt.job, attempt.run)))
        .take(ROWS)
        .collect();
    let body = html! {
        @if shown.is_empty() { p.fine.quiet { (v.t("No run is in progress.", "没有进行中的运行。")) } }
        ul #longest .list {
            @for attempt in shown {
                li {
                    span.wide { a.name href=(v.run_url(&attempt.job, attempt.run)) { (attempt.job) } }
                    span.quiet { (parts::took(v, Some(timestamp(attempt.started_at)), None)) }
                }
            }
        }
    };
    card(v.t("Running longest", "运行最久"), html! {}, body)
}

fn fleet_card(v: &View, executors: &[ExecutorRow]) -> Markup {
    let mut shown: Vec<&ExecutorRow> = executors.iter().collect();
    shown.sort_by_key(|row| (!row.leader, row.state == ExecutorState::Active));
    let body = html! {
        @if executors.is_empty() { (executors::none_connected(v)) }
        ul.list {
            @for row in shown.iter().take(ROWS) {
                li {
                    span.wide {
                        a.name href=(v.executor_url(&row.name)) { (row.name) } " "
                        @if row.leader { span.chip.accent { (v.t("Leader", "主节点")) } }
                        @if row.state != ExecutorState::Active { (executors::state(v, row)) }
                    }
                    @let (running, shards) = (parts::or_unknown(row.running), v.shards(row.shards));
                    span.quiet { (say!(v, "{running} running · {shards}", "{running} 个运行中 · {shards}")) }
                }
            }
        }
    };
    let all = html! { a href=(v.url("/executors")) { (v.count(executors.len(), "executor", "个执行器")) } };
    card(v.t("Fleet", "集群"), all, body)
}

fn next_up(v: &View, jobs: &Jobs) -> Markup {
    let (now, mut fires) = (now(), Vec::<(WallTime, &Name)>::new());
    for job in jobs.values().filter(|job| job.control.current.enabled) {
        let fire = job.upcoming_fire(now).and_then(|fire| job.spec.first_allowed_fire(fire));
        fires.extend(fire.map(|fire| (fire + job.jitter(&job.spec, fire), &job.name)));
    }
    if fires.len() > ROWS {
        fires.select_nth_unstable(ROWS);
        fires.truncate(ROWS);
    }
    fires.sort_unstable();
    let body = html! {
        @if fires.is_empty() { p.fine.quiet { (v.t("No enabled job has a fire ahead.", "没有即将触发的作业。")) } }
        ul.list {
            @for (fire, name) in fires {
                li {
                    span.wide { a.name href=(v.job_url(name, "")) { (name) } }
                    span.quiet { (v.for_row(jobs, name).ago(fire)) }
                }
            }
        }
    };
    card(v.t("Fires next", "即将触发"), html! {}, body)
}

fn most_failing(v: &View, incidents: &[Incident], jobs: &Jobs) -> Markup {
    let mut counts: BTreeMap<&Name, u64> = BTreeMap::new();
    for incident in incidents.iter().filter(|incident| jobs.contains_key(&incident.subject)) {
        *counts.entry(&incident.subject).or_default() += incident.times;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let body = html! {
        @if counts.is_empty() { p.fine.quiet { (v.t("Nothing failed in this period.", "该时段内没有失败。")) } }
        ul.list.s-failed {
            @for (name, count) in counts.iter().take(ROWS) {
                li {
                    span.wide { a.name href=(v.job_url(name, "")) { (name) } }
                    (parts::meter(*count, counts[0].1))
                    span.number { (grouped(*count)) }
                }
            }
        }
    };
    let meaning =
        v.t("Failed shards, in alerts that were open in this period", "该时段内出现过的告警所累计的失败分片数");
    card(v.t("Fails most", "失败最多"), html! { small title=(meaning) { (v.t("failed shards", "失败分片数")) } }, body)
}
