//! What events, filters and rules see of a DHCP message. The numbers are the codes of its options (RFC 2132).

use std::net::Ipv4Addr;

use flowmill_core::Direction;
use flowmill_core::Keyword::Name;

use super::DhcpMessage;
use crate::common::names::{Names, name_of};
use crate::common::text::hex_with_colons;
use crate::common::wire::Reader;

const TYPES: Names = &[
    ("discover", 1),
    ("offer", 2),
    ("request", 3),
    ("decline", 4),
    ("ack", 5),
    ("nak", 6),
    ("release", 7),
    ("inform", 8),
];
const PARAMETERS: Names = &[
    ("subnet_mask", 1),
    ("router", 3),
    ("dns_server", 6),
    ("domain", 15),
    ("arp_timeout", 35),
    ("ntp_server", 42),
    ("tftp_server_name", 66),
    ("tftp_server_ip", 150),
];

impl DhcpMessage {
    fn addresses(&self, code: u8) -> impl Iterator<Item = Ipv4Addr> {
        self.option(code)
            .unwrap_or_default()
            .as_chunks()
            .0
            .iter()
            .map(|&octets| Ipv4Addr::from_octets(octets))
    }

    fn seconds(&self, code: u8) -> Option<u32> {
        Reader(self.option(code)?).u32().ok()
    }
}

flowmill_core::fields! {
    DhcpMessage as message {
        type: text.common() = if message.is_reply() { "reply" } else { "request" },
        id: number = message.id(),
        client_mac: text = hex_with_colons(message.client_mac()),
        assigned_ip: text = message.assigned_ip(),
        client_ip: text = message.client_ip(),
        relay_ip: text = message.is_reply().then(|| message.relay_ip()),
        next_server_ip: text = message.is_reply().then(|| message.next_server_ip()),
        dhcp_type: text.common() = message.kind().map(|kind| name_of(TYPES, kind).unwrap_or("unknown")),
        // Its first byte is its type.
        client_id: text = message.option(61).and_then(|id| id.get(1..)).map(hex_with_colons),
        hostname: text = message.option(12),
        requested_ip: text = message.addresses(50).next(),
        server_id: text = message.addresses(54).next(),
        vendor_class_identifier: text = message.option(60),
        params: texts = message.option(55).into_iter().flatten().filter_map(|&code| name_of(PARAMETERS, code)),
        lease_time: number.keywords(&[Name("dhcp.leasetime"), Name("dhcp.lease_time")]) = message.seconds(51),
        renewal_time: number = message.seconds(58),
        rebinding_time: number = message.seconds(59),
        subnet_mask: text = message.addresses(1).next(),
        routers: texts = message.addresses(3),
        dns_servers: texts = message.addresses(6),
        domain: text = message.option(15),
    }

    fn role(&self) -> Option<Direction> {
        Some(if self.is_reply() { Direction::ToClient } else { Direction::ToServer })
    }
}
