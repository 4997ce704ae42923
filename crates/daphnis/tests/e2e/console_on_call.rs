//! The console as an engineer on call uses it.

use serde_json::Value;

use crate::{
    console::signed_in,
    lab::{Lab, assert_has},
    visitor::Visitor,
};

#[tokio::test]
async fn the_tools_for_an_incident_work_and_history_outlives_its_job() {
    let lab = Lab::new(&["a"], &["--drain-timeout", "90s"]).await;
    lab.define("{pay: {command: 'echo \"<b>declined</b>\"; false', labels: {groups: 'billing,core'}}, once: {command: work go, failover: false}}").await;
    let (admin, run) = (Visitor::with_token(&lab, &lab.token()).await, lab.complete("pay").await.summary.run);
    let text = async |path: &str| admin.get(&format!("/ns/default{path}")).await.text();
    let post =
        async |path: &str, fields: &[(&str, &str)]| admin.post(&format!("/ns/default{path}"), fields).await.status;
    lab.trigger("once").await;
    lab.noted("once", "start", 1).await;
    assert_has(&text("").await, "Running longestonce");
    assert_has(
        &text("/executors/a/restart").await,
        "after 1m 30s are killed. These jobs do not fail over, so they would not run again: once",
    );

    assert_eq!(post("/pause", &[("reason", "<i>ledger</i>"), ("selector", "groups=billing")]).await, 303);
    for page in ["", "/jobs", "/executors", "/new", "/jobs/once", "/no-such-page"] {
        assert_has(&text(page).await, "Paused: 1 job with groups=billing. <i>ledger</i>");
    }
    assert_eq!(post("/resume", &[("selector", "groups=billing")]).await, 303);
    assert!(!text("").await.contains("ledger"));
    assert_eq!(post("/silence", &[("job", "pay"), ("for", "2h"), ("reason", "known")]).await, 303);
    assert_has(&text("/alerts?search=PA").await, "known");
    assert_has(&text("/audit?actor=ADM&action=pause").await, "ledger");
    lab.until("the log", async || text("/search-logs?grep=DECLINED").await.contains("<b>declined</b>").then_some(()))
        .await;

    assert_has(&text("/jobs?state=failed&label=groups%3Dbilling").await, "pay Failed");
    assert_has(&text("/runs?state=unrepaired&since=1h").await, "Failedpay");
    assert_eq!(post("/jobs/pay/acknowledge", &[("run", &run.to_string())]).await, 303);
    assert_has(&text("/runs?state=unrepaired").await, "No run matches");
    lab.cli("delete pay --wait").await;
    for page in ["/jobs/pay".into(), format!("/jobs/pay/runs/{run}")] {
        assert_has(&text(&page).await, "This job has been deleted");
    }

    let chinese = Visitor { cookies: format!("{}; daphnis-language=zh", admin.cookies), ..admin.clone() };
    for (page, english) in
        [("/jobs/nothing", "there is no"), ("/audit", "acknowledge"), ("/no-such-page", "no such page")]
    {
        let text = chinese.get(&format!("/ns/default{page}")).await.text();
        assert!(!text.contains(english), "{text}");
    }
}

#[tokio::test]
async fn a_backfill_whose_plan_has_changed_is_shown_again_and_a_refusal_names_no_flag() {
    let lab = Lab::new(&[], &[]).await;
    lab.define("job: {command: 'true', schedule: '@daily', enabled: false}").await;
    let (admin, path) = (Visitor::with_token(&lab, &lab.token()).await, "/ns/default/jobs/job/backfill");
    let range = [("from", "2020-01-01"), ("to", "2020-01-02")];
    let preview = admin.post(path, &range).await;
    assert_has(&preview.text(), "2 fires would run");
    let refusal = admin.confirm(path, &preview, &range).await.text();
    assert!(refusal.contains("is disabled") && !refusal.contains("--"), "{refusal}");
    lab.define("job: {command: 'true', schedule: '@hourly', enabled: true}").await;
    assert_has(&admin.confirm(path, &preview, &range).await.text(), "48 fires would run");
    assert!(lab.runs("job").await.is_empty());
}

#[tokio::test]
async fn the_editor_keeps_its_text_through_back_a_change_of_language_and_a_new_sign_in() {
    let lab = Lab::new(&[], &[]).await;
    let browser = signed_in(&lab, "/ns/default/jobs").await;
    let has_text = async || {
        let typed = async || {
            (browser.eval("document.querySelector('textarea[name=command]')?.value").await == "echo typed")
                .then_some(())
        };
        lab.until("the text as it was typed", typed).await
    };
    browser.click("//a[.='New job']").await;
    browser.fill("name", "settle").await;
    browser.fill("command", "echo typed").await;
    browser.click("#review").await;
    browser.sees(".change", "echo typed").await;
    browser.eval("history.back()").await;
    has_text().await;

    browser.click("#account summary").await;
    browser.click("//button[.='中文']").await;
    browser.sees("h1", "新建作业").await;
    has_text().await;

    // This ends the session without the page knowing it.
    browser.eval("fetch('/sign-out', {method: 'POST'}).then(() => true)").await;
    browser.click("#review").await;
    browser.fill("token", &format!("{}\n", lab.token())).await;
    has_text().await;
    assert_eq!(browser.complaints().await, Vec::<Value>::new());
}
