//! Attempts by shard over time, with the faults marked.

use std::collections::BTreeSet;

use daphnis_model::time::{SECOND, WallTime};
use daphnis_sandbox::witness::Spell;
use maud::{Markup, html};

use crate::{
    Finding,
    jobs::{BATCH, LONG, SHARDS, TICK},
};

/// Told apart with any kind of colour vision.
const COLOURS: [&str; 5] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9"];
const LEFT: f64 = 64.0;
const TOP: f64 = 30.0;
const ROW: f64 = 18.0;
const GAP: f64 = 10.0;
const WIDTH: f64 = 1000.0;
/// A long drill scrolls rather than shrinks past this.
const LEAST_PIXELS_A_SECOND: f64 = 24.0;
/// A longer list of events starts folded.
const OPEN_EVENTS: usize = 12;

pub fn draw(finding: &Finding) -> Markup {
    let Some(start) = finding.spells.iter().map(|spell| spell.start.at).min() else { return html! {} };
    let ends = finding.spells.iter().map(|spell| spell.last_seen).chain(finding.moments.iter().map(|moment| moment.at));
    let seconds = (ends.max().unwrap_or(start) - start) / SECOND + 1;
    let scale = (WIDTH / seconds as f64).max(LEAST_PIXELS_A_SECOND);
    let x = |at: WallTime| ((LEFT + (at - start) as f64 / 1000.0 * scale) * 10.0).round() / 10.0;
    let mut jobs = vec![LONG, TICK];
    jobs.extend(finding.spells.iter().any(|spell| spell.start.job == BATCH).then_some(BATCH));
    let y = |job: &str, shard: u32| {
        let above = jobs.iter().take_while(|other| **other != job).count() as f64;
        TOP + f64::from(shard) * ROW + above * (f64::from(SHARDS) * ROW + GAP)
    };
    let (right, bottom) = (x(start + seconds * SECOND), y(jobs[jobs.len() - 1], SHARDS));
    let executors: Vec<&String> =
        finding.spells.iter().map(|spell| &spell.start.executor).collect::<BTreeSet<_>>().into_iter().collect();
    let colour =
        |name: &String| COLOURS[executors.iter().position(|other| *other == name).unwrap_or(0) % COLOURS.len()];
    let after = |at: WallTime| format!("{:.3} s", (at - start) as f64 / 1000.0);
    let bar = |Spell { start: entry, last_seen, is_finished }: &Spell| {
        let (left, top, width) = (x(entry.at), y(&entry.job, entry.shard), (x(*last_seen) - x(entry.at)).max(2.0));
        html! {
            rect x=(left) y=(top + 2.0) width=(format!("{width:.1}")) height=(ROW - 4.0) fill=(colour(&entry.executor)) {
                title { (entry.executor) ", run " (entry.run) ", fence " (entry.fence) ": " (after(entry.at)) " to " (after(*last_seen)) }
            }
            @if width > 130.0 { text.inside x=(left + 5.0) y=(top + 12.5) { (entry.executor) ", fence " (entry.fence) } }
            @if !is_finished { path.cut d=(format!("M{:.1} {top}v{ROW}", left + width)) {} }
        }
    };
    html! {
        div.scroll { svg width=(right + 14.0) height=(bottom + 24.0) role="img" aria-label="Attempts by shard over time" {
            @for second in (0..=seconds).step_by((60.0 / scale).ceil() as usize) {
                path.grid d=(format!("M{} {TOP}V{}", x(start + second * SECOND), bottom + 4.0)) {}
                text.middle x=(x(start + second * SECOND)) y=(bottom + 17.0) { (second) " s" }
            }
            @for job in &jobs { @for shard in 0..SHARDS { text x="4" y=(y(job, shard) + 13.0) { (job) " " (shard) } } }
            @for spell in &finding.spells { (bar(spell)) }
            @for hook in &finding.hooks {
                path.hook d=(format!("M{} {}l5 5l-5 5l-5 -5z", x(hook.at), y(LONG, hook.shard) + 4.0)) {
                    title { "post_force_stop (" (hook.remark) ") on " (hook.executor) ": " (after(hook.at)) }
                }
            }
            @for (number, moment) in (1..).zip(&finding.moments) {
                g.moment.fault[moment.is_fault] {
                    title { (moment.what) }
                    path d=(format!("M{} 22V{bottom}", x(moment.at))) {}
                    circle cx=(x(moment.at)) cy="13" r="10" {}
                    text.middle x=(x(moment.at)) y="16.5" { (number) }
                }
            }
        } }
        p.legend {
            @for name in &executors { span { i style={ "background:" (colour(name)) } {} (name) } }
            span { i.ended {} "ended from outside" }
            span { "◆ post_force_stop" }
        }
        details open[finding.moments.len() <= OPEN_EVENTS] {
            summary { "What was done" }
            ol { @for moment in &finding.moments { li.fault[moment.is_fault] { time { (after(moment.at)) } (moment.what) } } }
        }
    }
}
