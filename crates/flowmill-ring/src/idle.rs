//! How a thread waits for a ring.

use std::time::Duration;

use crossbeam_utils::Backoff;

const SHORTEST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(2);

/// Waits that grow from spinning through yielding to naps, which `Thread::unpark` cuts short.
#[derive(Debug, Default)]
pub struct Idle {
    backoff: Backoff,
    nap: Duration,
}

impl Idle {
    /// Waits once, for longer than the last time.
    pub fn wait(&mut self) {
        if self.is_napping() {
            self.nap = (self.nap * 2).clamp(SHORTEST_NAP, LONGEST_NAP);
            std::thread::park_timeout(self.nap);
        } else {
            self.backoff.snooze();
        }
    }

    /// Whether the next wait gives up the core.
    pub fn is_napping(&self) -> bool {
        self.backoff.is_completed()
    }

    /// Starts again from spinning, after work was found.
    pub fn reset(&mut self) {
        *self = Self::default();
    }
}
