//! The grid has a row for each shard and a column for each run, so a failing shard shows as a row and a failing run as
//! a column. When a job has many shards, one row shows a band of several shards.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_engine::Job;
use daphnis_http::Result;
use daphnis_model::{
    api::{RunQuery, RunRow},
    keys::LISTING,
    run::State,
};
use daphnis_service::NamespaceHandle;
use maud::{Markup, html};

use crate::{
    components::{
        parts,
        parts::{card, icon},
    },
    request::view::View,
};

const RUNS: u32 = 30;
const ROWS: usize = 25;
/// A band has one of these numbers of shards. With the last number, the largest possible job fits in `ROWS` rows.
const BANDS: [usize; 6] = [5, 10, 25, 50, 250, 500];
/// If a job has at most this many shards, each shard gets its own row.
const UNBANDED: usize = 50;
const COLUMNS_PER_LABEL: usize = 5;

fn is_repaired(run: &RunRow, state: State) -> bool {
    run.repaired_by.is_some() && state != State::Succeeded
}

fn class(run: &RunRow, state: State) -> String {
    format!("cell s-{state}{}", if is_repaired(run, state) { " repaired" } else { "" })
}

pub struct Grid<'a> {
    v: &'a View,
    job: &'a Job,
    /// The runs are sorted from oldest to newest.
    runs: Vec<(RunRow, BTreeMap<u32, State>)>,
    older: Option<String>,
}

impl<'a> Grid<'a> {
    pub async fn read(v: &'a View, ns: &NamespaceHandle, job: &'a Job) -> Result<Self> {
        let query = RunQuery {
            job: Some(job.name.clone()),
            limit: Some(RUNS),
            cursor: v.query.optional("cursor")?,
            ..RunQuery::default()
        };
        let (page, mut runs) = (ns.runs(&query).await?, Vec::new());
        for run in page.rows.into_iter().rev() {
            let mut states = ns.shard_states(job, run.run).await?;
            // The run's own cell stands for its listing.
            let is_listed = states.remove(&LISTING).is_some();
            // A shard that has no known state yet is shown as queued.
            if !is_listed
                && run.shards.values().sum::<u32>() == job.control.current.roster.len()
                && !run.state.is_final()
            {
                (0..job.control.current.roster.len())
                    .for_each(|shard| _ = states.entry(shard).or_insert(State::Queued));
            }
            runs.push((run, states));
        }
        Ok(Self { v, job, runs, older: page.next })
    }

    fn shards(&self) -> Vec<u32> {
        let query = &self.v.query;
        let range = query.get("from").parse().unwrap_or(0)..=query.get("to").parse().unwrap_or(u32::MAX);
        // A repaired run is trouble no longer.
        let states = self.runs.iter().filter(|(run, _)| run.repaired_by.is_none()).flat_map(|(_, states)| states);
        let shards = if query.has("trouble") {
            let is_trouble = |state: State| parts::urgency(state) < parts::urgency(State::Running);
            Vec::from_iter(
                states.filter(|(_, state)| is_trouble(**state)).map(|(shard, _)| *shard).collect::<BTreeSet<_>>(),
            )
        } else {
            let last = self.runs.iter().filter_map(|(_, states)| states.keys().next_back()).max();
            (0..last.map_or(0, |last| last + 1).max(self.job.control.current.roster.len())).collect()
        };
        shards.into_iter().filter(|shard| range.contains(shard)).collect()
    }

    pub fn draw(&self) -> Markup {
        let Self { v, job, runs, older } = self;
        let title = v.t("Shards by run", "各次运行的分片");
        if runs.is_empty() {
            let advice =
                v.t("Each run will be a column here, and each shard a row.", "每次运行将显示为一列，每个分片为一行。");
            return card(title, html! {}, parts::empty(v.t("It has not run yet", "尚未运行"), advice));
        }
        let shards = self.shards();
        let band = BANDS.into_iter().find(|band| shards.len() <= band * ROWS).unwrap_or(shards.len());
        let band = if shards.len() <= UNBANDED { 1 } else { band };
        let seen: BTreeSet<State> = runs.iter().flat_map(|(run, _)| run.shards.keys().copied()).collect();
        let body = html! {
            div.scroll.from-end { table #grid .grid {
                thead {
                    tr.dates {
                        td {}
                        @for runs in runs.chunks(COLUMNS_PER_LABEL) {
                            @let at = runs[0].0.run.at;
                            td colspan=(runs.len()) {
                                div { span { (v.format(at, "%m-%d")) " " (v.offset(at)) } (v.format(at, "%H:%M:%S")) }
                            }
                        }
                    }
                    tr.runs {
                        th scope="row" { (v.t("Run", "整体")) }
                        @for (run, _) in runs {
                            @let (time, took) = (v.full_time(run.run.at), parts::took(v, run.start_without_idle_time(), run.ended_at));
                            @let label = format!("{} · {time} · {} · {took}", self.state(run, run.state), v.kind(run.kind));
                            th scope="col" {
                                a class=(class(run, run.state)) href=(v.run_url(&job.name, run.run)) title=(label) {
                                    (icon(run.state.as_str()))
                                }
                            }
                        }
                    }
                }
                tbody { @for shards in shards.chunks(band) { (self.row(shards)) } }
            } }
            @if shards.is_empty() { p.fine.quiet { (v.t("No such shard in these runs.", "这些运行中没有符合条件的分片。")) } }
            footer.legend {
                (parts::legend(v, seen))
                @if runs.iter().any(|(run, _)| run.repaired_by.is_some()) {
                    span { span.cell.repaired.s-failed { (icon("failed")) } (v.t("Repaired by a later run", "已由后续运行修复")) }
                }
                @if band > 1 {
                    span.quiet { (say!(
                        v,
                        "Each row is {band} shards. A number counts those in the worst state. Open a row to zoom in.",
                        "每行 {band} 个分片，数字表示处于最差状态的分片数。点击行首可展开。"
                    )) }
                }
                span.wide {}
                @if let Some(older) = older {
                    a.button.small href=(v.here_with(&[("cursor", older)])) { (v.t("Older", "更早")) }
                }
                @if v.query.has("cursor") { a.button.small href=(v.here_with(&[])) { (v.t("Newest", "最新")) } }
            }
        };
        let choices = [("", v.t("All shards", "全部分片")), ("yes", v.t("With trouble", "仅异常"))];
        let aside = html! {
            div.actions {
                @if v.query.has("from") {
                    a href=(v.here_with(&[("from", ""), ("to", "")])) { (v.t("Zoom out", "返回全部")) }
                }
                (parts::segments(v, "trouble", &choices))
            }
        };
        card(title, aside, body)
    }

    fn row(&self, shards: &[u32]) -> Markup {
        let (v, job) = (self.v, self.job);
        let (first, last) = (shards[0], shards[shards.len() - 1]);
        html! {
            tr {
                th scope="row" {
                    @if first == last {
                        @if let Some(param) = job.spec.shard_param(first) {
                            small.inline { (parts::shorten(param, 20)) } " "
                        }
                        (first)
                    } @else {
                        @let (from, to) = (first.to_string(), last.to_string());
                        @let zoom = v.here_with(&[("from", &from), ("to", &to), ("cursor", v.query.get("cursor"))]);
                        a href={ (zoom) "#grid" } { (first) "–" (last) }
                    }
                }
                @for (run, states) in &self.runs { td { (self.cell(run, states, shards)) } }
            }
        }
    }

    /// Names the state of a run, or of one of its shards.
    fn state(&self, run: &RunRow, state: State) -> String {
        let name = self.v.state(state);
        if is_repaired(run, state) { say!(self.v, "{name}, repaired", "{name}，已修复") } else { name.into() }
    }

    /// Draws one cell. The cell links to the log of the first of `shards` that is in the worst state.
    fn cell(&self, run: &RunRow, states: &BTreeMap<u32, State>, shards: &[u32]) -> Markup {
        let v = self.v;
        let known = || shards.iter().filter_map(|shard| Some((*shard, *states.get(shard)?)));
        let Some((shard, state)) = known().min_by_key(|(_, state)| parts::urgency(*state)) else {
            return html! { span.cell.absent {} };
        };
        let alike = known().filter(|(_, other)| *other == state).count();
        let which = if alike > 1 { v.shards(alike) } else { say!(v, "shard {shard}", "分片 {shard}") };
        let label = format!("{} · {which} · {}", self.state(run, state), v.full_time(run.run.at));
        html! {
            a class=(class(run, state)) href=(v.log_url(&self.job.name, run.run, shard)) title=(label) tabindex="-1" {
                (icon(state.as_str()))
                @if alike < shards.len() && state != State::Succeeded { (alike) }
            }
        }
    }
}
