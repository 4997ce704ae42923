//! What the console's pages show, and what its forms save.

use std::collections::BTreeSet;

use daphnis_model::{
    api::JobRow,
    jobfile::JobFile,
    run::{RunKind, State},
};
use serde_json::{Value, json};

use crate::{
    lab::{Database, Lab, assert_has, on_both_databases, repository},
    visitor::Visitor,
};

on_both_databases!(every_page_shows_in_both_languages_and_what_users_wrote_stays_text);

/// Markup, and what means something in a URL.
const HOSTILE: &str = "\"'><img src=x onerror=alert(1)> ?#&%41+结算";

async fn every_page_shows_in_both_languages_and_what_users_wrote_stays_text(database: Database) {
    let mut lab = Lab::on(database, &[]).await;
    lab.start(&[HOSTILE], &["--label", &format!("zone={HOSTILE}")]).await;
    let stage = json!({"name": HOSTILE, "command": "printf '\\033[31m%s\\033[0m\\n' \"$DAPHNIS_PARAM\"; exit 3"});
    let jobs = json!({
        HOSTILE: {"stages": [stage], "shards": [HOSTILE, "b"], "param": HOSTILE, "labels": {"team": HOSTILE},
            "calendar": HOSTILE},
        "later": {"command": "work never", "after": [HOSTILE], "description": HOSTILE, "schedule": "0 0 1 1 *"},
    });
    let channels = json!({HOSTILE: {"webhook": "http://127.0.0.1:1/secret-path"}});
    lab.apply(
        &json!({"jobs": jobs, "channels": channels, "calendars": {HOSTILE: {"description": HOSTILE}}}).to_string(),
    )
    .await
    .unwrap();
    lab.apply(
        &json!({"jobs": {"later": {"command": "work never", "after": [HOSTILE], "schedule": "0 0 1 2 *"}}}).to_string(),
    )
    .await
    .unwrap();
    lab.run(&["trigger", HOSTILE, "--wait"]).await.unwrap();
    lab.ok(&["token", "create", HOSTILE, "--role", "viewer"]).await.unwrap();
    lab.call("PUT /api/v1/namespaces/spare", Value::Null).await;
    lab.trigger("later").await;
    lab.noted("later", "start", 1).await;
    let english = Visitor::with_token(&lab, &lab.token()).await;
    let chinese = Visitor { cookies: format!("{}; daphnis-language=zh", english.cookies), ..english.clone() };
    for part in ["Failed1", "2 failed or missed"] {
        lab.until(part, async || english.get("/ns/default").await.text().contains(part).then_some(())).await;
    }
    lab.ok(&["logs", HOSTILE, "--follow"]).await.unwrap();

    let (mut next, mut seen, mut logs) = (vec!["/ns/default".to_owned()], BTreeSet::new(), 0);
    while let Some(link) = next.pop() {
        // One of each page is enough, whatever the values in its query.
        let (path, query) = link.split_once('?').unwrap_or((&link, ""));
        let key = query.rsplit('&').next().unwrap().split('=').next().unwrap();
        if !path.starts_with("/ns/default") || !seen.insert((path.to_owned(), key.to_owned())) {
            continue;
        }
        let (page, translated) = (english.get(&link).await, chinese.get(&link).await);
        assert_eq!((page.status, translated.status), (200, 200), "{link}: {}", page.text());
        assert!(!page.html.contains("secret-path") && !page.text().contains("database does not answer"), "{link}");
        if page.header("content-type").starts_with("text/plain") {
            assert_has(page.header("content-disposition"), "attachment");
            continue;
        }
        assert!(!page.html.contains("<img src=x") && !translated.html.contains("<img src=x"), "{link}");
        assert_has(&translated.html, "lang=\"zh-Hans\"");
        assert_ne!(page.text(), translated.text(), "{link}");
        logs += usize::from(page.html.contains("<pre>\n&quot;'&gt;&lt;img src=x"));
        next.extend(page.links());
    }
    let ends: BTreeSet<&str> = seen.iter().map(|(path, _)| path.rsplit('/').next().unwrap()).collect();
    let wanted = "jobs runs executors alerts audit tokens namespaces new upload download edit definition revisions rollback \
        trigger force-stop rerun backfill disable delete drain restart rebalance test revoke new-token new-namespace 0 1 \
        calendars pools";
    assert_eq!(wanted.split(' ').filter(|end| !ends.contains(end)).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(logs, 2);
    // The scheduler's own words are translated too.
    assert_has(&chinese.get("/ns/default").await.text(), "退出码 3");
    assert_has(&chinese.get("/ns/default/jobs/later").await.text(), "1 个分片正在");
}

#[tokio::test]
async fn an_edit_shows_its_diff_and_cannot_overwrite_another() {
    const EDIT: &str = "/ns/default/jobs/job/edit";
    let lab = Lab::new(&[], &[]).await;
    lab.define("job: {command: 'true', jitter: 5s}").await;
    let admin = Visitor::with_token(&lab, &lab.token()).await;
    let editor = admin.get(EDIT).await;
    assert_has(&editor.text(), "jitter: 5s");
    let wrong = admin.confirm(EDIT, &editor, &[("command", "a"), ("after", "jbo")]).await;
    assert_eq!(wrong.status, 400);
    assert_has(
        &wrong.html,
        "value=\"jbo\" placeholder=\"\" spellcheck=\"false\" aria-invalid=\"true\"><small class=\"mistake\"",
    );
    let first = admin.confirm(EDIT, &editor, &[("command", "a\r\nb"), ("more", "jitter: 5s")]).await;
    assert_has(&first.html, ">true</del>");
    let source = admin.get(&format!("{EDIT}?mode=yaml")).await;
    assert_has(&admin.confirm(EDIT, &source, &[("yaml", "jobs:\n job:\n  comand: c")]).await.text(), "Line 3: ");
    assert_has(&admin.confirm(EDIT, &source, &[("yaml", "jobs: {other: {command: c}}")]).await.text(), "has to stay");
    let second = admin.confirm(EDIT, &source, &[("yaml", "jobs: {job: {command: mine}}")]).await;

    lab.cli("disable job").await;
    assert_eq!(admin.confirm(EDIT, &first, &[("step", "save")]).await.status, 303);
    let late = admin.confirm(EDIT, &second, &[("step", "save")]).await;
    assert_eq!(late.status, 412);
    assert_has(&late.text(), "command: mine");
    let saved = async || lab.list::<Value>("export job").await["jobs"]["job"].take();
    assert_eq!(saved().await, json!({"command": "a\nb", "jitter": "5s", "enabled": false}));
    let namesake = admin.post("/ns/default/new", &[("name", "job"), ("command", "c"), ("step", "save")]).await;
    assert_has(&namesake.text(), "already exists");

    let asking = admin.get("/ns/default/jobs/job/rollback?revision=1").await;
    admin.confirm("/ns/default/jobs/job/rollback", &asking, &[]).await;
    assert_eq!(saved().await["command"], "true");

    let asking = admin.get("/ns/default/jobs/job/trigger").await;
    for _ in 0..2 {
        assert_eq!(admin.confirm("/ns/default/jobs/job/trigger", &asking, &[("force", "yes")]).await.status, 303);
    }
    assert_eq!(lab.runs("job").await.len(), 1);

    lab.define("hourly: {command: 'true', schedule: '@hourly'}").await;
    let (backfill, range) = ("/ns/default/jobs/hourly/backfill", [("from", "2026-01-01"), ("to", "2026-01-01 02:00")]);
    let plan = admin.post(backfill, &range).await;
    assert_has(&plan.text(), "3 fires would run");
    let wider = admin.confirm(backfill, &plan, &[range[0], ("to", "2026-01-02")]).await;
    assert_has(&wider.text(), "48 fires would run");
    let backfills = async || lab.runs("hourly").await.iter().filter(|run| run.kind == RunKind::Backfill).count();
    assert_eq!(backfills().await, 0);
    assert_eq!((admin.confirm(backfill, &plan, &range).await.status, backfills().await), (303, 1));
}

#[tokio::test]
async fn each_kind_of_file_is_uploaded_after_its_diff_and_a_loss_has_to_be_allowed() {
    const UPLOAD: &str = "/ns/default/upload";
    let lab = Lab::new(&[], &[]).await;
    let admin = Visitor::with_token(&lab, &lab.token()).await;
    let jobs = async || lab.list::<Vec<JobRow>>("jobs").await;
    let workbook =
        std::fs::read(repository().join("crates/daphnis-import/tests/import/workbooks/exported.xls")).unwrap();
    let files: [(&str, &[u8]); 3] = [
        ("jobs.xls", &workbook),
        (
            "config.yml",
            b"jobName: sweep\ncron: 0 0 * * * ?\nshardingTotalCount: 2\nprops: {script.command.line: sweep}",
        ),
        ("crontab", b"5 4 * * * /usr/local/bin/backup\n"),
    ];
    for file in files {
        let before = jobs().await.len();
        let diff = admin.upload(Some(file), &[("timezone", "Asia/Shanghai")]).await;
        assert_eq!((diff.status, jobs().await.len()), (200, before), "{}", diff.text());
        assert_eq!(admin.confirm(UPLOAD, &diff, &[]).await.status, 303, "{}", diff.text());
        assert!(jobs().await.len() > before);
    }
    let before = jobs().await.len();
    let lossy = admin.upload(Some(("crontab", b"RANDOM_DELAY=soon\n0 1 * * * /bin/report\n")), &[]).await;
    assert_has(&lossy.text(), "RANDOM_DELAY");
    assert_eq!((admin.confirm(UPLOAD, &lossy, &[]).await.status, jobs().await.len()), (400, before));
    assert_eq!(
        (admin.confirm(UPLOAD, &lossy, &[("allow_lossy", "yes")]).await.status, jobs().await.len()),
        (303, before + 1)
    );
    assert!(jobs().await.iter().all(|job| !job.enabled));

    let own = admin.upload(Some(("jobs.yaml", "\u{feff}jobs:\r\n  sweep: {command: new}\r\n".as_bytes())), &[]).await;
    assert_has(&own.html, ">new</ins>");
    lab.define("sweep: {command: meanwhile}").await;
    let overtaken = admin.confirm(UPLOAD, &own, &[]).await;
    assert_eq!(overtaken.status, 412);
    assert_has(&overtaken.html, ">meanwhile</del>");
    assert_eq!(admin.confirm(UPLOAD, &overtaken, &[]).await.status, 303);

    let delete = admin.post("/ns/default/batch/delete", &[("job", "sweep")]).await;
    lab.cli("delete sweep --wait").await;
    lab.define("sweep: {command: another}").await;
    let seen = delete
        .html
        .split("name=\"revisions\" value=\"")
        .nth(1)
        .unwrap()
        .split('"')
        .next()
        .unwrap()
        .replace("&quot;", "\"");
    let fields = [("job", "sweep"), ("key", "1"), ("revisions", &seen)];
    assert_eq!(admin.post("/ns/default/batch/delete", &fields).await.status, 412);

    lab.cli("enable sweep").await;
    let enabling = admin.upload(Some(("jobs.yaml", b"jobs: {sweep: {command: newer, enabled: true}}")), &[]).await;
    lab.cli("disable sweep").await;
    assert_eq!(admin.confirm(UPLOAD, &enabling, &[]).await.status, 412);
    assert!(jobs().await.iter().all(|job| !job.enabled));

    let before: JobFile = lab.list("export").await;
    let download = admin.get("/ns/default/download").await.html;
    assert_has(&admin.upload(Some(("default.yaml", download.as_bytes())), &[]).await.text(), "Nothing changes");
    let refused: [(&[u8], &str); 3] = [
        (b"jobs:\n a:\n  comand: a", "bad.yaml:3"),
        (b"namespace: other\njobs: {a: {command: a}}", "for namespace other"),
        (&vec![b'#'; (32 << 20) + 1], "limit of 32 MiB"),
    ];
    for (bytes, message) in refused {
        assert_has(&admin.upload(Some(("bad.yaml", bytes)), &[]).await.text(), message);
    }
    assert_eq!(lab.list::<JobFile>("export").await, before);
}

#[tokio::test]
async fn long_lists_are_filtered_and_paged_and_many_shards_are_drawn_in_bands() {
    let lab = Lab::new(&["a"], &[]).await;
    let job = |number: usize| {
        format!("job-{number:03}: {{command: 'true', labels: {{side: {}}}}}\n ", ["even", "odd"][number % 2])
    };
    lab.define(&((0..120).map(job).collect::<String>() + "wide: {shards: 60, command: 'test $DAPHNIS_SHARD != 42'}"))
        .await;
    let admin = Visitor::with_token(&lab, &lab.token()).await;
    let rows =
        async |query: &str| admin.get(&format!("/ns/default/jobs?{query}")).await.html.matches("<tr id=").count();
    assert_eq!(
        [rows("").await, rows("page=3").await, rows("q=JOB-11").await, rows("q=-11&label=side%3Dodd").await],
        [50, 21, 10, 5]
    );
    let asking = admin.post("/ns/default/batch/disable", &[("all", "yes"), ("label", "side=odd")]).await;
    assert_eq!(rows("state=disabled").await, 0);
    assert_eq!(admin.confirm("/ns/default/batch/disable", &asking, &[]).await.status, 303);
    assert_eq!(lab.list::<Vec<JobRow>>("jobs").await.iter().filter(|job| !job.enabled).count(), 60);
    let asking = admin.post("/ns/default/batch/trigger", &[("job", "job-000"), ("job", "job-001")]).await;
    assert_has(&admin.confirm("/ns/default/batch/trigger", &asking, &[]).await.text(), "job-001 is disabled");
    lab.runs_in("job-000", State::Succeeded, 1).await;
    lab.define("last: {command: 'true', after: [job-002]}").await;
    let delete =
        async |other| admin.post("/ns/default/batch/delete", &[("job", "job-002"), ("job", other), ("key", "k")]).await;
    assert_has(&delete("job-003").await.text(), "delete last first");
    assert_eq!((delete("last").await.status, rows("q=job-00").await, rows("q=last").await), (303, 9, 0));

    let run = lab.complete("wide").await.summary.run;
    let logs = async |query: &str| {
        let links = admin.get(&format!("/ns/default/jobs/wide?{query}")).await.links();
        links.iter().filter_map(|link| link.split_once(&format!("{run}/shards/"))?.1.parse().ok()).collect::<Vec<u32>>()
    };
    assert_eq!(logs("").await, [0, 5, 10, 15, 20, 25, 30, 35, 42, 45, 50, 55]);
    assert_eq!(logs("from=40&to=44").await, [40, 41, 42, 43, 44]);
    assert_eq!(logs("trouble=yes").await, [42]);

    let order = admin.post("/ns/default/jobs/wide/trigger", &[("key", "k"), ("shards", "5-7, 0, 6-8")]).await;
    let run = order.header("location").rsplit('/').next().unwrap().parse().unwrap();
    let shards = lab.outcome("wide", run).await.shard_states;
    assert_eq!(shards.iter().map(|row| row.shard).collect::<Vec<_>>(), [0, 5, 6, 7, 8]);
}
