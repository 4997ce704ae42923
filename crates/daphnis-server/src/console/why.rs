//! The answer of `why`, in the reader's language and zone, with its next steps as links.

use daphnis_model::{
    access::Role,
    api::Why,
    name::Name,
    run::RunId,
    time::{WallTime, parse_instant, to_the_second},
};
use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    executors,
    parts::{self, card},
    view::{View, with_query},
};
use crate::{
    error::{Error, Result},
    service::Desk,
};

/// Empty while the database is down.
pub async fn explain(v: &View, desk: &Desk, job: &Name) -> Result<Markup> {
    let answer = match v.query.some("at").map(|at| parse_instant(at, &v.zone())).transpose() {
        Ok(at) => desk.why(job, at.map(to_the_second).as_deref()).await,
        Err(problem) => Err(Error::invalid(problem)),
    };
    let answer = match answer {
        Ok(Why { reasons, .. }) => html! {
            ul.why {
                @for reason in reasons {
                    li {
                        (fact(v, job, &reason.fact)) @if let Some(step) = reason.next_step {
                            (next_step(v, job, &step))
                        }
                    }
                }
            }
        },
        Err(error) if error.status.is_client_error() => html! { div.padded { (parts::problem(&error.message)) } },
        Err(error) => return Err(error),
    };
    let (title, now) = match v.query.has("at") {
        true => (v.t("What it did then, and why", "当时的情况及原因"), Some(v.here_with(&[("at", "")]))),
        false => (v.t("What it is doing, and why", "当前情况及原因"), None),
    };
    let body = html! {
        (answer)
        form #why .filters.padded {
            label.quiet for="at" { (v.t("Ask about a time", "查询某一时刻")) }
            input #at type="datetime-local" step="1" name="at" value=(v.query.get("at"));
            button.button { (v.t("Explain", "查询")) }
        }
    };
    Ok(card(title, html! { @if let Some(now) = now { a href=(now) { (v.t("Back to now", "返回当前")) } } }, body))
}

/// Splits text into the words that may be a time or a run, and what is between them.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_inside = |letter: char| letter.is_ascii_alphanumeric() || letter == ':' || letter == '-';
    text.split_inclusive(move |letter| !is_inside(letter)).flat_map(move |piece| {
        let (word, rest) =
            piece.split_at(piece.trim_end_matches(|letter| !is_inside(letter)).trim_end_matches(':').len());
        [word, rest]
    })
}

fn fact(v: &View, job: &Name, fact: &str) -> Markup {
    html! {
        @for word in words(&v.phrase(fact)).filter(|word| *word != "`") {
            @if let Ok(run) = word.parse::<RunId>() {
                a href=(v.run_url(job, run)) { (run) }
            } @else if let Ok(at) = word.parse::<Timestamp>() { (v.time(WallTime::from(at))) } @else { (word) }
        }
    }
}

/// A step that is a command about this job becomes its button, for those who may press it.
fn next_step(v: &View, job: &Name, step: &str) -> Markup {
    let after = |command: &str| Some(step.split_once(&format!("daphnis {command} {}", job.in_shell()))?.1);
    let orders = [
        ("enable", v.t("Enable", "启用")),
        ("trigger", v.t("Trigger", "立即执行")),
        ("rerun", v.t("Rerun", "重跑")),
        ("backfill", v.t("Backfill", "补跑")),
    ];
    for (order, label) in orders {
        let Some(rest) = after(order) else { continue };
        let fire = words(rest).find_map(|word| word.parse::<Timestamp>().ok());
        let fire = fire.map(|fire| format!("{fire:.0}")).unwrap_or_default();
        let query = [("run", if order == "rerun" { rest.trim() } else { "" }), ("from", &fire), ("to", &fire)];
        let url = with_query(&v.job_url(job, &format!("/{order}")), &query);
        return html! { @if v.may(Role::Operator) { (parts::ask(&url, "small", "", label)) } };
    }
    if let Some((_, executor)) = step.split_once("daphnis declare-dead ")
        && let Some([executor]) = shlex::split(executor).as_deref()
        && v.may(Role::Admin)
    {
        return executors::declare_dead_button(v, executor, "small");
    }
    // The fact has a link to the run, and the graph to the other jobs.
    let is_linked = step.starts_with("daphnis logs ") || step.starts_with("daphnis why ");
    html! { @if !is_linked { small { (parts::prose(&v.phrase(step))) } } }
}
