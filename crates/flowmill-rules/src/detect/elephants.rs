//! Finding the flows that exceed a rate, for `flow.elephant`.

use std::collections::VecDeque;

use flowmill_core::{Direction, Flow};
use foldhash::HashMap;

use crate::memory::ElephantRate;

/// The rate's time is measured in up to so many steps. A direction is followed once it has sent one such part of the
/// rate's bytes, and those count as sent when its flow began.
const STEPS: u64 = 16;

/// By the flows' serials and by direction, some recent seconds, each with the bytes that had been sent before it.
#[derive(Default)]
pub(super) struct Elephants(HashMap<(u64, Direction), VecDeque<(u64, u64)>>);

impl Elephants {
    /// Takes a packet of `len` bytes that `flow` has counted, and returns whether its direction now exceeds the rate.
    pub(super) fn exceeds(
        &mut self,
        rate: ElephantRate,
        flow: &Flow,
        direction: Direction,
        len: u64,
    ) -> bool {
        let total = flow.bytes(direction);
        if total < rate.bytes / STEPS {
            return false;
        }
        let now = flow.last_seen().as_secs();
        let marks = self
            .0
            .entry((flow.serial, direction))
            .or_insert_with(|| [(flow.first_seen().as_secs(), 0)].into());
        while marks.front().is_some_and(|&(second, _)| second + rate.seconds <= now) {
            marks.pop_front();
        }
        if marks.back().is_none_or(|&(second, _)| second + rate.seconds.div_ceil(STEPS) <= now) {
            marks.push_back((now, total.saturating_sub(len)));
        }
        marks.front().is_some_and(|&(_, before)| total.saturating_sub(before) >= rate.bytes)
    }

    #[inline]
    pub(super) fn end_flow(&mut self, serial: u64) {
        if !self.0.is_empty() {
            for direction in Direction::BOTH {
                self.0.remove(&(serial, direction));
            }
        }
    }
}
