//! What a rule may ask of a packet and its flow, besides their bytes.

use std::cmp::Ordering;
use std::sync::Arc;

use flowmill_core::internal::Label;
use flowmill_core::{Direction, Flow, Packet};
use flowmill_packet::tcp_flags::ACK;
use flowmill_packet::{LinkHeaders, Transport};

use crate::buffer::Header;
use crate::feeds::Reputations;

/// The numbers in a range, or all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Compare {
    pub least: u64,
    pub most: u64,
    pub is_negated: bool,
    /// The bits of a number that count.
    pub mask: u64,
}

impl Compare {
    pub(crate) fn equal(number: u64) -> Self {
        Self { least: number, most: number, is_negated: false, mask: u64::MAX }
    }

    #[inline]
    pub(crate) fn holds(&self, number: u64) -> bool {
        (self.least..=self.most).contains(&(number & self.mask)) != self.is_negated
    }
}

/// How two numbers may stand: a bit each for less, equal and greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Relation(u8);

impl Relation {
    pub(crate) fn named(sign: &str) -> Option<Self> {
        let signs = [("<", 1), ("=", 2), ("==", 2), ("<=", 3), (">", 4), ("!=", 5), (">=", 6)];
        signs.into_iter().find(|known| known.0 == sign).map(|known| Self(known.1))
    }

    #[inline]
    pub(crate) fn holds(self, left: u64, right: u64) -> bool {
        self.allows(left.cmp(&right))
    }

    #[inline]
    pub(crate) fn allows(self, order: Ordering) -> bool {
        self.0 >> (order as i8 + 1) & 1 != 0
    }
}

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

/// A test of some flags.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Flags {
    pub listed: u8,
    pub ignored: u8,
    /// `=` for just those listed, `+` for all of them, `*` for any, `!` for not all.
    pub mode: char,
}

impl Flags {
    #[inline]
    fn hold(&self, flags: u8) -> bool {
        let flags = flags & !self.ignored;
        match self.mode {
            '+' => flags & self.listed == self.listed,
            '*' => flags & self.listed != 0,
            '!' => flags & self.listed != self.listed,
            _ => flags == self.listed,
        }
    }
}

/// Which of a flow's protocols is meant, where it has gone on from one to another.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Original,
    Final,
    Either,
}

/// Which of a packet's VLAN tags must have an id.
#[derive(Clone, Copy)]
pub(crate) enum VlanLayer {
    Any,
    All,
    /// It counts from the outermost as 0, or from the innermost as -1.
    At(isize),
}

/// What a flow has had so far.
#[derive(Clone, Copy)]
pub(crate) enum FlowMeasure {
    Seconds,
    Packets,
    Bytes,
}

/// The test of `iprep`.
pub(crate) struct Reputation {
    pub table: Arc<Reputations>,
    pub category: u8,
    /// Whether the source and the destination count, and whether all that do must pass.
    pub ends: [bool; 2],
    pub needs_all: bool,
    /// The scores that pass. Without any, only a host that has none does.
    pub scores: Option<Compare>,
}

impl Reputation {
    fn holds(&self, addresses: [u128; 2]) -> bool {
        let passes = |end: usize| match (self.table.score(self.category, addresses[end]), self.scores) {
            (Some(score), Some(scores)) => scores.holds(score.into()),
            (score, scores) => score.is_none() && scores.is_none(),
        };
        let mut ends = (0..2).filter(|&end| self.ends[end]);
        if self.needs_all { ends.all(passes) } else { ends.any(passes) }
    }
}

/// A test that needs no memory of earlier packets, beyond what the engine keeps of a flow.
pub(crate) enum Condition {
    Established(bool),
    Ipv6(bool),
    SameIp,
    Transport(Compare),
    /// Whether the flow's protocol is one of these. None stands for `failed`.
    Protocol(Vec<Label>, bool, Stage),
    /// It must hold for one of these directions.
    Flow(FlowMeasure, [bool; 2], Compare),
    Reputation(Box<Reputation>),
    VlanId(VlanLayer, Compare),
    Field(Field, Compare),
    TcpFlags(Flags),
    /// Whether the packet, or one of the fragments that it was made of, has these bits.
    FragmentBits(Flags),
    Fragmented(bool),
    /// An IPv4 option of this type, or any.
    IpOption(Option<u8>),
}

/// What rules see of a packet besides its payload.
#[derive(Clone, Copy)]
pub(crate) struct PacketHeaders<'a> {
    pub link: LinkHeaders<'a>,
    pub ip: &'a [u8],
    pub upper: &'a [u8],
    pub transport: Transport,
    pub payload_len: usize,
    pub was_fragmented: bool,
}

pub(crate) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The type and value of each option of IPv4 or TCP.
fn options(header: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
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
            payload_len: packet.payload().len(),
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

    fn field(&self, field: Field) -> Option<u64> {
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
            Field::PayloadLen => return Some(self.payload_len as u64),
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

/// As Suricata has it: after the three packets of the handshake, or for other transports from the first reply on.
#[inline]
fn is_established(flow: &Flow) -> bool {
    let [client, server] = Direction::BOTH;
    match flow.transport() {
        Transport::TCP if flow.has_payload() || flow.is_midstream() => true,
        Transport::TCP => {
            flow.tcp_flags(client) & ACK != 0 && flow.packets(client) + flow.packets(server) > 3
        }
        _ => flow.packets(client) > 0 && flow.packets(server) > 0,
    }
}

impl Condition {
    pub(crate) fn needs_packet(&self) -> bool {
        matches!(
            self,
            Self::Field(..)
                | Self::VlanId(..)
                | Self::TcpFlags(_)
                | Self::FragmentBits(_)
                | Self::Fragmented(_)
                | Self::IpOption(_)
        )
    }

    /// Whether it may hold for a packet without payload, perhaps only for one with these TCP flags.
    pub(crate) fn allows_empty_packet(&self, tcp_flags: Option<u8>) -> bool {
        match self {
            Self::TcpFlags(flags) => tcp_flags.is_none_or(|seen| flags.hold(seen)),
            Self::Field(Field::PayloadLen, compare) => compare.holds(0),
            _ => true,
        }
    }

    #[inline]
    pub(crate) fn holds(
        &self,
        flow: &Flow,
        addresses: &[u128; 2],
        packet: Option<&PacketHeaders<'_>>,
    ) -> bool {
        let header = |header: Header| packet.and_then(|packet| packet.header(header)).unwrap_or_default();
        let was_fragmented = || packet.is_some_and(|packet| packet.was_fragmented);
        match self {
            Self::Established(wanted) => is_established(flow) == *wanted,
            Self::Ipv6(wanted) => flow.client().is_ipv6() == *wanted,
            Self::SameIp => flow.client().ip() == flow.server().ip(),
            Self::Transport(compare) => compare.holds(flow.transport().number().into()),
            Self::Protocol(labels, wanted, stage) => {
                let original = flow.original_protocol.or(flow.label());
                let first = if *stage == Stage::Final { flow.label() } else { original };
                let last = if *stage == Stage::Original { original } else { flow.label() };
                match (first, last) {
                    (Label::NONE, Label::NONE) => labels.is_empty() && *wanted && flow.has_payload(),
                    _ => (labels.contains(&first) || labels.contains(&last)) == *wanted,
                }
            }
            Self::Flow(measure, directions, compare) => {
                let of = |direction: Direction| match measure {
                    FlowMeasure::Seconds => flow.last_seen().as_secs() - flow.first_seen().as_secs(),
                    FlowMeasure::Packets => flow.packets(direction),
                    FlowMeasure::Bytes => flow.bytes(direction),
                };
                Direction::BOTH
                    .into_iter()
                    .any(|direction| directions[direction] && compare.holds(of(direction)))
            }
            Self::Reputation(reputation) => reputation.holds(*addresses),
            Self::VlanId(layer, compare) => {
                let ids: Vec<u16> = packet.iter().flat_map(|packet| packet.link.vlans()).collect();
                let fits = |id: &u16| compare.holds((*id).into());
                match *layer {
                    VlanLayer::Any => ids.iter().any(fits),
                    VlanLayer::All => !ids.is_empty() && ids.iter().all(fits),
                    VlanLayer::At(index @ 0..) => ids.get(index as usize).is_some_and(fits),
                    VlanLayer::At(back) => ids.iter().nth_back(back.unsigned_abs() - 1).is_some_and(fits),
                }
            }
            Self::Field(field, compare) => {
                packet.and_then(|packet| packet.field(*field)).is_some_and(|value| compare.holds(value))
            }
            Self::TcpFlags(flags) => header(Header::Tcp).get(13).is_some_and(|&seen| flags.hold(seen)),
            Self::FragmentBits(flags) => header(Header::Ipv4).get(6).is_some_and(|&seen| {
                flags.hold(seen & 0xC0) || was_fragmented() && flags.hold(seen & 0xC0 | 0x20)
            }),
            Self::Fragmented(wanted) => packet.is_some() && was_fragmented() == *wanted,
            Self::IpOption(wanted) => {
                options(header(Header::Ipv4)).any(|option| wanted.is_none_or(|wanted| option.0 == wanted))
            }
        }
    }
}
