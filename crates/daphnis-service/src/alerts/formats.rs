//! Builds the body that each kind of webhook expects.

use anyhow::{Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use daphnis_engine::alerts::News;
use daphnis_model::{
    alert::{AlertEvent, Format},
    time::{SECOND, WallTime},
};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;
use url::Url;

use crate::alerts::{notice::Notice, notifier::Refusal};

/// WeCom refuses a message that is longer than this.
const WECOM_BYTES: usize = 2048;
/// Slack advises against longer messages, and this length is well within the limits of DingTalk and Feishu.
const CHAT_BYTES: usize = 4000;

const PAGERDUTY_SUMMARY_BYTES: usize = 1024;
pub const PAGERDUTY_URL: &str = "https://events.pagerduty.com/v2/enqueue";

/// Builds the body of a message. The text is always plain, so that nothing in a job's name or message is read as markup
/// or mentions a person.
pub fn body(format: Format, notice: &Notice) -> Value {
    let plain = |content: String| json!({"msgtype": "text", "text": {"content": content}});
    match format {
        Format::Json => json!(notice),
        Format::Slack => {
            let text = words(notice, CHAT_BYTES, str::to_owned);
            json!({"text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "mrkdwn": false})
        }
        Format::DingTalk => plain(words(notice, CHAT_BYTES, str::to_owned)),
        Format::WeCom => plain(words(notice, WECOM_BYTES, |text| text.replace("<@", "< @"))),
        Format::Feishu => {
            json!({"msg_type": "text", "content": {"text": words(notice, CHAT_BYTES, |text| text.replace('<', "< "))}})
        }
        Format::PagerDuty => pagerduty_event(notice),
    }
}

/// An event is about one alert, whose id lets PagerDuty match its end with its start.
fn pagerduty_event(notice: &Notice) -> Value {
    let item = notice.alerts.first();
    let is_over = item.is_some_and(|item| item.status == News::Resolved);
    let severity = match item.map(|item| item.alert.event) {
        None | Some(AlertEvent::Output | AlertEvent::Skipped) => "info",
        Some(_) => "error",
    };
    json!({
        "event_action": if is_over { "resolve" } else { "trigger" },
        "dedup_key": item.map_or_else(|| notice.id.to_string(), |item| item.alert.id.clone()),
        "client": "Daphnis",
        "links": Vec::from_iter(notice.url.as_ref().map(|url| json!({"href": url, "text": "Daphnis"}))),
        "payload": {
            "summary": notice.title[..notice.title.floor_char_boundary(PAGERDUTY_SUMMARY_BYTES)],
            "source": item.map_or(&notice.namespace, |item| &item.alert.subject),
            "severity": severity,
            "group": notice.namespace,
            "class": item.map_or("test", |item| item.alert.event.as_str()),
            "custom_details": {"text": notice.text},
        },
    })
}

/// Joins the title, the text and the link. The text is cut so that the result fits in `bytes`.
pub fn words(notice: &Notice, bytes: usize, defuse: impl Fn(&str) -> String) -> String {
    let link = notice.url.as_ref().map(|url| format!("\n{url}")).unwrap_or_default();
    let text = defuse(format!("{}\n{}", notice.title, notice.text).trim_end());
    let kept = text.floor_char_boundary(bytes.saturating_sub(link.len() + '…'.len_utf8()));
    format!("{}{}{link}", &text[..kept], if kept < text.len() { "…" } else { "" })
}

/// Adds a signature to `url`, for a DingTalk robot that has signing turned on.
pub fn sign(url: &mut Url, secret: &str, now: WallTime) -> Result<()> {
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes())?.chain_update(format!("{}\n{secret}", now.0));
    let signature = BASE64_STANDARD.encode(mac.finalize().into_bytes());
    url.query_pairs_mut().append_pair("timestamp", &now.0.to_string()).append_pair("sign", &signature);
    Ok(())
}

/// Adds a signature to `body`, for a Feishu robot that has signing turned on. Feishu puts the secret in the key, and
/// signs an empty message.
pub fn sign_body(body: &mut Value, secret: &str, now: WallTime) -> Result<()> {
    let seconds = now.0 / SECOND;
    let mac = Hmac::<Sha256>::new_from_slice(format!("{seconds}\n{secret}").as_bytes())?;
    body["timestamp"] = seconds.to_string().into();
    body["sign"] = BASE64_STANDARD.encode(mac.finalize().into_bytes()).into();
    Ok(())
}

/// Returns the key of the error number, for a chat that uses status 200 even when it refuses a message.
pub fn error_key(format: Format) -> Option<&'static str> {
    match format {
        Format::DingTalk | Format::WeCom => Some("errcode"),
        Format::Feishu => Some("code"),
        Format::Json | Format::Slack | Format::PagerDuty => None,
    }
}

/// Checks the body of an answer. Only the error number is passed on, because the receiver may be any server.
pub fn check_answer(format: Format, key: &str, answer: &[u8]) -> Result<()> {
    let Some(code) = serde_json::from_slice::<Value>(answer).ok().and_then(|answer| answer[key].as_i64()) else {
        bail!("its answer has no {key}; check `format`");
    };
    let problem = format!("it answered with {key} {code}");
    match (format, code) {
        (_, 0) => Ok(()),
        // These numbers are about the content of one message. Any other is about the robot, or about the rate.
        (Format::DingTalk, 430101..=430104) | (Format::WeCom, 40058 | 45002) | (Format::Feishu, 9499 | 19024) => {
            Err(Refusal(problem).into())
        }
        _ => bail!(problem),
    }
}
