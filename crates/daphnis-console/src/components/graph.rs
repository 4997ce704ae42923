//! Draws the jobs that one job runs after, and the jobs that run after it.

use std::collections::{BTreeMap, VecDeque};

use daphnis_engine::Job;
use daphnis_http::Result;
use daphnis_model::{name::Name, run::State};
use daphnis_service::{Jobs, NamespaceHandle};
use maud::{Markup, html};

use crate::{components::parts::card, request::view::View};

/// The graph shows at most this many jobs in each direction, and keeps the nearest ones.
const MOST_JOBS: usize = 20;
const WIDTH: usize = 196;
const HEIGHT: usize = 46;
const COLUMN: usize = WIDTH + 56;
const ROW: usize = HEIGHT + 14;
/// A box has room for a name that is as wide as this many Latin letters.
const NAME_ROOM: usize = 21;

type Links<'a> = BTreeMap<&'a Name, Vec<&'a Name>>;

/// Draws the graph around `job`. The result is empty if the job is not linked to any other job.
pub async fn draw(v: &View, ns: &NamespaceHandle, jobs: &Jobs, job: &Job) -> Result<Markup> {
    let (mut upstream, mut downstream) = (Links::new(), Links::new());
    for (name, after) in jobs.iter().filter_map(|(name, job)| Some((name, job.spec.after.as_ref()?))) {
        upstream.insert(name, after.jobs.iter().collect());
        after.jobs.iter().for_each(|other| downstream.entry(other).or_default().push(name));
    }
    let (before, after) = (reach(&upstream, &job.name), reach(&downstream, &job.name));
    // The graph includes the other jobs that the downstream jobs wait for, because those explain why a downstream job
    // has not run.
    let others = after.iter().take(MOST_JOBS).flat_map(|name| &upstream[name]).copied();
    let others: Vec<&Name> = others.filter(|name| **name != job.name && !after.contains(name)).collect();
    let is_cut = before.len().max(after.len()).max(others.len()) > MOST_JOBS;
    let names = before.into_iter().take(MOST_JOBS).chain([&job.name]).chain(after.into_iter().take(MOST_JOBS));
    let mut columns: BTreeMap<&Name, usize> =
        names.chain(others.into_iter().take(MOST_JOBS)).map(|name| (name, 0)).collect();
    if columns.len() == 1 {
        return Ok(html! {});
    }
    let links = columns.keys().flat_map(|to| upstream.get(to).into_iter().flatten().map(move |from| (*from, *to)));
    let links: Vec<(&Name, &Name)> = links.filter(|(from, _)| columns.contains_key(from)).collect();
    for (from, to) in links.iter().cycle().take(links.len() * columns.len()) {
        columns.insert(to, columns[to].max(columns[from] + 1));
    }
    let places = arrange(&columns);
    let width = places.values().map(|(x, _)| x + WIDTH + 2).max().unwrap_or(0);
    let height = places.values().map(|(_, y)| y + HEIGHT + 2).max().unwrap_or(0);
    let mut nodes = Vec::new();
    for (other, place) in places.iter().filter_map(|(name, place)| Some((jobs.get(*name)?, *place))) {
        let last = ns.outcomes(other, 1).await?.pop();
        nodes.push(node(v, other, last.map(|(_, state)| state), place, other.name == job.name));
    }
    let body = html! {
        div.scroll.padded { svg.graph width=(width) height=(height) {
            @for (from, to) in &links {
                @let ((x1, y1), (x2, y2)) = (places[from], places[to]);
                @let (x1, y1, y2) = (x1 + WIDTH, y1 + HEIGHT / 2, y2 + HEIGHT / 2);
                @let bend = x2.saturating_sub((COLUMN - WIDTH) / 2);
                path d=(
                    format!("M{x1} {y1}C{bend} {y1} {bend} {y2} {} {y2}H{x2}m-6-4l6 4-6 4", x2.saturating_sub(8))
                ) {}
            }
            @for node in nodes { (node) }
        } }
    };
    let aside = html! { @if is_cut { small { (v.t("Only the nearest are drawn", "仅显示最近的作业")) } } };
    Ok(card(v.t("Dependencies", "依赖关系"), aside, body))
}

/// Returns the jobs that can be reached from `start`, nearest first. If there are more than `MOST_JOBS`, the list goes
/// a little past that limit.
fn reach<'a>(links: &Links<'a>, start: &'a Name) -> Vec<&'a Name> {
    let (mut found, mut next) = (Vec::new(), VecDeque::from([start]));
    while let Some(name) = next.pop_front().filter(|_| found.len() <= MOST_JOBS) {
        for other in links.get(name).into_iter().flatten() {
            if !found.contains(other) {
                found.push(*other);
                next.push_back(other);
            }
        }
    }
    found
}

/// Returns the corner of each job's box. Each column is centred on the tallest column.
fn arrange<'a>(columns: &BTreeMap<&'a Name, usize>) -> BTreeMap<&'a Name, (usize, usize)> {
    let mut stacks: BTreeMap<usize, Vec<&Name>> = BTreeMap::new();
    columns.iter().for_each(|(name, column)| stacks.entry(*column).or_default().push(name));
    let tallest = stacks.values().map(Vec::len).max().unwrap_or(0);
    let places = stacks.into_iter().flat_map(|(column, names)| {
        let top = (tallest - names.len()) * ROW / 2 + 2;
        names.into_iter().enumerate().map(move |(row, name)| (name, (column * COLUMN + 2, top + row * ROW)))
    });
    places.collect()
}

fn node(v: &View, job: &Job, last: Option<State>, (x, y): (usize, usize), is_own: bool) -> Markup {
    let mut room = NAME_ROOM;
    let fits =
        |letter: &char| room.checked_sub(if letter.len_utf8() > 2 { 2 } else { 1 }).map(|left| room = left).is_some();
    let name: String = job.name.chars().take_while(fits).collect();
    let state = last.unwrap_or(State::Queued);
    html! {
        a class={ "s-" (state) @if is_own { " own" } } href=(v.job_url(&job.name, "")) {
            title { (job.name) }
            rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx="8" {}
            use.icon href={ "#i-" (state) } x=(x + 11) y=(y + 15) width="16" height="16" {}
            text x=(x + 36) y=(y + 20) { (name) @if name.len() < job.name.len() { "…" } }
            text.quiet x=(x + 36) y=(y + 36) {
                (last.map_or(v.t("Never run", "从未运行"), |state| v.state(state)))
                @if !job.control.current.enabled { " · " (v.t("Disabled", "已禁用")) }
            }
        }
    }
}
