//! Where the frames of a batch lie.

use std::ops::Range;

use flowmill_capture::{Frame, Reply};
use flowmill_packet::simd::prefetch_range;

use super::front::Job;

pub(crate) trait Frames {
    fn frame(&self, job: &Job) -> &[u8];

    /// Starts loading what lies at these offsets, which may be past the end.
    fn prefetch(&self, offsets: Range<usize>);

    /// The frame, if a verdict on it can be carried out.
    fn in_transit(&mut self, job: &Job) -> Option<Transit<'_>>;

    /// Shortens a frame that is in transit.
    fn truncate(&mut self, _: &Job, _len: usize) {}
}

/// What can be done to a frame.
pub(crate) struct Transit<'a> {
    pub bytes: &'a mut [u8],
    pub mark: &'a mut Option<u32>,
    pub is_changed: &'a mut bool,
    pub is_dropped: &'a mut bool,
    pub replies: &'a mut Vec<Reply>,
    pub is_from_second: bool,
}

/// A block of a capture, in which an offset counts bytes.
impl Frames for &[u8] {
    #[inline(always)]
    fn frame(&self, job: &Job) -> &[u8] {
        &self[job.offset..][..job.len as usize]
    }

    #[inline(always)]
    fn prefetch(&self, offsets: Range<usize>) {
        prefetch_range(self, offsets);
    }

    #[inline(always)]
    fn in_transit(&mut self, _: &Job) -> Option<Transit<'_>> {
        None
    }
}

/// Frames that each have their own memory. An offset counts frames.
impl Frames for [Frame<'_>] {
    #[inline(always)]
    fn frame(&self, job: &Job) -> &[u8] {
        &self[job.offset].bytes
    }

    #[inline(always)]
    fn prefetch(&self, _: Range<usize>) {}

    #[inline(always)]
    fn in_transit(&mut self, job: &Job) -> Option<Transit<'_>> {
        let Frame { bytes, mark, is_changed, is_dropped, replies, is_from_second, .. } =
            &mut self[job.offset];
        Some(Transit { bytes, mark, is_changed, is_dropped, replies, is_from_second: *is_from_second })
    }

    fn truncate(&mut self, job: &Job, len: usize) {
        let frame = &mut self[job.offset];
        frame.bytes.truncate(len);
        frame.wire_len = len as u32;
    }
}
