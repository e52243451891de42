//! Loading what a packet will need while the packets before it are processed.
//!
//! With many flows the main cost is cache misses, and each address comes from the load before it: the
//! index, the flow, the parser's state, and what that points to. So each is asked for a few packets after
//! the last, and the next stretch of the capture a little with every packet.

use flowmill_flow::{FlowTable, Slot};
use flowmill_packet::simd::prefetch_range;
use flowmill_packet::tcp_flags::{FIN, RST};

use super::app::AppLayer;
use super::front::Job;
use super::worker::Tracked;
use crate::Upcoming;

/// The packets between two steps, which should take about as long as a load from memory.
const STEP: usize = 3;
/// How many packets ahead the first step is.
pub(super) const DEPTH: usize = 4 * STEP;
/// The most bytes of the capture asked for with one packet. A long frame may never be read.
const MOST_BYTES: usize = 4096;

/// A packet whose index bucket has been asked for.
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
    if let Some(staged) = batch.get_mut(newest) {
        staged.guess = table.guess(staged.hash);
    }
    if let Some(staged) = batch.get_mut(behind(1))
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
    for (steps, is_near) in [(2, false), (3, true)] {
        if let Some(&Staged { guess: Some(slot), job: Job { ref headers, .. }, .. }) =
            batch.get(behind(steps))
        {
            let Tracked { flow, app, .. } = &table[slot];
            let (direction, len) = (flow.direction(headers.sender), (headers.end - headers.payload) as usize);
            layer.prefetch(app, Some(Upcoming { direction, len, is_near }));
        }
    }
}

/// Asks for the bytes after a batch's frames, at the pace at which those are processed.
pub(super) struct ReadAhead {
    at: usize,
    distance: usize,
}

impl ReadAhead {
    #[inline]
    pub(super) fn new(batch: &[Staged]) -> Self {
        let end =
            |staged: Option<&Staged>| staged.map_or(0, |staged| staged.job.offset + staged.job.len as usize);
        Self { at: end(batch.last()), distance: end(batch.last()).saturating_sub(end(batch.first())) }
    }

    #[inline(always)]
    pub(super) fn pass(&mut self, job: &Job, block: &[u8]) {
        let end = job.offset + job.len as usize + self.distance;
        self.at = prefetch_range(block, self.at.max(end.saturating_sub(MOST_BYTES))..end);
    }
}
