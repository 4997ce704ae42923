//! The web console. Pages are rendered here, and work without their script, which keeps them live.

/// Formats a sentence in the reader's language.
macro_rules! say {
    ($prefs:expr, $english:literal, $chinese:literal) => {
        if $prefs.is_chinese { format!($chinese) } else { format!($english) }
    };
}

mod actions;
mod admin;
mod alerts;
mod attention;
mod batch;
mod charts;
mod dialog;
mod editor;
mod executors;
mod form;
mod graph;
mod grid;
mod guard;
mod job;
mod jobs;
mod layout;
mod live;
mod log;
mod overview;
mod parts;
mod phrases;
mod preferences;
mod revisions;
mod run;
mod schedule;
mod session;
mod timeline;
mod upload;
mod view;
mod why;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    handler::Handler,
    http::header,
    middleware::{from_fn, from_fn_with_state, map_response},
    routing::{MethodRouter, get, post},
};
use daphnis_model::{limits::JOB_FILE_BYTES, name::Uid};
pub use session::Invitation;
use session::Sessions;

use crate::{error::Error, service::App};

pub struct Options {
    pub has_tls: bool,
    pub public_url: Option<String>,
    /// The same on all of a cluster's servers.
    pub cluster: Uid,
    pub invitation: Option<Invitation>,
}

struct Console {
    app: App,
    /// People reach it over HTTPS.
    is_secure: bool,
    public_origin: Option<String>,
    sessions: Sessions,
}

pub fn router(app: App, Options { has_tls, public_url, cluster, invitation }: Options) -> Router<App> {
    let public_url = public_url.and_then(|text| url::Url::parse(&text).ok());
    let is_secure = has_tls || public_url.as_ref().is_some_and(|url| url.scheme() == "https");
    let console = Arc::new(Console {
        sessions: Sessions::new(app.common.history.clone(), cluster, is_secure, invitation),
        public_origin: public_url.map(|url| url.origin().ascii_serialization()),
        is_secure,
        app,
    });
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    pages()
        .layer(from_fn_with_state(console.clone(), guard::admit))
        // Outside the guard, so that every update checks the token again.
        .layer(from_fn(live::stream))
        .route("/sign-in", get(session::sign_in_page).post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/preferences", post(preferences::prefer))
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
        ("/rerun", form(actions::rerun)),
        ("/backfill", form(actions::backfill)),
        ("/enable", form(actions::switch)),
        ("/disable", form(actions::switch)),
        ("/delete", form(actions::delete)),
        ("/runs", get(run::list)),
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
        ("/runs", get(run::list)),
        ("/logs/{attempt}", get(log::download)),
        ("/executors", get(executors::page)),
        ("/executors/{name}", get(executors::one)),
        ("/executors/{name}/declare-dead", form(executors::declare_dead)),
        ("/executors/{name}/{order}", form(executors::order)),
        ("/rebalance", form(executors::rebalance)),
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

/// For a handler that both shows a form and takes it.
fn form<H: Handler<T, Arc<Console>>, T: 'static>(handler: H) -> MethodRouter<Arc<Console>> {
    get(handler.clone()).post(handler)
}
