//! Matching on a device: what one must do, and how work is shared with it.
//!
//! A device only walks [`Table`]s. The host plans its jobs, turns its hits into matches, and keeps every
//! stream's state, so it can take over at any time.

mod calibrate;
#[allow(unsafe_code)]
mod hybrid;
mod plan;
mod table;
#[allow(unsafe_code)]
mod walker;
mod watch;

use std::sync::Arc;

pub use crate::l7::L7Prefilter;
use crate::{BackendError, Stretch};
pub use calibrate::Routing;
pub(crate) use calibrate::{best_time, prose};
pub(crate) use hybrid::Hybrid;
pub use plan::{Job, Plan};
pub use table::{DeviceAutomaton, Table};
pub use walker::Walker;

/// A job's index, the bytes of it that had been read, the matching state that was then entered, and how far its
/// thread was beyond its own piece.
pub type Hit = [u32; 4];

/// The result of a plan.
pub struct Walked<'a> {
    /// Absent if there were more than the device had room for.
    pub hits: Option<&'a [Hit]>,
    /// For each job, its last state. Of a chain that is cut into pieces, only the last job has one.
    pub exits: &'a [u32],
    /// The furthest that a thread has gone beyond its piece, if that is further than a piece is long.
    pub overrun: u32,
}

/// One thread's use of a device. After an error it is not used again.
pub trait Device: Send {
    /// Makes a table available under the next number, from 0.
    fn load(&mut self, table: &Arc<Table>) -> Result<(), BackendError>;

    /// Starts on a plan, while at most one other is outstanding. To the plan, `stretch` follows `bytes`.
    ///
    /// # Safety
    /// - `bytes` must start an allocation of `capacity` bytes. They must stay as they are until the plan is collected,
    ///   and allocated until they are released after that, or the device is dropped.
    /// - Each job must lie within the bytes and the stretch, and name a loaded table. Its entry must be a state of
    ///   that table, or a job of the plan before on the same table. A job that is cut must have a table of strings.
    /// - No table may have been loaded while another plan was outstanding.
    #[allow(unsafe_code)]
    unsafe fn submit(
        &mut self,
        plan: &Plan,
        bytes: &[u8],
        capacity: usize,
        stretch: Option<&Stretch>,
    ) -> Result<(), BackendError>;

    /// Whether the driver has registered every stretch so far. It copies one that it has not, slowly.
    fn registers_stretches(&self) -> bool;

    /// Waits for the oldest outstanding plan.
    fn collect(&mut self) -> Result<Walked<'_>, BackendError>;

    /// Lets go of the memory that starts where `bytes` do.
    fn release(&mut self, bytes: &[u8]);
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
