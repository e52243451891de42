//! The bytes of one of the device's streams that its receiver may still take: those that are not acknowledged.

use std::collections::VecDeque;
use std::ops::Range;

use crate::layout::Segment;

/// Bytes at an offset of a stream.
#[derive(Clone, Copy)]
pub(crate) struct Placed<'a> {
    pub offset: u64,
    pub bytes: &'a [u8],
}

impl<'a> Placed<'a> {
    /// The payload of a segment, in the `batch` that it came in.
    pub(crate) fn of(segment: &Segment, batch: &'a [u8]) -> Self {
        Self { offset: segment.offset, bytes: &batch[segment.payload as usize..][..segment.len as usize] }
    }

    fn offsets(self) -> Range<u64> {
        self.offset..self.offset + self.bytes.len() as u64
    }

    /// The part of it that lies at `offsets`, if any does.
    fn within(self, offsets: Range<u64>) -> Option<Self> {
        let start = self.offset.max(offsets.start);
        let end = self.offsets().end.min(offsets.end);
        let bytes = || &self.bytes[(start - self.offset) as usize..(end - self.offset) as usize];
        (start < end).then(|| Self { offset: start, bytes: bytes() })
    }

    /// Whether the two have other bytes at any offset.
    pub(crate) fn contradicts(self, other: Placed<'_>) -> bool {
        self.within(other.offsets()).map(|part| part.bytes)
            != other.within(self.offsets()).map(|part| part.bytes)
    }
}

#[derive(Default)]
pub(crate) struct Unacked {
    start: u64,
    bytes: VecDeque<u8>,
}

impl Unacked {
    /// Moves on to later `offsets`. The new ones among them must then be [written](Self::write).
    pub(crate) fn move_to(&mut self, offsets: Range<u64>) {
        let passed = (offsets.start - self.start).min(self.bytes.len() as u64);
        let len = (offsets.end - offsets.start) as usize;
        self.bytes.drain(..passed as usize);
        self.bytes.resize(len, 0);
        if self.bytes.capacity() > 4 * len {
            self.bytes.shrink_to(2 * len);
        }
        self.start = offsets.start;
    }

    /// Takes as much of `placed` as lies at its offsets.
    pub(crate) fn write(&mut self, placed: Placed<'_>) {
        let (front, back) = self.bytes.as_mut_slices();
        for (start, part) in [(self.start + front.len() as u64, back), (self.start, front)] {
            if let Some(Placed { offset, bytes }) = placed.within(start..start + part.len() as u64) {
                part[(offset - start) as usize..][..bytes.len()].copy_from_slice(bytes);
            }
        }
    }

    /// Its bytes, in order.
    pub(crate) fn parts(&self) -> [Placed<'_>; 2] {
        let (front, back) = self.bytes.as_slices();
        [
            Placed { offset: self.start, bytes: front },
            Placed { offset: self.start + front.len() as u64, bytes: back },
        ]
    }

    pub(crate) fn memory(&self) -> usize {
        self.bytes.capacity()
    }
}
