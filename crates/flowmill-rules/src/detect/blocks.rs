//! Copies of bytes that rules may look back on, as chains of small blocks from one pool.
//!
//! Most are never read again, so a chain grows and slides without moving any.

use std::collections::VecDeque;

use flowmill_capture::prefer_huge_pages;
use flowmill_packet::simd::prefetch;

const BLOCK: usize = 1024;
/// The blocks that are allocated together, which is enough for huge pages.
const SLAB: usize = 16 << 10;
/// How many blocks are loaded before they are needed.
const AHEAD: usize = 2;
/// A copy that only saves a later read is made while less than this is in use.
const LITTLE_USE: usize = 8 << 20;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Block([u8; BLOCK]);

/// A chain of blocks, of which all but the last are full.
#[derive(Default)]
pub(super) struct Chain {
    first: u32,
    last: u32,
    len: u32,
}

impl Chain {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }
}

#[derive(Default)]
pub(super) struct Blocks {
    slabs: Vec<Vec<Block>>,
    /// For each block, the one after it.
    next: Vec<u32>,
    /// The first block and the length of each free chain. They give a block in turn, so that there is
    /// time to load the link to the next.
    free: VecDeque<(u32, u32)>,
    used: usize,
    /// The most memory for blocks, and for the lists that go with them.
    limit: usize,
    listed: usize,
    /// Whether bytes have been refused.
    pub was_full: bool,
}

impl Blocks {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit: limit.min(BLOCK << 31), ..Self::default() }
    }

    /// Notes that a flow's list has changed its size.
    #[inline]
    pub(super) fn recount(&mut self, before: usize, after: usize) {
        self.listed = self.listed + after - before;
    }

    /// The most memory that would be in use with `len` more bytes.
    #[inline]
    fn memory_with(&self, len: usize) -> usize {
        (self.used + 1) * BLOCK + len + self.listed
    }

    #[inline]
    pub(super) fn has_room(&self, len: usize) -> bool {
        self.memory_with(len) <= self.limit
    }

    /// Whether a copy of `len` bytes that need not be made would leave plenty for those that must.
    #[inline]
    pub(super) fn can_spare(&self, len: usize) -> bool {
        self.memory_with(len) <= LITTLE_USE.min(self.limit / 8)
    }

    #[inline]
    fn block(&self, block: u32) -> &Block {
        &self.slabs[block as usize / SLAB][block as usize % SLAB]
    }

    #[inline]
    fn take(&mut self) -> u32 {
        self.used += 1;
        let Some((block, count)) = self.free.pop_front() else { return self.grow() };
        if count > 1 {
            self.free.push_back((self.next[block as usize], count - 1));
        }
        if let Some(&(later, _)) = self.free.get(AHEAD - 1) {
            prefetch(&self.next[later as usize]);
            prefetch(self.block(later));
        }
        block
    }

    #[inline]
    fn give_back(&mut self, first: u32, count: usize) {
        self.free.extend((count > 0).then_some((first, count as u32)));
        self.used -= count;
    }

    fn grow(&mut self) -> u32 {
        let (block, slab) = (self.next.len(), self.next.len() / SLAB);
        if slab == self.slabs.len() {
            let blocks: Vec<Block> = Vec::with_capacity(SLAB);
            // Little traffic never fills the first, and should not pay for a huge page.
            if slab > 0 {
                prefer_huge_pages(blocks.as_ptr().cast()..blocks.as_ptr().wrapping_add(SLAB).cast());
            }
            self.slabs.push(blocks);
        }
        self.slabs[slab].push(Block([0; BLOCK]));
        self.next.push(0);
        block as u32
    }

    /// Without room for `bytes`, it empties the chain and returns false.
    #[inline]
    pub(super) fn append(&mut self, chain: &mut Chain, mut bytes: &[u8]) -> bool {
        if !self.has_room(bytes.len()) {
            self.clear(chain);
            self.was_full = true;
            return false;
        }
        while !bytes.is_empty() {
            let used = chain.len() % BLOCK;
            if used == 0 {
                let block = self.take();
                *(if chain.len == 0 { &mut chain.first } else { &mut self.next[chain.last as usize] }) =
                    block;
                chain.last = block;
            }
            let piece = bytes.split_off(..bytes.len().min(BLOCK - used)).unwrap_or_default();
            self.slabs[chain.last as usize / SLAB][chain.last as usize % SLAB].0[used..][..piece.len()]
                .copy_from_slice(piece);
            chain.len += piece.len() as u32;
        }
        true
    }

    /// Frees the blocks before the last `len` bytes.
    #[inline]
    pub(super) fn keep_last(&mut self, chain: &mut Chain, len: usize) {
        let count = chain.len().saturating_sub(len) / BLOCK;
        self.give_back(chain.first, count);
        chain.first = (0..count).fold(chain.first, |block, _| self.next[block as usize]);
        chain.len -= (count * BLOCK) as u32;
    }

    #[inline]
    pub(super) fn clear(&mut self, chain: &mut Chain) {
        self.give_back(chain.first, chain.len().div_ceil(BLOCK));
        chain.len = 0;
    }

    /// Appends the chain's last `len` bytes to `out`, or all if it has fewer.
    pub(super) fn copy_last(&self, chain: &Chain, len: usize, out: &mut Vec<u8>) {
        let (skipped, end) = (chain.len().saturating_sub(len), out.len() + chain.len().min(len));
        let links = std::iter::successors(Some(chain.first as usize), |&block| {
            self.next.get(block).map(|&next| next as usize)
        });
        let blocks = links
            .take(chain.len().div_ceil(BLOCK))
            .skip(skipped / BLOCK)
            .map(|block| self.block(block as u32));
        blocks.clone().take(AHEAD).for_each(prefetch);
        let (mut ahead, mut start) = (blocks.clone().skip(AHEAD), skipped % BLOCK);
        for block in blocks {
            ahead.next().into_iter().for_each(prefetch);
            out.extend_from_slice(&block.0[std::mem::take(&mut start)..]);
        }
        out.truncate(end);
    }
}
