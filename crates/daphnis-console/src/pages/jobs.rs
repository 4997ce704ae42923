//! This page lists jobs. It reads history only for the rows that it shows, so its cost hardly grows with the namespace.

use std::collections::BTreeSet;

use axum::{http::StatusCode, response::Response};
use daphnis_clock::wall as now;
use daphnis_engine::{Job, eligibility::Fleet};
use daphnis_http::{Error, Result};
use daphnis_model::{
    access::Role,
    job::JobSpec,
    jobfile::JobFile,
    name::Name,
    run::{RunId, State},
    selector::{Selector, has_value},
};
use daphnis_service::{Jobs, NamespaceHandle};
use maud::{Markup, html};

use crate::{
    components::{
        action::Action,
        attention::{Attention, Concern},
        layout::Section,
        parts,
        parts::icon,
    },
    pages::overview,
    request::{
        fields::Fields,
        view::{View, attachment, if_in_time},
    },
    translations::{preferences::grouped, schedule},
};

const PAGE: usize = 50;
const OUTCOMES: u32 = 12;
const SUGGESTED_LABELS: usize = 100;
const FILTERS: [&str; 4] = ["q", "label", "state", "kind"];

pub fn kind(spec: &JobSpec) -> &'static str {
    match spec {
        JobSpec { command: Some(_), .. } => "command",
        JobSpec { handler: Some(_), .. } => "handler",
        JobSpec { http: Some(_), .. } => "http",
        _ => "stages",
    }
}

/// Returns the jobs that match `filter`, sorted by name.
async fn matching<'a>(ns: &NamespaceHandle, jobs: &'a Jobs, filter: &Fields) -> Result<Vec<&'a Job>> {
    let (state, wanted_kind) = (filter.get("state"), filter.some("kind"));
    let only: Option<BTreeSet<Name>> = match Concern::ALL.into_iter().find(|concern| concern.key() == state) {
        Some(concern) => {
            let unknown = || Error::new(StatusCode::SERVICE_UNAVAILABLE, "cannot read history");
            Some(Attention::read(ns, jobs).await?.jobs(concern).ok_or_else(unknown)?.into_iter().cloned().collect())
        }
        None if state == "running" => Some(ns.running_jobs().await?),
        None if matches!(state, "" | "enabled" | "disabled") => None,
        None => return Err(Error::invalid(format!("`{state}` is not a state that jobs can be filtered by"))),
    };
    let words: Vec<String> = filter.get("q").split_whitespace().map(str::to_lowercase).collect();
    // The filter is either a selector, or words that may each be a key or a value.
    let selector = filter.get("label").parse::<Selector>().ok();
    let labels: Vec<&str> = filter.get("label").split(',').map(str::trim).filter(|label| !label.is_empty()).collect();
    let is_wanted = |job: &&Job| {
        let spec = &job.spec;
        let has_label = |label: &&str| match label.split_once('=') {
            Some((key, value)) => spec.labels.get(key.trim()).is_some_and(|own| has_value(own, value)),
            None => spec.labels.iter().any(|(key, value)| key == label || has_value(value, label)),
        };
        let has_words = || {
            let text = format!("{}\n{}", job.name, spec.description.as_deref().unwrap_or_default()).to_lowercase();
            words.iter().all(|word| text.contains(word))
        };
        state != if job.control.current.enabled { "disabled" } else { "enabled" }
            && only.as_ref().is_none_or(|only| only.contains(&job.name))
            && wanted_kind.is_none_or(|wanted| wanted == kind(spec))
            && selector.as_ref().map_or_else(|| labels.iter().all(has_label), |selector| selector.matches(&spec.labels))
            && (words.is_empty() || has_words())
    };
    Ok(jobs.values().map(|job| &**job).filter(is_wanted).collect())
}

/// Returns the jobs that are ticked in a form. If the form has `all`, returns all jobs that match its filter.
pub async fn chosen(ns: &NamespaceHandle, fields: &Fields) -> Result<Vec<Name>> {
    if fields.has("all") {
        let jobs = ns.recent_jobs().await?;
        return Ok(matching(ns, &jobs, fields).await?.into_iter().map(|job| job.name.clone()).collect());
    }
    let names = fields.all("job").into_iter().map(|name| name.parse().map_err(Error::invalid));
    Ok(Vec::from_iter(names.collect::<Result<BTreeSet<Name>>>()?))
}

pub async fn download(v: View, fields: Fields) -> Result<Response> {
    let ns = v.open().await?;
    let mut file = JobFile::default();
    if !v.is_post && !fields.has("job") {
        file = ns.export().await?;
    }
    let (names, jobs) = (chosen(&ns, &fields).await?, ns.recent_jobs().await?);
    for name in &names {
        let spec = match jobs.get(name) {
            Some(job) => job.exported(),
            None => ns.definition(name).await?,
        };
        file.jobs.insert(name.clone(), spec);
    }
    // The calendars and pools go with the jobs, so that the file can be applied in a namespace that lacks them.
    let used: BTreeSet<&Name> = file.jobs.values().filter_map(|spec| spec.calendar.as_ref()).collect();
    if used.iter().any(|name| !file.calendars.contains_key(*name)) {
        let rows = ns.calendars().await?.into_iter().filter(|row| used.contains(&row.name));
        file.calendars.extend(rows.map(|row| (row.name, row.calendar)));
    }
    let used: BTreeSet<&Name> = file.jobs.values().flat_map(JobSpec::pools).collect();
    if used.iter().any(|name| !file.pools.contains_key(*name)) {
        let rows = ns.pools().await?.into_iter().filter(|row| used.contains(&row.name));
        file.pools.extend(rows.map(|row| (row.name, row.seats)));
    }
    if v.is_post && names.is_empty() {
        return Err(Error::invalid(v.t("Tick at least one job.", "请至少勾选一个作业。")));
    }
    let name = if let [only] = &names[..] { only } else { &v.namespace };
    Ok(attachment(&format!("{name}.yaml"), file.to_yaml().map_err(anyhow::Error::from)?.into()))
}

pub async fn page(v: View) -> Result<Response> {
    let ns = v.open().await?;
    let jobs = ns.recent_jobs().await?;
    let found = matching(&ns, &jobs, &v.query).await?;
    let (shown, pager) = parts::paged(&v, &found, PAGE);
    let outcomes = if_in_time(async {
        let mut all = Vec::new();
        for job in shown {
            all.push(ns.outcomes(job, OUTCOMES).await?);
        }
        Result::Ok(all)
    })
    .await;
    let on_page: Jobs = shown.iter().filter_map(|job| Some((job.name.clone(), jobs.get(&job.name)?.clone()))).collect();
    let (fleet, title) = (ns.recent_fleet().await?, v.t("Jobs", "作业"));
    let attention = if outcomes.is_some() { Some(Attention::read(&ns, &on_page).await?) } else { None };
    let actions = html! {
        @if !jobs.is_empty() { a.button href=(v.url("/download")) { (icon("download")) (v.t("Download all", "全部下载")) } }
        @if v.may(Role::Editor) {
            a.button href=(v.url("/upload")) { (icon("upload")) (v.t("Upload", "上传")) }
            a.button.primary href=(v.url("/new")) { (icon("plus")) (v.t("New job", "新建作业")) }
        }
    };
    let content = html! {
        (parts::heading(&[], html! { (title) small { (v.jobs(found.len())) } }, actions))
        @if outcomes.is_none() { (parts::no_history(&v)) }
        @if jobs.is_empty() { (overview::first_steps(&v)) } @else {
            (filters(&v, &jobs))
            form #batch .card method="post" action=(v.url("/download")) {
                @if found.is_empty() {
                    div.empty {
                        b { (v.t("No job matches", "没有匹配的作业")) }
                        a href=(v.url("/jobs")) { (v.t("Clear the filters", "清除筛选")) }
                    }
                } @else {
                    div.scroll { table.jobs.stacks {
                        thead { tr {
                            th { input #tick-all type="checkbox" aria-label=(v.t("Tick all on this page", "全选本页")); }
                            th { (v.t("Job", "作业")) }
                            th { (v.t("Starts", "触发方式")) }
                            th { (v.t("Shards", "分片")) }
                            th { (v.t("Recent runs", "最近运行")) }
                            th { (v.t("Next fire", "下次触发")) }
                        } }
                        tbody {
                            @for (index, job) in shown.iter().enumerate() {
                                (row(&v, &jobs, job, flags(&v, job, attention.as_ref(), &fleet), outcomes.as_ref().map(|outcomes| &outcomes[index][..])))
                            }
                        }
                    } }
                    (pager)
                    (batch_bar(&v, (found.len() > shown.len()).then_some(found.len())))
                }
            }
        }
    };
    Ok(v.live_page(Section::Jobs, title, content))
}

fn filters(v: &View, jobs: &Jobs) -> Markup {
    let mut states = vec![
        ("", v.t("Any state", "全部状态")),
        ("enabled", v.t("Enabled", "已启用")),
        ("disabled", v.t("Disabled", "已禁用")),
        ("running", v.t("Running", "运行中")),
    ];
    states.extend(Concern::ALL.map(|concern| (concern.key(), concern.label(v))));
    let kinds = [
        ("", v.t("Any kind", "全部类型")),
        ("command", v.t("Command", "命令")),
        ("handler", v.t("Handler", "处理器")),
        ("http", "HTTP"),
        ("stages", v.t("Stages", "多阶段")),
    ];
    let mut labels = BTreeSet::new();
    for label in jobs.values().flat_map(|job| &job.spec.labels) {
        if labels.insert(label) && labels.len() == SUGGESTED_LABELS {
            break;
        }
    }
    let (search, label) = (
        v.t("Search names and descriptions", "搜索名称和描述"),
        v.t("Label, like team=billing", "标签，如 team=billing"),
    );
    html! {
        form #filters .filters role="search" {
            input.wide type="search" name="q" value=(v.query.get("q")) placeholder=(search) aria-label=(search);
            input type="search" name="label" value=(v.query.get("label")) placeholder=(label) aria-label=(label) list="labels";
            datalist #labels { @for (key, value) in labels { option value={ (key) "=" (value) } {} } }
            (parts::select("state", v.t("State", "状态"), v.query.get("state"), &states))
            (parts::select("kind", v.t("Kind", "类型"), v.query.get("kind"), &kinds))
            button.button { (v.t("Filter", "筛选")) }
        }
    }
}

/// Draws a badge for the worst thing that is wrong with the job, and for a pause.
fn flags(v: &View, job: &Job, attention: Option<&Attention>, fleet: &Fleet) -> Markup {
    let has = |concern: &Concern| {
        *concern != Concern::NoFailover
            && attention.and_then(|all| all.jobs(*concern)).is_some_and(|jobs| jobs.contains(&job.name))
    };
    html! {
        @if let Some(concern) = Concern::ALL.into_iter().find(has) { (parts::badge(concern.sign(), concern.label(v))) " " }
        @if fleet.orders.is_paused(&job.name, &job.spec) { (parts::badge(State::Stopping, v.t("Paused", "已暂停"))) " " }
    }
}

fn row(v: &View, jobs: &Jobs, job: &Job, flags: Markup, outcomes: Option<&[(RunId, State)]>) -> Markup {
    let (spec, current, prefs) = (&job.spec, &job.control.current, v.for_row(jobs, &job.name));
    html! {
        tr id={ "job-" (job.control.uid) } {
            td { input type="checkbox" name="job" value=(job.name) aria-label=(job.name); }
            td.wide {
                a.name href=(v.job_url(&job.name, "")) { (job.name) } " " (flags)
                @for (key, value) in spec.labels.iter().take(3) {
                    @let label = format!("{key}={value}");
                    a.chip href=(v.here_with(&[("label", &label)])) tabindex="-1" { (label) }
                }
                @if let Some(text) = &spec.description { small.clip { (parts::shorten(text, 200)) } }
            }
            td.starts title=[spec.schedule.as_ref()] {
                (parts::shorten(&schedule::starts(v, spec), 80))
                @if spec.schedule.as_ref().is_some_and(|text| text.delay().is_none() && !text.to_string().starts_with("@every")) {
                    " " small.inline { (spec.zone()) }
                }
                @if let Some(calendar) = &spec.calendar { " " span.chip title=(v.t("Calendar", "日历")) { (calendar) } }
            }
            td.number { (grouped(current.roster.len().into())) }
            td {
                @match outcomes {
                    Some([]) => span.quiet { (v.t("Never run", "从未运行")) },
                    Some(outcomes) => (parts::strip(v, &prefs, &job.name, outcomes)),
                    None => "–",
                }
            }
            td.quiet {
                @if !current.enabled {
                    (parts::badge(State::Skipped, v.t("Disabled", "已禁用")))
                } @else if let Some(fire) = job.upcoming_fire(now()).and_then(|fire| spec.first_allowed_fire(fire)) { (prefs.ago(fire)) } @else { "–" }
            }
        }
    }
}

/// `all` is the number of jobs that match, if they do not fit on this page.
fn batch_bar(v: &View, all: Option<usize>) -> Markup {
    html! {
        footer #batch-bar .batch {
            @for key in FILTERS { (parts::hidden(key, v.query.get(key))) }
            b { (v.t("Ticked", "已选")) " " output #ticked data-keep {} }
            @if let Some(all) = all.map(|all| v.jobs(all)) {
                (parts::tick("all", &say!(v, "All {all} that match", "全部匹配的 {all}"), false))
            }
            span.wide {}
            button.button.small { (v.t("Download", "下载")) }
            @for action in Action::ALL.into_iter().filter(|action| v.may(action.role())) {
                button.button.small.danger[matches!(action, Action::ForceStop | Action::Delete)] data-ask
                    formaction=(v.url(&format!("/batch/{}", action.key()))) { (action.verb(v)) }
            }
        }
    }
}
