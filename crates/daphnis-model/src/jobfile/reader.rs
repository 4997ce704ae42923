//! Reads the documents of job files, and gathers what they define and what is wrong in them.

use std::collections::BTreeMap;

use serde::{Deserialize, de::DeserializeOwned};

use super::{
    JobFile, Origin, Problem,
    defaults::Defaults,
    describe, find_cycle,
    mistakes::{self, Mistake, Typed},
    tree::{self, EXPANDED_BYTES, Element, Entry, Value},
};
use crate::{
    alert::Channel,
    calendar::Calendar,
    job::JobSpec,
    limits::{
        CALENDARS_PER_NAMESPACE, CHANNELS_PER_NAMESPACE, JOB_FILE_BYTES, JOBS_PER_NAMESPACE, POOLS_PER_NAMESPACE,
    },
    name::Name,
    seats::pool_fault,
};

/// Reading goes on past a problem, up to this many.
const REPORTED_PROBLEMS: usize = 50;

const OTHER_KEYS: &str = "`namespace`, `defaults`, `calendars`, `pools` and `channels`";

/// A channel, a calendar or a pool. Unlike a job, it may be defined again in the same way.
trait Shared: DeserializeOwned + PartialEq {
    const NOUN: &str;
    const LIMIT: usize;

    fn all(file: &mut JobFile) -> &mut BTreeMap<Name, Self>;
    fn fault(&self) -> Option<String>;
}

impl Shared for Channel {
    const NOUN: &str = "channel";
    const LIMIT: usize = CHANNELS_PER_NAMESPACE;

    fn all(file: &mut JobFile) -> &mut BTreeMap<Name, Self> {
        &mut file.channels
    }

    fn fault(&self) -> Option<String> {
        Channel::fault(self)
    }
}

impl Shared for Calendar {
    const NOUN: &str = "calendar";
    const LIMIT: usize = CALENDARS_PER_NAMESPACE;

    fn all(file: &mut JobFile) -> &mut BTreeMap<Name, Self> {
        &mut file.calendars
    }

    fn fault(&self) -> Option<String> {
        Calendar::fault(self)
    }
}

/// A pool is its number of seats.
impl Shared for u32 {
    const NOUN: &str = "pool";
    const LIMIT: usize = POOLS_PER_NAMESPACE;

    fn all(file: &mut JobFile) -> &mut BTreeMap<Name, Self> {
        &mut file.pools
    }

    fn fault(&self) -> Option<String> {
        pool_fault(*self)
    }
}

/// Gathers the jobs of several files.
#[derive(Default)]
pub struct Reader {
    jobs: JobFile,
    origins: BTreeMap<Name, Origin>,
    problems: Vec<Problem>,
    file: String,
    /// The size of the current file with its aliases, and the defaults read so far, written out.
    size: usize,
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
        match tree::parse_with_size(&text) {
            Ok((documents, _)) if documents.iter().all(Element::is_null) => {
                self.problem(1, "the file is empty; start it with `jobs:`");
            }
            Ok((documents, size)) => {
                self.size = size;
                documents.iter().for_each(|document| self.document(document));
            }
            Err(error) => self.problem(error.line.unwrap_or(1), error.message),
        }
    }

    /// The jobs, and where each is defined.
    pub fn finish(mut self) -> Result<(JobFile, BTreeMap<Name, Origin>), Vec<Problem>> {
        let upstream = self.jobs.jobs.iter().filter_map(|(name, job)| Some((name, &job.after.as_ref()?.jobs[..])));
        if let Some(cycle) = find_cycle(&upstream.collect())
            && let Some(origin) = self.origins.get(&cycle.job)
            && self.problems.len() < REPORTED_PROBLEMS
        {
            self.problems
                .push(Problem { origin: origin.clone(), message: describe(&cycle.job, "after", &cycle.to_string()) });
        }
        if self.problems.is_empty() { Ok((self.jobs, self.origins)) } else { Err(self.problems) }
    }

    fn problem(&mut self, line: usize, message: impl Into<String>) {
        if self.problems.len() < REPORTED_PROBLEMS {
            self.problems.push(Problem {
                origin: Origin { file: self.file.clone(), line },
                message: crate::shorten(message.into()),
            });
        }
    }

    fn document(&mut self, document: &Element) {
        let entries = match &document.value {
            Value::Null => return,
            Value::Map(entries) => entries,
            _ => return self.problem(document.line, "expected `jobs:` with the jobs indented under it"),
        };
        let mut defaults = self.defaults(entries);
        for Entry { key, line, element } in entries.iter() {
            match (key.to_lowercase().as_str(), &element.value) {
                ("jobs", Value::Map(jobs)) if jobs.len() + self.origins.len() > JOBS_PER_NAMESPACE => {
                    self.problem(*line, format!("there are more jobs than the limit of {JOBS_PER_NAMESPACE}"));
                }
                ("jobs", Value::Map(jobs)) => {
                    if let Some(defaults) = &mut defaults {
                        jobs.iter().for_each(|job| self.job(job, defaults));
                    }
                }
                ("channels", Value::Map(channels)) => channels.iter().for_each(|entry| self.shared::<Channel>(entry)),
                ("calendars", Value::Map(calendars)) => {
                    calendars.iter().for_each(|entry| self.shared::<Calendar>(entry))
                }
                ("pools", Value::Map(pools)) => pools.iter().for_each(|entry| self.shared::<u32>(entry)),
                ("jobs" | "channels" | "calendars" | "pools" | "namespace", Value::Null) | ("defaults", _) => {}
                ("pools", _) => self.problem(*line, "`pools` maps each name to its number of seats, with no dash"),
                ("calendars", _) => self.problem(*line, "`calendars` maps each name to its calendar, with no dash"),
                ("channels", _) => self.problem(*line, "`channels` maps each name to its channel, with no dash"),
                ("jobs", _) => self.problem(*line, "`jobs` maps each name to its job; write `name:`, with no dash"),
                ("namespace", _) => self.namespace(*line, element),
                (other, _) if other.starts_with("x-") || other == "$schema" => {}
                _ => self.problem(
                    *line,
                    match crate::suggest(key, ["jobs", "defaults", "calendars", "pools", "channels", "namespace"]) {
                        Some(likely) => format!("unknown key `{key}`; did you mean `{likely}`?"),
                        None => {
                            format!("unknown key `{key}`; jobs go under `jobs`, beside {OTHER_KEYS}")
                        }
                    },
                ),
            }
        }
    }

    /// Returns the defaults of a document, or `None` if its jobs are not to be read.
    fn defaults(&mut self, document: &[Entry]) -> Option<Defaults> {
        let mut given = document.iter().filter(|entry| entry.is("defaults") && !entry.element.is_null());
        let Some(entry) = given.next() else { return Some(Defaults::default()) };
        if let Some(second) = given.next() {
            self.problem(second.line, "`defaults` is given twice; remove one");
            return None;
        }
        if self.problems.len() >= REPORTED_PROBLEMS {
            return None;
        }
        let jobs: usize =
            document.iter().filter(|entry| entry.is("jobs")).map(|jobs| jobs.element.entries().len()).sum();
        self.size = self.size.saturating_add(entry.element.size().saturating_mul(jobs));
        if self.size > EXPANDED_BYTES {
            let message = "with its defaults written out for each job, the file is over the limit of 128 MiB";
            self.problem(entry.line, message);
            return None;
        }
        let mut defaults = Defaults::read(entry, jobs > 0);
        self.report_defaults(&mut defaults);
        Some(defaults)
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

    fn shared<T: Shared>(&mut self, Entry { key, line, element }: &Entry) {
        let Some(name) = self.name(key, *line) else { return };
        let Typed { value, mut mistakes, .. } = mistakes::read::<T>(element, *line, false);
        let mut fault = value.as_ref().and_then(T::fault);
        if let Some(value) = value.filter(|_| mistakes.is_empty() && fault.is_none()) {
            let all = T::all(&mut self.jobs);
            match all.get(&name) {
                Some(first) if *first == value => {}
                Some(_) => fault = Some("it is defined twice, in different ways; rename or remove one".into()),
                None if all.len() >= T::LIMIT => {
                    fault = Some(format!("there are more {}s than the limit of {}", T::NOUN, T::LIMIT));
                }
                None => drop(all.insert(name.clone(), value)),
            }
        }
        mistakes.extend(fault.map(|message| Mistake { line: *line, field: String::new(), message }));
        self.report(mistakes, |_, message| format!("{} `{name}`: {message}", T::NOUN));
    }

    fn job(&mut self, Entry { key, line, element }: &Entry, defaults: &mut Defaults) {
        let Some(name) = self.name(key, *line) else { return };
        if let Some(first) = self.origins.insert(name.clone(), Origin { file: self.file.clone(), line: *line }) {
            return self.problem(*line, format!("duplicate job `{name}`, first at {first}; rename or remove one"));
        }
        let merged = defaults.apply(element, *line);
        let Typed { value, tree, mut mistakes, misspelt } =
            mistakes::read::<JobSpec>(&merged, *line, defaults.is_unreadable);
        if let Some(job) = value {
            for fault in mistakes::faults(&job, &name).filter(|fault| !misspelt.contains(&fault.field)) {
                if !defaults.take_blame(&fault, element) {
                    let note = defaults.note(fault.field, element);
                    let mut mistake = Mistake::of_fault(fault, &tree, *line);
                    mistake.message.push_str(note);
                    mistakes.push(mistake);
                }
            }
            // A job with mistakes is kept too, so that a cycle through it is found.
            self.jobs.jobs.insert(name.clone(), job);
        }
        self.report_defaults(defaults);
        self.report(mistakes, |field, message| describe(&name, field, message));
    }

    /// Returns the name of a definition, unless it is not valid or no more problems can be reported.
    fn name(&mut self, key: &str, line: usize) -> Option<Name> {
        if self.problems.len() >= REPORTED_PROBLEMS {
            return None;
        }
        key.parse().map_err(|message: String| self.problem(line, message)).ok()
    }

    fn report(&mut self, mut mistakes: Vec<Mistake>, describe: impl Fn(&str, &str) -> String) {
        mistakes.sort_by_key(|mistake| mistake.line);
        for Mistake { line, field, message } in mistakes {
            self.problem(line, describe(&field, &message));
        }
    }

    fn report_defaults(&mut self, defaults: &mut Defaults) {
        self.report(std::mem::take(&mut defaults.mistakes), |field, message| match field {
            "" => format!("defaults: {message}"),
            _ => format!("defaults, {field}: {message}"),
        });
    }
}
