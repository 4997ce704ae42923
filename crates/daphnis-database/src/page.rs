//! Splits lists into pages. A cursor is the sort key of a page's last row, so no row is repeated or skipped.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Serialize, de::DeserializeOwned};

const MOST_ROWS: u32 = 100_000;

/// The caller has asked for a page that cannot exist.
#[derive(Debug, thiserror::Error)]
pub enum PagingError {
    #[error("a limit of {0} rows is not from 1 to the limit of {MOST_ROWS}")]
    Limit(u32),
    #[error("the cursor is not one of this list; take it from the `Link` header")]
    Cursor,
}

pub struct Page<T> {
    pub rows: Vec<T>,
    /// The cursor of the next page, if there is one.
    pub next: Option<String>,
}

pub struct Paging {
    pub limit: u32,
    cursor: Option<String>,
}

impl Paging {
    pub fn new(limit: Option<u32>, default: u32, cursor: Option<&str>) -> Result<Self> {
        match limit.unwrap_or(default) {
            limit @ 1..=MOST_ROWS => Ok(Self { limit, cursor: cursor.map(Into::into) }),
            limit => Err(PagingError::Limit(limit).into()),
        }
    }

    pub fn first(limit: u32) -> Self {
        Self { limit, cursor: None }
    }

    pub fn key<K: DeserializeOwned>(&self) -> Result<Option<K>> {
        let read = |cursor| {
            let key = BASE64_URL_SAFE_NO_PAD.decode(cursor).ok().and_then(|json| daphnis_model::decode(&json).ok());
            key.ok_or_else(|| PagingError::Cursor.into())
        };
        self.cursor.as_ref().map(read).transpose()
    }

    /// Builds a page from `rows`. If there is another page, `rows` must have one row more than the limit.
    pub fn page<T, K: Serialize>(&self, mut rows: Vec<T>, key: impl Fn(&T) -> K) -> Page<T> {
        let has_more = rows.len() > self.limit as usize;
        rows.truncate(self.limit as usize);
        let next = rows.last().filter(|_| has_more).map(|last| cursor(&key(last)));
        Page { rows, next }
    }
}

pub(crate) fn cursor(key: &impl Serialize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(daphnis_model::encode(key))
}

impl<T> Page<T> {
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { rows: self.rows.into_iter().map(convert).collect(), next: self.next }
    }
}
