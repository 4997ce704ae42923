//! These pages list live drills, end one, and open the report of a drill or of a period.

use axum::{
    http::header,
    response::{Html, IntoResponse, Response},
};
use daphnis_http::Result;
use daphnis_model::{
    access::Role,
    api::{Drill, DrillState, Report, ReportQuery, StepState},
    name::Uid,
    run::State,
    time::WallTime,
};
use daphnis_service::Operation;
use maud::{Markup, html};

use crate::{
    components::{dialog::Dialog, layout::Section, parts},
    request::view::View,
};

/// A report has its styles within it, and no script.
const REPORT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'";

pub async fn page(v: View) -> Result<Response> {
    let (drills, title) = (v.open().await?.drills().await?, v.t("Drills", "演练"));
    let columns = [
        v.t("Started", "开始于"),
        v.t("Result", "结果"),
        v.t("Faults", "故障"),
        v.t("Executors", "执行器"),
        v.t("Who", "操作者"),
        "",
    ];
    let (from, to) = (
        v.t("From, like 2h or 2027-01-31 02:00 (UTC)", "开始，如 2h 或 2027-01-31 02:00（UTC）"),
        v.t("To, or empty for now", "结束，留空为现在"),
    );
    let content = html! {
        (parts::heading(&[], html! { (title) }, html! {}))
        form #period .filters action=(v.url("/report")) data-keep {
            input.wide name="from" required placeholder=(from) aria-label=(from);
            input name="to" placeholder=(to) aria-label=(to);
            button.button { (v.t("Report on this period", "生成该时段的报告")) }
        }
        section.card {
            @if drills.is_empty() {
                (parts::empty(v.t("No live drills yet", "还没有线上演练"), v.t("An admin starts one with `daphnis drill --live`.", "管理员可用 `daphnis drill --live` 发起演练。")))
            } @else { (parts::table(&columns, html! { @for drill in &drills { (row(&v, drill)) } })) }
        }
    };
    Ok(v.live_page(Section::Drills, title, content))
}

fn row(v: &View, Drill { id, by, state, started_at, steps, .. }: &Drill) -> Markup {
    let (sign, label) = match state {
        DrillState::Planned | DrillState::Running => (State::Running, v.t("Running", "进行中")),
        DrillState::Passed => (State::Succeeded, v.t("Passed", "通过")),
        DrillState::Failed => (State::Failed, v.t("A promise was broken", "有保证被违反")),
        DrillState::Incomplete => (State::Stopped, v.t("Incomplete", "未完成")),
    };
    let passed = steps.iter().filter(|step| step.state == StepState::Passed).count();
    let all = steps.len();
    html! { tr id={ "drill-" (id) } {
        td { (v.time(WallTime::from(*started_at))) }
        td { (parts::badge(sign, label)) }
        td { (say!(v, "{passed} of {all} passed", "通过 {passed} / {all}")) }
        td.wide { span.clip { (Vec::from_iter(std::collections::BTreeSet::from_iter(steps.iter().filter(|step| step.began_at.is_some()).filter_map(|step| step.executor.as_deref()))).join(", ")) } }
        td.quiet { (by) }
        td {
            a.button.small href=(v.url(&format!("/drills/{id}/report"))) { (v.t("Report", "报告")) }
            @if *state == DrillState::Running && v.may(Role::Admin) {
                (parts::ask(&v.url(&format!("/drills/{id}/end")), "small danger", "", v.t("End", "结束")))
            }
        }
    } }
}

fn show(report: &Report) -> Response {
    ([(header::CONTENT_SECURITY_POLICY, REPORT_POLICY)], Html(daphnis_report::to_html(report))).into_response()
}

pub async fn of_drill(v: View) -> Result<Response> {
    Ok(show(&v.open().await?.drill_report(v.part("id")?).await?))
}

pub async fn of_period(v: View) -> Result<Response> {
    let query = ReportQuery { from: v.query.required("from")?, to: v.query.optional("to")? };
    Ok(show(&v.open().await?.report(&query).await?))
}

pub async fn end(v: View) -> Result<Response> {
    let (id, back) = (v.part::<Uid>("id")?, v.url("/drills"));
    let body = html! { p { (v.t("No further fault begins. The present one ends by itself.", "不再注入新的故障，当前故障会自行结束。")) } };
    let dialog = Dialog::new(v.t("End the drill?", "结束演练？").into(), v.t("End", "结束"), &back, body);
    let command = async {
        v.open().await?.execute::<()>(Operation::EndDrill(id)).await?;
        Ok(v.done(&back, v.t("The drill has ended.", "演练已结束。").into()))
    };
    v.ask(Role::Admin, async { Ok(dialog) }, command).await
}
