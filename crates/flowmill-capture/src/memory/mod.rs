//! Mapping files, and advice to the kernel about pages.

mod allocator;
#[cfg(target_os = "linux")]
mod shrinking;
mod usable;

pub use allocator::ExitingAllocator;
pub use usable::usable_memory;

use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::{Mmap, MmapOptions};

/// The first bytes of a file, mapped for reading from front to back.
pub(crate) struct FileMap {
    /// It comes first, so that it is dropped while the addresses are still the mapping's.
    #[cfg(target_os = "linux")]
    guard: shrinking::Guard,
    map: Mmap,
}

impl FileMap {
    pub(crate) fn new(file: &File, len: usize) -> io::Result<Self> {
        // SAFETY: the mapping is read-only, and every offset taken from it is checked before use.
        // Appending to the file is harmless, and the guard deals with truncation. Rewriting it during the run
        // is ruled out by the documentation of `PcapFile`, as for any program that maps its input.
        let map = unsafe { MmapOptions::new().len(len).map(file)? };
        #[cfg(unix)]
        let _ = map.advise(memmap2::Advice::Sequential);
        Ok(Self {
            // SAFETY: the range is a read-only mapping of a file, and it is unmapped after the guard is dropped.
            #[cfg(target_os = "linux")]
            guard: unsafe { shrinking::Guard::new(map.as_ptr_range()) },
            map,
        })
    }

    /// Whether a read has gone beyond the end of the file. All from there on then reads as zeros.
    #[inline]
    pub(crate) fn has_shrunk(&self) -> bool {
        #[cfg(target_os = "linux")]
        return self.guard.has_shrunk();
        #[cfg(not(target_os = "linux"))]
        false
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// Has the pages of `range` mapped, since a prefetch reaches no others.
    ///
    /// It reads a byte here and there. `MADV_POPULATE_READ` costs the kernel more, because it visits every page.
    pub(crate) fn populate(&self, range: Range<usize>) {
        /// How much Linux maps around a fault.
        const STRETCH: usize = 64 << 10;
        std::hint::black_box(
            range.step_by(STRETCH).filter_map(|at| self.map.get(at)).fold(0, |sum, byte| sum | byte),
        );
    }

    /// Takes `range` out of the process's resident memory. It stays readable.
    pub(crate) fn release(&self, range: Range<usize>) {
        #[cfg(not(unix))]
        let _ = range;
        #[cfg(unix)]
        if let len @ 1.. = range.end.min(self.map.len()).saturating_sub(range.start) {
            // SAFETY: the range is within a shared mapping of a file, so a later read faults the
            // same bytes back in.
            let _ = unsafe {
                self.map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, len)
            };
        }
    }
}

/// Asks for huge pages under a large table that is read at random, to spare page faults and TLB misses.
/// The kernel may decline.
pub fn prefer_huge_pages(table: Range<*const u8>) {
    #[cfg(target_os = "linux")]
    {
        const HUGE: usize = 2 << 20;
        let skipped = table.start.align_offset(HUGE);
        let len = table.end.addr().saturating_sub(table.start.addr()).saturating_sub(skipped) / HUGE * HUGE;
        if len > 0 {
            let start = table.start.wrapping_add(skipped).cast_mut().cast();
            // SAFETY: this advice changes no byte and no permission, whatever lies at the addresses.
            let _ = unsafe { rustix::mm::madvise(start, len, rustix::mm::Advice::LinuxHugepage) };
        }
    }
    let _ = table;
}
