//! These pages list the calendars of a namespace, and delete one. A job file creates and changes them.

use axum::response::Response;
use daphnis_http::Result;
use daphnis_model::{
    access::Role,
    api::CalendarRow,
    jobfile::JobFile,
    name::{Name, escape},
};
use daphnis_service::Operation;
use maud::{Markup, html};

use crate::{
    components::{dialog::Dialog, layout::Section, parts, timetable},
    pages::revisions,
    request::view::View,
};

const PAGE: usize = 20;
const DATES: usize = 6;

pub async fn page(v: View) -> Result<Response> {
    let rows = v.open().await?.calendars().await?;
    let (shown, pager) = parts::paged(&v, &rows, PAGE);
    let title = v.t("Calendars", "日历");
    let upload = html! {
        @if v.may(Role::Editor) { a.button href=(v.url("/upload")) { (parts::icon("upload")) (v.t("Upload", "上传")) } }
    };
    let content = html! {
        (parts::heading(&[], html! { (title) }, upload))
        @if rows.is_empty() {
            section.card { (parts::empty(v.t("No calendars", "还没有日历"), v.t(
                "Define one under `calendars` in a job file, and name it in a job's `calendar`.",
                "在作业文件的 `calendars` 下定义日历，并在作业的 `calendar` 中引用。",
            ))) }
        }
        @for row in shown { (card(&v, row)?) }
        (pager)
    };
    Ok(v.live_page(Section::Calendars, title, content))
}

fn card(v: &View, CalendarRow { name, calendar, jobs }: &CalendarRow) -> Result<Markup> {
    let today = v.zone().date(daphnis_clock::wall());
    let upcoming = |dates| timetable::upcoming(v, dates, today, DATES).unwrap_or_else(|| "–".into());
    let file = JobFile { calendars: [(name.clone(), calendar.clone())].into(), ..JobFile::default() };
    Ok(html! {
        section.card id={ "calendar-" (escape(name)) } {
            header {
                h2 { (name) @if let Some(text) = &calendar.description { " " small.inline { (text) } } }
                @if v.may(Role::Editor) {
                    @let url = v.url(&format!("/calendars/{}/delete", escape(name)));
                    (parts::ask(&url, "small danger", "", v.t("Delete", "删除")))
                }
            }
            dl.facts {
                div { dt { (v.t("Weekdays", "每周")) } dd { (timetable::weekdays(v, calendar)) } }
                div { dt { (v.t("Left out next", "即将排除")) } dd { (upcoming(&calendar.except)) } }
                div { dt { (v.t("Added next", "即将加入")) } dd { (upcoming(&calendar.also)) } }
                div { dt { (v.t("Used by", "使用它的作业")) } dd { (parts::job_links(v, jobs)) } }
            }
            details {
                summary { (v.t("Whole definition", "完整定义")) }
                (revisions::listing(&file.to_yaml().map_err(anyhow::Error::from)?))
            }
        }
    })
}

pub async fn delete(v: View) -> Result<Response> {
    let (name, back) = (v.part::<Name>("name")?, v.url("/calendars"));
    let body = html! { p { (v.t(
        "This cannot be undone. It is refused while a job uses the calendar.",
        "此操作无法撤销。仍有作业使用该日历时无法删除。",
    )) } };
    let title = say!(v, "Delete calendar {name}?", "删除日历 {name}？");
    let dialog = Dialog::new(title, v.t("Delete", "删除"), &back, body).destructive();
    let command = async {
        v.open().await?.execute::<()>(Operation::DeleteCalendar(name.clone())).await?;
        Ok(v.done(&back, say!(v, "{name} is deleted.", "{name} 已删除。")))
    };
    v.ask(Role::Editor, async { Ok(dialog) }, command).await
}
