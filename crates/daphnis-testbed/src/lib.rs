//! What drills and tests share: ZooKeeper servers, faulty links and fleets of the real binary, all on loopback, and
//! a witness whose account does not depend on Daphnis. Each ends its own processes when it is dropped.

mod ensemble;
mod fleet;
mod link;
pub mod process;
pub mod witness;

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    time::Duration,
};

use anyhow::{Result, bail};
pub use daphnis_clock::wall as now;
pub use ensemble::Ensemble;
pub use fleet::{Fleet, Output};
pub use link::{Link, LinkState};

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

/// A free port on a loopback address of its own, so that nothing else takes it while its server is down.
pub fn free_address() -> Result<SocketAddr> {
    let host = Ipv4Addr::new(127, fastrand::u8(2..), fastrand::u8(..), fastrand::u8(1..255));
    Ok(TcpListener::bind((host, 0))?.local_addr()?)
}
