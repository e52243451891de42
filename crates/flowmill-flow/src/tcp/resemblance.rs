//! Telling apart connections that have the same addresses and ports.
//!
//! Tenants on different VLANs or tunnels may use one tuple at the same time. But a single connection is often
//! seen on several paths too, as on both sides of a router. Only the sequence numbers show which it is.

use std::cmp::Reverse;

use flowmill_packet::Side;
use flowmill_packet::tcp_flags::{ACK, SYN};

use super::connection::state;
use super::{Connection, Segment};

/// A number this close to a stream's position is taken for that stream's.
const NEAR: u64 = 1 << 18;
/// A number may be this far off if something else speaks for it.
const FAR: u64 = 1 << 26;

/// How well a segment suits a connection. The greater is the better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resemblance {
    numbers_fit: bool,
    is_on_path: bool,
    distance: Reverse<u64>,
}

impl Resemblance {
    /// Whether the segment may belong to the connection at all.
    pub fn is_plausible(self) -> bool {
        self.numbers_fit || self.is_on_path
    }
}

impl Connection {
    /// Whether `segment` belongs here without a look at its numbers, given that it has this connection's tuple.
    #[inline(always)]
    pub fn surely_owns(&self, segment: &Segment<'_>) -> bool {
        (self.paths[segment.sender as usize] == segment.path) & !self.shares_tuple()
    }

    /// Whether another connection has had this one's tuple at the same time.
    #[inline(always)]
    pub fn shares_tuple(&self) -> bool {
        self.has_any(state::SHARES_TUPLE)
    }

    /// Notes that another connection has this one's tuple.
    pub fn share_tuple(&mut self) {
        self.set(Side::Low, state::SHARES_TUPLE);
    }

    /// How well a segment with this connection's tuple suits it.
    pub fn resemblance(&self, segment: &Segment<'_>) -> Resemblance {
        let sender = segment.sender;
        let has_ack = segment.flags & ACK != 0;
        let seq_distance = self.distance(sender, segment.seq);
        let ack_distance = self.distance(sender.other(), segment.ack).filter(|_| has_ack);
        let numbers_fit = if segment.flags & SYN != 0 {
            self.may_start_at(sender, segment.seq.wrapping_add(1), 0)
                && (!has_ack || self.may_start_at(sender.other(), segment.ack, self.position(sender.other())))
        } else if let Some(distance) = seq_distance {
            let half = &self.halves[sender as usize];
            let was_delivered = half.ahead(segment.seq) < 0 && distance <= half.next;
            let is_backed = was_delivered || ack_distance.is_some_and(|distance| distance <= NEAR);
            distance <= if is_backed { FAR } else { NEAR }
        } else {
            ack_distance.is_none_or(|distance| distance <= NEAR)
        };
        Resemblance {
            numbers_fit,
            is_on_path: self.paths[sender as usize] == segment.path,
            distance: Reverse(seq_distance.unwrap_or(0) + ack_distance.unwrap_or(0)),
        }
    }

    /// How far `number` lies from where the stream from `side` stands, if that is known.
    fn distance(&self, side: Side, number: u32) -> Option<u64> {
        let half = &self.halves[side as usize];
        let between = |other: u32| u64::from((number.wrapping_sub(other) as i32).unsigned_abs());
        if self.has_position(side) {
            let rival = if self.is(side, state::HAS_RIVAL) { between(self.rival) } else { u64::MAX };
            Some(half.ahead(number).unsigned_abs().min(rival))
        } else {
            self.is(side, state::ACKED).then(|| between(half.acked))
        }
    }

    /// Whether `number` may be the first byte of the stream from `side`, or at most `slack` after it.
    fn may_start_at(&self, side: Side, number: u32, slack: u64) -> bool {
        if !self.is_from_start(side) {
            return self.distance(side, number).is_none_or(|distance| distance <= NEAR);
        }
        u64::from(number.wrapping_sub(self.halves[side as usize].base)) <= slack.min(NEAR)
            || self.is(side, state::HAS_RIVAL) && number == self.rival
    }
}
