//! Frames of one second, in memory that can go to the device in one copy.

use flowmill_capture::Record;
use flowmill_cuda::{Gpu, Pinned};
use flowmill_match::Stretch;

pub(crate) struct Piece {
    /// Their offsets count from the start of its [bytes](Self::bytes).
    pub records: Vec<Record>,
    pub memory: PieceMemory,
    pub second: u64,
}

pub(crate) enum PieceMemory {
    Packed(PinnedBytes),
    InPlace(Stretch),
}

impl Piece {
    pub(crate) fn bytes(&self) -> &[u8] {
        match &self.memory {
            PieceMemory::Packed(packed) => &packed.bytes,
            PieceMemory::InPlace(Stretch { capture, range }) => &(**capture).as_ref()[range.clone()],
        }
    }

    pub(crate) fn frame(&self, index: usize) -> &[u8] {
        self.records[index].frame(self.bytes())
    }
}

/// Bytes that never move, and that the driver knows if there is a device.
pub(crate) struct PinnedBytes {
    _registration: Option<Pinned>,
    bytes: Vec<u8>,
}

impl PinnedBytes {
    pub(crate) fn new(gpu: Option<&'static Gpu>, capacity: usize) -> Self {
        let bytes = Vec::with_capacity(capacity);
        // SAFETY: the bytes never outgrow their capacity, and are dropped later. A flight keeps the piece that it copies.
        let register = |gpu: &'static Gpu| unsafe { Pinned::new(gpu, bytes.as_ptr(), capacity) };
        Self { _registration: gpu.and_then(register), bytes }
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
    }

    /// Returns where they start, unless there is no room.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> Option<usize> {
        let start = self.bytes.len();
        (bytes.len() <= self.bytes.capacity() - start)
            .then(|| self.bytes.extend_from_slice(bytes))
            .map(|()| start)
    }
}
