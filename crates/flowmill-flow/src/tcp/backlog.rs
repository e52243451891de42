//! The segments of one connection that cannot be delivered yet.

use std::collections::VecDeque;

use flowmill_packet::Side;

use crate::{BufferPool, Tick};

/// A stretch of a stream that waits.
pub(super) struct Piece {
    pub offset: u64,
    pub len: u32,
    /// Empty for bytes that the capture cut off.
    pub bytes: Vec<u8>,
    pub ack: Option<u32>,
    pub arrived: Tick,
    /// A FIN is a piece of its own, which takes up one offset.
    pub is_fin: bool,
}

impl Piece {
    pub(super) fn end(&self) -> u64 {
        self.offset + u64::from(self.len)
    }

    fn cost(&self) -> usize {
        size_of::<Self>() + self.bytes.capacity()
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    /// For each side, sorted and disjoint.
    queues: [VecDeque<Piece>; 2],
    cost: usize,
}

impl Backlog {
    /// The memory that the pieces take.
    pub(super) fn cost(&self) -> usize {
        self.cost
    }

    pub(super) fn pieces(&self) -> usize {
        self.queues[0].len() + self.queues[1].len()
    }

    pub(super) fn front(&self, side: Side) -> Option<&Piece> {
        self.queues[side as usize].front()
    }

    pub(super) fn back(&self, side: Side) -> Option<&Piece> {
        self.queues[side as usize].back()
    }

    pub(super) fn pop(&mut self, side: Side) -> Option<Piece> {
        self.queues[side as usize].pop_front().inspect(|piece| self.cost -= piece.cost())
    }

    /// Stores the parts of a stretch that no earlier piece covers. `stretch` has no bytes of its own:
    /// they are `bytes`, unless that is empty too.
    pub(super) fn fill(&mut self, side: Side, stretch: &Piece, bytes: &[u8], pool: &mut BufferPool) {
        let queue = &mut self.queues[side as usize];
        let (mut at, end) = (stretch.offset, stretch.end());
        let mut place = queue.partition_point(|piece| piece.end() <= at);
        while at < end {
            let free_until = queue.get(place).map_or(end, |piece| piece.offset.min(end));
            if at < free_until {
                let part = bytes.get((at - stretch.offset) as usize..(free_until - stretch.offset) as usize);
                let bytes = pool.copy(part.unwrap_or_default());
                let piece = Piece { offset: at, len: (free_until - at) as u32, bytes, ..*stretch };
                self.cost += piece.cost();
                queue.insert(place, piece);
            }
            at = queue[place].end();
            place += 1;
        }
    }

    /// Frees what an unusually long queue took.
    pub(super) fn shrink(&mut self) {
        self.queues.iter_mut().for_each(|queue| queue.shrink_to(256));
    }
}
