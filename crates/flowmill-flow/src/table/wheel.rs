//! A timer wheel: one circular list of slots for each second.
//!
//! The links lie apart from the flows, eight bytes each, so moving a timer touches no other flow.

use flowmill_packet::simd::prefetch;

use super::Slot;
use crate::Tick;

/// Seconds in one turn. A timer further off than that comes up early and is set again.
pub(super) const SPOKES: usize = 4096;

#[derive(Clone, Copy)]
struct Link {
    previous: u32,
    next: u32,
}

pub(super) struct Wheel {
    /// The head of each spoke's list, and then a node for each slot. A node in no list links to itself.
    links: Vec<Link>,
}

fn alone(node: usize) -> Link {
    Link { previous: node as u32, next: node as u32 }
}

impl Wheel {
    pub(super) fn new(capacity: usize) -> Option<Self> {
        let mut links = super::reserved(SPOKES + capacity)?;
        links.extend((0..SPOKES).map(alone));
        Some(Self { links })
    }

    /// Makes a node for the next slot.
    pub(super) fn grow(&mut self) {
        self.links.push(alone(self.links.len()));
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, slot: Slot) {
        prefetch(&self.links[SPOKES + slot as usize]);
    }

    /// Moves `slot` to the end of the list for `tick`.
    #[inline]
    pub(super) fn set(&mut self, slot: Slot, tick: Tick) {
        self.cancel(slot);
        let (node, head) = (SPOKES + slot as usize, tick as usize % SPOKES);
        let last = std::mem::replace(&mut self.links[head].previous, node as u32);
        self.links[last as usize].next = node as u32;
        self.links[node] = Link { previous: last, next: head as u32 };
    }

    #[inline]
    pub(super) fn cancel(&mut self, slot: Slot) {
        let node = SPOKES + slot as usize;
        let Link { previous, next } = std::mem::replace(&mut self.links[node], alone(node));
        self.links[previous as usize].next = next;
        self.links[next as usize].previous = previous;
    }

    /// Takes the oldest slot off the list for `tick`.
    #[inline]
    pub(super) fn pop(&mut self, tick: Tick) -> Option<Slot> {
        let slot = self.links[tick as usize % SPOKES].next.checked_sub(SPOKES as u32)?;
        self.cancel(slot);
        Some(slot)
    }
}
