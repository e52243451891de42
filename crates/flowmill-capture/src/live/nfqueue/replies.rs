//! Packets of the engine's own, which netfilter may well queue again.
//!
//! They are known by their bytes, since a mark would disturb the user's own rules. A copy that someone else
//! sends is as harmless as the packet itself.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType, ipproto};

/// A packet is remembered for at least this long, and at most twice as long.
const MEMORY: Duration = Duration::from_secs(2);

pub(super) struct Replies {
    /// Raw sockets for IPv4 and IPv6, where they are permitted.
    sockets: [Option<OwnedFd>; 2],
    recent: HashSet<Vec<u8>>,
    earlier: HashSet<Vec<u8>>,
    /// The length of the longest that has been remembered.
    longest: usize,
    recent_since: Instant,
}

impl Replies {
    pub(super) fn new() -> Self {
        let open =
            |family| net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, Some(ipproto::RAW)).ok();
        Self {
            sockets: [AddressFamily::INET, AddressFamily::INET6].map(open),
            recent: HashSet::new(),
            earlier: HashSet::new(),
            longest: 0,
            recent_since: Instant::now(),
        }
    }

    pub(super) fn can_send(&self) -> bool {
        self.sockets.iter().any(Option::is_some)
    }

    /// Routes an IP packet to its destination.
    pub(super) fn send(&self, packet: &[u8]) -> io::Result<()> {
        let is_ipv6 = packet.first().is_some_and(|first| first >> 4 == 6);
        let destination = match is_ipv6 {
            true => packet.get(24..).and_then(<[u8]>::first_chunk::<16>).copied().map(IpAddr::from),
            false => packet.get(16..).and_then(<[u8]>::first_chunk::<4>).copied().map(IpAddr::from),
        };
        let destination = SocketAddr::new(destination.ok_or(io::ErrorKind::InvalidInput)?, 0);
        let socket = self.sockets[usize::from(is_ipv6)].as_ref().ok_or(io::ErrorKind::PermissionDenied)?;
        net::sendto(socket, packet, SendFlags::DONTWAIT, &destination)?;
        Ok(())
    }

    pub(super) fn remember(&mut self, packet: Vec<u8>) {
        self.longest = self.longest.max(packet.len());
        self.recent.insert(packet);
    }

    #[inline]
    pub(super) fn is_own(&self, packet: &[u8]) -> bool {
        packet.len() <= self.longest && (self.recent.contains(packet) || self.earlier.contains(packet))
    }

    pub(super) fn forget_old(&mut self) {
        if self.recent_since.elapsed() >= MEMORY {
            self.earlier = std::mem::take(&mut self.recent);
            self.recent_since = Instant::now();
        }
    }
}
