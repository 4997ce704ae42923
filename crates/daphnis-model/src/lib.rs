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
pub mod rendered;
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

/// Leaves out the middle of a message that quotes a long input. The start says where it is, and the end what to do.
pub fn shorten(message: String) -> String {
    const START: usize = 300;
    const END: usize = 700;
    if message.len() <= START + END {
        return message;
    }
    let (start, end) = (message.floor_char_boundary(START), message.ceil_char_boundary(message.len() - END));
    format!("{} [...] {}", &message[..start], &message[end..])
}

/// Returns whether the URL names this machine. A proxy could not reach that, and has no business with the request.
pub fn is_loopback(url: &url::Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        Some(url::Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        None => false,
    }
}
