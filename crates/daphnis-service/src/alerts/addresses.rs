//! Decides which addresses a channel may post to. An editor must not reach what only the server's host can reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use url::{Host, Url};

use crate::alerts::notifier::Refusal;

/// Clouds serve a machine's credentials on a link-local address, except for these of Alibaba Cloud and of AWS.
const METADATA: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)), IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254))];

pub fn judge(address: IpAddr, may_use_loopback: bool) -> Result<(), Refusal> {
    let address = address.to_canonical();
    let (is_link_local, is_this_host) = match address {
        // Linux connects the unspecified address to the host itself.
        IpAddr::V4(v4) => (v4.is_link_local(), v4.is_loopback() || v4.is_unspecified()),
        IpAddr::V6(v6) => (v6.is_unicast_link_local(), v6.is_loopback() || v6.is_unspecified()),
    };
    if is_link_local || METADATA.contains(&address) {
        Err(Refusal(format!("{address} is a link-local or metadata address, to which no channel may post")))
    } else if is_this_host && !may_use_loopback {
        Err(Refusal(format!(
            "{address} is the server's own loopback; have an admin of the cluster apply the channel, or start the server with --allow-loopback-webhooks"
        )))
    } else {
        Ok(())
    }
}

/// Judges what can be told without a name server.
pub fn judge_as_written(url: &Url, may_use_loopback: bool) -> Result<(), Refusal> {
    match url.host() {
        Some(Host::Ipv4(address)) => judge(address.into(), may_use_loopback),
        Some(Host::Ipv6(address)) => judge(address.into(), may_use_loopback),
        _ => Ok(()),
    }
}

/// Returns the addresses of a host name, once all have been judged. The caller connects only to these, because a second
/// lookup could give others. There are none if the lookup fails, and then only a proxy can reach the host.
pub async fn resolve(name: &str, may_use_loopback: bool) -> Result<Vec<SocketAddr>, Refusal> {
    let found: Vec<SocketAddr> = tokio::net::lookup_host((name, 0)).await.into_iter().flatten().collect();
    found.iter().try_for_each(|address| judge(address.ip(), may_use_loopback)).map(|()| found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts(host: &str) -> [bool; 2] {
        let url = Url::parse(&format!("http://{host}/hook")).unwrap();
        [false, true].map(|may_use_loopback| judge_as_written(&url, may_use_loopback).is_ok())
    }

    #[test]
    fn an_address_is_judged_however_it_is_written() {
        for host in
            ["169.254.0.7", "0xa9fe0007", "[::ffff:169.254.0.7]", "[fe80::1]", "100.100.100.200", "[fd00:ec2::254]"]
        {
            assert_eq!(verdicts(host), [false, false], "{host}");
        }
        for host in ["127.0.0.1", "127.9.9", "2130706433", "0177.1", "0", "[::1]", "[::]", "[::ffff:127.0.0.1]"] {
            assert_eq!(verdicts(host), [false, true], "{host}");
        }
        for host in ["10.0.0.7", "192.0.2.1", "[2001:db8::1]", "[fd00::7]", "chat.example"] {
            assert_eq!(verdicts(host), [true, true], "{host}");
        }
    }
}
