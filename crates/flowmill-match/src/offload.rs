//! The seam to whatever matches in place of the CPU.

use std::sync::Arc;

use crate::backend::Backend;
use crate::flat::FlatAutomaton;
use crate::{BackendError, L7Patterns};

/// One pipeline's access to a device that can match.
pub trait Offload {
    /// Whether the device is to get its work even where the CPU would be faster.
    fn is_forced(&self) -> bool;

    /// A backend for these automata, unless it would never give the device any work.
    fn backend(&self, automata: Vec<Arc<FlatAutomaton>>) -> Result<Option<Box<dyn Backend>>, BackendError>;

    /// The same for L7-filter patterns.
    fn l7_prefilter(&self, patterns: &L7Patterns) -> Result<Option<Box<dyn L7Prefilter>>, BackendError>;
}

/// Works out ahead what [`L7Patterns::advance`] will give.
pub trait L7Prefilter: Send {
    /// Walks payloads, each from a state. They must stay as they are until they are [forgotten](Self::forget).
    fn prepare(&mut self, payloads: &[(&[u16], &[u8])]);

    /// Forgets the payloads.
    fn forget(&mut self);

    /// The same as [`L7Patterns::advance`].
    fn advance(&self, state: &mut [u16], bytes: &[u8]) -> Option<usize>;

    /// What has become of the work so far.
    fn usage(&self) -> Usage;
}

/// What a device has been good for.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// The bytes that it has walked, once for each automaton.
    pub bytes: u64,
    /// The bytes of captures that it has read where they lay.
    pub bytes_in_place: u64,
    /// The batches that were matched again on the CPU, because it had no room for their hits.
    pub overflows: u64,
    /// The most threads that a batch has had.
    pub most_threads: usize,
    /// No thread has walked more bytes than this.
    pub longest_walk: u32,
    /// How often the work has gone back to the CPU, because that had become faster.
    pub retreats: u64,
    /// Why the CPU has taken over, if it has.
    pub failure: Option<String>,
}

impl Usage {
    /// Adds another's.
    pub fn add(&mut self, other: Self) {
        (self.bytes, self.overflows) = (self.bytes + other.bytes, self.overflows + other.overflows);
        self.bytes_in_place += other.bytes_in_place;
        self.retreats += other.retreats;
        self.most_threads = self.most_threads.max(other.most_threads);
        self.longest_walk = self.longest_walk.max(other.longest_walk);
        self.failure = self.failure.take().or(other.failure);
    }
}
