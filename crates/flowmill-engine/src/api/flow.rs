//! A flow as modules see it.

use std::fmt;
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};

use flowmill_packet::tcp_flags::{ACK, SYN};
use flowmill_packet::{FlowKey, HashSeed, Headers, Side, Timestamp, Transport};

use crate::label::Label;
use crate::policy::Cause;
use crate::stages::front::Job;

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

/// What verdicts and traffic have done to a flow, as bits.
pub(crate) mod mark {
    pub const DROPPED: u16 = 0x0001;
    /// The packet that awaits its verdict is to be dropped.
    pub const DROP_PACKET: u16 = 0x0002;
    /// These two stand in for those in a dry run, where the traffic goes on and so is still inspected.
    pub const WOULD_DROP: u16 = 0x0004;
    pub const WOULD_DROP_PACKET: u16 = 0x0008;
    pub const BYPASSED: u16 = 0x0010;
    pub const DUMPED: u16 = 0x0020;
    /// Every module's filter has ruled the flow out.
    pub const IGNORED: u16 = 0x0040;
    pub const HAS_PAYLOAD: u16 = 0x0080;
    /// The matcher has a state for the low side's stream. The next bit is the high side's, as for the next two.
    pub const MATCHING: u16 = 0x0100;
    /// Bytes of the low side's stream are missing.
    pub const PARTIAL: u16 = 0x0400;
    /// The low side is told of drops, by a reset or an ICMP error.
    pub const REJECTED: u16 = 0x1000;
    /// So is the sender of the next packet that is dropped.
    pub const REJECT_SENDER: u16 = 0x4000;
    /// A packet has been dropped since the flow was.
    pub const CUT_OFF: u16 = 0x8000;

    pub const UNINSPECTED: u16 = DROPPED | BYPASSED | IGNORED;
    pub const REFUSED: u16 = DROPPED | DROP_PACKET | WOULD_DROP | WOULD_DROP_PACKET;
}

/// The packets between two endpoints over one transport, in both directions.
#[derive(Clone)]
#[repr(C)]
pub struct Flow {
    pub(crate) key: FlowKey,
    pub(crate) client: Side,
    pub(crate) phase: FlowPhase,
    pub(crate) marks: u16,
    pub(crate) end_reason: Option<EndReason>,
    /// This and the counters are indexed by side, so they hold when client and server are swapped.
    pub(crate) tcp_flags: [u8; 2],
    pub(crate) last_seen: Timestamp,
    pub(crate) packets: [u64; 2],
    pub(crate) bytes: [u64; 2],
    pub(crate) first_seen: Timestamp,
    /// The number of its first packet, which orders flows in the same way on any number of pipelines.
    pub(crate) serial: u64,
    pub(crate) protocol: Label,
    pub(crate) original_protocol: Label,
    pub(crate) pattern: Label,
    /// Of the latest drop.
    pub(crate) cause: Cause,
}

impl Flow {
    #[inline]
    pub(crate) fn new(headers: &Headers, time: Timestamp, serial: u64) -> Self {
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
            marks: 0,
            phase: FlowPhase::New,
            end_reason: None,
            tcp_flags: [0; 2],
            cause: Cause::NONE,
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

    #[inline(always)]
    pub(crate) fn count(&mut self, job: &Job) {
        let sender = job.headers.sender as usize;
        self.packets[sender] += u64::from(job.packets);
        self.bytes[sender] += u64::from(job.wire_len);
        self.tcp_flags[sender] |= job.headers.flags;
        self.last_seen = self.last_seen.max(job.time);
    }

    #[inline]
    pub(crate) fn direction(&self, sender: Side) -> Direction {
        if sender == self.client { Direction::ToServer } else { Direction::ToClient }
    }

    #[inline]
    pub(crate) fn side(&self, direction: Direction) -> Side {
        if direction == Direction::ToServer { self.client } else { self.client.other() }
    }

    #[inline]
    pub(crate) fn is_inspected(&self) -> bool {
        self.marks & mark::UNINSPECTED == 0
    }

    /// Notes that bytes of the stream from `side` are missing.
    pub(crate) fn set_partial(&mut self, side: Side) {
        self.marks |= mark::PARTIAL << side as u8;
    }

    #[inline]
    pub(crate) fn is_tcp(&self) -> bool {
        self.transport() == Transport::TCP
    }

    /// Whether identification may still find that the client is the other end.
    #[inline]
    pub(crate) fn may_swap_roles(&self) -> bool {
        !self.has_payload() && (self.is_midstream() || !self.is_tcp())
    }

    #[inline]
    pub(crate) fn label(&self) -> Label {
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
    /// delivered. For ICMP the ports hold the message type and its counterpart or code.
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

    /// The application protocol, once it is identified, or else the [pattern's](Self::pattern) name.
    #[inline]
    pub fn protocol(&self) -> Option<&'static str> {
        self.label().name()
    }

    /// The name of the first [L7-filter pattern](crate::Builder::l7_patterns) that matched.
    pub fn pattern(&self) -> Option<&'static str> {
        self.pattern.name()
    }

    /// The protocol that the flow began with, if it went on to another, as after an HTTP `CONNECT`.
    pub fn original_protocol(&self) -> Option<&'static str> {
        self.original_protocol.name()
    }

    /// Whether any TCP or UDP payload has been inspected.
    pub fn has_payload(&self) -> bool {
        self.marks & mark::HAS_PAYLOAD != 0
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

    /// Their lengths on the wire, with all headers.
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
        self.marks & (mark::DROPPED | mark::WOULD_DROP) != 0
    }

    /// Whether any of its packets was dropped, alone or with [the whole flow](Self::is_dropped).
    pub fn has_drops(&self) -> bool {
        self.cause != Cause::NONE
    }

    /// Whether modules did not get all of the TCP stream in one direction. A gap shows at once. That the
    /// stream's start or end was not seen shows when the flow ends.
    pub fn is_partial(&self, direction: Direction) -> bool {
        self.marks & mark::PARTIAL << self.side(direction) as u8 != 0
    }

    /// Whether a module has let it bypass inspection.
    pub fn is_bypassed(&self) -> bool {
        self.marks & mark::BYPASSED != 0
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
