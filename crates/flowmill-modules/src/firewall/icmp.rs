//! The ICMP messages that other traffic depends on (RFC 4890).

use flowmill_core::Packet;
use flowmill_packet::{QuotedPacket, Transport};

use super::index::Route;

/// Whether it is a neighbour solicitation or advertisement from the link itself, which is IPv6's ARP.
pub(super) fn is_neighbour_discovery(route: &Route, packet: &Packet<'_>) -> bool {
    route.transport == Transport::ICMPV6
        && route.ends[0].is_ipv6()
        && matches!(packet.transport_header(), [135 | 136, 0, ..])
        && packet.ip_header()[7] == 255
}

/// The packet that an error is about, if that came from the error's destination.
pub(super) fn subject_of_error(packet: &Packet<'_>) -> Option<Route> {
    let quoted = QuotedPacket::of(packet.frame(), packet.headers)?;
    Some(Route { transport: quoted.headers.key.transport(), ends: quoted.ends() })
}
