//! The headers of a packet, and the numbers that rules read in them.

use flowmill_core::{Flow, Packet};
use flowmill_packet::{Headers, LinkHeaders, Transport, checksum};

use crate::buffer::Header;

/// A number in a packet's headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Field {
    PayloadLen,
    Ttl,
    Id,
    Tos,
    Seq,
    Ack,
    Window,
    Mss,
    WindowScale,
    VlanLayers,
    IcmpType,
    IcmpCode,
    IcmpId,
    IcmpSeq,
    Mtu,
}

/// What rules see of a packet besides its payload.
#[derive(Clone, Copy)]
pub(crate) struct PacketHeaders<'a> {
    pub link: LinkHeaders<'a>,
    pub ip: &'a [u8],
    pub upper: &'a [u8],
    pub transport: Transport,
    frame: &'a [u8],
    layout: &'a Headers,
    pub was_fragmented: bool,
}

pub(crate) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The type and value of each option of IPv4 or TCP.
pub(crate) fn options(header: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let mut rest = header.get(20..).unwrap_or_default();
    std::iter::from_fn(move || {
        let len = match *rest {
            [0, ..] => rest.len(),
            [1, ..] => 1,
            [_, len @ 2..=255, ..] => len.into(),
            _ => return None,
        };
        rest.split_off(..len).map(|option| (option[0], option.get(2..).unwrap_or_default()))
    })
}

/// An ICMP header with the fixed fields of its type (RFC 792, RFC 950 and RFC 1256).
fn icmp_header<'a>(packet: &Packet<'a>) -> &'a [u8] {
    let header = packet.transport_header();
    let more: usize = match *header {
        [9, _, _, _, addresses, words, ..] => usize::from(addresses) * usize::from(words) * 4,
        [13 | 14, ..] => 12,
        [17 | 18, ..] => 4,
        _ => return header,
    };
    let end = packet.headers.payload as usize;
    &packet.frame()[end - header.len()..end + more.min(packet.payload().len())]
}

impl<'a> PacketHeaders<'a> {
    #[inline]
    pub(crate) fn of(packet: &Packet<'a>, flow: &Flow) -> Self {
        Self {
            link: packet.link(),
            ip: packet.ip_header(),
            upper: if flow.transport() == Transport::ICMP {
                icmp_header(packet)
            } else {
                packet.transport_header()
            },
            transport: flow.transport(),
            frame: packet.frame,
            layout: packet.headers,
            was_fragmented: packet.fragments() > 1,
        }
    }

    /// One of its headers, if the packet has it.
    #[inline]
    pub(crate) fn header(&self, header: Header) -> Option<&'a [u8]> {
        match (header, self.transport) {
            (Header::Ipv4, _) => Some(self.ip).filter(|ip| matches!(ip, [0x40..0x50, ..])),
            (Header::Ipv6, _) => Some(self.ip).filter(|ip| matches!(ip, [0x60..0x70, ..])),
            (Header::Tcp, Transport::TCP)
            | (Header::Udp, Transport::UDP)
            | (Header::Icmpv4, Transport::ICMP)
            | (Header::Icmpv6, Transport::ICMPV6) => Some(self.upper),
            _ => None,
        }
    }

    /// Whether a header's checksum is right, if the packet has that header. A datagram's first header has been rebuilt.
    pub(crate) fn has_right_checksum(&self, header: Header) -> Option<bool> {
        let bytes = self.header(header)?;
        Some(match header {
            Header::Ipv4 => self.was_fragmented || checksum::sum(bytes, 0) == 0xFFFF,
            _ => checksum::transport_holds(self.frame, self.layout),
        })
    }

    /// The program, version and procedure, if the payload starts with a call of ONC RPC (RFC 5531, 9 and 11).
    pub(crate) fn rpc_call(&self) -> Option<[u32; 3]> {
        let record_mark: usize = match self.transport {
            Transport::TCP => 4,
            Transport::UDP => 0,
            _ => return None,
        };
        let words = self.layout.payload(self.frame).get(record_mark..)?.as_chunks::<4>().0;
        let [_, kind, _, program, version, procedure] = words.first_chunk()?.map(u32::from_be_bytes);
        (kind == 0).then_some([program, version, procedure])
    }

    pub(crate) fn field(&self, field: Field) -> Option<u64> {
        let (ipv4, tcp) = (self.header(Header::Ipv4), self.header(Header::Tcp));
        let icmp = Some(self.upper).filter(|_| self.transport.is_icmp());
        // Echoes, and the other requests and replies of RFC 792 and RFC 950.
        let numbered = icmp.filter(|icmp| {
            matches!(
                (self.transport, icmp),
                (Transport::ICMP, [0 | 8 | 13..=18, ..]) | (Transport::ICMPV6, [128 | 129, ..])
            )
        });
        let (header, range) = match field {
            Field::PayloadLen => return Some(self.layout.payload(self.frame).len() as u64),
            Field::Mss => {
                return options(tcp?).find(|option| option.0 == 2).map(|option| big_endian(option.1));
            }
            Field::WindowScale => {
                return options(tcp?).find(|option| option.0 == 3).map(|option| big_endian(option.1));
            }
            Field::VlanLayers => return Some(self.link.vlans().count() as u64),
            Field::Ttl if ipv4.is_none() => (Some(self.ip), 7..8),
            Field::Ttl => (ipv4, 8..9),
            Field::Id => (ipv4, 4..6),
            Field::Tos => (ipv4, 1..2),
            Field::Seq => (tcp, 4..8),
            Field::Ack => (tcp, 8..12),
            Field::Window => (tcp, 14..16),
            Field::IcmpType => (icmp, 0..1),
            Field::IcmpCode => (icmp, 1..2),
            Field::IcmpId => (numbered, 4..6),
            Field::IcmpSeq => (numbered, 6..8),
            Field::Mtu => (self.header(Header::Icmpv6).filter(|icmp| icmp.starts_with(&[2])), 4..8),
        };
        header?.get(range).map(big_endian)
    }
}
