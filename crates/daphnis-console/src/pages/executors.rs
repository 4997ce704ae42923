//! These pages show the fleet and single executors, and give commands to executors.

use std::collections::BTreeSet;

use axum::response::Response;
use daphnis_engine::alerts::Incident;
use daphnis_http::{Error, Result};
use daphnis_model::{
    access::Role,
    alert::AlertEvent,
    api::{DeclaredDead, ExecutorRow, ExecutorState},
    fleet::Page,
    keys::LISTING,
    name::{Name, escape},
    run::State,
    time::{Limit, NOTABLE_SKEW, SECOND, WallTime},
};
use daphnis_service::{ErrorKind, Jobs, NamespaceHandle, Operation, UnfinishedAttempt};
use maud::{Markup, html};

use crate::{
    components::{
        absent_hosts,
        dialog::Dialog,
        layout::Section,
        parts,
        parts::{ask, card},
    },
    request::view::{View, if_in_time},
    translations::preferences::grouped,
};

const PAGE: usize = 50;
const SHOWN_ATTEMPTS: u32 = 100;

pub fn none_connected(v: &View) -> Markup {
    let command = format!("daphnis executor --zookeeper HOSTS --namespace {}", v.namespace.in_shell());
    let advice = say!(v, "Nothing runs until one is: `{command}`", "没有执行器就无法运行作业：`{command}`");
    parts::empty(v.t("No executor is connected", "没有已连接的执行器"), &advice)
}

pub fn state(v: &View, row: &ExecutorRow) -> Markup {
    match row.state {
        ExecutorState::Active => parts::badge(State::Succeeded, v.t("Active", "在线")),
        ExecutorState::Unhealthy => parts::badge(State::Failed, v.t("Unhealthy", "异常")),
        ExecutorState::Draining => parts::badge(State::Stopping, v.t("Draining", "排空中")),
        ExecutorState::Drained => parts::badge(State::Stopped, v.t("Drained", "已排空")),
        ExecutorState::Leaving => parts::badge(State::Stopping, v.t("Leaving", "退出中")),
        ExecutorState::Restarting => parts::badge(State::Stopping, v.t("Restarting", "重启中")),
        ExecutorState::Offline => parts::badge(State::Lost, v.t("Offline", "离线")),
    }
}

/// Returns the total weight of an executor's shards. The leader balances this weight across executors.
fn load(page: Option<&Page>, jobs: &Jobs) -> u64 {
    let weight = |name| jobs.get(name).and_then(|job| job.spec.placement.load).unwrap_or(1);
    page.into_iter().flatten().map(|(name, indexes)| u64::from(weight(name)) * indexes.len() as u64).sum()
}

fn orders(v: &View, row: &ExecutorRow, class: &str) -> Markup {
    let url = |order: &str| format!("{}/{order}", v.executor_url(&row.name));
    html! {
        @if v.may(Role::Operator) && !matches!(row.state, ExecutorState::Leaving | ExecutorState::Restarting) {
            @if row.state.is_in_service() {
                (ask(&url("drain"), class, "", v.t("Drain", "排空")))
            } @else {
                (ask(&url("undrain"), class, "", v.t("Undrain", "恢复")))
            }
            @if row.pid.is_some() { (ask(&url("restart"), class, "", v.t("Restart", "重启"))) }
        }
    }
}

/// Lists executors that are no longer connected, although their attempts have no outcome yet.
fn out_of_reach(v: &View, names: BTreeSet<&Name>) -> Markup {
    html! {
        @for name in names {
            p.callout.warning {
                (say!(
                    v,
                    "{name} is out of reach. Its attempts may still be running, so their shards wait. ",
                    "{name} 已失联。其任务可能仍在运行，因此相应分片需要等待。"
                ))
                (parts::declare_dead_button(v, name, "small"))
            }
        }
    }
}

/// Lists the executors that were lost and have not come back.
fn lost(v: &View, incidents: &[Incident]) -> Markup {
    let lost = incidents
        .iter()
        .filter(|incident| incident.event == AlertEvent::ExecutorLost && incident.resolved_at.is_none());
    html! {
        @for Incident { subject, last_at, .. } in lost.take(PAGE) {
            p.callout.s-lost id={ "lost-" (escape(subject)) } {
                (say!(v, "{subject} was lost, and has not come back: ", "{subject} 已失联，尚未恢复连接：")) (v.time(*last_at))
            }
        }
    }
}

/// Shows what the executor cannot start, and why.
fn trouble(v: &View, row: &ExecutorRow) -> Markup {
    html! {
        @if let Some(problem) = row.unhealthy.as_ref().map(|problem| v.message(problem)) {
            p.callout.warning { (say!(v, "It can start nothing: {problem}", "无法启动任何任务：{problem}")) }
        }
        @for (job, reason) in &row.cannot_start {
            p.callout.warning {
                (v.t("It could not start ", "无法启动 ")) a href=(v.job_url(job, "")) { (job) } (v.t(": ", "：")) (v.message(reason))
            }
        }
    }
}

/// Says what makes the executor disagree with others on the time of a fire.
fn skew(v: &View, row: &ExecutorRow) -> Markup {
    let length = v.length(row.clock_skew_ms.abs() / SECOND * SECOND);
    html! {
        @if let Some((own, other)) = row.zone_data.as_ref().zip(row.zone_data_of_server.as_ref()) {
            (parts::badge(State::Missed, &say!(v, "Time zone data {own}, and the server has {other}", "时区数据为 {own}，服务器为 {other}")))
        }
        @if row.clock_skew_ms.abs() >= NOTABLE_SKEW {
            (parts::badge(State::Missed, &say!(v, "Clock off by {length}", "时钟偏差 {length}")))
        }
    }
}

pub async fn page(v: View) -> Result<Response> {
    let ns = v.open().await?;
    let (executors, placement, jobs) = (ns.executors().await?, ns.placement().await?, ns.recent_jobs().await?);
    let unfinished_attempts = if_in_time(ns.unfinished_attempts(None, SHOWN_ATTEMPTS + 1)).await;
    let heaviest = placement.values().map(|page| load(Some(page), &jobs)).max().unwrap_or(0);
    let versions: BTreeSet<&String> = executors.iter().filter_map(|row| row.version.as_ref()).collect();
    let (shown, pager) = parts::paged(&v, &executors, PAGE);
    let is_connected = |name: &Name| executors.iter().any(|row| row.name == *name && row.pid.is_some());
    let missing =
        unfinished_attempts.iter().flatten().map(|attempt| &attempt.executor).filter(|name| !is_connected(name));
    let columns = [
        v.t("Executor", "执行器"),
        v.t("State", "状态"),
        v.t("Load", "负载"),
        v.t("Slots in use", "槽位占用"),
        v.t("Labels", "标签"),
        v.t("Version", "版本"),
        "",
    ];
    let rows = html! {
        @for row in shown {
            @let load = load(placement.get(&row.name), &jobs);
            tr id={ "executor-" (escape(&row.name)) } {
                td {
                    a.name href=(v.executor_url(&row.name)) { (row.name) } " "
                    @if row.leader { span.chip.accent { (v.t("Leader", "主节点")) } }
                    @if let Some(started) = row.started_at {
                        small { (v.t("Started ", "启动于 ")) (v.ago(WallTime::from(started))) }
                    }
                }
                td {
                    (state(&v, row)) (skew(&v, row))
                    @if !row.cannot_start.is_empty() {
                        @let jobs = v.jobs(row.cannot_start.len());
                        small { (say!(v, "Cannot start {jobs}", "无法启动 {jobs}")) }
                    }
                }
                td.number { (parts::meter(load, heaviest)) " " (grouped(load)) small { (v.shards(row.shards)) } }
                td.number {
                    @if let Some(running) = row.running { (parts::meter(running.into(), row.slots.into())) " " }
                    (parts::or_unknown(row.running)) " / " (row.slots)
                    @let spare = row.failover_slots;
                    small { (say!(v, "and {spare} for failover", "另有 {spare} 个用于故障转移")) }
                }
                td.wide { (parts::labels(&row.labels)) @if row.reserved { small { (reserved(&v)) } } }
                td.quiet { (row.version.as_deref().unwrap_or("–")) }
                td { div.actions { (orders(&v, row, "small")) } }
            }
        }
    };
    let title = v.t("Executors", "执行器");
    let actions =
        html! { @if v.may(Role::Operator) { (ask(&v.url("/rebalance"), "", "", v.t("Rebalance", "重新均衡"))) } };
    let content = html! {
        (parts::heading(&[], html! { (title) small { (v.count(executors.len(), "executor", "个执行器")) } }, actions))
        @if versions.len() > 1 {
            p.callout.warning { (v.t("The executors are not all at one version.", "各执行器的版本不一致。")) }
        }
        (out_of_reach(&v, missing.collect()))
        (lost(&v, if_in_time(ns.live_incidents()).await.as_deref().unwrap_or_default()))
        (absent_hosts::draw(&v, &absent_hosts::find(&jobs, &executors)))
        section.card {
            @if executors.is_empty() { (none_connected(&v)) } @else { (parts::table(&columns, rows)) (pager) }
        }
        (attempts(&v, &jobs, unfinished_attempts.as_deref()))
    };
    Ok(v.live_page(Section::Executors, title, content))
}

fn attempts(v: &View, jobs: &Jobs, unfinished_attempts: Option<&[UnfinishedAttempt]>) -> Markup {
    let Some(unfinished_attempts) = unfinished_attempts else { return parts::no_history(v) };
    let columns = [
        v.t("State", "状态"),
        v.t("Job", "作业"),
        v.t("Shard", "分片"),
        v.t("Executor", "执行器"),
        v.t("Started", "开始于"),
        "",
    ];
    let rows = html! {
        @for attempt in unfinished_attempts.iter().take(SHOWN_ATTEMPTS as usize) {
            tr {
                td { (parts::state(v, attempt.state)) }
                td.wide {
                    a.name href=(v.run_url(&attempt.job, attempt.run)) { (attempt.job) }
                    @if let Some(stage) = &attempt.stage { " " small.inline { (stage) } }
                }
                td.number { (parts::shard_name(v, attempt.shard, None)) }
                td { a href=(v.executor_url(&attempt.executor)) { (attempt.executor) } }
                td.quiet { (v.for_row(jobs, &attempt.job).ago(attempt.started_at)) }
                td { a.button.small href=(v.log_url(&attempt.job, attempt.run, attempt.shard)) { (v.t("Log", "日志")) } }
            }
        }
    };
    let body = match unfinished_attempts {
        [] => html! { p.fine.quiet { (v.t("Nothing is running.", "没有运行中的任务。")) } },
        _ => parts::table(&columns, rows),
    };
    let aside = html! {
        @if unfinished_attempts.len() > SHOWN_ATTEMPTS as usize {
            small { (say!(v, "The {SHOWN_ATTEMPTS} oldest", "最早的 {SHOWN_ATTEMPTS} 个")) }
        }
    };
    card(v.t("Running attempts", "运行中的任务"), aside, body)
}

fn named(executors: Vec<ExecutorRow>, name: &Name) -> Result<ExecutorRow> {
    let row = executors.into_iter().find(|row| row.name == *name);
    row.ok_or_else(|| Error::not_found(format!("no executor `{name}` is connected")))
}

pub async fn one(v: View) -> Result<Response> {
    let ns = v.open().await?;
    let name: Name = v.part("name")?;
    let unfinished_attempts = if_in_time(ns.unfinished_attempts(Some(&name), SHOWN_ATTEMPTS + 1)).await;
    let (executors, jobs) = (ns.executors().await?, ns.recent_jobs().await?);
    let mut absent = absent_hosts::find(&jobs, &executors);
    absent.retain(|host, _| **host == name);
    let has_attempts = unfinished_attempts.iter().flatten().next().is_some();
    let is_remembered = if_in_time(ns.executor_names()).await.is_some_and(|names| names.contains(&name));
    let row = match named(executors, &name) {
        Err(_) if has_attempts || is_remembered || !absent.is_empty() => {
            let content = html! {
                (parts::heading(&[(v.t("Executors", "执行器"), v.url("/executors"))], html! { (name) }, html! {}))
                @if has_attempts { (out_of_reach(&v, [&name].into())) } @else {
                    p.callout.s-lost { (v.t("It is not connected.", "该执行器未连接。")) }
                }
                (absent_hosts::draw(&v, &absent))
                (attempts(&v, &jobs, unfinished_attempts.as_deref()))
            };
            return Ok(v.live_page(Section::Executors, &name, content));
        }
        row => row?,
    };
    let page = ns.placement().await?.remove(&row.name).unwrap_or_default();
    let owned: Vec<_> = page.iter().filter_map(|(name, indexes)| Some((jobs.get(name)?, indexes))).collect();
    let (shown, pager) = parts::paged(&v, &owned, PAGE);
    let shards = html! {
        @if owned.is_empty() { p.fine.quiet { (v.t("It owns no shard.", "未分配任何分片。")) } }
        ul.list {
            @for (job, indexes) in shown {
                @let shards: BTreeSet<u32> = indexes.iter().filter_map(
                    |record_index| job.control.current.roster.shard(*record_index).filter(|shard| *shard != LISTING)
                ).collect();
                li {
                    span.wide { a.name href=(v.job_url(&job.name, "")) { (job.name) } }
                    @let list = parts::shorten(&parts::ranges(&Vec::from_iter(shards)), 30);
                    @if !list.is_empty() { span.quiet { (say!(v, "shard {list}", "分片 {list}")) } }
                }
            }
        }
        (pager)
    };
    let title = html! {
        (row.name) (state(&v, &row)) (skew(&v, &row)) @if row.leader { span.chip.accent { (v.t("Leader", "主节点")) } }
    };
    let actions = html! { (orders(&v, &row, "")) (parts::declare_dead_button(&v, &row.name, "")) };
    let content = html! {
        (parts::heading(&[(v.t("Executors", "执行器"), v.url("/executors"))], title, actions))
        (trouble(&v, &row))
        dl.facts.card {
            div { dt { (v.t("Load", "负载")) } dd { (grouped(load(Some(&page), &jobs))) } }
            div {
                dt { (v.t("Slots in use", "槽位占用")) } dd { (parts::or_unknown(row.running)) " / " (row.slots) " + " (row.failover_slots) }
            }
            @if let (Some(host), Some(pid)) = (&row.host, row.pid) {
                div { dt { (v.t("Host and process", "主机与进程")) } dd { (host) " · " (pid) } }
            }
            @if let Some(version) = &row.version { div { dt { (v.t("Version", "版本")) } dd { (version) } } }
            @if let Some(version) = &row.zone_data { div { dt { (v.t("Time zone data", "时区数据")) } dd { (version) } } }
            @if row.allows_drills { div { dt { (v.t("Live drills", "线上演练")) } dd { (v.t("Allowed", "允许")) } } }
            @if let Some(at) = row.started_at {
                div { dt { (v.t("Started", "启动于")) } dd { (v.time(WallTime::from(at))) } }
            }
            @if let Some(timeout) = row.session_timeout {
                div { dt { (v.t("Session timeout", "会话超时")) } dd { (v.length(timeout.0)) } }
            }
            @if row.reserved { div { dt { (v.t("Jobs", "作业")) } dd { (reserved(&v)) } } }
            @if !row.labels.is_empty() { div { dt { (v.t("Labels", "标签")) } dd { (parts::labels(&row.labels)) } } }
        }
        (attempts(&v, &jobs, unfinished_attempts.as_deref()))
        (card(v.t("Its shards", "分配的分片"), html! { small { (v.shards(row.shards)) } }, shards))
    };
    Ok(v.live_page(Section::Executors, &row.name, content))
}

pub async fn order(v: View) -> Result<Response> {
    let (ns, name, order) = (v.open().await?, v.part::<Name>("name")?, v.part::<String>("order")?);
    let (verb, effect) = match &*order {
        "drain" => (
            v.t("Drain", "排空"),
            v.t(
                "It takes no new work, and its shards move to the others. Running attempts finish, and services move. It lasts until you undrain it.",
                "不再接收新任务，其分片将迁往其他执行器。运行中的任务会继续完成。排空状态持续到手动恢复为止。",
            ),
        ),
        "undrain" => (v.t("Undrain", "恢复"), v.t("It takes work again.", "重新开始接收任务。")),
        "restart" => (
            v.t("Restart", "重启"),
            v.t(
                "It takes no new work, waits for its attempts, and starts again.",
                "不再接收新任务，等待运行中的任务结束后重启。",
            ),
        ),
        _ => return Err(Error::not_found("there is no such order")),
    };
    let back = v.url("/executors");
    let dialog = async {
        let (executors, fleet, jobs) = (ns.executors().await?, ns.recent_fleet().await?, ns.recent_jobs().await?);
        let title = say!(v, "{verb} {name}?", "{verb} {name}？");
        if let Some(expecting) = absent_hosts::find(&jobs, &executors).get(&name).filter(|_| order == "drain") {
            let body = html! {
                p { (absent_hosts::effect(&v, expecting)) }
                p { (v.t("If it comes back, it takes no work until you undrain it.", "即使它重新上线，在手动恢复前也不会接收任务。")) }
            };
            return Ok(Dialog::new(title, verb, &back, body).destructive());
        }
        let row = named(executors, &name)?;
        let page = ns.placement().await?.remove(&name).unwrap_or_default();
        let stranded = page.keys().filter_map(|job| jobs.get(job)).filter(|job| {
            job.control.current.enabled && fleet.eligible(&job.spec.placement).all(|(id, _)| id.name == name)
        });
        let stranded: Vec<&str> = stranded.map(|job| &*job.name).collect();
        let (shards, running) =
            (v.shards(row.shards), row.running.map(|count| v.count(count, "running attempt", "个运行中的任务")));
        let running = running.unwrap_or(v.t("an unknown number of running attempts", "数量未知的运行中任务").into());
        let risk = if order == "restart" {
            restart_risk(&v, &ns, &row, &page, &jobs).await
        } else {
            html! {}
        };
        let body = html! {
            ul.hits { li { (say!(v, "It has {shards} and {running}.", "现有 {shards}、{running}。")) } }
            p { (effect) }
            (risk)
            @if !stranded.is_empty() && order != "undrain" {
                @let (count, names) = (v.jobs(stranded.len()), parts::shorten(&stranded.join(", "), 200));
                p.callout.warning {
                    (say!(v, "No other executor can run {count}: {names}", "有 {count}无法在其他执行器上运行：{names}"))
                }
            }
        };
        let dialog = Dialog::new(title, verb, &back, body);
        Ok(Dialog { is_destructive: order != "undrain", ..dialog })
    };
    let command = async {
        let executor = name.clone();
        let operation = match &*order {
            "restart" => Operation::Restart { executor },
            _ => Operation::SetDrained { executor, drained: order == "drain" },
        };
        ns.execute::<()>(operation).await?;
        Ok(v.done(&back, say!(v, "{verb}: {name} has the order.", "已向 {name} 下达{verb}指令。")))
    };
    v.ask(Role::Operator, dialog, command).await
}

/// Says when a restart ends running attempts, and which jobs would then not run again.
async fn restart_risk(v: &View, ns: &NamespaceHandle, row: &ExecutorRow, owned: &Page, jobs: &Jobs) -> Markup {
    let limit = match row.drain_timeout {
        Some(Limit(None)) => return html! {},
        Some(Limit(Some(limit))) => v.length(limit.0),
        None => v.t("its drain timeout", "排空超时").into(),
    };
    // Without history, any job that has a shard there may be running.
    let running = if_in_time(ns.unfinished_attempts(Some(&row.name), u32::MAX)).await;
    let names: BTreeSet<Name> =
        running.map_or_else(|| owned.keys().cloned().collect(), |all| all.into_iter().map(|one| one.job).collect());
    let at_risk: Vec<Name> =
        names.into_iter().filter(|name| jobs.get(name).is_some_and(|job| !job.spec.fails_over())).collect();
    html! {
        p.callout.warning {
            (say!(v, "Attempts that still run after {limit} are killed. ", "{limit}后仍在运行的任务将被终止。"))
            @if !at_risk.is_empty() {
                (v.t("These jobs do not fail over, so they would not run again: ", "以下作业不进行故障转移，因此不会重新运行："))
                (parts::job_links(v, &at_risk))
            }
        }
    }
}

pub async fn declare_dead(v: View) -> Result<Response> {
    let (ns, name, back) = (v.open().await?, v.part::<Name>("name")?, v.url("/executors"));
    let dialog = async {
        let title = say!(v, "Declare {name} dead?", "宣告 {name} 宕机？");
        let plan =
            match ns.execute::<DeclaredDead>(Operation::DeclareDead { executor: name.clone(), dry_run: true }).await {
                Err(error) if error.kind == ErrorKind::Conflict => {
                    let body = html! { p { (v.t(
                        "It is alive: it has just renewed its lease. To take it out of service, drain it.",
                        "它刚刚续约，仍在运行。如需停用，请排空它。",
                    )) } };
                    return Ok(Dialog { verb: None, ..Dialog::new(title, "", &back, body) });
                }
                plan => plan?,
            };
        let (executors, jobs) = (ns.executors().await?, ns.recent_jobs().await?);
        let body = html! {
            ul.hits {
                @for (job, shards) in plan.released.iter().take(PAGE) { li { b { (job) } small { (v.shards(*shards)) } } }
                @if plan.released.len() > PAGE {
                    @let more = v.jobs(plan.released.len() - PAGE);
                    li { (say!(v, "and {more} besides", "另有 {more}")) }
                } @else if plan.released.is_empty() {
                    li.quiet { (v.t("No shard waits for its outage tolerance.", "没有分片在等待其容忍时长结束。")) }
                }
            }
            p { (v.t("Its attempts count as lost, and its shards move at once.", "其任务将记为丢失，分片立即迁移。")) }
            @if let Some(expecting) = absent_hosts::find(&jobs, &executors).get(&name) {
                p { (absent_hosts::effect(&v, expecting)) }
            }
            p.callout.warning { (v.t(
                "First make sure that the host is off. If it is only cut off, a shard can run twice at once.",
                "请先确认主机已关闭。如果它只是网络中断，同一分片可能会同时运行两份。",
            )) }
        };
        Ok(Dialog::new(title, v.t("Declare dead", "宣告宕机"), &back, body).destructive())
    };
    let command = async {
        ns.execute::<()>(Operation::DeclareDead { executor: name.clone(), dry_run: false }).await?;
        Ok(v.done(&back, say!(v, "{name} is declared dead.", "已宣告 {name} 宕机。")))
    };
    v.ask(Role::Admin, dialog, command).await
}

pub async fn rebalance(v: View) -> Result<Response> {
    let back = v.url("/executors");
    let body = html! { p { (v.t(
        "The leader moves shards until the load is even. Running attempts stay where they are, except those of services.",
        "主节点将迁移分片直至负载均衡，除服务外，运行中的任务不受影响。",
    )) } };
    let dialog = Dialog::new(v.t("Rebalance?", "重新均衡？").into(), v.t("Rebalance", "重新均衡"), &back, body);
    let command = async {
        v.open().await?.execute::<()>(Operation::Rebalance).await?;
        Ok(v.done(&back, v.t("The leader is evening the load.", "主节点正在均衡负载。").into()))
    };
    v.ask(Role::Operator, async { Ok(dialog) }, command).await
}

fn reserved(v: &View) -> &'static str {
    v.t("Reserved for jobs that require it", "专用：只运行指定它的作业")
}
