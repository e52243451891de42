//! The totals of a run that has not ended.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use flowmill_core::Report;

const INTERVAL: Duration = Duration::from_millis(250);

/// A handle through which another thread can watch a run. [`Builder::monitor`](crate::Builder::monitor) gives one.
#[derive(Clone, Debug)]
pub struct Monitor(Arc<Mutex<Vec<Report>>>);

impl Monitor {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// The totals so far, without the modules. Each thread brings its part up to date four times a second.
    pub fn report(&self) -> Report {
        let mut total = Report::default();
        self.parts().iter().for_each(|part| total.add(part));
        total
    }

    fn parts(&self) -> MutexGuard<'_, Vec<Report>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Where one thread leaves its totals, if anybody watches.
pub(crate) struct Publisher {
    place: Option<(Monitor, usize)>,
    due: Instant,
}

impl Publisher {
    pub(crate) fn new(monitor: Option<&Monitor>) -> Self {
        let place = monitor.map(|monitor| {
            let mut parts = monitor.parts();
            parts.push(Report::default());
            (monitor.clone(), parts.len() - 1)
        });
        Self { place, due: Instant::now() }
    }

    /// Calls `totals` if it is time.
    #[inline]
    pub(crate) fn update(&mut self, totals: impl FnOnce() -> Report) {
        if let Some((monitor, index)) = &self.place
            && let now = Instant::now()
            && now >= self.due
        {
            let totals = totals();
            monitor.parts()[*index] = totals;
            self.due = now + INTERVAL;
        }
    }
}
