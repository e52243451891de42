//! TCP segments on their way to reassembly, and inline their normalisation.

use flowmill_core::Limits;
use flowmill_flow::tcp::{Connection, Normaliser, Reassembler, Remedy, Segment, Sink};
use flowmill_flow::{Slot, Tick};
use flowmill_packet::{SegmentEditor, TcpHeader};

use crate::ingress::{DecodedPacket, Frames};
use crate::policy::Policy;

pub(super) struct Streams {
    pub reassembler: Reassembler,
    /// It is there where verdicts are enforced.
    normaliser: Option<Normaliser>,
}

impl Streams {
    pub(super) fn new(limits: &Limits, policy: Policy) -> Self {
        let normalises = policy.is_enforced() && policy.normalises;
        Self {
            reassembler: Reassembler::new(limits.flow_reorder_bytes, limits.reorder_bytes, policy.is_inline),
            normaliser: normalises.then(|| Normaliser::new(limits.flow_unacked_bytes, limits.unacked_bytes)),
        }
    }

    /// Whether `segment` belongs to a new connection on the same ports.
    #[inline(always)]
    pub(super) fn is_replaced(&self, connection: &Connection, segment: &Segment<'_>) -> bool {
        match self.normaliser {
            Some(_) => connection.is_surely_replaced_by(segment),
            None => connection.is_replaced_by(segment),
        }
    }

    /// Changes a segment so that its receiver can take no other bytes from it than are inspected.
    /// Returns whether that was possible.
    #[inline]
    pub(super) fn normalise(
        &mut self,
        slot: Slot,
        connection: &Connection,
        packet: &mut DecodedPacket,
        frames: &mut (impl Frames + ?Sized),
    ) -> bool {
        if let Some(normaliser) = &mut self.normaliser {
            let segment = packet.segment(frames.frame(packet));
            let remedy = normaliser.review(slot, connection, &self.reassembler, &segment);
            self.reassembler.counters.differing += u64::from(remedy.payload.is_some());
            let is_edited = remedy.payload.is_some() || remedy.keep.is_some() || remedy.clear != 0;
            if is_edited && !apply_remedy(&remedy, packet, frames) || remedy.is_refused {
                return false;
            }
        }
        !self.reassembler.cannot_take(connection, &packet.segment(frames.frame(packet)))
    }

    /// Takes a segment, and delivers whatever that makes possible. Inline, it must have been normalised.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        (slot, connection): (Slot, &mut Connection),
        (packet, frame): (&DecodedPacket, &[u8]),
        now: Tick,
        sink: &mut impl Sink,
    ) {
        let segment = packet.segment(frame);
        match &mut self.normaliser {
            Some(normaliser) => {
                let parts = (&segment, TcpHeader::new(frame, &packet.headers), packet.headers.ttl(frame));
                normaliser.add(slot, (connection, &mut self.reassembler), parts, now, sink);
            }
            None => self.reassembler.add(connection, &segment, now, sink),
        }
    }

    /// Frees what is kept for a connection that has ended, or is no longer inspected.
    #[inline]
    pub(super) fn forget(&mut self, slot: Slot) {
        if let Some(normaliser) = &mut self.normaliser {
            normaliser.forget(slot);
        }
    }

    pub(super) fn unacked_limit_reached(&self) -> u64 {
        self.normaliser.as_ref().map_or(0, |normaliser| normaliser.limit_reached)
    }
}

/// Carries a remedy out, and returns whether all of it could be.
#[inline(never)]
pub(super) fn apply_remedy(
    remedy: &Remedy<'_>,
    packet: &mut DecodedPacket,
    frames: &mut (impl Frames + ?Sized),
) -> bool {
    // Fragments leave with the lengths that they came with.
    let is_one_whole_frame = packet.packets == 1 && !packet.is_cut();
    let Some(frame) = frames.in_transit(packet) else { return false };
    *frame.is_changed = true;
    let mut editor = SegmentEditor::new(packet.link, frame.bytes, &mut packet.headers);
    if let Some(payload) = remedy.payload {
        editor.set_payload(payload);
    }
    if remedy.clear != 0 {
        editor.clear_flags(remedy.clear);
    }
    let Some(keep) = remedy.keep.clone() else { return true };
    if !is_one_whole_frame || !editor.has_length() {
        return false;
    }
    editor.cut_payload(keep);
    let len = editor.frame_len();
    frames.truncate(packet, len);
    packet.len = len as u32;
    packet.wire_len = len as u32;
    true
}
