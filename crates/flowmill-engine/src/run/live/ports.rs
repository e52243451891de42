//! The ports that one thread reads, and the frames that are away from them.

use std::os::fd::BorrowedFd;

use flowmill_capture::live::{MOST_AWAY, Port, Tally};
use flowmill_capture::{CaptureError, Frame};

use crate::Report;
use crate::stages::front::Share;

/// The most frames that are taken from a port at a time. None of them leaves before all have their verdicts.
const BATCH: usize = 128;
/// The nanoseconds that a frame may take from its stamp to its socket.
const SLACK: u64 = 200_000;
/// After a stop, for how many nanoseconds ports are read at least, since libpcap hands packets over late,
/// and at most.
const DRAIN: [u64; 2] = [30_000_000, 1_000_000_000];

struct Served<'a> {
    port: Box<dyn Port<'a> + 'a>,
    /// Its frames that are away, and how many of those are fragments.
    away: usize,
    fragments: usize,
    /// All frames before this stamp have been read.
    watermark: u64,
    is_closed: bool,
    /// Whether it is not read until frames come back.
    is_paused: bool,
    tally: Tally,
}

pub(super) struct Ports<'a> {
    served: Vec<Served<'a>>,
    /// Port `i` is read by thread `i % count`.
    share: Share,
    /// Whether frames pass unseen under overload.
    sheds: bool,
    pub failure: Option<CaptureError>,
}

impl<'a> Ports<'a> {
    pub(super) fn new(share: Share, sheds: bool) -> Self {
        Self { served: Vec::new(), share, sheds, failure: None }
    }

    pub(super) fn add(&mut self, port: Box<dyn Port<'a> + 'a>) {
        let (away, fragments, watermark, is_closed, is_paused, tally) = Default::default();
        self.served.push(Served { port, away, fragments, watermark, is_closed, is_paused, tally });
    }

    pub(super) fn len(&self) -> usize {
        self.served.len()
    }

    /// The thread that reads a frame's port.
    #[inline]
    pub(super) fn reader(&self, frame: &Frame<'_>) -> usize {
        usize::from(frame.port) % self.share.count
    }

    #[inline]
    fn of(&mut self, frame: &Frame<'_>) -> &mut Served<'a> {
        &mut self.served[usize::from(frame.port) / self.share.count]
    }

    /// Fills the empty `frames` from one port, and returns whether they are to pass unseen.
    pub(super) fn receive(
        &mut self,
        index: usize,
        now: u64,
        stopped_at: Option<u64>,
        frames: &mut Vec<Frame<'a>>,
    ) -> bool {
        let served = &mut self.served[index];
        let is_shed = self.sheds && served.port.is_overloaded();
        // Frames that pass unseen must not overtake those that are being inspected.
        served.is_paused = served.away == MOST_AWAY || is_shed && served.away > served.fragments;
        if served.is_closed || served.is_paused {
            return false;
        }
        let received = served.port.receive(frames, BATCH.min(MOST_AWAY - served.away));
        for frame in frames.iter_mut() {
            served.watermark = served.watermark.max(frame.stamp);
            (frame.stamp, frame.port) =
                (served.watermark, (index * self.share.count + self.share.index) as u16);
        }
        served.away += frames.len();
        let is_empty = matches!(received, Ok(true));
        if is_empty {
            served.watermark = served.watermark.max(now.saturating_sub(SLACK));
        }
        served.is_closed =
            received.is_err() || stopped_at.is_some_and(|stop| now > stop + DRAIN[usize::from(!is_empty)]);
        self.failure = self.failure.take().or(received.err());
        is_shed
    }

    /// Notes that one of its frames may be held for long.
    pub(super) fn note_fragment(&mut self, frame: &mut Frame<'_>) {
        frame.is_fragment = true;
        self.of(frame).fragments += 1;
    }

    #[inline]
    pub(super) fn settle(&mut self, frame: Frame<'a>) {
        let served = self.of(&frame);
        (served.away, served.fragments) =
            (served.away - 1, served.fragments - usize::from(frame.is_fragment));
        served.is_paused = false;
        served.port.settle(frame);
    }

    /// Returns whether frames still wait to be sent.
    pub(super) fn flush(&mut self) -> bool {
        let mut is_waiting = false;
        for served in &mut self.served {
            is_waiting |= served.port.flush().unwrap_or_else(|error| {
                self.failure.get_or_insert(error);
                false
            });
        }
        is_waiting
    }

    pub(super) fn watermark(&self) -> u64 {
        self.served
            .iter()
            .filter(|served| !served.is_closed)
            .map(|served| served.watermark)
            .min()
            .unwrap_or(u64::MAX)
    }

    /// Of the ports that may be read.
    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let open = self.served.iter().filter(|served| !served.is_closed && !served.is_paused);
        open.flat_map(|served| served.port.descriptors()).flatten()
    }

    pub(super) fn are_closed(&self) -> bool {
        self.served.iter().all(|served| served.is_closed)
    }

    pub(super) fn have_all_back(&self) -> bool {
        self.served.iter().all(|served| served.away == 0)
    }

    /// Asks the kernel for its counts.
    pub(super) fn count(&mut self) {
        for served in &mut self.served {
            match served.port.tally() {
                Ok(tally) => served.tally = tally,
                Err(error) => _ = self.failure.get_or_insert(error),
            }
        }
    }

    pub(super) fn report(&self, report: &mut Report) {
        for Served { tally, .. } in &self.served {
            report.kernel_drops += tally.kernel_drops;
            report.forwarded += tally.forwarded;
            report.dropped.note("unsent", tally.unsent);
            report.counters.note("capture.interface_drops", tally.interface_drops);
        }
    }
}
