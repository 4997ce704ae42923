//! Job definitions, schedules, and the formats that Daphnis stores and sends. No I/O and no clock.

#[macro_use]
mod text;
#[macro_use]
mod forms;

pub mod access;
pub mod alert;
pub mod api;
pub mod calendar;
pub mod cause;
pub mod chain;
pub mod chinese;
pub mod control;
pub mod drill;
pub mod english;
pub mod explanation;
pub mod fleet;
pub mod health;
pub mod job;
pub mod jobfile;
pub mod journal;
pub mod keys;
pub mod layout;
pub mod level;
pub mod limits;
pub mod log_reader;
pub mod logs;
pub mod name;
pub mod pause;
pub mod progress;
pub mod record;
pub mod run;
pub mod schedule;
pub mod seats;
pub mod selector;
pub mod sentence;
pub mod size;
pub mod time;
pub mod txn;

pub use text::{Blob, count, suggest};

/// The stored form of `value`.
pub fn encode<T: serde::Serialize>(value: &T) -> Vec<u8> {
    encode_text(value).into_bytes()
}

/// The stored form of `value`, as text.
///
/// # Panics
///
/// If the type has a map whose keys are not text. That is a mistake in the type, which no input can cause, and
/// storing anything in its place would destroy the value that was there.
#[expect(clippy::expect_used)]
pub fn encode_text<T: serde::Serialize>(value: &T) -> String {
    serde_json::to_string(value).expect("every stored type can be written as JSON")
}

pub fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, serde_json::Error> {
    serde_json::from_slice(bytes)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
