//! The ICMP messages that other traffic depends on (RFC 4890).

use std::net::SocketAddr;

use flowmill_core::Packet;
use flowmill_packet::{Decoded, Decoder, LinkType, Transport};

use super::index::Route;

/// Whether it is a neighbour solicitation or advertisement from the link itself, which is IPv6's ARP.
pub(super) fn is_neighbour_discovery(route: &Route, packet: &Packet<'_>) -> bool {
    route.transport == Transport::ICMPV6
        && route.ends[0].is_ipv6()
        && matches!(packet.transport_header(), [135 | 136, 0, ..])
        && packet.ip_header()[7] == 255
}

/// The packet that an error is about, if that came from the error's destination.
pub(super) fn subject_of_error(route: &Route, packet: &Packet<'_>) -> Option<Route> {
    let is_error = match route.transport {
        Transport::ICMP => matches!(packet.transport_header(), [3 | 11 | 12, ..]),
        Transport::ICMPV6 => matches!(packet.transport_header(), [1..=4, ..]),
        _ => false,
    };
    // An error need only quote eight bytes of TCP's header (RFC 792), so the rest is made up.
    let mut quoted = [0x50; 256];
    let len = is_error.then_some(packet.payload().len().min(quoted.len()))?;
    quoted[..len].copy_from_slice(&packet.payload()[..len]);
    if quoted[0] >> 4 == 4 {
        // It may be about a first fragment.
        quoted[6] &= !0x20;
    }
    let Decoded::Packet(headers) = Decoder::default().decode(LinkType::RAW, &quoted) else { return None };
    let ends: [SocketAddr; 2] =
        [headers.sender, headers.sender.other()].map(|side| headers.key.endpoint(side));
    let is_quoted = headers.transport as usize + 4 <= len && ends[0].ip() == route.ends[1].ip();
    is_quoted.then_some(Route { transport: headers.key.transport(), ends })
}
