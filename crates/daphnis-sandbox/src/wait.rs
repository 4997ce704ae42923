//! Waits for conditions.

use std::time::Duration;

use anyhow::{Result, bail};

/// Longer than anything takes that is working.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Asks until there is an answer.
pub async fn wait_for<T>(what: &str, ask: impl AsyncFnMut() -> Option<T>) -> Result<T> {
    wait_within(PATIENCE, what, ask).await
}

pub async fn wait_within<T>(limit: Duration, what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> Result<T> {
    let started = std::time::Instant::now();
    while started.elapsed() < limit {
        if let Some(answer) = ask().await {
            return Ok(answer);
        }
        tokio::time::sleep((started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(200))).await;
    }
    bail!("waited {} s in vain for {what}", limit.as_secs())
}
