//! A value that can be replaced while pipelines use it.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Each clone keeps the value that it has until it asks for the latest, so using it takes no lock.
#[derive(Debug)]
pub struct Latest<T> {
    own: Arc<T>,
    shared: Arc<Mutex<Arc<T>>>,
}

impl<T> Latest<T> {
    /// The first holder of `value`.
    pub fn new(value: Arc<T>) -> Self {
        Self { own: value.clone(), shared: Arc::new(Mutex::new(value)) }
    }

    fn lock(&self) -> MutexGuard<'_, Arc<T>> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Offers `value` to all clones, and takes it.
    pub fn replace(&mut self, value: Arc<T>) {
        *self.lock() = value;
        self.refresh();
    }

    /// Whether there is a later value.
    pub fn is_stale(&self) -> bool {
        !Arc::ptr_eq(&self.own, &self.lock())
    }

    /// Takes the latest value, and returns the one that it had.
    pub fn refresh(&mut self) -> Arc<T> {
        let latest = self.lock().clone();
        std::mem::replace(&mut self.own, latest)
    }
}

impl<T> Clone for Latest<T> {
    fn clone(&self) -> Self {
        Self { own: self.lock().clone(), shared: self.shared.clone() }
    }
}

impl<T> Deref for Latest<T> {
    type Target = Arc<T>;

    #[inline]
    fn deref(&self) -> &Arc<T> {
        &self.own
    }
}
