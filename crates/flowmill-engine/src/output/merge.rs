//! The output stage. It puts the pipelines' records in order by their keys, and does nothing else with them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::thread;
use std::time::Duration;

use flowmill_core::internal::{OrderKey, Record};

use super::lane::{LaneLimit, LaneReceiver, MergerState, NO_LANE, lane};
use super::outlet::Outlet;
use super::sinks::Sinks;
use super::tournament::Tournament;
use super::turns::Turns;
use crate::control::Control;
use crate::monitor::Publisher;

/// The output of all pipelines that may wait in a run over captures. Beyond it, they wait.
const FILE_BYTES: usize = 16 << 20;
/// The same for each pipeline on the wire, where waiting costs packets.
const WIRE_BYTES: usize = 8 << 20;
/// How often the output stage looks whether the run was aborted.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);

pub(crate) struct Merger {
    lanes: Vec<LaneReceiver>,
    limit: LaneLimit,
    state: Arc<MergerState>,
    turns: Option<Arc<Turns>>,
    control: Arc<Control>,
}

impl Merger {
    /// The output stage of a run over captures. It must be run on the thread that makes it.
    pub(crate) fn for_files(pipelines: usize, control: &Arc<Control>) -> Self {
        let turns = (pipelines > 1).then(|| Arc::new(Turns::new(pipelines, control.clone())));
        Self::new(LaneLimit { bytes: FILE_BYTES / pipelines, is_lossy: false }, turns, control)
    }

    /// The same for a run on the wire, which discards what does not fit if it `is_lossy`.
    pub(crate) fn for_wire(is_lossy: bool, control: &Arc<Control>) -> Self {
        Self::new(LaneLimit { bytes: WIRE_BYTES, is_lossy }, None, control)
    }

    fn new(limit: LaneLimit, turns: Option<Arc<Turns>>, control: &Arc<Control>) -> Self {
        let state = Arc::new(MergerState { thread: thread::current(), awaited: NO_LANE.into() });
        Self { lanes: Vec::new(), limit, state, turns, control: control.clone() }
    }

    /// The outlet of a pipeline. They must be made in the order of the pipelines.
    pub(crate) fn outlet(&mut self, pipeline: usize, sinks: &Sinks) -> Outlet {
        let sender = (!sinks.is_empty()).then(|| {
            let (sender, receiver) = lane(pipeline, self.limit, self.state.clone(), self.control.clone());
            self.lanes.push(receiver);
            sender
        });
        Outlet::in_run(sender, self.turns.clone().map(|turns| (turns, pipeline)))
    }

    /// Writes until every pipeline has sent its last parcel.
    pub(crate) fn run(mut self, sinks: &mut Sinks, mut publisher: Publisher) {
        // For each lane, this is the index of the first record that has not been written.
        let mut places: Vec<usize> = vec![0; self.lanes.len()];
        let mut tournament = Tournament::default();
        tournament.fill(self.lanes.iter().map(|_| 0));
        while !self.control.is_aborted() && tournament.winner().0 < OrderKey::LAST.to_bits() {
            publisher.update(|| sinks.report());
            // The lowest key is now that of a lane without records, so everything waits for that lane.
            let (_, index) = tournament.winner();
            if !self.lanes[index].refill() {
                sinks.flush();
                self.await_parcel(index);
            }
            places[index] = 0;
            tournament.set(index, head(&self.lanes[index], 0));
            sinks.write(std::iter::from_fn(|| next_run(&self.lanes, &mut places, &mut tournament)));
            if sinks.has_failed() {
                self.control.lose_writer();
            }
        }
    }

    fn await_parcel(&mut self, index: usize) {
        self.state.awaited.store(index, Relaxed);
        fence(SeqCst);
        if !self.lanes[index].refill() {
            thread::park_timeout(LONGEST_SLEEP);
            self.lanes[index].refill();
        }
        self.state.awaited.store(NO_LANE, Relaxed);
    }
}

/// The key of a lane's record at `place`, or without one its watermark.
#[inline]
fn head(lane: &LaneReceiver, place: usize) -> u128 {
    lane.parcel.as_ref().and_then(|parcel| parcel.key(place)).unwrap_or(lane.watermark).to_bits()
}

/// The next records of one lane that no other lane's come between, unless a lane must be refilled first.
#[inline]
fn next_run<'a>(
    lanes: &'a [LaneReceiver],
    places: &mut [usize],
    tournament: &mut Tournament,
) -> Option<Record<'a>> {
    let (_, index) = tournament.winner();
    let until = tournament.lowest_besides(index);
    let run = lanes[index].parcel.as_ref()?.take_run(&mut places[index], until)?;
    tournament.set(index, head(&lanes[index], places[index]));
    Some(run)
}
