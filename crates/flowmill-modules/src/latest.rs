//! A value that can be replaced while pipelines use it.

use std::ops::Deref;
use std::sync::Arc;

use arc_swap::ArcSwap;

/// Settings that one thread replaces while modules read them without a lock.
///
/// Each clone keeps the value that it has until it asks for the latest, so it never changes within a step. A module does
/// that in [`is_stale`](flowmill_core::Module::is_stale) and [`refresh`](flowmill_core::Module::refresh).
#[derive(Debug)]
pub struct Latest<T> {
    own: Arc<T>,
    shared: Arc<ArcSwap<T>>,
}

impl<T> Latest<T> {
    /// The first holder of `value`.
    pub fn new(value: Arc<T>) -> Self {
        Self { own: value.clone(), shared: Arc::new(ArcSwap::new(value)) }
    }

    /// Offers `value` to all clones, and takes it.
    pub fn replace(&mut self, value: Arc<T>) {
        self.shared.store(value);
        self.refresh();
    }

    /// Whether there is a later value.
    pub fn is_stale(&self) -> bool {
        !Arc::ptr_eq(&self.own, &self.shared.load())
    }

    /// Takes the latest value, and returns the one that it had.
    pub fn refresh(&mut self) -> Arc<T> {
        let latest = self.shared.load_full();
        std::mem::replace(&mut self.own, latest)
    }
}

impl<T> Clone for Latest<T> {
    fn clone(&self) -> Self {
        Self { own: self.shared.load_full(), shared: self.shared.clone() }
    }
}

impl<T> Deref for Latest<T> {
    type Target = Arc<T>;

    #[inline]
    fn deref(&self) -> &Arc<T> {
        &self.own
    }
}
