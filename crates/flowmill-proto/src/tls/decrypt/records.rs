//! Cutting one direction's stream into whole records, and finding them again after a gap.

use crate::common::wire::split_up_to;
use crate::tls::record::{self, HEADER};

#[derive(Default)]
pub(super) struct Records {
    /// The start of the record under way.
    begun: Vec<u8>,
    /// The rest of a record that a gap has spoilt.
    spoilt: usize,
    /// Whether a header is being searched for.
    is_lost: bool,
}

impl Records {
    /// The length of the record that starts with `bytes`, once its header is whole and can be one.
    fn whole_len(&self, bytes: &[u8]) -> Option<usize> {
        let header: [u8; HEADER] = *bytes.first_chunk()?;
        let (_, len) = record::read_header(header).filter(|_| !self.is_lost || header[2] == 3)?;
        Some(HEADER + len)
    }

    /// Gives `take` each record that `bytes` complete, with its header.
    pub(super) fn read(&mut self, mut bytes: &[u8], mut take: impl FnMut(&[u8])) {
        self.spoilt -= split_up_to(&mut bytes, self.spoilt).len();
        while !bytes.is_empty() {
            if self.begun.is_empty()
                && let Some(record) = self.whole_len(bytes).and_then(|len| bytes.split_off(..len))
            {
                self.is_lost = false;
                take(record);
                continue;
            }
            let missing = self.whole_len(&self.begun).unwrap_or(HEADER) - self.begun.len();
            self.begun.extend_from_slice(split_up_to(&mut bytes, missing));
            match self.whole_len(&self.begun) {
                Some(len) if len == self.begun.len() => {
                    self.is_lost = false;
                    take(&std::mem::take(&mut self.begun));
                }
                Some(len) => self.begun.reserve_exact(len - self.begun.len()),
                None if self.begun.len() == HEADER => {
                    self.is_lost = true;
                    self.begun.remove(0);
                }
                None => {}
            }
        }
    }

    /// Passes over `len` lost bytes, and returns the most records that may be lost with them.
    pub(super) fn pass_gap(&mut self, len: u64) -> u64 {
        /// A header, one byte and the shortest tag.
        const SHORTEST: u64 = HEADER as u64 + 9;
        let left = self.whole_len(&self.begun).map_or(self.spoilt, |whole| whole - self.begun.len()) as u64;
        self.begun = Vec::new();
        self.spoilt = left.saturating_sub(len) as usize;
        self.is_lost |= len > left;
        1 + len.saturating_sub(left).div_ceil(SHORTEST)
    }

    pub(super) fn memory(&self) -> usize {
        self.begun.capacity()
    }
}
