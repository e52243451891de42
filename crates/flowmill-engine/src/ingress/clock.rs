//! The clock for timeouts, which follows packet time forwards and never runs backwards.

use flowmill_capture::CLOCK_TOLERANCE;
use flowmill_flow::Tick;
use flowmill_packet::Timestamp;

const TOLERANCE: u64 = CLOCK_TOLERANCE.as_secs();

/// A second that the clock has entered.
#[derive(Clone, Copy)]
pub(crate) struct Second {
    /// Its number for timeouts, which only grows.
    pub tick: Tick,
    /// Its start in packet time, which may be set back.
    pub start: Timestamp,
}

/// A period of packet time in which the clock was not set back.
#[derive(Clone, Copy, Default)]
struct Era {
    /// Its latest second so far.
    second: u64,
    /// What is added to its seconds to give ticks.
    offset: Tick,
}

/// Counts seconds of packet time. After a jump back, it counts on from where it stood.
#[derive(Default)]
pub(super) struct PacketClock {
    now: Tick,
    era: Era,
    /// The era that a jump back has left. A return to it is no jump ahead, as where two interfaces with
    /// different clocks take turns in one capture.
    abandoned: Option<Era>,
    /// The nanoseconds from `quiet_from` on in which a packet's time changes nothing.
    quiet_from: u64,
    quiet_len: u64,
}

impl PacketClock {
    /// Whether [`advance`](Self::advance) may have anything to do for `time`.
    #[inline(always)]
    fn is_moved_by(&self, time: Timestamp) -> bool {
        time.as_nanos().wrapping_sub(self.quiet_from) >= self.quiet_len
    }

    /// Takes a packet's time, and returns the new second if the clock has entered one.
    #[inline(always)]
    pub(super) fn advance(&mut self, time: Timestamp) -> Option<Second> {
        if self.is_moved_by(time) { self.move_to(time) } else { None }
    }

    #[cold]
    fn move_to(&mut self, time: Timestamp) -> Option<Second> {
        let second = time.as_secs();
        if second + TOLERANCE < self.era.second {
            self.abandoned.get_or_insert(self.era);
            self.era = Era { second, offset: self.now - second };
        } else if let Some(abandoned) = self.abandoned.take_if(|era| second + TOLERANCE >= era.second)
            && second > self.era.second + TOLERANCE
        {
            self.era = abandoned;
        }
        self.era.second = self.era.second.max(second);
        self.quiet_from = Timestamp::from_secs(self.era.second.saturating_sub(TOLERANCE)).as_nanos();
        self.quiet_len = Timestamp::from_secs(self.era.second + 1).as_nanos() - self.quiet_from;
        let tick = self.era.second + self.era.offset;
        if tick <= self.now {
            return None;
        }
        self.now = tick;
        Some(Second { tick, start: Timestamp::from_secs(second) })
    }
}
