//! Reads a setting that can be written as text, as a list or as a map.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserializer,
    de::{
        self,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};

/// The forms that a setting accepts. Unlike an untagged enum, it keeps the error of the form that was written.
pub(crate) trait Forms: Sized {
    const EXPECTED: &'static str;

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E>;

    fn from_list<'de, D: Deserializer<'de>>(_list: D) -> Result<Self, D::Error> {
        Err(de::Error::custom(format!("expected {}, not a list", Self::EXPECTED)))
    }

    fn from_map<'de, D: Deserializer<'de>>(_map: D) -> Result<Self, D::Error> {
        Err(de::Error::custom(format!("expected {}, not a map", Self::EXPECTED)))
    }
}

pub(crate) struct FormsVisitor<T>(pub PhantomData<T>);

impl<'de, T: Forms> de::Visitor<'de> for FormsVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        T::from_text(text)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        T::from_text(&number.to_string())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<T, A::Error> {
        T::from_list(SeqAccessDeserializer::new(list))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::from_map(MapAccessDeserializer::new(map))
    }
}

macro_rules! in_forms {
    ($type:ident, $($schema:tt),+) => {
        in_forms!($type, |_generator| $($schema),+);
    };
    ($type:ident, |$generator:ident| $($schema:tt),+) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(crate::forms::FormsVisitor(std::marker::PhantomData))
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema($generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"anyOf": [$($schema),+]})
            }
        }
    };
}
