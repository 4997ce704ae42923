//! This page shows what history has of a job that has been deleted, because alerts and lists still link to it.

use axum::response::Response;
use daphnis_model::{name::Name, time::WallTime};
use daphnis_service::{ErrorKind, StoredRun};
use maud::{Markup, html};

use crate::{
    components::{layout::Section, parts, timeline::attempt_name},
    pages::{run, runs},
    request::view::View,
};

const ATTEMPTS: usize = 50;

/// Returns `None` unless the request is for a page of a deleted job that has had a run.
pub async fn page(v: &View) -> Option<Response> {
    let (name, ns) = (v.part::<Name>("job").ok().filter(|_| !v.is_post)?, v.open().await.ok()?);
    ns.job(&name).await.err().filter(|error| error.kind == ErrorKind::NotFound)?;
    let (heading, body) = match v.part("run") {
        Ok(id) => {
            let past = ns.run_of_deleted_job(&name, id).await.ok()??;
            let title = html! { (id) (parts::state(v, past.summary.state)) };
            (
                parts::heading(&run::trail(v, &name), title, html! {}),
                html! { (run::facts(v, &past)) (attempts(v, &past)) },
            )
        }
        Err(_) => {
            let heading = parts::heading(&[(v.t("Jobs", "作业"), v.url("/jobs"))], html! { (name) }, html! {});
            (heading, runs::list(v, &ns, Some(&name)).await.ok()?)
        }
    };
    let note = v.t(
        "This job has been deleted. Its runs stay for as long as history is kept.",
        "该作业已删除。其运行记录会保留到历史过期为止。",
    );
    Some(v.live_page(Section::Jobs, &name, html! { (heading) p #deleted .callout.warning { (note) } (body) }))
}

fn attempts(v: &View, past: &StoredRun) -> Markup {
    let (shown, pager) = parts::paged(v, &past.attempts, ATTEMPTS);
    let columns = [
        v.t("Shard", "分片"),
        v.t("State", "状态"),
        v.t("Executor", "执行器"),
        v.t("Started", "开始于"),
        v.t("Note", "说明"),
        "",
    ];
    let rows = html! {
        @for attempt in shown {
            tr {
                td { (parts::shard_name(v, attempt.shard, attempt.key.as_deref())) small { (attempt_name(v, attempt)) } }
                td { (parts::state(v, attempt.state)) }
                td { (attempt.executor) }
                td.quiet { (v.time(WallTime::from(attempt.started_at))) }
                td.wide { (v.phrase(&attempt.message)) }
                td { a.button.small href=(v.url(&format!("/logs/{}", attempt.id))) { (v.t("Log", "日志")) } }
            }
        }
    };
    html! { section.card { (parts::table(&columns, rows)) (pager) } }
}
