//! What is known of one connection, and how far it has come.

use flowmill_packet::tcp_flags::{ACK, FIN};
use flowmill_packet::{PathId, Side};

use super::Segment;

/// A segment further than this from a stream's position belongs to no window (RFC 7323, 2.3).
pub(super) const MAX_WINDOW: i64 = 1 << 30;

/// Facts about one side of a connection, as bits.
pub(super) mod state {
    /// A packet from this side has been seen.
    pub const SEEN: u16 = 0x001;
    /// `base` is only where the side was heard to stand before it sent any data.
    pub const HINTED: u16 = 0x002;
    /// `base` is settled.
    pub const STARTED: u16 = 0x004;
    /// `base` comes from the handshake, so offset 0 is the true start of the stream.
    pub const FROM_START: u16 = 0x008;
    /// The stream was delivered up to its FIN.
    pub const ENDED: u16 = 0x010;
    /// The peer has sent an acknowledgement, so `acked` holds a value.
    pub const ACKED: u16 = 0x020;
    /// The peer waited in vain for bytes of this side, and does not wait again until some come.
    pub const OVERDUE: u16 = 0x040;
    /// This side has sent a FIN, which may lie beyond a hole.
    pub const SENT_FIN: u16 = 0x080;
    /// This side has sent a reset that its peer would accept.
    pub const SENT_RESET: u16 = 0x100;
    /// The peer may have ignored that reset after all.
    pub const RESET_IN_DOUBT: u16 = 0x200;
    /// This side has sent a SYN or SYN-ACK with another initial sequence number, which is in `rival`.
    pub const HAS_RIVAL: u16 = 0x400;
    /// Another connection has had the same addresses and ports at the same time.
    pub const SHARES_TUPLE: u16 = 0x800;
}

/// The position of one direction's stream.
#[derive(Clone, Copy, Default)]
pub(super) struct Half {
    /// The offset of the next byte to deliver.
    pub next: u64,
    /// The sequence number of offset 0.
    pub base: u32,
    /// The furthest sequence number that the peer has acknowledged.
    pub acked: u32,
}

impl Half {
    #[inline(always)]
    pub(super) fn acknowledge(&mut self, ack: u32) {
        self.acked = self.acked.wrapping_add((ack.wrapping_sub(self.acked) as i32).max(0) as u32);
    }

    /// How far `seq` lies after the next byte to deliver.
    #[inline(always)]
    pub(super) fn ahead(&self, seq: u32) -> i64 {
        (seq.wrapping_sub(self.base).wrapping_sub(self.next as u32) as i32).into()
    }
}

/// How far a connection has come, which decides how long it may stay silent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Neither a whole handshake nor any data has been seen.
    Opening,
    /// Open in at least one direction.
    Established,
    /// There was a reset, but its receiver may have ignored it, so the connection may go on.
    ResetInDoubt,
    /// On the way out, with something still to come.
    Closing,
    /// Both FINs are acknowledged, or there was a reset.
    Closed,
}

/// One connection's state. Out-of-order data lies in the [`Reassembler`](super::Reassembler).
#[derive(Clone, Copy)]
pub struct Connection {
    pub(super) halves: [Half; 2],
    /// The index of its backlog plus one, or zero.
    pub(super) backlog: u32,
    pub(super) states: [u16; 2],
    /// The sequence number that follows the rival SYN of the side that has one.
    pub(super) rival: u32,
    /// The path on which each side was first seen. Until it is, the other side's stands in.
    pub(super) paths: [PathId; 2],
}

impl Connection {
    /// A connection whose first segment comes on `path`.
    #[inline]
    pub fn new(path: PathId) -> Self {
        Self { halves: Default::default(), backlog: 0, states: [0; 2], rival: 0, paths: [path; 2] }
    }

    /// The stand-in that a flow of another transport has. That has no SYN, so the place of the rival one holds the caller's
    /// `note` on the first packet.
    #[inline]
    pub fn for_datagrams(path: PathId, note: u32) -> Self {
        Self { rival: note, ..Self::new(path) }
    }

    /// The note that [such a stand-in](Self::for_datagrams) holds.
    pub fn note_on_datagrams(&self) -> u32 {
        self.rival
    }

    /// Whether all of `facts` hold for `side`.
    #[inline(always)]
    pub(super) fn is(&self, side: Side, facts: u16) -> bool {
        self.states[side as usize] & facts == facts
    }

    /// Whether any of `facts` holds for either side.
    #[inline(always)]
    pub(super) fn has_any(&self, facts: u16) -> bool {
        (self.states[0] | self.states[1]) & facts != 0
    }

    /// Whether all of `facts` hold for both sides.
    #[inline(always)]
    pub(super) fn both_are(&self, facts: u16) -> bool {
        self.states[0] & self.states[1] & facts == facts
    }

    #[inline(always)]
    pub(super) fn set(&mut self, side: Side, facts: u16) {
        self.states[side as usize] |= facts;
    }

    #[inline(always)]
    pub(super) fn clear(&mut self, side: Side, facts: u16) {
        self.states[side as usize] &= !facts;
    }

    /// Whether the stream from `side` was seen from its handshake on.
    #[inline]
    pub fn is_from_start(&self, side: Side) -> bool {
        self.is(side, state::FROM_START)
    }

    /// Whether the stream from `side` was delivered up to its FIN.
    #[inline]
    pub fn has_ended(&self, side: Side) -> bool {
        self.is(side, state::ENDED)
    }

    /// Whether the stream from `side` was followed from its handshake to its FIN, or to a reset.
    pub fn has_start_and_end(&self, side: Side) -> bool {
        let is_reset = self.has_any(state::SENT_RESET) && !self.is_acknowledged(side);
        self.is_from_start(side) && (self.has_ended(side) || is_reset)
    }

    /// The bytes of the stream from `side` so far, gaps included.
    #[inline]
    pub fn position(&self, side: Side) -> u64 {
        self.halves[side as usize].next
    }

    /// The sequence number that the receiver of a segment most likely expects, if that segment is kept from it.
    pub fn expected_instead_of(&self, segment: &Segment<'_>) -> u32 {
        let acked = self.halves[segment.sender as usize].acked;
        let is_old = self.is(segment.sender, state::ACKED) && (acked.wrapping_sub(segment.seq) as i32) > 0;
        if is_old { acked } else { segment.seq }
    }

    /// The sequence number after the bytes from `side` that have come in order, if any segment has shown it.
    pub fn next_seq(&self, side: Side) -> Option<u32> {
        let half = &self.halves[side as usize];
        self.is(side, state::STARTED).then(|| half.base.wrapping_add(half.next as u32))
    }

    /// How far the peer has acknowledged the stream from `side`, if it has.
    pub fn acknowledged(&self, side: Side) -> Option<u32> {
        self.is(side, state::ACKED).then_some(self.halves[side as usize].acked)
    }

    /// Whether any segment from `side` has shown where its stream stands.
    pub(super) fn has_position(&self, side: Side) -> bool {
        self.states[side as usize] & (state::STARTED | state::HINTED) != 0
    }

    /// Whether the peer has acknowledged more than was delivered from `side`: a hole, or its FIN.
    #[inline]
    pub(super) fn is_acknowledged(&self, side: Side) -> bool {
        let half = &self.halves[side as usize];
        self.is(side, state::ACKED) && half.ahead(half.acked) > 0
    }

    #[inline(always)]
    pub(super) fn has_data(&self) -> bool {
        self.halves[0].next | self.halves[1].next != 0 || self.backlog != 0
    }

    /// Whether it has had a whole handshake, or any data.
    #[inline]
    pub(super) fn is_in_use(&self) -> bool {
        self.both_are(state::ACKED) | self.has_data()
    }

    /// Whether the stream from `side` was delivered up to its FIN, and the peer has acknowledged that.
    #[inline]
    pub fn is_fin_acknowledged(&self, side: Side) -> bool {
        self.has_ended(side) && self.is_acknowledged(side)
    }

    /// Whether either side has sent a reset that its peer would accept.
    #[inline]
    pub fn is_reset(&self) -> bool {
        self.has_any(state::SENT_RESET)
    }

    /// How far the connection has come.
    #[inline]
    pub fn phase(&self) -> Phase {
        if !self.has_any(state::SENT_FIN | state::SENT_RESET) {
            return if self.is_in_use() { Phase::Established } else { Phase::Opening };
        }
        let is_reset = self.is_reset();
        if self.is_fin_acknowledged(Side::Low) && self.is_fin_acknowledged(Side::High) {
            Phase::Closed
        } else if is_reset && !self.has_any(state::RESET_IN_DOUBT) {
            if self.backlog != 0 { Phase::Closing } else { Phase::Closed }
        } else if self.both_are(state::SENT_FIN)
            || self.has_any(state::SENT_FIN) && !self.both_are(state::SEEN)
        {
            Phase::Closing
        } else if is_reset {
            Phase::ResetInDoubt
        } else {
            Phase::Established
        }
    }

    /// Notes the FIN and the acknowledgement of a segment that its receiver would accept.
    #[inline(always)]
    pub(super) fn observe(&mut self, segment: &Segment<'_>) {
        let peer = segment.sender.other();
        if segment.flags & FIN != 0 {
            self.set(segment.sender, state::SENT_FIN);
        }
        if segment.flags & ACK != 0 {
            if !self.is(peer, state::ACKED) {
                self.halves[peer as usize].acked = segment.ack;
            }
            self.halves[peer as usize].acknowledge(segment.ack);
            self.set(peer, state::ACKED);
        }
    }

    /// Whether a segment from `sender` with this acknowledgement must wait for the opposite stream.
    #[inline(always)]
    pub(super) fn acknowledges_unseen(&self, sender: Side, ack: u32) -> bool {
        let peer = sender.other() as usize;
        let live = state::SEEN | state::STARTED;
        (1..MAX_WINDOW).contains(&self.halves[peer].ahead(ack))
            && self.states[peer] & (live | state::ENDED | state::OVERDUE) == live
    }
}
