//! Version 1 of the worker protocol.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Facts, chain::Chain};

pub const VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Incoming {
    Run {
        id: u64,
        handler: String,
        context: Given,
    },
    Cancel {
        id: u64,
    },
    Hook {
        id: u64,
        hook: String,
        handler: String,
        context: Given,
    },
    Load {
        job: String,
        handler: String,
    },
    Reply {
        request: u64,
        error: Option<String>,
    },
    Shutdown,
    #[serde(other)]
    Other,
}

/// The `context` of a call.
#[derive(Deserialize)]
pub struct Given {
    #[serde(flatten)]
    pub facts: Facts,
    #[serde(flatten)]
    pub chain: Chain,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Outgoing {
    Hello {
        protocol: u32,
    },
    Loaded {
        job: String,
        handler: String,
        error: Option<String>,
    },
    Log {
        id: u64,
        text: String,
    },
    Progress {
        id: u64,
        message: Option<String>,
    },
    Checkpoint {
        id: u64,
        #[serde(serialize_with = "to_base64")]
        data: Vec<u8>,
    },
    Output {
        id: u64,
        text: String,
    },
    Shards {
        id: u64,
        keys: Vec<String>,
    },
    Alarm {
        id: u64,
        level: String,
        title: String,
        message: String,
    },
    SetSchedule {
        request: u64,
        job: String,
        schedule: String,
    },
    Done {
        id: u64,
        ok: bool,
        message: Option<String>,
        cancelled: bool,
        /// There is no such handler here, so the attempt may start on another host.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        unavailable: bool,
    },
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

pub fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<u8>>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.map(|text| BASE64_STANDARD.decode(text).map_err(serde::de::Error::custom)).transpose()
}

/// The start of `text`, short enough to fit a message however it is escaped.
pub fn piece(text: &str) -> &str {
    &text[..text.floor_char_boundary(32 << 10)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_is_written_as_the_protocol_says() {
        let line = serde_json::to_string(&Outgoing::Output { id: 7, text: "42".into() }).unwrap();
        assert_eq!(line, r#"{"type":"output","id":7,"text":"42"}"#);
    }
}
