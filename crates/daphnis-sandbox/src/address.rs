//! Chooses addresses for scratch servers.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::Result;

/// A free port on a loopback address of its own, so that nothing else takes it while its server is down.
pub fn free_address() -> Result<SocketAddr> {
    let host = Ipv4Addr::new(127, fastrand::u8(2..), fastrand::u8(..), fastrand::u8(1..255));
    Ok(TcpListener::bind((host, 0))?.local_addr()?)
}
