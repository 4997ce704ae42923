//! What the store holds about jobs with `shards: {from}`.
//!
//! Such a job has one lasting record, whose work is the *listing* of each run. A listing stores its keys in pages. Then
//! it *queues* them, page by page: each key gets a record of its own, and a marker whose name has the key's hash. Both
//! are deleted in the write that gives the key its outcome.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    cause::Reason,
    control::Resume,
    encode, is_default,
    limits::{KEYS_PER_JOB, LIST_BYTES, PARAM_BYTES, SHARDS_PER_JOB},
    name::Uid,
};

/// In history, the listing is the shard with this number. The keys are numbered from 0.
pub const LISTING: u32 = SHARDS_PER_JOB;
/// The record indexes from this one on belong to keys.
pub const FIRST_KEY_INDEX: u32 = 1 << 20;

/// A page is queued in one write, which has two nodes and an event for each key.
const KEYS_PER_PAGE: usize = 250;
const PAGE_BYTES: usize = 64 << 10;

pub fn is_key_index(record_index: u32) -> bool {
    record_index >= FIRST_KEY_INDEX
}

pub fn hash(key: &str) -> Uid {
    Uid(Sha256::digest(key).iter().fold(0, |hash, byte| hash << 8 | u128::from(*byte)))
}

/// The key of a record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub text: String,
    pub shard: u32,
    #[serde(flatten)]
    pub count: KeyCount,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyCount {
    /// The run has this many keys.
    pub keys: u32,
    /// A rerun takes this many of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub again: Option<u32>,
}

/// One key in a page.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub shard: u32,
    pub key: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resume: Resume,
}

/// A list of keys that is in the store, and how far it has been queued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct List {
    /// A server has stored the pages, under this id. Otherwise they are in the job's folder of keys.
    #[serde(default, skip_serializing_if = "is_default")]
    pub given: Option<Uid>,
    pub pages: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub queued_pages: u32,
    #[serde(flatten)]
    pub count: KeyCount,
    /// This many more keys were listed, and were unfinished in other runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_out: u32,
}

/// A list of keys that is ready to be stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NewList {
    pub pages: Vec<Vec<u8>>,
    pub count: KeyCount,
    pub left_out: u32,
}

/// Returns the lines of a list as they are in a file or in the output of a command.
pub fn lines(bytes: &[u8]) -> Result<Vec<String>, Reason> {
    if bytes.len() > LIST_BYTES {
        return Err(Reason::ListTooLarge);
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // A list that was joined from several files has the marks of each.
    let lines = text.lines().flat_map(|line| line.split('\r')).map(|line| line.trim_matches(['\u{feff}', '\x1a']));
    match lines.clone().position(|line| is_malformed && line.contains(char::REPLACEMENT_CHARACTER)) {
        Some(index) => Err(Reason::ListNotText { line: index as u32 + 1 }),
        None => Ok(lines.map(Into::into).collect()),
    }
}

impl NewList {
    /// Makes the list of a new run. `unfinished` has the hashes of the keys to leave out, and `waiting` counts the keys
    /// of other lists that have yet to be queued.
    pub fn of_keys(keys: &[String], unfinished: &BTreeSet<Uid>, waiting: usize) -> Result<Self, Reason> {
        if keys.iter().map(|key| key.len() + 1).sum::<usize>() > LIST_BYTES + 1 {
            return Err(Reason::ListTooLarge);
        } else if let Some(index) = keys.iter().position(|key| key.contains(['\0', '\r', '\n'])) {
            return Err(Reason::KeyNotOneLine { line: index as u32 + 1 });
        } else if let Some(index) = keys.iter().position(|key| key.len() > PARAM_BYTES) {
            return Err(Reason::KeyTooLong { line: index as u32 + 1 });
        }
        let mut seen = BTreeSet::new();
        let distinct = keys.iter().filter(|key| !key.trim().is_empty() && seen.insert(*key));
        let (old, new): (Vec<_>, Vec<_>) = distinct.partition(|key| unfinished.contains(&hash(key)));
        let unfinished = unfinished.len() + waiting;
        if !new.is_empty() && new.len() + unfinished > KEYS_PER_JOB {
            return Err(Reason::TooManyKeys { new: new.len() as u32, unfinished: unfinished as u32 });
        }
        let count = KeyCount { keys: new.len() as u32, again: None };
        let entries = (0..).zip(new).map(|(shard, key)| Entry { shard, key: key.clone(), resume: Resume::default() });
        Ok(Self { left_out: old.len() as u32, ..Self::of_entries(entries, count) })
    }

    pub fn of_entries(entries: impl IntoIterator<Item = Entry>, count: KeyCount) -> Self {
        let (mut pages, mut bytes): (Vec<Vec<Entry>>, _) = (Vec::new(), 0);
        for entry in entries {
            let size = encode(&entry).len();
            bytes += size;
            match pages.last_mut().filter(|page| page.len() < KEYS_PER_PAGE && bytes <= PAGE_BYTES) {
                Some(page) => page.push(entry),
                None => {
                    pages.push(vec![entry]);
                    bytes = size;
                }
            }
        }
        Self { pages: pages.iter().map(encode).collect(), count, left_out: 0 }
    }

    /// Returns what a record or a trigger says of the list once its pages are stored.
    pub fn stored(&self, given: Option<Uid>) -> List {
        List { given, pages: self.pages.len() as u32, queued_pages: 0, count: self.count, left_out: self.left_out }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys_of(bytes: &[u8], unfinished: &[&str]) -> Result<(Vec<String>, u32), Reason> {
        let list = NewList::of_keys(&lines(bytes)?, &unfinished.iter().map(|key| hash(key)).collect(), 0)?;
        let entries = list.pages.iter().flat_map(|page| crate::decode::<Vec<Entry>>(page).unwrap());
        Ok((entries.map(|entry| entry.key).collect(), list.left_out))
    }

    #[test]
    fn a_list_is_read_as_people_save_it() {
        let utf16: Vec<u8> = "\u{feff}a b\r\nc\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [
            &b"a b\nc"[..],
            b"\xef\xbb\xbfa b\r\n\r\n  \r\nc\r\na b\r\n",
            b"a b\rc\r\x1a",
            b"a b\n\xef\xbb\xbfc",
            &utf16,
        ] {
            assert_eq!(keys_of(bytes, &[]), Ok((vec!["a b".into(), "c".into()], 0)));
        }
        assert_eq!(keys_of(b"a\nb\nb\n", &["b", "z"]), Ok((vec!["a".into()], 1)));
    }

    #[test]
    fn a_list_past_a_limit_is_refused_whole() {
        let numbers = |count: usize| (0..count).map(|number| format!("{number}\n")).collect::<String>().into_bytes();
        assert_eq!(keys_of(&numbers(10_000), &["7"]).unwrap().0.len(), 9999);
        assert_eq!(keys_of(&numbers(10_000), &["x"]), Err(Reason::TooManyKeys { new: 10_000, unfinished: 1 }));
        assert_eq!(keys_of(format!("a\n{}", "x".repeat(4097)).as_bytes(), &[]), Err(Reason::KeyTooLong { line: 2 }));
        assert_eq!(keys_of(&vec![b'\n'; LIST_BYTES + 1], &[]), Err(Reason::ListTooLarge));
        assert_eq!(keys_of(b"a\nb\0", &[]), Err(Reason::KeyNotOneLine { line: 2 }));
        assert_eq!(keys_of(b"a\nb\nM\xfcller", &[]), Err(Reason::ListNotText { line: 3 }));
    }
}
