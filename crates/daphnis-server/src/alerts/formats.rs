//! What each kind of webhook takes.

use anyhow::{Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use daphnis_model::{
    alert::Format,
    time::{Millis, WallTime},
};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;
use url::Url;

use super::Notice;

/// WeCom refuses more.
const WECOM_BYTES: usize = 2048;
/// Slack advises no more, and it is well within what DingTalk takes.
const CHAT_BYTES: usize = 4000;

/// Always plain text, so that nothing in a job's name or message is markup, or mentions anybody.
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
    }
}

/// Title, text and link, with the text cut to fit.
pub fn words(notice: &Notice, bytes: usize, defuse: impl Fn(&str) -> String) -> String {
    let link = notice.url.as_ref().map(|url| format!("\n{url}")).unwrap_or_default();
    let text = defuse(&format!("{}\n{}", notice.title, notice.text));
    let kept = text.floor_char_boundary(bytes.saturating_sub(link.len() + '…'.len_utf8()));
    format!("{}{}{link}", &text[..kept], if kept < text.len() { "…" } else { "" })
}

/// For a DingTalk robot that has signing turned on.
pub fn sign(url: &mut Url, secret: &str, now: WallTime) -> Result<()> {
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes())?.chain_update(format!("{}\n{secret}", now.0));
    let signature = BASE64_STANDARD.encode(mac.finalize().into_bytes());
    url.query_pairs_mut().append_pair("timestamp", &now.0.to_string()).append_pair("sign", &signature);
    Ok(())
}

/// DingTalk and WeCom refuse with status 200. Only the number is passed on, as the receiver may be any server.
pub fn check_answer(answer: &[u8]) -> Result<()> {
    match serde_json::from_slice::<Value>(answer).ok().and_then(|answer| answer["errcode"].as_i64()) {
        Some(0) => Ok(()),
        Some(code) => bail!("it answered with errcode {code}"),
        None => bail!("its answer has no errcode; check `format`"),
    }
}
