//! Reads other schedulers' jobs: Saturn's, ElasticJob's and cron's.

mod crontab;
mod elasticjob;
mod imported;
mod java;
mod registry;
pub mod saturn;
mod spring;

use std::{borrow::Cow, path::PathBuf};

pub use crontab::{CrontabForm, CrontabOptions, Dialect};
use daphnis_model::{limits::JOB_FILE_BYTES, shorten, time::Zone};
pub use imported::{Converted, Imported, Remark};
use registry::Registry;

/// Why nothing can be imported.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Saturn,
    ElasticJob,
    Crontab,
}

/// What a source does not say itself.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The command that starts the worker of Java jobs. By default it is made from `app`.
    pub worker: Option<String>,
    /// The folder in which the executors have the Java jobs' jars. Default: `./app`.
    pub app: Option<String>,
    /// The class of an ElasticJob job whose file names none.
    pub class: Option<String>,
    /// The zone of the host, for schedules that name none. Default: UTC.
    pub timezone: Option<Zone>,
    /// Spring's active profiles. By default they are those that the configuration names.
    pub profiles: Vec<String>,
    /// Where the source is, if it is a file. Spring reads further files beside it.
    pub path: Option<PathBuf>,
    pub crontab: CrontabOptions,
}

impl Format {
    /// `None` for anything else, such as a Daphnis job file.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        if saturn::is_workbook(bytes) {
            return Some(Self::Saturn);
        }
        let text = encoding_rs::UTF_8.decode(bytes.get(..JOB_FILE_BYTES).unwrap_or(bytes)).0;
        if crontab::is_crontab(&text) {
            Some(Self::Crontab)
        } else if saturn::is_json(&text) {
            Some(Self::Saturn)
        } else {
            elasticjob::is_config(&text).then_some(Self::ElasticJob)
        }
    }

    /// The word after `daphnis import`.
    fn command(self) -> &'static str {
        match self {
            Self::Saturn => "saturn",
            Self::ElasticJob => "elasticjob",
            Self::Crontab => "crontab",
        }
    }

    /// `name` is the file's, for messages.
    pub fn read(self, name: &str, bytes: &[u8], options: &Options) -> Result<Imported, Error> {
        let read = || {
            if bytes.len() > JOB_FILE_BYTES {
                return Err(Error("the file is over the limit of 32 MiB; split it".into()));
            } else if let Some(other) = Self::of(bytes).filter(|format| *format != self) {
                return Err(Error(format!("this is a file for `daphnis import {}`", other.command())));
            }
            match self {
                Self::Saturn if saturn::is_workbook(bytes) => saturn::read_workbook(bytes, options),
                Self::Saturn => saturn::read_json(&decode(bytes)?, options),
                Self::ElasticJob => elasticjob::read_file(name, &decode(bytes)?, options),
                Self::Crontab => crontab::read(name, &decode(bytes)?, options),
            }
        };
        read()
            .map_err(|Error(problem)| Error(shorten(problem)))
            .and_then(Imported::finish)
            .map_err(|error| Error(format!("{name}: {error}")))
    }

    /// Reads `HOSTS/NAMESPACE` in ZooKeeper, and writes nothing. `digest` is `user:password`.
    pub async fn read_live(self, address: &str, digest: Option<&str>, options: &Options) -> Result<Imported, Error> {
        let imported = match self {
            Self::Saturn => saturn::read_live(&Registry::open(address, digest).await?, options).await,
            Self::ElasticJob => elasticjob::read_live(&Registry::open(address, digest).await?, options).await,
            Self::Crontab => return Err(Error("a crontab is a file; give its path, or - for standard input".into())),
        };
        imported.and_then(Imported::finish).map_err(|error| Error(format!("zk://{address}: {error}")))
    }
}

/// Whether [`from_file`] is the reader for this file. Only the content counts.
pub fn recognises(_name: &str, bytes: &[u8]) -> bool {
    Format::of(bytes).is_some()
}

/// Reads a file of any of the formats.
pub fn from_file(name: &str, bytes: &[u8], options: &Options) -> Result<Imported, Error> {
    let unknown =
        || Error(format!("{name}: this is not Saturn's workbook or JSON, ElasticJob's configuration, or a crontab"));
    Format::of(bytes).ok_or_else(unknown)?.read(name, bytes, options)
}

fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    // The bytes of a comment do not matter.
    let is_spoiled = |line: &str| malformed && line.contains('\u{fffd}') && !line.trim_start().starts_with('#');
    match text.lines().position(|line| line.contains('\0') || is_spoiled(line)) {
        Some(index) => Err(Error(format!("line {} is not UTF-8 text; save the file as UTF-8", index + 1))),
        None => Ok(text),
    }
}

/// A key or a header without its letter case, spaces and punctuation.
fn bare_key(key: &str) -> String {
    key.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The items of a list such as `a, b`.
fn comma_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}
