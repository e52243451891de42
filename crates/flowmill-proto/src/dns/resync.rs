//! Finding the next message in a TCP stream after a gap.
//!
//! Nothing marks a message's start, so every offset is tried. One whose length and header make sense becomes a
//! candidate, and the first candidate whose sections turn out to fill its length exactly is the next message.

use std::ops::Range;

use super::read;

/// A length and a header.
const START: usize = 14;
/// The most candidates at a time, which bounds the work for each byte.
const MAX_CANDIDATES: usize = 16;

#[derive(Default)]
pub(super) struct Resync {
    /// The stream from the first candidate or the first untried offset on.
    bytes: Vec<u8>,
    /// The first untried offset.
    next: usize,
    /// Where each candidate would lie, with its length before it.
    candidates: Vec<Range<usize>>,
}

/// The length of the message that may start so.
fn plausible_len(start: &[u8; START]) -> Option<usize> {
    let word = |index: usize| usize::from(u16::from_be_bytes(start.as_chunks().0[index]));
    let (len, flags, questions) = (word(0), word(2), word(3));
    let records = word(4) + word(5) + word(6);
    let is_known_opcode = matches!(flags >> 11 & 15, 0..=2 | 4..=6);
    // The shortest question has five bytes, and the shortest record eleven.
    let has_room = 12 + 5 * questions + 11 * records <= len;
    (is_known_opcode && questions <= 1 && questions + records > 0 && has_room).then_some(len)
}

impl Resync {
    pub(super) fn memory(&self) -> usize {
        self.bytes.capacity()
    }

    /// Takes the stream's next bytes. Once a message is found, it returns the stream from that one's length on.
    pub(super) fn search(&mut self, bytes: &[u8]) -> Option<&[u8]> {
        self.discard_passed();
        self.bytes.extend_from_slice(bytes);
        while let Some(start) = self.bytes[self.next..].first_chunk() {
            if let Some(len) = plausible_len(start) {
                if let Some(found) = self.verify(self.next) {
                    return Some(&self.bytes[found..]);
                }
                self.candidates.push(self.next..self.next + 2 + len);
                // Chance lengths are mostly long, so the candidate that ends last is the least likely.
                self.candidates.sort_by_key(|candidate| candidate.end);
                self.candidates.truncate(MAX_CANDIDATES);
            }
            self.next += 1;
        }
        self.verify(self.bytes.len()).map(|found| &self.bytes[found..])
    }

    /// Decides on the candidates that end by `end`, and returns the start of the first that is a message.
    fn verify(&mut self, end: usize) -> Option<usize> {
        let mut whole = self.candidates.extract_if(.., |candidate| candidate.end <= end);
        let found = whole.find(|candidate| read::is_sound(&self.bytes[candidate.start + 2..candidate.end]));
        found.map(|candidate| candidate.start)
    }

    fn discard_passed(&mut self) {
        let passed = self.candidates.iter().map(|candidate| candidate.start).min().unwrap_or(self.next);
        // Moving the rest down only when it is the smaller part keeps the work linear.
        if passed * 2 >= self.bytes.len() {
            self.bytes.drain(..passed);
            self.next -= passed;
            for candidate in &mut self.candidates {
                *candidate = candidate.start - passed..candidate.end - passed;
            }
        }
    }
}
