//! The console in a real browser.

use daphnis_model::run::State;
use daphnis_sandbox::process::Signal;
use serde_json::Value;

use crate::{
    browser::Browser,
    lab::{Lab, SHORT_SESSION, assert_has},
};

const ARROW_DOWN: &str = "\u{e015}";

pub async fn signed_in(lab: &Lab, path: &str) -> Browser {
    let browser = Browser::start(lab).await;
    browser.open(&format!("{}{path}", lab.url())).await;
    browser.fill("token", &format!("{}\n", lab.token())).await;
    browser.sees("#pulse", "Live").await;
    browser
}

#[tokio::test]
async fn a_job_is_created_run_failed_over_read_stopped_and_rerun() {
    let mut lab = Lab::new(&["alpha", "beta"], SHORT_SESSION).await;
    let browser = signed_in(&lab, "/").await;
    browser.sees("main", "No jobs yet").await;

    browser.click("//a[.='New job']").await;
    browser.fill("name", "settle").await;
    let command = "echo \"began $DAPHNIS_SHARD_PARAM on $DAPHNIS_EXECUTOR\"\n\
        (until [ -e speak ]; do sleep 0.2; done; echo '<b>said later</b>') &\n\
        work go";
    browser.fill("command", command).await;
    browser.fill("shards", "north, south").await;
    browser.fill("hooks.post_force_stop", "echo \"released $DAPHNIS_SHARD_PARAM ($DAPHNIS_STOP_CAUSE)\"").await;
    browser.fill("timeout", "30").await;
    browser.click("#review").await;
    browser.sees("[name=timeout] + .mistake", "has no unit").await;
    browser.fill("timeout", "30m").await;
    browser.click("#review").await;
    browser.sees(".change", "timeout: 30m").await;
    assert_eq!(lab.cli("jobs --json").await.trim(), "[]");
    browser.click("#save").await;
    browser.sees("#notice", "settle is saved").await;
    lab.placed(&[1, 1]).await;
    browser.sees("#owners", "beta").await;

    browser.click("//a[.='Trigger']").await;
    browser.click("dialog #confirm").await;
    let starts = lab.noted("settle", "start", 2).await;
    let moved = starts.iter().find(|note| note.executor == "beta").unwrap();
    let (run, row, param) = (moved.run, format!("#shard-{}", moved.shard), ["north", "south"][moved.shard as usize]);
    browser.sees(&row, "Running").await;
    browser.sees(&row, "beta").await;

    browser.eval("window.wasNotReloaded = true").await;
    lab.kill_host("beta").unwrap();
    browser.sees(&format!("{row} .route"), "beta → alpha").await;
    browser.sees(&format!("{row} .lane .s-lost"), "beta").await;
    assert_eq!(browser.eval("window.wasNotReloaded").await, true);

    browser.click(&format!("{row} .name")).await;
    browser.sees(".log", &format!("began {param} on alpha")).await;
    assert!(!browser.text(".log").await.contains("said later"));
    lab.release("speak");
    browser.sees(".log", "<b>said later</b>").await;

    browser.click("//a[.='Force-stop']").await;
    browser.sees("dialog .hits", &format!("Shard {} on alpha", moved.shard)).await;
    assert_eq!(browser.text("dialog .hits li").await.matches("Running").count(), 1);
    browser.click("dialog #confirm").await;
    browser.sees(".log", &format!("released {param} (operator)")).await;
    browser.sees("h1", "Stopped").await;
    let states: Vec<State> = lab.detail("settle", run).await.shard_states.iter().map(|shard| shard.state).collect();
    assert_eq!((states[moved.shard as usize], states[1 - moved.shard as usize]), (State::Stopped, State::Running));

    browser.click("//a[.='Rerun']").await;
    browser.click("dialog #confirm").await;
    lab.noted("settle", "start", 4).await;
    lab.release("go");
    browser.sees("h1", "Succeeded").await;
    assert_eq!(lab.outcome("settle", run).await.summary.state, State::Succeeded);
    assert_eq!(lab.notes("settle", "end").len(), 2);

    browser.click("//p[@class='trail']/a[.='settle']").await;
    browser.press("#grid .runs a", ARROW_DOWN).await;
    assert_has(browser.eval("document.activeElement.href").await.as_str().unwrap(), "/shards/0");
    assert_eq!(browser.complaints().await, Vec::<Value>::new());
}

#[tokio::test]
async fn a_live_page_keeps_its_ticks_tells_when_it_is_cut_off_and_ends_with_its_token() {
    let mut lab = Lab::new(&[], &[]).await;
    lab.define("{b: {command: 'true'}, c: {command: 'true', schedule: '0 0 1 1 *'}, d: {command: 'true'}}").await;
    let browser = signed_in(&lab, "/ns/default/jobs").await;
    browser.sees("#account", "Asia/Shanghai").await;
    let next_fire = async || browser.eval("document.querySelector('.jobs time')?.title ?? ''").await.to_string();
    assert_has(&next_fire().await, "-01-01 00:00:00 UTC");
    browser.click("#account summary").await;
    browser.click("//button[.='Local']").await;
    lab.until("local time", async || next_fire().await.contains("-01-01 08:00:00 +08:00").then_some(())).await;

    // A tick stays with its job while rows come and go around it.
    browser.click("[name=job][value=c]").await;
    lab.define("a: {command: 'true', description: the newcomer}").await;
    lab.cli("delete b").await;
    browser.sees(".jobs", "the newcomer").await;
    browser.click("//button[.='Disable']").await;
    browser.sees("dialog h1", "Disable: 1 job").await;
    assert_eq!(browser.text("dialog .hits").await, "c");
    browser.click("dialog #confirm").await;
    browser.sees(".jobs", "Disabled").await;
    assert_has(&lab.cli("status c").await, "disabled");
    assert_has(&lab.cli("status d").await, "enabled");

    daphnis_sandbox::process::send(lab.server_pid().unwrap(), Signal::SIGTERM);
    browser.sees("#stale", "out of date").await;
    lab.kill_server();
    lab.start_server().await.unwrap();
    browser.sees("#pulse", "Live").await;
    assert_eq!(browser.text("#stale").await, "");

    browser.click("#account summary").await;
    browser.click("//button[.='中文']").await;
    browser.sees("h1", "作业").await;
    browser.click("#account summary").await;
    browser.click("//button[.='退出登录']").await;
    browser.fill("token", &format!("{}\n", lab.new_token("guest --role viewer").await)).await;
    browser.sees("#pulse", "实时更新").await;
    lab.cli("token revoke guest").await;
    browser.sees("h1", "登录").await;
    assert_eq!(browser.complaints().await, Vec::<Value>::new());
}
