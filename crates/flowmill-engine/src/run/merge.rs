//! The output stage: it merges the pipelines' records by key, behind each one's watermark.

use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Thread};
use std::time::Duration;

use flowmill_ring::{Consumer, Idle, Producer, ring};

use super::Control;
use crate::monitor::Post;
use crate::stages::output::{Key, Output};
use crate::stages::sinks::Sinks;
use crate::stages::worker::Outlet;

/// How many parcels a pipeline may be ahead of the output, and so of the slowest pipeline.
const PARCELS: usize = 16;
/// How much a pipeline that must not wait keeps while the output is behind.
const UNSENT_BYTES: usize = 8 << 20;
/// How often a waiting output stage looks whether the run was aborted.
const PATIENCE: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Parcel {
    output: Output,
    watermark: Key,
}

/// A pipeline's end of the output stage.
pub(super) struct RingOutlet<'a> {
    /// Absent if the run has no writer or collector.
    rings: Option<(Producer<Parcel>, Consumer<Output>)>,
    merger: Thread,
    /// Whether to discard records rather than wait for room, until the run ends.
    pub is_lossy: bool,
    lost: u64,
    control: &'a Control,
}

impl Outlet for RingOutlet<'_> {
    fn send(&mut self, output: &mut Output, watermark: Key) {
        let Some((parcels, emptied)) = &mut self.rings else { return output.clear() };
        if self.is_lossy && watermark < Key::SHUTDOWN && parcels.backlog() >= PARCELS {
            if output.len() > UNSENT_BYTES {
                self.lost += output.count() as u64;
                output.clear();
            }
            return;
        }
        let output = std::mem::replace(output, emptied.pop().unwrap_or_default());
        let (mut parcel, mut idle) = (Parcel { output, watermark }, Idle::default());
        while let Err(refused) = parcels.push(parcel) {
            if self.control.is_aborted() {
                return;
            }
            parcel = refused;
            idle.wait();
        }
        self.merger.unpark();
    }

    fn lost(&self) -> u64 {
        self.lost
    }
}

/// The output stage's end of a pipeline.
struct Lane {
    parcels: Consumer<Parcel>,
    emptied: Producer<Output>,
    parcel: Parcel,
}

impl Lane {
    /// Moves on to a parcel with records left, if there is one. `next` is the first unwritten record.
    fn refill(&mut self, next: &mut usize) -> bool {
        let mut moved = false;
        while self.parcel.output.record(*next).is_none()
            && let Some(parcel) = self.parcels.pop()
        {
            let mut done = std::mem::replace(&mut self.parcel, parcel).output;
            done.clear();
            let _ = self.emptied.push(done);
            (*next, moved) = (0, true);
        }
        moved
    }
}

pub(super) struct Merger<'a> {
    lanes: Vec<Lane>,
    control: &'a Control,
}

impl<'a> Merger<'a> {
    /// It must be run on the thread that makes it.
    pub(super) fn new(control: &'a Control) -> Self {
        Self { lanes: Vec::new(), control }
    }

    pub(super) fn outlet(&mut self, sinks: &Sinks) -> RingOutlet<'a> {
        let rings = (!sinks.is_empty()).then(|| {
            let ((sender, parcels), (emptied, receiver)) = (ring(PARCELS), ring(2 * PARCELS));
            self.lanes.push(Lane { parcels, emptied, parcel: Parcel::default() });
            (sender, receiver)
        });
        RingOutlet { rings, merger: thread::current(), is_lossy: false, lost: 0, control: self.control }
    }

    /// Writes until every pipeline has sent its last parcel.
    pub(super) fn run(mut self, sinks: &mut Sinks, mut post: Post) {
        let mut places = vec![0; self.lanes.len()];
        while !self.control.is_aborted() {
            post.update(|| sinks.report());
            let mut moved = false;
            self.lanes.iter_mut().zip(&mut places).for_each(|(lane, next)| moved |= lane.refill(next));
            // Each lane stands at its next record, or without one at its watermark. The lowest goes
            // first, and if that is a watermark, everything waits for that lane.
            let mut lowest = Key::LAST;
            sinks.write(std::iter::from_fn(|| {
                let heads = self.lanes.iter().zip(&mut places).map(|(lane, next)| {
                    match lane.parcel.output.record(*next) {
                        Some(record) => (record.key, Some(record), next),
                        None => (lane.parcel.watermark, None, next),
                    }
                });
                let (key, record, next) = heads.min_by_key(|head| head.0)?;
                lowest = key;
                let record = record?;
                (*next, moved) = (*next + 1, true);
                Some(record)
            }));
            if sinks.has_failed() {
                self.control.has_lost_writer.store(true, Relaxed);
            }
            if lowest == Key::LAST {
                break;
            } else if !moved {
                sinks.flush();
                thread::park_timeout(PATIENCE);
            }
        }
    }
}
