//! Remembering where bytes lie in a capture, in place of a copy of them.

use std::ops::Range;
use std::sync::Arc;

use flowmill_capture::{Block, Recording};

/// Some bytes of a capture: the capture's index in 8 bits, their offset in 40, and their number in 16.
#[derive(Clone, Copy, Debug)]
pub struct CaptureRef(u64);

impl CaptureRef {
    /// The number of bytes.
    #[inline]
    pub fn size(self) -> usize {
        usize::from(self.0 as u16)
    }
}

/// The captures that a pipeline has read from, as far as they can be read again.
#[derive(Default)]
pub struct Captures {
    recordings: Vec<Arc<Recording>>,
    /// Where the last of them lies in memory while its packets are processed. Otherwise it is empty.
    addresses: Range<usize>,
    /// The block of those packets.
    block: Option<Arc<Block>>,
}

impl Captures {
    /// Learns which block the next packets lie in, if any.
    pub fn enter(&mut self, block: Option<&Arc<Block>>) {
        self.addresses = 0..0;
        self.block = None;
        let Some((recording, bytes)) = block.and_then(|block| Some((block.recording()?, block.bytes())))
        else {
            return;
        };
        if !self.recordings.last().is_some_and(|last| Arc::ptr_eq(last, recording)) {
            if self.recordings.len() > u8::MAX.into() {
                return;
            }
            self.recordings.push(recording.clone());
        }
        self.block = block.cloned();
        let start = bytes.as_ptr().addr();
        self.addresses = start..start + (bytes.len() as u64).min(1 << 40) as usize;
    }

    /// A reference to `bytes`, if they are lent from a capture that can be read again.
    #[inline]
    pub fn refer_to(&self, bytes: &[u8]) -> Option<CaptureRef> {
        let start = bytes.as_ptr().addr();
        let size = u16::try_from(bytes.len()).ok()?;
        if start < self.addresses.start || start + bytes.len() > self.addresses.end {
            return None;
        }
        let index = self.recordings.len() as u64 - 1;
        Some(CaptureRef(index << 56 | ((start - self.addresses.start) as u64) << 16 | u64::from(size)))
    }

    /// Appends the bytes that were referred to, after the first `skipped`. They are zeros if their file has shrunk.
    pub fn read(&self, reference: CaptureRef, skipped: usize, out: &mut Vec<u8>) {
        let index = (reference.0 >> 56) as usize;
        let offset = (reference.0 >> 16 & ((1 << 40) - 1)) + skipped as u64;
        let len = reference.size() - skipped;
        // Bytes that have just gone by are still in memory, and need no system call.
        let block = self.block.as_ref().filter(|_| index + 1 == self.recordings.len());
        if let Some(bytes) = block.and_then(|block| block.resident(offset, len)) {
            return out.extend_from_slice(bytes);
        }
        let start = out.len();
        out.resize(start + len, 0);
        self.recordings[index].read(offset, &mut out[start..]);
    }
}
