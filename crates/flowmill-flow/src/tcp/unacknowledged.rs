//! The bytes of a stream that have been inspected, and that their receiver has not acknowledged yet.

use std::collections::VecDeque;

/// Buffers that are not in use are freed beyond this many bytes.
const MOST_SPARE: usize = 8 << 20;
/// A buffer larger than this shrinks when it is three quarters empty.
const ROOMY: usize = 256 << 10;

/// The last bytes that were delivered from one side.
#[derive(Default)]
pub(super) struct Unacknowledged {
    bytes: VecDeque<u8>,
    /// The offset after the last of them.
    end: u64,
}

impl Unacknowledged {
    /// How many bytes are kept just before the offset `next`.
    #[inline]
    pub(super) fn len_before(&self, next: u64) -> usize {
        if self.end == next { self.bytes.len() } else { 0 }
    }

    /// The memory that the bytes take.
    pub(super) fn cost(&self) -> usize {
        self.bytes.capacity()
    }

    /// Fills `out` with the bytes that start `back` bytes before their end.
    pub(super) fn copy_to(&self, back: usize, out: &mut [u8]) {
        for (place, byte) in out.iter_mut().zip(self.bytes.range(self.bytes.len() - back..)) {
            *place = *byte;
        }
    }
}

/// The memory of all streams' unacknowledged bytes. A stream that has none takes none.
#[derive(Default)]
pub(super) struct Store {
    /// The bytes in the buffers that are in use.
    pub cost: usize,
    spares: Vec<VecDeque<u8>>,
    spare_cost: usize,
}

impl Store {
    /// Keeps the bytes that were delivered at `offset`. After a gap, the earlier ones go.
    #[inline]
    pub(super) fn append(&mut self, kept: &mut Unacknowledged, offset: u64, bytes: &[u8]) {
        self.cost -= kept.cost();
        if kept.cost() == 0
            && let Some(spare) = self.spares.pop()
        {
            self.spare_cost -= spare.capacity();
            kept.bytes = spare;
        }
        if kept.end != offset {
            kept.bytes.clear();
        }
        kept.bytes.extend(bytes);
        kept.end = offset + bytes.len() as u64;
        self.cost += kept.cost();
    }

    /// Forgets all but the last `len` bytes.
    #[inline]
    pub(super) fn keep_last(&mut self, kept: &mut Unacknowledged, len: usize) {
        if len >= kept.bytes.len() {
            return;
        }
        self.cost -= kept.cost();
        kept.bytes.drain(..kept.bytes.len() - len);
        if len == 0 {
            let buffer = std::mem::take(&mut kept.bytes);
            if buffer.capacity() <= ROOMY && self.spare_cost < MOST_SPARE {
                self.spare_cost += buffer.capacity();
                self.spares.push(buffer);
            }
        } else if kept.cost() > ROOMY.max(4 * len) {
            kept.bytes.shrink_to(2 * len);
        }
        self.cost += kept.cost();
    }

    /// Forgets all but the last `len` bytes, and frees all the memory that those do not need.
    pub(super) fn shrink(&mut self, kept: &mut Unacknowledged, len: usize) {
        self.keep_last(kept, len);
        self.cost -= kept.cost();
        kept.bytes.shrink_to_fit();
        self.cost += kept.cost();
    }
}
