//! Live progress under `--wait`: one changing line on a terminal, and a line for each change elsewhere.

use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;

use crate::{client::may_pass, output};

const FIRST_POLL: Duration = Duration::from_millis(20);
const LAST_POLL: Duration = Duration::from_millis(500);

pub enum Poll<T> {
    Done(T),
    /// With what to show meanwhile.
    Pending(String),
}

/// Asks until it is done. Jobs go on while the server is away, so the wait does too.
pub async fn wait<T>(mut ask: impl AsyncFnMut() -> Result<Poll<T>>) -> Result<T> {
    let spinner = ProgressBar::new_spinner();
    let (mut pause, mut shown) = (FIRST_POLL, String::new());
    let result = loop {
        let message = match ask().await {
            Ok(Poll::Done(value)) => break Ok(value),
            Ok(Poll::Pending(message)) => message,
            Err(error) if may_pass(&error) => "waiting for the server".into(),
            Err(error) => break Err(error),
        };
        if message != shown && spinner.is_hidden() {
            output::advise(&message);
        }
        spinner.set_message(message.clone());
        spinner.tick();
        shown = message;
        tokio::time::sleep(pause).await;
        pause = (pause * 3 / 2).min(LAST_POLL);
    };
    spinner.finish_and_clear();
    result
}
