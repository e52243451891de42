//! The dispatcher's memory of which pipeline has which flow, for the shortest-queue mode.
//!
//! A pipeline reports each flow that it ends. The entry goes unless a later packet was already on its
//! way, since that packet starts a new flow there. So memory follows the live flows.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use flowmill_packet::{FlowKey, HashSeed};
use flowmill_ring::{Consumer, Producer, ring};

const NOTICES: usize = 4096;

/// A flow's hash, and a number before which all of its pipeline's packets were processed.
type Notice = (u64, u64);

/// Takes a keyed flow hash as it is.
#[derive(Default)]
struct Prehashed(u64);

impl Hasher for Prehashed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash.rotate_left(8) ^ u64::from(byte));
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub(super) struct Affinity {
    seed: HashSeed,
    /// By a flow's hash, its pipeline and the number of its latest packet.
    owners: HashMap<u64, (usize, u64), BuildHasherDefault<Prehashed>>,
    notices: Vec<Consumer<Notice>>,
}

impl Affinity {
    /// `seed` must be that of the pipelines' tables.
    pub(super) fn new(seed: HashSeed) -> Self {
        Self { seed, owners: HashMap::default(), notices: Vec::new() }
    }

    pub(super) fn add_pipeline(&mut self) -> Reporter {
        let (ring, notices) = ring(NOTICES);
        self.notices.push(notices);
        Reporter { ring, waiting: Vec::new() }
    }

    /// The pipeline of the packet `number`. For a new flow, `choose` picks one.
    #[inline]
    pub(super) fn owner(&mut self, key: &FlowKey, number: u64, choose: impl FnOnce() -> usize) -> usize {
        let owner = self.owners.entry(key.hash(&self.seed)).or_insert_with(|| (choose(), number));
        owner.1 = number;
        owner.0
    }

    pub(super) fn forget_ended(&mut self) {
        for notices in &mut self.notices {
            while let Some((hash, processed)) = notices.pop() {
                if self.owners.get(&hash).is_some_and(|&(_, latest)| latest < processed) {
                    self.owners.remove(&hash);
                }
            }
        }
    }
}

/// A pipeline's way of reporting ended flows. It never waits, as the dispatcher may be waiting for it.
pub(super) struct Reporter {
    ring: Producer<Notice>,
    waiting: Vec<Notice>,
}

impl Reporter {
    pub(super) fn add(&mut self, notice: Notice) {
        self.waiting.push(notice);
    }

    pub(super) fn send(&mut self) {
        while let Some(&notice) = self.waiting.last()
            && self.ring.push(notice).is_ok()
        {
            self.waiting.pop();
        }
    }
}
