//! Holds a cause or an explanation together with its English text.

use std::{borrow::Cow, fmt, ops::Deref};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{english::English, sentence, sentence::Sentence, time::Zone};

/// A value that JSON shows as its English text. Inside the server it is typed too; a client gets only the text.
#[derive(Clone, Debug, PartialEq)]
pub struct Rendered<T> {
    text: String,
    value: Option<T>,
}

impl<T> Rendered<T> {
    pub fn value(&self) -> Option<&T> {
        self.value.as_ref()
    }
}

impl<T: English> Rendered<T> {
    /// Writes the times in the text as they are in `zone`.
    pub fn show_times_in(&mut self, zone: &Zone) {
        self.text = self.english().in_zone(zone);
    }
}

impl<T: English> From<T> for Rendered<T> {
    fn from(value: T) -> Self {
        Self { text: value.english().to_string(), value: Some(value) }
    }
}

impl<T: English> English for Rendered<T> {
    fn english(&self) -> Sentence {
        self.value.as_ref().map_or_else(|| sentence![self.text], T::english)
    }
}

impl<T> Deref for Rendered<T> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl<T> fmt::Display for Rendered<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl<T> Serialize for Rendered<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(serializer)
    }
}

impl<'de, T> Deserialize<'de> for Rendered<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self { text, value: None })
    }
}

impl<T> JsonSchema for Rendered<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        String::json_schema(generator)
    }
}
