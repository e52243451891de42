//! Letting pipelines use state that they share in the order of the packets.
//!
//! Each pipeline says how far it has come. One that needs the shared state waits until it is the furthest behind.
//! It stays so until it says that it has moved on, so no other gets its turn meanwhile.

use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use flowmill_core::internal::OrderKey;

use crate::control::Control;

/// How often a waiting pipeline looks whether the run was aborted.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);

#[derive(Clone, Default)]
struct Place {
    /// The pipeline will not ask for a turn before this key.
    progress: OrderKey,
    /// Its thread, while that waits for a turn at `progress`.
    waiter: Option<Thread>,
}

/// The places of all pipelines.
pub(super) struct Turns {
    places: Mutex<Vec<Place>>,
    control: Arc<Control>,
}

impl Turns {
    pub(super) fn new(pipelines: usize, control: Arc<Control>) -> Self {
        Self { places: Mutex::new(vec![Place::default(); pipelines]), control }
    }

    fn places(&self) -> MutexGuard<'_, Vec<Place>> {
        self.places.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says how far a pipeline has come, and wakes the one whose turn that makes it.
    pub(super) fn advance(&self, pipeline: usize, progress: OrderKey) {
        let mut places = self.places();
        places[pipeline].progress = progress;
        wake_hindmost(&places);
    }

    /// Whether another pipeline waits for this one to move on.
    pub(super) fn is_awaited(&self, pipeline: usize) -> bool {
        let places = self.places();
        places.iter().any(|place| place.waiter.is_some() && place.progress > places[pipeline].progress)
    }

    /// What a pipeline calls to wait for its turn at a key.
    pub(super) fn waiter(self: Arc<Self>, pipeline: usize) -> Box<dyn Fn(OrderKey) + Send> {
        // The others are known to have passed all keys up to this one.
        let horizon: Cell<OrderKey> = Cell::default();
        Box::new(move |key| {
            if key > horizon.get() {
                horizon.set(self.wait(pipeline, key));
            }
        })
    }

    /// Returns how far the hindmost of the others has come.
    fn wait(&self, pipeline: usize, key: OrderKey) -> OrderKey {
        loop {
            let mut places = self.places();
            let others = places.iter().enumerate().filter(|&(other, _)| other != pipeline);
            let horizon = others.map(|(_, place)| place.progress).min().unwrap_or(OrderKey::LAST);
            let must_wait = horizon < key && !self.control.is_aborted();
            places[pipeline] = Place { progress: key, waiter: must_wait.then(thread::current) };
            if !must_wait {
                return horizon;
            }
            wake_hindmost(&places);
            drop(places);
            thread::park_timeout(LONGEST_SLEEP);
        }
    }
}

fn wake_hindmost(places: &[Place]) {
    let hindmost = places.iter().min_by_key(|place| (place.progress, place.waiter.is_none()));
    if let Some(waiter) = hindmost.and_then(|place| place.waiter.as_ref()) {
        waiter.unpark();
    }
}
