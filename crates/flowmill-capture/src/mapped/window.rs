//! A capture's bytes, and giving their pages back behind the slowest reader.

use std::ops::Range;
use std::sync::Arc;

use crate::Recording;
use crate::memory::FileMap;

/// The unit in which pages are given back.
pub(crate) const WINDOW: usize = 4 << 20;

pub(crate) enum Contents {
    File(FileMap, Option<Arc<Recording>>),
    Memory(Arc<[u8]>, Arc<Recording>),
}

impl Contents {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::File(map, _) => map.bytes(),
            Self::Memory(bytes, _) => bytes,
        }
    }

    pub(crate) fn recording(&self) -> Option<&Arc<Recording>> {
        match self {
            Self::File(_, recording) => recording.as_ref(),
            Self::Memory(_, recording) => Some(recording),
        }
    }

    pub(crate) fn has_shrunk(&self) -> bool {
        matches!(self, Self::File(map, _) if map.has_shrunk())
    }

    pub(crate) fn populate(&self, range: Range<usize>) {
        if let Self::File(map, _) = self {
            map.populate(range);
        }
    }
}

/// A hold on the records that start in one window. Its pages are given back when it is dropped.
pub(crate) struct Window {
    pub contents: Arc<Contents>,
    pub index: usize,
}

impl Window {
    #[inline]
    pub(crate) fn has(&self, offset: usize) -> bool {
        offset / WINDOW == self.index
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if let Contents::File(map, _) = &*self.contents {
            // Reading this window may have faulted the end of the one before back in.
            map.release(self.index.saturating_sub(1) * WINDOW..(self.index + 1) * WINDOW);
        }
    }
}
