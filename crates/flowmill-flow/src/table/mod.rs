//! The flow table: a fixed number of slots, an index over them, and a deadline for each.

mod index;
mod wheel;

use std::ops::Range;

use flowmill_packet::simd::prefetch;
use flowmill_packet::{FlowKey, HashSeed};

use crate::Tick;
use index::Index;
use wheel::{SPOKES, Wheel};

/// A flow's place in its table. It is small, stays the same while the flow lives, and is then reused.
pub type Slot = u32;

/// A value that knows its flow.
pub trait Keyed {
    /// The key, which must not change.
    fn key(&self) -> &FlowKey;
}

/// The deadline of a slot without a flow.
const FREE: Tick = 0;

#[repr(C, align(64))]
struct Entry<T> {
    deadline: Tick,
    value: T,
}

/// Flows by key, each with a deadline. Several may have the same key.
///
/// Its memory is reserved at the start, and becomes resident as it is used.
/// Putting a deadline off, as most packets do, is one store: the timer comes up at the old time and is
/// only then set again.
pub struct FlowTable<T> {
    entries: Vec<Entry<T>>,
    free: Vec<Slot>,
    capacity: usize,
    index: Index,
    seed: HashSeed,
    wheel: Wheel,
    now: Tick,
    /// No timer is set for an earlier tick than this.
    earliest: Tick,
    sorted: Vec<(u64, Slot)>,
}

/// An empty vector with room for `capacity` items, if the memory can be had.
fn reserved<T>(capacity: usize) -> Option<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(capacity).ok()?;
    Some(items)
}

impl<T: Keyed> FlowTable<T> {
    /// The most bytes that one flow takes: its entry, its timer and its share of the index.
    pub const FLOW_BYTES: usize = size_of::<Entry<T>>() + 8 + 16;

    /// A table for `capacity` flows, at least one. `advise` is shown the addresses of its large areas
    /// before they are touched. There is none if the memory cannot be had.
    pub fn new(capacity: usize, seed: HashSeed, advise: impl Fn(Range<*const u8>)) -> Option<Self> {
        let capacity = capacity.clamp(1, 1 << 30);
        let mut entries = reserved(capacity)?;
        let Range { start, end } = entries.spare_capacity_mut().as_ptr_range();
        advise(start.cast()..end.cast());
        Some(Self {
            entries,
            free: reserved(capacity)?,
            capacity,
            index: Index::new(capacity, advise)?,
            seed,
            wheel: Wheel::new(capacity)?,
            now: 0,
            earliest: 1,
            sorted: Vec::new(),
        })
    }

    /// The time of the last [`advance`](Self::advance).
    #[inline]
    pub fn now(&self) -> Tick {
        self.now
    }

    /// The number of flows.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    /// Whether there is no flow.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether a flow must be removed before the next is inserted.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() == self.capacity
    }

    /// The hash that the other methods want.
    #[inline(always)]
    pub fn hash(&self, key: &FlowKey) -> u64 {
        key.hash(&self.seed)
    }

    /// The first step of a batched lookup: starts loading the index.
    #[inline(always)]
    pub fn prefetch_index(&self, hash: u64) {
        self.index.prefetch(hash);
    }

    /// The second step: the slot that the hash probably means, which starts loading. It may be any number.
    #[inline(always)]
    pub fn guess(&self, hash: u64) -> Slot {
        let slot = self.index.guess(hash);
        self.entries.get(slot as usize).inspect(|&entry| prefetch(entry));
        slot
    }

    /// The value that is or last was in a guessed slot.
    #[inline(always)]
    pub fn peek(&self, guess: Slot) -> Option<&T> {
        self.entries.get(guess as usize).map(|entry| &entry.value)
    }

    /// The flow in a guessed slot, if it has `key`, and its deadline, which may only be put off.
    #[inline(always)]
    pub fn confirm(&mut self, guess: Slot, key: &FlowKey) -> Option<(&mut T, &mut Tick)> {
        let entry = self.entries.get_mut(guess as usize)?;
        ((entry.value.key() == key) & (entry.deadline != FREE))
            .then_some((&mut entry.value, &mut entry.deadline))
    }

    /// Starts loading a slot.
    #[inline(always)]
    pub fn prefetch(&self, slot: Slot) {
        prefetch(&self.entries[slot as usize]);
    }

    /// Starts loading a slot's timer if it `may_move`, without a branch.
    #[inline(always)]
    pub fn prefetch_timer(&self, slot: Slot, may_move: bool) {
        self.wheel.prefetch(slot * Slot::from(may_move));
    }

    /// The slot of a flow with `key`.
    #[inline(always)]
    pub fn find(&self, hash: u64, key: &FlowKey) -> Option<Slot> {
        self.index.find(hash, |slot| self[slot].key() == key)
    }

    /// Replaces `slots` with those of all flows with `key`.
    pub fn find_all(&self, hash: u64, key: &FlowKey, slots: &mut Vec<Slot>) {
        slots.clear();
        self.index.find(hash, |slot| {
            if self[slot].key() == key {
                slots.push(slot);
            }
            false
        });
    }

    /// Adds a flow to the table, which must not be full. It has no deadline yet.
    #[inline]
    pub fn insert(&mut self, hash: u64, value: T) -> Slot {
        debug_assert!(!self.is_full());
        let entry = Entry { deadline: Tick::MAX, value };
        let slot = match self.free.pop() {
            Some(slot) => {
                self.entries[slot as usize] = entry;
                slot
            }
            None => {
                if self.entries.len() == self.index.room() {
                    self.grow_index();
                }
                self.entries.push(entry);
                self.wheel.grow();
                self.entries.len() as Slot - 1
            }
        };
        self.index.insert(hash, slot);
        if let Some(&next) = self.free.last() {
            self.prefetch(next);
            self.wheel.prefetch(next);
        } else if let Some(unused) = self.entries.spare_capacity_mut().first() {
            prefetch(unused);
        }
        slot
    }

    /// No slot may be free.
    #[cold]
    fn grow_index(&mut self) {
        self.index.double();
        for (first, entries) in (0..).step_by(16).zip(self.entries.chunks(16)) {
            let mut hashes = [0; 16];
            for (hash, entry) in hashes.iter_mut().zip(entries) {
                *hash = entry.value.key().hash(&self.seed);
                self.index.prefetch(*hash);
            }
            (first..).zip(&hashes[..entries.len()]).for_each(|(slot, &hash)| self.index.insert(hash, slot));
        }
    }

    /// Removes the flow in `slot`. Its value stays in place until the slot is reused.
    #[inline]
    pub fn remove(&mut self, slot: Slot) {
        self.index.remove(self.hash(self[slot].key()), slot);
        self.wheel.cancel(slot);
        self.entries[slot as usize].deadline = FREE;
        self.free.push(slot);
    }

    /// Sets when the flow is due, which must be after the present tick.
    #[inline(always)]
    pub fn set_deadline(&mut self, slot: Slot, deadline: Tick) {
        if deadline < std::mem::replace(&mut self.entries[slot as usize].deadline, deadline) {
            self.set_timer(slot, deadline);
        }
    }

    /// Returns the tick for which the timer was set.
    fn set_timer(&mut self, slot: Slot, deadline: Tick) -> Tick {
        let tick = deadline.clamp(self.now + 1, self.now + SPOKES as Tick);
        self.wheel.set(slot, tick);
        self.earliest = self.earliest.min(tick);
        tick
    }

    /// Moves time on to `now` and replaces `due` with the flows whose deadline has come.
    /// Each of them must be removed or given a new deadline.
    pub fn advance(&mut self, now: Tick, due: &mut Vec<Slot>) {
        due.clear();
        if !self.is_empty() {
            for tick in self.earliest..=now.min(self.now + SPOKES as Tick) {
                due.extend(std::iter::from_fn(|| self.wheel.pop(tick)));
            }
        }
        (self.now, self.earliest) = (now, self.earliest.max(now + 1));
        due.retain(|&slot| {
            let deadline = &mut self.entries[slot as usize].deadline;
            if *deadline <= now {
                *deadline = Tick::MAX;
                return true;
            }
            let deadline = *deadline;
            self.set_timer(slot, deadline);
            false
        });
    }

    /// The flow whose deadline is nearest, with that deadline. It must be removed or given a new one.
    pub fn take_nearest(&mut self) -> Option<(Slot, Tick)> {
        while self.earliest <= self.now + SPOKES as Tick {
            let tick = self.earliest;
            let Some(slot) = self.wheel.pop(tick) else {
                self.earliest += 1;
                continue;
            };
            if self.set_timer(slot, self.entries[slot as usize].deadline) <= tick {
                self.wheel.cancel(slot);
                return Some((slot, std::mem::replace(&mut self.entries[slot as usize].deadline, Tick::MAX)));
            }
        }
        None
    }

    /// Sorts `slots` by a number in their values, which is read once for each.
    pub fn sort_by_key(&mut self, slots: &mut [Slot], key: impl Fn(&T) -> u64) {
        self.sorted.clear();
        self.sorted.extend(slots.iter().map(|&slot| (key(&self.entries[slot as usize].value), slot)));
        self.sorted.sort_unstable();
        slots.iter_mut().zip(&self.sorted).for_each(|(slot, sorted)| *slot = sorted.1);
    }

    /// Replaces `slots` with those of all flows.
    pub fn slots(&mut self, slots: &mut Vec<Slot>) {
        self.free.sort_unstable_by(|a, b| b.cmp(a));
        let mut free = self.free.iter().rev().peekable();
        slots.clear();
        slots.extend((0..self.entries.len() as Slot).filter(|slot| free.next_if_eq(&slot).is_none()));
    }
}

impl<T> std::ops::Index<Slot> for FlowTable<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &T {
        &self.entries[slot as usize].value
    }
}

impl<T> std::ops::IndexMut<Slot> for FlowTable<T> {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut T {
        &mut self.entries[slot as usize].value
    }
}
