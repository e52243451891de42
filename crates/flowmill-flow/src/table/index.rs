//! From a hash to a slot, in one cache line.
//!
//! A bucket holds twelve slots, a byte of each one's hash, and the number of entries that found the
//! bucket full and went on to the next. A search ends at a bucket that nothing has passed, so
//! removal leaves no tombstone.
//!
//! Room for a full table is reserved, and only as much is used as the flows need. Spread over all of
//! it, they would cost a cache and a TLB miss for every packet.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use flowmill_packet::simd::{positions, prefetch_at};

use super::Slot;

const WIDTH: usize = 12;
/// The most entries for each bucket.
const LOAD: usize = 8;
const FIRST_BUCKETS: usize = 1024;
const LINE: usize = size_of::<Bucket>();

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Bucket {
    /// Twelve tags, where 0 is a free place, and then the count of entries that passed.
    control: [u8; 16],
    slots: [[u8; 4]; WIDTH],
}

impl Bucket {
    #[inline(always)]
    fn passed(&self) -> u32 {
        bytemuck::pod_read_unaligned(&self.control[WIDTH..])
    }

    fn add_passed(&mut self, change: i32) {
        let passed = self.passed().wrapping_add_signed(change);
        self.control[WIDTH..].copy_from_slice(&passed.to_ne_bytes());
    }

    /// The first place with `tag` whose slot `accept` takes.
    #[inline(always)]
    fn find(&self, tag: u8, mut accept: impl FnMut(Slot) -> bool) -> Option<(usize, Slot)> {
        let mut places = positions(&self.control, tag);
        while let Some(&slot) = self.slots.get(places.trailing_zeros() as usize) {
            if accept(Slot::from_ne_bytes(slot)) {
                return Some((places.trailing_zeros() as usize, Slot::from_ne_bytes(slot)));
            }
            places &= places - 1;
        }
        None
    }
}

pub(super) struct Index {
    /// The buckets lie here from `first` on, where a cache line starts.
    bytes: Vec<u8>,
    first: usize,
    mask: usize,
}

#[inline(always)]
fn tag(hash: u64) -> u8 {
    ((hash >> 56) as u8).max(1)
}

impl Index {
    pub(super) fn new(capacity: usize, advise: impl Fn(Range<*const u8>)) -> Option<Self> {
        let buckets = capacity.div_ceil(LOAD).next_power_of_two();
        let bytes: Vec<u8> = bytemuck::try_zeroed_vec((buckets + 1) * LINE).ok()?;
        advise(bytes.as_ptr_range());
        Some(Self {
            first: bytes.as_ptr().align_offset(LINE) % LINE,
            bytes,
            mask: buckets.min(FIRST_BUCKETS) - 1,
        })
    }

    /// The entries that fit before it must [`double`](Self::double).
    #[inline]
    pub(super) fn room(&self) -> usize {
        (self.mask + 1) * LOAD
    }

    /// Takes twice the buckets, all empty. The room must be less than the capacity.
    pub(super) fn double(&mut self) {
        self.bytes[self.first..][..(self.mask + 1) * LINE].fill(0);
        self.mask = self.mask * 2 + 1;
    }

    /// Where the bucket lies that is `step` buckets after the home of `hash`.
    #[inline(always)]
    fn offset(&self, hash: u64, step: usize) -> usize {
        self.first + ((hash as usize).wrapping_add(step) & self.mask) * LINE
    }

    #[inline(always)]
    fn bucket(&self, hash: u64, step: usize) -> &Bucket {
        bytemuck::from_bytes(&self.bytes[self.offset(hash, step)..][..LINE])
    }

    #[inline(always)]
    fn bucket_mut(&mut self, hash: u64, step: usize) -> &mut Bucket {
        let offset = self.offset(hash, step);
        bytemuck::from_bytes_mut(&mut self.bytes[offset..][..LINE])
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, hash: u64) {
        prefetch_at(&self.bytes, self.offset(hash, 0));
    }

    /// The slot that `hash` most likely means, judged by its home bucket alone, or else slot 0.
    #[inline(always)]
    pub(super) fn guess(&self, hash: u64) -> Slot {
        let bucket = self.bucket(hash, 0);
        let place = positions(&bucket.control, tag(hash)).trailing_zeros() as usize;
        std::hint::select_unpredictable(
            place < WIDTH,
            Slot::from_ne_bytes(bucket.slots[place.min(WIDTH - 1)]),
            0,
        )
    }

    #[inline(always)]
    pub(super) fn find(&self, hash: u64, mut accept: impl FnMut(Slot) -> bool) -> Option<Slot> {
        for step in 0..=self.mask {
            let bucket = self.bucket(hash, step);
            if let Some((_, slot)) = bucket.find(tag(hash), &mut accept) {
                return Some(slot);
            } else if bucket.passed() == 0 {
                break;
            }
        }
        None
    }

    /// There is always a free place, as the table holds at most `LOAD` entries for each bucket.
    #[inline]
    pub(super) fn insert(&mut self, hash: u64, slot: Slot) {
        for step in 0..=self.mask {
            let bucket = self.bucket_mut(hash, step);
            if let Some((place, _)) = bucket.find(0, |_| true) {
                (bucket.control[place], bucket.slots[place]) = (tag(hash), slot.to_ne_bytes());
                return;
            }
            bucket.add_passed(1);
        }
    }

    /// `slot` must have been inserted under `hash`.
    #[inline]
    pub(super) fn remove(&mut self, hash: u64, slot: Slot) {
        for step in 0..=self.mask {
            let bucket = self.bucket_mut(hash, step);
            if let Some((place, _)) = bucket.find(tag(hash), |found| found == slot) {
                bucket.control[place] = 0;
                return;
            }
            bucket.add_passed(-1);
        }
    }
}
