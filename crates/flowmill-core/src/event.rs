//! What the hooks of a module are given.

use std::fmt;
use std::net::SocketAddr;

use flowmill_packet::{Headers, IpHeader, LinkHeaders, LinkType, TcpHeader, Transport};

use crate::flow::Direction;
use crate::message::Message;

/// A packet of a flow. Fragments appear once, as their whole datagram.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    #[doc(hidden)]
    pub frame: &'a [u8],
    #[doc(hidden)]
    pub headers: &'a Headers,
    #[doc(hidden)]
    pub direction: Direction,
    #[doc(hidden)]
    pub link: LinkType,
    #[doc(hidden)]
    pub wire_len: u32,
    #[doc(hidden)]
    pub fragments: u32,
    #[doc(hidden)]
    pub is_retransmission: bool,
}

impl<'a> Packet<'a> {
    /// Which way it goes.
    pub fn direction(&self) -> Direction {
        self.direction
    }

    /// The frame as captured, with any tunnel headers.
    pub fn frame(&self) -> &'a [u8] {
        self.frame
    }

    /// What the frame starts with.
    pub fn link_type(&self) -> LinkType {
        self.link
    }

    /// The frame's length on the wire.
    pub fn wire_len(&self) -> usize {
        self.wire_len as usize
    }

    /// The number of fragments that it was put together from, or 1.
    pub fn fragments(&self) -> u64 {
        self.fragments.into()
    }

    /// The transport, source and destination of each tunnel around it, outermost first.
    #[inline]
    pub fn tunnels(&self) -> impl Iterator<Item = (Transport, SocketAddr, SocketAddr)> + use<'a> {
        flowmill_packet::tunnels(self.link, self.frame, self.headers.network as usize).map(
            |Headers { key, sender, .. }| {
                (key.transport(), key.endpoint(sender), key.endpoint(sender.other()))
            },
        )
    }

    /// Its MAC addresses, VLANs and tunnel ids.
    pub fn link(&self) -> LinkHeaders<'a> {
        LinkHeaders::new(self.link, self.frame, self.headers)
    }

    /// The fields of its innermost IP header.
    pub fn ip(&self) -> IpHeader<'a> {
        IpHeader::new(self.frame, self.headers)
    }

    /// The fields and options of its TCP header, if it has one.
    pub fn tcp(&self) -> Option<TcpHeader<'a>> {
        (self.headers.key.transport() == Transport::TCP).then(|| TcpHeader::new(self.frame, self.headers))
    }

    /// Whether it is a TCP segment with data, a SYN or a FIN that starts before the furthest that its sender has been
    /// seen to send. So it repeats bytes, or fills a hole.
    pub fn is_retransmission(&self) -> bool {
        self.is_retransmission
    }

    /// The innermost IP header, with its options or extension headers.
    pub fn ip_header(&self) -> &'a [u8] {
        &self.frame[self.headers.network as usize..self.headers.transport as usize]
    }

    /// The TCP, UDP, SCTP or ICMP header. It is empty for other transports.
    pub fn transport_header(&self) -> &'a [u8] {
        &self.frame[self.headers.transport as usize..self.headers.payload as usize]
    }

    /// What follows the transport header, before reassembly.
    pub fn payload(&self) -> &'a [u8] {
        self.headers.payload(self.frame)
    }
}

/// The next bytes of a TCP stream, or the payload of a UDP datagram.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Data<'a> {
    /// Which way they go.
    pub direction: Direction,
    /// Where they start in their stream. It is 0 for a datagram.
    pub offset: u64,
    /// The bytes, lent from the capture buffer where they came in order.
    pub bytes: &'a [u8],
    /// Whether they are the whole payload of [the present packet](crate::Context::packet).
    pub is_whole_payload: bool,
}

/// The end of a step, which is all that one packet or one timeout does to a flow.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct StepEnd {
    /// Whether the module may still inspect the packet. It may not after a verdict, such as a drop or a bypass.
    pub is_inspected: bool,
    /// Whether the flow has a parser, and that has nothing unfinished.
    pub is_between_messages: bool,
}

/// Bytes of a TCP stream that were sent and will never be seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// Which way they went.
    pub direction: Direction,
    /// Where they start in their stream.
    pub offset: u64,
    /// Their number.
    pub len: u64,
}

/// A piece of a message's body, with its framing and compression undone.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Body<'a> {
    /// The message so far.
    pub message: &'a dyn Message,
    /// Which way the body goes. Each direction has one body at a time.
    pub direction: Direction,
    /// The next bytes. There are none in the last piece.
    pub bytes: &'a [u8],
    /// Whether this piece ends the body. Every body with bytes gets such a piece, whole or not.
    pub is_last: bool,
    /// In the last piece, whether the body is not whole: bytes were lost, it was cut short, or it could not
    /// be decompressed.
    pub is_partial: bool,
    /// Where the bytes start in the payload of [the present packet](crate::Context::packet), if they lie there.
    pub offset_in_payload: Option<usize>,
}

impl fmt::Debug for Body<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { direction, bytes, is_last, is_partial, .. } = self;
        f.debug_struct("Body")
            .field("direction", direction)
            .field("bytes", bytes)
            .field("is_last", is_last)
            .field("is_partial", is_partial)
            .finish_non_exhaustive()
    }
}

/// A place where a pattern ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Match {
    /// The pattern's id: its index in a list, or its line in a file.
    pub pattern: usize,
    /// Which way the matching bytes go.
    pub direction: Direction,
    /// The offset after the match, in its stream or datagram.
    pub end: u64,
}

// The engine cannot write these as literals, since they may get more fields.

#[doc(hidden)]
impl<'a> Data<'a> {
    #[inline]
    pub fn new(direction: Direction, offset: u64, bytes: &'a [u8], is_whole_payload: bool) -> Self {
        Self { direction, offset, bytes, is_whole_payload }
    }
}

#[doc(hidden)]
impl StepEnd {
    #[inline]
    pub fn new(is_inspected: bool, is_between_messages: bool) -> Self {
        Self { is_inspected, is_between_messages }
    }
}

#[doc(hidden)]
impl Gap {
    pub fn new(direction: Direction, offset: u64, len: u64) -> Self {
        Self { direction, offset, len }
    }
}

#[doc(hidden)]
impl<'a> Body<'a> {
    /// A piece without bytes is the last.
    #[inline]
    pub fn new(message: &'a dyn Message, direction: Direction, bytes: &'a [u8], is_partial: bool) -> Self {
        Self { message, direction, bytes, is_last: bytes.is_empty(), is_partial, offset_in_payload: None }
    }
}

#[doc(hidden)]
impl Match {
    #[inline]
    pub fn new(pattern: usize, direction: Direction, end: u64) -> Self {
        Self { pattern, direction, end }
    }
}
