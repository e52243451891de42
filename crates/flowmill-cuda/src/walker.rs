//! Short walks whose results are needed at once.
//!
//! Their callers ask ahead for what they expect to need, and work out on the CPU whatever else they turn out to.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use flowmill_match::Usage;
use flowmill_match::for_backends::Table;

use crate::{CudaDevice, Job, Plan};

/// Gathers walks, and has a device do them together.
pub(crate) struct Walker {
    /// Absent once it has failed. It goes before the bytes that it may have pinned.
    device: Option<CudaDevice>,
    /// By their addresses, the tables that it has and their numbers.
    tables: HashMap<usize, (Arc<Table>, u32)>,
    plan: Plan,
    bytes: Vec<u8>,
    exits: Vec<u32>,
    usage: Usage,
}

impl Walker {
    /// The most bytes of text at a time.
    const CAPACITY: usize = 4 << 20;

    /// A walker on `device`.
    pub(crate) fn new(device: CudaDevice) -> Self {
        let (tables, plan, exits, usage) = Default::default();
        Self {
            device: Some(device),
            tables,
            plan,
            bytes: Vec::with_capacity(Self::CAPACITY + 16),
            exits,
            usage,
        }
    }

    /// Copies a text for the next run, unless there is no room or no device.
    pub(crate) fn add_text(&mut self, text: &[u8]) -> Option<Range<u32>> {
        let start = self.bytes.len();
        if self.device.is_none() || start + text.len() > Self::CAPACITY {
            return None;
        }
        self.bytes.extend_from_slice(text);
        self.bytes.resize(self.bytes.len().next_multiple_of(16), 0);
        Some(start as u32..(start + text.len()) as u32)
    }

    /// Adds a walk of a text from `entry`. It panics unless the text has been added and the table has that state.
    pub(crate) fn add_walk(&mut self, table: &Arc<Table>, entry: u32, text: Range<u32>) {
        assert!(text.start <= text.end && text.end as usize <= self.bytes.len() && table.has_state(entry));
        let next = self.tables.len() as u32;
        let &mut (_, number) =
            self.tables.entry(Arc::as_ptr(table).addr()).or_insert_with(|| (table.clone(), next));
        if number == next
            && let Some(Err(error)) = self.device.as_mut().map(|device| device.load(table))
        {
            (self.device, self.usage.failure) = (None, Some(error.0));
        }
        self.plan.push(
            Job { offset: text.start, len: text.len() as u32, table: number, entry, ..Job::default() },
            false,
        );
    }

    /// The last state of each walk that was added, or none at all if the device has failed.
    pub(crate) fn run(&mut self) -> &[u32] {
        self.exits.clear();
        if let Some(device) = self.device.as_mut().filter(|_| !self.plan.jobs.is_empty()) {
            self.plan.finish();
            // SAFETY: the bytes never outgrow their capacity, and outlive the device. `add_walk` has checked each job,
            // and each plan is collected at once.
            let submitted = unsafe { device.submit(&self.plan, &self.bytes, self.bytes.capacity(), None) };
            match submitted.and_then(|()| device.collect()) {
                Ok(walked) => {
                    self.exits.extend_from_slice(walked.exits);
                    self.usage.bytes += self.plan.bytes;
                }
                Err(error) => (self.device, self.usage.failure) = (None, Some(error.0)),
            }
        }
        self.plan.clear();
        self.bytes.clear();
        &self.exits
    }

    /// What has become of the work so far.
    pub(crate) fn usage(&self) -> Usage {
        self.usage.clone()
    }

    /// Forgets the bytes so far, such as those of a trial.
    pub(crate) fn reset_usage(&mut self) {
        self.usage.bytes = 0;
    }
}
