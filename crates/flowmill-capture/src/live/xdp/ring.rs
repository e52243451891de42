//! The rings that an AF_XDP socket shares with the kernel.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memmap2::{MmapOptions, MmapRaw};
use rustix::net::xdp::{XdpRingFlags, XdpRingOffset};

/// One end of a ring of `T`, which is an address or a descriptor. It either pushes or pops.
pub(super) struct Ring<T> {
    map: MmapRaw,
    offsets: XdpRingOffset,
    size: u32,
    /// This end's index, which is ahead of the shared one until it is published.
    at: u32,
    items: PhantomData<T>,
}

impl<T: Copy> Ring<T> {
    /// # Safety
    /// The socket's ring at `page` must have these offsets, and `size` items of type `T`.
    pub(super) unsafe fn map(
        socket: &OwnedFd,
        page: u64,
        offsets: XdpRingOffset,
        size: u32,
    ) -> io::Result<Self> {
        let len = offsets.desc as usize + size as usize * size_of::<T>();
        let map = MmapOptions::new().offset(page).len(len).populate().map_raw(socket.as_raw_fd())?;
        Ok(Self { map, offsets, size, at: 0, items: PhantomData })
    }

    #[inline]
    fn word(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel gave the offset, of an aligned word in the mapping that it too accesses atomically.
        unsafe { AtomicU32::from_ptr(self.map.as_mut_ptr().add(offset as usize).cast()) }
    }

    /// The place at this end's index, which then moves on.
    #[inline]
    fn next(&mut self) -> *mut T {
        let index = (self.at & (self.size - 1)) as usize;
        self.at = self.at.wrapping_add(1);
        self.map.as_mut_ptr().wrapping_add(self.offsets.desc as usize).cast::<T>().wrapping_add(index)
    }

    /// For a ring that is pushed to, the items that the kernel has not taken.
    #[inline]
    pub(super) fn untaken(&self) -> u32 {
        self.at.wrapping_sub(self.word(self.offsets.consumer).load(Acquire))
    }

    /// Gives the kernel as many of `items` as there is room for.
    #[inline]
    pub(super) fn push(&mut self, items: impl Iterator<Item = T>) {
        for item in items.take((self.size - self.untaken()) as usize) {
            // SAFETY: the place is in the mapping, and the kernel is done with it.
            unsafe { self.next().write(item) };
        }
        self.word(self.offsets.producer).store(self.at, Release);
    }

    /// For a ring that is popped from, the items that wait.
    #[inline]
    pub(super) fn waiting(&self) -> u32 {
        self.word(self.offsets.producer).load(Acquire).wrapping_sub(self.at)
    }

    /// Takes up to `most` items, and returns whether that left none.
    #[inline]
    pub(super) fn pop(&mut self, most: usize, mut take: impl FnMut(T)) -> bool {
        let waiting = self.waiting() as usize;
        for _ in 0..waiting.min(most) {
            // SAFETY: the place is in the mapping, and the kernel has published an item there.
            take(unsafe { self.next().read() });
        }
        self.word(self.offsets.consumer).store(self.at, Release);
        waiting <= most
    }

    /// Whether the kernel looks at the ring only after a system call.
    #[inline]
    pub(super) fn needs_wakeup(&self) -> bool {
        self.offsets
            .flags
            .is_none_or(|at| self.word(at).load(Relaxed) & XdpRingFlags::XDP_RING_NEED_WAKEUP.bits() != 0)
    }
}
