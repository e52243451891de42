//! The ports that one thread reads, and the frames that are away from them.

use std::os::fd::BorrowedFd;

use flowmill_capture::live::{MOST_AWAY, Port, Tally};
use flowmill_capture::{CaptureError, Frame};
use flowmill_core::Report;

use crate::ingress::Share;

/// The most frames that are taken from a port at a time. None of them leaves before all have their verdicts.
const BATCH: usize = 128;
/// The nanoseconds that a frame may take from its stamp to its socket.
const SLACK: u64 = 200_000;
/// After a stop, for how many nanoseconds ports are read at least, since libpcap hands packets over late,
/// and at most.
const DRAIN: [u64; 2] = [30_000_000, 1_000_000_000];

struct PortState<'a> {
    port: Box<dyn Port<'a> + 'a>,
    /// Its frames that are away, and how many of those may stay so for long.
    away: usize,
    lingering: usize,
    /// All frames before this stamp have been read.
    watermark: u64,
    is_closed: bool,
    /// Whether it is not read until frames come back.
    is_paused: bool,
    tally: Tally,
}

pub(super) struct Ports<'a> {
    states: Vec<PortState<'a>>,
    /// Port `i` is read by thread `i % count`.
    share: Share,
    /// Whether frames pass unseen under overload.
    sheds: bool,
    pub failure: Option<CaptureError>,
}

impl<'a> Ports<'a> {
    pub(super) fn new(share: Share, sheds: bool) -> Self {
        Self { states: Vec::new(), share, sheds, failure: None }
    }

    pub(super) fn add(&mut self, port: Box<dyn Port<'a> + 'a>) {
        let tally = Tally::default();
        self.states.push(PortState {
            port,
            away: 0,
            lingering: 0,
            watermark: 0,
            is_closed: false,
            is_paused: false,
            tally,
        });
    }

    pub(super) fn len(&self) -> usize {
        self.states.len()
    }

    /// The thread that reads a frame's port.
    #[inline]
    pub(super) fn reader(&self, frame: &Frame<'_>) -> usize {
        usize::from(frame.port) % self.share.count
    }

    #[inline]
    fn of(&mut self, port: u16) -> &mut PortState<'a> {
        &mut self.states[usize::from(port) / self.share.count]
    }

    /// Fills the empty `frames` from one port, and returns whether they are to pass unseen.
    pub(super) fn receive(
        &mut self,
        index: usize,
        now: u64,
        stopped_at: Option<u64>,
        frames: &mut Vec<Frame<'a>>,
    ) -> bool {
        let state = &mut self.states[index];
        let is_shed = self.sheds && state.port.is_overloaded();
        // Frames that pass unseen must not overtake those that are being inspected.
        state.is_paused = state.away >= MOST_AWAY || is_shed && state.away > state.lingering;
        if state.is_closed || state.is_paused {
            return false;
        }
        let received = state.port.receive(frames, BATCH.min(MOST_AWAY - state.away));
        for frame in frames.iter_mut() {
            state.watermark = state.watermark.max(frame.stamp);
            frame.stamp = state.watermark;
            frame.lingers = false;
            frame.parked = None;
            frame.port = (index * self.share.count + self.share.index) as u16;
        }
        state.away += frames.len();
        let is_empty = matches!(received, Ok(true));
        if is_empty {
            state.watermark = state.watermark.max(now.saturating_sub(SLACK));
        }
        state.is_closed =
            received.is_err() || stopped_at.is_some_and(|stop| now > stop + DRAIN[usize::from(!is_empty)]);
        self.failure = self.failure.take().or(received.err());
        is_shed
    }

    /// Notes that a frame of this port may stay away for long.
    pub(super) fn note_lingering(&mut self, port: u16) {
        self.of(port).lingering += 1;
    }

    /// Gives a frame back to its port, which carries out its verdict.
    #[inline]
    pub(super) fn give_back(&mut self, frame: Frame<'a>) {
        let state = self.of(frame.port);
        state.away -= 1;
        state.lingering -= usize::from(frame.lingers);
        state.is_paused = false;
        state.port.settle(frame);
    }

    /// Returns whether frames still wait to be sent.
    pub(super) fn flush(&mut self) -> bool {
        let mut is_waiting = false;
        for state in &mut self.states {
            is_waiting |= state.port.flush().unwrap_or_else(|error| {
                self.failure.get_or_insert(error);
                false
            });
        }
        is_waiting
    }

    pub(super) fn watermark(&self) -> u64 {
        self.states
            .iter()
            .filter(|state| !state.is_closed)
            .map(|state| state.watermark)
            .min()
            .unwrap_or(u64::MAX)
    }

    /// Of the ports that may be read.
    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let open = self.states.iter().filter(|state| !state.is_closed && !state.is_paused);
        open.flat_map(|state| state.port.descriptors()).flatten()
    }

    /// Whether a port has nothing by which it could end a sleep.
    pub(super) fn must_be_polled(&self) -> bool {
        self.states
            .iter()
            .any(|state| !state.is_closed && state.port.descriptors().iter().all(Option::is_none))
    }

    pub(super) fn are_closed(&self) -> bool {
        self.states.iter().all(|state| state.is_closed)
    }

    pub(super) fn have_all_back(&self) -> bool {
        self.states.iter().all(|state| state.away == 0)
    }

    /// Asks the kernel for its counts.
    pub(super) fn count(&mut self) {
        for state in &mut self.states {
            match state.port.tally() {
                Ok(tally) => state.tally = tally,
                Err(error) => _ = self.failure.get_or_insert(error),
            }
        }
    }

    pub(super) fn report(&self, report: &mut Report) {
        for PortState { tally, .. } in &self.states {
            report.kernel_drops += tally.kernel_drops;
            report.forwarded += tally.forwarded;
            report.dropped.note("unsent", tally.unsent);
            report.counters.note("capture.interface_drops", tally.interface_drops);
        }
    }
}
