//! This page shows one run.

use std::collections::{BTreeMap, BTreeSet};

use axum::response::Response;
use daphnis_engine::{Job, chain::cycles};
use daphnis_http::Result;
use daphnis_model::{
    access::Role,
    api::{AttemptRow, ShardName},
    cause::Cause,
    chain::{Awaited, Cycle},
    keys::LISTING,
    name::Name,
    run::{RunId, State},
};
use daphnis_service::{NamespaceHandle, StoredRun};
use maud::{Markup, html};

use crate::{
    components::{
        layout::Section,
        parts,
        parts::{ask, card},
        timeline::Timeline,
    },
    pages::runs,
    request::view::{View, if_in_time, with_query},
};

const PAGE: usize = 50;
/// This field of a form names one shard by its key, which may have commas and spaces.
pub const SHARD_KEY: &str = "shard_key";

/// This type holds everything that the pages of one run show.
pub struct Run {
    pub job: Job,
    pub past: StoredRun,
}

impl Run {
    /// Reads the run. While the database is down, the inner `Err` holds a page from which the run can still be stopped.
    pub async fn read(v: &View, ns: &NamespaceHandle, job: Job) -> Result<std::result::Result<Self, Response>> {
        let run = v.part::<RunId>("run")?;
        let past = match if_in_time(async { Ok::<_, ()>(ns.run(&job, run).await) }).await {
            Some(Ok(past)) => past,
            Some(Err(error)) if !error.kind.is_server_fault() => return Err(error.into()),
            _ => {
                // With no history, the number of a key cannot be looked up, so the whole run is offered.
                let shard = v.part::<u32>("shard").ok().filter(|_| !job.control.has_keys).map(ShardName::from);
                let actions = buttons(v, &job.name, run, shard, Offer { rerun: false, stop: true }, "");
                let content =
                    html! { (parts::heading(&trail(v, &job.name), html! { (run) }, actions)) (parts::no_history(v)) };
                return Ok(Err(v.live_page(Section::Jobs, &job.name, content)));
            }
        };
        Ok(Ok(Self { job, past }))
    }

    /// Returns the shard's key or parameter.
    pub fn shard_param(&self, shard: u32) -> Option<&str> {
        let index = self.past.shards.binary_search_by_key(&shard, |shard| shard.shard).ok()?;
        self.past.shards[index].key.as_deref()
    }

    pub fn is_listed(&self) -> bool {
        self.past.shards.last().is_some_and(|last| last.shard == LISTING)
    }

    /// Draws the buttons for the orders that make sense for shards in `states`.
    pub fn orders(&self, v: &View, shard: Option<u32>, states: &[State], class: &str) -> Markup {
        let summary = &self.past.summary;
        let offer = match waiting_cycle(&self.job, summary.run) {
            // A run that waits for upstream jobs has not reached its shards, so it starts or stops only as a whole.
            Some(_) => Offer { rerun: shard.is_none(), stop: shard.is_none() },
            None => Offer {
                rerun: summary.repaired_by.is_none()
                    && !self.job.spec.service
                    && states.iter().any(|state| state.is_final() && *state != State::Succeeded),
                stop: states.iter().any(|state| !state.is_final()),
            },
        };
        let name = |shard| match self.is_listed() {
            true => self.shard_param(shard).map(|key| ShardName::Text(key.into())),
            false => Some(shard.into()),
        };
        buttons(v, &self.job.name, summary.run, shard.and_then(name), offer, class)
    }
}

pub fn trail<'a>(v: &'a View, job: &'a Name) -> Vec<(&'a str, String)> {
    vec![(v.t("Jobs", "作业"), v.url("/jobs")), (job, v.job_url(job, ""))]
}

/// Returns the run's cycle, if the run waits for upstream jobs.
pub fn waiting_cycle(job: &Job, run: RunId) -> Option<&Cycle> {
    cycles::waiting(job).into_iter().find(|(waiting, _)| *waiting == run).map(|(_, cycle)| cycle)
}

/// Lists the upstream jobs that a cycle still needs, each with the time of the run that is needed.
pub fn awaited(v: &View, job: &Job, cycle: &Cycle) -> Markup {
    html! {
        @for Awaited { job, at } in cycles::lacking(job, cycle) {
            li { a href=(v.job_url(&job, "")) { (job) } @if let Some(at) = at { " · " (v.time(at)) } }
        }
    }
}

/// An offer says which orders have a button.
struct Offer {
    rerun: bool,
    stop: bool,
}

fn buttons(v: &View, job: &Name, run: RunId, shard: Option<ShardName>, offer: Offer, class: &str) -> Markup {
    let field = if matches!(shard, Some(ShardName::Text(_))) { SHARD_KEY } else { "shards" };
    let (run, shard) = (run.to_string(), shard.map(|shard| shard.to_string()).unwrap_or_default());
    let url = |path| with_query(&v.job_url(job, path), &[("run", &run), (field, &shard), ("back", v.here())]);
    html! {
        @if v.may(Role::Operator) {
            @if offer.rerun {
                (ask(&url("/rerun"), class, "rerun", v.t("Rerun", "重跑")))
            }
            @if offer.stop {
                (ask(&url("/force-stop"), &format!("danger {class}"), "stopped", v.t("Force-stop", "强制停止")))
            }
        }
    }
}

pub async fn page(v: View) -> Result<Response> {
    let ns = v.open().await?;
    let (v, job, _) = v.of_job(&ns).await?;
    let run = match Run::read(&v, &ns, job).await? {
        Ok(run) => run,
        Err(page) => return Ok(page),
    };
    let (name, summary) = (&run.job.name, &run.past.summary);
    let states: Vec<State> = run.past.shards.iter().map(|shard| shard.state).collect();
    let title = html! { (summary.run) (parts::state(&v, summary.state)) };
    let note = parts::run_note(&v, summary);
    let content = html! {
        (parts::heading(&trail(&v, name), title, run.orders(&v, None, &states, "")))
        (facts(&v, &run.past))
        @if summary.repaired_by.is_some() || summary.acknowledged_by.is_some() {
            p #repaired .callout.s-succeeded { (parts::repaired_by(&v, summary)) }
        } @else if summary.unrepaired {
            p #unrepaired .callout.warning {
                (v.t("It stays unrepaired until it is rerun, backfilled or acknowledged.", "在重跑、补跑或确认之前，该运行将一直列为未修复。"))
                (runs::acknowledge_button(&v, name, Some(summary.run)))
            }
        }
        @if let Some(cycle) = waiting_cycle(&run.job, summary.run) {
            div #waiting .callout.s-queued {
                b { (v.t("It waits for these upstream runs", "正在等待以下上游运行")) }
                @if let Some(until) = cycles::deadline_of(&run.job, cycle) { (v.t(", until ", "，截止于 ")) (v.time(until)) }
                ul { (awaited(&v, &run.job, cycle)) }
            }
        }
        @if summary.through.is_some() { p class={ "callout s-" (summary.state) } { (note) } }
        (lanes(&v, &run))
    };
    Ok(v.live_page(Section::Jobs, &format!("{name} {}", summary.run), content))
}

pub fn facts(v: &View, past: &StoredRun) -> Markup {
    let run = &past.summary;
    html! {
        dl.facts.card {
            div { dt { (v.t("Due", "计划时间")) } dd { (v.time(run.run.at)) } }
            div { dt { (v.t("Kind", "类型")) } dd { (v.kind(run.kind)) } }
            div { dt { (v.t("Took", "耗时")) } dd { (parts::took(v, run.start_without_idle_time(), run.ended_at)) } }
            div { dt { (v.t("Shards", "分片")) } dd { (parts::tally(v, &run.shards)) } }
            div {
                dt { (v.t("Revision", "版本")) }
                dd { a href=(v.job_url(&run.job, &format!("/revisions#revision-{}", run.revision))) { (run.revision) } }
            }
            @if let Some(param) = &run.param { div { dt { (v.t("Parameter", "参数")) } dd { code { (param) } } } }
            @if !past.upstream.is_empty() {
                div #upstream {
                    dt { (v.t("Upstream runs", "上游运行")) }
                    @for (job, run) in &past.upstream {
                        dd { a href=(v.run_url(job, *run)) title=(run) { (job) " · " (v.full_time(run.at)) } }
                    }
                }
            }
        }
    }
}

/// A lane holds either all attempts of a shard, or the shard's attempts on one executor.
struct Lane<'a> {
    executor: Option<&'a Name>,
    shard: u32,
    state: State,
    cause: Option<&'a Cause>,
    output: Option<&'a str>,
}

fn lanes(v: &View, run: &Run) -> Markup {
    let (name, past) = (&run.job.name, &run.past);
    let mut attempts: BTreeMap<u32, Vec<&AttemptRow>> = BTreeMap::new();
    past.attempts.iter().for_each(|attempt| attempts.entry(attempt.shard).or_default().push(attempt));
    let attempts_of = |shard| attempts.get(&shard).map_or(&[][..], Vec::as_slice);
    let (by_executor, only) = (v.query.get("by") == "executor", v.query.get("state").parse::<State>().ok());
    let mut lanes = Vec::new();
    for shard in past.shards.iter().filter(|shard| only.is_none_or(|only| only == shard.state)) {
        let last: BTreeMap<&Name, State> =
            attempts_of(shard.shard).iter().filter(|_| by_executor).map(|row| (&row.executor, row.state)).collect();
        let (cause, output) = (shard.cause.as_ref(), shard.output.as_deref());
        let lane = Lane { executor: None, shard: shard.shard, state: shard.state, cause, output };
        lanes.extend(last.iter().map(|(name, state)| Lane {
            executor: Some(name),
            state: *state,
            cause: None,
            output: None,
            ..lane
        }));
        lanes.extend(last.is_empty().then_some(lane));
    }
    // If the lanes need several pages, the most urgent are sorted first, so that the first page shows what went wrong.
    let is_long = lanes.len() > PAGE;
    lanes.sort_by_key(|lane| {
        (lane.executor, lane.shard != LISTING, is_long.then(|| parts::urgency(lane.state)), lane.shard)
    });
    let (shown, pager) = parts::paged(v, &lanes, PAGE);
    let timeline = Timeline::new(v, past);
    let body = html! {
        div.scroll { table #timeline .timeline.stacks {
            thead { tr {
                th { (v.t("Shard", "分片")) }
                th { (v.t("State", "状态")) }
                th { (v.t("Executor", "执行器")) }
                th.wide { (timeline.axis()) }
                th { span.unseen { (v.t("Actions", "操作")) } }
            } }
            tbody {
                @for Lane { executor, shard, state, cause, output } in shown {
                    @let (own, log) = (attempts_of(*shard), v.log_url(name, past.summary.run, *shard));
                    tr id=[(!by_executor).then(|| format!("shard-{shard}"))] {
                        td {
                            @let param = run.shard_param(*shard);
                            @if run.is_listed() {
                                a.name href=(log) title=[param] { (parts::shard_name(v, *shard, param)) }
                            } @else {
                                a.name href=(log) { (shard) }
                                @if let Some(param) = param { " " small.inline { (parts::shorten(param, 24)) } }
                            }
                        }
                        @let cause = cause.map(|cause| v.phrase(cause));
                        td title=[&cause] { (parts::state(v, *state)) }
                        td.route { @if let Some(executor) = executor { (route(v, &[executor])) } @else {
                            (route(v, &own.iter().map(|attempt| &attempt.executor).collect::<Vec<_>>()))
                        } }
                        td.wide {
                            (timeline.lane(own, *executor, *state, &log))
                            @if let Some(cause) = cause { small.clip title=(cause) { (cause) } }
                            @if let Some(output) = output { (parts::output(v, output)) }
                        }
                        td { div.actions {
                            @if executor.is_none() {
                                (run.orders(v, Some(*shard), &[*state], "small"))
                            }
                            a.button.small href=(log) { (v.t("Log", "日志")) }
                        } }
                    }
                }
            }
        } }
        footer.legend {
            (parts::legend(v, past.attempts.iter().map(|attempt| attempt.state).collect::<BTreeSet<_>>()))
            (timeline.legend())
        }
        (pager)
    };
    let mut states = vec![("", v.t("All", "全部"))];
    states.extend(past.summary.shards.keys().map(|state| (state.as_str(), v.state(*state))));
    let aside = html! {
        div.actions {
            @if is_long && run.shard_param(0).is_some() { (parts::shard_search(v, name, Some(past.summary.run))) }
            @if states.len() > 2 || only.is_some() { (parts::segments(v, "state", &states)) }
            (parts::segments(v, "by", &[("", v.t("By shard", "按分片")), ("executor", v.t("By executor", "按执行器"))]))
        }
    };
    card(v.t("Timeline", "时间线"), aside, body)
}

/// Shows the last executors that a shard has run on.
fn route(v: &View, executors: &[&Name]) -> Markup {
    let mut executors = executors.to_vec();
    executors.dedup();
    html! {
        @for (index, executor) in executors.iter().skip(executors.len().saturating_sub(3)).enumerate() {
            @if index > 0 { " → " }
            a href=(v.executor_url(executor)) { (executor) }
        }
        @if executors.is_empty() { "–" }
    }
}
