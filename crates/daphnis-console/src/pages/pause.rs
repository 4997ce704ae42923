//! These pages pause and resume jobs.

use axum::response::Response;
use daphnis_http::Result;
use daphnis_model::{
    access::Role,
    api::{PauseRequest, PauseRow, ResumeRequest},
};
use daphnis_service::Operation;
use maud::html;

use crate::{
    components::{
        dialog::Dialog,
        parts::{hidden, input},
    },
    request::{fields::Fields, view::View},
};

fn count_jobs(v: &View, pauses: &[PauseRow]) -> String {
    v.jobs(pauses.iter().map(|pause| pause.jobs).sum::<u32>())
}

pub async fn pause(v: View, fields: Fields) -> Result<Response> {
    let (back, verb) = (v.url(""), v.t("Pause", "暂停"));
    let scope = v.t("Like `team=billing`. Left empty, all jobs are paused.", "如 `team=billing`。留空则暂停所有作业。");
    let body = html! {
        p { (v.t(
            "Nothing new starts until you resume: no fire, no trigger and no job of a chain. What has started goes on, with its retries. A fire that waits longer than its job's max_lateness is recorded as missed.",
            "结束暂停前不会启动任何新任务，包括定时触发、手动触发和下游作业。已开始的任务及其重试不受影响。等待超过作业 max_lateness 的触发会被记为错过。",
        )) }
        (input("reason", v.t("Reason", "原因"), fields.get("reason"), v.t("Every page shows it.", "将显示在每个页面上。")))
        (input("selector", v.t("Only jobs with these labels", "仅限带有这些标签的作业"), fields.get("selector"), scope))
    };
    let dialog = Dialog::new(v.t("Pause jobs", "暂停作业").into(), verb, &back, body);
    let command = async {
        let request = PauseRequest { reason: fields.get("reason").into(), selector: fields.optional("selector")? };
        let jobs = count_jobs(&v, &v.open().await?.execute::<Vec<PauseRow>>(Operation::Pause(request)).await?);
        Ok(v.done(&back, say!(v, "Paused {jobs}.", "已暂停 {jobs}。")))
    };
    v.ask(Role::Operator, async { Ok(dialog) }, command).await
}

pub async fn resume(v: View, fields: Fields) -> Result<Response> {
    let (back, selector) = (v.url(""), fields.optional("selector")?);
    let meant: Vec<PauseRow> = v.pauses.iter().filter(|pause| pause.selector == selector).cloned().collect();
    let jobs = count_jobs(&v, &meant);
    let body = html! {
        ul.hits { @for pause in &meant { li { (pause.reason) small { (pause.by) } } } }
        p { (v.t(
            "Waiting runs start, and each job catches up by its own rules. A job that another pause holds stays paused.",
            "等待中的运行将启动，各作业按自身规则补上到期的触发。仍受其他暂停约束的作业保持暂停。",
        )) }
        (hidden("selector", fields.get("selector")))
    };
    let dialog = Dialog::new(say!(v, "Resume {jobs}?", "结束 {jobs}的暂停？"), v.t("Resume", "结束暂停"), &back, body);
    let command = async {
        let request = ResumeRequest { selector: selector.clone(), all: false };
        let jobs = count_jobs(&v, &v.open().await?.execute::<Vec<PauseRow>>(Operation::Resume(request)).await?);
        Ok(v.done(&back, say!(v, "Resumed {jobs}.", "已结束 {jobs}的暂停。")))
    };
    v.ask(Role::Operator, async { Ok(dialog) }, command).await
}
