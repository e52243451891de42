//! The way of one pipeline's records to the output stage, and the bound on how many may wait there.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, fence};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use flowmill_core::Output;
use flowmill_core::internal::OrderKey;
use flowmill_ring::{Consumer, Producer, ring};

use super::turns::Turns;
use crate::control::Control;

/// The most parcels that wait in one lane, however small they are.
const PARCELS: usize = 64;
/// How long a pipeline waits for room before it looks whether it still should.
const LONGEST_SLEEP: Duration = Duration::from_millis(2);

/// Sorted records of one pipeline. No later record of that pipeline has a key below the watermark.
#[derive(Default)]
pub(super) struct Parcel {
    pub output: Output,
    pub watermark: OrderKey,
}

/// What all lanes know of the output stage.
pub(super) struct MergerState {
    pub thread: Thread,
    /// The lane for whose next parcel it sleeps, or else `NO_LANE`.
    pub awaited: AtomicUsize,
}

pub(super) const NO_LANE: usize = usize::MAX;

/// How much of a pipeline's output may wait, and what happens beyond that.
#[derive(Clone, Copy)]
pub(super) struct LaneLimit {
    pub bytes: usize,
    /// Whether records are discarded rather than waited with, until the run ends.
    pub is_lossy: bool,
}

impl LaneLimit {
    /// The size at which output is sent on.
    pub(super) fn parcel_bytes(self) -> usize {
        (self.bytes / 4).min(256 << 10)
    }
}

pub(super) fn lane(
    index: usize,
    limit: LaneLimit,
    merger: Arc<MergerState>,
    control: Arc<Control>,
) -> (LaneSender, LaneReceiver) {
    // A ring frees its slots in strides, so it needs some to spare.
    let (parcels_in, parcels_out) = ring(2 * PARCELS);
    let (written_in, written_out) = ring(2 * PARCELS);
    let pipeline: Arc<OnceLock<Thread>> = Arc::default();
    let sender = LaneSender {
        index,
        limit,
        parcels: parcels_in,
        written: written_out,
        spares: Vec::new(),
        waiting_parcels: 0,
        waiting_bytes: 0,
        lost: 0,
        thread: pipeline.clone(),
        merger,
        control,
    };
    (
        sender,
        LaneReceiver {
            parcels: parcels_out,
            written: written_in,
            pipeline,
            parcel: None,
            watermark: OrderKey::default(),
        },
    )
}

/// A pipeline's end of its lane.
pub(crate) struct LaneSender {
    index: usize,
    pub(super) limit: LaneLimit,
    parcels: Producer<Parcel>,
    written: Consumer<Output>,
    /// Empty buffers, of which the last is the likeliest to be in the cache.
    spares: Vec<Output>,
    /// What has been sent and has not come back.
    waiting_parcels: usize,
    waiting_bytes: usize,
    /// The records that it has discarded.
    pub(super) lost: u64,
    thread: Arc<OnceLock<Thread>>,
    merger: Arc<MergerState>,
    control: Arc<Control>,
}

impl LaneSender {
    /// Sends the records in `output`, once there is room. Returns `false` if it must not wait for that.
    pub(super) fn send(&mut self, output: &mut Output, watermark: OrderKey, turns: Option<&Turns>) -> bool {
        while !self.has_room() {
            if self.limit.is_lossy && watermark < OrderKey::SHUTDOWN {
                if output.memory() > self.limit.bytes {
                    self.lost += output.count() as u64;
                    output.clear();
                }
                return false;
            }
            // The output stage may wait for a pipeline that in turn waits for this one.
            let is_merger_stalled = ![NO_LANE, self.index].contains(&self.merger.awaited.load(Relaxed));
            if is_merger_stalled && turns.is_some_and(|turns| turns.is_awaited(self.index)) {
                return false;
            } else if self.control.is_aborted() {
                output.clear();
                return false;
            }
            self.thread.get_or_init(thread::current);
            thread::park_timeout(if turns.is_some() { LONGEST_SLEEP } else { 10 * LONGEST_SLEEP });
        }
        output.sort();
        self.waiting_parcels += 1;
        self.waiting_bytes += output.memory();
        let spare = self.spares.pop().unwrap_or_else(|| output.empty_like(self.limit.parcel_bytes()));
        let output = std::mem::replace(output, spare);
        let pushed = self.parcels.push(Parcel { output, watermark });
        debug_assert!(pushed.is_ok(), "the ring has room for all parcels that may wait");
        // Either the output stage finds the parcel before it sleeps, or this thread finds it asleep.
        fence(SeqCst);
        if self.merger.awaited.load(Relaxed) == self.index {
            self.merger.thread.unpark();
        }
        true
    }

    /// Takes back the buffers that have been written, and returns whether a further parcel may be sent.
    fn has_room(&mut self) -> bool {
        while let Some(mut output) = self.written.pop() {
            self.waiting_parcels -= 1;
            self.waiting_bytes -= output.memory();
            output.clear();
            output.shrink_to(2 * self.limit.parcel_bytes());
            // Many small parcels may be under way at once, and should not cost an allocation each.
            if self.spares.iter().map(Output::capacity).sum::<usize>() < 2 * self.limit.bytes {
                self.spares.push(output);
            }
        }
        self.waiting_parcels < PARCELS && self.waiting_bytes < self.limit.bytes
    }
}

/// The output stage's end of a lane.
pub(super) struct LaneReceiver {
    parcels: Consumer<Parcel>,
    written: Producer<Output>,
    pipeline: Arc<OnceLock<Thread>>,
    /// The records that are being written.
    pub parcel: Option<Output>,
    /// No record after those has a lower key.
    pub watermark: OrderKey,
}

impl LaneReceiver {
    /// Gives back the parcel that has been written, and takes the next with any records. Returns whether any came.
    pub(super) fn refill(&mut self) -> bool {
        let mut has_news = false;
        let mut written = self.parcel.take();
        let mut has_given_back = false;
        loop {
            if let Some(output) = written.take() {
                has_given_back |= self.written.push(output).is_ok();
            }
            let Some(Parcel { output, watermark }) = self.parcels.pop() else { break };
            self.watermark = watermark;
            has_news = true;
            if output.count() > 0 {
                self.parcel = Some(output);
                break;
            }
            written = Some(output);
        }
        if has_given_back && let Some(pipeline) = self.pipeline.get() {
            pipeline.unpark();
        }
        has_news
    }
}
