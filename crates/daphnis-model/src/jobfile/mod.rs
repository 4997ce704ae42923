//! Job files: reading them with errors that point at a line, and writing them.

mod de;
mod error;
pub mod tree;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tree::{Element, Entry, Value};

use crate::{
    alert::Channel,
    job::JobSpec,
    limits::{CHANNELS_PER_NAMESPACE, JOB_FILE_BYTES, JOBS_PER_NAMESPACE},
    name::Name,
};

/// Reading goes on past a problem, up to this many.
const REPORTED_PROBLEMS: usize = 50;

/// A Daphnis job file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("patternProperties" = {"^x-": {"description": "Ignored: a place for YAML anchors."}}))]
pub struct JobFile {
    /// Applying the file to another namespace is an error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Name>,
    /// Where alerts go, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub channels: BTreeMap<Name, Channel>,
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
        schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<Self>().to_value()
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

/// Gathers the jobs of several files.
#[derive(Default)]
pub struct Reader {
    jobs: JobFile,
    origins: BTreeMap<Name, Origin>,
    problems: Vec<Problem>,
    file: String,
}

impl Reader {
    pub fn read(&mut self, file: &str, bytes: &[u8]) {
        self.file = file.into();
        if bytes.len() > JOB_FILE_BYTES {
            return self.problem(1, "the file is over the limit of 32 MiB; split it");
        }
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if let Some(index) =
            text.lines().position(|line| line.contains('\0') || (malformed && line.contains('\u{fffd}')))
        {
            return self.problem(index + 1, "this is not UTF-8 text; save the file as UTF-8");
        }
        match tree::parse(&text) {
            Ok(documents) if documents.iter().all(|document| matches!(document.value, Value::Null)) => {
                self.problem(1, "the file is empty; start it with `jobs:`");
            }
            Ok(documents) => documents.iter().for_each(|document| self.document(document)),
            Err(error) => self.problem(error.line.unwrap_or(1), error.message),
        }
    }

    /// The jobs, and where each is defined.
    pub fn finish(mut self) -> Result<(JobFile, BTreeMap<Name, Origin>), Vec<Problem>> {
        let upstream = self.jobs.jobs.iter().filter_map(|(name, job)| Some((name, &job.after.as_ref()?.jobs[..])));
        if let Some(cycle) = find_cycle(&upstream.collect())
            && let Some(origin) = self.origins.get(&cycle.job)
        {
            self.problems
                .push(Problem { origin: origin.clone(), message: describe(&cycle.job, "after", &cycle.to_string()) });
        }
        if self.problems.is_empty() { Ok((self.jobs, self.origins)) } else { Err(self.problems) }
    }

    fn problem(&mut self, line: usize, message: impl Into<String>) {
        if self.problems.len() < REPORTED_PROBLEMS {
            self.problems.push(Problem { origin: Origin { file: self.file.clone(), line }, message: message.into() });
        }
    }

    fn document(&mut self, document: &Element) {
        let entries = match &document.value {
            Value::Null => return,
            Value::Map(entries) => entries,
            _ => return self.problem(document.line, "expected `jobs:` with the jobs indented under it"),
        };
        for Entry { key, line, element } in entries.iter() {
            match (key.to_lowercase().as_str(), &element.value) {
                ("jobs", Value::Map(jobs)) if jobs.len() + self.origins.len() > JOBS_PER_NAMESPACE => {
                    self.problem(*line, format!("there are more jobs than the limit of {JOBS_PER_NAMESPACE}"));
                }
                ("jobs", Value::Map(jobs)) => jobs.iter().for_each(|job| self.job(job)),
                ("channels", Value::Map(channels)) => channels.iter().for_each(|channel| self.channel(channel)),
                ("jobs" | "channels" | "namespace", Value::Null) => {}
                ("channels", _) => self.problem(*line, "`channels` maps each name to its channel, with no dash"),
                ("jobs", _) => self.problem(*line, "`jobs` maps each name to its job; write `name:`, with no dash"),
                ("namespace", _) => self.namespace(*line, element),
                (other, _) if other.starts_with("x-") => {}
                _ => self.problem(
                    *line,
                    match crate::suggest(key, ["jobs", "channels", "namespace"]) {
                        Some(likely) => format!("unknown key `{key}`; did you mean `{likely}`?"),
                        None => {
                            format!("unknown key `{key}`; jobs go under `jobs`, beside `namespace` and `channels`")
                        }
                    },
                ),
            }
        }
    }

    fn namespace(&mut self, line: usize, element: &Element) {
        match (Name::deserialize(element), &self.jobs.namespace) {
            (Ok(name), Some(other)) if name != *other => {
                self.problem(line, format!("namespace `{name}` differs from `{other}`; apply each on its own"));
            }
            (Ok(name), _) => self.jobs.namespace = Some(name),
            (Err(error), _) => self.problem(line, format!("namespace: {error}")),
        }
    }

    fn channel(&mut self, Entry { key, line, element }: &Entry) {
        let name: Name = match key.parse() {
            Ok(name) => name,
            Err(message) => return self.problem(*line, message),
        };
        let (line, problem) = match Channel::deserialize(element) {
            Err(error::Error { line: at, message, .. }) => (at.unwrap_or(*line), message),
            Ok(channel) if let Some(fault) = channel.fault() => (*line, fault),
            Ok(channel) if self.jobs.channels.get(&name).is_some_and(|first| *first != channel) => {
                (*line, "it is defined twice, in different ways; rename or remove one".into())
            }
            Ok(_) if self.jobs.channels.len() >= CHANNELS_PER_NAMESPACE => {
                (*line, format!("there are more channels than the limit of {CHANNELS_PER_NAMESPACE}"))
            }
            Ok(channel) => return drop(self.jobs.channels.insert(name, channel)),
        };
        self.problem(line, format!("channel `{name}`: {problem}"));
    }

    fn job(&mut self, Entry { key, line, element }: &Entry) {
        if self.problems.len() >= REPORTED_PROBLEMS {
            return;
        }
        let name: Name = match key.parse() {
            Ok(name) => name,
            Err(message) => return self.problem(*line, message),
        };
        if let Some(first) = self.origins.insert(name.clone(), Origin { file: self.file.clone(), line: *line }) {
            return self.problem(*line, format!("duplicate job `{name}`, first at {first}; rename or remove one"));
        }
        let job = match JobSpec::deserialize(element) {
            Ok(job) => job,
            Err(error::Error { line: at, mut keys, message }) => {
                keys.reverse();
                return self.problem(at.unwrap_or(*line), describe(&name, &keys.join("."), &message));
            }
        };
        for fault in job.faults(&name) {
            let Value::Map(fields) = &element.value else {
                return self.problem(*line, describe(&name, fault.field, &fault.message));
            };
            let field = fields.iter().find(|field| field.key.eq_ignore_ascii_case(fault.field));
            self.problem(field.map_or(*line, |field| field.line), describe(&name, fault.field, &fault.message));
        }
        self.jobs.jobs.insert(name, job);
    }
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
