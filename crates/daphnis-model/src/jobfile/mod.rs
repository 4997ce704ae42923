//! Job files: reading them with errors that point at a line, and writing them.

mod de;
mod defaults;
mod error;
mod json;
mod mistakes;
mod reader;
mod repair;
mod schema;
pub mod tree;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

pub use reader::Reader;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{alert::Channel, calendar::Calendar, job::JobSpec, name::Name};

/// The fields that say what a job runs.
const ACTIONS: [&str; 4] = ["command", "handler", "http", "stages"];

/// A Daphnis job file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("patternProperties" = {"^x-": {"description": "Ignored: a place for YAML anchors."}, "^\\$schema$": {"description": "Ignored: it tells an editor where this schema is."}}))]
pub struct JobFile {
    /// Applying the file to another namespace is an error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Name>,
    /// Where alerts go, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub channels: BTreeMap<Name, Channel>,
    /// The days on which jobs run, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub calendars: BTreeMap<Name, Calendar>,
    /// The number of seats in each pool, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pools: BTreeMap<Name, u32>,
    /// The jobs, by name.
    #[serde(default)]
    pub jobs: BTreeMap<Name, JobSpec>,
}

impl JobFile {
    pub fn to_yaml(&self) -> Result<String, serde_saphyr::SerializeError> {
        serde_saphyr::to_string(self)
    }

    /// The JSON Schema of a job file, for editors.
    pub fn schema() -> serde_json::Value {
        let generator = schemars::generate::SchemaSettings::draft07().into_generator();
        schema::with_defaults(generator.into_root_schema_for::<Self>().to_value())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub file: String,
    pub line: usize,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{origin}: {message}")]
pub struct Problem {
    pub origin: Origin,
    pub message: String,
}

/// A problem with a job, or with one of its fields.
pub fn describe(job: &Name, field: &str, message: &str) -> String {
    if field.is_empty() { format!("job `{job}`: {message}") } else { format!("job `{job}`, {field}: {message}") }
}

/// A job that comes after itself by way of others.
#[derive(Clone, Debug, PartialEq)]
pub struct Cycle {
    pub job: Name,
    /// Each of these comes after the next. The first and the last are `job`.
    pub path: Vec<Name>,
}

impl std::fmt::Display for Cycle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a cycle: {}; remove one link", crate::sentence::Sentence::join(&self.path, " after "))
    }
}

pub fn find_cycle(upstream: &BTreeMap<&Name, &[Name]>) -> Option<Cycle> {
    let mut cleared = BTreeSet::new();
    for (&start, jobs) in upstream {
        let mut path = vec![(start, jobs.iter())];
        let mut on_path = BTreeSet::from([start]);
        while let Some((job, rest)) = path.last_mut() {
            match rest.next() {
                Some(next) if next == *job || cleared.contains(next) => {}
                Some(next) if !on_path.insert(next) => {
                    let ring = path.iter().map(|(job, _)| *job).skip_while(|job| *job != next).chain([next]);
                    return Some(Cycle { job: next.clone(), path: ring.cloned().collect() });
                }
                Some(next) => path.push((next, upstream.get(next).copied().unwrap_or_default().iter())),
                None => {
                    on_path.remove(*job);
                    cleared.insert(*job);
                    path.pop();
                }
            }
        }
    }
    None
}
