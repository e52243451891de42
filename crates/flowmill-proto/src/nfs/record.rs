//! Joining the fragments of an RPC record over TCP (RFC 5531, 11).

/// A mark comes before each fragment.
pub(super) const MARK_LEN: usize = 4;
pub(super) const LAST_FRAGMENT: u8 = 0x80;

/// A record in several fragments. Offsets in it are those that it would have as a single one, behind one mark.
pub(super) struct Record {
    /// Its first bytes, until those have been read.
    pub start: Option<Vec<u8>>,
    /// What to add to an offset in the present fragment.
    pub shift: usize,
    /// Where the present fragment ends, and whether the record does so too.
    pub end: usize,
    pub is_last: bool,
}

impl Record {
    pub(super) fn new() -> Self {
        Self { start: Some(vec![0; MARK_LEN]), shift: 0, end: MARK_LEN, is_last: false }
    }

    /// Goes on with a fragment whose mark starts with `first`, and which has `len` bytes with that mark.
    pub(super) fn enter_fragment(&mut self, first: u8, len: usize) {
        self.shift = self.end - MARK_LEN;
        self.end = self.shift.saturating_add(len);
        self.is_last = first & LAST_FRAGMENT != 0;
    }
}
