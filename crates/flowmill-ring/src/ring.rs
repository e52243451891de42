//! The ring and its two handles.
//!
//! Indices count items since the start and wrap around `usize`. The slots from `head` up to `tail`
//! hold items and belong to the consumer; all others belong to the producer. A release store of an
//! index hands slots over, and the other side's acquire load takes them.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::CachePadded;

use crate::sync::{Arc, AtomicBool, AtomicUsize, UnsafeCell};

#[repr(transparent)]
struct Slot<T>(UnsafeCell<MaybeUninit<T>>);

impl<T> Slot<T> {
    /// # Safety
    /// The slot must belong to the caller's side.
    #[inline(always)]
    unsafe fn put(&self, item: T) {
        // SAFETY: the other side does not touch a slot that it does not own.
        self.0.with_mut(|slot| unsafe { slot.write(MaybeUninit::new(item)) });
    }

    /// # Safety
    /// The slot must belong to the caller's side and hold an item, which is then given up.
    #[inline(always)]
    unsafe fn take(&self) -> T {
        // SAFETY: as the caller promises.
        self.0.with_mut(|slot| unsafe { slot.read().assume_init() })
    }
}

/// Runs of slots move with one `memcpy`, which has wider vectors than a loop. loom must see each slot.
impl<T> Slot<T> {
    /// # Safety
    /// The slots must belong to the caller's side, and be no more than `items`.
    #[inline(always)]
    unsafe fn put_run(run: &[Self], items: &[T])
    where
        T: Copy,
    {
        // SAFETY: as the caller promises. Outside loom a slot is laid out as an item in a cell.
        unsafe {
            if cfg!(loom) {
                run.iter().zip(items).for_each(|(slot, item)| slot.put(*item));
            } else {
                items.as_ptr().copy_to_nonoverlapping(run.as_ptr().cast_mut().cast(), run.len());
            }
        }
    }

    /// # Safety
    /// As for [`take`](Self::take), and `out` must have room.
    #[inline(always)]
    unsafe fn take_run(run: &[Self], out: &mut Vec<T>) {
        // SAFETY: as the caller promises. Outside loom a slot is laid out as an item in a cell.
        unsafe {
            if cfg!(loom) {
                out.extend(run.iter().map(|slot| slot.take()));
            } else {
                out.as_mut_ptr().add(out.len()).copy_from_nonoverlapping(run.as_ptr().cast(), run.len());
                out.set_len(out.len() + run.len());
            }
        }
    }
}

// SAFETY: a slot belongs to one side at a time, so items move between threads but are never shared.
unsafe impl<T: Send> Sync for Slot<T> {}

/// A power of two of slots. Each handle has its own pointer to them, which spares a load for each item.
struct Slots<T> {
    all: std::sync::Arc<[Slot<T>]>,
    /// The ones in use start on a cache line where they can, so that neighbouring batches share none.
    first: usize,
    mask: usize,
}

impl<T> Slots<T> {
    fn new(capacity: usize) -> Self {
        let spare = 64 / size_of::<Slot<T>>().max(1);
        let all: std::sync::Arc<[_]> =
            (0..capacity + spare).map(|_| Slot(UnsafeCell::new(MaybeUninit::uninit()))).collect();
        Self { first: all.as_ptr().align_offset(64).min(spare), all, mask: capacity - 1 }
    }

    fn share(&self) -> Self {
        Self { all: self.all.clone(), ..*self }
    }

    #[inline(always)]
    fn at(&self, index: usize) -> &Slot<T> {
        // SAFETY: there are more than `mask` slots from `first` on.
        unsafe { self.all.get_unchecked(self.first + (index & self.mask)) }
    }

    /// `count` slots from `index` on, as the runs before and after the wrap.
    #[inline(always)]
    fn runs(&self, index: usize, count: usize) -> [&[Slot<T>]; 2] {
        let (front, back) = self.all[self.first..][..self.mask + 1].split_at(index & self.mask);
        let first = count.min(back.len());
        [&back[..first], &front[..count - first]]
    }
}

struct Shared<T> {
    head: CachePadded<AtomicUsize>,
    tail: CachePadded<AtomicUsize>,
    closed: AtomicBool,
    slots: Slots<T>,
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        let head = self.head.load(Acquire);
        for slot in self.slots.runs(head, self.tail.load(Acquire).wrapping_sub(head)).into_iter().flatten() {
            // SAFETY: both handles are gone, and these slots hold the items that were never popped.
            drop(unsafe { slot.take() });
        }
    }
}

/// Makes a ring for `capacity` items, rounded up to a power of two.
pub fn ring<T>(capacity: usize) -> (Producer<T>, Consumer<T>) {
    let capacity = capacity.next_power_of_two();
    let slots = Slots::new(capacity);
    let shared = Arc::new(Shared {
        head: CachePadded::new(AtomicUsize::new(0)),
        tail: CachePadded::new(AtomicUsize::new(0)),
        closed: AtomicBool::new(false),
        slots: slots.share(),
    });
    let producer = Producer { shared: shared.clone(), slots: slots.share(), tail: 0, limit: capacity };
    (producer, Consumer { shared, slots, head: 0, tail: 0, stride_mask: (capacity - 1) / 64 })
}

/// The writing end of a ring. Dropping it publishes what is staged and closes the ring.
pub struct Producer<T> {
    shared: Arc<Shared<T>>,
    slots: Slots<T>,
    /// The next slot to write. It is ahead of the shared tail by the staged items.
    tail: usize,
    /// The consumer's head as last seen, plus the capacity.
    limit: usize,
}

impl<T> Producer<T> {
    /// Free slots. The consumer's index is read only if fewer than `wanted` are known.
    #[inline(always)]
    fn room(&mut self, wanted: usize) -> usize {
        if self.limit.wrapping_sub(self.tail) < wanted {
            self.limit = self.shared.head.load(Acquire).wrapping_add(self.slots.mask + 1);
        }
        self.limit.wrapping_sub(self.tail)
    }

    /// Adds an item that the consumer will see after the next [`publish`](Self::publish).
    /// A full ring gives the item back.
    #[inline]
    pub fn stage(&mut self, item: T) -> Result<(), T> {
        if self.room(1) == 0 {
            return Err(item);
        }
        let tail = self.tail;
        // SAFETY: there is room, so the slot at the tail is the producer's.
        unsafe { self.slots.at(tail).put(item) };
        self.tail = tail.wrapping_add(1);
        Ok(())
    }

    /// Makes all staged items visible with one store.
    #[inline]
    pub fn publish(&mut self) {
        self.shared.tail.store(self.tail, Release);
    }

    /// Adds and publishes an item. A full ring gives it back.
    #[inline]
    pub fn push(&mut self, item: T) -> Result<(), T> {
        self.stage(item)?;
        self.publish();
        Ok(())
    }

    /// Adds and publishes as many of `items` as fit, and returns their number.
    #[inline]
    pub fn push_slice(&mut self, items: &[T]) -> usize
    where
        T: Copy,
    {
        let count = self.room(items.len()).min(items.len());
        if count == 0 {
            return 0;
        }
        let [first, second] = self.slots.runs(self.tail, count);
        // SAFETY: there is room for `count` items, so these slots are the producer's.
        unsafe {
            Slot::put_run(first, items);
            if !second.is_empty() {
                Slot::put_run(second, &items[first.len()..]);
            }
        }
        self.tail = self.tail.wrapping_add(count);
        self.publish();
        count
    }

    /// The items staged or published whose slots the consumer has not given back.
    pub fn backlog(&self) -> usize {
        self.tail.wrapping_sub(self.shared.head.load(Acquire))
    }
}

impl<T> Drop for Producer<T> {
    fn drop(&mut self) {
        self.publish();
        self.shared.closed.store(true, Release);
    }
}

/// The reading end of a ring.
pub struct Consumer<T> {
    shared: Arc<Shared<T>>,
    slots: Slots<T>,
    head: usize,
    /// The producer's tail as last seen.
    tail: usize,
    stride_mask: usize,
}

impl<T> Consumer<T> {
    /// Published items. The producer's index is read only if fewer than `wanted` are known.
    #[inline(always)]
    fn ready(&mut self, wanted: usize) -> usize {
        if self.tail.wrapping_sub(self.head) < wanted {
            self.tail = self.shared.tail.load(Acquire);
        }
        self.tail.wrapping_sub(self.head)
    }

    #[inline(always)]
    fn release(&mut self) {
        self.shared.head.store(self.head, Release);
    }

    /// Takes the oldest item.
    ///
    /// A producer that waits for room would pull the head's cache line away after each item. So while
    /// more are known to wait, slots go back a 64th of the ring at a time.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        if self.ready(1) == 0 {
            return None;
        }
        // SAFETY: the slot at the head is published, and the head moves past it next.
        let item = unsafe { self.slots.at(self.head).take() };
        self.head = self.head.wrapping_add(1);
        if self.head & self.stride_mask == 0 || self.head == self.tail {
            self.release();
        }
        Some(item)
    }

    /// Moves up to `most` items to the end of `out`, and returns their number.
    #[inline]
    pub fn pop_into(&mut self, out: &mut Vec<T>, most: usize) -> usize {
        let count = self.ready(most).min(most);
        if count == 0 {
            return 0;
        }
        out.reserve(count);
        for run in self.slots.runs(self.head, count).into_iter().filter(|run| !run.is_empty()) {
            // SAFETY: these slots are published. `out` has room, so nothing can unwind before the
            // head moves past them.
            unsafe { Slot::take_run(run, out) };
        }
        self.head = self.head.wrapping_add(count);
        self.release();
        count
    }

    /// Whether the producer is gone and every item has been popped.
    pub fn is_finished(&mut self) -> bool {
        self.shared.closed.load(Acquire) && self.ready(1) == 0
    }
}

impl<T> Drop for Consumer<T> {
    fn drop(&mut self) {
        self.release();
    }
}
