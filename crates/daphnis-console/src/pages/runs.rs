//! These pages list runs, and acknowledge failed ones.

use axum::response::Response;
use daphnis_engine::{Job, backlog::Backlog};
use daphnis_http::Result;
use daphnis_model::{
    access::Role,
    api::{AcknowledgeRequest, Acknowledged, RunQuery},
    name::{Name, escape},
    run::{RunId, State},
};
use daphnis_service::{NamespaceHandle, Operation};
use maud::{Markup, html};

use crate::{
    components::{
        dialog::Dialog,
        layout::Section,
        parts,
        parts::{ask, hidden},
    },
    pages::job,
    request::{
        fields::Fields,
        view::{View, local_path, with_query},
    },
};

const PAGE: u32 = 50;
const UNREPAIRED: &str = "unrepaired";

/// Lists the runs of the job in the path. If the path names no job, lists the runs of the whole namespace.
pub async fn page(v: View) -> Result<Response> {
    let (ns, title) = (v.open().await?, v.t("Runs", "运行记录"));
    if !v.path.contains_key("job") {
        let search = html! { a.button href=(v.url("/search-logs")) { (v.t("Search logs", "搜索日志")) } };
        let content = html! { (parts::heading(&[], html! { (title) }, search)) (unplaced(&v, &ns).await?) (list(&v, &ns, None).await?) };
        return Ok(v.live_page(Section::Runs, title, content));
    }
    let (v, job, chain) = v.of_job(&ns).await?;
    let content = html! { (job::heading(&v, &job, &chain, "/runs")) (waiting(&v, &ns, &job).await?) (list(&v, &ns, Some(&job.name)).await?) };
    Ok(v.live_page(Section::Jobs, title, content))
}

/// History hears of a fire only once an executor has taken it.
async fn waiting(v: &View, ns: &NamespaceHandle, job: &Job) -> Result<Markup> {
    let (queued, fleet) =
        (ns.snapshot(job).await?.backlogs(job).map(Backlog::count_queued).max().unwrap_or(0), ns.recent_fleet().await?);
    let is_unplaced = job.control.current.enabled && fleet.eligible(&job.spec.placement).next().is_none();
    Ok(html! {
        p #waiting .callout.s-queued hidden[queued == 0 && !is_unplaced] {
            @let runs = v.count(queued, "run", "次运行");
            @if is_unplaced { (v.t("No executor can run it. ", "没有执行器可以运行该作业。")) } @else { (say!(v, "Waiting: {runs}. ", "{runs}正在等待。")) }
            (v.t("A fire that waits is listed once it starts or is given up. ", "等待中的触发在启动或放弃后才会列出。"))
            a href=(v.job_url(&job.name, "")) { (v.t("See why", "查看原因")) }
        }
    })
}

async fn unplaced(v: &View, ns: &NamespaceHandle) -> Result<Markup> {
    let (jobs, fleet) = (ns.recent_jobs().await?, ns.recent_fleet().await?);
    let is_unplaced = |job: &Job| job.control.current.enabled && fleet.eligible(&job.spec.placement).next().is_none();
    let count = jobs.values().filter(|job| is_unplaced(job)).count();
    Ok(html! {
        p #waiting .callout.s-queued hidden[count == 0] {
            (v.t("Fires that wait for an executor are not listed yet: ", "等待执行器的触发尚未列出："))
            a href=(v.url("/jobs?state=unplaced")) { (v.jobs(count)) }
        }
    })
}

/// Draws the choice of a period. A period that was typed into the address is offered too.
pub fn since(v: &View, default: &str) -> Markup {
    let chosen = v.query.some("since").unwrap_or(default);
    let mut periods = Vec::from_iter(default.is_empty().then(|| ("", v.t("Any time", "全部时间"))));
    periods.extend([
        ("1h", v.t("Last hour", "最近 1 小时")),
        ("1d", v.t("Last day", "最近 1 天")),
        ("7d", v.t("Last 7 days", "最近 7 天")),
        ("30d", v.t("Last 30 days", "最近 30 天")),
    ]);
    periods.extend(periods.iter().all(|(period, _)| *period != chosen).then_some((chosen, chosen)));
    parts::select("since", v.t("Period", "时段"), chosen, &periods)
}

pub async fn list(v: &View, ns: &NamespaceHandle, job: Option<&Name>) -> Result<Markup> {
    let unrepaired = v.query.get("state") == UNREPAIRED;
    let (state, cursor) = (if unrepaired { None } else { v.query.optional("state")? }, v.query.optional("cursor")?);
    let query = RunQuery {
        job: job.cloned(),
        state,
        since: v.query.optional("since")?,
        unrepaired,
        limit: Some(PAGE),
        cursor,
        local_times: false,
    };
    let runs = ns.runs(&query).await?;
    let columns = [
        v.t("State", "状态"),
        if job.is_some() { v.t("Run", "运行") } else { v.t("Job", "作业") },
        v.t("Due", "计划时间"),
        v.t("Kind", "类型"),
        v.t("Shards", "分片"),
        v.t("Took", "耗时"),
        v.t("Note", "说明"),
    ];
    let rows = html! {
        @for run in &runs.rows {
            @let prefs = v.in_zone(&run.timezone);
            tr id={ "run-" (run.run) "-" (escape(&run.job)) } {
                td { (parts::state(v, run.state)) }
                td { a.name href=(v.run_url(&run.job, run.run)) { @if job.is_some() { (run.run) } @else { (run.job) } } }
                td { (prefs.time(run.run.at)) }
                td.quiet { (v.kind(run.kind)) }
                td { (parts::tally(v, &run.shards)) }
                td.number { (parts::took(v, run.start_without_idle_time(), run.ended_at)) }
                @let note = parts::run_note(&prefs, run);
                td.wide { span.clip title=(note) { (note) } small { (parts::repaired_by(v, run)) } }
            }
        }
    };
    let mut states = vec![("", v.t("Any state", "全部状态")), (UNREPAIRED, v.t("Unrepaired", "未修复"))];
    states.extend(State::ALL.iter().map(|state| (state.as_str(), v.state(*state))));
    Ok(html! {
        form #filters .filters role="search" {
            (parts::select("state", v.t("State", "状态"), v.query.get("state"), &states))
            (since(v, ""))
            button.button { (v.t("Filter", "筛选")) }
            @if let Some(job) = job.filter(|_| unrepaired && !runs.rows.is_empty()) { (acknowledge_button(v, job, None)) }
        }
        section #runs .card {
            @if !runs.rows.is_empty() {
                (parts::table(&columns, rows))
            } @else if v.query.has("state") || v.query.has("since") {
                (parts::empty(v.t("No run matches", "没有匹配的运行"), ""))
            } @else {
                @let advice = v.t("A run shows here as soon as it fires or is triggered.", "作业触发后，运行记录会立即显示在这里。");
                (parts::empty(v.t("No runs yet", "还没有运行记录"), advice))
            }
            (parts::older(v, runs.next.as_deref()))
        }
    })
}

/// With no `run`, the button is for all unrepaired runs of the job.
pub fn acknowledge_button(v: &View, job: &Name, run: Option<RunId>) -> Markup {
    let (class, label) = if run.is_some() {
        ("small", v.t("Acknowledge", "确认"))
    } else {
        ("", v.t("Acknowledge all", "全部确认"))
    };
    let run = run.map(|run| run.to_string()).unwrap_or_default();
    let query = [("run", &*run), ("back", v.here())];
    html! { @if v.may(Role::Operator) { (ask(&with_query(&v.job_url(job, "/acknowledge"), &query), class, "", label)) } }
}

pub async fn acknowledge(v: View, fields: Fields) -> Result<Response> {
    let (name, run) = (v.part::<Name>("job")?, fields.optional::<RunId>("run")?);
    let back = local_path(fields.get("back")).map_or_else(|| v.job_url(&name, "/runs"), Into::into);
    let body = html! {
        p { (v.t(
            "The work is not done, and nothing runs. The runs are no longer listed as unrepaired, and no longer make the job failed.",
            "不会执行任何任务。这些运行将不再列为未修复，作业也不再因它们而显示为失败。",
        )) }
        @for key in ["run", "back"] { (hidden(key, fields.get(key))) }
    };
    let title = match run {
        Some(run) => say!(v, "Acknowledge run {run} of {name}?", "确认 {name} 的运行 {run}？"),
        None => say!(v, "Acknowledge all unrepaired runs of {name}?", "确认 {name} 的全部未修复运行？"),
    };
    let dialog = Dialog::new(title, v.t("Acknowledge", "确认"), &back, body).destructive();
    let command = async {
        let request = AcknowledgeRequest { runs: Vec::from_iter(run), all: run.is_none() };
        let done: Acknowledged = v.open().await?.execute(Operation::Acknowledge { job: name.clone(), request }).await?;
        let runs = v.count(done.runs, "run", "次运行");
        Ok(v.done(&back, say!(v, "Acknowledged {runs}.", "已确认 {runs}。")))
    };
    v.ask(Role::Operator, async { Ok(dialog) }, command).await
}
