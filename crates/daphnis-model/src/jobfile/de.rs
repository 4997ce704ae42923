//! Reads typed values from the tree, and gives each error a line and a hint.

use serde::de::{self, DeserializeSeed, IntoDeserializer, Visitor};

use super::{
    error::{Error, INTERNAL_KEY, public_keys},
    tree::{Element, Entry, Value},
};

/// Returns the spelling in `known` of a keyword that was typed in any letter case.
fn keyword<'a>(typed: &'a str, known: &'static [&'static str]) -> &'a str {
    known.iter().copied().find(|word| word.eq_ignore_ascii_case(typed)).unwrap_or(typed)
}

impl<'de> de::Deserializer<'de> for &'de Element {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.value {
            Value::Null => visitor.visit_unit(),
            Value::Text(text) => visitor.visit_str(text),
            Value::List(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Value::Map(entries) => visitor.visit_map(Entries { entries, next: 0, known: &[] }),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match &self.value {
            Value::Null => visitor.visit_map(Entries { entries: &[], next: 0, known }),
            Value::Map(entries) => visitor.visit_map(Entries { entries, next: 0, known }),
            Value::List(_) => Err(de::Error::invalid_type(de::Unexpected::Seq, &visitor)),
            Value::Text(text) if !known.is_empty() => Err(de::Error::custom(format!(
                "expected keys with values, not `{text}`; the keys here are {}",
                public_keys(known).join(", ")
            ))),
            Value::Text(_) => self.deserialize_any(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_struct("", &[], visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.value {
            Value::Null => visitor.visit_seq(Items([].iter().enumerate())),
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

struct Items<'de>(std::iter::Enumerate<std::slice::Iter<'de, Element>>);

impl<'de> de::SeqAccess<'de> for Items<'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        let Some((position, element)) = self.0.next() else { return Ok(None) };
        seed.deserialize(element).map(Some).map_err(|error| error.within(position, element.line))
    }
}

struct Entries<'de> {
    entries: &'de [Entry],
    next: usize,
    known: &'static [&'static str],
}

impl<'de> de::MapAccess<'de> for Entries<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        let Some(entry) = self.entries.get(self.next) else { return Ok(None) };
        let key = match keyword(&entry.key, self.known) {
            INTERNAL_KEY if self.known.contains(&INTERNAL_KEY) => Err(de::Error::unknown_field(&entry.key, self.known)),
            key => seed.deserialize(key.into_deserializer()),
        };
        key.map(Some).map_err(|error: Error| error.within(self.next, entry.line))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let position = self.next;
        self.next += 1;
        let entry = self.entries.get(position).ok_or_else(|| <Error as de::Error>::custom("a value has no key"))?;
        seed.deserialize(&entry.element).map_err(|mut error| {
            error.keys.push(entry.key.to_string());
            error.within(position, entry.line)
        })
    }
}
