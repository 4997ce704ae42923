//! Maps each address to its page.

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    handler::Handler,
    http::header,
    middleware::{from_fn, from_fn_with_state, map_response},
    routing::{MethodRouter, get, post},
};
use daphnis_http::Error;
use daphnis_model::limits::JOB_FILE_BYTES;
use daphnis_service::Service;

use crate::{
    components::layout,
    console::Console,
    pages::{
        actions, admin, alerts, backfill, batch, calendars, drills, editor, executors, job, jobs, log, log_search,
        overview, pause, pools, revisions, run, runs, sign_in, silences, single_sign_on, upload,
    },
    request::{guard, live},
};

/// `public_url` is where people reach the console, if a proxy is in front of it.
pub fn router(service: Service, has_tls: bool, public_url: Option<&str>) -> Router<Service> {
    let console = Arc::new(Console::new(service, has_tls, public_url));
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    pages()
        .layer(from_fn_with_state(console.clone(), guard::admit))
        // This layer is outside the guard, so that every update of a live page checks the token again.
        .layer(from_fn(live::stream))
        .route("/sign-in", get(sign_in::sign_in_page).post(sign_in::sign_in))
        .route("/sign-in/provider", get(single_sign_on::begin))
        .route("/sign-in/callback", get(single_sign_on::finish))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/preferences", post(sign_in::prefer))
        .route("/assets/console.css", asset("text/css; charset=utf-8", layout::STYLE))
        .route("/assets/console.js", asset("text/javascript; charset=utf-8", layout::SCRIPT))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .layer(from_fn_with_state(console.clone(), guard::refuse_other_sites))
        .layer(map_response(guard::harden))
        .with_state(console)
}

fn pages() -> Router<Arc<Console>> {
    let of_job = [
        ("", get(job::page)),
        ("/definition", get(revisions::definition)),
        ("/revisions", get(revisions::page)),
        ("/rollback", form(revisions::rollback)),
        ("/edit", form(editor::edit)),
        ("/trigger", form(actions::trigger)),
        ("/force-stop", form(actions::force_stop)),
        ("/reload", form(crate::pages::reload::ask)),
        ("/rerun", form(actions::rerun)),
        ("/backfill", form(backfill::order)),
        ("/backfills/{id}", get(backfill::progress)),
        ("/enable", form(actions::switch)),
        ("/disable", form(actions::switch)),
        ("/delete", form(actions::delete)),
        ("/acknowledge", form(runs::acknowledge)),
        ("/runs", get(runs::page)),
        ("/shard", get(log::find)),
        ("/runs/{run}", get(run::page)),
        ("/runs/{run}/shards/{shard}", get(log::page)),
    ];
    let of_namespace = [
        ("", get(overview::page)),
        ("/", get(overview::page)),
        ("/jobs", get(jobs::page)),
        ("/batch/{action}", post(batch::act)),
        ("/new", form(editor::create)),
        ("/upload", get(upload::page).post(upload::take).layer(DefaultBodyLimit::max(2 * JOB_FILE_BYTES))),
        ("/download", form(jobs::download)),
        ("/runs", get(runs::page)),
        ("/search-logs", get(log_search::page)),
        ("/pause", form(pause::pause)),
        ("/resume", form(pause::resume)),
        ("/silence", form(silences::create)),
        ("/silences/{id}/end", form(silences::end)),
        ("/logs/{attempt}", get(log::download)),
        ("/calendars", get(calendars::page)),
        ("/calendars/{name}/delete", form(calendars::delete)),
        ("/pools", get(pools::page)),
        ("/pools/{name}/delete", form(pools::delete)),
        ("/executors", get(executors::page)),
        ("/executors/{name}", get(executors::one)),
        ("/executors/{name}/declare-dead", form(executors::declare_dead)),
        ("/executors/{name}/{order}", form(executors::order)),
        ("/rebalance", form(executors::rebalance)),
        ("/drills", get(drills::page)),
        ("/drills/{id}/report", get(drills::of_drill)),
        ("/drills/{id}/end", form(drills::end)),
        ("/report", get(drills::of_period)),
        ("/alerts", get(alerts::page)),
        ("/channels/{name}/test", form(alerts::test_channel)),
        ("/channels/{name}/delete", form(alerts::delete_channel)),
        ("/audit", get(admin::audit)),
        ("/tokens", get(admin::tokens)),
        ("/new-token", form(admin::create_token)),
        ("/tokens/{name}/revoke", form(admin::revoke_token)),
        ("/namespaces", get(admin::namespaces)),
        ("/new-namespace", form(admin::create_namespace)),
        ("/namespaces/{name}/delete", form(admin::delete_namespace)),
        ("/{*rest}", get(async || Error::not_found("there is no such page"))),
    ];
    let of_job = of_job.map(|(path, route)| (format!("/ns/{{namespace}}/jobs/{{job}}{path}"), route));
    let of_namespace = of_namespace.map(|(path, route)| (format!("/ns/{{namespace}}{path}"), route));
    let home = Router::new().route("/", get(overview::home));
    of_job.into_iter().chain(of_namespace).fold(home, |router, (path, route)| router.route(&path, route))
}

/// Routes GET and POST to one handler, which both shows a form and receives it.
fn form<H: Handler<T, Arc<Console>>, T: 'static>(handler: H) -> MethodRouter<Arc<Console>> {
    get(handler.clone()).post(handler)
}
