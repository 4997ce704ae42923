//! Job settings that can be written in more than one form.

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self},
};

use super::listing::{Listing, ListingMap};
use crate::{forms::Forms, limits::SHARDS_PER_JOB, name::Name, time::Span};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Command {
    Shell(String),
    Direct(Vec<String>),
}

impl Command {
    /// The program and its arguments.
    pub fn argv(&self) -> Vec<String> {
        match self {
            Self::Shell(script) => vec!["/bin/sh".into(), "-c".into(), script.clone()],
            Self::Direct(argv) => argv.clone(),
        }
    }

    /// The program of a shell script that plainly does nothing but run that program.
    pub fn only_program(&self) -> Option<&str> {
        /// The shell runs these itself, and they can run other commands or choose the exit status.
        const BUILT_IN: [&str; 11] =
            [".", "builtin", "command", "coproc", "eval", "exec", "exit", "return", "source", "time", "trap"];
        let Self::Shell(script) = self else { return None };
        let script = script.trim();
        let is_literal = |word: &str| word.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c));
        let is_assignment = |word: &&str| {
            word.split_once('=').is_some_and(|(name, value)| name != "PATH" && is_literal(name) && is_literal(value))
        };
        let mut words = script.split([' ', '\t']).filter(|word| !word.is_empty()).skip_while(is_assignment);
        let program = words.next().filter(|word| *word != "exec").or_else(|| words.next())?;
        let is_one_command = !script.replace(">&", ">").contains([';', '&', '|', '(', '`', '\n']);
        (is_literal(program) && is_one_command && !BUILT_IN.contains(&program)).then_some(program)
    }
}

impl Forms for Command {
    const EXPECTED: &'static str = "a command line or a list of arguments";

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        Ok(Self::Shell(text.into()))
    }

    fn from_list<'de, D: Deserializer<'de>>(list: D) -> Result<Self, D::Error> {
        Vec::deserialize(list).map(Self::Direct)
    }
}

in_forms!(Command, {"type": "string"}, {"type": "array", "minItems": 1, "items": {"type": ["string", "number", "boolean"]}});

#[derive(Clone, Debug, PartialEq)]
pub enum Shards {
    Count(u32),
    Params(Vec<String>),
    EachExecutor,
    From(Box<Listing>),
}

impl Shards {
    fn checked_count<E: de::Error>(count: u64) -> Result<u32, E> {
        match u32::try_from(count) {
            Ok(0) => Err(E::custom("a job needs at least one shard")),
            Ok(count) if count <= SHARDS_PER_JOB => Ok(count),
            _ => Err(E::custom(format!("{count} shards are over the limit of {SHARDS_PER_JOB} a job"))),
        }
    }
}

impl Serialize for Shards {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Count(count) => count.serialize(serializer),
            Self::Params(params) => params.serialize(serializer),
            Self::EachExecutor => serializer.serialize_str("each_executor"),
            Self::From(listing) => listing.serialize(serializer),
        }
    }
}

impl Forms for Shards {
    const EXPECTED: &'static str = "a count, a list such as [north, south], `each_executor` or {from: COMMAND}";

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        match text.trim().parse() {
            Ok(count) => Self::checked_count(count).map(Self::Count),
            Err(_) if text.eq_ignore_ascii_case("each_executor") => Ok(Self::EachExecutor),
            Err(_) => Err(E::custom(format!("expected {}, not `{text}`", Self::EXPECTED))),
        }
    }

    fn from_list<'de, D: Deserializer<'de>>(list: D) -> Result<Self, D::Error> {
        let params = Vec::<String>::deserialize(list)?;
        Self::checked_count(params.len() as u64).map(|_| Self::Params(params))
    }

    fn from_map<'de, D: Deserializer<'de>>(map: D) -> Result<Self, D::Error> {
        Listing::read(map).map(|listing| Self::From(Box::new(listing)))
    }
}

in_forms!(
    Shards,
    |generator| {"type": "integer", "minimum": 1, "maximum": SHARDS_PER_JOB},
    {"type": "array", "minItems": 1, "items": {"type": ["string", "number", "boolean"]}},
    {"const": "each_executor"},
    (generator.subschema_for::<ListingMap>())
);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum EnvValue {
    Text(String),
    /// Read on the executor, and masked in logs.
    File {
        file: String,
    },
}

impl Forms for EnvValue {
    const EXPECTED: &'static str = "text or {file: PATH}";

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        Ok(Self::Text(text.into()))
    }

    fn from_map<'de, D: Deserializer<'de>>(map: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct FromFile {
            file: String,
        }
        FromFile::deserialize(map).map(|FromFile { file }| Self::File { file })
    }
}

in_forms!(
    EnvValue,
    {"type": ["string", "number", "boolean"]},
    {"type": "object", "properties": {"file": {"type": "string"}}, "required": ["file"], "additionalProperties": false}
);

/// The values of a label that are accepted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LabelValues(pub Vec<String>);

impl Serialize for LabelValues {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0[..] {
            [only] => only.serialize(serializer),
            several => several.serialize(serializer),
        }
    }
}

impl Forms for LabelValues {
    const EXPECTED: &'static str = "a value or a list of values";

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        Ok(Self(vec![text.into()]))
    }

    fn from_list<'de, D: Deserializer<'de>>(list: D) -> Result<Self, D::Error> {
        Vec::deserialize(list).map(Self)
    }
}

in_forms!(
    LabelValues,
    {"type": ["string", "number", "boolean"]},
    {"type": "array", "minItems": 1, "items": {"type": ["string", "number", "boolean"]}}
);

/// The upstream jobs of a job.
#[derive(Clone, Debug, PartialEq)]
pub struct After {
    pub jobs: Vec<Name>,
    /// One success is enough.
    pub any: bool,
    /// How long after the first success the others may take.
    pub within: Option<Span>,
}

impl After {
    /// Returns whether a run needs several upstream jobs to have succeeded.
    pub fn is_fan_in(&self) -> bool {
        !self.any && self.jobs.iter().any(|job| Some(job) != self.jobs.first())
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AfterMap {
    #[serde(skip_serializing_if = "Option::is_none")]
    all: Option<Vec<Name>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    any: Option<Vec<Name>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    within: Option<Span>,
}

impl Serialize for After {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let jobs = Some(self.jobs.clone());
        match (self.any, self.within) {
            (false, None) => self.jobs.serialize(serializer),
            (false, within) => AfterMap { all: jobs, any: None, within }.serialize(serializer),
            (true, within) => AfterMap { all: None, any: jobs, within }.serialize(serializer),
        }
    }
}

impl Forms for After {
    const EXPECTED: &'static str = "a list of jobs, {all: [...]} or {any: [...]}";

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        Ok(Self { jobs: vec![text.parse().map_err(E::custom)?], any: false, within: None })
    }

    fn from_list<'de, D: Deserializer<'de>>(list: D) -> Result<Self, D::Error> {
        Ok(Self { jobs: Vec::deserialize(list)?, any: false, within: None })
    }

    fn from_map<'de, D: Deserializer<'de>>(map: D) -> Result<Self, D::Error> {
        match AfterMap::deserialize(map)? {
            AfterMap { all: Some(jobs), any: None, within } => Ok(Self { jobs, any: false, within }),
            AfterMap { all: None, any: Some(jobs), within: None } => Ok(Self { jobs, any: true, within: None }),
            AfterMap { all: None, any: Some(_), .. } => Err(de::Error::custom("`within` goes with `all`; remove it")),
            _ => Err(de::Error::custom("give one of `all` and `any`")),
        }
    }
}

in_forms!(
    After,
    {"type": "string"},
    {"type": "array", "minItems": 1, "items": {"type": "string"}},
    {
        "type": "object",
        "properties": {
            "all": {"type": "array", "items": {"type": "string"}},
            "any": {"type": "array", "items": {"type": "string"}},
            "within": {"type": "string"}
        },
        "additionalProperties": false
    }
);

#[derive(Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Webhook {
    Url(String),
    /// A file of the server's that holds the URL.
    Secret {
        secret: Name,
    },
    /// What an export shows of a URL. Applying it keeps the one that is stored.
    Hidden {
        hidden: String,
    },
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Webhook")
    }
}

impl Forms for Webhook {
    const EXPECTED: &'static str = "a URL or {secret: NAME}";

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        match url::Url::parse(text) {
            Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(Self::Url(text.trim().into())),
            _ => Err(E::custom("this is not a URL; start it with http:// or https://")),
        }
    }

    fn from_map<'de, D: Deserializer<'de>>(map: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Map {
            secret: Option<Name>,
            hidden: Option<String>,
        }
        match Map::deserialize(map)? {
            Map { secret: Some(secret), hidden: None } => Ok(Self::Secret { secret }),
            Map { secret: None, hidden: Some(hidden) } => Ok(Self::Hidden { hidden }),
            _ => Err(de::Error::custom(format!("expected {}", Self::EXPECTED))),
        }
    }
}

in_forms!(
    Webhook,
    {"type": "string"},
    {"type": "object", "properties": {"secret": {"type": "string"}, "hidden": {"type": "string"}}, "additionalProperties": false}
);

/// Mail addresses.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Recipients(pub Vec<String>);

impl Forms for Recipients {
    const EXPECTED: &'static str = "a mail address or a list of them";

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        Ok(Self(text.split(',').map(|address| address.trim().into()).collect()))
    }

    fn from_list<'de, D: Deserializer<'de>>(list: D) -> Result<Self, D::Error> {
        Vec::deserialize(list).map(Self)
    }
}

in_forms!(Recipients, {"type": "string"}, {"type": "array", "minItems": 1, "items": {"type": "string"}});
