//! Alerts: signals add up to incidents, news of incidents makes one notice for each channel, and the courier sends it.
//!
//! Each step is a write to the database that only one server can win, so any number of them tell each thing once.

mod formats;
mod incident;
mod notice;
mod notifier;

use std::path::PathBuf;

use daphnis_model::time::Span;
pub use incident::{Incident, News, is_time_to_tell};
pub use notice::Notice;
pub use notifier::{Notifier, deliver};

#[derive(Clone)]
pub struct AlertOptions {
    /// Has a folder for each namespace, with the files that its channels may name.
    pub secrets_dir: Option<PathBuf>,
    /// The URL of a mail server, and the sender.
    pub smtp: Option<(String, String)>,
    /// Where people reach the console, for links.
    pub public_url: Option<String>,
    /// The least time between two messages about the same trouble.
    pub repeat: Span,
    /// How long a job may have no eligible executor before that is told.
    pub grace: Span,
}
