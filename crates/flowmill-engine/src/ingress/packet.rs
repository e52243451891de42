//! A decoded packet on its way to its flow.

use flowmill_core::{Flow, Packet};
use flowmill_flow::tcp::Segment;
use flowmill_packet::{Headers, LinkType, Timestamp};

/// All that a pipeline needs of a packet but its bytes.
#[derive(Clone, Copy)]
pub(crate) struct DecodedPacket {
    pub headers: Headers,
    /// The hash by which flow tables find its flow.
    pub hash: u64,
    pub time: Timestamp,
    /// Its place in the source, from 1.
    pub number: u64,
    /// Where its frame lies among the frames of its batch.
    pub offset: usize,
    pub len: u32,
    pub wire_len: u32,
    /// It is more than one for a datagram that came in fragments.
    pub packets: u32,
    pub link: LinkType,
    /// In a stretch of a capture, the block that `offset` refers to.
    pub block: u8,
    /// Its flow fills this in.
    pub is_retransmission: bool,
}

impl DecodedPacket {
    /// Only its payload means anything for other transports than TCP.
    #[inline(always)]
    pub(crate) fn segment<'a>(&self, frame: &'a [u8]) -> Segment<'a> {
        Segment { payload: self.headers.payload(frame), ..self.segment_without_payload() }
    }

    #[inline(always)]
    pub(crate) fn segment_without_payload(&self) -> Segment<'static> {
        let Headers { sender, path, seq, ack, flags, missing, .. } = self.headers;
        Segment { sender, path, seq, ack, flags, payload: &[], missing: missing.into() }
    }

    #[inline(always)]
    pub(crate) fn payload_len(&self) -> usize {
        (self.headers.end - self.headers.payload) as usize
    }

    /// Whether a part of the packet was not captured, and so cannot be inspected.
    #[inline]
    pub(crate) fn is_cut(&self) -> bool {
        self.headers.missing > 0 || self.packets == 1 && self.wire_len > self.len
    }

    /// The packet as modules see it.
    #[inline(always)]
    pub(crate) fn view<'a>(&'a self, flow: &Flow, frame: &'a [u8]) -> Packet<'a> {
        Packet {
            frame,
            headers: &self.headers,
            direction: flow.direction(self.headers.sender),
            link: self.link,
            wire_len: self.wire_len,
            fragments: self.packets,
            is_retransmission: self.is_retransmission,
        }
    }
}
