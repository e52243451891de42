//! What is known of one connection, in forty bytes.

use flowmill_packet::Side;
use flowmill_packet::tcp_flags::{ACK, FIN, RST, SYN};

use super::Segment;

/// A segment further than this from a stream's position belongs to no window (RFC 7323, 2.3).
pub(super) const MAX_WINDOW: i64 = 1 << 30;

/// Facts about a half, as bits.
pub(super) mod state {
    /// A packet from this side has been seen.
    pub const SEEN: u8 = 0x01;
    /// `base` is only where the side was heard to stand before it sent any data.
    pub const HINTED: u8 = 0x02;
    /// `base` is settled.
    pub const STARTED: u8 = 0x04;
    /// `base` comes from the handshake, so offset 0 is the true start of the stream.
    pub const FROM_START: u8 = 0x08;
    /// The stream was delivered up to its FIN.
    pub const ENDED: u8 = 0x10;
    /// `acked` holds a value.
    pub const ACKED: u8 = 0x20;
    /// The peer waited in vain for bytes of this side, and does not wait again until some come.
    pub const OVERDUE: u8 = 0x40;
    /// New data came after a reset.
    pub const OUTLIVED_RESET: u8 = 0x80;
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
    /// On the way out, with something still to come.
    Closing,
    /// Both FINs are acknowledged, or there was a reset.
    Closed,
}

/// One connection's state. Out-of-order data lies in the [`Reassembler`](super::Reassembler).
#[derive(Clone, Copy, Default)]
pub struct Connection {
    pub(super) halves: [Half; 2],
    /// The index of its backlog plus one, or zero.
    pub(super) backlog: u32,
    pub(super) states: [u8; 2],
    /// The union of the TCP flags that each side has sent.
    pub(super) flags: [u8; 2],
}

impl Connection {
    #[inline(always)]
    pub(super) fn is(&self, side: Side, facts: u8) -> bool {
        self.states[side as usize] & facts == facts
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

    /// The bytes of the stream from `side` so far, gaps included.
    #[inline]
    pub fn position(&self, side: Side) -> u64 {
        self.halves[side as usize].next
    }

    /// The union of the flags that `side` has sent.
    #[inline]
    pub fn flags(&self, side: Side) -> u8 {
        self.flags[side as usize]
    }

    /// Whether the peer has acknowledged more than was delivered from `side`: a hole, or its FIN.
    #[inline]
    pub(super) fn is_acknowledged(&self, side: Side) -> bool {
        let half = &self.halves[side as usize];
        self.is(side, state::ACKED) && half.ahead(half.acked) > 0
    }

    #[inline(always)]
    fn has_data(&self) -> bool {
        self.halves[0].next | self.halves[1].next != 0 || self.backlog != 0
    }

    /// How far the connection has come.
    #[inline]
    pub fn phase(&self) -> Phase {
        let ([low, high], [low_state, high_state]) = (self.flags, self.states);
        if (low | high) & (FIN | RST) == 0 {
            let answered = low & high & ACK != 0;
            return if answered | self.has_data() { Phase::Established } else { Phase::Opening };
        }
        let fin_acked = |side: Side| self.has_ended(side) && self.is_acknowledged(side);
        if (low | high) & RST != 0 {
            let outlived = (low_state | high_state) & state::OUTLIVED_RESET != 0;
            if outlived || self.backlog != 0 { Phase::Closing } else { Phase::Closed }
        } else if fin_acked(Side::Low) && fin_acked(Side::High) {
            Phase::Closed
        } else if low & high & FIN != 0 || low_state & high_state & state::SEEN == 0 {
            Phase::Closing
        } else {
            Phase::Established
        }
    }

    /// Whether `segment` opens a new connection on the same ports.
    ///
    /// A lone SYN does not end a connection that is open in both directions, since its receiver would
    /// ignore it (RFC 5961, 4.2). The SYN-ACK that accepts it does.
    #[inline(always)]
    pub fn is_replaced_by(&self, segment: &Segment<'_>) -> bool {
        segment.flags & (SYN | RST) == SYN && self.is_replaced_by_syn(segment)
    }

    fn is_replaced_by_syn(&self, segment: &Segment<'_>) -> bool {
        let (sender, phase) = (segment.sender, self.phase());
        let first_byte = segment.seq.wrapping_add(1);
        let half = &self.halves[sender as usize];
        let is_repeat = if self.is_from_start(sender) {
            half.base == first_byte
        } else if self.is(sender, state::STARTED) {
            // A SYN that the capture put after the first data.
            half.base.wrapping_sub(first_byte) < 1 << 16
        } else {
            // The first word from this side: it belongs here unless the connection is over.
            self.flags[sender.other() as usize] & (FIN | RST) == 0
        };
        match (is_repeat, segment.flags & ACK != 0) {
            // The same numbers again after a full close: a replayed capture.
            (true, is_answer) => !is_answer && phase == Phase::Closed && self.has_data(),
            (false, true) => phase != Phase::Opening,
            (false, false) if phase == Phase::Opening => false,
            (false, false) => {
                self.flags[0] & self.flags[1] & ACK == 0 || (self.flags[0] | self.flags[1]) & (FIN | RST) != 0
            }
        }
    }

    /// Notes the flags and acknowledgement of a segment.
    #[inline(always)]
    pub(super) fn observe(&mut self, segment: &Segment<'_>) {
        let (sender, peer) = (segment.sender as usize, segment.sender.other() as usize);
        self.flags[sender] |= segment.flags;
        self.states[sender] |= state::SEEN;
        if segment.flags & ACK != 0 {
            let half = &mut self.halves[peer];
            half.acked = if self.states[peer] & state::ACKED == 0 { segment.ack } else { half.acked };
            half.acknowledge(segment.ack);
            self.states[peer] |= state::ACKED;
        }
    }

    /// Takes the streams' starts from a SYN or SYN-ACK.
    pub(super) fn synchronise(&mut self, segment: &Segment<'_>) {
        let (sender, peer) = (segment.sender, segment.sender.other());
        let (first_byte, is_answer) = (segment.seq.wrapping_add(1), segment.flags & ACK != 0);
        if !self.has_data() {
            if !is_answer {
                // A retry after a refusal.
                self.flags = self.flags.map(|flags| flags & !RST);
            }
            if self.halves[sender as usize].base != first_byte {
                self.start(sender, first_byte);
            }
        }
        if !self.is(sender, state::STARTED) {
            self.start(sender, first_byte);
        }
        // With several SYNs about, the answer says which one counts.
        if is_answer && !(self.has_data() && self.is(peer, state::STARTED)) {
            self.start(peer, segment.ack);
            self.states[peer as usize] |= state::ACKED;
        }
    }

    fn start(&mut self, side: Side, base: u32) {
        self.halves[side as usize] = Half { next: 0, base, acked: base };
        self.states[side as usize] |= state::STARTED | state::FROM_START;
    }

    /// Learns where a stream stands whose handshake was not seen.
    pub(super) fn pick_up(&mut self, segment: &Segment<'_>) {
        /// A first segment this far after the side's earlier position has overtaken others.
        const REORDERING: i64 = 1 << 20;
        let sender = segment.sender;
        let hinted = self.is(sender, state::HINTED);
        let has_content = !segment.payload.is_empty() || segment.missing > 0 || segment.flags & FIN != 0;
        let half = &mut self.halves[sender as usize];
        // A keep-alive stands one before the position, so a distance of one says nothing.
        if !(hinted && (2..REORDERING).contains(&half.ahead(segment.seq))) {
            half.base = segment.seq;
        }
        // A lone zero as the first thing heard is a keep-alive's filler (RFC 1122, 4.2.3.6).
        let is_filler = segment.payload == [0] && segment.flags & FIN == 0 && half.base == segment.seq;
        if is_filler {
            half.base = half.base.wrapping_add(1);
        }
        self.states[sender as usize] |=
            if has_content && !is_filler { state::STARTED } else { state::HINTED };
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
