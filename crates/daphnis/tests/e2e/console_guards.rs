//! Who gets into the console, and what they may do there.

use daphnis_model::access::{AuditResult, AuditRow, Role};
use daphnis_sandbox::{process::Process, wait_for};

use crate::{
    lab::{Database, Lab, assert_has, fleet_on},
    visitor::{Page, Visitor, encode},
};

const RUN: (&str, &str) = ("run", "20260101T000000Z");
const TICKED: &[(&str, &str)] = &[("job", "job"), ("key", "k"), ("value", "a=b")];

/// A path below a namespace, the least role, and a form that would do.
type Action = (&'static str, Role, &'static [(&'static str, &'static str)]);

const ACTIONS: &[Action] = &[
    ("/jobs/job/trigger", Role::Operator, &[("key", "k")]),
    ("/jobs/job/force-stop", Role::Operator, &[]),
    ("/jobs/job/rerun", Role::Operator, &[RUN]),
    ("/jobs/job/backfill", Role::Operator, &[("from", "2026-01-01"), ("to", "2026-01-02")]),
    ("/jobs/job/reload", Role::Operator, &[]),
    ("/jobs/job/disable", Role::Operator, &[]),
    ("/jobs/job/enable", Role::Operator, &[]),
    ("/executors/nobody/drain", Role::Operator, &[]),
    ("/executors/nobody/undrain", Role::Operator, &[]),
    ("/executors/nobody/restart", Role::Operator, &[]),
    ("/pause", Role::Operator, &[("reason", "test")]),
    ("/resume", Role::Operator, &[]),
    ("/silence", Role::Operator, &[("for", "1m")]),
    ("/silences/1/end", Role::Operator, &[]),
    ("/jobs/job/acknowledge", Role::Operator, &[RUN]),
    ("/rebalance", Role::Operator, &[]),
    ("/channels/none/test", Role::Operator, &[]),
    ("/batch/trigger", Role::Operator, TICKED),
    ("/batch/disable", Role::Operator, TICKED),
    ("/batch/enable", Role::Operator, TICKED),
    ("/batch/force-stop", Role::Operator, TICKED),
    ("/batch/label", Role::Editor, TICKED),
    ("/batch/prefer", Role::Editor, TICKED),
    ("/new", Role::Editor, &[("name", "new"), ("command", "true"), ("step", "save")]),
    ("/jobs/job/edit", Role::Editor, &[("command", "false"), ("revision", "1"), ("step", "save")]),
    ("/jobs/job/rollback", Role::Editor, &[("revision", "1"), ("if_revision", "1")]),
    ("/channels/none/delete", Role::Editor, &[]),
    ("/calendars/none/delete", Role::Editor, &[]),
    ("/pools/none/delete", Role::Editor, &[]),
    ("/jobs/job/delete", Role::Editor, &[("if_revision", "9")]),
    ("/batch/delete", Role::Editor, &[("job", "new"), ("key", "k")]),
    ("/executors/nobody/declare-dead", Role::Admin, &[]),
    ("/drills/1/end", Role::Admin, &[]),
    ("/new-token", Role::Admin, &[("name", "made"), ("role", "viewer"), ("namespace", "default")]),
    ("/tokens/made/revoke", Role::Admin, &[]),
    ("/new-namespace", Role::Admin, &[("name", "made")]),
    ("/namespaces/made/delete", Role::Admin, &[]),
];

#[tokio::test]
async fn every_action_is_tried_with_every_role_and_with_none() {
    let lab = Lab::new(&[], &[]).await;
    lab.define("job: {command: 'true'}").await;
    let stranger = Visitor { cookies: "daphnis-session-0=1".into(), ..Visitor::stranger(&lab.url()) };
    lab.cli("namespace create other").await;
    let outsider = Visitor::with_token(&lab, &lab.new_token("outsider --role admin --namespace other").await).await;
    for (path, _, fields) in ACTIONS {
        let path = format!("/ns/default{path}");
        assert!(stranger.post(&path, fields).await.header("location").starts_with("/sign-in"), "{path}");
        assert_eq!(outsider.post(&path, fields).await.status, 403, "{path}");
    }
    for path in ["", "/jobs", "/jobs/job", "/download", "/logs/1.0.1", "/runs", "/executors", "/alerts", "/audit", "/x"]
    {
        let path = format!("/ns/default{path}");
        assert_eq!(stranger.get(&path).await.header("location"), format!("/sign-in?{}", encode(&[("next", &path)])));
        assert_eq!(outsider.get(&path).await.status, 403, "{path}");
    }
    let stream = stranger.client.get(format!("{}/ns/default/jobs", lab.url())).header("accept", "text/event-stream");
    assert_eq!(Page::of(stream).await.html, "event: over\ndata: \"\"\n\n");
    for role in Role::ALL {
        let visitor = Visitor::with_token(&lab, &lab.new_token(&format!("a-{role} --role {role}")).await).await;
        let offered = visitor.get("/ns/default/jobs/job").await.html + &visitor.get("/ns/default/jobs").await.html;
        for (path, needs) in [("/trigger", Role::Operator), ("/force-stop", Role::Operator), ("/edit", Role::Editor)]
            .into_iter()
            .chain([
                ("/delete", Role::Editor),
                ("/upload", Role::Editor),
                ("/tokens", Role::Admin),
                ("/audit", Role::Admin),
            ])
        {
            assert_eq!(offered.contains(&format!("{path}\"")), *role >= needs, "{role} {path}");
        }
        for path in ["/ns/default/tokens", "/ns/default/audit"] {
            assert_eq!(visitor.get(path).await.status, if *role == Role::Admin { 200 } else { 403 }, "{role} {path}");
        }
        let upload = visitor.upload(Some(("a.yaml", b"jobs: {a: {command: a}}")), &[]).await;
        assert_eq!(upload.status, if *role >= Role::Editor { 200 } else { 403 });
        for (path, needs, fields) in ACTIONS {
            let path = format!("/ns/default{path}");
            if !path.contains("/batch/") {
                let asking = visitor.get(&format!("{path}?{}", encode(fields))).await;
                assert_eq!(asking.status == 403, role < needs, "{role} {path}: {}", asking.text());
            }
            let page = visitor.post(&path, fields).await;
            assert!(page.status < 500 && (page.status == 403) == (role < needs), "{role} {path}: {}", page.text());
        }
    }
    let by_viewer: Vec<AuditRow> = lab.list("audit --actor a-viewer").await;
    assert!(by_viewer.iter().all(|row| row.entry.result == AuditResult::Denied));
    for action in ["trigger", "force-stop", "disable", "drain", "apply", "delete", "create-token"] {
        assert!(by_viewer.iter().any(|row| row.entry.action == action), "{action}");
    }
    assert_has(&lab.cli("audit --actor outsider").await, "open-namespace");
}

#[tokio::test]
async fn a_post_from_another_site_changes_nothing_and_cookies_and_pages_are_locked_down() {
    let mut lab = Lab::on(Database::Sqlite, &["--public-url", "https://daphnis.example"]).await;
    lab.start(&[], &[]).await;
    lab.define("job: {command: 'true'}").await;
    let stranger = Visitor::stranger(&lab.url());
    assert_eq!(stranger.post("/sign-in", &[("token", "wrong")]).await.status, 401);
    let signed = stranger.post("/sign-in", &[("token", &lab.token()), ("next", "//elsewhere.example")]).await;
    assert_eq!(signed.header("location"), "/");
    for part in ["__Host-", "HttpOnly", "SameSite=Lax", "Secure"] {
        assert_has(signed.header("set-cookie"), part);
    }
    let admin = Visitor { cookies: signed.cookie(), ..stranger.clone() };
    let claims: [&[(&str, &str)]; 5] = [
        &[],
        &[("origin", "null")],
        &[("origin", "http://127.0.0.1:1")],
        &[("origin", "https://elsewhere.example"), ("sec-fetch-site", "cross-site")],
        &[("origin", "https://daphnis.example"), ("sec-fetch-site", "same-site")],
    ];
    for claim in claims {
        for path in ["/ns/default/jobs/job/disable", "/sign-out", "/sign-in", "/preferences"] {
            let request =
                claim.iter().fold(admin.form(path, &[]), |request, (name, value)| request.header(*name, *value));
            assert_eq!(Page::of(request).await.status, 403, "{path} {claim:?}");
        }
    }
    assert_eq!(admin.get("/ns/default/jobs/job/disable").await.status, 200);
    assert_has(&lab.cli("status job").await, "enabled");
    let through_proxy = admin.form("/ns/default/jobs/job/disable", &[]).header("origin", "https://daphnis.example");
    assert_eq!(Page::of(through_proxy).await.status, 303);
    assert_has(&lab.cli("status job").await, "disabled");

    for page in [stranger.get("/sign-in").await, admin.get("/ns/default").await, admin.get("/ns/default/x").await] {
        let policy = page.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none'") && policy.contains("frame-ancestors 'none'"), "{policy}");
        assert!(!policy.contains("unsafe") && !page.html.contains("://") && !page.html.contains(&lab.token()));
        assert_eq!(page.header("cache-control"), "no-store");
    }
    // A session opens the console, and not the API.
    assert_eq!(admin.get("/api/v1/namespaces").await.status, 401);
    admin.post("/sign-out", &[]).await;
    assert_has(admin.get("/ns/default").await.header("location"), "/sign-in");
}

#[tokio::test]
async fn a_session_works_on_every_server_and_stops_jobs_without_the_database_and_over_the_rate_limit() {
    let mut lab = Lab::on(Database::Postgres, &[]).await;
    lab.start(&["a"], &[]).await;
    lab.define("job: {command: work never, hooks: {post_force_stop: note post}}").await;
    let run = lab.trigger("job").await;
    lab.noted("job", "start", 1).await;
    let operator = Visitor::with_token(&lab, &lab.new_token("on-call --role operator").await).await;
    assert!(!lab.postgres.as_ref().unwrap().dump().await.contains(operator.cookies.split_once('=').unwrap().1));
    lab.server_flags.extend(["--rate-limit".into(), "1".into()]);
    let (_second, server) = lab.second_server().await;
    let operator = Visitor { server, ..operator };
    assert_eq!(operator.get("/ns/default/jobs").await.status, 200);

    lab.postgres.as_mut().unwrap().stop();
    for path in ["/ns/default/jobs".into(), "/ns/default/jobs/job".into(), format!("/ns/default/jobs/job/runs/{run}")] {
        let page = operator.get(&path).await;
        assert_has(&page.text(), "The database does not answer");
        assert_has(&page.html, "/force-stop");
    }
    lab.until("the limit", async || (operator.get("/ns/default/new-token").await.status == 429).then_some(())).await;
    let asking = operator.get("/ns/default/jobs/job/force-stop").await;
    assert_has(&asking.text(), "Shard 0 on a");
    assert_eq!(operator.confirm("/ns/default/jobs/job/force-stop", &asking, &[]).await.status, 303);
    lab.noted("job", "post", 1).await;
}

#[tokio::test]
async fn the_link_that_up_prints_signs_in_once() {
    let fleet = fleet_on("");
    let mut command = fleet.command();
    let _up = Process::start(command.args(["up", "--listen", "127.0.0.1:0"]), &fleet.folder().join("up.log")).unwrap();
    let printed = async || Some(fleet.log("up").split_once("once: ")?.1.split_once('\n')?.0.to_owned());
    let link = wait_for("the link", printed).await.unwrap();
    let token = std::fs::read_to_string(fleet.folder().join("daphnis/up/admin.token")).unwrap();
    assert!(!fleet.log("up").contains(token.trim()));
    let (server, path) = link.split_at(link.find("/sign-in").unwrap());
    let stranger = Visitor::stranger(server);
    assert_eq!(stranger.get(&format!("{path}0")).await.status, 401);
    let first = stranger.get(path).await;
    assert!(!first.header("set-cookie").contains("Secure"));
    assert_eq!(Visitor { cookies: first.cookie(), ..stranger.clone() }.get("/ns/default/tokens").await.status, 200);
    let second = stranger.get(path).await;
    assert_eq!((second.status, &*second.cookie()), (401, ""));
}
