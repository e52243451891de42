//! Choosing among TCP connections that have the same addresses and ports on different VLANs or tunnels.

use std::cmp::Reverse;

use flowmill_flow::Slot;
use flowmill_flow::tcp::Segment;
use flowmill_packet::FlowKey;

use super::worker::Worker;

/// The most connections on one tuple. Each of their packets is compared with all of them.
const MAX_CONNECTIONS: usize = 64;

impl Worker {
    /// The connection that a segment belongs to, or `None` if it starts a further one on its tuple.
    #[inline(never)]
    pub(super) fn choose_connection(
        &mut self,
        hash: u64,
        key: &FlowKey,
        segment: &Segment<'_>,
    ) -> Option<Slot> {
        self.table.find_all(hash, key, &mut self.candidates);
        // Ties go to the oldest, since the order of the index differs from run to run.
        let rank = |&slot: &Slot| {
            let tracked = &self.table[slot];
            (tracked.tcp.resemblance(segment), Reverse(tracked.flow.serial), slot)
        };
        let (resemblance, _, best) = self.candidates.iter().map(rank).max()?;
        if resemblance.is_plausible() {
            Some(best)
        } else if self.candidates.len() >= MAX_CONNECTIONS {
            self.tuple_limit_reached += 1;
            Some(best)
        } else {
            None
        }
    }

    /// Marks all connections with this key, if there are several, so that none takes a segment unasked.
    #[cold]
    pub(super) fn mark_shared_tuple(&mut self, hash: u64, key: &FlowKey) {
        self.table.find_all(hash, key, &mut self.candidates);
        if self.candidates.len() > 1 {
            for &slot in &self.candidates {
                self.table[slot].tcp.share_tuple();
            }
        }
    }
}
