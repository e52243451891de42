//! A flow as modules see it.

use std::fmt;
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};

use flowmill_packet::tcp_flags::{ACK, SYN};
use flowmill_packet::{FlowKey, HashSeed, Headers, Side, Timestamp, Transport};

use crate::flow_flags::{DropCause, FlowFlags};
use crate::label::Label;

/// Which way a packet goes. It indexes an array of two, such as a module's state for each direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Direction {
    /// From the client.
    ToServer,
    /// From the server.
    ToClient,
}

impl Direction {
    /// Both directions, the client's first.
    pub const BOTH: [Self; 2] = [Self::ToServer, Self::ToClient];

    /// The opposite direction.
    #[inline]
    pub const fn reverse(self) -> Self {
        match self {
            Self::ToServer => Self::ToClient,
            Self::ToClient => Self::ToServer,
        }
    }

    /// `to_server` or `to_client`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::ToServer => "to_server",
            Self::ToClient => "to_client",
        }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl<T> Index<Direction> for [T; 2] {
    type Output = T;

    #[inline]
    fn index(&self, direction: Direction) -> &T {
        &self[direction as usize]
    }
}

impl<T> IndexMut<Direction> for [T; 2] {
    #[inline]
    fn index_mut(&mut self, direction: Direction) -> &mut T {
        &mut self[direction as usize]
    }
}

/// How far a flow has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FlowPhase {
    /// TCP with neither a whole handshake nor data, or another transport with no reply.
    New,
    /// Open.
    Established,
    /// TCP after a reset, or a FIN from each side that was seen.
    Closed,
}

/// Why a flow left the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EndReason {
    /// It was silent for as long as its phase allows.
    Timeout,
    /// A new connection took its ports.
    PortReuse,
    /// The table was full.
    Evicted,
    /// The run ended.
    Shutdown,
}

/// The packets between two endpoints over one transport, in both directions.
#[derive(Clone)]
#[repr(C)]
pub struct Flow {
    #[doc(hidden)]
    pub key: FlowKey,
    #[doc(hidden)]
    pub client: Side,
    #[doc(hidden)]
    pub phase: FlowPhase,
    #[doc(hidden)]
    pub flags: FlowFlags,
    #[doc(hidden)]
    pub end_reason: Option<EndReason>,
    /// How often it has gone on in another protocol.
    #[doc(hidden)]
    pub handovers: u8,
    /// This and the counters are indexed by side, so they hold when client and server are swapped.
    #[doc(hidden)]
    pub tcp_flags: [u8; 2],
    #[doc(hidden)]
    pub last_seen: Timestamp,
    #[doc(hidden)]
    pub packets: [u64; 2],
    #[doc(hidden)]
    pub bytes: [u64; 2],
    #[doc(hidden)]
    pub first_seen: Timestamp,
    /// The number of its first packet, which orders flows in the same way on any number of pipelines.
    #[doc(hidden)]
    pub serial: u64,
    #[doc(hidden)]
    pub protocol: Label,
    #[doc(hidden)]
    pub original_protocol: Label,
    #[doc(hidden)]
    pub pattern: Label,
    /// What has dropped the latest of its packets that was dropped.
    #[doc(hidden)]
    pub drop_cause: Option<DropCause>,
}

impl Flow {
    #[inline]
    #[doc(hidden)]
    pub fn new(headers: &Headers, time: Timestamp, serial: u64) -> Self {
        let (key, sender) = (headers.key, headers.sender);
        let sent_by_server = key.transport() == Transport::TCP
            && match headers.flags & (SYN | ACK) {
                SYN => false,
                flags if flags & SYN != 0 => true,
                // Servers have low ports, and clients take theirs from the top of the range.
                _ => key.port(sender) < key.port(sender.other()),
            };
        Self {
            key,
            client: if sent_by_server { sender.other() } else { sender },
            flags: FlowFlags::empty(),
            handovers: 0,
            phase: FlowPhase::New,
            end_reason: None,
            tcp_flags: [0; 2],
            drop_cause: None,
            last_seen: time,
            packets: [0; 2],
            bytes: [0; 2],
            first_seen: time,
            serial,
            protocol: Label::NONE,
            original_protocol: Label::NONE,
            pattern: Label::NONE,
        }
    }

    /// Counts a datagram that came in so many `packets`, with `wire_len` bytes in all.
    #[inline(always)]
    #[doc(hidden)]
    pub fn count(&mut self, headers: &Headers, time: Timestamp, packets: u32, wire_len: u32) {
        let sender = headers.sender as usize;
        self.packets[sender] += u64::from(packets);
        self.bytes[sender] += u64::from(headers.len_without_tunnels(wire_len, packets));
        self.tcp_flags[sender] |= headers.flags;
        self.last_seen = self.last_seen.max(time);
    }

    #[inline]
    #[doc(hidden)]
    pub fn direction(&self, sender: Side) -> Direction {
        if sender == self.client { Direction::ToServer } else { Direction::ToClient }
    }

    #[inline]
    #[doc(hidden)]
    pub fn side(&self, direction: Direction) -> Side {
        if direction == Direction::ToServer { self.client } else { self.client.other() }
    }

    #[inline]
    #[doc(hidden)]
    pub fn is_inspected(&self) -> bool {
        !self.flags.intersects(FlowFlags::UNINSPECTED)
    }

    #[inline]
    #[doc(hidden)]
    pub fn is_tcp(&self) -> bool {
        self.transport() == Transport::TCP
    }

    /// Whether identification may still find that the client is the other end.
    #[inline]
    #[doc(hidden)]
    pub fn may_swap_roles(&self) -> bool {
        !self.has_payload() && (self.is_midstream() || !self.is_tcp())
    }

    #[inline]
    #[doc(hidden)]
    pub fn label(&self) -> Label {
        self.protocol.or(self.pattern)
    }

    /// A number below 2⁵¹ that stands for the flow. It is the same in every run over the same packets.
    #[inline]
    pub fn id(&self) -> u64 {
        // The serial keeps ids distinct within a run, and the hash keeps them apart between runs.
        const SERIAL_BITS: u32 = 36;
        (self.key.hash(&HashSeed::FIXED) >> (13 + SERIAL_BITS)) << SERIAL_BITS
            | self.serial & ((1 << SERIAL_BITS) - 1)
    }

    /// The endpoint that opened the flow.
    ///
    /// Without a TCP handshake it is a guess, which the protocol may correct before any payload is
    /// delivered. For ICMP the ports hold the message type and its counterpart or code. For ESP they may hold the halves of
    /// the [security parameters index](Self::spi).
    #[inline]
    pub fn client(&self) -> SocketAddr {
        self.key.endpoint(self.client)
    }

    /// The other endpoint.
    #[inline]
    pub fn server(&self) -> SocketAddr {
        self.key.endpoint(self.client.other())
    }

    /// The endpoint that sends in `direction`.
    #[inline]
    pub fn sender(&self, direction: Direction) -> SocketAddr {
        self.key.endpoint(self.side(direction))
    }

    /// The protocol above IP.
    #[inline]
    pub fn transport(&self) -> Transport {
        self.key.transport()
    }

    /// The security parameters index of a flow of ESP, if flows are told apart by it (`Builder::key_by_spi`).
    pub fn spi(&self) -> Option<u32> {
        let [upper, lower] = [self.client, self.client.other()].map(|side| u32::from(self.key.port(side)));
        // RFC 4303, 2.1 reserves zero.
        Some(upper << 16 | lower).filter(|&spi| self.transport() == Transport::ESP && spi != 0)
    }

    /// The application protocol, once it is identified, or else the [pattern's](Self::pattern) name.
    #[inline]
    pub fn protocol(&self) -> Option<&'static str> {
        self.label().name()
    }

    /// The name of the first L7-filter pattern (`Builder::l7_patterns`) that matched.
    pub fn pattern(&self) -> Option<&'static str> {
        self.pattern.name()
    }

    /// The protocol that the flow began with, if it went on to another, as after an HTTP `CONNECT`.
    pub fn original_protocol(&self) -> Option<&'static str> {
        self.original_protocol.name()
    }

    /// Whether any TCP or UDP payload has been inspected.
    pub fn has_payload(&self) -> bool {
        self.flags.contains(FlowFlags::HAS_PAYLOAD)
    }

    /// Whether it is a TCP flow whose SYN and SYN-ACK were both missed.
    #[inline]
    pub fn is_midstream(&self) -> bool {
        (self.tcp_flags[0] | self.tcp_flags[1]) & SYN == 0 && self.transport() == Transport::TCP
    }

    /// The packets in one direction so far.
    pub fn packets(&self, direction: Direction) -> u64 {
        self.packets[self.side(direction) as usize]
    }

    /// Their lengths on the wire, with all headers but those of the tunnels around them.
    pub fn bytes(&self, direction: Direction) -> u64 {
        self.bytes[self.side(direction) as usize]
    }

    /// The union of the TCP flags sent in one direction.
    pub fn tcp_flags(&self, direction: Direction) -> u8 {
        self.tcp_flags[self.side(direction) as usize]
    }

    /// The time of the first packet.
    pub fn first_seen(&self) -> Timestamp {
        self.first_seen
    }

    /// The time of the latest packet.
    pub fn last_seen(&self) -> Timestamp {
        self.last_seen
    }

    /// How far it has come.
    pub fn phase(&self) -> FlowPhase {
        self.phase
    }

    /// Why it ends, once it does.
    pub fn end_reason(&self) -> Option<EndReason> {
        self.end_reason
    }

    /// Whether a module or a limit has dropped it, or in a dry run would have.
    pub fn is_dropped(&self) -> bool {
        self.flags.intersects(FlowFlags::DROPPED | FlowFlags::WOULD_DROP)
    }

    /// Whether any of its packets was dropped, alone or with [the whole flow](Self::is_dropped).
    pub fn has_drops(&self) -> bool {
        self.drop_cause.is_some()
    }

    /// Whether modules did not get all of the TCP stream in one direction. A gap shows at once. That the
    /// stream's start or end was not seen shows when the flow ends.
    pub fn is_partial(&self, direction: Direction) -> bool {
        self.flags.contains(FlowFlags::partial(self.side(direction)))
    }

    /// Whether a module has let it bypass inspection.
    pub fn is_bypassed(&self) -> bool {
        self.flags.contains(FlowFlags::BYPASSED)
    }
}

/// Such as `TCP 10.0.0.1:40000 -> 10.0.0.2:80`.
impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (transport, client, server) = (self.transport(), self.client(), self.server());
        match transport.has_ports() {
            true => write!(f, "{transport} {client} -> {server}"),
            false => write!(f, "{transport} {} -> {}", client.ip(), server.ip()),
        }
    }
}

impl fmt::Debug for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Flow({self})")
    }
}
