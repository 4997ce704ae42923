//! How a request names a shard.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::forms::{Forms, FormsVisitor};

/// A shard's number, or its key or parameter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum ShardName {
    Number(u32),
    Text(String),
}

impl ShardName {
    pub fn number(&self) -> Option<u32> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }
}

/// Digits count as a number, unless that would lose a part of them, such as a leading zero.
impl FromStr for ShardName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().is_empty() {
            return Err("a shard's name cannot be empty");
        }
        let number = text.parse().ok().filter(|number: &u32| number.to_string() == text);
        Ok(number.map_or_else(|| Self::Text(text.into()), Self::Number))
    }
}

impl fmt::Display for ShardName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl From<u32> for ShardName {
    fn from(number: u32) -> Self {
        Self::Number(number)
    }
}

/// A query string has only text, so a number and its digits have to mean the same.
impl Forms for ShardName {
    const EXPECTED: &'static str = "a shard's number, key or parameter";

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        text.parse().map_err(E::custom)
    }
}

impl<'de> Deserialize<'de> for ShardName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FormsVisitor(std::marker::PhantomData))
    }
}
