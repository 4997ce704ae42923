//! Draws the frame around every page.

use std::sync::LazyLock;

use axum::{
    Extension,
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use daphnis_http::Error;
use daphnis_model::{access::Role, api::PauseRow, time::WallTime};
use daphnis_service::hash;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::{
    components::{parts, parts::icon},
    request::{
        live::{Live, Trouble},
        view::{View, way_back, with_query},
    },
    translations::preferences::{Clock, Preferences},
};

pub const STYLE: &str = concat!(
    include_str!("../assets/frame.css"),
    include_str!("../assets/parts.css"),
    include_str!("../assets/figures.css")
);
pub const SCRIPT: &str = concat!(include_str!("../assets/console.js"), include_str!("../assets/drafts.js"));
/// This hash is part of the URL of each asset. A changed asset gets a new URL, so browsers may cache assets.
static EDITION: LazyLock<String> = LazyLock::new(|| hash(&[STYLE, SCRIPT].concat())[..8].into());

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Overview,
    Jobs,
    Runs,
    Calendars,
    Pools,
    Executors,
    Alerts,
    Drills,
    Audit,
    Tokens,
    Namespaces,
    None,
}

impl View {
    /// Renders a page that keeps itself up to date.
    pub fn live_page(&self, section: Section, title: &str, content: Markup) -> Response {
        (Extension(Live), frame(self, section, title, true, content)).into_response()
    }

    pub fn page(&self, section: Section, title: &str, content: Markup) -> Response {
        frame(self, section, title, false, content).into_response()
    }
}

fn document(prefs: &Preferences, title: &str, body: Markup) -> Html<String> {
    let zone = prefs.local_zone.as_ref().map(ToString::to_string);
    let page = html! {
        (DOCTYPE)
        html lang=(prefs.t("en", "zh-Hans")) data-theme=(prefs.theme) data-zone=[zone] {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Daphnis" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href={ "/assets/console.css?" (*EDITION) };
                script defer src={ "/assets/console.js?" (*EDITION) } {}
            }
            body { (PreEscaped(include_str!("../assets/signs.svg"))) (body) }
        }
    };
    Html(page.into_string())
}

fn brand() -> Markup {
    html! { a.brand href="/" { img src="/assets/icon.svg" alt="" width="26" height="26"; "Daphnis" } }
}

/// Renders a page for a user who is not signed in.
pub fn bare(prefs: &Preferences, title: &str, content: Markup) -> Html<String> {
    document(prefs, title, html! { main.bare { (brand()) (content) } })
}

fn frame(v: &View, section: Section, title: &str, is_live: bool, content: Markup) -> Html<String> {
    let links = [
        (Section::Overview, "", "overview", v.t("Overview", "概览"), Role::Viewer),
        (Section::Jobs, "/jobs", "jobs", v.t("Jobs", "作业"), Role::Viewer),
        (Section::Runs, "/runs", "runs", v.t("Runs", "运行记录"), Role::Viewer),
        (Section::Calendars, "/calendars", "calendars", v.t("Calendars", "日历"), Role::Viewer),
        (Section::Pools, "/pools", "pools", v.t("Pools", "资源池"), Role::Viewer),
        (Section::Executors, "/executors", "executors", v.t("Executors", "执行器"), Role::Viewer),
        (Section::Alerts, "/alerts", "alerts", v.t("Alerts", "告警"), Role::Viewer),
        (Section::Drills, "/drills", "drills", v.t("Drills", "演练"), Role::Viewer),
        (Section::Audit, "/audit", "audit", v.t("Audit trail", "审计日志"), Role::Admin),
        (Section::Tokens, "/tokens", "tokens", v.t("Tokens", "令牌"), Role::Admin),
    ];
    let body = html! {
        a.skip href="#main" { (v.t("Skip to the content", "跳到正文")) }
        aside #side {
            (brand())
            a.namespace href=(v.url("/namespaces")) aria-current=[(section == Section::Namespaces).then_some("page")] {
                span { small { (v.t("Namespace", "命名空间")) } b { (v.namespace) } }
                (icon("switch"))
            }
            nav aria-label=(v.t("Sections", "导航")) {
                @for (to, path, sign, label, role) in links {
                    @if v.may(role) {
                        a href=(v.url(path)) aria-current=[(to == section).then_some("page")] { (icon(sign)) (label) }
                    }
                }
            }
            @if is_live {
                button #pulse type="button" data-keep hidden data-live=(v.t("Live", "实时更新"))
                    data-paused=(v.t("Not updating", "已停止更新")) data-lost=(v.t("Disconnected", "连接已断开"))
                    title=(v.t("Stop or start updates", "停止或开始更新")) {}
            }
            details #account .menu {
                summary {
                    (icon("person"))
                    span { b { (v.principal.name) } small { (v.role(v.principal.role)) " · " (v.reader_zone()) } }
                }
                div {
                    (preferences(v, way_back(&v.uri, v.is_post)))
                    form method="post" action="/sign-out" { button.button { (v.t("Sign out", "退出登录")) } }
                }
            }
        }
        main #main {
            @if is_live {
                p #stale .callout.warning role="alert" data-keep hidden {
                    b { (v.t("This page is out of date.", "此页面已不是最新状态。")) } " "
                    span data-lost=(v.t(
                        "The server does not answer; trying again. Jobs keep running without it.",
                        "服务器无响应，正在重试。作业不受影响，会继续运行。",
                    )) {}
                }
            }
            div #pauses hidden[v.pauses.is_empty()] { @for row in &v.pauses { (pause_banner(v, row)) } }
            (content)
        }
        div #notice role="status" data-keep { @if let Some(notice) = &v.notice { p { (parts::prose(&notice.0)) } } }
        dialog #dialog data-keep aria-labelledby="confirmation-title" {}
    };
    document(v, &format!("{title} · {}", v.namespace), body)
}

fn pause_banner(v: &View, PauseRow { selector, reason, by, since, jobs }: &PauseRow) -> Markup {
    let (jobs, selector) = (v.jobs(*jobs), selector.as_ref().map(ToString::to_string).unwrap_or_default());
    html! {
        p.callout.warning {
            b { @if selector.is_empty() {
                (v.t("All jobs are paused. ", "所有作业已暂停。"))
            } @else { (say!(v, "Paused: {jobs} with {selector}. ", "带有 {selector} 的 {jobs}已暂停。")) } }
            (reason) " · " (by) " · " (v.time(WallTime::from(*since)))
            @if v.may(Role::Operator) {
                (parts::ask(&with_query(&v.url("/resume"), &[("selector", &selector)]), "small", "", v.t("Resume", "结束暂停")))
            }
        }
    }
}

pub fn preferences(prefs: &Preferences, back: &str) -> Markup {
    let themes =
        [("auto", prefs.t("Auto", "自动")), ("light", prefs.t("Light", "浅色")), ("dark", prefs.t("Dark", "深色"))];
    let clocks = [
        (Clock::Job.key(), prefs.t("Job's zone", "作业时区")),
        (Clock::Local.key(), prefs.t("Local", "本地")),
        (Clock::Utc.key(), "UTC"),
    ];
    let groups: [(_, _, &[_]); 3] = [
        ("language", prefs.t("en", "zh"), &[("en", "English"), ("zh", "中文")]),
        ("theme", prefs.theme, &themes),
        ("clock", prefs.clock.key(), &clocks),
    ];
    html! {
        form.preferences method="post" action="/preferences" {
            input type="hidden" name="back" value=(back);
            @for (name, chosen, choices) in groups {
                div.segments role="group" {
                    @for (value, label) in choices {
                        button name=(name) value=(value) aria-pressed=(*value == chosen) { (label) }
                    }
                }
            }
        }
    }
}

fn explain(prefs: &Preferences, error: &Error, has_store: bool) -> (&'static str, Markup) {
    let title = match error.status {
        StatusCode::NOT_FOUND => prefs.t("Not found", "未找到"),
        StatusCode::FORBIDDEN => prefs.t("Not allowed", "没有权限"),
        StatusCode::TOO_MANY_REQUESTS => prefs.t("Too many requests", "请求过多"),
        StatusCode::SERVICE_UNAVAILABLE => prefs.t("Not available just now", "暂时不可用"),
        _ => prefs.t("That did not work", "操作未成功"),
    };
    let body = html! {
        section.dialog {
            h1 #confirmation-title { (title) }
            (parts::problem(prefs, &error.message))
            @if !has_store {
                p { (parts::prose(prefs.t(
                    "The server cannot reach ZooKeeper. An executor that cannot reach it either starts nothing, and ends each \
                     running attempt once its job's `outage_tolerance` has passed.",
                    "服务器无法连接 ZooKeeper。同样无法连接的执行器不会启动新任务，并会在作业的 `outage_tolerance` 过后终止运行中的任务。",
                ))) }
            } @else if error.status.is_server_error() {
                p { (prefs.t("Executors go on running jobs without the server.", "即使服务器不可用，执行器仍会继续运行作业。")) }
            }
            footer.actions {
                a.button href="/" data-back { (prefs.t("Go back", "返回")) }
                a.button href="/" { (prefs.t("Overview", "概览")) }
            }
        }
    };
    (title, body)
}

pub async fn problem(v: &View, error: Error) -> Response {
    let has_store = !error.status.is_server_error() || v.service.has_store().await;
    let (title, body) = explain(v, &error, has_store);
    // After a server error the page keeps updating itself, so that it comes back when the fault is over.
    let page = frame(v, Section::None, title, error.status.is_server_error() && !v.is_post, body);
    // A live page whose subject is gone is loaded again, so that it says so.
    let trouble = (error.status != StatusCode::NOT_FOUND).then(|| Extension(Trouble(v.message(&error.message))));
    (error.status, trouble, page).into_response()
}

/// Renders the error page for a request that admission has refused.
pub fn refusal(prefs: &Preferences, error: Error) -> Response {
    let (title, body) = explain(prefs, &error, true);
    (error.status, Extension(Trouble(prefs.message(&error.message))), bare(prefs, title, body)).into_response()
}
