//! `shards: {from}`: the command or handler that lists the shards of each run.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Command, Handler, Retry, Stage};
use crate::{forms::Forms, is_default, name::Name, time::Span};

/// A listing runs as a stage of its own, which is named `list`.
#[derive(Clone, Debug, PartialEq)]
pub struct Listing(pub(super) Stage);

/// Shards from data. Each line of the output is the key of one shard, and its parameter.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListingMap {
    from: Lister,
    /// The longest that the listing may run. Default: the job's `timeout`.
    #[serde(default, skip_serializing_if = "is_default")]
    timeout: Option<Span>,
    /// Default: the job's `retry`.
    #[serde(default, skip_serializing_if = "is_default")]
    retry: Option<Retry>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Lister {
    Command(Command),
    Handler { handler: Handler },
}

impl Forms for Lister {
    const EXPECTED: &'static str = "a command, or {handler: {worker: COMMAND, name: NAME}}";

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        Command::from_text(text).map(Self::Command)
    }

    fn from_list<'de, D: Deserializer<'de>>(list: D) -> Result<Self, D::Error> {
        Command::from_list(list).map(Self::Command)
    }

    fn from_map<'de, D: Deserializer<'de>>(map: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Map {
            command: Option<Command>,
            handler: Option<Handler>,
            worker: Option<Command>,
            name: Option<String>,
        }
        let Map { command, handler, worker, name } = Map::deserialize(map)?;
        match (command, handler, worker, name) {
            (Some(command), None, None, None) => Ok(Self::Command(command)),
            (None, Some(handler), None, None) => Ok(Self::Handler { handler }),
            (None, None, Some(worker), Some(name)) => {
                let (isolation, start_timeout, idle_timeout, max_calls) = (None, None, None, None);
                Ok(Self::Handler {
                    handler: Handler { worker, name, isolation, start_timeout, idle_timeout, max_calls },
                })
            }
            _ => Err(de::Error::custom(format!("expected {}", Self::EXPECTED))),
        }
    }
}

in_forms!(
    Lister,
    |generator| (generator.subschema_for::<Command>()),
    {
        "type": "object",
        "properties": {
            "command": generator.subschema_for::<Command>(),
            "handler": generator.subschema_for::<Handler>(),
            "worker": generator.subschema_for::<Command>(),
            "name": {"type": "string"}
        },
        "additionalProperties": false
    }
);

impl Listing {
    pub(super) fn read<'de, D: Deserializer<'de>>(map: D) -> Result<Self, D::Error> {
        let ListingMap { from, timeout, retry } = ListingMap::deserialize(map)?;
        let (command, handler) = match from {
            Lister::Command(command) => (Some(command), None),
            Lister::Handler { handler } => (None, Some(handler)),
        };
        Ok(Self(Stage {
            name: "list".parse::<Name>().map_err(de::Error::custom)?,
            command,
            handler,
            http: None,
            env: Default::default(),
            workdir: None,
            stdin: None,
            timeout,
            stall_timeout: None,
            retry,
            pool: None,
            memory: None,
        }))
    }
}

impl Serialize for Listing {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Stage { command, handler, timeout, retry, .. } = self.0.clone();
        let from = command.map(Lister::Command).or(handler.map(|handler| Lister::Handler { handler }));
        from.map(|from| ListingMap { from, timeout, retry }).serialize(serializer)
    }
}
