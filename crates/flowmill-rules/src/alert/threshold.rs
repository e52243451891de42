//! Counting matches for `threshold` and `detection_filter`.

use flowmill_core::Flow;
use flowmill_modules::Recent;
use flowmill_packet::Timestamp;

use crate::rule::{Rate, Route, Rule, Threshold, Track};

const MOST_COUNTS: usize = 1 << 20;

/// For each rule, by ids that outlast a reload, and what it tracks, the matches since its time began.
pub(crate) struct Thresholds(Recent<([u32; 2], [u128; 2]), Option<u32>>);

impl Default for Thresholds {
    fn default() -> Self {
        Self(Recent::new(MOST_COUNTS))
    }
}

impl Thresholds {
    /// Counts a match, and returns whether it gets through.
    pub(crate) fn admit(
        &mut self,
        (rule, threshold): (&Rule, &Threshold),
        flow: &Flow,
        route: &Route,
        time: Timestamp,
    ) -> bool {
        let [source, target] = route.addresses;
        let tracked = match threshold.track {
            Track::Source => [source, 0],
            Track::Destination => [target, 0],
            Track::Pair => [source.min(target), source.max(target)],
            Track::Rule => [0; 2],
            Track::Flow => [flow.id().into(), 0],
        };
        let (until, count) = self.0.entry(([rule.gid(), rule.sid()], tracked), time);
        if count.is_none() {
            *until = time.after(threshold.time);
        }
        let count = count.insert(count.unwrap_or(0).saturating_add(1));
        match threshold.rate {
            Rate::First => *count <= threshold.count,
            Rate::Every => count.is_multiple_of(threshold.count.max(1)),
            Rate::Once => *count == threshold.count,
            Rate::Beyond => *count > threshold.count,
        }
    }

    pub(crate) fn lost(&self) -> u64 {
        self.0.lost
    }

    pub(crate) fn take_lost(&mut self) -> u64 {
        std::mem::take(&mut self.0.lost)
    }
}
