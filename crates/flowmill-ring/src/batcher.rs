//! Publishing by count or by age.

use std::time::{Duration, Instant};

use crate::Producer;

/// A producer that publishes a batch when it is full, or when it has waited for a timeout.
///
/// It reads no clock: the owner calls [`poll`](Self::poll) from its loop.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// let (producer, mut consumer) = flowmill_ring::ring(64);
/// let mut batcher = flowmill_ring::Batcher::new(producer, 32, Duration::from_millis(1));
/// let start = Instant::now();
/// batcher.push("trickle").unwrap();
/// batcher.poll(start);
/// assert_eq!(consumer.pop(), None);
/// batcher.poll(start + Duration::from_millis(1));
/// assert_eq!(consumer.pop(), Some("trickle"));
/// ```
pub struct Batcher<T> {
    producer: Producer<T>,
    size: usize,
    timeout: Duration,
    staged: usize,
    due: Option<Instant>,
}

impl<T> Batcher<T> {
    /// Wraps `producer` to publish every `size` items, or `timeout` after a poll first saw some wait.
    pub fn new(producer: Producer<T>, size: usize, timeout: Duration) -> Self {
        Self { producer, size, timeout, staged: 0, due: None }
    }

    /// Adds an item. A full ring is flushed, so that it can drain, and gives the item back.
    #[inline]
    pub fn push(&mut self, item: T) -> Result<(), T> {
        let result = self.producer.stage(item);
        self.staged += usize::from(result.is_ok());
        if self.staged >= self.size || result.is_err() {
            self.flush();
        }
        result
    }

    /// Publishes the waiting items if their time is up.
    pub fn poll(&mut self, now: Instant) {
        if self.staged > 0 && now >= *self.due.get_or_insert(now + self.timeout) {
            self.flush();
        }
    }

    /// Publishes the waiting items.
    pub fn flush(&mut self) {
        if self.staged > 0 {
            self.producer.publish();
            (self.staged, self.due) = (0, None);
        }
    }

    /// The ring's writing end.
    pub fn producer(&self) -> &Producer<T> {
        &self.producer
    }
}
