//! Draws the outcomes of fires over time, with the faults and lost executors marked.

use daphnis_model::{
    api::{FireOutcome, Fires, Report},
    run::State,
    time::WallTime,
};
use jiff::Timestamp;
use maud::{Markup, html};

use crate::history::{by_trouble, outcome, time};

const JOBS: usize = 25;
const BARS_OF_A_JOB: usize = 1000;
const MARKS: usize = 60;
const LEFT: f64 = 170.0;
const TOP: f64 = 30.0;
const ROW: f64 = 18.0;
const WIDTH: f64 = 880.0;
/// Told apart with any kind of colour vision.
const KINDS: [(&str, &str); 4] = [
    ("succeeded", "#009e73"),
    ("another outcome", "#e69f00"),
    ("unfinished or unknown", "#8c959f"),
    ("no record", "#b42318"),
];

fn colour(fires: &Fires) -> &'static str {
    let kind = match fires.outcome {
        FireOutcome::Recorded => usize::from(fires.state != Some(State::Succeeded)),
        FireOutcome::Unfinished | FireOutcome::Unknown => 2,
        FireOutcome::NoRecord => 3,
    };
    KINDS[kind].1
}

pub fn draw(report: &Report) -> Markup {
    let (jobs, from) = (by_trouble(report), WallTime::from(report.from));
    let length = (WallTime::from(report.to) - from).max(1) as f64;
    let x = |at: Timestamp| (LEFT + ((WallTime::from(at) - from) as f64 / length).clamp(0.0, 1.0) * WIDTH).round();
    let bottom = TOP + jobs.len().min(JOBS) as f64 * ROW;
    let marks: Vec<(Timestamp, String)> = match &report.drill {
        Some(drill) => drill
            .steps
            .iter()
            .filter_map(|step| Some((step.began_at?, format!("{} of {}", step.scenario, step.executor.as_ref()?))))
            .collect(),
        None => {
            report.lost_executors.iter().map(|lost| (lost.noticed_at, format!("{} was lost", lost.executor))).collect()
        }
    };
    html! { @if !jobs.is_empty() {
        h2 { "Timeline" }
        div.scroll { svg width=(LEFT + WIDTH + 14.0) height=(bottom + 24.0) role="img" aria-label="Outcomes of fires over time" {
            @for (row, job) in (0..).map(|number| TOP + f64::from(number) * ROW).zip(jobs.iter().take(JOBS)) {
                text x="4" y=(row + 13.0) { (format!("{:.26}", job.job)) }
                @for fires in job.fires.iter().take(BARS_OF_A_JOB) {
                    rect x=(x(fires.first)) y=(row + 2.0) width=(x(fires.last) - x(fires.first) + 3.0) height=(ROW - 4.0) fill=(colour(fires)) {
                        title { (time(fires.first)) " to " (time(fires.last)) ": " (outcome(fires)) }
                    }
                }
            }
            @for (number, (at, what)) in (1..).zip(marks.iter().take(MARKS)) {
                g.moment.fault {
                    title { (what) }
                    path d=(format!("M{} 22V{bottom}", x(*at))) {}
                    circle cx=(x(*at)) cy="13" r="10" {}
                    text.middle x=(x(*at)) y="16.5" { (number) }
                }
            }
            text x=(LEFT) y=(bottom + 17.0) { (time(report.from)) }
            text x=(LEFT + WIDTH) y=(bottom + 17.0) text-anchor="end" { (time(report.to)) }
        } }
        p.legend {
            @for (name, colour) in KINDS { span { i style={ "background:" (colour) } {} (name) } }
            @if jobs.len() > JOBS { span { "These are " (JOBS) " of " (jobs.len()) " jobs, with those in trouble first." } }
        }
    } }
}
