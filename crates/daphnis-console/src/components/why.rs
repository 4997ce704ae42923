//! Shows the answer of `why` in the reader's language, with the next steps as links.

use daphnis_http::{Error, Result};
use daphnis_model::{
    access::Role,
    api::{Backfill, BackfillRequest, Why, WhyQuery},
    explanation::NextStep,
    name::Name,
    rendered::Rendered,
    sentence::{Piece, Sentence},
    time::Zone,
};
use daphnis_service::{NamespaceHandle, Operation};
use maud::{Markup, html};

use crate::{
    components::{parts, parts::card},
    request::view::{View, with_query},
};

/// Renders the explanation for `job`. The result is empty while the database is down.
pub async fn explain(v: &View, ns: &NamespaceHandle, job: &Name, zone: &Zone) -> Result<Markup> {
    // The service reads the time in the job's zone, and takes a bare date for that day's fire.
    let query = WhyQuery { at: v.query.some("at").map(Into::into), local_times: false };
    let answer = ns.why(job, &query).await.map_err(Error::from);
    let answer = match answer {
        Ok(Why { mut reasons, .. }) => {
            for reason in &mut reasons {
                if let Some(NextStep::Backfill { fire, .. }) = reason.next_step.as_ref().and_then(Rendered::value)
                    && !would_run(ns, job, &zone.show(*fire)).await
                {
                    reason.next_step = None;
                }
            }
            html! {
                ul.why {
                    @for reason in reasons {
                        li {
                            (with_links(v, job, v.sentence(&reason.fact)))
                            @if let Some(step) = reason.next_step.as_ref().and_then(Rendered::value) { (next_step(v, job, zone, step)) }
                        }
                    }
                }
            }
        }
        Err(error) if error.status.is_client_error() => html! { div.padded { (parts::problem(v, &error.message)) } },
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
            input #at name="at" value=(v.query.get("at")) placeholder="2027-01-31 02:30" autocomplete="off";
            button.button { (v.t("Explain", "查询")) }
            span.quiet { (zone) }
        }
    };
    Ok(card(title, html! { @if let Some(now) = now { a href=(now) { (v.t("Back to now", "返回当前")) } } }, body))
}

/// Returns whether the user can backfill this fire. It may be in a blackout, or no longer on the schedule.
async fn would_run(ns: &NamespaceHandle, job: &Name, fire: &str) -> bool {
    let request = BackfillRequest { from: fire.into(), to: fire.into(), dry_run: true, ..BackfillRequest::default() };
    let plan = ns.execute::<Backfill>(Operation::Backfill { job: job.clone(), request });
    ns.may(Role::Operator) && plan.await.is_ok_and(|plan| !plan.stretches.is_empty())
}

fn with_links(v: &View, job: &Name, Sentence(pieces): Sentence) -> Markup {
    html! {
        @for piece in pieces {
            @match piece {
                Piece::Text(text) => (text.replace('`', "")),
                Piece::Run(run) => a href=(v.run_url(job, run)) { (run) },
                Piece::Time(at) => (v.time(at)),
            }
        }
    }
}

/// A step that is a command is shown as a button, if the user's role allows that command.
fn next_step(v: &View, job: &Name, zone: &Zone, step: &NextStep) -> Markup {
    let button = |path: &str, label: &str, query: &[(&str, &str)]| {
        html! { @if v.may(Role::Operator) { (parts::ask(&with_query(&v.job_url(job, path), query), "small", "", label)) } }
    };
    match step {
        NextStep::Enable { .. } => button("/enable", v.t("Enable", "启用"), &[]),
        NextStep::Trigger { .. } => button("/trigger", v.t("Trigger", "立即执行"), &[]),
        NextStep::Rerun { run, .. } => button("/rerun", v.t("Rerun", "重跑"), &[("run", &run.to_string())]),
        NextStep::StopRun { run, .. } => {
            button("/force-stop", v.t("Force-stop", "强制停止"), &[("run", &run.to_string())])
        }
        NextStep::RepairOrAcknowledge { .. } => html! {
            a.button.small href=(v.job_url(job, "/runs?state=unrepaired")) { (v.t("List them", "查看列表")) }
        },
        NextStep::Backfill { fire, .. } => {
            let fire = zone.show(*fire);
            button("/backfill", v.t("Backfill", "补跑"), &[("from", &fire), ("to", &fire)])
        }
        NextStep::DeclareDead { executor } | NextStep::KillAsRoot { then_declare_dead: Some(executor) }
            if v.may(Role::Admin) =>
        {
            parts::declare_dead_button(v, executor, "small")
        }
        NextStep::StartOrDrain { executor } => html! {
            small { (v.t("Start it and rerun, or drain it: ", "请启动后重跑，或将其排空：")) a href=(v.executor_url(executor)) { (executor) } }
        },
        NextStep::AskWhyAt { job: other, at } => html! {
            small { a href=(with_query(&v.job_url(other, ""), &[("at", &zone.show(*at))])) {
                (say!(v, "Ask {other} about that time", "查询 {other} 当时的情况"))
            } }
        },
        // These steps need no link here. The fact already links to the run, and the graph links to the other jobs.
        NextStep::ReadLogs { .. } | NextStep::FollowOrStop { .. } | NextStep::AskWhy { .. } => html! {},
        // Every page has the button that ends a pause.
        NextStep::Resume(_) => html! {},
        _ => html! { small { (parts::prose(&v.phrase(step))) } },
    }
}
