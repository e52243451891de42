//! Counting matches for `threshold`, `detection_filter` and `rate_filter`.

use flowmill_core::Flow;
use flowmill_modules::Recent;
use flowmill_packet::Timestamp;

use crate::rule::{Rate, RateFilter, Route, Rule, Threshold, Track};

const MOST_COUNTS: usize = 1 << 20;

/// A rule's gid and sid, which outlast a reload, and what it tracks.
type Key = ([u32; 2], [u128; 2]);

pub(crate) struct Thresholds {
    /// The matches since a threshold's time began.
    counts: Recent<Key, Option<u32>>,
    rates: Recent<Key, RateCount>,
}

#[derive(Default)]
struct RateCount {
    /// The matches in the time that ends then.
    matches: u32,
    counted_until: Option<Timestamp>,
    /// When the filter's action ends.
    changed_until: Option<Timestamp>,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { counts: Recent::new(MOST_COUNTS), rates: Recent::new(MOST_COUNTS) }
    }
}

fn key(rule: &Rule, track: Track, flow: &Flow, route: &Route) -> Key {
    let [source, target] = route.addresses;
    let tracked = match track {
        Track::Source => [source, 0],
        Track::Destination => [target, 0],
        Track::Pair => [source.min(target), source.max(target)],
        Track::Rule => [0; 2],
        Track::Flow => [flow.id().into(), 0],
    };
    ([rule.gid(), rule.sid()], tracked)
}

impl Thresholds {
    /// Counts a match, and returns whether it gets the filter's action.
    pub(crate) fn is_too_fast(
        &mut self,
        (rule, filter): (&Rule, &RateFilter),
        flow: &Flow,
        route: &Route,
        time: Timestamp,
    ) -> bool {
        let (until, rate) = self.rates.entry(key(rule, filter.track, flow, route), time);
        if rate.changed_until >= Some(time) {
            return true;
        }
        if rate.counted_until < Some(time) || rate.changed_until.is_some() {
            *until = time.after(filter.time);
            *rate = RateCount { matches: 0, counted_until: Some(*until), changed_until: None };
        }
        rate.matches = rate.matches.saturating_add(1);
        if rate.matches > filter.count {
            *until = time.after(filter.timeout);
            rate.changed_until = Some(*until);
        }
        rate.changed_until.is_some()
    }

    /// Counts a match, and returns whether it gets through.
    pub(crate) fn admit(
        &mut self,
        (rule, threshold): (&Rule, &Threshold),
        flow: &Flow,
        route: &Route,
        time: Timestamp,
    ) -> bool {
        let (until, count) = self.counts.entry(key(rule, threshold.track, flow, route), time);
        if count.is_none() {
            *until = time.after(threshold.time);
        }
        let count = count.insert(count.unwrap_or(0).saturating_add(1));
        match threshold.rate {
            Rate::First => *count <= threshold.count,
            Rate::Every => count.is_multiple_of(threshold.count.max(1)),
            Rate::Once => *count == threshold.count,
            Rate::Beyond => *count > threshold.count,
            Rate::Backoff(factor) => {
                let mut due =
                    std::iter::successors(Some(threshold.count.max(1)), |due| due.checked_mul(factor));
                due.any(|due| due == *count)
            }
        }
    }

    pub(crate) fn lost(&self) -> u64 {
        self.counts.lost + self.rates.lost
    }

    pub(crate) fn take_lost(&mut self) -> u64 {
        std::mem::take(&mut self.counts.lost) + std::mem::take(&mut self.rates.lost)
    }
}
