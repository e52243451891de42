//! The host's copy of the device's connections, as they were after the last whole batch.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use crate::kept::{Placed, Unacked};
use crate::layout::{Connection, Ends, Flow, Segment, WAYS};

/// Beyond this much memory for bytes that are not acknowledged, connections that send more go to the CPU.
const MOST_KEPT: usize = 256 << 20;

/// A connection's bytes that the host keeps.
#[derive(Default)]
pub(crate) struct Kept {
    /// By direction, those that are in order.
    pub unacked: [Unacked; 2],
    /// Those of its early segments.
    pub waiting: Vec<Vec<u8>>,
}

impl Kept {
    /// The early segments of one direction of its `connection`.
    fn early<'a>(&'a self, connection: &'a Connection, direction: usize) -> impl Iterator<Item = Placed<'a>> {
        let own = connection
            .waiting
            .iter()
            .zip(&self.waiting)
            .filter(move |(early, _)| early.direction as usize == direction);
        own.map(|(early, bytes)| Placed { offset: early.offset, bytes })
    }

    fn memory(&self) -> usize {
        self.unacked.iter().map(Unacked::memory).sum()
    }
}

/// All that it takes to go on with a connection.
pub(crate) struct Entry {
    pub connection: Connection,
    /// The states of all modules.
    pub words: Vec<u32>,
    pub kept: Kept,
}

pub(crate) struct Ledger {
    /// Of the device's hashes.
    pub seed: u64,
    /// The device's second.
    pub now: u32,
    /// By slot. One that has expired is free.
    connections: Vec<Connection>,
    words: Vec<u32>,
    width: usize,
    /// By slot, for the connections that have any, and the memory of all.
    kept: HashMap<usize, Kept>,
    kept_memory: usize,
}

impl Ledger {
    /// A ledger of `slots`, with `width` words of state for each.
    pub(crate) fn new(slots: usize, width: usize) -> Self {
        let (connections, words) = (vec![Connection::default(); slots], vec![0; slots * width]);
        Self {
            seed: RandomState::new().hash_one(0),
            now: 0,
            connections,
            words,
            width,
            kept: HashMap::new(),
            kept_memory: 0,
        }
    }

    /// The packets of a batch whose connections the device must not go on with, at most one for each. They contradict
    /// earlier segments, or there is no room for their bytes.
    pub(crate) fn unsafe_segments(&self, segments: &[Segment], batch: &[u8]) -> Vec<usize> {
        let is_full = self.kept_memory > MOST_KEPT;
        let doubted =
            segments.iter().filter(|segment| segment.may_overlap != 0 || is_full && segment.len > 0);
        // For each connection that is in doubt and not yet refused, its payloads so far, by direction.
        let mut earlier: HashMap<u32, [Vec<Placed<'_>>; 2]> =
            doubted.map(|segment| (segment.slot, Default::default())).collect();
        let mut refused: Vec<usize> = Vec::new();
        for (index, segment) in segments.iter().enumerate().filter(|(_, segment)| segment.len > 0) {
            let Some(streams) = earlier.get_mut(&segment.slot) else { continue };
            let own = Placed::of(segment, batch);
            let stream = &mut streams[usize::from(segment.direction)];
            let is_contradicted =
                || self.kept_of(segment).chain(stream.iter().copied()).any(|other| own.contradicts(other));
            if is_full || segment.may_overlap != 0 && is_contradicted() {
                earlier.remove(&segment.slot);
                refused.push(index);
            } else {
                stream.push(own);
            }
        }
        refused
    }

    /// What earlier batches have left of a segment's stream.
    fn kept_of(&self, segment: &Segment) -> impl Iterator<Item = Placed<'_>> {
        let slot = segment.slot as usize;
        let direction = usize::from(segment.direction);
        let all = move |kept| {
            Kept::early(kept, &self.connections[slot], direction).chain(kept.unacked[direction].parts())
        };
        self.kept.get(&slot).into_iter().flat_map(all)
    }

    /// Notes what a `batch` has made of a flow. Its [payloads](Self::keep_payloads) must follow.
    pub(crate) fn update(&mut self, flow: &Flow, words: &[u32], batch: &[u8]) {
        let slot = flow.slot as usize;
        let new = &flow.connection;
        let old = std::mem::replace(&mut self.connections[slot], *new);
        self.words[slot * self.width..][..self.width].copy_from_slice(words);
        let mut earlier = self.take_kept(slot);
        if new.waiting_count == 0 && new.unacked(0).is_empty() && new.unacked(1).is_empty() {
            return;
        }
        let mut unacked = std::mem::take(&mut earlier.unacked);
        for (direction, stream) in unacked.iter_mut().enumerate() {
            stream.move_to(new.unacked(direction));
            earlier.early(&old, direction).for_each(|early| stream.write(early));
        }
        let mut earlier = old.waiting.iter().zip(earlier.waiting);
        let waiting =
            new.waiting[..new.waiting_count as usize].iter().map(|segment| match segment.fresh_at {
                0 => earlier
                    .find(|(kept, _)| kept.buffer == segment.buffer)
                    .map(|kept| kept.1)
                    .unwrap_or_default(),
                at => batch[at as usize - 1..][..segment.len as usize].to_vec(),
            });
        let kept = Kept { unacked, waiting: waiting.collect() };
        self.kept_memory += kept.memory();
        self.kept.insert(slot, kept);
    }

    /// Keeps those bytes of a batch that were not acknowledged by its end.
    pub(crate) fn keep_payloads(&mut self, segments: &[Segment], batch: &[u8]) {
        for segment in segments.iter().filter(|segment| segment.len > 0) {
            if let Some(kept) = self.kept.get_mut(&(segment.slot as usize)) {
                kept.unacked[usize::from(segment.direction)].write(Placed::of(segment, batch));
            }
        }
    }

    fn take_kept(&mut self, slot: usize) -> Kept {
        let kept = self.kept.remove(&slot).unwrap_or_default();
        self.kept_memory -= kept.memory();
        kept
    }

    fn remove(&mut self, slot: usize) -> Entry {
        Entry {
            connection: std::mem::take(&mut self.connections[slot]),
            words: self.words[slot * self.width..][..self.width].to_vec(),
            kept: self.take_kept(slot),
        }
    }

    /// Takes out the connection in a slot.
    pub(crate) fn take(&mut self, slot: usize) -> Option<Entry> {
        (self.connections[slot].expires > self.now).then(|| self.remove(slot))
    }

    /// Takes out the connection with these ends, in either order.
    pub(crate) fn take_by_ends(&mut self, ends: Ends) -> Option<Entry> {
        let first = ends.hash(self.seed) as usize & self.connections.len().checked_sub(WAYS)?;
        let is_it =
            |own: &Connection| own.expires > self.now && (own.ends == ends || own.ends == ends.reverse());
        Some(self.remove(first + self.connections[first..first + WAYS].iter().position(is_it)?))
    }

    /// Enters a second, and takes out the connections that expire with segments still waiting.
    pub(crate) fn advance(&mut self, now: u32) -> Vec<Entry> {
        self.now = now;
        let expired: Vec<usize> =
            self.kept.keys().copied().filter(|&slot| self.connections[slot].expires <= now).collect();
        expired
            .into_iter()
            .map(|slot| self.remove(slot))
            .filter(|entry| entry.connection.waiting_count > 0)
            .collect()
    }
}
