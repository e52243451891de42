//! Delivery in order, and the policy for when to stop waiting.

use flowmill_packet::Side;
use flowmill_packet::tcp_flags::{ACK, FIN, RST, SYN};

use super::backlog::{Backlog, Piece};
use super::connection::{MAX_WINDOW, state};
use super::{Connection, Segment, Sink};
use crate::{BufferPool, Slab, Tick};

/// The wait for bytes that their receiver has acknowledged. They will not be sent again, so only a
/// capture that reorders packets can still bring them.
const ACKNOWLEDGED_WAIT: Tick = 2;
/// That wait also ends when the backlog takes this much memory.
const ACKNOWLEDGED_COST: usize = 256 << 10;
/// The wait for a retransmission where the receiver's acknowledgements are not seen.
const ONE_WAY_WAIT: Tick = 15;
/// The most pieces in a backlog, which bounds the cost of an insertion.
const MAX_PIECES: usize = 1 << 14;

/// What reassembly has met.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// Bytes delivered in order.
    pub stream_bytes: u64,
    /// Gaps reported.
    pub gaps: u64,
    /// Their lengths.
    pub gap_bytes: u64,
    /// Segments with nothing new, keep-alives among them.
    pub retransmitted: u64,
    /// Segments that had to wait.
    pub out_of_order: u64,
    /// Segments beyond any window, or after their stream's end.
    pub out_of_window: u64,
    /// Segments that overlap an earlier one with other bytes, where those were still kept.
    pub differing: u64,
    /// Resets that their receiver would ignore.
    pub ignored_resets: u64,
    /// Waits that a memory limit ended.
    pub limit_reached: u64,
}

/// The reassembly of all of a pipeline's connections.
pub struct Reassembler {
    backlogs: Slab<Backlog>,
    pool: BufferPool,
    cost: usize,
    flow_limit: usize,
    total_limit: usize,
    is_inline: bool,
    /// What reassembly has met.
    pub counters: Counters,
}

impl Reassembler {
    /// A reassembler whose backlogs take at most `flow_limit` bytes each and `total_limit` in all.
    /// With a limit of zero nothing waits.
    ///
    /// Inline, segments go on to their receiver at once, and all that it gets comes by here first. So
    /// nothing waits but for a hole that the receiver has too, and that for as long as it takes.
    pub fn new(flow_limit: usize, total_limit: usize, is_inline: bool) -> Self {
        let (backlogs, pool, counters) = Default::default();
        Self { backlogs, pool, cost: 0, flow_limit, total_limit, is_inline, counters }
    }

    /// Whether a segment has new bytes that [`add`](Self::add) would never deliver, or would make room
    /// for by giving up on a hole.
    #[inline]
    pub fn cannot_take(&self, connection: &Connection, segment: &Segment<'_>) -> bool {
        let (sender, len) = (segment.sender, segment.payload.len());
        if len == 0 && segment.flags & FIN == 0
            || segment.flags & (SYN | RST) != 0
            || !connection.is(sender, state::STARTED)
        {
            return false;
        }
        let start = connection.halves[sender as usize].ahead(segment.seq);
        if connection.has_ended(sender) {
            return len > 0 && start + len as i64 > 1;
        }
        start > 0 && {
            let (own, pieces) =
                self.backlog(connection).map_or((0, 0), |backlog| (backlog.cost(), backlog.pieces()));
            // The pool rounds a buffer up, and a FIN is a piece of its own.
            let cost = 2 * (len + size_of::<Piece>());
            start > MAX_WINDOW
                || own + cost > self.flow_limit
                || self.cost + cost > self.total_limit
                || pieces + 2 > MAX_PIECES
        }
    }

    /// Whether a segment with data, a SYN or a FIN starts before the furthest that its sender is known to have sent.
    #[inline]
    pub fn is_retransmission(&self, connection: &Connection, segment: &Segment<'_>) -> bool {
        let sender = segment.sender;
        let len = segment.payload.len() + segment.missing as usize;
        if len == 0 && segment.flags & (SYN | FIN) == 0
            || !connection.is(sender, state::SEEN | state::STARTED)
        {
            return false;
        }
        let half = &connection.halves[sender as usize];
        let start = half.ahead(segment.seq);
        if segment.flags & SYN != 0 {
            return segment.seq.wrapping_add(1) == half.base;
        }
        let last_piece = self.backlog(connection).and_then(|backlog| backlog.back(sender));
        let furthest = last_piece.map_or(0, |piece| piece.end().saturating_sub(half.next) as i64);
        let is_keep_alive = len == 1 && start == -1 && half.acked == segment.seq.wrapping_add(1);
        start < furthest + i64::from(connection.has_ended(sender)) && !is_keep_alive
    }

    /// Takes a segment and delivers whatever that makes possible.
    #[inline(always)]
    pub fn add(
        &mut self,
        connection: &mut Connection,
        segment: &Segment<'_>,
        now: Tick,
        sink: &mut impl Sink,
    ) {
        let sender = segment.sender;
        let live = state::SEEN | state::STARTED;
        let is_plain = (segment.flags & (SYN | RST | ACK) == ACK)
            & (connection.states[sender as usize] & (live | state::ENDED | state::OVERDUE) == live)
            & !connection.has_any(state::SENT_RESET | state::HAS_RIVAL)
            & (connection.backlog | segment.missing == 0);
        if is_plain {
            connection.observe(segment);
            if segment.payload.is_empty() & (segment.flags & FIN == 0) {
                return;
            }
            if connection.halves[sender as usize].ahead(segment.seq) == 0
                && !connection.acknowledges_unseen(sender, segment.ack)
            {
                self.deliver(connection, sender, segment.payload, sink);
                if segment.flags & FIN != 0 {
                    end(connection, sender, sink);
                }
                return;
            }
        }
        self.add_unusual(connection, segment, now, sink);
    }

    /// Takes a segment if it is what most are: the next of a connection that is open both ways, with
    /// nothing waiting. Returns the offset of its payload, which the caller delivers. The phase stays.
    #[inline(always)]
    pub fn add_steady(&mut self, connection: &mut Connection, segment: &Segment<'_>) -> Option<u64> {
        let (sender, peer) = (segment.sender as usize, segment.sender.other() as usize);
        let unusual = state::ENDED
            | state::OVERDUE
            | state::SENT_FIN
            | state::SENT_RESET
            | state::HAS_RIVAL
            | state::SHARES_TUPLE;
        let is_steady = connection.both_are(state::SEEN | state::STARTED | state::ACKED)
            & !connection.has_any(unusual)
            & (segment.flags & (SYN | ACK | FIN | RST) == ACK)
            & (connection.backlog | segment.missing == 0)
            & (connection.halves[sender].ahead(segment.seq) == 0)
            & (connection.halves[peer].ahead(segment.ack) <= 0);
        if !is_steady {
            return None;
        }
        connection.halves[peer].acknowledge(segment.ack);
        let (next, len) = (&mut connection.halves[sender].next, segment.payload.len() as u64);
        self.counters.stream_bytes += len;
        Some(std::mem::replace(next, *next + len))
    }

    /// Takes a segment if nothing can be delivered because of it: it has no data and no FIN, and nothing waits.
    /// Returns whether it has. The phase may change.
    #[inline(always)]
    pub fn add_bare(&mut self, connection: &mut Connection, segment: &Segment<'_>) -> bool {
        let is_bare = segment.payload.is_empty()
            & (segment.flags & FIN == 0)
            & (connection.backlog | segment.missing == 0);
        if is_bare {
            self.follow(connection, segment);
        }
        is_bare
    }

    /// Follows a connection's opening and closing and reassembles nothing, then or later.
    #[inline]
    pub fn track(&mut self, connection: &mut Connection, segment: &Segment<'_>) {
        let sender = segment.sender;
        if self.follow(connection, segment) && !connection.has_ended(sender) {
            let half = &mut connection.halves[sender as usize];
            let len = segment.payload.len() as i64
                + i64::from(segment.missing)
                + i64::from(segment.flags & SYN != 0);
            half.next += (half.ahead(segment.seq) + len).max(0) as u64;
            if segment.flags & FIN != 0 {
                connection.set(sender, state::ENDED);
            }
        }
    }

    /// Takes what a segment says about the connection, and returns whether it is a part of its sender's stream.
    fn follow(&mut self, connection: &mut Connection, segment: &Segment<'_>) -> bool {
        let sender = segment.sender;
        if !connection.is(sender, state::SEEN) {
            connection.paths[sender as usize] = segment.path;
            connection.set(sender, state::SEEN);
        }
        if segment.flags & RST != 0 {
            let last = self.backlog(connection).and_then(|backlog| backlog.back(sender));
            let queued = last.map_or(0, |piece| piece.end().saturating_sub(connection.position(sender)));
            if !connection.take_reset(segment, queued) {
                self.counters.ignored_resets += 1;
            }
            // What a reset carries is a diagnostic, not part of the stream (RFC 9293, 3.5.3).
            return false;
        }
        if segment.flags & SYN != 0 {
            if !connection.synchronise(segment) {
                return false;
            }
        } else {
            if connection.has_any(state::HAS_RIVAL) {
                connection.choose_among_rivals(segment);
            }
            if connection.has_any(state::SENT_RESET) {
                connection.review_reset(segment);
            }
            if !connection.is(sender, state::STARTED) {
                connection.pick_up(segment);
            }
        }
        connection.observe(segment);
        connection.is(sender, state::STARTED)
    }

    #[inline(never)]
    fn add_unusual(
        &mut self,
        connection: &mut Connection,
        segment: &Segment<'_>,
        now: Tick,
        sink: &mut impl Sink,
    ) {
        if self.follow(connection, segment) {
            self.place(connection, segment, now, sink);
        }
        if connection.backlog != 0 {
            self.resume(connection, now, sink);
        }
    }

    /// Delivers or stores what is new in a segment.
    fn place(&mut self, connection: &mut Connection, segment: &Segment<'_>, now: Tick, sink: &mut impl Sink) {
        let (sender, is_fin) = (segment.sender, segment.flags & FIN != 0);
        let half = connection.halves[sender as usize];
        let start = half.ahead(segment.seq.wrapping_add((segment.flags & SYN != 0).into()));
        let captured_end = start + segment.payload.len() as i64;
        let data_end = captured_end + i64::from(segment.missing);
        if start == data_end && !is_fin {
            return;
        }
        let has_ended = connection.has_ended(sender);
        if data_end + i64::from(is_fin) <= i64::from(has_ended) {
            self.counters.retransmitted += 1;
            return;
        }
        if has_ended || start > MAX_WINDOW {
            self.counters.out_of_window += 1;
            return;
        }
        connection.clear(sender, state::OVERDUE);
        let bytes = segment.payload.get((-start).max(0) as usize..).unwrap_or_default();
        let (start, captured_end) = (start.max(0), captured_end.max(0));
        let ack = (segment.flags & ACK != 0).then_some(segment.ack);
        let in_turn = start == 0 && !ack.is_some_and(|ack| connection.acknowledges_unseen(sender, ack));
        if in_turn && connection.backlog == 0 {
            self.deliver(connection, sender, bytes, sink);
            self.skip(connection, sender, (data_end - captured_end) as u64, sink);
            if is_fin {
                end(connection, sender, sink);
            }
            return;
        }
        self.counters.out_of_order += u64::from(!in_turn);
        for (from, to, bytes, is_fin) in [
            (start, captured_end, bytes, false),
            (captured_end, data_end, &[][..], false),
            (data_end, data_end + i64::from(is_fin), &[][..], true),
        ] {
            let (offset, len) = (half.next + from as u64, (to - from) as u32);
            let stretch = Piece { offset, len, bytes: Vec::new(), ack, arrived: now, is_fin };
            self.store(connection, sender, &stretch, bytes);
        }
    }

    fn store(&mut self, connection: &mut Connection, sender: Side, stretch: &Piece, bytes: &[u8]) {
        if connection.backlog == 0 {
            connection.backlog = self.backlogs.acquire() + 1;
        }
        let backlog = &mut self.backlogs[connection.backlog - 1];
        self.cost -= backlog.cost();
        self.counters.differing += u64::from(backlog.fill(sender, stretch, bytes, &mut self.pool));
        self.cost += backlog.cost();
    }

    /// The segments of a connection that wait, if any do.
    #[inline]
    pub(super) fn backlog(&self, connection: &Connection) -> Option<&Backlog> {
        connection.backlog.checked_sub(1).map(|index| &self.backlogs[index])
    }

    /// Has the stream from `sender` go on after a gap, from `distance` sequence numbers before where it stands.
    /// The bytes that were delivered last, `recent`, wait to be delivered again in their turn.
    #[cold]
    pub(super) fn rewind(
        &mut self,
        connection: &mut Connection,
        sender: Side,
        (distance, recent): (u64, &[u8]),
        now: Tick,
        sink: &mut impl Sink,
    ) {
        // The gap takes up one offset, and offsets never go back.
        self.skip(connection, sender, 1, sink);
        let half = &mut connection.halves[sender as usize];
        half.base = half.base.wrapping_sub(distance as u32 + 1);
        let offset = half.next + distance - recent.len() as u64;
        if let Some(index) = connection.backlog.checked_sub(1) {
            self.backlogs[index].shift(sender, distance + 1);
        }
        let bytes = Piece {
            offset,
            len: recent.len() as u32,
            bytes: Vec::new(),
            ack: None,
            arrived: now,
            is_fin: false,
        };
        self.store(connection, sender, &bytes, recent);
        if connection.has_ended(sender) {
            connection.clear(sender, state::ENDED);
            self.store(
                connection,
                sender,
                &Piece { offset: bytes.end(), len: 1, is_fin: true, ..bytes },
                &[],
            );
        }
    }

    /// Delivers what is ready, and what has waited long enough at `now`.
    pub fn resume(&mut self, connection: &mut Connection, now: Tick, sink: &mut impl Sink) {
        self.drain(connection, sink, |this, connection| {
            let backlog = &this.backlogs[connection.backlog - 1];
            let over = backlog.cost() > this.flow_limit
                || this.cost > this.total_limit
                || backlog.pieces() > MAX_PIECES;
            let patience = this.patience(connection);
            let due = patience.is_some_and(|(deadline, acked)| {
                deadline <= now || acked && backlog.cost() > ACKNOWLEDGED_COST
            });
            this.counters.limit_reached += u64::from(over && !due);
            over || due
        });
    }

    /// Delivers all that waits, with a gap for each hole.
    pub fn flush(&mut self, connection: &mut Connection, sink: &mut impl Sink) {
        self.drain(connection, sink, |_, _| true);
    }

    /// Whether the backlogs take more than so many sixteenths of their limit.
    #[inline]
    pub fn is_fuller_than(&self, sixteenths: usize) -> bool {
        self.cost > self.total_limit / 16 * sixteenths
    }

    /// Since when a connection has had a hole, and the memory behind that.
    pub fn waiting(&self, connection: &Connection) -> Option<(Tick, usize)> {
        let backlog = &self.backlogs[connection.backlog.checked_sub(1)?];
        let since = [Side::Low, Side::High]
            .into_iter()
            .filter_map(|side| Some(backlog.front(side)?.arrived))
            .min()?;
        Some((since, backlog.cost()))
    }

    /// When [`resume`](Self::resume) must be called if no segment comes.
    #[inline(always)]
    pub fn deadline(&self, connection: &Connection) -> Option<Tick> {
        if connection.backlog == 0 { None } else { self.patience(connection).map(|(deadline, _)| deadline) }
    }

    /// Until when the backlog waits, and whether that is for acknowledged bytes.
    /// A hole that its receiver has too will be filled by a retransmission, however late.
    fn patience(&self, connection: &Connection) -> Option<(Tick, bool)> {
        let backlog = &self.backlogs[connection.backlog - 1];
        let wait = |side: Side| {
            let piece = backlog.front(side)?;
            if piece.offset == connection.position(side) || connection.is_acknowledged(side) {
                Some((piece.arrived + if self.is_inline { 0 } else { ACKNOWLEDGED_WAIT }, true))
            } else {
                (!connection.is(side, state::ACKED) && !self.is_inline)
                    .then_some((piece.arrived + ONE_WAY_WAIT, false))
            }
        };
        wait(Side::Low).into_iter().chain(wait(Side::High)).min()
    }

    /// Delivers what is ready, and goes on past each obstacle for as long as `give_up` says so.
    fn drain(
        &mut self,
        connection: &mut Connection,
        sink: &mut impl Sink,
        give_up: impl Fn(&mut Self, &Connection) -> bool,
    ) {
        while let Some(index) = connection.backlog.checked_sub(1) {
            let backlog = &mut self.backlogs[index];
            let is_ready = |side: Side| {
                backlog.front(side).is_some_and(|piece| {
                    connection.has_ended(side)
                        || piece.offset == connection.position(side)
                            && !piece.ack.is_some_and(|ack| connection.acknowledges_unseen(side, ack))
                })
            };
            if let Some(side) = [Side::Low, Side::High].into_iter().find(|&side| is_ready(side)) {
                self.deliver_front(connection, side, sink);
            } else if backlog.pieces() == 0 {
                backlog.shrink();
                self.backlogs.release(index);
                connection.backlog = 0;
            } else if give_up(self, connection) {
                self.pass_obstacle(connection, sink);
            } else {
                return;
            }
        }
    }

    /// Gives up on the missing bytes that were sent first.
    fn pass_obstacle(&mut self, connection: &mut Connection, sink: &mut impl Sink) {
        let backlog = &self.backlogs[connection.backlog - 1];
        let hole = |side: Side| backlog.front(side).map(|piece| piece.offset - connection.position(side));
        // How many bytes past the opposite stream's position the side's first piece acknowledges.
        let reach = |side: Side| {
            let ack = backlog.front(side).and_then(|piece| piece.ack);
            ack.map_or(0, |ack| connection.halves[side.other() as usize].ahead(ack).max(0) as u64)
        };
        // A piece that acknowledges the other came after it. Between unrelated ones, a hole that a
        // retransmission may still fill is given up last.
        let rank = |side: Side| {
            let follows = hole(side.other()).is_some_and(|hole| reach(side) > hole);
            (hole(side).is_none(), follows, hole(side) != Some(0) && !connection.is_acknowledged(side))
        };
        let side = if rank(Side::Low) <= rank(Side::High) { Side::Low } else { Side::High };
        let (peer, own_hole) = (side.other(), hole(side).unwrap_or(0));
        let peer_hole = hole(peer).map(|hole| hole.min(reach(side)));
        if own_hole > 0 {
            self.skip(connection, side, own_hole, sink);
            return;
        }
        match peer_hole {
            Some(len) => self.skip(connection, peer, len, sink),
            // An acknowledgement alone is too little evidence to move a stream on.
            None => connection.set(peer, state::OVERDUE),
        }
        self.deliver_front(connection, side, sink);
    }

    /// Takes the first piece of `side`, which is at the stream's position or after its end.
    fn deliver_front(&mut self, connection: &mut Connection, side: Side, sink: &mut impl Sink) {
        let backlog = &mut self.backlogs[connection.backlog - 1];
        let cost = backlog.cost();
        let Some(piece) = backlog.pop(side) else { return };
        self.cost -= cost - backlog.cost();
        if connection.has_ended(side) {
            self.counters.out_of_window += 1;
        } else if piece.is_fin {
            end(connection, side, sink);
        } else if piece.bytes.is_empty() {
            self.skip(connection, side, piece.len.into(), sink);
        } else {
            self.deliver(connection, side, &piece.bytes, sink);
        }
        self.pool.put(piece.bytes);
    }

    #[inline(always)]
    fn deliver(&mut self, connection: &mut Connection, sender: Side, bytes: &[u8], sink: &mut impl Sink) {
        if !bytes.is_empty() {
            let next = &mut connection.halves[sender as usize].next;
            let offset = std::mem::replace(next, *next + bytes.len() as u64);
            self.counters.stream_bytes += bytes.len() as u64;
            sink.data(sender, offset, bytes);
        }
    }

    fn skip(&mut self, connection: &mut Connection, sender: Side, len: u64, sink: &mut impl Sink) {
        if len > 0 {
            let next = &mut connection.halves[sender as usize].next;
            let offset = std::mem::replace(next, *next + len);
            self.counters.gaps += 1;
            self.counters.gap_bytes += len;
            sink.gap(sender, offset, len);
        }
    }
}

#[inline]
fn end(connection: &mut Connection, sender: Side, sink: &mut impl Sink) {
    connection.set(sender, state::ENDED);
    sink.end(sender, connection.position(sender));
}
