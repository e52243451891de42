//! The limit on what all parsers keep.
//!
//! Asking a state for its size at each packet would cost cache misses. But a state grows by at most twice the
//! bytes that it is given, and by what its parser reports. So only that is added up, and all states are
//! measured when the sum says that they may have reached the limit.

/// Something that keeps bytes for flows, each under an index.
pub(crate) trait MemoryHolder {
    /// Calls `note` with the index and the memory of each that has any.
    fn measure(&self, note: &mut dyn FnMut(u32, usize));
    /// Frees one.
    fn evict(&mut self, index: u32);
}

pub(super) struct Budget {
    limit: usize,
    /// How much more may be kept before the next audit.
    pub headroom: isize,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, headroom: limit.try_into().unwrap_or(isize::MAX) }
    }

    /// Frees the largest states until a quarter of the limit is left, unless an eighth is.
    pub(crate) fn audit(&mut self, holders: &mut [&mut dyn MemoryHolder]) {
        let mut total: usize = 0;
        holders.iter().for_each(|holder| holder.measure(&mut |_, bytes| total += bytes));
        let mut states: Vec<(usize, u32, u32)> = Vec::new();
        for (owner, holder) in (0..).zip(&*holders).filter(|_| total > self.limit - self.limit / 8) {
            holder.measure(&mut |index, bytes| states.push((bytes, owner, index)));
        }
        states.sort_unstable();
        while total > self.limit - self.limit / 4
            && let Some((bytes, owner, index)) = states.pop()
        {
            holders[owner as usize].evict(index);
            total -= bytes;
        }
        self.headroom = Self::new(self.limit - total).headroom;
    }
}
