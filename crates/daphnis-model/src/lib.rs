//! Job definitions, schedules, and the formats that Daphnis stores and sends. No I/O and no clock.

#[macro_use]
mod text;

pub mod access;
pub mod alert;
pub mod api;
pub mod control;
pub mod fleet;
pub mod job;
pub mod jobfile;
pub mod journal;
pub mod layout;
pub mod level;
pub mod limits;
pub mod logs;
pub mod name;
pub mod record;
pub mod run;
pub mod schedule;
pub mod time;
pub mod txn;

pub use text::{Blob, count, suggest};

/// The stored form of `value`.
pub fn encode<T: serde::Serialize>(value: &T) -> Vec<u8> {
    // Only maps with composite keys fail to serialize, and no stored type has one.
    serde_json::to_vec(value).unwrap_or_default()
}

pub fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, serde_json::Error> {
    serde_json::from_slice(bytes)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
