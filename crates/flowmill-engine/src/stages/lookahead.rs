//! Loading what a packet will need while the packets before it are processed.
//!
//! With many flows the main cost is cache misses, and each address comes from the load before it: the
//! index, the flow, the parser's state, and what that points to. So each is asked for a few packets after
//! the last, and the next stretch of the capture a little with every packet. Asking for a whole batch's
//! at once does not work: a processor drops the prefetches for which it has no free miss buffer.

use flowmill_capture::SPARSE;
use flowmill_flow::{FlowTable, Slot};
use flowmill_packet::simd::prefetch_range;
use flowmill_packet::tcp_flags::{FIN, RST};

use super::app::AppLayer;
use super::front::Job;
use super::worker::Tracked;
use crate::Upcoming;

/// The packets between two steps, which should take about as long as a load from memory.
const STEP: usize = 4;
/// How many packets ahead the first step is.
pub(super) const DEPTH: usize = 5 * STEP;
/// A packet and its flow's hash.
#[derive(Clone, Copy)]
pub(super) struct Staged {
    pub job: Job,
    pub hash: u64,
    /// Its flow, most likely. Later only if that has a parser's state that the packet will reach.
    pub guess: Option<Slot>,
}

/// Takes the first step for `batch[newest]`, and the later ones for the packets before it.
#[inline(always)]
pub(super) fn step(batch: &mut [Staged], newest: usize, table: &FlowTable<Tracked>, layer: &AppLayer) {
    let behind = |steps: usize| newest.wrapping_sub(steps * STEP);
    if let Some(staged) = batch.get(newest) {
        table.prefetch_index(staged.hash);
    }
    if let Some(staged) = batch.get_mut(behind(1)) {
        staged.guess = table.guess(staged.hash);
    }
    if let Some(staged) = batch.get_mut(behind(2))
        && let Some(slot) = staged.guess
    {
        let (Tracked { flow, app, .. }, headers) = (&table[slot], &staged.job.headers);
        table
            .prefetch_timer(slot, (flow.tcp_flags[0] | flow.tcp_flags[1] | headers.flags) & (FIN | RST) != 0);
        if app.has_state() & (headers.payload < headers.end) {
            layer.prefetch(app, None);
        } else {
            staged.guess = None;
        }
    }
    for (steps, is_near) in [(3, false), (4, true)] {
        if let Some(&Staged { guess: Some(slot), job: Job { ref headers, .. }, .. }) =
            batch.get(behind(steps))
        {
            let Tracked { flow, app, .. } = &table[slot];
            let (direction, len) = (flow.direction(headers.sender), (headers.end - headers.payload) as usize);
            layer.prefetch(app, Some(Upcoming { direction, len, is_near }));
        }
    }
}

/// Asks for as many bytes after a batch as the batch spans, in equal parts.
pub(super) struct ReadAhead {
    at: usize,
    part: usize,
}

impl ReadAhead {
    #[inline]
    pub(super) fn new(batch: &[Staged]) -> Self {
        let (Some(first), Some(last)) = (batch.first(), batch.last()) else { return Self { at: 0, part: 0 } };
        let at = last.job.offset + last.job.len as usize;
        let part = at.saturating_sub(first.job.offset).div_ceil(batch.len());
        Self { at, part: if batch.len() > 1 && part <= SPARSE { part } else { 0 } }
    }

    #[inline(always)]
    pub(super) fn step(&mut self, block: &[u8]) {
        prefetch_range(block, self.at..self.at + self.part);
        self.at += self.part;
    }
}
