//! Lists in pages. A cursor is the sort key of a page's last row, so no row is repeated or passed over.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Serialize, de::DeserializeOwned};

use crate::error::{Error, Result};

const MOST_ROWS: u32 = 100_000;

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
            limit => Err(Error::invalid(format!("a limit of {limit} rows is not from 1 to the limit of {MOST_ROWS}"))),
        }
    }

    pub fn first(limit: u32) -> Self {
        Self { limit, cursor: None }
    }

    pub fn key<K: DeserializeOwned>(&self) -> Result<Option<K>> {
        let read = |cursor| {
            let key = BASE64_URL_SAFE_NO_PAD.decode(cursor).ok().and_then(|json| daphnis_model::decode(&json).ok());
            key.ok_or_else(|| Error::invalid("the cursor is not one of this list; take it from the `Link` header"))
        };
        self.cursor.as_ref().map(read).transpose()
    }

    /// `rows` has one more than the limit if there is another page.
    pub fn page<T, K: Serialize>(&self, mut rows: Vec<T>, key: impl Fn(&T) -> K) -> Page<T> {
        let has_more = rows.len() > self.limit as usize;
        rows.truncate(self.limit as usize);
        let next = rows.last().filter(|_| has_more).map(|last| daphnis_model::encode(&key(last)));
        Page { rows, next: next.map(|key| BASE64_URL_SAFE_NO_PAD.encode(key)) }
    }
}

impl<T> Page<T> {
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { rows: self.rows.into_iter().map(convert).collect(), next: self.next }
    }
}
