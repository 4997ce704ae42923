//! Reads typed values from the tree, and gives each error a line and a hint.

use std::fmt;

use serde::de::{self, DeserializeSeed, IntoDeserializer, Visitor};

use super::tree::{Element, Entry, Value};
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

    fn or_line(mut self, line: usize) -> Self {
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

/// The spelling in `known` of a keyword typed in any letter case.
fn keyword<'a>(typed: &'a str, known: &'static [&'static str]) -> &'a str {
    known.iter().copied().find(|word| word.eq_ignore_ascii_case(typed)).unwrap_or(typed)
}

impl<'de> de::Deserializer<'de> for &'de Element {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.value {
            Value::Null => visitor.visit_unit(),
            Value::Text(text) => visitor.visit_str(text),
            Value::List(items) => visitor.visit_seq(Items(items.iter())),
            Value::Map(entries) => visitor.visit_map(Entries { rest: entries, known: &[] }),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match &self.value {
            Value::Null => visitor.visit_map(Entries { rest: &[], known }),
            Value::Map(entries) => visitor.visit_map(Entries { rest: entries, known }),
            Value::List(_) => Err(de::Error::invalid_type(de::Unexpected::Seq, &visitor)),
            Value::Text(text) if !known.is_empty() => Err(de::Error::custom(format!(
                "expected keys with values, not `{text}`; the keys here are {}",
                known.join(", ")
            ))),
            Value::Text(_) => self.deserialize_any(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_struct("", &[], visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.value {
            Value::Null => visitor.visit_seq(Items([].iter())),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Value::Text(text) = &self.value else { return self.deserialize_any(visitor) };
        match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => visitor.visit_bool(true),
            "false" | "no" | "off" => visitor.visit_bool(false),
            _ => Err(de::Error::custom(format!("expected true or false, not `{text}`"))),
        }
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.value {
            Value::Text(text) if let Ok(number) = text.trim().parse() => visitor.visit_u32(number),
            Value::Text(text) => Err(de::Error::custom(format!("expected a whole number from 0 up, not `{text}`"))),
            _ => Err(de::Error::custom("expected a whole number from 0 up")),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match &self.value {
            Value::Text(text) => visitor.visit_enum(keyword(text, known).into_deserializer()),
            _ => Err(de::Error::custom(format!("expected one of {}", known.join(", ")))),
        }
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u8 u16 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct
        tuple tuple_struct identifier ignored_any
    }
}

struct Items<'de>(std::slice::Iter<'de, Element>);

impl<'de> de::SeqAccess<'de> for Items<'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        self.0.next().map(|element| seed.deserialize(element).map_err(|error| error.or_line(element.line))).transpose()
    }
}

struct Entries<'de> {
    rest: &'de [Entry],
    known: &'static [&'static str],
}

impl<'de> de::MapAccess<'de> for Entries<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        let Some(entry) = self.rest.first() else { return Ok(None) };
        let key = seed.deserialize(keyword(&entry.key, self.known).into_deserializer());
        key.map(Some).map_err(|error: Error| error.or_line(entry.line))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let entry = self.rest.split_off_first().ok_or_else(|| <Error as de::Error>::custom("a value has no key"))?;
        seed.deserialize(&entry.element).map_err(|mut error| {
            error.keys.push(entry.key.to_string());
            error.or_line(entry.line)
        })
    }
}
