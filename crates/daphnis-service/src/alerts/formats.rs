//! Builds the body that each kind of webhook expects.

use anyhow::{Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use daphnis_model::{alert::Format, time::WallTime};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;
use url::Url;

use crate::alerts::notice::Notice;

/// WeCom refuses a message that is longer than this.
const WECOM_BYTES: usize = 2048;
/// Slack advises against longer messages, and this length is well within DingTalk's limit.
const CHAT_BYTES: usize = 4000;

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
    }
}

/// Joins the title, the text and the link. The text is cut so that the result fits in `bytes`.
pub fn words(notice: &Notice, bytes: usize, defuse: impl Fn(&str) -> String) -> String {
    let link = notice.url.as_ref().map(|url| format!("\n{url}")).unwrap_or_default();
    let text = defuse(&format!("{}\n{}", notice.title, notice.text));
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

/// Checks the body of the answer, because DingTalk and WeCom use status 200 even when they refuse a message. Only the
/// error number is passed on, because the receiver may be any server.
pub fn check_answer(answer: &[u8]) -> Result<()> {
    match serde_json::from_slice::<Value>(answer).ok().and_then(|answer| answer["errcode"].as_i64()) {
        Some(0) => Ok(()),
        Some(code) => bail!("it answered with errcode {code}"),
        None => bail!("its answer has no errcode; check `format`"),
    }
}
