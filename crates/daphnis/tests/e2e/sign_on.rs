//! Single sign-on, against a real OpenID Connect provider.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
};

use daphnis_sandbox::{Output, free_address, process::Process};
use serde_json::json;

use crate::{
    browser::Browser,
    lab::{Lab, assert_has, repository},
    visitor::{Page, Visitor},
};

async fn with_provider() -> (Lab, Process) {
    let (mut lab, address) = (Lab::bare().await, free_address().unwrap());
    lab.write("client-secret", "\u{feff}the-client-secret\r\n");
    next_is(&lab, "alice", None);
    let mut node = Command::new("node");
    node.arg(repository().join("tests/oidc/provider.mjs"))
        .args([address.to_string(), format!("{}/sign-in/callback", lab.url())]);
    let provider = Process::start(node.current_dir(lab.folder()), &lab.folder().join("provider.log")).unwrap();
    let flags = format!(
        "--public-url {} --oidc-issuer http://{address} --oidc-client-id daphnis --oidc-client-secret-file client-secret \
         --oidc-role everyone=viewer@default;payments=editor@billing --oidc-role admins=admin",
        lab.url()
    );
    lab.server_flags = flags.split(' ').map(Into::into).collect();
    lab.start_server().await.unwrap();
    lab.cli("namespace create billing").await;
    lab.cli("namespace create secret").await;
    lab.logged("provider", "listening").await;
    (lab, provider)
}

fn next_is(lab: &Lab, person: &str, fault: Option<&str>) {
    lab.write("provider.json", &json!({"person": person, "fault": fault}).to_string());
}

/// Follows redirects as a new browser would, up to the provider's answer. Returns that path, and the browser.
async fn visit_provider(lab: &Lab, start: &str) -> (String, Visitor) {
    let (visitor, mut cookies) = (Visitor::stranger(&lab.url()), BTreeMap::<String, String>::new());
    let mut url = reqwest::Url::parse(&lab.url()).unwrap().join(start).unwrap();
    loop {
        let header = Vec::from_iter(cookies.iter().map(|(name, value)| format!("{name}={value}"))).join("; ");
        if url.path() == "/sign-in/callback" {
            return (format!("{}?{}", url.path(), url.query().unwrap()), Visitor { cookies: header, ..visitor });
        }
        let page = Page::of(visitor.client.get(url.clone()).header("cookie", header)).await;
        assert!((300..400).contains(&page.status), "{url}: {page:?}");
        for cookie in page.headers.get_all("set-cookie") {
            let (name, value) = cookie.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
            cookies.insert(name.into(), value.into());
        }
        url = url.join(page.header("location")).unwrap();
    }
}

fn has_session(page: &Page) -> bool {
    page.headers.get_all("set-cookie").iter().any(|cookie| !cookie.to_str().unwrap().contains("-pending="))
}

#[tokio::test]
async fn a_person_signs_in_to_the_console_and_has_the_roles_of_their_groups() {
    let (lab, mut provider) = with_provider().await;
    lab.write("job.yaml", "jobs: {job: {command: 'true'}}");
    for namespace in ["default", "billing"] {
        lab.cli(&format!("apply -f job.yaml -n {namespace}")).await;
    }
    let browser = Browser::start(&lab).await;
    browser.open(&format!("{}/ns/billing/jobs/job", lab.url())).await;
    browser.click("#single-sign-on").await;
    browser.sees("#account", "sso:alice@example.org").await;
    browser.sees("#account", "Editor").await;
    let disable = async |namespace: &str| {
        browser.eval(&format!("fetch('/ns/{namespace}/jobs/job/disable', {{method: 'POST', body: new URLSearchParams()}}).then((answer) => answer.status)")).await
    };
    assert_eq!([disable("billing").await, disable("default").await, disable("secret").await], [200, 403, 403]);
    assert_has(&lab.cli("audit --action disable -n billing").await, "sso:alice@example.org");
    assert_has(&lab.refused("token create sso:alice@example.org --role viewer").await, "kept for people");

    provider.kill_tree();
    browser.open(&format!("{}/ns/default/jobs", lab.url())).await;
    browser.sees("#account", "Viewer").await;
    assert_has(&Visitor::stranger(&lab.url()).get("/sign-in/provider?public=yes").await.text(), "a token still works");
    assert_eq!(Visitor::with_token(&lab, &lab.token()).await.get("/ns/secret/tokens").await.status, 200);
    lab.cli("logout --person alice@example.org").await;
    browser.open(&format!("{}/ns/default/jobs", lab.url())).await;
    browser.sees("h1", "Sign in").await;
}

#[tokio::test]
async fn wrong_expired_and_replayed_answers_sign_nobody_in() {
    let (lab, _provider) = with_provider().await;
    let refused =
        |page: Page, status, what: &str| assert_eq!((page.status, has_session(&page)), (status, false), "{what}");
    next_is(&lab, "alice", Some("none"));
    let (answer, browser) = visit_provider(&lab, "/sign-in/provider").await;
    let (_, other) = visit_provider(&lab, "/sign-in/provider").await;
    refused(other.get(&answer).await, 401, "another browser");
    refused(Visitor::stranger(&lab.url()).get(&answer).await, 401, "no cookie");
    assert!(has_session(&browser.get(&answer).await));
    next_is(&lab, "alice", Some("old-code"));
    let replayed = browser.get(&answer).await;
    assert_has(&replayed.text(), "has been used");
    refused(replayed, 401, "a replay that the provider allows");
    next_is(&lab, "alice", None);
    refused(browser.get(&answer).await, 401, "a replay");

    for fault in ["old-token", "audience", "issuer", "expired", "key", "unsigned", "subject"] {
        next_is(&lab, "alice", Some(fault));
        let (answer, browser) = visit_provider(&lab, "/sign-in/provider").await;
        refused(browser.get(&answer).await, 401, fault);
    }
    next_is(&lab, "nobody", None);
    let (answer, browser) = visit_provider(&lab, "/sign-in/provider").await;
    refused(browser.get(&answer).await, 403, "no role");
    assert_eq!(lab.list::<Vec<serde_json::Value>>("audit --action sign-in").await.len(), 2);
}

#[tokio::test]
async fn the_command_line_signs_in_with_a_code_that_is_of_no_use_alone() {
    let (lab, _provider) = with_provider().await;
    let command = |line: &str| {
        let mut command = lab.client(&line.split(' ').collect::<Vec<_>>());
        command.env_remove("DAPHNIS_TOKEN");
        command
    };
    next_is(&lab, "root", None);
    let mut login = command("login").stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(login.stderr.take().unwrap()).lines().map(Result::unwrap);
    let (answer, browser) = visit_provider(&lab, said.find(|line| line.contains("challenge=")).unwrap().trim()).await;
    let page = browser.get(&answer).await;
    let code = page.html.split("readonly value=\"").nth(1).unwrap().split('"').next().unwrap();
    assert!(!has_session(&page));
    for token in [code.to_owned(), format!("login.guess.{code}")] {
        assert_eq!(lab.run_as(&token, "jobs").await.code, Some(1));
    }
    writeln!(login.stdin.take().unwrap(), " {code}\r").unwrap();
    assert!(login.wait().unwrap().success());

    assert_eq!(Output::of(command("namespace create mine")).await.unwrap().code, Some(0));
    assert_has(&lab.cli("audit --action create-namespace --limit 1").await, "sso:root@example.org");
    let kept: BTreeMap<String, String> =
        serde_json::from_slice(&std::fs::read(lab.folder().join("daphnis/logins.json")).unwrap()).unwrap();
    assert_eq!(Output::of(command("logout")).await.unwrap().code, Some(0));
    assert_has(&lab.run_as(&kept[&lab.url()], "jobs").await.stderr, "this sign-in has ended");
}
