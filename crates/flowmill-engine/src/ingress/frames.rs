//! Where the frames of a batch lie.

use std::num::NonZeroU64;

use flowmill_capture::{Frame, Reply};

use super::packet::DecodedPacket;

pub(crate) trait Frames {
    fn frame(&self, packet: &DecodedPacket) -> &[u8];

    /// Starts loading about one packet's worth of the frames after this batch.
    #[inline(always)]
    fn prefetch_next_batch(&mut self) {}

    /// Starts loading the payload of a packet that will be inspected soon.
    #[inline(always)]
    fn prefetch_payload(&self, _packet: &DecodedPacket) {}

    /// The frame, if a verdict on it can be carried out.
    #[inline(always)]
    fn in_transit(&mut self, _packet: &DecodedPacket) -> Option<Transit<'_>> {
        None
    }

    /// Shortens a frame that is in transit.
    fn truncate(&mut self, _packet: &DecodedPacket, _len: usize) {}
}

/// What can be done to a frame.
pub(crate) struct Transit<'a> {
    pub bytes: &'a mut [u8],
    pub mark: &'a mut Option<u32>,
    pub is_changed: &'a mut bool,
    pub is_dropped: &'a mut bool,
    pub parked: &'a mut Option<NonZeroU64>,
    pub replies: &'a mut Vec<Reply>,
    pub is_from_second: bool,
}

/// Frames that each have their own memory. A packet's offset is the index of its frame.
impl Frames for [Frame<'_>] {
    #[inline(always)]
    fn frame(&self, packet: &DecodedPacket) -> &[u8] {
        &self[packet.offset].bytes
    }

    #[inline(always)]
    fn in_transit(&mut self, packet: &DecodedPacket) -> Option<Transit<'_>> {
        let Frame { bytes, mark, is_changed, is_dropped, parked, replies, is_from_second, .. } =
            &mut self[packet.offset];
        Some(Transit {
            bytes,
            mark,
            is_changed,
            is_dropped,
            parked,
            replies,
            is_from_second: *is_from_second,
        })
    }

    fn truncate(&mut self, packet: &DecodedPacket, len: usize) {
        let frame = &mut self[packet.offset];
        frame.bytes.truncate(len);
        frame.wire_len = len as u32;
    }
}
