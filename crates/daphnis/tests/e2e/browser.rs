//! Headless Chromium for one test, driven over WebDriver on loopback.

use std::process::Command;

use daphnis_sandbox::{Fleet, process::Process, wait_for, witness};
use serde_json::{Value, json};

use crate::lab::{Answer, http};

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const FLAGS: &[&str] = &[
    "--headless",
    // Its sandbox cannot start as root, or in most containers.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
    "--window-size=1280,900",
];

pub struct Browser {
    session: String,
    client: reqwest::Client,
    _driver: Process,
}

impl Browser {
    /// Its clock is Shanghai's.
    pub async fn start(fleet: &Fleet) -> Self {
        let mut command = Command::new("chromedriver");
        // With the fleet's mark, a helper that leaves the process tree is still ended.
        command.arg("--port=0").env(witness::FOLDER, fleet.folder()).env("TZ", "Asia/Shanghai");
        command.env("HOME", fleet.folder()).env("TMPDIR", fleet.folder());
        let driver = Process::start(&mut command, &fleet.folder().join("chromedriver.log")).unwrap();
        let port =
            async || fleet.log("chromedriver").split_once("successfully on port ")?.1.split_once('.')?.0.parse().ok();
        let port: u16 = wait_for("chromedriver", port).await.unwrap();
        let mut browser = Self { session: format!("http://127.0.0.1:{port}/session"), client: http(), _driver: driver };
        let wishes = json!({"goog:chromeOptions": {"args": FLAGS}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let started = browser.ask("", json!({"capabilities": {"alwaysMatch": wishes}})).await.unwrap();
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser
    }

    async fn ask(&self, path: &str, body: Value) -> Result<Value, Value> {
        let Answer { status, mut body, .. } =
            Answer::to(self.client.post(format!("{}{path}", self.session)).json(&body)).await;
        if status == 200 { Ok(body["value"].take()) } else { Err(body["value"].take()) }
    }

    pub async fn open(&self, url: &str) {
        self.ask("/url", json!({"url": url})).await.unwrap();
    }

    pub async fn eval(&self, expression: &str) -> Value {
        self.ask("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
            .unwrap_or_default()
    }

    /// Waits until the element is there and takes the command. A selector that starts with a slash is XPath.
    async fn act(&self, selector: &str, command: &str, body: Value) {
        let using = if selector.starts_with('/') { "xpath" } else { "css selector" };
        let done = async || {
            let element = self.ask("/element", json!({"using": using, "value": selector})).await.ok()?;
            self.ask(&format!("/element/{}/{command}", element[ELEMENT].as_str()?), body.clone()).await.ok()
        };
        if let Err(error) = wait_for(selector, done).await {
            panic!("{error}, in:\n{}", self.text("body").await);
        }
    }

    pub async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
    }

    pub async fn press(&self, selector: &str, keys: &str) {
        self.act(selector, "value", json!({"text": keys})).await;
    }

    pub async fn fill(&self, field: &str, text: &str) {
        let selector = format!("[name='{field}']");
        self.act(&selector, "clear", json!({})).await;
        self.press(&selector, text).await;
    }

    /// Of all such elements that are shown.
    pub async fn text(&self, selector: &str) -> String {
        let shown = format!("[...document.querySelectorAll({})].filter(e => e.checkVisibility())", json!(selector));
        self.eval(&format!("{shown}.map(e => e.innerText ?? e.textContent).join('\\n')"))
            .await
            .as_str()
            .unwrap_or_default()
            .into()
    }

    pub async fn sees(&self, selector: &str, part: &str) {
        let seen = async || self.text(selector).await.contains(part).then_some(());
        if let Err(error) = wait_for(&format!("`{part}` in {selector}"), seen).await {
            panic!("{error}, in:\n{}", self.text("body").await);
        }
    }

    /// Errors of scripts, and whatever the content security policy refused.
    pub async fn complaints(&self) -> Vec<Value> {
        let entries = self.ask("/se/log", json!({"type": "browser"})).await.unwrap();
        entries.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").cloned().collect()
    }
}
