//! Putting the packets of several queues back in the order in which they arrived.
//!
//! The two directions of a flow may come through different threads, and one of those may be held up.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use flowmill_flow::Slab;

pub(super) struct ReorderQueue<T> {
    /// Each item's stamp, its turn among equal stamps, and its place.
    order: BinaryHeap<Reverse<(u64, u64, u32)>>,
    items: Slab<Option<T>>,
    turns: u64,
}

impl<T> ReorderQueue<T> {
    pub(super) fn new() -> Self {
        Self { order: BinaryHeap::new(), items: Slab::default(), turns: 0 }
    }

    #[inline]
    pub(super) fn push(&mut self, stamp: u64, item: T) {
        let place = self.items.acquire();
        self.items[place] = Some(item);
        self.turns += 1;
        self.order.push(Reverse((stamp, self.turns, place)));
    }

    /// The earliest stamp.
    #[inline]
    pub(super) fn first(&self) -> Option<u64> {
        self.order.peek().map(|first| first.0.0)
    }

    /// The earliest item, unless it is after `horizon`.
    #[inline]
    pub(super) fn pop(&mut self, horizon: u64) -> Option<T> {
        self.first().filter(|&stamp| stamp <= horizon)?;
        let Reverse((_, _, place)) = self.order.pop()?;
        self.items.release(place);
        self.items[place].take()
    }
}
