//! Which resets end a connection.
//!
//! A receiver accepts a reset only if it has exactly the sequence number that is expected next (RFC 5961, 3.2).
//! An observer knows that number only roughly, and cannot tell whether the reset arrives. So what the two ends
//! send afterwards has the last word.

use flowmill_packet::Side;
use flowmill_packet::tcp_flags::ACK;

use super::connection::state;
use super::handshake::FIRST_WINDOW;
use super::{Connection, Segment};

/// What the receiver of a reset would do with it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reception {
    Accepted,
    /// It depends on how much of the data in flight has arrived.
    Unknown,
    Ignored,
}

impl Connection {
    /// Takes a reset, and returns `false` if its receiver would ignore it. `queued` is how far the sender's
    /// out-of-order data reaches beyond its stream's position.
    pub(super) fn take_reset(&mut self, segment: &Segment<'_>, queued: u64) -> bool {
        match self.reception(segment, queued) {
            Reception::Accepted => {
                self.forget_resets();
                self.set(segment.sender, state::SENT_RESET);
            }
            Reception::Unknown if self.has_any(state::SENT_RESET) => {}
            Reception::Unknown => self.set(segment.sender, state::SENT_RESET | state::RESET_IN_DOUBT),
            Reception::Ignored => return false,
        }
        self.observe(segment);
        true
    }

    fn reception(&self, segment: &Segment<'_>, queued: u64) -> Reception {
        let sender = segment.sender;
        if !self.has_position(sender) {
            return self.reception_of_first_segment(segment);
        }
        let half = &self.halves[sender as usize];
        let ahead = half.ahead(segment.seq);
        let acked = self.is(sender, state::ACKED).then(|| half.ahead(half.acked));
        // A FIN takes up a number, and a keep-alive stands one before the position. Linux accepts either.
        let is_one_off = self.has_ended(sender) || !self.is(sender, state::STARTED);
        let last_sent = queued as i64 + i64::from(is_one_off);
        let expected = acked.unwrap_or(0).max(0);
        if ahead == expected || ahead == last_sent.max(expected) || is_one_off && ahead == expected - 1 {
            Reception::Accepted
        } else if (acked.unwrap_or(-i64::from(FIRST_WINDOW))..last_sent).contains(&ahead) {
            Reception::Unknown
        } else {
            Reception::Ignored
        }
    }

    /// The same for a reset from a side that has sent nothing else.
    fn reception_of_first_segment(&self, segment: &Segment<'_>) -> Reception {
        let peer = segment.sender.other();
        if self.is(segment.sender, state::ACKED) {
            return match segment.seq.wrapping_sub(self.halves[segment.sender as usize].acked) {
                0 => Reception::Accepted,
                1..FIRST_WINDOW => Reception::Unknown,
                _ => Reception::Ignored,
            };
        }
        // A refusal must acknowledge the SYN (RFC 9293, 3.10.7.3).
        let half = &self.halves[peer as usize];
        let acknowledges_syn =
            segment.flags & ACK != 0 && u64::from(segment.ack.wrapping_sub(half.base)) <= half.next;
        if acknowledges_syn || !self.is_from_start(peer) { Reception::Accepted } else { Reception::Ignored }
    }

    /// Lets a segment that follows a reset show whether the connection goes on.
    #[cold]
    pub(super) fn review_reset(&mut self, segment: &Segment<'_>) {
        let sender = segment.sender;
        let peer = sender.other();
        let len = segment.payload.len() as i64 + i64::from(segment.missing);
        let has_new_data = len > 0
            && (!self.has_position(sender) || self.halves[sender as usize].ahead(segment.seq) + len > 0);
        let acknowledges_more = segment.flags & ACK != 0
            && self.is(peer, state::ACKED)
            && segment.ack.wrapping_sub(self.halves[peer as usize].acked) as i32 > 0;
        if self.is(sender, state::SENT_RESET) {
            if has_new_data || acknowledges_more {
                self.forget_resets();
            }
        } else if has_new_data {
            // It may have been in flight. If so, the peer usually answers it with another reset.
            self.set(peer, state::RESET_IN_DOUBT);
        }
    }

    pub(super) fn forget_resets(&mut self) {
        for side in [Side::Low, Side::High] {
            self.clear(side, state::SENT_RESET | state::RESET_IN_DOUBT);
        }
    }
}
