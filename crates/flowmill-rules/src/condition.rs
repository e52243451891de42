//! What a rule may ask of a packet and its flow, besides their bytes.

use std::cmp::Ordering;
use std::sync::Arc;

use flowmill_core::internal::{Label, Mismatches};
use flowmill_core::{Direction, Flow};
use flowmill_packet::Transport;
use flowmill_packet::tcp_flags::{ACK, FIN, RST};

use crate::buffer::Header;
use crate::feeds::{Countries, Reputations};
use crate::packet_headers::{Field, PacketHeaders, options};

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

/// Which of a flow's protocols is meant, where it has gone on from one to another or its directions differ.
#[derive(Clone, Copy)]
pub(crate) enum Stage {
    /// The first, which only a flow has that has gone on to another.
    Original,
    Final,
    /// That of either direction.
    Either,
    Toward(Direction),
    /// That of the direction in which the rule is tried.
    Present,
}

/// The test of `app-layer-protocol`.
pub(crate) struct ProtocolTest {
    pub labels: Vec<Label>,
    /// Whether it lists `failed`, for a flow whose payload has not been identified.
    pub has_failed: bool,
    /// Whether it lists `unknown`, which is also for a flow that has had no payload.
    pub has_unknown: bool,
    pub is_negated: bool,
    pub stage: Stage,
}

impl ProtocolTest {
    fn holds(
        &self,
        &Circumstances { flow, direction, mismatches, is_unidentified, .. }: &Circumstances<'_>,
    ) -> bool {
        let mismatch = mismatches.get(&flow.serial);
        let toward = |direction: Direction| {
            mismatch.filter(|other| other.0 == direction).map_or(flow.label(), |other| other.1)
        };
        let meant: [Label; 2] = match self.stage {
            Stage::Original if flow.original_protocol == Label::NONE => return false,
            Stage::Original => [flow.original_protocol; 2],
            Stage::Final => [flow.label(); 2],
            Stage::Either => Direction::BOTH.map(toward),
            Stage::Toward(direction) => [toward(direction); 2],
            Stage::Present => [toward(direction); 2],
        };
        if meant == [Label::NONE; 2] {
            let is_listed = self.has_unknown || self.has_failed && flow.has_payload();
            // A negation waits, or the first bytes of every flow would match it.
            return if self.is_negated {
                !is_listed && is_unidentified && flow.has_payload()
            } else {
                is_listed
            };
        }
        meant.iter().any(|label| self.labels.contains(label)) != self.is_negated
    }
}

/// Which directions of a flow must pass a test.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Directions {
    Only(Direction),
    Either,
    Both,
}

impl Directions {
    #[inline]
    pub(crate) fn pass(self, test: impl Fn(Direction) -> bool) -> bool {
        match self {
            Self::Only(direction) => test(direction),
            Self::Either => Direction::BOTH.into_iter().any(test),
            Self::Both => Direction::BOTH.into_iter().all(test),
        }
    }
}

/// Which of several values is meant, such as a packet's VLAN ids.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Occurrence {
    Any,
    /// There must be at least one.
    All,
    /// It counts from the first as 0, or from the last as -1.
    At(isize),
}

impl Occurrence {
    /// Whether the `values` that it means pass a `test`.
    pub(crate) fn passes<T>(
        self,
        mut values: impl DoubleEndedIterator<Item = T>,
        mut test: impl FnMut(T) -> bool,
    ) -> bool {
        match self {
            Self::Any => values.any(test),
            Self::All => values.next().is_some_and(&mut test) && values.all(test),
            Self::At(index @ 0..) => values.nth(index as usize).is_some_and(test),
            Self::At(back) => values.nth_back(back.unsigned_abs() - 1).is_some_and(test),
        }
    }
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
    /// The source stands for the direction to the server.
    pub ends: Directions,
    /// The scores that pass. Without any, only a host that has none does.
    pub scores: Option<Compare>,
}

impl Reputation {
    fn holds(&self, addresses: [u128; 2]) -> bool {
        let passes = |end: Direction| match (self.table.score(self.category, addresses[end]), self.scores) {
            (Some(score), Some(scores)) => scores.holds(score.into()),
            (score, scores) => score.is_none() && scores.is_none(),
        };
        self.ends.pass(passes)
    }
}

/// The test of `geoip`. An address without a country passes no test, not even a negated one.
pub(crate) struct CountryTest {
    pub database: Arc<Countries>,
    /// The source stands for the direction to the server.
    pub ends: Directions,
    pub codes: Vec<String>,
    pub is_negated: bool,
}

impl CountryTest {
    fn holds(&self, at: &Circumstances<'_>) -> bool {
        let ends = [at.direction, at.direction.reverse()].map(|direction| at.flow.sender(direction).ip());
        let is_listed = |country: &str| self.codes.iter().any(|code| code.eq_ignore_ascii_case(country));
        self.ends.pass(|end| {
            self.database.of(ends[end]).is_some_and(|country| is_listed(country) != self.is_negated)
        })
    }
}

/// A test that needs no memory of earlier packets, beyond what the engine keeps of a flow.
pub(crate) enum Condition {
    NotEstablished,
    Ipv6(bool),
    SameIp,
    Transport(Compare),
    Protocol(ProtocolTest),
    Flow(FlowMeasure, Directions, Compare),
    /// For a TCP connection that is being set up, is established and is closing, whether that passes.
    Session([bool; 3]),
    Reputation(Box<Reputation>),
    Country(Box<CountryTest>),
    VlanId(Occurrence, Compare),
    Field(Field, Compare),
    TcpFlags(Flags),
    /// Whether the packet, or one of the fragments that it was made of, has these bits.
    FragmentBits(Flags),
    Fragmented(bool),
    /// An IPv4 option of this type, or any.
    IpOption(Option<u8>),
    /// Whether the checksum of a header is right, in a packet that has this header.
    Checksum(Header, bool),
    /// A call of ONC RPC with this program, version and procedure, where they are given.
    Rpc([Option<u32>; 3]),
}

/// What a condition is tested on.
pub(crate) struct Circumstances<'a> {
    pub flow: &'a Flow,
    pub direction: Direction,
    /// The source and the destination.
    pub addresses: &'a [u128; 2],
    pub packet: Option<&'a PacketHeaders<'a>>,
    pub mismatches: &'a Mismatches,
    /// Whether the flow's first bytes have been found to start no protocol.
    pub is_unidentified: bool,
}

/// As Suricata has it: after the three packets of the handshake, or for other transports from the first reply on.
#[inline]
pub(crate) fn is_established(flow: &Flow) -> bool {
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
                | Self::Checksum(..)
                | Self::Rpc(_)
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
    pub(crate) fn holds(&self, at: &Circumstances<'_>) -> bool {
        let &Circumstances { flow, addresses, packet, .. } = at;
        let header = |header: Header| packet.and_then(|packet| packet.header(header)).unwrap_or_default();
        let was_fragmented = || packet.is_some_and(|packet| packet.was_fragmented);
        match self {
            Self::NotEstablished => !is_established(flow),
            Self::Ipv6(wanted) => flow.client().is_ipv6() == *wanted,
            Self::SameIp => flow.client().ip() == flow.server().ip(),
            Self::Transport(compare) => compare.holds(flow.transport().number().into()),
            Self::Protocol(test) => test.holds(at),
            Self::Session([in_setup, once_established, while_closing]) => {
                let flags = flow.tcp_flags(Direction::ToServer) | flow.tcp_flags(Direction::ToClient);
                let phase_passes = if is_established(flow) { once_established } else { in_setup };
                flow.is_tcp() && flags & RST == 0 && (*phase_passes || *while_closing && flags & FIN != 0)
            }
            Self::Checksum(header, wanted) => {
                packet.and_then(|packet| packet.has_right_checksum(*header)) == Some(*wanted)
            }
            Self::Rpc(wanted) => packet.and_then(PacketHeaders::rpc_call).is_some_and(|call| {
                wanted.iter().zip(call).all(|(wanted, seen)| wanted.is_none_or(|wanted| wanted == seen))
            }),
            Self::Flow(measure, directions, compare) => {
                let of = |direction: Direction| match measure {
                    FlowMeasure::Seconds => flow.last_seen().as_secs() - flow.first_seen().as_secs(),
                    FlowMeasure::Packets => flow.packets(direction),
                    FlowMeasure::Bytes => flow.bytes(direction),
                };
                directions.pass(|direction| compare.holds(of(direction)))
            }
            Self::Country(test) => test.holds(at),
            Self::Reputation(reputation) => reputation.holds(*addresses),
            Self::VlanId(layer, compare) => {
                let ids: Vec<u16> = packet.iter().flat_map(|packet| packet.link.vlans()).collect();
                layer.passes(ids.into_iter(), |id| compare.holds(id.into()))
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
