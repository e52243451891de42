//! Community ID, version 1: a flow hash that Zeek, Suricata, Wireshark and others agree on.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use base64::prelude::{BASE64_STANDARD, Engine};
use flowmill_packet::{Transport, icmp_counterpart};
use sha1::{Digest, Sha1};

use crate::flow::Flow;

/// A flow's Community ID under the default seed of 0. It displays as `1:` and 28 characters.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CommunityId([u8; 30]);

impl CommunityId {
    /// The id of `flow`.
    pub fn of(flow: &Flow) -> Self {
        Self::new(flow.transport(), flow.client(), flow.server())
    }

    /// The id of a packet from `source` to `destination`. For ICMP their ports are its type and code.
    pub fn new(transport: Transport, source: SocketAddr, destination: SocketAddr) -> Self {
        let mut ends = [source, destination].map(|end| (end.ip(), end.port()));
        let counterpart = transport.is_icmp().then(|| icmp_counterpart(transport, source.port() as u8));
        if let Some(Some(kind)) = counterpart {
            ends[1].1 = kind.into();
        }
        // An ICMP message that has no answer keeps its direction.
        if counterpart != Some(None) && ends[0] > ends[1] {
            ends.reverse();
        }
        let (mut input, mut len) = ([0; 40], 2);
        let mut put = |bytes: &[u8]| {
            input[len..len + bytes.len()].copy_from_slice(bytes);
            len += bytes.len();
        };
        for (address, _) in ends {
            match address {
                IpAddr::V4(address) => put(&address.octets()),
                IpAddr::V6(address) => put(&address.octets()),
            }
        }
        put(&[transport.number(), 0]);
        if transport.has_ports() || transport.is_icmp() {
            ends.iter().for_each(|(_, port)| put(&port.to_be_bytes()));
        }
        let mut text = [b':'; 30];
        text[0] = b'1';
        // Twenty bytes always fill exactly the 28 characters.
        let _ = BASE64_STANDARD.encode_slice(Sha1::digest(&input[..len]), &mut text[2..]);
        Self(text)
    }

    #[doc(hidden)]
    pub fn as_bytes(&self) -> &[u8; 30] {
        &self.0
    }
}

impl fmt::Display for CommunityId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(str::from_utf8(&self.0).unwrap_or_default())
    }
}

impl fmt::Debug for CommunityId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CommunityId({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are SHA-1 sums of the specification's byte layout, made with another tool.
    #[test]
    fn ids_follow_the_specification_in_both_directions() {
        let id = |transport, source: &str, destination: &str| {
            CommunityId::new(Transport::new(transport), source.parse().unwrap(), destination.parse().unwrap())
                .to_string()
        };
        assert_eq!(id(6, "10.0.0.1:40000", "10.0.0.2:80"), "1:3k1SoWXs/FltHw2aBCgUTgbDQF4=");
        assert_eq!(id(6, "10.0.0.2:80", "10.0.0.1:40000"), "1:3k1SoWXs/FltHw2aBCgUTgbDQF4=");
        assert_eq!(id(17, "[2001:db8::2]:53", "[2001:db8::1]:999"), "1:1JUs7SDORJCgxLGhdWfSteqkKQg=");
        assert_eq!(id(1, "10.0.0.2:8", "10.0.0.1:0"), "1:E5tNYkCqpM09ZPfoLcq+JJj0QuQ=");
        assert_eq!(id(1, "10.0.0.1:0", "10.0.0.2:0"), "1:E5tNYkCqpM09ZPfoLcq+JJj0QuQ=");
        assert_eq!(id(1, "10.0.0.2:3", "10.0.0.1:1"), "1:JHjlyD5IJJjl3wHWOMj46lLWZag=");
        assert_eq!(id(47, "10.0.0.2:0", "10.0.0.1:0"), "1:+KlEHDT0vJgzs/eNmzHq0aSpRYw=");
    }
}
