//! How the threads of a run are told to end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use flowmill_core::Error;

pub(crate) struct Control {
    /// The user wants the run to finish what has been read.
    stop: Arc<AtomicBool>,
    /// A writer has failed. The others still get the end of every flow.
    has_lost_writer: AtomicBool,
    /// Something else has failed, and all threads leave at once.
    is_aborted: AtomicBool,
}

impl Control {
    pub(crate) fn new(stop: Arc<AtomicBool>) -> Self {
        Self { stop, has_lost_writer: AtomicBool::new(false), is_aborted: AtomicBool::new(false) }
    }

    pub(crate) fn abort(&self) {
        self.is_aborted.store(true, Relaxed);
    }

    pub(crate) fn is_aborted(&self) -> bool {
        self.is_aborted.load(Relaxed)
    }

    pub(crate) fn lose_writer(&self) {
        self.has_lost_writer.store(true, Relaxed);
    }

    pub(crate) fn keeps_reading(&self) -> bool {
        !self.stop.load(Relaxed) && !self.has_lost_writer.load(Relaxed) && !self.is_aborted()
    }

    /// Runs `work`, and aborts the run if it fails or panics.
    pub(crate) fn guard<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let text =
                panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
            Err(Error::Panic(text.unwrap_or("no message").into()))
        });
        if result.is_err() {
            self.abort();
        }
        result
    }
}
