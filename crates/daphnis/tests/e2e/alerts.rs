//! Alerts, judged by what receivers get.

use daphnis_model::{
    api::{AlertRow, ChannelRow},
    run::State::*,
};
use daphnis_sandbox::{Output, process::Signal};
use daphnis_testbed::receivers::{Hook, Mailbox};
use serde_json::json;

use crate::lab::{Database, Lab, assert_has, on_both_databases};

on_both_databases!(each_kind_of_trouble_is_told_and_so_is_its_end, output_is_mailed_as_cron_mails_it);

pub async fn heard(lab: &Lab, hook: &Hook, news: &[&str]) {
    for news in news {
        lab.until(&format!("the news `{news}`"), async || {
            hook.news().iter().any(|heard| heard.starts_with(news)).then_some(())
        })
        .await;
    }
}

async fn each_kind_of_trouble_is_told_and_so_is_its_end(database: Database) {
    let (mut lab, hook, other) =
        (Lab::on(database, &["--alert-grace", "1s"]).await, Hook::start().await, Hook::start().await);
    lab.start(&["a"], &[]).await;
    let file = format!(
        "channels:
  ops: {{webhook: '{}', events: [executor_lost]}}
  picky: {{webhook: '{}'}}
jobs:
  fails: {{command: test -e mended, alerts: {{notify: [ops]}}}}
  hangs: {{command: test -e mended || sleep 600, timeout: 2s, alerts: {{notify: [ops]}}}}
  slow: {{command: work go, alerts: {{notify: [ops], slower_than: 1s}}}}
  once: {{command: work never, failover: false, alerts: {{notify: [ops]}}}}
  nowhere: {{command: 'true', schedule: '@every 1s', max_lateness: 1s, placement: {{require: {{zone: b}}}}, alerts: {{notify: [ops]}}}}
  quiet: {{command: 'false', alerts: {{notify: [picky], events: [lost]}}}}
  alarming: {{param: '@yearly', handler: {{worker: '{}', name: reschedule}}, alerts: {{notify: [ops]}}}}",
        hook.url,
        other.url,
        crate::handlers::rust(),
    );
    lab.apply(&file).await.unwrap();
    for job in ["fails", "hangs", "slow", "quiet", "alarming"] {
        lab.trigger(job).await;
    }
    let trouble =
        ["fails failed", "hangs timed_out", "slow slow", "nowhere unplaced", "nowhere missed", "alarming raised"];
    heard(&lab, &hook, &trouble.map(|news| format!("{news} firing")).each_ref().map(String::as_str)).await;
    assert_has(&format!("{:?}", hook.posts()), "1 executor: 1 lacks zone=b");
    assert_has(&format!("{:?}", hook.posts()), "alarm (critical): rescheduled");
    assert_has(&lab.cli("alerts quiet --open").await, "exit status 1");

    lab.release("mended");
    lab.release("go");
    lab.start_executor("b", &["--label", "zone=b"]).await.unwrap();
    lab.cli("trigger fails --wait").await;
    lab.cli("trigger hangs --wait").await;
    heard(&lab, &hook, &trouble.map(|news| format!("{news} resolved")).each_ref().map(String::as_str)[..5]).await;

    // One that leaves in good order is not lost.
    lab.cli("disable nowhere").await;
    lab.supervisor("b").unwrap().signal(Signal::SIGTERM);
    lab.await_exit("b").await.unwrap();
    lab.trigger("once").await;
    lab.noted("once", "start", 1).await;
    lab.signal_executor("a", Signal::SIGKILL).unwrap();
    heard(&lab, &hook, &["once lost firing", "a executor_lost"]).await;
    let news = hook.news();
    assert!(news.iter().all(|one| news.iter().filter(|other| *other == one).count() == 1), "{news:?}");
    assert!(!news.iter().any(|news| news.starts_with("b ")) && other.posts().is_empty(), "{news:?}");
}

async fn output_is_mailed_as_cron_mails_it(database: Database) {
    let mailbox = Mailbox::start().await;
    let mut lab = Lab::on(database, &["--smtp", &mailbox.url, "--smtp-from", "cron@example.com"]).await;
    lab.start(&["a"], &[]).await;
    lab.write("password", "hunter2-hunter2");
    lab.apply(
        "channels: {me: {email: [gone@example.com, two@example.com]}}
jobs:
  silent: {command: 'true', alerts: {notify: [me], events: [output]}}
  unasked: {command: echo chatter, alerts: {notify: [me]}}
  talks: {command: 'echo 3 files copied; echo .; echo $KEY', env: {KEY: {file: password}}, alerts: {notify: [me], events: [output]}}",
    )
    .await
    .unwrap();
    for job in ["silent", "unasked", "talks"] {
        lab.cli(&format!("trigger {job} --wait")).await;
    }
    let mail = lab.until("a mail", async || mailbox.mails().pop()).await;
    let parts = [
        "FROM:<cron@example.com>",
        "TO:<two@example.com>",
        "Subject: Daphnis, default: talks wrote output",
        "3 files copied\n..\n",
    ];
    parts.iter().for_each(|part| assert_has(&mail, part));
    assert!(!mail.contains("hunter2") && !mail.contains("chatter") && !mail.contains("silent"), "{mail}");
    let row = lab
        .until("it to be marked", async || {
            lab.list::<Vec<ChannelRow>>("channel list").await.pop().filter(|row| row.pending == 0)
        })
        .await;
    assert!(row.error.unwrap().contains("gone@example.com") && mailbox.mails().len() == 1);
}

#[tokio::test]
async fn a_thousand_failing_shards_are_one_message_from_two_servers_either_of_which_may_die() {
    let (mut lab, hook) = (Lab::on(Database::Postgres, &[]).await, Hook::start().await);
    lab.start(&["a"], &[]).await;
    let (_second, url) = lab.second_server().await;
    let file = format!(
        "channels: {{ops: {{webhook: '{}'}}}}\njobs: {{wide: {{shards: 1000, command: [test, -e, mended], alerts: {{notify: [ops]}}}}}}",
        hook.url
    );
    lab.apply(&file).await.unwrap();
    let run = lab.complete("wide").await.summary;
    assert_eq!(run.shards, [(Failed, 1000)].into());
    heard(&lab, &hook, &["wide failed firing"]).await;
    lab.until("all to be counted once", async || {
        lab.list::<Vec<AlertRow>>("alerts").await.pop().filter(|row| row.count == 1000)
    })
    .await;
    lab.until("it to be marked", async || {
        lab.list::<Vec<ChannelRow>>("channel").await.pop().filter(|row| row.pending == 0)
    })
    .await;

    lab.kill_server();
    lab.release("mended");
    lab.cli(&format!("rerun wide {} --wait --server {url}", run.run)).await;
    heard(&lab, &hook, &["wide failed resolved"]).await;
    assert_eq!(hook.news(), ["wide failed firing", "wide failed resolved"]);
    assert_eq!(lab.list::<Vec<AlertRow>>(&format!("alerts --server {url}")).await[0].count, 1000);
}

#[tokio::test]
async fn each_chat_gets_its_own_format_and_a_refused_message_is_sent_again() {
    let mut lab =
        Lab::on(Database::Sqlite, &["--secrets-dir", "secrets", "--public-url", "https://jobs.example.com"]).await;
    lab.start(&["a"], &[]).await;
    let [plain, slack, dingtalk, wecom] =
        [Hook::start().await, Hook::start().await, Hook::start().await, Hook::start().await];
    plain.refuse_next("503 Service Unavailable", "");
    dingtalk.refuse_next("200 OK", r#"{"errcode":410100,"errmsg":"send too fast"}"#);
    lab.write("secrets/default/robot", &format!("\u{feff}{}/robot/send?access_token=abc\r\n", dingtalk.url));
    lab.write("secrets/default/signing", "SECabc\n");
    let channels = json!({
        "plain": {"webhook": plain.url},
        "slack": {"webhook": slack.url, "format": "slack"},
        "dingtalk": {"webhook": {"secret": "robot"}, "format": "dingtalk", "sign": {"secret": "signing"}},
        "wecom": {"webhook": wecom.url, "format": "wecom"},
    });
    // They fail together, and none has an end in sight.
    let job =
        json!({"command": "false", "alerts": {"notify": ["plain", "slack", "dingtalk", "wecom"]}, "after": ["first"]});
    let names = (0..30).map(|number| format!("<@all> & <!here> 结算 {number}"));
    let jobs: serde_json::Map<_, _> =
        names.map(|name| (name, job.clone())).chain([("first".into(), json!({"command": "true"}))]).collect();
    lab.apply(&json!({"channels": channels, "jobs": jobs}).to_string()).await.unwrap();
    lab.trigger("first").await;
    let accepted = async |hook: &Hook| {
        lab.until("a message", async || hook.posts().into_iter().find(|post| post.is_accepted)).await
    };

    let post = accepted(&plain).await;
    assert_eq!(
        (&post.body["title"], &post.body["id"]),
        (&json!("Daphnis, default: 30 alerts"), &plain.posts()[0].body["id"])
    );
    assert_eq!(post.body["url"], "https://jobs.example.com/ns/default/alerts");
    let text = accepted(&slack).await.body["text"].as_str().unwrap().to_owned();
    assert!(text.contains("&lt;@all&gt; &amp; &lt;!here&gt; 结算 0") && !text.contains('<'), "{text}");
    let post = accepted(&wecom).await;
    let text = post.body["text"]["content"].as_str().unwrap();
    assert!(post.body["msgtype"] == "text" && (2000..=2048).contains(&text.len()) && !text.contains("<@"), "{text}");
    assert!(text.ends_with("…\nhttps://jobs.example.com/ns/default/alerts"));

    let post = accepted(&dingtalk).await;
    assert_has(post.body["text"]["content"].as_str().unwrap(), "30 alerts");
    let (timestamp, sign) =
        post.path.strip_prefix("/robot/send?access_token=abc&timestamp=").unwrap().split_once("&sign=").unwrap();
    let mut oracle = std::process::Command::new("python3");
    let script = "import base64, hmac, sys, urllib.parse as u; print(u.quote_plus(base64.b64encode(hmac.digest(b'SECabc', sys.argv[1].encode(), 'sha256'))))";
    oracle.args(["-c", script, &format!("{timestamp}\nSECabc")]);
    assert_eq!(Output::of(oracle).await.unwrap().stdout.trim(), sign);
    assert_eq!(dingtalk.posts().len(), 2);
    assert_has(&lab.log("server"), "errcode 410100");
}

#[tokio::test]
async fn a_channel_keeps_its_url_to_itself_and_reads_no_file_but_its_namespaces() {
    let (mut lab, hook) = (Lab::on(Database::Sqlite, &["--secrets-dir", "secrets"]).await, Hook::start().await);
    lab.start(&[], &[]).await;
    lab.write("secrets/other/url", &hook.url);
    lab.write("secrets/default/password", "not-a-url-but-a-password");
    for (channel, problem) in [
        ("{webhook: {secret: ../other/url}}", "has a slash"),
        ("{webhook: {secret: ../../server/admin.token}}", "has a slash"),
        ("{webhook: {secret: url}}", "cannot read default/url"),
        ("{webhook: {secret: password}}", "does not hold a URL"),
        ("{webhook: {file: server/admin.token}}", "unknown"),
        ("{webhook: 'file:///etc/passwd'}", "not a URL"),
        ("{webhook: {hidden: 'http://127.0.0.1'}}", "give the URL itself"),
        ("{email: me@example.com}", "--smtp"),
    ] {
        lab.write("bad.yaml", &format!("channels: {{ops: {channel}}}\njobs: {{}}"));
        let said = lab.refused("apply -f bad.yaml").await;
        assert!(said.contains(problem) && !said.contains("not-a-url"), "{channel}: {said}");
    }
    let file = |notify| {
        format!(
            "channels: {{ops: {{webhook: '{}/T0P-SECRET'}}}}\njobs: {{job: {{command: 'true', alerts: {{notify: [{notify}]}}}}}}",
            hook.url
        )
    };
    assert_has(&format!("{:#}", lab.apply(&file("opps")).await.unwrap_err()), "did you mean `ops`?");
    lab.apply(&file("ops")).await.unwrap();

    let export = lab.cli("export").await;
    assert_eq!(lab.apply(&export).await.unwrap(), "unchanged  ops (channel)\nunchanged  job\n");
    lab.cli("channel test ops").await;
    assert_eq!(hook.posts()[0].path, "/T0P-SECRET");
    hook.refuse_next("403 Forbidden", "what-the-receiver-says");
    let refusal = lab.refused("channel test ops").await;
    assert_has(&refusal, "403");
    let shown =
        [export, refusal, lab.cli("channel list --json").await, lab.cli("audit").await, lab.log("server")].concat();
    assert!(!shown.contains("T0P-SECRET") && !shown.contains("what-the-receiver"), "{shown}");

    assert_has(&lab.refused("channel delete ops").await, "job `job` notifies");
    lab.write("none.yaml", "jobs: {job: {command: 'true'}}");
    assert_has(&lab.cli("apply -f none.yaml --prune --all").await, "deleted    ops (channel)");
}

#[tokio::test]
async fn nothing_is_passed_over_in_silence_and_no_recovery_is_made_up() {
    let (mut lab, hook) = (Lab::on(Database::Sqlite, &["--alert-grace", "1s"]).await, Hook::start().await);
    lab.start(&["a"], &[]).await;
    let talker = |number| {
        format!(
            "t{number}: {{after: [first], command: echo said {number}, alerts: {{notify: [ops], events: [output]}}}}, "
        )
    };
    let jobs = "first: {command: 'true'}, pay: {command: test $DAPHNIS_PARAM = ok, alerts: {notify: [ops]}},
        nowhere: {command: 'true', placement: {require: {zone: b}}, alerts: {notify: [ops]}}";
    // The receiver will never take the first message, which must not hold up the rest.
    (0..3).for_each(|_| hook.refuse_next("413 Payload Too Large", ""));
    let talkers: String = (0..60).map(talker).collect();
    lab.apply(&format!("channels: {{ops: {{webhook: '{}'}}}}\njobs: {{{talkers}{jobs}}}", hook.url)).await.unwrap();
    lab.logged("server", "giving up").await;
    lab.cli("disable nowhere").await;

    lab.trigger("first").await;
    lab.trigger("pay --param one").await;
    heard(&lab, &hook, &["pay failed firing"]).await;
    let untold = lab.trigger("pay --param two").await;
    lab.cli("trigger pay --param ok --wait").await;
    heard(&lab, &hook, &["pay failed resolved"]).await;
    lab.until("all output", async || (hook.news().len() >= 62).then_some(())).await;
    let text: String = hook
        .posts()
        .iter()
        .filter(|post| post.is_accepted)
        .map(|post| format!("{}\n", post.body["text"].as_str().unwrap()))
        .collect();
    (0..60).for_each(|number| assert_has(&text, &format!("said {number}\n")));
    assert!(text.contains(&format!("run {untold}")) && !text.contains("nowhere"), "{text}");
}
