//! Names of jobs, stages, executors and namespaces.

use std::{borrow::Borrow, fmt, ops::Deref, str::FromStr, sync::Arc};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::limits::NAME_CHARS;

/// A name in any script: cheap to clone, and safe in a path, a header and a terminal once escaped.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<str>);

impl Name {
    pub fn default_namespace() -> Self {
        Self("default".into())
    }

    /// Returns the name as it has to be typed in a shell.
    pub fn in_shell(&self) -> String {
        if self.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) {
            self.to_string()
        } else {
            format!("'{}'", self.replace('\'', r"'\''"))
        }
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let length = text.chars().count();
        if length > NAME_CHARS {
            return Err(format!("a name of {length} characters is over the limit of {NAME_CHARS}"));
        }
        if text.is_empty() {
            return Err("a name cannot be empty".into());
        } else if text.chars().all(|c| c == '.') {
            return Err("a name needs a character other than a dot".into());
        }
        if text.trim() != text || text.chars().any(|c| c.is_control() || c == '/') {
            return Err(format!("the name {text:?} has a slash, a control character or a space at one end"));
        }
        Ok(Self(text.into()))
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&*self.0, f)
    }
}

written_as_text!(Name, "A name of up to 128 characters, with no slash");

/// A uid distinguishes things that share a name over time, such as a job and its re-creation, or two incarnations of an
/// executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uid(pub u128);

impl FromStr for Uid {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self).map_err(|_| format!("`{text:.100}` is not an id"))
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

written_as_text!(Uid, "A UUID, as hexadecimal digits");

/// Escapes a name for use as one segment of a node's path, a URL or a header. ZooKeeper refuses some scripts and all
/// emoji.
pub fn escape(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, ESCAPED).to_string()
}

pub fn unescape(segment: &str) -> Option<Name> {
    percent_decode_str(segment).decode_utf8().ok()?.parse().ok()
}
