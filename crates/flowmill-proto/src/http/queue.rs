//! The exchanges of a connection that are not finished, oldest first.

use std::collections::VecDeque;

use flowmill_core::Direction;

use super::HttpExchange;

/// Without pipelining there is at most one, which lies here and not behind another pointer.
#[derive(Default)]
pub(super) struct Queue {
    first: Option<HttpExchange>,
    rest: VecDeque<HttpExchange>,
}

impl Queue {
    #[inline]
    pub(super) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    #[inline]
    pub(super) fn front(&self) -> Option<&HttpExchange> {
        self.first.as_ref()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &HttpExchange> {
        self.first.iter().chain(&self.rest)
    }

    /// The exchange of the message that is under way in `direction`.
    #[inline]
    pub(super) fn current(&mut self, direction: Direction) -> Option<&mut HttpExchange> {
        match direction {
            Direction::ToServer => self.rest.back_mut().or(self.first.as_mut()),
            Direction::ToClient => self.first.as_mut(),
        }
    }

    #[inline]
    pub(super) fn push_new(&mut self, transaction: u32) {
        let exchange = HttpExchange { transaction, ..HttpExchange::default() };
        match self.first {
            None => self.first = Some(exchange),
            Some(_) => self.rest.push_back(exchange),
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, index: usize) -> Option<HttpExchange> {
        match index {
            0 => std::mem::replace(&mut self.first, self.rest.pop_front()),
            _ => self.rest.remove(index - 1),
        }
    }
}
