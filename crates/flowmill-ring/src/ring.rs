//! The ring and its two handles.
//!
//! Indices count items since the start and wrap around `usize`. The slots from `head` up to `tail`
//! hold items and belong to the consumer; all others belong to the producer. A release store of an
//! index hands slots over, and the other side's acquire load takes them.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::CachePadded;

use crate::sync::{Arc, AtomicBool, AtomicUsize, UnsafeCell};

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

struct Shared<T> {
    head: CachePadded<AtomicUsize>,
    tail: CachePadded<AtomicUsize>,
    closed: AtomicBool,
    /// The length is a power of two.
    slots: Box<[Slot<T>]>,
}

// SAFETY: a slot belongs to one side at a time, so items move between threads but are never shared.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Shared<T> {
    #[inline(always)]
    fn slot(&self, index: usize) -> &Slot<T> {
        // SAFETY: the length is a power of two, so the masked index is below it.
        unsafe { self.slots.get_unchecked(index & (self.slots.len() - 1)) }
    }

    /// `count` slots from `index` on, as the runs before and after the wrap.
    #[inline(always)]
    fn runs(&self, index: usize, count: usize) -> [&[Slot<T>]; 2] {
        let (front, back) = self.slots.split_at(index & (self.slots.len() - 1));
        let first = count.min(back.len());
        [&back[..first], &front[..count - first]]
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        let head = self.head.load(Acquire);
        for slot in self.runs(head, self.tail.load(Acquire).wrapping_sub(head)).into_iter().flatten() {
            // SAFETY: both handles are gone, and these slots hold the items that were never popped.
            drop(unsafe { slot.take() });
        }
    }
}

/// Makes a ring for `capacity` items, rounded up to a power of two.
pub fn ring<T>(capacity: usize) -> (Producer<T>, Consumer<T>) {
    let capacity = capacity.next_power_of_two();
    let shared = Arc::new(Shared {
        head: CachePadded::new(AtomicUsize::new(0)),
        tail: CachePadded::new(AtomicUsize::new(0)),
        closed: AtomicBool::new(false),
        slots: (0..capacity).map(|_| Slot(UnsafeCell::new(MaybeUninit::uninit()))).collect(),
    });
    (Producer { shared: shared.clone(), tail: 0, limit: capacity }, Consumer { shared, head: 0, tail: 0 })
}

/// The writing end of a ring. Dropping it publishes what is staged and closes the ring.
pub struct Producer<T> {
    shared: Arc<Shared<T>>,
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
            self.limit = self.shared.head.load(Acquire).wrapping_add(self.shared.slots.len());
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
        unsafe { self.shared.slot(tail).put(item) };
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
        let mut rest = items;
        for run in self.shared.runs(self.tail, count) {
            for (slot, item) in run.iter().zip(rest) {
                // SAFETY: there is room for `count` items, so these slots are the producer's.
                unsafe { slot.put(*item) };
            }
            rest = &rest[run.len()..];
        }
        self.tail = self.tail.wrapping_add(count);
        self.publish();
        count
    }

    /// The items staged or published and not yet popped.
    pub fn backlog(&self) -> usize {
        self.tail.wrapping_sub(self.shared.head.load(Acquire))
    }

    /// Whether the consumer is gone.
    pub fn is_closed(&self) -> bool {
        self.shared.closed.load(Acquire)
    }
}

impl<T> Drop for Producer<T> {
    fn drop(&mut self) {
        self.publish();
        self.shared.closed.store(true, Release);
    }
}

/// The reading end of a ring. Dropping it closes the ring.
pub struct Consumer<T> {
    shared: Arc<Shared<T>>,
    head: usize,
    /// The producer's tail as last seen.
    tail: usize,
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
    fn release(&mut self, count: usize) {
        self.head = self.head.wrapping_add(count);
        self.shared.head.store(self.head, Release);
    }

    /// Takes the oldest item.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        if self.ready(1) == 0 {
            return None;
        }
        // SAFETY: the slot at the head is published, and the head moves past it next.
        let item = unsafe { self.shared.slot(self.head).take() };
        self.release(1);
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
        for run in self.shared.runs(self.head, count) {
            // SAFETY: these slots are published. `out` has room, so nothing can unwind before the
            // head moves past them.
            out.extend(run.iter().map(|slot| unsafe { slot.take() }));
        }
        self.release(count);
        count
    }

    /// Whether the producer is gone and every item has been popped.
    pub fn is_finished(&mut self) -> bool {
        self.shared.closed.load(Acquire) && self.ready(1) == 0
    }
}

impl<T> Drop for Consumer<T> {
    fn drop(&mut self) {
        self.shared.closed.store(true, Release);
    }
}
