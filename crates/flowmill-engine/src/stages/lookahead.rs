//! Loading what a packet will need while the packets before it are processed.
//!
//! With many flows the main cost is cache misses, and each address comes from the load before it: the
//! index, the flow, the parser's state, and what that points to. So each is asked for a few packets after
//! the last, and the next stretch of the capture a little with every packet. Asking for a whole batch's
//! at once does not work: a processor drops the prefetches for which it has no free miss buffer.

use flowmill_capture::SPARSE;
use flowmill_flow::{FlowTable, Slot};
use flowmill_packet::tcp_flags::{FIN, RST};

use super::app::AppLayer;
use super::frames::Frames;
use super::front::Job;
use super::worker::Tracked;
use crate::{Direction, Upcoming};

/// The packets between two steps, which should take about as long as a load from memory.
const STEP: usize = 4;
/// How many packets ahead the first step is.
pub(super) const DEPTH: usize = 5 * STEP;

/// A packet and its flow's hash.
#[derive(Clone, Copy)]
pub(super) struct Staged {
    pub job: Job,
    pub hash: u64,
    /// Its flow, most likely, or else any number.
    pub guess: Slot,
}

/// Payload that a parser with a state will most likely get.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    pub handle: u32,
    pub parser: u8,
    direction: Direction,
    len: u16,
}

/// How far the loading for one batch has come.
pub(super) struct Lookahead {
    /// For the packets between the third step and the last, by their index. Most have no handle.
    expected: [Expected; 4 * STEP],
    /// The next byte of the capture to ask for, and how many go with each packet.
    at: usize,
    part: usize,
}

impl Lookahead {
    /// As many bytes after the batch will be asked for as it spans.
    #[inline]
    pub(super) fn new(batch: &[Staged]) -> Self {
        let [start, at] =
            [batch.first(), batch.last()].map(|staged| staged.map_or(0, |staged| staged.job.offset));
        let part = at.saturating_sub(start).div_ceil(batch.len().max(1));
        let expected = [Expected { handle: 0, parser: 0, direction: Direction::ToServer, len: 0 }; _];
        Self { expected, at, part: if part <= SPARSE { part } else { 0 } }
    }

    /// Takes the first step for `batch[newest]`, and the later ones for the packets before it.
    #[inline(always)]
    pub(super) fn step(
        &mut self,
        batch: &mut [Staged],
        newest: usize,
        frames: &(impl Frames + ?Sized),
        table: &FlowTable<Tracked>,
        layer: &AppLayer,
    ) {
        let behind = |steps: usize| newest.wrapping_sub(steps * STEP);
        if let Some(staged) = batch.get(newest) {
            table.prefetch_index(staged.hash);
            frames.prefetch(self.at..self.at + self.part);
            self.at += self.part;
        }
        if let Some(staged) = batch.get_mut(behind(1)) {
            staged.guess = table.guess(staged.hash);
        }
        let expected = &mut self.expected[behind(2) % (4 * STEP)];
        expected.handle = 0;
        if let Some(Staged { job: Job { headers, .. }, guess, .. }) = batch.get(behind(2))
            && let Some(Tracked { flow, app, .. }) = table.peek(*guess)
        {
            table.prefetch_timer(
                *guess,
                (flow.tcp_flags[0] | flow.tcp_flags[1] | headers.flags) & (FIN | RST) != 0,
            );
            let ((parser, handle), len) = (app.state(), headers.end - headers.payload);
            if handle.min(len) != 0 {
                *expected =
                    Expected { handle, parser, direction: flow.direction(headers.sender), len: len as u16 };
                layer.prefetch(expected, None);
            }
        }
        for (steps, is_near) in [(3, false), (4, true)] {
            let expected = &mut self.expected[behind(steps) % (4 * STEP)];
            let upcoming = Upcoming { direction: expected.direction, len: expected.len.into(), is_near };
            if expected.handle != 0 && !layer.prefetch(expected, Some(upcoming)) {
                expected.handle = 0;
            }
        }
    }
}
