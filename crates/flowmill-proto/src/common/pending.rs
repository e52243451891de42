//! The exchanges of a flow whose requests wait for their responses.

use std::collections::VecDeque;

use flowmill_core::{Parse, Parser};

/// The most that wait. Beyond it, the oldest is given up.
const MOST_WAITING: usize = 1024;

/// Each has the key by which its response names it. The oldest is first.
pub(crate) struct Pending<M>(VecDeque<(u64, M)>);

impl<M> Default for Pending<M> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<M> Pending<M> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `of` gives what one of them points to.
    pub(crate) fn memory(&self, of: impl Fn(&M) -> usize) -> usize {
        self.0.capacity() * size_of::<(u64, M)>() + self.0.iter().map(|entry| of(&entry.1)).sum::<usize>()
    }

    /// Adds an exchange, and returns any that it displaces: one with the same key, or the oldest.
    #[must_use]
    pub(crate) fn add(&mut self, key: u64, exchange: M, cx: &mut Parse<'_, impl Parser>) -> Option<M> {
        let displaced =
            self.take(key).or_else(|| if self.0.len() < MOST_WAITING { None } else { self.take_oldest() });
        self.0.push_back((key, exchange));
        cx.grew(2 * size_of::<M>() as isize);
        displaced
    }

    /// The same where a displaced one is emitted as it stands.
    pub(crate) fn wait(&mut self, key: u64, exchange: M, cx: &mut Parse<'_, impl Parser<Message = M>>) {
        if let Some(displaced) = self.add(key, exchange, cx) {
            cx.emit(&displaced);
        }
    }

    pub(crate) fn take(&mut self, key: u64) -> Option<M> {
        let place = self.0.iter().position(|entry| entry.0 == key)?;
        self.0.remove(place).map(|entry| entry.1)
    }

    pub(crate) fn take_oldest(&mut self) -> Option<M> {
        self.0.pop_front().map(|entry| entry.1)
    }

    pub(crate) fn emit_all(&mut self, cx: &mut Parse<'_, impl Parser<Message = M>>) {
        while let Some(exchange) = self.take_oldest() {
            cx.emit(&exchange);
        }
    }
}
