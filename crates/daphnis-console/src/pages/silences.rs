//! These pages list, begin and end silences.

use axum::response::Response;
use daphnis_http::Result;
use daphnis_model::{
    access::Role,
    api::{SilenceRequest, SilenceRow},
    name::Uid,
    time::WallTime,
};
use daphnis_service::Operation;
use maud::{Markup, html};

use crate::{
    components::{
        dialog::Dialog,
        parts,
        parts::{ask, card, input},
    },
    request::{fields::Fields, view::View},
};

/// Lists the silences, if there are any.
pub fn draw(v: &View, silences: &[SilenceRow]) -> Markup {
    let columns = [v.t("Covers", "范围"), v.t("Reason", "原因"), v.t("Who", "操作者"), v.t("Ends", "结束于"), ""];
    let rows = html! {
        @for SilenceRow { id, job, selector, reason, by, until, .. } in silences {
            tr id={ "silence-" (id) } {
                td { @match (job, selector) {
                    (Some(job), _) => a.name href=(v.job_url(job, "")) { (job) },
                    (None, Some(selector)) => span.chip { (selector) },
                    (None, None) => b { (v.t("All alerts", "全部告警")) },
                } }
                td.wide { @if let Some(reason) = reason { (reason) } }
                td.quiet { (by) }
                td.quiet { (v.ago(WallTime::from(*until))) }
                td { @if v.may(Role::Operator) { (ask(&v.url(&format!("/silences/{id}/end")), "small", "", v.t("End", "结束"))) } }
            }
        }
    };
    html! { @if !silences.is_empty() { div #silences { (card(v.t("Silences", "静默"), html! {}, parts::table(&columns, rows))) } } }
}

pub async fn create(v: View, fields: Fields) -> Result<Response> {
    let back = v.url("/alerts");
    let scope = v.t(
        "Like `team=billing`. With no job and no labels, all alerts are silenced.",
        "如 `team=billing`。作业和标签都留空则静默全部告警。",
    );
    let body = html! {
        p { (v.t(
            "No channel is told of new trouble. Alerts still show here, and any that is still open at the end is sent then.",
            "不再向通知渠道发送新告警。告警仍会显示在这里，静默结束时仍未恢复的告警会随即发出。",
        )) }
        (input("job", v.t("Job", "作业"), fields.get("job"), ""))
        (input("selector", v.t("Or the jobs with these labels", "或带有这些标签的作业"), fields.get("selector"), scope))
        (input("for", v.t("For", "时长"), fields.some("for").unwrap_or("2h"), v.t("Like `30m` or `2h`.", "如 `30m` 或 `2h`。")))
        (input("reason", v.t("Reason", "原因"), fields.get("reason"), ""))
    };
    let dialog = Dialog::new(v.t("Silence alerts", "静默告警").into(), v.t("Silence", "静默"), &back, body);
    let command = async {
        let (job, selector) = (fields.optional("job")?, fields.optional("selector")?);
        let request =
            SilenceRequest { job, selector, length: fields.required("for")?, reason: fields.optional("reason")? };
        let row: SilenceRow = v.open().await?.execute(Operation::Silence(request)).await?;
        let until = v.full_time(row.until.into());
        Ok(v.done(&back, say!(v, "Silenced until {until}.", "已静默至 {until}。")))
    };
    v.ask(Role::Operator, async { Ok(dialog) }, command).await
}

pub async fn end(v: View) -> Result<Response> {
    let (id, back) = (v.part::<Uid>("id")?, v.url("/alerts"));
    let body = html! { p { (v.t("Alerts that are still open are sent now.", "仍未恢复的告警将立即发出。")) } };
    let dialog = Dialog::new(v.t("End the silence?", "结束静默？").into(), v.t("End", "结束"), &back, body);
    let command = async {
        v.open().await?.execute::<()>(Operation::EndSilence(id)).await?;
        Ok(v.done(&back, v.t("The silence has ended.", "静默已结束。").into()))
    };
    v.ask(Role::Operator, async { Ok(dialog) }, command).await
}
