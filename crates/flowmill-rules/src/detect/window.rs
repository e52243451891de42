//! The latest bytes of a stream or a body, which rules may look back on.
//!
//! Bytes that lie in a capture are not copied. A window notes where they are, and reads them again if a rule needs them.

use flowmill_core::internal::{CaptureRef, Captures};
use flowmill_packet::simd::prefetch;

use super::blocks::{Blocks, Chain};

/// Each reference costs a read, so beyond a few, a window wants this many bytes for each.
const BYTES_PER_REFERENCE: usize = 256;
const FEW_REFERENCES: usize = 16;
/// The most lists of references that are kept for other windows, and the most room in each.
const MOST_SPARES: usize = 1024;
const LONGEST_SPARE: usize = 64;

/// Copied bytes, and then bytes of a capture.
#[derive(Default)]
pub(super) struct Window {
    copied: Chain,
    /// The bytes that the references stand for.
    referred: u32,
    references: Vec<CaptureRef>,
}

impl Window {
    /// It may have more bytes than it was asked to keep.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.copied.len() + self.referred as usize
    }

    /// Starts loading the place of its next reference.
    #[inline]
    pub(super) fn prefetch(&self) {
        if let Some(last) = self.references.last() {
            prefetch(last);
        }
    }

    fn memory(&self) -> usize {
        self.references.capacity() * size_of::<CaptureRef>()
    }
}

/// The memory of a pipeline's windows.
#[derive(Default)]
pub(super) struct WindowPool {
    pub blocks: Blocks,
    spares: Vec<Vec<CaptureRef>>,
    /// Bytes on their way from a capture to the blocks.
    in_transit: Vec<u8>,
}

impl WindowPool {
    pub(super) fn new(limit: usize) -> Self {
        Self { blocks: Blocks::new(limit), ..Self::default() }
    }

    /// Adds `bytes` to a window, which need keep only its last `kept` before them.
    /// Without memory for that, it empties the window and returns false.
    ///
    /// Bytes that a waiting rule will want again are copied while there is plenty of room, since that costs less than a read.
    #[inline]
    pub(super) fn append(
        &mut self,
        window: &mut Window,
        kept: usize,
        bytes: &[u8],
        is_wanted_again: bool,
        captures: &Captures,
    ) -> bool {
        if window.copied.len() > 0 {
            self.blocks.keep_last(&mut window.copied, kept.saturating_sub(window.referred as usize));
        }
        if is_wanted_again && self.blocks.can_spare(kept + bytes.len()) {
            return self.append_copy(window, kept, bytes, captures);
        }
        let is_worth_a_reference = bytes.len() >= BYTES_PER_REFERENCE
            || window.copied.len() == 0
                && window.references.len() < FEW_REFERENCES + window.len() / BYTES_PER_REFERENCE;
        match captures.refer_to(bytes).filter(|_| is_worth_a_reference) {
            Some(reference)
                if window.references.len() < window.references.capacity() || self.make_room(window, kept) =>
            {
                window.references.push(reference);
                window.referred += bytes.len() as u32;
                true
            }
            _ => self.append_copy(window, kept, bytes, captures),
        }
    }

    /// Makes room for a reference, and returns whether that was possible.
    fn make_room(&mut self, window: &mut Window, kept: usize) -> bool {
        let mut passed: usize = 0;
        for reference in &window.references {
            if window.referred as usize - reference.size() < kept {
                break;
            }
            window.referred -= reference.size() as u32;
            passed += 1;
        }
        if passed > 0 {
            self.blocks.clear(&mut window.copied);
            window.references.drain(..passed);
        }
        if 4 * passed > window.references.capacity() {
            return true;
        }
        let memory = window.memory();
        if !self.blocks.has_room(memory) {
            return false;
        }
        if memory == 0 {
            window.references = self.spares.pop().unwrap_or_default();
        }
        window.references.reserve(window.references.len().max(8));
        self.blocks.recount(memory, window.memory());
        true
    }

    fn append_copy(&mut self, window: &mut Window, kept: usize, bytes: &[u8], captures: &Captures) -> bool {
        if window.referred > 0 {
            self.in_transit.clear();
            read_last(&window.references, kept, captures, &mut self.in_transit);
            if kept < window.referred as usize {
                self.blocks.clear(&mut window.copied);
            }
            self.forget_references(window);
            if !self.blocks.append(&mut window.copied, &self.in_transit) {
                return false;
            }
        }
        self.blocks.append(&mut window.copied, bytes)
    }

    #[inline]
    fn forget_references(&mut self, window: &mut Window) {
        self.blocks.recount(window.memory(), 0);
        window.referred = 0;
        let mut references = std::mem::take(&mut window.references);
        if (1..=LONGEST_SPARE).contains(&references.capacity()) && self.spares.len() < MOST_SPARES {
            references.clear();
            self.spares.push(references);
        }
    }

    #[inline]
    pub(super) fn clear(&mut self, window: &mut Window) {
        self.blocks.clear(&mut window.copied);
        self.forget_references(window);
    }

    /// Appends the window's last `len` bytes to `out`, or all if it has fewer.
    pub(super) fn copy_last(&self, window: &Window, len: usize, captures: &Captures, out: &mut Vec<u8>) {
        if let Some(copied @ 1..) = len.checked_sub(window.referred as usize) {
            self.blocks.copy_last(&window.copied, copied, out);
        }
        read_last(&window.references, len, captures, out);
    }
}

/// Appends the last `len` bytes that `references` stand for, or all if they are fewer.
fn read_last(references: &[CaptureRef], len: usize, captures: &Captures, out: &mut Vec<u8>) {
    let total: usize = references.iter().map(|reference| reference.size()).sum();
    let mut skipped = total.saturating_sub(len);
    for &reference in references {
        if skipped < reference.size() {
            captures.read(reference, skipped, out);
        }
        skipped = skipped.saturating_sub(reference.size());
    }
}
