//! These pages list the pools of a namespace, and delete one. A job file creates and changes them.

use axum::response::Response;
use daphnis_http::Result;
use daphnis_model::{
    access::Role,
    api::{PoolRow, SeatHolder},
    name::{Name, escape},
};
use daphnis_service::Operation;
use maud::{Markup, html};

use crate::{
    components::{dialog::Dialog, layout::Section, parts},
    request::view::View,
};

const PAGE: usize = 20;
const HOLDERS: usize = 20;

pub async fn page(v: View) -> Result<Response> {
    let rows = v.open().await?.pools().await?;
    let (shown, pager) = parts::paged(&v, &rows, PAGE);
    let title = v.t("Pools", "资源池");
    let content = html! {
        (parts::heading(&[], html! { (title) }, html! {}))
        @if rows.is_empty() {
            section.card { (parts::empty(v.t("No pools", "还没有资源池"), v.t(
                "Define one under `pools` in a job file, and name it in the `pool` of a job or a stage.",
                "在作业文件的 `pools` 下定义资源池，并在作业或阶段的 `pool` 中引用。",
            ))) }
        }
        @for row in shown { (card(&v, row)) }
        (pager)
    };
    Ok(v.live_page(Section::Pools, title, content))
}

fn card(v: &View, PoolRow { name, seats, holders, waiting, jobs }: &PoolRow) -> Markup {
    let more = holders.len().saturating_sub(HOLDERS);
    html! {
        section.card id={ "pool-" (escape(name)) } {
            header {
                h2 { (name) }
                @if v.may(Role::Editor) {
                    @let url = v.url(&format!("/pools/{}/delete", escape(name)));
                    (parts::ask(&url, "small danger", "", v.t("Delete", "删除")))
                }
            }
            dl.facts {
                div { dt { (v.t("Seats taken", "已占用席位")) } dd { (holders.len()) " / " (seats) } }
                div { dt { (v.t("Waiting", "等待中")) } dd { (v.shards(*waiting)) } }
                div { dt { (v.t("Used by", "使用它的作业")) } dd { (parts::job_links(v, jobs)) } }
            }
            ul.list.tight {
                @for SeatHolder { job, run, shard, key } in holders.iter().take(HOLDERS) {
                    li {
                        a.name href=(v.job_url(job, "")) { (job) }
                        a.wide href=(v.log_url(job, *run, *shard)) { (parts::shard_name(v, *shard, key.as_deref())) }
                        span.quiet { (run) }
                    }
                }
                @if more > 0 { li.quiet { (say!(v, "and {more} more", "另有 {more} 个")) } }
            }
        }
    }
}

pub async fn delete(v: View) -> Result<Response> {
    let (name, back) = (v.part::<Name>("name")?, v.url("/pools"));
    let body = html! { p { (v.t("It is refused while a job uses the pool.", "仍有作业使用该资源池时无法删除。")) } };
    let title = say!(v, "Delete pool {name}?", "删除资源池 {name}？");
    let dialog = Dialog::new(title, v.t("Delete", "删除"), &back, body).destructive();
    let command = async {
        v.open().await?.execute::<()>(Operation::DeletePool(name.clone())).await?;
        Ok(v.done(&back, say!(v, "{name} is deleted.", "{name} 已删除。")))
    };
    v.ask(Role::Editor, async { Ok(dialog) }, command).await
}
