//! A live pipeline's time, and the numbers that it gives its packets.
//!
//! No thread sees all packets, so their numbers come from the clock, and the output is merged by those.
//! Timeouts follow the monotonic clock too, so that setting the date ends no flow.

use flowmill_capture::live::monotonic;
use flowmill_flow::Tick;
use flowmill_packet::Timestamp;

use crate::ingress::Share;

/// The nanoseconds between two numbers of one pipeline.
const STEP: u64 = 32;

#[derive(Clone, Copy)]
pub(super) struct Clock {
    /// The start of the run, on the monotonic clock and as a date.
    start: u64,
    date: Timestamp,
    share: Share,
    /// The next step that has no packet.
    step: u64,
    second: Tick,
}

impl Clock {
    pub(super) fn start() -> Self {
        Self { start: monotonic(), date: Timestamp::now(), share: Share::ALL, step: 0, second: 0 }
    }

    pub(super) fn of(self, share: Share) -> Self {
        Self { share, ..self }
    }

    /// Moves on to `now`, and returns the second that this has entered, if it is a new one.
    pub(super) fn advance(&mut self, now: u64) -> Option<Tick> {
        let date = self.date.as_nanos();
        let elapsed = now - self.start;
        // Starting from a part of the date keeps the flow ids of one run from those of the next.
        self.step = self.step.max(1 + date / STEP % (1 << 36) + elapsed / STEP);
        let second = Timestamp::from_nanos(date + elapsed).as_secs();
        (std::mem::replace(&mut self.second, second) < second).then_some(second)
    }

    /// No later packet of this pipeline has a lower number.
    pub(super) fn next_number(&self) -> u64 {
        self.step * self.share.count as u64 + self.share.index as u64
    }

    #[inline]
    pub(super) fn take_number(&mut self) -> u64 {
        let number = self.next_number();
        self.step += 1;
        number
    }
}
