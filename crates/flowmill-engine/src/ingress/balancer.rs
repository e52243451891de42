//! Giving new flows to the pipeline that has had the least to do, for `Dispatch::Shortest`.
//!
//! Flows are filed in buckets, and a bucket keeps its pipeline for as long as any of its flows may be alive. So the
//! table has a fixed size, and pipelines need not report the flows that they end.

use std::time::Duration;

use flowmill_core::Limits;
use flowmill_flow::Tick;
use flowmill_packet::FlowKey;

use super::steering::Steering;

const BUCKETS: usize = 1 << 16;
/// An announced flow is expected for this long after the last packet of its parent.
const SHORTEST_HOLD: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default)]
struct Bucket {
    pipeline: usize,
    /// From this tick on, none of its flows is alive.
    free_from: Tick,
}

pub(crate) struct Balancer {
    buckets: Vec<Bucket>,
    /// The packets that each pipeline has been given, of which the older count less.
    loads: Vec<u64>,
    /// The ticks after which a silent flow has surely ended.
    hold: Tick,
    now: Tick,
}

impl Balancer {
    pub(crate) fn new(pipelines: usize, limits: &Limits) -> Self {
        let timeouts = [limits.transient_timeout, limits.tcp_timeout, limits.linger, limits.datagram_timeout];
        let longest = timeouts.into_iter().fold(SHORTEST_HOLD, Duration::max);
        // A pipeline rounds a timeout up, and adds a tick.
        let hold = longest.as_secs().min(u32::MAX.into()) + 2;
        Self { buckets: vec![Bucket::default(); BUCKETS], loads: vec![0; pipelines], hold, now: 0 }
    }

    pub(super) fn advance(&mut self, now: Tick) {
        self.now = now;
    }

    /// Halves the weight of the packets so far.
    pub(super) fn decay(&mut self) {
        self.loads.iter_mut().for_each(|load| *load /= 2);
    }

    /// The pipeline of the next packet.
    #[inline]
    pub(super) fn owner(&mut self, steering: &Steering, key: &FlowKey) -> usize {
        let bucket = &mut self.buckets[steering.owner(key, BUCKETS)];
        if bucket.free_from <= self.now {
            bucket.pipeline = (0..self.loads.len()).min_by_key(|&pipeline| self.loads[pipeline]).unwrap_or(0);
        }
        bucket.free_from = self.now + self.hold;
        self.loads[bucket.pipeline] += 1;
        bucket.pipeline
    }
}
