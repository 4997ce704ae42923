//! Messages arrive although a receiver refuses some, and have the form that each receiver documents.

use daphnis_model::api::ChannelRow;
use daphnis_sandbox::Output;
use daphnis_testbed::receivers::{Hook, Mailbox, Post};
use serde_json::json;

use crate::{
    lab::{Database, Lab, assert_has, on_both_databases},
    visitor::Visitor,
};

on_both_databases!(one_recipient_or_message_holds_up_no_other);

async fn accepted(lab: &Lab, hook: &Hook, count: usize) -> Vec<Post> {
    let posts = async || {
        Some(Vec::from_iter(hook.posts().into_iter().filter(|post| post.is_accepted)))
            .filter(|posts| posts.len() >= count)
    };
    lab.until("the messages", posts).await
}

async fn one_recipient_or_message_holds_up_no_other(database: Database) {
    let (mailbox, chat, picky) = (Mailbox::start().await, Hook::start().await, Hook::start().await);
    let mut lab = Lab::on(database, &["--smtp", &mailbox.url, "--smtp-from", "cron@example.com"]).await;
    lab.start(&["a"], &[]).await;
    chat.refuse_next("200 OK", r#"{"errcode":430102,"errmsg":"unsuitable text"}"#);
    (0..3).for_each(|_| picky.refuse_next("400 Bad Request", ""));
    let channels = json!({
        "chat": {"webhook": chat.url, "format": "dingtalk", "events": ["failed"]},
        "mail": {"email": ["one@example.com", "full@example.com", "two@example.com"], "events": ["failed"]},
        "picky": {"webhook": picky.url, "events": ["failed"]},
    });
    let jobs = json!({"first": {"command": "false"}, "second": {"command": "false"}});
    lab.apply(&json!({"channels": channels, "jobs": jobs}).to_string()).await.unwrap();
    lab.complete("first").await;
    assert_eq!(accepted(&lab, &chat, 1).await[0].body["text"]["content"], "Daphnis, default: first failed");
    let row = async |name: &str| {
        lab.list::<Vec<ChannelRow>>("channel").await.into_iter().find(|row| &*row.name == name).unwrap()
    };
    let dropped = lab.until("the message to be dropped", async || row("picky").await.last_dropped.pop()).await;
    assert!(dropped.title.ends_with("first failed") && dropped.error.contains("400"), "{dropped:?}");
    let overview = Visitor::with_token(&lab, &lab.token()).await.get("/ns/default").await.text();
    ["Channel failing", "0 waiting, 1 dropped", "full@example.com"]
        .into_iter()
        .for_each(|part| assert_has(&overview, part));
    lab.cli("channel test picky").await;
    let tested = row("picky").await;
    assert!(tested.error.is_none() && tested.last_sent_at.is_some() && tested.dropped == 1, "{tested:?}");

    lab.complete("second").await;
    assert_has(accepted(&lab, &chat, 2).await[1].body["text"]["content"].as_str().unwrap(), "exit status 1");
    lab.until("only the full mailbox to wait", async || {
        (mailbox.mails().len() >= 4 && row("mail").await.pending == 2).then_some(())
    })
    .await;
    for recipient in ["TO:<one@", "TO:<two@"] {
        assert_eq!(mailbox.mails().iter().filter(|mail| mail.contains(recipient)).count(), 2);
    }
}

#[tokio::test]
async fn feishu_gets_signed_chinese_with_the_log_and_pagerduty_hears_of_each_end() {
    let (feishu, pagerduty) = (Hook::start().await, Hook::start().await);
    let mut lab = Lab::on(Database::Sqlite, &["--secrets-dir", "secrets"]).await;
    lab.start(&["a"], &[]).await;
    lab.write("secrets/default/signing", "abc\n");
    lab.write("secrets/default/key", "R0123456789\n");
    let channels = json!({
        "feishu": {"webhook": feishu.url, "format": "feishu", "sign": {"secret": "signing"}, "language": "zh", "log_lines": 3},
        "pager": {"webhook": pagerduty.url, "format": "pagerduty", "routing_key": {"secret": "key"}},
    });
    let command = r#"echo early; echo '<at user_id="all">'; echo last; test -e mended"#;
    let jobs = json!({
        "pay": {"command": command, "alerts": {"notify": ["feishu", "pager"]}},
        "old": {"command": "false", "alerts": {"notify": ["pager"]}},
    });
    lab.apply(&json!({"channels": channels, "jobs": jobs}).to_string()).await.unwrap();
    lab.complete("pay").await;
    lab.complete("old").await;
    let body = accepted(&lab, &feishu, 1).await.remove(0).body;
    let text = body["content"]["text"].as_str().unwrap();
    assert!(
        text.starts_with("Daphnis，default：pay 失败") && text.ends_with("\">\nlast\n[daphnis] exit status 1"),
        "{text}"
    );
    assert!(body["msg_type"] == "text" && !text.contains("early") && !text.contains("<at"), "{text}");
    let mut oracle = std::process::Command::new("python3");
    let script =
        "import base64, hmac, sys; print(base64.b64encode(hmac.digest(sys.argv[1].encode(), b'', 'sha256')).decode())";
    oracle.args(["-c", script, &format!("{}\nabc", body["timestamp"].as_str().unwrap())]);
    assert_eq!(body["sign"], Output::of(oracle).await.unwrap().stdout.trim());

    accepted(&lab, &pagerduty, 2).await;
    lab.release("mended");
    lab.complete("pay").await;
    lab.cli("delete old").await;
    let posts = accepted(&lab, &pagerduty, 4).await;
    assert!(posts.iter().any(|post| post.body.to_string().contains("the alert that old failed is closed: deleted")));
    assert_eq!(lab.list::<Vec<serde_json::Value>>("runs old --unrepaired").await.len(), 0);
    for job in ["pay", "old"] {
        let events: Vec<_> =
            posts.iter().map(|post| &post.body).filter(|event| event["payload"]["source"] == job).collect();
        assert_eq!(events.iter().map(|event| &event["event_action"]).collect::<Vec<_>>(), ["trigger", "resolve"]);
        assert_eq!(
            (&events[0]["dedup_key"], &events[0]["routing_key"]),
            (&events[1]["dedup_key"], &json!("R0123456789"))
        );
        assert!(
            events[0]["payload"]["severity"] == "error" && !events[0].to_string().contains("last"),
            "{}",
            events[0]
        );
    }
}

#[tokio::test]
async fn only_an_admin_of_the_cluster_can_point_a_channel_at_the_servers_loopback() {
    let (mut lab, hook) = (Lab::new(&[], &[]).await, Hook::start().await);
    let editor = lab.new_token("editor --role admin --namespace default").await;
    let apply = async |lab: &Lab, token: &str, url: &str, language: &str| {
        lab.write("channel.yaml", &format!("channels: {{ops: {{webhook: '{url}', language: {language}}}}}"));
        lab.run_as(token, "apply -f channel.yaml").await.stderr
    };
    assert_has(&apply(&lab, &editor, &hook.url, "en").await, "the server's own loopback");
    // A name is judged by what it resolves to, when a message is sent.
    let by_name = hook.url.replace("127.0.0.1", "localhost");
    apply(&lab, &editor, &by_name, "en").await;
    assert_has(&lab.refused("channel test ops").await, "the server's own loopback");
    assert!(hook.posts().is_empty());

    apply(&lab, &lab.token(), &by_name, "en").await;
    apply(&lab, &editor, &by_name, "zh").await;
    lab.cli("channel test ops").await;
    apply(&lab, &editor, &format!("{by_name}/elsewhere"), "zh").await;
    lab.refused("channel test ops").await;
    assert_eq!(hook.posts().len(), 1);

    lab.kill_server();
    lab.server_flags.push("--allow-loopback-webhooks".into());
    lab.start_server().await.unwrap();
    lab.cli("channel test ops").await;
    assert_eq!(hook.posts().len(), 2);
}
