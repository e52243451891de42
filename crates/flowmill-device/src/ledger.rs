//! The host's copy of the device's connections, as they were after the last whole batch.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use crate::layout::{Connection, Ends, Flow, WAYS};

/// All that it takes to go on with a connection.
pub(crate) struct Entry {
    pub connection: Connection,
    /// The states of all modules.
    pub words: Vec<u32>,
    /// The bytes of its early segments.
    pub waiting: Vec<Vec<u8>>,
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
    waiting: HashMap<usize, Vec<Vec<u8>>>,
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
            waiting: HashMap::new(),
        }
    }

    /// Notes what a batch of `bytes` has made of a flow.
    pub(crate) fn update(&mut self, flow: &Flow, words: &[u32], bytes: &[u8]) {
        let (slot, new) = (flow.slot as usize, &flow.connection);
        let old = std::mem::replace(&mut self.connections[slot], *new);
        self.words[slot * self.width..][..self.width].copy_from_slice(words);
        let earlier = if old.waiting_count > 0 { self.waiting.remove(&slot) } else { None };
        if new.waiting_count > 0 {
            let mut earlier = old.waiting.iter().zip(earlier.unwrap_or_default());
            let segments =
                new.waiting[..new.waiting_count as usize].iter().map(|segment| match segment.fresh_at {
                    0 => earlier
                        .find(|(kept, _)| kept.buffer == segment.buffer)
                        .map(|kept| kept.1)
                        .unwrap_or_default(),
                    at => bytes[at as usize - 1..][..segment.len as usize].to_vec(),
                });
            self.waiting.insert(slot, segments.collect());
        }
    }

    fn remove(&mut self, slot: usize) -> Entry {
        let (connection, words) = (
            std::mem::take(&mut self.connections[slot]),
            self.words[slot * self.width..][..self.width].to_vec(),
        );
        Entry { connection, words, waiting: self.waiting.remove(&slot).unwrap_or_default() }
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
            self.waiting.keys().copied().filter(|&slot| self.connections[slot].expires <= now).collect();
        expired.into_iter().map(|slot| self.remove(slot)).collect()
    }
}
