//! TCP segments on their way to reassembly, and inline their normalisation.

use flowmill_flow::tcp::{Connection, Normaliser, Reassembler, Remedy, Segment, Sink};
use flowmill_flow::{Slot, Tick};
use flowmill_packet::{SegmentEditor, TcpHeader};

use crate::Limits;
use crate::policy::Policy;
use crate::stages::frames::Frames;
use crate::stages::front::Job;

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
        job: &mut Job,
        frames: &mut (impl Frames + ?Sized),
    ) -> bool {
        if let Some(normaliser) = &mut self.normaliser {
            let segment = job.segment(frames.frame(job));
            let remedy = normaliser.review(slot, connection, &self.reassembler, &segment);
            self.reassembler.counters.differing += u64::from(remedy.payload.is_some());
            let is_edited = remedy.payload.is_some() || remedy.keep.is_some() || remedy.clear != 0;
            if is_edited && !edit(&remedy, job, frames) || remedy.is_refused {
                return false;
            }
        }
        !self.reassembler.cannot_take(connection, &job.segment(frames.frame(job)))
    }

    /// Takes a segment, and delivers whatever that makes possible. Inline, it must have been normalised.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        (slot, connection): (Slot, &mut Connection),
        (job, frame): (&Job, &[u8]),
        now: Tick,
        sink: &mut impl Sink,
    ) {
        let segment = job.segment(frame);
        match &mut self.normaliser {
            Some(normaliser) => {
                let packet = (&segment, TcpHeader::new(frame, &job.headers), job.headers.ttl(frame));
                normaliser.add(slot, (connection, &mut self.reassembler), packet, now, sink);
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
fn edit(remedy: &Remedy<'_>, job: &mut Job, frames: &mut (impl Frames + ?Sized)) -> bool {
    // Fragments leave with the lengths that they came with.
    let is_one_whole_frame = job.packets == 1 && !job.is_cut();
    let Some(frame) = frames.in_transit(job) else { return false };
    *frame.is_changed = true;
    let mut editor = SegmentEditor::new(job.link, frame.bytes, &mut job.headers);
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
    frames.truncate(job, len);
    (job.len, job.wire_len) = (len as u32, len as u32);
    true
}
