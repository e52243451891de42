//! The segments of one connection that cannot be delivered yet.

use std::collections::VecDeque;
use std::ops::Range;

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

    /// The pieces of `side` that overlap `range`.
    pub(super) fn within(&self, side: Side, range: Range<u64>) -> impl Iterator<Item = &Piece> {
        let queue = &self.queues[side as usize];
        let first = queue.partition_point(|piece| piece.end() <= range.start);
        queue.range(first..).take_while(move |piece| piece.offset < range.end)
    }

    /// Moves all pieces of `side` on by `distance`.
    pub(super) fn shift(&mut self, side: Side, distance: u64) {
        for piece in &mut self.queues[side as usize] {
            piece.offset += distance;
        }
    }

    /// Stores the parts of a stretch that no earlier piece covers, and returns whether an earlier piece has
    /// other bytes. `stretch` has no bytes of its own: they are `bytes`, unless that is empty too.
    pub(super) fn fill(&mut self, side: Side, stretch: &Piece, bytes: &[u8], pool: &mut BufferPool) -> bool {
        let queue = &mut self.queues[side as usize];
        let (mut at, end) = (stretch.offset, stretch.end());
        let mut place = queue.partition_point(|piece| piece.end() <= at);
        let mut differs = false;
        while at < end {
            let rest = bytes.get((at - stretch.offset) as usize..).unwrap_or_default();
            let free_until = queue.get(place).map_or(end, |piece| piece.offset.min(end));
            if at < free_until {
                let len = (free_until - at) as usize;
                let bytes = pool.copy(rest.get(..len).unwrap_or_default());
                let piece = Piece { offset: at, len: len as u32, bytes, ..*stretch };
                self.cost += piece.cost();
                queue.insert(place, piece);
            } else {
                let earlier =
                    queue[place].bytes.get((at - queue[place].offset) as usize..).unwrap_or_default();
                let len = earlier.len().min(rest.len());
                differs |= earlier[..len] != rest[..len];
            }
            at = queue[place].end();
            place += 1;
        }
        differs
    }

    /// Frees what an unusually long queue took.
    pub(super) fn shrink(&mut self) {
        self.queues.iter_mut().for_each(|queue| queue.shrink_to(256));
    }
}
