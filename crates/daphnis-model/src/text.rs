//! Helpers for values that are written as text.

use base64::{Engine, prelude::BASE64_STANDARD};

/// Gives a type with `FromStr` and `Display` its serde and JSON Schema forms, as a string.
macro_rules! written_as_text {
    ($type:ident, $expected:literal) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "description": $expected})
            }
        }
    };
}

/// Stores a type in a field that holds text: its free-text variant as that text, and any other as JSON.
///
/// The type derives serde with `#[serde(remote = "Self")]`, has a tag named `code`, and has the methods
/// `from_plain_text` and `as_plain_text`. Text that this version cannot read as JSON is kept as free text.
macro_rules! stored_as_text {
    ($type:ident) => {
        impl $type {
            pub fn to_stored_text(&self) -> String {
                #[derive(serde::Serialize)]
                struct AsJson<'a>(#[serde(serialize_with = "as_json")] &'a $type);
                fn as_json<S: serde::Serializer>(value: &&$type, serializer: S) -> Result<S::Ok, S::Error> {
                    $type::serialize(value, serializer)
                }
                let plain = self.as_plain_text().filter(|text| !text.starts_with(crate::text::TYPED_PREFIX));
                plain.map_or_else(|| crate::encode_text(&AsJson(self)), Into::into)
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.to_stored_text())
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(deserializer)?;
                let json = Some(&text).filter(|text| text.starts_with(crate::text::TYPED_PREFIX));
                let typed =
                    json.and_then(|json| $type::deserialize(&mut serde_json::Deserializer::from_str(json)).ok());
                Ok(typed.unwrap_or_else(|| Self::from_plain_text(text)))
            }
        }
    };
}

pub(crate) const TYPED_PREFIX: &str = r#"{"code":"#;

/// An enum of plain words, with one spelling for storage, the API and people.
macro_rules! words {
    ($(#[$meta:meta])* $type:ident { $($(#[$doc:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $type {
            $($(#[$doc])* #[serde(rename = $word)] $variant),+
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                [$(Self::$variant),+]
                    .into_iter()
                    .find(|word| word.as_str().eq_ignore_ascii_case(text))
                    .ok_or_else(|| format!("`{text}` is not one of {}", [$($word),+].join(", ")))
            }
        }
    };
}

/// The candidate that `typed` is most likely a slip for.
pub fn suggest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::normalized_damerau_levenshtein(&typed, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Like "1 shard" or "3 shards".
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Bytes, written as base64.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blob(pub bytes::Bytes);

impl std::fmt::Display for Blob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        base64::display::Base64Display::new(&self.0, &BASE64_STANDARD).fmt(f)
    }
}

impl std::str::FromStr for Blob {
    type Err = base64::DecodeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        BASE64_STANDARD.decode(text).map(|bytes| Self(bytes.into()))
    }
}

written_as_text!(Blob, "Bytes, as base64");
