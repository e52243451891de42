//! Noticing that a device which has won its race has fallen behind, as when another program shares it.

use std::time::Duration;

/// A device is judged each time that it has had so much of the CPU's work. A moment's delay does not decide.
const PERIOD_SECONDS: f64 = 0.1;

#[derive(Default)]
pub(crate) struct Watch {
    /// For strings and for expressions, from the race.
    pub cpu_seconds_per_byte: [f64; 2],
    /// In the present period, the time that the CPU would have taken, and what it has taken to feed the device and
    /// to wait for it.
    saved: f64,
    spent: f64,
}

impl Watch {
    pub(crate) fn add_work(&mut self, kind: usize, bytes: u32) {
        self.saved += self.cpu_seconds_per_byte[kind] * f64::from(bytes);
    }

    /// Adds time that was spent on the device's account. Returns whether that has cost more than it has saved.
    pub(crate) fn add_time(&mut self, time: Duration) -> bool {
        self.spent += time.as_secs_f64();
        self.saved.max(self.spent) >= PERIOD_SECONDS
            && std::mem::take(&mut self.spent) > std::mem::take(&mut self.saved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_has_fallen_behind_after_a_slow_period_and_not_after_a_slow_batch() {
        let mut watch = Watch { cpu_seconds_per_byte: [1e-9, 4e-9], ..Watch::default() };
        let mut batch = |kind: usize, millis: u64| {
            watch.add_work(kind, 4_000_000);
            watch.add_time(Duration::from_millis(millis))
        };
        assert!(!(0..1000).any(|number| batch(0, if number % 50 == 7 { 40 } else { 1 })));
        assert!(!(0..1000).any(|_| batch(1, 10)));
        assert!((0..20).any(|_| batch(0, 10)));
    }
}
