//! Writes the messages of alerts, and sends one message to one channel.

mod formats;
pub mod notice;
pub mod notifier;
mod wording;
