//! These pages show alerts, and the channels that alerts are sent to.

use axum::response::Response;
use daphnis_http::Result;
use daphnis_model::{
    access::Role,
    alert::{AlertEvent, Channel, Closure, Webhook},
    api::{AlertQuery, ChannelRow},
    name::{Name, escape},
    run::{RunId, State},
    time::WallTime,
};
use daphnis_service::Operation;
use maud::{Markup, html};

use crate::{
    components::{
        dialog::Dialog,
        layout::Section,
        parts,
        parts::{ask, card},
    },
    pages::silences,
    request::view::View,
    translations::preferences::grouped,
};

const PAGE: u32 = 50;

/// Draws a link to the page that is most closely related to the alert.
pub fn subject(v: &View, event: AlertEvent, name: &Name, run: Option<RunId>) -> Markup {
    let url = match run {
        _ if event.is_about_executor() => v.url("/executors"),
        _ if event.is_for_everybody() => v.url("/alerts"),
        Some(run) => v.run_url(name, run),
        None => v.job_url(name, ""),
    };
    html! { a.name href=(url) { (name) } }
}

pub fn drill_mark(v: &View, is_drill: bool) -> Markup {
    html! { @if is_drill { " " span.chip { (v.t("Drill", "演练")) } } }
}

pub async fn page(v: View) -> Result<Response> {
    let ns = v.open().await?;
    let query = AlertQuery {
        local_times: false,
        subject: v.query.optional("subject")?,
        search: v.query.optional("search")?,
        open: v.query.has("open"),
        limit: Some(PAGE),
        cursor: v.query.optional("cursor")?,
    };
    let (alerts, channels) = (ns.alerts(&query).await?, ns.channels().await?);
    let columns = [
        v.t("Alert", "告警"),
        v.t("About", "对象"),
        v.t("Latest", "最新情况"),
        v.t("Times", "次数"),
        v.t("Since", "开始于"),
        v.t("State", "状态"),
    ];
    let rows = html! {
        @for alert in &alerts.rows {
            @let (label, sign) = v.event(alert.event);
            @let prefs = if !alert.event.is_about_job() { v.prefs.clone() } else { v.in_zone(&alert.timezone) };
            tr id={ "alert-" (alert.id) } {
                td { (parts::badge(sign, label)) }
                td { (subject(&v, alert.event, &alert.subject, alert.run)) (drill_mark(&v, alert.drill)) }
                td.wide.detail { (parts::shorten(&prefs.phrase(&alert.detail), 600)) }
                td.number { "×" (grouped(alert.count)) }
                td.quiet { (prefs.time(WallTime::from(alert.first_at))) }
                @match alert.resolved_at {
                    Some(at) => td.quiet { (ending(&v, alert.closed_because)) " " (prefs.ago(WallTime::from(at))) },
                    None => td { b { (v.t("Open", "未恢复")) } @if alert.silenced { small { (v.t("Silenced", "已静默")) } } },
                }
            }
        }
    };
    let (title, search) = (v.t("Alerts", "告警"), v.t("The name of a job or an executor", "作业或执行器名称"));
    let content = html! {
        (parts::heading(&[], html! { (title) @if let Some(subject) = &query.subject { small { (subject) } } }, html! {
            @if v.may(Role::Operator) { (ask(&v.url("/silence"), "", "", v.t("Silence", "静默"))) }
        }))
        (silences::draw(&v, &ns.silences().await?))
        form #filters .filters role="search" {
            input.wide type="search" name="search" value=(v.query.some("search").unwrap_or(v.query.get("subject"))) placeholder=(search) aria-label=(search);
            (parts::select("open", v.t("State", "状态"), v.query.get("open"), &[
                ("", v.t("Open or ended", "全部")),
                ("yes", v.t("Open", "未恢复")),
            ]))
            button.button { (v.t("Filter", "筛选")) }
        }
        section.card {
            @if alerts.rows.is_empty() && (query.search.is_some() || query.subject.is_some() || query.open) {
                (parts::empty(v.t("No alert matches the filters", "没有符合筛选条件的告警"), ""))
            } @else if alerts.rows.is_empty() {
                (parts::empty(v.t("No alerts", "没有告警"), v.t(
                    "One opens when a job fails, hangs, misses a fire or is overdue, or an executor is lost. It closes by itself.",
                    "作业失败、卡住、错过触发、逾期未完成或执行器失联时会产生告警，恢复后自动关闭。",
                )))
            } @else { (parts::table(&columns, rows)) }
            (parts::older(&v, alerts.next.as_deref()))
        }
        div #channels { (channel_card(&v, &channels)) }
    };
    Ok(v.live_page(Section::Alerts, title, content))
}

fn ending(v: &View, closure: Option<Closure>) -> &'static str {
    match closure {
        None => v.t("Recovered", "已恢复"),
        Some(Closure::Disabled) => v.t("Closed: the job was disabled", "已关闭：作业被禁用"),
        Some(Closure::Deleted) => v.t("Closed: the job was deleted", "已关闭：作业被删除"),
        Some(Closure::Acknowledged) => v.t("Closed: acknowledged", "已关闭：已确认"),
        Some(Closure::Stopped) => v.t("Closed: the service was stopped", "已关闭：服务被停止"),
        Some(Closure::Gone) => v.t("Closed: the executor is gone", "已关闭：执行器已不存在"),
        Some(Closure::Expired) => v.t("Closed", "已关闭"),
    }
}

/// Counts the messages that the channel has not taken.
pub fn backlog(v: &View, ChannelRow { pending, dropped, .. }: &ChannelRow) -> String {
    say!(v, "{pending} waiting, {dropped} dropped", "{pending} 条待发送，{dropped} 条已丢弃")
}

fn destination(v: &View, channel: &Channel) -> String {
    match channel.redacted() {
        Channel { email: Some(to), .. } => to.0.join(", "),
        Channel { webhook: Some(Webhook::Hidden { hidden }), .. } => hidden,
        Channel { webhook: Some(Webhook::Secret { secret }), .. } => say!(v, "secret: {secret}", "密钥：{secret}"),
        _ => String::new(),
    }
}

fn channel_card(v: &View, channels: &[ChannelRow]) -> Markup {
    let columns = [v.t("Channel", "渠道"), v.t("Goes to", "发送到"), v.t("Delivery", "投递情况"), ""];
    let rows = html! {
        @for row @ ChannelRow { name, channel, pending, last_sent_at, error, dropped, last_dropped } in channels {
            @let url = v.url(&format!("/channels/{}", escape(name)));
            tr id={ "channel-" (escape(name)) } {
                td { b { (name) } }
                td { (destination(v, channel)) " " @if let Some(format) = channel.format { span.chip { (format) } } }
                td.wide {
                    @if let Some(error) = error {
                        (parts::badge(State::Failed, v.t("Failing", "故障"))) " " (v.message(error))
                    } @else if let Some(at) = last_sent_at {
                        (v.t("Last sent ", "上次发送于 ")) (v.ago(WallTime::from(*at)))
                    } @else { span.quiet { (v.t("Nothing sent yet", "尚未发送")) } }
                    @if pending + dropped > 0 { small { (backlog(v, row)) } }
                    @for message in last_dropped {
                        small {
                            (v.t("Dropped: ", "已丢弃：")) (v.time(WallTime::from(message.at))) " · " (message.title) " · " (v.message(&message.error))
                        }
                    }
                }
                td { div.actions {
                    @if v.may(Role::Operator) { (ask(&format!("{url}/test"), "small", "", v.t("Test", "测试"))) }
                    @if v.may(Role::Editor) { (ask(&format!("{url}/delete"), "small danger", "", v.t("Delete", "删除"))) }
                } }
            }
        }
    };
    let body = match channels {
        [] => parts::empty(
            v.t("No channel, so nobody is told", "没有通知渠道，告警不会发出"),
            v.t(
                "Define one under `channels` in a job file, and name it in a job's `alerts.notify`.",
                "在作业文件的 `channels` 下定义渠道，并在作业的 `alerts.notify` 中引用。",
            ),
        ),
        _ => parts::table(&columns, rows),
    };
    card(v.t("Channels", "通知渠道"), html! {}, body)
}

pub async fn test_channel(v: View) -> Result<Response> {
    let (name, back) = (v.part::<Name>("name")?, v.url("/alerts"));
    let body =
        html! { p { (v.t("Whoever reads this channel gets a test message.", "该渠道的接收者将收到一条测试消息。")) } };
    let dialog = Dialog::new(say!(v, "Test {name}?", "测试 {name}？"), v.t("Send", "发送"), &back, body);
    let command = async {
        v.open().await?.execute::<()>(Operation::TestChannel(name.clone())).await?;
        Ok(v.done(&back, say!(v, "{name} took the message.", "{name} 已接收消息。")))
    };
    v.ask(Role::Operator, async { Ok(dialog) }, command).await
}

pub async fn delete_channel(v: View) -> Result<Response> {
    let (name, back) = (v.part::<Name>("name")?, v.url("/alerts"));
    let body = html! { p { (v.t(
        "No more alerts go there. It is refused while a job notifies it.",
        "告警将不再发往该渠道。仍有作业引用时无法删除。",
    )) } };
    let dialog =
        Dialog::new(say!(v, "Delete {name}?", "删除 {name}？"), v.t("Delete", "删除"), &back, body).destructive();
    let command = async {
        v.open().await?.execute::<()>(Operation::DeleteChannel(name.clone())).await?;
        Ok(v.done(&back, say!(v, "{name} is deleted.", "{name} 已删除。")))
    };
    v.ask(Role::Editor, async { Ok(dialog) }, command).await
}
