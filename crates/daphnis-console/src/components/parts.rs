//! This module has the pieces that several pages share.

use std::collections::BTreeMap;

use daphnis_model::{
    access::Role,
    api::RunRow,
    keys::LISTING,
    name::Name,
    run::{RunId, State},
    time::WallTime,
};
use jiff::Timestamp;
use maud::{Markup, html};

use crate::{
    request::view::View,
    translations::preferences::{Preferences, grouped},
};

pub fn icon(name: &str) -> Markup {
    html! { svg.icon aria-hidden="true" { use href={ "#i-" (name) } {} } }
}

/// Draws a badge, which shows the state with an icon as well as a colour.
pub fn badge(state: State, label: &str) -> Markup {
    html! { span class={ "badge s-" (state) } { (icon(state.as_str())) (label) } }
}

pub fn state(prefs: &Preferences, state: State) -> Markup {
    badge(state, prefs.state(state))
}

/// Ranks a state. The states that most need attention have the lowest numbers.
pub fn urgency(state: State) -> usize {
    use State::*;
    let order = [Failed, TimedOut, Lost, Missed, Stopping, Stopped, Running, Queued, Skipped, Succeeded];
    order.iter().position(|other| *other == state).unwrap_or_default()
}

/// Renders text, and shows the parts between backticks as code.
pub fn prose(text: &str) -> Markup {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    html! {
        @if is_paired {
            @for (index, piece) in text.split('`').enumerate() {
                @if index % 2 == 1 { code { (piece) } } @else { (piece) }
            }
        } @else { (text) }
    }
}

pub fn problem(prefs: &Preferences, message: &str) -> Markup {
    html! { p.callout.problem role="alert" { (prose(&prefs.message(message))) } }
}

pub fn no_history(prefs: &Preferences) -> Markup {
    let text = prefs.t(
        "The database does not answer, so the past cannot be shown. Jobs keep running, and can be stopped.",
        "数据库无响应，暂时无法显示历史。作业仍在运行，也可以停止。",
    );
    html! { p.callout.warning { (text) } }
}

pub fn empty(title: &str, advice: &str) -> Markup {
    html! { div.empty { b { (title) } p { (prose(advice)) } } }
}

/// Draws the heading of a page. `trail` lists the pages above this one, each with its address.
pub fn heading(trail: &[(&str, String)], title: Markup, actions: Markup) -> Markup {
    html! {
        header.heading {
            div {
                @if !trail.is_empty() { p.trail { @for (label, url) in trail { a href=(url) { (label) } } } }
                h1 { (title) }
            }
            div.actions { (actions) }
        }
    }
}

pub fn card(title: &str, aside: Markup, body: Markup) -> Markup {
    html! { section.card { header { h2 { (title) } (aside) } (body) } }
}

/// Draws a link to a confirmation dialog. The script shows the dialog on top of the current page.
pub fn ask(url: &str, class: &str, sign: &str, label: &str) -> Markup {
    html! { a class={ "button " (class) } href=(url) data-ask { @if !sign.is_empty() { (icon(sign)) } (label) } }
}

/// Draws a table. On a phone, the rows are shown as a list.
pub fn table(columns: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll { table.stacks {
            thead { tr { @for column in columns { th scope="col" { (column) } } } }
            tbody { (rows) }
        } }
    }
}

/// Draws one link for each choice, which sets `key` in the query. The first choice is the default.
pub fn segments(v: &View, key: &str, choices: &[(&str, &str)]) -> Markup {
    let chosen = choices.iter().position(|(value, _)| *value == v.query.get(key)).unwrap_or(0);
    html! {
        div.segments {
            @for (index, (value, label)) in choices.iter().enumerate() {
                a href=(v.here_with(&[(key, value)])) aria-current=[(index == chosen).then_some("true")] { (label) }
            }
        }
    }
}

pub fn select(name: &str, label: &str, chosen: &str, choices: &[(&str, &str)]) -> Markup {
    html! {
        select name=(name) aria-label=(label) {
            @for (value, label) in choices { option value=(value) selected[*value == chosen] { (label) } }
        }
    }
}

pub fn input(name: &str, label: &str, value: &str, hint: &str) -> Markup {
    html! {
        label.field {
            span { (label) }
            input name=(name) value=(value) autocomplete="off" spellcheck="false";
            @if !hint.is_empty() { small { (prose(hint)) } }
        }
    }
}

pub fn legend(prefs: &Preferences, states: impl IntoIterator<Item = State>) -> Markup {
    html! {
        @for state in states {
            span { span class={ "cell s-" (state) } { (icon(state.as_str())) } (prefs.state(state)) }
        }
    }
}

pub fn tick(name: &str, label: &str, is_ticked: bool) -> Markup {
    html! { label.tick { input type="checkbox" name=(name) value="yes" checked[is_ticked]; span { (label) } } }
}

pub fn hidden(name: &str, value: &str) -> Markup {
    html! { input type="hidden" name=(name) value=(value); }
}

pub fn labels(labels: &BTreeMap<String, String>) -> Markup {
    html! { @for (key, value) in labels { span.chip { (key) "=" (value) } } }
}

pub fn meter(part: u64, whole: u64) -> Markup {
    let percent = (part as f64 * 100.0 / whole.max(1) as f64).min(100.0);
    html! { svg.meter aria-hidden="true" { rect width=(format!("{percent:.1}%")) height="100%" {} } }
}

/// Shows how many of a run's shards are in each state.
pub fn tally(prefs: &Preferences, shards: &BTreeMap<State, u32>) -> Markup {
    html! {
        span.tally {
            @for (state, count) in shards {
                span class={ "s-" (state) } title=(prefs.state(*state)) {
                    (icon(state.as_str())) (grouped((*count).into())) span.unseen { " " (prefs.state(*state)) }
                }
            }
        }
    }
}

/// Draws the last runs of a job, oldest first. `prefs` has the job's zone.
pub fn strip(v: &View, prefs: &Preferences, job: &str, outcomes: &[(RunId, State)]) -> Markup {
    html! {
        span.strip {
            @for (index, (run, state)) in outcomes.iter().enumerate() {
                @let label = format!("{} · {}", prefs.state(*state), prefs.full_time(run.at));
                a class={ "cell s-" (state) } href=(v.run_url(job, *run)) title=(label) aria-label=(label)
                    tabindex=[(index + 1 < outcomes.len()).then_some(-1)] { (icon(state.as_str())) }
            }
        }
    }
}

pub fn took(prefs: &Preferences, started: Option<Timestamp>, ended: Option<Timestamp>) -> String {
    let Some(started) = started.map(WallTime::from) else { return "–".into() };
    prefs.length(
        ended.map_or_else(|| (daphnis_clock::wall() - started) / 1000 * 1000, |ended| WallTime::from(ended) - started),
    )
}

/// Formats a number that history may be unable to give.
pub fn or_unknown(number: Option<u32>) -> String {
    number.map_or("?".into(), |number| grouped(number.into()))
}

pub fn run_note(prefs: &Preferences, run: &RunRow) -> String {
    let stretch = run.through.map(|through| {
        let (fires, through) = (run.fires, prefs.full_time(WallTime::from(through)));
        say!(prefs, "{fires} fires, through {through}: ", "共 {fires} 次触发，至 {through}：")
    });
    stretch.unwrap_or_default() + &prefs.phrase(&run.cause)
}

/// Says what has become of a run that did not succeed, with a link to any later run that has done its work.
pub fn repaired_by(v: &View, run: &RunRow) -> Markup {
    html! {
        @if let Some(by) = run.repaired_by {
            (v.t("Repaired by ", "已修复，见 ")) a href=(v.run_url(&run.job, by)) { (by) }
        } @else if let Some(by) = &run.acknowledged_by {
            (say!(v, "Acknowledged by {by}", "已由 {by} 确认"))
        } @else if run.unrepaired { (v.t("Unrepaired", "未修复")) }
    }
}

/// Shows what a shard wrote to `DAPHNIS_OUTPUT`. A browser drops the first line end in a `pre`.
pub fn output(prefs: &Preferences, text: &str) -> Markup {
    html! { pre.output tabindex="0" title=(prefs.t("Output", "输出")) { "\n" (text) } }
}

/// Formats sorted numbers as ranges, like "0-3, 7".
pub fn ranges(numbers: &[u32]) -> String {
    let stretches = numbers.chunk_by(|a, b| a + 1 == *b).map(|stretch| match stretch {
        [first, _, .., last] => format!("{first}-{last}"),
        few => few.iter().map(u32::to_string).collect::<Vec<_>>().join(", "),
    });
    stretches.collect::<Vec<_>>().join(", ")
}

pub fn shorten(text: &str, chars: usize) -> String {
    if text.chars().count() <= chars { text.into() } else { text.chars().take(chars - 1).chain(['…']).collect() }
}

/// Returns the page of `all` that the query asks for, and the links to the other pages.
pub fn paged<'a, T>(v: &View, all: &'a [T], size: usize) -> (&'a [T], Markup) {
    let pages = all.len().div_ceil(size).max(1);
    let page = v.query.get("page").parse().unwrap_or(1).clamp(1, pages);
    let (start, end) = ((page - 1) * size, all.len().min(page * size));
    let [first, last, total] = [start + 1, end, all.len()].map(|number| grouped(number as u64));
    let link = |page: usize| v.here_with(&[("page", &page.to_string())]);
    let links = html! {
        @if pages > 1 {
            footer.pager {
                span { (say!(v, "{first}–{last} of {total}", "第 {first}–{last} 项，共 {total} 项")) }
                @if page > 1 { a.button.small rel="prev" href=(link(page - 1)) { (v.t("Previous", "上一页")) } }
                @if page < pages { a.button.small rel="next" href=(link(page + 1)) { (v.t("Next", "下一页")) } }
            }
        }
    };
    (&all[start..end], links)
}

/// Draws the paging links for a list that is read from history one page at a time.
pub fn older(v: &View, next: Option<&str>) -> Markup {
    html! {
        @if next.is_some() || v.query.has("cursor") {
            footer.pager {
                @if v.query.has("cursor") { a.button.small href=(v.here_with(&[])) { (v.t("Newest", "最新")) } }
                @if let Some(next) = next {
                    a.button.small rel="next" href=(v.here_with(&[("cursor", next)])) { (v.t("Older", "更早")) }
                }
            }
        }
    }
}

pub fn declare_dead_button(v: &View, executor: &str, class: &str) -> Markup {
    let url = format!("{}/declare-dead", v.executor_url(executor));
    html! { @if v.may(Role::Admin) { (ask(&url, class, "", v.t("Declare dead", "宣告宕机"))) } }
}

/// Links to the first few of `jobs`, and counts the rest.
pub fn job_links(v: &View, jobs: &[Name]) -> Markup {
    const JOBS: usize = 20;
    let more = jobs.len().saturating_sub(JOBS);
    html! {
        @for (index, job) in jobs.iter().take(JOBS).enumerate() {
            @if index > 0 { (v.t(", ", "、")) }
            a href=(v.job_url(job, "")) { (job) }
        }
        @if more > 0 { (say!(v, " and {more} more", " 及另外 {more} 个")) }
        @if jobs.is_empty() { "–" }
    }
}

/// Names a shard by its key, if it has one.
pub fn shard_name(v: &View, number: u32, key: Option<&str>) -> String {
    match key {
        _ if number == LISTING => v.t("Listing", "列表任务").into(),
        Some(key) => shorten(key, 60).to_string(),
        None => say!(v, "Shard {number}", "分片 {number}"),
    }
}

/// Draws a box that leads to the log of a shard. With no `run`, a key leads to the newest run that has it.
pub fn shard_search(v: &View, job: &Name, run: Option<RunId>) -> Markup {
    let label = v.t("Key or parameter", "键或参数");
    html! {
        form #find-shard .filters action=(v.job_url(job, "/shard")) {
            @if let Some(run) = run { (hidden("run", &run.to_string())) }
            input name="shard" placeholder=(label) aria-label=(label) autocomplete="off" required;
            button.button { (v.t("Find", "查找")) }
        }
    }
}
