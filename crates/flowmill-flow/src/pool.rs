//! Memory that is reused, so that the steady state allocates nothing.

use std::ops::{Index, IndexMut};

/// Byte buffers kept for reuse, in power-of-two sizes.
#[derive(Debug, Default)]
pub struct BufferPool {
    /// Class `n` holds buffers with a capacity of at least `1 << n`.
    classes: [Vec<Vec<u8>>; 18],
    held: usize,
}

impl BufferPool {
    const SMALLEST: usize = 64;
    /// Beyond this many bytes, returned buffers are freed.
    const MOST_HELD: usize = 8 << 20;

    /// A buffer that holds a copy of `bytes`.
    pub fn copy(&mut self, bytes: &[u8]) -> Vec<u8> {
        if bytes.is_empty() {
            return Vec::new();
        }
        let size = bytes.len().max(Self::SMALLEST).next_power_of_two();
        let kept = self.classes.get_mut(size.ilog2() as usize).and_then(Vec::pop);
        self.held -= kept.as_ref().map_or(0, Vec::capacity);
        let mut buffer = kept.unwrap_or_else(|| Vec::with_capacity(size));
        buffer.extend_from_slice(bytes);
        buffer
    }

    /// Takes a buffer back.
    pub fn put(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() >= Self::SMALLEST
            && self.held < Self::MOST_HELD
            && let Some(class) = self.classes.get_mut(buffer.capacity().ilog2() as usize)
        {
            self.held += buffer.capacity();
            buffer.clear();
            class.push(buffer);
        }
    }
}

/// Values behind small indices. A released value is handed out again as it was left, newest first,
/// so it keeps its buffers and is likely to be in the cache.
#[derive(Debug, Default)]
pub struct Slab<T> {
    values: Vec<T>,
    free: Vec<u32>,
}

impl<T: Default> Slab<T> {
    /// The index of a value that nobody uses.
    #[inline]
    pub fn acquire(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.values.push(T::default());
            self.values.len() as u32 - 1
        })
    }

    /// All values with their indices, whether in use or not.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(&self.values)
    }

    /// Offers the value at `index` for reuse.
    #[inline]
    pub fn release(&mut self, index: u32) {
        self.free.push(index);
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        &self.values[index as usize]
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.values[index as usize]
    }
}
