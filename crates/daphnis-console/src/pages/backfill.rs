//! These pages plan a backfill, place it, and show how far it has come.

use axum::response::Response;
use daphnis_http::Result;
use daphnis_model::{
    access::Role,
    api::{Backfill, BackfillId, BackfillRequest, JobProgress},
    encode_text,
    name::Name,
    run::State,
};
use daphnis_service::{Operation, hash};
use maud::{Markup, html};

use crate::{
    components::{
        dialog::Dialog,
        followers,
        followers::NO_DOWNSTREAM,
        layout::Section,
        parts,
        parts::{hidden, input, tick},
    },
    pages::run,
    request::{
        fields::Fields,
        view::{View, with_query},
    },
    translations::preferences::grouped,
};

const STRETCHES: usize = 50;

/// The first post shows the plan. A second post carries it out, unless the plan has changed since.
pub async fn order(v: View, fields: Fields) -> Result<Response> {
    let (ns, name) = (v.open().await?, v.part::<Name>("job")?);
    // The range goes to the service as it was typed, because only a bare date in `to` means the end of that day.
    let (from, to) = (fields.get("from"), fields.get("to"));
    let [also_succeeded, also_excluded, although_disabled, no_downstream] =
        ["also_succeeded", "also_excluded", "although_disabled", NO_DOWNSTREAM].map(|name| fields.has(name));
    // `although_disabled` does not change the plan, so ticking it needs no second look.
    let digest = |plan: &Backfill| {
        hash(&encode_text(&(from, to, also_succeeded, also_excluded, no_downstream, &plan.stretches)))
    };
    let request = BackfillRequest {
        from: from.into(),
        to: to.into(),
        dry_run: true,
        also_succeeded,
        also_excluded,
        although_disabled,
        force: false,
        no_downstream,
    };
    let dialog = async |plan: Option<&Backfill>| {
        let (v, job, graph) = v.of_job(&ns).await?;
        let zone = graph.zone(&name);
        let hint = say!(
            v,
            "Like `2027-01-31` or `2027-01-31 02:30`, in {zone}. Both ends are included, and a date is the whole day.",
            "如 `2027-01-31` 或 `2027-01-31 02:30`，时区为 {zone}。包含首尾，只写日期表示全天。"
        );
        let excluded = v.t("Also run fires in blackouts and outside the calendar", "暂停时段内和日历之外的也运行");
        let is_ready = plan.is_some_and(|plan| !plan.stretches.is_empty());
        let body = html! {
            (input("from", v.t("From", "开始"), from, ""))
            (input("to", v.t("To", "结束"), to, &hint))
            (tick("also_succeeded", v.t("Also run what has succeeded", "已成功的也重新运行"), also_succeeded))
            (tick("also_excluded", excluded, also_excluded))
            @if !job.control.current.enabled {
                p.callout.warning { (v.t("The job is disabled, so it runs only with this tick.", "作业已禁用，须勾选下面一项才会运行。")) }
                (tick("although_disabled", v.t("Run it although it is disabled", "即使已禁用也运行"), although_disabled))
            }
            (followers::choice(&v, &graph, &name, &fields))
            @if fields.has("planned") && plan.is_some_and(|plan| fields.get("planned") != digest(plan)) {
                p.callout.warning { (v.t("The plan has changed, so nothing was queued. This is the new one.", "计划已变化，因此未加入队列。以下是新的计划。")) }
            }
            @if let Some(plan) = plan { (describe(&v, plan)) }
            @if let Some(plan) = plan.filter(|_| is_ready) { (hidden("planned", &digest(plan))) }
        };
        let verb = if is_ready { v.t("Backfill", "补跑") } else { v.t("Show what would run", "预览") };
        Ok(Dialog::new(say!(v, "Backfill {name}", "补跑 {name}"), verb, &v.job_url(&name, ""), body))
    };
    let command = async {
        let order = |dry_run| {
            ns.execute(Operation::Backfill {
                job: name.clone(),
                request: BackfillRequest { dry_run, ..request.clone() },
            })
        };
        let mut plan: Backfill = order(true).await?;
        if fields.get("planned") == digest(&plan) {
            plan = order(false).await?;
        }
        // With no id nothing was placed, because the user has not seen this plan, or because nothing is left to run.
        let Some(id) = &plan.id else { return Ok(dialog(Some(&plan)).await?.show(&v, None)) };
        let (path, fires) = (v.job_url(&name, &format!("/backfills/{id}")), count_fires(&v, &plan));
        let url = with_query(&path, &[(NO_DOWNSTREAM, if no_downstream { "yes" } else { "" })]);
        Ok(v.done(&url, say!(v, "Queued {fires}.", "已将 {fires}加入队列。")))
    };
    v.ask(Role::Operator, dialog(None), command).await
}

fn count_fires(v: &View, plan: &Backfill) -> String {
    v.count(plan.stretches.iter().map(|stretch| stretch.fires).sum::<u64>(), "fire", "次触发")
}

fn describe(v: &View, plan: &Backfill) -> Markup {
    let reasons = [
        (plan.already_succeeded, v.t("already succeeded", "已成功")),
        (plan.in_blackout, v.t("in a blackout", "处于暂停时段")),
        (plan.outside_calendar, v.t("outside the calendar", "不在日历中")),
        (
            plan.without_upstream,
            v.t("with no success upstream (backfill the upstream job instead)", "上游尚未成功（请改为补跑上游作业）"),
        ),
    ];
    let reasons = reasons.into_iter().filter(|(fires, _)| *fires > 0).map(|(fires, why)| {
        let fires = grouped(fires);
        say!(v, "{fires} {why}", "{fires} 次{why}")
    });
    let (fires, left_out) = (count_fires(v, plan), reasons.collect::<Vec<_>>().join(v.t(", ", "，")));
    html! {
        p #plan {
            b { (say!(v, "{fires} would run.", "将运行 {fires}。")) }
            @if !left_out.is_empty() { (say!(v, " Left out: {left_out}.", "不运行：{left_out}。")) }
        }
        ul.hits {
            @for stretch in plan.stretches.iter().take(STRETCHES) {
                li {
                    (v.full_time(stretch.first.into()))
                    @if stretch.fires > 1 { " – " (v.full_time(stretch.last.into())) }
                    @if let Some(list) = stretch.shards.as_deref().map(parts::ranges) {
                        small { (say!(v, "Shard {list}", "分片 {list}")) }
                    }
                }
            }
            @if plan.stretches.len() > STRETCHES {
                @let more = v.count(plan.stretches.iter().skip(STRETCHES).map(|s| s.fires).sum::<u64>(), "fire", "次触发");
                li { (say!(v, "and {more} besides", "另有 {more}")) }
            }
        }
        @if let Some(followers) = followers::describe(v, &plan.downstream) { p { (followers) } }
    }
}

pub async fn progress(v: View) -> Result<Response> {
    let ns = v.open().await?;
    let ((v, job, _), id) = (v.of_job(&ns).await?, v.part::<BackfillId>("id")?);
    let mut progress = ns.backfill_progress(&job.name, &id).await?;
    // The service counts the jobs below for every backfill, because an id does not say whether they take part.
    progress.jobs.retain(|row| row.job == job.name || !v.query.has(NO_DOWNSTREAM));
    let any = |count: fn(&JobProgress) -> u64| progress.jobs.iter().any(|row| count(row) > 0);
    let (sign, state) = match progress.finished {
        false => (State::Running, v.t("In progress", "进行中")),
        true if any(|row| row.unsuccessful) => {
            (State::Failed, v.t("Finished, not all succeeded", "已结束，未全部成功"))
        }
        true if any(|row| row.waiting) => (State::Queued, v.t("Finished, some runs wait", "已结束，部分运行仍在等待")),
        true => (State::Succeeded, v.t("Finished", "已结束")),
    };
    let columns = [
        v.t("Job", "作业"),
        v.t("Progress", "进度"),
        v.t("Succeeded", "成功"),
        v.t("Did not succeed", "未成功"),
        v.t("To go", "剩余"),
        v.t("Waiting for other jobs", "等待其他上游"),
    ];
    let rows = html! {
        @for JobProgress { job, succeeded, unsuccessful, remaining, waiting } in &progress.jobs {
            @let ended = succeeded + unsuccessful;
            tr {
                td.wide { a.name href=(v.job_url(job, "/runs")) { (job) } }
                td { (parts::meter(ended, ended + remaining + waiting)) }
                @for (count, label) in [succeeded, unsuccessful, remaining, waiting].into_iter().zip(&columns[2..]) {
                    td.number title=(label) { (grouped(*count)) }
                }
            }
        }
    };
    let title = v.t("Backfill", "补跑");
    let content = html! {
        (parts::heading(&run::trail(&v, &job.name), html! { (title) (parts::badge(sign, state)) }, html! {}))
        dl.facts.card {
            div { dt { (v.t("From", "开始")) } dd { (v.time(*id.times.start())) } }
            div { dt { (v.t("To", "结束")) } dd { (v.time(*id.times.end())) } }
            div { dt { (v.t("Ordered", "下达于")) } dd { (v.time(id.ordered_at)) } }
        }
        section #progress .card { (parts::table(&columns, rows)) }
    };
    Ok(v.live_page(Section::Jobs, &format!("{} {title}", job.name), content))
}
