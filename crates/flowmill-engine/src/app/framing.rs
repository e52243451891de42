//! The bytes of a stream that wait until a parser has as many as it needs.

use flowmill_core::internal::Unread;

/// The most bytes that a parser may wait for.
pub(super) const MOST_NEEDED: usize = 32 << 20;
/// The most memory that is kept for the next message.
const MOST_SPARE: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Frame {
    /// The unread bytes, from `start` on.
    bytes: Vec<u8>,
    start: usize,
    needed: usize,
}

impl Frame {
    #[inline]
    pub(super) fn unread(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(super) fn memory(&self) -> usize {
        self.bytes.capacity()
    }

    /// Adds the stream's next bytes, and returns whether there are now as many as are needed.
    #[inline]
    pub(super) fn extend(&mut self, bytes: &[u8]) -> bool {
        self.bytes.extend_from_slice(bytes);
        self.unread().len() >= self.needed
    }

    /// Keeps what a parser has left of the frame's own bytes, or if it was empty, of `input`.
    pub(super) fn keep(&mut self, unread: Unread, needed: usize, input: &[u8]) {
        self.needed = needed;
        match unread {
            Unread::Last(len) if self.is_empty() => self.bytes.extend_from_slice(&input[input.len() - len..]),
            Unread::Last(len) => self.start = self.bytes.len() - len,
            Unread::Other(bytes) => *self = Self { bytes, start: 0, needed },
        }
        // Moving the rest down only when it is the smaller part keeps the work linear.
        if self.start > 0 && 2 * self.start >= self.bytes.len() {
            self.bytes.drain(..std::mem::take(&mut self.start));
            self.bytes.shrink_to(MOST_SPARE);
        }
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(MOST_SPARE);
        self.start = 0;
    }
}
