//! Output on its way from an executor to the server.

use std::{fmt, str::FromStr};

use crate::name::Uid;

/// Names an attempt, and so its log, within a namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub job: Uid,
    pub record_index: u32,
    pub fence: u64,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.job, self.record_index, self.fence)
    }
}

impl FromStr for AttemptId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let [job, record_index, fence] = text.split('.').collect::<Vec<_>>()[..] else { return None };
            Some(Self { job: job.parse().ok()?, record_index: record_index.parse().ok()?, fence: fence.parse().ok()? })
        };
        parse().ok_or_else(|| format!("`{text}` is not the id of an attempt"))
    }
}

written_as_text!(AttemptId, "The id of an attempt");

/// A chunk is a piece of a log. Sending a chunk twice is harmless, and the offsets show when a chunk is missing.
#[derive(Debug, PartialEq)]
pub struct Chunk<'a> {
    pub attempt: AttemptId,
    pub offset: u64,
    pub bytes: &'a [u8],
}

impl<'a> Chunk<'a> {
    const FORMAT: &'static str = "1";

    /// Appends a line of `format attempt offset length`, then the bytes.
    pub fn write(&self, to: &mut Vec<u8>) {
        to.extend(format!("{} {} {} {}\n", Self::FORMAT, self.attempt, self.offset, self.bytes.len()).bytes());
        to.extend(self.bytes);
    }

    /// Returns the complete chunks at the start of `stream`. A crash may have cut the last chunk short.
    pub fn read_all(mut stream: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let (header, rest) = stream.split_at(stream.iter().position(|byte| *byte == b'\n')? + 1);
            let fields: Vec<&str> = str::from_utf8(header).ok()?.split_whitespace().collect();
            let [Self::FORMAT, attempt, offset, length] = fields[..] else { return None };
            let (bytes, rest) = rest.split_at_checked(length.parse().ok()?)?;
            stream = rest;
            Some(Self { attempt: attempt.parse().ok()?, offset: offset.parse().ok()?, bytes })
        })
    }
}
