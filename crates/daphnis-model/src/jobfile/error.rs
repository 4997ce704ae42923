//! What is wrong in a job file, and where.

use std::fmt;

use serde::de;

use crate::suggest;

/// The server fills in this field of a job, so a file cannot set it and no message offers it.
pub(super) const INTERNAL_KEY: &str = "calendar_days";

/// Returns the keys of a struct that users may write.
pub(super) fn public_keys(known: &[&'static str]) -> Vec<&'static str> {
    known.iter().copied().filter(|key| *key != INTERNAL_KEY).collect()
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub line: Option<usize>,
    /// The keys that lead to the value, innermost first.
    pub keys: Vec<String>,
    pub message: String,
    /// The positions in maps and lists that lead to the element at fault, outermost first.
    pub(super) path: Box<[usize]>,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    BadValue,
    UnknownKey {
        likely: Option<&'static str>,
        known: &'static [&'static str],
    },
    /// The path leads to the map that lacks the key.
    MissingKey(&'static str),
    /// The path leads to the map that has the key in two letter cases.
    RepeatedKey(&'static str),
}

impl Error {
    pub fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), ..Self::new(Kind::BadValue, message.into()) }
    }

    fn new(kind: Kind, message: String) -> Self {
        Self { line: None, keys: Vec::new(), message, path: Box::default(), kind }
    }

    pub(super) fn within(mut self, position: usize, line: usize) -> Self {
        self.path = [&[position], &*self.path].concat().into();
        self.line.get_or_insert(line);
        self
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(Kind::BadValue, message.to_string())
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
        let likely = synonym.map(|(_, ours)| ours).or_else(|| suggest(key, public_keys(known)));
        let message = match likely {
            Some(likely) => format!("unknown key `{key}`; did you mean `{likely}`?"),
            None => format!("unknown key `{key}`; the keys here are {}", public_keys(known).join(", ")),
        };
        Self::new(Kind::UnknownKey { likely, known }, message)
    }

    fn unknown_variant(word: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format!("`{word}` is not one of {}", known.join(", ")))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::new(Kind::MissingKey(key), format!("`{key}` is missing; add it"))
    }

    fn duplicate_field(key: &'static str) -> Self {
        Self::new(Kind::RepeatedKey(key), format!("`{key}` is given twice; remove one"))
    }
}
