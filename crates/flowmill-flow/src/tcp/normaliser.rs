//! Making sure that a receiver can take no other bytes than those that were inspected.
//!
//! A segment that has passed may never reach its receiver, or be ignored there. Its sender can then put other
//! bytes at the same sequence numbers. So bytes are kept until they are acknowledged, and every later copy is
//! made equal to the first. Acknowledged bytes are cut from a segment, so a forged acknowledgement can stall
//! a connection but lets nothing through.

use std::cmp::Reverse;
use std::ops::Range;

use flowmill_packet::tcp_flags::{FIN, RST, SYN, URG};
use flowmill_packet::{Side, TcpHeader};

use super::connection::{MAX_WINDOW, state};
use super::unacknowledged::{Store, Unacknowledged};
use super::{Connection, Reassembler, Segment, Sink};
use crate::{Slot, Tick};

/// The largest shift of a window (RFC 7323, 2.3), which is assumed where the SYN was not seen.
const MAX_SCALE: u8 = 14;
/// How often a stream that was picked up in the middle may go back to bytes before those that it has.
const MAX_REWINDS: u8 = 8;
/// What each stream keeps when memory is short, unless that is still too much.
const SHORT_RATION: usize = 64 << 10;

/// What must be done to a segment before it is inspected and sent on.
#[derive(Clone, Debug, Default)]
pub struct Remedy<'a> {
    /// The payload with the inspected bytes in it, if it had others.
    pub payload: Option<&'a [u8]>,
    /// The part of the payload that may pass, if that is not all of it.
    pub keep: Option<Range<usize>>,
    /// The flags to clear.
    pub clear: u8,
    /// Whether no change can make it safe: it is beyond the window, or repeats bytes that are no longer kept.
    pub is_refused: bool,
}

/// What is known of one end of a connection.
#[derive(Default)]
struct Endpoint {
    sent: Unacknowledged,
    /// The largest window that it has offered, or zero if none was seen.
    window: u32,
    /// The shift of its windows, if its SYN was seen.
    scale: Option<u8>,
    /// The highest time to live of its segments.
    ttl: u8,
    rewinds: u8,
}

impl Endpoint {
    #[inline]
    fn note(&mut self, flags: u8, header: TcpHeader<'_>, ttl: u8) {
        let mut shift = self.scale.unwrap_or(MAX_SCALE);
        if flags & SYN != 0 {
            self.scale = self.scale.max(Some(header.window_scale().unwrap_or(0).min(MAX_SCALE)));
            shift = 0;
        }
        self.window = self.window.max(u32::from(header.window()) << shift);
        self.ttl = self.ttl.max(ttl);
    }
}

/// The normalisation of all of a pipeline's connections, each of which is known by its slot.
pub struct Normaliser {
    endpoints: Vec<[Endpoint; 2]>,
    store: Store,
    flow_limit: usize,
    total_limit: usize,
    /// A payload with the inspected bytes in it.
    corrected: Vec<u8>,
    /// The times that a stream had to forget bytes before they were acknowledged.
    pub limit_reached: u64,
}

impl Normaliser {
    /// A normaliser that keeps at most `flow_limit` bytes of each stream, in `total_limit` of memory.
    pub fn new(flow_limit: usize, total_limit: usize) -> Self {
        let store = Store::default();
        Self {
            endpoints: Vec::new(),
            store,
            flow_limit,
            total_limit,
            corrected: Vec::new(),
            limit_reached: 0,
        }
    }

    /// Says what must be done to a segment.
    #[inline]
    pub fn review(
        &mut self,
        slot: Slot,
        connection: &Connection,
        reassembler: &Reassembler,
        segment: &Segment<'_>,
    ) -> Remedy<'_> {
        if self.endpoints.len() <= slot as usize {
            self.endpoints.resize_with(slot as usize + 1, Default::default);
        }
        let sender = segment.sender;
        let half = &connection.halves[sender as usize];
        let kept = self.endpoints[slot as usize][sender as usize].sent.len_before(half.next);
        let is_next = half.ahead(segment.seq) == 0
            && connection.backlog == 0
            && !connection.has_any(state::HAS_RIVAL | state::ENDED)
            && kept + segment.payload.len() <= self.flow_limit;
        if segment.flags & (SYN | RST | URG | FIN) == 0 && (segment.payload.is_empty() || is_next) {
            Remedy::default()
        } else {
            self.review_unusual(slot, *connection, reassembler, segment)
        }
    }

    #[inline(never)]
    fn review_unusual(
        &mut self,
        slot: Slot,
        mut connection: Connection,
        reassembler: &Reassembler,
        segment: &Segment<'_>,
    ) -> Remedy<'_> {
        let sender = segment.sender;
        let len = segment.payload.len() as i64;
        let is_syn = segment.flags & SYN != 0;
        // A receiver takes an urgent byte out of the stream, or leaves it in, as its program chooses.
        let clear = segment.flags & URG;
        let emptied = Remedy {
            keep: (len > 0).then_some(0..0),
            clear: segment.flags & (URG | FIN),
            ..Remedy::default()
        };
        if segment.flags & RST != 0 {
            return emptied;
        }
        if !connection.is(sender, state::STARTED) {
            return Remedy { clear, ..Remedy::default() };
        }
        if !is_syn && connection.has_any(state::HAS_RIVAL) {
            connection.choose_among_rivals(segment);
        }

        // From here on, positions count from the next byte to deliver.
        let half = connection.halves[sender as usize];
        let start = half.ahead(segment.seq.wrapping_add(is_syn.into()));
        let end = start + len;
        let acked = acknowledged(&connection, sender);
        let old_until = acked.min(0);
        if is_syn && (!connection.is_repeated_syn(segment) || start < old_until) {
            return emptied;
        }
        let has_ended = connection.has_ended(sender);
        let last_piece = reassembler.backlog(&connection).and_then(|backlog| backlog.back(sender));
        let queued = last_piece.map_or(0, |piece| piece.end().saturating_sub(half.next) as i64);
        // A FIN that is not surely at the stream's end is left for its retransmission.
        let is_at_end = if has_ended { end == 0 } else { start <= acked.max(0) && end >= queued };
        let clear = clear | if is_at_end { 0 } else { segment.flags & FIN };

        // A keep-alive after a FIN may have a byte in the FIN's place.
        let passing = start.max(old_until)..if has_ended && end == 1 { 0 } else { end };
        if passing.is_empty() {
            // The empty segment still draws an acknowledgement. A FIN must stay in its place.
            let place = if segment.flags & FIN & !clear != 0 { len as usize } else { 0 };
            return Remedy { keep: (len > 0).then_some(place..place), clear, ..Remedy::default() };
        }
        let keep = (passing.start - start) as usize..(passing.end - start) as usize;

        let endpoints = &self.endpoints[slot as usize];
        let own = &endpoints[sender as usize];
        let kept = own.sent.len_before(half.next) as i64;
        let window = match endpoints[sender.other() as usize].window {
            0 => MAX_WINDOW,
            window => window.into(),
        };
        let is_forgotten = passing.start < -kept && !may_rewind(&connection, sender, own);
        let is_beyond_window = start > 0 && end > acked.max(0) + window;
        // A sender that minds the window goes on once there is an acknowledgement, and so room.
        let must_wait = connection.is(sender, state::ACKED)
            && end > 0
            && kept + end > self.flow_limit as i64
            && kept > 0
            && end <= acked + window;
        let is_refused = is_forgotten || is_beyond_window || must_wait;

        segment.payload.clone_into(&mut self.corrected);
        let from = start.max(-kept);
        if from < end.min(0) {
            own.sent.copy_to(-from as usize, &mut self.corrected[(from - start) as usize..]);
        }
        let offsets = half.next + start.max(0) as u64..half.next + end.max(0) as u64;
        for piece in reassembler
            .backlog(&connection)
            .iter()
            .flat_map(|backlog| backlog.within(sender, offsets.clone()))
        {
            let at = (piece.offset - half.next) as i64 - start;
            let earlier = piece.bytes.get((-at).max(0) as usize..).unwrap_or_default();
            for (place, byte) in self.corrected[at.max(0) as usize..].iter_mut().zip(earlier) {
                *place = *byte;
            }
        }
        Remedy {
            payload: (self.corrected != segment.payload).then_some(&self.corrected),
            keep: (keep.len() < segment.payload.len()).then_some(keep),
            clear,
            is_refused,
        }
    }

    /// Gives the reassembler a segment that has had its [remedy](Self::review), and keeps what it delivers.
    #[inline]
    pub fn add(
        &mut self,
        slot: Slot,
        (connection, reassembler): (&mut Connection, &mut Reassembler),
        (segment, header, ttl): (&Segment<'_>, TcpHeader<'_>, u8),
        now: Tick,
        sink: &mut impl Sink,
    ) {
        let sender = segment.sender;
        let endpoints = &mut self.endpoints[slot as usize];
        let own = &mut endpoints[sender as usize];
        let half = connection.halves[sender as usize];
        let kept = own.sent.len_before(half.next);
        let start = half.ahead(segment.seq);
        if start < -(kept as i64)
            && !segment.payload.is_empty()
            && segment.flags & (SYN | RST) == 0
            && may_rewind(connection, sender, own)
        {
            let mut recent: Vec<u8> = vec![0; kept];
            own.sent.copy_to(kept, &mut recent);
            own.rewinds += 1;
            reassembler.rewind(connection, sender, (-start as u64, &recent), now, sink);
        }
        // If the receiver went on without this reset, a forgotten flow would cut what follows from its past.
        let is_unsure_reset = segment.flags & RST != 0
            && (segment.seq != half.acked || ttl < own.ttl || header.is_signed())
            && connection.is_in_use();
        own.note(segment.flags, header, ttl);

        reassembler.add(connection, segment, now, &mut Keeping { store: &mut self.store, endpoints, sink });
        if is_unsure_reset && connection.is(sender, state::SENT_RESET) {
            connection.set(sender, state::RESET_IN_DOUBT);
        }
        for side in [Side::Low, Side::High] {
            let sent = &mut endpoints[side as usize].sent;
            self.store.keep_last(sent, acknowledged(connection, side).min(0).unsigned_abs() as usize);
            self.limit_reached += u64::from(sent.len_before(connection.position(side)) > self.flow_limit);
            self.store.keep_last(sent, self.flow_limit);
        }
        if self.store.cost > self.total_limit {
            self.make_room();
        }
    }

    /// Forgets a connection that has ended, or is no longer inspected.
    #[inline]
    pub fn forget(&mut self, slot: Slot) {
        for endpoint in self.endpoints.get_mut(slot as usize).into_iter().flatten() {
            self.store.keep_last(&mut endpoint.sent, 0);
            *endpoint = Endpoint::default();
        }
    }

    /// Takes from the streams that keep the most, until a quarter of the memory is free.
    #[cold]
    fn make_room(&mut self) {
        let all = self.endpoints.iter_mut().flatten().map(|endpoint| &mut endpoint.sent);
        let mut streams: Vec<&mut Unacknowledged> = all.filter(|sent| sent.cost() > 0).collect();
        streams.sort_by_key(|sent| Reverse(sent.cost()));
        // The first round only frees the room that buffers do not use.
        for ration in [usize::MAX, SHORT_RATION, 0] {
            for sent in &mut streams {
                if self.store.cost <= self.total_limit / 4 * 3 {
                    return;
                }
                self.limit_reached += u64::from(sent.cost() > ration);
                self.store.shrink(sent, ration);
            }
        }
    }
}

/// How far after the next byte to deliver the bytes from `side` begin that its peer may still need.
#[inline]
fn acknowledged(connection: &Connection, side: Side) -> i64 {
    let half = &connection.halves[side as usize];
    if connection.is(side, state::ACKED) {
        half.ahead(half.acked)
    } else if connection.is_from_start(side) {
        -(half.next as i64)
    } else {
        i32::MIN.into()
    }
}

/// Whether a stream may go back to bytes that were sent before it was picked up, and then lost.
fn may_rewind(connection: &Connection, side: Side, endpoint: &Endpoint) -> bool {
    connection.is(side, state::STARTED) && !connection.is_from_start(side) && endpoint.rewinds < MAX_REWINDS
}

/// A sink that keeps the bytes on their way to another.
struct Keeping<'a, S> {
    store: &'a mut Store,
    endpoints: &'a mut [Endpoint; 2],
    sink: &'a mut S,
}

impl<S: Sink> Sink for Keeping<'_, S> {
    #[inline]
    fn data(&mut self, sender: Side, offset: u64, bytes: &[u8]) {
        self.store.append(&mut self.endpoints[sender as usize].sent, offset, bytes);
        self.sink.data(sender, offset, bytes);
    }

    fn gap(&mut self, sender: Side, offset: u64, len: u64) {
        self.sink.gap(sender, offset, len);
    }

    fn end(&mut self, sender: Side, offset: u64) {
        self.sink.end(sender, offset);
    }
}
