//! Writes the messages of alerts, and sends one message to one channel.

mod addresses;
mod formats;
pub mod notice;
pub mod notifier;
mod wording;
