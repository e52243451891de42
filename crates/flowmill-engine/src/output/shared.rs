//! The output stage of pipelines that their user feeds. It has no thread: whoever brings records writes those that are due.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use flowmill_core::Output;
use flowmill_core::internal::{OrderKey, Record};

use super::sinks::Sinks;

/// So much output waits for a pipeline that lags behind. Beyond it, all is written without regard to that one.
const MOST_WAITING: usize = 16 << 20;

#[derive(Default)]
struct Lane {
    parcels: VecDeque<Output>,
    /// The first parcel's first record that has not been written.
    next: usize,
    /// No later record has a lower key.
    watermark: OrderKey,
}

struct Stage {
    sinks: Sinks,
    lanes: Vec<Lane>,
    waiting_bytes: usize,
    open_lanes: usize,
}

impl Stage {
    /// Writes the records that no pipeline can put another before.
    fn write_due(&mut self) {
        let watermarks = self.lanes.iter().map(|lane| lane.watermark.to_bits());
        let horizon = watermarks.min().filter(|_| self.waiting_bytes <= MOST_WAITING).unwrap_or(u128::MAX);
        // For each lane, this is a parcel and a record in it.
        let mut places: Vec<(usize, usize)> = self.lanes.iter().map(|lane| (0, lane.next)).collect();
        self.sinks.write(std::iter::from_fn(|| next_record(&self.lanes, &mut places, horizon)));
        self.sinks.flush();
        for (lane, (written, next)) in self.lanes.iter_mut().zip(places) {
            self.waiting_bytes -= lane.parcels.drain(..written).map(|parcel| parcel.memory()).sum::<usize>();
            lane.next = next;
        }
    }
}

fn next_record<'a>(lanes: &'a [Lane], places: &mut [(usize, usize)], horizon: u128) -> Option<Record<'a>> {
    let head = |index: usize| {
        let (parcel, next) = places[index];
        Some((lanes[index].parcels.get(parcel)?.key(next)?.to_bits(), index))
    };
    let (key, index) = (0..lanes.len()).filter_map(head).min().filter(|&(key, _)| key < horizon)?;
    let (parcel, next) = &mut places[index];
    let output = &lanes[index].parcels[*parcel];
    let record = output.take_run(next, key);
    if *next == output.count() {
        places[index] = (*parcel + 1, 0);
    }
    record
}

/// One pipeline's way into the stage.
pub(crate) struct SharedSinks {
    stage: Arc<Mutex<Stage>>,
    lane: usize,
    is_closed: bool,
}

impl SharedSinks {
    /// One for each of so many pipelines.
    pub(crate) fn new(sinks: Sinks, pipelines: usize) -> impl Iterator<Item = Self> {
        let lanes = (0..pipelines).map(|_| Lane::default()).collect();
        let stage = Arc::new(Mutex::new(Stage { sinks, lanes, waiting_bytes: 0, open_lanes: pipelines }));
        (0..pipelines).map(move |lane| Self { stage: stage.clone(), lane, is_closed: false })
    }

    fn stage(&self) -> MutexGuard<'_, Stage> {
        self.stage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the records out of `output`. No later record has a key below `watermark`.
    pub(super) fn send(&self, output: &mut Output, watermark: OrderKey) {
        output.sort();
        let mut stage = self.stage();
        stage.lanes[self.lane].watermark = watermark;
        if output.count() > 0 {
            stage.waiting_bytes += output.memory();
            stage.lanes[self.lane].parcels.push_back(std::mem::take(output));
        }
        if stage.waiting_bytes > 0 {
            stage.write_due();
        }
    }

    pub(super) fn has_failed(&self) -> bool {
        self.stage().sinks.has_failed()
    }

    /// Says that the pipeline has no more records. The last one to do so gets the writers.
    pub(super) fn close(&mut self) -> Option<Sinks> {
        if std::mem::replace(&mut self.is_closed, true) {
            return None;
        }
        self.send(&mut Output::default(), OrderKey::LAST);
        let mut stage = self.stage();
        stage.open_lanes -= 1;
        (stage.open_lanes == 0).then(|| std::mem::take(&mut stage.sinks))
    }
}

impl Drop for SharedSinks {
    fn drop(&mut self) {
        self.close();
    }
}
