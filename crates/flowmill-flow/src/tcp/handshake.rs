//! Where a connection's streams start, and when a new connection takes over its ports.
//!
//! A side may send SYNs or SYN-ACKs with different initial sequence numbers: a SYN cookie changes between two
//! answers, a host restarts, or a third party forges one. The later number is kept as a rival, and the one
//! that the peer acknowledges counts.

use flowmill_packet::Side;
use flowmill_packet::tcp_flags::{ACK, FIN, RST, SYN};

use super::connection::{Half, state};
use super::{Connection, Phase, Segment};

/// A sequence number that lies less than this after a stream's first byte may belong to its first window.
pub(super) const FIRST_WINDOW: u32 = 1 << 16;

impl Connection {
    /// Whether `segment` belongs to a new connection on the same ports.
    ///
    /// A lone SYN does not end a connection that is open in both directions, since its receiver would
    /// ignore it (RFC 5961, 4.2). Nor does a lone SYN-ACK. The segment that acknowledges either does.
    #[inline(always)]
    pub fn is_replaced_by(&self, segment: &Segment<'_>) -> bool {
        match segment.flags & (SYN | RST) {
            SYN => self.is_replaced_by_syn(segment),
            0 => self.has_any(state::HAS_RIVAL) && self.is_replaced_by_rival(segment),
            _ => false,
        }
    }

    /// The same where all segments are seen before their receivers get them, and the sender may be hostile.
    /// A connection in use then stands until it is closed, or until the peer has accepted a new SYN.
    pub fn is_surely_replaced_by(&self, segment: &Segment<'_>) -> bool {
        self.is_replaced_by(segment)
            && (!self.is_in_use()
                || !self.both_are(state::SEEN)
                || self.phase() == Phase::Closed
                || self.is_rival_answered_by(segment))
    }

    fn is_rival_answered_by(&self, segment: &Segment<'_>) -> bool {
        segment.flags & (SYN | ACK) == SYN | ACK
            && self.is(segment.sender.other(), state::HAS_RIVAL)
            && segment.ack.wrapping_sub(self.rival) < FIRST_WINDOW
    }

    /// The connection that `segment` continues, given that it [replaces](Self::is_replaced_by) this one.
    pub fn successor(&self, segment: &Segment<'_>) -> Self {
        let mut successor = Self::new(segment.path);
        if segment.flags & SYN == 0 {
            successor.start(segment.sender, segment.seq);
            successor.start(segment.sender.other(), segment.ack);
        }
        successor
    }

    fn is_replaced_by_syn(&self, segment: &Segment<'_>) -> bool {
        let peer = segment.sender.other();
        let phase = self.phase();
        let is_answer = segment.flags & ACK != 0;
        let is_ending = self.has_any(state::SENT_FIN | state::SENT_RESET);
        if !self.is(segment.sender, state::STARTED) {
            // The first word from this side belongs here unless the connection is over, or it passes over
            // a SYN with data for a later one.
            self.states[peer as usize] & (state::SENT_FIN | state::SENT_RESET) != 0
                || !is_answer && phase == Phase::Closed && self.has_data()
                || self.has_data() && self.is_rival_answered_by(segment) && segment.ack == self.rival
        } else if self.is_repeated_syn(segment) {
            // The same numbers again after a full close come from a replayed capture.
            !is_answer && phase == Phase::Closed && self.has_data()
        } else if phase == Phase::Opening {
            false
        } else if is_answer {
            is_ending || self.is_rival_answered_by(segment) || !self.is(peer, state::SEEN)
        } else {
            is_ending || !self.both_are(state::ACKED)
        }
    }

    /// Whether `segment` acknowledges the peer's rival SYN when this connection has already been used.
    #[cold]
    fn is_replaced_by_rival(&self, segment: &Segment<'_>) -> bool {
        let peer = segment.sender.other();
        let is_used = self.is(peer, state::ACKED) && self.has_data();
        self.is(peer, state::HAS_RIVAL)
            && is_used
            && segment.flags & ACK != 0
            && segment.ack == self.rival
            && self.halves[peer as usize].ahead(segment.ack) != 0
    }

    /// Whether a SYN or SYN-ACK is the one that began its sender's stream, which must have started.
    pub(super) fn is_repeated_syn(&self, segment: &Segment<'_>) -> bool {
        let distance = self.halves[segment.sender as usize].base.wrapping_sub(segment.seq.wrapping_add(1));
        // A capture may put the SYN after the first data, where the stream was then picked up.
        if self.is_from_start(segment.sender) { distance == 0 } else { distance < FIRST_WINDOW }
    }

    /// Takes the streams' starts from a SYN or SYN-ACK. Returns `false` if it is only kept as a rival.
    pub(super) fn synchronise(&mut self, segment: &Segment<'_>) -> bool {
        let sender = segment.sender;
        let peer = sender.other();
        let first_byte = segment.seq.wrapping_add(1);
        let is_answer = segment.flags & ACK != 0;
        if !is_answer && !self.has_data() {
            // The client tries again after a refusal.
            self.forget_resets();
        }
        if !self.is(sender, state::STARTED) {
            self.start(sender, first_byte);
        } else if !self.is_repeated_syn(segment) {
            if is_answer || self.is(sender, state::ACKED) || self.has_data() {
                self.rival = first_byte;
                self.set(sender, state::HAS_RIVAL);
                self.clear(peer, state::HAS_RIVAL);
                return false;
            }
            self.start(sender, first_byte);
        }
        // With several SYNs about, the answer says which one counts.
        if is_answer && !(self.has_data() && self.is(peer, state::STARTED)) {
            self.start(peer, segment.ack);
        }
        true
    }

    /// Lets a segment without SYN show which of a side's initial sequence numbers is in use.
    #[cold]
    pub(super) fn choose_among_rivals(&mut self, segment: &Segment<'_>) {
        let sender = segment.sender;
        let side = if self.is(sender, state::HAS_RIVAL) { sender } else { sender.other() };
        // The segment has a number of each stream: its own sequence number, and its acknowledgement.
        let (number, peers_number) =
            if side == sender { (segment.seq, segment.ack) } else { (segment.ack, segment.seq) };
        let base = self.halves[side as usize].base;
        let is_unused = self.position(side) == 0 && self.backlog == 0;
        // Only two numbers are kept, but the first acknowledgement may choose any that was offered.
        let is_chosen = !self.is(side, state::ACKED) || side != sender && number == self.rival;
        if is_unused && is_chosen && number != base && segment.flags & ACK != 0 {
            self.start(side, number);
            self.rival = base;
            // The chosen SYN-ACK may have answered another SYN than the first one did.
            if !self.has_data() {
                self.start(side.other(), peers_number);
            }
        }
        let goes_on = (0..FIRST_WINDOW.into()).contains(&self.halves[sender as usize].ahead(segment.seq));
        if goes_on && !segment.payload.is_empty() {
            self.clear(sender, state::HAS_RIVAL);
        }
    }

    fn start(&mut self, side: Side, base: u32) {
        self.halves[side as usize] = Half { next: 0, base, acked: base };
        self.set(side, state::STARTED | state::FROM_START);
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
        self.set(sender, if has_content && !is_filler { state::STARTED } else { state::HINTED });
    }
}
