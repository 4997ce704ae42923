//! A folder of numbered files that are appended to, then read whole, then removed.
//!
//! The log spool and the backlog of events both keep their data this way. A failed append or a crash can leave half a
//! record at the end of a file, so after either the caller has to go on in a new one.

use std::{
    fs::OpenOptions,
    io,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use daphnis_model::name::Uid;

use crate::scratch::create_private;

/// A file is named by its number and, if all its data belongs to one job, by that job too.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentName {
    pub number: u64,
    pub job: Option<Uid>,
}

#[derive(Clone)]
pub struct SegmentFiles(Arc<Path>);

impl SegmentFiles {
    pub fn new(folder: &Path) -> Self {
        Self(folder.into())
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn path(&self, SegmentName { number, job }: SegmentName) -> PathBuf {
        self.0.join(job.map_or(number.to_string(), |job| format!("{number}.{job}")))
    }

    /// Returns each segment with its size, oldest first. Other files in the folder are ignored.
    pub fn list(&self) -> io::Result<Vec<(SegmentName, u64)>> {
        let mut segments = Vec::new();
        for entry in self.0.read_dir()? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let (number, job) = name.split_once('.').unwrap_or((&name, ""));
            if let Ok(number) = number.parse() {
                segments.push((SegmentName { number, job: job.parse().ok() }, entry.metadata()?.len()));
            }
        }
        segments.sort_unstable();
        Ok(segments)
    }

    /// Creates the file if it is missing, and the folder too, because somebody may have deleted it.
    pub fn append(&self, name: SegmentName, bytes: &[u8]) -> io::Result<()> {
        let open = || OpenOptions::new().create(true).append(true).open(self.path(name));
        open().or_else(|_| create_private(&self.0).and_then(|()| open()))?.write_all(bytes)
    }

    /// Returns `None` if the file is gone. After an error it may be readable later, so the caller keeps it.
    pub fn read(&self, name: SegmentName) -> io::Result<Option<Bytes>> {
        match std::fs::read(self.path(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(|bytes| Some(bytes.into())),
        }
    }

    /// A file that cannot be removed is only sent twice, which does no harm.
    pub fn remove(&self, name: SegmentName) {
        _ = std::fs::remove_file(self.path(name));
    }
}
