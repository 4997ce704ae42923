//! What is wrong in a job file, and where.

use std::fmt;

use serde::de;

use crate::suggest;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub line: Option<usize>,
    /// The keys that lead to the value, innermost first.
    pub keys: Vec<String>,
    pub message: String,
}

impl Error {
    pub fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), keys: Vec::new(), message: message.into() }
    }

    pub(super) fn or_line(mut self, line: usize) -> Self {
        self.line.get_or_insert(line);
        self
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { line: None, keys: Vec::new(), message: message.to_string() }
    }

    fn invalid_type(found: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        let expected = match expected.to_string() {
            text if text.starts_with("struct ") || text == "a map" => "keys with values".into(),
            text if text == "a sequence" => "a list".into(),
            text if text == "a string" => "text".into(),
            text => text,
        };
        Self::custom(match found {
            de::Unexpected::Str(text) => format!("expected {expected}, not `{text}`"),
            de::Unexpected::Seq => format!("expected {expected}, not a list"),
            de::Unexpected::Map if expected == "a list" => "expected a list; put it in [ and ]".into(),
            de::Unexpected::Map => format!("expected {expected}, not a map; to make it text, put it in quotes"),
            _ => format!("the value is missing; give {expected}, or \"\" for empty text"),
        })
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        const ELSEWHERE: [(&str, &str); 6] = [
            ("cron", "schedule"),
            ("retries", "retry"),
            ("cmd", "command"),
            ("environment", "env"),
            ("tz", "timezone"),
            ("depends_on", "after"),
        ];
        let synonym =
            ELSEWHERE.into_iter().find(|(theirs, ours)| theirs.eq_ignore_ascii_case(key) && known.contains(ours));
        Self::custom(match synonym.map(|(_, ours)| ours).or_else(|| suggest(key, known.iter().copied())) {
            Some(likely) => format!("unknown key `{key}`; did you mean `{likely}`?"),
            None => format!("unknown key `{key}`; the keys here are {}", known.join(", ")),
        })
    }

    fn unknown_variant(word: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format!("`{word}` is not one of {}", known.join(", ")))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::custom(format!("`{key}` is missing; add it"))
    }

    fn duplicate_field(key: &'static str) -> Self {
        Self::custom(format!("`{key}` is given twice; remove one"))
    }
}
