//! Turns `--zookeeper` into the addresses to try.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::{net::lookup_host, time::timeout};

const DEFAULT_PORT: u16 = 2181;
const LOOKUP_WAIT: Duration = Duration::from_secs(2);

/// Returns one connect string for each address of each host, in random order. Each string includes the chroot.
///
/// Names are resolved here because the client would use the first address that accepts a connection, even if that
/// server has no quorum.
pub(super) async fn resolve(hosts: &str, has_tls: bool) -> Vec<String> {
    let after_scheme = hosts.rfind("://").map_or(0, |scheme| scheme + "://".len());
    let (hosts, chroot) = hosts.split_at(hosts[after_scheme..].find('/').map_or(hosts.len(), |at| after_scheme + at));
    let mut all = join_all(hosts.split(',').map(|host| addresses_of(host.trim(), has_tls))).await.concat();
    all.sort();
    all.dedup();
    fastrand::shuffle(&mut all);
    all.into_iter().map(|address| address + chroot).collect()
}

async fn addresses_of(host: &str, has_tls: bool) -> Vec<String> {
    let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
    let lookup = lookup_host(if has_port { host.to_owned() } else { format!("{host}:{DEFAULT_PORT}") });
    let found = timeout(LOOKUP_WAIT, lookup).await.into_iter().flatten().flatten();
    let mut addresses: Vec<String> = found.map(|address| address.to_string()).collect();
    // The client itself can handle a host with one address, and can explain why a host has none.
    if addresses.len() < 2 {
        return vec![host.into()];
    }
    // The client checks a certificate against the address that it was given. A certificate may list only the host's
    // name, so the name is tried too.
    addresses.extend(has_tls.then(|| host.into()));
    addresses
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_host_gets_the_chroot() {
        for (hosts, expected) in [
            ("127.0.0.1:1, 127.0.0.2/a/b", &["127.0.0.1:1/a/b", "127.0.0.2/a/b"][..]),
            ("[::1],[::1]:5,[::1]", &["[::1]", "[::1]:5"]),
            ("tcp://127.0.0.1:1/a", &["tcp://127.0.0.1:1/a"]),
        ] {
            let mut addresses = resolve(hosts, false).await;
            addresses.sort();
            assert_eq!(addresses, expected);
        }
    }
}
