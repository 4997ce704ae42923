//! The jobs that an import made, what it could not carry over, and the file that it prints.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    hash::Hasher,
};

use daphnis_model::{
    alert::{Channel, Recipients},
    job::JobSpec,
    jobfile::{JobFile, Reader},
    limits::{JOB_FILE_BYTES, JOBS_PER_NAMESPACE},
    name::Name,
    shorten,
};
use serde::Serialize;

use crate::Error;

/// Past this the source is not what it was taken for.
const MOST_LOSSES: usize = 10_000;

/// Something to tell of a field. `job` and `field` are in the source's terms, and either may be empty.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Remark {
    pub job: String,
    pub field: String,
    pub message: String,
}

impl Remark {
    pub(crate) fn new(job: &str, field: &str, message: impl Into<String>) -> Self {
        Self { job: shorten(job.into()), field: field.into(), message: shorten(message.into()) }
    }

    fn is_general(&self) -> bool {
        self.job.is_empty() && self.field.is_empty()
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&*self.job, &*self.field) {
            ("", "") => write!(f, "{}", self.message),
            ("", field) => write!(f, "{field}: {}", self.message),
            (job, "") => write!(f, "job `{job}`: {}", self.message),
            (job, field) => write!(f, "job `{job}`, {field}: {}", self.message),
        }
    }
}

/// One job in Daphnis's terms.
#[derive(Clone, Debug)]
pub struct Converted {
    pub name: Name,
    pub job: JobSpec,
    pub losses: Vec<Remark>,
    pub notes: Vec<Remark>,
}

impl Converted {
    /// Disabled, so that nothing runs in two schedulers at once.
    pub(crate) fn new(name: &str, field: &str) -> Result<Self, Remark> {
        let job = JobSpec { enabled: Some(false), ..JobSpec::default() };
        let name = name.parse().map_err(|problem: String| Remark::new(name, field, problem))?;
        Ok(Self { name, job, losses: Vec::new(), notes: Vec::new() })
    }

    pub(crate) fn remark(&self, field: &str, message: impl Into<String>) -> Remark {
        Remark::new(&self.name, field, message)
    }

    pub(crate) fn lose(&mut self, field: &str, message: impl Into<String>) {
        self.losses.push(self.remark(field, message));
    }

    pub(crate) fn note(&mut self, field: &str, message: impl Into<String>) {
        self.notes.push(self.remark(field, message));
    }

    pub(crate) fn label(&mut self, key: &str, value: &str) {
        if !value.is_empty() {
            self.job.labels.insert(key.into(), value.into());
        }
    }

    /// Every job arrives disabled, so this is what tells those that should stay so.
    pub(crate) fn mark_as_disabled_at_source(&mut self) {
        self.label("was", "disabled");
    }

    /// Fails with the first reason why Daphnis would refuse the job.
    pub(crate) fn checked(self) -> Result<Self, Remark> {
        match self.job.faults(&self.name).into_iter().next() {
            Some(fault) => Err(self.remark(fault.field, fault.message)),
            None => Ok(self),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Imported {
    /// Every job in it is disabled.
    pub file: JobFile,
    /// What `file` lacks of the source. It should be used only once the user has accepted these.
    pub losses: Vec<Remark>,
    /// What the user should know or set up, though nothing is lost.
    pub notes: Vec<Remark>,
    job_bytes: usize,
}

impl Imported {
    /// A tidy job file. What a job has lost is in comments above it.
    pub fn to_yaml(&self) -> Result<String, Error> {
        let mut losses: BTreeMap<Option<&str>, String> = BTreeMap::new();
        for loss in &self.losses {
            let text = loss.to_string().replace(ends_comment, " ");
            let job = Some(&*loss.job).filter(|job| self.file.jobs.contains_key(*job));
            *losses.entry(job).or_default() += &format!("# Not carried over: {text}\n");
        }
        let mut yaml = losses.remove(&None).unwrap_or_default();
        if let Some(namespace) = &self.file.namespace {
            yaml += &block("namespace", namespace)?;
        }
        if !self.file.channels.is_empty() {
            yaml += &(block("channels", &self.file.channels)? + "\n");
        }
        let mut jobs = Vec::new();
        for (name, job) in &self.file.jobs {
            let text = losses.remove(&Some(name)).unwrap_or_default() + &block(name, job)?;
            jobs.push(text.split_inclusive('\n').map(|line| format!("  {line}")).collect::<String>());
        }
        yaml += &format!("jobs:\n{}", jobs.join("\n"));

        // A command that came back changed by one character could do anything.
        let mut reader = Reader::default();
        reader.read("the job file", yaml.as_bytes());
        match reader.finish() {
            Ok((file, _)) if file == self.file => Ok(yaml),
            Ok(_) => Err(Error("the jobs hold text that cannot be written as YAML; use --json".into())),
            Err(problems) => Err(Error(problems.iter().map(|problem| format!("{problem}\n")).collect())),
        }
    }

    /// Takes a job, or the reason why there is none.
    pub(crate) fn add(&mut self, converted: Result<Converted, Remark>) -> Result<(), Error> {
        let converted = converted.and_then(|converted| match self.file.jobs.contains_key(&converted.name) {
            true => Err(converted.remark("", "an earlier job has the same name")),
            false => Ok(converted),
        });
        match converted {
            Ok(Converted { name, job, losses, notes }) => {
                self.job_bytes += daphnis_model::encode(&job).len();
                self.file.jobs.insert(name, job);
                self.losses.extend(losses);
                self.notes.extend(notes);
            }
            Err(reason) => {
                self.losses.push(Remark { message: format!("{}. The job is left out", reason.message), ..reason })
            }
        }
        if self.file.jobs.len() > JOBS_PER_NAMESPACE {
            Err(Error(format!("there are more jobs than the limit of {JOBS_PER_NAMESPACE}")))
        } else if self.job_bytes > JOB_FILE_BYTES {
            Err(Error("the jobs are over a job file's limit of 32 MiB; import them in parts".into()))
        } else if self.losses.len() > MOST_LOSSES {
            Err(Error(format!("over {MOST_LOSSES} things cannot be carried over. The first is {}", self.losses[0])))
        } else {
            Ok(())
        }
    }

    /// Says something of the whole import, once, ahead of the notes on single jobs.
    pub(crate) fn note(&mut self, message: impl Into<String>) {
        let note = Remark::new("", "", message);
        let general = self.notes.iter().take_while(|note| note.is_general()).count();
        if !self.notes[..general].contains(&note) {
            self.notes.insert(general, note);
        }
    }

    /// The channel is named for its addresses, so that those of separate imports never replace each other.
    pub(crate) fn mail_channel(&mut self, addresses: Vec<String>) -> Result<Name, String> {
        let list = addresses.join(",");
        let channel = Channel { email: Some(Recipients(addresses)), ..Channel::default() };
        if let Some(fault) = channel.fault() {
            return Err(fault);
        }
        let name: Name = list.parse().or_else(|_| format!("mail-{}", fingerprint(&[&list])).parse())?;
        self.file.channels.insert(name.clone(), channel);
        self.note("mail is sent by the Daphnis server, which needs its own mail settings");
        Ok(name)
    }

    pub(crate) fn finish(mut self) -> Result<Self, Error> {
        let jobs = &self.file.jobs;
        if jobs.is_empty() {
            let reasons = self.losses.iter().chain(&self.notes).filter(|remark| !remark.is_general());
            let reasons: String = reasons.take(50).map(|remark| format!("\n{remark}")).collect();
            return Err(Error(format!("there is no job to import{reasons}")));
        }
        let used: BTreeSet<_> = jobs.values().flat_map(|job| &job.alerts.notify).collect();
        self.file.channels.retain(|name, _| used.contains(name));
        if let Some(handler) = jobs.values().find_map(|job| job.handler.as_ref()) {
            let worker = handler.worker.argv().pop().unwrap_or_default();
            self.note(format!("Java jobs run in `{worker}`, which has to work on the executors; --worker changes it"));
        }
        Ok(self)
    }
}

/// Line ends, and what YAML allows nowhere.
fn ends_comment(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn block(key: &str, value: &impl Serialize) -> Result<String, Error> {
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX, compact_list_indent: false };
    serde_saphyr::to_string_with_options(&BTreeMap::from([(key, value)]), options)
        .map_err(|error| Error(format!("cannot write `{key}` as YAML: {error}")))
}

/// Six characters that are the same in every import of the same thing.
pub fn fingerprint(parts: &[&str]) -> String {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(parts.join("\n").as_bytes());
    let hash = hasher.finish();
    format!("{:06x}", (hash ^ (hash >> 24) ^ (hash >> 48)) & 0xff_ffff)
}
